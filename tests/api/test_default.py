"""The default model through the public API, on a small table and in high dimensions."""

import numpy as np
import pandas as pd
import pytest
from synthetic import sample_latent_classes

import catsmooth as cs

LEVEL_COUNTS = {
    "hierarchical log-linear": [2, 3, 4, 5],
    "autoregressive": [2, 3, 4, 5, 2, 3, 4, 3, 3],
}


def sample_frame(model_kind, row_count=60, seed=0):
    codes, _ = sample_latent_classes(row_count, LEVEL_COUNTS[model_kind], seed)
    return pd.DataFrame(codes, columns=[f"v{i}" for i in range(codes.shape[1])])


def get_levels(model_kind):
    return {f"v{i}": list(range(size)) for i, size in enumerate(LEVEL_COUNTS[model_kind])}


@pytest.mark.parametrize("model_kind", LEVEL_COUNTS)
@pytest.mark.parametrize("row_count", [60, 300])
def test_table_size_selects_model(model_kind, row_count):
    assert (
        f"The {model_kind} model is used"
        in cs.fit(sample_frame(model_kind, row_count)).model.notes[0]
    )


@pytest.mark.parametrize("model_kind", LEVEL_COUNTS)
def test_weights_missing_values_and_structural_zeros_combine(model_kind):
    data = sample_frame(model_kind).astype(object)
    data = data[~((data.v0 == 1) & (data.v2 == 3))]
    data.iloc[::9, 3] = None
    weights = np.random.default_rng(0).uniform(0.2, 5, len(data))
    options = {
        "levels": get_levels(model_kind),
        "ordered": ["v3"],
        "impossible": [{"v0": 1, "v2": 3}],
    }
    estimate = cs.fit(data, weights=weights, **options)
    table = estimate.table().to_numpy()
    assert table.sum() == pytest.approx(1, abs=1e-12)
    assert np.exp(estimate.logpmf(estimate.table().to_pandas())).sum() == pytest.approx(1, abs=1e-9)
    assert not table[1, :, 3].any()
    assert (table[0] > 0).all()
    assert (table[1, :, :3] > 0).all()
    samples = estimate.sample(3000, random_state=0)
    assert not ((samples.v0 == 1) & (samples.v2 == 3)).any()
    rescaled = cs.fit(data, weights=1000 * weights, **options)
    np.testing.assert_allclose(rescaled.table().to_numpy(), table, rtol=1e-3)
    assert np.isfinite(estimate.criterion_value)
    assert model_kind in estimate.summary()


@pytest.mark.parametrize("model_kind", LEVEL_COUNTS)
def test_result_is_invariant_to_order_and_labels(model_kind):
    data = sample_frame(model_kind, row_count=400)
    train, test = data[:300], data[300:]
    expected = cs.fit(train, levels=get_levels(model_kind)).logpmf(test)

    def relabel(rows):
        return rows[rows.columns[::-1]].map("zyxwv".__getitem__)

    levels = {name: sorted("zyxwv"[: len(codes)]) for name, codes in get_levels(model_kind).items()}
    relabeled_fit = cs.fit(relabel(train).sample(frac=1, random_state=1), levels=levels)
    np.testing.assert_allclose(relabeled_fit.logpmf(relabel(test)), expected, atol=2e-3)


def test_seeded_fit_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr("catsmooth.density.autoregressive.fitting._MIN_THREADED_STEP_SECONDS", 0)
    data = sample_frame("autoregressive")
    one_thread, two_threads, other_seed = (
        cs.fit(data, n_jobs=n_jobs, random_state=seed).logpmf(data)
        for n_jobs, seed in ((1, 0), (2, 0), (1, 1))
    )
    np.testing.assert_array_equal(one_thread, two_threads)
    assert not np.array_equal(one_thread, other_seed)


@pytest.mark.parametrize("column_count", [1, 3, 14])
@pytest.mark.parametrize("values", [[0, 1, 1], [0, 0, 0], [0, 1]])
def test_tiny_sample_gives_every_cell_positive_probability(values, column_count):
    data = np.array([np.roll(values, shift) for shift in range(column_count)]).T
    table = cs.fit(data, levels=[0, 1]).table().probability
    assert table.min() > 0
    assert table.sum() == pytest.approx(1)


def test_default_outscores_classical_kernels_on_sparse_binary_data():
    scores = []
    for seed in range(4):
        rows, _ = sample_latent_classes(540, [2] * 17, seed)
        fits = [
            cs.fit(rows[:40], levels=[0, 1], bandwidth=bandwidth)
            for bandwidth in ("auto", "shared", "each")
        ]
        marginals = (rows[:40].sum(axis=0) + 0.5) / 41
        independent = np.log(np.where(rows[40:], marginals, 1 - marginals)).sum(axis=1).mean()
        scores.append([*(fit.logpmf(rows[40:]).mean() for fit in fits), independent])
    assert np.mean(scores, axis=0).argmax() == 0


