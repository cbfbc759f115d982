"""Random assignment of groups of identical observations to cross-validation folds."""

import numpy as np
import pytest
from scipy import stats

from catsmooth.data.observation_groups import ObservationGroups


def test_large_groups_are_split_binomially():
    """An even split has no variance, which would make validation scores optimistic."""
    group_count, group_size, fold_count = 2000, 50, 5
    groups = ObservationGroups(
        row=np.arange(group_count),
        weight=np.ones(group_count),
        count=np.full(group_count, float(group_size)),
    )
    fold_counts = groups.assign_folds(fold_count, np.random.default_rng(0))
    np.testing.assert_array_equal(fold_counts.sum(axis=0), groups.count)
    expected_variance = stats.binom(group_size, 1 / fold_count).var()
    assert fold_counts.var() == pytest.approx(expected_variance, rel=0.1)
