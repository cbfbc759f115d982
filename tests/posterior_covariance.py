"""The exact covariance of a sampler whose errors are linear in its noise."""

import math

import numpy as np


def compute_error_covariance(draw_errors):
    """Return the covariance of `draw_errors(draw_count, noise)`, with no Monte Carlo error.

    Each draw gets one column of an identity matrix as its noise.
    """
    sizes = []

    def count_noise(shape):
        sizes.append(math.prod(shape[:-1]))
        return np.zeros(shape, np.float32)

    draw_errors(1, count_noise)
    draw_count = sum(sizes)
    blocks = iter(np.split(np.eye(draw_count, dtype=np.float32), np.cumsum(sizes)))
    errors = draw_errors(draw_count, lambda shape: next(blocks).reshape(shape))
    errors = errors.reshape(-1, draw_count).astype(float)
    return errors @ errors.T
