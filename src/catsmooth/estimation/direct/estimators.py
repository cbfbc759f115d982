"""Direct (design-based) estimators: the Hájek mean and the Horvitz-Thompson total.

A direct estimate uses only the observations `i` in its subgroup, with survey weights `w_i`:

    mean  = sum_i w_i y_i / sum_i w_i
    total = sum_i w_i y_i

A proportion is the mean of an indicator. The variance comes from the replicate weights if the
design has them, `sum_r scale_r (estimate_r - estimate)^2`. Otherwise it comes from Taylor
linearization: it is the design variance of `sum_i w_i u_i`, where the influence value `u_i` is the
derivative of the estimate with respect to `w_i`. For a mean, `u_i = (y_i - mean) / sum w`.

A *unit* is a group of observations with the same row, weight and cluster. A PSU (primary sampling
unit) is a first-stage cluster, or a single observation if there are no clusters.
"""

import copy
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Self, override

import numpy as np
lazy from scipy.sparse import csr_array

from catsmooth.arrays import Floats, Ints, Sparse, sum_by_index
from catsmooth.data.design_covariance import estimate_covariance_from_groups, is_clustered
from catsmooth.data.design_effects import compute_degrees_of_freedom, compute_kish_sizes
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations
from catsmooth.estimation.direct.domain_proportions import estimate_domain_proportions
from catsmooth.estimation.uncertainty.delta_method import SparseMap
from catsmooth.multilevel.noise import Noise


