"""Writing tables to files and to standard output, atomically and without formulas."""

import csv
import errno
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from tables import build_batch, read_columns, write_columns

from catsmooth.errors import CatsmoothError
from catsmooth.io.readers.datafile import DataFile
from catsmooth.io.writers.atomic import write_atomically
from catsmooth.io.writers.tables import write_table

LABELS = [
    "=1+1",
    "-1",
    "+A1",
    "@SUM(1)",
    "'=x",
    "'a",
    "-",
    'a,"b"',
    "x;=1",
    "a\nb",
    "01",
    "NA",
    "é",
]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "tsv.gz", "parquet", "xlsx"])
def test_written_labels_round_trip(tmp_path, suffix):
    batch = {"=name": [*LABELS, None], "it's": ["x"] * len(LABELS) + ["y"]}
    write_table([build_batch(batch)] * 2, tmp_path / f"out.{suffix}")
    assert read_columns(tmp_path / f"out.{suffix}") == {
        name: column * 2 for name, column in batch.items()
    }
    assert os.listdir(tmp_path) == [f"out.{suffix}"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "table",
    [
        {"0": ["0", None, "1", "0"]},
        {"0": ["0", None, "1"], "1": ["1", None, "0"]},
        {"a": [], "b": []},
        {"yes": ["yes", "no", "yes"], "b": ["x", "y", "x"]},
        {"a": ["x", "y", "Total"], "b": ["1", "1", "1"], "p": ["0.1", "0.2", "0.7"]},
        {"a": ["x;y;z", "x;y;w", "x;y;z"]},
    ],
)
def test_tables_with_ambiguous_layout_round_trip(tmp_path, suffix, table):
    write_columns(table, tmp_path / f"out.{suffix}")
    assert read_columns(tmp_path / f"out.{suffix}") == table


def test_parquet_output_preserves_types(tmp_path):
    table = {"i": [1, None], "b": [True, False], "s": ["", " a"]}
    numbers = {"n": [0, 3], "p": [0.1 + 0.2, -np.inf]}
    write_columns(
        table | {name: np.array(values) for name, values in numbers.items()}, tmp_path / "t.parquet"
    )
    assert repr(read_columns(tmp_path / "t.parquet")) == repr(table | numbers)


def test_formula_like_labels_are_escaped(tmp_path, capsys):
    write_columns({"x": LABELS[:4]})
    rows = list(csv.reader(capsys.readouterr().out.splitlines()))
    assert rows == [["x"], ["'=1+1"], ["-1"], ["'+A1"], ["'@SUM(1)"]]
    write_columns({"=x": LABELS}, tmp_path / "out.xlsx")
    column = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert {cell.data_type for cell in column} == {"s"}


@pytest.mark.parametrize("suffix", ["csv", "gz", "parquet", "xlsx"])
@pytest.mark.parametrize(
    ("error", "expected_error"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), CatsmoothError)],
)
def test_failed_write_preserves_existing_file(tmp_path, suffix, error, expected_error):
    def generate_batches():
        yield build_batch({"a": [1]})
        raise error

    path = tmp_path / f"out.{suffix}"
    path.write_text("old")
    with pytest.raises(expected_error):
        write_table(generate_batches(), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_atomic_write_preserves_symlink_and_mode_and_rejects_inputs(tmp_path):
    target, link = tmp_path / "real.csv", tmp_path / "link.csv"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    with write_atomically(link) as temporary_path:
        temporary_path.write_text("new")
    assert link.is_symlink()
    assert target.read_text() == "new"
    assert target.stat().st_mode & 0o777 == 0o640
    for input_file in target, tmp_path, DataFile([target]):
        with (
            pytest.raises(CatsmoothError, match="also an input"),
            write_atomically(link, inputs=[input_file]),
        ):
            pass


@pytest.mark.skipif(not os.path.exists("/dev/stdout"), reason="needs /dev/stdout")
def test_dev_stdout_appends_to_a_redirected_file(tmp_path):
    log_path = tmp_path / "log"
    log_path.write_text("before\n")
    script = "from tables import write_columns; write_columns({'a': [1]}, '/dev/stdout')"
    with log_path.open("a") as stream:
        subprocess.run(
            [sys.executable, "-c", script], stdout=stream, check=True, cwd=Path(__file__).parents[1]
        )
    assert log_path.read_text() == "before\na\n1\n"


def test_partial_writes_to_stdout_are_completed(monkeypatch):
    class PartialWriteStream(io.BytesIO):
        def write(self, data):
            return super().write(data[:3])

    stream = io.TextIOWrapper(PartialWriteStream())
    monkeypatch.setattr("sys.stdout", stream)
    write_columns({"name": ["first", "second"]})
    assert stream.buffer.getvalue() == b"name\nfirst\nsecond\n"
