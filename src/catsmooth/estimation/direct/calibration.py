"""Calibration of survey weights to population totals by raking (iterative proportional fitting).

Each weight is multiplied by one factor for each margin, `w' = w prod_m a_m(cell_m)`, so that the
weighted sample reproduces every margin. With one fully observed table this is poststratification.
The direct estimates use the calibrated weights.
"""

from dataclasses import replace

import numpy as np

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.data.distinct import deduplicate_rows, find_row_indices
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations, SurveyWeights
from catsmooth.data.population_totals import PopulationMargin, PopulationTotals
from catsmooth.density.poststratified.raking import compute_raking_factors
from catsmooth.estimation.model_based.missing_data import find_known_rows


def rake_weights(observations: Observations, census: PopulationTotals) -> Observations:
    """Return `observations` with weights that reproduce the population totals in `census`.

    A table of totals is matched cell by cell if every cell has respondents. Otherwise the occupied
    cells would represent a different population, so its one-way margins are matched instead.
    """
    known_mask = find_known_rows(observations, census.variable_indices)
    weighted_counts = observations.weighted_counts * known_mask
    targets = [
        target
        for margin in census.margins
        for target in _list_targets(margin, observations.codes, weighted_counts)
    ]
    factors = compute_raking_factors(weighted_counts / weighted_counts.sum(), targets)
    factors = np.where(known_mask, factors, 1)
    units = ObservationGroups.from_observations(observations)
    scale = (
        float(census.margins[0].totals.sum()) / observations.sample_size
        if census.has_counts
        else None
    )
    weights = SurveyWeights(units.row, units.weight * factors[units.row], units.count)
    return replace(observations, weights=weights, weight_scale=scale or observations.weight_scale)


def _list_targets(
    margin: PopulationMargin, codes: Ints, weighted_counts: Floats
) -> list[tuple[Ints, Floats]]:
    """Return the raking targets of `margin`, as pairs of `(cell of each row, cell proportions)`.

    Cell 0 collects the rows outside the margin, and has proportion 0.
    """
    cell_index = find_row_indices(margin.codes, codes[:, list(margin.variable_indices)]) + 1
    occupied_mask = sum_by_index(cell_index, weighted_counts, len(margin.totals) + 1)[1:] > 0
    if occupied_mask.all() or len(margin.variable_indices) == 1:
        totals = margin.totals * occupied_mask
        return [(cell_index, np.append(0, totals / max(float(totals.sum()), 1e-300)))]
    targets = []
    for variable, column in zip(margin.variable_indices, margin.codes.T, strict=True):
        levels, level_index = deduplicate_rows(column[:, None], [int(column.max()) + 1])
        targets += _list_targets(
            PopulationMargin((variable,), levels, sum_by_index(level_index, margin.totals)),
            codes,
            weighted_counts,
        )
    return targets
