"""The ensemble's training data, grouped by covariate pattern (distinct row of features)."""

from functools import cached_property

import numpy as np

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import aggregate_rows
from catsmooth.density.autoregressive.canonical import compute_canonical_hashes
from catsmooth.predict.families import (
    BinomialFamily,
    GaussianFamily,
    GlmFamily,
    MultinomialFamily,
    Outcomes,
)
from catsmooth.predict.labeled_rows import LabeledRows
from catsmooth.predict.query_rows import find_distinct_rows, take_rows
from catsmooth.predict.tuning import TUNING


def convert_copies_to_weights(data: LabeledRows) -> LabeledRows:
    """Return `data` with each set of copied rows replaced by one weighted observation.

    Resampling makes such copies. A held-out row would be predicted by its own copy, and every
    component would appear exact. Rows whose features agree by chance sometimes differ in their
    targets, whereas copies never do. Data without numeric features are returned unchanged.
    """
    rows, distinct_count = data.rows, len(data.labels)
    if not data.schema.numeric_indices or rows.design or distinct_count < 2:
        return data
    min_mean_count, max_mean_count = TUNING.copy_count_range
    if not min_mean_count < rows.sample_size / distinct_count <= max_mean_count:
        return data
    pattern_count = len(find_distinct_rows(data.features, data.schema)[0])
    disagreement_count = distinct_count - pattern_count
    proportions = data.weighted_class_counts / rows.sample_size
    expected_disagreements = np.count_nonzero(rows.counts > 1) * (1 - proportions @ proportions)
    if disagreement_count >= TUNING.max_copy_disagreement * expected_disagreements:
        return data
    note = (
        f"Rows taken as copies, and counted as weights: {rows.sample_size - len(rows.counts):,.0f}."
    )
    notes = (*rows.notes, note)
    return LabeledRows(
        aggregate_rows(
            rows.schema, rows.codes, None, rows.weighted_counts, numbers=rows.numbers, notes=notes
        )
    )


class CovariatePatterns:
    """The distinct rows of features, with the mean outcome and the total weight at each.

    An observation's outcome is a vector with at most one nonzero entry: the indicator of its
    class, or its standardized value. Weights are scaled to sum to Kish's effective sample size.

    Args:
        order: The order of the patterns, as indices into the sorted distinct rows. The default
            does not depend on the names of the levels, so neither do the seeded steps of a fit.

    Attributes:
        pattern_index: The pattern of each row of `data`.
        output_index, output_value: The index and the value of the entry in each row's outcome.
        weight_scale: The factor from weighted counts to effective counts.
        class_count: The number of classes, or 0 for a numeric target.
    """

    family: GlmFamily

    def __init__(self, data: LabeledRows, order: Ints | None = None) -> None:
        self.data = data
        first_indices, distinct_index = find_distinct_rows(data.features, data.schema)
        if order is None:
            order = np.argsort(sum_by_index(distinct_index, self._sort_keys), kind="stable")
        self.order = order
        self.pattern_index = np.argsort(order)[distinct_index]
        self.features = take_rows(data.features, first_indices[order])
        self.weight_scale = data.rows.effective_size / data.rows.sample_size
        self.class_count = 0 if data.target.bins else len(data.target.levels)
        self.output_count = 1
        self.output_index = np.zeros(len(distinct_index), np.intp)
        if not self.class_count:
            mean, std = data.target_moments
            self.family = GaussianFamily()
            self.output_value = (data.target_values - mean) / (std or 1)
        elif self.class_count == 2:
            self.family = BinomialFamily()
            self.output_value = data.labels.astype(np.float64)
        else:
            self.family = MultinomialFamily()
            self.output_value = np.ones(len(distinct_index))
            self.output_count = self.class_count
            self.output_index = data.labels.astype(np.intp)
        self.outcomes = self.aggregate_outcomes(data.rows.weighted_counts)

    def __len__(self) -> int:
        return len(self.order)

    @property
    def weights(self) -> Floats:
        """The effective number of observations at each pattern."""
        return self.outcomes.weights[0]

    @cached_property
    def class_proportions(self) -> Floats:
        """The class proportions, smoothed by adding half an observation to each class."""
        counts = self.data.weighted_class_counts * self.weight_scale + 0.5
        return counts / counts.sum()

    @cached_property
    def mean_outcome(self) -> Floats:
        """The overall mean outcome, `(outputs, 1)`."""
        if not self.class_count:
            return np.zeros((1, 1))
        return self.class_proportions[-self.output_count :, None]

    @cached_property
    def _sort_keys(self) -> Floats:
        """A 40-bit hash of each row of `data` that does not depend on the names of the levels."""
        return (compute_canonical_hashes(self.data.rows).rows >> np.uint64(24)).astype(np.float64)

    def aggregate_outcomes(self, row_weights: Floats) -> Outcomes:
        """Return the outcomes at each pattern, given a weighted count for each row of `data`."""
        weights = sum_by_index(self.pattern_index, row_weights, len(self))
        flat_index = self.output_index * len(self) + self.pattern_index
        totals = sum_by_index(
            flat_index, row_weights * self.output_value, self.output_count * len(self)
        )
        targets = totals.reshape(self.output_count, len(self))
        targets /= np.where(weights > 0, weights, 1)
        return Outcomes(targets, weights[None] * self.weight_scale)

    def sort_observation_groups(self) -> ObservationGroups:
        """Return the groups of identical observations, sorted by pattern."""
        observation_groups = ObservationGroups.from_observations(self.data.rows)
        row_index = observation_groups.row
        order = np.lexsort((self._sort_keys[row_index], self.pattern_index[row_index]))
        return observation_groups.take(order)
