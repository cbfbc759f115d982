"""Global minimization over one bandwidth: a grid search, then root finding on the derivative."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, split_range
from catsmooth.compute.factors import LOG_ZERO
from catsmooth.density.kernel.selection.criteria import ROUNDING_TOLERANCE

Objective = Callable[[Floats], tuple[Floats, Floats]]
"""Maps log bandwidths `(B, 1)` to values `(B,)` and derivatives in log w `(B, 1)`."""

SHARED_EVALUATION_COUNT = 30
"""The typical number of evaluations in one search."""
_MAX_BRACKETS = 3
_MAX_STEPS = 60


class SearchPoint(NamedTuple):
    """A log bandwidth, the objective and its derivative, for each problem in a batch."""

    log_w: Floats
    value: Floats
    derivative: Floats

    def select_where(self, mask: Bools, other: SearchPoint) -> SearchPoint:
        """Return `self` where `mask` is true, and `other` elsewhere."""
        if len(mask) == 1:
            return self if mask[0] else other
        return SearchPoint(*(np.where(mask, a, b) for a, b in zip(self, other, strict=True)))


def build_log_grid(min_bandwidth: float, max_distance: float, step: float) -> Floats:
    """Return log bandwidths evenly spaced in log odds, followed by that of `w = 1`."""
    log_odds = np.arange(np.log(min_bandwidth), np.log(8 * max_distance) + step, step)
    return np.append(-np.logaddexp(0, -log_odds), 0.0)


def minimize_shared(
    objective: Objective, grid: Floats, *, problem_count: int = 1, batch_size: int = 64
) -> SearchPoint:
    """Return the global minimum over `w` in [0, 1], starting from a `build_log_grid` grid.

    Args:
        problem_count: The number of independent problems in `objective`. With several, it receives
            either one bandwidth for all or one for each.
        batch_size: For a single problem, the number of bandwidths to evaluate in one call.
    """
    grid_batches = split_range(len(grid), 1 if problem_count > 1 else batch_size)
    grid_results = [objective(grid[rows, None]) for rows in grid_batches]
    shape = len(grid), problem_count
    values = np.concatenate([value for value, _ in grid_results]).reshape(shape)
    derivatives = np.concatenate([derivative for _, derivative in grid_results]).reshape(shape)
    derivatives = np.where(np.isfinite(values), derivatives, -1.0)
    columns = np.arange(problem_count)

    def get_grid_point(index: Ints) -> SearchPoint:
        return SearchPoint(grid[index], values[index, columns], derivatives[index, columns])

    # Signs of the derivative bracket the minima even when, with billions of counts, the values are
    # equal to rounding error.
    bracket_mask = (derivatives[:-1] < 0) & (derivatives[1:] >= 0)
    bracket_values = np.where(bracket_mask, np.minimum(values[:-1], values[1:]), np.inf)
    best = get_grid_point(len(grid) - 1 - values[::-1].argmin(axis=0))
    bracket_count = min(_MAX_BRACKETS, bracket_mask.sum(axis=0).max())
    for index in np.argsort(bracket_values, axis=0)[:bracket_count]:
        root = _find_root(
            objective,
            get_grid_point(index),
            get_grid_point(index + 1),
            bracket_mask[index, columns],
        )
        improved_mask = root.value <= best.value + ROUNDING_TOLERANCE * np.abs(best.value)
        best = root.select_where(improved_mask, best)
    lower_bound_mask = (best.log_w == grid[0]) & (best.derivative > 0)
    if lower_bound_mask.any():
        zero = np.full(problem_count, LOG_ZERO)
        zero_point = SearchPoint(zero, objective(zero[:, None])[0], best.derivative)
        best = zero_point.select_where(lower_bound_mask, best)
    return best


def _find_root(
    objective: Objective, low: SearchPoint, high: SearchPoint, active_mask: Bools
) -> SearchPoint:
    """Return the root in `w` of the derivative, by the Anderson-Bjorck false-position method.

    All problems in `active_mask` advance in one call of `objective`. SciPy's vectorized
    `find_root` doubles the time of a small fit, and importing it takes far longer than that fit.
    """
    old, new = low, high
    for _ in range(_MAX_STEPS):
        old_w, new_w = np.exp(old.log_w), np.exp(new.log_w)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            fraction = new.derivative / (new.derivative - old.derivative)
            active_mask = active_mask & (np.abs(fraction * (old_w - new_w)) > 5e-10 * new_w)
            if not active_mask.any():
                break
            log_w = np.log(new_w + np.where(active_mask, fraction, 0) * (old_w - new_w))
            value, derivative = objective(log_w[:, None])
            trial = SearchPoint(log_w, value, np.where(np.isfinite(value), derivative[:, 0], -1.0))
            damping = 1 - trial.derivative / new.derivative
            damped = old._replace(derivative=old.derivative * np.where(damping > 0, damping, 0.5))
        same_sign_mask = trial.derivative * new.derivative > 0
        old = damped.select_where(same_sign_mask, new).select_where(active_mask, old)
        new = trial.select_where(active_mask, new)
    return new
