"""Opening in-memory data as a `Source`: frames, arrays, sparse matrices, dicts and lists."""

from collections.abc import Iterable, Mapping

import numpy as np

from catsmooth.data.factors import factorize_integer_matrix, get_python_number_type
from catsmooth.data.limits import check_column_count, check_sparse_size
from catsmooth.errors import DataError
from catsmooth.io.in_memory.columns import FRAME_LIBRARIES, detect_library
from catsmooth.io.input_types import NativeData, TableInput
from catsmooth.io.sources import (
    Source,
    create_column_source,
    format_array_dtype,
    is_scalar,
    to_exact_floats,
)
lazy from catsmooth.io.in_memory.frames import open_frame


def open_source(data: TableInput) -> Source:
    """Return a `Source` for in-memory `data`. A Dask collection is computed first."""
    if isinstance(data, Source):
        return data
    library = detect_library(data)
    if library in FRAME_LIBRARIES:
        return open_frame(data)
    if library == "dask":
        return open_source(data.compute())
    if library == "numpy":
        return _open_array(data)
    if library == "scipy" and hasattr(data, "tocsr"):  # A DOK array is also a Mapping.
        return _open_sparse(data)
    if isinstance(data, Mapping):
        return create_column_source(data)
    if hasattr(data, "__array__"):
        return _open_array(np.asarray(data))
    if isinstance(data, Iterable) and not isinstance(data, str | bytes):
        return _open_row_list(list(data))
    raise DataError(
        f"Cannot read {type(data).__name__} as data. Give a data frame, an array, a dict of "
        "columns or a path."
    )


def _open_row_list(rows: list[NativeData]) -> Source:
    """Return a `Source` for a list of mappings, of equal-length sequences, or of labels."""
    if rows and all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(name for row in rows for name in row)
        return create_column_source({name: [row.get(name) for row in rows] for name in names})
    if not rows or is_scalar(rows[0]):
        return Source(
            [0], len(rows), "numpy", lambda _: rows, has_names=False, is_one_dimensional=True
        )
    for index, row in enumerate(rows):
        if is_scalar(row) or len(row) != len(rows[0]):
            raise DataError(
                f"Row {index} does not have the {len(rows[0])} values of row 0. "
                "Write None for a missing value."
            )
    columns = list(zip(*rows, strict=True))
    return Source(range(len(columns)), len(rows), "numpy", columns.__getitem__, has_names=False)


def _select_columns(matrix: np.ndarray, indices: list[int]) -> np.ndarray:
    """Return the columns at `indices`, without a copy if that is the entire matrix."""
    return matrix if indices == list(range(matrix.shape[1])) else matrix[:, indices]


def _open_array(array: np.ndarray) -> Source:
    """Return a `Source` for a NumPy array of at most two dimensions, or a structured array."""
    if array.dtype.names:
        return create_column_source({name: array[name] for name in array.dtype.names})
    if array.ndim > 2:
        raise DataError(
            f"The array has {array.ndim} dimensions. Give rows by columns, "
            "or use fit_table for a table of counts."
        )
    array = np.array(array.tolist(), object) if np.ma.is_masked(array) else np.asarray(array)
    matrix = array if array.ndim == 2 else array.reshape(-1, 1)
    dtype = format_array_dtype(matrix.dtype)
    return Source(
        range(matrix.shape[1]),
        len(matrix),
        "numpy",
        lambda index: matrix[:, index],
        lambda indices: factorize_integer_matrix(_select_columns(matrix, indices)),
        has_names=False,
        is_one_dimensional=array.ndim < 2,
        get_dtype=lambda _: dtype,
        get_numbers=lambda index: to_exact_floats(matrix[:, index]),
    )


def _open_sparse(data: NativeData) -> Source:
    """Return a `Source` for a SciPy sparse matrix, densified to one byte per cell if possible."""
    if data.ndim == 1:
        return _open_array(data.toarray())
    check_column_count(data.shape[1])
    check_sparse_size(*data.shape)
    matrix = data.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if matrix.dtype.itemsize > 1:
        with np.errstate(invalid="ignore"):
            byte_values = matrix.data.real.astype(np.uint8)
        if (byte_values == matrix.data).all():
            matrix = type(matrix)((byte_values, matrix.indices, matrix.indptr), matrix.shape)
    dense, dtype = matrix.toarray(), format_array_dtype(data.dtype)
    return Source(
        range(dense.shape[1]),
        len(dense),
        "sparse",
        lambda index: dense[:, index].astype(data.dtype),
        lambda indices: factorize_integer_matrix(
            _select_columns(dense, indices), get_python_number_type(data.dtype)
        ),
        has_names=False,
        get_dtype=lambda _: dtype,
        get_numbers=lambda index: to_exact_floats(dense[:, index].astype(data.dtype)),
    )
