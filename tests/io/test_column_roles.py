"""Inference of column roles, dtypes and level order from in-memory data."""

import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import catsmooth as cs
from catsmooth.errors import CatsmoothError
from catsmooth.io.census.reading import read_census
from catsmooth.io.encoding.training import read_observations

AGES = np.random.default_rng(0).integers(18, 90, 300)
AGES_WITH_MISSING = [None if index % 9 == 0 else age for index, age in enumerate(AGES.tolist())]
TEXT_AGES = [age and str(age) for age in AGES_WITH_MISSING]
DECIMALS = [age and Decimal(age) / 4 for age in AGES_WITH_MISSING]
PANDAS_TYPES = ["float64", "float32", "Float64", "Int16", "object", "double[pyarrow]"]


@pytest.mark.parametrize(
    "frame",
    [
        *(pd.DataFrame({"x": pd.Series(AGES_WITH_MISSING, dtype=dtype)}) for dtype in PANDAS_TYPES),
        pd.DataFrame({"x": AGES.astype(float)}),
        pd.DataFrame({"x": pd.Series(TEXT_AGES, dtype="string")}),
        *(
            pl.DataFrame({"x": AGES_WITH_MISSING}).cast(dtype)
            for dtype in (pl.Float32, pl.Float64, pl.UInt8, pl.String)
        ),
        pl.DataFrame({"x": DECIMALS}),
        *(
            pa.table({"x": pa.array(AGES_WITH_MISSING).cast(dtype)})
            for dtype in ("double", "int8", "large_string")
        ),
        pa.table({"x": DECIMALS}),
    ],
)
def test_numeric_samples_preserve_frame_dtype(frame):
    sample = cs.fit(frame, numeric=["x"]).sample(200, random_state=0)
    if isinstance(frame, pd.DataFrame):
        assert sample.dtypes.equals(frame.dtypes)
    else:
        assert sample.schema == frame.schema


@pytest.mark.parametrize("dtype", ["float64", "float32", "int16", "uint8", "U2"])
@pytest.mark.parametrize("numeric", [[0], False])
def test_samples_preserve_array_dtype(dtype, numeric):
    matrix = np.column_stack([AGES, AGES % 2]).astype(dtype)
    if matrix.dtype.kind == "f":
        matrix[::9, 0] = np.nan
    assert cs.fit(matrix, numeric=numeric).sample(200, random_state=0).dtype == dtype
    assert cs.fit({0: matrix[:, 0]}, numeric=numeric).sample(200, random_state=0)[0].dtype == dtype


def test_level_outside_dtype_range_is_not_truncated():
    estimate = cs.fit(np.array([1, 2], np.uint8), levels=[1, 2, 300], bandwidth=0.5)
    assert set(estimate.sample(200, random_state=0).ravel().tolist()) == {1, 2, 300}


def test_integer_valued_floats_are_sampled_as_floats():
    estimate = cs.fit({"x": AGES.astype(float).tolist()}, numeric=["x"])
    assert estimate.sample(9, random_state=0)["x"].dtype == float


def test_missing_frame_library_error_names_package(monkeypatch):
    table = cs.fit_table([[3, 1], [2, 4]]).table()
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ModuleNotFoundError, match="pip install pandas"):
        table.to_pandas()


def test_explicit_weights_exclude_other_weight_columns():
    design_weights, other_weights, body_weights = np.random.default_rng(0).gamma(9, size=(3, 300))
    survey = {
        "vote": AGES % 2,
        "dweight": other_weights,
        "pspwght": design_weights,
        "wt": 2 * design_weights + other_weights / 9,
    }
    for name in "dweight", "pspwght":
        observations = read_observations({**survey, "wt": survey[name] * 3}, weights=name)
        assert observations.schema.names == ("vote", "wt")
        assert "other weights" in observations.notes[0]
    observations = read_observations(survey, weights="pspwght", numeric=["wt"])
    assert observations.schema.names == ("vote", "wt")
    observations = read_observations(survey, weights="pspwght", columns=["dweight"])
    assert observations.schema.names == ("dweight",)
    observations = read_observations({**survey, "weight": body_weights}, weights="pspwght")
    assert observations.schema.names[-1] == "weight"
    observations = read_observations(
        {"vote": AGES % 2, "weight": body_weights, "height": body_weights + 1}
    )
    assert "Taken as measurements, not as survey weights: 'weight'." in observations.notes


@pytest.mark.parametrize("row_count", [300, 3000, 30_000])
def test_unbounded_count_is_numeric_and_bounded_scale_is_ordinal(row_count):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        count, scale = rng.poisson(8, row_count), rng.integers(0, 11, row_count)
        data = {
            "count_of": count,
            "scale": scale,
            "high": count + scale + rng.normal(size=row_count) > 13,
        }
        count_variable, scale_variable, _ = read_observations(data).schema.variables
        assert count_variable.bins is not None
        assert scale_variable.is_ordered
        assert scale_variable.levels == tuple(range(11))


