"""Type aliases for the data that users pass in.

Most are `Any` because the objects come from optional libraries. Their type is detected at run
time, without importing those libraries.
"""

from collections.abc import Hashable, Iterable
from typing import Any

# A pandas, polars, Arrow or Dask frame or series, an array, a sparse matrix, a list of rows, a dict
# of columns, a path, a `DataFile` or a `Source`.
type TableInput = Any
# The values of one column: a series, a one-dimensional array, a sequence or a `Factor`. An option
# may give the column's name instead.
type ColumnInput = Any
# A column name used as the key of an option's mapping. `Mapping` is invariant in its key type, so a
# `dict[str, ...]` would not be accepted as a `Mapping[Hashable, ...]`.
type ColumnKey = Any
# One column name, several names, or None.
type ColumnSelection = Hashable | Iterable[Hashable]
# A frame, column or array of a library that has already been detected, or one built for the user.
type NativeData = Any
