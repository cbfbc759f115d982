"""Gibbs sampling of missing categorical values, from linearly corrected conditionals."""

from dataclasses import dataclass, field

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, get_spans, split_range
from catsmooth.compute.workers import Workers
from catsmooth.data.schema import ABSENT
from catsmooth.density.held_out import compute_conditionals
from catsmooth.density.missing_data.posterior import (
    MissingValuePosterior,
    Perturbation,
    find_held_out_rows,
)
from catsmooth.density.model import Model
from catsmooth.density.poststratified.model import PoststratifiedModel
from catsmooth.io.encoding.queries import Query
from catsmooth.predict.conditional.correction import LinearCorrection, compute_correction
from catsmooth.predict.conditional.full_conditionals import (
    MAX_BATCH_PROBABILITIES,
    compute_full_conditionals,
)
from catsmooth.predict.conditional.training_table import TrainingTable
from catsmooth.predict.families import MultinomialFamily
from catsmooth.predict.tuning import CONDITIONAL_TUNING


@dataclass(eq=False)
class LabelCorrections:
    """A multinomial `LinearCorrection` for each categorical variable, fitted on first use."""

    model: Model
    table: TrainingTable
    _held_out_probabilities: dict[int, Floats] | None = None
    _corrections: dict[int, LinearCorrection] = field(default_factory=dict)

    @property
    def variable_indices(self) -> list[int]:
        """The indices of the variables that are corrected.

        There are none if the user chose the smoothing or poststratified the model, because the
        correction would undo that choice.
        """
        variables = self.model.observations.schema.variables
        is_default = self.model.unwrap().selector == "auto" and not isinstance(
            self.model, PoststratifiedModel
        )
        if not is_default or not 1 < len(variables) <= CONDITIONAL_TUNING.max_corrected_variables:
            return []
        return [
            index
            for index, variable in enumerate(variables)
            if variable.bins is None
            and 1 < variable.known_level_count <= CONDITIONAL_TUNING.max_corrected_levels
        ]

    def fit_coefficients(
        self, variable_index: int, bootstrap_weights: Floats, workers: Workers
    ) -> Floats:
        """Return one variable's coefficients `(levels, features + 1)` under `bootstrap_weights`."""
        if variable_index not in self._corrections:
            self._corrections[variable_index] = self._fit_correction(variable_index, workers)
        return self._corrections[variable_index].fit_coefficients(bootstrap_weights)

    def redraw_labels(
        self,
        incomplete: MissingValuePosterior,
        initial_rows: Query,
        coefficients: dict[int, Floats],
        perturbation: Perturbation,
        rng: np.random.Generator,
    ) -> Ints:
        """Return `initial_rows.codes` after Gibbs updates of the values that `incomplete` lacks.

        Each step updates one missing value per row, or several if the row has more missing values
        than there are steps. A variable without `coefficients` gets `perturbation.levels` instead,
        and a row in which no missing variable has `coefficients` is not updated.
        """
        codes, missing_mask = initial_rows.codes.copy(), incomplete.codes < 0
        missing_counts = missing_mask.sum(axis=1, keepdims=True)
        missing_mask &= missing_mask[:, list(coefficients)].any(axis=1, keepdims=True)
        step_count = CONDITIONAL_TUNING.label_gibbs_steps
        # A row with m missing values cycles through them for at most 2m - 1 steps.
        period, rank = np.clip(missing_counts, 1, step_count), missing_mask.cumsum(axis=1)
        batch_size = MAX_BATCH_PROBABILITIES // sum(self.model.observations.schema.level_counts)
        for step in range(step_count):
            scheduled_mask = (rank % period == step % period) & (step < 2 * missing_counts - 1)
            update_mask = missing_mask & scheduled_mask
            active_rows = np.flatnonzero(update_mask.any(axis=1))
            for batch in split_range(len(active_rows), batch_size):
                rows = active_rows[batch]
                probabilities = compute_conditionals(
                    self.model,
                    codes[rows],
                    update_mask[rows],
                    incomplete.held_out_rows[rows],
                    incomplete.workers,
                )
                state = Query(codes[rows], initial_rows.numbers[rows])
                codes[rows] = self._draw_step(
                    state, update_mask[rows], probabilities, coefficients, perturbation, rng
                )
        return codes

    def _draw_step(
        self,
        state: Query,
        update_mask: Bools,
        probabilities: Floats,
        coefficients: dict[int, Floats],
        perturbation: Perturbation,
        rng: np.random.Generator,
    ) -> Ints:
        """Return `state.codes` with the values in `update_mask` redrawn by the Gumbel-max trick."""
        space, codes = self.model.density.space, state.codes.copy()
        features = np.nan_to_num(self.table.encoding.encode_rows(state))
        for index, level_span in enumerate(get_spans(space.sizes)):
            rows = np.flatnonzero(update_mask[:, index])
            with np.errstate(divide="ignore"):
                logits = np.log(probabilities[rows, level_span], dtype=np.float64)
            if index in coefficients:
                other_features = self._drop_variable(features[rows], index)
                correction = compute_correction(coefficients[index], other_features)
                logits[:, : correction.shape[1]] += correction
                logits[:, np.isinf(perturbation.log_level_factors[level_span])] = -np.inf
            else:
                logits += perturbation.log_level_factors[level_span]
            if perturbation.log_cell_factors is not None:
                level_shifts = np.arange(logits.shape[1]) - state.codes[rows, index, None]
                cell_index = space.get_cell_index(state.codes[rows])[:, None]
                logits += perturbation.log_cell_factors[
                    cell_index + level_shifts * space.strides[index]
                ]
            possible_mask = logits.max(axis=1) > -np.inf
            drawn_levels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
            codes[rows[possible_mask], index] = drawn_levels[possible_mask]
        # Values that were updated in the same step can form a structural zero.
        return np.where(space.is_structural_zero(codes)[:, None], state.codes, codes)

    def _drop_variable(self, features: Floats, variable_index: int) -> Floats:
        return features[:, self.table.encoding.variable_index != variable_index]

    def _fit_correction(self, variable_index: int, workers: Workers) -> LinearCorrection:
        """Return the correction of one variable, fitted to the rows in which it is known."""
        if self._held_out_probabilities is None:
            self._held_out_probabilities = self._compute_held_out_probabilities(workers)
        table, probabilities = self.table, self._held_out_probabilities[variable_index]
        labels, level_count = table.rows.codes[:, variable_index], probabilities.shape[1]
        row_indices = np.flatnonzero(labels < level_count)
        features = np.nan_to_num(table.encoding.encode_rows(table.rows)[row_indices])
        return LinearCorrection(
            features=self._drop_variable(features, variable_index),
            family=MultinomialFamily(),
            targets=(labels[row_indices] == np.arange(level_count)[:, None]).astype(np.float64),
            offsets=np.log(np.maximum(probabilities[row_indices].T, 1e-30)),
            row_indices=row_indices,
            weights=table.weights[row_indices],
            variable_count=table.rows.codes.shape[1],
        )

    def _compute_held_out_probabilities(self, workers: Workers) -> dict[int, Floats]:
        """Return each variable's probabilities `(training rows, non-missing levels)`."""
        schema, codes = self.model.observations.schema, self.table.rows.codes
        codes = np.where(codes < schema.level_counts, codes, ABSENT)
        codes = codes.astype(self.model.density.space.code_dtype)
        left_out = find_held_out_rows(self.model, codes)
        level_spans = get_spans(schema.level_counts)
        by_variable: dict[int, Floats] = {
            index: np.empty((len(codes), schema.variables[index].known_level_count))
            for index in self.variable_indices
        }
        for batch in split_range(len(codes), MAX_BATCH_PROBABILITIES // sum(schema.level_counts)):
            distributions = compute_full_conditionals(
                self.model, codes[batch], left_out[batch], workers
            )
            for index, probabilities in by_variable.items():
                known_count = probabilities.shape[1]
                probabilities[batch] = distributions[:, level_spans[index]][:, :known_count]
        return by_variable
