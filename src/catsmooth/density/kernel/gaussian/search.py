"""Cross-validated bandwidths for mixed data, by SciPy's L-BFGS-B.

The search starts from the normal reference rule. This module supplies the coordinates and the
scaling that make the criteria well conditioned.
"""

import math
from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import minimize

from catsmooth.arrays import Floats, sum_by_index
from catsmooth.compute.workers import Workers
from catsmooth.density.kernel.gaussian.criteria import MixedCriterion
from catsmooth.density.kernel.gaussian.sample import MixedSample
from catsmooth.density.kernel.selection.bandwidth import require_two_observations
from catsmooth.density.kernel.selection.smoothing_fraction import convert_to_log_bandwidth


@dataclass(frozen=True)
class MixedSearchSettings:
    """Settings of the search, tuned for the fewest evaluations that reach the best known minimum.

    The tuning data were simulated samples of 500 rows, and 380 rows of each of six public
    regression data sets.

    Attributes:
        starts: Pairs of a multiple of the reference `h` and a categorical smoothing fraction.
        extra_start_operations: The budget for starts after the first. Each is charged the operation
            count of one evaluation.
        float32_min_operations: Above this operation count, kernel weights are computed in float32.
        fraction_power: A categorical coordinate is the smoothing fraction to this power.
        value_tolerance: L-BFGS-B's `ftol` in float32. It is tighter in float64.
        gradient_tolerance: L-BFGS-B's `gtol` in float32. It is tighter in float64.
    """

    starts: tuple[tuple[float, float], ...] = ((1, 0.3), (3, 0.9), (3, 0.05), (0.4, 0.1))
    extra_start_operations: float = 4e7
    float32_min_operations: float = 4e6
    fraction_power: float = 0.67
    value_tolerance: float = 1e-7
    gradient_tolerance: float = 1e-4


TUNING = MixedSearchSettings()
MIXED_SELECTORS = ("each", "shared")
MIN_CATEGORICAL_BANDWIDTH = 1e-10
# The normal reference rule for `d` numeric variables is h = 1.06 * scale * n^(-1 / (4 + d)).
_NORMAL_REFERENCE_FACTOR = 1.06


@dataclass(frozen=True)
class BandwidthLimits:
    """The search range of each numeric variable's `h`.

    Attributes:
        transition: The `h` above which the criterion is closer to linear in `1 / h^2` than in log
            h.
    """

    lower: Floats
    upper: Floats
    transition: Floats

    @classmethod
    def from_density_sample(cls, sample: MixedSample) -> BandwidthLimits:
        """Return the limits for a density or a response.

        With ties, the criteria decrease without bound as `h` goes to 0. At the lower limit, the
        kernel's peak times the smallest difference between values is 1.
        """
        return cls(0.4 * sample.resolutions, 2 * sample.ranges, 10 * sample.ranges)

    @classmethod
    def from_feature_sample(cls, sample: MixedSample) -> BandwidthLimits:
        """Return limits from an `h` that separates all values to one that removes the feature."""
        return cls(0.1 * sample.resolutions, 1e4 * sample.ranges, sample.robust_scales)


class _Coordinates:
    """Search coordinates in which the criteria are nearly quadratic.

    A numeric variable's coordinate is `log(1 + (transition / h)^2) / 2`. A categorical variable's
    is a power of its smoothing fraction. If `is_shared`, there is one coordinate for `h` over the
    standard deviation, and one for `w`.
    """

    def __init__(
        self, sample: MixedSample, limits: BandwidthLimits, is_shared: bool, fraction_power: float
    ) -> None:
        self.fraction_power = fraction_power
        categorical_space = sample.categorical_space
        numeric_count = len(sample.numeric)
        self.level_counts = categorical_space.effective_level_counts.astype(np.float64)
        self.coordinate_index = np.argsort(sample.numeric + sample.categorical)
        self.log_units = np.zeros(len(self.coordinate_index))
        self.is_shared, self.deviations = is_shared, sample.standard_deviations
        if is_shared:
            self.coordinate_index = np.where(
                self.coordinate_index < numeric_count, 0, min(numeric_count, 1)
            )
            if len(self.level_counts):
                self.level_counts = self.level_counts.mean(keepdims=True)
            self.log_units[sample.numeric] = np.log(sample.standard_deviations)
        self.log_transition = np.log(self._pool_bandwidths(limits.transition))
        self.bounds = np.column_stack(
            [
                self.encode_point(limits.upper, MIN_CATEGORICAL_BANDWIDTH),
                self.encode_point(np.minimum(limits.lower, limits.upper), 1.0),
            ]
        )

    def _pool_bandwidths(self, bandwidths: Floats) -> Floats:
        """Return `bandwidths`, or if shared, their largest ratio to the standard deviation."""
        if self.is_shared and len(bandwidths):
            return (bandwidths / self.deviations).max(keepdims=True)
        return bandwidths

    def encode_point(self, bandwidths: Floats, fraction: float) -> Floats:
        """Return the coordinates of numeric `bandwidths` and one categorical `fraction`."""
        log_h = np.log(self._pool_bandwidths(bandwidths))
        numeric_coordinates = np.logaddexp(0, 2 * (self.log_transition - log_h)) / 2
        categorical_coordinates = np.full(len(self.level_counts), fraction**self.fraction_power)
        return np.concatenate([numeric_coordinates, categorical_coordinates])

    def decode_point(self, point: Floats) -> tuple[Floats, Floats]:
        """Return each variable's log bandwidth, and its derivative in the variable's coordinate."""
        numeric_coordinates = point[: len(self.log_transition)]
        categorical_coordinates = point[len(self.log_transition) :]
        # Invert c = log(1 + (transition / h)^2) / 2. Then d log h / d c = -1 / saturation.
        saturation = -np.expm1(-2 * numeric_coordinates)
        fraction = categorical_coordinates ** (1 / self.fraction_power)
        log_w, denominator = convert_to_log_bandwidth(fraction, self.level_counts)
        log_h = self.log_transition - numeric_coordinates - np.log(saturation) / 2
        logs = np.concatenate([log_h, log_w])
        log_w_derivative = self.level_counts / (
            denominator * categorical_coordinates * self.fraction_power
        )
        jacobian = np.concatenate([-1 / saturation, log_w_derivative])
        return logs[self.coordinate_index] + self.log_units, jacobian[self.coordinate_index]


