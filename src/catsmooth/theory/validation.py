"""Argument types and validators for the public functions of `catsmooth.theory`."""

import math
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.data.labels import as_list, format_label_list
from catsmooth.density.kernel.base import Kernel
from catsmooth.density.kernel.matrix.kernel import MAX_MATRIX_CELLS
from catsmooth.errors import LimitError, Option, OptionError

MAX_CELLS = 2**22
_SUM_TOLERANCE = 1e-6

FloatOrArray = Floats | Any
"""An array, or a float if the arguments describe one case. `Any` saves callers a type check."""
KernelOption = Literal["aitchison-aitken", "pseudo-bayes"] | Kernel
AxisSelection = int | str | Iterable[int | str] | None
BandwidthSharing = Literal["shared", "each"]
LossName = Literal["squared-error", "kullback-leibler"]


def to_float_array(name: str, values: object) -> Floats:
    """Return the argument `name` as a float64 array, or raise `OptionError`."""
    try:
        array_like = values.to_numpy() if hasattr(values, "to_numpy") else values
        return np.asarray(array_like, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise OptionError(f"{name} must be a rectangular array of numbers ({error}).") from None


def validate_range(name: str, values: object, minimum: float, maximum: float) -> Floats:
    """Return the argument `name` as an array of finite values in `[minimum, maximum]`."""
    array = to_float_array(name, values)
    invalid_mask = ~((array >= minimum) & (array <= maximum) & np.isfinite(array))
    if invalid_mask.any():
        is_bounded = maximum < math.inf
        bounds = f"from {minimum:g} to {maximum:g}" if is_bounded else f"of at least {minimum:g}"
        raise OptionError(
            f"{name} contains {array[invalid_mask][0]:g}. Use finite numbers {bounds}."
        )
    return array


def validate_distribution(p: object, name: str = "p") -> Floats:
    """Return a copy of the probability table `p`, normalized to remove rounding in its sum."""
    table = to_float_array(name, p)
    if not 2 <= table.size <= MAX_CELLS:
        error_class = LimitError if table.size > MAX_CELLS else OptionError
        raise error_class(
            f"{name} has {table.size:,} cells. Give a table of 2 to {MAX_CELLS:,} probabilities "
            "with one axis for each variable, or use a BinaryModel for many binary variables."
        )
    total = validate_range(name, table, 0, math.inf).sum()
    if abs(total - 1) > _SUM_TOLERANCE:
        raise OptionError(
            f"{name} sums to {total:.7g}, so it is not a distribution. Divide it by its sum."
        )
    return table / total


def resolve_axis_names(p: object, axes: AxisSelection) -> AxisSelection:
    """Return `axes` with column names replaced by axis indices, if `p` is a `Table`.

    An integer is always an index, even if it is also a column name.
    """
    names = list(getattr(p, "levels", ()))
    if not names:
        return axes
    axis_list = as_list(axes)
    if unknown_names := [axis for axis in axis_list if isinstance(axis, str) and axis not in names]:
        raise OptionError(
            Option("ordered"),
            f" names {format_label_list(unknown_names)}, but the table has "
            f"{format_label_list(names)}.",
        )
    return [names.index(axis) if isinstance(axis, str) else axis for axis in axis_list]


def check_matrix_size(subject: str, cell_count: int, limit: int = MAX_MATRIX_CELLS) -> None:
    """Raise `LimitError`, naming `subject`, if `cell_count` is too large for a square matrix."""
    if cell_count > limit:
        raise LimitError(
            f"{subject} needs a matrix over all {cell_count:,} cells; the limit is {limit:,}. "
            "Use a table with fewer variables or levels."
        )
