"""The training rows with the lowest leave-one-out probability."""

from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.density.held_out import compute_held_out_scores
from catsmooth.density.model import Model
from catsmooth.text import format_label

# Scoring a bounded number of rows keeps the running time linear in the size of the data.
_MAX_SCORED_ROWS = 2000
_MAX_LISTED_ROWS = 10
_MAX_LISTED_VALUES = 3


class UnlikelyRow(NamedTuple):
    """One of the least likely training rows.

    Attributes:
        log_probability: Its leave-one-out log probability.
        non_modal_count: The number of variables that are not at their most common level.
        rarest_values: Its rarest values and their marginal proportions, as text.
    """

    log_probability: float
    non_modal_count: int
    rarest_values: str


class LeastLikelyRows(NamedTuple):
    """The least likely training rows, and the distribution of scores that they come from.

    Attributes:
        log_probabilities: The leave-one-out log probability of every row that was scored.
        rows: The rows with the lowest scores, lowest first.
        note: A sentence that states which rows were scored.
    """

    log_probabilities: Floats
    rows: list[UnlikelyRow]
    note: str


def find_least_likely_rows(
    model: Model, workers: Workers, *, max_scored_rows: int = _MAX_SCORED_ROWS
) -> LeastLikelyRows | None:
    """Return the least likely complete training rows, or None if no row is complete.

    The scores are leave-one-out, because in high dimensions a row's own kernel would dominate its
    probability. At most `max_scored_rows` distinct rows are scored, chosen at random.
    """
    observations = model.observations
    recorded_codes = model.original_observations.codes
    complete_codes = recorded_codes[(recorded_codes < observations.schema.level_counts).all(axis=1)]
    complete_count = len(complete_codes)
    if not complete_count:
        return None
    sampled_codes = np.random.default_rng(0).permutation(complete_codes)[:max_scored_rows]
    row_indices = model.find_training_rows(sampled_codes)
    log_probabilities = compute_held_out_scores(model, row_indices, workers)
    lowest = log_probabilities.argsort(kind="stable")[:_MAX_LISTED_ROWS]
    rows = _describe_rows(observations, row_indices[lowest], log_probabilities[lowest])

    scored_count = len(row_indices)
    quantifier = "All" if scored_count == complete_count else f"A random {scored_count:,} of the"
    row_type = "distinct" if complete_count == len(recorded_codes) else "distinct complete"
    note = (
        f"{quantifier} {complete_count:,} {row_type} rows were scored, each by smoothing the other "
        "rows."
    )
    return LeastLikelyRows(log_probabilities, rows, note)


def _describe_rows(
    observations: Observations, row_indices: Ints, log_probabilities: Floats
) -> list[UnlikelyRow]:
    """Return a description of each given row, based on the marginal proportions of its values."""
    variables = observations.schema.variables
    codes = observations.codes[row_indices]
    proportions = np.empty(codes.shape)
    non_modal_mask = np.empty(codes.shape, bool)
    for index, column in enumerate(observations.codes.T):
        margin = np.bincount(column, observations.weighted_counts) / observations.sample_size
        proportions[:, index] = margin[codes[:, index]]
        non_modal_mask[:, index] = proportions[:, index] < margin.max()
    rows = []
    for row, log_probability in enumerate(log_probabilities.tolist()):
        rarest_values = ", ".join(
            f"{format_label(variables[index].name)} = "
            f"{format_label(variables[index].levels[codes[row, index]])} "
            f"({100 * proportions[row, index]:.3g}%)"
            for index in proportions[row].argsort(kind="stable")[:_MAX_LISTED_VALUES]
        )
        rows.append(UnlikelyRow(log_probability, int(non_modal_mask[row].sum()), rarest_values))
    return rows
