"""Freedman and Lane's adjustment for numeric covariates in a conditional permutation test.

Rows in a stratum agree only approximately in a numeric covariate `z`, so some confounding remains.
The second side's scores `s` are therefore replaced by the residuals `s - E[s | z]` of a smooth
regression, and those are permuted within strata. The remaining bias is the product of two small
errors: the regression's, and the first side's trend within a stratum.
"""

import numpy as np
lazy from scipy.special import ndtri

from catsmooth.arrays import Floats, Ints, split_range, sum_by_index
from catsmooth.data.distinct import group_by_keys
from catsmooth.data.independence_data import IndependenceData

_MAX_CENTERS = 128
_RIDGE_PENALTY = 0.1
_BATCH_ROWS = 4096


def regress_out_covariates(
    scores: Floats, second_cells: Ints, rows: IndependenceData
) -> tuple[Floats, Ints]:
    """Return the residual scores of each distinct `(covariates, second cell)`, and a row index.

    The index gives each row's position among those distinct combinations. The regression is a
    weighted ridge regression on the covariates' normal scores and on Gaussian radial basis
    functions of them.
    """
    assert rows.covariates is not None
    representative_rows, point_indices = group_by_keys(*rows.covariates.T, second_cells)
    points = ndtri(rows.covariates[representative_rows])
    weights = sum_by_index(point_indices, rows.weighted_counts)
    residuals = scores[second_cells[representative_rows]]
    batches = split_range(len(points), _BATCH_ROWS)
    centers = _select_centers(points)
    basis_size = 1 + points.shape[1] + len(centers)
    gram = np.zeros((basis_size, basis_size))
    cross_products = np.zeros((basis_size, scores.shape[1]))
    for batch in batches:
        basis = _evaluate_basis(points[batch], centers)
        gram += (basis.T * weights[batch]) @ basis
        cross_products += (basis.T * weights[batch]) @ residuals[batch]
    penalty = _RIDGE_PENALTY + 1e-10 * weights.sum()
    coefficients = np.linalg.solve(gram + penalty * np.eye(basis_size), cross_products)
    for batch in batches:
        residuals[batch] -= _evaluate_basis(points[batch], centers) @ coefficients
    return residuals, point_indices


def _select_centers(points: Floats) -> Floats:
    """Return a seeded random sample of at most `_MAX_CENTERS` distinct points."""
    distinct_points = np.unique(points, axis=0)
    return distinct_points[
        np.random.default_rng(0).permutation(len(distinct_points))[:_MAX_CENTERS]
    ]


def _evaluate_basis(points: Floats, centers: Floats) -> Floats:
    """Return the design matrix: an intercept, the points, and one radial function per center."""
    squared_distances = np.square(points).sum(axis=1)[:, None] + np.square(centers).sum(axis=1)
    squared_distances -= 2 * points @ centers.T
    return np.column_stack(
        [np.ones(len(points)), points, np.exp(-squared_distances / points.shape[1])]
    )
