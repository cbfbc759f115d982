"""The joint model for values that are missing at random, `missing="unknown"`."""

import pickle

import numpy as np
import pytest
from synthetic import sample_latent_classes

import catsmooth as cs
from catsmooth.compute.workers import Workers
from catsmooth.density.missing_data.enumeration import Enumeration
from catsmooth.density.missing_data.gibbs import GibbsSampler

COMPLETE_CASES = [(0, 0, 4000), (0, 1, 1000), (1, 0, 100), (1, 1, 400)]


def test_missingness_that_depends_on_observed_column_causes_no_bias():
    """Where `a` is 1, 90% of `b` is missing. The complete cases give P(b = 1) = 0.25, not 0.5."""
    a, b, counts = zip(*COMPLETE_CASES, (1, None, 4500), strict=True)
    estimate = cs.fit({"a": a, "b": b}, counts=counts, missing="unknown")
    assert estimate.levels == {"a": [0, 1], "b": [0, 1]}
    result = estimate.pmf({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]})
    assert result == pytest.approx([0.4, 0.1, 0.1, 0.4], abs=0.008)
    assert "4,500 missing values in 4,500 rows" in estimate.summary()


def test_weights_apply_to_incomplete_rows():
    rows = {"a": [0, 0, 1, 1, 1], "b": [0, 1, 0, 1, None]}
    estimate = cs.fit(rows, counts=[500] * 5, weights=[1, 1, 1, 1, 4], missing="unknown")
    assert estimate.pmf({"a": 1})[0] == pytest.approx(0.75, abs=0.01)


def test_association_is_preserved_in_high_dimensions_without_complete_rows():
    codes = sample_latent_classes(500, [4] * 10)[0].astype(float)
    codes[:, 1] = codes[:, 0]
    rows = np.where(np.random.default_rng(0).random(codes.shape) < 0.3, np.nan, codes)
    rows[np.arange(500), 2 + np.arange(500) % 8] = np.nan
    samples = cs.fit(rows, missing="unknown").sample(2000, random_state=0)
    assert (samples[:, 0] == samples[:, 1]).mean() > 0.95


def test_complete_data_give_default_fit():
    rows = sample_latent_classes(60, [2, 3])[0]
    assert np.array_equal(cs.fit(rows, missing="unknown").pmf(rows), cs.fit(rows).pmf(rows))


@pytest.fixture(scope="module", params=[[2, 3, 3], [4] * 9], ids=["small", "large"])
def rows_and_estimate(request):
    codes = sample_latent_classes(80, request.param)[0]
    rows = np.where(np.random.default_rng(0).random(codes.shape) < 0.15, np.nan, codes)
    rows[0] = np.nan
    return rows, cs.fit(rows, missing="unknown", bandwidth=0.3)


def test_saved_and_pickled_models_give_identical_results(rows_and_estimate, tmp_path):
    rows, estimate = rows_and_estimate
    estimate.save(tmp_path / "model")
    for copy in (cs.load(tmp_path / "model"), pickle.loads(pickle.dumps(estimate))):
        assert np.array_equal(copy.logpmf(rows), estimate.logpmf(rows))
        assert np.array_equal(copy.impute(rows[:9]), estimate.impute(rows[:9]))
        assert copy.summary() == estimate.summary()
    assert "Left out 1 row with no values" in estimate.summary()


def test_allocate_counts_preserves_totals_and_is_unbiased():
    row_indices, weights = np.array([0, 0, 0, 2, 2]), np.array([1.0, 2, 5, 3, 1])
    enumeration = Enumeration(row_indices, np.zeros((5, 1), int), weights)
    rng = np.random.default_rng(0)
    allocations = np.array(
        [enumeration.allocate_counts(np.array([1, 9, 1001]), rng.random(3)) for _ in range(999)]
    )
    assert (allocations[:, :3].sum(axis=1) == 1).all()
    assert (allocations[:, 3:].sum(axis=1) == 1001).all()
    assert allocations.mean(axis=0) == pytest.approx([0.125, 0.25, 0.625, 750.75, 250.25], abs=0.05)


@pytest.mark.parametrize("levels", [None, {"b": ["x", "y"]}])
def test_entirely_missing_column_raises_error(levels):
    with pytest.raises(cs.CatsmoothError, match=r"Column 'b'.* is missing in every row"):
        cs.fit({"a": [0, 1, 0], "b": [None] * 3}, ["a", "b"], levels=levels, missing="unknown")


def test_completion_count_does_not_grow_with_frequency_weights():
    codes = sample_latent_classes(150, [4] * 12)[0]
    rows = np.where(np.random.default_rng(0).random(codes.shape) < 0.2, np.nan, codes)
    estimate = cs.fit(rows, counts=np.full(150, 1000), missing="unknown")
    completed = estimate.model.observations
    assert len(completed.codes) <= 150
    assert completed.sample_size == 150_000


def test_gibbs_sampler_matches_exact_posterior_under_level_factors():
    model = cs.fit(sample_latent_classes(300, [2, 3, 3], concentration=2)[0]).model
    log_factors = np.array([0, 0, 0.8, 0, -0.8, -0.5, 0.5, 0])
    joint = np.exp(model.density.compute_log_table([1, 2], {0: 1}, Workers()).log).reshape(3, 3)
    posterior = joint * np.exp(log_factors[2:5, None] + log_factors[5:])
    posterior /= posterior.sum()

    def build_sampler(codes):
        return GibbsSampler(model, codes, np.full(len(codes), -1), log_factors, Workers())

    queries = np.tile([1, -1, -1], (5000, 1))
    completions = build_sampler(queries).sample_completion(np.random.default_rng(0))
    proportions = np.bincount(completions[:, 1:] @ [3, 1], minlength=9) / len(queries)
    np.testing.assert_allclose(proportions, posterior.ravel(), atol=0.025)
    # With one missing value, the Rao-Blackwellized estimate is exact.
    [marginals] = build_sampler(np.array([[1, 2, -1]])).estimate_marginals()
    np.testing.assert_allclose(marginals[5:], posterior[2] / posterior[2].sum())
