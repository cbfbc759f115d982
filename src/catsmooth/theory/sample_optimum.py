"""The squared error of one sample's estimate, and its minimizer (Grund 1993, section 6)."""

import math
from dataclasses import dataclass
from typing import override

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.optimize import nnls

from catsmooth.arrays import Floats, split_range
from catsmooth.density.kernel.matrix.algorithm import estimate_derivatives
from catsmooth.errors import DataError
from catsmooth.theory.assumption_checks import is_smooth
from catsmooth.theory.search import OracleLoss
from catsmooth.theory.smoother import BATCH_CELLS, TableSmoother, prepare_table
from catsmooth.theory.validation import (
    AxisSelection,
    BandwidthSharing,
    FloatOrArray,
    KernelOption,
    validate_range,
)

# A smaller relative reduction of the error is rounding, and the optimum is then reported as 0.
_MIN_RELATIVE_GAIN = 1e-12
_TINY = 1e-300  # This guards against division by zero.


@dataclass(frozen=True)
class ActualOptimum:
    """The optimal bandwidth for one sample. For a stack of samples, each field is an array.

    Attributes:
        bandwidth: The minimizer `w*` of the summed squared error (SSE). For `"each"`, the last
            axis indexes the variables.
        error: The SSE at `w*`.
        gain: `1 - SSE(w*) / SSE(0)`.
        gamma: The first-order approximation (6.3) of `gain`: the fraction of `|y - p|^2` that a
            non-negative combination of the `H_a y` removes. NaN if the kernel has no derivative
            at 0.

    >>> best = actual_optimum([0.5, 0.3, 0.2], [14, 4, 2])
    >>> print(f"{best.gain:.3f} {best.gamma:.3f}")
    0.976 0.976
    """

    bandwidth: FloatOrArray
    error: FloatOrArray
    gain: FloatOrArray
    gamma: FloatOrArray


def squared_error(
    p: ArrayLike,
    counts: ArrayLike,
    bandwidth: ArrayLike,
    *,
    kernel: KernelOption = "aitchison-aitken",
    ordered: AxisSelection = None,
) -> FloatOrArray:
    """Return the SSE `|A(w) y - p|^2` for a table of `counts`, or for each of a stack of tables.

    >>> print(f"{squared_error([0.5, 0.5], [3, 1], 0):.3f}")
    0.125
    """
    p, smoother = prepare_table(p, kernel, ordered)
    frequencies, stack_shape = _compute_frequencies(counts, smoother.shape)
    errors = smoother.smooth_tables(smoother.validate_bandwidth(bandwidth)[None], frequencies) - p
    return np.vecdot(errors, errors).reshape(stack_shape)[()]


