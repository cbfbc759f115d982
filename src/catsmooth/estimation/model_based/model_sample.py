"""The input of a query's multilevel models: the sample, with a kernel for each variable.

The model's linear predictor has a Gaussian prior whose covariance is a sum of products of level
kernels,

    K(x, y) = sum_B tau_B prod_{v in B} k_v(x_v, y_v),

over sets `B` of variables. This module builds each `k_v`, and maps the levels of the data to *model
levels*, which may pool or exclude some of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, sum_by_index
from catsmooth.data.distinct import deduplicate_rows, find_row_indices
from catsmooth.data.observations import Observations
from catsmooth.density.level_kernels import (
    build_level_kernel,
    get_kernel_sort_key,
    pool_kernel_levels,
)
from catsmooth.estimation.queries.selection import CodeColumns, Selection, split_code_columns
from catsmooth.multilevel.kernels import LevelKernel


class ModelVariable(NamedTuple):
    """A variable as the model uses it.

    Attributes:
        kernel: The prior covariance between the model levels.
        level_map: The model level of each level of the variable, or -1 if it is excluded.
    """

    kernel: LevelKernel
    level_map: Ints

    @property
    def representative_levels(self) -> Ints:
        """The first level of the variable in each model level."""
        model_levels, first_levels = np.unique(self.level_map, return_index=True)
        return first_levels[model_levels >= 0]


class CellCovariate(NamedTuple):
    """A covariate of the cells of several variables, binned into the levels of `kernel`.

    Attributes:
        cells: The codes of the cells, with one column for each of `variables`.
        levels: The kernel's level for each row of `cells`, followed by the level for any other
            cell.
    """

    kernel: LevelKernel
    variables: tuple[int, ...]
    cells: Ints
    levels: Ints


@dataclass(frozen=True, eq=False)
class ModelSample:
    """The observations, and the variables that a query's models may use.

    Attributes:
        variables: The model's variables, by their index in the schema.
        infer_order: Whether numbers, dates and ranges are ordinal without a declared order.
    """

    observations: Observations
    variables: dict[int, ModelVariable] = field(default_factory=dict)
    cell_covariate: CellCovariate | None = None
    infer_order: bool = True

    @property
    def row_codes(self) -> CodeColumns:
        """The codes of the distinct rows, by variable index."""
        return split_code_columns(self.observations.codes)

    def add_variable(
        self, variable_index: int, level_map: Ints | None = None, *, keep_missing: bool = False
    ) -> ModelSample:
        """Return the sample with this variable added. By default, no levels are pooled.

        Args:
            keep_missing: Keep the missing level as a model level, even under `missing="unknown"`.
        """
        observations = self.observations
        variable = observations.schema.variables[variable_index]
        if level_map is None:
            level_map = np.arange(len(variable.levels))
        if observations.is_missing_at_random and variable.has_missing and not keep_missing:
            level_map = np.append(level_map[:-1], -1)
        counts = sum_by_index(
            observations.codes[:, variable_index], observations.counts, len(variable.levels)
        )
        kernel = build_level_kernel(variable, counts, infer_order=self.infer_order)
        return self.replace_variable(
            variable_index, ModelVariable(pool_kernel_levels(kernel, level_map), level_map)
        )

    def replace_variable(self, variable_index: int, variable: ModelVariable) -> ModelSample:
        """Return the sample with `variable` at `variable_index`."""
        return replace(self, variables=self.variables | {variable_index: variable})

    def add_covariates(self, variable_index: int, covariates: dict[str, Floats]) -> ModelSample:
        """Return the sample with these covariates, which have a value for each model level."""
        kernel, level_map = self.variables[variable_index]
        kernel = replace(kernel, covariates={**kernel.covariates, **covariates})
        return self.replace_variable(variable_index, ModelVariable(kernel, level_map))

    def sort_variables(self, variables: Sequence[int]) -> list[int]:
        """Return `variables` in a canonical order that does not depend on the column order."""
        return sorted(variables, key=lambda v: get_kernel_sort_key(self.variables[v].kernel))

    def get_kernels(
        self, variables: Sequence[int], *, with_covariate: bool = False
    ) -> list[LevelKernel]:
        """Return the kernels of `variables`, optionally followed by the cell covariate's."""
        kernels = [self.variables[variable].kernel for variable in variables]
        if with_covariate and self.cell_covariate:
            kernels.append(self.cell_covariate.kernel)
        return kernels

    def encode_rows(
        self,
        variables: Sequence[int],
        codes: CodeColumns,
        row_count: int,
        *,
        with_covariate: bool = False,
    ) -> Ints:
        """Return the rows' model levels or -1, with one column for each of `get_kernels`."""
        columns = [self.variables[variable].level_map[codes[variable]] for variable in variables]
        if with_covariate and (covariate := self.cell_covariate):
            cells = np.column_stack([codes[variable] for variable in covariate.variables])
            columns.append(covariate.levels[find_row_indices(covariate.cells, cells)])
        return np.array(columns, np.int32).reshape(len(columns), row_count).T

    def group_rows(self, variables: Sequence[int], included_mask: Bools) -> tuple[Ints, Ints]:
        """Return the distinct subgroups of the included rows, and each row's subgroup or -1."""
        codes = self.encode_rows(variables, self.row_codes, len(included_mask), with_covariate=True)
        included_mask = included_mask & (codes >= 0).all(axis=1)
        row_subgroups = np.where(included_mask, 0, -1)
        if not codes.shape[1] or not included_mask.any():  # There is at most one subgroup.
            return codes[: int(included_mask.any())], row_subgroups
        sizes = [kernel.level_count for kernel in self.get_kernels(variables, with_covariate=True)]
        subgroups, row_subgroups[included_mask] = deduplicate_rows(codes[included_mask], sizes)
        return subgroups.astype(np.int32), row_subgroups

    def decode_rows(self, variables: Sequence[int], model_codes: Ints) -> dict[int, Ints]:
        """Return representative codes of `variables` for rows of model levels.

        A final column of `model_codes` for the cell covariate is ignored.
        """
        return {
            variable: self.variables[variable].representative_levels[column]
            for variable, column in zip(variables, model_codes.T, strict=False)
        }


