"""The default estimate agrees with the direct estimates where those are precise."""

import itertools

import numpy as np
import pytest
from scipy import stats
from synthetic import sample_latent_classes

import catsmooth as cs

DRUGS = np.array([[300 - events, events] for events in [9, *[1, 2] * 19, 1]])
# Bickel, Hammel and O'Connell (1975): department, sex (men first), admitted or not.
BERKELEY = np.reshape(
    [
        *(512, 313, 89, 19, 353, 207, 17, 8, 120, 205, 202, 391),
        *(138, 279, 131, 244, 53, 138, 94, 299, 22, 351, 24, 317),
    ],
    (6, 2, 2),
)


@pytest.mark.parametrize("ordered", [[], [0]])
@pytest.mark.parametrize("stratum_count", [1, 2, 3])
def test_outlying_cell_keeps_its_rate_while_others_are_pooled(stratum_count, ordered):
    counts = (DRUGS[:, None] + np.arange(stratum_count)[:, None]) // stratum_count
    rates = cs.fit_table(np.roll(counts, 7, 0), ordered=ordered).table(2, by=0).to_numpy()[:, 1]
    other_rates = np.delete(rates, 7)
    assert rates[7] > 0.02
    assert other_rates.min() > 0.004
    assert other_rates.max() < 0.0065


def test_interaction_in_one_stratum_is_retained():
    estimate = cs.fit_table(BERKELEY)
    odds_ratios = estimate.contrast({2: 0}, between={1: [1, 0]}, by=0, measure="odds-ratio")
    assert odds_ratios.raw[0] == pytest.approx(2.86, abs=0.005)
    assert odds_ratios.estimate[0] > 2.2
    assert odds_ratios.lower[0] > 1
    assert (odds_ratios.lower[1:] < 1).all()


@pytest.mark.parametrize("other_column_count", [2, 14])
def test_cells_with_many_small_weights_stay_near_direct_estimates(other_column_count):
    """A rare outcome is oversampled, so its cells hold many rows of small weight."""
    rng = np.random.default_rng(0)
    noise, _ = sample_latent_classes(6000, [2] * other_column_count)
    speed = rng.choice(3, 6000, p=[0.5, 0.3, 0.2])
    is_fatal = rng.random(6000) < np.array([0.02, 0.1, 0.5])[speed]
    weights = np.where(is_fatal, 1, np.array([300, 40, 5])[speed]) * rng.lognormal(0, 1, 6000)
    table = cs.fit(np.c_[is_fatal, speed, noise], weights=weights).table(0, by=1)
    np.testing.assert_allclose(table.probability, table.raw, rtol=0.1)


def test_repeated_row_keeps_its_probability():
    rows = np.random.default_rng(0).integers(2, size=(1000, 12)) * (np.arange(1000) % 2)[:, None]
    assert cs.fit(rows).pmf([[0] * 12])[0] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("other_column_count", [0, 2])
@pytest.mark.parametrize("mismatch_count", [0, 1])
def test_duplicated_column_has_probability_on_diagonal(other_column_count, mismatch_count):
    rng = np.random.default_rng(0)
    column = rng.integers(40, size=(1000, 1))
    rows = np.c_[column, column, rng.integers(3, size=(1000, other_column_count))]
    rows[:mismatch_count, 1] = (rows[:mismatch_count, 1] + 1) % 40
    assert np.trace(cs.fit(rows, numeric=[]).table(0, 1).to_numpy()) > 0.99


@pytest.mark.parametrize(
    ("follow_up_count", "answers"), [(12, [0, 1]), (4, [1, 2, 3]), (8, [1, 2])]
)
def test_samples_respect_skip_pattern(follow_up_count, answers):
    rng = np.random.default_rng(0)
    is_asked = rng.integers(2, size=(400, 1))
    rows = np.c_[is_asked, is_asked * rng.choice(answers, (400, follow_up_count))]
    samples = cs.fit(rows).sample(4000, random_state=0)
    filters, follow_ups = samples[:, :1], samples[:, 1:]
    valid_mask = np.where(filters, np.isin(follow_ups, answers), follow_ups == 0).all(axis=1)
    assert valid_mask.mean() > 0.98


