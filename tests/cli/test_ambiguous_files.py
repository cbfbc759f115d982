"""Files that format or type inference could misread give the correct value or an error."""

import os
import re
import shutil
import stat
import zipfile
from datetime import date, datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pyreadstat
import pytest

import catsmooth as cs
from catsmooth.io.encoding.training import read_observations

INPUTS = Path(__file__).parents[1] / "inputs"


@pytest.fixture(autouse=True)
def copy_inputs(working_directory):
    shutil.copytree(INPUTS, working_directory, dirs_exist_ok=True)


@pytest.fixture
def run_smooth(run_cli):
    return lambda arguments: run_cli(f"smooth {arguments} --bandwidth 0.1 --interval none")


def count_observations(result):
    assert result.status == 0, result.stderr
    return int(re.search(r"([\d,]+) observations", result.stderr)[1].replace(",", ""))


@pytest.mark.parametrize(
    ("name", "column", "expected"),
    [("scale_0_10.sav", "trust", 4.967), ("scale_uneven.sav", "visits", 3.547)],
)
def test_mean_of_labeled_values_uses_their_codes(name, column, expected):
    cs.fit(name).save("model")
    assert cs.load("model").mean(column).raw == pytest.approx([expected], abs=1e-3)


@pytest.mark.parametrize("name", ["labelled_codes.dta", "sentinel_999.csv"])
def test_mean_raises_for_undeclared_missing_code(run_cli, name):
    assert run_cli(f"fit {name} -o model").status == 0
    assert run_cli("table model sex").status == 0
    result = run_cli("mean model age")
    assert result.status == 1
    assert "--missing age=999" in result.stderr
    assert run_cli(f"fit {name} --missing age=999 -o model").status == 0
    assert run_cli("mean model age").parse_floats("raw") == pytest.approx([47.1], abs=0.05)


def test_mean_raises_for_codes_labeled_as_nonresponse():
    with pytest.raises(cs.CatsmoothError, match="codes: -2, -1"):
        cs.fit("labelled_codes.dta").mean("trust")
    codes = pyreadstat.read_dta("labelled_codes.dta")[0]["trust"]
    estimate = cs.fit(cs.DataFile("labelled_codes.dta", missing={"trust": [-2, -1]}))
    assert estimate.mean("trust").raw == pytest.approx([codes[codes > 0].mean()])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("crosstab_all_people.xlsx --crosstab", 5248),
        ("post_weight.csv --weight w", 40),
        ("date_out_of_range.sav --columns sex", 3),
        ("date_out_of_range.sav", 3),
        ("repeated_unused_header.csv --columns region,owns", 4),
        ("repeated_unused_header.csv", 4),
        ("counts_with_dash.csv --count people --missing=- --drop-missing", 405),
        ("footnote_with_quotes.csv", 12_190),
        ("measurements_as_crosstab.csv", 16),
        ("two_header_rows_repeated.csv", 4280),
        ("rows_all_missing.csv", 18),
        ("rows.jsonl", 30),
        ("one_csv.zip", 300),
    ],
)
def test_observation_count_is_correct(run_smooth, arguments, expected):
    assert count_observations(run_smooth(arguments)) == expected


@pytest.mark.parametrize(
    ("arguments", "suggested_options", "expected"),
    [
        ("trial_arms.csv --count n", ["--no-total"], 628),
        ("total_loss.csv --count n", ["--no-total"], 1000),
        (
            "estimates_with_margins.csv --crosstab",
            ["--exclude T1_001M,T1_002M,T1_003M", "--total column=T1_001E"],
            2400,
        ),
        ("person_weight.csv --columns insured,sex", ["--weight PERWT"], 60),
        ("person_weight.csv --columns insured,sex", ["--no-weight"], 60),
        ("year_header.csv", ["--header"], 3),
    ],
)
def test_each_suggested_option_resolves_its_error(
    run_smooth, arguments, suggested_options, expected
):
    for option in suggested_options:
        result = run_smooth(arguments)
        assert result.status == 1
        assert option in result.stderr
        arguments += f" {option}"
    assert count_observations(run_smooth(arguments)) == expected


@pytest.mark.parametrize(
    ("arguments", "line_number", "code", "expected"),
    [
        ("weight_negative.csv --weight w", 9, "w=-6", 59),
        ("counts_with_dash.csv --count people", 4, "people=-", 405),
    ],
)
def test_invalid_count_or_weight_error_names_line_and_option(
    run_smooth, arguments, line_number, code, expected
):
    error = run_smooth(arguments).stderr
    assert f"line {line_number}:" in error
    assert f"--missing {code} and --drop-missing" in error
    assert (
        count_observations(run_smooth(f"{arguments} --missing {code} --drop-missing")) == expected
    )


