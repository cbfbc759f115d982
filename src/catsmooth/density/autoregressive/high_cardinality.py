"""Count models for high-cardinality variables, which come first in every autoregressive order.

Their cost is proportional to the number of rows, whatever the number of levels.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.density.autoregressive.margins import compute_smoothed_proportions
from catsmooth.density.autoregressive.pair_counts import PairCounts
from catsmooth.density.autoregressive.rows import TrainingRows

_MAX_PARENTS = 8
# The leave-one-out gain, in nats, that a parent must exceed.
_MIN_GAIN = 3.0
_EM_STEPS = 12
_EM_SAMPLE_SIZE = 4096


class ParentComponent(NamedTuple):
    """One parent's component of a `HighCardinalityModel`. Model files store this field order."""

    variable: int
    concentration: float
    weight: float


class _CountTerm(NamedTuple):
    """One parent's contribution to some rows: `scale` times the cell counts of `table`."""

    table: PairCounts
    parent_states: Ints
    scale: Floats


class HighCardinalityModel:
    """The mixture `P(level | parents) = sum_j weight_j P(level | parent j)` for one variable.

    Each component is the Dirichlet-smoothed estimate of `PairCounts`. The probability that the
    cell counts do not account for is distributed according to the marginal `proportions`.
    """

    def __init__(
        self,
        rows: TrainingRows,
        variable: int,
        proportions: Floats,
        parents: Sequence[ParentComponent],
    ) -> None:
        self.variable = variable
        self.proportions = proportions
        self.parents = parents
        self.tables = [_count_variable_pairs(rows, parent.variable, variable) for parent in parents]

    @classmethod
    def fit(cls, rows: TrainingRows, variable: int, candidates: Sequence[int]) -> Self:
        """Return the model of `variable` whose parents are the most predictive `candidates`.

        The mixture weights maximize the leave-one-out likelihood of a sample of rows, by EM.
        """
        totals = rows.sum_by_state(rows.codes[:, variable], rows.space.sizes[variable])
        proportions = compute_smoothed_proportions(totals, 0)
        gains: dict[ParentComponent, float] = {}
        for candidate in candidates:
            table = _count_variable_pairs(rows, candidate, variable)
            concentration, gain = table.select_concentration(proportions)
            gains[ParentComponent(candidate, concentration, 1.0)] = gain
        ranking = sorted(gains, key=lambda parent: -gains[parent])
        parents = [parent for parent in ranking[:_MAX_PARENTS] if gains[parent] > _MIN_GAIN]
        if len(parents) > 1:
            components = [cls(rows, variable, proportions, [parent]) for parent in parents]
            weights = _fit_mixture_weights(rows, components)
            parents = [
                parent._replace(weight=weight)
                for parent, weight in zip(parents, weights.tolist(), strict=True)
            ]
        return cls(rows, variable, proportions, parents)

    def _compute_terms(
        self, codes: Ints, self_weight: Floats | float = 0.0
    ) -> tuple[list[_CountTerm], Floats]:
        """Return each parent's term, and the weight that remains for the marginal proportions."""
        terms, marginal_weight = [], np.ones(len(codes))
        for parent, table in zip(self.parents, self.tables, strict=True):
            parent_states = codes[:, parent.variable]
            totals = np.maximum(table.get_parent_totals(parent_states) - self_weight, 0)
            scale = parent.weight / (totals + parent.concentration)
            terms.append(_CountTerm(table, parent_states, scale))
            marginal_weight -= scale * totals
        return terms, np.maximum(marginal_weight, 1e-15)

    def compute_probability(self, codes: Ints, self_weight: Floats | float = 0.0) -> Floats:
        """Return the probability of each row's level, with `self_weight` left out of the counts."""
        levels = codes[:, self.variable]
        terms, marginal_weight = self._compute_terms(codes, self_weight)
        probabilities = marginal_weight * self.proportions.take(levels, mode="clip")
        for table, parent_states, scale in terms:
            counts = table.get_cell_counts(parent_states, levels)
            probabilities += scale * np.maximum(counts - self_weight, 0)
        return probabilities

    def compute_distribution(self, codes: Ints) -> Floats:
        """Return the probability of every level given each row's parents, `(levels, q)`."""
        terms, marginal_weight = self._compute_terms(codes)
        count_terms = (scale * table.build_dense_rows(states).T for table, states, scale in terms)
        return sum(count_terms, marginal_weight * self.proportions[:, None])

    def sample_levels(self, codes: Ints, uniforms: Floats) -> Ints:
        """Return a level for each row given its parents, by inverse transform sampling.

        The unit interval holds each parent's cells in turn, and then the marginal proportions.
        """
        levels, lower = np.full(len(codes), -1), np.zeros(len(codes))
        terms, _ = self._compute_terms(codes)
        for table, parent_states, scale in terms:
            upper = lower + scale * table.get_parent_totals(parent_states)
            term_mask = (uniforms >= lower) & (uniforms < upper)
            offsets = (uniforms - lower)[term_mask] / scale[term_mask]
            levels[term_mask] = table.find_child_states(parent_states[term_mask], offsets)
            lower = upper
        marginal_mask = levels < 0
        points = (uniforms - lower)[marginal_mask] / (1 - lower[marginal_mask])
        cumulative = np.cumsum(self.proportions)[:-1]
        levels[marginal_mask] = np.searchsorted(cumulative, points, side="right")
        return levels


def fit_count_models(rows: TrainingRows, variables: Sequence[int]) -> list[HighCardinalityModel]:
    """Return a model of each of `variables`, with parents among those that closely precede it."""
    window_size = 2 * _MAX_PARENTS
    return [
        HighCardinalityModel.fit(rows, variable, variables[max(0, index - window_size) : index])
        for index, variable in enumerate(variables)
    ]


def score_count_models(
    models: Sequence[HighCardinalityModel], codes: Ints, self_weight: Floats | float = 0.0
) -> Floats:
    """Return each row's log probability of its observed high-cardinality variables."""
    log_probabilities = np.zeros(len(codes))
    for model in models:
        is_observed = codes[:, model.variable] >= 0
        log_probabilities += np.log(model.compute_probability(codes, self_weight)) * is_observed
    return log_probabilities


def _fit_mixture_weights(rows: TrainingRows, components: Sequence[HighCardinalityModel]) -> Floats:
    """Return the weights of `components`, by EM on their leave-one-out likelihoods."""
    indices, sample_weights = rows.sample_groups(_EM_SAMPLE_SIZE, np.random.default_rng(0))
    codes = rows.codes[rows.observation_groups.row[indices]]
    self_weight = rows.observation_groups.weight[indices]
    likelihoods = np.array([model.compute_probability(codes, self_weight) for model in components])
    weights = np.full(len(components), 1 / len(components))
    for _ in range(_EM_STEPS):
        weights *= likelihoods @ (sample_weights / (weights @ likelihoods))
    return weights


def _count_variable_pairs(rows: TrainingRows, parent: int, child: int) -> PairCounts:
    shape = rows.space.sizes[parent], rows.space.sizes[child]
    return PairCounts(rows, rows.codes[:, parent], rows.codes[:, child], shape)
