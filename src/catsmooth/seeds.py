"""Conversion of a `random_state` argument to a random generator."""

import numpy as np

from catsmooth.errors import Option, OptionError

Seed = int | np.random.Generator | np.random.RandomState | None


def create_generator(random_state: Seed) -> np.random.Generator:
    """Return a generator from an integer seed, a `Generator`, a `RandomState` or `None`."""
    seed = random_state
    if isinstance(seed, np.random.RandomState):
        seed = seed.randint(2**31)
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise OptionError(
            Option("random_state", random_state),
            " is not a seed. Use 0, 1, ..., a Generator or None.",
        ) from error
