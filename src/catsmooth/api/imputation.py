"""The implementation of `Estimate.impute`: imputation that preserves the format of the input."""

import re
from dataclasses import replace

import numpy as np

from catsmooth.api.types import OutputFrame, TabularData
from catsmooth.arrays import Bools
from catsmooth.compute.workers import Workers
from catsmooth.data.factors import Factor
from catsmooth.errors import validate_integer
from catsmooth.io.encoding.label_matching import is_missing_label
from catsmooth.io.encoding.queries import UnseenOption, encode_query, match_columns, open_query
from catsmooth.io.in_memory.filling import (
    convert_to_column_format,
    fill_missing_labels,
    replace_columns,
)
from catsmooth.io.inputs import open_rows
from catsmooth.io.readers.datafile import to_data_file
from catsmooth.io.sources import Source
from catsmooth.predict.conditional.columns import ColumnConditionals
from catsmooth.predict.imputation import CompletedRows, Imputer, ParameterDraw, decode_values
from catsmooth.seeds import Seed, create_generator

MAX_DRAWS = 10_000
_INTEGER_DTYPE_PATTERN = re.compile(r":u?int\d", re.IGNORECASE)


def impute_rows(
    conditionals: ColumnConditionals,
    rows: TabularData,
    draws: int | None,
    unseen: UnseenOption,
    random_state: Seed,
    workers: Workers,
    *,
    by_position: bool = False,
) -> OutputFrame:
    """Return a copy of `rows` with missing values imputed, or a list of `draws` random copies.

    Args:
        by_position: Whether to match columns to the model's variables by index instead of by name.
    """
    if draws is not None:
        draws = validate_integer("The number of draws", draws, maximum=MAX_DRAWS)
    # Read all columns of a file here, because `open_query` would read only the model's columns.
    table = open_rows(rows, keep_empty_rows=True) if to_data_file(rows) else rows
    source = open_query(conditionals.model.observations.schema, table)
    query_source = replace(source, has_names=False) if by_position else source
    source_imputer = SourceImputer(conditionals, query_source, unseen, workers)
    rng = create_generator(random_state)
    with workers.manage_job():
        if draws is None:
            return replace_columns(rows, source, source_imputer.impute_point_estimates())
        parameters = [source_imputer.imputer.draw_parameters(rng) for _ in range(draws)]
        imputations = source_imputer.draw_imputations(parameters, rng)
        return [replace_columns(rows, source, columns) for columns in imputations]


class SourceImputer:
    """Imputes the missing values of one table, or of one batch of a file.

    An imputation is a dict from a column's index in `source` to its completed values. It holds only
    the columns that had a missing value.

    Attributes:
        column_indices: The index in `source` of each column that the model has a variable for.
        variable_indices: The index in the schema of each of those columns.
        missing_masks: For each of those columns, a mask of its missing values.
    """

    def __init__(
        self,
        conditionals: ColumnConditionals,
        source: Source,
        unseen: UnseenOption,
        workers: Workers,
    ) -> None:
        self.schema = conditionals.model.observations.schema
        self.source = source
        self.query = encode_query(self.schema, source, unseen=unseen)
        self.column_indices, self.variable_indices = match_columns(self.schema, source)
        present_mask = np.isin(np.arange(len(self.schema.variables)), self.variable_indices)
        self.imputer = Imputer(conditionals, present_mask, workers)
        self.columns = source.factorize_columns(self.column_indices).split_columns()
        self.missing_masks: list[Bools] = []
        for index, (labels, codes) in zip(self.variable_indices, self.columns, strict=True):
            variable = self.schema.variables[index]
            is_missing = [is_missing_label(variable, label) for label in labels.values]
            self.missing_masks.append(np.array(is_missing, bool)[codes])

    def impute_point_estimates(self) -> dict[int, Factor]:
        """Return the imputation by conditional modes of levels and conditional means of numbers."""
        return self._decode_columns(self.imputer.impute_point_estimates(self.query))

    def draw_imputations(
        self, parameters: list[ParameterDraw], rng: np.random.Generator
    ) -> list[dict[int, Factor]]:
        """Return one random imputation for each draw of the model's parameters."""
        return list(
            map(self._decode_columns, self.imputer.draw_imputations(self.query, parameters, rng))
        )

    def _decode_columns(self, imputed: CompletedRows) -> dict[int, Factor]:
        """Return the completed columns, with imputed labels in the format of each source column."""
        completed_columns = {}
        for column_index, variable_index, column, missing_mask in zip(
            self.column_indices,
            self.variable_indices,
            self.columns,
            self.missing_masks,
            strict=True,
        ):
            if not missing_mask.any():
                continue
            values: np.ndarray = (
                imputed.numbers[variable_index][missing_mask]
                if variable_index in imputed.numbers
                else imputed.codes[missing_mask, variable_index]
            )
            dtype = self.source.get_dtype(column_index)
            if _INTEGER_DTYPE_PATTERN.search(dtype):
                values = values.round()
            variable = self.schema.variables[variable_index]
            distinct_values, inverse = np.unique(values, return_inverse=True)
            labels = convert_to_column_format(
                column, dtype, variable, decode_values(variable, distinct_values)
            )
            completed_columns[column_index] = fill_missing_labels(
                column, missing_mask, labels, inverse
            )
        return completed_columns
