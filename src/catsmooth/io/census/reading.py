"""Reading a census and aligning it with a survey's variables, for poststratification.

A census is a set of population totals (control totals): one joint table, or several margins.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from catsmooth.arrays import Ints, sum_by_index
from catsmooth.data.distinct import deduplicate_rows
from catsmooth.data.factors import Factor
from catsmooth.data.labels import format_label_list
from catsmooth.data.observations import Observations
from catsmooth.data.population_totals import PopulationMargin, PopulationTotals
from catsmooth.data.recoding import replace_variable
from catsmooth.data.schema import Schema
from catsmooth.errors import DataError, Option
from catsmooth.io.census.levels import align_levels, encode_labels
from catsmooth.io.census.tables import (
    ROUNDING_TOLERANCE,
    CensusTable,
    is_constant_within,
    is_proportion_total,
    read_census_tables,
)
from catsmooth.io.input_types import TableInput
from catsmooth.io.side_information.covariates import (
    add_covariates,
    build_covariate,
    get_covariate_names,
)

# With two levels, a covariate is collinear with the variable's main effect.
_MIN_LEVELS_FOR_COVARIATE = 3


def read_census(
    observations: Observations, census: TableInput, counts: Hashable = None
) -> tuple[Observations, PopulationTotals]:
    """Return the recoded observations and the census, which then use the same schema.

    The schema gains the levels that only the census lists. An integer column gets exact levels, or
    the census's bands as declared bins. A census column that is not in the survey becomes a
    covariate of a census variable within whose levels it is constant. Otherwise it is summed over.
    The observations' notes record these decisions.

    Args:
        census: A frame or file with a row for each cell or person, a crosstab, a pandas Series of
            counts by level, `{column: {level: count}}`, or a list of such margins.
        counts: The column of counts or proportions. By default, the one that is not in the survey.
            False means that each row is one person.

    >>> from catsmooth.io.encoding.training import read_observations
    >>> sample = read_observations({"area": ["a", "c"]})
    >>> rows, census = read_census(sample, {"area": {"a": 9, "b": 4, "c": 7}})
    >>> rows.schema.variables[0].levels, census.margins[0].totals.tolist()
    (('a', 'b', 'c'), [9.0, 4.0, 7.0])
    """
    tables = read_census_tables(observations.schema, census, counts)
    if not tables:
        raise DataError("The census is empty. Give a table, or a list of margins.")
    totals = [float(table.populations.sum()) for table in tables]
    if min(totals) < (1 - ROUNDING_TOLERANCE) * max(totals):
        total_list = ", ".join(f"{total:,.10g}" for total in totals)
        raise DataError(
            f"The margins disagree: their totals are {total_list}. Give margins of one population, "
            "all as counts or all as proportions."
        )
    observations = align_levels(observations, tables)
    schema, margins, notes = observations.schema, [], list(observations.notes)
    for table in tables:
        codes = _encode_table(schema, table)
        margin = _build_margin(schema, table, codes)
        margins.append(margin)
        notes += [f"Census: {note}" for note in table.notes]
        notes += _describe_missing_levels(observations, margin)
        for name, column in table.extra_columns.items():
            schema, note = _apply_extra_column(schema, table, codes, name, column)
            notes.append(note)
    # A population is at least as large as its sample, so smaller totals are relative sizes.
    has_counts = any(table.is_microdata for table in tables) or (
        totals[0] >= observations.sample_size and not is_proportion_total(totals[0])
    )
    observations = replace(observations, schema=schema, notes=tuple(dict.fromkeys(notes)))
    return observations, PopulationTotals(tuple(margins), has_counts)


def _encode_table(schema: Schema, table: CensusTable) -> Ints:
    """Return `(rows, census variables)` codes. Only a row with a count of 0 can have `UNSEEN`."""
    columns = []
    for index, (labels, label_index) in table.variable_columns.items():
        variable = schema.variables[index]
        codes = encode_labels(variable, labels.values)[label_index]
        columns.append(codes)
        if (unmatched_mask := (codes < 0) & (table.populations > 0)).any():
            label = labels.values[label_index[unmatched_mask.argmax()]]
            raise DataError(
                f"The census has {label!r} in column {variable.name!r}, which matches none of its "
                f"levels ({format_label_list(variable.levels)}), or several. Use the same labels "
                "in every margin."
            )
    return np.column_stack(columns)


def _build_margin(schema: Schema, table: CensusTable, codes: Ints) -> PopulationMargin:
    """Return the population total of each populated cell. None may be a structural zero."""
    variables, populated_mask = tuple(table.variable_columns), table.populations > 0
    level_counts = [schema.level_counts[index] for index in variables]
    cells, cell_index = deduplicate_rows(codes[populated_mask], level_counts)
    margin_schema = schema.select_variables(variables)
    for pattern in margin_schema.structural_zeros:
        if np.all([cells[:, column] == code for column, code in pattern], axis=0).any():
            cell = {
                margin_schema.names[column]: margin_schema.variables[column].levels[code]
                for column, code in pattern
            }
            raise DataError(
                f"The census has people in {cell}, which is declared impossible. Correct the "
                "census, or take the combination out of ",
                Option("impossible"),
                ".",
            )
    totals = sum_by_index(cell_index, table.populations[populated_mask])
    return PopulationMargin(variables, cells.astype(np.intp), totals)


def _describe_missing_levels(observations: Observations, margin: PopulationMargin) -> list[str]:
    """Return a note for each variable whose missing level has respondents but no population."""
    notes = []
    for index, codes in zip(margin.variable_indices, margin.codes.T, strict=True):
        variable = observations.schema.variables[index]
        missing_code = len(variable.levels) - 1
        if (
            variable.has_missing
            and not observations.is_missing_at_random
            and missing_code not in codes
        ):
            count = observations.counts[observations.codes[:, index] == missing_code].sum()
            notes.append(
                f"Census: no cell has {variable.name!r} missing, so the {count:,.0f} respondents "
                "with that level represent nobody."
            )
    return notes


def _apply_extra_column(
    schema: Schema, table: CensusTable, codes: Ints, name: Hashable, column: Factor
) -> tuple[Schema, str]:
    """Return the schema, with `column` as a covariate if it is one, and a note on its use.

    Of nested variables, such as state and county, the one with the fewest levels gets the
    covariate.
    """
    rows = np.flatnonzero(codes.min(axis=1) >= 0)
    level_codes = dict(zip(table.variable_columns, codes[rows].T, strict=True))
    for index in sorted(level_codes, key=schema.level_counts.__getitem__):
        variable = schema.variables[index]
        if not is_constant_within(column.codes[rows], level_codes[index]):
            continue
        if name in get_covariate_names(variable):
            return schema, f"Census: {name!r} is already a covariate of {variable.name!r}."
        if variable.known_level_count < _MIN_LEVELS_FOR_COVARIATE:
            break
        row_by_level = np.full(len(variable.levels), -1)
        row_by_level[level_codes[index]] = rows
        message_prefix = (f"Column {name!r} of the census",)
        if (covariate := build_covariate(name, column, row_by_level, message_prefix)) is None:
            break
        schema = replace_variable(schema, index, add_covariates(variable, [covariate]))
        return schema, f"Census: {name!r} is a covariate of {variable.name!r}."
    return schema, f"Census: summed over {name!r}, which is not in the survey."
