"""An outlier score from the marginal frequencies of a row's values.

A joint distribution fits a cluster of similar outliers well, so it does not detect them. Such rows
still consist of infrequent values, which mostly occur together with other infrequent values.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from catsmooth.arrays import Floats, Ints, get_start_offsets, sum_by_index
from catsmooth.data.observations import Observations
from catsmooth.data.schema import ABSENT, UNSEEN, Variable
from catsmooth.predict.outlier_detection.robust_column import RobustColumn

# A level's co-occurrence score is shrunk toward 1 by this many pseudo-observations.
_PRIOR_COUNT = 5.0


@dataclass(frozen=True, eq=False)
class MarginalFrequencyModel:
    """Scores a row by the sum over its values of `infrequency * co-occurrence`.

    A level's infrequency is `1 - count / modal count`. Its co-occurrence score is the mean total
    infrequency of the other values in the rows that have the level, divided by that in all rows.

    Attributes:
        level_offsets: The index of each variable's first level in the concatenated levels.
        counts: The weighted count of each level.
        modal_counts: The count at which each level would have an infrequency of 0.
        co_occurrence_sums: For each level, the weighted sum of its rows' co-occurrence minus 1.
        mean_infrequencies: The mean infrequency of each variable.
    """

    level_offsets: Ints
    counts: Floats
    modal_counts: Floats
    co_occurrence_sums: Floats
    mean_infrequencies: Floats

    @classmethod
    def fit(cls, rows: Observations) -> Self:
        """Return the model of the training `rows`."""
        level_offsets = get_start_offsets(rows.schema.level_counts)
        level_count = sum(rows.schema.level_counts)
        level_index = rows.codes + level_offsets
        weights = np.repeat(rows.weighted_counts, rows.codes.shape[1])
        counts = sum_by_index(level_index.ravel(), weights, level_count)
        counts_by_variable = np.split(counts, level_offsets[1:])
        modal_counts = np.concatenate(
            list(map(_compute_modal_counts, rows.schema.variables, counts_by_variable, strict=True))
        )
        infrequencies = (1 - counts / modal_counts)[level_index]
        mean_infrequencies = rows.weighted_counts @ infrequencies / rows.sample_size
        excess = _compute_excess_co_occurrence(infrequencies, mean_infrequencies)
        co_occurrence_sums = sum_by_index(
            level_index.ravel(), weights * excess.ravel(), level_count
        )
        return cls(level_offsets, counts, modal_counts, co_occurrence_sums, mean_infrequencies)

    def score_rows(self, codes: Ints, *, leave_one_out: bool) -> Floats:
        """Return each row's score. An unseen level adds 1, and a missing value the variable's mean.

        With `leave_one_out`, each row must be a training row, and one observation of it is removed.
        """
        level_index = np.maximum(codes, 0) + self.level_offsets
        counts, modal_counts = self.counts[level_index], self.modal_counts[level_index]
        co_occurrence_sums = self.co_occurrence_sums[level_index]
        if leave_one_out:
            self_counts = np.minimum(counts, 1)
            excess = _compute_excess_co_occurrence(
                1 - counts / modal_counts, self.mean_infrequencies
            )
            co_occurrence_sums -= self_counts * excess
            counts -= self_counts
        co_occurrence = np.maximum(1 + co_occurrence_sums / (counts + _PRIOR_COUNT), 0)
        value_scores = (1 - counts / modal_counts) * co_occurrence
        value_scores[codes == UNSEEN] = 1
        return np.where(codes == ABSENT, self.mean_infrequencies, value_scores).sum(axis=1)


def _compute_excess_co_occurrence(infrequencies: Floats, means: Floats) -> Floats:
    """Return the relative excess over its mean of the total infrequency of the other values."""
    deviations = infrequencies - means
    other_deviations = deviations.sum(axis=1, keepdims=True) - deviations
    return other_deviations / np.maximum(means.sum() - means, 1e-9)


def _compute_modal_counts(variable: Variable, counts: Floats) -> Floats:
    """Return, for each level of `variable`, the count at which it would be the mode.

    Bins have nearly equal counts, so a continuous bin is compared by density instead.
    """
    modal_counts = np.full(len(counts), counts.max())
    if (bins := variable.bins) is not None and len(
        bin_indices := np.flatnonzero(~bins.single_value_mask)
    ):
        log_densities = RobustColumn(bins).compute_log_densities()[bin_indices]
        relative_densities = np.exp(log_densities - log_densities.max()) + 1e-100
        max_density = max((counts[bin_indices] * relative_densities).max(), 1e-100)
        modal_counts[bin_indices] = max_density / relative_densities
    return modal_counts
