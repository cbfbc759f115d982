"""Reading a contingency table as observations."""

from collections.abc import Hashable, Sequence

import numpy as np

from catsmooth.arrays import Floats, Ints, split_rows
from catsmooth.data.factors import ColumnLabels, Factor, get_code_dtype
from catsmooth.data.labels import LabelIndex, as_list, format_label_list, to_python_scalar
from catsmooth.data.limits import check_level_count
from catsmooth.data.observations import (
    Observations,
    build_no_observations_error,
    check_no_structural_zeros,
)
from catsmooth.data.schema import Schema, Variable
from catsmooth.errors import DataError, Option, OptionError
from catsmooth.io.encoding.options import (
    ImpossibleOption,
    LevelsOption,
    NamesOption,
    read_declared_levels,
)
from catsmooth.io.encoding.queries import add_structural_zeros
from catsmooth.io.encoding.training import read_observations
from catsmooth.io.in_memory.columns import detect_library, factorize_column
from catsmooth.io.input_types import TableInput
from catsmooth.io.parsing.weights import check_weights
from catsmooth.io.sources import create_column_source
from catsmooth.io.totals import build_non_count_error, drop_margins

# A table in long form: a factor for each variable, by name, and the count of each cell.
type _LongTable = tuple[dict[Hashable, Factor], Floats]


def read_contingency_table(
    table: TableInput,
    *,
    names: NamesOption = None,
    levels: LevelsOption = None,
    ordered: NamesOption = None,
    impossible: ImpossibleOption = None,
) -> Observations:
    """Return the observations that a table of counts describes.

    Args:
        table: An array with one axis per variable, a pandas or scipy crosstab, or a pandas Series
            indexed by the variables. The margins of a pandas table are removed.
        names: A name for each variable.
        levels: `{name: [levels]}`. For an array, these label its axes.
        ordered: The names of the ordinal variables.
        impossible: The structural zeros, as `[{name: level, ...}]`.
    """
    counts = _read_cell_counts(table)
    if detect_library(table) == "pandas":
        columns, counts = _unpivot_pandas_table(table, counts, names)
        declared_levels = read_declared_levels(
            LabelIndex(list(columns)), levels, range(len(columns))
        )
        columns, counts = drop_margins(create_column_source(columns), counts, declared_levels)
        source = create_column_source(columns, "pandas")
    elif _is_scipy_crosstab(table):
        columns, counts = _unpivot_scipy_crosstab(table, counts, names)
        source = create_column_source(columns, "numpy")
    else:
        schema = _build_array_schema(counts.shape, names, levels, ordered)
        schema = add_structural_zeros(schema, impossible)
        codes, nonzero_counts = _find_nonzero_cells(counts)
        check_no_structural_zeros(schema, codes)
        return Observations(schema, codes, nonzero_counts)
    return read_observations(
        source,
        counts=counts,
        levels=levels,
        ordered=ordered,
        impossible=impossible,
        numeric=False,
        check_roles=False,
    )


def _find_nonzero_cells(counts: np.ndarray) -> tuple[Ints, Floats]:
    """Return the `(cells, axes)` codes and the counts of the nonzero cells, in row-major order.

    The axes are split into two groups of about `sqrt(counts.size)` cells. A cell's codes then take
    one division and two table lookups, instead of a division for each axis.
    """
    cell_count = np.count_nonzero(counts)
    codes = np.empty((cell_count, counts.ndim), get_code_dtype(max(counts.shape)))
    nonzero_counts, flat_counts = np.empty(cell_count), counts.reshape(-1)
    split_axis = int(np.searchsorted(np.cumprod(counts.shape), counts.size**0.5))
    leading_codes, trailing_codes = (
        np.indices(shape, codes.dtype).reshape(len(shape), int(np.prod(shape))).T.copy()
        for shape in (counts.shape[:split_axis], counts.shape[split_axis:])
    )
    offset = 0
    for chunk in split_rows(flat_counts.size, 4):
        cell_indices = np.flatnonzero(flat_counts[chunk]) + chunk.start
        rows = slice(offset, offset + len(cell_indices))
        leading_index, trailing_index = np.divmod(cell_indices, len(trailing_codes))
        codes[rows, :split_axis] = leading_codes.take(leading_index, 0)
        codes[rows, split_axis:] = trailing_codes.take(trailing_index, 0)
        nonzero_counts[rows] = flat_counts[cell_indices]
        offset = rows.stop
    return codes, nonzero_counts


