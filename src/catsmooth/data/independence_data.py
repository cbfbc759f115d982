"""The input of a test of independence between two sets of variables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, sum_by_index
from catsmooth.data.design import compute_effective_size
from catsmooth.data.distinct import deduplicate_rows
from catsmooth.data.schema import Variable


class VariableSet(NamedTuple):
    """A set of variables, with their `(row_count, variable_count)` codes."""

    variables: Sequence[Variable]
    codes: Ints

    def take(self, index: Ints | Bools) -> VariableSet:
        """Return the rows that an index array or a mask selects."""
        return VariableSet(self.variables, self.codes[index])

    def append_variables(self, other: VariableSet) -> VariableSet:
        """Return these variables followed by those of `other`, which must have the same rows."""
        return VariableSet(
            (*self.variables, *other.variables), np.hstack([self.codes, other.codes])
        )

    def deduplicate_rows(self) -> tuple[VariableSet, Ints]:
        """Return the distinct rows, and the index of each row among them."""
        level_counts = [len(variable.levels) for variable in self.variables]
        codes, inverse = deduplicate_rows(self.codes, level_counts)
        return VariableSet(self.variables, codes), inverse


class SamplingUnits(NamedTuple):
    """The independently sampled units: clusters, and observations that are in no cluster.

    The identical unclustered observations of one row are stored as one unit with a multiplicity.

    Attributes:
        unit_index: The unit of each row.
        multiplicities: The number of observations that each unit represents, or 1 for a cluster.
        weights: The weight of one such observation, or the total weight of the cluster.
    """

    unit_index: Ints
    multiplicities: Floats
    weights: Floats

    @property
    def effective_size(self) -> float:
        """Kish's effective number of units."""
        weight_sum = float(self.multiplicities @ self.weights)
        return compute_effective_size(weight_sum, float(self.multiplicities @ self.weights**2))


class IndependenceData(NamedTuple):
    """Rows in which the variable sets `a` and `b` are tested for independence within strata.

    Attributes:
        given: The conditioning variables, whose values define the strata, or None.
        stratum: The zero-based stratum index of each row.
        counts: The positive number of observations in each row.
        weights: The positive survey weight of each observation in a row.
        cluster: Each row's one-based cluster, or 0 if its observations were sampled individually.
        covariates: `(row_count, column_count)` mid-ranks in (0, 1) of the numeric conditioning
            variables that are only approximately constant within a stratum. A missing value has
            the rank 0.5.
    """

    a: VariableSet
    b: VariableSet
    given: VariableSet | None
    stratum: Ints
    counts: Floats
    weights: Floats
    cluster: Ints
    covariates: Floats | None = None

    @property
    def weighted_counts(self) -> Floats:
        """The total weight of each row."""
        return self.counts * self.weights

    @property
    def is_clustered(self) -> bool:
        """Whether any cluster has more than one observation."""
        return bool((sum_by_index(self.cluster, self.counts)[1:] > 1).any())

    @property
    def is_exchangeable(self) -> bool:
        """Whether the observations were sampled individually and have equal weights."""
        has_equal_weights = np.allclose(self.weights, self.weights[0], rtol=1e-9, atol=0)
        return has_equal_weights and not self.is_clustered

    def get_sampling_units(self) -> SamplingUnits:
        """Return the independently sampled units."""
        clustered_mask = self.cluster > 0
        unit_keys = np.where(clustered_mask, -self.cluster, np.arange(len(self.counts)))
        unit_index = _compute_dense_ranks(unit_keys)
        multiplicities = np.where(clustered_mask, 1, self.counts)[
            get_group_representatives(unit_index)
        ]
        unit_weights = sum_by_index(unit_index, self.weighted_counts) / multiplicities
        return SamplingUnits(unit_index, multiplicities, unit_weights)

    def take(self, index: Ints | Bools) -> IndependenceData:
        """Return the rows that an index array or a mask selects, with the strata renumbered."""
        return IndependenceData(
            self.a.take(index),
            self.b.take(index),
            None if self.given is None else self.given.take(index),
            _compute_dense_ranks(self.stratum[index]),
            self.counts[index],
            self.weights[index],
            self.cluster[index],
            None if self.covariates is None else self.covariates[index],
        )

    def merge_rows(self) -> IndependenceData:
        """Return the data with identical rows merged, in an order independent of the input's."""
        _, a_index = self.a.deduplicate_rows()
        _, b_index = self.b.deduplicate_rows()
        keys = [self.stratum, a_index, b_index, _compute_dense_ranks(self.weights), self.cluster]
        if self.covariates is not None:
            keys += map(_compute_dense_ranks, self.covariates.T)
        _, inverse = deduplicate_rows(np.column_stack(keys), [int(key.max()) + 1 for key in keys])
        return self.take(get_group_representatives(inverse))._replace(
            counts=sum_by_index(inverse, self.counts)
        )


def get_group_representatives(group_index: Ints) -> Ints:
    """Return the index of one member of each group. No group may be empty."""
    member_indices = np.empty(int(group_index.max()) + 1, np.intp)
    member_indices[group_index] = np.arange(len(group_index))
    return member_indices


def _compute_dense_ranks(values: Ints | Floats) -> Ints:
    """Return the index of each value among the sorted distinct values."""
    return np.unique(values, return_inverse=True)[1]
