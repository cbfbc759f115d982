"""Small-area estimation: side information, rates, standardization and benchmarking."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import catsmooth as cs

AREA_COUNT = 30
NAMES = np.array([f"a{index:02}" for index in range(AREA_COUNT)])
# The areas lie on a line, in an order that their names do not reveal.
POSITION = np.random.default_rng(0).permutation(AREA_COUNT)
SCORE = (POSITION - POSITION.mean()) / POSITION.std()
TRUTH = expit(SCORE)
UNSAMPLED = np.isin(POSITION, [2, 15, 27])
INCOMPLETE = (np.arange(AREA_COUNT) % 6 == 0) & ~UNSAMPLED
COVARIATES = pd.DataFrame(
    {"area": NAMES, "score": SCORE, "region": np.array(list("wce"))[POSITION // 10]}
)
PAIRS = pd.DataFrame({"from": NAMES[POSITION.argsort()][:-1], "to": NAMES[POSITION.argsort()][1:]})
POINTS = pd.DataFrame({"area": NAMES, "longitude": POSITION / 3, "latitude": 50.0})
SIDE_TABLES = {"covariates": COVARIATES, "neighbors": PAIRS, "coordinates": POINTS}
AGE_WEIGHTS = {"old": 1, "young": 3}
EVENT = {"y": True}


def simulate_survey(row_count=600):
    rng = np.random.default_rng(1)
    area = rng.choice(np.flatnonzero(~UNSAMPLED), row_count)
    is_old = rng.random(row_count) < 0.5
    return pd.DataFrame(
        {
            "area": NAMES[area],
            "age": np.where(is_old, "old", "young"),
            "sex": rng.choice(["f", "m"], row_count),
            "y": rng.random(row_count) < TRUTH[area],
            "income": rng.lognormal(3 + 0.3 * SCORE[area] + 0.3 * is_old, 0.4),
        }
    )


def simulate_events():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"area": NAMES.repeat(2), "age": ["old", "young"] * AREA_COUNT})
    data["people"] = rng.integers(200, 2000, len(data))
    rates = 0.005 * np.exp(0.5 * SCORE).repeat(2) * np.tile([3, 1], AREA_COUNT)
    return data.assign(deaths=rng.poisson(rates * data.people))


def simulate_published():
    rng = np.random.default_rng(3)
    errors = rng.uniform(1, 3, AREA_COUNT)
    return pd.DataFrame({"area": NAMES, "rate": rng.normal(20 + 3 * SCORE, errors), "se": errors})


SURVEY, EVENTS, PUBLISHED = simulate_survey(), simulate_events(), simulate_published()
CENSUS = EVENTS[["area", "age", "people"]]


def estimate_rates(data=EVENTS, by="area", **options):
    return cs.estimate_rates(data, events="deaths", exposure="people", by=by, **options)


def smooth_estimates(data=PUBLISHED, by="area", **options):
    return cs.smooth_estimates(data, estimate="rate", standard_error="se", by=by, **options)


def tabulate_areas(data=SURVEY, **side_tables):
    options = {keyword: {"area": table} for keyword, table in side_tables.items()}
    return cs.fit(data, **options).table(EVENT, by="area")


def get_by_area(result, column="estimate"):
    return pd.Series(getattr(result, column), result.levels["area"])[NAMES].to_numpy()


def compute_mean_squared_error(result, truth=TRUTH):
    return np.mean((get_by_area(result) - truth) ** 2)


def assert_has_intervals(result):
    assert np.isfinite([result.lower, result.upper]).all()
    assert ((result.lower < result.estimate) & (result.estimate < result.upper)).all()
    assert result.model.converged


@pytest.fixture(scope="module")
def baseline_error():
    return compute_mean_squared_error(
        cs.fit(SURVEY, levels={"area": list(NAMES)}).table(EVENT, by="area")
    )


@pytest.fixture(scope="module")
def estimate():
    return cs.fit(SURVEY, covariates={"area": COVARIATES})


@pytest.mark.parametrize("keyword", SIDE_TABLES)
def test_side_information_reduces_error_and_predicts_unsampled_areas(keyword, baseline_error):
    table = tabulate_areas(**{keyword: SIDE_TABLES[keyword]})
    assert_has_intervals(table)
    assert compute_mean_squared_error(table) < 0.6 * baseline_error
    assert np.array_equal(np.isnan(get_by_area(table, "raw")), UNSAMPLED)
    assert_allclose(get_by_area(table)[UNSAMPLED], TRUTH[UNSAMPLED], atol=0.15)


@pytest.mark.parametrize(
    "columns",
    [
        {"score": np.exp(4 * SCORE)},
        {"score": np.where(INCOMPLETE, np.nan, SCORE)},
        {"score": SCORE, "constant": 1.0, "empty": np.nan},
        {f"x{k}": np.random.default_rng(k).normal(SCORE) for k in range(AREA_COUNT + 10)},
    ],
    ids=["skewed", "missing", "constant", "more than areas"],
)
def test_irregular_covariates_reduce_error(columns, baseline_error):
    table = tabulate_areas(covariates=pd.DataFrame({"area": NAMES} | columns))
    assert_has_intervals(table)
    assert compute_mean_squared_error(table) < 0.8 * baseline_error


def test_missing_covariate_gives_wider_intervals_than_mean_imputation():
    missing, imputed = (
        tabulate_areas(covariates={"area": NAMES, "score": np.where(INCOMPLETE, value, SCORE)})
        for value in (np.nan, SCORE[~INCOMPLETE].mean())
    )
    errors = [get_by_area(table, "standard_error")[INCOMPLETE] for table in (missing, imputed)]
    assert (errors[0] > 1.1 * errors[1]).all()
    assert compute_mean_squared_error(missing) < compute_mean_squared_error(imputed)


def test_disconnected_graph_with_isolated_area_reduces_error(baseline_error):
    table = tabulate_areas(neighbors=PAIRS.drop([8, 9, 20]))
    assert_has_intervals(table)
    assert compute_mean_squared_error(table) < baseline_error


def test_planar_coordinates_do_not_depend_on_units():
    points = pd.DataFrame({"area": NAMES, "x": POSITION * 1.0, "y": POSITION % 3})
    meters = points.assign(x=1000 * points.x + 5e5, y=1000 * points.y)
    first, second = (tabulate_areas(coordinates=coordinates) for coordinates in (points, meters))
    assert_allclose(first.estimate, second.estimate, atol=1e-3)


def test_area_listed_only_in_census_has_wider_interval():
    table = cs.fit(SURVEY).poststratify(CENSUS).table(EVENT, by="area")
    assert_has_intervals(table)
    errors = get_by_area(table, "standard_error")
    assert errors[UNSAMPLED].min() > errors[~UNSAMPLED].max()


def test_census_column_constant_within_area_is_covariate(baseline_error):
    national = cs.fit(SURVEY).poststratify(CENSUS.merge(COVARIATES), counts="people")
    table = national.table(EVENT, by="area")
    assert table.model.coefficients["area: score"].estimate > 0.3
    assert compute_mean_squared_error(table) < 0.6 * baseline_error
    assert sorted(national.table(EVENT, by="region").levels["region"]) == ["c", "e", "w"]


def test_regions_are_population_weighted_means_of_areas(estimate):
    national = estimate.poststratify(CENSUS)
    regions = national.table(EVENT, by="region")
    population = CENSUS.groupby("area").people.sum().to_numpy()
    areas = get_by_area(national.table(EVENT, by="area"))
    expected = [
        np.average(areas, weights=population * (COVARIATES.region == region))
        for region in regions.levels["region"]
    ]
    assert_allclose(regions.estimate, expected, atol=0.01)


def test_regions_without_census_match_direct_estimates(estimate):
    groups = SURVEY.merge(COVARIATES).groupby("region")
    for result, expected in [
        (estimate.table(EVENT, by="region"), groups.y.mean()),
        (estimate.mean("income", by="region"), groups.income.mean()),
    ]:
        assert_has_intervals(result)
        assert_allclose(result.raw, expected[result.levels["region"]])
        assert_allclose(result.estimate, result.raw, rtol=0.15)


def test_label_covariate_is_accepted_in_given_and_between(estimate):
    means = SURVEY.merge(COVARIATES).groupby("region").y.mean()
    assert_allclose(estimate.table(EVENT, given={"region": "e"}).raw, means["e"])
    contrast = estimate.contrast(EVENT, between={"region": ["e", "w"]})
    assert_allclose(contrast.raw, means["e"] - means["w"])
    assert contrast.lower[0] < contrast.raw[0] < contrast.upper[0]


@pytest.mark.parametrize("is_survey_padded", [True, False])
def test_zero_padded_keys_match_integers(is_survey_padded):
    integers = {name: 1001 + 2 * index for index, name in enumerate(NAMES)}
    padded = {name: f"{key:05}" for name, key in integers.items()}
    survey_keys, table_keys = (padded, integers) if is_survey_padded else (integers, padded)
    fitted = cs.fit(
        SURVEY.assign(area=SURVEY.area.map(survey_keys)),
        covariates={"area": COVARIATES.assign(area=COVARIATES.area.map(table_keys))},
    )
    census = CENSUS.assign(area=CENSUS.area.map(table_keys))
    table = fitted.poststratify(census).table(EVENT, by="area")
    keys = [int(level) for level in table.levels["area"]]
    assert sorted(keys) == list(integers.values())
    assert_allclose(table.estimate[np.argsort(keys)], TRUTH, atol=0.15)


def test_unmatched_key_is_named_in_error():
    with pytest.raises(cs.CatsmoothError, match=SURVEY.area[0]):
        tabulate_areas(covariates=COVARIATES.replace(SURVEY.area[0], "other"))


def test_trend_interpolates_unevenly_spaced_and_missing_years():
    rng = np.random.default_rng(4)
    years = np.array([2000, 2001, 2002, 2004, 2006, 2016, 2018, 2019, 2020])
    year, area = rng.choice(years, 5000), rng.integers(2, size=5000)
    y = rng.random(5000) < expit((year - 2010) / 8 * (2 * area - 1))
    data = {"year": year, "area": NAMES[area], "y": np.where(year == 2006, None, y)}
    table = cs.fit(data).table(EVENT, by=["area", "year"], missing="drop")
    assert table.levels["year"] == years.tolist()
    assert np.isnan(table.raw.reshape(2, -1)[:, 4]).all()
    assert_has_intervals(table)
    assert_allclose(table.estimate, expit(np.outer([-1, 1], years - 2010) / 8).ravel(), atol=0.06)


def test_ratio_with_many_cases_stays_near_direct_estimate():
    rng = np.random.default_rng(5)
    expected = rng.uniform(2, 20, AREA_COUNT)
    cases = rng.poisson(expected * rng.lognormal(0, 0.6, AREA_COUNT))
    expected[0], cases[0] = 8.7, 39
    ratios = estimate_rates({"area": NAMES, "deaths": cases, "people": expected})
    assert 3.7 < ratios.estimate[0] < ratios.raw[0] < ratios.upper[0]


@pytest.mark.parametrize("keyword", SIDE_TABLES)
def test_aggregated_tables_take_side_information(keyword):
    options = {keyword: {"area": SIDE_TABLES[keyword]}}
    rates = estimate_rates(EVENTS[~UNSAMPLED.repeat(2)], standardize="age", **options)
    assert_has_intervals(rates)
    assert np.corrcoef(np.log(get_by_area(rates)), SCORE)[0, 1] > 0.9
    smoothed = smooth_estimates(PUBLISHED[~UNSAMPLED], **options)
    assert_has_intervals(smoothed)
    assert compute_mean_squared_error(smoothed, 20 + 3 * SCORE) < 0.5 * np.mean(PUBLISHED.se**2)


def test_rates_by_region_match_crude_rates():
    rates = estimate_rates(by="region", per=1000, covariates={"area": COVARIATES})
    sums = EVENTS.merge(COVARIATES).groupby("region")[["deaths", "people"]].sum()
    assert_allclose(rates.raw, (1000 * sums.deaths / sums.people)[rates.levels["region"]])
    assert_allclose(rates.estimate, rates.raw, rtol=0.1)


def test_nested_columns_list_existing_pairs():
    by, options = ["region", "area"], {"covariates": {"area": COVARIATES}}
    survey = SURVEY.merge(COVARIATES[by])
    for result in (
        smooth_estimates(PUBLISHED.merge(COVARIATES), by),
        smooth_estimates(PUBLISHED[~UNSAMPLED], by, **options),
        estimate_rates(EVENTS[::2].merge(COVARIATES), by),
        cs.fit(survey, **options).table(EVENT, by=by),
    ):
        pairs = result.to_pandas()[by].to_numpy().tolist()
        assert sorted(pairs) == sorted(COVARIATES[by].to_numpy().tolist())


def test_label_covariate_in_by_does_not_change_published_estimates():
    options = {"covariates": {"area": COVARIATES}}
    labeled = smooth_estimates(by=["region", "area"], **options).to_pandas().set_index("area")
    assert_allclose(labeled.estimate[NAMES], smooth_estimates(**options).estimate, rtol=1e-3)


def test_standardized_rates_predict_absent_cells():
    rates = estimate_rates(EVENTS[EVENTS.index % 4 % 3 == 0], standardize="age")
    assert np.isnan(rates.raw).all()
    assert_allclose(rates.estimate.mean(), estimate_rates().estimate.mean(), rtol=0.3)


def test_fixed_variance_equals_fay_herriot_predictor():
    smoothed = smooth_estimates(covariates={"area": COVARIATES[["area", "score"]]}, variance=2)
    design, precision = np.column_stack([np.ones(AREA_COUNT), SCORE]), 1 / (2 + PUBLISHED.se**2)
    weighted = design.T * precision.to_numpy()
    synthetic = design @ np.linalg.solve(weighted @ design, weighted @ PUBLISHED.rate.to_numpy())
    expected = synthetic + 2 * precision * (PUBLISHED.rate - synthetic)
    assert_allclose(smoothed.estimate, expected, rtol=1e-4)


@pytest.mark.parametrize("standardize", ["age", {"age": AGE_WEIGHTS}])
def test_standardized_rates_are_weighted_means_of_specific_rates(standardize):
    rates = estimate_rates(standardize=standardize, per=1000)
    weights = EVENTS.groupby("age").people.sum() if standardize == "age" else [1, 3]
    direct = (1000 * EVENTS.deaths / EVENTS.people).to_numpy().reshape(-1, 2)
    assert_allclose(rates.raw, np.average(direct, axis=1, weights=weights))
    specific = estimate_rates(by=["area", "age"], per=1000).estimate.reshape(-1, 2)
    assert_allclose(rates.estimate, np.average(specific, axis=1, weights=weights))


@pytest.mark.parametrize("standardize", ["age", {"age": AGE_WEIGHTS}])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_standardized_tables_means_and_contrasts_match_direct_standardization(
    standardize, is_weighted
):
    data = SURVEY.assign(w=np.random.default_rng(6).uniform(1, 3, len(SURVEY)) ** is_weighted)
    fitted = cs.fit(data, list(SURVEY), weights="w" if is_weighted else False)
    weights = data.groupby("age").w.sum() if standardize == "age" else [1, 3]

    def standardize_directly(column):
        weighted = data.assign(total=data[column] * data.w)
        sums = weighted.groupby(["sex", "age"])[["total", "w"]].sum()
        return np.average((sums.total / sums.w).unstack(), axis=1, weights=weights)

    p, income = standardize_directly("y"), standardize_directly("income")
    options, between = {"standardize": standardize}, {"sex": ["f", "m"]}
    for result, expected in [
        (fitted.table(EVENT, by="sex", **options), p),
        (fitted.table("y", by="sex", **options), np.column_stack([1 - p, p]).ravel()),
        (fitted.mean("income", by="sex", **options), income),
        (fitted.contrast(EVENT, between=between, **options), p[0] - p[1]),
        (fitted.contrast(EVENT, between=between, measure="ratio", **options), p[0] / p[1]),
        (fitted.contrast("income", between=between, **options), income[0] - income[1]),
    ]:
        assert_allclose(result.raw, expected)
        assert ((result.lower < expected) & (expected < result.upper)).all()


def test_standardized_areas_with_empty_cells_have_intervals(estimate):
    table = estimate.table(EVENT, by="area", standardize="age")
    assert_has_intervals(table)
    assert np.isnan(get_by_area(table, "raw")[UNSAMPLED]).all()


def test_benchmarked_estimates_and_draws_sum_to_total(estimate):
    national, population = estimate.poststratify(CENSUS), CENSUS.groupby("area").people.sum()
    for result, total, weights in [
        (national.estimate_total(EVENT, by="area"), 35_000, 0 * population + 1),
        (national.table(EVENT, by="area"), 0.55, population / population.sum()),
        (national.mean("income", by="area"), 27, population / population.sum()),
        (estimate_rates(per=1000), 800, population / 1000),
    ]:
        adjusted = result.benchmark(total)
        weights = weights[result.levels["area"]].to_numpy()
        assert_has_intervals(adjusted)
        assert_allclose(adjusted.estimate @ weights, total)
        assert_allclose(adjusted.draws(200) @ weights, total, rtol=0.03)
        assert_allclose(adjusted.raw, result.raw)


def test_benchmark_without_census_gives_overall_value(estimate):
    table = estimate.table(EVENT, by="sex").benchmark(0.55)
    assert_allclose(np.average(table.estimate, weights=SURVEY.groupby("sex").size()), 0.55)


@pytest.mark.parametrize(
    "weights",
    [
        dict(zip(NAMES, POSITION + 1, strict=True)),
        pd.Series(POSITION + 1, NAMES).sort_values(),
        pd.Series(POSITION + 1),
        list(POSITION + 1),
    ],
    ids=["mapping", "labeled series", "positional series", "list"],
)
def test_benchmark_with_explicit_weights_reaches_total(weights):
    assert_allclose(smooth_estimates().benchmark(1e4, weights).estimate @ (POSITION + 1), 1e4)


def test_benchmark_rejects_unreachable_total(estimate):
    with pytest.raises(cs.CatsmoothError, match="cannot be reached"):
        estimate.table(EVENT, by="sex").benchmark(1.5)


def test_only_census_of_counts_adds_finite_population_noise(estimate):
    estimates = [
        estimate.poststratify({"area": NAMES, "people": np.full(AREA_COUNT, size)})
        for size in (1 / AREA_COUNT, 1e8, 40)
    ]
    tables = [national.table(EVENT, by="area") for national in estimates]
    means = [national.mean("income", by="area") for national in estimates]
    for proportions, large, small in tables, means:
        assert_allclose(small.estimate, proportions.estimate, rtol=0.01)
        assert_allclose(large.standard_error, proportions.standard_error, rtol=0.2)
        assert small.standard_error.mean() > 1.1 * proportions.standard_error.mean()


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("deaths", -1, "negative"),
        ("people", -1, "negative"),
        ("people", 0, "events but no exposure"),
        ("people", np.nan, "events but no exposure"),
    ],
)
def test_invalid_events_or_exposure_raise_error(column, value, message):
    data = {"area": ["a", "b"], "deaths": [3, 4], "people": [100, 200]}
    data[column][0] = value
    with pytest.raises(cs.CatsmoothError, match=message):
        estimate_rates(data)


@pytest.mark.parametrize("error", [0, -1, np.nan])
def test_invalid_standard_error_raises_error(error):
    with pytest.raises(cs.CatsmoothError, match="standard_error"):
        smooth_estimates({"area": ["a", "b"], "rate": [1.0, 2.0], "se": [error, 1.0]})


@pytest.mark.parametrize("has_design", [False, True])
def test_results_are_equal_after_save_and_load(has_design, tmp_path):
    rng, row = np.random.default_rng(7), np.arange(len(SURVEY))
    data = SURVEY.assign(w=rng.uniform(50, 150, len(row)), stratum=row % 3, psu=row % 60)
    design = {"weights": "w", "strata": "stratum", "clusters": "psu", "fpc": 0.1}
    options = {keyword: {"area": table} for keyword, table in SIDE_TABLES.items()}
    options |= design if has_design else {"weights": False}
    original = cs.fit(data, ["area", "age", "y", "income"], **options).poststratify(CENSUS)
    original.save(tmp_path / "areas.model")
    loaded = cs.load(tmp_path / "areas.model")
    assert compute_mean_squared_error(original.table(EVENT, by="area")) < 0.005
    for run_query in (
        lambda fitted: fitted.table(EVENT, by="area"),
        lambda fitted: fitted.mean("income", by="region", standardize="age"),
        lambda fitted: fitted.estimate_total(EVENT, by="region"),
        lambda fitted: fitted.quantile("income", by="region"),
    ):
        expected = run_query(original)
        assert_has_intervals(expected)
        pd.testing.assert_frame_equal(run_query(loaded).to_pandas(), expected.to_pandas())
