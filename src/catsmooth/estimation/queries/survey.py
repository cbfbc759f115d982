"""The data that queries are answered from: a sample, and optional population totals."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from catsmooth.compute.workers import Workers
from catsmooth.data.exact_levels import use_exact_levels
from catsmooth.data.labels import to_number, to_python_scalar
from catsmooth.data.limits import MAX_LEVELS
from catsmooth.data.observations import Observations
from catsmooth.data.population_totals import PopulationTotals
from catsmooth.data.schema import Schema
from catsmooth.density.model import Model
from catsmooth.estimation.queries.axis_reader import (
    AxisReader,
    check_distinct_axes,
    find_label_covariate,
)
from catsmooth.estimation.queries.nesting import find_nested_variables
from catsmooth.estimation.queries.selection import Axis, Conditions, Selection, split_code_columns
from catsmooth.io.encoding.level_keys import add_levels
lazy from catsmooth.estimation.direct.calibration import rake_weights


@dataclass(frozen=True, eq=False)
class Survey:
    """A sample with its population totals, and the model that smooths it.

    Attributes:
        census: The population totals (control totals), if the estimate is poststratified.
        get_joint_model: Returns the model of all variables, fitting it on first use.
        is_multilevel: Whether each query fits a multilevel model to its columns. Otherwise, as with
            the kernel estimators, its probabilities are sums over the joint model.
        fitted_schema: The schema as it was fitted, if `restrict` has changed it.
    """

    observations: Observations
    census: PopulationTotals | None
    get_joint_model: Callable[[], Model]
    is_multilevel: bool
    workers: Workers
    fitted_schema: Schema | None = None

    @property
    def schema(self) -> Schema:
        """The schema of the observations."""
        return self.observations.schema

    @property
    def census_variables(self) -> list[int]:
        """The indices of the variables that have population totals."""
        return [] if self.census is None else self.census.variable_indices

    @property
    def axis_reader(self) -> AxisReader:
        """The factory for axes of this survey's columns."""
        fitted_schema = self.fitted_schema or self.schema
        return AxisReader(
            self.schema,
            fitted_schema,
            self.census_variables,
            self.observations.is_missing_at_random,
        )

    @cached_property
    def calibrated_observations(self) -> Observations:
        """The observations, with weights raked to the population totals if there are any."""
        if self.census is None:
            return self.observations
        return rake_weights(self.observations, self.census)

    def restrict(
        self,
        names: Sequence[Hashable],
        numeric_names: Sequence[Hashable] = (),
        given: Conditions = None,
    ) -> Survey:
        """Return the survey of only the columns that a query needs, so no other can affect it.

        Args:
            names: Columns whose levels are used. Integers and dates get one level for each value.
            numeric_names: Columns whose numeric values are used.
            given: The conditions. An integer in one becomes a level, even if it is unobserved.
        """
        schema, observations, census = self.schema, self.observations, self.census
        level_variables = self.find_variables(names)
        numeric_variables = self.find_variables(numeric_names)
        if not self.is_multilevel:
            return self
        structural_zero_variables = {
            index for pattern in schema.structural_zeros for index, _ in pattern
        }
        retained = sorted(
            {
                *level_variables,
                *numeric_variables,
                *self.census_variables,
                *structural_zero_variables,
            }
        )
        # Any column may help to predict values that are missing at random.
        needs_all_columns = observations.is_missing_at_random and any(
            schema.variables[v].has_missing for v in retained
        )
        # An old model file has only summaries of its numeric values, whose rows cannot be merged.
        uses_numeric_values = not set(numeric_variables).isdisjoint(schema.numeric_indices)
        needs_all_columns |= observations.numbers is None and uses_numeric_values
        if needs_all_columns or len(retained) == len(schema.variables):
            retained = list(range(len(schema.variables)))
        else:
            observations = observations.select_variables(retained)
            census = census and census.reindex_variables(retained)
        exact_variables = [
            index
            for index in map(retained.index, level_variables)
            if count_distinct_numbers(observations, index) <= MAX_LEVELS
        ]
        binned_schema = observations.schema
        observations = use_exact_levels(observations, exact_variables)
        return replace(
            self,
            observations=_add_condition_levels(observations, binned_schema, given),
            census=census,
            fitted_schema=self.fitted_schema or schema,
        )

    def find_variables(self, names: Sequence[Hashable]) -> list[int]:
        """Return the indices of the named columns. A label covariate maps to its variable."""
        indices = []
        for name in names:
            covariate = find_label_covariate(self.schema, name)
            indices += [] if covariate is None else [covariate.variable]
            if covariate is None or self.schema.name_lookup.find_name(name) is not None:
                indices.append(self.schema.get_variable_index(name))
        return indices

    def select(
        self, groups: Sequence[Axis], outcomes: Sequence[Axis], conditions: Sequence[Axis]
    ) -> Selection:
        """Return the selection of these axes. Nested variables list only the pairs that exist."""
        crossed_axes = [axis for axis in groups if axis.is_crossed]
        check_distinct_axes([*groups, *outcomes, *conditions], [*crossed_axes, *outcomes])
        selection = Selection(self.schema, tuple(groups), tuple(outcomes), tuple(conditions))
        if not self.is_multilevel:
            return selection
        tables = [(split_code_columns(self.observations.codes), self.observations.counts)]
        for variables, codes, totals in self.census.margins if self.census else ():
            tables.append((dict(zip(variables, codes.T, strict=True)), np.ones(len(totals))))
        parents = find_nested_variables(self.schema, selection.subgroup_variables, tables)
        return replace(selection, parents=parents)


def _add_condition_levels(
    observations: Observations, binned_schema: Schema, given: Conditions
) -> Observations:
    """Return `observations` with a level for each integer in `given` on an unbinned column."""
    for name, level in (given or {}).items():
        index = binned_schema.name_lookup.find_name(name)
        number = to_number(to_python_scalar(level))
        is_integer = isinstance(number, int | float) and number % 1 == 0
        if index in binned_schema.bins and index not in observations.schema.bins and is_integer:
            schema, codes = add_levels(observations.schema, observations.codes, index, [level])
            observations = replace(observations, schema=schema, codes=codes)
    return observations


def count_distinct_numbers(observations: Observations, variable_index: int) -> int:
    """Return the number of distinct values of a binned variable, or else its number of levels."""
    schema = observations.schema
    if observations.numbers is None or variable_index not in schema.bins:
        return schema.level_counts[variable_index]
    return len(np.unique(observations.numbers[:, schema.numeric_indices.index(variable_index)]))
