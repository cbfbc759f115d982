"""Imputes missing values by point estimates, or by random draws for multiple imputation."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, get_spans, sum_by_index
from catsmooth.compute.workers import Workers
from catsmooth.data.query_deduplication import deduplicate_query_rows
from catsmooth.data.schema import ABSENT, Schema, Variable
from catsmooth.data.within_bins import draw_numbers
from catsmooth.density.log_linear.sizes import is_small_table
from catsmooth.density.missing_data.completion import (
    build_no_completion_error,
    require_observed_values,
)
from catsmooth.density.missing_data.posterior import (
    MissingValuePosterior,
    Perturbation,
    find_held_out_rows,
)
from catsmooth.density.model import Model
from catsmooth.io.encoding.queries import Query
from catsmooth.predict.conditional.columns import ColumnConditionals
from catsmooth.predict.conditional.correction import draw_bootstrap_weights
from catsmooth.predict.conditional.number_imputer import NumberImputer
from catsmooth.predict.conditional.training_table import get_missing_codes
from catsmooth.predict.outlier_detection.robust_column import compute_point_estimates
from catsmooth.predict.query_rows import take_rows
from catsmooth.predict.tuning import CONDITIONAL_TUNING

# The precision that smoothing gives the probability of an empty cell, as a number of observations.
_PRIOR_COUNT = 5.0


class CompletedRows(NamedTuple):
    """Rows without missing values.

    Attributes:
        codes: The level or bin of every value, `(rows, variables)`.
        numbers: By the index of each numeric variable, an array that holds the imputed numbers.
            Its entries for values that were not missing are arbitrary.
    """

    codes: Ints
    numbers: dict[int, Floats]


@dataclass(frozen=True, eq=False)
class ParameterDraw:
    """One draw of the imputation models' parameters, used for all rows of one completed data set.

    Attributes:
        perturbation: Random log factors on the joint model's probabilities.
        label_weights, number_weights: The bootstrap weights for the linear corrections of
            categorical and of numeric variables.
        coefficients: A cache of the corrections fitted under `label_weights`, by variable index.
    """

    perturbation: Perturbation
    label_weights: Floats
    number_weights: Floats
    coefficients: dict[int, Floats] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Imputer:
    """Imputes categorical values from the joint model, and numeric values from regressions.

    Attributes:
        present_mask: Which variables are columns of the input. The others are marginalized.
    """

    conditionals: ColumnConditionals
    present_mask: Bools
    workers: Workers

    @property
    def model(self) -> Model:
        """The joint model of the levels and bins."""
        return self.conditionals.model

    @property
    def schema(self) -> Schema:
        """The variables of the joint model."""
        return self.model.observations.schema

    def impute_point_estimates(self, query: Query) -> CompletedRows:
        """Return each missing level's marginal mode, and each missing number's conditional mean."""
        distinct_codes, distinct_index = deduplicate_query_rows(
            query.codes, self.schema.level_counts
        )
        modes, means = self._compute_modes(self._build_incomplete_rows(distinct_codes))
        row_means = {index: values[distinct_index] for index, values in means.items()}
        completed = CompletedRows(modes[distinct_index], row_means)
        known = Query(query.codes, self._extract_known_numbers(query))
        for column_index, row_indices, imputer in self._find_missing_numbers(known.numbers):
            values = imputer.predict_means(take_rows(known, row_indices), self.workers)
            self._assign_numbers(completed, column_index, row_indices, values)
        return completed

    def draw_imputations(
        self, query: Query, parameters: list[ParameterDraw], rng: np.random.Generator
    ) -> list[CompletedRows]:
        """Return one joint draw of every row's missing values for each of `parameters`.

        Levels and bins are drawn from the joint model, and then updated by Gibbs steps on the
        corrected conditionals. Numbers start inside those bins, and their regressions update them.
        """
        incomplete = self._build_incomplete_rows(query.codes)
        known_values = self._extract_known_numbers(query)
        initial_draws = incomplete.sample_completions(
            [draw.perturbation for draw in parameters], rng
        )
        imputations = []
        for initial_codes, draw in zip(initial_draws, parameters, strict=True):
            self._check_completed(incomplete, initial_codes)
            codes = self._redraw_labels(incomplete, Query(initial_codes, known_values), draw, rng)
            completed = CompletedRows(codes, draw_numbers(self.schema, codes, rng))
            self._redraw_numbers(completed, known_values, draw.number_weights, rng)
            imputations.append(completed)
        return imputations

    def draw_parameters(self, rng: np.random.Generator) -> ParameterDraw:
        """Return a random perturbation of the models, of about the size of their sampling error.

        Imputations from one fixed estimate would vary too little, and pooled intervals would be too
        short. A probability based on `c` observations is multiplied by `Gamma(c) / c`, as in a
        Dirichlet posterior. In a small table, each cell gets such a factor. The remaining variance
        goes to the bootstrap weights, or to the levels of a variable that has no correction.
        """
        rows, space = self.model.original_observations, self.model.density.space
        counts = rows.weighted_counts * rows.effective_size / rows.sample_size
        cell_noise, remaining_variance = None, 1.0
        if is_small_table(self.model.observations):
            complete_mask = (rows.codes < space.sizes).all(axis=1)
            cell_index = space.get_cell_index(rows.codes[complete_mask])
            cell_counts = sum_by_index(cell_index, counts[complete_mask], space.cell_count)
            cell_noise = _draw_log_gamma_noise(cell_counts + _PRIOR_COUNT, rng)
            cell_variances = cell_counts / (cell_counts + _PRIOR_COUNT)
            remaining_variance -= cell_counts @ cell_variances / counts.sum()
        remaining_variance = max(remaining_variance, 1e-9)
        columns = zip(rows.codes.T, space.sizes, strict=True)
        level_counts = np.concatenate(
            [sum_by_index(codes, counts, size)[:size] for codes, size in columns]
        )
        level_noise = _draw_log_gamma_noise((level_counts + 1) / remaining_variance, rng)
        sample = self.conditionals.sample
        return ParameterDraw(
            Perturbation(level_noise + self._build_exclusion_factors(), cell_noise),
            draw_bootstrap_weights(sample, rng, remaining_variance),
            draw_bootstrap_weights(sample, rng),
        )

    def _redraw_labels(
        self,
        incomplete: MissingValuePosterior,
        initial_rows: Query,
        draw: ParameterDraw,
        rng: np.random.Generator,
    ) -> Ints:
        """Return the codes of `initial_rows` after Gibbs updates of the missing levels."""
        corrections, coefficients = self.conditionals.label_corrections, {}
        for index in corrections.variable_indices:
            if self.present_mask[index] and (incomplete.codes[:, index] < 0).any():
                if index not in draw.coefficients:
                    draw.coefficients[index] = corrections.fit_coefficients(
                        index, draw.label_weights, self.workers
                    )
                coefficients[index] = draw.coefficients[index]
        return corrections.redraw_labels(
            incomplete, initial_rows, coefficients, draw.perturbation, rng
        )

    def _redraw_numbers(
        self,
        completed: CompletedRows,
        known_values: Floats,
        bootstrap_weights: Floats,
        rng: np.random.Generator,
    ) -> None:
        """Update in place, by Gibbs sweeps, the numbers that are NaN in `known_values`."""
        if not completed.numbers:
            return
        initial_values = np.column_stack(list(completed.numbers.values()))
        state = Query(
            completed.codes, np.where(np.isnan(known_values), initial_values, known_values)
        )
        pending_values = known_values.copy()
        for _ in range(CONDITIONAL_TUNING.number_gibbs_sweeps):
            for column_index, row_indices, imputer in self._find_missing_numbers(pending_values):
                rows = take_rows(state, row_indices)
                values = imputer.draw_values(rows, bootstrap_weights, rng, self.workers)
                state.numbers[row_indices, column_index] = self._assign_numbers(
                    completed, column_index, row_indices, values
                )
            # One sweep is exact for a row with one missing number.
            pending_values[np.isnan(pending_values).sum(axis=1) == 1] = 0

    def _extract_known_numbers(self, query: Query) -> Floats:
        """Return the numbers of `query`, with the bin's mean for a value given only as a bin."""
        values = query.numbers.copy()
        for column, (index, bins) in zip(values.T, self.schema.bins.items(), strict=True):
            codes = query.codes[:, index]
            binned_mask = np.isnan(column) & (codes >= 0) & (codes < len(bins.means))
            column[binned_mask] = bins.means[codes[binned_mask]]
        return values

    def _find_missing_numbers(self, values: Floats) -> Iterator[tuple[int, Ints, NumberImputer]]:
        """Yield the index, missing rows and imputer of each column that has a regression."""
        for column_index, variable_index in enumerate(self.schema.numeric_indices):
            row_indices = np.flatnonzero(np.isnan(values[:, column_index]))
            if self.present_mask[variable_index] and len(row_indices):
                imputer = self.conditionals.get_number_imputer(column_index, self.workers)
                if imputer is not None:
                    yield column_index, row_indices, imputer

    def _assign_numbers(
        self, completed: CompletedRows, column_index: int, row_indices: Ints, values: Floats
    ) -> Floats:
        """Write `values` to `completed`, except where their bins would form a structural zero.

        Returns:
            The numbers that those rows hold afterward.
        """
        variable_index = self.schema.numeric_indices[column_index]
        codes = completed.codes[row_indices]
        codes[:, variable_index] = self.schema.bins[variable_index].find_bin_index(values)
        possible_mask = ~self.model.density.space.is_structural_zero(codes)
        completed.codes[row_indices[possible_mask]] = codes[possible_mask]
        completed.numbers[variable_index][row_indices[possible_mask]] = values[possible_mask]
        return completed.numbers[variable_index][row_indices]

    def _build_exclusion_factors(self) -> Floats:
        """Return log factors on all levels that prevent the missing level from being imputed."""
        excluded_mask = self.present_mask & (get_missing_codes(self.schema) >= 0)
        log_factors = np.zeros(sum(self.schema.level_counts))
        log_factors[np.cumsum(self.schema.level_counts)[excluded_mask] - 1] = -np.inf
        return log_factors

    def _build_incomplete_rows(self, codes: Ints) -> MissingValuePosterior:
        """Return `codes` with missing and unseen levels marked for imputation."""
        missing_mask = (codes == get_missing_codes(self.schema)) | (codes < 0)
        imputed_variables = np.flatnonzero(self.present_mask & missing_mask.any(axis=0))
        require_observed_values(self.model.observations, imputed_variables)
        masked_codes = np.where(missing_mask, ABSENT, codes)
        return MissingValuePosterior(
            self.model, masked_codes, find_held_out_rows(self.model, codes), self.workers
        )

    def _compute_modes(self, incomplete: MissingValuePosterior) -> CompletedRows:
        """Return the joint model's marginal modes, with numbers estimated from their bins."""
        schema, space = self.schema, self.model.density.space
        codes = incomplete.codes.copy()
        values: dict[int, Floats] = {
            index: np.zeros(len(codes)) for index in schema.numeric_indices
        }
        mode_probabilities = np.zeros(codes.shape, np.float32)
        perturbation = Perturbation(self._build_exclusion_factors())
        for row_indices, probabilities in incomplete.iterate_marginals(perturbation):
            for index, span in enumerate(get_spans(space.sizes)):
                impute_mask = (codes[row_indices, index] < 0) & probabilities[:, span].any(axis=1)
                distribution, rows = probabilities[impute_mask, span], row_indices[impute_mask]
                levels: Ints = distribution.argmax(axis=1)
                if index in values:
                    values[index][rows] = compute_point_estimates(schema.bins[index], distribution)
                    levels = schema.bins[index].find_bin_index(values[index][rows])
                codes[rows, index] = levels
                mode_probabilities[rows, index] = distribution.max(axis=1)
        self._check_completed(incomplete, codes)
        completed = CompletedRows(codes, values)
        self._resolve_structural_zeros(completed, incomplete, mode_probabilities)
        return completed

    def _resolve_structural_zeros(
        self,
        completed: CompletedRows,
        incomplete: MissingValuePosterior,
        mode_probabilities: Floats,
    ) -> None:
        """Impute again, in place, each row whose marginal modes together form a structural zero.

        The most probable mode among the constrained variables is fixed, and the row's other missing
        values are imputed given it.
        """
        space = self.model.density.space
        constrained_mask = np.isin(np.arange(len(space.sizes)), space.linked_variables)
        probabilities = mode_probabilities * constrained_mask
        rows = np.flatnonzero(space.is_structural_zero(completed.codes) & probabilities.any(axis=1))
        if not len(rows):
            return
        fixed_variables, codes = probabilities[rows].argmax(axis=1), incomplete.codes[rows]
        codes[np.arange(len(rows)), fixed_variables] = completed.codes[rows, fixed_variables]
        revised = self._compute_modes(
            replace(incomplete, codes=codes, held_out_rows=incomplete.held_out_rows[rows])
        )
        completed.codes[rows] = revised.codes
        for index, values in completed.numbers.items():
            values[rows] = np.where(codes[:, index] < 0, revised.numbers[index], values[rows])

    def _check_completed(self, incomplete: MissingValuePosterior, codes: Ints) -> None:
        """Raise an error if a row of `codes` still has a missing value, having no completion."""
        if len(failed_rows := np.flatnonzero((codes < 0).any(axis=1))):
            raise build_no_completion_error(self.schema, incomplete.codes[failed_rows[0]])


def decode_values(variable: Variable, values: Ints | Floats) -> list[Hashable]:
    """Return the labels of the codes in `values`, or numbers in a numeric variable's type."""
    if variable.bins is None:
        return [variable.levels[code] for code in values.astype(np.intp)]
    has_integer_type = variable.bins.is_integer
    return [int(x) if has_integer_type and x % 1 == 0 else x for x in values.tolist()]


def _draw_log_gamma_noise(counts: Floats, rng: np.random.Generator) -> Floats:
    """Return `log(Gamma(c) / c)` for each count `c`. The factor has mean 1 and variance `1 / c`."""
    return np.log(rng.gamma(counts) / counts)
