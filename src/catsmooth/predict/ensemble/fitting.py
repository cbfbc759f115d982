"""Fits the default prediction method: the components of the ensemble, and then their weights."""

from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.compute.workers import Workers
from catsmooth.predict.ensemble.additive_design import AdditiveDesign
from catsmooth.predict.ensemble.background import draw_background
from catsmooth.predict.ensemble.boosting import ObliviousTrees, fit_trees
from catsmooth.predict.ensemble.calendar_features import CalendarEnsemble, CalendarExpansion
from catsmooth.predict.ensemble.covariate_patterns import (
    CovariatePatterns,
    convert_copies_to_weights,
)
from catsmooth.predict.ensemble.embedding import Embedding
from catsmooth.predict.ensemble.folds import EnsembleFolds, stack_outcomes
from catsmooth.predict.ensemble.kernel_components import fit_kernel_components
from catsmooth.predict.ensemble.marginal_likelihood import select_metric
from catsmooth.predict.ensemble.model import StackedEnsemble
from catsmooth.predict.ensemble.stacking import fit_stacking_weights
from catsmooth.predict.extrapolation import TrainingRanges
from catsmooth.predict.labeled_rows import LabeledRows
from catsmooth.predict.method import PredictionMethod
from catsmooth.predict.ridge_glm import RidgeGlm, multiply_blocks
from catsmooth.predict.tuning import TUNING
from catsmooth.seeds import Seed, create_generator


class EnsembleFit(NamedTuple):
    """A fitted default method, with its cross-validation results.

    Attributes:
        method: `ensemble`, wrapped to accept the original features if they include dates.
        held_out_scores: The scores at the test groups of `folds`, `(outputs, test groups)`.
    """

    method: PredictionMethod
    ensemble: StackedEnsemble
    folds: EnsembleFolds
    held_out_scores: Floats


class _GlmAndTrees(NamedTuple):
    """The fitted ridge GLM and boosted trees.

    Attributes:
        glm_coefficients: The coefficients fitted to all rows, `(outputs, columns)`.
        tree_initial_coefficients: The GLM coefficients whose scores the boosting started from.
        held_out_scores: Those of the GLM and of the trees, each `(outputs, test groups)`.
    """

    glm_coefficients: Floats
    tree_initial_coefficients: Floats
    trees: ObliviousTrees
    held_out_scores: list[Floats]


def fit_default_method(data: LabeledRows, random_state: Seed, workers: Workers) -> EnsembleFit:
    """Return the ensemble fitted to `data`, after merging copied rows and expanding dates."""
    calendar = CalendarExpansion.from_data(convert_copies_to_weights(data))
    rng = create_generator(random_state)
    patterns = CovariatePatterns(calendar.expanded_data if calendar.features else calendar.data)
    folds = EnsembleFolds(patterns, rng)
    ensemble, held_out_scores = _fit_ensemble(patterns, folds, rng, workers)
    method = CalendarEnsemble(calendar, ensemble) if calendar.features else ensemble
    return EnsembleFit(method, ensemble, folds, held_out_scores)


