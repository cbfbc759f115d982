"""Product-kernel sums over all source rows, one tile of sources at a time.

`log k(x | y)` is linear in the one-hot states of `y`, so a tile takes one matrix product and an
online log-sum-exp. A second product gives the kernel-weighted distribution of the source states,
from which every gradient follows. Each block's first state is the reference category, so a binary
variable takes one feature.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from catsmooth.arrays import Bools, Floats, Ints, get_spans, log, log_sum_exp, split_range
from catsmooth.compute.factors import LOG_ZERO, LOG_ZERO_THRESHOLD, KernelFactor
from catsmooth.compute.settings import DEFAULT_EXECUTION, ExecutionSettings
lazy from catsmooth.compute.compiled import exp_in_place

_CACHED_BYTES = 2**27
# A larger partial sum is too near to float32 overflow.
_MAX_PARTIAL_SUM = 1e28
# The indices of the two rows that follow the states in a feature matrix.
_CONSTANT_ROW, _LOG_COUNT_ROW = -2, -1

_Excluded = tuple[slice, Ints, Ints] | Bools | None
"""An index of the scores `(B, q, rows)` that are excluded from the sums."""


class TiledSources:
    """Source rows as feature tiles `(D + 2, rows)`: `D` states, a constant and the log count."""

    def __init__(
        self,
        factors: Sequence[KernelFactor],
        codes: Ints,
        weighted_counts: Floats,
        settings: ExecutionSettings = DEFAULT_EXECUTION,
    ) -> None:
        self.settings = settings
        self.factors = factors
        self.states = [factor.get_states(codes) for factor in factors]
        self.log_counts = np.log(weighted_counts)
        self.row_count = len(codes)
        self.tiles = split_range(self.row_count, settings.tile_rows)
        self.feature_slices = get_spans(
            [factor.block_count * (factor.state_count - 1) for factor in factors]
        )
        self.feature_count = self.feature_slices[-1].stop
        self._cache: dict[tuple[int, DTypeLike], Floats] = {}

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_cache": {}}

    @property
    def operations_per_query(self) -> float:
        """The estimated operation count of one query's kernel sum."""
        return self.row_count * (4.0 * self.feature_count + 150)

    def get_queries_per_task(self, batch_size: int = 1) -> int:
        """Return a query count that reuses each tile, fits in cache and keeps Ctrl-C prompt."""
        by_memory = 2**21 // (batch_size * (self.feature_count + len(self.factors) + 1))
        by_time = int(2e10 / (batch_size * self.operations_per_query))
        return max(16, min(512, by_memory, by_time))

    def compute_state_proportions(self) -> list[Floats]:
        """Return, for each factor, the weighted proportion of sources in each state, `(G, T)`."""
        proportions = np.exp(self.log_counts - log_sum_exp(self.log_counts))
        return [
            np.array([np.bincount(block, proportions, factor.state_count) for block in states])
            for factor, states in zip(self.factors, self.states, strict=True)
        ]

    def compute_log_contributions(self, terms: Sequence[Floats]) -> Floats:
        """Return the log of every term of the kernel sums, `(q, u)`. Use it for few queries."""
        logs = np.tile(self.log_counts, (terms[0].shape[-1], 1))
        for term, states in zip(terms, self.states, strict=True):
            for block in np.flatnonzero(term[0].any(axis=(1, 2))):
                logs += term[0, block].T.take(states[block], axis=1)
        return logs

    def get_tile(self, rows: slice, dtype: DTypeLike) -> Floats:
        """Return the features of the tile `rows`, cached up to a memory limit."""
        key = (rows.start, dtype)
        if key in self._cache:
            return self._cache[key]
        features = np.empty((self.feature_count + 2, rows.stop - rows.start), dtype)
        for factor, states, span in zip(
            self.factors, self.states, self.feature_slices, strict=True
        ):
            features[span] = self._encode_nonreference_states(factor, states[:, rows])
        features[_CONSTANT_ROW] = 1
        features[_LOG_COUNT_ROW] = self.log_counts[rows]
        if features.itemsize * len(features) * rows.stop <= _CACHED_BYTES:
            self._cache[key] = features
        return features

    @staticmethod
    def _encode_nonreference_states(factor: KernelFactor, states: Ints) -> Ints | Bools:
        """Return the indicators of all states but the first, `(G * (T - 1), rows)`."""
        if factor.state_count == 2:
            return states
        return factor.encode_one_hot(states)[:, 1:].reshape(-1, states.shape[1])

    def compute_coefficients(self, terms: Sequence[Floats]) -> tuple[Floats, Floats]:
        """Return `terms` `(B, G, T, q)` as coefficients `(B, D + 2, q)` and a constant `(B, q)`."""
        batch_size, _, _, query_count = terms[0].shape
        coefficients = np.empty((batch_size, self.feature_count + 2, query_count), terms[0].dtype)
        coefficients[:, _CONSTANT_ROW] = 0
        coefficients[:, _LOG_COUNT_ROW] = 1
        constant = np.zeros((batch_size, query_count))
        for term, span in zip(terms, self.feature_slices, strict=True):
            coefficients[:, span] = (term[:, :, 1:] - term[:, :, :1]).reshape(
                batch_size, -1, query_count
            )
            constant += term[:, :, 0].sum(axis=1)
        return coefficients, constant

    def decode_state_probabilities(self, means: Floats) -> list[Floats]:
        """Return each factor's state probabilities `(B, G, T, q)` from mean features."""
        batch_size, _, query_count = means.shape
        probabilities = []
        for factor, span in zip(self.factors, self.feature_slices, strict=True):
            states = np.empty(
                (batch_size, factor.block_count, factor.state_count, query_count), means.dtype
            )
            states[:, :, 1:] = means[:, span].reshape(
                batch_size, factor.block_count, -1, query_count
            )
            np.subtract(1, states[:, :, 1:].sum(axis=2), out=states[:, :, 0])
            probabilities.append(states)
        return probabilities


