"""A density for one numeric column: exponential pieces, point masses and two Pareto tails.

`docs/methods/bins.md` describes the method.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, get_start_offsets, sum_by_index

# These constants were tuned on simulated normal, lognormal, bimodal, rounded and zero-inflated
# columns. A gain is an increase in log-likelihood, in nats.
_MIN_SPLIT_GAIN = 7.0
_MIN_SPLIT_GAIN_PER_OBSERVATION = 1e-4
_MAX_SPLIT_CANDIDATES = 256
_MIN_POINT_MASS_COUNT = 4.0
_MIN_POINT_MASS_PROPORTION = 0.002
_POINT_MASS_RATIO = 4.0  # The count of a point mass, relative to that of the values around it.
_MAX_SLOPE = 10.0

_MAX_DECIMALS = 9
_MAX_UNROUNDED_VALUES = 200_000
_NEIGHBOR_COUNT = 3  # The values on each side that set a local rate or the scale of a tail.
# One side of a split needs this many distinct values, or observations, to have a raised density.
_MIN_SPLIT_VALUES = 3
_MIN_SPLIT_OBSERVATIONS = 10


class ValueCounts(NamedTuple):
    """The frequency table of a numeric column.

    Attributes:
        values: The distinct values, in ascending order.
        counts: The number of observations of each value.
        weighted_counts: The total weight of each value, scaled to have the same sum as `counts`.
    """

    values: Floats
    counts: Floats
    weighted_counts: Floats

    @classmethod
    def from_values(cls, values: Floats, counts: Floats, weighted_counts: Floats) -> ValueCounts:
        """Return the table that merges equal `values` and omits NaN and zero counts."""
        observed_mask = (counts > 0) & ~np.isnan(values)
        values = values[observed_mask] + 0.0  # Adding 0.0 turns -0.0 into 0.0.
        counts, weighted_counts = counts[observed_mask], weighted_counts[observed_mask]
        if (values[1:] <= values[:-1]).any():
            values, value_index = np.unique(values, return_inverse=True)
            counts = sum_by_index(value_index, counts)
            weighted_counts = sum_by_index(value_index, weighted_counts)
        if len(values):
            weighted_counts = weighted_counts * (counts.sum() / weighted_counts.sum())
        return cls(values, counts, weighted_counts)

    @property
    def sample_size(self) -> float:
        """The number of observations."""
        return float(self.counts.sum())

    def spread_rounded_values(self) -> ValueCounts:
        """Return the table with each value spread evenly over the interval that rounds to it.

        Point masses are not spread. Without this step, every value that a file reader rounded
        would be a point mass, and the unrounded values would be improbable.
        """
        values, counts, weighted_counts = self
        if len(values) < 2:
            return self
        spacing = np.diff(values)
        half_widths = np.array([np.append(spacing[0], spacing), np.append(spacing, spacing[-1])])
        half_widths = half_widths / 2
        # A spacing more than twice that on the other side indicates a range without data.
        lower_width, upper_width = np.minimum(half_widths, 2 * half_widths.min(axis=0))
        neighbor_counts = np.maximum(np.append(0, counts[:-1]), np.append(counts[1:], 0))
        point_mask = counts > _POINT_MASS_RATIO * neighbor_counts

        max_copies = max(_MAX_UNROUNDED_VALUES // len(values), 1)
        copy_counts = np.minimum(counts, max_copies).astype(np.intp)
        index = np.repeat(np.arange(len(values)), copy_counts)
        copy_index = np.arange(len(index)) - get_start_offsets(copy_counts)[index]
        fractions = (copy_index + 0.5) / copy_counts[index]
        shifts = fractions * (lower_width + upper_width)[index] - lower_width[index]
        shifts = np.where(point_mask[index], 0, shifts)
        spread_values = np.clip(values[index] + shifts, values[0], values[-1])
        if not (values % 1).any():
            spread_values = spread_values.round()
        return ValueCounts.from_values(
            spread_values, (counts / copy_counts)[index], (weighted_counts / copy_counts)[index]
        )


def count_decimal_places(values: Floats) -> int | None:
    """Return the fewest decimal places that represent all `values`.

    The result is None if that takes more than nine places, or more precision than a float64 has.
    """
    max_magnitude = float(np.abs(values).max())
    for decimals in range(_MAX_DECIMALS + 1):
        if max_magnitude * 10**decimals >= 2**52:
            break
        # A short prefix rejects most candidates cheaply.
        if all((subset.round(decimals) == subset).all() for subset in (values[:64], values)):
            return decimals
    return None


def get_next_values(values: Floats, decimals: int | None) -> Floats:
    """Return the next larger number with `decimals` places, or the next float if that is None."""
    if decimals is None:
        return np.nextafter(values, np.inf)
    return np.round(values + 10.0**-decimals, decimals)


def detect_point_masses(column: ValueCounts, decimals: int | None) -> Bools:
    """Return a mask of the values that repeat far more often than rounding explains."""
    values, counts, _ = column
    point_mask = counts >= max(
        _MIN_POINT_MASS_COUNT, _MIN_POINT_MASS_PROPORTION * column.sample_size
    )
    if decimals is None:
        return point_mask
    index, cumulative = np.flatnonzero(point_mask), np.append(0, counts.cumsum())
    first_index = np.maximum(index - _NEIGHBOR_COUNT, 0)
    last_index = np.minimum(index + _NEIGHBOR_COUNT, len(values) - 1)
    neighbor_counts = cumulative[last_index + 1] - cumulative[first_index] - counts[index]
    step_counts = np.maximum((values[last_index] - values[first_index]) * 10**decimals, 1)
    count_per_step = neighbor_counts / step_counts
    point_mask[index] = counts[index] >= _MIN_POINT_MASS_COUNT + _POINT_MASS_RATIO * count_per_step
    return point_mask


@dataclass(frozen=True, eq=False)
class PiecewiseDensity:
    """A density proportional to `exp(t u)` on each piece, where `u` runs from 0 to 1 across it.

    A rounded value represents the interval from itself to the next rounded value. Beyond the
    outer knots are Pareto (Lomax) tails, whose survival function at a distance `d` is
    `(scale / (scale + d)) ** tail_shape`. The field names are keys of the model file format.

    Attributes:
        knots: The `piece_count + 1` boundaries of the left-closed pieces.
        mass: The weighted count of training observations in each piece.
        tilts: The exponential slope `t` of each piece.
        points: A mask of the pieces that are point masses. They have probabilities, not densities.
        tail_scales: The `scale` of the lower tail and of the upper tail.
        decimals: The column's decimal places: 0 for integers, or None if it is not rounded.
        prior: The pseudo-count that is added to each piece. Each tail gets twice as much.
    """

    knots: Floats
    mass: Floats
    tilts: Floats
    points: Bools
    tail_scales: Floats
    decimals: int | None
    prior: float = 0.5
    tail_shape: float = 3.0

    @classmethod
    def fit(
        cls, column: ValueCounts, decimals: int | None, required_knots: Floats
    ) -> PiecewiseDensity:
        """Return the density fitted to `column`. No piece crosses one of `required_knots`."""
        values, counts, weighted_counts = column
        next_values = get_next_values(values, decimals)
        point_mask = detect_point_masses(column, decimals)
        range_knots = values[:1], next_values[-1:]
        point_knots = values[point_mask], next_values[point_mask]
        initial_knots = np.unique(np.concatenate([required_knots, *range_knots, *point_knots]))
        knots = _refine_knots(column, next_values, initial_knots)

        piece_index, widths = knots.searchsorted(values, "right") - 1, np.diff(knots)
        piece_weights = sum_by_index(piece_index, weighted_counts, len(widths))
        piece_counts = sum_by_index(piece_index, counts, len(widths))
        # `u` is the relative position in its piece of the midpoint of each value's interval.
        u = ((values - knots[piece_index]) + (next_values - values) / 2) / widths[piece_index]
        position_sums = sum_by_index(piece_index, weighted_counts * (2 * u - 1), len(widths))
        mean_positions = position_sums / np.where(piece_weights, piece_weights, 1)
        slopes = _estimate_slopes(mean_positions, piece_counts)

        if decimals is None:  # Any piece that is one float wide is a point mass.
            point_mask = (values == knots[piece_index]) & (next_values == knots[piece_index + 1])
        point_piece_mask = np.isin(knots[:-1], values[point_mask])
        tail_scales = _estimate_tail_scales(values)
        return cls(knots, piece_weights, slopes, point_piece_mask, tail_scales, decimals)

    @cached_property
    def weights(self) -> Floats:
        """The weights of the lower tail, each piece and the upper tail, with pseudo-counts."""
        return np.concatenate([[2 * self.prior], self.mass + self.prior, [2 * self.prior]])

    @cached_property
    def _nonzero_slopes(self) -> Floats:
        """The slopes, moved away from zero, where the formulas would evaluate to 0 / 0."""
        return np.where(np.abs(self.tilts) < 1e-9, 1e-9, self.tilts)

    def compute_unnormalized_log_density(self, numbers: Floats) -> Floats:
        """Return the log density at finite `numbers`, scaled to integrate to `weights.sum()`."""
        is_integer = self.decimals == 0
        numbers = np.floor(numbers) if is_integer else numbers
        weight_index = self.knots.searchsorted(numbers, "right")
        piece_index = np.clip(weight_index - 1, 0, len(self.mass) - 1)
        slopes, widths = self._nonzero_slopes, np.diff(self.knots)

        # f(x) = exp(t u) / (width g(t)), with g(t) = (exp(t) - 1) / t.
        intercepts = -np.log(widths) - np.log(np.expm1(slopes) / slopes)
        if is_integer:  # The integral from x to x + 1 is f(x) g(t / width).
            intercepts += np.log(np.expm1(slopes / widths) / (slopes / widths))
        lows, highs = self.knots[piece_index], self.knots[piece_index + 1]
        u = (np.clip(numbers, lows, highs) - lows) / widths[piece_index]
        log_densities = intercepts[piece_index] + slopes[piece_index] * u
        log_densities[self.points[piece_index]] = 0

        lower_mask, upper_mask = weight_index == 0, weight_index == len(self.knots)
        log_densities[lower_mask] = self._compute_log_tail_density(
            self.knots[0] - is_integer - numbers[lower_mask], self.tail_scales[0]
        )
        log_densities[upper_mask] = self._compute_log_tail_density(
            numbers[upper_mask] - self.knots[-1], self.tail_scales[1]
        )
        return log_densities + np.log(self.weights)[weight_index]

    def _compute_log_tail_density(self, distance: Floats, scale: float) -> Floats:
        """Return the log density of a tail at `distance`, or the log probability for integers."""
        shape, shifted = self.tail_shape, scale + distance
        log_survival = shape * (np.log(scale) - np.log(shifted))
        if self.decimals == 0:  # S(d) - S(d + 1), for the survival function S.
            return log_survival + np.log(-np.expm1(-shape * np.log1p(1 / shifted)))
        return log_survival + np.log(shape) - np.log(shifted)

    def draw_values(self, piece_index: Ints, rng: np.random.Generator) -> Floats:
        """Return a random value from each piece, rounded down to the column's decimal places."""
        lows, highs = self.knots[piece_index], self.knots[piece_index + 1]
        slopes = self._nonzero_slopes[piece_index]
        u = np.log1p(rng.random(len(piece_index)) * np.expm1(slopes)) / slopes  # The inverse CDF.
        numbers = lows + (highs - lows) * u
        if self.decimals is not None:
            numbers = np.floor(numbers * 10**self.decimals) / 10**self.decimals
            numbers = np.where(numbers < lows, get_next_values(numbers, self.decimals), numbers)
        return np.where(self.points[piece_index] | (numbers >= highs), lows, numbers) + 0.0


