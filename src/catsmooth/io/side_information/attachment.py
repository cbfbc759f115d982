"""Attaching the side information of `covariates=`, `neighbors=` and `coordinates=` to a schema."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Ints, group_indices
from catsmooth.data.exact_levels import use_exact_levels
from catsmooth.data.factors import assign_codes
from catsmooth.data.labels import LabelIndex, format_label_list
from catsmooth.data.observations import Observations
from catsmooth.data.recoding import is_in_structural_zero, replace_variable
from catsmooth.data.schema import UNSEEN, Schema, Variable
from catsmooth.data.side_information import SideInformation
from catsmooth.errors import DataError, Option, OptionError
from catsmooth.io.encoding.level_keys import (
    add_levels,
    find_unlisted_levels,
    match_keys,
    reset_named_index,
)
from catsmooth.io.encoding.name_matching import find_misspelling, normalize_key
from catsmooth.io.in_memory.columns import factorize_column
from catsmooth.io.input_types import ColumnKey, TableInput
from catsmooth.io.inputs import open_rows
from catsmooth.io.name_patterns import is_total_label
from catsmooth.io.side_information.coordinates import read_points
from catsmooth.io.side_information.covariates import add_covariates, build_covariate
from catsmooth.io.side_information.geometry import find_adjacent_areas, is_geometry, read_polygons
from catsmooth.io.sources import Source

# `{variable name: frame or path}`.
SideTablesOption = Mapping[ColumnKey, TableInput] | None


class _SideTable(NamedTuple):
    """One entry of an option, before its keys are matched to the final levels.

    Attributes:
        option: The option that gave the table.
        variable_index: The variable whose levels the table describes.
        key_columns: The distinct keys of each column that holds levels.
        attach: A function that takes the variable, with its final levels, and returns it with this
            table's information.
    """

    option: Option
    variable_index: int
    key_columns: Sequence[Sequence[Hashable]]
    attach: Callable[[Variable], Variable]


def attach_side_information(
    observations: Observations,
    covariates: SideTablesOption = None,
    neighbors: SideTablesOption = None,
    coordinates: SideTablesOption = None,
) -> Observations:
    """Return `observations` with side information attached to the named variables.

    Each option is `{variable name: frame or path}`. A table's keys declare the variable's levels,
    so an area with no respondents becomes a level. A binned integer variable gets one level for
    each value, which requires `observations.numbers`.

    >>> from catsmooth.io.encoding.training import read_observations
    >>> areas = {"county": ["a", "b", "c"], "income": [31.0, 42.0, 38.0]}
    >>> rows = attach_side_information(read_observations({"county": ["a", "c"]}), {"county": areas})
    >>> rows.schema.variables[0].levels, rows.codes.tolist()
    (('a', 'b', 'c'), [[0], [2]])
    """
    entries = list(_iterate_entries(observations.schema, covariates, neighbors, coordinates))
    if not entries:
        return observations
    for option, index, _ in entries:
        observations = _unbin_key_variable(observations, index, option)
    schema, codes = attach_to_schema(
        observations.schema, observations.codes, covariates, neighbors, coordinates
    )
    return replace(observations, schema=schema, codes=codes)


def attach_to_schema(
    schema: Schema,
    codes: Ints,
    covariates: SideTablesOption = None,
    neighbors: SideTablesOption = None,
    coordinates: SideTablesOption = None,
) -> tuple[Schema, Ints]:
    """Return the schema with side information and added levels, and `codes` recoded to it.

    The key variables must not be binned. Rows keep their order, and sorted rows stay sorted.
    """
    tables = []
    for option, index, data in _iterate_entries(schema, covariates, neighbors, coordinates):
        read_table = _read_neighbors if option.keyword == "neighbors" else _read_keyed_table
        table = read_table(schema, index, data, option)
        tables.append(table)
        _check_sampled_levels(schema.variables[index], codes[:, index], table)
        for keys in table.key_columns:
            schema, codes = add_levels(schema, codes, index, keys)
    for table in tables:
        variable = table.attach(schema.variables[table.variable_index])
        schema = replace_variable(schema, table.variable_index, variable)
    return schema, codes


def _iterate_entries(
    schema: Schema,
    covariates: SideTablesOption,
    neighbors: SideTablesOption,
    coordinates: SideTablesOption,
) -> Iterator[tuple[Option, int, TableInput]]:
    """Yield `(option, variable index, table)` for each entry of each option.

    Neighbors come last, because they may omit levels.
    """
    options = {"covariates": covariates, "coordinates": coordinates, "neighbors": neighbors}
    for keyword, tables in options.items():
        if tables is not None and not isinstance(tables, Mapping):
            raise OptionError(
                Option(keyword),
                f" must be {{column: frame or path}}, not {type(tables).__name__}. Name the "
                "column whose levels the table describes.",
            )
        for name, data in (tables or {}).items():
            yield Option(keyword), schema.name_lookup.get_column_index(name, Option(keyword)), data


def _unbin_key_variable(observations: Observations, index: int, option: Option) -> Observations:
    """Return `observations` with a level for each integer of the variable, if it is binned."""
    schema = observations.schema
    variable = schema.variables[index]
    if (bins := variable.bins) is None:
        return observations
    if not bins.is_integer or observations.numbers is None or is_in_structural_zero(schema, index):
        raise OptionError(
            f"Column {variable.name!r} was read as a quantity and binned, but ",
            option,
            " needs its values as levels. Read it as labels with ",
            Option("numeric", {variable.name: False}, f"--no-numeric {variable.name}"),
            ".",
        )
    variable = replace(variable, bins=replace(bins, is_declared=False))
    observations = replace(observations, schema=replace_variable(schema, index, variable))
    return use_exact_levels(observations, [index]).merge_rows()


def _check_sampled_levels(variable: Variable, row_codes: Ints, table: _SideTable) -> None:
    """Raise `DataError` if `table` lacks a sampled level.

    A neighbor table may lack a level that has no neighbors, unless its unmatched keys suggest a
    misspelling or a different coding.
    """
    key_codes = np.concatenate([match_keys(variable, keys) for keys in table.key_columns])
    unlisted_levels = find_unlisted_levels(variable, row_codes, key_codes)
    if not unlisted_levels:
        return
    keys = [key for column in table.key_columns for key in column]
    unmatched_keys = list(
        dict.fromkeys(keys[index] for index in np.flatnonzero(key_codes == UNSEEN))
    )
    similar_pair = find_misspelling(unlisted_levels, unmatched_keys)
    if table.option.keyword == "neighbors" and not similar_pair:
        matched_count = len(np.unique(key_codes[key_codes >= 0]))
        if not unmatched_keys or len(unlisted_levels) <= matched_count:
            return
    hint = (
        f" Its keys that match no level are {format_label_list(unmatched_keys)}."
        if unmatched_keys
        else ""
    )
    if similar_pair:
        hint = f" It has {similar_pair[1]!r}, which resembles {similar_pair[0]!r}."
    raise DataError(
        table.option,
        f" for {variable.name!r} lacks {len(unlisted_levels):,} of the levels in the data: "
        f"{format_label_list(unlisted_levels)}.{hint} Spell the keys as the data does, or add a "
        "row for each level; its other cells may be empty.",
    )


def _read_keyed_table(schema: Schema, index: int, data: TableInput, option: Option) -> _SideTable:
    """Return a table of covariates or coordinates, with a key column and a row for each level."""
    variable, source = schema.variables[index], open_rows(reset_named_index(data, schema))
    key_index = LabelIndex(source.names).find_name(variable.name)
    if key_index is None or len(source.names) < 2 or not source.row_count:
        raise DataError(
            option,
            f" for {variable.name!r} has {source.row_count:,} rows and the columns "
            f"{format_label_list(source.names)}. Give a key column named {variable.name!r}, at "
            "least one other column, and a row for each level.",
        )
    keys = _read_row_keys(source, key_index)
    if None in keys:
        raise DataError(
            option,
            f" for {variable.name!r} has no key in data row {keys.index(None) + 1:,}. Fill it in, "
            "or remove the row.",
        )
    rows = [
        row for row, key in enumerate(keys) if not is_total_label(key) or key in variable.levels
    ]
    keys = [keys[row] for row in rows]
    _check_unique_keys(variable, keys, assign_codes(keys)[1], option)
    column_indices = [column for column in range(len(source.names)) if column != key_index]

    def attach(variable: Variable) -> Variable:
        """Return `variable`, which has its final levels, with the table's columns attached."""
        level_codes = _match_all_keys(variable, keys, option)
        _check_unique_keys(variable, keys, level_codes, option)
        row_by_level = np.full(len(variable.levels), -1)
        row_by_level[level_codes] = rows
        if option.keyword == "coordinates":
            points = read_points(source, column_indices, variable.name)
            points = np.where(row_by_level[:, None] < 0, np.nan, points[row_by_level])
            side_information = variable.side_information or SideInformation()
            return replace(variable, side_information=replace(side_information, coordinates=points))
        covariates = []
        for column in column_indices:
            name = source.names[column]
            factor = factorize_column(name, source.get_column(column))
            message_prefix = f"Column {name!r} of ", option
            covariates.append(build_covariate(name, factor, row_by_level, message_prefix))
        return add_covariates(variable, filter(None, covariates))

    return _SideTable(option, index, [keys], attach)


