"""Subgroup quantiles, by inversion of a smoothed CDF, with Woodruff's interval.

The column is cut into a few ordered bins, whose probabilities `p_b` the multilevel model estimates.
For a value `t` in bin `b`, the cumulative distribution function (CDF) is

    F(t) = p_1 + ... + p_{b-1} + p_b (n_b G_b(t) + m H_b(t)) / (n_b + m),

where `G_b` and `H_b` are the empirical CDFs within the bin of the subgroup and of the full sample,
`n_b` is the subgroup's effective count in the bin, and `m` is `_PRIOR_COUNT`. The estimate is
`F^-1(q)`. Woodruff's interval applies `F^-1` to an interval for `F` at the estimate.

The code works on *ranks*, which are indices into the column's sorted distinct values.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations
from catsmooth.data.schema import Variable
from catsmooth.errors import Option, OptionError, is_real_number
from catsmooth.estimation.direct.estimators import DirectMeans
from catsmooth.estimation.estimands.measures import read_measure
from catsmooth.estimation.estimands.proportions_and_means import SubgroupQuery
from catsmooth.estimation.model_based.poststratification import estimate_proportions
from catsmooth.estimation.queries.selection import Axis, build_level_axis
from catsmooth.estimation.queries.survey import Survey
from catsmooth.estimation.results.interval_result import QueryAnswer
from catsmooth.estimation.uncertainty.delta_method import LinearizedPosterior, SparseMap
from catsmooth.estimation.uncertainty.intervals import get_critical_value
from catsmooth.estimation.uncertainty.subgroup_estimates import SubgroupEstimates
from catsmooth.multilevel.noise import Noise

_BIN_COUNT = 10
# Within a bin, the full sample's distribution counts as this many observations of the subgroup.
_PRIOR_COUNT = 3.0


class _WeightedRanks:
    """Cumulative weights, from which each subgroup's weight in a range of ranks is looked up."""

    def __init__(
        self, subgroups: Ints, ranks: Ints, weights: Floats, subgroup_count: int, rank_count: int
    ) -> None:
        self.subgroup_count, self.rank_count = subgroup_count, rank_count
        keys = subgroups.astype(np.int64) * rank_count + ranks
        order = np.argsort(keys, kind="stable")
        self._keys = keys[order]
        self._key_offsets = np.arange(subgroup_count) * rank_count
        self._cumulative_weights = np.append(0, weights[order].cumsum())

    def sum_between(self, first_ranks: Ints | int, last_ranks: Ints | int) -> Floats:
        """Return each subgroup's weight from its first rank to its last rank, inclusive."""
        starts = self._keys.searchsorted(self._key_offsets + first_ranks)
        stops = self._keys.searchsorted(self._key_offsets + last_ranks, "right")
        return self._cumulative_weights[stops] - self._cumulative_weights[starts]


class _EmpiricalCDF:
    """The weighted empirical CDF of each subgroup."""

    def __init__(self, weighted_ranks: _WeightedRanks) -> None:
        self.weighted_ranks = weighted_ranks

    def evaluate(self, ranks: Ints) -> Floats:
        """Return each subgroup's CDF at its entry of `ranks`."""
        totals = self.weighted_ranks.sum_between(0, self.weighted_ranks.rank_count - 1)
        return self.weighted_ranks.sum_between(0, ranks) / np.maximum(totals, 1e-300)

    def invert(self, probabilities: Floats) -> Ints:
        """Return each subgroup's smallest rank whose CDF reaches its probability, by bisection."""
        thresholds = np.clip(probabilities - 1e-12, 1e-12, 1 - 1e-12)
        low = np.zeros(len(probabilities), np.intp)
        high = np.full(len(probabilities), self.weighted_ranks.rank_count - 1)
        while (low < high).any():
            middle = (low + high) // 2
            reached_mask = self.evaluate(middle) >= thresholds
            low = np.where(reached_mask, low, np.minimum(middle + 1, high))
            high = np.where(reached_mask, middle, high)
        return low


