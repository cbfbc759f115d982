"""Kernels on `m` binary variables, parameterized by the probability `theta` of flipping one."""

from abc import ABC, abstractmethod
from typing import Literal, override

import numpy as np
lazy from scipy.special import xlog1py, xlogy

from catsmooth.arrays import Floats, Ints, log, log_sum_exp
from catsmooth.density.kernel.aitchison_aitken.conversion import from_lambda
from catsmooth.density.kernel.aitchison_aitken.kernel import AitchisonAitken
from catsmooth.density.kernel.base import Kernel
from catsmooth.density.kernel.pseudo_bayes.kernel import PseudoBayes
from catsmooth.errors import check_choice
from catsmooth.theory.hamming_weights import LOG_2, MAX_EXPONENT, convolve_log_probabilities

BinaryKernelName = Literal["aitchison-aitken", "pseudo-bayes"]


class BinaryKernel(ABC):
    """A kernel whose entries depend only on the Hamming distance between two cells.

    Both implementations satisfy `A(theta)^2 = A(2 theta (1 - theta))`.

    Attributes:
        kernel: The estimator's implementation of the same kernel.
    """

    kernel: Kernel

    def __init__(self, m: int) -> None:
        self.m = m

    @staticmethod
    def from_name(name: BinaryKernelName, m: int) -> BinaryKernel:
        """Return the kernel `name` on `m` variables."""
        classes = {"aitchison-aitken": _AitchisonAitkenKernel, "pseudo-bayes": _PseudoBayesKernel}
        check_choice("kernel", name, classes)
        return classes[name](m)

    @abstractmethod
    def to_bandwidth(self, theta: float) -> float:
        """Return the bandwidth `w` of `fit` that corresponds to `theta`."""

    @abstractmethod
    def get_eigenvalue_exponents(self) -> Ints:
        """Return the power of `1 - 2 theta` that scales the Walsh coefficients of orders `1..m`."""

    @abstractmethod
    def compute_log_entries(self, theta: float) -> tuple[Floats, Floats]:
        """Return the log entry of `A` at each distance `0..m`, and its derivative in log theta."""

    @abstractmethod
    def compute_log_moment(self, log_p: Floats, theta: float, power: int = 1) -> Floats:
        """Return `log sum_j A_ij^power p_j`. Both it and `log_p` are indexed by Hamming weight."""


class _AitchisonAitkenKernel(BinaryKernel):
    """The Aitchison-Aitken kernel, which flips the variables independently."""

    kernel = AitchisonAitken()

    @override
    def to_bandwidth(self, theta: float) -> float:
        return float(from_lambda(theta))

    @override
    def get_eigenvalue_exponents(self) -> Ints:
        return np.arange(1, self.m + 1)

    @override
    def compute_log_entries(self, theta: float) -> tuple[Floats, Floats]:
        # The entry at distance d is theta^d (1 - theta)^(m - d).
        d = np.arange(self.m + 1.0)
        log_entries = xlogy(d, theta) + xlog1py(self.m - d, -theta)
        return log_entries, d - (self.m - d) * theta / (1 - theta)

    @override
    def compute_log_moment(self, log_p: Floats, theta: float, power: int = 1) -> Floats:
        return convolve_log_probabilities(log_p, (1 - theta) ** power, theta**power)


class _PseudoBayesKernel(BinaryKernel):
    """The pseudo-Bayes kernel, which redraws the row uniformly with probability `w = 2 theta`."""

    kernel = PseudoBayes()

    @override
    def to_bandwidth(self, theta: float) -> float:
        return 2 * theta

    @override
    def get_eigenvalue_exponents(self) -> Ints:
        return np.ones(self.m, np.intp)

    @override
    def compute_log_entries(self, theta: float) -> tuple[Floats, Floats]:
        # Every entry is w / 2^m, and the diagonal has 1 - w in addition.
        log_entries = np.full(self.m + 1, log(2 * theta) - self.m * LOG_2)
        log_entries[0] = np.logaddexp(log(1 - 2 * theta), log_entries[0])
        inverse_diagonal = np.exp(min(-log_entries[0], MAX_EXPONENT))
        derivatives = np.ones(self.m + 1)
        derivatives[0] = -2 * theta * (1 - 0.5**self.m) * inverse_diagonal
        return log_entries, derivatives

    @override
    def compute_log_moment(self, log_p: Floats, theta: float, power: int = 1) -> Floats:
        log_entries, _ = self.compute_log_entries(theta)
        log_diagonal, log_off_diagonal = power * log_entries[:2]
        log_terms = np.array([log_diagonal + log_p, log_off_diagonal + log(-np.expm1(log_p))])
        return log_sum_exp(log_terms, axis=0)
