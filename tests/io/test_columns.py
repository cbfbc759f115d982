"""Column type inference, dates, text encodings, and the columns that are excluded."""

import pickle
import zipfile
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest

import catsmooth as cs
from catsmooth.data.exact_levels import use_exact_levels
from catsmooth.data.notes import NoteKind
from catsmooth.io.encoding.queries import encode_query, find_level_code
from catsmooth.io.encoding.training import read_observations
from catsmooth.io.model_files.observations import deserialize_observations, serialize_observations
from catsmooth.io.readers.settings import ConfiguredDataFile, ReaderSettings

ROW_COUNT = 600
OFFSETS = np.random.default_rng(0).integers(0, 200, ROW_COUNT)
DATES = [date(2024, 1, 1) + timedelta(int(offset)) for offset in OFFSETS]
DAYS = OFFSETS + 19_723.0
IS_LATE = OFFSETS > 100


def get_type(variable):
    return "numeric" if variable.bins else "ordered" if variable.is_ordered else "labels"


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("x", OFFSETS % 10, "labels"),
        ("x", OFFSETS % 4 / 2, "labels"),
        ("x", OFFSETS % 11, "ordered"),
        ("x", OFFSETS % 12 + 1, "ordered"),
        ("x", OFFSETS % 12 + 18, "numeric"),
        ("x", OFFSETS % 12 / 10, "numeric"),
        ("x", OFFSETS + 100, "numeric"),
        ("x", [f"{offset:04}" for offset in OFFSETS], "labels"),
        ("tract", OFFSETS + 100, "labels"),
        ("plantId", OFFSETS + 100, "labels"),
        ("days_in_hospital", OFFSETS + 100, "numeric"),
    ],
)
def test_inferred_type_is_same_for_file_and_frame(tmp_path, name, values, expected):
    frame = pd.DataFrame({name: values, "late": IS_LATE})
    frame.to_csv(tmp_path / "a.csv", index=False)
    for data in frame, tmp_path / "a.csv", frame[: ROW_COUNT // 2]:
        assert get_type(read_observations(data).schema.variables[0]) == expected


@pytest.mark.parametrize(
    "column",
    [
        DATES,
        list(map(str, DATES)),
        np.array(DATES, "datetime64[D]"),
        pd.Series(pd.to_datetime(DATES)),
        pd.Series(pd.to_datetime(DATES, utc=True)),
        pl.Series(DATES),
        pa.array(DATES),
        *(
            [day.strftime(date_format) for day in DATES]
            for date_format in ("%d.%m.%Y", "%m/%d/%Y", "%d %b %Y")
        ),
    ],
)
def test_dates_are_encoded_as_days_since_1970(column):
    observations = read_observations({"day": column}, keep_numbers=True)
    observations = deserialize_observations(serialize_observations(observations))
    [variable] = observations.schema.variables
    assert variable.is_temporal
    assert variable.levels[1].startswith("2024-01-")
    np.testing.assert_array_equal(observations.numbers[:, 0], np.unique(DAYS))
    numbers = encode_query(observations.schema, {"day": column}).numbers
    np.testing.assert_array_equal(numbers[:, 0], DAYS)
    [unbinned_variable] = use_exact_levels(observations, [0]).schema.variables
    assert unbinned_variable.levels == tuple(sorted(set(DATES)))
    np.testing.assert_array_equal(unbinned_variable.numeric_values, np.unique(DAYS))
    assert unbinned_variable.levels[find_level_code(unbinned_variable, str(DATES[0]))] == DATES[0]


def test_few_dates_are_ordinal_and_ambiguous_dates_are_nominal():
    observations = read_observations(["31.01.2024", "01.02.2024", "NA", "02.01.2024"])
    [variable] = observations.schema.variables
    assert variable.levels == ("02.01.2024", "31.01.2024", "01.02.2024", None)
    assert variable.is_ordered
    assert variable.numeric_values[:3].tolist() == [19_724, 19_753, 19_754]
    assert find_level_code(variable, date(2024, 2, 1)) == 2
    ambiguous = read_observations(["01/02/2024", "03/02/2024", "02/03/2024"])
    assert not ambiguous.schema.variables[0].is_temporal
    assert "day or the month" in ambiguous.notes[0]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("time_zone", [None, "Europe/Oslo"])
def test_sampling_and_imputation_preserve_timestamp_dtype(convert, time_zone):
    seconds = OFFSETS * 86_400 + np.arange(ROW_COUNT) * 61
    times = pd.to_datetime(1_704_067_200 + seconds, unit="s", utc=True).as_unit("us")
    frame = pd.DataFrame({"time": times.tz_convert(time_zone), "late": IS_LATE})
    estimate = cs.fit(convert(frame))
    expected_schema = pl.DataFrame(convert(frame)).schema
    sample = pl.DataFrame(estimate.sample(200, given={"late": True}))
    assert sample.schema == expected_schema
    assert (sample["time"].dt.month() >= 4).mean() > 0.9
    frame.loc[0, "time"] = pd.NaT
    imputed = pl.DataFrame(estimate.impute(convert(frame)))
    assert imputed.schema == expected_schema
    assert imputed["time"][0].month > 3
    early_log_density, late_log_density = estimate.logpmf(
        {"time": [datetime(2024, 1, 9, tzinfo=UTC), "2024-07-01"], "late": True}
    )
    assert late_log_density > early_log_density + 2


def test_date_bins_accept_declared_edges_and_reject_numbers():
    estimate = cs.fit({"day": DATES}, bins={"day": ["2024-02-01", date(2024, 3, 1)]})
    assert estimate.levels["day"] == ["<2024-02-01", "2024-02-01 to 2024-02-29", ">=2024-03-01"]
    with pytest.raises(cs.CatsmoothError, match="Give a date"):
        estimate.pmf({"day": np.array([2024])})


def test_classifier_and_two_sample_test_use_date_order():
    classifier = cs.KernelClassifier().fit(pd.DataFrame({"day": pd.to_datetime(DATES)}), IS_LATE)
    query = pd.DataFrame({"day": pd.to_datetime(["2023-12-01", "2024-09-01"])})
    assert classifier.predict(query).tolist() == [False, True]
    result = cs.two_sample_test({"day": DATES}, {"day": sorted(DATES)[:9] * 5}, permutations=99)
    assert result.pvalue == 0.01


@pytest.mark.parametrize("bins", [3, [18, 30]])
def test_declared_bins_are_serialized_and_never_unbinned(bins):
    observations = read_observations({"age": OFFSETS}, bins={"age": bins}, keep_numbers=True)
    loaded = deserialize_observations(serialize_observations(observations))
    assert loaded.schema.bins[0].is_declared
    assert use_exact_levels(loaded, [0]) is loaded
    assert not read_observations({"age": OFFSETS}).schema.bins[0].is_declared


def test_unbinning_preserves_structural_zeros():
    data = {"age": OFFSETS, "late": IS_LATE}
    first_bin = read_observations(data).schema.variables[0].levels[0]
    impossible = {"age": first_bin, "late": True}
    observations = read_observations(data, numeric="age", impossible=impossible, keep_numbers=True)
    schema = use_exact_levels(observations, [0]).schema
    ages = [schema.variables[0].levels[code] for (_, code), _ in schema.structural_zeros]
    expected = sorted(set(OFFSETS[int(first_bin[1:]) > OFFSETS]))
    assert ages == expected


def make_frame_with_identifiers():
    index = np.arange(ROW_COUNT)
    return pd.DataFrame(
        {
            "row": index,
            "reference": [f"SECRET-{row}" for row in index],
            "patientId": index // 5 + 7_000_000,
            "contact": [f"SECRET{row // 4}@example.org" for row in index],
            "comment": [f"SECRET words of person {row}" if row % 3 else "none" for row in index],
            "county_id": index % 150,
            "day": pd.to_datetime(DATES),
            "late": IS_LATE,
        }
    )


@pytest.mark.parametrize("suffix", [None, "csv", "parquet"])
def test_identifiers_and_free_text_are_excluded_from_model_file(tmp_path, suffix):
    data = frame = make_frame_with_identifiers()
    frame.loc[::2, "reference"] = None
    if suffix is not None:
        data = tmp_path / f"a.{suffix}"
        getattr(frame, f"to_{suffix}")(data, index=False)
    cs.fit(data, missing="drop").save(tmp_path / "model")
    estimate = cs.load(tmp_path / "model")
    assert estimate.columns == ["county_id", "day", "late"]
    assert estimate.observations.sample_size == len(estimate.logpmf(data)) == ROW_COUNT
    assert len(estimate.table("late", by="county_id")) == 300
    with zipfile.ZipFile(tmp_path / "model") as archive:
        assert not any(b"SECRET" in archive.read(name) for name in archive.namelist())
    with pytest.raises(cs.CatsmoothError, match=r"'patientId' was left out.*columns="):
        estimate.table("late", by="patientId")
    assert read_observations(data, columns=["patientId", "late"]).schema.level_counts == (120, 2)


def test_unusable_column_raises_only_when_queried():
    frame = pd.DataFrame({"late": IS_LATE, "tags": [[1]] * ROW_COUNT, "a": "x", "b": "y"})
    frame["ratio"] = np.where(OFFSETS, OFFSETS / 7, np.inf)
    with pytest.warns(cs.CatsmoothWarning) as warnings:
        estimate = cs.fit(frame.rename(columns={"b": "a"}))
    assert estimate.columns == ["late"]
    assert len(warnings) == 3
    with pytest.raises(cs.CatsmoothError, match="infinite"):
        estimate.mean("ratio")


def test_exclude_drops_named_columns(tmp_path):
    frame = make_frame_with_identifiers()
    frame.to_csv(tmp_path / "a.csv", index=False)
    for data in frame, tmp_path / "a.csv":
        assert cs.fit(data, exclude=["day", "county_id"]).columns == ["late"]
        observations = read_observations(data, columns=["day", "late"], exclude="day")
        assert observations.schema.names == ("late",)
        with pytest.raises(cs.CatsmoothError, match="no column 'dya' for exclude="):
            read_observations(data, exclude="dya")


def test_large_file_drops_identifiers_and_retains_timestamps(tmp_path):
    index = np.arange(45_000)
    times = pd.to_datetime(1_704_067_200 + index * 601, unit="s")
    frame = pd.DataFrame({"line": index, "token": [f"t{row}" for row in index], "time": times})
    frame.assign(odd=index % 2).to_csv(tmp_path / "a.csv", index=False)
    for settings in ReaderSettings(), ReaderSettings(max_distinct_rows=5000):
        file = ConfiguredDataFile(tmp_path / "a.csv", settings=settings)
        observations = read_observations(file, keep_numbers=True)
        assert observations.schema.names == ("time", "odd")
        assert observations.schema.variables[0].is_temporal
        mean = np.average(observations.numbers[:, 0], weights=observations.counts)
        assert mean == pytest.approx(19_723 + index.mean() * 601 / 86_400, abs=0.05)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*range(18, 80), 998, 999], (998, 999)),
        ([*range(18, 80), -9], (-9,)),
        ([1, 2, 3, 4, 5, 99], (99,)),
        ([*range(18, 100)], ()),
        ([*range(-9, 30)], ()),
        ([*range(0, 999, 7), 999], ()),
        ([-1, 0, 1], ()),
    ],
)
def test_suspected_missing_codes_are_detected(values, expected):
    assert read_observations(values * 3).schema.variables[0].suspected_missing == expected
    assert not read_observations(values * 3, numeric=True).schema.variables[0].suspected_missing


