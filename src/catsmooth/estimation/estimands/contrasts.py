"""Contrasts between two groups: the difference, the ratio and the odds ratio.

Each contrast of two proportions or means is `g(x_1) - g(x_2)` on the scale of a link `g`: the
identity, the logarithm or the logit. The last two are then exponentiated. Posterior errors follow
by the delta method. The score interval is Zou and Donner's MOVER (method of variance estimates
recovery).

The estimates of the two groups are interleaved, so each subgroup has one consecutive pair.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from catsmooth.arrays import Floats, log
from catsmooth.errors import DataError, Option, OptionError, check_choice
from catsmooth.estimation.estimands.measures import EventOrColumn, read_measure
from catsmooth.estimation.estimands.proportions_and_means import (
    SubgroupQuery,
    estimate_standardized,
)
from catsmooth.estimation.queries.selection import MissingLevelPolicy, PooledLevels
from catsmooth.estimation.queries.survey import Survey
from catsmooth.estimation.results.base import format_conditions
from catsmooth.estimation.results.interval_result import Interval, QueryAnswer, resolve_interval
from catsmooth.estimation.uncertainty.delta_method import SparseMap
from catsmooth.estimation.uncertainty.intervals import Bounds
from catsmooth.estimation.uncertainty.subgroup_estimates import Link, SubgroupEstimates

ContrastMeasure = Literal["difference", "ratio", "odds-ratio"]
# A proportion above this differs from one only by rounding error.
_MAX_PROPORTION = 1 - 1e-14
_MAX_CORRELATION = 0.95


def answer_contrast_query(
    survey: Survey,
    subject: EventOrColumn,
    between: Mapping[Hashable, Sequence[object]],
    subgroups: SubgroupQuery,
    kind: ContrastMeasure,
    unanswered: MissingLevelPolicy,
    interval: Interval,
) -> QueryAnswer:
    """Return the contrast of the first group in `between` with the second, in each subgroup."""
    check_choice("measure", kind, get_args(ContrastMeasure))
    check_choice("interval", interval, ("auto", "model", "score"))
    interval = resolve_interval(interval, subgroups.confidence, has_posterior=survey.is_multilevel)
    name, level_sets = _parse_between(between)
    survey, measure = read_measure(
        survey, subject, [name, *subgroups.list_names(survey)], subgroups.given, unanswered
    )
    description = measure.description if measure.is_event else f"the mean of {measure.description}"
    minimum, maximum = measure.get_limits(survey)
    if kind != "difference" and (minimum < 0 or (kind == "odds-ratio" and maximum > 1)):
        raise OptionError(
            Option("measure", kind),
            f" is not defined for {description}, whose values run from {minimum:g} to {maximum:g}. "
            "Take the difference.",
        )
    contrast_axis = survey.axis_reader.read_pooled_axis(name, level_sets)._replace(is_crossed=True)
    selection, pairs, title_suffix = estimate_standardized(
        survey, measure, subgroups, [contrast_axis]
    )
    first_group, second_group = (
        format_conditions(
            {contrast_axis.label.name: list(level) if isinstance(level, PooledLevels) else level}
        )
        for level in contrast_axis.label.levels
    )
    kind_name = kind.replace("-", " ").capitalize()
    title = f"{kind_name} for {description}: {first_group} against {second_group}{title_suffix}"
    estimates = _contrast_estimates(pairs, kind)
    if not np.isfinite(estimates.value).any():
        raise DataError(
            f"{title} has no finite value: the model gives one of its terms probability zero."
        )
    bounds = None
    if interval == "score":
        bounds = _compute_mover_interval(pairs, estimates, kind, subgroups.confidence)
    selection = replace(selection, groups=selection.groups[:-1])
    null = 0.0 if kind == "difference" else 1.0
    return QueryAnswer(selection, estimates, title, subgroups.confidence, interval, null, bounds)


def _parse_between(
    between: Mapping[Hashable, Sequence[object]],
) -> tuple[Hashable, Sequence[object]]:
    """Return the column that `between` names, and its two levels or lists of levels."""
    if isinstance(between, Mapping) and len(between) == 1:
        [(name, level_sets)] = between.items()
        if (
            np.iterable(level_sets)
            and not isinstance(level_sets, str | set)
            and len(level_sets) == 2
        ):
            return name, level_sets
    raise OptionError(
        Option("between"),
        " takes one column and two different levels of it, such as ",
        Option("between", {"seatbelt": ["none", "belted"]}, "--between seatbelt=none,belted"),
        ".",
    )


def _apply_link(values: Floats, kind: ContrastMeasure) -> tuple[Floats, Floats]:
    """Return `g(values)` and `g'(values)` for the link `g` of the contrast `kind`."""
    if kind == "difference":
        return values, np.ones(len(values))
    complements = 1 if kind == "ratio" else np.where(values < _MAX_PROPORTION, 1 - values, 0)
    return log(values) - log(complements), 1 / np.fmax(values * complements, 1e-100)


def _contrast_values(values: Floats, kind: ContrastMeasure) -> tuple[Floats, SparseMap]:
    """Return the contrast of each pair of values, and its Jacobian on the link scale."""
    link_values, derivatives = _apply_link(values, kind)
    with np.errstate(invalid="ignore", over="ignore"):
        differences = link_values[::2] - link_values[1::2]
        contrasts = differences if kind == "difference" else np.exp(differences)
    index = np.arange(len(values))
    jacobian = SparseMap(index // 2, derivatives * np.where(index % 2, -1, 1), len(contrasts))
    return np.where(np.isfinite(contrasts), contrasts, np.nan), jacobian


def _contrast_estimates(pairs: SubgroupEstimates, kind: ContrastMeasure) -> SubgroupEstimates:
    """Return the contrast of each pair. The direct estimate's variance is on the link scale."""
    value, jacobian = _contrast_values(pairs.value, kind)
    direct = pairs.direct.transform(*_contrast_values(pairs.direct.value, kind))
    link: Link
    if kind == "difference":
        value_range = pairs.limits[1] - pairs.limits[0]
        link, limits = "identity", (-value_range, value_range)
    else:
        link, limits = "log", (0, np.inf)
        # By the chain rule, exponentiating multiplies the Jacobian by the contrast.
        jacobian = replace(jacobian, weights=jacobian.weights * np.nan_to_num(value).repeat(2))
    posterior = pairs.posterior and pairs.posterior.transform(jacobian)
    return SubgroupEstimates(value, direct, posterior, pairs.model, link, limits)


