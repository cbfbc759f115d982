"""Fixtures that run commands in a temporary directory with copies of the example files."""

import csv
import io
import shlex
import shutil
from contextlib import redirect_stderr
from pathlib import Path
from typing import NamedTuple

import pytest

from catsmooth.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


class CommandResult(NamedTuple):
    """The exit status and the captured output of a command."""

    status: int
    stdout: str
    stderr: str

    @property
    def rows(self):
        """The CSV rows on standard output. The command must have succeeded."""
        assert self.status == 0, self.stderr
        return list(csv.DictReader(io.StringIO(self.stdout)))

    def parse_floats(self, column):
        """Return the values of `column` as floats."""
        return [float(row[column]) for row in self.rows]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that holds the example CSV files, and return it."""
    for example in EXAMPLES.glob("*.csv"):
        shutil.copy(example, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs a command line in this process."""

    def run_command(command):
        return CommandResult(main(shlex.split(command)), *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def fitted_model_path(tmp_path_factory):
    """Fit survey.csv once, and return the path of the model file."""
    path = tmp_path_factory.mktemp("fitted") / "model"
    options = ["--bandwidth", "shared", "--order", "satisfaction", "-o", str(path)]
    with redirect_stderr(io.StringIO()):
        assert main(["fit", str(EXAMPLES / "survey.csv"), *options]) == 0
    return path


@pytest.fixture
def model_file(fitted_model_path, working_directory):
    """Copy the fitted model to the file `model` in the working directory."""
    shutil.copy(fitted_model_path, working_directory / "model")