def _estimate_slopes(mean_positions: Floats, counts: Floats) -> Floats:
    """Return each piece's slope `t` by the method of moments, from the mean `m` of `2u - 1`."""
    # On a uniform piece, m has variance 1 / (3 count). This shrinks it toward 0.
    m = mean_positions
    m = np.clip(m * counts * m**2 / (counts * m**2 + 2 / 3), -0.95, 0.95)
    # m = coth(t / 2) - 2 / t is the Langevin function, inverted by Cohen's rational approximation.
    return np.clip(2 * m * (3 - m**2) / (1 - m**2), -_MAX_SLOPE, _MAX_SLOPE)


def _estimate_tail_scales(values: Floats) -> Floats:
    """Return the ranges of the lowest and of the highest few sorted `values`, with 0 set to 1."""
    offset = min(_NEIGHBOR_COUNT, len(values) - 1)
    scales = np.array([values[offset] - values[0], values[-1] - values[-1 - offset]])
    return np.where(scales, scales, 1.0)


def _refine_knots(column: ValueCounts, next_values: Floats, knots: Floats) -> Floats:
    """Return `knots` with those added by recursive binary splitting of the pieces.

    A piece is split while two uniform densities fit it much better than one. This follows a long
    tail, and finds the empty range between two modes.
    """
    cumulative = np.append(0, column.counts.cumsum())
    min_gain = max(_MIN_SPLIT_GAIN, _MIN_SPLIT_GAIN_PER_OBSERVATION * cumulative[-1])
    lows, highs, knot_arrays = knots[:-1], knots[1:], [knots]
    while len(lows):
        piece_index, cuts, gains = _score_splits(
            column.values, next_values, cumulative, lows, highs
        )
        ranked = np.flatnonzero(gains > min_gain)
        ranked = ranked[np.argsort(-gains[ranked], kind="stable")]
        split_pieces, best_rank = np.unique(piece_index[ranked], return_index=True)
        best_cuts = cuts[ranked[best_rank]]
        knot_arrays.append(best_cuts)
        lows = np.append(lows[split_pieces], best_cuts)
        highs = np.append(best_cuts, highs[split_pieces])
    return np.sort(np.concatenate(knot_arrays))


