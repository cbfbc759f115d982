"""The exact Kullback-Leibler risk, `sum_i p_i (log p_i - E log k_i)`.

A cell's estimate `k` is the mean of `n` independent entries `a` of the kernel. By Frullani's
integral, with `mu = E k` and the Laplace transform `phi(s) = E exp(-s a / n)`,

    E log k = log mu + integral over s > 0 of (exp(-s mu) - phi(s)^n) ds / s.

The integrand is smooth in `log s`, so the trapezoid rule is accurate to rounding error.
"""

import math
from collections.abc import Sequence
from typing import override

import numpy as np
lazy from scipy.sparse import coo_array

from catsmooth.arrays import Floats, Sparse, log
from catsmooth.density.kernel.matrix.algorithm import estimate_derivatives
from catsmooth.errors import LimitError
from catsmooth.theory.search import OracleLoss
from catsmooth.theory.smoother import TableSmoother
from catsmooth.theory.validation import check_matrix_size

MAX_CELLS = 1024
MIN_MOVED_FRACTION = 1e-9
"""The smallest bandwidth in a search moves this fraction of one observation to other cells."""
SEARCH_OFFSET = 16.0
"""A constant that is added to the risk during a search.

The optimizers assume rounding error in proportion to the objective. The risk is a small difference
of logarithms, and has the rounding error of those logarithms.
"""
_MAX_OBSERVATIONS_PER_CELL = 10**7
_TINY = 1e-300  # This guards against division by zero.
_LOG_BANDWIDTH_STEP = -1e-5  # Backward differences keep the bandwidths at most 1.

# The quadrature has this step in log s. It covers the range in which some `log(s a)` lies between
# the two limits, and stops early once every phi(s)^n is negligible.
_NODE_SPACING = 0.3
_MIN_LOG_ARGUMENT = -19
_MAX_LOG_ARGUMENT = 4
_NEGLIGIBLE_TRANSFORM = 1e-15
_LOG_SATURATION = 5  # exp(-z) is negligible for z above the exponential of this.
_MAX_BLOCK_NODES = 64
_MAX_BLOCK_ELEMENTS = 2**22


def check_kl_search_size(n: int, cell_count: int) -> None:
    """Raise `LimitError` if `n` is so large that rounding error hides the minimum of the risk."""
    if n > _MAX_OBSERVATIONS_PER_CELL * cell_count:
        raise LimitError(
            f"Above {_MAX_OBSERVATIONS_PER_CELL:,} observations per cell, the gain from smoothing "
            "is lost in rounding. The optimum is then first_order(p).kappa_likelihood / n."
        )


def integrate_kl_risk(
    class_probabilities: Floats,
    log_p: Floats,
    n: int,
    log_entries: Floats,
    entry_probabilities: Floats | Sparse,
    weighted_derivatives: Sequence[Floats | Sparse] = (),
) -> tuple[float, Floats]:
    """Return the Kullback-Leibler risk, and its derivative with respect to each parameter.

    A class is a set of cells whose probabilities are equal and whose estimates have the same
    distribution. It may be a single cell.

    Args:
        class_probabilities: The total probability of each class.
        log_p: The log probability of one cell in each class.
        log_entries: The logs of the distinct values among the kernel's entries.
        entry_probabilities: `(class_count, len(log_entries))` probabilities that one observation
            contributes each value to a cell of the class.
        weighted_derivatives: For each parameter, `entry_probabilities` times the derivative of the
            log entry.
    """
    if np.isneginf(log_entries).any():
        return math.inf, np.zeros(len(weighted_derivatives))
    sample_size, entries = float(n), np.exp(log_entries)
    mu = np.maximum(entry_probabilities @ entries, _TINY)
    log_mu = np.log(mu)
    mu_gradient = np.array([weighted @ entries for weighted in weighted_derivatives])
    log_mu_gradient = mu_gradient.reshape(len(weighted_derivatives), len(mu)) / mu
    # These accumulate E log k for each class, and its `(parameter_count, class_count)` gradient.
    expected_log, gradient = log_mu.copy(), log_mu_gradient.copy()

    for log_s in _build_node_blocks(log_entries):
        log_z = log_entries[:, None] + (log_s - math.log(sample_size))  # z = s a / n
        z = np.exp(np.minimum(log_z, _LOG_SATURATION))
        log_phi = np.log1p(np.maximum(entry_probabilities @ np.expm1(-z), -1 + 2e-16))
        s_mu = np.exp(np.minimum(log_mu[:, None] + log_s, _LOG_SATURATION))
        transform, mean_transform = np.exp(sample_size * log_phi), np.exp(-s_mu)
        expected_log += _NODE_SPACING * (mean_transform - transform).sum(axis=1)

        # d phi^n = -n phi^(n-1) E[z exp(-z) d log a], and d exp(-s mu) = -s mu exp(-s mu) d log mu.
        outer_derivative = sample_size * np.exp((sample_size - 1) * log_phi)
        inner_derivative = z * np.exp(-z)
        for index, weighted in enumerate(weighted_derivatives):
            transform_term = np.vecdot(outer_derivative, weighted @ inner_derivative)
            mean_term = log_mu_gradient[index] * np.vecdot(s_mu, mean_transform)
            gradient[index] += _NODE_SPACING * (transform_term - mean_term)
        if transform[:, -1].max() < _NEGLIGIBLE_TRANSFORM:
            break
    risk = max(float(class_probabilities @ (log_p - expected_log)), 0.0)
    return risk, -gradient @ class_probabilities


