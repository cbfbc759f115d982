"""The sampling errors of a likelihood's scores under a survey design, for posterior draws."""

from dataclasses import dataclass

import numpy as np

from catsmooth.arrays import Floats, Sparse
from catsmooth.multilevel.noise import Noise
from catsmooth.multilevel.solver import MultilevelFit

# The pooled design effect has the weight of this many of a cell's clusters.
_POOLED_COUNT = 4.0


@dataclass(frozen=True, eq=False)
class DesignNoise:
    """Draws the errors of weighted totals from the design's clusters or replicates.

    In a cell that follows its own few clusters or few events, residuals give a noisy variance, and
    understate it by the cell's leverage over its effective count. The likelihood's own noise, whose
    design effect is pooled, replaces part of theirs and makes up the rest.

    Attributes:
        deviations: `deviations.T @ deviations` is the covariance of the totals.
        scales: `(subgroup_count, total_count)`: the score's derivative in each total.
        probabilities: For a binomial or a multinomial, the fitted outcome probabilities.
        effective_counts: The clusters, or the events if they are fewer, behind each cell.
    """

    fit: MultilevelFit
    deviations: Sparse
    scales: Floats
    probabilities: Floats | None
    effective_counts: Floats

    def __call__(self, draw_count: int, noise: Noise) -> Floats:
        totals = self.deviations.T @ noise((self.deviations.shape[0], draw_count))
        scores = totals.reshape(*self.scales.shape, draw_count) * self.scales[..., None]
        if self.probabilities is not None:
            scores -= self.probabilities[..., None] * scores.sum(axis=1, keepdims=True)
        weights = self.fit.system.weights
        scores = scores[:, -weights.shape[1] :]  # A binomial's score is that of its successes.
        leverages, counts = self.fit.compute_leverages(), np.maximum(self.effective_counts, 1)
        design_fraction = 1 - leverages * _POOLED_COUNT / (_POOLED_COUNT + counts - 1)
        variances = weights * (1 - design_fraction * (1 - leverages / counts))
        pooled_errors = np.sqrt(variances)[..., None] * noise(scores.shape)
        return np.sqrt(design_fraction)[..., None] * scores + pooled_errors
