"""Reading population totals (a census) and matching them to a survey's variables."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import catsmooth as cs
from catsmooth.io.census.reading import read_census
from catsmooth.io.encoding.training import read_observations
from catsmooth.io.model_files.archive import read_model_file, write_model_file
from catsmooth.io.model_files.census import deserialize_census, serialize_census
from catsmooth.io.model_files.observations import deserialize_observations, serialize_observations
from catsmooth.io.side_information.attachment import attach_side_information

CENSUS_DIRECTORY = Path(__file__).parent / "census_files"
ADULTS = pd.read_csv(CENSUS_DIRECTORY / "adults.csv")
MAX_AGE = ADULTS.age.max()
AREAS = {"area": ["Berks", "Dauphin"] * 2, "sex": ["f", "f", "m", "m"]}


@pytest.fixture(scope="module")
def adults():
    return read_observations(
        CENSUS_DIRECTORY / "adults.csv", numeric={"age": True}, keep_numbers=True
    )


def get_totals(result, name):
    """Return `{level: population}` of one variable, from the first margin."""
    observations, census = result
    index, margin = observations.schema.get_variable_index(name), census.margins[0]
    levels = observations.schema.variables[index].levels
    totals = np.bincount(
        margin.codes[:, margin.variable_indices.index(index)], margin.totals, len(levels)
    )
    return dict(zip(levels, totals.tolist(), strict=True))


@pytest.mark.parametrize("counts", ["people", None])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dot_thousands", [1040, 960]),
        ("comma_thousands", [1040, 960]),
        ("total_row", [520, 480]),
        ("crosstab", [62 * 500, 62 * 480]),
    ],
)
def test_published_layouts_give_expected_totals(adults, name, expected, counts):
    result = read_census(adults, CENSUS_DIRECTORY / f"census_{name}.csv", counts)
    assert list(get_totals(result, "sex").values()) == expected
    assert result[1].has_counts


def test_extra_columns_are_summed_over(adults):
    result = read_census(adults, CENSUS_DIRECTORY / "census_extra_columns.csv", "people")
    assert get_totals(result, "sex") == {"female": 520, "male": 480}
    census = {"sex": ["female", "male"] * 3, "tenure": np.repeat(["own", "rent", "Total"], 2)}
    result = read_census(adults, census | {"people": [310, 270, 210, 210, 520, 480]})
    assert get_totals(result, "sex") == {"female": 520, "male": 480}


@pytest.mark.parametrize("keep_numbers", [True, False])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("all_ages", "'0', '1'.* outside the survey's range"),
        ("age_with_total_code", "'999'"),
        ("lacks_a_level", "lacks 'male' in column 'sex', so 136 of 300"),
    ],
)
def test_census_of_different_population_raises(name, message, keep_numbers):
    observations = read_observations(CENSUS_DIRECTORY / "adults.csv", keep_numbers=keep_numbers)
    with pytest.raises(cs.CatsmoothError, match=message):
        read_census(observations, CENSUS_DIRECTORY / f"census_{name}.csv", "people")


def test_zero_count_excludes_level(adults):
    _, census = read_census(adults, {"sex": {"female": 520, "male": 0, "other": 0}})
    assert census.margins[0].codes.tolist() == [[0]]


def test_single_year_ages_give_unbinned_levels(adults):
    result = read_census(adults, CENSUS_DIRECTORY / "census_adults.csv", "people")
    observations, _ = result
    assert get_totals(result, "age") == dict.fromkeys(range(18, 80), 1000)
    ages = observations.schema.variables[0].numeric_values[observations.codes[:, 0]]
    assert observations.weighted_counts @ ages == ADULTS.age.sum()


def test_small_tail_outside_sample_range_adds_levels(adults):
    census = {"age": dict.fromkeys(range(18, 80), 1000) | {80: 300, 95: 10}}
    assert read_census(adults, census)[0].schema.variables[0].levels[-2:] == (80, 95)


@pytest.mark.parametrize("numeric", [True, False])
@pytest.mark.parametrize(
    "bands",
    [
        ["18-29", "30-44", "45-64", "65+"],
        ["under 30", "30 to 44", "45 to 64", "over 64"],
        ["(17, 29]", "(29, 44]", "(44, 64]", "(64, 99]"],
        ["[18, 30)", "[30, 45)", "[45, 65)", "[65, 80)"],
    ],
)
def test_numbers_are_matched_to_bands(bands, numeric):
    observations = read_observations(ADULTS, numeric={"age": numeric}, keep_numbers=True)
    expected = dict(zip(bands, [12000, 15000, 20000, 15000], strict=True))
    result = read_census(observations, {"age": dict(reversed(expected.items()))})
    assert list(get_totals(result, "age").items()) == list(expected.items())
    observations = deserialize_observations(serialize_observations(result[0]))
    assert observations.schema.bins[0].is_declared
    np.testing.assert_array_equal(
        np.bincount(observations.codes[:, 0], observations.counts),
        np.histogram(ADULTS.age, [18, 30, 45, 65, 99])[0],
    )


def test_single_year_margin_is_aggregated_to_bands_of_other_margin(adults):
    margins = [CENSUS_DIRECTORY / "census_adults.csv", CENSUS_DIRECTORY / "census_age_bands.csv"]
    _, census = read_census(adults, margins, "people")
    for margin in census.margins:
        assert margin.totals.tolist() == [12000, 15000, 20000, 15000]


def test_declared_bins_match_bands_without_unbinned_numbers():
    observations = read_observations(ADULTS, bins={"age": [18, 45, 80]})
    result = read_census(observations, CENSUS_DIRECTORY / "census_age_bands.csv")
    assert list(get_totals(result, "age").values()) == [27000, 35000]


@pytest.mark.parametrize(
    ("bands", "message"),
    [
        (["25-44", "45+"], "has 18, 19.* outside the census's bands"),
        (["[18, 45)", f"[45, {MAX_AGE})"], f"has {MAX_AGE} .* outside the census's bands"),
        (["18-29", "40+"], "has 30, 31"),
        (["0-17", "18-44", "45+"], "'0-17'.* outside the survey's range"),
        (["young", "old"], "'young'"),
    ],
)
def test_incompatible_bands_raise(adults, bands, message):
    with pytest.raises(cs.CatsmoothError, match=message):
        read_census(adults, {"age": dict.fromkeys(bands, 5000)})


@pytest.mark.parametrize(
    ("bands", "expected_counts"),
    [
        (["0 to <0.25", "0.25 to <0.75", "0.75 to <2", "2+"], [5, 0, 5, 10]),
        (["0-2", "2.25-2.75", "3+"], [15, 0, 5]),
        (["0-3", "3.25-3.75"], [20, 0]),
    ],
)
def test_each_band_has_a_bin_when_edges_round_to_same_integer(bands, expected_counts):
    """The declared level 0.5 allows fractional bands, but all sampled values are integers."""
    observations = read_observations({"dose": [0, 1, 2, 3] * 5}, levels={"dose": [0, 0.5, 1, 2, 3]})
    observations, _ = read_census(observations, {"dose": dict.fromkeys(bands, 500)})
    observations = deserialize_observations(serialize_observations(observations))
    bins = observations.schema.bins[0]
    assert len(bins.means) == len(bands)
    counts = np.bincount(observations.codes[:, 0], observations.counts, len(bands))
    assert counts.tolist() == expected_counts


def test_all_frame_layouts_give_same_margin():
    long_table = pd.DataFrame(AREAS | {"people": [110, 230, 370, 590]})
    crosstab = long_table.pivot_table("people", "area", "sex", aggfunc="sum", margins=True)
    microdata = long_table.loc[long_table.index.repeat(long_table.people), ["area", "sex"]]
    indexed = long_table.set_index(["area", "sex"])
    for table in (
        long_table,
        long_table[::-1],
        crosstab,
        crosstab.reset_index(),
        microdata,
        indexed,
        indexed.people,
    ):
        _, census = read_census(read_observations(AREAS), table)
        assert census.margins[0].totals.tolist() == [110, 370, 230, 590]
        assert census.has_counts


@pytest.mark.parametrize(
    ("populations", "expected"),
    [
        ([0.52, 0.48], 0.52),
        ([52, 48], 52),
        (["52.125", "47.875"], 52.125),
        (["52%", "48%"], 52),
        ([13, 12], 13),
    ],
)
def test_proportions_are_distinguished_from_counts(adults, populations, expected):
    _, census = read_census(adults, {"sex": ["female", "male"], "amount": populations})
    assert not census.has_counts
    assert census.margins[0].totals[0] == expected


def test_census_only_levels_and_covariates_are_added():
    census = pd.DataFrame(
        {
            "area": np.repeat(["Adams", "BERKS", "Centre", "Dauphin"], 2),
            "sex": ["f", "m"] * 4,
            "income": np.repeat([1.5, 2.5, 3.5, 4.5], 2),
            "region": np.repeat(["east", "west"], 4),
            "margin": range(8),
            "people": [11, 23, 37, 41, 59, 61, 73, 89],
        }
    )
    observations, _ = read_census(read_observations(AREAS), census, "people")
    variable = observations.schema.variables[0]
    assert variable.levels == ("Adams", "Berks", "Centre", "Dauphin")
    assert observations.codes[:, 0].tolist() == [1, 1, 3, 3]
    [income] = variable.side_information.numeric_covariates
    assert income.values.tolist() == [1.5, 2.5, 3.5, 4.5]
    assert variable.side_information.label_covariates[0].codes.tolist() == [0, 0, 1, 1]
    assert "Census: summed over 'margin', which is not in the survey." in observations.notes

    table = {"area": variable.levels, "density": [4, 3, 2, 1]}
    observations, _ = read_census(
        attach_side_information(read_observations(AREAS), {"area": table}), census, "people"
    )
    covariates = observations.schema.variables[0].side_information.numeric_covariates
    assert [covariate.name for covariate in covariates] == ["density", "income"]
    with pytest.raises(cs.CatsmoothError, match=r"'York'.*covariates"):
        read_census(observations, census.replace("Adams", "York"), "people")


@pytest.mark.parametrize(
    ("census", "message"),
    [
        ({"area": {"Berks": 50, "Dauphine": 70}}, "lacks 'Dauphin'.*'Dauphine'"),
        ({"area": {"Berks": 50, "berks": 9, "Dauphin": 70}}, "both 'berks' and 'Berks'"),
        (AREAS | {"area": ["Berks", "Dauphin", "Berks", "Dauphine"], "n": 9}, "both 'Dauphine'"),
        ({"area": {"Berks": 50, "Dauphin": 70, "All areas": 150}}, "looks like a total"),
        ({"aera": AREAS["area"], "Sexe": AREAS["sex"], "area": AREAS["area"], "n": 9}, "'Sexe'"),
        ({"area": AREAS["area"], "sxe": AREAS["sex"], "n": 9}, "'sxe'.*resembles 'sex'"),
        (AREAS | {"a": [1, 2, 3, 4], "b": [5, 6, 7, 8]}, "Name the one"),
        (AREAS | {"n": [1, None, 3, 4]}, "empty in data row 2"),
    ],
)
def test_invalid_census_raises(census, message):
    with pytest.raises(cs.CatsmoothError, match=message):
        read_census(read_observations(AREAS), census)


def test_population_in_structural_zero_raises():
    observations = read_observations(
        {name: column[:3] for name, column in AREAS.items()},
        impossible={"area": "Dauphin", "sex": "m"},
    )
    with pytest.raises(cs.CatsmoothError, match="declared impossible"):
        read_census(observations, AREAS | {"n": 9})


def test_margin_stores_only_listed_cells():
    data = {f"v{index}": np.arange(500) for index in range(8)}
    observations = read_observations(data, numeric=False, check_roles=False)
    assert read_census(observations, data | {"n": 7})[1].margins[0].codes.shape == (500, 8)


def test_poststratify_refits_for_census_only_level():
    estimate = cs.fit(AREAS, bandwidth=0.2)
    poststratified = estimate.poststratify({"area": {"Adams": 100, "Berks": 250, "Dauphin": 650}})
    np.testing.assert_allclose(poststratified.table("area").probability, [0.1, 0.25, 0.65])


def test_census_round_trip_preserves_and_validates_state(adults, tmp_path):
    observations, census = read_census(adults, CENSUS_DIRECTORY / "census_crosstab.csv")
    write_model_file(tmp_path / "census", serialize_census(census))
    loaded = deserialize_census(read_model_file(tmp_path / "census"), observations.schema)
    np.testing.assert_equal(serialize_census(loaded), serialize_census(census))
    _, codes, totals = census.margins[0]
    for changes in (
        {"codes": codes[::-1]},
        {"codes": codes + 1},
        {"totals": totals * 0},
        {"variables": [1, 0]},
    ):
        state = serialize_census(census)
        state["margins"][0] |= changes
        with pytest.raises(ValueError, match="inconsistent"):
            deserialize_census(state, observations.schema)