class KernelSums(NamedTuple):
    """The result of `compute_kernel_sums`.

    Attributes:
        log_sum: The logarithm of each query's kernel sum, `(B, q)`.
        state_probabilities: For each factor, the kernel-weighted distribution of the source states,
            `(B, G, T, q)`. It is empty unless requested.
    """

    log_sum: Floats
    state_probabilities: list[Floats]


def compute_kernel_sums(
    sources: TiledSources,
    terms: Sequence[Floats],
    *,
    excluded_rows: Ints | None = None,
    with_state_probabilities: bool = False,
    has_zeros: bool = False,
    tiles: Sequence[slice] | None = None,
) -> KernelSums:
    """Return `sum_j count_j exp(sum of terms at source j's states)` for each query.

    Args:
        terms: For each factor, the log kernel of each query against each state, `(B, G, T, q)`.
        excluded_rows: For each query, the index of the source row to leave out.
        with_state_probabilities: Whether to compute `KernelSums.state_probabilities`.
        has_zeros: Whether `terms` may hold `LOG_ZERO`, which would absorb the other terms of a
            matrix product.
        tiles: The tiles of `sources` to sum over. The default is all of them.
    """
    zero_counter = None
    if has_zeros or sources.row_count == 1:
        # A second linear function counts each pair's zero terms. Pairs with any are excluded.
        zero_masks = [term < LOG_ZERO_THRESHOLD for term in terms]
        zero_counter = sources.compute_coefficients(
            [mask.astype(terms[0].dtype) for mask in zero_masks]
        )
        zero_counter[0][:, _LOG_COUNT_ROW] = 0
        terms = [np.where(mask, 0, term) for mask, term in zip(zero_masks, terms, strict=True)]
    coefficients, constant = sources.compute_coefficients(terms)
    tiles = tiles or sources.tiles
    source_count = sum(rows.stop - rows.start for rows in tiles)
    running_sum = _RunningSum(
        coefficients,
        with_state_probabilities,
        use_numba=constant.size * source_count >= sources.settings.min_compiled_pairs,
    )
    for rows in tiles:
        features = sources.get_tile(rows, coefficients.dtype)
        excluded: _Excluded = None
        if excluded_rows is not None:
            query_indices = np.flatnonzero(
                (excluded_rows >= rows.start) & (excluded_rows < rows.stop)
            )
            excluded = (slice(None), query_indices, excluded_rows[query_indices] - rows.start)
        if zero_counter is not None:
            mask = zero_counter[0].swapaxes(1, 2) @ features + zero_counter[1][..., None] > 0.5
            if excluded is not None:
                mask[excluded] = True
            running_sum.add_with_new_shift(features, mask, is_exact=True)
        elif not running_sum.has_started or not running_sum.add_with_old_shift(features, excluded):
            running_sum.add_with_new_shift(features, excluded, is_exact=False)
    total = running_sum.sums[:, _CONSTANT_ROW if with_state_probabilities else 0]
    log_sum = log(total) + (running_sum.shift + constant)
    if not with_state_probabilities:
        return KernelSums(log_sum, [])
    means = running_sum.sums / np.maximum(total, np.finfo(total.dtype).tiny)[:, None]
    return KernelSums(log_sum, sources.decode_state_probabilities(means))