class DirectEstimates(ABC):
    """Direct estimates for each subgroup, optionally transformed by linear maps.

    Attributes:
        value: The estimates. They are NaN in a subgroup with no observations.
        count: The number of observations in the subgroup, or subgroups, of each estimate.
        kish_size: Kish's effective sample size of those observations, `(sum w)^2 / sum w^2`.
        weighted_counts: The sum of the weights in each subgroup, before any map.
    """

    value: Floats

    def __init__(
        self,
        observations: Observations,
        row_subgroups: Ints,
        subgroup_count: int,
        outcome_count: int,
    ) -> None:
        """Take each distinct row's subgroup or -1. A subgroup has `outcome_count` estimates."""
        self.observations = observations
        self._maps: list[SparseMap] = []
        self._shape = subgroup_count, outcome_count
        all_units = ObservationGroups.from_observations(observations)
        self._all_unit_subgroups = row_subgroups[all_units.row]
        # The remaining arrays over units cover only those that belong to a subgroup.
        self._unit_indices = np.flatnonzero(self._all_unit_subgroups >= 0)
        self._units = all_units.take(self._unit_indices)
        self._unit_subgroups = self._all_unit_subgroups[self._unit_indices]
        self._unit_weighted_counts = self._units.weight * self._units.count
        self.weighted_counts = self._sum_by_subgroup(self._unit_weighted_counts)
        self._squared_weight_sums = self._sum_by_subgroup(
            self._unit_weighted_counts * self._units.weight
        )
        self.count = self._sum_by_subgroup(self._units.count).repeat(outcome_count)
        kish_sizes = compute_kish_sizes(self.weighted_counts, self._squared_weight_sums)
        self.kish_size: Floats = kish_sizes.repeat(outcome_count)

    def _sum_by_subgroup(self, values: Floats) -> Floats:
        return sum_by_index(self._unit_subgroups, values, self._shape[0])

    @abstractmethod
    def _compute_value(self, unit_weighted_counts: Floats) -> Floats:
        """Return the estimates, before any map, for the given weighted count of each unit."""

    @abstractmethod
    def _compute_independent_variance(self) -> Floats:
        """Return `sum_i (w_i u_i)^2`, the variance under independent sampling, before any map."""

    @abstractmethod
    def _build_influence(self) -> Sparse:
        """Return the influence values `u` of all units, as `(unit_count, value_count)`."""

    def transform(self, value: Floats, linear_map: SparseMap) -> Self:
        """Return `value`, a function of these estimates whose Jacobian is `linear_map`."""
        result = copy.copy(self)
        for cached_name in ("variance", "degrees_of_freedom"):
            vars(result).pop(cached_name, None)
        result.value = value
        result._maps = [*self._maps, linear_map]
        result.count = linear_map.sum_unweighted(self.count)
        result.kish_size = linear_map.sum_unweighted(self.kish_size)
        return result

    def _propagate_variance(self, variance: Floats) -> Floats:
        """Return the variances after all maps, given those of independent inputs."""
        for linear_map in self._maps:
            variance = linear_map.propagate_variance(variance)
        return variance

    @cached_property
    def variance(self) -> Floats:
        """The design variance of each estimate. It agrees with R's `survey` package."""
        design, sample_size = self.observations.design, self.observations.sample_size
        variance: Floats
        if design is None:
            variance = self._propagate_variance(self._compute_independent_variance())
            variance = variance * sample_size / max(sample_size - 1, 1)
        elif design.replicates is not None and design.scales is not None:
            variance = self._compute_replicate_variance(design.replicates, design.scales)
        else:
            variance = self._compute_linearized_variance()
        return np.where(np.isfinite(self.value) & (variance < 1e300), variance, np.nan)

    def _compute_replicate_variance(self, replicates: Floats, scales: Floats) -> Floats:
        """Return the replicate variance from `(unit_count, replicate_count)` weight factors."""
        replicate_values: Floats = np.column_stack(
            [
                self._compute_value(self._unit_weighted_counts * factors)
                for factors in replicates[self._unit_indices].T
            ]
        )
        full_sample_values = self._compute_value(self._unit_weighted_counts)
        # A replicate that empties a subgroup adds nothing to its variance.
        differences: Floats = np.nan_to_num(replicate_values - full_sample_values[:, None])
        for linear_map in self._maps:
            differences = linear_map(differences)
        return differences**2 @ scales

    def _compute_linearized_variance(self) -> Floats:
        """Return the Taylor linearization variance under the design's strata and clusters."""
        influence = self._build_influence()
        for linear_map in self._maps:
            influence = influence @ linear_map.to_sparse()
        return (
            estimate_covariance_from_groups(self.observations, influence)
            .matrix.power(2)
            .sum(axis=0)
        )

    @cached_property
    def degrees_of_freedom(self) -> Floats:
        """The design degrees of freedom of each estimate. A sum of subgroups has their maximum."""
        degrees_of_freedom = compute_degrees_of_freedom(
            self.observations, self._all_unit_subgroups, self._shape[0]
        )
        degrees_of_freedom = degrees_of_freedom.repeat(self._shape[1])
        for linear_map in self._maps:
            maxima = np.zeros(linear_map.row_count + 1)
            np.maximum.at(maxima, linear_map.rows, degrees_of_freedom)
            degrees_of_freedom = maxima[:-1]
        return degrees_of_freedom

    def draw_errors(self, draw_count: int, noise: Noise) -> Floats:
        """Return `(value_count, draw_count)` errors with the design covariance, before any map."""
        centered_totals = self._centered_totals
        return centered_totals.T @ noise((centered_totals.shape[0], draw_count))

    @cached_property
    def _centered_totals(self) -> Sparse:
        """The centered PSU totals `D` of the influence values. The design covariance is `D'D`."""
        return estimate_covariance_from_groups(self.observations, self._build_influence()).matrix

    def compute_effective_size(self) -> Floats:
        """Return each proportion's effective sample size, `p (1 - p) / variance`.

        It is Kish's effective size where the variance is zero, and never more than that if there is
        no survey design.
        """
        max_size: Floats | float
        if self.observations.design is not None:
            variance, max_size = self.variance, np.inf
        else:
            variance = self._propagate_variance(self._compute_independent_variance())
            max_size = self.kish_size
        bernoulli_variance = self.value * (1 - self.value)
        defined_mask = (variance > 1e-14 * self.value**2) & (bernoulli_variance > 1e-14)
        effective_size = np.divide(
            bernoulli_variance, variance, out=self.kish_size.copy(), where=defined_mask
        )
        return np.where(np.isnan(self.value), 0, np.minimum(effective_size, max_size))


