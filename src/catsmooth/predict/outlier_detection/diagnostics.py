"""Scores each value of a row by how unlikely it is, given the row's other values."""

from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, get_spans, log, split_range, sum_by_index
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.data.schema import ABSENT, UNSEEN
from catsmooth.density.model import Model
from catsmooth.io.encoding.queries import Query
from catsmooth.predict.conditional.full_conditionals import (
    MAX_BATCH_PROBABILITIES,
    compute_full_conditionals,
)
from catsmooth.predict.outlier_detection.robust_column import (
    RobustColumn,
    compute_point_estimates,
    is_point_mass,
    round_numbers,
)
lazy from catsmooth.predict.conditional.columns import ColumnConditionals

_MIN_PROBABILITY = 1e-200


class ValueDiagnostics(NamedTuple):
    """Each value's conditional probability and expected value. Every field is `(rows, variables)`.

    Attributes:
        probability: The probability of the value, or of a number's bin. NaN for a missing value.
        expected: The most probable level, or the point estimate of a numeric variable.
        expected_probability: The probability of that level, or of that number's bin.
        error_log_ratio: The log likelihood ratio of "an error replaced the true value" to "this is
            the true value". NaN for a missing value.
    """

    probability: Floats
    expected: Floats
    expected_probability: Floats
    error_log_ratio: Floats


def compute_value_diagnostics(
    model: Model, codes: Ints, values: Floats, left_out: Ints, workers: Workers
) -> ValueDiagnostics:
    """Return the diagnostics of every value in the rows with these `codes` and numeric `values`.

    `left_out` gives the training row to exclude from the model for each row, or -1.
    """
    training_rows, schema = model.observations, model.observations.schema
    result = ValueDiagnostics(*(np.empty(codes.shape) for _ in ValueDiagnostics._fields))
    margins = _compute_margins(training_rows)
    unseen_probability = 0.5 / (training_rows.effective_size + 1)  # As in `logpmf`.
    for batch in split_range(len(codes), MAX_BATCH_PROBABILITIES // sum(schema.level_counts)):
        distributions = compute_full_conditionals(model, codes[batch], left_out[batch], workers)
        row_indices = np.arange(len(distributions))
        for index, level_span in enumerate(get_spans(schema.level_counts)):
            distribution, observed = distributions[:, level_span], codes[batch, index]
            expected_level: Ints = distribution.argmax(axis=1)
            expected: Ints | Floats = expected_level
            if index in schema.bins:
                expected = compute_point_estimates(schema.bins[index], distribution)
                expected_level = schema.bins[index].find_bin_index(expected)
            result.expected[batch, index] = expected
            result.expected_probability[batch, index] = distribution[row_indices, expected_level]

            level, unseen_mask = np.maximum(observed, 0), observed == UNSEEN
            probability = np.where(
                unseen_mask, unseen_probability, distribution[row_indices, level]
            )
            result.probability[batch, index] = np.where(observed == ABSENT, np.nan, probability)
            error_likelihood = _compute_replacement_probability(distribution, level, margins[index])
            error_likelihood[unseen_mask] = 0.5 / distribution.shape[1]
            result.error_log_ratio[batch, index] = np.log(
                np.maximum(error_likelihood, _MIN_PROBABILITY)
            )
    result.error_log_ratio[:] -= np.log(np.maximum(result.probability, _MIN_PROBABILITY))
    for (index, bins), column in zip(schema.bins.items(), values.T, strict=True):
        tail_log_ratios = RobustColumn(bins).compute_tail_log_ratios(column)
        result.error_log_ratio[:, index] = _add_tail_log_ratios(
            result.error_log_ratio[:, index], tail_log_ratios, len(bins.means)
        )
    return result


def add_regression_evidence(
    diagnostics: ValueDiagnostics, conditionals: ColumnConditionals, query: Query, workers: Workers
) -> None:
    """Update `diagnostics` in place for each number that has a regression on the other columns.

    Its probability becomes a two-sided tail probability. Its expected value becomes the conditional
    median, unless a point mass has over half of the probability. Its likelihood ratio becomes the
    mean of those from its bin and from its residual.
    """
    schema = conditionals.model.observations.schema
    for index, (rows, evidence) in conditionals.compute_tail_evidence(query, workers).items():
        bins = schema.bins[index]
        diagnostics.probability[rows, index] = evidence.probability
        log_ratio_sum = np.logaddexp(diagnostics.error_log_ratio[rows, index], evidence.log_ratio)
        diagnostics.error_log_ratio[rows, index] = log_ratio_sum - np.log(2)
        point_mask = is_point_mass(bins, diagnostics.expected[rows, index])
        median_mask = ~point_mask | (diagnostics.expected_probability[rows, index] <= 0.5)
        medians = round_numbers(bins, evidence.median[median_mask])
        diagnostics.expected[rows[median_mask], index] = medians
        diagnostics.expected_probability[rows[median_mask], index] = 1


def _compute_replacement_probability(
    probabilities: Floats, observed: Ints, margin: Floats
) -> Floats:
    """Return the probability of `observed` if an error replaced a level from `probabilities`.

    Half of all errors are uniform over the other levels, and half are another row's value. With `L`
    levels and the margin `m`, level `t` becomes `x` with probability
    `(1 / (L - 1) + m_x / (1 - m_t)) / 2`.
    """
    other_probabilities = probabilities.copy()
    other_probabilities[np.arange(len(observed)), observed] = 0
    uniform_term = other_probabilities.sum(axis=1) / max(len(margin) - 1, 1)
    inverse_complements = 1 / np.maximum(1 - margin, _MIN_PROBABILITY)
    marginal_term = margin[observed] * (other_probabilities @ inverse_complements)
    return (uniform_term + marginal_term) / 2


def _compute_margins(rows: Observations) -> list[Floats]:
    """Return each variable's level proportions, with half an observation added to each level."""
    return [
        (sum_by_index(codes, rows.weighted_counts, level_count) + 0.5)
        / (rows.sample_size + level_count / 2)
        for codes, level_count in zip(rows.codes.T, rows.schema.level_counts, strict=True)
    ]


def _add_tail_log_ratios(log_ratios: Floats, tail_log_ratios: Floats, bin_count: int) -> Floats:
    """Return `log(r R + (R - 1) / bin_count)`, for the bin's ratio `r` and the tail's ratio `R`.

    A bin does not distinguish its largest ordinary value from one a thousand times as large. The
    second term allows for a true value in the same bin as the error.
    """
    with np.errstate(invalid="ignore"):  # The NaN of a missing value propagates.
        log_same_bin = log(-np.expm1(-tail_log_ratios) / bin_count)
        return tail_log_ratios + np.logaddexp(log_ratios, log_same_bin)
