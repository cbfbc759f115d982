"""Reading and validating counts (frequency weights), survey weights and replicate weights."""

import shlex
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.data.binning import format_shortest_number
from catsmooth.data.factors import Factor
from catsmooth.data.limits import MAX_EXACT_INTEGER
from catsmooth.errors import DataError, InvalidValueError, LimitError, Option, OptionError
from catsmooth.io.in_memory.columns import factorize_column
from catsmooth.io.input_types import ColumnInput
from catsmooth.io.parsing.number_columns import MessagePrefix
from catsmooth.io.parsing.number_labels import (
    DECIMAL_MARKS,
    find_non_numeric_label,
    parse_if_all_numeric,
    parse_simple_numbers,
)

# Above this ratio, subtracting the largest weight from the total leaves mostly rounding error.
MAX_WEIGHT_RATIO = 1e9


def read_weight_column(
    values: ColumnInput,
    keyword: str,
    row_count: int,
    *,
    message_prefix: MessagePrefix | None = None,
    allow_missing: bool = False,
    column_name: Hashable = None,
) -> Floats:
    """Return the count, survey weight or replicate weight of each row, as floats.

    Counts and survey weights must be finite and nonnegative, and counts must be integers.
    Replicate weights are only parsed.

    Args:
        keyword: The option that supplied `values`: `"counts"`, `"weights"` or `"replicates"`.
        message_prefix: The start of an error message. By default it names the option.
        allow_missing: Return NaN for a missing value instead of raising an error.
        column_name: The column of `values`, in which an invalid value's line is looked up.
    """
    message_prefix = message_prefix or (Option(keyword),)
    create_error = partial(_build_value_error, message_prefix, column_name)
    require_integers = keyword == "counts"
    array = None if isinstance(values, Factor) else np.asarray(values)
    if array is not None and array.shape != (row_count,):
        raise OptionError(
            *message_prefix,
            f" has shape {array.shape}, but the data has {row_count:,} rows. "
            "Give one number for each row, or a column's name.",
        )
    if array is None or array.dtype.kind not in "biuf":
        labels, codes = factorize_column(keyword, values if array is None else array)
        array = _parse_weights(labels.values, create_error, prefer_integers=require_integers)[codes]
    array = array.astype(np.float64, copy=False)
    if keyword == "replicates":
        return array
    if (missing_mask := np.isnan(array)).any() and not allow_missing:
        raise create_error(None, "a missing value (NaN)")
    nonmissing = array[~missing_mask] if allow_missing else array
    if (invalid_mask := (nonmissing < 0) | np.isinf(nonmissing)).any():
        value = float(nonmissing[invalid_mask][0])
        raise create_error(value, f"{value:g}, but {keyword} must be finite and not negative")
    check_weights(
        nonmissing, message_prefix, require_integers=require_integers, column_name=column_name
    )
    return array


def _build_value_error(
    message_prefix: MessagePrefix, column_name: Hashable, value: Hashable, problem: str
) -> InvalidValueError:
    """Return the error for an invalid `value`, with the options that would drop its rows."""
    remedy: list[str | Option] = [Option("missing", "drop", "--drop-missing"), "."]
    if column_name is not None and value is not None:
        text = format_shortest_number(value) if isinstance(value, float) else str(value)
        flag = f"--missing {shlex.quote(f'{column_name}={text}')}"
        remedy = ["the file's ", Option("missing", {column_name: text}, flag), " and ", *remedy]
    can_drop_rows = column_name is not None or value is None
    advice = [", or leave such rows out with ", *remedy] if can_drop_rows else ["."]
    return InvalidValueError(
        *message_prefix, f" holds {problem}. Correct it", *advice, column=column_name, value=value
    )


def _parse_weights(
    labels: Sequence[Hashable],
    create_error: Callable[[Hashable, str], Exception],
    *,
    prefer_integers: bool,
) -> Floats:
    """Return the numbers in `labels`, which may have a decimal comma or thousands separators."""
    if not prefer_integers and (numbers := parse_simple_numbers(labels)) is not None:
        return numbers
    candidates = [
        parsed.values for mark in DECIMAL_MARKS if (parsed := parse_if_all_numeric(labels, mark))
    ]
    if not candidates:
        label = find_non_numeric_label(labels)
        raise create_error(label, f"{label!r}, which is not a number")
    nonmissing_mask = ~np.isnan(candidates[0])
    ambiguous_mask = (candidates[0] != candidates[-1]) & nonmissing_mask
    # An ambiguous label has the form 1,234, so one candidate is 1,000 times the other.
    smaller, larger = np.min(candidates, axis=0), np.max(candidates, axis=0)
    if not ambiguous_mask.any() or (ambiguous_mask == nonmissing_mask).all():
        return larger if prefer_integers and (smaller % 1 > 0).any() else smaller
    if not prefer_integers:
        label = labels[ambiguous_mask.argmax()]
        raise create_error(label, f"{label!r}, in which the comma could mark decimals or thousands")
    return larger


def check_weights(
    values: np.ndarray,
    message_prefix: MessagePrefix,
    *,
    require_integers: bool,
    column_name: Hashable = None,
) -> None:
    """Raise an error unless all `values` are finite and nonnegative.

    With `require_integers`, they must also be integers that sum to at most `MAX_EXACT_INTEGER`.
    """
    if not values.size:
        return
    minimum, maximum = values.min(), values.max()
    if not (minimum >= 0 and maximum < np.inf):
        invalid_value = minimum if minimum < 0 else maximum
        description = "a missing value (NaN)" if np.isnan(minimum) else f"{invalid_value:g}"
        raise DataError(
            *message_prefix, f" holds {description}. Give finite numbers, none negative."
        )
    if not require_integers:
        return
    if values.dtype.kind == "f" and (fractional_mask := np.floor(values) != values).any():
        raise InvalidValueError(
            *message_prefix,
            f" holds the fractional count {values[fractional_mask][0]}. Counts must be "
            "integers; give other values as ",
            Option("weights"),
            ".",
            column=column_name,
            value=float(values[fractional_mask][0]),
        )
    if int(maximum) > MAX_EXACT_INTEGER or values.sum(dtype=float) > MAX_EXACT_INTEGER:
        raise LimitError(
            *message_prefix, f" adds up to more than the limit, {MAX_EXACT_INTEGER:,}."
        )


def check_weight_ratio(weights: Floats | None, counts: Floats | None) -> None:
    """Raise `DataError` if one weight exceeds `MAX_WEIGHT_RATIO` times the sum of all others."""
    if weights is None:
        return
    observed_weights = weights if counts is None else weights * (counts > 0)
    max_index = observed_weights.argmax()
    max_weight = observed_weights[max_index]
    # Each row's total weight relative to the largest, without the one observation that has it.
    relative_totals = observed_weights / (max_weight or 1) * (1 if counts is None else counts)
    relative_totals[max_index] -= 1
    if 0 < relative_totals.sum() < 1 / MAX_WEIGHT_RATIO:
        raise DataError(
            f"One weight, {max_weight:g}, is over {MAX_WEIGHT_RATIO:g} times all the others "
            "together, so that row would be the whole sample. Correct it, or trim the weights."
        )
