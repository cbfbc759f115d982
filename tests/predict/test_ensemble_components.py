"""Each component of the default ensemble, compared with a reference implementation."""

import numpy as np
import pytest
from scipy.optimize import check_grad
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

import catsmooth as cs
from catsmooth.compute.workers import Workers
from catsmooth.io.encoding.training import read_observations
from catsmooth.io.model_files.archive import read_model_file, write_model_file
from catsmooth.predict.ensemble.additive_design import AdditiveDesign
from catsmooth.predict.ensemble.boosting import fit_trees
from catsmooth.predict.ensemble.covariate_patterns import CovariatePatterns
from catsmooth.predict.ensemble.embedding import Embedding
from catsmooth.predict.ensemble.folds import EnsembleFolds
from catsmooth.predict.ensemble.kernel_components import fit_kernel_components
from catsmooth.predict.ensemble.marginal_likelihood import GaussianProcessLikelihood
from catsmooth.predict.ensemble.metric import ArdMetric, RationalQuadraticKernel
from catsmooth.predict.ensemble.stacking import fit_stacking_weights
from catsmooth.predict.ensemble.tree_builder import GradientHistogram
from catsmooth.predict.families import (
    BinomialFamily,
    GaussianFamily,
    MultinomialFamily,
    Outcomes,
    PoissonFamily,
)
from catsmooth.predict.intervals import ConformalIntervals
from catsmooth.predict.labeled_rows import LabeledRows
from catsmooth.predict.ridge_glm import RidgeGlm
from catsmooth.predict.tuning import TUNING


def build_ensemble_inputs(class_count, row_count=80):
    """Return the covariate patterns, embedding, embedded points and folds of weighted rows.

    The rows have repeated patterns, a numeric feature and a high-cardinality feature. A
    `class_count` of 0 gives a numeric target.
    """
    rng = np.random.default_rng(0)
    level = np.arange(row_count) % 60
    data = {"x": np.sin(level), "a": level % 3, "many": [f"m{code % 40}" for code in level]}
    y = 2 * data["x"] + rng.normal(size=row_count) / 2
    data["y"] = np.digitize(y, [0, 1][: class_count - 1]) if class_count else y
    numeric = ["x"] if class_count else ["x", "y"]
    weights = rng.integers(1, 3, row_count)
    rows = read_observations(data, numeric=numeric, weights=weights, keep_numbers=True)
    patterns = CovariatePatterns(LabeledRows(rows))
    embedding = Embedding.fit(patterns.data.schema, patterns.features, patterns.outcomes)
    assert embedding.hamming_count == 1
    points = embedding.embed_rows(patterns.features)
    return patterns, embedding, points, EnsembleFolds(patterns, rng)


def compute_distances(points, ard_weights):
    """Return weighted squared distances, with a Hamming distance in the last coordinate."""
    terms = (points[:, None].astype(float) - points) ** 2
    terms[..., -1] = terms[..., -1] > 0
    return terms @ ard_weights


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_kernel_components_equal_direct_solve_in_sample_and_leave_one_out(class_count):
    patterns, _, points, folds = build_ensemble_inputs(class_count)
    metric = ArdMetric(np.linspace(0.3, 1, points.shape[1]), 1)
    kernels, held_out = fit_kernel_components(patterns, points, metric, 0.4, folds, Workers())
    group_points = points[folds.pattern_index]
    distances = compute_distances(group_points, metric.weights)
    exponent = kernels.regression_kernel.exponent
    regression_kernel = (1 + distances / exponent) ** -exponent
    class_kernel = np.exp(kernels.class_kernel.compute_log_weights(distances))
    centered_targets = folds.group_outcomes.targets - patterns.mean_outcome

    def solve_directly(index, weights):
        """Return the kernel ridge and Nadaraya-Watson scores of the group at `index`."""
        mask = weights > 1e-9
        matrix = regression_kernel[mask][:, mask] + np.diag(0.4 / weights[mask])
        smoother_row = np.linalg.solve(matrix, regression_kernel[mask, index])
        components = [centered_targets[:, mask] @ smoother_row]
        if class_count:
            labels = patterns.data.labels[folds.row_index]
            totals = np.bincount(labels, weights * class_kernel[index], class_count)
            ratios = totals / totals.sum() / patterns.class_proportions
            log_ratios = np.log(ratios + kernels.ratio_floor)
            components.append(np.diff(log_ratios) if class_count == 2 else log_ratios)
        return components

    fitted = np.array(kernels.predict_components(group_points, True, Workers()))
    weights = folds.group_outcomes.weights[0]
    for index in range(len(weights)):
        np.testing.assert_allclose(fitted[..., index], solve_directly(index, weights), atol=1e-6)
        remaining_weights = weights - folds.observation_weights * (np.arange(len(weights)) == index)
        expected = solve_directly(index, remaining_weights)
        np.testing.assert_allclose(np.array(held_out)[..., index], expected, atol=1e-6)


