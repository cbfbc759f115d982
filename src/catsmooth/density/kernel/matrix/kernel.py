"""Kernels given as an explicit matrix `A(w)` (Grund 1993, section 2)."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import override

import numpy as np
from numpy.typing import ArrayLike

from catsmooth.arrays import Floats, Ints, split_range, sum_by_index
from catsmooth.compute.algorithm import Algorithm, CriterionProblem
from catsmooth.compute.space import MAX_TABLE_CELLS, Space
from catsmooth.compute.table_algorithm import TableAlgorithm
from catsmooth.data.schema import Schema
from catsmooth.density.density import Density, TableDensity
from catsmooth.density.kernel.base import Kernel, build_space
from catsmooth.density.kernel.matrix.algorithm import MatrixAlgorithm
from catsmooth.density.kernel.matrix.matrices import (
    DenseMatrices,
    KernelMatrices,
    OrdinalMatrices,
    RestrictedKernel,
)
from catsmooth.errors import LimitError, Option, OptionError, validate_integer
from catsmooth.io.model_files.archive import StateDict, check_invariant

MAX_MATRIX_CELLS = 4096
_TOLERANCE = 1e-9
_BATCH_OPERATIONS = 2e7


class MatrixKernel(Kernel):
    """The kernel estimate `A(w) @ frequencies` for a user-defined matrix `A(w)`.

    Args:
        function: Maps a bandwidth in [0, 1] to a `(t, t)` matrix over the cells, with the last
            variable running fastest. Each matrix must be non-negative, doubly stochastic and
            largest on its diagonal, and the one at 0 must be the identity.
        per_variable: Whether `function` takes an array of one bandwidth for each variable.

    >>> import catsmooth as cs
    >>> def mixing(w):
    ...     return (1 - w) * np.eye(2) + w / 2
    >>> kernel = MatrixKernel(lambda w: np.kron(mixing(w[0]), mixing(w[1])), per_variable=True)
    >>> cs.fit_table([[8, 0], [0, 0]], kernel=kernel, bandwidth=[0, 0.5]).table().to_numpy()
    array([[0.75, 0.25],
           [0.  , 0.  ]])
    """

    name = "matrix"

    def __init__(self, function: Callable[..., ArrayLike], *, per_variable: bool = False) -> None:
        if not callable(function):
            raise OptionError("MatrixKernel takes a function from a bandwidth to a matrix.")
        self.function, self.per_variable = function, bool(per_variable)

    @staticmethod
    def ordinal(sizes: int | Sequence[int] | None = None) -> MatrixKernel:
        """Return a doubly stochastic kernel for ordinal variables.

        Its matrix is `W / max(z) + diag(1 - z / max(z))`, where `W[x, y] = prod_v w_v ** d_v(x, y)`
        and `z` holds the row sums of `W`. The bandwidth is shared, unless `bandwidth` is `"each"`
        or has one value per variable.

        Args:
            sizes: The number of levels of each variable, which makes all of them ordinal. By
                default the data determine the levels and which variables are ordinal.

        >>> import catsmooth as cs
        >>> cs.theory.kernel_matrix(3, 0.5, kernel=MatrixKernel.ordinal(3))
        array([[0.625, 0.25 , 0.125],
               [0.25 , 0.5  , 0.25 ],
               [0.125, 0.25 , 0.625]])
        """
        return _OrdinalKernel(sizes)

    @override
    def build_space(self, schema: Schema) -> Space:
        space = build_space(schema)
        if space.cell_count > MAX_MATRIX_CELLS:
            raise LimitError(
                f"A MatrixKernel takes up to {MAX_MATRIX_CELLS:,} cells, and this table is larger. "
                "Use AitchisonAitken(distances=...), which needs no matrix over all cells."
            )
        matrix_at_zero = self._evaluate_matrix(space, np.zeros(len(space.sizes)))
        if not np.allclose(matrix_at_zero, np.eye(space.cell_count), rtol=0, atol=_TOLERANCE):
            raise OptionError("The kernel matrix at w=0 must be the identity.")
        return space

    def _evaluate_matrix(self, space: Space, bandwidth: Floats) -> Floats:
        """Return the matrix at `bandwidth`, or raise `OptionError` if it is not a valid kernel."""
        w = bandwidth.copy() if self.per_variable else float(bandwidth[0])
        subject = f"The kernel matrix at w={np.round(w, 6).tolist()}"
        matrix = np.asarray(self.function(w), dtype=np.float64)
        if matrix.shape != (space.cell_count, space.cell_count):
            raise OptionError(
                f"{subject} has shape {matrix.shape}. The table has {space.cell_count} cells, "
                f"so it must be {space.cell_count} by {space.cell_count}."
            )
        if not matrix.min() >= -1e-15:
            raise OptionError(f"{subject} holds {matrix.min():.6g}. It must be non-negative.")
        for axis, axis_name in enumerate(("column", "row")):
            sums = matrix.sum(axis=axis)
            worst_index = np.abs(sums - 1).argmax()
            if abs(sums[worst_index] - 1) > _TOLERANCE:
                raise OptionError(
                    f"{subject} must be doubly stochastic, but {axis_name} {worst_index} sums to "
                    f"{sums[worst_index]:.6g}. MatrixKernel.ordinal shows one way to complete it."
                )
        if (matrix.max(axis=1) > matrix.diagonal() + _TOLERANCE).any():
            raise OptionError(f"{subject} must have each row's largest entry on the diagonal.")
        return np.maximum(matrix, 0, order="C")

    def _build_matrices(self, space: Space, bandwidth: Floats) -> KernelMatrices:
        """Return the kernel matrices at the bandwidths `(B, m)`."""
        return DenseMatrices(np.array([self._evaluate_matrix(space, row) for row in bandwidth]))

    def _estimate_cost(self, space: Space) -> float:
        """Return the estimated operation count of one matrix."""
        return 100.0 * space.cell_count**2 + 2e5

    def _iterate_kernels(
        self, space: Space, bandwidth: Floats
    ) -> Iterator[tuple[slice, RestrictedKernel]]:
        """Yield slices of the rows of `bandwidth`, each with its kernel matrices."""
        bandwidths = np.broadcast_to(bandwidth, (len(bandwidth), len(space.sizes)))
        for rows in split_range(
            len(bandwidths), int(_BATCH_OPERATIONS / self._estimate_cost(space))
        ):
            yield rows, RestrictedKernel(self._build_matrices(space, bandwidths[rows]), space)

    @override
    def add_new_levels(self, space: Space, variables: Sequence[int]) -> Space:
        raise OptionError(
            "A MatrixKernel has no cell for an unseen level. Declare the level with ",
            Option("levels"),
            ".",
        )

    @override
    def to_dict(self, space: Space) -> StateDict:
        raise OptionError(
            "A MatrixKernel holds a Python function, and a model file holds no code. Keep the "
            "function and the bandwidth and fit again, or save est.table().to_pandas()."
        )

    @classmethod
    @override
    def from_dict(cls, record: StateDict, schema: Schema) -> MatrixKernel:
        sizes = record["sizes"]
        check_invariant(sizes is None or math.prod(sizes) == schema.cell_count, "kernel sizes")
        return cls.ordinal(sizes)

    def _has_multiple_bandwidths(self, space: Space) -> bool:
        """Return whether the matrix takes one bandwidth per variable of `space`."""
        return self.per_variable

    @override
    def select_algorithm(self, problem: CriterionProblem) -> Algorithm:
        space = problem.space
        is_per_variable = (
            self._has_multiple_bandwidths(space) and not problem.shared_bandwidth_count
        )
        parameter_count = len(space.sizes) if is_per_variable else 1
        return MatrixAlgorithm(
            problem,
            partial(self._iterate_kernels, space),
            parameter_count,
            self._estimate_cost(space),
        )

    @override
    def build_density(
        self, space: Space, codes: Ints, weighted_counts: Floats, bandwidth: Floats
    ) -> Density:
        table = sum_by_index(
            space.get_cell_index(codes), weighted_counts / weighted_counts.sum(), space.cell_count
        )
        return TableDensity(space, self.smooth_tables(space, bandwidth[None], table[None])[0])

    @override
    def smooth_tables(self, space: Space, bandwidth: Floats, tables: Floats) -> Floats:
        is_paired = len(bandwidth) > 1 and len(tables) > 1
        batches = self._iterate_kernels(space, bandwidth)
        return np.concatenate(
            [kernel.apply_matrix(tables[rows] if is_paired else tables) for rows, kernel in batches]
        )


class _OrdinalKernel(MatrixKernel):
    """The kernel of `MatrixKernel.ordinal`. It is matrix-free, so it supports large tables."""

    name = "ordinal"
    per_variable = True
    default_rule = "shared"

    def __init__(self, sizes: int | Sequence[int] | None) -> None:
        size_list = [] if sizes is None else np.ravel(sizes).tolist()
        self.sizes = (
            tuple(validate_integer("A variable's number of levels", size) for size in size_list)
            or None
        )

    def __repr__(self) -> str:
        return f"MatrixKernel.ordinal({self.sizes or ''})"

    @override
    def build_space(self, schema: Schema) -> Space:
        if schema.cell_count > MAX_TABLE_CELLS:
            raise LimitError(
                f"The ordinal kernel takes up to {MAX_TABLE_CELLS:,} cells, and this table is "
                "larger. Use ",
                Option("kernel", "aitchison-aitken"),
                ".",
            )
        if self.sizes and math.prod(self.sizes) != schema.cell_count:
            raise OptionError(
                f"{self!r} has {math.prod(self.sizes):,} cells, and the table has "
                f"{schema.cell_count:,}. Give its sizes, {schema.level_counts}, or none."
            )
        return build_space(schema)

    @override
    def _has_multiple_bandwidths(self, space: Space) -> bool:
        return self.sizes in (None, space.sizes)

    @override
    def _build_matrices(self, space: Space, bandwidth: Floats) -> KernelMatrices:
        if self.sizes and self.sizes != space.sizes:
            if np.ptp(bandwidth, axis=1).any():
                raise OptionError(
                    f"A bandwidth for each variable needs the table's level counts, {space.sizes}, "
                    f"and the kernel is {self!r}."
                )
            bandwidth = bandwidth[:, :1].repeat(len(self.sizes), axis=1)
        return OrdinalMatrices(
            _get_cached_space(self.sizes or space.sizes, self.sizes or space.ordinal_level_counts),
            bandwidth,
        )

    @override
    def _estimate_cost(self, space: Space) -> float:
        return 3 * TableAlgorithm.estimate_operations(space, 0)

    @override
    def to_dict(self, space: Space) -> StateDict:
        return {"kernel": "ordinal", "sizes": self.sizes and list(self.sizes)}


@lru_cache(maxsize=16)
def _get_cached_space(sizes: tuple[int, ...], ordinal_level_counts: tuple[int, ...]) -> Space:
    """Return a cached space, so that its axes are built only once."""
    return Space(sizes, ordinal_level_counts)
