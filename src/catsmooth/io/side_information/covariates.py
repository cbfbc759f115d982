"""Building level-specific covariates, such as each area's mean income, from a table's columns."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np

from catsmooth.arrays import Ints
from catsmooth.data.factors import Factor
from catsmooth.data.labels import is_zero_padded, sort_by_text, sort_by_value
from catsmooth.data.schema import Variable
from catsmooth.data.side_information import LabelCovariate, NumericCovariate, SideInformation
from catsmooth.io.parsing.number_columns import (
    MessagePrefix,
    parse_nullable_numbers,
    read_number_column,
)
from catsmooth.io.parsing.number_labels import parse_number_candidates

type Covariate = NumericCovariate | LabelCovariate


def build_covariate(
    name: Hashable, column: Factor, row_by_level: Ints, message_prefix: MessagePrefix
) -> Covariate | None:
    """Return the covariate in `column`, or None if it is constant or has unique labels.

    Numbers give a numeric covariate, unless they are zero-padded codes or declared levels. Other
    values give a categorical one.

    Args:
        row_by_level: The table's row for each level, or -1 if it has none.
        message_prefix: The start of an error message, which names the column and its table.
    """
    labels, codes = column
    label_codes = np.where(row_by_level < 0, -1, codes[row_by_level].astype(np.intp))
    values = [None if code < 0 else labels.values[code] for code in label_codes.tolist()]
    is_coded = labels.is_declared or any(map(is_zero_padded, values))
    if not is_coded and (numbers := parse_nullable_numbers(values)) is not None:
        if np.isinf(numbers).any():
            read_number_column(column, message_prefix)  # Raises the error that names the row.
        is_constant = len(np.unique(numbers[~np.isnan(numbers)])) < 2
        return None if is_constant else NumericCovariate(name, numbers)
    nonmissing_values = [value for value in values if value is not None]
    distinct_labels = set(nonmissing_values)
    if not is_coded and 2 * sum(map(_is_fractional, distinct_labels)) > len(distinct_labels):
        read_number_column(
            column, message_prefix
        )  # Measurements with a non-numeric token are an error.
    if len(distinct_labels) < 2 or len(distinct_labels) == len(nonmissing_values):
        return None
    if labels.is_declared:
        levels = [label for label in dict.fromkeys(labels.values) if label in distinct_labels]
    else:
        levels = sort_by_value(distinct_labels) or sort_by_text(distinct_labels)
    if len(nonmissing_values) < len(values):
        levels.append(None)
    code_by_label = {label: code for code, label in enumerate(levels)}
    return LabelCovariate(name, tuple(levels), np.array([code_by_label[value] for value in values]))


def get_covariate_names(variable: Variable) -> set[Hashable]:
    """Return the names of the covariates that `variable` has."""
    side_information = variable.side_information or SideInformation()
    numeric_names = {covariate.name for covariate in side_information.numeric_covariates}
    return numeric_names | {covariate.name for covariate in side_information.label_covariates}


def add_covariates(variable: Variable, covariates: Iterable[Covariate]) -> Variable:
    """Return `variable` with `covariates`, which replace any of the same name."""
    existing = variable.side_information or SideInformation()
    existing_covariates: list[Covariate] = [
        *existing.numeric_covariates,
        *existing.label_covariates,
    ]
    merged = {
        covariate.name: covariate for covariate in [*existing_covariates, *covariates]
    }.values()
    side_information = replace(
        existing,
        numeric_covariates=tuple(
            covariate for covariate in merged if isinstance(covariate, NumericCovariate)
        ),
        label_covariates=tuple(
            covariate for covariate in merged if isinstance(covariate, LabelCovariate)
        ),
    )
    return replace(variable, side_information=side_information)


def _is_fractional(label: Hashable) -> bool:
    """Return whether `label` is a number with a fractional part."""
    candidates = parse_number_candidates(label)
    return bool(candidates and candidates[0] % 1)