class _Objective:
    """A criterion as a function of the coordinates, scaled so that tolerances suit any data.

    A log-likelihood has its first value subtracted. A squared error is divided by the magnitude of
    its first value and passed through `asinh`, which keeps the minimizer and avoids overflow.
    """

    def __init__(
        self,
        criterion: MixedCriterion,
        coordinates: _Coordinates,
        workers: Workers,
        use_float32: bool,
    ) -> None:
        self.criterion = criterion
        self.coordinates = coordinates
        self.workers = workers
        self.use_float32 = use_float32
        self.evaluation_count, self.log_reference = 0, 0.0

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        self.evaluation_count += 1
        self.workers.progress.start_stage(f"Choosing bandwidths, step {self.evaluation_count}")
        log_bandwidth, jacobian = self.coordinates.decode_point(point)
        dtype = np.float32 if self.use_float32 else np.float64
        result = self.criterion.evaluate(log_bandwidth, self.workers, dtype)
        assert result.gradient is not None
        value = result.value.item()
        log_scale = float(np.squeeze(result.log_scale))
        derivative = sum_by_index(self.coordinates.coordinate_index, result.gradient[0] * jacobian)
        if self.evaluation_count == 1:
            is_log = self.criterion.is_logarithmic
            self.log_reference = value if is_log else math.log(abs(value) or 1) + log_scale
        if self.criterion.is_logarithmic:
            return value - self.log_reference, derivative
        factor = math.exp(min(log_scale - self.log_reference, 300))
        return math.asinh(value * factor), derivative * factor / math.hypot(1, value * factor)


def floor_bandwidths(bandwidth: Floats, sample: MixedSample) -> Floats:
    """Return `bandwidth` with each `w` positive, so that an unobserved level has neighbors."""
    minimums = np.zeros(len(bandwidth))
    minimums[sample.categorical] = MIN_CATEGORICAL_BANDWIDTH
    return np.maximum(bandwidth, minimums)


def select_mixed_bandwidth(
    criterion: MixedCriterion,
    limits: BandwidthLimits,
    rule: str,
    workers: Workers,
    settings: MixedSearchSettings = TUNING,
) -> Floats:
    """Return the bandwidths at the best local minimum. `rule` is one of `MIXED_SELECTORS`."""
    sample = criterion.sample
    require_two_observations(sample.sample_size)
    coordinates = _Coordinates(
        sample, limits, is_shared=rule == "shared", fraction_power=settings.fraction_power
    )
    use_float32 = criterion.operation_count > settings.float32_min_operations
    objective = _Objective(criterion, coordinates, workers, use_float32)
    exponent = -1 / (4 + len(sample.numeric))
    reference = _NORMAL_REFERENCE_FACTOR * criterion.reference_scales * sample.sample_size**exponent
    extra_start_count = int(settings.extra_start_operations // criterion.operation_count)
    starts = settings.starts[: 1 + extra_start_count]
    precision = 1 if use_float32 else 1e-4
    options = {
        "ftol": settings.value_tolerance * precision,
        "gtol": settings.gradient_tolerance * precision**0.5,
        "maxiter": 200,
        "maxcor": 30,
        "maxls": 8,
    }
    minima = [
        minimize(
            objective,
            coordinates.encode_point(multiple * reference, fraction).clip(*coordinates.bounds.T),
            jac=True,
            method="L-BFGS-B",
            bounds=coordinates.bounds,
            options=options,
        )
        for multiple, fraction in starts
    ]
    best = min(minima, key=lambda result: result.fun)
    bandwidth = np.exp(coordinates.decode_point(best.x)[0])
    bandwidth[sample.categorical] = np.minimum(bandwidth[sample.categorical], 1)
    return bandwidth
