"""Matching the labels in a query to the levels or the bins of one fitted variable."""

from collections.abc import Hashable, Sequence

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.data.bins import Bins
from catsmooth.data.labels import LabelIndex, build_comma_hint, format_label_list
from catsmooth.data.schema import ABSENT, UNSEEN, Variable
from catsmooth.errors import InvalidValueError, Option
from catsmooth.io.encoding.levels import find_level_codes
from catsmooth.io.name_patterns import is_na_token
from catsmooth.io.parsing.number_labels import check_finite, parse_label_numbers
from catsmooth.io.type_inference.column_types import LOW_CARDINALITY


def build_unknown_level_error(
    variable: Variable, label: Hashable, *remedy: str | Option
) -> InvalidValueError:
    """Return the error for a `label` that is not a level of `variable`.

    Args:
        remedy: Message parts that follow the advice to declare the level.
    """
    problem = f"Column {variable.name!r} has no level {label!r}"
    level_list = format_label_list(variable.levels)
    parts: tuple[str | Option, ...]
    if variable.bins is not None:
        expected = "a date, as in 2024-05-31" if variable.is_temporal else "a number"
        parts = (f"{problem}. Give {expected}, or one of its bins: {level_list}.",)
    elif hint := build_comma_hint(label, variable.levels):
        parts = (f"{problem}; its levels are {level_list}.{hint}",)
    else:
        if label is not None and LabelIndex(variable.dropped_labels).find_label(label) is not None:
            problem += ", because all its rows were dropped for missing values"
        may_be_quantity = len(variable.levels) > LOW_CARDINALITY or variable.is_ordered
        if variable.numeric_values is not None and may_be_quantity:
            remedy += (". If the column is a quantity, name it in ", Option("numeric"))
        parts = (
            f"{problem}; its levels are {level_list}. Declare it with ",
            Option("levels"),
            " when fitting",
            *remedy,
            ".",
        )
    return InvalidValueError(*parts, column=variable.name, value=label)


def parse_quantities(variable: Variable, labels: Sequence[Hashable]) -> Floats:
    """Return `labels` as numbers in the units of `variable.values`, with NaN for other labels."""
    if variable.is_temporal or variable.label_codes:
        return np.array(list(map(variable.get_number, labels)), np.float64)
    return parse_label_numbers(labels, variable.bins.decimal_mark if variable.bins else ".")


def is_missing_label(variable: Variable, label: Hashable) -> bool:
    """Return whether `label` is None, or is an NA token for a variable of numbers or dates."""
    if label is None:
        return True
    return (
        is_na_token(label)
        and variable.numeric_values is not None
        and label not in variable.level_lookup.index_by_label
    )


def get_missing_code(variable: Variable) -> int:
    """Return the code of a missing value: the missing level if there is one, or else `ABSENT`."""
    return len(variable.levels) - 1 if variable.has_missing else ABSENT


def encode_categorical_labels(
    variable: Variable, labels: tuple[Hashable, ...], *, use_nearest: bool
) -> Sequence[int]:
    """Return the level code of each label, `ABSENT` or `UNSEEN`.

    Args:
        use_nearest: Map an unseen number to the nearest level of an ordinal variable.
    """
    if labels == variable.levels:
        return range(len(labels))
    codes = find_level_codes(labels, variable.levels, variable.level_lookup)
    if UNSEEN in codes and (variable.is_temporal or variable.label_codes):
        # A value label also matches its numeric code, and a date matches in any format.
        by_number = {variable.get_number(level): code for code, level in enumerate(variable.levels)}
        pairs = zip(parse_quantities(variable, labels).tolist(), codes, strict=True)
        codes = [by_number.get(number, code) if code == UNSEEN else code for number, code in pairs]
    if UNSEEN in codes:  # Among numbers, an NA token is missing, as it is in fitting.
        missing_code = get_missing_code(variable)
        codes = [
            missing_code if code == UNSEEN and is_missing_label(variable, label) else code
            for label, code in zip(labels, codes, strict=True)
        ]
    if (
        use_nearest
        and variable.is_ordered
        and UNSEEN in codes
        and variable.numeric_values is not None
    ):
        return _assign_nearest_levels(
            variable.numeric_values, parse_quantities(variable, labels), codes
        )
    return codes


def _assign_nearest_levels(
    level_values: Floats, numbers: Floats, codes: Sequence[int]
) -> list[int]:
    """Return `codes` with each `UNSEEN` replaced by the level nearest to its finite number."""
    order = level_values.argsort()[: np.isfinite(level_values).sum()]
    new_codes = np.array(codes)
    unseen_mask = (new_codes == UNSEEN) & np.isfinite(numbers)
    if len(order):
        midpoints = (level_values[order[:-1]] + level_values[order[1:]]) / 2
        new_codes[unseen_mask] = order[midpoints.searchsorted(numbers[unseen_mask])]
    return new_codes.tolist()


def encode_numeric_labels(
    variable: Variable, bins: Bins, labels: tuple[Hashable, ...]
) -> tuple[Ints, Floats]:
    """Return the bin code and the number of each label of a numeric variable.

    The number is NaN for a missing value, and for a label that names a bin.
    """
    numbers = parse_quantities(variable, labels)
    check_finite(variable.name, numbers)
    codes = bins.find_bin_index(numbers)
    for index in np.flatnonzero(np.isnan(numbers)):
        label = None if is_na_token(labels[index]) else labels[index]
        if (code := variable.level_lookup.find_label(label)) is None and label is not None:
            raise build_unknown_level_error(variable, labels[index])
        codes[index] = ABSENT if code is None else code
    return codes, numbers