def test_invalid_value_error_names_line(run_cli, run_smooth):
    Path("a.csv").write_text("Title\n\nsize,x\nS,1\nS,1\n\nM,2\nL,two\n")
    assert "a.csv, line 7:" in run_smooth("a.csv --levels size=S,L").stderr
    assert "a.csv, line 8:" in run_smooth("a.csv --numeric x").stderr
    assert run_cli("fit a.csv --bandwidth 0.1 -o model").status == 0
    Path("b.csv").write_text("size,x\nS,1\nS,1\nXL,2\n")
    assert "b.csv, line 4:" in run_cli("score model b.csv").stderr
    with pytest.raises(cs.CatsmoothError, match="Row at index 2:"):
        cs.load("model").pmf(pd.read_csv("b.csv"))


@pytest.mark.parametrize("name", ["PWGTP", "_LLCPWT", "WTINT2YR", "weight", "wt_final", "ASECWT"])
def test_conventional_weight_column_requires_explicit_option(name):
    frame = pd.read_csv("person_weight.csv").rename(columns={"PERWT": name})
    for options in {}, {"columns": ["insured", "sex"]}, {"exclude": name}:
        with pytest.raises(cs.CatsmoothError, match=f"weights='{name}'.*weights=False"):
            cs.fit(frame, **options)
    assert cs.fit(frame, weights=False).observations.weights is None


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("post_weight.csv", {"weights": "w"}, ("height", "pre_weight", "post_weight")),
        ("packed_dimensions.tsv", {}, ("freq,unit,sex,geo\\TIME_PERIOD", "2021", "2022")),
        ("cp1251.csv", {}, ("город", "ответ")),
        ("crosstab_all_people.xlsx", {}, ("Sex", "Age", "Faith")),
    ],
)
def test_column_names_are_detected(name, options, expected):
    file = cs.DataFile(name, crosstab=name.endswith("xlsx") or None)
    assert read_observations(file, **options).schema.names == expected


def test_stacked_tables_are_reported(run_smooth):
    assert "several tables, one below the other: line 15" in run_smooth("stacked_blocks.csv").stderr
    arguments = "stacked_blocks.csv --skip 14 --skip-footer 1 --crosstab"
    assert count_observations(run_smooth(arguments)) == 2039


@pytest.mark.parametrize(
    ("name", "column", "label"),
    [("not_detected.csv", "lead", "ND"), ("lab_results.csv", "result", "Positive")],
)
def test_non_numeric_values_are_preserved_by_row_commands(run_cli, name, column, label):
    expected = pd.read_csv(name)[column].tolist()
    assert label in cs.fit(name).levels[column]
    assert run_cli(f"fit {name} -o model").status == 0
    for command in "impute", "outliers", "score model":
        assert [row[column] for row in run_cli(f"{command} {name}").rows] == expected


def test_na_token_in_numeric_column_is_imputed(run_cli):
    Path("a.csv").write_text("g,x\n" + "a,1\nb,2\n" * 20 + "a,n/a\n")
    assert run_cli("impute a.csv").rows[-1] == {"g": "a", "x": "1"}


@pytest.mark.parametrize(
    "command",
    ["impute {}", "score model {}", "outliers {}", "classify {0} {0} --target outcome --folds 0"],
)
def test_row_commands_write_one_row_per_input_row(run_cli, command):
    assert "skipped 2 empty rows" in run_cli("fit rows_all_missing.csv -o model").stderr
    wards = pd.read_csv("rows_all_missing.csv")["ward"]
    rows = run_cli(command.format("rows_all_missing.csv")).rows
    assert len(rows) == len(cs.load("model").pmf("rows_all_missing.csv")) == 20
    assert all(row["ward"] == ward for row, ward in zip(rows, wards, strict=True) if pd.notna(ward))


@pytest.mark.parametrize(
    "command",
    [
        "smooth a.csv",
        "impute a.csv",
        "outliers a.csv",
        "score model a.csv",
        "classify b.csv a.csv --target y --folds 0",
        "independence-test a.csv x y",
        "two-sample-test b.csv a.csv",
    ],
)
def test_every_command_reports_skipped_lines_once(run_cli, command):
    table = "x,y\n" + "a,p\nb,q\na,q\n" * 9
    Path("b.csv").write_text(table)
    Path("a.csv").write_text(f"A title\n\n{table},\nSource: a survey\n")
    assert run_cli("fit b.csv -o model").status == 0
    result = run_cli(command)
    assert result.status == 0, result.stderr
    assert result.stderr.count("above the table") == result.stderr.count("1 row of notes") == 1
    if command.startswith("score"):
        assert len(result.rows) == 27


