"""The kernel matrix `A(w)` on all cells of a table, and the derived quantities of the theory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np
from numpy.typing import ArrayLike

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.factors import compute_log_bandwidth
from catsmooth.compute.leave_one_out import LeaveOneOut, PairSum, SquaredError, SquaredErrorName
from catsmooth.compute.workers import Workers
from catsmooth.data.labels import InputValue, as_list
from catsmooth.data.limits import check_level_count
from catsmooth.data.schema import Schema, Variable
from catsmooth.density.kernel.aitchison_aitken.kernel import AitchisonAitken
from catsmooth.density.kernel.base import Kernel
from catsmooth.density.kernel.pseudo_bayes.kernel import PseudoBayes
from catsmooth.density.kernel.selection.bandwidth import BandwidthSelector
from catsmooth.density.kernel.selection.criteria import Criterion
from catsmooth.density.kernel.selection.options import parse_bandwidth
from catsmooth.density.kernel.selection.shared import SHARED_EVALUATION_COUNT
from catsmooth.errors import Option, OptionError, check_choice
from catsmooth.theory.validation import (
    AxisSelection,
    KernelOption,
    check_matrix_size,
    resolve_axis_names,
    validate_distribution,
)

BATCH_CELLS = 2**14
"""The total number of cells in a batch of tables that are smoothed together."""
_KERNEL_CLASSES = {"aitchison-aitken": AitchisonAitken, "pseudo-bayes": PseudoBayes}
_OPERATIONS_PER_CELL_AND_VARIABLE = 200.0
# The coefficients of the fifth-order forward difference for a first derivative.
_FORWARD_DIFFERENCE = (-137 / 60, 5, -5, 10 / 3, -5 / 4, 1 / 5)


@dataclass(frozen=True, eq=False)
class MomentCombination(LeaveOneOut):
    """An adapter that makes the estimator's squared-error criterion evaluate population moments.

    With `p` equal to the relative frequencies and `B = A'A`, the criterion becomes the dot product
    of `coefficients` with `(p'Bp, sum_i p_i B_ii, p'Ap, sum_i p_i A_ii)`. The theory thereby reuses
    the estimator's fast algorithms and their derivatives.
    """

    coefficients: tuple[float, float, float, float] = (0, 0, 0, 0)

    @override
    def get_squared_error(self, name: SquaredErrorName) -> SquaredError:
        # These factors cancel the signs and normalizations that `SquaredError` applies.
        scales = (
            np.array([1 / self.sample_size, -1, -0.5 / self.sample_size, 0.5]) / self.sample_size
        )
        scaled = (np.array(self.coefficients) * scales).reshape(4, 1, 1)
        return SquaredError(PairSum(*scaled[:2]), PairSum(*scaled[2:]))


class TableSmoother:
    """One of the estimator's kernels, applied to complete tables of a fixed shape.

    Methods take flattened tables, of shape `(cell_count,)` or `(batch_size, cell_count)`.

    Attributes:
        operation_count: The estimated number of floating-point operations to smooth one table.
    """

    def __init__(self, shape: Sequence[int], kernel: KernelOption, ordered: AxisSelection) -> None:
        if not isinstance(kernel, Kernel):
            check_choice("kernel", kernel, _KERNEL_CLASSES)
        self.kernel: Kernel = _KERNEL_CLASSES[kernel]() if isinstance(kernel, str) else kernel
        self.shape = tuple(shape)
        self.schema = _build_schema(shape, as_list(ordered))
        self.space = self.kernel.build_space(self.schema)
        self.variable_count, self.cell_count = len(shape), math.prod(shape)
        self.operation_count = (
            _OPERATIONS_PER_CELL_AND_VARIABLE * self.cell_count * self.variable_count
        )

    @cached_property
    def smoothing_rate(self) -> float:
        """The approximate probability that a small bandwidth `w` moves out of a cell, over `w`.

        Finite-difference steps are divided by this rate.
        """
        w, first_cell = 1e-9, np.eye(1, self.cell_count)
        moved_probability = self.smooth_tables(np.array([[w]]), first_cell)[0, 1:].sum()
        return max(float(moved_probability) / w, sum(self.space.sizes))

    @cached_property
    def cell_codes(self) -> Ints:
        """The `(cell_count, variable_count)` level codes of all cells."""
        return self.space.enumerate_cells()

    def validate_bandwidth(self, bandwidth: InputValue) -> Floats:
        """Return a user's fixed bandwidth as an array with one value for each variable."""
        if isinstance(bandwidth, str):
            raise OptionError(
                Option("bandwidth", bandwidth),
                " is not a number. Give a fixed bandwidth from 0 to 1; simulate() takes a rule.",
            )
        values = np.asarray(parse_bandwidth(bandwidth, self.schema))
        if np.ptp(values):
            self.kernel.require_per_variable()
        return values

    def count_bandwidths(self, sharing: str) -> int:
        """Return the number of free bandwidths: 1 for `"shared"`, or `m` for `"each"`."""
        check_choice("bandwidth", sharing, ("shared", "each"))
        if sharing == "shared":
            return 1
        self.kernel.require_per_variable()
        return self.variable_count

    def smooth_tables(self, bandwidths: Floats, tables: Floats) -> Floats:
        """Return `A(w) @ table` for a batch, as `(batch_size, cell_count)`.

        `bandwidths` has a row for each table, or one row for all. It has a column for each
        variable, or one shared column.
        """
        per_variable = np.broadcast_to(bandwidths, (len(bandwidths), self.variable_count))
        return self.kernel.smooth_tables(self.space, per_variable, np.atleast_2d(tables))

    def build_matrix(self, bandwidth: Floats) -> Floats:
        """Return the dense matrix `A(w)`."""
        check_matrix_size("This computation", self.cell_count)
        return self.smooth_tables(bandwidth[None], np.eye(self.cell_count)).T

    def build_kronecker_factors(self, bandwidth: Floats) -> list[Floats]:
        """Return matrices whose Kronecker product is `A(w)`.

        A product kernel has one factor for each variable. Any other kernel has a single factor.
        """
        if not self.kernel.is_product(self.space):
            return [self.build_matrix(bandwidth)]
        check_matrix_size("A variable", max(self.space.sizes))
        return [
            self.kernel.smooth_tables(
                self.space.select_variables([axis]), bandwidth[None, [axis]], np.eye(size)
            ).T
            for axis, size in enumerate(self.space.sizes)
        ]

    def create_selector(
        self, held_out: LeaveOneOut, criterion_name: str, cell_indices: Ints | slice = slice(None)
    ) -> BandwidthSelector:
        """Return the estimator's bandwidth selector for counts in the cells at `cell_indices`."""
        codes = self.cell_codes[cell_indices]
        return BandwidthSelector(
            self.kernel, self.space, codes, held_out, criterion_name, Workers(1)
        )

    def create_criterion(
        self, held_out: LeaveOneOut, criterion_name: str = "least-squares"
    ) -> Criterion:
        """Return the cross-validation criterion for samples that have a count for every cell."""
        is_batch = (
            len(held_out.weighted_counts) > 1
        )  # Only shared bandwidths are selected for a batch.
        selector = self.create_selector(held_out, criterion_name)
        return selector.build_criterion(
            shared_bandwidth_count=SHARED_EVALUATION_COUNT if is_batch else 0
        )

    def compute_total_variance(self, p: Floats, bandwidths: Floats) -> Floats:
        """Return `tr(A S(p) A')`, the variance for `n = 1`, at each row of `bandwidths`."""
        moments = MomentCombination(p[None], 1.0, coefficients=(-1, 1, 0, 0))
        criterion = self.create_criterion(moments)
        log_w = compute_log_bandwidth(bandwidths[:, : criterion.algorithm.parameter_count])
        value, _, log_scale = criterion.evaluate(log_w, False)
        return np.maximum(value * np.exp(log_scale), 0)

    def compute_derivatives(
        self, tables: Floats, bandwidth_count: int = 1, step: float = 2e-3
    ) -> Floats:
        """Return `H_a @ table`, as `(bandwidth_count, batch_size, cell_count)`.

        This is the derivative of the smoothed table at `w = 0`, computed by forward differences.
        """
        step /= self.smoothing_rate
        differences = [
            sum(
                coefficient * self.smooth_tables(index * step * direction[None], tables)
                for index, coefficient in enumerate(_FORWARD_DIFFERENCE)
            )
            for direction in np.eye(bandwidth_count)
        ]
        return np.array(differences) / step

    def compute_variance_reduction(self, p: Floats, bandwidth_count: int) -> Floats:
        """Return `g_a = -tr(H_a S(p))` for each bandwidth `a`.

        To first order, smoothing reduces `n` times the total variance by `2 g'w`.
        """
        moments = MomentCombination(p[None], 1.0, coefficients=(0, 0, 1, -1))
        # The criterion's gradient is in log w, so it is taken at a tiny w and divided by w.
        w = 1e-20
        log_w = np.full((1, bandwidth_count), math.log(w))
        _, gradient, log_scale = self.create_criterion(moments).evaluate(log_w, True)
        assert gradient is not None
        return gradient[0] * np.exp(log_scale) / w


def prepare_table(
    p: ArrayLike, kernel: KernelOption, ordered: AxisSelection
) -> tuple[Floats, TableSmoother]:
    """Return the validated and flattened table `p`, and the smoother for its shape."""
    table = validate_distribution(p)
    return table.ravel(), TableSmoother(table.shape, kernel, resolve_axis_names(p, ordered))


def _build_schema(shape: Sequence[int], ordinal_axes: Sequence[object]) -> Schema:
    """Return the schema of a table whose variables and levels are named by their indices."""
    for axis in ordinal_axes:
        if isinstance(axis, bool) or axis not in range(len(shape)):
            raise OptionError(
                Option("ordered"),
                f" names {axis!r}. List axes of the table, from 0 to {len(shape) - 1}.",
            )
    variables = []
    for axis, level_count in enumerate(shape):
        check_level_count(axis, level_count)
        variables.append(Variable(axis, tuple(range(level_count)), axis in ordinal_axes))
    return Schema(tuple(variables))
