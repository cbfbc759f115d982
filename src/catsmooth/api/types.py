"""Type aliases for the data that users pass to the API and receive from it."""

from typing import Any

# A data frame of any supported library, an array, a sparse matrix, a dict of columns, one or more
# paths, or a `DataFile`. The libraries are optional and have no common base class.
type TabularData = Any
# A data frame, array or dict of columns, whose type follows that of the user's input.
type OutputFrame = Any
