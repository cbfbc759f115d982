"""The corner, centered and isotropic models of many binary variables (Grund & Hall 1993)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args, override

import numpy as np

from catsmooth.arrays import Floats, Ints, log, log_sum_exp, split_range
from catsmooth.compute.space import Space
from catsmooth.compute.workers import Workers
from catsmooth.density.density import draw_indices_from_logs
from catsmooth.errors import Option, OptionError, check_choice, validate_integer, validate_positive
from catsmooth.seeds import Seed, create_generator
from catsmooth.theory.asymptotics import (
    MODEL_KIND_BY_CASE,
    AsymptoticCase,
    Asymptotics,
    compute_case_bias_constant,
)
from catsmooth.theory.binary_kernels import BinaryKernel, BinaryKernelName
from catsmooth.theory.hamming_distances import DistanceDistribution
from catsmooth.theory.hamming_weights import (
    LOG_2,
    compute_log_binomials,
    compute_log_difference,
    compute_log_energies,
    compute_sphere_quadrature,
)
from catsmooth.theory.losses import Fluctuation, build_zero_cell_error
from catsmooth.theory.representative import build_table_by_weight
from catsmooth.theory.spectra import BinaryOptimum, Spectrum
from catsmooth.theory.validation import LossName, to_float_array, validate_range

BinaryModelKind = Literal["corner", "centred", "isotropic"]
MAX_VARIABLES = 10_000
MAX_SAMPLED_VALUES = 2**30
_SAMPLE_BATCH_VALUES = 2**20
_TEST_ROW_COUNT = 200
_DERIVATIVE_STEP = 1e-5


@dataclass(frozen=True)
class SimulatedMean:
    """A Monte Carlo `mean` and its `standard_error`.

    >>> BinaryModel("centred", 17, (1, 1, 1)).kl_risk(40, 0.2, replications="all").standard_error
    0.0
    """

    mean: float
    standard_error: float


class BinaryModel(Spectrum):
    """A distribution of `m` binary variables in which a cell with `v` ones has weight `F(v)`.

    Args:
        kind: `"corner"` for `F = f(delta v)`, `"centred"` for `f(delta (v - m/2))`, or
            `"isotropic"` for the mean of `f(delta x'e)` over all directions `e`.
        m: The number of variables, up to 10,000.
        f: A non-negative function of one number, or the coefficients `(a0, a1, a2)` of a quadratic.
        delta: The scale of the argument of `f`.

    Attributes:
        log_by_ones: The log probability of each cell that has `v` ones, for `v = 0..m`.

    >>> model = BinaryModel("centred", 17, (1, 1, 1))
    >>> print(f"{model.optimum(40).theta:.3f}")
    0.329
    """

    def __init__(
        self,
        kind: BinaryModelKind,
        m: int,
        f: Callable[[float], float] | Sequence[float],
        *,
        delta: float = 1.0,
    ) -> None:
        check_choice("kind", kind, get_args(BinaryModelKind))
        self.kind, self.f = kind, f
        self.delta = validate_positive("delta", delta)
        self.m = validate_integer("m", m, maximum=MAX_VARIABLES)
        cell_weights = self._compute_cell_weights()
        if not cell_weights.any():
            raise OptionError("f is zero on every cell. Give a function that is positive on some.")
        # The unnormalized log probability that a row has `v` ones.
        self._log_class_weights = compute_log_binomials(self.m) + log(cell_weights)
        self.log_by_ones = log(cell_weights) - log_sum_exp(self._log_class_weights)
        # Weights that differ only by rounding error define the exactly uniform distribution.
        if np.ptp(cell_weights) <= 1e-14 * cell_weights.max():
            self.log_by_ones[:] = -self.m * LOG_2

    def __repr__(self) -> str:
        return f"BinaryModel({self.kind!r}, {self.m}, {self.f!r}, delta={self.delta:g})"

    @cached_property
    def log_energies(self) -> Floats:  # type: ignore[override]
        """`log E_j` for `j = 0..m`, computed on first use because it takes `O(m^2)` time."""
        return compute_log_energies(self.log_by_ones)

    def table(self) -> Floats:
        """Return the probabilities with one axis for each variable, for up to 22 variables.

        >>> BinaryModel("corner", 2, (1, 1)).table().round(3).tolist()
        [[0.125, 0.25], [0.25, 0.375]]
        """
        return build_table_by_weight(np.exp(self.log_by_ones))

    def sample(self, n: int, *, random_state: Seed = 0) -> Ints:
        """Return a random sample, as an `(n, m)` array of zeros and ones.

        >>> BinaryModel("centred", 17, (1, 1, 1)).sample(40).shape
        (40, 17)
        """
        n = validate_integer("n", n, 0, MAX_SAMPLED_VALUES // self.m)
        rng = create_generator(random_state)
        hamming_weights = draw_indices_from_logs(self._log_class_weights, n, rng)
        rows = np.empty((n, self.m), np.int8)
        for batch in split_range(n, _SAMPLE_BATCH_VALUES // self.m):
            rows[batch] = rng.permuted(np.arange(self.m) < hamming_weights[batch, None], axis=1)
        return rows

    def asymptotics(self, n: int, *, case: AsymptoticCase | None = None) -> Asymptotics:
        """Return lambda, `theta_0`, `q`, the regime and the approximate risk.

        Args:
            n: The sample size.
            case: The paper's case `"A"`, `"B"`, `"C"` or `"isotropic"`, from which to take the bias
                constant `R`. The default is the exact `R = 2^(m+2) sum j^2 E_j`, of which each of
                those cases is a limit.

        >>> print(f"{BinaryModel('centred', 17, (1, 1, 1)).asymptotics(2**20).theta:.4f}")
        0.0335
        """
        if case is None:
            log_squared_orders = 2 * np.log(np.arange(1, self.m + 1))
            log_r = log_sum_exp(self.log_energies[1:] + log_squared_orders) + (self.m + 2) * LOG_2
        else:
            coefficients = self._compute_taylor_coefficients(case)
            log_r = log(compute_case_bias_constant(case, self.m, self.delta, coefficients))
        if log_r == -math.inf:
            raise OptionError("This model is uniform, so it has no bias: theta=1/2 is best.")
        n = validate_integer("n", n, maximum=math.inf)
        return Asymptotics.from_bias_constant(self.m, n, float(log_r))

    @override
    def optimum(
        self,
        n: int,
        *,
        kernel: BinaryKernelName = "aitchison-aitken",
        loss: LossName = "squared-error",
    ) -> BinaryOptimum:
        """Return the global minimum of `risk`, or of `kl_risk` for the `"kullback-leibler"` loss.

        >>> best = BinaryModel("centred", 17, (1, 1, 1)).optimum(40, loss="kullback-leibler")
        >>> print(f"{best.theta:.3f} {best.risk:.3f}")
        0.329 0.417
        """
        check_choice("loss", loss, get_args(LossName))
        if loss == "squared-error":
            return super().optimum(n, kernel=kernel)
        binary_kernel = BinaryKernel.from_name(kernel, self.m)
        theta, min_risk = self._distance_distribution.minimize_kl_risk(binary_kernel, n)
        # The direct estimate has infinite risk, unless one cell has all the probability.
        ratio = 1.0 if self.log_by_ones.max() == 0 else 0.0
        return BinaryOptimum(theta, binary_kernel.to_bandwidth(theta), float(log(min_risk)), ratio)

    def fluctuation(
        self, n: int, theta: float, *, kernel: BinaryKernelName = "aitchison-aitken"
    ) -> Fluctuation:
        """Return the exact mean squares of Theorems 3.1 and 3.2, for up to 200 variables.

        >>> result = BinaryModel("centred", 17, (1, 1, 1)).fluctuation(40, 0.1)
        >>> print(f"{result.loss:.4f} {result.cross_validation:.4f}")
        0.0001 0.0042
        """
        binary_kernel, theta = BinaryKernel.from_name(kernel, self.m), _validate_theta(theta)
        risk = float(self.risk(n, theta, kernel=kernel).total)
        return self._distance_distribution.compute_fluctuation(binary_kernel, n, theta, risk)

    def log_weighted_risk(
        self, n: int, theta: float, *, kernel: BinaryKernelName = "aitchison-aitken"
    ) -> float:
        """Return the log of the exact `E sum (estimate - p)^2 / (2 p)`.

        >>> model = BinaryModel("centred", 17, (1, 1, 1))
        >>> print(f"{model.log_weighted_risk(40, 0.3):.3f}")
        -0.204
        """
        log_n = math.log(validate_integer("n", n, maximum=math.inf))
        theta, log_p = _validate_theta(theta), self.log_by_ones
        if np.isinf(log_p).any():
            raise build_zero_cell_error()
        binary_kernel = BinaryKernel.from_name(kernel, self.m)
        log_mean = binary_kernel.compute_log_moment(log_p, theta, power=1)
        log_second_moment = binary_kernel.compute_log_moment(log_p, theta, power=2)
        log_squared_mean = np.minimum(2 * log_mean, log_second_moment)
        log_variance = compute_log_difference(log_second_moment, log_squared_mean) - log_n
        log_errors = np.logaddexp(2 * compute_log_difference(log_mean, log_p), log_variance)
        return float(log_sum_exp(compute_log_binomials(self.m) + log_errors - log_p) - LOG_2)

    def kl_risk(
        self,
        n: int,
        theta: float,
        *,
        kernel: BinaryKernelName = "aitchison-aitken",
        replications: int | Literal["all"] = 100,
        random_state: Seed = 0,
    ) -> SimulatedMean:
        """Return the Kullback-Leibler risk `E sum p log(p / estimate)`.

        Each replication fits a sample of `n` rows and scores it on 200 independent test rows.
        `replications="all"` gives the exact mean over every sample, for up to 200 variables.

        >>> result = BinaryModel("centred", 17, (1, 1, 1)).kl_risk(40, 0.2, replications="all")
        >>> print(f"{result.mean:.3f}")
        0.745
        """
        binary_kernel, theta = BinaryKernel.from_name(kernel, self.m), _validate_theta(theta)
        if replications == "all":
            risk, _ = self._distance_distribution.compute_kl_risk(binary_kernel, n, theta)
            return SimulatedMean(risk, 0.0)
        n = validate_integer("n", n)
        losses = np.empty(validate_integer("replications", replications, 2))
        if theta == 0:
            return SimulatedMean(math.inf, 0.0)
        space = Space.from_nominal_sizes([2] * self.m)
        bandwidth = np.full(self.m, binary_kernel.to_bandwidth(theta))
        rng = create_generator(random_state)
        for index in range(len(losses)):
            training_rows = self.sample(n, random_state=rng)
            test_rows = self.sample(_TEST_ROW_COUNT, random_state=rng)
            estimate = binary_kernel.kernel.build_density(
                space, training_rows, np.ones(n), bandwidth
            )
            log_estimates = estimate.compute_log_probability(test_rows, Workers()).log
            losses[index] = np.mean(self.log_by_ones[test_rows.sum(axis=1)] - log_estimates)
        return SimulatedMean(float(losses.mean()), float(losses.std(ddof=1) / len(losses) ** 0.5))

    @cached_property
    def _distance_distribution(self) -> DistanceDistribution:
        return DistanceDistribution(self.log_by_ones)

    def _compute_cell_weights(self) -> Floats:
        """Return the unnormalized probabilities `F(v)` for `v = 0..m`."""
        v = np.arange(self.m + 1)
        if self.kind == "isotropic":
            nodes, quadrature_weights = compute_sphere_quadrature(self.m)
            return self._evaluate_f(self.delta * np.sqrt(v)[:, None] * nodes) @ quadrature_weights
        center = self.m / 2 if self.kind == "centred" else 0
        return self._evaluate_f(self.delta * (v - center))

    def _evaluate_f(self, x: Floats) -> Floats:
        """Return `f(x)`, or raise `OptionError` unless it is finite and non-negative."""
        remedy = "It must be finite and non-negative there: change f, or reduce delta."
        f = (
            np.vectorize(self.f, "d")
            if callable(self.f)
            else np.poly1d(self._validate_coefficients()[::-1])
        )
        try:
            with np.errstate(all="ignore"):
                values = f(x)
        except (ArithmeticError, ValueError) as error:
            raise OptionError(
                f"f fails between {x.min():g} and {x.max():g} ({error}). {remedy}"
            ) from error
        invalid_mask = ~(np.isfinite(values) & (values >= 0))
        if invalid_mask.any():
            raise OptionError(f"f({x[invalid_mask][0]:g}) is {values[invalid_mask][0]:g}. {remedy}")
        return values

    def _validate_coefficients(self) -> list[float]:
        """Return `[a0, a1, a2]` for an `f` that is given as up to three coefficients."""
        coefficients = to_float_array("f", self.f)
        if coefficients.ndim != 1 or not 1 <= len(coefficients) <= 3:
            raise OptionError(f"f is {self.f!r}. Give a function, or up to three coefficients.")
        return np.pad(coefficients, (0, 3 - len(coefficients))).tolist()

    def _compute_taylor_coefficients(self, case: AsymptoticCase) -> list[float]:
        """Return `[a0, a1, a2]` of `f` at 0, after checking that `case` applies to this model."""
        check_choice("case", case, MODEL_KIND_BY_CASE)
        if (case_kind := MODEL_KIND_BY_CASE[case]) != self.kind:
            raise OptionError(Option("case", case), f" is for the {case_kind} model. Leave it out.")
        if not callable(self.f):
            return self._validate_coefficients()
        if case != "A":
            raise OptionError(Option("case", case), " is for a quadratic. Give f as (a0, a1, a2).")
        # Case A uses only f(0) and f'(0).
        left, center, right = self._evaluate_f(_DERIVATIVE_STEP * np.array([-1, 0, 1])).tolist()
        return [center, (right - left) / (2 * _DERIVATIVE_STEP), 0]


def _validate_theta(theta: object) -> float:
    """Return `theta` as one float in [0, 1/2]."""
    value = validate_range("theta", theta, 0, 0.5)
    if value.ndim:
        raise OptionError(f"theta is {theta!r}. Give one number from 0 to 0.5.")
    return float(value)
