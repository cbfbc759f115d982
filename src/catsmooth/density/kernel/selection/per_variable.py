"""The search for one bandwidth per variable, over the variables' smoothing fractions.

SciPy's L-BFGS-B does the search, except on very small problems, which use `newton.py`.
"""

from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import minimize

from catsmooth.arrays import Floats
from catsmooth.compute.factors import LOG_ZERO
from catsmooth.compute.progress import Progress
from catsmooth.density.kernel.selection.criteria import ROUNDING_TOLERANCE, Criterion
from catsmooth.density.kernel.selection.newton import minimize_by_newton
from catsmooth.density.kernel.selection.smoothing_fraction import convert_to_log_bandwidth


@dataclass(frozen=True)
class PerVariableSearchSettings:
    """Settings of the search, tuned for the shortest running time.

    The tuning data were latent-class samples of 40 to 20,000 rows, under the likelihood and
    least-squares criteria.

    Attributes:
        newton_max_operations: Newton's method is used if a gradient and a Hessian take fewer
            operations than this.
        extra_start_operations: The budget for one Newton step of all extra starts together.
        float32_min_operations: Above this operation count, the search starts in float32.
        float32_resolution: The smallest relative change in the objective that float32 resolves.
        initial_fractions: The candidates for the first start, each common to all variables.
        extra_fractions: The extra starts of Newton's method.
        power: L-BFGS-B works on `fraction ** (1 / power)`. Of 1, 1.5 and 2, this value took the
            fewest steps.
    """

    newton_max_operations: float = 5e7
    extra_start_operations: float = 2e6
    float32_min_operations: float = 2e8
    float32_resolution: float = 2e-6
    initial_fractions: tuple[float, ...] = (0.97, 0.7, 0.4, 0.15, 0.02)
    extra_fractions: tuple[float, ...] = (0.85, 0.05, 0.4, 0.98)
    power: float = 1.5


TUNING = PerVariableSearchSettings()
_BOUND_TOLERANCE = 1e-6


class _PerVariableSearch:
    """A criterion as a function of the smoothing fractions.

    `scale` is the order of magnitude of the optimal fractions.
    """

    def __init__(
        self,
        criterion: Criterion,
        sample_size: float,
        progress: Progress,
        settings: PerVariableSearchSettings,
    ) -> None:
        self.criterion, self.progress, self.settings = criterion, progress, settings
        self.evaluation_count = 0
        space = criterion.space
        self.sizes = np.array(space.sizes, np.float64)
        self.level_counts = space.effective_level_counts.astype(np.float64)
        # Once the cells have large counts, optimal bandwidths are of order 1 / n.
        self.scale = min(1.0, 10 * min(space.cell_count, sample_size) / sample_size)
        self.min_fraction = 1e-9 * min(self.scale, 1000 / sample_size)

    def compute_values(self, fractions: Floats, dtype: type = np.float64) -> Floats:
        """Return the objective at each row of `fractions` `(B, m)`."""
        log_x: Floats = convert_to_log_bandwidth(fractions, self.level_counts)[0].astype(dtype)
        is_one_batch = (
            self.criterion.algorithm.operation_count * len(log_x)
            < 10 * self.settings.newton_max_operations
        )
        batches = [log_x] if is_one_batch else log_x[:, None]
        return np.concatenate(
            [self.criterion.evaluate_objective(batch, False)[0] for batch in batches]
        )

    def evaluate_fractions(
        self, fractions: Floats, dtype: type = np.float64
    ) -> tuple[Floats, Floats]:
        """Return the objective at `fractions` `(B, m)`, and its gradient in them."""
        log_x, denominator = convert_to_log_bandwidth(fractions, self.level_counts)
        value, gradient = self.criterion.evaluate_objective(log_x.astype(dtype, copy=False))
        jacobian = self.level_counts / (fractions * denominator)  # d log x / d fraction
        return value, np.where(np.isfinite(gradient), gradient, 0) * jacobian

    def run_quasi_newton(self, start: Floats, use_float32: bool) -> tuple[Floats, float]:
        """Return the fractions and the objective at the minimum that L-BFGS-B reaches.

        If `use_float32`, evaluations switch to float64 once float32 cannot resolve the progress.
        """
        power = self.settings.power
        # `unit` scales the coordinates, and so sets the length of the first step.
        unit = 0.1 * (start.mean() * self.scale) ** (0.5 / power)
        dtype: type = np.float32 if use_float32 else np.float64
        offset, previous_value = 0.0, np.inf

        def to_fractions(point: Floats) -> Floats:
            return np.minimum(point * unit, 1) ** power

        def evaluate_point(point: Floats) -> tuple[float, Floats]:
            nonlocal dtype, offset, previous_value
            self.evaluation_count += 1
            self.progress.start_stage(f"Choosing bandwidths, step {self.evaluation_count}")
            fractions = to_fractions(point)[None]
            [value], [gradient] = self.evaluate_fractions(fractions, dtype)
            resolution = self.settings.float32_resolution * max(abs(value), 1)
            if dtype is np.float32 and abs(previous_value - value) < resolution:
                dtype, float32_value = np.float64, value
                [value], [gradient] = self.evaluate_fractions(fractions, dtype)
                # The offset keeps the objective continuous, so that L-BFGS-B's curvature estimate
                # stays valid.
                offset = float32_value - value
            previous_value = value
            return min(float(value), 1e6) + offset, gradient * power * fractions[0] / point

        lower_bound = self.min_fraction ** (1 / power) / unit
        tolerance = (1e-10 if use_float32 else 1e-12) * self.scale**2
        result = minimize(
            evaluate_point,
            start ** (1 / power) / unit,
            jac=True,
            method="L-BFGS-B",
            bounds=np.tile([lower_bound, 1 / unit], (len(start), 1)),
            options={"ftol": tolerance, "gtol": 0, "maxiter": 500, "maxcor": 30, "maxls": 12},
        )
        if dtype is np.float32:
            return self.run_quasi_newton(to_fractions(result.x), use_float32=False)
        return to_fractions(result.x), float(result.fun - offset)


