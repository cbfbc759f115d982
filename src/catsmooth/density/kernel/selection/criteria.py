"""The three leave-one-out criteria, transformed into objectives for the optimizers."""

import math
from typing import Literal, NamedTuple

import numpy as np

from catsmooth.arrays import Floats, log
from catsmooth.compute.algorithm import Algorithm
from catsmooth.compute.leave_one_out import CriterionValue, SquaredErrorName
from catsmooth.compute.space import Space

CriterionName = Literal["likelihood", "least-squares", "prediction-error"]
SQUARED_ERROR_NAMES: dict[str, SquaredErrorName | None] = {
    "likelihood": None,
    "least-squares": "least_squares",
    "prediction-error": "prediction_error",
}
# A likelihood criterion above this comes from `LOG_ZERO`, and represents infinity.
INFINITY_THRESHOLD = 1e10
# Objectives that differ by less than this relative amount are equal up to rounding error.
ROUNDING_TOLERANCE = 4e-15


class ScaledFloat(NamedTuple):
    """The number `factor * exp(log_scale)`. High-dimensional squared errors underflow a float."""

    factor: float
    log_scale: float = 0.0

    def __float__(self) -> float:
        return float(self.factor) * math.exp(self.log_scale)

    def __str__(self) -> str:
        if not self.factor or self.log_scale > -600:
            return f"{float(self):.6g}"
        exponent, digits = divmod(math.log10(abs(self.factor)) + self.log_scale / math.log(10), 1)
        return f"{math.copysign(10**digits, self.factor):.6g}e{int(exponent)}"


class Criterion:
    """A named criterion, with the algorithm that evaluates it.

    Optimizers work on `x = w ** unit`, where `unit` is the smallest positive distance, so that the
    scale of a user's distances does not matter. For a squared error the objective is
    `asinh(t * value)`, which has the same minimizer and neither overflows nor underflows for any
    cell count `t`.
    """

    def __init__(self, name: str, algorithm: Algorithm, space: Space) -> None:
        self.name, self.algorithm, self.space = name, algorithm, space
        self.squared_error_name = SQUARED_ERROR_NAMES[name]
        self.distance_units = np.ones(len(space.sizes))
        self.max_distance = float(max(*space.ordinal_level_counts, 1))
        for variable, matrix in space.custom_distances.items():
            self.distance_units[variable] = (
                matrix[matrix > 0].min(initial=max(float(matrix.max()), 1e-300)) or 1
            )
        for matrix in space.custom_distances.values():
            self.max_distance = max(self.max_distance, matrix.max() / self.distance_units.min())

    def evaluate(
        self, log_w: Floats, with_gradient: bool, form: SquaredErrorName | None = None
    ) -> CriterionValue:
        """Return the untransformed criterion at log bandwidths `(B, m)`, or shared ones `(B, 1)`.

        `form` selects a squared error in place of this criterion.
        """
        is_shared = log_w.shape[1] < self.algorithm.parameter_count
        if is_shared:
            log_w = log_w.repeat(self.algorithm.parameter_count, axis=1)
        form = form or self.squared_error_name
        with np.errstate(all="ignore"):
            if form is None:
                result = self.algorithm.evaluate_likelihood(log_w, with_gradient)
            else:
                result = self.algorithm.evaluate_squared_error(log_w, form, with_gradient)
            if is_shared and result.gradient is not None:
                result = result._replace(gradient=result.gradient.sum(axis=1, keepdims=True))
        return result

    def get_distance_units(self, parameter_count: int) -> Floats:
        """Return the exponent in `x = w ** unit` for each of `parameter_count` bandwidths."""
        return (
            self.distance_units if parameter_count > 1 else self.distance_units.min(keepdims=True)
        )

    def evaluate_objective(
        self, log_x: Floats, with_gradient: bool = True
    ) -> tuple[Floats, Floats]:
        """Return the objective `(B,)` and its gradient in log x (maybe 0 unless requested)."""
        unit = self.get_distance_units(log_x.shape[1]).astype(log_x.dtype)
        value, derivative, log_scale = self.evaluate(log_x / unit, with_gradient)
        derivative = np.zeros(log_x.shape) if derivative is None else derivative / unit
        if self.squared_error_name is None:
            return np.where(value < INFINITY_THRESHOLD, value, np.inf), derivative
        log_scale = log_scale + self.space.log_cell_count
        # asinh(y) = sign(y) log(|y| + sqrt(1 + y^2)), computed from log |y|.
        log_magnitude = log(np.abs(value)) + log_scale
        log_hypotenuse = np.logaddexp(0, 2 * log_magnitude) / 2
        asinh = np.sign(value) * np.logaddexp(log_magnitude, log_hypotenuse)
        return asinh, derivative * np.exp(np.minimum(log_scale - log_hypotenuse, 600))[:, None]

    def convert_to_criterion(self, objective: float) -> ScaledFloat:
        """Return the value of the criterion that corresponds to `objective`."""
        if self.squared_error_name is None:
            return ScaledFloat(objective)
        magnitude = abs(objective)
        value = ScaledFloat(
            math.copysign(-math.expm1(-2 * magnitude) / 2, objective),
            magnitude - self.space.log_cell_count,
        )
        return (
            ScaledFloat(1 + float(value))
            if self.squared_error_name == "prediction_error"
            else value
        )