class _RunningSum:
    """Online sums of `exp(score - shift)`, times each feature if `with_features`."""

    shift: Floats
    sums: Floats

    def __init__(self, coefficients: Floats, with_features: bool, use_numba: bool) -> None:
        self.coefficients = coefficients
        self.with_features = with_features
        self.use_numba = use_numba
        self.has_started = False
        # Scores are clamped to this, because subnormal numbers make matrix products very slow.
        self.floor = -70.0 if coefficients.dtype == np.float32 else -600.0

    def _compute_scores(self, features: Floats, excluded: _Excluded) -> Floats:
        scores = self.coefficients.swapaxes(1, 2) @ features
        if excluded is not None:
            scores[excluded] = -np.inf
        return scores

    def _sum_exponentials(self, scores: Floats, features: Floats, is_exact: bool) -> Floats:
        """Return one tile's sums, overwriting `scores`. Unless `is_exact`, clamp them first."""
        if self.use_numba and not is_exact:
            exp_in_place(scores, self.floor)
        else:
            np.exp(scores if is_exact else np.maximum(scores, self.floor, out=scores), out=scores)
        if self.with_features:
            return features @ scores.swapaxes(1, 2)
        return (scores @ features[_CONSTANT_ROW])[:, None]

    def add_with_old_shift(self, features: Floats, excluded: _Excluded) -> bool:
        """Add a tile with the current shift. Return False, adding nothing, if near overflow.

        The shift enters as the coefficient of the constant feature, which saves a pass over the
        scores.
        """
        self.coefficients[:, _CONSTANT_ROW] = -self.shift
        with np.errstate(over="ignore", invalid="ignore"):
            sums = self._sum_exponentials(
                self._compute_scores(features, excluded), features, is_exact=False
            )
        if not sums[:, _CONSTANT_ROW if self.with_features else 0].max() < _MAX_PARTIAL_SUM:
            return False
        self.sums += sums
        return True

    def add_with_new_shift(self, features: Floats, excluded: _Excluded, is_exact: bool) -> None:
        """Add a tile, after raising the shift to the maximum score so far."""
        self.coefficients[:, _CONSTANT_ROW] = 0
        scores = self._compute_scores(features, excluded)
        shift = np.maximum(scores.max(axis=2), self.shift if self.has_started else LOG_ZERO)
        scores -= shift[..., None]
        sums = self._sum_exponentials(scores, features, is_exact)
        if self.has_started:
            sums += self.sums * np.exp(self.shift - shift)[:, None]
        self.shift, self.sums, self.has_started = shift, sums, True
