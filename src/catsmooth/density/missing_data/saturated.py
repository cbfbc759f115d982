"""EM for a saturated multinomial model, which initializes stochastic EM on a small table.

Its steps cost far less than a refit of the final model.
"""

import numpy as np

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.compute.workers import Workers
from catsmooth.density.density import TableDensity
from catsmooth.density.missing_data.enumeration import count_completions, enumerate_completions

_MAX_STEPS = 500
# With a smaller prior, a sparse table overfits, and later rounds would preserve that noise.
_MEAN_PSEUDOCOUNT = 5
# The limit on the number of completions times the number of steps.
_MAX_COMPLETION_VISITS = 2**24
# EM stops when the log posterior gains less than this many nats.
_TOLERANCE = 0.01


def fit_saturated_table(
    prior: TableDensity, codes: Ints, weighted_counts: Floats, workers: Workers
) -> TableDensity:
    """Return the posterior mode of the cell probabilities, or `prior` if one step costs too much.

    Args:
        prior: The initial table, which is also the center of the Dirichlet prior.
        codes: The rows, which may have missing values.
    """
    space, rows = prior.space, np.flatnonzero(weighted_counts)
    step_count = int(_MAX_COMPLETION_VISITS // count_completions(codes[rows], space.sizes).sum())
    if not step_count:
        return prior
    index_batches = [
        (batch[enumeration.row_indices], space.get_cell_index(enumeration.codes))
        for batch, enumeration in enumerate_completions(prior, codes, rows, workers)
    ]
    row_indices, cell_indices = map(np.concatenate, zip(*index_batches, strict=True))
    table: Floats = prior.table
    pseudocounts = _MEAN_PSEUDOCOUNT * space.cell_count * prior.table
    previous_objective = -np.inf
    for _ in range(min(step_count, _MAX_STEPS)):
        probabilities = table[cell_indices]
        likelihoods = np.maximum(sum_by_index(row_indices, probabilities, len(codes)), 1e-300)
        log_prior = pseudocounts @ np.log(table + 1e-300)
        objective = float(weighted_counts @ np.log(likelihoods) + log_prior)
        if objective < previous_objective + _TOLERANCE:
            break
        previous_objective = objective
        # The E step divides each row's count among its completions.
        probabilities *= weighted_counts[row_indices] / likelihoods[row_indices]
        cell_counts = sum_by_index(cell_indices, probabilities, space.cell_count) + pseudocounts
        table = cell_counts / cell_counts.sum()
    return TableDensity(space, table)
