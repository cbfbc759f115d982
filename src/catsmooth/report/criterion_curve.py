"""The leave-one-out criterion as a function of the bandwidth, around the fitted bandwidths.

The curve follows the path `w ** t` through the vector of fitted bandwidths `w`, so that all
bandwidths increase or decrease together and stay in [0, 1].
"""

import math
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.compute.workers import Workers
from catsmooth.density.kernel.selection.criteria import ScaledFloat
from catsmooth.density.model import BandwidthModel

# A bandwidth within this distance of 0 or 1 is on the boundary, where powers do not change it.
_BOUNDARY_TOLERANCE = 1e-9
# The number of points is the operation budget over the cost of one point, clipped to this range.
_POINT_COUNT_RANGE = 4, 24
_OPERATION_BUDGET = 4e8
# The cost of smoothing a dense table, per cell and variable, in comparisons of two values.
_OPERATIONS_PER_CELL = 30
# The grid is uniform in log odds. These bound its half-width, and the odds at its center.
_MAX_LOG_ODDS_RADIUS = 2.5
_MAX_CENTER_ODDS = 4.0
# A criterion below `10 ** _MIN_UNSCALED_EXPONENT` is drawn in units of a power of ten.
_MIN_UNSCALED_EXPONENT = -3
_MAX_LOG_VALUE = 50


class CriterionCurve(NamedTuple):
    """The points of the criterion curve, in order of increasing bandwidth.

    Attributes:
        bandwidths: The common bandwidth at each point, or else the median of those inside (0, 1).
        values: The criterion at each point, in units of `10 ** exponent`.
        exponent: The power of ten by which `values` and `fitted_value` are scaled.
        fitted_bandwidth: The position of the fitted model on the curve, or NaN if it is not on it.
        fitted_value: The criterion of the fitted model.
        is_shared: Whether all variables have the same bandwidth along the curve.
    """

    bandwidths: Floats
    values: Floats
    exponent: int
    fitted_bandwidth: float
    fitted_value: float
    is_shared: bool


def compute_criterion_curve(model: BandwidthModel, workers: Workers) -> CriterionCurve:
    """Return the criterion of `model` on a grid of bandwidths around the fitted ones."""
    bandwidths = model.relative_bandwidth
    point_count = _choose_point_count(model)
    is_shared = not np.ptp(bandwidths)
    interior_mask = (bandwidths > _BOUNDARY_TOLERANCE) & (bandwidths < 1 - _BOUNDARY_TOLERANCE)
    if interior_mask.any():
        fitted_bandwidth = float(np.median(bandwidths[interior_mask]))
        grid = _build_log_odds_grid(fitted_bandwidth, int(interior_mask.sum()), point_count)
        powers = np.log(grid) / math.log(fitted_bandwidth)
        # Evaluate the fit (power 1) in the same call, because a large fit subsamples its rows.
        *values, fitted_value = model.compute_criterion_curve(np.append(powers, 1), workers)
    else:
        # Powers leave 0 and 1 unchanged, so vary one common bandwidth through 0.5 instead.
        fitted_bandwidth = float(bandwidths[0]) if is_shared else math.nan
        is_shared = True
        grid = np.linspace(0, 1, point_count + 2)[1:-1] ** (1 if bandwidths.any() else 2)
        reference_model = model.with_bandwidth(np.full(len(bandwidths), 0.5))
        values = reference_model.compute_criterion_curve(np.log(grid) / math.log(0.5), workers)
        fitted_value = model.compute_criterion(workers)
    if not math.isnan(fitted_bandwidth):
        grid = np.append(grid, fitted_bandwidth)
        values = [*values, fitted_value]

    exponent = _choose_exponent(fitted_value)
    scaled_values = np.array([_scale_value(value, exponent) for value in values])
    order = grid.argsort()
    return CriterionCurve(
        grid[order],
        scaled_values[order],
        exponent,
        fitted_bandwidth,
        _scale_value(fitted_value, exponent),
        is_shared,
    )


def _choose_point_count(model: BandwidthModel) -> int:
    """Return the number of grid points that the operation budget allows."""
    observations = model.observations
    pair_count = len(observations.counts) ** 2
    table_cost = _OPERATIONS_PER_CELL * observations.schema.cell_count
    operation_count = min(pair_count, table_cost) * len(model.relative_bandwidth)
    return int(np.clip(_OPERATION_BUDGET / operation_count, *_POINT_COUNT_RANGE))


def _build_log_odds_grid(center: float, variable_count: int, point_count: int) -> Floats:
    """Return bandwidths that are equally spaced in log odds around `center`."""
    # The criterion is steeper when more bandwidths vary together, so the grid is narrower.
    radius = min(_MAX_LOG_ODDS_RADIUS, 10 / math.sqrt(variable_count))
    center_odds = min(center / (1 - center), _MAX_CENTER_ODDS)
    odds = center_odds * np.exp(np.linspace(-radius, radius, point_count))
    return odds / (1 + odds)


def _choose_exponent(value: ScaledFloat) -> int:
    """Return the decimal exponent of `value` if it is very small, and otherwise 0."""
    if not value.factor or not math.isfinite(value.factor):
        return 0
    exponent = math.floor(math.log10(abs(value.factor)) + value.log_scale / math.log(10))
    return exponent if exponent < _MIN_UNSCALED_EXPONENT else 0


def _scale_value(value: ScaledFloat, exponent: int) -> float:
    """Return `value / 10 ** exponent`, with its magnitude capped to prevent overflow."""
    if not value.factor or not math.isfinite(value.factor):
        return value.factor
    log_magnitude = math.log(abs(value.factor)) + value.log_scale - exponent * math.log(10)
    return math.copysign(math.exp(min(log_magnitude, _MAX_LOG_VALUE)), value.factor)
