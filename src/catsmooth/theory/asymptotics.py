"""The approximate risk and optimum for many binary variables (Grund & Hall 1993, section 2)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import wrightomega

from catsmooth.arrays import log
from catsmooth.errors import Option, OptionError, validate_positive
from catsmooth.theory.hamming_weights import LOG_2
from catsmooth.theory.spectra import LogRisk
from catsmooth.theory.validation import validate_range

AsymptoticCase = Literal["A", "B", "C", "isotropic"]
MODEL_KIND_BY_CASE = {"A": "centred", "B": "centred", "C": "centred", "isotropic": "isotropic"}
# The paper defines its regimes only as limits. At these bounds, q is about 0.95 and 0.05.
_SMALL_LAMBDA = 0.1
_LARGE_LAMBDA = 200.0
_MAX_LOG_FLOAT = 709


@dataclass(frozen=True)
class Limit:
    """The limiting optimum at a given lambda: `x0 exp(x0) = lambda`, `q = (1 + x0/2) exp(-x0)`.

    >>> print(f"{limit(math.e).x0:.3f}")
    1.000
    """

    x0: float
    q: float


@dataclass(frozen=True)
class Asymptotics:
    """The approximations of Theorems 2.1 to 2.4 for one model and sample size.

    Attributes:
        log_r: The log of the constant `R`. The squared bias is about `2^-m R theta^2`.
        log_lambda: The log of `lambda = 2^(m+1) m^2 / (R n)`.
        x0: The root of `x0 exp(x0) = lambda`.
        theta: The approximate optimum `theta_0 = x0 / (2m)`, at most 1/2.
        q: The approximate minimum of `n MSSE`, which is also its ratio to the risk of the direct
            estimate.
        regime: `"small"` if lambda is below 0.1, where smoothing reduces the risk by under 5%;
            `"large"` if it is above 200, where the reduction is about 95% or more; and
            `"moderate"` otherwise.
        condition: `m theta^3`. The approximations require this to be small.

    >>> from catsmooth.theory import BinaryModel
    >>> result = BinaryModel("centred", 100, (1, 1, 1), delta=0.1).asymptotics(2**112)
    >>> print(result.regime, f"{result.q:.3f}")
    moderate 0.563
    """

    m: int
    log_n: float
    log_r: float
    log_lambda: float
    x0: float
    theta: float
    q: float
    regime: str
    condition: float

    @classmethod
    def from_bias_constant(cls, m: int, n: int, log_r: float) -> Asymptotics:
        """Return the approximations for `m` variables, `n` observations and the given `log R`."""
        log_lambda = (m + 1) * LOG_2 + 2 * math.log(m) - log_r - math.log(n)
        optimum = _solve_limit(log_lambda)
        theta = min(optimum.x0 / (2 * m), 0.5)
        return cls(
            m=m,
            log_n=math.log(n),
            log_r=log_r,
            log_lambda=log_lambda,
            x0=optimum.x0,
            theta=theta,
            q=optimum.q,
            regime=_classify_regime(log_lambda),
            condition=m * theta**3,
        )

    @property
    def lambda_(self) -> float:
        """The value of lambda, or infinity if it exceeds the range of a float."""
        return math.exp(self.log_lambda) if self.log_lambda < _MAX_LOG_FLOAT else math.inf

    @property
    def regime_limit(self) -> Limit:
        """`x0` and `q` by the simpler formulas that (2.11) and (2.13) give for this regime."""
        if self.regime == "large":
            log_lambda = self.log_lambda
            q = log_lambda**2 / 2 * math.exp(-log_lambda)
            return Limit(log_lambda - math.log(log_lambda), q)
        return Limit(0.0, 1.0) if self.regime == "small" else Limit(self.x0, self.q)

    def risk(self, theta: ArrayLike) -> LogRisk:
        """Return the approximate MSSE, `2^-m R theta^2 + exp(-2 m theta) / n`."""
        thetas = validate_range("theta", theta, 0, 0.5)
        log_bias_squared = self.log_r - self.m * LOG_2 + 2 * log(thetas)
        return LogRisk.from_terms(log_bias_squared, -2 * self.m * thetas - self.log_n)


def limit(lambda_: float) -> Limit:
    """Return `x0` and `q` of Theorem 2.2 at a given lambda.

    >>> print(f"{limit(5).q:.4f}")
    0.4414
    """
    return _solve_limit(math.log(validate_positive("lambda", lambda_)))


def compute_case_bias_constant(
    case: AsymptoticCase, m: int, delta: float, coefficients: Sequence[float]
) -> float:
    """Return the constant `R` that the paper gives for `case`, with the errata corrected.

    `coefficients` are the Taylor coefficients of `f(x) = a0 + a1 x + a2 x^2 + ...`.
    """
    a0, a1, a2 = coefficients
    if a0 <= 0:
        raise OptionError(Option("case", case), " needs f(0) > 0. Leave it out.")

    def check_nonzero(name: str, value: float) -> None:
        if abs(value) < 1e-9 * a0:
            raise OptionError(Option("case", case), f" needs {name} to be non-zero. Leave it out.")

    match case:
        case "A":
            check_nonzero("f'(0)", a1)
            return m * delta**2 * (a1 / a0) ** 2
        case "B":
            check_nonzero("a1 or a2", abs(a1) + abs(a2))
            return _compute_case_b_constant(m * delta**2, a0, a1, a2)
        case "C":
            check_nonzero("a2", a2)
            return 32.0
        case "isotropic":
            check_nonzero("a2", a2)
            return (a2 * delta**2 / (a0 + a2 * delta**2 / 2)) ** 2 / m


def _compute_case_b_constant(spread: float, a0: float, a1: float, a2: float) -> float:
    """Return `R` for case B, where `spread = m delta^2` is the paper's `l`."""
    return spread * (a1**2 + 2 * a2**2 * spread) / (a0 + a2 * spread / 4) ** 2


def _solve_limit(log_lambda: float) -> Limit:
    """Return `x0` and `q`. The Wright omega function gives Lambert's `W(lambda)` from the log."""
    x0 = float(np.real(wrightomega(log_lambda)))
    return Limit(x0, (1 + x0 / 2) * math.exp(-x0))


def _classify_regime(log_lambda: float) -> str:
    """Return the value of `Asymptotics.regime`."""
    if log_lambda > math.log(_LARGE_LAMBDA):
        return "large"
    return "moderate" if log_lambda > math.log(_SMALL_LAMBDA) else "small"
