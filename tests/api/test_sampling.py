"""Synthetic rows: disclosure risk, seeding, size limits, and numeric values within bins."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from synthetic import sample_latent_classes

import catsmooth as cs
from catsmooth.density.synthetic.donor_tree import MIN_LEAF_SIZE, DonorForest, find_best_split
from catsmooth.density.synthetic.numbers import _MAX_DONORS, NumberSampler
from catsmooth.io.encoding.training import read_observations


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("changed_values", [0, 2], ids=["duplicates", "near duplicates"])
def test_singleton_rows_are_reproduced_no_more_than_held_out_rows(changed_values, rng):
    population = sample_latent_classes(2000, [5] * 20, concentration=3)[0]
    train, held_out, duplicates = population[:1000], population[1000:1900], population[:100].copy()
    duplicates[:, :changed_values] = rng.integers(5, size=(100, changed_values))
    estimate = cs.fit(np.vstack([train, duplicates]))
    ensemble = estimate.model.ensemble
    assert ensemble.empirical_weight + ensemble.kernel_weight > 0.05
    samples = estimate.sample(2000, random_state=0)
    for max_differences in (0, 2, 5):
        reproduced, expected = (
            np.sum((20 * cdist(rows, samples, "hamming")).min(axis=1) <= max_differences + 0.5)
            for rows in (train[100:], held_out)
        )
        assert reproduced - expected <= 2 * np.sqrt(reproduced + expected)


def test_samples_are_reproducible_only_with_a_seed():
    estimate = cs.fit(sample_latent_classes(200, [3, 4, 5])[0])
    assert not np.array_equal(estimate.sample(100), estimate.sample(100))
    assert np.array_equal(*(estimate.sample(100, random_state=3) for _ in range(2)))


def test_excessive_sample_size_or_level_count_raises_an_error():
    with pytest.raises(cs.CatsmoothError, match="n=1,000,000,000 exceeds the limit"):
        cs.fit({"x": [0, 1, 1]}).sample(10**9)
    for levels in (range(10**10), {"x": range(10**10)}):
        with pytest.raises(cs.CatsmoothError, match="more levels than the limit"):
            cs.fit({"x": [0, 1, 1]}, levels=levels)


def test_numeric_association_is_preserved_within_bins(rng):
    minutes = rng.normal(180, 50, 1500).round(1)
    data = pd.DataFrame({"minutes": minutes, "charge": (0.17 * minutes).round(2)})
    samples = cs.fit(data).sample(3000, random_state=0)
    assert (samples.charge - 0.17 * samples.minutes).abs().median() < 0.05  # A bin is about 2 wide.


def test_number_determined_by_a_label_keeps_its_value(rng):
    prices, shop = rng.uniform(0, 100, 40).round(2), rng.integers(40, size=2000)
    data = pd.DataFrame({"shop": [f"s{code}" for code in shop], "price": prices[shop]})
    samples = cs.fit(data, bins={"price": 5}).sample(2000, random_state=0)
    assert np.mean(samples.price == prices[samples.shop.str[1:].astype(int)]) > 0.9


def test_singleton_numbers_are_not_reproduced_and_weights_apply(rng):
    income = np.where(rng.random(800) < 0.1, np.nan, rng.lognormal(size=800))
    weights = np.where(income > 1, 4, 1)
    estimate = cs.fit({"income": income}, weights=weights, bins={"income": [0.5, 3]})
    samples = estimate.sample(20_000, random_state=0)["income"]
    assert not np.isin(samples, income).any()
    for event in (np.isnan, lambda values: values > 1):
        assert event(samples).mean() == pytest.approx(
            np.average(event(income), 0, weights), abs=0.02
        )


def test_donor_subsample_preserves_a_high_count_row(rng):
    row_count = 10 * _MAX_DONORS
    values = np.append(rng.normal(size=row_count), 0.25)
    counts = np.append(np.ones(row_count), row_count // 4)
    samples = cs.fit({"x": values}, counts=counts, bins={"x": [0]}).sample(20_000, random_state=0)
    assert np.mean(samples["x"] == 0.25) == pytest.approx(0.2, abs=0.03)


def test_best_split_equals_exhaustive_search(rng):
    features = rng.integers(8, size=(60, 4)).astype(np.float32)
    target, counts = features[:, 2] + rng.normal(size=60), rng.integers(1, 4, 60).astype(float)

    def compute_squared_error(split):
        is_right = features[:, split[0]] > split[1]
        sides = [target[side].repeat(counts[side].astype(int)) for side in (is_right, ~is_right)]
        return sum(len(x) * x.var() if len(x) >= MIN_LEAF_SIZE else np.inf for x in sides)

    splits = [(feature, value + 0.5) for feature in range(4) for value in range(7)]
    assert find_best_split(features, target, counts) == min(splits, key=compute_squared_error)
    assert find_best_split(features, rng.normal(size=60), np.ones(60)) is None


def test_donors_come_from_the_query_leaf_in_proportion_to_their_weights(rng):
    features, weights = np.arange(20, dtype=np.float32)[:, None], np.arange(1.0, 21)
    roots = [np.arange(20), np.arange(0)]
    forest = DonorForest.fit(roots, features, 1.0 * (features[:, 0] >= 10), np.ones(20), weights)
    donors = forest.draw_donors(np.zeros(20_000, int), np.full((20_000, 1), 3.0), rng)
    assert np.bincount(donors) / 20_000 == pytest.approx(weights[:10] / 55, abs=0.01)
    assert forest.draw_donors(np.array([1]), features[:1], rng).tolist() == [-1]


def test_linear_combination_of_many_columns_is_preserved_within_bins(rng):
    """Axis-aligned splits alone cannot represent a sum of eight columns."""
    summands = rng.normal(size=(600, 8))
    data = np.column_stack([summands, summands.sum(axis=1)])
    single_bins = dict.fromkeys(range(9), 1)
    sampler = NumberSampler(read_observations(data, bins=single_bins, keep_numbers=True))
    columns = sampler.draw_numbers(np.zeros((2000, 9), int), {}, rng)
    *sampled_summands, sampled_total = columns.values()
    assert np.corrcoef(sum(sampled_summands), sampled_total)[0, 1] > 0.97
