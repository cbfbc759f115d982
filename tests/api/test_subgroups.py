"""Tables by subgroup, their intervals, and the means and contrasts derived from them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from synthetic import sample_latent_classes

import catsmooth as cs
from catsmooth.data.design_effects import compute_effective_degrees_of_freedom
from catsmooth.estimation.uncertainty.intervals import compute_log_odds_ratio

NAMES = ["region", "age", "sex", "vote"]
SIZES = [5, 4, 2, 3]


def simulate_survey(row_count=400, extra_column_count=0, seed=0):
    codes, _ = sample_latent_classes(
        row_count, SIZES + [3] * extra_column_count, seed, concentration=3
    )
    return pd.DataFrame(codes, columns=NAMES + [f"q{index}" for index in range(extra_column_count)])


@pytest.fixture(scope="module", params=["low_dimensional", "high_dimensional", "kernel"])
def estimate(request):
    bandwidth = "each" if request.param == "kernel" else "auto"
    weights = np.random.default_rng(0).uniform(0.5, 3, 400)
    data = simulate_survey(extra_column_count=8 * (request.param == "high_dimensional"))
    return cs.fit(data, weights=weights, bandwidth=bandwidth)


def test_subgroup_rows_equal_conditional_table(estimate):
    table = estimate.table("vote", by=["region", "sex"], given={"age": [1, 3]})
    frame = table.to_pandas()
    assert list(frame)[:9] == [
        *("region", "sex", "vote", "count", "probability", "lower", "upper"),
        *("raw", "effective_size"),
    ]
    expected = estimate.table("vote", given={"region": 2, "sex": 1, "age": [1, 3]})
    subgroup = frame[(frame.region == 2) & (frame.sex == 1)]
    np.testing.assert_allclose(subgroup.probability, expected.probability)
    np.testing.assert_allclose(subgroup.upper, expected.upper)
    assert subgroup.effective_size.tolist() == pytest.approx(expected.effective_size.tolist())


def test_kernel_subgroup_table_is_conditional_of_joint_table():
    estimate = cs.fit(simulate_survey(), weights=np.linspace(0.5, 3, 400), bandwidth="each")
    table = estimate.table("vote", by=["region", "sex"], given={"age": [1, 3]})
    joint = estimate.table(*NAMES).to_numpy()[:, [1, 3]].sum(axis=1)
    np.testing.assert_allclose(table.to_numpy(), joint / joint.sum(axis=2, keepdims=True))


def test_direct_proportions_equal_weighted_crosstab():
    data = simulate_survey().assign(w=np.random.default_rng(0).uniform(0.5, 3, 400))
    expected = pd.crosstab(data.age, data.vote, data.w, aggfunc="sum", normalize="index")
    table = cs.fit(data, weights="w").table("vote", by="age")
    np.testing.assert_allclose(table.raw, expected.to_numpy().ravel())
    assert table.count.tolist() == pd.crosstab(data.age, data.vote).to_numpy().ravel().tolist()


def test_dropping_missing_outcomes_renormalizes_table():
    data = simulate_survey().astype(object)
    data.loc[::5, "vote"], data.loc[::7, "age"] = None, None
    estimate = cs.fit(data)
    with_missing = estimate.table("vote", by="sex", missing="level")
    without_missing = estimate.table("vote", by="sex", missing="drop")
    assert without_missing.observations == 320
    assert without_missing.levels["vote"] == [0, 1, 2]
    known_probabilities = with_missing.to_numpy()[:, :3]
    expected = known_probabilities / known_probabilities.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(without_missing.to_numpy(), expected)


def test_score_and_normal_intervals_follow_their_formulas():
    estimate = cs.fit_table([3, 17], bandwidth=0)
    table, wilson = estimate.table(), stats.binomtest(3, 20).proportion_ci(0.95, "wilson")
    assert table.interval == "score"
    assert (table.lower[0], table.upper[0]) == pytest.approx(wilson)
    normal = estimate.table(interval="normal", confidence=0.8)
    assert normal.upper[0] == pytest.approx(0.15 + 1.2815516 * (0.15 * 0.85 / 20) ** 0.5)
    for run_query in (table.draws, lambda: estimate.table(interval="model")):
        with pytest.raises(cs.CatsmoothError, match="default estimate"):
            run_query()


@pytest.mark.parametrize(("a", "b"), [(2, 300), (5, 5), (40, 3), (1, 20)])
def test_paulson_interval_matches_beta_quantiles(a, b):
    z = stats.norm.ppf([0.025, 0.975])
    log_odds_ratios = compute_log_odds_ratio(1 / a + 1 / b, a / (a + b), 1, z)
    bounds = stats.logistic.cdf(np.log(a / b) + log_odds_ratios)
    np.testing.assert_allclose(stats.beta.cdf(bounds, a, b), [0.025, 0.975], atol=0.012)


def test_model_interval_matches_score_interval_in_large_samples():
    counts = np.random.default_rng(0).integers(2000, 30_000, (3, 4, 2))
    estimate = cs.fit_table(counts)
    model, score = (estimate.table(2, by=0, interval=kind) for kind in ("model", "score"))
    np.testing.assert_allclose(model.upper - model.lower, score.upper - score.lower, rtol=0.08)


def test_rare_event_with_many_cases_has_interval_near_score_interval():
    rng = np.random.default_rng(0)
    events = rng.binomial(20_000, 0.003 * rng.lognormal(0, 0.2, (5, 4, 3)))
    estimate = cs.fit_table(np.stack([20_000 - events, events], axis=-1))
    model, score = (estimate.table(by=[0, 1, 2], interval=kind) for kind in ("model", "score"))
    assert ((model.upper - model.lower) / (score.upper - score.lower)).max() < 1.6


def compute_coverage(result, truth):
    return np.mean((result.lower <= truth.ravel()) & (truth.ravel() <= result.upper))


def test_intervals_cover_and_are_narrower_than_wilson_intervals():
    rng, metrics = np.random.default_rng(0), []
    for _ in range(20):
        effects = sum(rng.normal(0, 0.4, shape) for shape in ((6, 1, 1), (4, 1), (2,)))
        rate = stats.logistic.cdf(effects + rng.normal(0, 0.15, (6, 4, 2)))
        truth = np.stack([1 - rate, rate], axis=-1)
        estimate = cs.fit_table(rng.multinomial(400, truth.ravel() / 48).reshape(truth.shape))
        table, score = (estimate.table(by=[0, 1, 2], interval=kind) for kind in ("auto", "score"))
        first, second = rate.mean(axis=1).T
        odds = first / (1 - first) / second * (1 - second)
        contrasts = {"difference": first - second, "ratio": first / second, "odds-ratio": odds}
        width_ratio = (table.upper - table.lower).sum() / (score.upper - score.lower).sum()
        coverage = [
            compute_coverage(table, truth),
            compute_coverage(estimate.mean(3, by=1), rate.mean(axis=(0, 2))),
        ]
        for measure, true_contrast in contrasts.items():
            contrast = estimate.contrast({3: 1}, between={2: [0, 1]}, by=0, measure=measure)
            coverage.append(compute_coverage(contrast, true_contrast))
        metrics.append([width_ratio, *coverage])
    width_ratio, *coverage = np.mean(metrics, axis=0)
    assert width_ratio < 0.7
    assert min(coverage) > 0.9
    assert coverage[0] < 0.99


def test_draws_agree_with_the_table():
    table = cs.fit(simulate_survey()).table("vote", by=["region", "age"])
    draws = table.draws(3000)
    np.testing.assert_allclose(draws.reshape(3000, -1, 3).sum(axis=2), 1)
    np.testing.assert_allclose(draws.mean(axis=0), table.probability, atol=0.02)
    bounds = np.quantile(draws, [0.025, 0.975], axis=0)
    np.testing.assert_allclose(bounds, [table.lower, table.upper], atol=0.04)
    assert np.array_equal(table.draws(5), table.draws(5))
    assert not np.array_equal(table.draws(5), table.draws(5, random_state=1))


@pytest.mark.parametrize("design", ["clusters", "replicates"])
def test_intervals_cover_under_cluster_sampling(design):
    rng, metrics = np.random.default_rng(0), []
    for _ in range(25):
        cluster = np.repeat(np.arange(30), 30)
        vote = rng.random(900) < rng.beta(2, 2, 30)[cluster]
        data = {"vote": vote, "sex": rng.integers(2, size=900), "cluster": cluster}
        options = {"clusters": "cluster"}
        if design == "replicates":
            data |= {f"r{index}": (cluster != index) * 30 / 29 for index in range(30)}
            options = {"replicates": (list(data)[3:], 29 / 30)}
        table = cs.fit(data, ["vote", "sex"], **options).table("vote", by="sex")
        width_ratio = (table.upper - table.lower) / (2 * 2.045 * table.raw_error)
        metrics.append([compute_coverage(table, np.full(4, 0.5)), width_ratio.mean()])
    coverage, width_ratio = np.mean(metrics, axis=0)
    assert coverage > 0.85
    assert 0.8 < width_ratio < 1.15


def test_means_and_contrasts_agree_with_table(estimate):
    table = estimate.table("vote", by=["age", "sex"])
    proportions, direct = table.to_numpy(), table.raw.reshape(table.shape)
    mean = estimate.mean("vote", by=["age", "sex"], scores={0: 0, 1: 10, 2: 5})
    expected_means = (np.array([proportions, direct]) @ [0, 10, 5]).reshape(2, -1)
    np.testing.assert_allclose([mean.estimate, mean.raw], expected_means)
    for measure, transform in [
        ("difference", np.exp),
        ("ratio", lambda p: p),
        ("odds-ratio", lambda p: p / (1 - p)),
    ]:
        result = estimate.contrast(
            {"vote": [0, 2]}, between={"sex": [1, 0]}, by="age", measure=measure
        )
        risks = transform(1 - np.array([proportions, direct])[..., 1])
        expected = risks[..., 1] / risks[..., 0]
        expected = np.log(expected) if measure == "difference" else expected
        np.testing.assert_allclose([result.estimate, result.raw], expected)
        assert ((result.lower < result.estimate) & (result.estimate < result.upper)).all()
    names = ["age", "estimate", "lower", "upper", "raw", "count", "standard_error"]
    assert list(result.to_polars().columns) == names
    assert len(estimate.mean("vote").to_pandas()) == 1
    assert "Mean of vote" in repr(mean)


def test_numeric_mean_has_classical_standard_error():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"group": rng.integers(2, size=4000), "pay": rng.lognormal(0, 0.8, 4000)})
    mean = cs.fit(data).mean("pay")
    assert mean.estimate[0] == pytest.approx(data.pay.mean(), rel=0.01)
    assert mean.upper[0] - mean.lower[0] == pytest.approx(2 * 1.96 * data.pay.sem(), rel=0.15)


CENSUS = pd.DataFrame(
    {"region": np.repeat(range(5), 4), "age": np.tile(range(4), 5), "people": np.arange(20) + 5}
)


def test_poststratification_reweights_each_stratum(estimate):
    national = estimate.poststratify(CENSUS, counts="people")
    proportions = CENSUS.people / CENSUS.people.sum()
    cell_table = estimate.table("vote", by=["region", "age"])
    expected = proportions @ cell_table.to_numpy().reshape(20, 3)
    np.testing.assert_allclose(national.table("vote").probability, expected)
    np.testing.assert_allclose(national.pmf(CENSUS), proportions, rtol=1e-6)
    np.testing.assert_allclose(national.table("region", "age").probability, proportions)


def test_poststratified_samples_follow_population_totals(estimate):
    # Each nonempty stratum is sampled separately, so only four are used.
    is_populated = CENSUS.region.isin([0, 4]) & CENSUS.age.isin([0, 3])
    census = CENSUS.assign(people=CENSUS.people * is_populated)
    samples = estimate.poststratify(census, counts="people").sample(4000, random_state=0)
    actual = np.bincount(4 * samples.region.astype(int) + samples.age.astype(int)) / 4000
    np.testing.assert_allclose(actual, census.people / census.people.sum(), atol=0.03)


def test_poststratification_propagates_uncertainty():
    rng, metrics = np.random.default_rng(0), []
    rate, population = np.linspace(0.05, 0.95, 6), np.array([5, 1, 1, 1, 1, 3])
    for _ in range(40):
        sizes = rng.multinomial(400, [0.1, 0.2, 0.3, 0.2, 0.1, 0.1])
        events = rng.binomial(sizes, rate)
        estimate = cs.fit_table(np.c_[sizes - events, events])
        national = estimate.poststratify({0: dict(enumerate(population))})
        mean = national.mean(1)
        assert mean.raw[0] == pytest.approx(population @ (events / sizes) / 12)
        standard_error = (mean.upper - mean.lower)[0] / 3.92
        is_covered = compute_coverage(mean, population @ rate / 12)
        metrics.append([mean.estimate[0], standard_error, is_covered])
    estimates, errors, coverage = np.array(metrics).T
    assert coverage.mean() > 0.85
    assert errors.mean() == pytest.approx(estimates.std(), rel=0.35)
    strata = national.table(0)
    np.testing.assert_allclose([strata.lower, strata.upper], [population / 12] * 2, atol=1e-6)


def test_raking_matches_margins_and_preserves_odds_ratios():
    estimate = cs.fit(simulate_survey())
    margins = [CENSUS.groupby(name, as_index=False).people.sum() for name in ("region", "age")]
    raked = estimate.poststratify(margins)
    for margin in margins:
        table = raked.table(margin.columns[0])
        expected = [margin.people / margin.people.sum()] * 2
        np.testing.assert_allclose([table.probability, table.upper], expected, atol=1e-5)
    raked_table, original_table = raked.table("region", "age"), estimate.table("region", "age")
    log_ratio = np.log(raked_table.to_numpy() / original_table.to_numpy())
    np.testing.assert_allclose(np.diff(np.diff(log_ratio, axis=0)), 0, atol=1e-9)


@pytest.mark.parametrize(
    ("census", "message"),
    [
        ({"region": [0, 9], "people": [1, 2]}, "has 9 in column 'region'"),
        ({"region": [0, None], "people": [1, 2]}, "has None in column 'region'"),
        ({"regoin": [0, 1], "people": [1, 2]}, "regoin"),
        ({"region": [0, 1], "people": [1, -2]}, "negative"),
        ({"region": [0, 1], "people": [0, 0]}, "nobody"),
        ({"region": dict.fromkeys(range(5), 20), "sex": {0: 60, 1: 70}}, "totals are 100, 130"),
        ([CENSUS, {"region": {0: 290, 1: 0, 2: 0, 3: 0, 4: 0}}], "no table has them all"),
        ([], "empty"),
    ],
)
def test_invalid_population_totals_raise_error(census, message):
    with pytest.raises(cs.CatsmoothError, match=message):
        cs.fit(simulate_survey(60)).poststratify(census)


@pytest.mark.parametrize(
    ("run_query", "message"),
    [
        (lambda estimate: estimate.table("a", by="a"), "twice"),
        (lambda estimate: estimate.table("a", given={"b": []}), "No level"),
        (lambda estimate: estimate.mean("a"), "no mean"),
        (lambda estimate: estimate.mean("a", scores={"x": 1}), "each level"),
        (
            lambda estimate: estimate.contrast({"a": "x"}, between={"b": ["u", "u"]}),
            "two different",
        ),
        (lambda estimate: estimate.contrast({}, between={"b": ["u", "v"]}), "Name the event"),
        (
            lambda estimate: estimate.contrast(
                {"a": "x"}, between={"b": ["u", "v"]}, measure="risk"
            ),
            "odds-ratio",
        ),
        (lambda estimate: estimate.surprises(level=2), "between 0 and 1"),
    ],
)
def test_invalid_query_raises_error(run_query, message):
    with pytest.raises(cs.CatsmoothError, match=message):
        run_query(cs.fit({"a": list("xyxy"), "b": list("uuvv")}))


def test_results_are_equal_after_saving_and_pickling(estimate, tmp_path):
    def collect_results(fitted):
        table = pickle.loads(pickle.dumps(fitted.table("vote", by="sex")))
        return [*table.upper, *table.raw, *fitted.mean("age").lower, *fitted.surprises().pvalue]

    for fitted in (estimate, estimate.poststratify(CENSUS)):
        fitted.save(tmp_path / "model")
        loaded = cs.load(tmp_path / "model")
        np.testing.assert_allclose(collect_results(loaded), collect_results(fitted))


@pytest.mark.parametrize("extra_column_count", [0, 2, 12])
def test_surprises_detects_injected_outlier_and_none_without_it(extra_column_count):
    rng = np.random.default_rng(extra_column_count)
    data = pd.DataFrame(rng.integers(2, size=(6000, extra_column_count))).add_prefix("q")
    data["drug"], data["event"] = list("abcdefghijklmnopqrst") * 300, rng.random(6000) < 0.01
    assert not len(cs.fit(data).surprises())
    data.loc[data.index[2:400:20], "event"] = True
    estimate = cs.fit(data)
    result = estimate.surprises()
    assert result.cells == ["drug=c, event=True"]
    assert "drug=c" not in estimate.summary()
    row = result.to_pandas().iloc[0]
    assert row.observed == data.event[data.drug == "c"].sum()
    assert row.drug == "c"
    assert 2 < row.expected < 5
    assert row.pvalue < 0.001


def test_surprises_controls_family_wise_error_rate():
    rng = np.random.default_rng(0)
    has_outlier = [len(cs.fit_table(rng.poisson(12, (5, 4, 3))).surprises()) > 0 for _ in range(60)]
    assert np.mean(has_outlier) <= 0.07


def test_intervals_cover_when_values_are_missing_at_random():
    rng, coverages = np.random.default_rng(0), []
    for _ in range(25):
        group = rng.integers(2, size=500)
        vote = (rng.random(500) < 0.25 + 0.5 * group).astype(object)
        vote[rng.random(500) < 0.3 + 0.4 * group] = None
        estimate = cs.fit({"group": group, "vote": vote}, missing="unknown")
        table = estimate.table("vote", by="group")
        coverages.append(compute_coverage(table, np.array([0.75, 0.25, 0.25, 0.75])))
    assert table.interval == "model"
    assert table.observations < 300
    assert np.mean(coverages) > 0.88


def test_cluster_composition_does_not_inflate_contrast_interval():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(30), 200)
    region = np.where(rng.random(6000) < 0.9, cluster % 4, rng.integers(4, size=6000))
    sex = rng.integers(2, size=6000)
    data = {"region": region, "sex": sex, "ill": rng.random(6000) < 0.1 + 0.04 * sex, "c": cluster}
    risk = cs.fit(data, clusters="c").contrast({"ill": True}, between={"sex": [1, 0]})
    assert risk.lower[0] > 0
    assert risk.estimate[0] > 0.85 * risk.raw[0]


@pytest.mark.parametrize(
    ("measure", "link", "standard_error"),
    [
        ("difference", lambda x: x, (0.3 * 0.7 / 1e4 + 0.1 * 0.9 / 1e4) ** 0.5),
        ("ratio", np.log, (0.7 / 3000 + 0.9 / 1000) ** 0.5),
        ("odds-ratio", np.log, (1 / 3000 + 1 / 7000 + 1 / 1000 + 1 / 9000) ** 0.5),
    ],
)
def test_large_sample_contrast_has_wald_interval_width(measure, link, standard_error):
    estimate = cs.fit_table([[9000, 1000], [7000, 3000]])
    result = estimate.contrast({1: 1}, between={0: [1, 0]}, measure=measure)
    width = link(result.upper[0]) - link(result.lower[0])
    assert width == pytest.approx(3.92 * standard_error, rel=0.1)


def test_empty_subgroup_interval_spans_between_subgroup_variation():
    events = np.array([100, 200, 300, 400, 500, 600, 700, 800])
    table = cs.fit_table([*np.c_[1000 - events, events], [0, 0]]).table(1, by=0)
    assert table.lower[-1] < 0.15
    assert table.upper[-1] > 0.75


def test_outlier_pvalue_has_bonferroni_correction():
    counts = np.array([[1940, 60]] + [[1990, 10]] * 40)
    unpadded = cs.fit_table(counts).surprises()
    # With a constant third column, its pair with the others is examined as well.
    padded = cs.fit_table(counts[..., None]).surprises()
    assert unpadded.examined == 82
    assert padded.examined == 82 + 82 + 41 + 2
    assert sorted(padded.pvalue / unpadded.pvalue[0] * 41) == pytest.approx([82, 125])


def test_unobserved_level_interval_spans_between_level_variation():
    rng = np.random.default_rng(0)
    rate = stats.logistic.cdf(rng.normal(0, 1, (20, 1)) + np.zeros(6))
    events = rng.binomial(200, rate)
    counts = np.stack([200 - events, events], axis=-1)
    counts[0] = 0
    table = cs.fit_table(counts).table(2, given={0: 0})
    assert table.lower[1] < 0.2
    assert table.upper[1] > 0.8


def test_interval_covers_in_subgroup_with_low_response_rate():
    rng, coverage = np.random.default_rng(0), []
    for _ in range(60):
        group = rng.choice(list("abcd"), 2000)
        vote = rng.random(2000) < np.where(group == "a", 0.6, 0.4)
        vote = np.where(rng.random(2000) < np.where(group == "a", 0.1, 0.95), vote, None)
        estimate = cs.fit({"group": group, "vote": vote}, missing="unknown")
        table = estimate.table({"vote": True}, by="group")
        coverage.append(table.lower[0] <= 0.6 <= table.upper[0])
    assert np.mean(coverage) >= 0.9


def test_unequal_cluster_sizes_reduce_degrees_of_freedom():
    def compute_degrees(sizes):
        cluster = np.repeat(np.arange(len(sizes)), sizes)
        estimate = cs.fit({"y": np.arange(len(cluster)) % 2}, clusters=cluster)
        return compute_effective_degrees_of_freedom(estimate.observations)

    assert compute_degrees([10] * 40) == pytest.approx(39)
    assert compute_degrees([100] * 2 + [10] * 38) == pytest.approx(39 * 580**2 / (40 * 23_800))


def test_unobserved_rare_outcome_has_lower_bound_zero():
    table = cs.fit_table([[200, 0], [190, 10], [150, 50], [0, 0]]).table(1, by=0)
    assert (table.lower[1], table.upper[0]) == (0, 1)
    assert table.probability[1] > 0
    assert (table.lower[2:6] > 0).all()
    common = cs.fit_table([[10, 10]] * 20 + [[2, 0]]).table(1, by=0)
    assert common.lower[-1] > 0.1
