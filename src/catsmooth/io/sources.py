"""`Source`, the common interface to every kind of input table."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from catsmooth.arrays import Floats, group_indices
from catsmooth.data.factors import (
    Factor,
    FactorMatrix,
    concatenate_columns,
    factorize_integer_matrix,
    stack_factors,
)
from catsmooth.data.labels import LabelIndex, as_list, to_python_scalar
from catsmooth.data.limits import check_column_count
from catsmooth.data.notes import Note, NoteKind
from catsmooth.errors import CatsmoothError, DataError, Option
from catsmooth.io.in_memory.columns import factorize_column
from catsmooth.io.input_types import ColumnInput, ColumnSelection
from catsmooth.io.readers.datafile import DataFile

DUPLICATE_NAME_REASON = "several columns have that name"


@dataclass
class Source:
    """An input table whose columns are fetched by index and factorized on demand.

    Attributes:
        names: The column names.
        row_count: The number of stored rows.
        container: The kind of container in which results are returned, such as "pandas".
        get_column: Returns one column in its native form.
        factorize_block: Factorizes several columns of one type at once, or returns None.
        column_types: A key for each column's type. Empty if all columns have the same type.
        has_names: False if `names` are only the column indices.
        is_one_dimensional: Whether the input had one dimension.
        frequency_weights: The number of input rows that each stored row represents, if the rows
            were grouped as they were read.
        is_table: Whether `frequency_weights` are the counts of a crosstab.
        notes: Notes for the user on how the input was read.
        get_dtype: Returns a column's type name, such as "pandas:Int64", or "" if it has none.
        get_numbers: Returns an integer or float64 column as floats, with NaN for missing, or else
            None. A float32 denotes its shortest decimal form, which only factorizing computes.
        head: The first rows of every column, if the input was grouped or only partly read.
        rounded_columns: The names of the columns that were rounded to bound memory.
        file: The files that were read, if any.
        titles: The variable labels of an SPSS, Stata or SAS file, by column name.
        unreadable_columns: The reason that each unreadable column was dropped, by column name.
    """

    names: Sequence[Hashable]
    row_count: int
    container: str
    get_column: Callable[[int], ColumnInput]
    factorize_block: Callable[[list[int]], FactorMatrix | None] = lambda indices: None
    column_types: Sequence[Hashable] = ()
    has_names: bool = True
    is_one_dimensional: bool = False
    frequency_weights: Floats | None = None
    is_table: bool = False
    notes: tuple[str, ...] = ()
    get_dtype: Callable[[int], str] = lambda index: ""
    get_numbers: Callable[[int], Floats | None] = lambda index: None
    head: Source | None = None
    rounded_columns: Collection[Hashable] = ()
    file: DataFile | None = None
    titles: Mapping[Hashable, str] = field(default_factory=dict)
    unreadable_columns: Mapping[Hashable, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_column_count(len(self.names))
        if self.has_names:
            check_unique_names(self.names)

    def report_rounding(self, bits_by_name: Mapping[Hashable, int]) -> None:
        """Mark these columns as rounded to the given mantissa bits, and add a note on each."""
        self.rounded_columns = list(bits_by_name)
        self.notes += tuple(
            Note(
                NoteKind.FORMAT,
                f"To bound memory, {name!r} was rounded to within {2.0**-bits:.1g} of each value.",
            )
            for name, bits in bits_by_name.items()
        )

    def factorize_columns(self, indices: list[int]) -> FactorMatrix:
        """Return the labels and codes of the columns at `indices`, in that order."""
        if len(set(self.column_types)) < 2:
            return self._factorize_same_type(indices)
        groups = list(group_indices(self.column_types[index] for index in indices).values())
        labels, codes = concatenate_columns(
            [self._factorize_same_type([indices[offset] for offset in group]) for group in groups]
        )
        order = np.argsort(np.concatenate(groups))
        return FactorMatrix([labels[offset] for offset in order.tolist()], codes.T[order].T)

    def try_factorize_column(self, index: int) -> Factor | None:
        """Return one column's factor, or None if it holds values that cannot be labels."""
        with suppress(CatsmoothError, TypeError):
            return self.factorize_columns([index]).split_columns()[0]
        return None

    def _factorize_same_type(self, indices: list[int]) -> FactorMatrix:
        """Return the factors of columns of one type: all at once if possible, or one by one."""
        return self.factorize_block(indices) or stack_factors(
            [factorize_column(self.names[index], self.get_column(index)) for index in indices]
        )


