"""Embeds rows as points, so that a negative log Aitchison-Aitken weight is a squared distance.

Each nominal level, each step of an ordinal variable and each numeric variable has one coordinate.
Weighting the coordinates separately gives each its own bandwidth. A high-cardinality nominal
variable has a *Hamming coordinate*, which only numbers the levels: two rows are at distance 1 if
their levels differ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, split_range, sum_by_index
from catsmooth.data.schema import Schema
from catsmooth.io.encoding.queries import Query
from catsmooth.io.model_files.archive import (
    StateDict,
    check_invariant,
    get_validated_array,
    get_validated_indices,
)
from catsmooth.predict.ensemble.numeric_scaling import NumericScaler
from catsmooth.predict.families import Outcomes
from catsmooth.predict.tuning import TUNING

_TARGET_ENCODING_STD = 0.2
# With one-hot coordinates of this height, two different levels are at distance 1.
_INDICATOR_HEIGHT = 0.5**0.5
_MAX_BATCH_VALUES = 2**16


class CoordinateTable(NamedTuple):
    """The lookup table from one variable's codes to one coordinate.

    Attributes:
        values: The coordinate for a missing value (code -1), and then for each level.
    """

    variable_index: int
    values: Floats


@dataclass(frozen=True, eq=False)
class Embedding:
    """A map from rows to points, whose coordinates are continuous, then categorical, then Hamming.

    Attributes:
        continuous_variables: The numeric variables, then the ordinal variables with many levels,
            whose value is the level's rank.
        table_variables: The variable of each remaining coordinate.
        table_values: The concatenated lookup tables of those coordinates.
        hamming_count: The number of Hamming coordinates.
    """

    schema: Schema
    continuous_variables: Ints
    scaler: NumericScaler
    table_variables: Ints
    table_values: Floats
    hamming_count: int

    @classmethod
    def fit(cls, schema: Schema, rows: Query, outcomes: Outcomes) -> Embedding:
        """Return the embedding for the training `rows`. Constant variables get no coordinate."""
        weights = outcomes.weights[0]
        rank_variables: list[int] = []
        tables: list[CoordinateTable] = []
        hamming_tables: list[CoordinateTable] = []
        for index, variable in enumerate(schema.variables):
            codes = rows.codes[:, index]
            proportions = compute_level_proportions(codes, weights, len(variable.levels))
            levels = np.flatnonzero(proportions)
            if len(levels) < 2 and not variable.bins:
                continue
            known_count = len(proportions) - variable.has_missing
            known_levels = levels[levels < known_count]
            if variable.bins or (variable.is_ordered and known_count > TUNING.max_indicator_levels):
                if not variable.bins:
                    rank_variables.append(index)
                tables += build_indicator_tables(index, proportions, levels[levels >= known_count])
            elif len(proportions) == 2:
                tables.append(build_binary_table(index, proportions))
            elif variable.is_ordered and known_count > 2 and len(known_levels) > 1:
                thresholds = np.arange(known_levels[0], known_levels[-1])
                tables += build_step_tables(index, proportions, known_count, thresholds)
            else:
                min_rows = TUNING.target_encoding_rows_per_level * len(levels)
                if len(levels) > 3 and weights.sum() >= min_rows:
                    tables.append(_build_target_encoding(index, proportions, codes, outcomes))
                if len(levels) > TUNING.max_indicator_levels:
                    hamming_tables.append(_build_hamming_table(index, codes, len(proportions)))
                    levels = np.flatnonzero(proportions > 1 / TUNING.max_indicator_levels)
                tables += build_indicator_tables(index, proportions, levels)
        continuous_variables = np.array([*schema.numeric_indices, *rank_variables], np.intp)
        scaler = NumericScaler.fit(_extract_continuous_values(schema, continuous_variables, rows))
        table_variables, table_values = concatenate_tables(tables + hamming_tables)
        return cls(
            schema, continuous_variables, scaler, table_variables, table_values, len(hamming_tables)
        )

    @cached_property
    def variable_index(self) -> Ints:
        """The variable of each coordinate."""
        return np.append(self.continuous_variables, self.table_variables)

    @property
    def continuous_count(self) -> int:
        """The number of continuous coordinates."""
        return len(self.continuous_variables)

    @property
    def euclidean_count(self) -> int:
        """The number of coordinates before the Hamming coordinates."""
        return len(self.variable_index) - self.hamming_count

    @property
    def hamming_variables(self) -> Ints:
        """The variable of each Hamming coordinate."""
        return self.variable_index[self.euclidean_count :]

    @cached_property
    def hamming_level_counts(self) -> list[int]:
        """The number of levels of each Hamming coordinate."""
        return [self.schema.level_counts[index] for index in self.hamming_variables]

    @cached_property
    def _table_offsets(self) -> Ints:
        """The index in `table_values` of level 0 of each table."""
        lengths = np.array(self.schema.level_counts, np.int32)[self.table_variables] + 1
        return np.cumsum(lengths, dtype=np.int32) - lengths + 1

    @cached_property
    def _position_tables(self) -> list[tuple[Floats, Floats]]:
        return self.scaler.build_position_tables()

    def embed_rows(self, rows: Query) -> Floats:
        """Return the points of `rows`, `(rows, coordinates)`."""
        coordinate_count, continuous_count = len(self.variable_index), self.continuous_count
        points = np.empty((len(rows.codes), coordinate_count), np.float32)
        continuous_values = self.extract_continuous_values(rows)
        points[:, :continuous_count] = self.scaler.compute_coordinates(continuous_values)
        for batch in split_range(len(points), _MAX_BATCH_VALUES // (coordinate_count + 1)):
            indices = rows.codes[batch].take(self.table_variables, axis=1) + self._table_offsets
            points[batch, continuous_count:] = self.table_values.take(indices)
        return points

    def compute_positions(self, points: Floats) -> Floats:
        """Return the continuous coordinates mapped monotonically to `[0, 1]`."""
        unit_positions = np.empty_like(points[:, : self.continuous_count])
        for index, table in enumerate(self._position_tables):
            unit_positions[:, index] = np.interp(points[:, index], *table)
        return unit_positions

    def extract_continuous_values(self, rows: Query) -> Floats:
        """Return the unscaled values of `continuous_variables`, with NaN where they are missing."""
        return _extract_continuous_values(self.schema, self.continuous_variables, rows)

    def to_dict(self) -> StateDict:
        """Return the `embedding` field of a model file."""
        return {
            "continuous": self.continuous_variables,
            "tabled": self.table_variables,
            "tables": self.table_values,
            "scales": self.scaler.to_dict(),
            "matched": self.hamming_count,
        }

    @classmethod
    def from_dict(cls, record: StateDict, schema: Schema) -> Embedding:
        """Return the validated embedding that `to_dict` saved."""
        continuous_variables, table_variables = (
            get_validated_indices(record, key, len(record[key]), stop=len(schema.level_counts))
            for key in ("continuous", "tabled")
        )
        check_invariant(
            tuple(continuous_variables[: len(schema.numeric_indices)]) == schema.numeric_indices,
            "continuous",
        )
        scaler = NumericScaler.from_dict(record["scales"], len(continuous_variables))
        value_count = sum(schema.level_counts[index] + 1 for index in table_variables)
        table_values = get_validated_array(record, "tables", value_count)
        check_invariant(record["matched"] in range(len(table_variables) + 1), "matched")
        hamming_count = int(record["matched"])
        embedding = cls(
            schema, continuous_variables, scaler, table_variables, table_values, hamming_count
        )
        hamming_offsets = embedding._table_offsets[len(table_variables) - hamming_count :]
        for start, level_count in zip(hamming_offsets, embedding.hamming_level_counts, strict=True):
            level_ids = table_values[start - 1 : start + level_count]
            check_invariant(np.isin(level_ids, np.arange(-1, level_count)).all(), "tables")
        return embedding


def compute_level_proportions(codes: Ints, weights: Floats, level_count: int) -> Floats:
    """Return each level's proportion of the total weight."""
    return np.bincount(codes, weights, level_count) / weights.sum()


