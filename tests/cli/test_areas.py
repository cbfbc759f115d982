"""The small-area commands and options give the results of the Python API."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import catsmooth as cs

COUNTY_CODES = np.array([f"{1001 + 2 * index:05}" for index in range(12)])
EVENT = {"vote": "yes"}
SMOOTH_COMMAND = "smooth poll.csv --table vote=yes"
RATES_COMMAND = "estimate-rates deaths.csv --events deaths --exposure people"
ESTIMATES_COMMAND = "smooth-estimates published.csv --estimate rate --standard-error se --by county"
SIDE_INFORMATION_KEYWORDS = ["covariates", "neighbors", "coordinates"]


@pytest.fixture(autouse=True)
def write_area_files(tmp_path):
    """Write the inputs. The last county is unsampled, and covariate keys lack the leading zero."""
    rng = np.random.default_rng(0)
    index = np.arange(12)
    county = rng.integers(11, size=400)
    census = {
        "county": COUNTY_CODES.repeat(2),
        "age": ["old", "young"] * 12,
        "people": rng.integers(500, 3000, 24),
    }
    tables = {
        "poll": {
            "county": COUNTY_CODES[county],
            "age": rng.choice(["old", "young"], 400),
            "vote": np.where(rng.random(400) < 0.2 + 0.05 * county, "yes", "no"),
            "income": rng.lognormal(3, 0.5, 400).round(2),
        },
        "census": census,
        "ages": {"age": ["old", "young"], "people": [3000, 9000]},
        "counties": {"county": COUNTY_CODES, "people": 1000},
        "covariates": {"county": 1001 + 2 * index, "score": index / 4, "region": list("nnss") * 3},
        "neighbors": {"from": COUNTY_CODES[:-1], "to": COUNTY_CODES[1:]},
        "coordinates": {"county": COUNTY_CODES, "longitude": index / 2, "latitude": 40 + index % 3},
        "deaths": census | {"deaths": rng.poisson(0.01 * census["people"])},
        "published": {"county": COUNTY_CODES, "rate": rng.normal(index).round(2), "se": 1.5},
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(tmp_path / f"{name}.csv", index=False)


def assert_matches(result, expected):
    for name, values in expected.numbers().items():
        actual = [float(row[name] or "nan") for row in result.rows]
        assert_allclose(actual, values, rtol=1e-4, err_msg=name)


def estimate_rates(**options):
    return cs.estimate_rates("deaths.csv", events="deaths", exposure="people", **options)


def smooth_estimates(**options):
    return cs.smooth_estimates(
        "published.csv", estimate="rate", standard_error="se", by="county", **options
    )


@pytest.mark.parametrize("keyword", SIDE_INFORMATION_KEYWORDS)
def test_side_information_matches_api(run_cli, keyword):
    flag = f"--{keyword} county={keyword}.csv"
    options = {keyword: {"county": f"{keyword}.csv"}}
    result = run_cli(f"{SMOOTH_COMMAND} --by county {flag}")
    assert_matches(result, cs.fit("poll.csv", **options).table(EVENT, by="county"))
    assert [row["county"] for row in result.rows] == COUNTY_CODES.tolist()
    assert "Variance component" in result.stderr
    assert_matches(
        run_cli(f"{RATES_COMMAND} --by county {flag}"), estimate_rates(by="county", **options)
    )
    assert_matches(run_cli(f"{ESTIMATES_COMMAND} {flag}"), smooth_estimates(**options))


@pytest.mark.parametrize("paths", [["census.csv"], ["ages.csv", "counties.csv"]])
def test_smooth_with_census_matches_api(run_cli, paths):
    flags = " ".join(f"--census {path}" for path in paths)
    expected = cs.fit("poll.csv").poststratify(paths).table(EVENT, by="county")
    assert len(expected) == len(COUNTY_CODES)
    assert_matches(run_cli(f"{SMOOTH_COMMAND} --by county {flags}"), expected)


def test_benchmark_fixes_mean_of_regional_estimates(run_cli):
    result = run_cli(
        f"{SMOOTH_COMMAND} --by region --covariates county=covariates.csv --census counties.csv "
        "--benchmark 0.6"
    )
    assert [row["region"] for row in result.rows] == ["n", "s"]
    assert_allclose(np.mean(result.parse_floats("probability")), 0.6, rtol=1e-4)


@pytest.mark.parametrize(
    ("value", "standardize"),
    [("age", "age"), ("age=old:1,young:3", {"age": {"old": 1, "young": 3}})],
)
def test_standardization_matches_api(run_cli, value, standardize):
    flags = f"--by county --standardize {value}"
    options = {"by": "county", "standardize": standardize}
    assert_matches(run_cli(f"{SMOOTH_COMMAND} {flags}"), cs.fit("poll.csv").table(EVENT, **options))
    assert_matches(
        run_cli(f"{RATES_COMMAND} {flags} --per 1000"), estimate_rates(per=1000, **options)
    )


def test_queries_of_saved_model_match_api(run_cli):
    assert run_cli("fit poll.csv --covariates county=covariates.csv -o poll.model").status == 0
    assert run_cli("poststratify poll.model census.csv -o national.model").status == 0
    estimate = cs.fit("poll.csv", covariates={"county": "covariates.csv"})
    national = estimate.poststratify("census.csv")
    assert_matches(
        run_cli("quantile national.model income --q 0.25 --by county"),
        national.quantile("income", 0.25, by="county"),
    )
    assert_matches(
        run_cli("estimate-total national.model income --by region"),
        national.estimate_total("income", by="region"),
    )
    assert_matches(
        run_cli("table national.model vote=yes --by region"), national.table(EVENT, by="region")
    )
    totals = run_cli("estimate-total national.model vote=yes --by county --benchmark 20000")
    assert_allclose(sum(totals.parse_floats("estimate")), 20_000, rtol=1e-4)


def test_benchmark_and_fixed_variance_match_api(run_cli):
    assert_matches(
        run_cli(f"{RATES_COMMAND} --by county --benchmark 500"),
        estimate_rates(by="county").benchmark(500),
    )
    assert_matches(run_cli(f"{ESTIMATES_COMMAND} --variance 2"), smooth_estimates(variance=2))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{SMOOTH_COMMAND} --by county --covariates covariates.csv", "--covariates takes COLUMN="),
        (f"{SMOOTH_COMMAND} --by county --neighbors county=absent.csv", "absent.csv"),
        (f"{SMOOTH_COMMAND} --by county --standardize age=old:1", "--standardize"),
        (f"{SMOOTH_COMMAND} --by county --benchmark 2", "--benchmark"),
        (f"{SMOOTH_COMMAND} --by county --census census.csv -o census.csv", "census.csv"),
        (f"{RATES_COMMAND} --by county --per 0", "--per"),
        (f"{ESTIMATES_COMMAND} --variance 1 --neighbors county=neighbors.csv", "--variance"),
    ],
)
def test_invalid_option_is_named_in_error(run_cli, command, message):
    result = run_cli(command)
    assert result.status != 0
    assert message in result.stderr
    assert not result.stdout
