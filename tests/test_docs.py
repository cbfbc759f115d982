"""Runs each page's examples in order, and compares the output that the page shows.

The lines after a `$ catsmooth` line are its standard output on a terminal. A `text` block directly
after a `python` block is what that block prints. A line of `...` stands for any number of lines.
"""

import contextlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from catsmooth.cli import main

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(
    r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE
)
COMMAND = re.compile(r"^\$ catsmooth (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
DECIMAL = re.compile(r"-?\d+\.(\d+)")
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if EXAMPLE.search(page.read_text("utf-8"))
]


def is_same_line(actual, expected):
    """Return whether two lines agree, apart from spacing and rounding in the last digit."""
    if DECIMAL.sub("#", actual).split() != DECIMAL.sub("#", expected).split():
        return False
    return all(
        float(a[0]) == pytest.approx(float(b[0]), rel=1e-4, abs=1.5 * 10 ** -len(b[1]))
        for a, b in zip(DECIMAL.finditer(actual), DECIMAL.finditer(expected), strict=True)
    )


def is_same_output(actual_lines, expected_lines):
    if not expected_lines:
        return not actual_lines
    expected, *remaining = expected_lines
    if expected == "...":
        starts = range(len(actual_lines) + 1)
        return any(is_same_output(actual_lines[start:], remaining) for start in starts)
    return (
        bool(actual_lines)
        and is_same_line(actual_lines[0], expected)
        and is_same_output(actual_lines[1:], remaining)
    )


def assert_shown_output(actual, expected):
    if expected:
        assert is_same_output(actual.splitlines(), expected.splitlines()), actual


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_print_the_shown_output(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    namespace = {}
    with contextlib.chdir(tmp_path):
        for language, code, printed in EXAMPLE.findall(page.read_text("utf-8")):
            if language == "python":
                exec(compile(code, page.name, "exec"), namespace)
                assert_shown_output(capsys.readouterr().out, printed)
                continue
            for command, shown in COMMAND.findall(code):
                assert main(shlex.split(command)) == 0, command
                assert_shown_output(capsys.readouterr().out, shown)


@pytest.mark.parametrize(
    ("expected", "is_same"),
    [
        ("rate\neast 0.372\nwest 0.5", True),
        ("...\nwest 0.5", True),
        ("rate\neast 0.374\n...", False),
        ("rate\nnorth 0.371\n...", False),
        ("rate\neast 0.371", False),
    ],
)
def test_comparison_accepts_only_rounding_and_elided_lines(expected, is_same):
    assert is_same_output(["rate", "east   0.371", "west   0.5"], expected.split("\n")) == is_same


def test_ci_runs_the_readme_test_command():
    readme = (ROOT / "README.md").read_text("utf-8")
    [command] = re.findall(r"^python3 .*pytest.*", readme, re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text()