def _build_node_blocks(log_entries: Floats) -> list[Floats]:
    """Return the ascending quadrature nodes in `log s`, in blocks that bound the memory use."""
    start, stop = _MIN_LOG_ARGUMENT - log_entries.max(), _MAX_LOG_ARGUMENT - log_entries.min()
    nodes = np.arange(start, stop, _NODE_SPACING)
    block_size = min(_MAX_BLOCK_NODES, _MAX_BLOCK_ELEMENTS // len(log_entries))
    return np.array_split(nodes, max(1, len(nodes) // block_size))


class KullbackLeiblerRisk(OracleLoss):
    """The Kullback-Leibler risk of the estimate of a table `p` from `n` observations.

    Attributes:
        min_x: The lower bound of a search. If a cell has probability zero, the risk can decrease
            as the bandwidth tends to 0, but it is infinite at 0.
    """

    def __init__(self, smoother: TableSmoother, p: Floats, n: int, bandwidth_count: int) -> None:
        check_matrix_size("The exact Kullback-Leibler risk", len(p), MAX_CELLS)
        operation_count = 1e7 + 2000.0 * (bandwidth_count + 1) * len(p) ** 2
        super().__init__(smoother, bandwidth_count, operation_count)
        self._n = n
        self._support_indices = np.flatnonzero(p)
        self._p = p[self._support_indices]
        self.min_x = MIN_MOVED_FRACTION / (n * smoother.smoothing_rate)

    def compute_risk(
        self, matrix: Floats, matrix_derivatives: Sequence[Floats] = ()
    ) -> tuple[float, Floats]:
        """Return the risk for the kernel `matrix`, and its gradient given `matrix_derivatives`."""
        support, cell_count = np.ix_(self._support_indices, self._support_indices), len(self._p)
        # A kernel matrix has few distinct entries, and each needs its exponentials only once.
        entries, entry_index = np.unique(matrix[support], return_inverse=True)
        indices = np.arange(cell_count).repeat(cell_count), entry_index.ravel()

        def sum_by_entry(values: Floats) -> Sparse:
            """Return, for each row `i`, the sums of `p_j values_ij` by the value of `A_ij`."""
            weighted = (self._p * values).ravel()
            return coo_array((weighted, indices), (cell_count, len(entries))).tocsr()

        entry_probabilities = sum_by_entry(np.ones((cell_count, cell_count)))
        weighted_derivatives = [
            sum_by_entry(derivative[support] / np.maximum(matrix[support], _TINY))
            for derivative in matrix_derivatives
        ]
        log_p = np.log(self._p)
        return integrate_kl_risk(
            self._p, log_p, self._n, log(entries), entry_probabilities, weighted_derivatives
        )

    @override
    def evaluate_loss(self, x: Floats) -> tuple[Floats, Floats]:
        risks, gradients = [], []
        for log_x in np.log(np.maximum(x, self.min_x))[:, None]:
            matrices = self._build_matrix_batch(log_x)
            risk, gradient = self.compute_risk(matrices[0], self._differentiate(log_x, matrices))
            risks.append(risk)
            gradients.append(gradient)
        return np.array(risks) + SEARCH_OFFSET, np.array(gradients)

    def _build_matrix_batch(self, log_x: Floats) -> Floats:
        """Return the kernel matrix for a batch of one point, as `(1, cell_count, cell_count)`."""
        return self.smoother.build_matrix(np.exp(log_x[0] / self.exponents))[None]

    def _differentiate(self, log_x: Floats, matrices: Floats) -> list[Floats]:
        """Return the finite-difference derivative of the kernel matrix in each `log_x`."""
        steps = np.full_like(log_x, _LOG_BANDWIDTH_STEP)
        batches = estimate_derivatives(self._build_matrix_batch, log_x, matrices, steps)
        derivatives = [batch[0] for batch in batches]
        # Differences of the diagonal lose precision, so it is derived from the zero column sums.
        for derivative in derivatives:
            np.fill_diagonal(derivative, 0)
            np.fill_diagonal(derivative, -derivative.sum(axis=0))
        return derivatives
