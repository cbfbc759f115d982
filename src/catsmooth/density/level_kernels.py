"""The level kernel of a variable: its order and its side information, as arrays."""

from dataclasses import replace

import numpy as np

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.data.schema import Variable
from catsmooth.io.parsing.ranges import sort_range_labels
from catsmooth.multilevel.kernels import LevelKernel
from catsmooth.text import format_label

# On a scale of numbers, no step counts for more than this many typical ones. Otherwise one
# distant value, such as a code of 99, would leave the others at a single point.
_MAX_STEP = 5.0
# Each level with a missing covariate adds a dense feature, so their number is limited.
_MAX_INCOMPLETE_LEVELS = 128


def build_level_kernel(
    variable: Variable, level_counts: Floats, *, infer_order: bool = True
) -> LevelKernel:
    """Return the kernel of `variable`, centered on the weighted counts of its levels.

    Args:
        infer_order: Numbers, dates and ranges are ordinal even if no order is declared. The model
            then learns how much the order matters.
    """
    proportions = level_counts + 0.5
    # The indices along an array's axis come from no column, and say nothing of an order.
    is_index = not variable.dtype and variable.levels == tuple(range(len(variable.levels)))
    positions = (
        _get_positions(variable) if variable.is_ordered or (infer_order and not is_index) else None
    )
    kernel = LevelKernel(
        format_label(variable.name),
        proportions / proportions.sum(),
        positions,
        is_order_declared=variable.is_ordered or variable.numeric_values is None,
    )
    if (side_information := variable.side_information) is None:
        return kernel
    covariates = {
        format_label(covariate.name): covariate.values
        for covariate in side_information.numeric_covariates
    }
    parents = {
        format_label(covariate.name): covariate.codes
        for covariate in side_information.label_covariates
    }
    return replace(
        kernel,
        covariates=covariates,
        parents=parents | _build_missing_covariate_parent(variable, covariates),
        neighbors=side_information.neighbors,
        coordinates=side_information.coordinates,
    )


def _build_missing_covariate_parent(
    variable: Variable, covariates: dict[str, Floats]
) -> dict[str, Ints]:
    """Return a parent with a separate label for each level that has a missing covariate, if any.

    A missing value is fitted as the covariate's mean. The parent's variance component then holds
    the variance that the covariate explains in the other levels.
    """
    is_incomplete = np.zeros(len(variable.levels), bool)
    for values in covariates.values():
        if not (is_missing := np.isnan(values)).all():
            is_incomplete |= is_missing
    is_incomplete[-1] &= not variable.has_missing
    if not 0 < is_incomplete.sum() <= _MAX_INCOMPLETE_LEVELS:
        return {}
    return {"missing covariate": is_incomplete.cumsum() * is_incomplete}


def _get_positions(variable: Variable) -> Floats | None:
    """Return each level's numeric score, with NaN for missing, or None if there is no order."""
    levels = variable.levels[: variable.known_level_count]
    if len(levels) < 3:
        return None
    positions = np.arange(len(levels), dtype=np.float64)
    values = None if variable.numeric_values is None else variable.numeric_values[: len(levels)]
    if values is not None and variable.bins is None and np.isfinite(values).all():
        order = np.argsort(values, kind="stable")
        steps = np.diff(values[order])
        if not variable.is_ordered or (np.abs(np.diff(order)) == 1).all():
            positions[order] = np.append(
                0, np.minimum(steps, _MAX_STEP * np.median(steps)).cumsum()
            )
    elif not variable.is_ordered:
        if (ordered := sort_range_labels(levels)) is None:
            return None
        positions[variable.level_lookup.find_labels(ordered)] = positions.copy()  # type: ignore[index]
    return np.append(positions, [np.nan] * variable.has_missing)


def pool_kernel_levels(kernel: LevelKernel, level_map: Ints) -> LevelKernel:
    """Return the kernel whose level `level_map[i]` holds level `i`. Level -1 is left out.

    A pooled level has the mean position and covariates of its members, and one member's parents.
    """
    retained = np.flatnonzero(level_map >= 0)
    if np.array_equal(level_map, np.arange(len(level_map))):
        return kernel
    index, weights = level_map[retained], kernel.proportions[retained]
    totals = sum_by_index(index, weights)
    members = retained[np.unique(index, return_index=True)[1]]

    def average(values: Floats) -> Floats:
        """Return the mean of `values` in each pooled level, weighted by the level proportions."""
        return sum_by_index(index, weights * values[retained]) / totals

    neighbors, coordinates = kernel.neighbors, kernel.coordinates
    if neighbors is not None:
        pairs = np.sort(level_map[neighbors], axis=1)
        neighbors = np.unique(pairs[(pairs[:, 0] >= 0) & (pairs[:, 0] < pairs[:, 1])], axis=0)
    if coordinates is not None:
        coordinates = np.column_stack([average(axis) for axis in coordinates.T])
    return replace(
        kernel,
        proportions=totals / totals.sum(),
        positions=None if kernel.positions is None else average(kernel.positions),
        covariates={name: average(values) for name, values in kernel.covariates.items()},
        parents={name: codes[members] for name, codes in kernel.parents.items()},
        neighbors=neighbors,
        coordinates=coordinates,
    )


def get_kernel_sort_key(kernel: LevelKernel) -> tuple[int, str]:
    """Return a key that orders variables alike, whatever the order of the data's columns."""
    return -kernel.level_count, kernel.name
