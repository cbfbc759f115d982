"""The batch of rows that is streamed from a reader or to a writer."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Ints
from catsmooth.data.factors import (
    ColumnLabels,
    Factor,
    FactorMatrix,
    concatenate_columns,
    stack_factors,
)
from catsmooth.data.labels import make_names_unique
from catsmooth.data.schema import Variable
from catsmooth.io.readers.datafile import DataFile
from catsmooth.io.sources import Source, create_factor_source


class Batch(NamedTuple):
    """Label columns followed by numeric columns. A repeated row may be stored only once.

    Attributes:
        names: The names of the label columns, followed by those of the numeric columns.
        factors: The label columns of the stored rows.
        row_indices: For each row of the batch, the index of its stored row.
        numbers: The numeric columns of the stored rows.
        file: The files that the batch was read from, used to find the line of an invalid value.
    """

    names: Sequence[Hashable]
    factors: FactorMatrix
    row_indices: Ints
    numbers: Sequence[np.ndarray] = ()
    file: DataFile | None = None

    @classmethod
    def from_codes(
        cls, variables: Sequence[Variable], codes: Ints, row_indices: Ints | None = None
    ) -> Batch:
        """Return a batch of `codes`, which has one column per variable."""
        # Variables with the same levels share one `ColumnLabels`, which a writer then formats once.
        shared_labels = {
            (id(variable.levels), variable.is_ordered): ColumnLabels(
                variable.levels, is_ordered=variable.is_ordered
            )
            for variable in variables
        }
        labels = [shared_labels[id(variable.levels), variable.is_ordered] for variable in variables]
        row_indices = np.arange(len(codes)) if row_indices is None else row_indices
        return cls(
            [variable.name for variable in variables], FactorMatrix(labels, codes), row_indices
        )

    def to_source(self) -> Source:
        """Return the label columns of the stored rows as a `Source`."""
        source = create_factor_source(self.names[: len(self.factors.labels)], self.factors)
        return replace(source, file=self.file)

    def append_label_column(self, name: str, column: Factor) -> Batch:
        """Return a copy with a label column appended. The batch must have no numeric columns."""
        factors = concatenate_columns([self.factors, stack_factors([column])])
        return self._replace(names=make_names_unique([*self.names, name]), factors=factors)

    def append_numeric_columns(self, columns: Mapping[str, np.ndarray]) -> Batch:
        """Return a copy with numeric `columns` appended."""
        numbers = [*self.numbers, *columns.values()]
        return self._replace(names=make_names_unique([*self.names, *columns]), numbers=numbers)

    def decode_columns(self) -> list[list[Hashable]]:
        """Return each column's values in every row, with repeated rows expanded."""
        column_labels, codes = self.factors
        label_columns = [
            list(map(labels.values.__getitem__, column_codes))
            for labels, column_codes in zip(
                column_labels, codes[self.row_indices].T.tolist(), strict=True
            )
        ]
        return label_columns + [column[self.row_indices].tolist() for column in self.numbers]