def test_marginal_likelihood_and_gradient_equal_direct_computation():
    rng = np.random.default_rng(0)
    points = np.column_stack([rng.random((12, 3)), np.arange(12) % 4])
    point_index, y = np.arange(30) % 12, rng.normal(size=30)
    counts = np.bincount(point_index) * 1.0
    outcomes = Outcomes((np.bincount(point_index, y) / counts)[None], counts[None])
    likelihood = GaussianProcessLikelihood(points, outcomes, y @ y)

    def evaluate_loss(log_parameters):
        parameters = np.exp(log_parameters)
        return likelihood.compute_loss(ArdMetric(parameters[:4], 1), parameters[4])

    def compute_reference_loss(log_parameters):
        parameters, centered = np.exp(log_parameters), y - y.mean()
        distances = compute_distances(points[point_index], parameters[:4])
        covariance = RationalQuadraticKernel(1, 4).compute_weights(distances)
        covariance = covariance + parameters[4] * np.eye(30)
        quadratic_form = centered @ np.linalg.solve(covariance, centered)
        return (30 * np.log(quadratic_form) + np.linalg.slogdet(covariance)[1]) / 2

    # The two losses differ by a constant, so their differences are compared.
    first, second = rng.normal(size=(2, 5))
    expected = compute_reference_loss(first) - compute_reference_loss(second)
    assert evaluate_loss(first)[0] - evaluate_loss(second)[0] == pytest.approx(expected, abs=1e-5)
    gradient_error = check_grad(
        lambda x: evaluate_loss(x)[0], lambda x: np.append(*evaluate_loss(x)[1:]), first
    )
    assert gradient_error < 1e-4


@pytest.mark.parametrize(
    ("family", "prior", "reference"),
    [
        (GaussianFamily(), [0.0], Ridge(alpha=2, fit_intercept=False)),
        (PoissonFamily(), [1.0], PoissonRegressor(alpha=2 / 300, fit_intercept=False)),
        (BinomialFamily(), [0.5], LogisticRegression(alpha=2, fit_intercept=False)),
        (MultinomialFamily(), [1 / 3] * 3, LogisticRegression(alpha=2, fit_intercept=False)),
    ],
    ids=["gaussian", "poisson", "binomial", "multinomial"],
)
def test_ridge_glm_equals_scikit_learn(family, prior, reference):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(200, 4)) @ rng.normal(size=(4, 4))).astype(np.float32)
    y = np.digitize(X[:, 0] + 2 * rng.normal(size=200), [0, 1][: max(1, len(prior) - 1)])
    weights = 1.0 + np.arange(200) % 2
    targets = np.eye(3)[y].T if len(prior) == 3 else y[None]
    ridge = RidgeGlm([X], 0, family, np.array(prior)[:, None], weights)
    outcomes = Outcomes(targets[None], weights[None, None])
    actual = ridge.fit(outcomes, np.array([2.0]), np.zeros((1, len(prior), 4))).scores[0]
    expected = np.atleast_2d(reference.fit(X, y, sample_weight=weights).coef_) @ X.T
    assert np.abs(actual - ridge.offset - expected).mean() < 0.02


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_combined_trees_equal_the_mean_of_the_fold_models(class_count):
    patterns, embedding, points, folds = build_ensemble_inputs(class_count)
    initial_scores = np.zeros_like(folds.train.targets)
    variable_index = embedding.variable_index[: embedding.euclidean_count]
    rng = np.random.default_rng(0)
    trees, scores = fit_trees(points, variable_index, patterns.family, folds, initial_scores, rng)
    expected = np.zeros((patterns.output_count, len(points)))
    for tree, (coordinates, thresholds) in enumerate(zip(*trees[:2], strict=True)):
        for index, point in enumerate(points):
            leaf_bits = "".join(str(int(is_right)) for is_right in point[coordinates] > thresholds)
            expected[:, index] += trees.leaves[:, tree, int(leaf_bits, 2)]
    np.testing.assert_allclose(trees.predict_scores(points), expected, atol=1e-9)
    np.testing.assert_allclose(scores.mean(axis=0), expected, atol=1e-4)
    initial_loss, _ = patterns.family.compute_loss(initial_scores, folds.test)
    final_loss, _ = patterns.family.compute_loss(scores, folds.test)
    assert final_loss < 0.75 * initial_loss