def _read_row_keys(source: Source, column_index: int) -> list[Hashable]:
    """Return the label in each row of one column."""
    labels, codes = factorize_column(source.names[column_index], source.get_column(column_index))
    return [labels.values[code] for code in codes.tolist()]


def _match_all_keys(variable: Variable, keys: Sequence[Hashable], option: Option) -> Ints:
    """Return the level code of each key, after the table's levels have been added."""
    level_codes = match_keys(variable, keys)
    if (unmatched_mask := level_codes < 0).any():
        raise DataError(
            option,
            f" for {variable.name!r} has the key {keys[int(unmatched_mask.argmax())]!r}, which "
            "could match several levels. Spell the keys alike in the data and in every table.",
        )
    return level_codes


def _check_unique_keys(
    variable: Variable, keys: Sequence[Hashable], codes: Ints, option: Option
) -> None:
    """Raise `DataError` if several `keys` have the same entry in `codes`."""
    if (repeated_mask := np.bincount(codes)[codes] > 1).any():
        repeated_code = codes[repeated_mask.argmax()]
        repeated_keys = [keys[row] for row in np.flatnonzero(codes == repeated_code).tolist()]
        raise DataError(
            option,
            f" for {variable.name!r} has {len(repeated_keys):,} rows for the key "
            f"{format_label_list(dict.fromkeys(repeated_keys))}. Give one row for each level.",
        )


