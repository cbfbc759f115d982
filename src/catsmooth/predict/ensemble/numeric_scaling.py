"""Robust scaling of the numeric features for the kernel, the trees and the ridge GLM."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from catsmooth.arrays import Floats
from catsmooth.io.model_files.archive import StateDict, check_invariant, get_validated_array
from catsmooth.predict.tuning import TUNING

_KNOT_COUNT = 17
# The interdecile range of a normal distribution, in standard deviations.
_NORMAL_INTERDECILE_RANGE = 2.56
# For each field of `NumericScaler` in order, its key in a model file and its shape per column.
_SAVED_SHAPES = {
    "median": (),
    "width": (),
    "warped": (2,),
    "linear": (2,),
    "limits": (2,),
    "knots": (_KNOT_COUNT,),
}


class NumericScaler(NamedTuple):
    """The transforms of the numeric columns. The last axis of each array indexes the columns.

    A value `x` is first centered and scaled to `t = (x - median) / width`. Its coordinate is
    `asinh(t)`, standardized. That is linear in the bulk and logarithmic in the tails, so that no
    outlier determines a bandwidth. A missing value (NaN) maps to the mean, 0.

    Attributes:
        width: Twice a standard deviation that is estimated from the interdecile range.
        asinh_moments, linear_moments: The mean and the divisor that standardize `asinh(t)` and `t`.
        limits: The lower and upper bounds to which `t` is clipped in the linear term.
        knots: Evenly spaced quantiles of the coordinate.
    """

    median: Floats
    width: Floats
    asinh_moments: Floats
    linear_moments: Floats
    limits: Floats
    knots: Floats

    @classmethod
    def fit(cls, values: Floats) -> NumericScaler:
        """Return the scaler for `values`, `(rows, columns)`, which may contain NaN."""
        column_count = values.shape[1]
        scaler = cls(*(np.ones((*shape, column_count)) for shape in _SAVED_SHAPES.values()))
        for column_index, column in enumerate(values.T):
            sorted_values = np.sort(column[~np.isnan(column)])
            if len(sorted_values):
                for field, value in zip(scaler, _fit_column(sorted_values), strict=True):
                    field[..., column_index] = value
        return scaler

    def compute_coordinates(self, values: Floats) -> Floats:
        """Return the standardized `asinh(t)`."""
        scaled_values = _center_and_scale(values, self.median, self.width)
        return _standardize(np.arcsinh(scaled_values), self.asinh_moments)

    def compute_linear_terms(self, values: Floats) -> Floats:
        """Return the standardized `t`, with which the ridge GLM can fit a straight line."""
        scaled_values = _center_and_scale(values, self.median, self.width)
        return _standardize(scaled_values.clip(*self.limits), self.linear_moments)

    def build_position_tables(self) -> list[tuple[Floats, Floats]]:
        """Return each column's distinct knots, and their positions in `[0, 1]`.

        A knot's position is the mean of its quantile level and its fraction of the range.
        """
        tables, quantile_levels = [], np.linspace(0, 1, _KNOT_COUNT)
        for knots in self.knots.T:
            distinct_knots, knot_index = np.unique(knots, return_inverse=True)
            mean_levels = np.bincount(knot_index, quantile_levels) / np.bincount(knot_index)
            range_fractions = (distinct_knots - knots[0]) / (np.ptp(knots) or 1)
            tables.append((distinct_knots, (mean_levels + range_fractions) / 2))
        return tables

    def to_dict(self) -> StateDict:
        """Return the `scales` field of a model file."""
        return dict(zip(_SAVED_SHAPES, self, strict=True))

    @classmethod
    def from_dict(cls, record: StateDict, column_count: int) -> NumericScaler:
        """Return the validated scaler that `to_dict` saved."""
        scaler = cls(
            *(
                get_validated_array(record, key, *shape, column_count)
                for key, shape in _SAVED_SHAPES.items()
            )
        )
        divisors = np.array([scaler.width, scaler.asinh_moments[1], scaler.linear_moments[1]])
        check_invariant((divisors > 0).all(), "scales")
        return scaler


def _fit_column(sorted_values: Floats) -> tuple[ArrayLike, ...]:
    """Return the fields of `NumericScaler` for one column without NaN."""
    value_count = len(sorted_values)
    low, median, high = sorted_values[(np.array([0.1, 0.5, 0.9]) * value_count).astype(np.intp)]
    # If nearly all values are equal, the width comes from the remaining ones.
    distances = np.abs(sorted_values[sorted_values != median] - median)
    fallback_std = np.median(distances) if len(distances) else 1.0
    width = 2 * ((high - low) / _NORMAL_INTERDECILE_RANGE or fallback_std)
    scaled_values = _center_and_scale(sorted_values, median, width)
    asinh_values = np.arcsinh(scaled_values)
    asinh_moments, linear_moments = (
        np.array([values.mean(), (values.std() or 1) / TUNING.numeric_std])
        for values in (asinh_values, scaled_values)
    )
    value_range = np.ptp(scaled_values)
    limits = scaled_values[0] - value_range, scaled_values[-1] + value_range
    knots = asinh_values[np.linspace(0, value_count - 1, _KNOT_COUNT).astype(np.intp)]
    return median, width, asinh_moments, linear_moments, limits, _standardize(knots, asinh_moments)


def _center_and_scale(values: Floats, median: Floats | float, width: Floats | float) -> Floats:
    with np.errstate(over="ignore"):
        return ((values - median) / width).clip(-1e100, 1e100)


def _standardize(values: Floats, moments: Floats) -> Floats:
    return np.where(np.isnan(values), 0, (values - moments[0]) / moments[1])
