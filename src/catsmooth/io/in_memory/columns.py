"""Identifying the library that data comes from, and factorizing a column of any library."""

from collections.abc import Hashable

import numpy as np

from catsmooth.data.factors import Factor, factorize_array, factorize_objects
from catsmooth.errors import DataError, Option
from catsmooth.io.input_types import ColumnInput
lazy from catsmooth.io.in_memory.frames import factorize_series

FRAME_LIBRARIES = ("pandas", "polars", "pyarrow")
# The names of the column types that declare their levels.
CATEGORICAL_TYPES = ("pandas:category", "pyarrow:Categorical", "polars:Enum")


def detect_library(value: object) -> str:
    """Return the library that defines the class of `value` or a base class, or "" if none does.

    No library is imported.
    """
    for base_class in type(value).__mro__:
        library = base_class.__module__.partition(".")[0]
        if library in (*FRAME_LIBRARIES, "numpy", "scipy", "dask"):
            return library
    return ""


def factorize_column(name: Hashable, column: ColumnInput) -> Factor:
    """Return the labels and codes of `column`. `name` identifies it in an error message."""
    if isinstance(column, Factor):
        return column
    try:
        if detect_library(column) in FRAME_LIBRARIES:
            return factorize_series(column)
        return (
            factorize_array(column) if isinstance(column, np.ndarray) else factorize_objects(column)
        )
    except (TypeError, NotImplementedError) as error:
        raise DataError(
            f"Column {name!r} holds values that cannot be labels ({error}). "
            "Give one string, number or date in each cell, or leave it out of ",
            Option("columns"),
            ".",
        ) from None