def _fit_ensemble(
    patterns: CovariatePatterns, folds: EnsembleFolds, rng: np.random.Generator, workers: Workers
) -> tuple[StackedEnsemble, Floats]:
    """Return the stacked ensemble, and its held-out scores at the test groups of `folds`."""
    embedding = Embedding.fit(patterns.data.schema, patterns.features, patterns.outcomes)
    design = AdditiveDesign.from_embedding(embedding)
    points = embedding.embed_rows(patterns.features)
    workers.progress.start_stage("Fitting the ridge GLM and the trees")
    fit = _fit_glm_and_trees(patterns, design, points, folds, rng)
    workers.progress.start_stage("Choosing bandwidths")
    metric, noise_variance = select_metric(patterns, embedding, points, rng)
    workers.progress.start_stage("Fitting the kernel regression")
    kernels, kernel_scores = fit_kernel_components(
        patterns, points, metric, noise_variance, folds, workers
    )

    component_scores = np.array(fit.held_out_scores + kernel_scores)
    weights, intercepts = _stack_components(component_scores, patterns, folds)
    glm_weight, tree_weight = weights[:2]
    coefficients = glm_weight * fit.glm_coefficients + tree_weight * fit.tree_initial_coefficients
    # Unseen levels are frequent in variables with negligible effects, such as identifiers. Ignoring
    # those variables avoids averaging such rows over the background sample.
    negligible_mask = design.compute_hamming_effect_sizes(coefficients) < TUNING.negligible_effect
    ensemble = StackedEnsemble(
        data=patterns.data,
        design=design,
        glm_coefficients=coefficients,
        trees=fit.trees._replace(leaves=tree_weight * fit.trees.leaves),
        kernels=kernels,
        kernel_stacking_weights=weights[2:],
        intercepts=intercepts,
        background=draw_background(patterns, embedding.hamming_variables[negligible_mask], rng),
        ranges=TrainingRanges.from_values(patterns.features.numbers),
    )
    held_out_scores = np.tensordot(weights, component_scores[: len(weights)], 1)
    return ensemble, held_out_scores + intercepts[:, None]


def _stack_components(
    component_scores: Floats, patterns: CovariatePatterns, folds: EnsembleFolds
) -> tuple[Floats, Floats]:
    """Return the stacking weights and the intercepts.

    For classes the last component is Nadaraya-Watson. If its contribution is negligible, it is
    dropped, and there is one weight fewer.
    """
    arguments = folds.group_outcomes, patterns.family, patterns.mean_outcome
    weights, intercepts = fit_stacking_weights(component_scores, *arguments)
    contributions = weights * component_scores.std(axis=2).mean(axis=1)
    min_contribution = TUNING.min_nadaraya_watson_fraction * contributions.sum()
    if patterns.class_count and contributions[-1] < min_contribution:
        return fit_stacking_weights(component_scores[:-1], *arguments)
    return weights, intercepts


def _fit_glm_and_trees(
    patterns: CovariatePatterns,
    design: AdditiveDesign,
    points: Floats,
    folds: EnsembleFolds,
    rng: np.random.Generator,
) -> _GlmAndTrees:
    """Return the cross-validated ridge GLM, and the trees boosted from its scores."""
    embedding, family = design.embedding, patterns.family
    blocks = design.build_blocks(patterns.features, points)
    glm = RidgeGlm(blocks, embedding.hamming_count, family, patterns.mean_outcome, patterns.weights)
    fold_fit = glm.fit_cross_validated(folds.train, folds.test)
    mean_coefficients = fold_fit.coefficients.mean(axis=0, keepdims=True)
    full_fit = glm.fit(stack_outcomes([patterns.outcomes]), fold_fit.penalties, mean_coefficients)

    # Regression trees fit the GLM's residuals. Classification trees are more accurate on their own,
    # so they start only from the effects of the Hamming coordinates, which they cannot split on.
    initial_coefficients = fold_fit.coefficients.astype(np.float32)
    if patterns.class_count:
        initial_coefficients[..., : design.common_column_count] = 0
    flat_scores = multiply_blocks(initial_coefficients.reshape(-1, design.column_count), blocks)
    initial_scores = flat_scores.reshape(fold_fit.scores.shape)
    initial_scores += glm.offset
    categorical_count = len(embedding.schema.level_counts) - embedding.continuous_count
    splits_categorical = categorical_count <= TUNING.max_tree_variables
    split_count = embedding.euclidean_count if splits_categorical else embedding.continuous_count
    trees, tree_scores = fit_trees(
        points, embedding.variable_index[:split_count], family, folds, initial_scores, rng
    )
    return _GlmAndTrees(
        full_fit.coefficients[0],
        initial_coefficients.mean(axis=0, dtype=np.float64),
        trees,
        [
            folds.select_out_of_fold(scores) - glm.offset
            for scores in (fold_fit.scores, tree_scores)
        ],
    )
