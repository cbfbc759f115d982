"""The interface of a categorical kernel with bandwidths."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.algorithm import Algorithm, CriterionProblem
from catsmooth.compute.space import Space, add_unordered_level
from catsmooth.data.schema import Schema
from catsmooth.density.density import Density
from catsmooth.errors import Option, OptionError
from catsmooth.io.model_files.archive import StateDict


def build_space(schema: Schema) -> Space:
    """Return the space of `schema` with the default distances.

    They are rank differences for an ordinal variable, and 1 between any other two distinct levels.
    """
    ordinal_level_counts = tuple(
        variable.known_level_count if variable.is_ordered else 0 for variable in schema.variables
    )
    return Space(schema.level_counts, ordinal_level_counts, {}, schema.structural_zeros)


class Kernel(ABC):
    """A family of kernels indexed by bandwidths in [0, 1]."""

    name: str
    per_variable = False
    """Whether the kernel supports one bandwidth per variable."""

    @property
    def default_rule(self) -> str:
        """The bandwidth selector that `bandwidth="auto"` stands for."""
        return "each" if self.per_variable else "shared"

    def require_per_variable(self) -> None:
        """Raise `OptionError` unless the kernel supports one bandwidth per variable."""
        if not self.per_variable:
            raise OptionError(
                f"The {self.name} kernel has one bandwidth for all variables. Use ",
                Option("bandwidth", "shared"),
                " or a single number.",
            )

    def build_space(self, schema: Schema) -> Space:
        """Return the space of `schema` with this kernel's distances."""
        return build_space(schema)

    def is_product(self, space: Space) -> bool:
        """Return whether the kernel matrix is a Kronecker product over the variables."""
        return False

    def add_new_levels(self, space: Space, variables: Sequence[int]) -> Space:
        """Return `space` with one more level in each of `variables`, at distance 1 from all."""
        sizes = tuple(size + (v in variables) for v, size in enumerate(space.sizes))
        custom = {
            v: add_unordered_level(matrix) if v in variables else matrix
            for v, matrix in space.custom_distances.items()
        }
        return dataclasses.replace(space, sizes=sizes, custom_distances=custom)

    @abstractmethod
    def to_dict(self, space: Space) -> StateDict:
        """Return the kernel's entries in a model file. The `"kernel"` entry names its class."""

    @classmethod
    @abstractmethod
    def from_dict(cls, record: StateDict, schema: Schema) -> Kernel:
        """Return the kernel saved by `to_dict`, or raise an error if it does not match `schema`."""

    @abstractmethod
    def select_algorithm(self, problem: CriterionProblem) -> Algorithm:
        """Return the cheapest exact algorithm for the criteria of `problem`."""

    @abstractmethod
    def build_density(
        self, space: Space, codes: Ints, weighted_counts: Floats, bandwidth: Floats
    ) -> Density:
        """Return the estimate from the rows `codes`, at one bandwidth per variable."""

    @abstractmethod
    def smooth_tables(self, space: Space, bandwidth: Floats, tables: Floats) -> Floats:
        """Return `A(w) @ table`, where `A(w)` is the kernel matrix.

        `tables` is `(B, t)` and `bandwidth` is `(B, m)`. Either `B` may be 1.
        """