def check_unique_names(names: Sequence[Hashable]) -> None:
    """Raise `DataError` if a column name occurs more than once."""
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        raise DataError(f"Several columns are named {name!r}. Rename them.")


def find_used_columns(
    names: Sequence[Hashable],
    columns: ColumnSelection,
    weight_columns: Sequence[Hashable],
    exclude: ColumnSelection = None,
) -> tuple[list[int], set[int]]:
    """Return the sorted indices of all columns in use, and the indices of `weight_columns`."""
    name_lookup = LabelIndex(names)
    weight_indices = {
        name_lookup.get_column_index(name, "the counts or weights") for name in weight_columns
    }
    selected_indices = {
        name_lookup.get_column_index(name, Option("columns")) for name in as_list(columns)
    }
    excluded_indices = {
        name_lookup.get_column_index(name, Option("exclude")) for name in as_list(exclude)
    }
    variable_indices = selected_indices or set(range(len(names))) - excluded_indices
    return sorted(variable_indices | weight_indices), weight_indices


def is_scalar(value: object) -> bool:
    """Return whether `value` is a single label rather than a collection. A string is a label."""
    return isinstance(value, str | bytes) or not hasattr(value, "__len__")


def format_array_dtype(dtype: np.dtype) -> str:
    """Return the type name of a NumPy `dtype`, such as "numpy:int64"."""
    return f"numpy:{dtype}"


def to_exact_floats(array: np.ndarray) -> Floats | None:
    """Return an integer or float64 array as floats with NaN for masked values, or else None."""
    if array.dtype.kind not in "iu" and array.dtype != np.float64:
        return None
    return np.ma.filled(array.astype(np.float64, copy=False), np.nan)


def create_factor_source(names: Sequence[Hashable], factors: FactorMatrix) -> Source:
    """Return a `Source` for columns that are already factorized."""
    labels, codes = factors
    return Source(
        names,
        len(codes),
        "dict",
        lambda index: Factor(labels[index], codes[:, index]),
        lambda indices: FactorMatrix(
            [labels[index] for index in indices], codes.take(indices, axis=1)
        ),
    )


def create_column_source[Name: Hashable](
    columns: Mapping[Name, ColumnInput], container: str = "dict"
) -> Source:
    """Return a `Source` for equal-length `columns`. A scalar is broadcast to a constant column."""
    names_by_length = {}
    for name, column in columns.items():
        if getattr(column, "ndim", 1) > 1 or isinstance(column, Mapping | set):
            raise DataError(f"Column {name!r} must be a flat sequence of labels.")
        if not is_scalar(column):
            names_by_length[len(column.codes if isinstance(column, Factor) else column)] = name
    if len(names_by_length) > 1:
        lengths = ", ".join(f"{name!r} has {length}" for length, name in names_by_length.items())
        raise DataError(f"Columns differ in length: {lengths}. Give each a value in every row.")
    row_count = next(iter(names_by_length), 1)
    values: list[ColumnInput] = [
        [column] * row_count if is_scalar(column) else column for column in columns.values()
    ]
    dtypes = [column.dtype if type(column) is np.ndarray else "other" for column in values]

    def factorize_numeric(indices: list[int]) -> FactorMatrix | None:
        if getattr(dtypes[indices[0]], "kind", "O") not in "biuf":
            return None
        return factorize_integer_matrix(np.array([values[index] for index in indices]).T)

    def get_dtype(index: int) -> str:
        column = values[index]
        return format_array_dtype(column.dtype) if isinstance(column, np.ndarray) else ""

    def get_numbers(index: int) -> Floats | None:
        column = values[index]
        return to_exact_floats(column) if isinstance(column, np.ndarray) else None

    return Source(
        list(map(to_python_scalar, columns)),
        row_count,
        container,
        values.__getitem__,
        factorize_numeric,
        dtypes,
        get_dtype=get_dtype,
        get_numbers=get_numbers,
    )
