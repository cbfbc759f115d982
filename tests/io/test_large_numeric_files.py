"""Each reader of large numeric files, compared with counting the rows one at a time."""

import csv
import io
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import catsmooth as cs
from catsmooth.errors import CatsmoothError
from catsmooth.io.parsing.number_labels import parse_label_numbers
from catsmooth.io.readers import accumulators, duckdb_counting, text
from catsmooth.io.readers.arrow import ArrowCells
from catsmooth.io.readers.reading import read_counted_rows
from catsmooth.io.readers.rounding import find_max_bits, round_to_odd
from catsmooth.io.readers.settings import ConfiguredDataFile, ReaderSettings

ROW_COUNT = 45_000
NUMBERS = np.random.default_rng(0).normal(2, 3, (2, ROW_COUNT)).round(6)
READER_SETTINGS = {
    "python": ReaderSettings(min_duckdb_bytes=1 << 40),
    "grouped": ReaderSettings(
        min_duckdb_bytes=0, max_distinct_sample_rows=1 << 40, batch_size=3000
    ),
    "streamed": ReaderSettings(min_duckdb_bytes=0, max_distinct_sample_rows=0, batch_size=3000),
}


@pytest.fixture(params=READER_SETTINGS)
def reader(request):
    """Return the name of the Python reader, or of one of DuckDB's two queries."""
    return request.param


def read_source(path, reader, missing=(), **overrides):
    """Return the counted rows of `path`, read with the settings of `reader` and `overrides`."""
    settings = replace(READER_SETTINGS[reader], **overrides)
    return read_counted_rows(ConfiguredDataFile(path, missing=missing, settings=settings), None, [])


@cache
def build_common_text():
    """Return the header and `ROWS` lines, some with non-numeric, missing or blank fields."""
    lines = [f"{'abc'[index % 3]};{x};{y}" for index, (x, y) in enumerate(NUMBERS.T.tolist())]
    for index in 5, 22_000, 25_000:
        lines[index : index + 5] = ["a;n/a; 1.5", "a;;-9.5", ";;", "c;0;1e3", "c;0;1e3"]
    return "\n".join(["g;x;y", *lines])


def write_numeric_file(path, decimal_mark=".", extra_line="b;1;2"):
    """Write the common text with `extra_line` near its end, and return `path`."""
    path.write_text(f"{build_common_text()}\n{extra_line}\na;3;4\n".replace(".", decimal_mark))
    return path


def count_source_rows(source, decimal_mark="."):
    """Return the frequency of each distinct row of `source`."""
    labels, codes = source.factorize_columns([0, 1, 2])
    values = [[parse_value(label, decimal_mark) for label in column.values] for column in labels]
    counts = Counter()
    for row, frequency in zip(codes.tolist(), source.frequency_weights.tolist(), strict=True):
        counts[tuple(map(list.__getitem__, values, row, strict=True))] += frequency
    return +counts


def parse_value(label, decimal_mark):
    """Return `label` as a float, or unchanged if it is not a number."""
    try:
        return float(label.replace(decimal_mark, ".") if isinstance(label, str) else label)
    except TypeError, ValueError:
        return label


@cache
def parse_reference_columns(content, decimal_mark):
    """Return the columns of `content` as the `csv` module reads them, with -9.5 as missing."""
    _, *rows = csv.reader(io.StringIO(content, newline=""), delimiter=";", skipinitialspace=True)
    missing_cells = "", f"-9{decimal_mark}5"
    return [
        [None if cell in missing_cells else parse_value(cell, decimal_mark) for cell in column]
        for column in zip(*(row for row in rows if "".join(row).strip()), strict=True)
    ]


def count_reference_rows(path, decimal_mark=".", bits=None):
    """Return the expected row frequencies, after rounding by `{column index: mantissa bits}`."""
    columns = list(parse_reference_columns(path.read_text(), decimal_mark))
    for index, bit_count in (bits or {}).items():
        rounded_values = round_to_odd(parse_label_numbers(columns[index]), bit_count).tolist()
        columns[index] = [
            rounded if type(value) is float else value
            for value, rounded in zip(columns[index], rounded_values, strict=True)
        ]
    return Counter(zip(*columns, strict=True))


@pytest.mark.parametrize("decimal_mark", ".,")
def test_numeric_text_and_missing_cells_are_counted_exactly(
    tmp_path, monkeypatch, reader, decimal_mark
):
    path = write_numeric_file(tmp_path / "t.csv", decimal_mark)
    if reader != "python":  # A fallback to the Python reader must fail the test.
        monkeypatch.setattr(text.TextReader, "read_chunks", None)
    source = read_source(path, reader, missing=f"-9{decimal_mark}5")
    expected = count_reference_rows(path, decimal_mark)
    assert count_source_rows(source, decimal_mark).items() == expected.items()
    assert not source.rounded_columns
    assert source.notes == (f"{path}: skipped 3 empty rows.",)


