"""A joint model that is raked to population totals."""

import numpy as np
import pytest
from cases import assert_density_equals
from synthetic import sample_latent_classes

import catsmooth as cs
from catsmooth.compute.space import Space
from catsmooth.compute.workers import Workers
from catsmooth.density import held_out
from catsmooth.density.density import LogProbabilities, TableDensity
from catsmooth.density.poststratified.density import ReweightedDensity
from catsmooth.density.poststratified.raking import DenseMargin, Raking

SIZES = (2, 3, 4, 2)
ROWS, _ = sample_latent_classes(200, SIZES)
POPULATION_TOTALS = [{1: {0: 1, 1: 2, 2: 7}}, {0: {0: 9, 1: 1}, 2: {0: 1, 1: 2, 2: 3, 3: 4}}]


@pytest.mark.parametrize("totals", POPULATION_TOTALS)
def test_conditionals_match_enumeration_of_density(totals):
    estimate = cs.fit(ROWS, bandwidth=0.2).poststratify(totals)
    model, workers = estimate.model, estimate.get_workers()
    codes = model.observations.codes
    requested_mask = np.ones(codes.shape, bool)
    actual = model.compute_conditionals(codes, requested_mask, np.full(len(codes), -1), workers)
    expected = held_out.enumerate_conditionals(model.density, codes, requested_mask, workers)
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("totals", POPULATION_TOTALS)
def test_held_out_scores_are_close_to_leave_one_out_refits(totals):
    estimate = cs.fit(ROWS, bandwidth=0.2).poststratify(totals)
    model = estimate.model
    actual = model.compute_held_out_scores(
        model.find_training_rows(ROWS[:8]), estimate.get_workers()
    )
    expected = [
        cs.fit(np.delete(ROWS, index, 0), bandwidth=0.2)
        .poststratify(totals)
        .logpmf(ROWS[[index]])[0]
        for index in range(8)
    ]
    assert actual == pytest.approx(expected, abs=0.1)


def test_find_training_rows_matches_row_with_missing_value():
    rows = ROWS.astype(float)
    rows[0, 3] = np.nan
    estimate = cs.fit(rows, missing="unknown", numeric=False).poststratify(POPULATION_TOTALS[0])
    assert estimate.model.find_training_rows(np.array([[*ROWS[0, :3], -1]])) >= 0


def test_held_out_summary_error_names_poststratification():
    with pytest.raises(cs.CatsmoothError, match="poststratified"):
        cs.fit(ROWS).poststratify(POPULATION_TOTALS[0]).summary(held_out=True)


def test_raking_reproduces_margins_and_preserves_odds_ratios():
    original = cs.fit(ROWS, bandwidth=0.2)
    raked = original.poststratify(POPULATION_TOTALS[1])
    before, after = (
        np.exp(estimate.model.density.compute_log_table(range(4), {}, Workers()).log).reshape(SIZES)
        for estimate in (original, raked)
    )
    np.testing.assert_allclose(after.sum(axis=(1, 2, 3)), [0.9, 0.1])
    np.testing.assert_allclose(after.sum(axis=(0, 1, 3)), [0.1, 0.2, 0.3, 0.4])
    # The ratio is the product of a factor for variable 0 and a factor for variable 2.
    ratios = after / before
    row_factors, column_factors = ratios[:, :1, :1, :1], ratios[:1, :1, :, :1] / ratios.flat[0]
    np.testing.assert_allclose(ratios, np.broadcast_to(row_factors * column_factors, SIZES))


def test_reweighted_density_matches_reweighted_table():
    rng, space = np.random.default_rng(0), Space.from_nominal_sizes(SIZES)
    table = rng.dirichlet(np.ones(48)).reshape(SIZES)
    factors = rng.uniform(0.2, 5, (2, 1, 4, 1))
    factors /= (table * factors).sum()
    density = ReweightedDensity(TableDensity(space, table.ravel()), [0, 2], factors.ravel())
    assert_density_equals(density, (table * factors).ravel(), Workers())


def test_standard_error_of_sum_over_strata_matches_simulation():
    probabilities, factors = np.array([0.1, 0.3, 0.6]), np.array([4, 1, 0.5])
    log_errors = np.array([0.03, 0.01, 0.02])

    class SimulatedDensity(TableDensity):
        def compute_log_probability(self, codes, workers):
            return LogProbabilities(np.log(probabilities[codes[:, 0]]), log_errors[codes[:, 0]])

    inner = SimulatedDensity(Space.from_nominal_sizes([3]), probabilities)
    density = ReweightedDensity(inner, [0], factors)
    [actual] = density.compute_log_probability(np.array([[-1]]), Workers()).error
    draws = probabilities * np.random.default_rng(0).lognormal(0, log_errors, (20_000, 3))
    assert actual == pytest.approx(np.log(draws @ factors).std(), rel=0.03)


def test_remove_margin_errors_is_derivative_of_raking():
    rng = np.random.default_rng(0)
    table = rng.dirichlet(np.full(12, 3)).reshape(3, 4)
    margins = [DenseMargin(np.array([axis]), table.sum(axis=1 - axis)) for axis in (0, 1)]
    raking = Raking(Space.from_nominal_sizes([3, 4]), margins)
    table, log_errors = table.ravel(), 1e-4 * rng.normal(size=12)
    perturbed = table * np.exp(log_errors)
    expected = np.log(perturbed * raking.compute_factors(perturbed) / table)
    actual = raking.remove_margin_errors(table, log_errors[:, None])[:, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-7)