class DirectMeans(DirectEstimates):
    """The Hájek mean or the Horvitz-Thompson total of a value in each subgroup.

    Args:
        values: The mean of the value within each unit.
        variances: The variance of the value within each unit.
        total_scale: If given, the estimates are totals, and the weights are multiplied by this.
    """

    def __init__(
        self,
        observations: Observations,
        row_subgroups: Ints,
        subgroup_count: int,
        values: Floats,
        variances: Floats | None = None,
        total_scale: float | None = None,
    ) -> None:
        super().__init__(observations, row_subgroups, subgroup_count, 1)
        self._values = values[self._unit_indices]
        self._total_scale = total_scale
        self.value = self._compute_value(self._unit_weighted_counts)
        if total_scale is None:
            derivatives = 1 / np.maximum(self.weighted_counts, 1e-300)[self._unit_subgroups]
            residuals = np.nan_to_num(self._values - self.value[self._unit_subgroups])
            self._influence = residuals * derivatives
        else:
            derivatives = np.full(len(self._unit_subgroups), total_scale)
            self._influence = self._values * derivatives
        self._within_unit_variances = (
            0 * derivatives if variances is None else variances[self._unit_indices] * derivatives**2
        )

    @override
    def _compute_value(self, unit_weighted_counts: Floats) -> Floats:
        sums = self._sum_by_subgroup(unit_weighted_counts * self._values)
        weight_sums = self._sum_by_subgroup(unit_weighted_counts)
        if self._total_scale is not None:
            return self._total_scale * sums
        return sums / np.where(weight_sums > 0, weight_sums, np.nan)

    def _sum_with_squared_weights(self, squares: Floats) -> Floats:
        """Return `sum_i w_i^2 squares_i` over the observations of each subgroup."""
        return self._sum_by_subgroup(self._unit_weighted_counts * self._units.weight * squares)

    @override
    def _compute_independent_variance(self) -> Floats:
        # The influence values of a total do not sum to zero, so they are centered.
        influence_sums = self._sum_by_subgroup(self._unit_weighted_counts * self._influence)
        centering_term = influence_sums**2 / self.observations.sample_size
        squares = self._sum_with_squared_weights(self._influence**2 + self._within_unit_variances)
        return np.maximum(squares - centering_term, 0)

    @override
    def _build_influence(self) -> Sparse:
        shape = len(self._all_unit_subgroups), self._shape[0]
        return csr_array((self._influence, (self._unit_indices, self._unit_subgroups)), shape)

    @override
    def _compute_linearized_variance(self) -> Floats:
        variance = super()._compute_linearized_variance()
        if is_clustered(self.observations):
            # Only cluster totals matter, and variation within a unit does not change them.
            return variance
        return variance + self._propagate_variance(
            self._sum_with_squared_weights(self._within_unit_variances)
        )


class DirectProportions(DirectEstimates):
    """The Hájek proportion of each outcome in each subgroup, with the outcome varying fastest.

    Args:
        row_cells: Each distinct row's `subgroup * outcome_count + outcome`, or -1.
        shape: `(subgroup_count, outcome_count)`.

    Attributes:
        cell_counts: The number of observations in each cell, before any map.
    """

    def __init__(self, observations: Observations, row_cells: Ints, shape: tuple[int, int]) -> None:
        super().__init__(observations, row_cells // shape[1], *shape)
        self._row_cells = row_cells
        self._unit_cells = row_cells[self._units.row]
        self.value = self._compute_value(self._unit_weighted_counts)
        self._proportions = np.nan_to_num(self.value).reshape(shape)
        self.cell_counts = self._sum_by_cell(self._units.count).ravel()

    def _sum_by_cell(self, values: Floats) -> Floats:
        return sum_by_index(self._unit_cells, values, self._shape[0] * self._shape[1]).reshape(
            self._shape
        )

    @override
    def _compute_value(self, unit_weighted_counts: Floats) -> Floats:
        sums = self._sum_by_cell(unit_weighted_counts)
        weight_sums = sums.sum(axis=1, keepdims=True)
        return (sums / np.where(weight_sums > 0, weight_sums, np.nan)).ravel()

    @override
    def _compute_independent_variance(self) -> Floats:
        # The residual is `1 - p` for observations in the cell and `-p` for the subgroup's others.
        p = self._proportions
        cell_squares = self._sum_by_cell(self._unit_weighted_counts * self._units.weight)
        complement_squares = np.maximum(self._squared_weight_sums[:, None] - cell_squares, 0)
        squares = cell_squares * (1 - p) ** 2 + complement_squares * p**2
        return (squares / np.maximum(self.weighted_counts[:, None] ** 2, 1e-300)).ravel()

    @override
    def _build_influence(self) -> Sparse:
        subgroup_count, outcome_count = self._shape
        cell_indices = self._unit_subgroups[:, None] * outcome_count + np.arange(outcome_count)
        residuals = (cell_indices == self._unit_cells[:, None]) - self._proportions[
            self._unit_subgroups
        ]
        influence = residuals / np.maximum(self.weighted_counts, 1e-300)[self._unit_subgroups, None]
        shape = len(self._all_unit_subgroups), subgroup_count * outcome_count
        return csr_array(
            (influence.ravel(), (self._unit_indices.repeat(outcome_count), cell_indices.ravel())),
            shape,
        )

    @override
    def _compute_linearized_variance(self) -> Floats:
        if self._maps:
            return super()._compute_linearized_variance()
        # This gives the same variance without an influence value for every unit and outcome.
        proportions = estimate_domain_proportions(self.observations, self._row_cells, *self._shape)
        return proportions.standard_error.ravel() ** 2
