"""Direct estimates against R's `survey`. `reference/survey/make_direct.R` writes its values."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import catsmooth as cs
from catsmooth.data.design_effects import compute_degrees_of_freedom
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.io.encoding.training import read_observations

REFERENCE = Path(__file__).parents[1] / "reference" / "survey"
ROWS = pd.read_csv(REFERENCE / "direct_rows.csv")
EXPECTED = pd.read_csv(REFERENCE / "direct.csv")
PSU_COUNTS = np.array([4, 5, 6, 5])
DESIGNS = {
    "weights": {},
    "strata": {"strata": "stratum"},
    "clusters": {"clusters": "psu"},
    "both": {"strata": "stratum", "clusters": "psu"},
    "number_fpc": {"fpc": 2000},
    "strata_fpc": {"strata": "stratum", "fpc": "people"},
    "both_fpc": {"strata": "stratum", "clusters": "psu", "fpc": "psu_count"},
    "replicates": {
        "replicates": (
            [f"rep{number}" for number in range(1, 21)],
            np.repeat(1 - 1 / PSU_COUNTS, PSU_COUNTS),
        )
    },
}
STATISTICS = {
    "proportion": ("table", {"answer": "yes"}),
    "event_total": ("estimate_total", {"answer": "yes"}),
    "income_mean": ("mean", "income"),
    "visits_mean": ("mean", "visits"),
    "income_total": ("estimate_total", "income"),
    "visits_total": ("estimate_total", "visits"),
    "income_median": ("quantile", "income", 0.5),
    "income_decile": ("quantile", "income", 0.9),
    "income_tail": ("quantile", "income", 0.04),
    "visits_quartile": ("quantile", "visits", 0.25),
}


@cache
def fit_survey(design):
    columns = ["group", "answer", "income", "visits"]
    return cs.fit(ROWS, columns, weights="weight", **DESIGNS[design])


def get_expected(design, statistic):
    """Return the row of the full sample, and then those of the groups."""
    return EXPECTED[(EXPECTED.design == design) & (EXPECTED.statistic == statistic)]


@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("design", DESIGNS)
def test_direct_values_and_standard_errors_equal_those_of_r(design, statistic):
    method, *arguments = STATISTICS[statistic]
    results = [getattr(fit_survey(design), method)(*arguments, by=by) for by in (None, "group")]
    expected = get_expected(design, statistic)
    values = np.concatenate([np.ravel(result.raw) for result in results])
    np.testing.assert_allclose(values, expected.value, rtol=1e-10)
    if design == "weights" and method != "table":
        # With weights alone a statistic has no `raw_error`, but other outputs use its variance.
        assert all(result.raw_error is None for result in results)
        errors = [np.sqrt(result.answer.estimates.direct.variance) for result in results]
    else:
        errors = [np.ravel(result.raw_error) for result in results]
    np.testing.assert_allclose(np.concatenate(errors), expected.error, rtol=1e-9)


@pytest.mark.parametrize("design", DESIGNS)
def test_degrees_of_freedom_equal_degf(design):
    observations = read_observations(ROWS, columns=["group"], weights="weight", **DESIGNS[design])
    entries = ObservationGroups.from_observations(observations)
    group = observations.codes[entries.row, 0].astype(np.intp)
    degrees = [
        *compute_degrees_of_freedom(observations, np.zeros_like(group), 1),
        *compute_degrees_of_freedom(observations, group, 3),
    ]
    assert degrees == get_expected(design, "proportion").df.tolist()