def concatenate_tables(tables: Sequence[CoordinateTable]) -> tuple[Ints, Floats]:
    """Return the variable of each table, and all tables' values in one array."""
    values = np.concatenate([np.empty(0), *(table.values for table in tables)], dtype=np.float32)
    return np.array([table.variable_index for table in tables], np.intp), values


def build_binary_table(variable_index: int, proportions: Floats) -> CoordinateTable:
    """Return an indicator of the rarer level, which keeps fingerprints sparse."""
    return _build_table(variable_index, proportions, (np.arange(2) == proportions.argmin()) * 1.0)


def build_indicator_tables(
    variable_index: int, proportions: Floats, levels: Ints, height: float = _INDICATOR_HEIGHT
) -> list[CoordinateTable]:
    """Return a one-hot coordinate with the value `height` for each of `levels`."""
    all_levels = np.arange(len(proportions))
    return [
        _build_table(variable_index, proportions, (all_levels == level) * height)
        for level in levels
    ]


def build_step_tables(
    variable_index: int, proportions: Floats, known_count: int, thresholds: Ints
) -> list[CoordinateTable]:
    """Return the thermometer coding of an ordinal variable: `level > t` for each threshold `t`.

    The first `known_count` levels are ordered. The missing level is at half the height of every
    step, and has its own indicator if it was observed.
    """
    levels, height = np.arange(len(proportions)), np.sqrt(3 / (len(thresholds) + 2))
    steps = (np.where(levels < known_count, levels > threshold, 0.5) for threshold in thresholds)
    tables = [_build_table(variable_index, proportions, step * height) for step in steps]
    missing_levels = known_count + np.flatnonzero(proportions[known_count:])
    return tables + build_indicator_tables(variable_index, proportions, missing_levels, height)


