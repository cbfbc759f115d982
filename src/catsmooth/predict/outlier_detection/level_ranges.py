"""Tail scores for categorical variables whose levels are numbers.

As a level, 300 bedrooms is no rarer than 7 bedrooms. As a number it is far more extreme.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.data.observations import Observations
from catsmooth.data.schema import UNSEEN, Schema
from catsmooth.io.encoding.queries import match_columns
from catsmooth.io.in_memory.columns import CATEGORICAL_TYPES
from catsmooth.io.parsing.number_labels import parse_label_numbers
from catsmooth.io.sources import Source
from catsmooth.predict.outlier_detection.robust_column import count_trimmed

# Beyond the range, the density falls as this power of the distance, like Student's t with 3 degrees
# of freedom.
_TAIL_POWER = 4.0
_MIN_LEVELS = 3


@dataclass(frozen=True, eq=False)
class LevelRanges:
    """The trimmed ranges of the categorical variables whose levels are numbers.

    Attributes:
        ranges: By variable index, the range without the outermost few observations. A column whose
            type declares it categorical has no entry.
    """

    schema: Schema
    ranges: dict[int, tuple[float, float]]

    @classmethod
    def fit(cls, rows: Observations) -> Self:
        """Return the ranges in `rows` that contain at least `_MIN_LEVELS` levels."""
        ranges = {}
        for index, variable in enumerate(rows.schema.variables):
            if variable.bins or len(variable.levels) < _MIN_LEVELS:
                continue
            is_declared_categorical = variable.dtype in CATEGORICAL_TYPES or variable.label_codes
            if is_declared_categorical or variable.is_temporal or variable.numeric_values is None:
                continue
            order = variable.numeric_values.argsort()
            order = order[np.isfinite(variable.numeric_values[order])]
            counts = sum_by_index(rows.codes[:, index], rows.weighted_counts, len(variable.levels))[
                order
            ]
            total = float(counts.sum())
            trimmed_count = count_trimmed(total)
            low, high = counts.cumsum().searchsorted([trimmed_count, total - trimmed_count])
            if high - low + 1 >= _MIN_LEVELS:
                ranges[index] = tuple(variable.numeric_values[order[[low, high]]])
        return cls(rows.schema, ranges)

    def compute_tail_log_ratios(
        self, codes: Ints, source: Source | None = None
    ) -> dict[int, Floats]:
        """Return, by variable, the decrease in log density at each row's level.

        It is `_TAIL_POWER * log(1 + distance / width)`, for the distance beyond the range.

        Args:
            source: The unencoded rows, from which the numeric values of unseen levels are read.
        """
        log_ratios = {}
        for index, (low, high) in self.ranges.items():
            variable_codes = codes[:, index]
            level_values = self.schema.variables[index].numeric_values
            assert level_values is not None
            values = np.where(
                variable_codes < 0, np.nan, level_values[np.maximum(variable_codes, 0)]
            )
            unseen_mask = variable_codes == UNSEEN
            if source is not None and unseen_mask.any():
                values = np.where(unseen_mask, self._read_values(source, index), values)
            distance = np.nan_to_num(np.maximum(low - values, values - high)).clip(0, 1e150)
            log_ratios[index] = _TAIL_POWER * np.log1p(distance / ((high - low) or 1))
        return log_ratios

    def _read_values(self, source: Source, variable_index: int) -> Floats:
        """Return one variable's labels in `source`, parsed as numbers."""
        column_indices, variable_indices = match_columns(self.schema, source)
        column_index = column_indices[variable_indices.index(variable_index)]
        (labels,), label_index = source.factorize_columns([column_index])
        return parse_label_numbers(labels.values, ".")[label_index[:, 0]]
