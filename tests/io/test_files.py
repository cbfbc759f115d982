"""Reading delimited text with the Python and DuckDB readers, and reading multi-file data sets."""

import csv
import gzip
import io
import os
import random
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from tables import count_cells, read_columns, write_columns

from catsmooth.errors import CatsmoothError
from catsmooth.io.encoding.queries import encode_query
from catsmooth.io.encoding.training import read_observations
from catsmooth.io.readers import text
from catsmooth.io.readers.datafile import DataFile
from catsmooth.io.readers.settings import ConfiguredDataFile, ReaderSettings

CLEAN_CSV = "size,tag,n\nNA,01,3\né b,1,4\nNA,1,5\n"
CLEAN_COUNTS = {("NA", "01"): 3, ("é b", "1"): 4, ("NA", "1"): 5}
CROSSTAB_COUNTS = {("a", "x"): 10, ("a", "y"): 2, ("b", "x"): 3}
READER_SETTINGS = {
    "python": ReaderSettings(),
    "python, in small blocks": ReaderSettings(block_size=5),
    "duckdb": ReaderSettings(min_duckdb_bytes=0),
}


@pytest.fixture(params=READER_SETTINGS)
def write_file(request, tmp_path):
    """Return a function that writes `content` and returns a `DataFile` for one of the readers."""

    def write_content(content, name="it's g[1].csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return ConfiguredDataFile(path, settings=READER_SETTINGS[request.param], **options)

    return write_content


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        CLEAN_CSV.replace(",", ";"),
        CLEAN_CSV.replace(",", "\t"),
        CLEAN_CSV.replace(",", " , "),
        CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace("\n", "\r"),
        CLEAN_CSV.replace("\n", "\r\n", 2),
        CLEAN_CSV.replace("\n", ",\n"),
        CLEAN_CSV.replace("\n", "\n\n"),
        CLEAN_CSV.replace(",01", ', "01"'),
        CLEAN_CSV.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
        CLEAN_CSV.replace("size,tag,n", "SIZE,Tag,N "),
        "A title\n\n" + CLEAN_CSV,
        '"A\ntitle",,\n,,\n' + CLEAN_CSV + ",,\n  \n",
        "sep=;\n" + CLEAN_CSV.replace(",", ";"),
        CLEAN_CSV + "Total,,12\n",
        CLEAN_CSV + "\nSource: a survey,,\nAsked in May,,\n",
        CLEAN_CSV + "Source: a survey,,\n",
        CLEAN_CSV + "\nAsked in May, by post\n",
        CLEAN_CSV.replace(",01", ',"01"  '),
        CLEAN_CSV.replace(",n\n", ",n\n,,persons\n") + "NA,1,0\n",
        CLEAN_CSV.replace("3\n", "3\n\t,\t,\n\nSecond wave,,\n"),
        CLEAN_CSV.encode("utf-8-sig"),
        CLEAN_CSV.encode("utf-16"),
        gzip.compress(CLEAN_CSV.encode(), mtime=0),
    ],
)
def test_formatting_variants_give_same_counts(write_file, content):
    assert count_cells(write_file(content), counts="n") == CLEAN_COUNTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n" + "x,y\n" * 300 + "x,y,z\n", "line 302"),
        ("a,b\n" + "x,y\n" * 300 + "x\n", "line 302"),
        ('a,b\nx,y\nx,"y\nx,y\n', "line 3"),
        ("a,b\nx,y\na,b\nx,z\n", "line 3 repeats"),
        ("x,y\nx,z\nw,y\n", "header=True"),
        ("a,b\nWay,Place\n" + "x,y\nz,w\n" * 30, "skip_after_header=1"),
        ("a,b\nNew York,y\nNew York,z\nNew Yo", "line 4"),
        ("a,b\nx,y\n".encode("utf-16-le"), "encoding="),
        ("Exported,today\nBy,me\n\na,b\n" + "x,y\n" * 5, "skip=3"),
        (CLEAN_CSV + "Sve zajedno,,12\n", "line 5.*skip_footer=1"),
        ("a,a\nx,y\n", "Several columns"),
        ("", "empty"),
        ("a,b\n", "no observations"),
        ("hair,x,y\na,10,2\nb,3,0\n", "crosstab=True"),
        ("x,y,hair\n10,2,a\n3,0,b\n", "crosstab=True"),
        (",x,y,Total\na,10,2,99\nb,3,0,3\n", "not the sum"),
        (gzip.compress(gzip.compress(b"a\nx\n", mtime=0), mtime=0), "at most once"),
        (gzip.compress(CLEAN_CSV.encode(), mtime=0)[:-9], "corrupt"),
        (b"PK\x03\x04 cut short", "xlsx"),
        (b"PAR1\x15 cut short", "Parquet|parquet|magic"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_malformed_file_error_names_cause(write_file, content, message):
    with pytest.raises(CatsmoothError, match=message):
        read_observations(write_file(content))


def test_datafile_options_override_detection(write_file):
    content = "junk\nx:y\nx:?\n".encode("utf-32")
    file = write_file(
        content, header=False, skip=1, delimiter=":", encoding="utf-32", missing=["?"]
    )
    assert count_cells(file) == {("x", "y"): 1, ("x", None): 1}
    with pytest.raises(CatsmoothError, match="no file"):
        read_observations("nowhere.csv")


def test_single_columns_row_numbers_and_blank_rows_are_parsed(write_file):
    assert count_cells(write_file('answer\na;b\nc\n\nc\n""\n')) == {
        ("a;b",): 1,
        ("c",): 2,
        (None,): 1,
    }
    assert count_cells(write_file(",a,b\n0,x,y\n1,x,y\n")) == {("x", "y"): 2}
    assert count_cells(write_file("a,b,c\n,,z\nx,y,z\n,,\n"), columns=["a"]) == {
        (None,): 1,
        ("x",): 1,
    }
    assert count_cells(write_file("a,b\nx,y\nx,y\nTotal,2\n")) == {("x", "y"): 2}
    weighted = read_observations(write_file("a;w\nx;0,5\ny;1,5\n"), weights="w")
    assert weighted.weighted_counts.tolist() == [0.5, 1.5]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (",x,y\na,10,2\nb,3,\n", ("row", "column")),
        ("hair\\eye,x,y\na,10,2\nb,3,-\n", ("hair", "eye")),
        ("hair,x,y,Total\na,10,2,12\nb,3,0,3\nTotal,13,2,15\n", ("hair", "column")),
        (",eye,,\nhair,x,y,All\na,10,2,12\nb,3,0,3\nAll,13,2,15\n", ("hair", "eye")),
        ("Title\n\n;x;y\na;10;2\nb;3;0\nTotal;13;2\n", ("row", "column")),
    ],
)
def test_crosstab_layouts_give_expected_counts_and_names(write_file, content, names):
    assert count_cells(write_file(content)) == CROSSTAB_COUNTS
    assert read_observations(write_file(content)).schema.names == names


