"""The leave-one-out cross-validation criteria, in terms of the sums that algorithms compute.

Every criterion splits a row's kernel sum into its *off-diagonal* part, from the other distinct
rows, and its *diagonal* part, from the row itself. Leaving out one observation changes only the
second.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, log
from catsmooth.data.observations import Observations, SurveyWeights

SquaredErrorName = Literal["least_squares", "prediction_error", "departure"]

# A difference below this fraction of its operands is rounding error.
_CANCELLATION_TOLERANCE = 1e-13


class CriterionValue(NamedTuple):
    """A criterion `(B,)` and its gradient in log w `(B, p)`, both divided by `exp(log_scale)`."""

    value: Floats
    gradient: Floats | None
    log_scale: Floats | float = 0.0

    def add_scaled(self, other: CriterionValue, times: float = 1.0) -> CriterionValue:
        """Return `self + times * other`, on the larger of their two scales."""
        scale = np.maximum(self.log_scale, other.log_scale)
        self_factor = np.exp(self.log_scale - scale)
        other_factor = times * np.exp(other.log_scale - scale)
        gradient = None
        if self.gradient is not None and other.gradient is not None:
            gradient = (
                self.gradient * self_factor[..., None] + other.gradient * other_factor[..., None]
            )
        return CriterionValue(
            self.value * self_factor + other.value * other_factor, gradient, scale
        )


class PairSum(NamedTuple):
    """The sum `sum_ij weight_i c_i c_j M_ij - sum_i removed_i c_i M_ii` for a matrix `M`.

    `c` holds the weighted counts. `weight` and `removed` are `(1, u)`, or `(1, 1)` if they are the
    same for every row.
    """

    weight: Floats
    removed: Floats


class SquaredError(NamedTuple):
    """A squared-error criterion: the `overlap` sum of `K'K` minus twice the `cross` sum of `K`."""

    overlap: PairSum
    cross: PairSum


def add_diagonal_term(log_off_diagonal: Floats, log_diagonal: Floats) -> tuple[Floats, Floats]:
    """Return `log(off_diagonal + diagonal)`, and the off-diagonal fraction of that sum."""
    log_max = np.maximum(np.maximum(log_off_diagonal, log_diagonal), np.float64(-1e300))
    off_diagonal = np.exp(log_off_diagonal - log_max)
    total = off_diagonal + np.exp(log_diagonal - log_max)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(total) + log_max, off_diagonal / total


@dataclass(frozen=True, eq=False)
class _WeightGroups:
    """Observations grouped by distinct row and survey weight.

    Attributes:
        row: The row index of each group. It is None without weights, when the groups are the rows.
        proportions: Each group's proportion of the total weight.
        remaining_counts: The weighted count of the group's row, without one of its observations.
        constant: The term of the likelihood criterion that does not depend on the kernel.
    """

    row: Ints | None
    proportions: Floats
    remaining_counts: Floats
    constant: Floats

    @cached_property
    def log_remaining_counts(self) -> Floats:
        """The logarithm of `remaining_counts`."""
        return log(self.remaining_counts)

    def expand_to_groups(self, row_values: Floats) -> Floats:
        """Return the value of each group's row."""
        return (
            row_values if self.row is None or row_values.shape[1] == 1 else row_values[:, self.row]
        )

    def sum_by_row(self, group_values: Floats) -> Floats:
        """Return the sum of `group_values` within each row."""
        if self.row is None:
            return group_values
        return np.add.reduceat(group_values, np.flatnonzero(np.diff(self.row, prepend=-1)), axis=1)


