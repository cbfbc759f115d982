"""Seeded samples from a latent class model."""

import numpy as np


def sample_latent_classes(row_count, sizes, seed=0, classes=3, concentration=0.6):
    """Return the level codes `(row_count, len(sizes))` and the class of each row.

    Within each of the `classes` equally likely classes, the columns are independent, with level
    probabilities from a symmetric Dirichlet distribution with parameter `concentration`.
    """
    rng = np.random.default_rng(seed)
    level_probabilities = [rng.dirichlet(np.full(size, concentration), classes) for size in sizes]
    class_indices = rng.integers(classes, size=row_count)
    columns = []
    for probabilities in level_probabilities:
        thresholds = probabilities[class_indices].cumsum(axis=1)[:, :-1]
        columns.append((rng.random((row_count, 1)) > thresholds).sum(axis=1))
    return np.column_stack(columns), class_indices