@pytest.mark.parametrize("crosstab", [None, True])
@pytest.mark.parametrize(
    "content",
    [
        "hair\\eye,,x,y\na,4,10,2\nb,1,3,0\n",
        "hair\\eye,x,,y\na,10,4,2\nb,3,1,0\n",
        "hair\\eye,x,y,\na,10,2,4\nb,3,0,1\n",
    ],
    ids=["first", "middle", "last"],
)
def test_blank_crosstab_column_heading_is_missing_level(write_file, content, crosstab):
    observations = read_observations(write_file(content, crosstab=crosstab))
    assert observations.schema.variables[1].levels == ("x", "y", None)
    assert count_cells(observations) == CROSSTAB_COUNTS | {("a", None): 4, ("b", None): 1}


def test_subtotals_in_long_table_are_dropped(write_file):
    rows = "a,x,10\na,y,2\na,Total,12\nb,x,3\nb,Total,3\nTotal,x,13\nTotal,y,2\nTotal,Total,15\n"
    assert count_cells(write_file("r,c,n\n" + rows), counts="n") == CROSSTAB_COUNTS
    assert len(count_cells(write_file("loss,n\nNone,4\nPartial,5\nTotal,7\n"), counts="n")) == 3


def test_multiple_files_are_concatenated(write_file):
    first, second = write_file("a,b\nx,y\n", "1.csv"), write_file("b;a\ny;x\nz;x\n", "2.csv")
    expected = {("x", "y"): 2, ("x", "z"): 1}
    assert count_cells(replace(first, paths=[first.paths, second.paths])) == expected
    assert count_cells(replace(first, paths=first.paths.parent)) == expected
    assert count_cells([first.paths, second.paths]) == count_cells(first.paths.parent) == expected
    third = write_file("a,c\nx,y\n", "3.csv")
    with pytest.raises(CatsmoothError, match="differ in the columns"):
        read_observations(replace(first, paths=[first.paths, third.paths]))


