"""Opening pandas, polars and Arrow data as a `Source`, through narwhals.

narwhals has no operation that factorizes a column, so each library has its own function for that.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dtypes import DType
lazy import pandas as pd
lazy import polars as pl
lazy import pyarrow as pa

from catsmooth.arrays import Floats, Ints
from catsmooth.data.factors import (
    ColumnLabels,
    Factor,
    FactorMatrix,
    factorize_array,
    factorize_integer_matrix,
    factorize_objects,
    get_code_dtype,
    stack_factors,
)
from catsmooth.data.labels import to_python_scalar
from catsmooth.io.in_memory.columns import detect_library
from catsmooth.io.in_memory.frame_types import format_column_dtype
from catsmooth.io.input_types import NativeData
from catsmooth.io.sources import Source, check_unique_names

# Below this number of rows, the overhead of a frame library's call exceeds the time it saves.
_MIN_NATIVE_ROWS = 1000
# polars encodes text several times faster as an Enum, if it has at most this many labels.
_MAX_ENUM_LABELS = 48
_LABEL_SAMPLE_ROWS = 400


def open_frame(data: NativeData) -> Source:
    """Return a `Source` for a frame, lazy frame, record batch or single column."""
    library = detect_library(data)
    # Check for duplicate names first, because narwhals would raise its own error.
    check_unique_names(list(data.columns) if library == "pandas" and data.ndim == 2 else ())
    check_unique_names(
        data.column_names if library == "pyarrow" and hasattr(data, "columns") else ()
    )
    frame = _wrap_native(data)
    if isinstance(frame, nw.Series):
        has_name = frame.name not in (None, "")
        return Source(
            [to_python_scalar(frame.name) if has_name else 0],
            len(frame),
            library,
            lambda _: frame.to_native(),
            has_names=has_name,
            is_one_dimensional=True,
            get_dtype=lambda _: format_column_dtype(frame.to_native(), frame.dtype, library),
            get_numbers=lambda _: _to_exact_floats(frame),
        )
    return _open_table(frame.collect() if isinstance(frame, nw.LazyFrame) else frame, library)


def _wrap_native(data: NativeData) -> NativeData:
    """Return `data` as a narwhals frame or series, converting arrays and record batches first."""
    wrapper = nw.from_native(data, allow_series=True, pass_through=True)
    if wrapper is not data:
        return wrapper
    if detect_library(data) == "pandas":
        values = data.to_flat_index() if isinstance(data, pd.Index) else data
        return nw.from_native(pd.Series(values), series_only=True)
    arrow_data = pa.chunked_array([data]) if isinstance(data, pa.Array) else pa.table(data)
    return nw.from_native(arrow_data, allow_series=True)


def _open_table(frame: nw.DataFrame[NativeData], library: str) -> Source:
    """Return a `Source` for an eager frame."""
    names, dtypes = frame.columns, frame.schema.dtypes()
    native = frame.to_native()
    native_types = native.schema.types if library == "pyarrow" else list(native.dtypes)

    def select_matrix(indices: list[int]) -> np.ndarray:
        return (frame if indices == list(range(len(names))) else frame[:, indices]).to_numpy()

    def factorize_same_type(indices: list[int]) -> FactorMatrix | None:
        dtype = dtypes[indices[0]]
        if _has_numpy_equivalent(dtype):
            matrix = select_matrix(indices)
            has_nulls = dtype.is_integer() and matrix.dtype.kind == "f"
            return None if has_nulls else factorize_integer_matrix(matrix)
        with suppress(TypeError):  # The column-by-column fallback names the invalid column.
            if dtype == nw.String and len(frame) < _MIN_NATIVE_ROWS:
                return stack_factors(
                    list(map(factorize_objects, select_matrix(indices).T.tolist()))
                )
            if dtype in (nw.String, nw.Categorical, nw.Enum):
                return stack_factors(
                    [_FACTORIZERS[library](native[names[index]]) for index in indices]
                )
        return None

    return Source(
        list(map(to_python_scalar, names)),
        len(frame),
        library,
        lambda index: native[names[index]],
        factorize_same_type,
        column_types=list(map(type, dtypes)),
        get_dtype=lambda index: format_column_dtype(native_types[index], dtypes[index], library),
        get_numbers=lambda index: _to_exact_floats(frame.get_column(names[index])),
    )


def _has_numpy_equivalent(dtype: DType) -> bool:
    """Return whether `dtype` is a numeric or Boolean type that NumPy also has."""
    is_number = dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean
    return is_number and dtype not in (nw.Int128, nw.UInt128)


def _to_exact_floats(series: nw.Series[NativeData]) -> Floats | None:
    """Return an integer or float64 series as floats with NaN for missing, or else None."""
    if not (series.dtype.is_integer() or series.dtype == nw.Float64):
        return None
    if series.dtype.is_integer() and not _has_numpy_equivalent(series.dtype):
        series = series.cast(nw.Float64)
    return series.to_numpy().astype(np.float64, copy=False)


def factorize_series(column: NativeData) -> Factor:
    """Return the labels and codes of a column. Raise `TypeError` if it cannot hold labels."""
    series = _wrap_native(column)
    dtype = series.dtype
    if dtype.is_nested():
        raise TypeError(dtype)
    if dtype.is_float() or (_has_numpy_equivalent(dtype) and not series.null_count()):
        return factorize_array(series.to_numpy())
    return _FACTORIZERS[detect_library(column)](series.to_native())


def _build_factor(
    values: Sequence[Hashable],
    codes: Ints,
    *,
    is_declared: bool = False,
    is_ordered: bool = False,
    has_source_order: bool = False,
) -> Factor:
    """Return a factor from `codes` into `values`, in which -1 means missing."""
    labels = tuple(map(to_python_scalar, values))
    if len(codes) and codes.min() < 0:
        codes = np.where(codes < 0, np.int32(len(labels)), codes)
        labels += (None,)
    return Factor(ColumnLabels(labels, is_declared, is_ordered, has_source_order), codes)


def _factorize_pandas(column: pd.Series) -> Factor:
    """Return the factor of a pandas series. A categorical declares its levels."""
    values = column.array
    if isinstance(values, pd.Categorical):
        return _build_factor(
            values.categories.tolist(),
            values.codes,
            is_declared=True,
            is_ordered=bool(values.ordered),
            has_source_order=True,
        )
    if column.dtype.kind == "c":
        raise TypeError("Complex data not supported")
    codes, distinct_values = values.factorize()
    return _build_factor(distinct_values.tolist(), codes)


def _factorize_arrow(column: pa.ChunkedArray) -> Factor:
    """Return the factor of an Arrow column. A dictionary declares its levels."""
    is_dictionary = pa.types.is_dictionary(column.type)
    encoded = (column if is_dictionary else column.dictionary_encode()).combine_chunks()
    codes = encoded.indices.cast(pa.int32()).fill_null(-1).to_numpy()
    labels = encoded.dictionary.to_pylist()
    return _build_factor(labels, codes, is_declared=is_dictionary, is_ordered=encoded.type.ordered)


def _factorize_polars(column: pl.Series) -> Factor:
    """Return the factor of a polars series. An Enum declares its levels and their order."""
    if isinstance(column.dtype, pl.Enum):
        labels = column.dtype.categories.to_list()
        return _build_factor(labels, _get_physical_codes(column), is_declared=True, is_ordered=True)
    if column.dtype in (pl.Object, pl.Null) or len(column) < _MIN_NATIVE_ROWS:
        return factorize_objects(column.to_list())
    if column.dtype not in (pl.String, pl.Categorical):
        ranks = column.rank("dense").cast(pl.Int32).fill_null(0).to_numpy()
        return _build_factor(column.drop_nulls().unique().sort().to_list(), ranks - 1)
    if column.dtype == pl.String:  # A small sample usually contains every label.
        sample = column.gather_every(len(column) // _LABEL_SAMPLE_ROWS | 1)
        labels = sorted(set(sample.drop_nulls()))
        if 0 < len(labels) <= _MAX_ENUM_LABELS:
            enum_column = column.cast(pl.Enum(labels), strict=False)
            if enum_column.null_count() == column.null_count():
                return _build_factor(labels, _get_physical_codes(enum_column))
    # The codes of a Categorical are global to the process, so they may not be consecutive.
    global_codes = _get_physical_codes(column.cast(pl.Categorical)).astype(np.intp)
    example_rows = np.full(global_codes.max() + 2, -1)  # The last entry is for code -1, missing.
    example_rows[global_codes] = np.arange(len(global_codes))
    used_mask = example_rows >= 0
    codes = (used_mask.cumsum() - 1).astype(get_code_dtype(int(used_mask.sum())))
    labels = column[example_rows[used_mask]].to_list()
    return Factor(ColumnLabels(tuple(labels)), codes.take(global_codes))


def _get_physical_codes(column: pl.Series) -> Ints:
    """Return the integer codes of a polars Enum or Categorical, with -1 for missing."""
    codes = column.to_physical()
    return (codes.cast(int).fill_null(-1) if column.null_count() else codes).to_numpy()


_FACTORIZERS: dict[str, Callable[[NativeData], Factor]] = {
    "pandas": _factorize_pandas,
    "polars": _factorize_polars,
    "pyarrow": _factorize_arrow,
}
