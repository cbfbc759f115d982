"""Common export formats are parsed correctly, or raise an error that suggests an option."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import catsmooth as cs

INPUTS = Path(__file__).parents[1] / "inputs"
TRIAL_COUNTS = {
    ("A", "drug", "no"): 3,
    ("A", "drug", "yes"): 9,
    ("A", "placebo", "no"): 7,
    ("A", "placebo", "yes"): 5,
    ("B", "drug", "no"): 2,
    ("B", "drug", "yes"): 10,
    ("B", "placebo", "no"): 8,
    ("B", "placebo", "yes"): 4,
}
SITE_COUNTS = {("A", "drug", "yes"): 1, ("A", "placebo", "no"): 1}
SITE_COUNTS |= {("B", "drug", "yes"): 1, ("B", "drug", "no"): 1}
DEATH_COUNTS = {
    ("young", "falls"): 10,
    ("young", "fire"): 20,
    ("old", "falls"): 50,
    ("old", "fire"): 20,
}
HAIR_EYE_COUNTS = {
    ("Dark", "Brown"): 60,
    ("Fair", "Brown"): 5,
    ("Dark", "Blue"): 10,
    ("Fair", "Blue"): 25,
}


@pytest.fixture
def run_smooth(run_cli):
    """Return a function that copies a file from tests/inputs and runs `smooth` on it."""

    def copy_and_smooth(arguments):
        shutil.copy(INPUTS / arguments.split()[0], ".")
        return run_cli(f"smooth {arguments} --bandwidth 0.1 --interval none")

    return copy_and_smooth


def extract_counts(result):
    """Return `{cell: count}` for the non-empty cells of a printed table."""
    names = list(result.rows[0])
    variables = names[: names.index("count")]
    cells = {tuple(map(row.get, variables)): float(row["count"]) for row in result.rows}
    return {cell: count for cell, count in cells.items() if count}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("freq_with_columns.csv --columns Hair,Eye --no-count", dict.fromkeys(HAIR_EYE_COUNTS, 2)),
        (
            "qualtrics.csv --columns Q1,Q2",
            {("Yes", "Town"): 1, ("No", "Town"): 1, ("No", "Village"): 2},
        ),
        ("surveymonkey.csv --columns Gender", {("Female",): 2, ("Male",): 2}),
        ("surveymonkey_multi.csv --columns Gender", {("Female",): 2, ("Male",): 2}),
        (
            "surveymonkey_multi.csv --columns 'Which pets do you have?: Dog'",
            {("Dog",): 2, ("",): 2},
        ),
        ("wonder_subtotals.txt --columns Age,Cause --count Deaths", DEATH_COUNTS),
        ("wonder_footer.txt --columns Age,Cause --count Deaths", DEATH_COUNTS),
        ("wonder_footer.txt --columns Age,Cause --count Deaths --skip-footer 4", DEATH_COUNTS),
        ("wonder_footer.txt --columns Age --count Deaths", {("young",): 30, ("old",): 70}),
        (
            "named_totals.csv --count count",
            {
                ("North", "warning"): 20,
                ("North", "arrest"): 10,
                ("South", "warning"): 4,
                ("South", "arrest"): 6,
            },
        ),
        ("named_totals.csv --count count --columns region", {("North",): 30, ("South",): 10}),
        (
            "census_all_categories.csv --crosstab",
            {
                ("North", "Owned"): 30,
                ("North", "Rented"): 15,
                ("South", "Owned"): 30,
                ("South", "Rented"): 25,
            },
        ),
        ("crosstab_two_column_variables.csv", TRIAL_COUNTS),
        ("crosstab_y_n.csv", {("A", "n"): 1, ("A", "y"): 3, ("B", "n"): 2, ("B", "y"): 2}),
        ("spaces.txt", SITE_COUNTS),
        ("write_table.txt", SITE_COUNTS),
        ("write_csv_na.csv --drop-missing", {("yes", "1"): 1, ("no", "2"): 1, ("no", "1"): 1}),
        ("one_and_one_point_zero.csv", {("1", "yes"): 2, ("2", "no"): 1, ("2", "yes"): 1}),
        ("survey.dta", {("f", "yes"): 2, ("m", "no"): 1, ("f", "no"): 1}),
        (
            "google_forms.csv --columns 'Overall\\, how do you usually get to work on a normal "
            "weekday morning?'",
            {("Bus",): 2, ("Bike",): 1},
        ),
    ],
    ids=lambda value: value[:50] if isinstance(value, str) else "",
)
def test_file_is_parsed_to_expected_counts(run_smooth, arguments, expected):
    assert extract_counts(run_smooth(arguments)) == expected


@pytest.mark.parametrize(
    ("arguments", "suggested_option", "expected"),
    [
        ("freq_with_columns.csv --columns Hair,Eye", "--count Freq", HAIR_EYE_COUNTS),
        (
            "groupby_size.csv",
            "--count size",
            {("A", "no"): 10, ("A", "yes"): 14, ("B", "no"): 1, ("B", "yes"): 25},
        ),
        ("groupby_size.csv --columns site", "--count size", {("A",): 24, ("B",): 26}),
        ("crosstab_two_row_variables.csv", "--crosstab", TRIAL_COUNTS),
        (
            "trips.arff",
            "--skip 4 --no-header --missing '?'",
            {("sun", "yes"): 2, ("rain", "no"): 1, ("rain", ""): 1},
        ),
    ],
)
def test_option_suggested_by_error_fixes_parsing(run_smooth, arguments, suggested_option, expected):
    result = run_smooth(arguments)
    assert result.status == 1
    assert suggested_option in result.stderr
    assert extract_counts(run_smooth(f"{arguments} {suggested_option}")) == expected


@pytest.mark.parametrize(
    ("arguments", "fragments"),
    [
        ("crosstab_weighted.csv", ["'12.5'", "not counts"]),
        ("crosstab_weighted.csv --crosstab", ["'12.5'", "not counts"]),
        ("crosstab_percent.csv", ["'60%'", "not counts"]),
        ("crosstab_percent.csv --crosstab", ["'60%'", "not counts"]),
        ("ftable.txt", ["ftable", "one row for each cell"]),
        ("repeated_names.csv", ["'Share'", "repeated_names.csv, line 1"]),
        ("google_forms.csv --columns Overall,how", ["\\,", "on a normal weekday morning?'"]),
        ("qualtrics.csv --missing Q9=1", ["no column 'Q9' for --missing"]),
        ("write_csv_na.csv --order smokes=yes", ["'no'", "--"]),
    ],
)
def test_error_names_cause_without_python_syntax(run_smooth, arguments, fragments):
    result = run_smooth(arguments)
    assert result.status == 1, result.stderr
    assert all(fragment in result.stderr for fragment in fragments), result.stderr
    assert not re.search(r"\b(?<!smokes)=\W|DataFile", result.stderr.replace("smokes=", ""))


def test_unused_weight_column_requires_explicit_option(run_smooth):
    result = run_smooth("weight_with_columns.csv --columns vote")
    assert result.status == 1
    assert "--weight weight" in result.stderr
    assert "--no-weight" in result.stderr
    result = run_smooth("weight_with_columns.csv --columns vote --no-weight")
    assert extract_counts(result) == {("yes",): 2, ("no",): 2}


def test_row_with_missing_weight_is_dropped_and_reported(run_smooth):
    result = run_smooth("weight_missing.csv --weight weight --drop-missing")
    assert set(extract_counts(result)) == {("north", "yes"), ("south", "no"), ("south", "yes")}
    assert "Dropped 1 row" in result.stderr


def test_na_tokens_in_numeric_column_are_missing(run_smooth):
    result = run_smooth("stray_text_in_numbers.csv --columns score")
    assert extract_counts(result) == {("1",): 1, ("2",): 2, ("3",): 1, ("",): 2}
    assert "'n/a', '#DIV/0!' counted as missing" in result.stderr


def test_ordinal_column_with_r_missing_values_can_be_ordered(run_smooth):
    result = run_smooth("write_csv_na.csv --columns grade --order grade")
    assert [row["grade"] for row in result.rows] == ["1", "2", ""]


def test_interval_strings_match_pandas_interval_levels(run_cli):
    ages = pd.cut([25, 26, 27, 35], [20, 30, 40])
    frame = pd.DataFrame({"age": ages, "buy": ["no", "no", "no", "yes"]})
    cs.fit(frame, bandwidth=0.0).save("model")
    shutil.copy(INPUTS / "bins.csv", ".")
    expected = [0.75, 0.25]
    assert run_cli("score model bins.csv").parse_floats("probability") == pytest.approx(expected)


def test_missing_codes_apply_to_one_column(run_cli):
    Path("ages.csv").write_text("age,trust\n77,1\n88,77\n30,88.0\n30,?\n?,1\n")
    command = "smooth ages.csv --missing trust=77,88,99 --missing ? --bandwidth 0.1"
    assert extract_counts(run_cli(command)) == {
        ("77", "1"): 1,
        ("88", ""): 1,
        ("30", ""): 2,
        ("", "1"): 1,
    }


def test_skip_options_override_header_and_footer_detection(run_cli):
    Path("rows.csv").write_text("a,b\nx,1\ny,1\nx,2\n\ny,2\nTotal,\n")
    command = "smooth rows.csv --columns a --bandwidth 0.1"
    assert extract_counts(run_cli(command)) == {("x",): 2, ("y",): 2}
    assert extract_counts(run_cli(f"{command} --skip-footer 0")) == {
        ("x",): 2,
        ("y",): 2,
        ("Total",): 1,
    }
    assert extract_counts(run_cli(f"{command} --skip-after-header 1 --skip-footer 2")) == {
        ("x",): 1,
        ("y",): 1,
    }


def test_flag_in_error_message_is_shell_quoted(run_cli):
    Path("de.csv").write_text("Ort,Art,Anzahl (gesamt)\nA,x,5\nA,y,7\nB,x,1\nB,y,3\n")
    flag = re.search(r"--count '.*?'", run_cli("smooth de.csv").stderr)[0]
    assert shlex.split(flag) == ["--count", "Anzahl (gesamt)"]
    assert sum(extract_counts(run_cli(f"smooth de.csv {flag} --bandwidth 0.1")).values()) == 16
