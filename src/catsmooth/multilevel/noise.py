"""Sources of independent noise with mean zero and variance one, in single precision.

Errors are linear in their noise. So random signs give the same variances as normal noise, at a
fraction of the cost, and with less Monte Carlo error.
"""

import math
from collections.abc import Callable

import numpy as np

from catsmooth.arrays import Floats

type Noise = Callable[[tuple[int, ...]], Floats]
"""Returns a new array of this shape."""

_SIGNS_OF_BYTES = (
    2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32) - 1
)


def draw_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Return standard normal noise."""
    return rng.standard_normal(shape, np.float32)


def draw_signs(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Return Rademacher noise: -1 or 1, each with probability 1/2."""
    size = math.prod(shape)
    random_bytes = rng.bit_generator.random_raw(-(-size // 64)).view(np.uint8)
    return _SIGNS_OF_BYTES.take(random_bytes, axis=0).ravel()[:size].reshape(shape)


def to_factor(values: Floats) -> Floats:
    """Return `values` in single precision, with a last axis that broadcasts over draws."""
    return np.clip(values, -1e30, 1e30).astype(np.float32)[..., None]
