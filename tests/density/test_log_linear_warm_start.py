"""Refitting the log-linear model from an earlier fit."""

import numpy as np
import pytest
from synthetic import sample_latent_classes

from catsmooth.density.log_linear.poisson import LogLinearFit
from catsmooth.io.encoding.training import read_observations


@pytest.mark.parametrize("weighted", [False, True])
def test_warm_start_is_close_to_cold_fit_and_does_not_mutate_initial_fit(weighted):
    rows = sample_latent_classes(1500, [2, 3, 4, 5])[0]
    weights = np.random.default_rng(0).gamma(4, size=1500) if weighted else None
    changed_rows = rows.copy()
    changed_rows[:200, 1] = rows[:200, 2] % 3
    before, after = (read_observations(codes, weights=weights) for codes in (rows, changed_rows))
    initial = LogLinearFit(before)
    warm, cold = LogLinearFit(after, initial), LogLinearFit(after)
    initial_distance = np.abs(initial.probability - cold.probability).sum()
    assert np.abs(warm.probability - cold.probability).sum() < initial_distance / 5
    assert np.array_equal(initial.probability, LogLinearFit(before).probability)
    assert np.array_equal(LogLinearFit(after, initial).probability, warm.probability)
