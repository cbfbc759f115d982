"""Numba loops for `exp` and for Hamming distance histograms.

Only large jobs import this module, so small ones do not pay for importing Numba.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from catsmooth.arrays import Floats, Ints

_CHUNK_ROWS = 1024
_LANE_COUNT = 4

# The signature of a Numba intrinsic, and the function that emits its LLVM code.
type _Intrinsic = tuple[object, Callable[..., ir.Value]]
type _Constants = tuple[np.floating, ...]


def _compile(function: Callable[..., None]) -> Callable[..., None]:
    """Return `function` compiled by Numba, with a disk cache if one can be written."""
    try:
        return numba.njit(nogil=True, fastmath={"contract"}, cache=True)(function)
    # No cache directory is writable.
    except RuntimeError:
        return numba.njit(nogil=True, fastmath={"contract"})(function)


@intrinsic
def _popcount(context: object, word: numba.types.Type) -> _Intrinsic:
    """Return the intrinsic that counts the set bits of a 64-bit word."""

    def emit(
        context: object, builder: ir.IRBuilder, signature: object, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.ctpop(arguments[0])

    return numba.uint64(numba.uint64), emit


@intrinsic
def _power_of_two(context: object, exponent: numba.types.Float) -> _Intrinsic:
    """Return the intrinsic for `2 ** exponent`, which writes an integral float's exponent bits."""
    bit_count, mantissa_bits, bias = (32, 23, 127) if exponent == numba.float32 else (64, 52, 1023)

    def emit(
        context: object, builder: ir.IRBuilder, signature: object, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        integer, word = ir.IntType(32), ir.IntType(bit_count)
        biased = builder.add(builder.fptosi(arguments[0], integer), integer(bias))
        shifted = builder.shl(
            builder.zext(biased, word) if bit_count > 32 else biased, word(mantissa_bits)
        )
        return builder.bitcast(shifted, arguments[0].type)

    return exponent(exponent), emit


# Callers omit the typing context, which the declared signatures include.
popcount: Any = _popcount
power_of_two: Any = _power_of_two


def _build_exp_constants(
    dtype: type[np.floating], degree: int, max_argument: float
) -> tuple[_Constants, _Constants]:
    """Return the range-reduction constants and the Taylor coefficients of `_exp`.

    `log(2)` is split into two terms. The first has so few bits that its integer multiples are
    exact.
    """
    log2_high, log2_low = 0.693359375, -2.1219444005469058e-4
    reduction_constants = (max_argument, 1 / math.log(2), log2_high, log2_low)
    taylor = [1 / math.factorial(power) for power in range(degree, -1, -1)]
    return tuple(map(dtype, reduction_constants)), tuple(map(dtype, taylor))


# The keys are item sizes in bytes.
_EXP_CONSTANTS = {
    4: _build_exp_constants(np.float32, 6, 80),
    8: _build_exp_constants(np.float64, 12, 700),
}


def exp_in_place(values: Floats, floor: float) -> None:
    """Overwrite `values` with `exp(max(values, floor))`, capped at a large finite value."""
    _exp(values.reshape(-1), values.dtype.type(floor), *_EXP_CONSTANTS[values.itemsize])


@_compile
def _exp(
    values: Floats, floor: np.floating, reduction_constants: _Constants, taylor: _Constants
) -> None:
    """Overwrite each `x = exponent * log(2) + remainder` with `2^exponent * exp(remainder)`."""
    max_argument, inverse_log2, log2_high, log2_low = reduction_constants
    for index in range(len(values)):
        x = values[index]
        x = x if x > floor else floor
        x = x if x < max_argument else max_argument
        exponent = np.rint(x * inverse_log2)
        remainder = x - exponent * log2_high - exponent * log2_low
        series = taylor[0]
        for coefficient in taylor[1:]:
            series = series * remainder + coefficient
        values[index] = series * power_of_two(exponent)


@_compile
def count_distances(
    queries: Ints,
    sources: Ints,
    strides: Ints,
    weighted_counts: Floats,
    scales: Floats,
    first_source: int,
    result: Floats,
) -> None:
    """Add each source's weighted count, times the query's scale, to the pair's bin in `result`.

    `result` has one row per query, or a single row that pools them. An empty `weighted_counts`
    means all ones. The inner loops run over sources, so that they vectorize.
    """
    word_count, plane_count, source_count = sources.shape
    bin_indices = np.empty(_CHUNK_ROWS, np.uint64)
    differing = np.empty(_CHUNK_ROWS, np.uint64)
    is_pooled = result.shape[0] == 1
    # Consecutive pairs often fall in one bin. Separate counters per lane keep their increments
    # independent, so that the processor can pipeline them.
    lane_counts = np.zeros((_LANE_COUNT, result.shape[1] if is_pooled else 0), np.uint32)
    for start in range(first_source, source_count, _CHUNK_ROWS):
        chunk_size = min(_CHUNK_ROWS, source_count - start)
        for query in range(queries.shape[2]):
            word = 0
            if plane_count == 1 and word_count > 1 and strides[0] == strides[1] == 1:
                # Fast path for binary variables in one group: initialize the bin indices from the
                # first two words, with no clearing or scaling.
                low, high = sources[0, 0, start:], sources[1, 0, start:]
                a, b = queries[0, 0, query], queries[1, 0, query]
                for j in range(chunk_size):
                    bin_indices[j] = popcount(a ^ low[j]) + popcount(b ^ high[j])
                word = 2
            else:
                bin_indices[:] = 0
            while word < word_count:
                stride = np.uint64(np.uint32(strides[word]))
                if plane_count == 1 and word + 1 < word_count and strides[word + 1] == stride:
                    low, high = sources[word, 0, start:], sources[word + 1, 0, start:]
                    a, b = queries[word, 0, query], queries[word + 1, 0, query]
                    for j in range(chunk_size):
                        distance = popcount(a ^ low[j]) + popcount(b ^ high[j])
                        bin_indices[j] += stride * np.uint64(np.uint32(distance))
                    word += 2
                    continue
                differing[:] = 0
                for plane in range(plane_count):
                    source_words, a = sources[word, plane, start:], queries[word, plane, query]
                    for j in range(chunk_size):
                        differing[j] |= a ^ source_words[j]
                for j in range(chunk_size):
                    bin_indices[j] += stride * np.uint64(np.uint32(popcount(differing[j])))
                word += 1
            scale = scales[query]
            target = result[0 if is_pooled else query]
            counted_size = 0
            if is_pooled and len(weighted_counts) == 0 and scale == 1:
                counted_size = chunk_size - chunk_size % _LANE_COUNT
                for group in range(chunk_size // _LANE_COUNT):
                    for lane in range(_LANE_COUNT):
                        lane_counts[lane, bin_indices[group * _LANE_COUNT + lane]] += np.uint32(1)
            if len(weighted_counts) == 0:
                for index in bin_indices[counted_size:chunk_size]:
                    target[index] += scale
            else:
                chunk_weights = weighted_counts[start:]
                for j in range(chunk_size):
                    target[bin_indices[j]] += scale * chunk_weights[j]
    for lane in range(_LANE_COUNT):
        for index in range(lane_counts.shape[1]):
            result[0, index] += lane_counts[lane, index]
