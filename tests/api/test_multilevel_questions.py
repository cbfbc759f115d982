"""Subgroup queries on the default estimate, which fits a multilevel model of the named columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import catsmooth as cs
from catsmooth.api.joint import LazyJointModel

EVENT = {"y": True}
SAMPLE_COUNT = 40


def simulate_poll(row_count=1500):
    rng = np.random.default_rng(0)
    county, age = rng.integers(12, size=row_count), rng.integers(3, size=row_count)
    return pd.DataFrame(
        {
            "state": np.array(list("abc"))[county // 4],
            "county": [f"c{index:02}" for index in county],
            "age": np.array(["young", "middle", "old"])[age],
            "sex": rng.choice(["f", "m"], row_count),
            "y": rng.random(row_count) < expit(0.6 * (age - 1) + 0.4 * (county // 4 - 1)),
            "income": rng.lognormal(3 + 0.2 * age, 0.5),
        }
    )


POLL = simulate_poll()
QUERIES = {
    "table": lambda estimate: estimate.table("y", by=["age", "sex"]),
    "mean": lambda estimate: estimate.mean("income", by=["age", "sex"]),
    "contrast": lambda estimate: estimate.contrast(EVENT, between={"sex": ["f", "m"]}, by="age"),
    "poststratified": lambda estimate: estimate.poststratify({"sex": {"f": 0.7, "m": 0.3}}).table(
        "y", by="age"
    ),
}


@pytest.mark.parametrize("run_query", QUERIES.values(), ids=QUERIES)
def test_other_columns_and_column_order_do_not_change_result(run_query):
    expected = run_query(cs.fit(POLL[["age", "sex", "y", "income"]])).to_pandas()
    for data in POLL, POLL[POLL.columns[::-1]]:
        pd.testing.assert_frame_equal(run_query(cs.fit(data)).to_pandas(), expected, rtol=1e-6)


@pytest.mark.parametrize("run_query", QUERIES.values(), ids=QUERIES)
def test_query_does_not_fit_joint_model(run_query, monkeypatch):
    def reject_fit(*_):
        raise AssertionError("The joint model was requested.")

    monkeypatch.setattr(LazyJointModel, "get_model", reject_fit)
    result = run_query(cs.fit(POLL))
    assert result.interval == "model"
    assert "model interval" in repr(result)


def test_structural_zero_has_no_probability():
    data = POLL[~((POLL.age == "young") & POLL.y)]
    table = cs.fit(data, impossible=[{"age": "young", "y": True}]).table("y", by=["age", "sex"])
    frame = table.to_pandas()
    is_zero = ((frame.age == "young") & (frame.y.astype(bool))).to_numpy()
    assert np.array_equal(table.upper == 0, is_zero)
    assert not table.draws(20)[:, is_zero].any()
    assert_allclose(table.to_numpy().sum(axis=-1), 1)


@pytest.mark.parametrize("by", [["state", "county"], ["county", "sex", "state"]])
@pytest.mark.parametrize("has_census", [False, True])
def test_nested_columns_list_only_existing_pairs(by, has_census):
    estimate, groups = cs.fit(POLL), POLL.groupby(by)
    if has_census:
        estimate = estimate.poststratify((100 * groups.size()).rename("people").reset_index())
    for result, expected in [
        (estimate.table(EVENT, by=by), groups.y.mean()),
        (estimate.mean("income", by=by), groups.income.mean()),
    ]:
        assert len(result) == groups.ngroups
        assert_allclose(result.to_pandas().set_index(by).raw.loc[expected.index], expected)
    assert len(estimate.table("y", by=by).to_pandas()) == 2 * groups.ngroups


def test_model_names_terms_and_variance_components():
    model = cs.fit(POLL).table(EVENT, by=["age", "sex"]).model
    assert model.converged
    assert model.cell_count == 6
    assert {"age", "sex"} <= set(model.terms)
    assert model.variance_components["age"] > model.variance_components["sex"]
    assert "binomial" in repr(model).lower()


@pytest.mark.parametrize("run_query", QUERIES.values(), ids=QUERIES)
def test_draws_are_seeded_and_match_intervals(run_query):
    result = run_query(cs.fit(POLL))
    draws = result.draws(2000)
    assert_allclose(draws.std(axis=0), result.standard_error, rtol=0.15)
    assert_allclose(((result.lower < draws) & (draws < result.upper)).mean(axis=0), 0.95, atol=0.03)
    assert np.array_equal(result.draws(5, random_state=1), result.draws(5, random_state=1))


@pytest.mark.parametrize("form", ["mapping", "frames", "successive"])
def test_direct_estimate_after_raking_equals_iterative_proportional_fitting(form):
    margins = {
        "age": {"young": 5e5, "middle": 3e5, "old": 2e5},
        "state": {"a": 6e5, "b": 3e5, "c": 1e5},
    }
    weights = pd.Series(1.0, POLL.index)
    for name in list(margins) * 30:
        weights *= POLL[name].map(margins[name]) / weights.groupby(POLL[name]).transform("sum")
    frames = [pd.DataFrame(margins[name].items(), columns=[name, "people"]) for name in margins]
    if form == "successive":
        raked = cs.fit(POLL).poststratify(frames[0]).poststratify(frames[1])
    else:
        raked = cs.fit(POLL).poststratify(margins if form == "mapping" else frames)
    for result, column in (raked.table(EVENT), "y"), (raked.mean("income"), "income"):
        assert_allclose(result.raw, np.average(POLL[column], weights=weights), rtol=1e-5)
        assert result.lower[0] < result.raw[0] < result.upper[0]
    states = raked.table("state")
    assert_allclose(states.probability, [0.6, 0.3, 0.1], rtol=1e-5)
    assert_allclose(states.standard_error, 0, atol=1e-3)


def test_direct_estimate_with_unsampled_census_cells_equals_raking():
    data, names = POLL[:90], ["county", "age", "sex"]
    census = POLL.groupby(names).size().rename("people").reset_index()
    census["people"] *= np.where(census.age == "young", 2000, 1000)
    weights = pd.Series(1.0, data.index)
    for name in names * 50:
        totals = census.groupby(name).people.sum()
        weights *= data[name].map(totals) / weights.groupby(data[name]).transform("sum")
    table = cs.fit(data).poststratify(census).table(EVENT)
    assert_allclose(table.raw, np.average(data.y, weights=weights), rtol=1e-4)


def test_contrast_excludes_missing_outcomes_by_default():
    is_missing = (POLL.sex == "f") & (POLL.index % 2 == 0)
    estimate = cs.fit(POLL.assign(y=np.where(is_missing, None, POLL.y)))
    means = POLL[~is_missing].groupby("sex").y.mean()
    contrast = estimate.contrast(EVENT, between={"sex": ["f", "m"]})
    assert_allclose(contrast.raw, means["f"] - means["m"])
    assert_allclose(contrast.estimate, contrast.raw, atol=0.03)
    assert estimate.contrast(EVENT, between={"sex": ["f", "m"]}, missing="level").upper[0] < -0.1


def test_surprises_detects_only_injected_outlier():
    probabilities = expit(np.linspace(-2, -1, 8)[:, None] + np.linspace(0, 0.5, 5))
    events = np.random.default_rng(1).binomial(200, probabilities)

    def find_surprises():
        estimate = cs.fit_table(np.stack([200 - events, events], axis=-1), names=["a", "b", "y"])
        return estimate.surprises("y", by=["a", "b"])

    assert len(find_surprises()) == 0
    events[3, 2] = 120
    assert find_surprises().cells == ["a=3, b=2, y=1"]


def contrast_pooled_states(rng):
    state, names = rng.integers(50, size=2000), np.array([f"s{index}" for index in range(50)])
    data = {"state": names[state], "y": rng.random(2000) < 0.4 + 0.1 * (state % 2)}
    return cs.fit(data).contrast(EVENT, between={"state": [names[1::2], names[::2]]})


def poststratify_oversampled_strata(rng):
    cells = pd.DataFrame({"stratum": [f"s{index}" for index in range(50)]})
    is_oversampled = np.arange(50) % 2
    stratum = rng.choice(50, 2000, p=(1 + 2 * is_oversampled) / 100)
    data = cells.iloc[stratum].assign(y=rng.random(2000) < 0.3 + 0.2 * is_oversampled[stratum])
    return cs.fit(data).poststratify(cells.assign(n=1e6), counts="n").table(EVENT)


def contrast_one_age_group(rng):
    age, sex = np.repeat(range(4), 250), rng.integers(2, size=1000)
    ages = np.array(["18-29", "30-44", "45-64", "65+"])
    data = {"age": ages[age], "sex": sex, "y": rng.random(1000) < 0.4 + 0.2 * sex * (age == 0)}
    return cs.fit(data).contrast(EVENT, between={"sex": [1, 0]}, by="age")


def tabulate_subgroup_with_nonresponse(rng):
    group = rng.choice(list("abcd"), 2000)
    y = rng.random(2000) < np.where(group == "a", 0.6, 0.4)
    is_answered = rng.random(2000) < np.where(group == "a", 0.1, 0.95)
    data = {"group": group, "y": np.where(is_answered, y, None)}
    return cs.fit(data, missing="unknown").table(EVENT, by="group")


def tabulate_subgroup_in_three_clusters(rng):
    cluster = np.repeat(np.arange(60), 25)
    data = {"group": np.where(cluster < 3, "a", "b"), "cluster": cluster}
    data["y"] = rng.random(1500) < rng.beta(2, 3, 60)[cluster]
    return cs.fit(data, clusters="cluster").table(EVENT, by="group", interval="score")


@pytest.mark.parametrize(
    ("simulate", "truth", "min_coverage"),
    [
        (contrast_pooled_states, 0.1, 0.9),
        (poststratify_oversampled_strata, 0.4, 0.9),
        (contrast_one_age_group, 0.2, 0.85),
        (tabulate_subgroup_with_nonresponse, 0.6, 0.9),
        (tabulate_subgroup_in_three_clusters, 0.4, 0.9),
    ],
)
def test_coverage_of_first_subgroup(simulate, truth, min_coverage):
    rng = np.random.default_rng(2027)
    results = (simulate(rng) for _ in range(SAMPLE_COUNT))
    coverage = np.mean([result.lower[0] <= truth <= result.upper[0] for result in results])
    assert coverage >= min_coverage


def test_odds_ratio_in_one_stratum_is_retained():
    rng, ratios = np.random.default_rng(2027), []
    for _ in range(SAMPLE_COUNT):
        logits = np.repeat(rng.normal(-1, 0.3, (8, 1)), 2, axis=1)
        logits[0, 1] += np.log(3)
        events = rng.binomial(200, expit(logits))
        estimate = cs.fit_table(np.stack([200 - events, events], axis=-1))
        contrast = estimate.contrast({2: 1}, between={1: [1, 0]}, by=0, measure="odds-ratio")
        ratios.append(contrast.estimate[0])
    assert np.mean(ratios) > 2.3


@pytest.mark.parametrize("is_skewed", [False, True])
def test_smoothed_means_have_no_more_error_than_direct_means(is_skewed):
    rng, errors = np.random.default_rng(2027), np.zeros(2)
    groups = np.repeat([f"g{index:02}" for index in range(50)], 20)
    for _ in range(15):
        effects = rng.normal(size=50)
        values, truth = rng.normal(effects.repeat(20)), effects
        if is_skewed:
            values, truth = np.exp(values), np.exp(effects + 0.5)
        mean = cs.fit({"g": groups, "y": values}).mean("y", by="g")
        errors += [np.mean((values - truth) ** 2) for values in (mean.estimate, mean.raw)]
    assert errors[0] <= 1.02 * errors[1]


def test_interval_has_design_width_when_outcome_follows_strata():
    rng = np.random.default_rng(2027)
    stratum = rng.integers(10, size=4000)
    data = {"stratum": stratum, "y": rng.random(4000) < np.where(stratum < 5, 0.02, 0.98)}
    table = cs.fit(data, strata="stratum").table(EVENT)
    assert_allclose(table.upper - table.lower, 3.92 * table.raw_error, rtol=0.2)


def test_ranges_and_integers_need_no_declared_order():
    rng, errors = np.random.default_rng(2027), np.zeros(2)
    truth = expit(0.3 * (np.arange(7)[:, None] - 3) - 0.3 * (np.arange(5) - 2))
    ages = np.array([f"{10 * k + 20}-{10 * k + 29}" for k in range(7)])
    for _ in range(5):
        age, rating = rng.integers(7, size=500), rng.integers(5, size=500)
        data = {"age": ages[age], "rating": rating + 1, "y": rng.random(500) < truth[age, rating]}
        for index, ordered in enumerate([None, ["age", "rating"]]):
            table = cs.fit(data, ordered=ordered).table(EVENT, by=["age", "rating"])
            errors[index] += np.mean((table.probability - truth.ravel()) ** 2)
    assert errors[0] <= 1.05 * errors[1]


def test_empty_cells_of_large_skewed_table_have_small_expected_counts():
    rng = np.random.default_rng(0)
    margins = [rng.dirichlet(np.full(size, 0.3)) for size in (12, 8, 6)]
    expected = np.einsum("i,j,k->ijk", *margins) * rng.lognormal(0, 1, (12, 8, 6))
    counts = rng.multinomial(10**8, expected.ravel() / expected.sum()).reshape(expected.shape)
    counts.flat[counts.argmax()] = 0
    table, transposed = (cs.fit_table(values).table().to_numpy() for values in (counts, counts.T))
    assert (table * counts.sum())[counts == 0].max() < 5
    assert_allclose(transposed.T, table, rtol=1e-6)


def simulate_large_table():
    rng = np.random.default_rng(0)
    a, b = rng.integers(150, size=(2, 3000))
    return pd.DataFrame({"a": a, "b": [f"b{code}" for code in b], "y": rng.random(3000) < 0.5})


def test_term_that_exceeds_budget_is_listed_only_as_omitted():
    model = cs.fit(simulate_large_table()).table(EVENT, by=["a", "b"]).model
    assert model.terms == ("a", "b")
    assert model.omitted_terms == ("a x b",)
    assert "Too large" in repr(model)


def test_term_with_fitted_component_is_not_listed_as_omitted():
    """The interaction of the levels is fitted, and that of the covariate exceeds the budget."""
    data = simulate_large_table().assign(a=lambda frame: "a" + frame.a.astype(str))
    covariates = pd.DataFrame({"a": data.a.unique(), "x": np.linspace(0, 1, 150)})
    model = cs.fit(data, covariates={"a": covariates}).table(EVENT, by=["a", "b"]).model
    assert model.terms == ("a", "b", "a x b")
    assert model.omitted_terms == ()
    assert "Too large" not in repr(model)


@pytest.mark.parametrize("clusters", [None, "county"])
def test_effective_size_attribute_equals_column(clusters):
    weights = np.linspace(0.5, 3, len(POLL))
    table = cs.fit(POLL, weights=weights, clusters=clusters).table("age", by="sex")
    assert table.effective_size.shape == (6,)
    assert_allclose(table.effective_size, table.to_pandas()["effective_size"])
