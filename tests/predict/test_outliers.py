"""Outlier scores, their conformal p-values, and the explanations of unusual rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks
from synthetic import sample_latent_classes

import catsmooth as cs
from catsmooth.data.observations import aggregate_rows
from catsmooth.io.encoding.queries import encode_query
from catsmooth.io.encoding.training import read_observations
from catsmooth.predict.conditional.full_conditionals import compute_full_conditionals
from catsmooth.predict.outlier_detection.diagnostics import compute_value_diagnostics
from catsmooth.predict.outlier_detection.marginal_frequency import MarginalFrequencyModel
from catsmooth.predict.outlier_detection.scoring import OutlierScorer


@parametrize_with_checks([cs.KernelImputer(), cs.OutlierDetector()])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def simulate_redundant_columns(row_count, column_count, seed=0):
    """Return codes whose first three columns are equal, and whose others are independent."""
    codes = np.random.default_rng(seed).integers(4, size=(row_count, column_count))
    codes[:, 1] = codes[:, 2] = codes[:, 0]
    return codes


@pytest.fixture(scope="module", params=[4, 10], ids=["log-linear", "autoregressive"])
def corrupted_fit(request):
    """Return rows with an error in column 1 of the first three, and the detector fitted to them."""
    rows = simulate_redundant_columns(300, request.param)
    rows[:3, 1] = (rows[:3, 1] + 1) % 4
    return rows, cs.OutlierDetector(contamination=0.01).fit(rows)


def test_corrupted_training_rows_are_detected_and_explained(corrupted_fit):
    rows, detector = corrupted_fit
    assert np.flatnonzero(detector.training_scores_ < detector.offset_).tolist() == [0, 1, 2]
    assert sorted(detector.training_pvalues_[:3]) == pytest.approx([1 / 300, 2 / 300, 3 / 300])
    explanation = detector.explain(rows[:3], top=1)
    assert explanation.column == [1, 1, 1]
    assert explanation.expected == rows[:3, 0].tolist()


def test_unpickled_detector_scores_new_rows(corrupted_fit):
    rows, detector = corrupted_fit
    new_rows = simulate_redundant_columns(3, rows.shape[1], seed=1)
    new_rows[1, 2], new_rows[2, 3] = (new_rows[1, 2] + 1) % 4, 9
    unpickled = pickle.loads(pickle.dumps(detector))
    assert np.array_equal(unpickled.score_samples(new_rows), detector.score_samples(new_rows))
    assert (unpickled.pvalues(new_rows) < 0.02).tolist() == [False, True, True]
    assert unpickled.pvalues(new_rows).min() >= 1 / 301


@pytest.mark.parametrize("level_counts", [[3, 4, 3, 4, 3], [3] * 14, [3, 3, 120]], ids=str)
def test_p_values_of_inliers_are_valid(level_counts):
    rows = sample_latent_classes(2400, level_counts)[0].astype(str)
    pvalues = cs.OutlierDetector(numeric=False).fit(rows[:400]).pvalues(rows[400:])
    for level in (0.05, 0.2, 0.5):
        standard_error = np.sqrt(level * (1 - level) * (1 / 400 + 1 / 2000))
        assert level / 3 < (pvalues <= level).mean() < level + 2.5 * standard_error


def test_training_scores_exclude_the_kernel_self_weight():
    rows = np.random.default_rng(0).integers(4, size=(600, 12))
    estimate = cs.fit(rows[:100], bandwidth=0.1)
    scorer = OutlierScorer(estimate.conditionals, estimate.get_workers())
    query = encode_query(estimate.observations.schema, rows[100:], unseen="rare")
    scores = scorer.score_rows(*query, estimate.get_workers(), is_training_data=False)
    assert 0.08 < (scorer.compute_pvalues(scores, is_training_data=False) <= 0.2).mean() < 0.32


def test_singleton_level_scores_like_an_unseen_level():
    detector = cs.OutlierDetector().fit([[0, 0]] * 600 + [[0, 1], [1, 0], [1, 1]] * 200 + [[0, 7]])
    [unseen_level_score] = detector.score_samples([[0, 8]])
    assert detector.training_scores_[-1] == pytest.approx(unseen_level_score, abs=0.15)


def test_cluster_of_rare_values_is_detected():
    rows = np.vstack([np.random.default_rng(0).integers(2, size=(400, 5)), np.full((12, 5), 2)])
    assert (cs.OutlierDetector().fit_predict(rows)[400:] == -1).all()


def test_marginal_and_conditional_numeric_outliers_are_detected():
    rng = np.random.default_rng(0)
    is_adult = rng.random(500) < 0.5
    frame = pd.DataFrame({"adult": is_adult, "height": rng.normal(110 + 60 * is_adult, 7).round(1)})
    frame.iloc[:2] = [[True, 1700.0], [False, 172.0]]
    detector = cs.OutlierDetector().fit(frame)
    assert set(detector.training_scores_.argsort()[:2]) == {0, 1}
    new_rows = pd.DataFrame({"adult": True, "height": [170, 5000, 5e6]})
    assert (np.diff(detector.score_samples(new_rows)) < 0).all()
    explanation = detector.explain(new_rows[2:], top=1)
    assert explanation.value == [5e6]
    assert explanation.expected[0] == pytest.approx(172, abs=12)


def test_marginal_frequency_leave_one_out_equals_refit():
    rows = read_observations(
        np.vstack([sample_latent_classes(3000, [3, 3, 3])[0], [[3, 3, 3]] * 2])
    )
    index = len(rows.counts) - 1
    remaining_counts = rows.counts - (np.arange(len(rows.counts)) == index)
    remaining_rows = aggregate_rows(rows.schema, rows.codes, remaining_counts)
    codes = rows.codes[[index]].astype(int)
    expected = MarginalFrequencyModel.fit(remaining_rows).score_rows(codes, leave_one_out=False)
    model = MarginalFrequencyModel.fit(rows)
    assert model.score_rows(codes, leave_one_out=True) == pytest.approx(expected, rel=0.01)
    assert model.score_rows(codes, leave_one_out=False) != pytest.approx(expected, rel=0.1)


def test_explanations_equal_the_conditionals_of_the_estimate():
    frame = pd.DataFrame(sample_latent_classes(200, [2, 3, 4, 3])[0], columns=list("abcd"))
    estimate, row = cs.fit(frame), {"a": 1, "b": 0, "d": 2}
    explanation = estimate.explain(row, top=9).to_pandas()
    assert sorted(explanation["column"]) == list("abd")
    assert explanation["rank"].tolist() == [1, 2, 3]
    for entry in explanation.itertuples():
        conditional = estimate.pmf(row | {entry.column: estimate.levels[entry.column]})
        conditional /= conditional.sum()
        assert entry.value == row[entry.column]
        assert entry.expected == conditional.argmax()
        assert entry.probability == pytest.approx(conditional[entry.value])
        assert entry.expected_probability == pytest.approx(conditional.max())


def test_explanation_ranking_is_not_biased_by_cardinality():
    """Each day has probability 1/30, and a flag that contradicts the other two about 1/10."""
    rng = np.random.default_rng(0)
    flags = (rng.random((3000, 1)) < 0.5) ^ (rng.random((3000, 3)) < 0.1)
    estimate = cs.fit(np.column_stack([flags, np.arange(3000) % 30]), numeric=False)
    explanation = estimate.explain([[0, 0, 1, day] for day in range(30)], top=1)
    assert explanation.column == [2] * 30
    assert explanation.probability.min() > 0.05


def test_error_log_ratio_equals_its_formula():
    counts = np.array([[50, 5, 20], [10, 80, 35]]) * 1000
    estimate = cs.fit_table(counts, bandwidth=0)
    codes, left_out = np.array([[0, 1]]), np.array([-1])
    diagnostics = compute_value_diagnostics(
        estimate.model, codes, np.empty((1, 0)), left_out, estimate.get_workers()
    )
    conditional, margin = counts[0] / counts[0].sum(), counts.sum(axis=0) / counts.sum()
    # The probability that an error turns each true level into the observed level, 1.
    replacement = (1 / 2 + margin[1] / (1 - margin)) / 2
    ratio = conditional[[0, 2]] @ replacement[[0, 2]] / conditional[1]
    assert diagnostics.error_log_ratio[0, 1] == pytest.approx(np.log(ratio), abs=1e-4)


def test_high_dimensional_explanations_marginalize_missing_values():
    estimate = cs.fit(simulate_redundant_columns(200, 10), bandwidth=0.15)
    row = dict(enumerate([0, None, None, 1, 1, 1, 1, 1, 1, 1]))
    explanation = estimate.explain(row, top=10)
    assert len(explanation) == explanation.to_polars().height == 8
    assert "probability" in repr(explanation)

    codes = encode_query(estimate.observations.schema, row).codes
    arguments = estimate.model, codes, np.array([-1]), estimate.get_workers()
    by_default = compute_full_conditionals(*arguments).reshape(10, 4)
    converged = compute_full_conditionals(*arguments, draw_count=400).reshape(10, 4)
    entries = explanation.column, explanation.value
    assert explanation.probability == pytest.approx(by_default[entries])
    for column, value in zip(*entries, strict=True):
        joint = estimate.pmf(row | {column: range(4)})
        assert converged[column, value] == pytest.approx(joint[value] / joint.sum(), abs=0.06)


@pytest.mark.parametrize("contamination", [0, 0.6, "few", None])
def test_invalid_contamination_raises_an_error(contamination):
    with pytest.raises(cs.CatsmoothError, match="is not a valid proportion"):
        cs.OutlierDetector(contamination=contamination).fit(simulate_redundant_columns(20, 3))


@pytest.mark.parametrize("column_count", [4, 10], ids=["log-linear", "autoregressive"])
def test_poststratified_model_detects_errors_with_valid_p_values(column_count):
    rows = simulate_redundant_columns(300, column_count)
    estimate = cs.fit(rows).poststratify({3: {0: 1, 1: 2, 2: 3, 3: 4}})
    workers = estimate.get_workers()
    new_rows = simulate_redundant_columns(1000, column_count, seed=1)
    new_rows[:5, 1] = (new_rows[:5, 1] + 1) % 4
    scorer = OutlierScorer(estimate.conditionals, workers)
    query = encode_query(estimate.observations.schema, new_rows, unseen="rare")
    scores = scorer.score_rows(*query, workers, is_training_data=False)
    pvalues = scorer.compute_pvalues(scores, is_training_data=False)
    assert pvalues[:5].max() < 0.01
    assert 0.05 < (pvalues[5:] <= 0.2).mean() < 0.27


def test_p_value_is_the_conformal_rank_among_training_scores(corrupted_fit):
    rows, detector = corrupted_fit
    new_rows = np.random.default_rng(1).integers(4, size=(50, rows.shape[1]))
    scores = detector.score_samples(new_rows)
    ranks = (detector.training_scores_ <= scores[:, None]).sum(axis=1)
    assert ranks.any()
    assert detector.pvalues(new_rows) == pytest.approx((ranks + 1) / (len(rows) + 1))
