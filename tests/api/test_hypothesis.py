"""The two-sample and independence tests, through the public API."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse, stats

import catsmooth as cs

FAST_OPTIONS = {"permutations": 39, "n_jobs": 1}


def compute_rejection_rate(run_test, seed_count, level=0.2):
    """Return the fraction of seeds for which `run_test(rng)` has a p-value of at most `level`."""
    generators = map(np.random.default_rng, range(seed_count))
    return np.mean([run_test(rng).pvalue <= level for rng in generators])


def simulate_waves(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    first, second = (
        {
            "region": rng.choice(list("nsew"), row_count).tolist(),
            "plan": rng.choice(["free", "paid"], row_count, p=[1 - paid, paid]).tolist(),
            "visits": rng.integers(0, 5, row_count).tolist(),
            "spend": rng.normal(shift, 1, row_count).round(3).tolist(),
        }
        for paid, shift in ((0.3, 0), (0.5, 0.5))
    )
    return first, second


def test_differing_columns_are_reported_with_effect_sizes():
    first, second = simulate_waves()
    result = cs.two_sample_test(first, second)
    assert result.pvalue == 0.001
    assert set(result.columns) == {"plan", "spend"}
    plan = result.to_pandas().set_index("column").loc["plan"]
    proportions = [wave["plan"].count("paid") / 400 for wave in (first, second)]
    assert plan["level"] == "paid"
    assert [plan["first"], plan["second"]] == pytest.approx(proportions)
    assert plan["effect_size"] == pytest.approx(proportions[1] - proportions[0])
    assert result.to_polars().columns == list(result.to_pandas())
    assert "400 against 400" in repr(result)
    assert "region" in repr(result)


def test_result_is_independent_of_input_format(tmp_path):
    first, second = (pd.DataFrame(wave) for wave in simulate_waves(60))
    expected = cs.two_sample_test(first, second, **FAST_OPTIONS)
    second.to_csv(tmp_path / "second.csv", index=False)
    aggregated = second.value_counts().reset_index()
    for variant, options in [
        (pl.from_pandas(second)[:, ::-1], {}),
        (pa.table(second[::-1].reset_index(drop=True)), {}),
        (tmp_path / "second.csv", {}),
        (second.to_numpy(), {}),
        (aggregated, {"counts": (None, "count")}),
        (second, {"weights": (None, np.full(60, 7.0))}),
    ]:
        result = cs.two_sample_test(first, variant, **options, **FAST_OPTIONS)
        pd.testing.assert_frame_equal(result.to_pandas(), expected.to_pandas())
        assert result.effect_size == pytest.approx(expected.effect_size)


def test_result_is_independent_of_worker_count_and_executor():
    rows = np.random.default_rng(0).integers(0, 2, (1200, 12))
    with ThreadPoolExecutor(3) as pool:
        results = [
            cs.two_sample_test(
                sparse.csr_array(rows[:600]), rows[600:], permutations=1999, **options
            )
            for options in ({"n_jobs": 1}, {"n_jobs": 2}, {"executor": pool})
        ]
    assert len({(result.pvalue, *result.details["pvalue"]) for result in results}) == 1
    assert results[0].pvalue > 0.05
    assert not results[0].columns


@pytest.mark.parametrize("table", [[[7, 2], [3, 8]], [[4100, 3900], [3950, 4050]]])
def test_two_by_two_table_has_exact_conditional_pvalue(table):
    table = np.array(table)
    data = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "k": table.ravel()}
    result = cs.independence_test(data, "a", "b", counts="k", permutations=49_999)
    distribution = stats.hypergeom(table.sum(), table[0].sum(), table[:, 0].sum())
    support = np.arange(table[0].sum() + 1)
    deviations = abs(support - distribution.mean())
    exact_pvalue = distribution.pmf(support)[deviations >= deviations[table[0, 0]] - 1e-9].sum()
    assert result.pvalue == pytest.approx(exact_pvalue, rel=0.12)
    phi, null_bias = stats.contingency.association(table), 1 / (table.sum() - 1)
    corrected = pytest.approx(np.sqrt((phi**2 - null_bias) / (1 - null_bias)), rel=1e-4)
    assert result.effect_size == corrected
    assert result.details["effect_size"][0] == corrected


def test_effect_size_is_independent_of_sample_sizes():
    def compute_effect_size(scale):
        first, second = {"x": ["a", "b"]}, {"x": ["a", "b"]}
        counts = np.array([5e4, 5e4]) * scale, np.array([8e4, 2e4])
        return cs.two_sample_test(first, second, counts=counts, **FAST_OPTIONS).effect_size

    balanced, unbalanced = compute_effect_size(1), compute_effect_size(100)
    assert balanced == pytest.approx(unbalanced, rel=1e-3)
    assert [balanced, unbalanced] == pytest.approx([0.3145] * 2, abs=1e-3)


def test_joint_dependence_without_pairwise_dependence_is_detected():
    bits = np.random.default_rng(0).integers(0, 2, (200, 5))
    parity = np.column_stack([bits, bits[:, :3].sum(axis=1) % 2])
    for a, b, given in ([0, 1, 2], 5, None), ([0, 1], [2, 5], None), (0, 5, [1, 2]):
        result = cs.independence_test(parity, a, b, given, permutations=199)
        assert result.pvalue == 0.005
        assert not result.columns
        assert result.effect_size > 0.1
    shuffled = np.random.default_rng(1).permuted(parity, axis=0)
    assert cs.two_sample_test(parity, shuffled, permutations=199).pvalue == 0.005


def test_dependent_pair_is_reported_whichever_side_is_larger():
    rows = pd.DataFrame(np.random.default_rng(1).integers(0, 3, (150, 5)), columns=list("vwxyz"))
    rows["z"] = rows["w"]
    forward = cs.independence_test(rows, list("vwx"), list("yz"), **FAST_OPTIONS)
    assert forward.columns == [("w", "z")]
    backward = cs.independence_test(rows, list("yz"), list("vwx"), **FAST_OPTIONS)
    assert backward.columns == [("z", "w")]


def test_type_one_error_is_nominal_in_sparse_unbalanced_samples():
    def run_test(rng):
        rows = rng.geometric(0.4, (70, 4)).clip(max=6)
        return cs.two_sample_test(rows[:8], rows[8:], random_state=rng, **FAST_OPTIONS)

    assert 0.13 < compute_rejection_rate(run_test, 200) < 0.27


@pytest.mark.parametrize("kind", ["labels", "fractions"])
def test_conditioning_on_confounder_removes_dependence(kind):
    def run_test(rng, given="z", effect=0.0):
        z = rng.normal(size=300) if kind == "fractions" else rng.integers(0, 6, 300)
        a = z + rng.normal(size=300) / 2
        b = z + effect * (a - z) + rng.normal(size=300) / 2
        data = {"a": a, "b": b, "z": z}
        return cs.independence_test(data, "a", "b", given, random_state=rng, **FAST_OPTIONS)

    assert compute_rejection_rate(run_test, 60) < 0.33
    assert compute_rejection_rate(lambda rng: run_test(rng, given=None), 3) == 1
    assert compute_rejection_rate(lambda rng: run_test(rng, effect=0.8), 3) == 1


def test_weights_correct_for_oversampling():
    def run_test(rng, is_weighted=True, proportion=0.2):
        first, second = rng.random(400) < proportion, rng.random(400) < 0.5
        weights = None, np.where(second, 0.2, 0.8) if is_weighted else None
        return cs.two_sample_test(first, second, weights=weights, random_state=rng, **FAST_OPTIONS)

    assert compute_rejection_rate(run_test, 30) < 0.3
    assert compute_rejection_rate(lambda rng: run_test(rng, is_weighted=False), 3) == 1
    assert compute_rejection_rate(lambda rng: run_test(rng, proportion=0.45), 3) == 1
    result = run_test(np.random.default_rng(0))
    assert "sign flips" in repr(result)
    assert not result.exact
    assert result.details["effect_size"][0] < 0.08


def test_clustered_samples_are_compared_by_weighted_proportions():
    first = {"x": [1, 0, 0, 0] * 300, "w": [9, 1, 1, 1] * 300, "c": np.arange(1200) // 4}
    second = {"x": [1, 1, 1, 0] * 100}
    options = {"weights": ("w", None), "clusters": ("c", None)}
    assert cs.two_sample_test(first, second, **options, **FAST_OPTIONS).pvalue > 0.2


def test_clustered_survey_against_census_needs_enough_clusters():
    survey, census = {"x": [0, 1] * 100, "c": np.arange(200) // 4}, {"x": [0, 1], "k": [2e8, 2e7]}
    options = {"counts": (None, "k"), "clusters": ("c", None), **FAST_OPTIONS}
    assert cs.two_sample_test(survey, census, **options).pvalue == 0.025
    with pytest.raises(cs.CatsmoothError, match="first sample has 5 clusters"):
        cs.two_sample_test(survey | {"c": np.arange(200) // 40}, census, **options)


def test_declared_clusters_control_type_one_error():
    def run_test(rng, clusters="household", effect=0):
        household = np.repeat(np.arange(60), 10)
        a, b = rng.integers(0, 2, (2, 60))[:, household]
        data = {"a": a, "b": a if effect else b, "household": household}
        return cs.independence_test(
            data, "a", "b", clusters=clusters, random_state=rng, **FAST_OPTIONS
        )

    assert compute_rejection_rate(run_test, 30) < 0.3
    assert compute_rejection_rate(lambda rng: run_test(rng, clusters=None), 30) > 0.3
    assert compute_rejection_rate(lambda rng: run_test(rng, effect=1), 2) == 1


def test_power_is_retained_under_highly_variable_weights():
    rng = np.random.default_rng(0)
    a = rng.random(5000) < 0.3
    b = rng.random(5000) < np.where(a, 0.2, 0.05)
    weights = np.exp(1.5 * rng.normal(size=5000))
    assert cs.independence_test({"a": a, "b": b}, "a", "b", weights=weights).pvalue == 0.001


def test_large_survey_pvalue_matches_design_based_wald_test():
    rng = np.random.default_rng(3)
    household, weights = rng.integers(400, size=4000), rng.gamma(2, size=4000)
    a, b = rng.normal(size=(2, 400))[:, household] + rng.normal(size=(2, 4000)) > 0
    b = np.where(rng.random(4000) < 0.04, a, b)
    x, y = (values - np.average(values, weights=weights) for values in (a, b))
    totals = np.bincount(household, weights * x * y)
    wald_pvalue = stats.chi2.sf(totals.sum() ** 2 / (400 * totals.var(ddof=1)), 1)
    design = {"weights": weights, "clusters": household, "permutations": 9999}
    pvalue = cs.independence_test({"a": a, "b": b}, "a", "b", **design).pvalue
    assert 0.01 < wald_pvalue < 0.5
    assert pvalue == pytest.approx(wald_pvalue, rel=0.15)


def test_rare_level_absent_from_small_sample_is_not_significant():
    """A level with probability 0.05 is absent from a third of all samples of size 20."""
    large_sample, weights = np.arange(2000) < 100, (None, np.tile([1, 2], 1000))
    assert cs.two_sample_test([False] * 20, large_sample, weights=weights).pvalue > 0.2
    assert cs.two_sample_test([False] * 200, large_sample, weights=weights).pvalue < 0.01


def test_type_one_error_is_controlled_in_weighted_strata_of_two():
    def run_test(rng, effect=0):
        a, b = rng.integers(0, 3, (2, 120))
        data = {"a": a, "b": np.where(rng.random(120) < effect, a, b), "pair": np.arange(120) // 2}
        weights = rng.gamma(9, size=120)
        return cs.independence_test(data, "a", "b", "pair", weights=weights, **FAST_OPTIONS)

    assert compute_rejection_rate(run_test, 500) < 0.24
    assert compute_rejection_rate(lambda rng: run_test(rng, effect=0.6), 5) == 1


def test_column_tests_control_family_wise_error_under_clustering():
    def find_significant_columns(seed):
        rng, household = np.random.default_rng(seed), np.arange(600) // 10
        rows = rng.normal(size=(60, 5))[household] + rng.normal(size=(600, 5))
        rows[300:, 0] += 2
        clusters = household[:300], household[300:]
        halves = np.split(rows > 0.5, 2)
        return cs.two_sample_test(*halves, clusters=clusters, permutations=99).columns

    column_lists = [find_significant_columns(seed) for seed in range(40)]
    assert all(0 in columns for columns in column_lists)
    assert sum(len(columns) > 1 for columns in column_lists) <= 5


def test_clusters_with_equal_labels_are_paired_across_samples(tmp_path):
    """Clusters differ widely and all increase slightly, so only a paired test has power."""
    cluster, rank = np.divmod(np.arange(2000), 100)
    first = pd.DataFrame({"x": rank < 4 * cluster + 5, "s": cluster // 2, "c": cluster % 2})
    second = first.assign(x=rank < 4 * cluster + 10)[100:]  # Its cluster codes differ.
    first.to_csv(tmp_path / "first.csv", index=False)
    for data in first, tmp_path / "first.csv":
        result = cs.two_sample_test(data, second, strata="s", clusters="c")
        assert result.pvalue < 0.05
        assert "20 clusters" in result.notes[-1]
    unpaired = cs.two_sample_test(first, second.assign(c=second.c + 2), strata="s", clusters="c")
    assert unpaired.pvalue > 0.2
    assert "39 clusters" in unpaired.notes[-1]


def test_wild_bootstrap_treats_counts_as_separate_observations():
    table = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "w": [1, 2, 2, 4]})
    counts, options = [60, 40, 45, 52], {"weights": "w", "permutations": 9999}
    rows = table.loc[table.index.repeat(counts)]
    aggregated = cs.independence_test(table, "a", "b", counts=counts, **options)
    expanded = cs.independence_test(rows, "a", "b", clusters=np.arange(len(rows)), **options)
    assert aggregated.pvalue == pytest.approx(expanded.pvalue, rel=0.2)


@pytest.mark.parametrize("number_format", ["{:d}", "{:.1f}"])
def test_column_type_is_inferred_from_pooled_samples(number_format, tmp_path):
    rng = np.random.default_rng(0)
    large_scores, small_scores = rng.binomial(200, 0.5, 900), np.arange(95, 105).repeat(6)
    samples = [
        {"score": n, "high": n + rng.normal(0, 3, len(n)) > 100}
        for n in (large_scores, small_scores)
    ]
    samples[1]["high"] = rng.permutation(samples[1]["high"])
    files = [tmp_path / "first.csv", tmp_path / "second.csv"]
    for sample, file in zip(samples, files, strict=True):
        frame = pd.DataFrame(sample | {"score": map(number_format.format, sample["score"])})
        frame.to_csv(file, index=False)
    assert not cs.fit(files[1]).observations.schema.numeric_indices
    expected = cs.two_sample_test(*samples, numeric="score", **FAST_OPTIONS)
    for data in samples, files:
        result = cs.two_sample_test(*data, **FAST_OPTIONS)
        assert result.details["pvalue"].tolist() == expected.details["pvalue"].tolist()
        assert result.effect_size == pytest.approx(expected.effect_size)


def test_rejection_without_significant_pair_is_explained():
    cells, counts = np.indices((2, 2, 2)).reshape(3, -1).T, [30, 10, 10, 30, 10, 30, 30, 10]
    result = cs.independence_test(cells, 1, 2, 0, counts=counts, **FAST_OPTIONS)
    assert result.pvalue == 0.025
    assert not result.columns
    assert "effects that vary with them" in result.headline()
    assert not cs.independence_test(cells, 1, 2, counts=counts, **FAST_OPTIONS).notes


def test_declared_order_adds_power_against_trend():
    levels = list("jihgfedcba")
    first, second = np.repeat(levels, np.arange(10, 20)), np.repeat(levels, np.arange(19, 9, -1))
    ordered = pd.Series(pd.Categorical(first, levels, ordered=True))
    assert cs.two_sample_test(first, second).pvalue > 0.1
    assert cs.two_sample_test(second, ordered).pvalue < 0.01
    assert cs.two_sample_test(first, second, levels=levels, ordered=[0]).pvalue < 0.01


def test_missing_values_are_compared_unless_dropped():
    first, second = ["a", "b"] * 50, ["a", "b", None] * 50
    assert cs.two_sample_test(first, second).details["level"] == [None]
    dropped = cs.two_sample_test(first, second, missing="drop")
    assert dropped.pvalue == 1
    assert dropped.effect_size == 0
    assert dropped.notes == ("Second sample: Dropped 50 rows with missing values.",)


ROWS = {"x": list("abab"), "y": [1, 2, 2, 1], "empty": [None] * 4, "id": list("pqrs")}
TWO_COLUMNS = {"x": ROWS["x"], "y": ROWS["y"]}


@pytest.mark.parametrize(
    ("first", "second", "options", "message"),
    [
        ({"x": [], "y": []}, TWO_COLUMNS, {}, "First sample.*no rows"),
        (TWO_COLUMNS, {"x": ["a"], "z": [1]}, {}, "first has 'y'; only the second has 'z'"),
        (
            TWO_COLUMNS,
            TWO_COLUMNS | {"y": [None] * 4},
            {},
            "Second sample: Column 'y' is missing in every row",
        ),
        (
            TWO_COLUMNS,
            TWO_COLUMNS | {"y": [None] * 4},
            {"missing": "drop"},
            "'y' is missing in every row",
        ),
        (TWO_COLUMNS, TWO_COLUMNS | {"y": list("uvuv")}, {}, "'y' is coded differently"),
        (TWO_COLUMNS, TWO_COLUMNS | {"Freq": [3, 1, 4, 1]}, {}, "counts='Freq'"),
        (TWO_COLUMNS, TWO_COLUMNS, {"clusters": "y"}, "No valid test"),
        (TWO_COLUMNS, TWO_COLUMNS, {"permutations": 5}, "permutations"),
        (TWO_COLUMNS, TWO_COLUMNS, {"permutations": 10**8}, "limit"),
        (TWO_COLUMNS, TWO_COLUMNS, {"counts": np.full(4, 1e9)}, "limit"),
        (TWO_COLUMNS, TWO_COLUMNS, {"missing": "unknown"}, "'drop'"),
    ],
)
def test_invalid_samples_raise_error(first, second, options, message):
    with pytest.raises(cs.CatsmoothError, match=message):
        cs.two_sample_test(first, second, **options)


@pytest.mark.parametrize(
    ("sides", "message"),
    [
        (("x", "x"), "named twice"),
        (("x", []), "at least one"),
        (("x", "z"), "no column 'z'"),
        (("x", "empty"), "'empty' is missing in every row"),
        (("x", "y", "id"), "too little can be compared"),
        (("x", "y", {"id": "p"}), "subgroup"),
    ],
)
def test_invalid_column_sets_raise_error(sides, message):
    with pytest.raises(cs.CatsmoothError, match=message):
        cs.independence_test(ROWS, *sides)


def test_conditional_effect_size_is_computed_within_strata():
    cells = np.indices((2, 2, 2)).reshape(3, -1).T
    counts = np.array([64, 16, 16, 4, 4, 16, 16, 64]) * 10
    marginal = cs.independence_test(cells, 1, 2, counts=counts, **FAST_OPTIONS)
    conditional = cs.independence_test(cells, 1, 2, 0, counts=counts, **FAST_OPTIONS)
    assert marginal.effect_size == pytest.approx(0.36, abs=0.001)
    assert conditional.effect_size == conditional.details["effect_size"][0] == 0


def test_column_pvalues_are_not_below_global_pvalue():
    for seed in range(5):
        rows = np.random.default_rng(seed).integers(0, 3, (60, 6))
        result = cs.two_sample_test(rows[:30], rows[30:], **FAST_OPTIONS)
        assert result.details["pvalue"].min() >= result.pvalue


def test_nearly_equal_weights_keep_the_power_for_a_rare_outcome():
    def run_test(rng, weight_spread, rate=0.2):
        first, second = rng.random(30) < rate, rng.random(570) < 0.04
        weights = tuple(1 + rng.uniform(-weight_spread, weight_spread, n) for n in (30, 570))
        return cs.two_sample_test(first, second, weights=weights, permutations=99, n_jobs=1)

    def compute_power(*arguments):
        return compute_rejection_rate(lambda rng: run_test(rng, *arguments), 60, level=0.05)

    unweighted_power = compute_power(0)
    assert unweighted_power > 0.7
    assert compute_power(0.001) > unweighted_power - 0.05
    assert compute_power(0.5) > unweighted_power - 0.1
    assert compute_power(0.5, 0.04) < 0.12


def test_conditioning_on_two_coarsely_binned_confounders_removes_dependence():
    def run_test(rng, effect=0.0):
        x, y, noise_a, noise_b = rng.normal(size=(4, 500))
        data = {"a": x + y + noise_a, "b": x + y + noise_b + effect * noise_a, "x": x, "y": y}
        return cs.independence_test(
            data, "a", "b", ["x", "y"], bins={"x": 4, "y": 4}, **FAST_OPTIONS
        )

    assert compute_rejection_rate(run_test, 40) < 0.33
    assert compute_rejection_rate(lambda rng: run_test(rng, effect=1), 3) == 1


def test_too_many_numeric_confounders_raise_error_without_suggesting_bins():
    rows = np.random.default_rng(0).normal(size=(300, 8))
    with pytest.raises(cs.CatsmoothError, match="too little can be compared") as error:
        cs.independence_test(rows, 0, 1, list(range(2, 8)))
    assert "bins" not in error.value.options
