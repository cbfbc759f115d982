"""The kernel whose stationary distribution is the log-linear fit."""

import numpy as np
import oracle

import catsmooth as cs
from catsmooth.compute.space import Space


def test_kernel_matches_sinkhorn_scaled_oracle():
    counts = np.random.default_rng(0).poisson(2, (3, 4, 2))
    frequencies = counts / counts.sum()
    space, w = Space((3, 4, 2), (0, 4, 0)), [0.3, 0.5, 0.2]

    def fit_probabilities(bandwidth):
        estimate = cs.fit_table(counts, ordered=[1], kernel="pairwise", bandwidth=bandwidth)
        return estimate.table().probability

    # Scale the kernel until it leaves the log-linear fit, the estimate at bandwidth 1, unchanged.
    log_linear, scaling = fit_probabilities(1), np.ones(24)
    for _ in range(500):
        scaling *= np.sqrt(
            log_linear / (oracle.build_kernel_matrix(space, w, base=scaling) @ log_linear)
        )
    expected = oracle.build_kernel_matrix(space, w, base=scaling) @ frequencies.ravel()
    np.testing.assert_allclose(fit_probabilities(dict(enumerate(w))), expected, rtol=1e-4)

    unsmoothed = cs.fit_table(counts, kernel="pairwise", bandwidth=0).table().to_numpy()
    np.testing.assert_allclose(unsmoothed, frequencies, atol=1e-15)