class _SmoothedCDF(_EmpiricalCDF):
    """The smoothed CDF `F` of each subgroup.

    Attributes:
        overall_cumulative: The full sample's weight below each rank, followed by its total weight.
        bin_starts: The first rank of each bin, followed by the number of ranks.
        bin_probabilities: The model's estimates, with shape `(subgroup_count, bin_count)`.
        weight_scales: The factor that converts each subgroup's weights to effective counts.
    """

    def __init__(
        self,
        weighted_ranks: _WeightedRanks,
        overall_cumulative: Floats,
        bin_starts: Ints,
        bin_probabilities: Floats,
        weight_scales: Floats,
    ) -> None:
        super().__init__(weighted_ranks)
        self.overall_cumulative = overall_cumulative
        self.bin_starts = bin_starts
        self.bin_probabilities = bin_probabilities
        self.weight_scales = weight_scales

    def compute_bin_fractions(self, ranks: Ints) -> tuple[Floats, Floats]:
        """Return the fraction of each bin up to each subgroup's rank, and a variance.

        The fractions have shape `(subgroup_count, bin_count)`. The variance is that of `F` due to
        the fraction of the bin that contains the rank, which has a beta posterior.
        """
        bin_index = self.bin_starts.searchsorted(ranks, "right") - 1
        start, stop = self.bin_starts[bin_index], self.bin_starts[bin_index + 1]
        cumulative = self.overall_cumulative
        overall_bin_weight = np.maximum(cumulative[stop] - cumulative[start], 1e-300)
        overall_fraction = (cumulative[ranks + 1] - cumulative[start]) / overall_bin_weight
        count_in_bin = self.weight_scales * self.weighted_ranks.sum_between(start, stop - 1)
        count_to_rank = self.weight_scales * self.weighted_ranks.sum_between(start, ranks)
        posterior_count = count_in_bin + _PRIOR_COUNT
        fraction = (count_to_rank + _PRIOR_COUNT * overall_fraction) / posterior_count

        bins = np.arange(self.bin_probabilities.shape[1])
        fractions = np.where(
            bins == bin_index[:, None], fraction[:, None], bins < bin_index[:, None]
        )
        bin_probability = self.bin_probabilities[np.arange(len(ranks)), bin_index]
        variance = (
            bin_probability**2 * fraction * np.maximum(1 - fraction, 0) / (posterior_count + 1)
        )
        return fractions, variance

    @override
    def evaluate(self, ranks: Ints) -> Floats:
        return np.vecdot(self.compute_bin_fractions(ranks)[0], self.bin_probabilities)


def answer_quantile_query(
    survey: Survey, column: Hashable, q: float, subgroups: SubgroupQuery
) -> QueryAnswer:
    """Return the `q` quantile of `column` in each subgroup, ignoring missing values."""
    if not is_real_number(q) or not 0 < q < 1:
        raise OptionError(Option("q", q), " must be one number between 0 and 1, as 0.5 is.")
    survey, measure = read_measure(survey, column, subgroups.list_names(survey), subgroups.given)
    if not survey.is_multilevel:
        raise OptionError(
            "Quantiles need the default estimate, and this is a kernel estimate. Fit again "
            "without ",
            Option("kernel"),
            " and ",
            Option("bandwidth"),
            ".",
        )
    if measure.has_numbers and survey.observations.numbers is None:
        raise OptionError(
            "Quantiles need the column's exact values, which a model file of format 1 or 2 does "
            "not hold. Fit again from the data."
        )
    selection = subgroups.select(survey, measure.axes)[0]
    subgroup_count = selection.subgroup_count

    # Rank the known values, and compute the direct estimates from the empirical CDF.
    observations = survey.calibrated_observations
    units = ObservationGroups.from_observations(observations)
    unit_values = measure.get_unit_values(survey).means
    known_mask = ~np.isnan(unit_values)
    known_rows, weights = units.row[known_mask], (units.weight * units.count)[known_mask]
    sorted_values, ranks = np.unique(unit_values[known_mask], return_inverse=True)
    row_subgroups = selection.locate_observations(observations) // selection.outcome_count
    unit_subgroups = row_subgroups[known_rows]
    included_mask = unit_subgroups >= 0
    weighted_ranks = _WeightedRanks(
        unit_subgroups[included_mask],
        ranks[included_mask],
        weights[included_mask],
        subgroup_count,
        len(sorted_values),
    )
    direct = _estimate_direct_quantiles(
        observations,
        _EmpiricalCDF(weighted_ranks),
        sorted_values,
        unit_values,
        row_subgroups,
        q,
        subgroups.confidence,
    )

    # Bin the values, and estimate the bins' probabilities by the multilevel model.
    overall_cumulative = np.append(0, sum_by_index(ranks, weights).cumsum())
    bin_starts = _choose_bin_starts(overall_cumulative, q)
    bin_count = len(bin_starts) - 1
    row_bins = np.full(len(observations.counts), bin_count)  # The last level is the missing one.
    row_bins[known_rows] = bin_starts.searchsorted(ranks, "right") - 1
    binned_survey, bin_axis = _add_bin_variable(survey, measure.description, row_bins, bin_count)
    bin_selection = replace(selection, schema=binned_survey.schema, outcomes=(bin_axis,))
    table = estimate_proportions(binned_survey, bin_selection)
    assert table.posterior is not None
    bin_probabilities = table.value.reshape(subgroup_count, -1)

    # Invert the smoothed CDF, and find the standard error of the CDF at the quantile.
    weight_scales = direct.kish_size / np.maximum(direct.weighted_counts, 1e-300)
    cdf = _SmoothedCDF(
        weighted_ranks, overall_cumulative, bin_starts, bin_probabilities, weight_scales
    )
    quantile_ranks = cdf.invert(np.full(subgroup_count, q))
    fractions, within_bin_variance = cdf.compute_bin_fractions(quantile_ranks)
    to_cdf = SparseMap(
        np.arange(subgroup_count).repeat(bin_count), fractions.ravel(), subgroup_count
    )
    cdf_posterior = table.posterior.transform(to_cdf)
    cdf_errors = np.sqrt(cdf_posterior.variance + within_bin_variance)
    quantiles = np.where(bin_probabilities.any(axis=1), sorted_values[quantile_ranks], np.nan)
    limits = sorted_values[0], sorted_values[-1]
    estimates = SubgroupEstimates(quantiles, direct, None, table.model, "identity", limits)

    # Woodruff's interval. On the logit scale, the interval for the CDF stays inside (0, 1).
    z = estimates.get_model_critical_value(subgroups.confidence)
    odds = q / (1 - q) * np.exp(np.outer([-z, z], cdf_errors / (q * (1 - q))).clip(-30, 30))
    lower, upper = (sorted_values[cdf.invert(bound)] for bound in odds / (1 + odds))
    inverse_densities = (upper - lower) / np.maximum(2 * z * cdf_errors, 1e-300)
    sampler = _QuantileErrors(cdf_posterior, np.sqrt(within_bin_variance), inverse_densities)
    statistic_name = "Median" if q == 0.5 else f"Quantile {q:g}"
    return QueryAnswer(
        replace(selection, outcomes=()),
        replace(estimates, posterior=LinearizedPosterior(sampler, cdf_posterior.draw_size)),
        f"{statistic_name} of {measure.description}",
        subgroups.confidence,
        bounds=(lower, upper),
    )