def minimize_per_variable(
    criterion: Criterion,
    sample_size: float,
    progress: Progress,
    settings: PerVariableSearchSettings = TUNING,
) -> tuple[Floats, float]:
    """Return the optimal `log x` `(m,)` of `criterion`, and the objective there."""
    search = _PerVariableSearch(criterion, sample_size, progress, settings)
    variable_count = len(search.sizes)
    operation_count = criterion.algorithm.operation_count
    use_float32 = (
        criterion.algorithm.supports_float32 and operation_count > settings.float32_min_operations
    )
    # Each start gives all variables one fraction, so the result is invariant to column order.
    fractions = np.append(settings.initial_fractions, 0.003 * search.scale)
    if criterion.max_distance > 30:
        fractions = np.append(fractions, [0.999, 0.9999])
    starts = fractions[:, None].repeat(variable_count, axis=1)
    start_values = search.compute_values(starts, np.float32 if use_float32 else np.float64)
    start = starts[start_values.argmin()]
    if operation_count * (variable_count + 1) < settings.newton_max_operations:
        extra_count = int(
            settings.extra_start_operations // (operation_count * (variable_count + 1))
        )
        extra_fractions = np.array(settings.extra_fractions)[:extra_count]
        starts = np.vstack([start, extra_fractions[:, None].repeat(variable_count, axis=1)])
        best, value = minimize_by_newton(
            search.evaluate_fractions, starts, search.scale, 1e-12 * search.scale**2
        )
    else:
        best, value = search.run_quasi_newton(start, use_float32)
    return _snap_to_bounds(search, best, value)


def _snap_to_bounds(
    search: _PerVariableSearch, fractions: Floats, value: float
) -> tuple[Floats, float]:
    """Return `log x` and the objective, with bandwidths near 0 or 1 rounded if no worse."""
    log_x = np.minimum(convert_to_log_bandwidth(fractions, search.level_counts)[0], 0)
    snapped_to_one = np.where((fractions > 1 - _BOUND_TOLERANCE) | (search.sizes == 1), 0, log_x)
    snapped_to_both = np.where(
        (fractions < _BOUND_TOLERANCE * search.scale) & (snapped_to_one < 0),
        LOG_ZERO,
        snapped_to_one,
    )
    for trial in (snapped_to_both, snapped_to_one):
        if np.array_equal(trial, log_x):
            break
        trial_value = float(
            search.criterion.evaluate_objective(trial[None], with_gradient=False)[0][0]
        )
        if trial_value <= value + ROUNDING_TOLERANCE * abs(value):
            return trial, trial_value
    return log_x, value
