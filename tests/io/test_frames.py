"""Reading pandas, polars and Arrow frames, and returning results with the same dtypes."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import catsmooth as cs
from catsmooth.io.in_memory.decoding import build_frame
from catsmooth.text import align_columns, format_label

DAY, TIMESTAMP = date(2024, 5, 1), datetime(2024, 5, 1, 9, tzinfo=UTC)
VALUES = {
    "integer": [1, 2, None, 2],
    "flag": [True, None, False, True],
    "text": ["a", "b", None, "a"],
    "day": [DAY, None, DAY + timedelta(1), DAY],
    "timestamp": [TIMESTAMP, TIMESTAMP, None, TIMESTAMP + timedelta(1)],
    "decimal": [Decimal("1.50"), Decimal("2.25"), None, Decimal("1.50")],
    "float": [0.1, 0.2, None, 0.1],
    "category": ["x", "y", "x", None],
    "byte": [0, 5, 5, 0],
}
POLARS_TYPES = {
    "integer": pl.Int16,
    "timestamp": pl.Datetime("ns", "Europe/Oslo"),
    "decimal": pl.Decimal(9, 2),
    "float": pl.Float32,
    "category": pl.Enum(["y", "x"]),
    "byte": pl.UInt8,
}
PANDAS_TYPES = {
    "integer": "Int64",
    "flag": "boolean",
    "text": "string",
    "timestamp": "datetime64[ns, Europe/Oslo]",
    "float": "float32",
    "category": "category",
    "byte": "uint8",
}
FRAME_FACTORIES = {
    "pandas": lambda: pd.DataFrame(VALUES).astype(PANDAS_TYPES),
    "pandas inferred": lambda: pd.DataFrame(VALUES),
    "pandas objects": lambda: pd.DataFrame(VALUES, dtype=object),
    "pandas on Arrow": lambda: pa.table(VALUES).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda: pl.DataFrame(VALUES).cast(POLARS_TYPES),
    "polars Int128": lambda: pl.DataFrame(VALUES).cast(
        {"integer": pl.Int128, "category": pl.Categorical}
    ),
    "Arrow": lambda: pa.table(VALUES),
    "Arrow views": lambda: pa.table(VALUES | {"text": pa.array(VALUES["text"], pa.string_view())}),
    "Arrow from polars": lambda: (
        pl.DataFrame(VALUES).cast(POLARS_TYPES).drop("category").to_arrow()
    ),
}


def get_dtypes(frame):
    return frame.schema.types if isinstance(frame, pa.Table) else list(frame.dtypes)


@pytest.mark.parametrize("make_frame", FRAME_FACTORIES.values(), ids=FRAME_FACTORIES)
def test_samples_preserve_dtypes_before_and_after_saving(make_frame, tmp_path):
    frame = make_frame()
    estimate = cs.fit(frame, bandwidth=0)
    estimate.save(tmp_path / "model")
    for model in estimate, cs.load(tmp_path / "model"):
        sample = model.sample(30, random_state=0)
        assert get_dtypes(sample) == get_dtypes(frame) == get_dtypes(model.sample(0))
        assert model.pmf(sample) == pytest.approx(0.25)


@pytest.mark.parametrize(
    "make_frame",
    [
        lambda columns: pd.DataFrame(columns).astype({"age": "Int32", "size": "float32"}),
        lambda columns: pl.DataFrame(columns).cast({"age": pl.Int32, "size": pl.Float32}),
        pa.table,
    ],
)
def test_numeric_samples_preserve_dtypes(make_frame):
    rng = np.random.default_rng(0)
    frame = make_frame(
        {"age": [None, *rng.integers(18, 90, 199).tolist()], "size": rng.random(200)}
    )
    sample = cs.fit(frame, numeric=True, bandwidth=0.1).sample(500, random_state=0)
    assert get_dtypes(sample) == get_dtypes(frame)


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("levels", [[0, 1, 0.5], [0, 1, "refused"], [0, 1, None]])
def test_declared_levels_are_not_cast_to_column_dtype(make_frame, levels):
    estimate = cs.fit(make_frame({"x": np.array([0, 1], np.int8)}), levels=levels, bandwidth=1)
    sample = estimate.sample(99, random_state=0)
    assert len(pd.unique(np.array(sample["x"], object).astype(str))) == 3


def test_to_pandas_preserves_level_order():
    estimate = cs.fit(pd.DataFrame({"x": ["low", "high"]}), levels=["low", "high"], bandwidth=0.1)
    assert estimate.table().to_pandas()["x"].cat.categories.tolist() == ["low", "high"]


@pytest.mark.parametrize("repeat_count", [4, 2000])
@pytest.mark.parametrize(
    "make_data",
    [
        lambda repeat_count: sparse.dok_array(np.array([[0, 7], [7, 0]] * repeat_count)),
        lambda repeat_count: sparse.dok_matrix(np.array([[0, 7], [7, 0]] * repeat_count)),
        lambda repeat_count: pa.record_batch(
            {"a": ["x", "y"] * repeat_count, "b": ["q", "p"] * repeat_count}
        ),
        lambda repeat_count: {
            "a": pa.array(["x", "y"] * repeat_count),
            "b": pd.Index([3, 1] * repeat_count),
        },
        lambda repeat_count: pl.DataFrame(
            {"a": [0, 2**100] * repeat_count, "b": [2**100, 1] * repeat_count},
            dict.fromkeys("ab", pl.Int128),
        ),
    ],
)
def test_sparse_record_batch_and_int128_containers_are_read(make_data, repeat_count):
    estimate = cs.fit(make_data(repeat_count), bandwidth=0)
    assert estimate.table().to_numpy().tolist() == [[0, 0.5], [0.5, 0]]
    assert estimate.pmf(estimate.sample(5, random_state=0)) == pytest.approx(0.5)
    assert len(estimate.table().to_polars()) == 4


@pytest.mark.parametrize(
    "column",
    [
        pd.cut([25, 35, 26], [20, 30, 40]),
        pd.cut([0.25, 0.75], [0, 0.5, 1], right=False),
        pd.period_range("2024-01", periods=2, freq="Q"),
        pd.date_range("2024-01-01", periods=2, tz="Europe/Oslo"),
        pd.to_timedelta([1, 30], "h"),
        pd.Series([b"a", (1, 2), "two\nlines", None, Decimal("1.10")]),
    ],
)
def test_formatted_label_matches_its_level(column):
    estimate = cs.fit(pd.DataFrame({"x": column}), bandwidth=0.1)
    table = estimate.table()
    formatted_labels = list(map(format_label, estimate.levels["x"]))
    assert all(text in repr(table) for text in formatted_labels)
    np.testing.assert_allclose(estimate.pmf({"x": formatted_labels}), table.probability)
    assert len(table.to_polars()) == len(formatted_labels)


@pytest.mark.parametrize(
    "frame", [pd.DataFrame([[1, 2]], columns=["a", "a"]), pa.table([[1], [2]], names=["a", "a"])]
)
def test_duplicate_column_names_raise(frame):
    with pytest.raises(cs.CatsmoothError, match="Several columns are named 'a'"):
        cs.fit(frame)


def test_error_message_does_not_truncate_column_names():
    long_name = "Which of these, if any, " + "of the very many options " * 4 + "do you use?"
    with pytest.raises(cs.CatsmoothError) as error_info:
        cs.fit({long_name: ["a", "b"]}, columns="Which of these")
    assert repr(long_name) in str(error_info.value)
    assert "\\," in str(error_info.value)


@pytest.mark.parametrize("container", ["pandas", "polars", "pyarrow"])
def test_build_frame_accepts_labels_and_numbers(container):
    frame = build_frame(container, {"level": ["a", None], "count": (1, 2), "p": np.ones(2)})
    assert pa.table(frame).to_pydict() == {"level": ["a", None], "count": [1, 2], "p": [1, 1]}


def test_align_columns_handles_double_width_characters_and_spaces():
    assert align_columns([["日本", "1"], [" a", "10"]], left=1) == ["日本   1", " a    10"]
