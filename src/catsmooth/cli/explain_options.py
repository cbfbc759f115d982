"""The `--explain` option of the commands that score rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from cyclopts import Parameter, validators

from catsmooth.api.explanation import explain_rows
from catsmooth.cli.options import Flag, define_option_group
from catsmooth.compute.workers import Workers
from catsmooth.data.factors import ColumnLabels, Factor, assign_codes
from catsmooth.io.batches import Batch
from catsmooth.predict.conditional.columns import ColumnConditionals


@define_option_group("Explaining", 0)
@dataclass(frozen=True, kw_only=True)
class ExplainOptions:
    """The options that explain why a row is unlikely.

    Attributes:
        explain: Append the columns whose values make each row unlikely (`unlikely_1`, ...), the
            expected value of each (`expected_1`), and the observed value's probability given the
            rest of the row (`probability_1`), which for a number is a two-sided tail probability.
        top: The number of values to explain in each row.
    """

    explain: Flag = False
    top: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 3

    def append_results(
        self,
        batch: Batch,
        results: Mapping[str, np.ndarray],
        conditionals: ColumnConditionals,
        workers: Workers,
    ) -> Batch:
        """Return `batch` with the explanation columns, if requested, and the columns `results`."""
        if not self.explain:
            return batch.append_numeric_columns(results)
        explanation = explain_rows(conditionals, batch.to_source(), self.top, "rare", workers)
        row_count = len(batch.factors.codes)
        variable_count = len(conditionals.observations.schema.variables)
        # All fields are label columns, so that they can be empty in a row with under `top` values.
        fields = {
            "unlikely": list(map(str, explanation.column)),
            "expected": [None if value is None else str(value) for value in explanation.expected],
            "probability": explanation.probability.tolist(),
        }
        for rank in range(1, min(self.top, variable_count) + 1):
            entry_indices = np.flatnonzero(explanation.rank == rank)
            for name, values in fields.items():
                column = np.full(row_count, None)
                column[explanation.row[entry_indices]] = [values[index] for index in entry_indices]
                labels, codes = assign_codes(column.tolist())
                batch = batch.append_label_column(
                    f"{name}_{rank}", Factor(ColumnLabels(tuple(labels)), codes)
                )
        return batch.append_numeric_columns(results)
