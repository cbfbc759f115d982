"""Heuristics that distinguish survey weights from measurements such as body weight."""

import re
from collections.abc import Hashable, Sequence

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.io import name_patterns
from catsmooth.io.parsing.number_labels import parse_label_numbers
from catsmooth.io.sources import Source
from catsmooth.io.type_inference.column_types import HIGH_CARDINALITY, LOW_CARDINALITY
from catsmooth.io.type_inference.count_detection import get_column_labels, parse_nonmissing_numbers

_MAX_CORRELATED_COLUMNS = 100
_MIN_MEASUREMENT_CORRELATION = 0.5
_BODY_MEASUREMENT_NAME = re.compile(
    "height|length|pre_?w|bmi|gr(ö|oe)(ß|ss)e|taille|altura|estatura", re.IGNORECASE
)


def is_survey_weight_column(column_name: Hashable, labels: Sequence[Hashable]) -> bool:
    """Return whether a column has the values of weights, and a name that only they have."""
    return name_patterns.is_survey_weight_name(column_name) and may_be_weights(column_name, labels)


def may_be_weights(column_name: Hashable, labels: Sequence[Hashable]) -> bool:
    """Return whether `labels` could be survey weights.

    Under a name that only survey weights have, any numbers other than 0 and 1 qualify. Under an
    ambiguous name such as "weight", they must be fractional or have many distinct values.
    """
    numbers = parse_nonmissing_numbers(labels)
    if name_patterns.is_survey_weight_name(column_name):
        return not set(numbers) <= {0, 1}
    return len(numbers) > LOW_CARDINALITY or any(number % 1 for number in numbers)


def is_measurement_column(table: Source, weight_index: int) -> bool:
    """Return whether a column named like a weight is a physical measurement.

    It is one if the table has a column such as height, or if it correlates with another
    measurement.
    """
    numbers = parse_nonmissing_numbers(get_column_labels(table, weight_index))
    is_normalized = 0.5 < np.median(numbers or [0]) < 2  # Survey weights often have a mean of 1.
    if not is_normalized and any(_BODY_MEASUREMENT_NAME.match(str(name)) for name in table.names):
        return True
    other_indices = [
        index for index, name in enumerate(table.names) if not name_patterns.is_weight_name(name)
    ]
    if len(other_indices) > _MAX_CORRELATED_COLUMNS:
        return False
    if (weights := _read_measurements(table, weight_index)) is None:
        return False
    for index in other_indices:
        if (values := _read_measurements(table, index)) is None:
            continue
        # A sorted column may be an identifier, which follows the strata and so the survey weights.
        is_sorted = (np.diff(values[np.isfinite(values + weights)]) >= 0).all()
        if is_sorted:
            continue
        if abs(_compute_correlation(weights, values)) > _MIN_MEASUREMENT_CORRELATION:
            return True
    return False


def _compute_correlation(first: Floats, second: Floats) -> float:
    """Return the Pearson correlation over the complete pairs, or 0 if either side is constant."""
    pairs = np.array([first, second])
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    if not pairs.size or not np.ptp(pairs, axis=1).all():
        return 0.0
    return float(np.corrcoef(pairs / np.abs(pairs).max(axis=1, keepdims=True))[0, 1])


def _read_measurements(table: Source, column_index: int) -> Floats | None:
    """Return each row's number, with NaN for text, or None if the column has few values."""
    factor = table.try_factorize_column(column_index)
    if factor is None or len(factor.labels.values) <= HIGH_CARDINALITY:
        return None
    return parse_label_numbers(factor.labels.values)[factor.codes]
