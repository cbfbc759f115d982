"""Queries on the Aitchison-Aitken and pseudo-Bayes densities, against the oracle."""

import numpy as np
import oracle
import pytest
from cases import SPACES, Sample, assert_density_equals

from catsmooth.compute.workers import Workers
from catsmooth.density.kernel.aitchison_aitken.density import ProductDensity
from catsmooth.density.kernel.pseudo_bayes.kernel import PseudoBayes


@pytest.mark.parametrize("bandwidth_kind", ["each", "shared", "zero"])
@pytest.mark.parametrize("kind", SPACES)
def test_product_density_matches_oracle(kind, bandwidth_kind):
    sample = Sample(SPACES[kind], weighted=True)
    bandwidth = np.linspace(0.1, 0.7, len(sample.space.sizes))
    if bandwidth_kind == "shared":
        bandwidth[:] = 0.3
    if bandwidth_kind == "zero":
        bandwidth[[0, 2]] = 0
    table = sample.compute_estimate(oracle.build_kernel_matrix(sample.space, bandwidth))
    density = ProductDensity(
        sample.space, sample.codes, sample.weighted_counts, bandwidth, max_table_cells=0
    )
    assert_density_equals(density.tabulated, table, Workers())
    assert_density_equals(density, table, Workers())


@pytest.mark.parametrize("kind", ["ordinal", "structural-zeros"])
def test_pseudo_bayes_density_matches_oracle(kind):
    sample = Sample(SPACES[kind], weighted=True)
    bandwidth = np.full(len(sample.space.sizes), 0.3)
    density = PseudoBayes().build_density(
        sample.space, sample.codes, sample.weighted_counts, bandwidth
    )
    table = sample.compute_estimate(oracle.build_pseudo_bayes_matrix(sample.space, 0.3))
    assert_density_equals(density, table, Workers())
