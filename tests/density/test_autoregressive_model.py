"""The default model on high-dimensional data: it preserves what the data estimate precisely."""

import itertools

import numpy as np
import pandas as pd
import pytest
from synthetic import sample_latent_classes

import catsmooth as cs
from catsmooth.api.joint import LazyJointModel
from catsmooth.compute.workers import Workers
from catsmooth.density.autoregressive.empirical import fit_point_masses
from catsmooth.density.autoregressive.margins import compute_smoothed_proportions
from catsmooth.density.autoregressive.model import AutoregressiveModel
from catsmooth.density.autoregressive.sampler import AncestralSampler
from catsmooth.density.autoregressive.settings import ComputeBudget
from catsmooth.density.point_masses import PointMasses


def fit_autoregressive(rows, **options):
    """Return the default estimate, after checking that it selected the autoregressive model."""
    estimate = cs.fit(rows, numeric=False, **options)
    assert isinstance(estimate.model, AutoregressiveModel)
    return estimate


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_frequent_rows_keep_observed_proportions(rng):
    rows = rng.integers(2, size=(600, 30))
    rows[:300], rows[300:340] = 0, rows[-1]
    estimate = fit_autoregressive(rows)
    assert estimate.pmf(rows[[0, -1]]) == pytest.approx([0.5, 41 / 600], abs=0.01)
    is_zero_row = (estimate.sample(4000, random_state=0) == 0).all(axis=1)
    assert is_zero_row.mean() == pytest.approx(0.5, abs=0.03)
    new_row_score = estimate.logpmf(rng.integers(2, size=(200, 30))).mean()
    assert new_row_score > np.log(260 / 600) - 30 * np.log(2) - 0.4


@pytest.mark.parametrize("seed", range(3))
def test_coincidental_duplicates_get_little_empirical_weight(seed):
    rng = np.random.default_rng(seed)
    odds = np.exp(rng.normal(-1, 2.5, (4000, 1)) + np.linspace(1.5, -1.5, 16))
    rows = (rng.random(odds.shape) < odds / (1 + odds)).astype(int)
    assert fit_autoregressive(rows).model.ensemble.empirical_weight < 0.08


@pytest.mark.parametrize(("level_count", "ordered"), [(40, []), (40, [0, 1]), (200, [])])
def test_duplicated_columns_are_equal_in_samples(level_count, ordered, rng):
    rows = rng.integers(3, size=(1000, 8))
    rows[:, 0] = rows[:, 1] = rng.integers(level_count, size=1000)
    estimate = fit_autoregressive(rows, ordered=ordered, levels=dict.fromkeys(ordered, range(40)))
    samples = estimate.sample(5000, random_state=0)
    assert (samples[:, 0] != samples[:, 1]).mean() < 0.01


@pytest.mark.parametrize(
    ("skip_rate", "answer_range"), [(0.5, (1, 5)), (0.85, (1, 6)), (0.5, (0, 2))]
)
def test_samples_respect_skip_logic(skip_rate, answer_range, rng):
    rows = rng.integers(*answer_range, size=(400, 17))
    rows[:, 0] = rng.random(400) > skip_rate
    rows[rows[:, 0] == 0, 1:13] = 0
    samples = fit_autoregressive(rows).sample(5000, random_state=0)
    violations = np.where(
        samples[:, :1] == 0, samples[:, 1:13] != 0, samples[:, 1:13] < answer_range[0]
    )
    assert violations.any(axis=1).mean() < 0.02


def test_margins_converge_under_small_compute_budget(rng, monkeypatch):
    monkeypatch.setattr(
        "catsmooth.density.autoregressive.schedule.COMPUTE_BUDGET",
        ComputeBudget(cost_range=(0.4, 0.4)),
    )
    probabilities, row_count = np.array([0.7, 0.2, 0.09, 0.01]), 60_000
    rows = rng.choice(4, p=probabilities, size=(row_count, 10))
    estimate = fit_autoregressive(rows)
    standard_errors = np.sqrt(probabilities * (1 - probabilities) / row_count)
    for column in range(10):
        result = estimate.pmf(pd.DataFrame({column: range(4)}))
        z_scores = (result - np.bincount(rows[:, column]) / row_count) / standard_errors
        assert np.abs(z_scores).max() < 1


