"""The probability that a variable takes a level that the training data do not have."""

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.data.observations import Observations


def estimate_log_new_level_probabilities(rows: Observations) -> Floats:
    """Return each variable's log probability of an unseen level, summed over all such levels.

    It is the Good-Turing estimate, the proportion of observations whose level is a singleton, with
    half an observation added: `(singleton count + 1/2) / (n + 1)` at the effective sample size `n`.
    """
    singleton_weights = [
        rows.weighted_counts @ (np.bincount(codes, rows.counts)[codes] == 1)
        for codes in rows.codes.T
    ]
    size = rows.effective_size
    return np.log((np.array(singleton_weights) / rows.sample_size * size + 0.5) / (size + 1))
