"""Outlier scores, and conformal p-values from the training rows' leave-one-out scores.

A score is the negative log likelihood ratio of "outlier" to "inlier". There are two equally
probable kinds of outlier: a row in which errors replaced a few values, and a row of rare values.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, split_range
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.data.query_deduplication import deduplicate_query_rows
from catsmooth.data.schema import ABSENT, UNSEEN
from catsmooth.data.within_bins import draw_numbers
from catsmooth.errors import DataError, Option, OptionError
from catsmooth.io.encoding.queries import Query
from catsmooth.io.sources import Source
from catsmooth.predict.conditional.columns import ColumnConditionals
from catsmooth.predict.outlier_detection.diagnostics import (
    add_regression_evidence,
    compute_value_diagnostics,
)
from catsmooth.predict.outlier_detection.marginal_frequency import MarginalFrequencyModel
from catsmooth.predict.query_rows import find_matching_rows

DEFAULT_CONTAMINATION = 0.05
_MIN_ROWS = 3
_MAX_BATCH_VALUES = 2**21
# Outliers are assumed not to recur if, among the lowest-scoring `_LOW_SCORE_FRACTION` of the
# training rows, at most `_MAX_REPEATED_FRACTION` are repeated.
_LOW_SCORE_FRACTION = 0.2
_MAX_REPEATED_FRACTION = 0.02


class _ScoreComponents(NamedTuple):
    """Each row's log likelihood ratio for replaced values, and its marginal-frequency score."""

    replacement_log_ratios: Floats
    frequency_scores: Floats


