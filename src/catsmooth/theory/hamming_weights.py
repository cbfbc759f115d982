"""Log-scale sums over the cells of `m` binary variables, grouped by Hamming weight.

The Hamming weight `v` of a cell is its number of ones. An argument `log_p` holds the log
probability of a single cell of each weight `v = 0..m`.
"""

import math
from collections.abc import Iterator

import numpy as np
lazy from scipy.special import gammaln

from catsmooth.arrays import Floats, log

LOG_2 = math.log(2)
MAX_EXPONENT = 600
"""Arguments of `exp` are clipped to this magnitude, to avoid overflow and subnormal numbers."""
_QUADRATURE_NODE_COUNT = 64
# A distribution is uniform if its log probabilities are within `m` times this of `-m log 2`.
_UNIFORM_TOLERANCE = 2e-15


def compute_log_binomials(m: int) -> Floats:
    """Return `log C(m, v)` for `v = 0..m`."""
    log_factorials = gammaln(np.arange(m + 1) + 1)
    return log_factorials[-1] - (log_factorials + log_factorials[::-1])


def compute_log_difference(first: Floats, second: Floats | float) -> Floats:
    """Return `log |exp(first) - exp(second)|`. At most one argument may be minus infinity."""
    return np.maximum(first, second) + log(-np.expm1(-np.abs(first - second)))


def iterate_krawtchouk_rows(m: int) -> Iterator[tuple[int, Floats, Floats]]:
    """Yield `(j, row, log_scale)` for each order `j = 0..m`, but not in ascending order.

    The normalized Krawtchouk polynomial `Kr_j(v) / C(m, j)` is `row[v] * exp(log_scale[v])`. The
    three-term recurrence in `j` is stable only up to `m / 2`, so higher orders use symmetry.
    """
    v = np.arange(m + 1)
    centered, parity = m - 2.0 * v, 1.0 - 2 * (v % 2)
    previous_row, row, log_scale = np.zeros(m + 1), np.ones(m + 1), np.zeros(m + 1)
    for j in range(m // 2 + 1):
        yield j, row, log_scale
        if 2 * j < m:
            yield m - j, parity * row, log_scale
        next_row = (centered * row - j * previous_row) / (m - j)
        scale = np.maximum(np.abs(row), np.abs(next_row))
        previous_row, row = row / scale, next_row / scale
        log_scale = log_scale + np.log(scale)


def compute_log_energies(log_p: Floats) -> Floats:
    """Return the log Walsh energies `log E_j` for `j = 0..m`.

    `E_j = 2^-m C(m, j) mu_j^2`, where `mu_j` is the expectation of `Kr_j(v) / C(m, j)` under `p`.
    """
    m = len(log_p) - 1
    log_binomials, log_uniform = compute_log_binomials(m), -m * LOG_2
    # The uniform distribution has no energy at j > 0, so subtracting it only avoids cancellation.
    signs = np.sign(log_p - log_uniform)
    log_deviations = log_binomials + compute_log_difference(log_p, log_uniform)
    log_means = np.full(m + 1, -np.inf)
    if np.abs(log_p - log_uniform).max() > _UNIFORM_TOLERANCE * m:
        for j, row, log_scale in iterate_krawtchouk_rows(m):
            log_terms = log_deviations + log_scale
            log_max = log_terms.max()
            # The lower bound avoids subnormal numbers, which are very slow.
            terms = signs * row * np.exp(np.maximum(log_terms - log_max, -MAX_EXPONENT))
            log_means[j] = log_max + log(abs(terms.sum()))
    log_means[0] = 0
    return log_uniform + log_binomials + 2 * log_means


def convolve_log_probabilities(log_p: Floats, match_weight: float, flip_weight: float) -> Floats:
    """Return `log sum_j b^d a^(m-d) p_j` for a cell of each Hamming weight.

    Here `a = match_weight`, `b = flip_weight`, and `d` is the Hamming distance to cell `j`. With
    `P(v)` the probability of weight `v`, the totals by weight are the coefficients of the
    polynomial `sum_v P(v) (b + a z)^v (a + b z)^(m-v)`. Horner's rule expands it without
    cancellation, because every term is positive.
    """
    log_binomials = compute_log_binomials(len(log_p) - 1)
    log_totals = (log_binomials + log_p)[::-1]
    log_sum: Floats = log_totals[:1]
    log_power = np.zeros_like(log_sum)  # The coefficients of (a + b z)^(m-v).
    for log_total in log_totals[1:]:
        log_power = _multiply_by_linear(log_power, match_weight, flip_weight)
        log_sum = _multiply_by_linear(log_sum, flip_weight, match_weight)
        log_sum = np.logaddexp(log_sum, log_total + log_power)
    return log_sum - log_binomials


def _multiply_by_linear(log_coefficients: Floats, intercept: float, slope: float) -> Floats:
    """Return the log coefficients of a polynomial in `z`, multiplied by `intercept + slope z`."""
    return np.logaddexp(
        np.append(log_coefficients + log(intercept), -np.inf),
        np.append(-np.inf, log_coefficients + log(slope)),
    )


def compute_sphere_quadrature(m: int) -> tuple[Floats, Floats]:
    """Return Gauss-Jacobi nodes and weights for one coordinate of a random unit `m`-vector.

    They are computed from the Jacobi matrix (Golub-Welsch), because the unnormalized weights of
    `scipy.special.roots_jacobi` overflow for large `m`.
    """
    if m == 1:
        return np.array([-1.0, 1.0]), np.array([0.5, 0.5])
    k = np.arange(2, _QUADRATURE_NODE_COUNT)
    squared_subdiagonal = np.append(1 / m, k * (k + m - 3) / ((2 * k + m - 2) * (2 * k + m - 4)))
    nodes, eigenvectors = np.linalg.eigh(np.diag(np.sqrt(squared_subdiagonal), -1))
    return nodes, eigenvectors[0] ** 2
