"""`fpc=`, the rank of replicate weights, and `weight_scale`, against R's `survey`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import catsmooth as cs
from catsmooth.cli import main
from catsmooth.data.design_covariance import estimate_cell_covariance
from catsmooth.estimation.direct.domain_proportions import estimate_domain_proportions
from catsmooth.io.encoding.training import read_observations
from catsmooth.io.model_files.archive import read_model_file, write_model_file
from catsmooth.io.model_files.observations import deserialize_observations, serialize_observations

REFERENCE = Path(__file__).parents[1] / "reference" / "survey"
EXPECTED = pd.read_csv(REFERENCE / "fpc.csv")
ROWS = pd.read_csv(REFERENCE / "rows.csv").assign(
    people=lambda rows: np.array([40, 100, 24, 1000])[rows.stratum - 1],
    psu_count=lambda rows: np.array([4, 2, 30, 8])[rows.stratum - 1],
    fraction=lambda rows: np.array([0.5, 0.1, 0.9, 0.25])[rows.stratum - 1],
    lonely_count=lambda rows: np.array([4, 2, 30, 8, 3])[rows.lonely - 1],
)
DESIGNS = {
    "number": {"fpc": 400},
    "strata": {"strata": "stratum", "fpc": "people"},
    "fractions": {"strata": "stratum", "fpc": ROWS.fraction},
    "unweighted": {"strata": "stratum", "fpc": "people", "weights": None, "check_roles": False},
    "clusters": {"clusters": "psu", "fpc": 0.25},
    "both": {"strata": "stratum", "clusters": "psu", "fpc": "psu_count"},
    "lonely": {"strata": "lonely", "clusters": "psu", "fpc": "lonely_count"},
}


def read_survey(data=ROWS, **options):
    return read_observations(
        data, **{"columns": ["group", "answer"], "weights": "weight"} | options
    )


@pytest.mark.parametrize("name", DESIGNS)
def test_proportions_totals_and_standard_errors_equal_those_of_r(name, tmp_path):
    observations, expected = read_survey(**DESIGNS[name]), EXPECTED[EXPECTED.design == name]
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    write_model_file(tmp_path / "rows", serialize_observations(observations))
    for variant in (
        observations,
        read_survey(tmp_path / "rows.csv", **DESIGNS[name]),
        read_survey(missing="drop", **DESIGNS[name]),
        deserialize_observations(read_model_file(tmp_path / "rows")),
        observations.select_domain(observations.codes[:, 1] < 3),
    ):
        group, answer = variant.codes.T.astype(int)
        cell_index = np.where(answer < 3, 3 * group + answer, -1)
        result = estimate_domain_proportions(variant, cell_index, 3, 3)
        np.testing.assert_allclose(result.proportion.ravel(), expected.proportion, rtol=1e-10)
        np.testing.assert_allclose(
            result.standard_error.ravel(), expected.error, rtol=1e-9, atol=1e-14
        )
        totals = np.bincount(
            cell_index[cell_index >= 0], variant.weighted_counts[cell_index >= 0], 9
        )
        np.testing.assert_allclose(totals * variant.weight_scale, expected.total, rtol=1e-10)
        if name != "lonely":  # R centers a single cluster's total on the mean of all clusters.
            centered_totals = estimate_cell_covariance(variant, cell_index, 9).matrix.toarray()
            errors = np.linalg.norm(centered_totals, axis=0) * variant.weight_scale
            np.testing.assert_allclose(errors, expected.total_error, rtol=1e-9)


@pytest.mark.parametrize("fpc", ["people", "400"])
def test_cli_accepts_fpc_column_or_number(fpc, tmp_path):
    data, model = tmp_path / "rows.csv", tmp_path / "model"
    ROWS[["group", "answer", "stratum", "people"]].to_csv(data, index=False)
    options = ["--columns", "group,answer", "--strata", "stratum", "--fpc", fpc]
    assert main(["fit", str(data), *options, "-o", str(model)]) == 0
    population = [40, 100, 24, 1000] if fpc == "people" else 400
    fractions = cs.load(model).observations.design.sampling_fractions
    np.testing.assert_allclose(fractions, np.array([16, 16, 24, 40]) / population)


def test_fpc_column_is_not_a_variable():
    estimate = cs.fit(ROWS[["group", "stratum", "people"]], strata="stratum", fpc="people")
    assert estimate.observations.schema.names == ("group",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fpc": 50}, "population of 50, but the sample has 96 observations"),
        ({"fpc": 3, "clusters": "psu"}, "5 clusters"),
        ({"fpc": "people"}, "varies within the sample"),
        ({"fpc": "psu", "strata": "stratum"}, "varies within stratum"),
        ({"fpc": [0.5] * 48 + [200] * 48}, "mixes"),
        ({"fpc": 0}, "holds 0"),
        ({"fpc": [None] + [400] * 95}, "missing value"),
        ({"fpc": [400, 400]}, "shape"),
        ({"fpc": True}, "Give a number or a column"),
        ({"fpc": "group"}, "not a number"),
        ({"fpc": 400, "replicates": (["rep1", "rep2"], 1)}, "cannot be combined"),
    ],
)
def test_invalid_fpc_raises_error(options, message):
    with pytest.raises(cs.CatsmoothError, match=message):
        read_survey(**options)


def test_replicate_rank_is_unchanged_by_merging_rows():
    replicates = (np.arange(40)[:, None] % 10 != np.arange(10)) * 10 / 9
    observations = read_observations(np.arange(40) % 2, replicates=(np.tile(replicates, 2), 0.45))
    assert (
        len(observations.design.replicates) == 10
    )  # Rows merge if their replicate factors are equal.
    assert (
        observations.design.degrees_of_freedom
        == observations.merge_rows().design.degrees_of_freedom
        == 9
    )


@pytest.mark.parametrize("weights", [[250.0] * 4, [1.0, 20.0, 300.0, 300.0]])
def test_weight_scale_restores_the_original_weights(weights):
    counts, data = np.array([1, 2, 3, 4]), {"a": list("wxyz"), "b": list("uuvv")}
    observations, totals = read_observations(data, counts=counts, weights=weights), counts * weights
    np.testing.assert_allclose(observations.weighted_counts * observations.weight_scale, totals)
    margin = observations.select_variables([1])
    domain = observations.select_domain(observations.codes[:, 1] == 1).merge_rows()
    np.testing.assert_allclose(
        margin.weighted_counts * margin.weight_scale, totals.reshape(2, 2).sum(axis=1)
    )
    np.testing.assert_allclose(domain.weighted_counts * domain.weight_scale, totals[2:])


def test_weight_scale_is_none_without_weights():
    observations = read_survey(weights=None, strata="stratum", check_roles=False)
    assert observations.weight_scale is None
    assert observations.select_variables([0]).weight_scale is None