class OutlierScorer:
    """Scores rows against a fitted model, calibrated on its training rows.

    If the model has only the bins of its numeric variables, values are drawn within those bins.

    Attributes:
        rows: The training rows. Rows that differ only in their unbinned numbers are distinct.
        held_out_scores: Each training row's score with one observation of it left out.
    """

    def __init__(self, conditionals: ColumnConditionals, workers: Workers) -> None:
        self.conditionals = conditionals
        self.model = model = conditionals.model
        if model.original_observations.is_missing_at_random:
            raise OptionError(
                "Outlier scores need complete rows, and this model marginalizes its missing "
                "values. Fit with ",
                Option("missing", "level", "neither --missing-unknown nor --drop-missing"),
                ".",
            )
        if (size := model.observations.sample_size) < _MIN_ROWS:
            raise DataError(f"Finding outliers needs at least {_MIN_ROWS} rows, not {size:.0f}.")
        self.frequency_model = MarginalFrequencyModel.fit(model.observations)
        self.rows = rows = _draw_numbers_if_binned(conditionals.observations)
        self._level_counts = MarginalFrequencyModel.fit(replace(rows, weights=None)).counts

        codes = rows.codes.astype(model.density.space.code_dtype)
        components = self._compute_components(codes, self._values, workers, leave_one_out=True)
        self._frequency_mean = np.average(components.frequency_scores, weights=rows.weighted_counts)
        squared_deviations = (components.frequency_scores - self._frequency_mean) ** 2
        self._frequency_std = (
            np.sqrt(np.average(squared_deviations, weights=rows.weighted_counts)) + 1e-3
        )
        self.held_out_scores = self._combine_components(
            components, self._sum_tail_log_ratios(codes)
        )

        order = self.held_out_scores.argsort()
        self._sorted_scores = self.held_out_scores[order]
        self._cumulative_weights = np.append(0, rows.weighted_counts[order].cumsum())
        low_counts = rows.counts[
            self.held_out_scores <= self.compute_threshold(_LOW_SCORE_FRACTION)
        ]
        repeated_count = low_counts[low_counts > 1].sum()
        self._has_repeated_outliers = repeated_count > _MAX_REPEATED_FRACTION * low_counts.sum()

    def score_rows(
        self,
        codes: Ints,
        values: Floats,
        workers: Workers,
        *,
        is_training_data: bool,
        source: Source | None = None,
    ) -> Floats:
        """Return the score of each row with these `codes` and numeric `values`. Outliers score low.

        If the rows are the training data, they get their leave-one-out scores. If outliers do not
        recur in the training data, so does a new row that equals an unrepeated training row.

        Args:
            source: The unencoded rows, from which the numeric values of unseen levels are read.
        """
        training_index = np.full(len(codes), -1)
        if is_training_data or not self._has_repeated_outliers:
            training_rows = Query(self.rows.codes, self._values)
            training_index[:] = find_matching_rows(training_rows, Query(codes, values))
        if not is_training_data:
            training_index[self.rows.counts[training_index] > 1] = -1
        result, new_mask = self.held_out_scores[training_index], training_index < 0
        components = self._compute_components(
            codes[new_mask], values[new_mask], workers, leave_one_out=False
        )
        tail_log_ratios = self._sum_tail_log_ratios(codes, source)[new_mask]
        result[new_mask] = self._combine_components(components, tail_log_ratios)
        return result

    def compute_pvalues(self, scores: Floats, *, is_training_data: bool) -> Floats:
        """Return the proportion of rows with at most each score, counting the scored row itself."""
        added_count = 0 if is_training_data else 1
        total = self.rows.sample_size + added_count
        ranks = self._cumulative_weights[self._sorted_scores.searchsorted(scores, "right")]
        return np.clip(ranks + added_count, 1, total) / total

    def compute_threshold(self, contamination: float) -> float:
        """Return the highest score with at most `contamination` of the training rows below it."""
        max_weight = contamination * self.rows.sample_size + 1e-9
        index = self._cumulative_weights[:-1].searchsorted(max_weight, "right") - 1
        return float(self._sorted_scores[index])

    @property
    def _values(self) -> Floats:
        """The training rows' numeric values, `(rows, numeric variables)`."""
        rows = self.rows
        return np.empty((len(rows.codes), 0)) if rows.numbers is None else rows.numbers

    def _compute_components(
        self, codes: Ints, values: Floats, workers: Workers, *, leave_one_out: bool
    ) -> _ScoreComponents:
        """Return both components for each row. `leave_one_out` requires training rows."""
        schema, distinct_index = self.rows.schema, slice(None)
        if not schema.numeric_indices:
            codes, distinct_index = deduplicate_query_rows(codes, schema.level_counts)
            values = values[: len(codes)]
        left_out = (
            self.model.find_training_rows(codes) if leave_one_out else np.full(len(codes), -1)
        )
        error_rate = 1 / (codes.shape[1] + 1)
        log_ratios, frequency_scores = np.empty((2, len(codes)))
        for batch in split_range(len(codes), _MAX_BATCH_VALUES // codes.shape[1]):
            masked_codes = self._mask_singleton_levels(codes[batch], leave_one_out)
            diagnostics = compute_value_diagnostics(
                self.model, masked_codes, values[batch], left_out[batch], workers
            )
            query = Query(codes[batch], values[batch])
            add_regression_evidence(diagnostics, self.conditionals, query, workers)
            # With the error rate e and each value's ratio r, the row's ratio is prod(1 - e + e r).
            log_error_terms = np.log(error_rate) + np.nan_to_num(diagnostics.error_log_ratio)
            log_ratios[batch] = np.logaddexp(np.log1p(-error_rate), log_error_terms).sum(axis=1)
            frequency_scores[batch] = self.frequency_model.score_rows(
                codes[batch], leave_one_out=leave_one_out
            )
        return _ScoreComponents(log_ratios[distinct_index], frequency_scores[distinct_index])

    def _mask_singleton_levels(self, codes: Ints, leave_one_out: bool) -> Ints:
        """Return `codes` with each level that no other training row has coded as in a new row."""
        schema = self.rows.schema
        counts = self._level_counts[np.maximum(codes, 0) + self.frequency_model.level_offsets]
        singleton_mask = (counts <= leave_one_out) & (codes >= 0)
        missing_mask = codes == [variable.known_level_count for variable in schema.variables]
        # A new row can fall in any bin, so only a numeric variable's missing level is masked.
        singleton_mask[:, schema.numeric_indices] &= missing_mask[:, schema.numeric_indices]
        new_row_codes = np.where(missing_mask, ABSENT, UNSEEN)
        return np.where(singleton_mask, new_row_codes, codes).astype(codes.dtype)

    def _sum_tail_log_ratios(self, codes: Ints, source: Source | None = None) -> Floats:
        """Return each row's total tail log ratio over the variables whose levels are numbers."""
        by_variable = self.conditionals.level_ranges.compute_tail_log_ratios(codes, source)
        return sum(by_variable.values(), np.zeros(len(codes)))

    def _combine_components(self, components: _ScoreComponents, tail_log_ratios: Floats) -> Floats:
        """Return the negative log of the mean of the two likelihood ratios."""
        z_scores = (components.frequency_scores - self._frequency_mean) / self._frequency_std
        # The log likelihood ratio of N(1, 1) to N(0, 1) is z - 1/2.
        frequency_log_ratios = z_scores - 0.5
        replacement_log_ratios = components.replacement_log_ratios + tail_log_ratios
        return np.log(2) - np.logaddexp(replacement_log_ratios, frequency_log_ratios)


def _draw_numbers_if_binned(rows: Observations) -> Observations:
    """Return `rows`, with numeric values drawn within their bins if they have only the bins."""
    if rows.numbers is not None or not rows.schema.numeric_indices:
        return rows
    columns = draw_numbers(rows.schema, rows.codes, np.random.default_rng(0))
    return replace(rows, numbers=np.column_stack(list(columns.values())))
