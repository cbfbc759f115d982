"""Effect sizes: a kernel correlation, the total variation distance and Cramér's V.

Each is computed from all rows, with their survey weights.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.data.design_effects import compute_kish_sizes
from catsmooth.data.independence_data import IndependenceData, VariableSet
from catsmooth.estimation.hypothesis.features import compute_principal_components

_COMPONENT_COUNT = 32
_MAX_LEVELS = 256


class ColumnDifference(NamedTuple):
    """The difference between two samples in one column.

    Attributes:
        total_variation: `sum |p_1 - p_2| / 2` over the column's levels.
        level: The level whose proportion differs most.
        first_proportion: That level's proportion in the first sample.
        second_proportion: That level's proportion in the second sample.
    """

    total_variation: float
    level: Hashable
    first_proportion: float
    second_proportion: float


def compute_kernel_correlation(rows: IndependenceData) -> float:
    """Return the bias-corrected kernel correlation between the two sides, from 0 to 1.

    Its square is `(|C_ab|^2 - E) / (|C_aa| |C_bb| - E)`, where `C` holds the within-stratum
    covariances of the sides' kernel principal components and `E` is the mean of `|C_ab|^2` over
    permutations. For a large 2 x 2 table it is the phi coefficient.
    """
    first_side = rows.a if rows.given is None else rows.a.append_variables(rows.given)
    a = _compute_centered_components(first_side, rows)
    b = _compute_centered_components(rows.b, rows)
    trace_a = sum_by_index(rows.stratum, np.square(a).sum(axis=1))
    trace_b = sum_by_index(rows.stratum, np.square(b).sum(axis=1))
    null_mean = float(trace_a @ (trace_b / np.maximum(_compute_effective_sizes(rows) - 1, 1e-9)))
    upper_bound = float(np.linalg.norm(a.T @ a) * np.linalg.norm(b.T @ b))
    if upper_bound - null_mean < 1e-6 * upper_bound + 1e-12:
        return 0.0
    squared_correlation = (np.square(a.T @ b).sum() - null_mean) / (upper_bound - null_mean)
    return float(np.sqrt(np.clip(squared_correlation, 0, 1)))


def _compute_centered_components(side: VariableSet, rows: IndependenceData) -> Floats:
    """Return each row's principal components, centered within its stratum.

    Each row is multiplied by the square root of its weighted proportion, so that `X'X` is a
    covariance matrix.
    """
    distinct_side, row_cells = side.deduplicate_rows()
    proportions = rows.weighted_counts / rows.weighted_counts.sum()
    components = compute_principal_components(
        *distinct_side, sum_by_index(row_cells, rows.weighted_counts), _COMPONENT_COUNT
    )
    values = components.T.astype(np.float64)[:, row_cells]
    for component in values:
        means = sum_by_index(rows.stratum, proportions * component) / sum_by_index(
            rows.stratum, proportions
        )
        component -= means[rows.stratum]
    return (values * np.sqrt(proportions)).T


def _compute_effective_sizes(rows: IndependenceData) -> Floats:
    """Return Kish's effective sample size in each stratum."""
    weight_sums = sum_by_index(rows.stratum, rows.weighted_counts)
    squared_weight_sums = sum_by_index(rows.stratum, rows.weighted_counts * rows.weights)
    return compute_kish_sizes(weight_sums, squared_weight_sums)


def compute_column_differences(rows: IndependenceData) -> list[ColumnDifference]:
    """Return the difference in each column of `rows.a` between the two samples in `rows.b`."""
    sample_index = rows.b.codes[:, 0].astype(np.intp)
    row_proportions = (
        rows.weighted_counts / sum_by_index(sample_index, rows.weighted_counts)[sample_index]
    )
    differences = []
    for variable, codes in zip(rows.a.variables, rows.a.codes.T, strict=True):
        level_count = len(variable.levels)
        proportions = sum_by_index(
            sample_index * level_count + codes, row_proportions, 2 * level_count
        )
        first, second = proportions.reshape(2, level_count)
        changes = second - first
        # Ties, which always occur in a binary column, go to the level whose proportion increased.
        code = np.lexsort((changes, np.abs(changes).round(12)))[-1]
        total_variation = float(np.abs(changes).sum() / 2)
        differences.append(
            ColumnDifference(
                total_variation, variable.levels[code], float(first[code]), float(second[code])
            )
        )
    return differences


def compute_cramers_v(rows: IndependenceData) -> Floats:
    """Return the bias-corrected Cramér's V for each column of `rows.a` and each of `rows.b`.

    For an `R` x `C` table of proportions `O` with margins `r` and `c`,

        V^2 = (phi^2 - b) / (min(R, C) - 1 - b),    phi^2 = sum((O - E)^2 / (r c)).

    `E` is the table under independence within strata. The bias is `b = (R - 1)(C - 1) / n`, where
    `n` is the effective sample size minus the number of strata.
    """
    proportions = rows.weighted_counts / rows.weighted_counts.sum()
    stratum_proportions = sum_by_index(rows.stratum, proportions)
    degrees_of_freedom = (_compute_effective_sizes(rows) - 1).sum()
    b_columns = [_merge_rare_levels(codes, proportions) for codes in rows.b.codes.T]
    squared_v = np.zeros((len(rows.a.variables), len(b_columns)))
    for i, codes in enumerate(rows.a.codes.T):
        a_codes = _merge_rare_levels(codes, proportions)
        a_margins = _cross_tabulate(rows.stratum, a_codes, proportions)
        for j, b_codes in enumerate(b_columns):
            b_margins = _cross_tabulate(rows.stratum, b_codes, proportions)
            expected = a_margins.T @ (b_margins / stratum_proportions[:, None])
            residuals = _cross_tabulate(a_codes, b_codes, proportions) - expected
            margin_products = np.outer(a_margins.sum(axis=0), b_margins.sum(axis=0))
            phi_squared = (residuals**2 / margin_products).sum()
            min_degrees, max_degrees = sorted(size - 1 for size in residuals.shape)
            bias = min_degrees * max_degrees / max(degrees_of_freedom, 1)
            if min_degrees > bias:
                squared_v[i, j] = (phi_squared - bias) / (min_degrees - bias)
    return np.sqrt(squared_v.clip(0, 1))


def _merge_rare_levels(codes: Ints, proportions: Floats) -> Ints:
    """Return `codes` renumbered by descending frequency, and merged beyond `_MAX_LEVELS`."""
    rank = np.argsort(-sum_by_index(codes, proportions), kind="stable").argsort()
    return np.minimum(rank, _MAX_LEVELS - 1)[codes]


def _cross_tabulate(row_codes: Ints, column_codes: Ints, proportions: Floats) -> Floats:
    """Return the two-way table of the summed `proportions`."""
    row_count, column_count = int(row_codes.max()) + 1, int(column_codes.max()) + 1
    return sum_by_index(
        row_codes * column_count + column_codes, proportions, row_count * column_count
    ).reshape(row_count, column_count)