@pytest.mark.parametrize("weighted", [False, True])
def test_large_cells_of_three_way_margins_are_close_to_direct_estimates(weighted, rng):
    rows, classes = sample_latent_classes(2000, [3] * 12, classes=4)
    weights = rng.lognormal(0.4 * classes, 0.5) if weighted else np.ones(2000)
    samples, z_scores = fit_autoregressive(rows, weights=weights).sample(40_000, random_state=0), []
    for columns in itertools.combinations(range(12), 3):
        training_cells, sample_cells = (codes[:, columns] @ [9, 3, 1] for codes in (rows, samples))
        direct = np.bincount(training_cells, weights / weights.sum(), 27)
        squared_weights = np.bincount(training_cells, (weights / weights.sum()) ** 2, 27)
        standard_errors = np.sqrt(
            squared_weights * (1 - 2 * direct) + squared_weights.sum() * direct**2
        )
        is_large = np.bincount(training_cells, minlength=27) >= 50
        fitted = np.bincount(sample_cells, minlength=27) / len(samples)
        z_scores.extend((fitted - direct)[is_large] / standard_errors[is_large])
    assert len(z_scores) > 1000
    assert np.mean(np.abs(z_scores) > 3.29) < 0.01


def test_ordinal_margin_keeps_sharp_boundaries(rng):
    rows = rng.integers(3, size=(1300, 8))
    rows[:, 0] = np.repeat(np.arange(5, 18), 100)
    estimate = fit_autoregressive(rows, levels={0: range(100)}, ordered=[0])
    result = estimate.pmf(pd.DataFrame({0: range(100)}))
    np.testing.assert_allclose(result[5:18], 1 / 13, rtol=0.1)
    assert 0 < result[18:].sum() < 0.01


def test_oversampled_outcome_keeps_its_association(rng):
    """Cases have a small total weight and a large count, and Kish's effective size is small."""
    rows = rng.integers(2, size=(3000, 18))
    rows[:, 0] = np.arange(3000) < 400
    rows[:400, 1] = rng.random(400) < 0.8
    weights = np.where(rows[:, 0], 0.01, rng.lognormal(0, 1.2, 3000))
    case_probabilities = fit_autoregressive(rows, weights=weights).pmf(
        pd.DataFrame({0: 1, 1: [0, 1]})
    )
    assert case_probabilities[1] / case_probabilities.sum() == pytest.approx(
        rows[:400, 1].mean(), abs=0.05
    )
    assert case_probabilities.sum() == pytest.approx(
        np.average(rows[:, 0], weights=weights), rel=0.1
    )


def test_within_cluster_similarity_is_not_overfitted(rng):
    cluster = np.repeat(np.arange(40), 12)
    rows = rng.integers(2, size=(40, 20))[cluster] ^ (rng.random((480, 20)) < 0.05)
    frame, test_rows = pd.DataFrame(rows), pd.DataFrame(rng.integers(2, size=(500, 20)))
    clustered = fit_autoregressive(frame.assign(household=cluster), clusters="household")
    clustered_score = clustered.logpmf(test_rows).mean()
    unclustered_score = fit_autoregressive(frame).logpmf(test_rows).mean()
    assert clustered_score > -20 * np.log(2) - 1.5 > unclustered_score


def test_high_cardinality_column_is_predictive_and_new_levels_follow_good_turing(rng, tmp_path):
    labels = (rng.random(3000) ** 3 * 2000).astype(int)
    effects = 2 * rng.normal(size=(2000, 3, 4))
    rows = np.c_[labels, (effects[labels] + rng.gumbel(size=(3000, 3, 4))).argmax(axis=2)]
    train, test = rows[:2000], rows[2000:]
    estimate, is_seen = fit_autoregressive(train), np.isin(test[:, 0], train[:, 0])
    log_probabilities = estimate.logpmf(test, unseen="rare")
    log_marginals = estimate.logpmf(pd.DataFrame({0: test[:, 0]}), unseen="rare")
    assert (log_probabilities - log_marginals)[is_seen].mean() > -3 * np.log(4) + 0.8
    assert estimate.pmf({0: -1}, unseen="rare")[0] == pytest.approx(1 - is_seen.mean(), abs=0.04)
    estimate.save(tmp_path / "model")
    np.testing.assert_array_equal(
        cs.load(tmp_path / "model").logpmf(test, unseen="rare"), log_probabilities
    )


