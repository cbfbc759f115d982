"""The conditional models of all columns of one estimate, each fitted on first use."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.workers import Workers
from catsmooth.data.bins import Bins
from catsmooth.data.observations import Observations
from catsmooth.data.schema import ABSENT
from catsmooth.density.model import Model
from catsmooth.io.encoding.queries import Query
from catsmooth.predict.conditional.label_corrections import LabelCorrections
from catsmooth.predict.conditional.number_imputer import NumberImputer
from catsmooth.predict.conditional.regression import ColumnRegression
from catsmooth.predict.conditional.tails import AsinhTransform, TailEvidence, TailModel
from catsmooth.predict.conditional.training_table import TrainingTable
from catsmooth.predict.outlier_detection.level_ranges import LevelRanges
from catsmooth.predict.outlier_detection.robust_column import RobustColumn, is_point_mass
from catsmooth.predict.query_rows import find_matching_rows, take_rows
from catsmooth.predict.tuning import CONDITIONAL_TUNING


@dataclass(eq=False)
class ColumnConditionals:
    """Predicts categorical columns by the joint `model`, and numeric ones by regressions.

    Every fit is seeded, so results do not depend on the order of the calls. A `column_index` is
    always an index among the numeric variables.

    Attributes:
        observations: The rows as recorded. Without their unbinned numbers there are no regressions.
    """

    model: Model
    observations: Observations
    _imputers: dict[int, NumberImputer | None] = field(default_factory=dict)
    _tail_models: dict[int, TailModel | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.observations.numbers is None:
            self.observations = self.model.original_observations

    @cached_property
    def sample(self) -> Observations:
        """The observations, or a random sample of their distinct rows if those are too many."""
        row_count, max_rows = len(self.observations.counts), CONDITIONAL_TUNING.max_rows
        if row_count <= max_rows:
            return self.observations
        return self.observations.select_domain(
            np.random.default_rng(0).permutation(row_count) < max_rows
        )

    @cached_property
    def label_corrections(self) -> LabelCorrections:
        """The linear corrections of the categorical variables' conditionals."""
        return LabelCorrections(self.model, self._table)

    @cached_property
    def level_ranges(self) -> LevelRanges:
        """The trimmed ranges of the categorical variables whose levels are numbers."""
        return LevelRanges.fit(self.model.observations)

    def get_number_imputer(self, column_index: int, workers: Workers) -> NumberImputer | None:
        """Return the column's imputer, or None if too few of its unbinned values are known."""
        if column_index not in self._imputers:
            self._imputers[column_index] = self._fit_number_imputer(column_index, workers)
        return self._imputers[column_index]

    def compute_tail_evidence(
        self, query: Query, workers: Workers
    ) -> dict[int, tuple[Ints, TailEvidence]]:
        """Return, by variable index, the rows that a regression scores and the evidence at them.

        Missing values and large point masses are not scored. A row that equals a training row is
        compared with its held-out prediction.
        """
        evidence: dict[int, tuple[Ints, TailEvidence]] = {}
        if self.sample.numbers is None:
            return evidence
        training_index = find_matching_rows(
            Query(self._mask_missing(self._transformed_table.rows.codes), self.sample.numbers),
            Query(self._mask_missing(query.codes), query.numbers),
        )
        features = Query(query.codes, self._apply_transforms(self._mask_outliers(query.numbers)))
        for column_index, variable_index in enumerate(self.sample.schema.numeric_indices):
            values = query.numbers[:, column_index]
            rows = self._find_continuous_rows(column_index, values)
            if not len(rows) or (model := self._get_tail_model(column_index, workers)) is None:
                continue
            prediction = model.regression.predict_out_of_sample(
                take_rows(features, rows), training_index[rows], workers
            )
            evidence[variable_index] = rows, model.compute_evidence(values[rows], prediction)
        return evidence

    def _fit_number_imputer(self, column_index: int, workers: Workers) -> NumberImputer | None:
        """Return an imputer fitted to all known values, or None if they are too few."""
        row_indices = np.flatnonzero(~np.isnan(self._table.values[:, column_index]))
        if not self._has_enough_rows(row_indices):
            return None
        fit_mask = np.ones(len(row_indices), bool)
        regression = ColumnRegression.fit(self._table, column_index, row_indices, fit_mask, workers)
        schema = self.sample.schema
        is_date = schema.variables[schema.numeric_indices[column_index]].is_temporal
        return NumberImputer(regression, self._bins[column_index], is_date)

    def _get_tail_model(self, column_index: int, workers: Workers) -> TailModel | None:
        """Return the column's robust model, or None if it has too few continuous values."""
        if column_index not in self._tail_models:
            model = None
            rows = self._find_continuous_rows(column_index, self._table.values[:, column_index])
            if self._has_enough_rows(rows):
                transform = self._transforms[column_index]
                model = TailModel.fit(
                    self._transformed_table, column_index, rows, transform, workers
                )
            self._tail_models[column_index] = model
        return self._tail_models[column_index]

    @cached_property
    def _bins(self) -> list[Bins]:
        return list(self.sample.schema.bins.values())

    @cached_property
    def _robust_columns(self) -> list[RobustColumn]:
        return list(map(RobustColumn, self._bins))

    @cached_property
    def _table(self) -> TrainingTable:
        """The sample in its original units, with marginal outliers treated as missing."""
        values = self.sample.numbers
        if values is None:
            values = np.full((len(self.sample.codes), len(self._bins)), np.nan)
        return TrainingTable(self.sample, self._mask_outliers(values))

    @cached_property
    def _transforms(self) -> list[AsinhTransform]:
        """Each numeric column's normalizing transform, fitted to its continuous values."""
        transforms = []
        for column_index, values in enumerate(self._table.values.T):
            rows = self._find_continuous_rows(column_index, values)
            transforms.append(AsinhTransform.fit(values[rows], self._table.weights[rows]))
        return transforms

    @cached_property
    def _transformed_table(self) -> TrainingTable:
        return TrainingTable(self.sample, self._apply_transforms(self._table.values))

    def _apply_transforms(self, values: Floats) -> Floats:
        columns = map(AsinhTransform.apply, self._transforms, values.T, strict=True)
        return np.column_stack(list(columns))

    def _mask_outliers(self, values: Floats) -> Floats:
        """Return a copy of `values` with NaN for each outlier of a column's marginal tails."""
        masked_values = values.copy()
        for column, robust_column in zip(masked_values.T, self._robust_columns, strict=True):
            column[robust_column.is_outlier(column)] = np.nan
        return masked_values

    def _mask_missing(self, codes: Ints) -> Ints:
        """Return `codes` with `ABSENT` for each missing level."""
        known_counts = [variable.known_level_count for variable in self.sample.schema.variables]
        return np.where(codes < known_counts, codes, np.int32(ABSENT))

    def _find_continuous_rows(self, column_index: int, values: Floats) -> Ints:
        """Return the indices of a column's `values` that are neither NaN nor a large point mass.

        A large point mass, as zero often is, is treated as a category.
        """
        min_proportion = CONDITIONAL_TUNING.inflated_proportion
        inflated_mask = is_point_mass(self._bins[column_index], values, min_proportion)
        return np.flatnonzero(~np.isnan(values) & ~inflated_mask)

    def _has_enough_rows(self, row_indices: Ints) -> bool:
        observation_count = float(self.sample.counts[row_indices].sum())
        return len(row_indices) > 1 and observation_count >= CONDITIONAL_TUNING.min_rows
