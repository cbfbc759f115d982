"""Classification of variables as time axes, continua or rating scales, for presentation."""

import numpy as np

from catsmooth.data.schema import Variable
from catsmooth.estimation.estimands.measures import MAX_TABULATED_LEVELS
from catsmooth.io.name_patterns import is_area_name, is_time_name
from catsmooth.io.parsing.ranges import sort_range_labels

_MIN_YEAR, _MAX_YEAR = 1800, 2200


def _has_ascending_numbers(variable: Variable) -> bool:
    """Return whether the levels are at least two unlabeled numbers in ascending order."""
    if variable.numeric_values is None or variable.label_codes or variable.known_level_count < 2:
        return False
    return bool((np.diff(variable.numeric_values[: variable.known_level_count]) > 0).all())


def _is_area(variable: Variable) -> bool:
    """Return whether the side information or the name suggests geographic areas."""
    return variable.side_information is not None or is_area_name(variable.name)


def is_time(variable: Variable) -> bool:
    """Return whether the levels are dates, years, or numbers with a name such as "month"."""
    if variable.is_temporal or not _has_ascending_numbers(variable):
        return variable.is_temporal
    values = np.asarray(variable.numeric_values)
    has_years = np.nanmin(values) >= _MIN_YEAR and np.nanmax(values) <= _MAX_YEAR
    return is_time_name(variable.name) or (bool(has_years) and not _is_area(variable))


def is_continuum(variable: Variable) -> bool:
    """Return whether a line may join the levels: they are times, ordinal, or ascending ranges."""
    levels = list(variable.levels[: variable.known_level_count])
    if is_time(variable):
        return True
    has_ranges = variable.numeric_values is None and sort_range_labels(levels) == levels
    return not _is_area(variable) and (variable.is_ordered or has_ranges)


def is_rating_scale(variable: Variable) -> bool:
    """Return whether the variable has a mean: it is ordinal, or has a few unlabeled numbers."""
    if variable.is_temporal or _is_area(variable):
        return False
    has_few_levels = variable.known_level_count <= MAX_TABULATED_LEVELS
    return variable.is_ordered or (has_few_levels and _has_ascending_numbers(variable))