def test_complete_frequency_table_is_not_binned():
    values, counts = np.arange(1, 81), np.random.default_rng(0).poisson(20 * 0.93 ** np.arange(80))
    for cell_counts in counts, counts + 1:
        [variable] = read_observations(
            {"bin": values, "n": cell_counts}, counts="n"
        ).schema.variables
        assert variable.is_ordered
        assert variable.levels == tuple(values)
    table = {"bin": values, "n": counts}
    assert read_observations(table, counts="n", numeric=["bin"]).schema.numeric_indices
    nonzero_table = {"bin": values[counts > 0], "n": counts[counts > 0]}
    assert read_observations(nonzero_table, counts="n").schema.numeric_indices


@pytest.mark.parametrize(
    "labels",
    [
        ["5-9", "10-14", "25-34", "75+"],
        ["(0,5]", "(5,19]", "(19,39]", "(39,Inf]"],
        ["[-inf, -0.5)", "[-0.5, 10.0)", "[10.0, 1e+03)"],
        ["<5", "5", ">5"],
        ["<5", "5+"],
        ["0", "1 to 9", "10 to 19", "100 or more"],
        ["Under 5 years", "5\N{EN DASH}17 years", "18 years and over"],
        ["0-39g/day", "40-79", "80-119", "120+"],
        ["Less than $9,999", "$10,000 - $99,999", "$100,000+"],
        ["-10 to -6", "-5 to -1", "0 to <2.5", ">=2.5"],
    ],
)
def test_range_labels_are_sorted_numerically_when_ordered(labels):
    data = {"x": [*labels[::-1], None]}
    assert read_observations(data, ordered="x").schema.variables[0].levels == (*labels, None)
    assert read_observations(data).schema.variables[0].levels == (*sorted(labels), None)


@pytest.mark.parametrize(
    "labels",
    [
        ["1-5", "3-9", "10+"],
        ["<5", "<10", "<20"],
        ["6-11 months", "1-2 years", "12+ years"],
        ["500-999", "1-2k", "3-5k"],
        ["500-999", "1.000-1.999", "2.000-2.999"],
        ["1-4", "5-9", "refused"],
        ["2019-20", "2020-21", "1999-00"],
        ["1-4", "1 to 4", "5-9"],
    ],
)
def test_ambiguous_range_order_raises(labels):
    with pytest.raises(CatsmoothError, match="in what order"):
        read_observations({"x": labels}, ordered="x")


def test_census_accepts_series_of_counts():
    people = pd.DataFrame({"age": AGES % 3 + 1, "eth": np.array(["a", "b"])[AGES % 2]})
    count_table, observations = people.value_counts().reset_index(), read_observations(people)

    def read_margins(census):
        margins = read_census(observations, census)[1].margins
        return [
            (margin.variable_indices, margin.codes.tolist(), margin.totals.tolist())
            for margin in margins
        ]

    joint, margins = read_margins(count_table), read_margins([people[["age"]], people[["eth"]]])
    assert read_margins(people.value_counts()) == joint
    assert read_margins({("age", "eth"): people.value_counts()}) == joint
    for table in people, count_table, people[::-1]:
        assert read_margins(dict(table)) == joint
    grouped_counts = {name: count_table.groupby(name)["count"].sum() for name in people}
    assert read_margins(grouped_counts) == margins
    assert read_margins([people[name].value_counts() for name in people]) == margins
    assert read_margins([people[name] for name in people]) == margins
    unnamed_counts = {name: pd.Series(people[name].value_counts().to_dict()) for name in people}
    assert read_margins(unnamed_counts) == margins
    polars_counts = {name: pl.Series(name, people[name].tolist()).value_counts() for name in people}
    assert read_margins(polars_counts) == margins
    counts_with_unused_level = (
        people["eth"].astype(pd.CategoricalDtype(["a", "b", "c"])).value_counts()
    )
    assert read_margins(counts_with_unused_level) == margins[1:]
    with pytest.raises(CatsmoothError, match="'state'"):
        read_margins(people.assign(state="x").value_counts())


@pytest.mark.parametrize("seed", range(5))
def test_effect_at_one_level_does_not_make_scale_nominal(seed):
    rng = np.random.default_rng(seed)
    latent_scores = rng.normal(size=(1500, 1)) + rng.normal(0, 0.9, (1500, 2))
    trust, hope = np.clip(np.round(5 + 2 * latent_scores), 0, 10).astype(int).T
    indicator = rng.random(1500) < np.where(trust == 3, 0.55, 0.3)
    schema = read_observations({"trust": trust, "hope": hope, "indicator": indicator}).schema
    assert schema.variables[0].is_ordered