def test_structural_zeros_can_link_all_columns():
    rows, _ = sample_latent_classes(50, [2] + [4] * 7)
    rows[rows[:, 0] == 0, 1:] = 0
    impossible = [{0: 0, column: level} for column in range(1, 8) for level in (1, 2, 3)]
    levels = dict.fromkeys(range(1, 8), (0, 1, 2, 3))
    table = cs.fit(rows, levels=levels, impossible=impossible).table().to_numpy()
    assert np.count_nonzero(table[0]) == 1
    assert table[1].all()
    assert table.sum() == pytest.approx(1)


def test_huge_counts_give_observed_frequencies():
    counts = np.random.default_rng(0).integers(1, 10, (3, 4, 5)) * 10**9
    np.testing.assert_allclose(
        cs.fit_table(counts).table().to_numpy(), counts / counts.sum(), rtol=1e-5
    )


@pytest.mark.parametrize("given", [{}, {"v1": 2, "v4": 0}])
def test_samples_match_joint_table(given):
    estimate = cs.fit(
        sample_frame("autoregressive"), ordered=["v3"], levels=get_levels("autoregressive")
    )
    samples = estimate.sample(100_000, given=given, random_state=0).astype(int)
    assert all((samples[name] == level).all() for name, level in given.items())
    proportions = pd.crosstab(samples["v2"], samples["v3"], normalize=True)
    # Sum the full table, because a two-column table would be fitted separately.
    cells = estimate.table(given=given, interval=None).to_pandas()
    expected = cells.groupby(["v2", "v3"], observed=True).probability.sum().unstack()
    np.testing.assert_allclose(proportions, expected, atol=0.005)


def test_simulated_marginals_are_reproducible_and_have_standard_errors():
    rows, _ = sample_latent_classes(80, [2] * 40)
    estimate = cs.fit(rows, kernel="pairwise", bandwidth="each")
    table = estimate.table(0, 1, given={2: 1})
    samples = estimate.sample(20_000, given={2: 1}, random_state=0)
    proportions = np.bincount(2 * samples[:, 0] + samples[:, 1], minlength=4) / len(samples)
    np.testing.assert_allclose(table.probability, proportions, atol=0.015)
    assert 0 < table.simulation_error.max() < 0.01
    assert "standard_error" in table.to_pandas()
    np.testing.assert_array_equal(estimate.table(0, 1, given={2: 1}).probability, table.probability)
    assert not estimate.logpmf(rows[:3], return_error=True)[1].any()


@pytest.mark.parametrize("model_kind", LEVEL_COUNTS)
def test_unseen_level_has_small_positive_probability(model_kind):
    data = sample_frame(model_kind)
    query = data[:1].assign(v1=99)
    estimate = cs.fit(data)
    assert -np.inf < estimate.logpmf(query, unseen="rare")[0] < estimate.logpmf(data[:1])[0]


def test_duplicate_queries_are_scored_once_and_keep_their_order(monkeypatch):
    rows, _ = sample_latent_classes(20, [2] * 30 + [127])
    estimate = cs.fit(rows, levels={30: list(range(127))}, bandwidth=0.2)
    queries = rows.astype(float)
    queries[0, 30], queries[1, 0], queries[2, 1] = 126, np.nan, 7
    order = np.random.default_rng(0).integers(20, size=600)
    expected = estimate.logpmf(queries, unseen="rare")[order]
    density, scored_batches = estimate.model.density, []
    compute_log_probability = density.compute_log_probability

    def record_batch(codes, workers):
        scored_batches.append(codes)
        return compute_log_probability(codes, workers)

    monkeypatch.setattr(density, "compute_log_probability", record_batch)
    np.testing.assert_allclose(estimate.logpmf(queries[order], unseen="rare"), expected)
    # The row with a new level is scored by the model, and the other 19 by its density.
    assert sum(map(len, scored_batches)) == len(np.unique(np.vstack(scored_batches), axis=0)) == 19


def test_held_out_summary_ranks_estimate_above_baselines():
    summary = cs.fit(sample_frame("hierarchical log-linear", row_count=100)).summary(held_out=True)
    assert max(summary.held_out, key=summary.held_out.get) == "this estimate"
    assert all(name in summary for name in ("raw frequencies", "pseudocounts", "independent"))


@pytest.mark.parametrize("bandwidth", ["shared", "each", 0.3, 0])
def test_default_kernel_accepts_bandwidth_options(bandwidth):
    estimate = cs.fit(sample_frame("autoregressive"), kernel="pairwise", bandwidth=bandwidth)
    values = set(estimate.bandwidth.values())
    if bandwidth == "each":
        assert len(values) > 1
    elif bandwidth == "shared":
        assert len(values) == 1
    else:
        assert values == {bandwidth}
    assert estimate.table().probability.sum() == pytest.approx(1)
