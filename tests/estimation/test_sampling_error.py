"""The survey design, against R's `survey` and against the textbook formula."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import catsmooth as cs
from catsmooth.data.design_covariance import estimate_cell_covariance, estimate_covariance_from_rows
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.estimation.direct.domain_proportions import estimate_domain_proportions
from catsmooth.io.encoding.training import read_observations
from catsmooth.io.model_files.archive import read_model_file, write_model_file
from catsmooth.io.model_files.observations import deserialize_observations, serialize_observations

REFERENCE = Path(__file__).parents[1] / "reference" / "survey"
ROWS = pd.read_csv(REFERENCE / "rows.csv")
EXPECTED = pd.read_csv(REFERENCE / "shares.csv")
REPLICATES = [f"rep{number}" for number in range(1, 13)]
DESIGNS = {
    "weights": {},
    "strata": {"strata": "stratum"},
    "clusters": {"clusters": "psu"},
    "both": {"strata": "stratum", "clusters": "psu"},
    "lonely": {"strata": "lonely", "clusters": "psu"},
    "replicates": {"replicates": (REPLICATES, np.repeat([1 / 2, 2 / 3, 4 / 5], [4, 3, 5]))},
}


def read_survey(data=ROWS, **options):
    return read_observations(
        data, **{"columns": ["group", "answer"], "weights": "weight"} | options
    )


def estimate_proportions(observations):
    group, answer = observations.codes.T.astype(int)
    return estimate_domain_proportions(
        observations, np.where(answer < 3, 3 * group + answer, -1), 3, 3
    )


@pytest.mark.parametrize("name", DESIGNS)
def test_proportions_and_standard_errors_equal_those_of_r(name, tmp_path):
    observations, expected = read_survey(**DESIGNS[name]), EXPECTED[EXPECTED.design == name]
    write_model_file(tmp_path / "rows", serialize_observations(observations))
    reordered = read_survey(ROWS[::-1], columns=["psu", "answer", "group"], **DESIGNS[name])
    variants = [
        observations,
        read_survey(REFERENCE / "rows.csv", **DESIGNS[name]),
        reordered.select_variables([2, 1]),
        deserialize_observations(read_model_file(tmp_path / "rows")),
    ]
    if name != "weights":  # One cluster loses all its rows, and still counts as a PSU.
        variants += [
            observations.select_domain(observations.codes[:, 1] < 3),
            read_survey(missing="drop", **DESIGNS[name]),
        ]
    for variant in variants:
        result = estimate_proportions(variant)
        np.testing.assert_allclose(result.proportion.ravel(), expected.share, rtol=1e-10)
        np.testing.assert_allclose(
            result.standard_error.ravel(), expected.error, rtol=1e-10, atol=1e-15
        )
        assert result.degrees_of_freedom == expected.df.iloc[0]


@pytest.mark.parametrize("is_clustered", [False, True])
def test_centered_totals_give_stratified_cluster_covariance(is_clustered):
    rng = np.random.default_rng(0)
    x, stratum, psu, weight = rng.integers([0, 0, 0, 1], [6, 3, 11, 4], (400, 4)).T
    psu = psu if is_clustered else np.arange(400)
    observations = read_observations(
        x, weights=weight, strata=stratum, clusters=psu if is_clustered else None
    )
    values = rng.normal(size=(6, 4))
    weighted_values = pd.DataFrame(values[x] * (weight / weight.mean())[:, None])
    totals = weighted_values.groupby([stratum, psu]).sum()
    expected = sum(
        len(stratum_totals) * stratum_totals.cov().to_numpy()
        for _, stratum_totals in totals.groupby(level=0)
    )
    matrix, degrees_of_freedom = estimate_covariance_from_rows(observations, values)
    np.testing.assert_allclose((matrix.T @ matrix).toarray(), expected)
    assert degrees_of_freedom == len(totals) - 3 >= matrix.shape[0]


def test_covariance_factor_is_sparse_with_many_clusters_and_cells():
    rng = np.random.default_rng(0)
    observations = read_observations(
        rng.integers(0, 3000, 9000), clusters=np.arange(9000) // 3, numeric=False
    )
    matrix, _ = estimate_cell_covariance(observations, observations.codes[:, 0], 3000)
    assert matrix.nnz < 9000 * np.log2(2 * 3000)


def test_effective_size_of_simple_random_sample_and_of_empty_subgroup():
    observations = read_observations([0, 1, 2], counts=[30, 70, 5])
    result = estimate_domain_proportions(observations, np.array([0, 1, 3]), 3, 2)
    assert result.effective_size[0] == pytest.approx(100 * 104 / 105)
    assert result.standard_error[1].tolist() == [0, 0]
    assert result.effective_size[1].tolist() == [5, 5]
    assert np.isnan(result.proportion[2]).all()
    assert not result.effective_size[2].any()


def test_folds_do_not_split_clusters():
    observations = read_survey(**DESIGNS["both"])
    groups = ObservationGroups.from_observations(observations)
    fold_counts = groups.assign_folds(5, np.random.default_rng(0))
    np.testing.assert_array_equal(fold_counts.sum(axis=0), groups.count)
    fold_clusters = [set(groups.cluster[fold > 0]) for fold in fold_counts]
    assert sum(map(len, fold_clusters)) == 12
    assert min(map(len, fold_clusters)) == 2
    training_rows = observations.merge_rows(groups.count - fold_counts[0])
    assert set(training_rows.design.cluster) == set(range(12)) - fold_clusters[0]


def test_design_columns_are_not_variables_and_single_psu_stratum_is_noted():
    observations = read_observations(ROWS[["lonely", "psu", "answer"]], **DESIGNS["lonely"])
    assert observations.schema.names == ("answer",)
    assert "single cluster ('5')" in observations.notes[0]


def test_jackknife_scale_is_inferred_from_replicate_weights():
    psu = ROWS.psu.to_numpy()
    replicates = (psu[:, None] != np.arange(1, 6)) * 5 / 4 * ROWS.weight.to_numpy()[:, None]
    observations, cluster_sample = read_survey(replicates=replicates), read_survey(clusters="psu")
    assert observations.design.scales == pytest.approx([4 / 5] * 5)
    assert "scale of 0.8" in observations.notes[0]
    first, second = (
        estimate_cell_covariance(sample, sample.codes[:, 0], 3).matrix.toarray()
        for sample in (observations, cluster_sample)
    )
    np.testing.assert_allclose(first.T @ first, second.T @ second)


def test_margin_retains_structural_zeros_of_its_variables():
    impossible = [{0: 0, 2: 1}, {0: 1, 1: 0}]
    observations = read_observations([[0, 0, 0], [1, 1, 1], [1, 1, 0]], impossible=impossible)
    assert observations.select_variables([2, 0]).schema.structural_zeros == (((0, 1), (1, 0)),)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusters": [1] * 96}, "more than one cluster"),
        ({"strata": "stratum", "clusters": "stratum"}, "more than one cluster"),
        ({"clusters": "answer"}, "clusters= has missing values"),
        ({"clusters": ["stratum", "psu"]}, "give the first"),
        ({"strata": "region"}, "no column 'region'"),
        ({"replicates": REPLICATES}, "do not show their scale"),
        ({"replicates": (REPLICATES, -1)}, "positive number"),
        ({"replicates": "rep1"}, "at least two"),
        ({"replicates": (REPLICATES, 1), "weights": ROWS.weight * 100}, "multipliers"),
        ({"replicates": (["rep1", "group"], 1)}, "'group'"),
        ({"weights": [1e18] + [1] * 95}, "the whole sample"),
    ],
)
def test_invalid_design_raises_error(options, message):
    with pytest.raises(cs.CatsmoothError, match=message):
        read_survey(**options)


@pytest.mark.parametrize("large_weights", [[1e8, 1], [1e18, 1e18], [1e300, 1e299]])
@pytest.mark.parametrize("bandwidth", ["auto", "each"])
def test_extreme_valid_weights_give_finite_results(large_weights, bandwidth):
    estimate = cs.fit(
        ROWS, ["group", "answer"], weights=large_weights + [1] * 94, bandwidth=bandwidth
    )
    table = estimate.table()
    assert np.isfinite([table.probability, table.lower, table.upper]).all()
    assert np.isfinite(estimate_proportions(estimate.observations).standard_error).all()