def test_row_commands_preserve_identifier_columns(run_cli):
    lines = [
        f"P{index:03},{'ab'[index % 2]},{'xy'[index % 2] * (index > 0)}" for index in range(60)
    ]
    Path("a.csv").write_text("\n".join(["ref,group,answer", *lines]))
    for command in "impute a.csv", "outliers a.csv", "classify a.csv a.csv --target group":
        result = run_cli(command)
        assert [row["ref"] for row in result.rows] == [line[:4] for line in lines]
        assert "Left out 'ref'" in result.stderr
    assert run_cli("impute a.csv --exclude answer").rows[0]["answer"] == ""


def test_measurements_are_inferred_as_numeric(run_cli):
    assert read_observations("fractions_as_labels.csv").schema.numeric_indices == (0,)
    assert run_cli("fit age_as_codes.csv -o model").status == 0
    assert min(run_cli("score model age_as_codes_new.csv").parse_floats("probability")) > 0


def test_spss_portable_and_zipped_files_are_read():
    frame = pd.DataFrame({"ARM": ["a", "b", "a"], "DOSE": [1.0, 2.0, 1.0]})
    pyreadstat.write_por(frame, "a.por")
    assert read_observations("a.por").counts.tolist() == [2, 1]
    frame.to_parquet("a.parquet")
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write("a.parquet")
        archive.writestr("README.txt", "About the data")
    assert read_observations("a.zip").counts.tolist() == [2, 1]
    with zipfile.ZipFile("a.zip", "a") as archive:
        archive.write("a.por")
    with pytest.raises(cs.CatsmoothError, match="archive of 2 files"):
        read_observations("a.zip")


def test_xls_file_is_read():
    assert read_observations("arms.xls").counts.tolist() == [2, 1]


def test_model_and_report_never_overwrite_data(run_cli):
    shutil.copy("survey.csv", "survey")
    content = Path("survey.csv").read_bytes()
    estimate = cs.fit("survey.csv", bandwidth=0.1)
    for name in "survey.csv", "survey":
        for write in estimate.save, estimate.report:
            with pytest.raises(cs.CatsmoothError, match="may hold data"):
                write(name)
        assert run_cli(f"fit -o {name} age_as_codes.csv").status == 1
        assert Path(name).read_bytes() == content
    estimate.save("model")
    estimate.save("model")
    if os.name == "posix":
        assert stat.S_IMODE(os.stat("model").st_mode) == 0o600


@pytest.mark.parametrize("suffix", ["sav", "dta", "json", "feather", "parquet.gz"])
def test_unsupported_output_format_raises(run_cli, suffix):
    result = run_cli(f"impute survey.csv -o imputed.{suffix}")
    assert result.status
    assert ".parquet or .xlsx" in result.stderr
    assert not Path(f"imputed.{suffix}").exists()


def test_workbook_cell_types_are_preserved(run_cli):
    workbook = openpyxl.Workbook()
    rows = [("code", "count_of", "price", "day", "flag")]
    rows += [
        ("007" if i % 2 else "12", i % 3, i + 0.5, datetime(2024, 1, 1 + i), i < 9)
        for i in range(30)
    ]
    for row in [*rows, ("12", None, None, None, True)]:
        workbook.active.append(row)
    workbook.save("in.xlsx")
    assert run_cli("impute in.xlsx -o out.xlsx").status == 0
    *written_rows, imputed_row = openpyxl.load_workbook("out.xlsx").active.iter_rows(
        values_only=True
    )
    assert repr(written_rows) == repr(rows)
    assert isinstance(imputed_row[1], int)
    assert isinstance(imputed_row[2], int | float)
    assert isinstance(imputed_row[3], date)


def test_duplicate_input_rows_are_rejected(run_cli):
    Path("parts").mkdir()
    shutil.copy("survey.csv", "parts")
    assert "inside the input directory" in run_cli("impute parts/ -o parts/imputed.csv").stderr
    assert "named twice" in run_cli("smooth survey.csv ./survey.csv").stderr
    assert "named twice" in run_cli("smooth parts parts/survey.csv").stderr
    Path("parts/_delta_log").mkdir()
    assert "Delta Lake" in run_cli("smooth parts").stderr


def test_misspelled_query_column_raises():
    frame = pd.read_csv("survey.csv").assign(regions="x")
    estimate = cs.fit(frame, ["region", "renews"])
    for rows in (
        {"regoin": "west", "renews": "yes"},
        pd.DataFrame({"regon": ["west"], "renews": "yes"}),
    ):
        with pytest.raises(cs.CatsmoothError, match=r"unknown column 'rego.*lack 'region'"):
            estimate.pmf(rows)
    expected = estimate.pmf({"renews": "yes"})
    assert estimate.pmf({"renews": "yes", "regions": "x"}) == expected
    assert estimate.pmf({"renews": ["yes"], "comment": ["x"]}) == expected
