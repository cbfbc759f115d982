"""The implementation of `Estimate.explain`: the values that make each row unlikely."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
lazy import pandas as pd
lazy import polars as pl

from catsmooth.api.types import TabularData
from catsmooth.arrays import Floats, Ints
from catsmooth.compute.workers import Workers
from catsmooth.data.schema import Schema, Variable
from catsmooth.density.missing_data.posterior import find_held_out_rows
from catsmooth.errors import validate_integer
from catsmooth.io.encoding.queries import UnseenOption, encode_query, match_columns, open_query
from catsmooth.io.in_memory.decoding import build_frame
from catsmooth.io.sources import Source
from catsmooth.predict.conditional.columns import ColumnConditionals
from catsmooth.predict.imputation import decode_values
from catsmooth.predict.outlier_detection.diagnostics import (
    add_regression_evidence,
    compute_value_diagnostics,
)
from catsmooth.text import align_columns, format_count, format_label

_MAX_PRINTED_LINES = 30


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The least likely values of each row, given the row's other values.

    Each attribute has one entry per reported value. Within a row, the least likely comes first.

    Attributes:
        row: The zero-based index of the row.
        rank: The rank of the value within its row, starting at 1.
        column: The name of the value's column.
        value: The observed value.
        probability: The conditional probability of the value given the rest of its row. For a
            number it is the two-sided tail probability, unless the number is a large point mass
            or its column has no regression model.
        expected: The conditional mode of the column, or the conditional median of a number.
        expected_probability: The probability of `expected` on the same scale, so 1 for a median.

    >>> import catsmooth as cs
    >>> rows = {"pet": ["cat", "dog"] * 50, "says": ["miaow", "woof"] * 50, "climbs": [1, 0] * 50}
    >>> result = cs.fit(rows).explain({"pet": "cat", "says": "woof", "climbs": 1}, top=1)
    >>> result.column[0], result.value[0], result.expected[0]
    ('says', 'woof', 'miaow')
    """

    row: Ints
    rank: Ints
    column: list[Hashable]
    value: list[Hashable]
    probability: Floats
    expected: list[Hashable]
    expected_probability: Floats

    def __len__(self) -> int:
        return len(self.row)

    def __repr__(self) -> str:
        rows = [["row", "column", "value", "expected", "probability", "expected_probability"]]
        rows += [
            [
                str(self.row[index]),
                format_label(self.column[index]),
                format_label(self.value[index]),
                format_label(self.expected[index]),
                f"{self.probability[index]:.3g}",
                f"{self.expected_probability[index]:.3g}",
            ]
            for index in range(min(len(self), _MAX_PRINTED_LINES))
        ]
        lines = align_columns(rows, left=4)
        if len(self) > _MAX_PRINTED_LINES:
            lines.append(f"... and {format_count(len(self) - _MAX_PRINTED_LINES, 'more line')}")
        return "\n".join(lines)

    def to_pandas(self) -> pd.DataFrame:
        """Convert the explanation to a pandas data frame.

        Returns:
            A data frame with one column per attribute.
        """
        return build_frame("pandas", vars(self))

    def to_polars(self) -> pl.DataFrame:
        """Convert the explanation to a polars data frame.

        Returns:
            A data frame with one column per attribute. Labels of mixed types become strings.
        """
        return build_frame("polars", vars(self))


def explain_rows(
    conditionals: ColumnConditionals,
    rows: TabularData,
    top: int,
    unseen: UnseenOption,
    workers: Workers,
) -> Explanation:
    """Return the `top` values of each row that are least likely given its other values."""
    model = conditionals.model
    schema = model.observations.schema
    top = validate_integer("top", top)
    source = open_query(schema, rows)
    query = encode_query(schema, source, unseen=unseen)
    with workers.manage_job():
        diagnostics = compute_value_diagnostics(
            model, *query, find_held_out_rows(model, query.codes), workers
        )
        add_regression_evidence(diagnostics, conditionals, query, workers)
    # An ordinal value outside the observed range is more surprising the farther out it lies.
    tail_penalties = conditionals.level_ranges.compute_tail_log_ratios(query.codes, source)
    for variable_index, penalty in tail_penalties.items():
        diagnostics.error_log_ratio[:, variable_index] += penalty

    ranked_variables = np.argsort(-diagnostics.error_log_ratio, axis=1, kind="stable")[:, :top]
    ranked_log_ratios = np.take_along_axis(diagnostics.error_log_ratio, ranked_variables, axis=1)
    row_indices, rank_indices = np.nonzero(~np.isnan(ranked_log_ratios))
    variable_indices = ranked_variables[row_indices, rank_indices]
    observed_labels, expected_labels = _decode_entries(
        schema, source, diagnostics.expected, row_indices, variable_indices
    )
    return Explanation(
        row=row_indices,
        rank=rank_indices + 1,
        column=_to_object_array(schema.names)[variable_indices].tolist(),
        value=observed_labels,
        probability=diagnostics.probability[row_indices, variable_indices],
        expected=expected_labels,
        expected_probability=diagnostics.expected_probability[row_indices, variable_indices],
    )


def _decode_entries(
    schema: Schema,
    source: Source,
    expected_values: Floats,
    row_indices: Ints,
    variable_indices: Ints,
) -> tuple[list[Hashable], list[Hashable]]:
    """Return the observed labels and the expected labels of the given (row, variable) entries.

    Args:
        expected_values: The expected level codes or numbers, with shape `(rows, variables)`.
    """
    if not len(row_indices):
        return [], []
    observed, expected = np.empty((2, len(row_indices)), object)
    column_indices, matched_variables = match_columns(schema, source)
    column_labels, source_codes = source.factorize_columns(column_indices)
    for index, labels, codes in zip(matched_variables, column_labels, source_codes.T, strict=True):
        entries = np.flatnonzero(variable_indices == index)
        entry_rows = row_indices[entries]
        observed[entries] = _to_object_array(labels.values)[codes[entry_rows]]
        distinct_values, inverse = np.unique(
            expected_values[entry_rows, index], return_inverse=True
        )
        distinct_labels = _decode_values(schema.variables[index], distinct_values)
        expected[entries] = _to_object_array(distinct_labels)[inverse]
    return observed.tolist(), expected.tolist()


def _decode_values(variable: Variable, values: Floats) -> list[Hashable]:
    """Return the labels, numbers or dates that `values` encode."""
    if variable.bins is not None and variable.date_format is not None:
        return list(map(variable.date_format.to_label, values.tolist()))
    return decode_values(variable, values)


def _to_object_array(labels: Sequence[Hashable]) -> np.ndarray:
    """Return a 1-D object array, even if the labels are tuples."""
    return np.fromiter(labels, object, len(labels))
