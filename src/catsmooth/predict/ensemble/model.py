"""The default prediction method for classes and numbers: a stacked ensemble of four components.

An additive ridge GLM and boosted trees fit main effects and thresholds. A kernel ridge regression
and, for classes, a Nadaraya-Watson estimator pool information from similar rows. The weights of
the components are fitted to their held-out scores.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import override

import numpy as np

from catsmooth.arrays import Floats, split_range, sum_by_index
from catsmooth.compute.workers import Workers
from catsmooth.io.encoding.queries import Query
from catsmooth.io.model_files.archive import (
    StateDict,
    check_invariant,
    get_validated_array,
    get_validated_indices,
)
from catsmooth.predict.ensemble.additive_design import AdditiveDesign
from catsmooth.predict.ensemble.background import deserialize_background, serialize_background
from catsmooth.predict.ensemble.boosting import ObliviousTrees
from catsmooth.predict.ensemble.covariate_patterns import CovariatePatterns
from catsmooth.predict.ensemble.embedding import Embedding, compute_level_proportions
from catsmooth.predict.ensemble.kernel_components import KernelComponents
from catsmooth.predict.extrapolation import Extrapolation, TrainingRanges
from catsmooth.predict.labeled_rows import LabeledRows
from catsmooth.predict.method import PredictionMethod
from catsmooth.predict.tuning import TUNING

_SOURCE_BATCH_SIZE = 2048


@dataclass(eq=False)
class StackedEnsemble(PredictionMethod):
    """A fitted ensemble, whose score is an intercept plus the weighted sum of its components.

    Attributes:
        glm_coefficients: The ridge GLM's coefficients `(outputs, columns)`. They and the leaves of
            `trees` already include their stacking weights.
        kernel_stacking_weights: The weights of the kernel regression and, if it is used, of the
            Nadaraya-Watson component.
        intercepts: The constant term of each output's score.
        ranges: The ranges beyond which scores follow a linear trend. Models from files of formats 1
            and 2 have none.
    """

    data: LabeledRows
    design: AdditiveDesign
    glm_coefficients: Floats
    trees: ObliviousTrees
    kernels: KernelComponents
    kernel_stacking_weights: Floats
    intercepts: Floats
    background: Query | None
    ranges: TrainingRanges | None = None

    @property
    def patterns(self) -> CovariatePatterns:
        """The training rows, grouped by covariate pattern."""
        return self.kernels.patterns

    @property
    def uses_nadaraya_watson(self) -> bool:
        """Whether the Nadaraya-Watson component contributes to the scores."""
        return len(self.kernel_stacking_weights) > 1

    @cached_property
    def bandwidth(self) -> Floats:  # type: ignore[override]
        """Each variable's `exp(-rate * d)`, for the Nadaraya-Watson kernel's `rate`.

        `d` is the variable's mean contribution to the distance between two different values.
        """
        patterns, metric, schema = self.patterns, self.kernels.metric, self.data.schema
        variances = metric.compute_variances(self.kernels.points, patterns.weights)
        variable_index = self.design.embedding.variable_index
        distances = sum_by_index(
            variable_index, 2 * variances * metric.weights, len(schema.level_counts)
        )
        for index, level_count in enumerate(schema.level_counts):
            if index not in schema.bins:
                codes = patterns.features.codes[:, index]
                proportions = compute_level_proportions(codes, patterns.weights, level_count)
                # The divisor is the probability that two random rows have different levels.
                distances[index] /= max(1 - proportions @ proportions, 1e-12)
        return np.exp(-self.kernels.class_kernel.rate * distances)

    @override
    def compute_non_kernel_importance(self, query: Query) -> Floats:
        embedding = self.design.embedding
        points = embedding.embed_rows(query)
        effects = self.design.compute_effect_sizes(self.glm_coefficients, query, points)
        effects += self.trees.compute_effect_sizes(points, embedding.variable_index, len(effects))
        score_std = float(self._predict_standardized(query, Workers(1)).std(axis=1).max())
        threshold = max(TUNING.negligible_effect, TUNING.negligible_effect_fraction * score_std)
        return effects / threshold

    @override
    def predict_scores(self, query: Query, workers: Workers) -> Floats:
        scores = self.extrapolate(query, workers).scores.T
        is_binary = self.patterns.class_count == 2
        return np.hstack([np.zeros_like(scores), scores]) if is_binary else scores

    @override
    def extrapolate(self, query: Query, workers: Workers) -> Extrapolation:
        """Return the logits of the outputs, or the means in the target's units."""
        predict = partial(self._predict_standardized, workers=workers)
        if self.ranges is None:
            result = Extrapolation.from_scores(predict(query), query)
        else:
            result = self.ranges.extrapolate(predict, query)
        if self.patterns.class_count:
            return result
        mean, std = self.data.target_moments
        return result._replace(scores=mean + std * result.scores, added_std=std * result.added_std)

    def _predict_standardized(self, query: Query, workers: Workers) -> Floats:
        """Return logits or standardized means `(outputs, queries)`, without extrapolation."""
        points = self.design.embedding.embed_rows(query)
        glm_scores = self.design.predict_scores(self.glm_coefficients, query, points)
        scores = glm_scores + self.trees.predict_scores(points)
        kernel_scores = self.kernels.predict_components(points, self.uses_nadaraya_watson, workers)
        for weight, component in zip(self.kernel_stacking_weights, kernel_scores, strict=True):
            scores += weight * component
        return scores + self.intercepts[:, None]

    @override
    def compute_log_kernel_weights(self, query: Query) -> Floats:
        kernels, points = self.kernels, self.design.embedding.embed_rows(query)
        log_weights = np.empty((len(points), len(kernels.points)))
        for source_batch in split_range(len(kernels.points), _SOURCE_BATCH_SIZE):
            sources = kernels.scale_sources(source_batch)
            for batch, distances in kernels.iterate_distances(points, sources):
                log_weights[batch, source_batch] = kernels.class_kernel.compute_log_weights(
                    distances
                )
        return log_weights[:, self.patterns.pattern_index] + np.log(self.data.rows.weighted_counts)

    @override
    def to_dict(self) -> StateDict:
        return {
            "kind": "combined",
            "order": self.patterns.order,
            **self.design.to_dict(),
            "base": self.glm_coefficients,
            "trees": self.trees.to_dict(),
            **self.kernels.to_dict(),
            "votes": self.uses_nadaraya_watson,
            "shares": self.kernel_stacking_weights,
            "offsets": self.intercepts,
            "stand_ins": serialize_background(self.background),
            "follows_trends": self.ranges is not None,
        }

    @classmethod
    @override
    def from_dict(cls, record: StateDict, data: LabeledRows) -> StackedEnsemble:
        pattern_count = len(record["order"])
        order = get_validated_indices(record, "order", pattern_count, stop=pattern_count)
        check_invariant(len(np.unique(order)) == pattern_count, "order")
        patterns = CovariatePatterns(data, order)
        embedding = Embedding.from_dict(record["embedding"], data.schema)
        design = AdditiveDesign.from_dict(record, embedding)
        points, output_count = embedding.embed_rows(patterns.features), patterns.output_count
        uses_nadaraya_watson = bool(patterns.class_count and record["votes"])
        ranges = None
        if record.get("follows_trends"):
            ranges = TrainingRanges.from_values(patterns.features.numbers)
        return cls(
            data,
            design,
            get_validated_array(record, "base", output_count, design.column_count),
            ObliviousTrees.from_dict(record["trees"], output_count, embedding.euclidean_count),
            KernelComponents.from_dict(record, patterns, points, embedding.hamming_count),
            get_validated_array(record, "shares", 1 + uses_nadaraya_watson, minimum=0),
            get_validated_array(record, "offsets", output_count),
            deserialize_background(record["stand_ins"], data.schema),
            ranges,
        )
