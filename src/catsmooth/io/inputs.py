"""The entry point that opens any data as a `Source`: files, Dask frames and in-memory data."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from operator import methodcaller

import numpy as np
lazy import pandas as pd

from catsmooth.data.labels import as_list
from catsmooth.io.in_memory.columns import detect_library
from catsmooth.io.in_memory.containers import open_source
from catsmooth.io.input_types import ColumnSelection, NativeData, TableInput
from catsmooth.io.readers.base import HEAD_ROWS
from catsmooth.io.readers.datafile import to_data_file
from catsmooth.io.readers.reading import read_counted_rows, read_rows
from catsmooth.io.readers.rounding import MANTISSA_BITS, find_max_bits, round_to_odd
from catsmooth.io.readers.settings import MAX_DISTINCT_ROWS
from catsmooth.io.sources import DUPLICATE_NAME_REASON, Source, find_used_columns

# A numeric column of a large Dask frame is rounded to this many values in the first partition.
_MAX_ROUNDED_VALUES = 4096


def open_rows(
    data: TableInput,
    requested_columns: Sequence[Hashable] | None = None,
    *,
    keep_empty_rows: bool = False,
) -> Source:
    """Return every row of `data`, in order. Columns not in `requested_columns` may be omitted.

    Args:
        keep_empty_rows: Whether a file's rows of only delimiters are rows of missing values.
    """
    file = to_data_file(data)
    return (
        open_source(data) if file is None else read_rows(file, requested_columns, keep_empty_rows)
    )


def open_counted_rows(
    data: TableInput,
    columns: ColumnSelection,
    weight_columns: Sequence[Hashable],
    exclude: ColumnSelection = None,
) -> Source:
    """Return the rows of `data` in any order. Files and Dask frames are grouped as they are read.

    Args:
        columns: The variables. By default they are all columns that are not in `exclude`.
        weight_columns: The columns of counts, weights and design information.
    """
    if (file := to_data_file(data)) is not None:
        return read_counted_rows(file, columns, weight_columns, exclude)
    if detect_library(data) == "dask" and hasattr(data, "groupby"):
        frame = data.to_frame() if data.ndim == 1 else data
        return _count_dask_rows(frame, columns, weight_columns, exclude)
    if detect_library(data) == "pandas" and data.ndim == 2 and data.columns.has_duplicates:
        duplicate_mask = data.columns.duplicated(keep=False)
        duplicates = dict.fromkeys(data.columns[duplicate_mask], DUPLICATE_NAME_REASON)
        required_names = [*as_list(columns), *weight_columns]
        if not duplicate_mask.all() and duplicates.keys().isdisjoint(required_names):
            return replace(open_source(data.loc[:, ~duplicate_mask]), unreadable_columns=duplicates)
    return open_source(data)


def _count_dask_rows(
    frame: NativeData,
    columns: ColumnSelection,
    weight_columns: Sequence[Hashable],
    exclude: ColumnSelection,
) -> Source:
    """Return the distinct rows of a Dask frame's columns in use, with their frequency weights."""
    all_names = frame.columns.tolist()
    indices, weight_indices = find_used_columns(all_names, columns, weight_columns, exclude)
    names = [all_names[index] for index in indices]
    variable_names = [all_names[index] for index in indices if index not in weight_indices]
    frame, rounding_bits = _round_dask_columns(frame, variable_names)
    keys = [f"c{index}" for index in range(len(names))]
    key_frame = frame[names].rename(columns=dict(zip(names, keys, strict=True)))
    frequencies = key_frame.groupby(keys, dropna=False, observed=True).size(split_out=1).compute()
    rows = frequencies.index.to_frame(index=False)
    for key, dtype in key_frame.dtypes.items():
        if dtype.name == "category" and key_frame[key].cat.known:
            rows[key] = rows[key].astype(object).astype(dtype)
    source = open_source(rows.set_axis(names, axis=1))
    source.frequency_weights = frequencies.to_numpy(np.float64)
    source.report_rounding(rounding_bits)
    # `frame.head` would warn about a short partition.
    source.head = open_source(frame.partitions[0].map_partitions(methodcaller("head", HEAD_ROWS)))
    return source


def _round_dask_columns(
    frame: NativeData, variable_names: Sequence[Hashable]
) -> tuple[NativeData, dict[Hashable, int]]:
    """Return a large `frame` with its floats rounded as in a file, and the bits kept per column."""
    float_names = [name for name in variable_names if frame.dtypes[name] == np.float64]
    if not float_names or len(frame) <= MAX_DISTINCT_ROWS:
        return frame, {}
    first_partition = frame[float_names].partitions[0].compute()
    frame, bits = frame.copy(), {}
    for name in float_names:
        values = first_partition[name].dropna().to_numpy()
        if (values % 1).any() and len(np.unique(values)) > _MAX_ROUNDED_VALUES:
            bits[name] = find_max_bits(values, MANTISSA_BITS, _MAX_ROUNDED_VALUES)
            frame[name] = frame[name].map_partitions(_round_partition, bits[name])
    return frame, bits


def _round_partition(column: pd.Series, bits: int) -> pd.Series:
    """Return `column` with its non-missing values rounded to `bits` mantissa bits."""
    return column.where(column.isna(), round_to_odd(column.to_numpy(), bits))
