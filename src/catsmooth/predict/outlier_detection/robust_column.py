"""A numeric column's marginal distribution, made robust to a few gross errors.

The fitted piecewise density extends over every training value, including errors. So the outermost
values are trimmed here, and generalized Pareto tails are estimated from the remaining quantiles.
"""

import math
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, sum_by_index
from catsmooth.data.bins import Bins

# The fraction of the observations that is trimmed at each end, and its minimum as a count.
_TRIMMED_FRACTION = 0.01
_MIN_TRIMMED_COUNT = 4.0
# A piece is sparse if the count from it outward is at most this multiple of the trimmed count.
_SPARSE_RATIO = 3.0
# These bounds give even an apparently bounded column a tail, so that a value just beyond its range
# is not scored as impossible.
_SHAPE_BOUNDS = (0.1, 2.0)
_MIN_RELATIVE_SCALE = 0.1
# A value is an outlier if the tail predicts fewer than this many such values in the column.
_OUTLIER_EXPECTED_COUNT = 0.02
# A bin's typical density is the median over this many intervals of equal weight.
_INTERVALS_PER_BIN = 5


def count_trimmed(observation_count: float) -> float:
    """Return how many observations are trimmed at each end of a column."""
    return min(
        max(_TRIMMED_FRACTION * observation_count, _MIN_TRIMMED_COUNT), observation_count / 4
    )


def compute_resolution(bins: Bins) -> float:
    """Return the difference between adjacent values that the column can represent."""
    pieces = bins.distribution
    if pieces.decimals is not None:
        return 10.0**-pieces.decimals
    return float(np.spacing(max(np.abs(pieces.knots).min(), 1e-100)))


def is_point_mass(bins: Bins, values: Floats, min_proportion: float = 0.0) -> Bools:
    """Return whether each value is a point mass with at least `min_proportion` of the column."""
    pieces = bins.distribution
    large_mask = pieces.mass >= min_proportion * pieces.mass.sum()
    return np.isin(values, pieces.knots[:-1][pieces.points & large_mask])


class _ParetoTail(NamedTuple):
    """A generalized Pareto distribution for the values beyond `threshold`.

    Attributes:
        exceedance_count: The number of observations beyond `threshold`.
        scale: Negative for the lower tail.
    """

    threshold: float
    exceedance_count: float
    scale: float
    shape: float

    @classmethod
    def fit(cls, knots: Floats, counts: Floats, step: float) -> _ParetoTail:
        """Return Pickands' estimate, from three quantiles whose ranks are in the ratio `r`.

            shape = log((outer - middle) / (middle - median)) / log r
            scale = shape (outer - middle) / (1 - r^-shape)

        Args:
            knots: The ends of the pieces, from the extreme of the tail inward.
            counts: The weighted count in each piece.
            step: The column's resolution, negated for the lower tail.
        """
        ranks = np.append(0, counts.cumsum())
        trimmed_count = count_trimmed(ranks[-1])
        ratio = math.sqrt(ranks[-1] / 2 / trimmed_count)
        quantile_ranks = trimmed_count * ratio ** np.arange(3)
        outer, middle, median = np.interp(quantile_ranks, ranks, knots).tolist()
        # A sparse piece may be long only because it ends at an error. Its other values then lie
        # near its inner knot, so `outer` is limited to twice that knot's distance from the median.
        inner_index = int(ranks.searchsorted(trimmed_count))
        inner_offset = float(knots[inner_index]) - median
        if ranks[inner_index] <= _SPARSE_RATIO * trimmed_count and inner_offset / step > 1:
            outer = min(outer, median + 2 * inner_offset, key=lambda value: (value - median) / step)
        outer_spacing = max(abs(outer - middle), abs(step))
        inner_spacing = max(abs(middle - median), abs(step))
        shape = (math.log(outer_spacing) - math.log(inner_spacing)) / math.log(ratio)
        shape = float(np.clip(shape, *_SHAPE_BOUNDS))
        scale = max(
            shape * outer_spacing / (1 - ratio**-shape), _MIN_RELATIVE_SCALE * inner_spacing
        )
        return cls(outer, trimmed_count, math.copysign(scale, step), shape)

    def compute_cumulative_hazard(self, values: Floats) -> Floats:
        """Return the negative log survival function, which is 0 up to `threshold`."""
        with np.errstate(over="ignore"):
            excess = np.clip((values - self.threshold) / self.scale, 0, 1e300)
        return np.log1p(self.shape * excess) / self.shape

    def is_outlier(self, values: Floats) -> Bools:
        """Return whether under `_OUTLIER_EXPECTED_COUNT` values are expected beyond each value."""
        max_hazard = math.log(self.exceedance_count / _OUTLIER_EXPECTED_COUNT)
        return self.compute_cumulative_hazard(values) > max_hazard