def _read_neighbors(schema: Schema, index: int, data: TableInput, option: Option) -> _SideTable:
    """Return the adjacency in a two-column edge list, or that of GeoJSON polygons."""
    variable = schema.variables[index]
    if is_geometry(data):
        polygons = read_polygons(data, variable)
        attach = partial(_attach_neighbors, [polygons.keys] * 2, find_adjacent_areas(polygons))
        return _SideTable(option, index, [polygons.keys], attach)
    source = open_rows(data)
    if len(source.names) == 1:
        source = open_rows(reset_named_index(data, schema))
    if len(source.names) != 2 or not source.row_count:
        raise DataError(
            option,
            f" for {variable.name!r} has {source.row_count:,} rows and the columns "
            f"{format_label_list(source.names)}. Give two columns of levels, with a row for each "
            "pair of neighbors, or polygons as GeoJSON.",
        )
    key_columns, key_indices = [], []
    for column in 0, 1:
        # None is numbered first, so that an empty cell has the index -1.
        keys, codes = assign_codes([None, *_read_row_keys(source, column)])
        _check_single_spelling(variable, keys[1:])
        key_columns.append(keys[1:])
        key_indices.append(codes[1:] - 1)
    pairs = np.column_stack(key_indices)
    attach = partial(_attach_neighbors, key_columns, pairs[pairs.min(axis=1) >= 0])
    return _SideTable(option, index, key_columns, attach)


def _check_single_spelling(variable: Variable, keys: Sequence[Hashable]) -> None:
    """Raise `DataError` if a second spelling of a key would become a separate level."""
    codes = match_keys(variable, keys)
    for indices in group_indices(map(normalize_key, keys)).values():
        if len(indices) > 1 and codes[indices].min() < 0:
            raise DataError(
                Option("neighbors"),
                f" for {variable.name!r} has the keys "
                f"{format_label_list(keys[index] for index in indices)}. Use one spelling, or "
                "declare each as a level in ",
                Option("levels"),
                ".",
            )


def _attach_neighbors(
    key_columns: Sequence[Sequence[Hashable]], key_pairs: Ints, variable: Variable
) -> Variable:
    """Return `variable` with neighbors. Column `i` of `key_pairs` indexes `key_columns[i]`."""
    endpoint_codes = [
        _match_all_keys(variable, keys, Option("neighbors"))[key_indices]
        for keys, key_indices in zip(key_columns, key_pairs.T, strict=True)
    ]
    pairs = np.sort(np.column_stack(endpoint_codes), axis=1)
    pairs = np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)
    side_information = variable.side_information or SideInformation()
    return replace(variable, side_information=replace(side_information, neighbors=pairs))
