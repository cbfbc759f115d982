"""Rounding numeric columns, so that a file of any length has a bounded number of distinct rows."""

from bisect import bisect_left

import numpy as np

from catsmooth.arrays import Floats

MANTISSA_BITS = 52


def round_to_odd(numbers: Floats, bits: int) -> Floats:
    """Return `numbers` truncated to `bits` mantissa bits, with the last bit set if inexact.

    Unlike rounding to nearest, rounding to odd in several steps equals rounding once, so the result
    does not depend on the order of the rows. It is unbiased, and no number crosses one that has
    fewer bits, such as a bin edge.

    >>> round_to_odd(np.array([0.0, 20.0, 20.01, 23.9, -1.3]), 3).tolist()
    [0.0, 20.0, 22.0, 22.0, -1.375]
    """
    discard_mask = np.uint64((1 << (MANTISSA_BITS - bits)) - 1)
    bit_patterns = numbers.view(np.uint64)
    odd_patterns = bit_patterns & ~discard_mask | (discard_mask + np.uint64(1))
    return np.where(bit_patterns & discard_mask, odd_patterns, bit_patterns).view(np.float64)


def find_max_bits(numbers: Floats, max_bits: int, max_values: int) -> int:
    """Return the largest precision in `1..max_bits` that leaves at most `max_values` values."""
    numbers = np.sort(numbers)

    def has_too_many_values(bits: int) -> bool:
        return bool(np.count_nonzero(np.diff(round_to_odd(numbers, bits))) >= max_values)

    return 1 + bisect_left(range(2, max_bits + 1), True, key=has_too_many_values)
