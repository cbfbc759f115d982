"""The delta method, applied to posterior draws.

An *error* is a posterior draw minus the estimate. For a smooth function `g` of estimates `x`, such
as a sum, a ratio or a contrast,

    error of g(x) = J (error of x),    J the Jacobian of g at x,

and the posterior variance is the mean squared error over many draws. Because the errors are
propagated linearly, a sum of many cells is as precise as the data allow, however uncertain each
cell is.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
lazy from scipy.sparse import csr_array

from catsmooth.arrays import Floats, GroupSum, Ints, Sparse, split_range
from catsmooth.compute.workers import limit_blas_threads
from catsmooth.multilevel.noise import Noise, draw_normal, draw_signs

type ErrorSampler = Callable[[int, Noise], Floats]
"""A function of `(draw_count, noise)` that returns `(value_count, draw_count)` errors."""

# A batch of draws should fit in the CPU cache, but too few draws make the inner loops inefficient.
_TARGET_BATCH_VALUES = 2**18
_MAX_BATCH_VALUES = 2**21
_MIN_BATCH_DRAWS = 32
# A variance uses as many draws as fit in `_TARGET_DRAWN_VALUES`, within these limits.
_MIN_DRAWS, _MAX_DRAWS = 160, 1000
_TARGET_DRAWN_VALUES = 4e5


@dataclass(frozen=True, eq=False)
class SparseMap:
    """A linear map in which each input contributes to at most one output.

    Input `i`, multiplied by `weights[i]`, is added to output `rows[i]`. The row -1 discards it.
    There are `row_count` outputs.
    """

    rows: Ints
    weights: Floats
    row_count: int

    def __call__(self, values: Floats) -> Floats:
        """Return the `(row_count, n)` image of `(input_count, n)` values."""
        return self._sum_rows(self.weights.astype(values.dtype)[:, None] * values)

    @cached_property
    def _sum_rows(self) -> GroupSum:
        return GroupSum(self.rows, self.row_count)

    def apply_to_vector(self, values: Floats) -> Floats:
        """Return the image of a vector. An input with weight zero may be NaN."""
        return self(np.where(self.weights != 0, values, 0)[:, None])[:, 0]

    def sum_unweighted(self, values: Floats) -> Floats:
        """Return the sum of each output's inputs, ignoring `weights`."""
        return self._sum_rows(values)

    def propagate_variance(self, variances: Floats) -> Floats:
        """Return the variances of the outputs, given those of independent inputs."""
        return replace(self, weights=self.weights**2).apply_to_vector(variances)

    def to_sparse(self) -> Sparse:
        """Return the transpose of the map's matrix, with shape `(input_count, row_count)`."""
        input_indices = np.flatnonzero(self.rows >= 0)
        return csr_array(
            (self.weights[input_indices], (input_indices, self.rows[input_indices])),
            (len(self.rows), self.row_count),
        )


@dataclass(frozen=True, eq=False)
class LinearizedPosterior:
    """The posterior of some estimates, represented by a sampler of their errors.

    Attributes:
        draw_size: The largest number of intermediate values in one draw. It sets the batch size.
        maps: Linear maps that are applied, in order, to the sampler's errors.
    """

    sampler: ErrorSampler
    draw_size: int
    maps: tuple[Callable[[Floats], Floats], ...] = ()

    def transform(self, linear_map: Callable[[Floats], Floats]) -> LinearizedPosterior:
        """Return the posterior of a function of the estimates whose Jacobian is `linear_map`."""
        return replace(self, maps=(*self.maps, linear_map))

    def draw_errors(self, draw_count: int, noise: Noise) -> Floats:
        """Return `(value_count, draw_count)` errors."""
        with limit_blas_threads():
            errors = self.sampler(draw_count, noise)
            for linear_map in self.maps:
                errors = linear_map(errors.astype(np.float64, copy=False))
        return errors

    def iterate_errors(
        self,
        draw_count: int,
        rng: np.random.Generator,
        draw_noise: Callable[..., Floats] = draw_normal,
    ) -> Iterator[Floats]:
        """Yield `draw_count` errors in `(value_count, n)` batches, with noise from `draw_noise`."""
        draws_per_batch = max(
            _TARGET_BATCH_VALUES // self.draw_size,
            min(_MIN_BATCH_DRAWS, _MAX_BATCH_VALUES // self.draw_size),
        )
        for batch in split_range(draw_count, draws_per_batch):
            yield self.draw_errors(batch.stop - batch.start, partial(draw_noise, rng))

    @cached_property
    def variance(self) -> Floats:
        """The posterior variances, from seeded draws. Standard errors are accurate to 2% to 5%."""
        draw_count = int(np.clip(_TARGET_DRAWN_VALUES / self.draw_size, _MIN_DRAWS, _MAX_DRAWS))
        batches = self.iterate_errors(draw_count, np.random.default_rng(0), draw_signs)
        squares = sum(np.einsum("in,in->i", batch, batch, dtype=np.float64) for batch in batches)
        return np.asarray(squares) / draw_count
