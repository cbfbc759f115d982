"""The implementation of `Estimate.logpmf`: log probabilities of encoded rows."""

import numpy as np

from catsmooth.arrays import Ints
from catsmooth.compute.workers import Workers
from catsmooth.data.query_deduplication import deduplicate_query_rows
from catsmooth.data.schema import UNSEEN
from catsmooth.data.within_bins import compute_within_bin_log_densities
from catsmooth.density.density import LogProbabilities, group_by_missingness
from catsmooth.density.model import Model, NumericModel
from catsmooth.io.encoding.queries import Query

# With at most this many cells, scoring is a table lookup, which is faster than deduplicating rows.
_MAX_LOOKUP_CELLS = 2**22


def score_query(model: Model, query: Query, workers: Workers) -> LogProbabilities:
    """Return each row's log probability, with Monte Carlo standard errors if it is simulated.

    Unless the model has a density for numeric values, a number contributes the probability of its
    bin times its density within the bin.
    """
    if isinstance(model, NumericModel):
        return model.compute_log_density(query, workers)
    log_probabilities, standard_errors = _score_codes(model, query.codes, workers)
    if query.numbers.size:
        within_bin_log_densities = compute_within_bin_log_densities(
            model.observations.schema, query.numbers
        )
        log_probabilities = log_probabilities + within_bin_log_densities.sum(axis=1)
    return LogProbabilities(log_probabilities, standard_errors)


def _score_codes(model: Model, codes: Ints, workers: Workers) -> LogProbabilities:
    """Return the scores of level codes `(rows, variables)`, deduplicating rows in a large table."""
    if not len(codes):
        return LogProbabilities(np.empty(0))
    schema = model.observations.schema
    if schema.cell_count <= _MAX_LOOKUP_CELLS:
        return _score_by_unseen_pattern(model, codes, workers)
    codes, inverse = deduplicate_query_rows(codes, schema.level_counts)
    log_probabilities, standard_errors = _score_by_unseen_pattern(model, codes, workers)
    return LogProbabilities(
        log_probabilities[inverse], None if standard_errors is None else standard_errors[inverse]
    )


def _score_by_unseen_pattern(model: Model, codes: Ints, workers: Workers) -> LogProbabilities:
    """Return the scores of `codes`, grouping rows by the variables that hold an unseen level."""
    if codes.min() > UNSEEN:
        return model.density.compute_log_probability(codes, workers)
    log_probabilities, standard_errors = np.empty(len(codes)), np.zeros(len(codes))
    # After the shift, only the `UNSEEN` code is negative.
    for row_indices, seen_mask in group_by_missingness(codes - UNSEEN - 1):
        unseen_variables = np.flatnonzero(~seen_mask)
        if len(unseen_variables):
            scores = model.score_new_levels(codes[row_indices], unseen_variables, workers)
        else:
            scores = model.density.compute_log_probability(codes[row_indices], workers)
        log_probabilities[row_indices] = scores.log
        standard_errors[row_indices] = 0 if scores.error is None else scores.error
    return LogProbabilities(log_probabilities, standard_errors)
