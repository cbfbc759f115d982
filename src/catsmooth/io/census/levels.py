"""Aligning the levels of a survey's variable with the labels in a census column."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, sum_by_index
from catsmooth.data.distinct import group_by_keys
from catsmooth.data.exact_levels import use_exact_levels
from catsmooth.data.labels import format_label_list
from catsmooth.data.observations import Observations
from catsmooth.data.recoding import is_in_structural_zero, replace_variable
from catsmooth.data.schema import Variable
from catsmooth.errors import DataError, Option
from catsmooth.io.census.bands import bin_by_bands, read_bands
from catsmooth.io.census.tables import CensusTable
from catsmooth.io.encoding.level_keys import (
    add_levels,
    find_unlisted_levels,
    match_keys,
)
from catsmooth.io.encoding.name_matching import find_misspelling, normalize_key
from catsmooth.io.name_patterns import is_total_label, may_be_total
from catsmooth.io.parsing.number_columns import parse_nullable_numbers
from catsmooth.io.parsing.number_labels import parse_label_numbers

# A tail of the census is outside the sampled population if the survey has no respondents there,
# although a random sample would be expected to have more than this many.
_MAX_EXPECTED_RESPONDENTS = 10
# If values inside the survey's range are unsampled too, the tail must also be a run of unsampled
# values whose probability is at most this.
_MAX_RUN_PROBABILITY = 1e-3


def align_levels(observations: Observations, tables: Sequence[CensusTable]) -> Observations:
    """Return `observations` with the bins and the levels that the census's labels need.

    Bands are matched first, so that single values in another margin are located in them.
    """
    columns = [(table, index) for table in tables for index in table.variable_columns]
    for table, index in columns:
        variable, labels = observations.schema.variables[index], _get_labels(table, index)
        if variable.bins is not None and _are_bin_labels(variable, labels):
            variable = replace(variable, bins=replace(variable.bins, is_declared=True))
            schema = replace_variable(observations.schema, index, variable)
            observations = replace(observations, schema=schema)
        elif (bands := read_bands(variable, labels)) is not None:
            _check_sampled_range(observations, table, index)
            observations = bin_by_bands(observations, index, bands)
    for table, index in columns:
        if not is_in_structural_zero(observations.schema, index):
            unbinned = use_exact_levels(observations, [index])
            observations = observations if unbinned is observations else unbinned.merge_rows()
        _check_sampled_range(observations, table, index)
        observations = _add_census_levels(observations, table, index)
    return observations


def encode_labels(variable: Variable, labels: Sequence[Hashable]) -> Ints:
    """Return the level code of each of the distinct census `labels`, or `UNSEEN`."""
    codes = match_keys(variable, labels)
    if (bins := variable.bins) is None or _are_bin_labels(variable, labels):
        return codes
    if (bands := read_bands(variable, labels)) is not None:
        band_codes = dict(zip(bands.labels, bands.locate_in_bins(bins).tolist(), strict=True))
        return np.array(list(map(band_codes.get, labels, codes.tolist(), strict=True)))
    numbers = _parse_census_numbers(labels)
    return np.where(np.isfinite(numbers), bins.find_bin_index(numbers), codes)


def _parse_census_numbers(labels: Sequence[Hashable]) -> Floats:
    """Return each label's number, with the decimal mark inferred from `labels`, or NaN."""
    numbers = parse_nullable_numbers(labels)
    return parse_label_numbers(labels) if numbers is None else numbers


def _get_labels(table: CensusTable, index: int) -> tuple[Hashable, ...]:
    return table.variable_columns[index].labels.values


def _sum_by_label(table: CensusTable, index: int) -> Floats:
    """Return the population of each label of the variable at `index`."""
    return sum_by_index(table.variable_columns[index].codes, table.populations)


def _are_bin_labels(variable: Variable, labels: Sequence[Hashable]) -> bool:
    """Return whether every nonmissing label is a level of the binned `variable`."""
    return None not in variable.level_lookup.find_labels(
        [label for label in labels if label is not None]
    )


