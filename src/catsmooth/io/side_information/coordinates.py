"""Reading the points of a `coordinates=` table, in degrees or in a projected plane."""

import re
from collections.abc import Hashable, Sequence

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.data.labels import format_label_list
from catsmooth.errors import DataError, Option
from catsmooth.io.parsing.number_columns import read_number_column
from catsmooth.io.sources import Source

_OPTION = Option("coordinates")
# Patterns for the names of the columns of the two axes.
_GEOGRAPHIC_AXES = (
    re.compile(r"(.*[_ .]|intpt)?(longitude|long?|lng)([_ .].*)?", re.IGNORECASE),
    re.compile(r"(.*[_ .]|intpt)?(latitude|lat)([_ .].*)?", re.IGNORECASE),
)
_PLANAR_AXES = (
    re.compile(r"(.*[_ .])?(x|easting)([_ .].*)?", re.IGNORECASE),
    re.compile(r"(.*[_ .])?(y|northing)([_ .].*)?", re.IGNORECASE),
)
_MAX_DEGREES = (360, 90)


def read_points(source: Source, column_indices: Sequence[int], variable_name: Hashable) -> Floats:
    """Return each row's point: `(rows, 3)` on the unit sphere, or `(rows, 2)` in the plane.

    The axes are found among `column_indices` by name, and longitude and latitude take precedence
    over x and y. A row with a missing coordinate is NaN throughout.
    """
    geographic_indices = _find_axis_columns(source, column_indices, _GEOGRAPHIC_AXES)
    axis_indices = geographic_indices or _find_axis_columns(source, column_indices, _PLANAR_AXES)
    if axis_indices is None:
        raise DataError(
            _OPTION,
            f" for {variable_name!r} has the columns {format_label_list(source.names)}. Give one "
            "column 'longitude' and one 'latitude', or one 'x' and one 'y'.",
        )
    prefixes = [(f"Column {source.names[index]!r} of ", _OPTION) for index in axis_indices]
    axes = [
        read_number_column(source.get_column(index), prefix)
        for index, prefix in zip(axis_indices, prefixes, strict=True)
    ]
    points = np.column_stack(axes)
    points[np.isnan(points).any(axis=1)] = np.nan
    if geographic_indices is None:
        return points
    if invalid_entries := np.argwhere(np.abs(points) > _MAX_DEGREES).tolist():
        row, axis = invalid_entries[0]
        raise DataError(
            *prefixes[axis],
            f" holds {points[row, axis]:g} in data row {row + 1:,}, which is not a "
            f"{('longitude', 'latitude')[axis]} in degrees. Check that the two columns are not "
            "swapped. Name projected coordinates 'x' and 'y'.",
        )
    longitude, latitude = np.radians(points.T)
    radius = np.cos(latitude)
    return np.column_stack(
        [radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)]
    )


def _find_axis_columns(
    source: Source, column_indices: Sequence[int], patterns: Sequence[re.Pattern[str]]
) -> list[int] | None:
    """Return the column that matches each pattern, or None unless each matches exactly one."""
    axis_indices = []
    for pattern in patterns:
        matches = [index for index in column_indices if pattern.fullmatch(str(source.names[index]))]
        if len(matches) != 1:
            return None
        axis_indices += matches
    return axis_indices
