"""Reading and serializing `covariates=`, `neighbors=` and `coordinates=`."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from catsmooth.errors import CatsmoothError
from catsmooth.io.encoding.training import read_observations
from catsmooth.io.model_files.archive import read_model_file, write_model_file
from catsmooth.io.model_files.observations import deserialize_observations, serialize_observations
from catsmooth.io.side_information.attachment import attach_side_information
from catsmooth.io.side_information.geometry import read_polygons

SURVEY = {"county": ["d", "b", None, "b"], "vote": ["no", "yes", "no", "no"]}
COUNTIES = {
    "county": ["d", "c", "b", "a"],
    "income": [4.5, None, 2.5, 1.5],
    "region": ["south", None, "north", "north"],
    "name": ["Dale", "Cole", "Bay", "Ash"],
    "year": [2020] * 4,
}


def attach_to_county(levels, **options):
    """Return the variable `county` with these sampled levels, after attaching `options`."""
    observations = read_observations({"county": levels}, numeric=False)
    tables = {option: {"county": table} for option, table in options.items()}
    return attach_side_information(observations, **tables).schema.variables[0]


def make_grid(side_length, make_properties=lambda index: {"county": index}):
    """Return a FeatureCollection of `side` by `side` unit squares."""
    features = []
    for index in range(side_length**2):
        x, y = divmod(index, side_length)
        ring = [[x, y], [x + 1, y], [x + 1, y + 1], [x, y + 1], [x, y]]
        geometry = {"type": "Polygon", "coordinates": [ring]}
        features.append(
            {"type": "Feature", "properties": make_properties(index), "geometry": geometry}
        )
    return {"type": "FeatureCollection", "features": features}


@pytest.mark.parametrize("input_format", ["dict", "pandas", "index", "polars", "path"])
def test_covariates_declare_levels_and_recode_rows(input_format, tmp_path):
    frame = pd.DataFrame(COUNTIES)
    frame.to_csv(tmp_path / "counties.csv", index=False)
    table = {
        "dict": COUNTIES,
        "pandas": frame,
        "index": frame.set_index("county"),
        "polars": pl.DataFrame(COUNTIES),
        "path": tmp_path / "counties.csv",
    }[input_format]
    observations = read_observations(SURVEY, impossible=[{"county": "d", "vote": "yes"}])
    observations = attach_side_information(observations, {"county": table})
    variable = observations.schema.variables[0]
    assert variable.levels == ("a", "b", "c", "d", None)
    assert observations.codes.tolist() == [[1, 0], [1, 1], [3, 0], [4, 0]]
    assert observations.schema.structural_zeros == (((0, 3), (1, 1)),)
    [income] = variable.side_information.numeric_covariates
    [region] = variable.side_information.label_covariates
    np.testing.assert_array_equal(income.values, [1.5, 2.5, np.nan, 4.5, np.nan])
    assert region.labels == ("north", "south", None)
    assert region.codes.tolist() == [0, 0, 2, 1, 2]


@pytest.mark.parametrize(
    ("levels", "keys", "expected"),
    [
        ([1001, 1005], ["01001", "01003", "01005"], (1001, 1003, 1005)),
        (["01001", "01005"], [1001, 1003, 1005], ("01001", "01003", "01005")),
        (["1001", "1005"], ["01001", "01003", "01005"], ("1001", "1003", "1005")),
        (["New York", "Utah"], ["newyork ", "Ohio", "UTAH"], ("New York", "Ohio", "Utah")),
        (["01", "2"], ["01", "1", "2"], ("01", "1", "2")),
    ],
)
def test_keys_match_when_unambiguous(levels, keys, expected):
    variable = attach_to_county(levels, covariates={"county": keys, "x": [1, 2, 3]})
    assert variable.levels == expected
    assert variable.side_information.numeric_covariates[0].values.tolist() == [1, 2, 3]


def test_binned_key_is_unbinned_and_code_dtype_is_promoted():
    county = np.arange(1000, 1400, 2)
    observations = read_observations(
        {"county": county, "x": county / 7}, numeric=True, weights=county, keep_numbers=True
    )
    table = {"county": np.arange(1000, 1400), "size": np.arange(400)}
    result = attach_side_information(observations, {"county": table})
    assert result.schema.level_counts[0] == 400
    assert result.codes.dtype == np.uint16
    np.testing.assert_array_equal(
        result.schema.variables[0].numeric_values[result.codes[:, 0]], county
    )
    np.testing.assert_allclose(result.numbers[:, 0], county / 7)
    np.testing.assert_allclose(result.weighted_counts * result.weight_scale, county)


def test_new_levels_preserve_declared_order():
    observations = read_observations(
        {"age": ["30-44", "<18"]}, levels={"age": ["<18", "30-44"]}, ordered="age"
    )
    table = {"age": ["30-44", "18-29", "<18"], "x": [1, 2, 3]}
    [variable] = attach_side_information(observations, {"age": table}).schema.variables
    assert variable.levels == ("<18", "18-29", "30-44")
    with pytest.raises(CatsmoothError, match="position of 'old'"):
        attach_side_information(observations, {"age": table | {"age": ["30-44", "old", "<18"]}})


def test_second_call_extends_existing_side_information():
    observations = attach_side_information(
        read_observations(SURVEY), {"county": COUNTIES}, {"county": [("b", "d")]}
    )
    table = {"county": ["aa", "b", "d"], "x": [0, 1, 2], "y": [3, 4, None]}
    observations = attach_side_information(observations, coordinates={"county": table})
    side_information = observations.schema.variables[0].side_information
    assert side_information.neighbors.tolist() == [[2, 4]]
    np.testing.assert_array_equal(
        side_information.numeric_covariates[0].values[:3], [1.5, np.nan, 2.5]
    )
    assert side_information.coordinates[1:3].tolist() == [[0, 3], [1, 4]]
    assert np.isnan(side_information.coordinates[4]).all()


def test_longitude_and_latitude_map_to_unit_sphere():
    table = {"county": ["a", "b", "c"], "LAT": [0, 0, 90], "centroid_lon": [0, 90, 10]}
    points = attach_to_county(["a", "b"], coordinates=table).side_information.coordinates
    np.testing.assert_allclose(points, np.eye(3), atol=1e-15)


def test_neighbor_pairs_are_undirected_and_unlisted_levels_are_isolated():
    pairs = {"county": ["b", "a", "c", "c", "e"], "neighbor": ["a", "b", "c", "a", None]}
    variable = attach_to_county(["a", "b", "island"], neighbors=pairs)
    assert variable.levels == ("a", "b", "c", "e", "island")
    assert variable.side_information.neighbors.tolist() == [[0, 1], [0, 2]]


@pytest.mark.parametrize("input_format", ["dict", "path", "interface", "other property", "id"])
def test_polygons_give_queen_contiguity(input_format, tmp_path):
    geometry = make_grid(5)
    if input_format == "path":
        path = tmp_path / "map.json"
        path.write_text(json.dumps(geometry))
        geometry = path
    elif input_format == "interface":
        geometry = SimpleNamespace(__geo_interface__=geometry)
    elif input_format == "other property":
        geometry = make_grid(5, lambda index: {"state": 1, "GEOID": f"{index:03}", "tags": []})
    elif input_format == "id":
        for feature in geometry["features"]:
            feature["id"] = feature.pop("properties")["county"]
    variable = attach_to_county([0, 1, 7], neighbors=geometry)
    grid_positions = np.column_stack(np.divmod(np.arange(25), 5))
    expected = np.argwhere(
        np.triu(np.abs(grid_positions[:, None] - grid_positions).max(axis=2) == 1)
    )
    assert variable.levels == tuple(range(25))
    np.testing.assert_array_equal(variable.side_information.neighbors, expected)


def test_read_polygons_merges_features_and_marks_holes():
    geometry = make_grid(2, lambda index: {"county": "abba"[index]})
    hole = [[0.2, 0.2], [0.4, 0.2], [0.3, 0.4], [0.2, 0.2]]
    geometry["features"][0]["geometry"]["coordinates"].append(hole)
    polygons = read_polygons(
        geometry, read_observations({"county": ["b", "c"]}).schema.variables[0]
    )
    assert polygons.keys == ("a", "b")
    assert polygons.level_codes[0] < 0 == polygons.level_codes[1]
    assert polygons.ring_area_indices.tolist() == [0, 0, 1, 1, 0]
    assert polygons.ring_is_hole.tolist() == [False, True, False, False, False]
    assert polygons.vertices[slice(*polygons.ring_offsets[1:3])].tolist() == hole


LEVELS = ["Adams", "Berks"]
POINT_FEATURE = {
    "type": "Feature",
    "properties": {"county": "Adams"},
    "geometry": {"type": "Point"},
}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": {"county": ["Adams", "Berk"], "x": [1, 2]}}, "'Berk', which resembles"),
        ({"covariates": {"county": ["ADAMS", "adams", "Berks"], "x": 1}}, "lacks 1 .*'Adams'"),
        ({"covariates": {"county": [*LEVELS, "Adams"], "x": 1}}, "2 rows for the key 'Adams'"),
        ({"covariates": {"county": [*LEVELS, None], "x": 1}}, "no key in data row 3"),
        ({"covariates": {"area": LEVELS, "x": 1}}, "key column named 'county'"),
        (
            {"covariates": {"county": LEVELS, "x": [1, np.inf]}},
            "'x' .* infinite value in data row 2",
        ),
        ({"covariates": {"county": [*LEVELS, "C"], "x": [0.5, 1.5, "low"]}}, "'low' in data row 3"),
        ({"coordinates": {"county": LEVELS, "a": 1, "b": 2}}, "'longitude'"),
        ({"coordinates": {"county": LEVELS, "lon": 40, "lat": -120}}, "swapped"),
        ({"neighbors": [("Adams", "Berks"), ("ADAMS", "York")]}, "one spelling"),
        ({"neighbors": [(1, 2)]}, "match no level are 1, 2"),
        ({"neighbors": [("Adams", "Berk")]}, "resembles"),
        ({"neighbors": [("Adams", "Berks", 1)]}, "two columns"),
        ({"neighbors": make_grid(2, lambda index: {"code": index})}, "no property 'county'"),
        (
            {
                "neighbors": make_grid(
                    2, lambda index: {"a": LEVELS[index % 2], "b": LEVELS[index // 2]}
                )
            },
            "both",
        ),
        ({"neighbors": POINT_FEATURE}, "its type is 'Point'"),
        ({"neighbors": {"type": "Topology"}}, "FeatureCollection"),
    ],
)
def test_invalid_table_raises(options, message):
    with pytest.raises(CatsmoothError, match=message):
        attach_to_county(LEVELS, **options)


@pytest.mark.parametrize(
    ("option", "message"),
    [(pd.DataFrame(COUNTIES), "must be {column"), ({"area": COUNTIES}, "no column 'area'")],
)
def test_option_must_map_variables_to_tables(option, message):
    with pytest.raises(CatsmoothError, match=message):
        attach_side_information(read_observations(SURVEY), option)


def make_state():
    """Return serialized observations that have every type of side information."""
    points = {"county": ["b", "d"], "x": [0, 1], "y": [2, 3]}
    observations = attach_side_information(
        read_observations(SURVEY, fpc=10),
        {"county": COUNTIES},
        {"county": [("a", "b")]},
        {"county": points},
    )
    return serialize_observations(observations)


def test_round_trip_preserves_side_information(tmp_path):
    write_model_file(tmp_path / "rows", make_state())
    loaded = deserialize_observations(read_model_file(tmp_path / "rows"))
    side_information = loaded.schema.variables[0].side_information
    assert side_information.neighbors.tolist() == [[0, 1]]
    assert loaded.weight_scale == 2.5
    for key in "variables", "design":
        np.testing.assert_equal(serialize_observations(loaded)[key], make_state()[key])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("neighbors", np.array([[1, 0]])),
        ("neighbors", np.array([[0, 5]])),
        ("coordinates", np.zeros((4, 2))),
        ("numeric_covariates", [{"name": "x", "values": np.full(5, np.inf)}]),
        ("label_covariates", [{"name": "x", "labels": ["u"], "codes": np.ones(5, int)}]),
        ("sampling_fractions", np.array([1.5])),
        ("replicate_rank", 3),
        ("weight_scale", -1.0),
    ],
)
def test_inconsistent_state_raises(key, value):
    state = make_state()
    sections = state, state["design"], state["variables"][0]["side_information"]
    next(section for section in sections if key in section)[key] = value
    with pytest.raises(ValueError, match="inconsistent"):
        deserialize_observations(state)