def actual_optimum(
    p: ArrayLike,
    counts: ArrayLike,
    *,
    bandwidth: BandwidthSharing = "shared",
    kernel: KernelOption = "aitchison-aitken",
    ordered: AxisSelection = None,
) -> ActualOptimum:
    """Return the bandwidth that minimizes `squared_error`, and its gain (Theorem 6.2).

    `bandwidth` selects one `"shared"` bandwidth, or one for `"each"` variable.

    >>> p, counts = [[0.4, 0.3], [0.2, 0.1]], [[11, 5], [3, 1]]
    >>> actual_optimum(p, counts, bandwidth="each").bandwidth.round(3)
    array([0.211, 0.377])
    """
    p, smoother = prepare_table(p, kernel, ordered)
    bandwidth_count = smoother.count_bandwidths(bandwidth)
    frequencies, stack_shape = _compute_frequencies(counts, smoother.shape)
    direct_errors = np.vecdot(frequencies - p, frequencies - p)
    optima, errors = _minimize_errors(smoother, p, frequencies, direct_errors, bandwidth_count)

    gamma = np.full(len(frequencies), np.nan)
    if is_smooth(smoother):
        for rows in split_range(len(frequencies), BATCH_CELLS // len(p)):
            derivatives = smoother.compute_derivatives(frequencies[rows], bandwidth_count)
            gamma[rows] = _compute_first_order_gain(derivatives, frequencies[rows] - p)

    improved_mask = errors < direct_errors * (1 - _MIN_RELATIVE_GAIN)
    optima = optima * improved_mask[:, None]
    errors = np.where(improved_mask, errors, direct_errors)
    gains = (direct_errors - errors) / np.maximum(direct_errors, _TINY)
    bandwidth_shape = (*stack_shape, bandwidth_count) if bandwidth == "each" else stack_shape
    # Indexing with () converts a zero-dimensional array to a scalar.
    return ActualOptimum(
        bandwidth=optima.reshape(bandwidth_shape)[()],
        error=errors.reshape(stack_shape)[()],
        gain=gains.reshape(stack_shape)[()],
        gamma=(gamma * improved_mask).reshape(stack_shape)[()],
    )


def _minimize_errors(
    smoother: TableSmoother,
    p: Floats,
    frequencies: Floats,
    direct_errors: Floats,
    bandwidth_count: int,
) -> tuple[Floats, Floats]:
    """Return the `(sample_count, bandwidth_count)` optimal bandwidths, and each minimum SSE."""
    sample_count = len(frequencies)
    optima, errors = np.empty((sample_count, bandwidth_count)), np.empty(sample_count)
    for rows in split_range(sample_count, BATCH_CELLS // len(p)):
        loss = _SampleSquaredError(smoother, p, frequencies[rows], 1)
        shared_optima, errors[rows] = loss.find_shared_optimum(
            1e-8 / smoother.smoothing_rate, step=0.4, problem_count=len(frequencies[rows])
        )
        optima[rows] = shared_optima[:, None]
    if bandwidth_count == 1:
        return optima, errors
    for row in range(sample_count):
        loss = _SampleSquaredError(smoother, p, frequencies[row], bandwidth_count)
        # A sample's optimal bandwidths are of the order of `|y - p|`.
        optimum, min_loss = loss.find_per_variable_optimum(max(direct_errors[row], 1e-16) ** -0.5)
        if min_loss < errors[row]:
            optima[row], errors[row] = optimum, min_loss
    return optima, errors


class _SampleSquaredError(OracleLoss):
    """The SSE of one sample or of a batch of samples, with a finite-difference gradient."""

    def __init__(
        self, smoother: TableSmoother, p: Floats, frequencies: Floats, bandwidth_count: int
    ) -> None:
        operation_count = (2 * bandwidth_count + 1) * smoother.operation_count
        super().__init__(smoother, bandwidth_count, operation_count)
        self._p, self._frequencies = p, frequencies

    def _compute_errors(self, x: Floats) -> Floats:
        """Return the SSE of each sample at the bandwidths that correspond to `x`."""
        errors = self.smoother.smooth_tables(x ** (1 / self.exponents), self._frequencies) - self._p
        return np.vecdot(errors, errors)

    @override
    def evaluate_loss(self, x: Floats) -> tuple[Floats, Floats]:
        errors, step = self._compute_errors(x), 1e-4 / self.smoother.smoothing_rate
        inward_steps = np.where(x < 0.5, step, -step)
        derivatives = estimate_derivatives(self._compute_errors, x, errors, inward_steps)
        return errors, x * np.column_stack(list(derivatives))


def _compute_first_order_gain(derivatives: Floats, errors: Floats) -> Floats:
    """Return `1 - min |e + sum_a x_a H_a y|^2 / |e|^2` over `x >= 0`, for each sample's error `e`.

    `derivatives` holds the `H_a y`, as `(bandwidth_count, sample_count, cell_count)`.
    """
    squared_norms = np.maximum(np.vecdot(errors, errors), _TINY)
    if len(derivatives) == 1:  # The gain is then the squared cosine, if the cosine is negative.
        [derivative] = derivatives
        projections = np.minimum(np.vecdot(errors, derivative), 0)
        return projections**2 / np.maximum(np.vecdot(derivative, derivative) * squared_norms, _TINY)
    residual_norms = [nnls(derivatives[:, row].T, -error)[1] for row, error in enumerate(errors)]
    return np.maximum(1 - np.square(residual_norms) / squared_norms, 0)


def _compute_frequencies(
    counts: ArrayLike, shape: tuple[int, ...]
) -> tuple[Floats, tuple[int, ...]]:
    """Return `(sample_count, cell_count)` relative frequencies, and the shape of the stack."""
    tables = validate_range("counts", counts, 0, math.inf)
    if tables.shape[-len(shape) :] != shape:
        raise DataError(
            f"counts has shape {tables.shape} and p has shape {shape}. Give a table of p's shape, "
            "or a stack of them."
        )
    rows = tables.reshape(-1, math.prod(shape))
    if not rows.any(axis=1).all():
        raise DataError("A table in counts is empty. Give it at least one observation.")
    return rows / rows.sum(axis=1, keepdims=True), tables.shape[: -len(shape)]