def test_incremental_rounding_equals_rounding_once(tmp_path, monkeypatch, reader):
    bits = {}
    get_rounding_bits = accumulators.RowCounter.get_rounding_bits

    def record_rounding_bits(counter):
        bits.update(get_rounding_bits(counter))
        return get_rounding_bits(counter)

    monkeypatch.setattr(accumulators.RowCounter, "get_rounding_bits", record_rounding_bits)
    path = write_numeric_file(tmp_path / "t.csv")
    source = read_source(path, reader, missing="-9.5", max_distinct_rows=5000)
    expected = count_reference_rows(path, bits={1: bits["x"], 2: bits["y"]})
    assert count_source_rows(source).items() == expected.items()
    assert source.rounded_columns == ["x", "y"]
    assert max(bits.values()) < 8


@pytest.mark.parametrize("line", ['b;  "1";2', " ; ;\u2003"])
def test_python_reader_resumes_after_duckdb_fallback(tmp_path, monkeypatch, reader, line):
    path = write_numeric_file(tmp_path / "t.csv", extra_line=line)

    def count_rows_then_fall_back(text_reader, column_indices):
        """Yield one batch of regular rows first, however far DuckDB reads ahead."""
        if reader == "streamed":
            regular_path = write_numeric_file(tmp_path / "regular.csv")
            regular_reader = text.TextReader("", regular_path, text_reader.file)
            first_batch, *_ = duckdb_counting.count_rows(regular_reader, column_indices)
            yield first_batch
        with pytest.raises(duckdb_counting.DuckDBFallbackError):
            list(duckdb_counting.count_rows(text_reader, column_indices))
        raise duckdb_counting.DuckDBFallbackError

    monkeypatch.setattr(text, "count_rows", count_rows_then_fall_back)
    source = read_source(path, reader, missing="-9.5", block_size=50_000)
    assert count_source_rows(source).items() == count_reference_rows(path).items()


def test_malformed_row_near_end_raises_with_line_number(tmp_path, reader):
    path = write_numeric_file(tmp_path / "t.csv", extra_line="a;1;2;3")
    with pytest.raises(CatsmoothError, match=f"line {ROW_COUNT + 2} has 4 fields"):
        read_source(path, reader)


def test_rounded_file_with_decimal_commas_scores_text_and_numbers_equally(tmp_path):
    path = write_numeric_file(tmp_path / "t.csv", ",")
    file = ConfiguredDataFile(path, settings=ReaderSettings(max_distinct_rows=5000))
    estimate = cs.fit(file, columns=["x"])
    assert estimate.logpmf({"x": ["1,5"]}) == estimate.logpmf({"x": [1.5]})


@pytest.mark.parametrize("template", ["{}", "p{}"])
def test_identifier_column_raises_instead_of_being_rounded(tmp_path, reader, template):
    (tmp_path / "t.csv").write_text("\n".join(["id", *map(template.format, range(ROW_COUNT))]))
    with pytest.raises(CatsmoothError, match="identifier"):
        read_source(tmp_path / "t.csv", reader, max_distinct_rows=5000)


@pytest.mark.parametrize(
    "arrow_type", [pa.float32(), pa.float64(), pa.string(), pa.decimal128(12, 6)]
)
def test_parquet_numbers_are_counted_exactly_for_each_type(tmp_path, arrow_type):
    numbers = [*NUMBERS[0].tolist(), None, 0.1]
    column = pa.array([None if x is None else f"{x:f}" for x in numbers]).cast(arrow_type)
    pq.write_table(pa.table({"g": ["a"] * len(numbers), "x": column, "y": column}), tmp_path / "t")
    numbers = [
        float(str(np.float32(x))) if x and arrow_type == pa.float32() else x for x in numbers
    ]
    file = ConfiguredDataFile(tmp_path / "t", settings=ReaderSettings(batch_size=22_000))
    actual = count_source_rows(read_counted_rows(file, None, []))
    assert actual.items() == Counter(("a", x, x) for x in numbers).items()


@pytest.mark.parametrize("decimal_mark", ".,")
def test_arrow_number_parsing_agrees_with_python(decimal_mark):
    texts = ["1", "-1.5", "1,5", "1,234", "1.234", " 2 ", "1e3", "+.5", "0x10", "1_0", "1f"]
    cells = [*texts, "", None]
    for column in [cells, *([cell] for cell in cells)]:
        actual = ArrowCells(pa.array(column, pa.string()), pa.string()).parse_numbers(decimal_mark)
        parsed_mask = np.isfinite(actual)
        expected = parse_label_numbers(column, decimal_mark)
        assert np.array_equal(actual[parsed_mask], expected[parsed_mask])
        assert parsed_mask.sum() >= 5 or len(column) == 1


@pytest.mark.parametrize("max_values", [1, 50, 3000, ROW_COUNT])
def test_find_max_bits_matches_exhaustive_search(max_values):
    valid_bit_counts = [
        bits
        for bits in range(1, 41)
        if len(np.unique(round_to_odd(NUMBERS[0], bits))) <= max_values
    ]
    assert find_max_bits(NUMBERS[0], 40, max_values) == max(valid_bit_counts, default=1)