def _compute_mover_interval(
    pairs: SubgroupEstimates, contrasts: SubgroupEstimates, kind: ContrastMeasure, confidence: float
) -> Bounds:
    """Return the contrasts' intervals from the two groups' score intervals, by MOVER.

    On the link scale, each bound is `x_1 - x_2 ± sqrt(a^2 + b^2 - 2 r a b)`. Here `a` and `b` are
    the distances from `x_1` and `x_2` to the bounds that move the contrast in that direction, and
    `r` is their correlation under the design. For a difference of proportions this is Newcombe's
    interval. For a ratio or an odds ratio, a group with no events is given half an event.
    """
    direct = pairs.direct
    assert direct.count is not None
    lower, upper = pairs.compute_score_interval(confidence)
    center = np.where(np.isnan(direct.value), pairs.value, direct.value)
    if kind != "difference" and pairs.link == "logit":
        half_event = 0.5 / (direct.count + 1)
        center = center.clip(half_event, 1 - half_event * (kind == "odds-ratio")).clip(lower, upper)
    variances = (direct.variance * _apply_link(direct.value, kind)[1] ** 2).reshape(-1, 2)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        twice_covariance = variances.sum(axis=1) - contrasts.direct.variance
        r = twice_covariance / (2 * np.sqrt(variances.prod(axis=1)))
        r = np.nan_to_num(r, posinf=0, neginf=0).clip(-_MAX_CORRELATION, _MAX_CORRELATION)

        def combine_margins(a: Floats, b: Floats) -> Floats:
            return np.nan_to_num(np.sqrt(a**2 + b**2 - 2 * r * a * b), nan=np.inf, posinf=np.inf)

        center, lower, upper = (_apply_link(values, kind)[0] for values in (center, lower, upper))
        lower_margins, upper_margins = center - lower, upper - center
        difference = center[::2] - center[1::2]
        lower = difference - combine_margins(lower_margins[::2], upper_margins[1::2])
        upper = difference + combine_margins(upper_margins[::2], lower_margins[1::2])
        if kind != "difference":
            lower, upper = np.exp(lower), np.exp(upper)
        return lower.clip(*contrasts.limits), upper.clip(*contrasts.limits)
