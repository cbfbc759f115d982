"""Reading Parquet, Excel, SPSS, Stata and SAS files, corrupt files, and large numeric files."""

import gzip
from datetime import date, datetime, time
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from tables import count_cells, read_columns, write_columns

from catsmooth.errors import CatsmoothError
from catsmooth.io.encoding.training import read_observations
from catsmooth.io.readers.datafile import DataFile
from catsmooth.io.readers.reading import read_batches, read_counted_rows
from catsmooth.io.readers.rounding import round_to_odd
from catsmooth.io.readers.settings import ConfiguredDataFile, ReaderSettings
from catsmooth.io.writers.tables import write_table


def write_parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


def test_parquet_parts_are_promoted_to_common_schema(tmp_path):
    write_parquet(tmp_path / "1.parquet", x=[1, 2])
    write_parquet(tmp_path / "2.parquet", x=[0.5, 1.5], late=["a", None])
    assert read_columns(tmp_path) == {"x": [1, 2, 0.5, 1.5], "late": [None, None, "a", None]}
    write_parquet(tmp_path / "3.parquet", x=["text"])
    with pytest.raises(CatsmoothError, match="differ in a column's type"):
        read_observations(tmp_path)


def test_only_partition_directories_below_path_become_columns(tmp_path):
    root = tmp_path / "run=7" / "region=all"
    write_parquet(root / "year=2020" / "p.parquet", region=["north"])
    write_parquet(root / "year=__HIVE_DEFAULT_PARTITION__" / "p.parquet", region=["south"])
    assert count_cells(root) == {("north", 2020): 1, ("south", None): 1}
    assert count_cells(root / "year=2020") == {("north",): 1}


def test_dask_index_column_is_dropped(tmp_path):
    dask = pytest.importorskip("dask.dataframe")
    frame = dask.from_pandas(pd.DataFrame({"a": list("xxy")}), npartitions=2)
    frame.to_parquet(tmp_path, compute_kwargs={"scheduler": "sync"})
    assert count_cells(tmp_path) == {("x",): 2, ("y",): 1}


def test_parquet_round_trip_preserves_types(tmp_path):
    oslo = ZoneInfo("Europe/Oslo")
    table = pa.table(
        {
            "decimal": pa.array([Decimal(10**37), Decimal(10**37 + 1), None], pa.decimal128(38, 0)),
            "money": pa.array([Decimal("0.10"), Decimal("-2.55"), None], pa.decimal128(38, 2)),
            "huge": pa.array([1, 2**64 - 1, 2**64 - 2], pa.uint64()),
            "zoned": [datetime(2024, 5, day, 9, tzinfo=oslo) for day in (1, 2, 2)],
            "clock": [time(9), time(10), None],
            "scale": pa.DictionaryArray.from_arrays(
                pa.array([2, 0, None], pa.int32()), ["low", "mid", "high"], ordered=True
            ),
        }
    )
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=2)
    schema = read_observations(tmp_path / "in.parquet").schema
    assert schema.level_counts == (3, 3, 3, 2, 3, 4)
    assert schema.variables[3].levels[0].hour == 9
    assert schema.variables[5].levels[:3] == ("low", "mid", "high")
    assert schema.variables[5].is_ordered
    write_table(read_batches(tmp_path / "in.parquet"), tmp_path / "out.parquet")
    written = pq.read_table(tmp_path / "out.parquet")
    assert written.schema == table.schema
    assert written.to_pydict() == table.to_pydict()


def test_polars_enum_list_binary_and_null_columns_are_read(tmp_path):
    enum_column = pl.Series(["hi", "lo"], dtype=pl.Enum(["lo", "mid", "hi"]))
    times = pl.Series([datetime(2024, 5, 1)] * 2, dtype=pl.Datetime("ns"))
    frame = pl.DataFrame(
        {"e": enum_column, "l": [[1], [1]], "b": [b"x", b""], "t": times, "n": None}
    )
    frame.write_parquet(tmp_path / "t.parquet")
    schema = read_observations(tmp_path / "t.parquet").schema
    levels = [variable.levels for variable in schema.variables]
    assert levels == [("lo", "mid", "hi"), ("[1]",), ("", "x"), (datetime(2024, 5, 1),), (None,)]


