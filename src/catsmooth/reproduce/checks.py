"""The contents of the page: theorems and errata, each with checks on computed values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from catsmooth.reproduce.plots import Plot


@dataclass(frozen=True)
class Check:
    """A computed `value` that passes if it lies in `[low, high]`. `required` describes that range.

    >>> check = expect_near("Mean", 0.98, 1, 0.05)
    >>> print(check.passed, check)
    True Mean: 0.98, required 1 ± 0.05
    """

    name: str
    value: float
    low: float
    high: float
    required: str

    @property
    def passed(self) -> bool:
        """Whether `value` is in range. NaN never is."""
        return self.low <= self.value <= self.high

    def __str__(self) -> str:
        return f"{self.name}: {self.value:.6g}, required {self.required}"


@dataclass(frozen=True)
class Theorem:
    """A result of a paper, with the numerical evidence for it.

    Attributes:
        reference: The number of the theorem, equation or section in the paper.
        setting: The distribution and the sample sizes that the checks use.
    """

    reference: str
    title: str
    statement: str
    setting: str
    checks: Sequence[Check]
    plot: Plot


@dataclass(frozen=True)
class Erratum:
    """An error in a paper, with the numerical evidence for its correction.

    Attributes:
        reference: The number of the theorem, equation or section in the paper.
        is_possible_scan_error: Whether the error may be in the scanned text, not in the paper.
    """

    reference: str
    printed: str
    correction: str
    checks: Sequence[Check]
    is_possible_scan_error: bool = False


def expect_near(
    name: str, value: SupportsFloat, expected: SupportsFloat, tolerance: float
) -> Check:
    """Return a check that `value` is within the absolute `tolerance` of `expected`."""
    center = float(expected)
    required = f"{center:.6g} ± {tolerance:g}"
    return Check(name, float(value), center - tolerance, center + tolerance, required)


def expect_at_most(name: str, value: SupportsFloat, maximum: float) -> Check:
    """Return a check that `value <= maximum`."""
    return Check(name, float(value), -math.inf, float(maximum), f"at most {maximum:.4g}")


def expect_at_least(name: str, value: SupportsFloat, minimum: float) -> Check:
    """Return a check that `value >= minimum`."""
    return Check(name, float(value), float(minimum), math.inf, f"at least {minimum:.4g}")


def expect_all_near(name: str, values: ArrayLike, expected: ArrayLike, tolerance: float) -> Check:
    """Return a check that no entry of `values` differs from `expected` by more than `tolerance`."""
    return expect_at_most(name, compute_max_error(values, expected), tolerance)


def compute_max_error(values: ArrayLike, expected: ArrayLike) -> float:
    """Return the largest absolute difference between `values` and `expected`."""
    return float(np.abs(np.subtract(values, expected)).max())