def test_histogram_gains_equal_direct_sums_for_every_split_and_node():
    rng, bin_counts = np.random.default_rng(0), np.array([2, 7, 1, 2, 4])
    bins, nodes = rng.integers(bin_counts[:, None], size=(5, 90)), rng.integers(3, size=90)
    derivatives = np.vstack([rng.random(90), rng.normal(size=(2, 90))])

    def compute_gain(row_mask):
        curvature, *gradients = derivatives[:, row_mask].sum(axis=1)
        return np.square(gradients).sum() / (curvature + TUNING.leaf_penalty)

    split_masks = [
        column > threshold
        for column, bin_count in zip(bins, bin_counts, strict=True)
        for threshold in range(bin_count)
    ]
    expected = [
        [
            compute_gain((nodes == index) & mask) + compute_gain((nodes == index) & ~mask)
            for mask in split_masks
        ]
        for index in range(4)
    ]
    histogram = GradientHistogram(bins.astype(np.int16), bin_counts, derivatives)
    actual = histogram.compute_gains(nodes, 4)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_stacking_recovers_the_true_weights():
    rng = np.random.default_rng(0)
    component_scores = rng.normal(size=(3, 1, 20_000))
    targets = rng.logistic(size=20_000) < 2 * component_scores[0] + 0.5 * component_scores[1] - 1
    outcomes = Outcomes(targets * 1.0, np.ones((1, 20_000)))
    weights, offsets = fit_stacking_weights(
        component_scores, outcomes, BinomialFamily(), np.array([[0.4]])
    )
    np.testing.assert_allclose([*weights, *offsets], [2, 0.5, 0, -1], atol=0.07)


def test_interval_bounds_have_conformal_ranks():
    intervals = ConformalIntervals.from_errors(np.arange(99.0, 0, -1), np.ones(99))
    assert intervals.compute_quantiles(0.9)[0].tolist() == [5, 95]
    assert intervals.compute_quantiles(0.9999)[0][1] > 99


def test_partitioned_kernel_is_accurate_at_leaf_boundaries():
    X = np.random.default_rng(0).uniform(-2, 2, (3000, 2))
    y = np.sin(2 * X[:, 0] + X[:, 1]) * X[:, 1]
    model = cs.KernelRegressor().fit(X[:2400], y[:2400])
    assert np.quantile(np.abs(model.predict(X[2400:]) - y[2400:]), 0.99) < 0.02


def find_arrays(state):
    """Yield the container and key of each nonempty array in `state`, except the training rows."""
    for key, value in state.items() if isinstance(state, dict) else enumerate(state):
        if isinstance(value, np.ndarray) and value.size:
            yield state, key
        elif isinstance(value, dict | list) and key != "observations":
            yield from find_arrays(value)


def test_corrupted_regressor_file_raises_an_error(tmp_path):
    rng = np.random.default_rng(0)
    X = [[x, f"m{index % 40}"] for index, x in enumerate(rng.normal(size=120))]
    cs.KernelRegressor().fit(X, [float(x > 0) for x, _ in X]).save(tmp_path / "model")
    state = read_model_file(tmp_path / "model")
    locations = list(find_arrays(state))
    assert len(locations) > 25
    for container, key in locations:
        original = container[key]
        for corrupted in (np.full(original.shape, np.inf), original[:-1]):
            container[key] = corrupted
            write_model_file(tmp_path / "model", state)
            with pytest.raises(cs.CatsmoothError, match="is truncated or corrupt"):
                cs.load(tmp_path / "model")
        container[key] = original


@pytest.mark.parametrize("noise_std", [1, 0.25])
def test_high_cardinality_penalty_is_noise_variance_over_effect_variance(noise_std):
    rng = np.random.default_rng(0)
    informative, noise = rng.integers(300, size=(2, 3000))
    y = rng.normal(0, 0.5, 300)[informative] + rng.normal(0, noise_std, 3000)
    data = {"informative": informative, "noise": noise, "y": y}
    rows = read_observations(data, numeric=["y"], keep_numbers=True)
    patterns = CovariatePatterns(LabeledRows(rows))
    embedding = Embedding.fit(patterns.data.schema, patterns.features, patterns.outcomes)
    points = embedding.embed_rows(patterns.features)
    blocks = AdditiveDesign.from_embedding(embedding).build_blocks(patterns.features, points)
    ridge = RidgeGlm(blocks, 2, GaussianFamily(), patterns.mean_outcome, patterns.weights)
    folds = EnsembleFolds(patterns, rng)
    fit = ridge.fit_cross_validated(folds.train, folds.test)
    *_, informative_penalty, noise_penalty = fit.penalties
    expected = (noise_std / 0.5) ** 2
    assert 0.625 * expected < informative_penalty < 2 * expected
    assert noise_penalty > 40