class RobustColumn:
    """A column's piecewise density, with a robust generalized Pareto tail at each end.

    Attributes:
        knots: The ends of the density's pieces.
        piece_counts, bin_counts: The weighted count in each piece and in each bin.
        bin_index: The bin of each piece.
    """

    def __init__(self, bins: Bins) -> None:
        self.bins, pieces = bins, bins.distribution
        self.knots, self.piece_counts = pieces.knots, pieces.mass
        self.bin_index = bins.find_bin_index(pieces.knots[:-1])
        self.bin_counts = sum_by_index(self.bin_index, self.piece_counts, len(bins.means))
        self.resolution = compute_resolution(bins)
        # A value that most rows have, such as zero, says little about the spread of the others. So
        # no piece counts for more than all other pieces together.
        other_counts = self.piece_counts.sum() - self.piece_counts
        counts = np.minimum(self.piece_counts, np.maximum(other_counts, 2 * _MIN_TRIMMED_COUNT))
        self.lower_tail = _ParetoTail.fit(self.knots, counts, -self.resolution)
        self.upper_tail = _ParetoTail.fit(self.knots[::-1], counts[::-1], self.resolution)
        # The mean density of each piece, conditional on its bin.
        weights = self.piece_counts + pieces.prior
        self._piece_log_densities = np.log(
            weights / sum_by_index(self.bin_index, weights)[self.bin_index]
        )
        self._piece_log_densities -= np.log(np.maximum(np.diff(self.knots), self.resolution))

    def compute_log_densities(self) -> Floats:
        """Return each bin's typical log density, conditional on the bin.

        It is the median density over the bin's quintile intervals.
        """
        remaining_fractions = np.linspace(1, 0, _INTERVALS_PER_BIN + 1)
        ranks = self.bin_counts.cumsum() - np.outer(remaining_fractions, self.bin_counts)
        quantiles = np.interp(ranks, np.append(0, self.piece_counts.cumsum()), self.knots)
        robust_widths = _INTERVALS_PER_BIN * np.median(np.diff(quantiles, axis=0), axis=0)
        bin_widths = sum_by_index(self.bin_index, np.diff(self.knots), len(self.bin_counts))
        widths = np.where(self.bin_counts > 0, robust_widths, bin_widths)
        log_densities = -np.log(np.maximum(widths, self.resolution))
        # A point mass has no density, so the bin's densest continuous piece caps the result.
        continuous_mask = ~self.bins.distribution.points
        maxima = np.full(len(log_densities), np.nan)
        np.fmax.at(
            maxima, self.bin_index[continuous_mask], self._piece_log_densities[continuous_mask]
        )
        return np.fmin(log_densities, maxima)

    def compute_tail_log_ratios(self, values: Floats) -> Floats:
        """Return how much less probable each value is than a typical one of its bin, in nats.

        Between the tails this is the decrease in log density. Beyond a tail's threshold the tail's
        cumulative hazard is added, so the result increases with the distance. NaN gives 0.
        """
        typical_log_densities = self.compute_log_densities()[self.bin_index]
        decreases = np.maximum(typical_log_densities - self._piece_log_densities, 0)
        decreases[self.bins.distribution.points] = 0
        clipped_values = np.clip(values, self.lower_tail.threshold, self.upper_tail.threshold)
        log_ratios = decreases[self.knots[1:-1].searchsorted(clipped_values, "right")]
        # A rounded value represents the interval up to the next one. Its less extreme end is used.
        lower_hazards = self.lower_tail.compute_cumulative_hazard(values + self.resolution)
        log_ratios += lower_hazards + self.upper_tail.compute_cumulative_hazard(values)
        return np.where(np.isnan(values), 0, log_ratios)

    def is_outlier(self, values: Floats) -> Bools:
        """Return whether each value is an outlier in either tail. NaN gives False."""
        lower_mask = self.lower_tail.is_outlier(values + self.resolution)
        return lower_mask | self.upper_tail.is_outlier(values)

    def compute_bin_means(self) -> Floats:
        """Return each bin's mean, with outliers replaced by a typical value of their tail."""
        slopes = self.bins.distribution.tilts
        slopes = np.where(np.abs(slopes) < 1e-4, 1e-4, slopes)
        # The mean of u in [0, 1] under a density proportional to exp(slope u).
        mean_positions = -1 / np.expm1(-slopes) - 1 / slopes
        piece_means = self.knots[:-1] + mean_positions * (np.diff(self.knots) - self.resolution)
        contaminated_mask = np.zeros(len(piece_means), bool)
        for tail, outer_ends in (
            (self.lower_tail, self.knots[:-1] + self.resolution),
            (self.upper_tail, self.knots[1:] - self.resolution),
        ):
            outlier_mask = tail.is_outlier(outer_ends) & (self.piece_counts > 0)
            extreme_mask = tail.compute_cumulative_hazard(piece_means) > 1
            piece_means[outlier_mask & extreme_mask] = tail.threshold + tail.scale
            contaminated_mask |= outlier_mask
        edges, bin_count = self.bins.edges, len(self.bin_counts)
        totals = sum_by_index(self.bin_index, self.piece_counts * piece_means, bin_count)
        means = totals / np.maximum(self.bin_counts, 1e-300)
        means = np.clip(
            means, np.append(-np.inf, edges), np.append(edges - self.resolution, np.inf)
        )
        contaminated_counts = sum_by_index(self.bin_index[contaminated_mask], None, bin_count)
        return np.where(contaminated_counts > 0, means, self.bins.means)


def compute_point_estimates(bins: Bins, probabilities: Floats) -> Floats:
    """Return the mean under each row's bin `probabilities`, rounded to the column's decimals.

    The mean of the most probable bin is returned instead if that bin is a point mass with over half
    of the probability, or if the overall mean falls in a bin of probability 0.
    """
    probabilities = probabilities[:, : len(bins.means)]
    probabilities = probabilities / np.maximum(probabilities.sum(axis=1, keepdims=True), 1e-300)
    row_indices, modes = np.arange(len(probabilities)), probabilities.argmax(axis=1)
    bin_means = RobustColumn(bins).compute_bin_means()
    means = round_numbers(bins, probabilities @ bin_means)
    point_mask = bins.single_value_mask[modes] & (probabilities[row_indices, modes] > 0.5)
    impossible_mask = probabilities[row_indices, bins.find_bin_index(means)] == 0
    return np.where(point_mask | impossible_mask, round_numbers(bins, bin_means)[modes], means)


def round_numbers(bins: Bins, values: Floats) -> Floats:
    """Return `values` rounded to the training values' decimals, without negative zeros."""
    decimals = bins.distribution.decimals
    return values if decimals is None else values.round(decimals) + 0.0