def _add_census_levels(observations: Observations, table: CensusTable, index: int) -> Observations:
    """Return `observations` with the levels that only the census lists.

    Raises:
        DataError: If the census lacks a sampled level, or if a new label cannot be a level or
            looks like a total or a misspelling.
    """
    variable, labels = observations.schema.variables[index], _get_labels(table, index)
    label_codes, totals = encode_labels(variable, labels), _sum_by_label(table, index)
    missing_mask = np.array([label is None for label in labels])
    new_mask = ((label_codes < 0) | (missing_mask & observations.is_missing_at_random)) & (
        totals > 0
    )
    new_labels = list(compress(labels, new_mask))
    unlisted_levels = find_unlisted_levels(variable, observations.codes[:, index], label_codes)
    message_prefix = f"The census has {format_label_list(new_labels)} in column {variable.name!r}"
    if None in new_labels or (new_labels and variable.bins is not None):
        raise DataError(
            f"{message_prefix}, whose levels are {format_label_list(variable.levels)}. Give every "
            "row one of the levels, or a number if the column is numeric. A missing label is not a "
            "level."
        )
    if unlisted_levels:
        unlisted_mask = np.isin(observations.codes[:, index], match_keys(variable, unlisted_levels))
        hint = f"{message_prefix}, which the survey lacks; check the spelling. "
        raise DataError(
            f"The census lacks {format_label_list(unlisted_levels)} in column "
            f"{variable.name!r}, so "
            f"{observations.counts[unlisted_mask].sum():,.0f} of {observations.sample_size:,.0f} "
            f"respondents would not count. {hint if new_labels else ''}"
            "List every level of the survey, with a count of 0 if it is outside the population."
        )
    if not new_labels:
        return observations
    _check_new_labels(table, index, variable, new_mask)
    if variable.side_information is not None:
        raise DataError(
            f"{message_prefix}, which its covariates, neighbors or coordinates lack. Correct the "
            "spelling, or add a row for each such level to those tables; its other cells may be "
            "empty."
        )
    keys = list(compress(labels, new_mask | (label_codes >= 0)))
    schema, codes = add_levels(observations.schema, observations.codes, index, keys)
    return replace(observations, schema=schema, codes=codes)


def _check_new_labels(table: CensusTable, index: int, variable: Variable, new_mask: Bools) -> None:
    """Raise `DataError` if a label in `new_mask` looks like a total or a misspelled level."""
    labels, totals = _get_labels(table, index), _sum_by_label(table, index)
    for label, total in zip(compress(labels, new_mask), totals[new_mask], strict=True):
        if is_total_label(label) or (may_be_total(label) and total == totals.max()):
            raise DataError(
                f"The census has {label!r} in column {variable.name!r}, which looks like a total "
                "but is not the sum of the other rows. Remove those rows, or declare the level in ",
                Option("levels"),
                ".",
            )
    if spellings := _find_misspelling(table, index, new_mask):
        raise DataError(
            f"The census has both {spellings[0]!r} and {spellings[1]!r} in column "
            f"{variable.name!r}. Use one spelling, or declare both when fitting, in ",
            Option("levels"),
            ".",
        )