def test_unobserved_ordinal_levels_do_not_bias_observed_levels():
    ages = cs.fit({"age": range(5, 18)}, counts=[20_000] * 13, levels=range(100), ordered=["age"])
    np.testing.assert_allclose(ages.table().probability[5:18], 1 / 13, rtol=1e-3)


@pytest.mark.parametrize("max_weight", [1e6, 1e12, 1e18])
def test_extreme_weight_gives_finite_results_or_error(max_weight):
    rows, weights = sample_latent_classes(50, [3, 4, 2])[0], np.r_[max_weight, np.ones(49)]
    try:
        estimate = cs.fit(rows, weights=weights)
    except cs.CatsmoothError as error:
        assert "weight" in str(error)
        return
    table = estimate.table(2, by=0)
    assert np.isfinite([table.probability, table.lower, table.upper]).all()
    assert np.isfinite(estimate.criterion_value)


def simulate_irregular_rows(seed, level_counts, row_count):
    """Return rows and weights with latent classes, a three-way interaction and an inflated cell."""
    rng = np.random.default_rng(seed)
    rows, class_index = sample_latent_classes(row_count, level_counts, seed, 5)
    interaction_mask = rng.random(row_count) < 0.5
    rows[interaction_mask, 2] = rows[interaction_mask, :2].sum(axis=1) % level_counts[2]
    rows[: row_count // 20, -2:] = 1
    return rows, rng.lognormal(class_index / 2, 0.5)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("level_counts", "row_count"),
    [([3, 4, 3, 5, 2], 1500), ([2] * 10, 3000), ([4] * 6, 20_000), ([3] * 14, 2000)],
)
def test_large_marginal_cells_stay_inside_direct_intervals(level_counts, row_count, is_weighted):
    rows, weights = simulate_irregular_rows(len(level_counts), level_counts, row_count)
    estimate, is_outside = cs.fit(rows, weights=weights if is_weighted else None), []
    columns = sorted({0, 1, 2, 3, len(level_counts) - 2, len(level_counts) - 1})
    margins = [subset for order in (1, 2, 3) for subset in itertools.combinations(columns, order)]
    for margin in margins:
        table = estimate.table(*margin, interval=None)
        z_scores = np.abs(table.probability - table.raw) / np.maximum(table.raw_error, 1e-12)
        is_outside += (z_scores[table.count >= 50] > stats.norm.isf(0.0005)).tolist()
    assert len(is_outside) > 200
    assert np.mean(is_outside) < 0.01


def test_query_on_high_dimensional_data_ignores_other_columns_and_seed():
    rows, _ = sample_latent_classes(200, [3] * 15)
    expected = cs.fit(rows[:, [4, 2, 9]]).table(0, by=1, given={2: 0})
    for seed in (0, 1):
        table = cs.fit(rows, random_state=seed).table(4, by=2, given={9: 0})
        np.testing.assert_allclose(table.probability, expected.probability, rtol=1e-6)
        np.testing.assert_allclose(table.upper, expected.upper, rtol=0.1)


def test_agreement_term_recovers_diagonal_of_two_ratings():
    rng, diagonal_sums, errors = np.random.default_rng(0), [], []
    truth = 0.3 * np.eye(9) / 9 + 0.7 / 81
    for _ in range(8):
        counts = rng.multinomial(200, truth.ravel()).reshape(9, 9)
        table = cs.fit_table(counts, ordered=[0, 1]).table().to_numpy()
        diagonal_sums.append(np.trace(table))
        errors.append([np.sum((values - truth) ** 2) for values in (table, counts / 200)])
    model_error, direct_error = np.mean(errors, axis=0)
    assert np.mean(diagonal_sums) == pytest.approx(np.trace(truth), abs=0.04)
    assert model_error < 0.3 * direct_error