def _is_scipy_crosstab(table: TableInput) -> bool:
    return detect_library(table) == "scipy" and hasattr(table, "elements")


def _read_cell_counts(table: TableInput) -> np.ndarray:
    """Return the table as a dense array of nonnegative integer counts, not all zero."""
    table = table.count if _is_scipy_crosstab(table) else table
    try:
        if (
            detect_library(table) == "pandas"
        ):  # `unstack` leaves NaN in the cells with no observations.
            table = table.astype(np.float64).fillna(0)
        counts = table.toarray() if detect_library(table) == "scipy" else np.asarray(table)
        if counts.dtype.kind not in "biuf":
            counts = counts.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"The table must be a rectangular array of counts ({error}). "
            "For a file, or one row per cell, use fit with ",
            Option("counts"),
            ".",
        ) from None
    # Fractions get an error that is specific to tables, so they are tested between the two checks.
    check_weights(counts, ("The table",), require_integers=False)
    if counts.dtype.kind == "f" and (fractions := counts[counts != np.floor(counts)]).size:
        raise build_non_count_error("The table", fractions[0].item())
    check_weights(counts, ("The table",), require_integers=True)
    if not counts.ndim or not counts.any():
        raise build_no_observations_error()
    return counts


def _resolve_names(names: NamesOption, default_names: Sequence[Hashable]) -> list[Hashable]:
    """Return a distinct name for each variable: `names` if given, or else `default_names`."""
    resolved = (
        list(default_names)
        if names is None
        else [to_python_scalar(name) for name in as_list(names)]
    )
    if len(set(resolved)) != len(resolved) or len(resolved) != len(default_names):
        raise OptionError(
            f"The table has {len(default_names)} variables, but their names are "
            f"{format_label_list(resolved)}. Give each a different name with ",
            Option("names"),
            ".",
        )
    return resolved


def _build_array_schema(
    shape: tuple[int, ...], names: NamesOption, levels: LevelsOption, ordered: NamesOption
) -> Schema:
    """Return a schema with a variable for each axis. Names and levels default to 0, 1, ..."""
    name_lookup = LabelIndex(_resolve_names(names, range(len(shape))))
    declared_levels = read_declared_levels(name_lookup, levels, range(len(shape)))
    ordered_axes = {
        name_lookup.get_column_index(name, Option("ordered")) for name in as_list(ordered)
    }
    variables = []
    for axis, (name, size) in enumerate(zip(name_lookup.labels, shape, strict=True)):
        check_level_count(name, size)
        axis_levels = declared_levels.get(axis, tuple(range(size)))
        if len(axis_levels) != size:
            raise OptionError(
                Option("levels"),
                f" lists {len(axis_levels)} levels for {name!r}, but that axis of the table has "
                f"{size}. List one for each position.",
            )
        variables.append(Variable(name, axis_levels, axis in ordered_axes))
    return Schema(tuple(variables))


def _unpivot_pandas_table(table: TableInput, counts: np.ndarray, names: NamesOption) -> _LongTable:
    """Return a frame or Series in long form, with a variable for each level of each index."""
    indices_by_axis = np.indices(counts.shape).reshape(counts.ndim, -1)
    factors = []
    default_names: list[Hashable] = []
    for axis, cell_indices in zip(table.axes, indices_by_axis, strict=True):
        for index_level, name in enumerate(axis.names):
            labels, codes = factorize_column(name, axis.get_level_values(index_level))
            factors.append(Factor(labels, codes[cell_indices]))
            default_names.append(len(default_names) if name is None else to_python_scalar(name))
    return dict(zip(_resolve_names(names, default_names), factors, strict=True)), counts.ravel()


def _unpivot_scipy_crosstab(
    table: TableInput, counts: np.ndarray, names: NamesOption
) -> _LongTable:
    """Return the result of `scipy.stats.contingency.crosstab` in long form."""
    indices_by_axis = np.indices(counts.shape).reshape(counts.ndim, -1)
    factors = [
        Factor(
            ColumnLabels(tuple(map(to_python_scalar, labels)), has_source_order=True), cell_indices
        )
        for labels, cell_indices in zip(table.elements, indices_by_axis, strict=True)
    ]
    variable_names = _resolve_names(names, range(counts.ndim))
    return dict(zip(variable_names, factors, strict=True)), counts.ravel()
