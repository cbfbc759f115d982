"""Population totals: the number of people with an event, or the sum of a column.

    total = N * mean,

where `N` is the subgroup's population size and `mean` is its smoothed mean. The direct estimate is
the Horvitz-Thompson total `sum w y`.
"""

from dataclasses import dataclass, replace

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.errors import Option, OptionError
from catsmooth.estimation.direct.estimators import DirectMeans
from catsmooth.estimation.estimands.measures import (
    EventOrColumn,
    build_direct_means,
    estimate_measure,
    read_measure,
)
from catsmooth.estimation.estimands.proportions_and_means import SubgroupQuery
from catsmooth.estimation.model_based.poststratification import estimate_subgroup_sizes
from catsmooth.estimation.queries.selection import Selection, split_code_columns
from catsmooth.estimation.queries.survey import Survey
from catsmooth.estimation.results.interval_result import QueryAnswer
from catsmooth.estimation.uncertainty.delta_method import LinearizedPosterior
from catsmooth.estimation.uncertainty.subgroup_estimates import SubgroupEstimates
from catsmooth.multilevel.noise import Noise


def answer_total_query(
    survey: Survey, subject: EventOrColumn, subgroups: SubgroupQuery
) -> QueryAnswer:
    """Return each subgroup's population size times its smoothed mean.

    The sizes come from the population totals, or else are the sums of the weights. Nonrespondents
    count in the size and are assumed to resemble the respondents. The direct total omits them.
    """
    has_population_counts = survey.census and survey.census.has_counts
    if survey.observations.weight_scale is None and not has_population_counts:
        raise OptionError(
            "A total needs the size of the population. Poststratify to a census of counts, "
            "or fit with ",
            Option("weights"),
            " that sum to it, or with ",
            Option("fpc"),
            ".",
        )
    survey, measure = read_measure(survey, subject, subgroups.list_names(survey), subgroups.given)
    selection = subgroups.select(survey, measure.axes)[0]
    means = estimate_measure(survey, selection, measure)
    direct = build_direct_means(survey, selection, measure, is_total=True)
    selection = replace(selection, outcomes=())
    sizes, size_posterior = _estimate_sizes(survey, selection)
    value = np.where(sizes > 0, sizes * means.value, 0)
    posterior = None
    if means.posterior is not None:
        sampler = _ProductErrors(means.posterior, sizes, size_posterior, np.nan_to_num(means.value))
        posterior = LinearizedPosterior(
            sampler, max(means.posterior.draw_size, size_posterior.draw_size)
        )
    is_nonnegative = means.limits[0] >= 0
    limits = (0.0 if is_nonnegative else -np.inf), np.inf
    estimates = SubgroupEstimates(
        value, direct, posterior, means.model, "log" if is_nonnegative else "identity", limits
    )
    title = (
        f"Number with {measure.description}"
        if measure.is_event
        else f"Total of {measure.description}"
    )
    return QueryAnswer(selection, estimates, title, subgroups.confidence)


def _estimate_sizes(survey: Survey, selection: Selection) -> tuple[Floats, LinearizedPosterior]:
    """Return each subgroup's population size, and the posterior of those sizes."""
    observations = survey.calibrated_observations
    scale = observations.weight_scale or 1.0
    if survey.census is not None:
        return estimate_subgroup_sizes(survey, selection, scale * observations.sample_size)
    row_subgroups = selection.get_subgroup_index(
        split_code_columns(observations.codes), len(observations.counts)
    )
    ones = np.ones(len(ObservationGroups.from_observations(observations).row))
    sizes = DirectMeans(
        observations, row_subgroups, selection.subgroup_count, ones, total_scale=scale
    )
    return sizes.value, LinearizedPosterior(sizes.draw_errors, len(ones))


@dataclass(frozen=True, eq=False)
class _ProductErrors:
    """A sampler of the errors in `sizes * means`, by the product rule."""

    mean_posterior: LinearizedPosterior
    sizes: Floats
    size_posterior: LinearizedPosterior
    means: Floats

    def __call__(self, draw_count: int, noise: Noise) -> Floats:
        mean_errors = self.mean_posterior.draw_errors(draw_count, noise)
        size_errors = self.size_posterior.draw_errors(draw_count, noise)
        return self.sizes[:, None] * np.nan_to_num(mean_errors) + self.means[:, None] * size_errors