def test_dash_reads_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN_CSV.encode())))
    assert count_cells("-", counts="n") == CLEAN_COUNTS


def test_files_and_frames_have_same_encoding(write_file):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            0: rng.integers(8, 12, 300),
            "real": rng.choice([1.0, 2.0, np.nan], 300),
            "flag": rng.random(300) < 0.5,
            "day": pd.to_datetime(rng.choice(["2020-01-02", "2021-03-04"], 300)),
        }
    )
    file = write_file(frame.to_csv(index=False))
    from_file, from_frame = read_observations(file), read_observations(frame)
    assert np.array_equal(from_file.codes, from_frame.codes)
    assert np.array_equal(from_file.counts, from_frame.counts)
    expected = encode_query(from_frame.schema, frame).codes
    assert np.array_equal(encode_query(from_file.schema, frame).codes, expected)
    assert np.array_equal(encode_query(from_frame.schema, file).codes, expected)
    assert np.array_equal(encode_query(from_frame.schema, read_columns(file)).codes, expected)


def test_large_file_is_counted_by_duckdb(tmp_path, monkeypatch):
    (tmp_path / "big.csv").write_text("Title\n\na,b\n" + "x,y\n,z\n" * 2_500_000 + ",\n")
    # Disable the Python reader, so that a fallback to it fails the test.
    monkeypatch.delattr(text.TextReader, "read_chunks")
    monkeypatch.setattr(text.GridReader, "read_chunks", None)
    assert count_cells(tmp_path / "big.csv") == {("x", "y"): 2_500_000, (None, "z"): 2_500_000}


def test_partitioned_parquet_directory_is_read(tmp_path):
    frame = pd.DataFrame({"a": [1, 1, 2], 'b"': [True, True, False], "part": ["x", "x", "y"]})
    frame["real"] = np.float32([0.1, 0.1, np.nan])
    frame.to_parquet(tmp_path, partition_cols=["part"])
    (tmp_path / "_SUCCESS").touch()
    assert repr(list(count_cells(tmp_path))) == "[(1, True, 0.1, 'x'), (2, False, None, 'y')]"


