"""A failed command prints one line, exits with a non-zero status and changes no file."""

from pathlib import Path

import pytest

from catsmooth.cli import fitting


def read_files():
    return {path: path.read_bytes() for path in Path().iterdir()}


def assert_fails_cleanly(run_cli, command, message):
    initial_files = read_files()
    result = run_cli(command)
    assert result.status != 0
    assert result.stdout == ""
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert read_files() == initial_files


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("smooth absent.csv", "no file 'absent.csv'"),
        ("smooth survey.csv --colums a", "--colums"),
        ("smooth survey.csv --kernel gauss", "--kernel gauss is not known"),
        ("smooth survey.csv --bandwidth 2", "from 0"),
        ("smooth survey.csv --bandwidth age=wide", "--bandwidth has no value"),
        ("smooth survey.csv --kernel pairwise --radius 1", "--radius"),
        ("smooth survey.csv --order region", "--order region=a,b"),
        ("smooth survey.csv --order age=a --levels age=a", "both list"),
        ("smooth survey.csv --given region", "COLUMN=VALUE"),
        ("smooth survey.csv --given age=60+,age=18-29", "twice"),
        ("smooth survey_weighted.csv", "pass --weight weight"),
        ("fit survey.csv", "--output"),
        ("fit survey.csv -o new --scheduler nonsense://", "Check --scheduler"),
        ("fit survey.csv -o -", "name of a file"),
        ("table survey.csv", "not a catsmooth model"),
        ("table model height", "no column 'height'"),
        ("table model -o model", "also an input"),
        ("score model survey.csv -o model", "also an input"),
        ("score model survey.csv -o ./survey.csv", "also an input"),
        ("score model symptoms.csv", "none of the model's columns"),
        ("sample model -o model", "also an input"),
        ("mean model renews --scores no=0,no=1", "names level 'no' twice"),
        ("table model --list-rows", "only by --report"),
        ("table model --list-rows --report r.html --geometry map.json", "lists no rows"),
        ("sample model -n -1", "-1"),
        ("sample model --given region=moon", "'moon'"),
    ],
)
def test_invalid_command_prints_one_error(run_cli, model_file, command, message):
    assert_fails_cleanly(run_cli, command, message)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("smooth survey.csv -o survey.csv", "also an input"),
        ("fit survey.csv -o survey.csv", "also an input"),
        ("fit survey.csv -o model --report survey.csv", "also an input"),
        ("fit survey.csv -o same --report ./same", "two outputs"),
        ("fit survey.csv -o nowhere/model", "Cannot write"),
        ("smooth survey.csv --given region=moon", "'moon'"),
        ("smooth survey.csv --replicate-scale 0.5", "--replicate-scale needs"),
        ("smooth survey.csv --count n --no-count", "--count and --no-count"),
        ("smooth survey.csv --weight w --no-weight", "--weight and --no-weight"),
        ("smooth survey.csv --numeric age,x --no-numeric age", "both list column 'age'"),
        ("smooth survey.csv --drop-missing --missing-unknown", "disagree"),
        ("smooth survey.csv --total age=60+ --no-total", "--total and --no-total"),
        ("smooth survey.csv --header --no-header", "--no-header"),
        ("smooth survey.csv --crosstab --no-crosstab", "--no-crosstab"),
        ("contrast model a=x --between b=x,y --answered --no-answered", "--no-answered"),
        ("tab-book survey.csv --banner age --net a=N:x --no-nets -o b.xlsx", "--net and --no-nets"),
        ("fit survey.csv -o model --list-rows", "only by --report"),
        ("smooth survey.csv --confidence 95", "--confidence"),
        ("smooth many_columns.csv", "1,073,741,824 cells"),
        ("smooth name_conflict.csv", "'probability'"),
    ],
)
def test_invalid_command_fails_before_fitting(run_cli, monkeypatch, command, message):
    rows = [[f"v{index}" for index in range(30)], ["a"] * 30, ["b"] * 30]
    Path("many_columns.csv").write_text("\n".join(map(",".join, rows)))
    Path("name_conflict.csv").write_text("probability,b\nlow,x\nhigh,y\n")
    monkeypatch.setattr(
        fitting, "fit_observations", lambda *_, **__: pytest.fail("fit_observations was called.")
    )
    assert_fails_cleanly(run_cli, command, message)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (MemoryError(), "Out of memory"),
        (KeyboardInterrupt(), "Interrupted"),
        (OSError(5, "Input/output error", "x.csv"), "Input/output error: x.csv"),
    ],
)
def test_system_error_prints_one_message(run_cli, monkeypatch, error, message):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr(fitting, "read_response_observations", raise_error)
    assert_fails_cleanly(run_cli, "fit survey.csv -o model", message)


@pytest.mark.parametrize(
    "command",
    ["mean", "contrast", "quantile", "estimate-total", "estimate-rates", "smooth-estimates"],
)
def test_list_rows_is_not_offered_without_joint_model_report(run_cli, command):
    help_text = run_cli(f"{command} --help").stdout
    assert "--report" in help_text
    assert "--list-rows" not in help_text
