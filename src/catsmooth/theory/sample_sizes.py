"""The sample size that is needed to reach a target risk."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from catsmooth.density.kernel.selection.criteria import CriterionName
from catsmooth.errors import MAX_SIZE, LimitError, Option, OptionError, validate_positive
from catsmooth.seeds import Seed, create_generator
from catsmooth.theory.exact_risk import minimize_squared_risk
from catsmooth.theory.simulation import BandwidthRule, Simulation, TableEstimator, simulate
from catsmooth.theory.smoother import TableSmoother
from catsmooth.theory.validation import (
    AxisSelection,
    KernelOption,
    resolve_axis_names,
    validate_distribution,
)

ROUNDING_MARGIN = 1 - 1e-12
"""A factor that keeps rounding error from raising an exact integer size to the next integer."""
# The search stops at this multiple of the sample size that the direct estimate needs.
_MAX_SIZE_RATIO = 1000
_MAX_LOG_STEP = 2
_MIN_DECAY_EXPONENT = 0.01


@dataclass(frozen=True)
class SampleSize:
    """The numbers of observations that reduce the MSSE to a target.

    Attributes:
        raw: The exact size for the direct (unsmoothed) estimate.
        oracle: The exact size with the optimal fixed bandwidth, which depends on the true table.
        smoothed: The size with the bandwidth chosen from each sample. Use this one to plan a
            study. It is simulated, and is None for a model of many binary variables.

    >>> sample_size([0.5, 0.5], 0.01).raw
    50
    """

    raw: int
    oracle: int
    smoothed: int | None


def sample_size(
    p: ArrayLike,
    risk: float,
    *,
    bandwidth: BandwidthRule = "shared",
    kernel: KernelOption = "aitchison-aitken",
    ordered: AxisSelection = None,
    random_state: Seed = 0,
    criterion: CriterionName = "likelihood",
    estimator: TableEstimator | None = None,
    replications: int | Literal["all"] = 1000,
) -> SampleSize:
    """Return the sample size at which the MSSE falls to `risk`, with and without smoothing.

    The other arguments are those of `simulate`.

    >>> sample_size([0.45, 0.3, 0.25], 0.02, kernel="pseudo-bayes", replications="all")
    SampleSize(raw=33, oracle=3, smoothed=20)
    """
    table, target_risk = validate_distribution(p), validate_positive("risk", risk)
    ordered = resolve_axis_names(p, ordered)
    smoother, probabilities = TableSmoother(table.shape, kernel, ordered), table.ravel()
    # The direct estimate has the risk `total_variance / n`.
    total_variance = float(probabilities @ (1 - probabilities))
    max_direct_size = MAX_SIZE // _MAX_SIZE_RATIO
    if total_variance / target_risk > max_direct_size:
        raise LimitError(
            Option("risk", risk),
            f" takes more than {max_direct_size:,} observations, which is the limit. "
            "Give a larger risk.",
        )
    direct_size = max(1, math.ceil(total_variance / target_risk * ROUNDING_MARGIN))
    sharing = "each" if isinstance(bandwidth, str) and bandwidth == "each" else "shared"
    seed = int(create_generator(random_state).integers(2**63))

    def is_sufficient_for_oracle(n: int) -> bool:
        return minimize_squared_risk(smoother, probabilities, n, sharing).risk <= target_risk

    def simulate_risk(n: int) -> tuple[float, float]:
        if n > _MAX_SIZE_RATIO * direct_size:
            raise OptionError(
                "This method stays above ",
                Option("risk", risk),
                f" with {_MAX_SIZE_RATIO:,} times the observations that the direct estimate needs: "
                "its bias is too large. Smooth less.",
            )
        simulation = simulate(
            table,
            n,
            bandwidth=bandwidth,
            criterion=criterion,
            kernel=kernel,
            ordered=ordered,
            estimator=estimator,
            replications=replications,
            random_state=seed,
        )
        return _apply_control_variate(simulation, total_variance / n)

    oracle_size = min(find_min_size(is_sufficient_for_oracle, direct_size), direct_size)
    smoothed_size = _find_simulated_size(simulate_risk, target_risk, max(direct_size, 2))
    return SampleSize(direct_size, oracle_size, smoothed_size)


def find_min_size(is_sufficient: Callable[[int], bool], initial_size: int) -> int:
    """Return the smallest size that passes the monotonic `is_sufficient`, to ten digits."""
    max_size = initial_size
    while not is_sufficient(max_size):
        max_size *= 2
    # The exponent is bisected first, because the result may be hundreds of powers of two smaller.
    exponents = range(max_size.bit_length())
    power = 2 ** bisect_left(exponents, True, key=lambda exponent: is_sufficient(2**exponent))
    upper = min(power, max_size)
    sizes = range(power // 2 + 1, upper, max(1, power // 2 // 10**10))
    index = bisect_left(sizes, True, key=is_sufficient)
    return sizes[index] if index < len(sizes) else upper


def _apply_control_variate(simulation: Simulation, direct_risk: float) -> tuple[float, float]:
    """Return the simulated risk and its standard error, after regression on a control variate.

    The control variate is the SSE of the direct estimate, whose exact mean is `direct_risk`. It
    removes most of the Monte Carlo error.
    """
    errors, weights = simulation.errors, simulation.weights
    covariance = np.cov(errors, simulation.raw_errors, aweights=weights, ddof=0)
    slope = covariance[0, 1] / max(covariance[1, 1], 1e-300)
    variance = max(covariance[0, 0] - slope * covariance[0, 1], 0) / len(errors)
    standard_error = math.sqrt(variance) if simulation.standard_error else 0.0
    return float(simulation.risk - slope * (simulation.raw_risk - direct_risk)), standard_error


def _find_simulated_size(
    simulate_risk: Callable[[int], tuple[float, float]], target_risk: float, initial_size: int
) -> int:
    """Return the sample size at which a simulated risk falls to `target_risk`.

    `simulate_risk(n)` returns a risk and its standard error. The risk is close to a power of `n`,
    so this takes safeguarded secant steps on the log-log scale. Unlike SciPy's root finders, it
    visits only integers, and it stops once the risk is within half a standard error of the target.
    """
    low, high = 1, math.inf
    n, decay_exponent = initial_size, 1.0
    previous: tuple[int, float] | None = None
    while high - low > max(1, low // 1000):
        risk, standard_error = simulate_risk(n)
        if abs(risk - target_risk) < standard_error / 2:
            return n
        low, high = (low, n) if risk <= target_risk else (n, high)
        log_ratio = math.log(max(risk / target_risk, 1e-9))
        if previous is not None:
            previous_n, previous_log_ratio = previous
            secant_slope = (previous_log_ratio - log_ratio) / math.log(n / previous_n)
            decay_exponent = max(secant_slope, _MIN_DECAY_EXPONENT)
        previous = n, log_ratio
        proposal = n * math.exp(np.clip(log_ratio / decay_exponent, -_MAX_LOG_STEP, _MAX_LOG_STEP))
        if not low <= proposal <= high:
            proposal = math.sqrt(low * high)
        n = int(min(max(math.ceil(proposal), low + 1), high - 1))
    return int(high)
