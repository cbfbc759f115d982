"""Exact results for a `BinaryModel`, from the distribution of Hamming distances to a cell."""

import math

import numpy as np

from catsmooth.arrays import Floats, sum_by_index
from catsmooth.density.kernel.aitchison_aitken.conversion import to_lambda
from catsmooth.density.kernel.selection.shared import build_log_grid, minimize_shared
from catsmooth.errors import LimitError, validate_integer
from catsmooth.theory.binary_kernels import BinaryKernel
from catsmooth.theory.hamming_weights import compute_log_binomials
from catsmooth.theory.kullback_leibler import (
    MIN_MOVED_FRACTION,
    SEARCH_OFFSET,
    check_kl_search_size,
    integrate_kl_risk,
)
from catsmooth.theory.losses import Fluctuation, KernelMoments

# Within these limits, every term is in the range of float64.
MAX_VARIABLES = 200
MAX_LOG2_SAMPLE_SIZE = 256
_MIN_CLASS_PROBABILITY = 1e-200


class DistanceDistribution:
    """The distribution of the Hamming distance between an observation and a fixed cell.

    It depends only on the cell's Hamming weight. Arrays have one entry for each class of cells
    with equal weight, and omit the classes of negligible probability.

    Attributes:
        class_probabilities: The total probability of each class.
        log_p: The log probability of one cell in each class.
        distance_probabilities: `(class_count, m + 1)` probabilities of each distance `0..m`.
    """

    def __init__(self, log_by_ones: Floats) -> None:
        m = len(log_by_ones) - 1
        if m > MAX_VARIABLES:
            raise LimitError(
                f"This is exact for up to {MAX_VARIABLES} variables, and the model has {m:,}. Use "
                "fewer; risk(), log_weighted_risk() and a simulated kl_risk() take any number."
            )
        class_probabilities = np.exp(compute_log_binomials(m) + log_by_ones)
        hamming_weights = np.flatnonzero(class_probabilities > _MIN_CLASS_PROBABILITY).tolist()
        self.class_probabilities = class_probabilities[hamming_weights]
        self.log_p = log_by_ones[hamming_weights]
        probabilities = np.array([_sum_by_distance(log_by_ones, v) for v in hamming_weights])
        self.distance_probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)

    def compute_fluctuation(
        self, kernel: BinaryKernel, n: int, theta: float, risk: float
    ) -> Fluctuation:
        """Return the mean squares of Theorems 3.1 and 3.2, where `risk` is the MSSE at `theta`."""
        # These are the entries of A and of B = A^2 at each distance.
        a = np.exp(kernel.compute_log_entries(theta)[0])
        b = np.exp(kernel.compute_log_entries(2 * theta * (1 - theta))[0])
        smoothed = self.distance_probabilities @ a
        pair_distance_probabilities = self.class_probabilities @ self.distance_probabilities
        moments = KernelMoments(
            probabilities=self.class_probabilities,
            bias=smoothed - np.exp(self.log_p),
            smoothed=smoothed,
            transpose_smoothed=smoothed,
            gram_product=self.distance_probabilities @ b,
            gram_diagonal=b[:1],
            gram_mean_square=pair_distance_probabilities @ b**2,
            symmetric_mean_square=pair_distance_probabilities @ a**2,
        )
        return moments.compute_fluctuation(_validate_sample_size(n, minimum=2), risk)

    def compute_kl_risk(self, kernel: BinaryKernel, n: int, theta: float) -> tuple[float, float]:
        """Return the Kullback-Leibler risk, and its derivative in log theta."""
        support_mask = self.distance_probabilities.any(axis=0)
        log_entries, log_entry_derivatives = kernel.compute_log_entries(theta)
        probabilities = self.distance_probabilities[:, support_mask]
        risk, [derivative] = integrate_kl_risk(
            self.class_probabilities,
            self.log_p,
            _validate_sample_size(n),
            log_entries[support_mask],
            probabilities,
            [probabilities * log_entry_derivatives[support_mask]],
        )
        return risk, derivative

    def minimize_kl_risk(self, kernel: BinaryKernel, n: int) -> tuple[float, float]:
        """Return the `theta` that minimizes the Kullback-Leibler risk, and the minimum."""
        check_kl_search_size(_validate_sample_size(n), 2**kernel.m)
        grid = build_log_grid(MIN_MOVED_FRACTION / (n * kernel.m), 4, step=1)

        def to_theta(log_odds: Floats) -> float:
            return float(to_lambda(math.exp(max(log_odds.item(), grid[0]))))

        def evaluate_objective(log_odds: Floats) -> tuple[Floats, Floats]:
            theta = to_theta(log_odds)
            risk, derivative = self.compute_kl_risk(kernel, n, theta)
            return np.array([risk + SEARCH_OFFSET]), np.array([[derivative * (1 - theta)]])

        theta = to_theta(minimize_shared(evaluate_objective, grid, batch_size=1).log_w)
        return theta, self.compute_kl_risk(kernel, n, theta)[0]


def _sum_by_distance(log_by_ones: Floats, v: int) -> Floats:
    """Return the total probability at each distance `0..m` from a cell that has `v` ones."""
    m = len(log_by_ones) - 1
    # Another cell differs by clearing some of the `v` ones and setting some of the `m - v` zeros.
    cleared_count, set_count = np.ogrid[: v + 1, : m - v + 1]
    log_cell_counts = (
        compute_log_binomials(v)[cleared_count] + compute_log_binomials(m - v)[set_count]
    )
    probabilities = np.exp(log_cell_counts + log_by_ones[v - cleared_count + set_count])
    return sum_by_index((cleared_count + set_count).ravel(), probabilities.ravel())


def _validate_sample_size(n: int, minimum: int = 1) -> int:
    """Return `n` as an integer from `minimum` to `2 ** MAX_LOG2_SAMPLE_SIZE`."""
    if validate_integer("n", n, minimum, math.inf) > 2**MAX_LOG2_SAMPLE_SIZE:
        raise LimitError(f"n is too large. This is exact for n up to 2**{MAX_LOG2_SAMPLE_SIZE}.")
    return int(n)