def _build_table(variable_index: int, proportions: Floats, values: Floats) -> CoordinateTable:
    """Return the table of the levels' `values`, which maps a missing value to their mean."""
    return CoordinateTable(variable_index, np.append(proportions @ values, values))


def _build_target_encoding(
    variable_index: int, proportions: Floats, codes: Ints, outcomes: Outcomes
) -> CoordinateTable:
    """Return a target encoding of the levels, so that one split separates low from high outcomes.

    Several outputs are projected on the first principal component of the level means. Rare levels
    are shrunk toward the overall mean, which limits leakage of a row's own outcome.
    """
    weights, level_count = outcomes.weights[0], len(proportions)
    totals = np.array(
        [sum_by_index(codes, output * weights, level_count) for output in outcomes.targets]
    )
    totals -= np.outer(totals.sum(axis=1), proportions)
    prior_count = TUNING.target_encoding_rows_per_level / 10
    means = totals / (proportions * weights.sum() + prior_count)
    direction = np.linalg.svd(means * np.sqrt(proportions), full_matrices=False)[0][:, 0]
    values = direction * np.sign(direction[np.abs(direction).argmax()]) @ means
    std = max(np.sqrt(proportions @ values**2), 1e-6)
    return _build_table(variable_index, proportions, values / std * _TARGET_ENCODING_STD)


def _build_hamming_table(variable_index: int, codes: Ints, level_count: int) -> CoordinateTable:
    """Return a table that numbers the levels by first appearance, independently of their names.

    Missing values and unobserved levels map to -1.
    """
    observed_levels, first_indices = np.unique(codes, return_index=True)
    values = np.full(level_count + 1, -1.0)
    values[1:][observed_levels[np.argsort(first_indices)]] = np.arange(len(observed_levels))
    return CoordinateTable(variable_index, values)


def _extract_continuous_values(schema: Schema, continuous_variables: Ints, rows: Query) -> Floats:
    """Return the numeric values of `rows`, then the ranks of the other `continuous_variables`."""
    rank_variables = continuous_variables[len(schema.numeric_indices) :]
    if not len(rank_variables):
        return rows.numbers
    ranks = rows.codes[:, rank_variables]
    known_counts = [schema.variables[index].known_level_count for index in rank_variables]
    known_mask = (ranks >= 0) & (ranks < known_counts)
    return np.hstack([rows.numbers, np.where(known_mask, ranks, np.nan)])
