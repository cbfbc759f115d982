"""Naming a column's type as text that a model file can store, and creating columns of that type.

A type name is the library, a colon and the type: "pandas:Int64", "polars:Datetime ns UTC". pandas
types keep their pandas names, because narwhals does not distinguish `int64` from nullable `Int64`.
"""

from collections.abc import Hashable, Sequence

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dtypes import DType
lazy import pandas as pd
lazy import pyarrow as pa

from catsmooth.data.labels import to_python_scalar
from catsmooth.io.input_types import NativeData

_TYPE_PARAMETERS = ("time_unit", "time_zone", "precision", "scale")
_ARROW_TEXT_TYPES = ("large_string", "string_view")


def format_column_dtype(native: object, dtype: DType, library: str) -> str:
    """Return the type name for `native`, a library's type or column, with narwhals type `dtype`."""
    native_type = getattr(native, "dtype" if library == "pandas" else "type", native)
    if hasattr(native_type, "pyarrow_dtype"):  # pandas cannot parse its own names for these types.
        return f"pandas:{format_column_dtype(native_type.pyarrow_dtype, dtype, 'pyarrow')}"
    if library == "pandas" or (library == "pyarrow" and str(native_type) in _ARROW_TEXT_TYPES):
        return f"{library}:{native_type}"
    values = (getattr(dtype, name, None) for name in _TYPE_PARAMETERS)
    parameters = [str(value) for value in values if value is not None]
    return f"{library}:{' '.join([type(dtype).__name__, *parameters])}"


def create_column(
    library: str, values: Sequence[Hashable] | np.ndarray, type_name: str = ""
) -> NativeData:
    """Return `values` as a column of `library`, in `type_name` (without its prefix) if given."""
    if library == "pandas":
        if type_name.startswith("pyarrow:"):
            arrow_column = create_column("pyarrow", values, type_name.removeprefix("pyarrow:"))
            return pd.arrays.ArrowExtensionArray(arrow_column)
        return pd.Series(values, dtype=type_name or None).array
    if not type_name or type_name in _ARROW_TEXT_TYPES:
        column = nw.new_series("", values, backend=library).to_native()  # type: ignore[arg-type]
        return column.cast(type_name) if type_name else column
    class_name, *parameters = type_name.split()
    dtype = getattr(nw, class_name)(*(int(text) if text.isdigit() else text for text in parameters))
    return nw.new_series("", values, dtype, backend=library).to_native()  # type: ignore[arg-type]


def try_create_column(
    library: str, labels: Sequence[Hashable], type_name: str
) -> NativeData | None:
    """Return `labels` in `type_name`, or None if that fails or changes a label's Python type.

    This happens when `levels=` declares labels of a type that the fitted column did not have.
    """
    try:
        column = create_column(library, list(labels), type_name)
    except Exception:  # Each library has its own errors for a failed cast.
        return None
    index_by_type = {type(label): index for index, label in enumerate(labels)}
    for label_type, index in index_by_type.items():
        value = column[index].as_py() if library == "pyarrow" else column[index]
        if type(to_python_scalar(value)) is not label_type:
            return None
    return column


def create_categorical(library: str, levels: Sequence[Hashable], *, ordered: bool) -> NativeData:
    """Return a categorical column with each of `levels` once. A last level of None is missing."""
    categories: list[NativeData] = [level for level in levels if level is not None]
    codes = [None if level is None else code for code, level in enumerate(levels)]
    if library == "pandas":
        pandas_codes = [-1 if code is None else code for code in codes]
        return pd.Categorical.from_codes(
            pandas_codes, dtype=pd.CategoricalDtype(categories, ordered)
        )
    if library == "pyarrow":
        indices = pa.array(codes, pa.int32())
        return pa.DictionaryArray.from_arrays(indices, categories, ordered=ordered)
    dtype = nw.Enum(dict.fromkeys(categories))
    return nw.new_series("", levels, dtype, backend="polars").to_native()


def take_values(library: str, column: NativeData, indices: np.ndarray) -> NativeData:
    """Return the elements of `column` at `indices`."""
    if library == "pyarrow" and column.type == "string_view":  # Arrow has no `take` for this type.
        return column.cast("large_string").take(indices).cast(column.type)
    return column[indices.astype(np.uint32)] if library == "polars" else column.take(indices)


def create_frame(library: str, columns: dict[Hashable, NativeData]) -> NativeData:
    """Return `columns` as a frame of `library`. Only pandas keeps names that are not strings."""
    if library == "pandas":
        # Without an explicit dtype, pandas would convert a column of objects to strings.
        typed_columns = {
            name: pd.Series(column, dtype=object) if column.dtype.name == "object" else column
            for name, column in columns.items()
        }
        return pd.DataFrame(typed_columns, copy=False)
    named_columns = {str(name): column for name, column in columns.items()}
    return nw.from_dict(named_columns, backend=library).to_native()  # type: ignore[arg-type]
