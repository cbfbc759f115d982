"""The spatial bases against their dense covariance matrices."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from catsmooth.multilevel.smooth_bases import compute_autoregressive_basis, compute_matern_basis


def assert_basis_has_covariance(basis, covariance):
    """Compare with `covariance`, scaled to a mean variance of one."""
    vectors, values = basis
    assert_allclose(
        vectors * values @ vectors.T, covariance / covariance.diagonal().mean(), atol=1e-6
    )


def test_autoregressive_basis_equals_pseudo_inverse_of_laplacian():
    neighbors = np.array([[0, 1], [1, 2], [2, 3], [3, 4], [4, 5], [1, 4], [2, 6]])
    incidence = np.eye(7)[neighbors[:, 0]] - np.eye(7)[neighbors[:, 1]]
    basis = compute_autoregressive_basis(neighbors, 7, max_rank=7)
    assert_basis_has_covariance(basis, np.linalg.pinv(incidence.T @ incidence, 1e-10))


def test_matern_basis_equals_centered_matern_covariance():
    points = np.random.default_rng(0).random((10, 2))
    distances, centering = cdist(points, points) / 0.4, np.eye(10) - 1 / 10
    covariance = centering @ ((1 + distances) * np.exp(-distances)) @ centering
    basis = compute_matern_basis(points, 0.4, max_rank=10, remove_line=False)
    assert_basis_has_covariance(basis, covariance)