def test_dependence_is_learned_when_all_columns_have_high_cardinality(rng):
    labels = rng.integers(300, size=1500)
    estimate = fit_autoregressive(np.c_[labels, labels // 2, rng.integers(200, size=1500)])
    samples = estimate.sample(2000, random_state=0)
    assert (samples[:, 0] // 2 != samples[:, 1]).mean() < 0.01
    assert np.isfinite(estimate.criterion_value)


def test_associations_outside_window_are_learned(rng, monkeypatch):
    monkeypatch.setattr(
        "catsmooth.density.autoregressive.fitting.COMPUTE_BUDGET",
        ComputeBudget(pair_weight_limits=(1, 1, 1)),
    )
    rows = np.repeat(rng.integers(2, size=(400, 100)), 2, axis=1) ^ (rng.random((400, 200)) < 0.03)
    entropy_per_column = (np.log(2) + 0.222) / 2  # Copies differ with probability 0.058.
    loss_per_column = -fit_autoregressive(rows[:300]).logpmf(rows[300:]).mean() / 200
    assert loss_per_column < entropy_per_column + 0.02


def test_result_is_exactly_invariant_to_order_and_labels(rng):
    rows = pd.DataFrame(sample_latent_classes(200, [2] * 14 + [3, 5])[0])
    relabeled = (rows.max() - rows).iloc[:, ::-1]
    result = fit_autoregressive(relabeled.sample(frac=1, random_state=0)).logpmf(relabeled)
    np.testing.assert_array_equal(result, fit_autoregressive(rows).logpmf(rows))


def test_held_out_scores_and_conditionals_are_not_optimistic():
    rows = sample_latent_classes(2200, [2] * 10 + [4] * 10, concentration=1)[0]
    estimate = fit_autoregressive(
        rows[:200], levels={column: range(2 + 2 * (column >= 10)) for column in range(20)}
    )
    model, workers, row_indices = estimate.model, Workers(), np.arange(200)
    test_score = estimate.logpmf(rows[200:]).mean()
    training_score = estimate.logpmf(rows[:200]).mean()
    held_out_score = model.compute_held_out_scores(row_indices, workers).mean()
    assert abs(held_out_score - test_score) < 0.5 * (training_score - test_score)
    level_offsets = np.cumsum([0, *model.observations.schema.level_counts[:-1]])

    def score_conditionals(codes, held_out_rows):
        probabilities = model.compute_conditionals(
            codes, np.ones(codes.shape, bool), held_out_rows, workers
        )
        np.testing.assert_allclose(np.add.reduceat(probabilities, level_offsets, axis=1), 1)
        return (
            np.log(np.take_along_axis(probabilities, codes + level_offsets, axis=1))
            .sum(axis=1)
            .mean()
        )

    codes = model.observations.codes.astype(int)
    new_row_score = score_conditionals(rows[200:], np.full(2000, -1))
    assert test_score < new_row_score < score_conditionals(codes, np.full(200, -1)) - 1
    assert new_row_score - 1.5 < score_conditionals(codes, row_indices) < new_row_score + 0.4


def test_conditionals_respect_high_cardinality_dependence_and_structural_zeros(rng):
    labels = rng.integers(150, size=1200)
    rows = np.c_[labels, labels, labels % 3, rng.integers(2, size=(1200, 2))]
    rows[rows[:, 3] == 0, 4] = 0
    model = fit_autoregressive(rows, impossible=[{3: 0, 4: 1}]).model
    codes = model.observations.codes.astype(int)
    probabilities = model.compute_conditionals(
        codes, np.ones(codes.shape, bool), np.arange(len(codes)), Workers()
    )
    observed_probabilities = np.take_along_axis(
        probabilities, codes + np.array([0, 150, 300, 303, 305]), axis=1
    )
    assert (np.median(observed_probabilities[:, :3], axis=0) > 0.8).all()
    assert (observed_probabilities[codes[:, 3] == 0, 4] == 1).all()


def test_warm_refit_adapts_to_changed_rows(rng):
    rows = sample_latent_classes(400, [3] * 12)[0]
    changed = rows.copy()
    changed[:100, 0] = 0
    model, cold = fit_autoregressive(rows).model, fit_autoregressive(changed)
    refitted = model.warm_refit(cold.observations, Workers())
    warm = cs.Estimate(cold.observations, LazyJointModel.from_model(refitted, cold.observations))
    assert warm.pmf({0: 0})[0] == pytest.approx(np.mean(changed[:, 0] == 0), abs=0.03)
    assert warm.logpmf(changed).mean() > cold.logpmf(changed).mean() - 0.1


def test_smoothed_proportions_shrink_noise_but_keep_outlying_level(rng):
    counts = rng.poisson(10, 60).astype(float)
    counts[0] = 40
    result = compute_smoothed_proportions(np.tile(counts, (3, 1)), 0) * counts.sum()
    assert result[1:].std() < 0.7 * counts[1:].std()
    assert result[0] > 30
    truth = 20 * np.exp(-(((np.arange(60) - 30) / 12) ** 2))
    counts = rng.poisson(truth).astype(float)
    result = compute_smoothed_proportions(np.tile(counts, (3, 1)), 60) * counts.sum()
    assert np.square(result - truth).sum() < 0.4 * np.square(counts - truth).sum()


def test_unobserved_levels_get_good_turing_probability(rng):
    counts = np.bincount(rng.integers(1000, size=600), minlength=1000).astype(float)
    result = compute_smoothed_proportions(np.tile(counts, (3, 1)), 0)
    assert result[counts == 0].sum() == pytest.approx(np.mean(counts == 0), abs=0.05)


def test_point_mass_raises_underestimated_row_to_observed_proportion():
    estimate = fit_autoregressive(np.eye(3, 30, dtype=int), counts=[400, 300, 300], levels=[0, 1])
    rows = estimate.model.ensemble.rows
    codes, probabilities = rows.codes.astype(np.int8), np.where(rows.counts == 400, 0.2, 0.4)
    inflated_rows, point_masses = fit_point_masses(
        rows, PointMasses(rows.space, codes, probabilities), Workers()
    )
    np.testing.assert_array_equal(inflated_rows, codes[rows.counts == 400])
    assert point_masses + (1 - point_masses) * 0.2 == pytest.approx([0.4], abs=1e-3)


def test_kernel_is_selected_when_rows_are_near_duplicates(rng):
    originals = rng.integers(2, size=(150, 60))
    rows = np.tile(originals, (3, 1)) ^ (rng.random((450, 60)) < 0.03)
    estimate = fit_autoregressive(rows[:300])
    assert estimate.logpmf(rows[300:]).mean() > -22  # Independent bits would give -41.6.
    assert max(estimate.bandwidth.values()) < 0.2


def test_held_out_conditionals_are_not_optimistic_in_large_sample():
    rows = sample_latent_classes(6400, [4] * 12, concentration=1)[0]
    model, level_offsets = fit_autoregressive(rows[:3400]).model, 4 * np.arange(12)

    def score_conditionals(codes, held_out_rows):
        probabilities = model.compute_conditionals(
            codes, np.ones(codes.shape, bool), held_out_rows, Workers()
        )
        return (
            np.log(np.take_along_axis(probabilities, codes + level_offsets, axis=1))
            .sum(axis=1)
            .mean()
        )

    new_row_score = score_conditionals(rows[3400:], np.full(3000, -1))
    held_out_score = score_conditionals(rows[:3400], model.find_training_rows(rows[:3400]))
    assert new_row_score - 0.4 < held_out_score < new_row_score + 0.1
    assert len(model._dependency_networks.members) == 2


def test_partial_rows_divide_one_particle_budget(monkeypatch):
    rows = pd.DataFrame(sample_latent_classes(3200, [4] * 14)[0])
    estimate, queries = fit_autoregressive(rows[:200], levels=range(4)), rows.iloc[200:, ::2]
    expected = estimate.logpmf(queries[:2])
    particle_counts, sample_absent = [], AncestralSampler.sample_absent

    def count_particles(sampler, codes, *arguments, **options):
        particle_counts.append(len(codes))
        return sample_absent(sampler, codes, *arguments, **options)

    monkeypatch.setattr(AncestralSampler, "sample_absent", count_particles)
    log_probabilities, errors = estimate.logpmf(queries, return_error=True)
    assert 0 < sum(particle_counts) < 4 * 2**23 / (4 * 14)
    assert (np.abs(log_probabilities[:2] - expected) < 4 * errors[:2]).all()
    assert np.median(errors) < 0.1
