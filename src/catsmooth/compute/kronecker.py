"""Multiplication of flat tables `(B, t)` by a Kronecker-product kernel, one axis at a time."""

from collections.abc import Callable
from functools import cached_property, reduce

import numpy as np

from catsmooth.arrays import Floats, split_range
from catsmooth.compute.settings import DEFAULT_EXECUTION, ExecutionSettings
from catsmooth.compute.space import Space
from catsmooth.compute.workers import Workers

_CHUNKS_PER_TASK = 16

_ChunkIndex = tuple[slice, ...]


class KroneckerOperator:
    """The unnormalized weight matrix `W` between all cells, at log bandwidths `(B, m)`."""

    def __init__(
        self,
        space: Space,
        log_w: Floats,
        workers: Workers | None = None,
        settings: ExecutionSettings = DEFAULT_EXECUTION,
    ) -> None:
        self.space = space
        self.axes = space.axes
        self.batch_size = len(log_w)
        self.operators = [axis.build_operator(log_w) for axis in self.axes]
        self.workers = workers if space.cell_count >= settings.min_threaded_cells else None
        self.chunk_cells = settings.chunk_cells
        self.shapes, leading_size = [], 1
        for axis in self.axes:
            trailing_size = space.cell_count // (leading_size * axis.state_count)
            self.shapes.append((-1, leading_size, axis.state_count, trailing_size))
            leading_size *= axis.state_count

    def _map_chunks[Result](
        self, axis: int, function: Callable[[_ChunkIndex], Result]
    ) -> list[Result]:
        """Return `function(chunk)` for chunks of the table that each span all of `axis`."""
        _, leading_size, size, trailing_size = self.shapes[axis]
        if self.space.cell_count <= self.chunk_cells:
            return [function(())]
        width = min(trailing_size, max(1, self.chunk_cells // size))
        chunks = [
            (slice(None), rows, slice(None), columns)
            for rows in split_range(leading_size, self.chunk_cells // (size * width))
            for columns in split_range(trailing_size, width)
        ]
        if self.workers is None:
            return list(map(function, chunks))
        tasks = [chunks[chunk_range] for chunk_range in split_range(len(chunks), _CHUNKS_PER_TASK)]
        task_results = self.workers.map(
            lambda run, task: list(map(run, task)), function, tasks, np.inf
        )
        return [result for results in task_results for result in results]

    def _add_off_diagonal(self, axis: int, table: Floats, extra: Floats | None = None) -> None:
        """Update `table += (W_axis - I) @ (table + extra)` in place."""
        shape, operator = self.shapes[axis], self.operators[axis]
        target = table.reshape(shape)
        extra_view = None if extra is None else extra.reshape(shape)

        def add(chunk: _ChunkIndex) -> None:
            values = target[chunk]
            values += operator(values if extra_view is None else values + extra_view[chunk])

        self._map_chunks(axis, add)

    def _copy_to_batch(self, table: Floats) -> Floats:
        return (
            table.copy() if len(table) >= self.batch_size else table.repeat(self.batch_size, axis=0)
        )

    def apply_off_diagonal(self, table: Floats) -> Floats:
        """Return `(W - I) @ table`, computed with no subtraction."""
        result = np.zeros((max(len(table), self.batch_size), table.shape[1]))
        for axis in range(len(self.axes)):
            self._add_off_diagonal(axis, result, table)
        return result

    def apply_matrix(self, table: Floats) -> Floats:
        """Return `W @ table`."""
        return self._apply_factors(self._copy_to_batch(table), range(len(self.axes)))

    def _apply_factors(self, table: Floats, axes: range) -> Floats:
        for axis in axes:
            self._add_off_diagonal(axis, table)
        return table

    def compute_gradient(self, left: Floats, right: Floats, *, overwrite: bool = False) -> Floats:
        """Return the gradient of `left @ W @ right` in log w, `(B, m)`.

        If `overwrite` is true, `right` may be modified.
        """
        right = right if overwrite and len(right) >= self.batch_size else self._copy_to_batch(right)
        return np.concatenate(
            self._compute_axis_gradients(left, right, range(len(self.axes))), axis=1
        )

    def _compute_axis_gradients(self, left: Floats, right: Floats, axes: range) -> list[Floats]:
        """Return the gradient for each of `axes`. All other axes are already applied to `right`."""
        # Recursive halving keeps O(log(axes)) tables in memory instead of one per axis.
        if len(axes) == 1:
            operator, shape = self.operators[axes[0]], self.shapes[axes[0]]
            a, b = left.reshape(shape), right.reshape(shape)
            gradients = self._map_chunks(
                axes[0], lambda chunk: operator.compute_gradient(a[chunk], b[chunk])
            )
            return [reduce(np.add, gradients)[:, 0]]
        first, second = axes[: len(axes) // 2], axes[len(axes) // 2 :]
        derivatives = self._compute_axis_gradients(
            left, self._apply_factors(right.copy(), second), first
        )
        return derivatives + self._compute_axis_gradients(
            left, self._apply_factors(right, first), second
        )


class Normalizer:
    """Each source cell's total weight, `Z = W @ base`. A `base` of None means all ones.

    Attributes:
        is_constant: Whether all cells have the same total. `table` is then `(B, 1)`.
    """

    def __init__(self, weights: KroneckerOperator, base: Floats | None) -> None:
        self.weights, self.base = weights, base
        self.is_constant = base is None and weights.space.is_hamming

    @cached_property
    def _axis_sums(self) -> list[tuple[Floats, Floats]]:
        """The column sums and mean distances of each axis's weights."""
        totals = [operator.compute_totals() for operator in self.weights.operators]
        retained = slice(1 if self.is_constant else None)
        return [(sums[..., retained], distances[..., retained]) for sums, distances in totals]

    @cached_property
    def table(self) -> Floats:
        """The totals `Z`, `(B, t)`."""
        if self.base is not None:
            return np.maximum(self.weights.apply_matrix(self.base), 1e-150)
        product = self._axis_sums[0][0][:, 0]
        for sums, _ in self._axis_sums[1:]:
            product = (product[:, :, None] * sums).reshape(len(sums), -1)
        return product

    def compute_gradient(self, adjoint: Floats) -> Floats:
        """Return the gradient of `sum(adjoint * log Z)` in log w."""
        if self.base is not None:
            return self.weights.compute_gradient(adjoint / self.table, self.base)
        derivatives = []
        for _, distances in self._axis_sums:
            view = adjoint.reshape(len(adjoint), distances.shape[-1], -1)
            margin = view.sum(axis=2)
            derivatives.append((distances[:, 0] @ margin[..., None])[..., 0])
            adjoint = margin if self.is_constant else view.sum(axis=1)
        return np.concatenate(derivatives, axis=1)


def build_support_mask(space: Space) -> Floats | None:
    """Return a table `(1, t)` that is 0 at structural zeros and 1 elsewhere, or None if none."""
    return space.support_mask.astype(np.float64)[None] if space.structural_zeros else None


def smooth_table(space: Space, log_w: Floats, table: Floats, base: Floats | None = None) -> Floats:
    """Return `K @ table`, where `K[x, y]` is proportional to `base[x] W[x, y]`."""
    base = build_support_mask(space) if base is None else base
    weights = KroneckerOperator(space, log_w)
    smoothed = weights.apply_matrix(table / Normalizer(weights, base).table)
    return smoothed if base is None else smoothed * base
