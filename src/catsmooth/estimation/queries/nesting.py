"""Detection of nested variables, such as counties within states.

A child variable is nested in a parent if each of its levels occurs with only one parent level. If
the two were independent, that pattern would have the log probability

    sum_c (n_c - 1) log p(parent of c),

where `n_c` is the count of child level `c` and `p` is the parent's marginal distribution. The
variables count as nested only if that probability is very small.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.data.labels import LabelIndex
from catsmooth.data.schema import Schema, Variable
from catsmooth.estimation.queries.selection import CodeColumns

# Variables are nested only if the log probability under independence is below this.
_MAX_LOG_PROBABILITY = -12.0


def find_nested_variables(
    schema: Schema, variables: Sequence[int], tables: Sequence[tuple[CodeColumns, Floats]]
) -> dict[tuple[int, int], Ints]:
    """Return, for each nested pair `(child, parent)`, each child level's parent level or -1.

    The child must have more levels than the parent. Missing values are ignored. If the child has a
    label covariate with the parent's name, it supplies the parents of unobserved levels.

    Args:
        tables: Pairs of rows and their counts: the sample, and any tables of population totals.
    """
    parents = {}
    for child, parent in itertools.permutations(variables, 2):
        child_variable, parent_variable = schema.variables[child], schema.variables[parent]
        columns = [
            (codes[child], codes[parent], counts)
            for codes, counts in tables
            if child in codes and parent in codes
        ]
        if (
            not columns
            or not 1 < parent_variable.known_level_count < child_variable.known_level_count
        ):
            continue
        child_codes, parent_codes, counts = map(np.concatenate, zip(*columns, strict=True))
        parent_levels = _infer_parent_levels(
            child_variable, parent_variable, child_codes, parent_codes, counts
        )
        if parent_levels is not None:
            parents[child, parent] = parent_levels
    return parents


def _infer_parent_levels(
    child: Variable, parent: Variable, child_codes: Ints, parent_codes: Ints, counts: Floats
) -> Ints | None:
    """Return each child level's parent level or -1, or None if `child` is not nested."""
    known_child_mask = child_codes < child.known_level_count
    known_mask = known_child_mask & (parent_codes < parent.known_level_count)
    known_children, known_parents = child_codes[known_mask], parent_codes[known_mask]
    parent_levels = np.full(len(child.levels), -1)
    parent_levels[known_children] = known_parents
    if not known_mask.any() or (parent_levels[known_children] != known_parents).any():
        return None
    child_counts = sum_by_index(known_children, counts[known_mask], len(parent_levels))
    observed_mask = child_counts > 0
    parent_counts = sum_by_index(parent_levels[observed_mask], child_counts[observed_mask])
    log_proportions = np.log(parent_counts[parent_levels[observed_mask]] / parent_counts.sum())
    log_probability = np.maximum(child_counts[observed_mask] - 1, 0) @ log_proportions
    if not log_probability < _MAX_LOG_PROBABILITY:
        return None
    parent_levels = np.where(
        parent_levels < 0, _find_declared_parents(child, parent), parent_levels
    )
    # A child level that occurs with a missing parent is crossed with every parent level.
    parent_levels[child_codes[known_child_mask & ~known_mask]] = -1
    return parent_levels


def _find_declared_parents(child: Variable, parent: Variable) -> Ints:
    """Return each child level's parent level according to the child's label covariates, or -1."""
    covariates = child.side_information.label_covariates if child.side_information else ()
    index = LabelIndex([covariate.name for covariate in covariates]).find_name(parent.name)
    if index is None:
        return np.full(len(child.levels), -1)
    covariate = covariates[index]
    parent_codes = [
        None if label is None else parent.level_lookup.find_label(label)
        for label in covariate.labels
    ]
    return np.array([*(-1 if code is None else code for code in parent_codes), -1])[covariate.codes]
