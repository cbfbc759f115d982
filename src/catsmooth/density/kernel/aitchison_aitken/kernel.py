"""The Aitchison-Aitken kernel, whose weights decrease geometrically with distance."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import override

import numpy as np
from numpy.typing import ArrayLike

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.algorithm import Algorithm, CriterionProblem, select_cheapest_algorithm
from catsmooth.compute.factors import compute_log_bandwidth
from catsmooth.compute.histogram_algorithm import HistogramAlgorithm
from catsmooth.compute.kronecker import smooth_table
from catsmooth.compute.pattern_algorithm import PatternAlgorithm
from catsmooth.compute.space import Space, add_unordered_level
from catsmooth.compute.table_algorithm import TableAlgorithm
from catsmooth.compute.tile_algorithm import TileAlgorithm
from catsmooth.data.schema import Schema, Variable
from catsmooth.density.density import Density
from catsmooth.density.kernel.aitchison_aitken.density import ProductDensity
from catsmooth.density.kernel.base import Kernel, build_space
from catsmooth.density.kernel.truncated.cutoff import Cutoff
from catsmooth.errors import OptionError
from catsmooth.io.model_files.archive import StateDict
lazy from catsmooth.density.kernel.truncated.kernel import TruncatedKernel


class AitchisonAitken(Kernel):
    """The kernel with weights `prod_v w_v ** d_v(x_v, y_v)`, normalized over `x`.

    See Grund (1993), equations 2.4 to 2.6.

    Args:
        radius: Give zero weight to cells that differ from an observation in more than this many
            variables.
        max_distance: Give zero weight to cells whose distance from an observation, summed over the
            variables, exceeds this. If every distance is 0 or 1, it is the same as `radius`.
        distances: `{column: matrix}`, which replaces the 0/1 distances of a nominal variable or the
            rank differences of an ordinal one. A matrix is symmetric, zero on the diagonal and
            positive elsewhere. Its rows follow the column's levels; a pandas frame is matched by
            its labels.

    >>> import catsmooth as cs
    >>> kernel = AitchisonAitken(max_distance=1)
    >>> fit = cs.fit_table([0, 8, 0, 0], ordered=[0], kernel=kernel, bandwidth=0.5)
    >>> fit.table().to_numpy().round(2)
    array([0.25, 0.5 , 0.25, 0.  ])
    """

    name = "aitchison-aitken"
    per_variable = True

    def __init__(
        self,
        *,
        radius: int | None = None,
        max_distance: float | None = None,
        distances: Mapping[Hashable, ArrayLike] | None = None,
    ) -> None:
        self.cutoff = cutoff = Cutoff.from_options(radius, max_distance)
        self.radius = cutoff.limit if cutoff and not cutoff.is_summed else None
        self.max_distance = cutoff.limit if cutoff and cutoff.is_summed else None
        self.distances = dict(distances or {})
        if cutoff:
            cutoff_label = "distance up to" if cutoff.is_summed else "radius"
            self.name = f"{self.name}, {cutoff_label} {cutoff.limit}"

    def __repr__(self) -> str:
        arguments = {
            "radius": self.radius,
            "max_distance": self.max_distance,
            "distances": self.distances or None,
        }
        options = [f"{name}={value!r}" for name, value in arguments.items() if value is not None]
        return f"AitchisonAitken({', '.join(options)})"

    def _get_truncated_kernel(self, space: Space) -> TruncatedKernel | None:
        """Return the truncated kernel, or None if no cutoff excludes any cell of `space`."""
        if not (self.cutoff and self.cutoff.is_binding(space)):
            return None

        return TruncatedKernel(self.cutoff)

    @override
    def is_product(self, space: Space) -> bool:
        return not (space.structural_zeros or self._get_truncated_kernel(space))

    @override
    def build_space(self, schema: Schema) -> Space:
        matrix_by_variable = {
            schema.get_variable_index(name): matrix for name, matrix in self.distances.items()
        }
        custom = {
            v: _validate_distances(schema.variables[v], d) for v, d in matrix_by_variable.items()
        }
        space = dataclasses.replace(build_space(schema), custom_distances=custom)
        if truncated := self._get_truncated_kernel(space):
            # Raise `LimitError` at fit time, not at the first query.
            truncated.compute_budget(space)
        return space

    @override
    def to_dict(self, space: Space) -> StateDict:
        distances = [[variable, matrix] for variable, matrix in space.custom_distances.items()]
        cutoffs = {"radius": self.radius, "max_distance": self.max_distance}
        return {"kernel": "aitchison-aitken", **cutoffs, "distances": distances}

    @classmethod
    @override
    def from_dict(cls, record: StateDict, schema: Schema) -> AitchisonAitken:
        distances = {schema.names[variable]: matrix for variable, matrix in record["distances"]}
        # Model file format 1 has no such key.
        max_distance = record.get("max_distance")
        return cls(radius=record["radius"], max_distance=max_distance, distances=distances)

    @override
    def select_algorithm(self, problem: CriterionProblem) -> Algorithm:
        if truncated := self._get_truncated_kernel(problem.space):
            return truncated.select_algorithm(problem)
        return select_cheapest_algorithm(
            problem, (TableAlgorithm, HistogramAlgorithm, PatternAlgorithm, TileAlgorithm)
        )

    @override
    def build_density(
        self, space: Space, codes: Ints, weighted_counts: Floats, bandwidth: Floats
    ) -> Density:
        if truncated := self._get_truncated_kernel(space):
            return truncated.build_density(space, codes, weighted_counts, bandwidth)
        density = ProductDensity(space, codes, weighted_counts, bandwidth)
        return density.tabulated if space.needs_table else density

    @override
    def smooth_tables(self, space: Space, bandwidth: Floats, tables: Floats) -> Floats:
        if truncated := self._get_truncated_kernel(space):
            return truncated.smooth_tables(space, bandwidth, tables)
        return smooth_table(space, compute_log_bandwidth(bandwidth), tables)


def _validate_distances(variable: Variable, distances: ArrayLike) -> Floats:
    """Return the user's `distances` for `variable` as a symmetric float matrix."""
    size = len(variable.levels)
    levels = [level for level in variable.levels if level is not None]
    subject = f"The distances for column {variable.name!r}"
    try:
        aligned = distances.loc[levels, levels] if hasattr(distances, "loc") else distances
        matrix: Floats = np.array(aligned, dtype=np.float64)
    except (KeyError, TypeError, ValueError) as error:
        raise OptionError(f"{subject} must be numbers for the levels {levels}.") from error
    if variable.has_missing and matrix.shape == (size - 1, size - 1):
        matrix = add_unordered_level(matrix)
    if matrix.shape != (size, size):
        raise OptionError(
            f"{subject} have shape {matrix.shape}. Give one row and column for each of {levels}."
        )
    if not (
        np.isfinite(matrix).all()
        and np.allclose(matrix, matrix.T, rtol=1e-12, atol=0)
        and np.array_equal(np.sign(matrix), 1 - np.eye(size))
    ):
        raise OptionError(
            f"{subject} must be finite, symmetric, zero on the diagonal and positive elsewhere."
        )
    return (matrix + matrix.T) / 2
