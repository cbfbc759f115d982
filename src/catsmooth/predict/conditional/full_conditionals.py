"""Each variable's distribution given the other known values of its row, under the joint model."""

import numpy as np

from catsmooth.arrays import Floats, Ints, get_start_offsets
from catsmooth.compute.workers import Workers
from catsmooth.data.schema import ABSENT
from catsmooth.density.held_out import (
    compute_conditionals,
    enumerate_conditionals,
)
from catsmooth.density.log_linear.sizes import is_small_table
from catsmooth.density.missing_data.latent_classes import normalize_by_variable
from catsmooth.density.missing_data.posterior import MissingValuePosterior, Perturbation
from catsmooth.density.model import Model

# Callers batch their rows so that rows x total levels stays within this.
MAX_BATCH_PROBABILITIES = 2**22
_MISSING_VALUE_DRAWS = 4
_MIN_PROBABILITY = 1e-200


def compute_full_conditionals(
    model: Model,
    codes: Ints,
    left_out: Ints,
    workers: Workers,
    *,
    draw_count: int = _MISSING_VALUE_DRAWS,
) -> Floats:
    """Return the concatenated conditional distributions of all variables, `(rows, total levels)`.

    A small table sums over missing values exactly. Otherwise they are sampled: for a variable with
    the observed level `x`, `p(l | known) / p(x | known)` is the mean of
    `p(l | known, z) / p(x | known, z)` over draws of the missing values `z` given the known ones.

    Args:
        left_out: The training row to exclude from the model for each row, or -1.
        draw_count: The number of draws of each row's missing values.
    """
    sizes, query_codes = model.density.space.sizes, np.maximum(codes, ABSENT)
    if is_small_table(model.observations) and left_out.max() < 0:
        return enumerate_conditionals(
            model.density, query_codes, np.ones(codes.shape, bool), workers
        )
    incomplete_mask = (codes < 0).any(axis=1)
    complete_rows = np.flatnonzero(~incomplete_mask)
    incomplete_rows = np.flatnonzero(incomplete_mask)
    incomplete_query = MissingValuePosterior(
        model, query_codes[incomplete_rows], left_out[incomplete_rows], workers
    )
    zero_perturbations = [Perturbation(np.zeros(sum(sizes)))] * draw_count
    draws = incomplete_query.sample_completions(zero_perturbations, np.random.default_rng(0))
    # A row that has no completion has probability 0 with any levels, so level 0 is used.
    filled_codes = np.maximum(np.concatenate([codes[complete_rows], *draws]), 0)
    row_index = np.concatenate([complete_rows, *[incomplete_rows] * draw_count])
    all_variables_mask = np.ones(filled_codes.shape, bool)
    filled_conditionals = compute_conditionals(
        model, filled_codes, all_variables_mask, left_out[row_index], workers
    )
    probabilities = np.empty((len(codes), sum(sizes)))
    probabilities[complete_rows] = filled_conditionals[: len(complete_rows)]
    if len(incomplete_rows):
        drawn = slice(len(complete_rows), None)
        ratios = filled_conditionals[drawn].astype(float)
        observed = np.take_along_axis(
            ratios, filled_codes[drawn] + get_start_offsets(sizes), axis=1
        )
        observed[codes[row_index[drawn]] < 0] = 1
        ratios /= np.repeat(np.maximum(observed, _MIN_PROBABILITY), sizes, axis=1)
        ratio_sums = ratios.reshape(draw_count, len(incomplete_rows), -1).sum(axis=0)
        probabilities[incomplete_rows] = normalize_by_variable(ratio_sums, sizes)
    return probabilities