def test_corrupt_parquet_page_raises(tmp_path):
    path = tmp_path / "t.parquet"
    write_columns({"a": ["a long label", "b"]}, path)
    path.write_bytes(path.read_bytes().replace(b"a long label", b"a lung label", 1))
    with pytest.raises(CatsmoothError, match="checksum"):
        read_observations(path)


def test_xlsx_dates_merged_cells_and_formulas_are_handled(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["site", "day", "at", "both", "sum"])
    workbook.active.append(["A", date(2024, 5, 1), time(9), datetime(2024, 5, 1, 9, 30), 2])
    workbook.active.append(
        [None, datetime(2024, 5, 1), time(9), datetime(2024, 5, 1, 9, 30), "=1+1"]
    )
    workbook.active.merge_cells("A2:A3")
    path = tmp_path / "t.xlsx"
    workbook.save(path)
    actual = count_cells(path, columns=["site", "day", "at", "both"])
    assert actual == {("A", "2024-05-01", "09:00:00", "2024-05-01 09:30:00"): 2}
    with pytest.raises(CatsmoothError, match="E3 holds a formula"):
        read_observations(path, columns=["site", "sum"])
    with pytest.warns(UserWarning, match="Left out 'sum': cell E3 holds a formula"):
        assert read_observations(path).schema.names == ("site", "day", "at", "both")


TRUST_LABELS = {1: "low", 2: "mid", 3: "high"}


def write_spss(path, **columns):
    pyreadstat.write_sav(
        pd.DataFrame({"trust": [3.0, 1, 9, 8, 1], **columns}),
        path,
        variable_value_labels={
            "trust": TRUST_LABELS | {8: "Refused", 9: "Don't know"},
            **{name: {0: "Left", 10: "Right", 99: "No answer"} for name in columns},
        },
        missing_ranges={"trust": [{"lo": 8, "hi": 9}], **{name: [99] for name in columns}},
        variable_measure={"trust": "ordinal"},
        row_compress=True,
    )
    return path


def test_spss_labels_follow_code_order_and_omit_missing_codes(tmp_path):
    settings = ReaderSettings(labeled_chunk_cells=3)
    path = write_spss(tmp_path / "t.sav", side=[10.0, 2, 0, 99, 2])
    file = ConfiguredDataFile(path, settings=settings)
    trust, side = read_observations(file).schema.variables
    assert (trust.levels, trust.is_ordered) == (("low", "mid", "high", None), True)
    assert (side.levels, side.is_ordered) == (("Left", "2", "Right", None), False)
    assert read_columns(file)["trust"] == ["high", "low", None, None, "low"]
    for code in 3, "high":
        file = ConfiguredDataFile(path, missing={"trust": code}, settings=settings)
        assert count_cells(file, columns=["trust"]) == {("low",): 2, (None,): 3}


def test_stata_extended_missing_values_and_top_coded_numbers_are_read(tmp_path):
    frame = pd.DataFrame({"trust": [1, 3, "a"] * 20, "age": range(31, 91)})
    path = tmp_path / "t.dta"
    pyreadstat.write_dta(
        frame,
        path,
        variable_value_labels={"trust": TRUST_LABELS | {"a": "Refused"}, "age": {90: "90 or over"}},
        missing_user_values={"trust": ["a"]},
    )
    trust, age = read_observations(path, ordered=["trust"], numeric=["age"]).schema.variables
    assert trust.levels == ("low", "mid", "high", None)
    assert age.bins is not None


def test_stata_float32_is_read_as_shortest_decimal(tmp_path):
    pd.DataFrame({"x": np.float32([0.1, np.nan])}).to_stata(tmp_path / "t.dta", write_index=False)
    assert read_columns(tmp_path / "t.dta") == {"x": [0.1, None]}


def test_sas_transport_file_is_read(tmp_path):
    frame = pd.DataFrame({"sex": [1.0, 2, None], "arm": ["a", "", "a"]})
    pyreadstat.write_xport(frame, tmp_path / "t.xpt")
    assert repr(read_columns(tmp_path / "t.xpt")) == repr(
        {"sex": [1, 2, None], "arm": ["a", None, "a"]}
    )


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_truncated_spss_or_stata_file_raises(tmp_path, suffix):
    path = tmp_path / f"t.{suffix}"
    getattr(pyreadstat, f"write_{suffix}")(pd.DataFrame({"a": [1.0, 2] * 500}), path)
    path.write_bytes(path.read_bytes()[:-4000])
    with pytest.raises(CatsmoothError, match="corrupt"):
        read_observations(path)