def test_workbook_sheet_is_detected_or_selected(tmp_path):
    rows = [
        ["Title"],
        [],
        [None, "size", "tag", "n"],
        *([None, *cell, count] for cell, count in CLEAN_COUNTS.items()),
    ]
    path = write_workbook(tmp_path / "w.xlsx", notes=[["Read me"]], data=rows)
    assert count_cells(path, counts="n") == CLEAN_COUNTS
    path = write_workbook(tmp_path / "w.xlsx", first=[["a", "b"], ["x", 1]], data=rows)
    assert count_cells(DataFile(path, sheet=1)) == {("x", "1"): 1}
    assert count_cells(DataFile(path, sheet="data", skip=2), counts="n") == CLEAN_COUNTS
    with pytest.raises(CatsmoothError, match="sheet="):
        read_observations(path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_oversized_inputs_raise_within_memory_limit(tmp_path):
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(b"a,b\n" * (1 << 22)) * 100)
    (tmp_path / "line.gz").write_bytes(gzip.compress(b"a" * (1 << 24)) * 30)
    (tmp_path / "wide.csv").write_text(",".join(map("c{}".format, range(100_001))))
    (tmp_path / "levels.csv").write_text("id\n" + "\n".join(map("p{}".format, range(30_000))))
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = "x"
    workbook.save(tmp_path / "corner.xlsx")
    with zipfile.ZipFile(tmp_path / "unpacks.xlsx", "w") as archive:
        archive.writestr("xl/sharedStrings.xml", "x")
        archive.filelist[0].file_size = (1 << 30) + 1
    script = """
import os, resource
from catsmooth.io.encoding.training import read_observations
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
for name in os.listdir():
    try:
        read_observations(name)
    except ValueError as error:
        print(name, "limit" in str(error))
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert output.count("True") == 6, output


@pytest.mark.parametrize("seed", range(40))
def test_python_and_duckdb_readers_agree_on_irregular_files(tmp_path, seed):
    choose = random.Random(seed).choice
    title_lines = choose(
        [[], [""], ["Title", ""], ['"Two\nlines",,'], ['5" pipes', "", ""], [",,"]]
    )
    fields = ["x", " x", "", '""', '"p,q"', '"a""b"', 'a"b', "#", "NULL", "\\N", '"l\nm"', "'=A1"]
    fields += ['"a" ', ' "a"', '  "a"', "\t", " "]
    fields = [choose(fields) for _ in range(4)]
    rows = [",".join(choose(fields) for _ in range(3)) for _ in range(20)]
    lines = [
        *title_lines,
        "a,b,c",
        *rows,
        choose(["", ",,", "x,x,x", "\t\t", "\t,,", '"",,']),
        "x,y,z",
    ]
    lines += choose([[], [], ["Total,,"], ["", "Source: a survey,,"]])
    (tmp_path / "t.csv").write_bytes(choose(["\n", "\r\n"]).join(lines).encode())
    file = DataFile(
        tmp_path / "t.csv", skip=choose([None, "\n".join([*title_lines, ""]).count("\n")])
    )
    columns = choose([None, ["b"], ["a", "c"]])
    expected = count_cells(file, columns=columns)
    duckdb_file = ConfiguredDataFile(file.paths, skip=file.skip, settings=READER_SETTINGS["duckdb"])
    assert count_cells(duckdb_file, columns=columns) == expected


@pytest.mark.parametrize("name", ["units.csv", "units.xlsx"])
def test_dash_in_first_row_is_subheader_unless_it_recurs(name, tmp_path):
    path = tmp_path / name
    write_columns({"a": [None, *"xyxyxy"], "b": ["-", 1, 2, 2, 1, 1, 2]}, path)
    assert read_observations(path).sample_size == 6
    write_columns({"a": [None, *"xyxyxy"], "b": ["-", 1, 2, "-", 1, 1, 2]}, path)
    assert read_observations(path).sample_size == 7


@pytest.mark.parametrize("block_size", [3, 40, 10_000])
@pytest.mark.parametrize("seed", range(20))
def test_block_reader_matches_csv_module(tmp_path, seed, block_size):
    choose = random.Random(seed).choice
    fields = [
        choose(["x", " y ", '"p,q"', '"a""b"', 'a"b', '"l\nm"', "a\u2028b", "1"]) for _ in "abc"
    ]
    lines = [choose([""] + [f"{choose(fields)},{choose(fields)}"] * 9) for _ in range(60)]
    content = choose(["\n", "\r\n", "\r"]).join(["a,b", *lines])
    (tmp_path / "t.csv").write_bytes(content.encode())
    rows = filter(None, csv.reader(io.StringIO(content, newline="")))
    expected = {name: list(map(str.strip, column)) for name, *column in zip(*rows, strict=True)}
    settings = ReaderSettings(block_size=block_size)
    assert (
        read_columns(ConfiguredDataFile(tmp_path / "t.csv", header=True, settings=settings))
        == expected
    )