def _choose_bin_starts(overall_cumulative: Floats, q: float) -> Ints:
    """Return the first rank of each bin, followed by the number of ranks.

    With few distinct values, each is a bin. Otherwise the bins have equal weight in the full
    sample, with two extra cuts that bracket the quantile `q`.
    """
    rank_count = len(overall_cumulative) - 1
    if rank_count <= _BIN_COUNT:
        return np.arange(rank_count + 1)
    probabilities = np.append(np.arange(1, _BIN_COUNT) / _BIN_COUNT, [q / 2, (1 + q) / 2])
    last_ranks = overall_cumulative[1:].searchsorted(overall_cumulative[-1] * probabilities)
    return np.unique(np.concatenate([[0, rank_count], last_ranks + 1]))


def _estimate_direct_quantiles(
    observations: Observations,
    cdf: _EmpiricalCDF,
    sorted_values: Floats,
    unit_values: Floats,
    row_subgroups: Ints,
    q: float,
    confidence: float,
) -> DirectMeans:
    """Return the direct quantiles and their standard errors, as R's `svyquantile` gives them.

    The standard error is the width of Woodruff's interval divided by twice its critical value.
    """
    subgroup_count = cdf.weighted_ranks.subgroup_count
    quantiles = sorted_values[cdf.invert(np.full(subgroup_count, q))]
    below_mask = (
        unit_values
        <= quantiles[row_subgroups[ObservationGroups.from_observations(observations).row]]
    )
    proportions = DirectMeans(observations, row_subgroups, subgroup_count, below_mask * 1.0)
    critical_values = get_critical_value(confidence, proportions.degrees_of_freedom)
    half_width = critical_values * np.sqrt(proportions.variance)
    cdf_bounds = proportions.value + np.outer([-1, 1], half_width)
    lower, upper = (sorted_values[cdf.invert(np.nan_to_num(bound))] for bound in cdf_bounds)
    defined_mask = (cdf_bounds[0] >= 0) & (cdf_bounds[1] <= 1) & (half_width > 0)
    inverse_densities = np.divide(
        upper - lower, 2 * half_width, out=np.full(subgroup_count, np.nan), where=defined_mask
    )
    value = np.where(proportions.weighted_counts > 0, quantiles, np.nan)
    jacobian = SparseMap(np.arange(subgroup_count), inverse_densities, subgroup_count)
    return proportions.transform(value, jacobian)


def _add_bin_variable(
    survey: Survey, name: str, row_bins: Ints, bin_count: int
) -> tuple[Survey, Axis]:
    """Return the survey with each row's bin as a last variable, and that variable's axis."""
    observations = survey.observations
    variable = Variable(f"{name} bin", (*range(bin_count), None), is_ordered=True)
    schema = replace(survey.schema, variables=(*survey.schema.variables, variable))
    codes = np.column_stack([observations.codes, row_bins.astype(np.uint8)])
    binned_survey = replace(survey, observations=replace(observations, schema=schema, codes=codes))
    return binned_survey, build_level_axis(schema, len(schema.variables) - 1, "drop")


@dataclass(frozen=True, eq=False)
class _QuantileErrors:
    """A sampler of a quantile's error, which is minus the CDF's error over the density."""

    cdf_posterior: LinearizedPosterior
    within_bin_standard_errors: Floats
    inverse_densities: Floats

    def __call__(self, draw_count: int, noise: Noise) -> Floats:
        errors = self.cdf_posterior.draw_errors(draw_count, noise)
        errors += self.within_bin_standard_errors[:, None] * noise(errors.shape)
        return -self.inverse_densities[:, None] * errors
