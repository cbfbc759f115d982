"""Reading and validation of the population totals for `Estimate.poststratify`."""

from collections.abc import Hashable

import numpy as np

from catsmooth.api.types import TabularData
from catsmooth.compute.space import Space
from catsmooth.data.observations import Observations
from catsmooth.data.population_totals import PopulationTotals
from catsmooth.density.poststratified.raking import Raking, to_dense_margins
from catsmooth.errors import DataError
from catsmooth.io.census.reading import read_census


def read_population_totals(
    observations: Observations,
    previous_census: PopulationTotals | None,
    table: TabularData,
    counts: Hashable,
) -> tuple[Observations, PopulationTotals]:
    """Return the observations recoded to the census's levels, and the census.

    The margins in `table` are merged with those of `previous_census`, if there is one.
    """
    aligned_observations, census = read_census(observations, table, counts)
    if previous_census is not None:
        previous_schema = observations.schema.select_variables(previous_census.variable_indices)
        if previous_schema != aligned_observations.schema.select_variables(
            previous_census.variable_indices
        ):
            raise DataError(
                "This census has other levels than the one that the estimate was poststratified "
                "to. Give both to the original estimate, as one list of margins."
            )
        census = previous_census.merge_margins(census)
    if len(census.margins) > 1:
        # Rake a uniform table, so that inconsistent margins raise an error before any query.
        space = Space.from_nominal_sizes(aligned_observations.schema.level_counts)
        raking = Raking(space, to_dense_margins(census.margins, space))
        raking.compute_factors(np.ones(space.select_variables(census.variable_indices).cell_count))
    return aligned_observations, census