def test_conflicting_value_labels_across_files_raise(tmp_path):
    for name, label in ("1.sav", "yes"), ("2.sav", "no"):
        frame = pd.DataFrame({"a": [1.0]})
        pyreadstat.write_sav(frame, tmp_path / name, variable_value_labels={"a": {1: label}})
    with pytest.raises(CatsmoothError, match="label the codes of 'a' differently"):
        read_observations(tmp_path)


@pytest.mark.parametrize("min_duckdb_bytes", [0, ReaderSettings().min_duckdb_bytes])
@pytest.mark.parametrize("replacement", [b"x,z\n", b"x;y\n", b"\xff,y\n", None])
def test_corrupt_gzip_raises_in_both_readers(tmp_path, min_duckdb_bytes, replacement):
    compressed = gzip.compress(b"a,b\n" + b"x,y\n" * 400_000, compresslevel=0)
    offset = compressed.index(b"x,y\n", 1_300_000)
    tail = (
        replacement + compressed[offset + 4 :] if replacement else b""
    )  # None truncates the file.
    (tmp_path / "t.gz").write_bytes(compressed[:offset] + tail)
    settings = ReaderSettings(min_duckdb_bytes=min_duckdb_bytes)
    with pytest.raises(CatsmoothError, match="corrupt"):
        read_observations(ConfiguredDataFile(tmp_path / "t.gz", settings=settings))


def test_round_to_odd_is_composable_and_unbiased():
    numbers = np.random.default_rng(0).lognormal(size=100_000)
    rounded = round_to_odd(numbers, 6)
    assert np.array_equal(round_to_odd(round_to_odd(numbers, 11), 6), rounded)
    assert np.abs(rounded / numbers - 1).max() < 2**-6
    assert abs(np.mean(rounded / numbers) - 1) < 3e-4
    assert np.array_equal(rounded < 2.5, numbers < 2.5)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_large_numeric_file_is_rounded_to_few_distinct_rows(tmp_path, suffix):
    numbers = np.random.default_rng(0).normal(50, 10, 60_000)
    numbers[::10], numbers[1] = 0, 999.123
    frame = pl.DataFrame({"group": np.arange(60_000) % 2, "x": numbers})
    path = tmp_path / f"t.{suffix}"
    getattr(frame, f"write_{suffix}")(path)
    assert read_counted_rows(DataFile(path), None, []).row_count > 54_000
    settings = ReaderSettings(max_distinct_rows=5000)
    file = ConfiguredDataFile(path, missing="999.123", settings=settings)
    source = read_counted_rows(file, None, [])
    (labels,), codes = source.factorize_columns([1])
    values = np.array(labels.values, float)[codes[:, 0]]
    assert source.row_count < 15_000
    assert source.frequency_weights.sum() == 60_000
    assert "rounded" in source.notes[0]
    assert source.frequency_weights[values == 0].sum() == 6000
    assert source.frequency_weights[np.isnan(values)] == [1]
    actual_sum = np.nansum(values * source.frequency_weights)
    assert actual_sum == pytest.approx(numbers.sum() - 999.123, rel=1e-5)


def test_compressed_spss_file_equals_uncompressed_file(tmp_path):
    frame = pd.DataFrame({"trust": [3.0, 1.0, np.nan, 3.0], "town": list("abab")})
    for name in "t.sav", "t.zsav":
        options = {"compress": name == "t.zsav", "variable_value_labels": {"trust": TRUST_LABELS}}
        pyreadstat.write_sav(frame, tmp_path / name, **options)
    assert (tmp_path / "t.zsav").read_bytes().startswith(b"$FL3")
    expected = {("high", "a"): 1, ("low", "b"): 1, (None, "a"): 1, ("high", "b"): 1}
    assert count_cells(tmp_path / "t.zsav") == count_cells(tmp_path / "t.sav") == expected
