"""Adjustment for values that are missing at random, under `missing="unknown"`.

Values are assumed to be missing at random given a few auxiliary variables `z`.

- A missing outcome is predicted from them, and the prediction is averaged over all rows:
  `p(y | x) = sum_z p(y | x, z) p(z | x)`.
- A row whose subgroup is missing is excluded, and the other rows get inverse probability weights,
  `w / p(subgroup is known | z)`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, sum_by_index
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations, SurveyWeights
from catsmooth.density.count_models import fit_outcome_model
from catsmooth.estimation.model_based.model_sample import ModelSample
from catsmooth.multilevel.kernels import LevelKernel
from catsmooth.multilevel.likelihoods import compute_logistic

_MAX_AUXILIARY_COUNT = 3
_MAX_CELLS = 2**17
# An association is significant if its G statistic is this many standard deviations above its mean.
_MIN_Z_SCORE = 4.0
_MIN_RESPONSE_PROBABILITY = 0.02


def find_known_rows(observations: Observations, variables: Sequence[int]) -> Bools:
    """Return a mask of the distinct rows in which none of `variables` is missing at random."""
    schema = observations.schema
    known_level_counts = [
        schema.level_counts[v]
        - (observations.is_missing_at_random and schema.variables[v].has_missing)
        for v in variables
    ]
    return (observations.codes[:, list(variables)] < known_level_counts).all(axis=1)


def select_auxiliary_variables(
    observations: Observations, target: Ints, candidates: Sequence[int], cell_count: int
) -> list[int]:
    """Return the few candidate variables that are most associated with `target`.

    The candidates that pass a G-test of independence are ranked by `G - 2 df`, which is the
    improvement in AIC.

    Args:
        target: A code for each distinct row, or -1 to exclude the row.
        cell_count: The size of the table that the selected variables will be crossed with.
    """
    included_mask = target >= 0
    if not included_mask.any():
        return []
    schema = observations.schema
    target_codes = target[included_mask].astype(np.intp)
    counts = observations.counts[included_mask]
    ranking = []
    for variable in candidates:
        level_count = schema.level_counts[variable]
        table_size = level_count * (int(target_codes.max()) + 1)
        if table_size > _MAX_CELLS:
            continue
        cell_index = target_codes * level_count + observations.codes[included_mask, variable]
        table = sum_by_index(cell_index, counts, table_size).reshape(-1, level_count)
        statistic, degrees_of_freedom = _compute_g_statistic(table)
        if statistic > degrees_of_freedom + _MIN_Z_SCORE * np.sqrt(2 * degrees_of_freedom) + 1:
            aic_change = 2 * degrees_of_freedom - statistic
            ranking.append((aic_change, str(schema.names[variable]), variable))
    auxiliary_variables: list[int] = []
    for *_, variable in sorted(ranking):
        crossed_cell_count = cell_count * schema.level_counts[variable]
        if len(auxiliary_variables) < _MAX_AUXILIARY_COUNT and crossed_cell_count <= _MAX_CELLS:
            auxiliary_variables.append(variable)
            cell_count = crossed_cell_count
    return auxiliary_variables


def _compute_g_statistic(table: Floats) -> tuple[float, int]:
    """Return `G = 2 sum O log(O / E)` for a two-way table, and its degrees of freedom."""
    row_totals, column_totals = table.sum(axis=1), table.sum(axis=0)
    expected = np.outer(row_totals, column_totals) / table.sum()
    nonzero_mask = table > 0
    statistic = 2 * table[nonzero_mask] @ np.log(table[nonzero_mask] / expected[nonzero_mask])
    degrees_of_freedom = (np.count_nonzero(row_totals) - 1) * (np.count_nonzero(column_totals) - 1)
    return float(statistic), int(degrees_of_freedom)


def reweight_known_rows(sample: ModelSample, variables: Sequence[int]) -> ModelSample:
    """Return the sample, weighted by the inverse probability that all `variables` are known.

    The response propensity comes from a multilevel logistic regression on auxiliary variables.
    """
    observations = sample.observations
    known_mask = find_known_rows(observations, variables)
    if known_mask.all():
        return sample
    schema = observations.schema
    candidates = [
        v
        for v in range(len(schema.variables))
        if v not in variables or not schema.variables[v].has_missing
    ]
    predictors = select_auxiliary_variables(observations, known_mask.astype(np.intp), candidates, 1)
    if not predictors:
        return sample
    response_sample = ModelSample(observations)
    for variable in predictors:
        response_sample = response_sample.add_variable(variable, keep_missing=True)
    subgroups, row_subgroups = response_sample.group_rows(
        predictors, np.ones(len(known_mask), bool)
    )
    outcome_kernel = LevelKernel("known", np.full(2, 0.5))
    possible_mask = np.ones((len(subgroups), 2), bool)
    model = fit_outcome_model(
        observations,
        2 * row_subgroups + known_mask,
        subgroups,
        response_sample.get_kernels(predictors),
        [outcome_kernel],
        possible_mask,
    )
    propensities = np.maximum(
        compute_logistic(model.fit.predictor[:, 0]), _MIN_RESPONSE_PROBABILITY
    )
    units = ObservationGroups.from_observations(observations)
    weights = SurveyWeights(
        units.row, units.weight / propensities[row_subgroups[units.row]], units.count
    )
    return replace(sample, observations=replace(observations, weights=weights))
