"""Converting codes back to labels, in the container and the column types that were fitted."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from datetime import date
from importlib.util import find_spec
from itertools import chain

import numpy as np

from catsmooth.arrays import Ints, split_rows, stack_sparse_rows
from catsmooth.data.factors import gather_by_column
from catsmooth.data.schema import Schema, Variable
from catsmooth.errors import DataError
from catsmooth.io.in_memory.columns import CATEGORICAL_TYPES, FRAME_LIBRARIES
from catsmooth.io.input_types import NativeData
lazy from catsmooth.io.in_memory import frame_types

_RESTORABLE_DTYPE = re.compile(
    r"u?int(8|16|32|64)|float(16|32|64)|[<>]U\d{1,6}|datetime64\[\w{1,2}\]"
)


def decode_rows(
    schema: Schema,
    codes: Ints,
    container: str,
    variable_indices: Sequence[int] | None = None,
    numeric_columns: Mapping[str, np.ndarray] | None = None,
) -> NativeData:
    """Return the labels of `codes` as a frame or an array, with the fitted column types.

    Args:
        codes: Non-negative codes, with one column for each of `variable_indices`.
        container: "numpy", "sparse", "pandas", "polars", "pyarrow" or "dict" (of arrays).
        variable_indices: Indices into `schema.variables`. The default is every variable.
        numeric_columns: Columns to append to a frame. The rows are then the cells of a table, and
            text columns become categorical, so that pivots and plots keep the order of the levels.
    """
    variables: Sequence[Variable] = schema.variables
    if variable_indices is not None:
        variables = [schema.variables[index] for index in variable_indices]
    check_name_conflicts(variables, numeric_columns or {})
    _check_installed(container)
    if container in ("numpy", "sparse"):
        return _decode_matrix(variables, codes, sparse=container == "sparse")
    # High-dimensional data has many columns with the same levels, so these are built once.
    level_columns: dict[tuple[int, bool, str], NativeData] = {}
    columns = {}
    for index, variable in enumerate(variables):
        dtype = "" if numeric_columns else variable.dtype
        key = id(variable.levels), variable.is_ordered, dtype
        if key not in level_columns:
            level_columns[key] = _build_level_column(container, variable, dtype)
        columns[variable.name] = _take_levels(container, level_columns[key], codes[:, index])
    columns.update((numeric_columns or {}).items())
    return build_frame(container, columns)


def build_frame[Name: Hashable](container: str, columns: Mapping[Name, NativeData]) -> NativeData:
    """Return `columns` as a "pandas", "polars", "pyarrow" or "dict" frame.

    Each column is an array, or a list or tuple of labels in which None is missing.

    >>> build_frame("dict", {"vote": ["yes", None], "proportion": np.array([0.75, 0.25])})
    {'vote': array(['yes', None], dtype=object), 'proportion': array([0.75, 0.25])}
    """
    _check_installed(container)
    arrays: dict[Hashable, NativeData] = {
        name: _build_label_column(container, column) if isinstance(column, list | tuple) else column
        for name, column in columns.items()
    }
    return arrays if container == "dict" else frame_types.create_frame(container, arrays)


def check_name_conflicts(variables: Sequence[Variable], result_names: Collection[str]) -> None:
    """Raise `DataError` if a variable has the same name as a column of the result."""
    for variable in variables if result_names else ():
        if variable.name in result_names:
            raise DataError(
                f"The result needs a column named {variable.name!r}, and so does a variable. "
                "Rename the variable."
            )


def _check_installed(container: str) -> None:
    """Raise `ModuleNotFoundError` if `container` names a frame library that is not installed."""
    if container in FRAME_LIBRARIES and find_spec(container) is None:
        raise ModuleNotFoundError(
            f"A {container} frame needs {container}, which is not installed. "
            f"Install it with: pip install {container}",
            name=container,
        )


def _take_levels(container: str, levels: NativeData, codes: Ints) -> NativeData:
    """Return the elements of `levels` at `codes`."""
    return (
        levels[codes] if container == "dict" else frame_types.take_values(container, levels, codes)
    )


def _to_array(labels: Sequence[Hashable]) -> np.ndarray:
    """Return a numeric array if that preserves every label's type, or else an object array.

    A missing float becomes NaN.
    """
    types = set(map(type, labels))
    if types in ({float}, {float, type(None)}):
        return np.array(labels, np.float64)
    if types in ({int}, {bool}) and (array := np.array(labels)).dtype.kind != "f":
        return array
    return np.fromiter(labels, object, len(labels))


def _to_fitted_array(labels: Sequence[Hashable], dtype: str) -> np.ndarray:
    """Return `labels` in the fitted NumPy `dtype` if it can hold them, or else as `_to_array`."""
    array = _to_array(labels)
    library, _, name = dtype.partition(":")
    if library != "numpy" or not _RESTORABLE_DTYPE.fullmatch(name):
        return array
    if (kind := np.dtype(name).kind) == "U":
        return array.astype(str) if set(map(type, labels)) == {str} else array
    if kind == "M":
        is_castable = all(isinstance(label, date | None) for label in labels)
    elif kind == "f":
        is_castable = array.dtype.kind == "f"
    else:
        is_castable = array.dtype.kind in "iu" and (array.astype(name) == array).all()
    return array.astype(name) if is_castable else array


def _coerce_to_one_type(labels: Sequence[NativeData]) -> list[Hashable]:
    """Return labels that Arrow and polars can store.

    A mix of int and float becomes float. Any other mix, integers beyond int64, and pandas objects
    such as intervals become text.
    """
    types = set(map(type, labels)) - {type(None)}
    exceeds_int64 = types == {int} and max(abs(label or 0) for label in labels) >= 2**63
    has_pandas_type = any("pandas" in label_type.__module__ for label_type in types)
    if len(types) < 2 and not exceeds_int64 and not has_pandas_type:
        return list(labels)
    convert = float if types == {int, float} else str
    return [None if label is None else convert(label) for label in labels]


def _build_label_column(container: str, labels: Sequence[Hashable]) -> NativeData:
    """Return `labels` as a column of `container`, with an inferred type."""
    if container == "dict":
        return _to_array(labels)
    values = _to_array(labels) if container == "pandas" else _coerce_to_one_type(labels)
    return frame_types.create_column(container, values)


def _build_level_column(container: str, variable: Variable, dtype: str) -> NativeData:
    """Return a column with each level once, in `dtype` if possible or else an inferred type."""
    levels, is_ordered = variable.levels, variable.is_ordered
    if container == "dict":
        return _to_fitted_array(levels, dtype)
    library, _, name = dtype.partition(":")
    was_categorical = library == container and dtype in CATEGORICAL_TYPES
    if library == container and not was_categorical:
        column = frame_types.try_create_column(container, levels, name)
        if column is not None:
            return column
    labels = levels if container == "pandas" else _coerce_to_one_type(levels)
    is_text = isinstance(labels[0], str)
    is_categorical = {
        "pandas": was_categorical or is_ordered or _to_array(levels).dtype == object,
        "pyarrow": was_categorical or is_ordered or is_text,
        "polars": is_ordered and is_text,  # An Enum is always ordered, and always text.
    }[container]
    if is_categorical:
        return frame_types.create_categorical(container, labels, ordered=is_ordered)
    return _build_label_column(container, labels)


def _decode_matrix(variables: Sequence[Variable], codes: Ints, *, sparse: bool) -> NativeData:
    """Return the labels of `codes` as one matrix, which is sparse only if they are numbers."""
    levels = [variable.levels for variable in variables]
    dtypes = {variable.dtype for variable in variables}
    common_dtype = min(dtypes) if len(dtypes) == 1 else ""
    lookup_table = _to_fitted_array(list(chain.from_iterable(levels)), common_dtype)
    if not sparse or lookup_table.dtype == object:
        return gather_by_column(codes, lookup_table, levels)
    row_slices = split_rows(*codes.shape) or [slice(0)]
    return stack_sparse_rows(
        gather_by_column(codes[rows], lookup_table, levels) for rows in row_slices
    )
