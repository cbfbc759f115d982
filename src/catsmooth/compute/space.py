"""The sample space of a contingency table: levels, distances and structural zeros."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints
from catsmooth.compute.factors import (
    DenseFactor,
    HighCardinalityFactor,
    JointFactor,
    KernelFactor,
    compute_level_distances,
)
from catsmooth.errors import LimitError, Option

ZeroPattern = tuple[tuple[int, int], ...]

MAX_TABLE_CELLS = 2**24
MAX_LINKED_CELLS = 2048
MAX_DENSE_LEVELS = 128
# Adjacent variables are merged into one axis of up to this many states, so that matrix products are
# large enough for BLAS to be efficient.
_MERGED_STATES = 24


@dataclass(frozen=True, eq=False)
class Space:
    """The cells of a contingency table, and the distances between each variable's levels.

    Attributes:
        sizes: The number of levels of each variable.
        ordinal_level_counts: The number of leading levels of each variable that are ordered, or 0
            for a nominal variable.
        custom_distances: Distance matrices that replace the default distances, by variable index.
        structural_zeros: Patterns of `(variable, level)` pairs. A cell that matches one has
            probability zero.
    """

    sizes: tuple[int, ...]
    ordinal_level_counts: tuple[int, ...]
    custom_distances: Mapping[int, Floats] = field(default_factory=dict)
    structural_zeros: tuple[ZeroPattern, ...] = ()

    @classmethod
    def from_nominal_sizes(cls, sizes: Sequence[int]) -> Space:
        """Return the space of nominal variables with the level counts `sizes`."""
        return cls(tuple(sizes), (0,) * len(sizes))

    @cached_property
    def cell_count(self) -> int:
        """The number of cells, including structural zeros."""
        return math.prod(self.sizes)

    @cached_property
    def log_cell_count(self) -> float:
        """The logarithm of `cell_count`."""
        return math.log(self.cell_count)

    @cached_property
    def nonconstant_variables(self) -> list[int]:
        """The variables that have more than one level."""
        return [variable for variable, size in enumerate(self.sizes) if size > 1]

    @cached_property
    def effective_level_counts(self) -> Ints:
        """Each variable's `t` in the smoothing fraction `t w / (1 + (t - 1) w)`.

        It is the number of levels of a nominal variable, and 2 for an ordinal one.
        """
        return np.where(np.array(self.ordinal_level_counts) > 2, 2, np.maximum(self.sizes, 2))

    @cached_property
    def is_hamming(self) -> bool:
        """Whether all distances are 0 or 1 and there are no structural zeros."""
        return not (
            max(self.ordinal_level_counts) > 2 or self.custom_distances or self.structural_zeros
        )

    @property
    def needs_table(self) -> bool:
        """Whether there are structural zeros and the table fits in memory.

        A table supports any structural zeros, while tiles are limited to `MAX_LINKED_CELLS`.
        """
        return bool(self.structural_zeros) and self.cell_count <= MAX_TABLE_CELLS

    @cached_property
    def code_dtype(self) -> np.dtype[np.integer]:
        """The smallest signed integer type that holds every level code."""
        return np.min_scalar_type(-max(self.sizes))

    def get_distance_matrix(self, variable: int) -> Floats:
        """Return the matrix of distances between the levels of `variable`."""
        if variable in self.custom_distances:
            return self.custom_distances[variable]
        return _build_distance_matrix(self.sizes[variable], self.ordinal_level_counts[variable])

    def select_variables(self, variables: Sequence[int]) -> Space:
        """Return the space of `variables`, with the structural zeros that involve no others."""
        position = {variable: index for index, variable in enumerate(variables)}
        return Space(
            tuple(self.sizes[variable] for variable in variables),
            tuple(self.ordinal_level_counts[variable] for variable in variables),
            {position[v]: matrix for v, matrix in self.custom_distances.items() if v in position},
            tuple(
                tuple((position[variable], level) for variable, level in pattern)
                for pattern in self.structural_zeros
                if all(variable in position for variable, _ in pattern)
            ),
        )

    @cached_property
    def strides(self) -> Ints:
        """The stride of each variable in the flattened table."""
        return np.cumprod((1, *self.sizes[:0:-1]), dtype=np.int32)[::-1]

    def get_cell_index(self, codes: Ints) -> Ints:
        """Return the index of each row of `codes` in the flattened table."""
        return np.einsum("ij,j->i", codes, self.strides, dtype=np.int32, casting="unsafe")

    def get_cell_codes(self, index: Ints) -> Ints:
        """Return the level codes of the cells at `index`. This inverts `get_cell_index`."""
        codes = np.empty((len(index), len(self.sizes)), self.code_dtype)
        for variable in reversed(range(len(self.sizes))):
            index, codes[:, variable] = np.divmod(index, self.sizes[variable])
        return codes

    def enumerate_cells(self) -> Ints:
        """Return the codes of every cell, in table order."""
        return self.get_cell_codes(np.arange(self.cell_count))

    def get_marginal_cell_index(self, variables: Sequence[int]) -> Ints:
        """Return the index of each cell in the marginal table of `variables`."""
        index = np.zeros(self.cell_count, np.int32)
        for variable, stride in zip(
            variables, self.select_variables(variables).strides, strict=False
        ):
            levels = np.arange(self.sizes[variable], dtype=np.int32)
            index.reshape(-1, len(levels), self.strides[variable])[:] += stride * levels[:, None]
        return index

    def is_structural_zero(self, codes: Ints) -> Bools:
        """Return a mask of the rows of `codes` that match a structural zero."""
        zero_mask = np.zeros(len(codes), bool)
        for pattern in self.structural_zeros:
            zero_mask |= np.all(
                [codes[:, variable] == level for variable, level in pattern], axis=0
            )
        return zero_mask

    @cached_property
    def support_mask(self) -> Bools:
        """A flat mask of the cells that are not structural zeros."""
        mask = np.ones(self.cell_count, bool)
        for pattern in self.structural_zeros:
            index: list[slice | int] = []
            shape, next_variable = [], 0
            for variable, level in sorted(pattern):
                shape += [math.prod(self.sizes[next_variable:variable]), self.sizes[variable]]
                index += [slice(None), level]
                next_variable = variable + 1
            mask.reshape(*shape, -1)[tuple(index)] = False
        return mask

    @cached_property
    def linked_groups(self) -> list[list[int]]:
        """The connected components of the variables that structural zeros link."""
        groups: list[set[int]] = []
        for pattern in self.structural_zeros:
            members = {variable for variable, _ in pattern}
            overlapping_groups = [group for group in groups if group & members]
            groups = [group for group in groups if not group & members]
            groups.append(members.union(*overlapping_groups))
        return sorted(sorted(group) for group in groups)

    @cached_property
    def linked_variables(self) -> list[int]:
        """The variables that occur in a structural zero."""
        return [variable for group in self.linked_groups for variable in group]

    @cached_property
    def linked_combinations(self) -> list[Ints]:
        """The allowed level combinations of each linked group, in table order."""
        return [self.select_variables(group)._enumerate_support() for group in self.linked_groups]

    def _enumerate_support(self) -> Ints:
        """Return the codes of the cells that are not structural zeros, in table order."""
        rows = np.full((1, len(self.sizes)), -1, np.int16)
        for variable, size in enumerate(self.sizes):
            rows = np.repeat(rows, size, axis=0)
            rows[:, variable] = np.resize(np.arange(size), len(rows))
            rows = rows[~self.is_structural_zero(rows)]
            if len(rows) > MAX_LINKED_CELLS:
                raise LimitError(
                    Option("impossible"),
                    f" links {len(self.sizes)} columns, with more than "
                    f"{MAX_LINKED_CELLS:,} possible combinations. Declare fewer patterns, or merge "
                    "a filter question and its follow-up into one column.",
                )
        return rows

    @cached_property
    def log_support_size(self) -> float:
        """The logarithm of the number of cells that are not structural zeros."""
        if not self.structural_zeros:
            return self.log_cell_count
        if self.cell_count <= MAX_TABLE_CELLS:
            return math.log(self.support_mask.sum())
        return sum(factor.block_count * math.log(factor.state_count) for factor in self.factors)

    @cached_property
    def factors(self) -> list[KernelFactor]:
        """The kernel's factors for row-wise algorithms.

        Each linked group is one factor. The other variables are stacked by their number of levels.
        """
        factors: list[KernelFactor] = [
            self._build_joint_factor(group, combinations)
            for group, combinations in zip(
                self.linked_groups, self.linked_combinations, strict=True
            )
        ]
        linked_variables = set(self.linked_variables)
        by_size: dict[int, list[int]] = {}
        for variable, size in enumerate(self.sizes):
            if variable in linked_variables:
                continue
            if self._is_high_cardinality(variable):
                factors.append(
                    HighCardinalityFactor(variable, size, self.ordinal_level_counts[variable])
                )
            else:
                by_size.setdefault(size, []).append(variable)
        for _, variables in sorted(by_size.items()):
            matrices = np.array([self.get_distance_matrix(variable) for variable in variables])
            factors.append(DenseFactor(np.array(variables)[:, None], matrices[:, None]))
        return factors

    @cached_property
    def axes(self) -> list[KernelFactor]:
        """The kernel's factors for table algorithms, one per group of adjacent variables."""
        groups: list[list[int]] = []
        state_count = math.inf
        for variable, size in enumerate(self.sizes):
            if state_count * size > _MERGED_STATES:
                groups.append([])
                state_count = 1
            groups[-1].append(variable)
            state_count *= size
        return [
            HighCardinalityFactor(
                group[0], self.sizes[group[0]], self.ordinal_level_counts[group[0]]
            )
            if self._is_high_cardinality(group[0])
            else self._build_joint_factor(
                group, _enumerate_combinations(tuple(self.sizes[variable] for variable in group))
            )
            for group in groups
        ]

    def _is_high_cardinality(self, variable: int) -> bool:
        return self.sizes[variable] > MAX_DENSE_LEVELS and variable not in self.custom_distances

    def _build_joint_factor(self, variables: list[int], combinations: Ints) -> JointFactor:
        """Return the factor whose states are the given `combinations` of `variables`."""
        matrices = [
            self.get_distance_matrix(variable)[levels][:, levels]
            for variable, levels in zip(variables, combinations.T, strict=True)
        ]
        return JointFactor(np.array([variables]), np.array([matrices]), combinations)


def add_unordered_level(distances: Floats) -> Floats:
    """Return `distances` with one more level, at distance 1 from all the others."""
    padded = np.pad(distances, (0, 1), constant_values=1.0)
    padded[-1, -1] = 0
    return padded


@lru_cache(maxsize=64)
def _build_distance_matrix(size: int, ordinal_level_count: int) -> Floats:
    levels = np.arange(size)
    return compute_level_distances(levels, levels, ordinal_level_count).astype(np.float64)


@lru_cache(maxsize=64)
def _enumerate_combinations(sizes: tuple[int, ...]) -> Ints:
    return Space.from_nominal_sizes(sizes).enumerate_cells().astype(np.int16)