@dataclass(frozen=True, eq=False)
class LeaveOneOut:
    """The leave-one-out criteria of a sample.

    Attributes:
        weighted_counts: The counts `(1, u)` of the distinct rows, or `(B, u)` for a batch of
            samples of one size.
        sample_size: The number of observations, `n`.
        weights: The survey weights, if any.
    """

    weighted_counts: Floats
    sample_size: float
    weights: SurveyWeights | None = None

    @classmethod
    def from_observations(cls, observations: Observations) -> LeaveOneOut:
        """Return the criteria of one sample of `observations`."""
        return cls(
            observations.weighted_counts[None], observations.sample_size, observations.weights
        )

    def evaluate_likelihood(
        self, rows: slice, log_off_diagonal: Floats, log_diagonal: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return the likelihood criterion of `rows`, and its derivatives in both log inputs.

        `log_off_diagonal` is the log of `sum_j c_j k(x_i | x_j)` over the other distinct rows `j`,
        and `log_diagonal` is `log k(x_i | x_i)`.
        """
        is_all_rows = rows == slice(0, self.weighted_counts.shape[1])
        groups = self._all_groups if is_all_rows else self._build_groups(rows)
        log_total, off_diagonal_fraction = add_diagonal_term(
            groups.expand_to_groups(log_off_diagonal),
            groups.expand_to_groups(log_diagonal) + groups.log_remaining_counts,
        )
        # A batch of samples has empty cells.
        if not groups.proportions.all():
            log_total, off_diagonal_fraction = np.where(
                groups.proportions > 0, [log_total, off_diagonal_fraction], 0
            )
        value = groups.constant - np.vecdot(groups.proportions, log_total)
        d_off_diagonal = -groups.proportions * off_diagonal_fraction
        return (
            value,
            groups.sum_by_row(d_off_diagonal),
            groups.sum_by_row(-groups.proportions - d_off_diagonal),
        )

    def evaluate_unnormalized_likelihood(self, off_diagonal: Floats) -> tuple[Floats, Floats]:
        """Return the likelihood criterion of all rows and its derivative in `off_diagonal`.

        The kernel's diagonal entries are taken to be 1.
        """
        groups = self._all_groups
        total = groups.expand_to_groups(off_diagonal) + groups.remaining_counts
        value = groups.constant - np.log(total) @ groups.proportions[0]
        return value, groups.sum_by_row(-groups.proportions / total)

    @cached_property
    def _all_groups(self) -> _WeightGroups:
        return self._build_groups(slice(0, self.weighted_counts.shape[1]))

    def _build_groups(self, rows: slice) -> _WeightGroups:
        """Return the observation groups of `rows`."""
        weighted_counts = self.weighted_counts[:, rows]
        if self.weights is None:
            fraction = weighted_counts / self.sample_size
            return _WeightGroups(
                None,
                fraction,
                np.maximum(weighted_counts - 1, 0),
                fraction.sum(axis=1) * math.log(self.sample_size - 1),
            )
        groups = slice(*np.searchsorted(self.weights.row, (rows.start, rows.stop)))
        row = self.weights.row[groups] - rows.start
        weight = self.weights.weight[groups]
        fraction = (self.weights.count[groups] * weight / self.sample_size)[None]
        return _WeightGroups(
            row,
            fraction,
            np.maximum(weighted_counts[:, row] - weight, 0),
            fraction @ log(self.sample_size - weight),
        )

    def get_squared_error(self, name: SquaredErrorName) -> SquaredError:
        """Return the coefficients of the squared-error criterion `name`."""
        return getattr(self, name)

    @cached_property
    def departure(self) -> SquaredError:
        """`|k - y|^2 - |y|^2` for the estimate `k` and the frequencies `y`. Nothing is left out."""
        return SquaredError(self.least_squares.overlap, self.least_squares.overlap)

    @cached_property
    def least_squares(self) -> SquaredError:
        """The least-squares criterion, `sum_x k(x)^2 - 2 mean_j k_(-j)(X_j)`."""
        overlap = PairSum(np.full((1, 1), self.sample_size**-2), np.zeros((1, 1)))
        return SquaredError(overlap, self._cross)

    @cached_property
    def prediction_error(self) -> SquaredError:
        """`mean_j |k_(-j) - e_j|^2 - 1`, where `e_j` is the indicator of the cell of `X_j`."""
        zeroth_moment = self._compute_row_mean(0, remainder_power=2)
        first_moment = self._compute_row_mean(1, remainder_power=2)
        second_moment = self._compute_row_mean(2, remainder_power=2)
        total = (zeroth_moment * self.weighted_counts).sum(axis=1).mean()
        return SquaredError(PairSum(total - 2 * first_moment, -second_moment), self._cross)

    @cached_property
    def _cross(self) -> PairSum:
        """The pair sum `mean_j k_(-j)(X_j)`."""
        return PairSum(
            self._compute_row_mean(0, remainder_power=1),
            self._compute_row_mean(1, remainder_power=1),
        )

    def _compute_row_mean(self, power: int, remainder_power: int) -> Floats:
        """Return each row's weighted mean of `a^power / (n (n - a)^remainder_power)`.

        `a` is the survey weight of an observation.
        """
        if self.weights is None:
            return np.full(
                (1, 1), 1 / (self.sample_size * (self.sample_size - 1) ** remainder_power)
            )
        weight = self.weights.weight
        terms = (
            self.weights.count
            * weight ** (power + 1)
            / (self.sample_size - weight) ** remainder_power
        )
        return np.bincount(self.weights.row, terms) / (self.sample_size * self.weighted_counts)

    def split_coefficients(
        self, pairs: PairSum, rows: slice = slice(None)
    ) -> tuple[Floats, Floats]:
        """Return the coefficients in `pairs` of each row's off-diagonal sum and diagonal entry."""
        weighted_counts = self.weighted_counts[:, rows]
        weight, removed = (values if values.size == 1 else values[:, rows] for values in pairs)
        total = weight * weighted_counts
        self_weight = total - removed
        # In high dimensions the diagonal is far larger than the other entries, so the zero
        # coefficient of a singleton row must be exact.
        nonzero_mask = np.abs(self_weight) > _CANCELLATION_TOLERANCE * np.abs(total)
        return total, np.where(nonzero_mask, self_weight, 0) * weighted_counts