def _find_misspelling(
    table: CensusTable, index: int, new_mask: Bools
) -> tuple[Hashable, Hashable] | None:
    """Return a new label and another label of the census that name the same level, or None.

    Either they have the same normalized text, or they are similar and each has exactly the cells
    that the other lacks, in a census whose other levels are complete.
    """
    labels, codes = _get_labels(table, index), table.variable_columns[index].codes
    first_by_text: dict[str, int] = {}
    for label_index in np.argsort(new_mask, kind="stable").tolist():
        first_index = first_by_text.setdefault(normalize_key(labels[label_index]), label_index)
        if first_index != label_index and new_mask[label_index]:
            return labels[label_index], labels[first_index]
    other_codes = [
        factor.codes
        for other_index, factor in table.variable_columns.items()
        if other_index != index
    ]
    if not other_codes:
        return None
    # A cell is a combination of the levels of the other variables.
    cell = group_by_keys(*other_codes)[1]
    cell_counts = np.bincount(codes[group_by_keys(codes, cell)[0]])
    total_cell_count = cell.max() + 1
    incomplete_mask = cell_counts < total_cell_count
    if incomplete_mask.sum() > 2 and incomplete_mask.mean() > 0.5:
        return None  # The census is nested or sparse.
    similar_labels = find_misspelling(
        list(compress(labels, new_mask & incomplete_mask)),
        list(compress(labels, ~new_mask & incomplete_mask)),
    )
    if similar_labels is None:
        return None
    pair_codes = [labels.index(label) for label in similar_labels]
    covered_count = len(np.unique(cell[np.isin(codes, pair_codes)]))
    is_partition = covered_count == cell_counts[pair_codes].sum() == total_cell_count
    return similar_labels if is_partition else None


def _check_sampled_range(observations: Observations, table: CensusTable, index: int) -> None:
    """Raise `DataError` if the census extends an ordinal variable beyond the sampled population.

    Examples are children in the census of an adult survey, and a code such as 999.
    """
    variable, labels = observations.schema.variables[index], _get_labels(table, index)
    bins, level_values = variable.bins, variable.numeric_values
    if not variable.is_ordered or level_values is None or np.isnan(level_values).all():
        return
    low, high = np.nanmin(level_values), np.nanmax(level_values)
    if bins is not None:
        low, high = bins.distribution.knots[0], bins.distribution.knots[-1] - bins.is_integer
    totals = _sum_by_label(table, index)
    if (bands := read_bands(variable, labels)) is not None:
        totals = totals[[labels.index(label) for label in bands.labels]]
        labels, lows, highs = bands
    else:
        lows = highs = _parse_census_numbers(labels)
    lower_tail_mask, upper_tail_mask = (highs < low) & (totals > 0), (lows > high) & (totals > 0)
    for tail_mask in lower_tail_mask, upper_tail_mask:
        proportion = totals[tail_mask].sum() / table.populations.sum()
        if proportion * observations.effective_size <= _MAX_EXPECTED_RESPONDENTS:
            continue
        if (
            bins is None
            and bands is None
            and _may_be_unsampled_codes(lows, tail_mask, level_values)
        ):
            continue
        raise DataError(
            f"The census has {format_label_list(compress(labels, tail_mask))} in column "
            f"{variable.name!r}: {proportion:.0%} of its population, outside the survey's range of "
            f"{low:g} to {high:g}. Remove those rows if they are totals, codes or people whom the "
            "survey did not cover. To estimate them, declare them when fitting, in ",
            Option("levels"),
            " or ",
            Option("bins"),
            ". If the numbers are area codes, fit with ",
            Option("numeric", {variable.name: False}, f"--no-numeric {variable.name}"),
            ".",
        )


def _may_be_unsampled_codes(census_values: Floats, tail_mask: Bools, level_values: Floats) -> bool:
    """Return whether the census values in `tail_mask` could be the codes of unsampled areas.

    If `u` of the `m` census values inside the survey's range are unsampled, a run of `k` unsampled
    values has probability `((u + 1) / (m + 2))^k`, by Laplace's rule of succession. The tail must
    also be nearer to the survey's range than the length of that range.
    """
    low, high = np.nanmin(level_values), np.nanmax(level_values)
    inner_values = census_values[(low <= census_values) & (census_values <= high)]
    tail_values = census_values[tail_mask]
    unsampled_count = np.isin(inner_values, level_values, invert=True).sum()
    run_probability = ((unsampled_count + 1) / (len(inner_values) + 2)) ** tail_mask.sum()
    distance = np.maximum(low - tail_values, tail_values - high).min()
    return bool(
        unsampled_count and run_probability > _MAX_RUN_PROBABILITY and distance < high - low
    )
