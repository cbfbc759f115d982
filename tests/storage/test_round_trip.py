"""Labels, options and results are unchanged by saving and loading a model file."""

from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import catsmooth as cs
from catsmooth.io.model_files.archive import read_model_file, write_model_file

LABELS = [
    "naïve 東京 \ud800",
    "$",
    -7,
    -(10**400),
    0.1,
    2.0,
    float("inf"),
    True,
    b"\x00\xff",
    date(2024, 2, 29),
    datetime(2024, 1, 2, 3, 4, 5, 6),
    datetime(2024, 1, 2, tzinfo=UTC),
    datetime(2024, 1, 2, tzinfo=timezone(timedelta(hours=5.5))),
    datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    time(23, 59, 1),
    timedelta(days=-1, microseconds=3),
    Decimal("1.10"),
    (1, ("a", None), 2.5),
    pd.Interval(0.5, 2.0, "left"),
    pd.Interval(pd.Timestamp("2024-01-01", tz="Asia/Tokyo"), pd.Timestamp("2025", tz="Asia/Tokyo")),
    pd.Period("2024Q3"),
]


def save_and_load(estimate, tmp_path):
    estimate.save(tmp_path / "model")
    return cs.load(tmp_path / "model")


def generate_rows(seed):
    """Return 60 rows in which a=0 and b=2 never occur together, and the generator."""
    rng = np.random.default_rng(seed)
    rows = {name: rng.integers(size, size=60) for name, size in zip("abc", (2, 3, 4), strict=True)}
    rows["b"][rows["a"] == 0] %= 2
    return rows, rng


@pytest.mark.parametrize(
    "value",
    [*LABELS, 10**5000, -0.0, pd.Timestamp("2024-01-01 00:00:00.000000001"), pd.Timedelta(5)],
    ids=lambda value: type(value).__name__,
)
def test_round_trip_preserves_value_types(value, tmp_path):
    write_model_file(tmp_path / "model", {"values": [value], "keys": {value: None}})
    state = read_model_file(tmp_path / "model")
    for loaded_value in (*state["values"], *state["keys"]):
        assert type(loaded_value) is type(value)
        assert hash(loaded_value) == hash(value)
        assert loaded_value == value if type(value) is int else repr(loaded_value) == repr(value)


@pytest.mark.parametrize("label", LABELS, ids=lambda label: type(label).__name__)
def test_round_trip_preserves_labels_and_column_names(label, tmp_path):
    column = np.fromiter([label, label, "other", None], object)
    estimate = cs.fit({label: column}, bandwidth=0.25)
    loaded = save_and_load(estimate, tmp_path)
    assert repr(loaded.levels) == repr(estimate.levels)
    assert np.array_equal(loaded.logpmf({label: column}), estimate.logpmf({label: column}))


def test_round_trip_preserves_interval_categories(tmp_path):
    frame = pd.DataFrame({"age": pd.cut([3, 15, 15, 40, 70], [0, 10, 20, 50, 90])})
    estimate = cs.fit(frame)
    pd.testing.assert_frame_equal(
        save_and_load(estimate, tmp_path).sample(20, random_state=0),
        estimate.sample(20, random_state=0),
    )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "pairwise"},
        {"kernel": "pseudo-bayes"},
        {"kernel": cs.AitchisonAitken(radius=2), "bandwidth": "shared"},
        {"kernel": cs.AitchisonAitken(distances={"b": [[0, 1, 3], [1, 0, 2], [3, 2, 0]]})},
        {"kernel": cs.MatrixKernel.ordinal([2, 3, 4])},
        {"bandwidth": "plugin"},
        {"bandwidth": "each", "criterion": "least-squares", "ordered": ["c"]},
        {"bandwidth": {"a": 0.0, "b": 1.0, "c": 0.3}},
        {"impossible": [{"a": 0, "b": 2}]},
    ],
)
def test_round_trip_preserves_results_for_each_option(options, seed, tmp_path):
    rows, rng = generate_rows(seed)
    estimate = cs.fit(rows, weights=rng.integers(1, 4, 60) if seed else None, **options)
    loaded = save_and_load(estimate, tmp_path)
    assert np.array_equal(loaded.logpmf(rows), estimate.logpmf(rows))
    for name, values in estimate.table().numbers().items():
        assert np.array_equal(loaded.table().numbers()[name], values)
    expected_sample = estimate.sample(30, random_state=0)
    assert np.array_equal(loaded.sample(30, random_state=0)["c"], expected_sample["c"])
    assert loaded.summary() == estimate.summary()


def test_saved_bytes_are_deterministic(tmp_path):
    rows, _ = generate_rows(0)
    cs.fit(rows).save(tmp_path / "first")
    cs.fit(rows).save(tmp_path / "second")
    cs.load(tmp_path / "first").save(tmp_path / "third")
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


def test_highly_compressible_state_loads(tmp_path):
    """Deflating this array would exceed the expansion limit, so it is stored uncompressed."""
    zeros = np.zeros(5_000_000)
    write_model_file(tmp_path / "model", {"zeros": zeros})
    assert (tmp_path / "model").stat().st_size > zeros.nbytes
    assert np.array_equal(read_model_file(tmp_path / "model")["zeros"], zeros)


def test_failed_save_preserves_existing_file(tmp_path):
    path = tmp_path / "model"
    path.write_text("old")
    with pytest.raises(cs.CatsmoothError, match=r"Fraction\(1, 3\)"):
        cs.fit({"a": [Fraction(1, 3), "x"]}, bandwidth=0.5).save(path)
    with pytest.raises(cs.CatsmoothError, match="holds no code"):
        cs.fit([0, 1], kernel=cs.MatrixKernel(lambda w: np.eye(2)), bandwidth=0.5).save(path)
    assert [file_path.read_text() for file_path in tmp_path.iterdir()] == ["old"]
