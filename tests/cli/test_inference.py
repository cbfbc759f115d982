"""The commands that query a saved model give the results of the Python API."""

import io

import numpy as np
import pandas as pd
import pytest

import catsmooth as cs

CENSUS = {"region": ["east", "north", "west"], "people": [30, 0, 70]}


@pytest.fixture
def estimate():
    counts = np.random.default_rng(0).poisson(6, (3, 3, 2))
    counts[1, 1] = 0
    counts[0, 2, 1] = 90  # An outlying cell.
    levels = {"region": ["east", "north", "west"], "stars": [1, 2, 3], "renews": ["no", "yes"]}
    fitted = cs.fit_table(counts, names=list(levels), levels=levels)
    fitted.save("model")
    return fitted


def parse_table(result):
    """Return a command's CSV output as a data frame. Undefined values must be empty, not "nan"."""
    assert result.status == 0, result.stderr
    assert "nan" not in result.stdout.lower()
    return pd.read_csv(io.StringIO(result.stdout))


@pytest.mark.parametrize(
    ("command", "query_api"),
    [
        (
            "table model renews --by region,stars",
            lambda estimate: estimate.table("renews", by=["region", "stars"]),
        ),
        (
            "table model renews --given region=east,west,stars=1 --confidence 0.8",
            lambda estimate: estimate.table(
                given={"region": ["east", "west"], "stars": 1}, confidence=0.8
            ),
        ),
        ("mean model stars", lambda estimate: estimate.mean("stars")),
        (
            "mean model renews --scores no=0,yes=9 --by region",
            lambda estimate: estimate.mean("renews", by="region", scores={"no": 0, "yes": 9}),
        ),
        (
            "contrast model stars=2,3 --between renews=yes,no --measure ratio",
            lambda estimate: estimate.contrast(
                {"stars": [2, 3]}, between={"renews": ["yes", "no"]}, measure="ratio"
            ),
        ),
        ("surprises model", lambda estimate: estimate.surprises()),
    ],
)
def test_query_matches_api(estimate, command, query_api, run_cli):
    actual = parse_table(run_cli(command))
    expected = query_api(estimate)
    assert list(actual) == list(expected.to_pandas())
    assert len(actual) == len(expected) > 0
    for name, values in expected.numbers().items():
        np.testing.assert_allclose(actual[name], values)


def test_poststratified_table_is_plotted_and_reported(run_cli, estimate, tmp_path):
    pd.DataFrame(CENSUS).to_csv("census.csv", index=False)
    assert run_cli("poststratify model census.csv -o national").status == 0
    actual = parse_table(
        run_cli("table national renews --given stars=3 --plot t.svg --report t.html")
    )
    expected = estimate.poststratify(CENSUS).table("renews", given={"stars": 3})
    np.testing.assert_allclose(actual.upper, expected.upper)
    assert all("stars=3" in (tmp_path / name).read_text("utf-8") for name in ("t.svg", "t.html"))


def test_surprises_reports_absence_of_outlying_cells(run_cli):
    cs.fit_table([[199, 1]] * 30).save("model")
    result = run_cli("surprises model")
    assert result.status == 0
    assert len(result.stdout.splitlines()) == 1
    assert "None of 60 cells" in result.stderr
