"""The `tab-book` command, and the options that plot, report and suppress results."""

import shutil
from pathlib import Path

import pytest
from openpyxl import load_workbook

import catsmooth as cs
from catsmooth.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
RATES_COMMAND = "estimate-rates district_years.csv --events cases --exposure people --by district"
CUSTOMER_ARGUMENTS = "customers.csv --weight weight --multiple-response 'media=;'"


@pytest.fixture(autouse=True)
def copy_geometry(working_directory):
    shutil.copy(EXAMPLES / "district_map.geojson", "map.geojson")


@pytest.fixture(scope="module")
def customer_model_path(tmp_path_factory):
    """Fit customers.csv once, and return the path of the model file."""
    path = tmp_path_factory.mktemp("customers") / "model"
    options = ["--weight", "weight", "--exclude", "media", "-o", str(path)]
    assert main(["fit", str(EXAMPLES / "customers.csv"), *options]) == 0
    return path


def read_cells(path):
    return list(load_workbook(path)["Tables"].values)


def test_tab_book_from_data_or_model_matches_api(run_cli):
    estimate = cs.fit("customers.csv", weights="weight", multiple_response={"media": ";"})
    options = {"nets": {"rating": {"Good": [4, 5]}}, "scores": {"renews": {"no": 0, "yes": 100}}}
    estimate.build_tab_book(banner=["region", "age"], **options).to_excel("expected.xlsx")
    assert run_cli(f"fit {CUSTOMER_ARGUMENTS} -o model").status == 0
    flags = "--banner region,age --net rating=Good:4,5 --scores renews=no:0,yes:100"
    for source in (CUSTOMER_ARGUMENTS, "model"):
        assert run_cli(f"tab-book {source} {flags} -o book.xlsx -o book.html").status == 0
        assert read_cells("book.xlsx") == read_cells("expected.xlsx")
        assert "Table 3: media" in Path("book.html").read_text("utf-8")


@pytest.mark.parametrize("separator", [";", ",", " "])
def test_smooth_splits_delimited_answers(run_cli, separator):
    Path("media.tsv").write_text("id\tmedia\n" + f"a\ttv{separator}web\nb\ttv\n" * 9)
    result = run_cli(f"smooth media.tsv --multiple-response 'media={separator}' --table media")
    assert result.parse_floats("raw") == [1, 0.5]


def test_rates_are_plotted_mapped_reported_and_suppressed(run_cli):
    flags = (
        "--plot p.png --map m.svg --geometry map.geojson --report r.html --min-count 20 --suppress"
    )
    rows = run_cli(f"{RATES_COMMAND} {flags}").rows
    assert {row["unreliable"] for row in rows} == {"0", "1"}
    assert all((row["estimate"] == "") == (row["unreliable"] == "1") for row in rows)
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    assert "<svg" in Path("m.svg").read_text()
    assert Path("r.html").read_text("utf-8").count("<svg") == 3


@pytest.mark.parametrize(
    "query",
    [
        "table model renews=yes",
        "mean model rating",
        "contrast model renews=yes --between age=60+,18-29",
        "quantile model rating",
        "estimate-total model renews=yes",
    ],
)
def test_every_query_accepts_publishing_options(run_cli, customer_model_path, query):
    shutil.copy(customer_model_path, "model")
    assert run_cli(f"{query} --by region --cv --plot p.pdf --report r.html -o t.xlsx").status == 0
    assert next(load_workbook("t.xlsx").active.values)[-1] == "cv"
    assert Path("p.pdf").stat().st_size
    assert "Check against" in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{RATES_COMMAND} --map m.png", "--geometry"),
        (f"{RATES_COMMAND} --suppress", "--min-count"),
        (f"{RATES_COMMAND} --geometry map.geojson --report map.geojson", "also an input"),
        (f"{RATES_COMMAND},year --geometry map.geojson --map m.png", "--where year=2016"),
        (f"tab-book {CUSTOMER_ARGUMENTS} --banner age -o book.csv", ".xlsx or .html"),
        (
            f"tab-book {CUSTOMER_ARGUMENTS} --banner age --net rating=4,5 -o b.xlsx",
            "COLUMN=NAME:a,b",
        ),
    ],
)
def test_invalid_option_is_named_in_error(run_cli, command, message):
    result = run_cli(command)
    assert result.status == 1
    assert message in result.stderr