def test_value_labels_retain_codes_and_variable_title(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"trust": [0.0, 5, 10]}),
        tmp_path / "a.sav",
        column_labels=["How much do you trust the press?"],
        variable_value_labels={"trust": {0: "None", 10: "Full"}},
    )
    observations = read_observations(tmp_path / "a.sav")
    observations = deserialize_observations(serialize_observations(observations))
    [variable] = observations.schema.variables
    assert variable.title == "How much do you trust the press?"
    assert variable.numeric_values.tolist() == [0, 5, 10]
    assert find_level_code(variable, 10) == 2


def test_serialization_preserves_note_kinds(tmp_path):
    (tmp_path / "a.csv").write_text("Title\n\na,b\nYes,1\nyes,2\nno,\n")
    observations = read_observations(tmp_path / "a.csv", missing="drop")
    loaded = deserialize_observations(serialize_observations(observations)).notes
    for notes in observations.notes, loaded, pickle.loads(pickle.dumps(loaded)):
        assert [note.kind for note in notes] == [NoteKind.SKIPPED, NoteKind.DROPPED, NoteKind.TYPE]


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [
        (["Café", "Crème brûlée"], "cp1252"),
        (["Αθήνα", "Πάτρα"], "cp1253"),
        (["東京", "大阪", "はい", "わからない"], "cp932"),
        (["北京", "上海"], "gb18030"),
        (["서울", "아니오"], "cp949"),
    ],
)
def test_text_encoding_is_detected(tmp_path, labels, encoding):
    (tmp_path / "a.csv").write_text("\n".join(["answer", *labels * 5]), encoding)
    assert set(read_observations(tmp_path / "a.csv").schema.variables[0].levels) == set(labels)


def test_file_with_ascii_prefix_is_read_as_utf8(tmp_path):
    (tmp_path / "a.csv").write_text("answer\n" + "yes\n" * 300_000 + "sí\n", "utf-8")
    assert read_observations(tmp_path / "a.csv").schema.variables[0].levels == ("sí", "yes")


def test_subgroup_queries_use_unbinned_integers_and_dates():
    estimate = cs.fit({"age": OFFSETS, "day": DATES, "late": IS_LATE})
    table = estimate.table("late", given={"age": range(18, 30)})
    assert table.observations == np.isin(OFFSETS, range(18, 30)).sum()
    table = estimate.table("late", given={"day": str(DATES[0])})
    assert table.observations == DATES.count(DATES[0])
    assert estimate.table("late", by="day").levels["day"] == sorted(set(DATES))
    assert estimate.mean("day").raw == pytest.approx([DAYS.mean()])