def build_model_sample(
    observations: Observations,
    selection: Selection,
    census_variables: Sequence[int],
    *,
    infer_order: bool,
) -> ModelSample:
    """Return the sample with the variables of a query and of the population totals.

    Levels that the query pools become one model level. If they had independent effects, each would
    be shrunk separately and their average would be too small. Poststratification needs all the
    levels of its variables, so there the pooled set becomes a covariate instead.
    """
    sample = ModelSample(observations, infer_order=infer_order)
    for index in census_variables:
        sample = sample.add_variable(index)
    for index in [*selection.subgroup_variables, *selection.outcome_variables]:
        classes = selection.get_level_classes(index)
        if index in selection.outcome_variables:
            if index not in census_variables:
                sample = sample.add_variable(index, classes)
        elif index in census_variables:
            sample = _add_pooled_sets(sample, index, selection)
        else:
            sample = sample.add_variable(index, _build_level_map(classes))
    return sample


def _build_level_map(classes: Ints) -> Ints:
    """Return a model level for each class and each excluded level, in order of first appearance.

    Levels that the query excludes, whose class is -1, still inform the model.
    """
    keys = np.where(classes >= 0, classes, len(classes) + np.arange(len(classes)))
    _, first_levels, key_indices = np.unique(keys, return_index=True, return_inverse=True)
    ranks = np.argsort(np.argsort(first_levels))
    return ranks[key_indices]


def _add_pooled_sets(sample: ModelSample, variable_index: int, selection: Selection) -> ModelSample:
    """Return the sample with an indicator covariate for each set of levels that is pooled."""
    level_map = sample.variables[variable_index].level_map
    indicators = {}
    for axis_index, axis in enumerate(selection.groups + selection.conditions):
        if axis.variable != variable_index or not (axis.is_crossed or axis.size == 1):
            continue
        levels_per_position = np.bincount(axis.lookup + 1)[1:]
        for position in np.flatnonzero(levels_per_position > 1).tolist():
            name = f"set {axis_index + 1}.{position + 1} of the question"
            indicators[name] = (axis.lookup == position)[level_map >= 0] * 1.0
    return sample.add_covariates(variable_index, indicators)
