"""The bins of a numeric variable, and the conditional distribution of values within each bin.

`docs/methods/bins.md` describes the method.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, sum_by_index
from catsmooth.data.piecewise import PiecewiseDensity, ValueCounts


@dataclass(frozen=True, eq=False)
class Bins:
    """A partition of the real line into left-closed intervals. The outer two are unbounded.

    The field names are keys of the model file format.

    Attributes:
        edges: The `bin_count - 1` boundaries between bins, in ascending order.
        means: The weighted mean of each bin's training values, or the midpoint of an empty bin.
        variances: The weighted variance within each bin. An empty bin is treated as uniform.
        distribution: The density of the whole column. None of its pieces crosses an edge.
        decimal_mark: The decimal separator of the column, if it was read from text.
        is_declared: Whether the user chose the bins. If so, subgroup estimates use the bins
            instead of the exact values.

    >>> ages = ValueCounts.from_values(np.arange(20.0, 60.0), np.ones(40), np.ones(40))
    >>> bins = Bins.fit(ages, 0, np.array([30.0, 50.0]))
    >>> bins.find_bin_index(np.array([29, 30, 99])).tolist(), bins.means.tolist()
    ([0, 1, 2], [24.5, 39.5, 54.5])
    """

    edges: Floats
    means: Floats
    variances: Floats
    distribution: PiecewiseDensity
    decimal_mark: str = "."
    is_declared: bool = False

    @classmethod
    def fit(
        cls,
        column: ValueCounts,
        decimals: int | None,
        edges: Floats,
        outer_bounds: tuple[float, ...] = (),
    ) -> Bins:
        """Return the bins with the given `edges`, with moments and density fitted to `column`.

        Args:
            decimals: The number of decimal places in the column, or None if it is not rounded.
            outer_bounds: The outer limits of declared bins, which may contain no training value.
        """
        distribution = PiecewiseDensity.fit(column, decimals, np.append(edges, outer_bounds))
        values, _, weighted_counts = column
        bin_index, bin_count = _find_bin_index(edges, values), len(edges) + 1
        bounds = np.concatenate([distribution.knots[:1], edges, distribution.knots[-1:]])
        bin_weights = sum_by_index(bin_index, weighted_counts, bin_count)
        proportions = weighted_counts / bin_weights[bin_index]

        offsets = values - bounds[bin_index]
        means = bounds[:-1] + sum_by_index(bin_index, proportions * offsets, bin_count)
        # A bin with one distinct value gets exactly that mean, so that its variance is zero.
        singleton_mask = np.bincount(bin_index)[bin_index] == 1
        means[bin_index[singleton_mask]] = values[singleton_mask]
        variances = sum_by_index(
            bin_index, proportions * (values - means[bin_index]) ** 2, bin_count
        )

        # An empty bin gets the moments of a uniform distribution, which is discrete for integers.
        empty_mask = bin_weights == 0
        empty_widths, integer_step = np.diff(bounds)[empty_mask], int(decimals == 0)
        means[empty_mask] += (empty_widths - integer_step) / 2
        variances[empty_mask] = (empty_widths**2 - integer_step) / 12
        return cls(edges, means, variances, distribution)

    @property
    def is_integer(self) -> bool:
        """Whether the column contains only integers, which have probabilities, not densities."""
        return self.distribution.decimals == 0

    @cached_property
    def single_value_mask(self) -> Bools:
        """A mask of the non-empty bins whose training values were all equal."""
        return (self.variances == 0) & (
            sum_by_index(self._bin_by_piece, self.distribution.mass) > 0
        )

    def find_bin_index(self, numbers: Floats) -> Ints:
        """Return the index of the bin that contains each number. NaN maps to the last bin."""
        return _find_bin_index(self.edges, numbers)

    def encode_values(self, numbers: Floats, missing_code: int) -> Ints:
        """Return the level code of each number: its bin index, or `missing_code` for NaN."""
        return np.where(np.isnan(numbers), missing_code, self.find_bin_index(numbers))

    def compute_log_density(self, numbers: Floats) -> Floats:
        """Return the log density of each number conditional on its bin, or 0 for NaN.

        For an integer or a point mass, the result is a log probability.
        """
        log_densities, observed_mask = np.zeros(len(numbers)), ~np.isnan(numbers)
        observed = numbers[observed_mask]
        log_normalizers = self._log_bin_weights[self.find_bin_index(observed)]
        log_densities[observed_mask] = (
            self.distribution.compute_unnormalized_log_density(observed) - log_normalizers
        )
        return log_densities

    def draw_values(self, codes: Ints, rng: np.random.Generator) -> Floats:
        """Return a random value from each bin in `codes`, or NaN for a code that is not a bin.

        Values lie within the training range, unless the bin contains no training value.
        """
        numbers = np.full(len(codes), np.nan)
        valid_mask = (codes >= 0) & (codes <= len(self.edges))
        piece_index = self._draw_pieces(codes[valid_mask], rng)
        numbers[valid_mask] = self.distribution.draw_values(piece_index, rng)
        return numbers

    def _draw_pieces(self, bin_index: Ints, rng: np.random.Generator) -> Ints:
        """Return a piece of each bin, drawn in proportion to its training weight."""
        piece_bins, weights = self._bin_by_piece, self.distribution.mass
        # The pieces of an empty bin are equally likely.
        weights = np.where(sum_by_index(piece_bins, weights)[piece_bins] > 0, weights, 1.0)
        candidates = np.flatnonzero(weights)
        piece_bins, weights = piece_bins[candidates], weights[candidates]
        # Inverse-CDF sampling for all bins at once: bin k spans the cumulative range [k, k + 1).
        cumulative = np.cumsum(weights / sum_by_index(piece_bins, weights)[piece_bins])
        index = cumulative.searchsorted(bin_index + rng.random(len(bin_index)), "right")
        first_index = piece_bins.searchsorted(bin_index)
        last_index = piece_bins.searchsorted(bin_index, "right") - 1
        return candidates[np.clip(index, first_index, last_index)]

    @cached_property
    def _bin_by_piece(self) -> Ints:
        """The index of the bin that contains each piece of `distribution`."""
        return self.find_bin_index(self.distribution.knots[:-1])

    @cached_property
    def _log_bin_weights(self) -> Floats:
        """The log of each bin's total weight. The two tails belong to the outer bins."""
        bin_index = np.concatenate([[0], self._bin_by_piece, [len(self.edges)]])
        return np.log(sum_by_index(bin_index, self.distribution.weights))


def _find_bin_index(edges: Floats, numbers: Floats) -> Ints:
    """Return the index of the left-closed bin that contains each number."""
    return edges.searchsorted(numbers, "right")
