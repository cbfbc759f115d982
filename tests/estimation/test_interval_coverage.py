"""The coverage of 95% model intervals, in simulations with a known truth.

Each test pools 1,200 intervals, so its coverage has a standard error of about one point.
"""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import catsmooth as cs

AREA_COUNT, SAMPLE_COUNT = 300, 4
AREAS = np.array([f"a{index:03}" for index in range(AREA_COUNT)])
EVENT = {"y": True}


def simulate_proportions(rng):
    truth = expit(rng.normal(-0.5, 0.5, AREA_COUNT))
    area = np.arange(AREA_COUNT).repeat(rng.integers(5, 60, AREA_COUNT))
    data = {"area": AREAS[area], "y": rng.random(len(area)) < truth[area]}
    return cs.fit(data).table(EVENT, by="area"), truth


def simulate_normal_means(rng):
    truth = rng.normal(10, 0.5, AREA_COUNT)
    data = {"area": AREAS.repeat(15), "y": rng.normal(truth.repeat(15))}
    return cs.fit(data).mean("y", by="area"), truth


def simulate_skewed_means(rng):
    truth = rng.lognormal(3, 0.3, AREA_COUNT)
    data = {"area": AREAS.repeat(15), "y": rng.gamma(2, truth.repeat(15) / 2)}
    return cs.fit(data).mean("y", by="area"), truth


def simulate_medians(rng):
    truth = rng.normal(10, 0.5, AREA_COUNT)
    data = {"area": AREAS.repeat(30), "y": rng.normal(truth.repeat(30))}
    return cs.fit(data).quantile("y", 0.5, by="area"), truth


def simulate_contrasts(rng):
    rates = expit(rng.normal(0, 0.4, (AREA_COUNT, 1)) + rng.normal([0.3, 0], 0.4, (AREA_COUNT, 2)))
    data = {
        "area": AREAS.repeat(80),
        "sex": np.tile(np.repeat(["f", "m"], 40), AREA_COUNT),
        "y": rng.random(80 * AREA_COUNT) < rates.repeat(40),
    }
    contrast = cs.fit(data).contrast(EVENT, between={"sex": ["f", "m"]}, by="area")
    return contrast, rates[:, 0] - rates[:, 1]


def simulate_rates(rng):
    truth, exposure = rng.lognormal(-5, 0.4, AREA_COUNT), rng.uniform(200, 4000, AREA_COUNT)
    data = {"area": AREAS, "deaths": rng.poisson(truth * exposure), "people": exposure}
    return cs.estimate_rates(data, events="deaths", exposure="people", by="area", per=1), truth


def simulate_published_estimates(rng):
    truth, errors = rng.normal(20, 2, AREA_COUNT), rng.uniform(1, 3, AREA_COUNT)
    data = {"area": AREAS, "rate": rng.normal(truth, errors), "se": errors}
    return cs.smooth_estimates(data, estimate="rate", standard_error="se", by="area"), truth


def simulate_poststratified_proportions(rng):
    """Sample the old at a higher rate than the young, whose outcome differs."""
    census = pd.DataFrame({"area": AREAS.repeat(2), "age": ["old", "young"] * AREA_COUNT})
    rates = expit(rng.normal(0, 0.5, (AREA_COUNT, 1)) + np.array([0.6, -0.6]))
    cell_index = np.arange(len(census)).repeat(np.tile([20, 10], AREA_COUNT))
    data = census.iloc[cell_index].assign(y=rng.random(len(cell_index)) < rates.flat[cell_index])
    census["people"] = np.tile([1e6, 3e6], AREA_COUNT)
    table = cs.fit(data).poststratify(census, counts="people").table(EVENT, by="area")
    return table, rates @ [0.25, 0.75]


def simulate_clustered_proportions(rng):
    """Sample six clusters of ten in each area, with an intraclass correlation of 0.2."""
    truth, cluster = expit(rng.normal(0, 0.5, AREA_COUNT)), np.arange(6 * AREA_COUNT).repeat(10)
    cluster_rates = rng.beta(4 * truth.repeat(6), 4 - 4 * truth.repeat(6))
    data = {"area": AREAS.repeat(60), "y": rng.random(len(cluster)) < cluster_rates[cluster]}
    return cs.fit(data, clusters=cluster).table(EVENT, by="area"), truth


def simulate_clustered_means(rng):
    """Sample six clusters of five in each area, with an intraclass correlation of 0.5."""
    truth, cluster = rng.normal(10, 0.4, AREA_COUNT), np.arange(6 * AREA_COUNT).repeat(5)
    data = {"area": AREAS.repeat(30), "y": rng.normal(rng.normal(truth.repeat(6))[cluster])}
    return cs.fit(data, clusters=cluster).mean("y", by="area"), truth


@pytest.mark.parametrize(
    "simulate",
    [
        simulate_proportions,
        simulate_normal_means,
        simulate_skewed_means,
        simulate_medians,
        simulate_contrasts,
        simulate_rates,
        simulate_published_estimates,
        simulate_poststratified_proportions,
        simulate_clustered_proportions,
        simulate_clustered_means,
    ],
)
def test_model_interval_covers_at_nominal_rate(simulate):
    rng, coverages = np.random.default_rng(0), []
    for _ in range(SAMPLE_COUNT):
        result, truth = simulate(rng)
        assert result.levels["area"] == AREAS.tolist()
        coverages.append(np.mean((result.lower <= truth) & (truth <= result.upper)))
    assert 0.92 < np.mean(coverages) < 0.98