def _score_splits(
    values: Floats, next_values: Floats, cumulative: Floats, lows: Floats, highs: Floats
) -> tuple[Ints, Floats, Floats]:
    """Return the piece index, location and log-likelihood gain of each candidate split.

    The candidates lie on both sides of evenly spaced order statistics of each piece `[low, high)`.
    `cumulative[i]` is the number of observations below `values[i]`.
    """
    starts, stops = values.searchsorted(lows), values.searchsorted(highs)
    candidate_counts = np.minimum(stops - starts, _MAX_SPLIT_CANDIDATES)
    piece_index = np.repeat(np.arange(len(lows)), candidate_counts)
    rank = np.arange(len(piece_index)) - get_start_offsets(candidate_counts)[piece_index]
    max_offset, max_rank = stops - starts - 1, np.maximum(candidate_counts - 1, 1)
    value_index = starts[piece_index] + rank * max_offset[piece_index] // max_rank[piece_index]

    piece_index = np.tile(piece_index, 2)
    cuts = np.append(values[value_index], next_values[value_index])
    cut_index = np.append(value_index, value_index + 1)  # The first value at or above each cut.
    interior_mask = (cuts > lows[piece_index]) & (cuts < highs[piece_index])
    piece_index = piece_index[interior_mask]
    cuts, cut_index = cuts[interior_mask], cut_index[interior_mask]
    start, stop = starts[piece_index], stops[piece_index]
    low, high = lows[piece_index], highs[piece_index]

    # gain = sum over both sides of count * log(fraction of the count / fraction of the width)
    side_counts = np.array(
        [cumulative[cut_index] - cumulative[start], cumulative[stop] - cumulative[cut_index]]
    )
    log_ratios = np.log(np.maximum(side_counts, 1) / side_counts.sum(axis=0))
    log_ratios -= np.log([cuts - low, high - cuts]) - np.log(high - low)
    gains = (side_counts * log_ratios).sum(axis=0)

    # The likelihood is unbounded as a piece shrinks around one or two values, so reject those.
    side_value_counts = np.array([cut_index - start, stop - cut_index])
    sparse_mask = (side_value_counts < _MIN_SPLIT_VALUES) & (side_counts > 0)
    sparse_mask &= (side_counts < _MIN_SPLIT_OBSERVATIONS) | (
        log_ratios > np.log(_POINT_MASS_RATIO)
    )
    degenerate_mask = (sparse_mask & (log_ratios > 0)).any(axis=0)
    return piece_index, cuts, np.where(degenerate_mask, 0, gains)
