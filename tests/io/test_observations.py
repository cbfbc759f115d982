"""Encoding in-memory data as observations, and encoding queries with the fitted schema."""

import subprocess
import sys
from collections import Counter
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from tables import count_cells

from catsmooth.data.distinct import deduplicate_rows
from catsmooth.data.observations import aggregate_rows
from catsmooth.data.schema import ABSENT, UNSEEN
from catsmooth.errors import CatsmoothError, CatsmoothWarning
from catsmooth.io.encoding.contingency_tables import read_contingency_table
from catsmooth.io.encoding.queries import encode_conditions, encode_query
from catsmooth.io.encoding.training import encode_training, read_observations
from catsmooth.io.in_memory.decoding import decode_rows

FRAME_FACTORIES = [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table]


def read_levels(data, **options):
    return [variable.levels for variable in read_observations(data, **options).schema.variables]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    "convert",
    [np.array, np.asfortranarray, np.ndarray.tolist, sparse.coo_array, pd.DataFrame, pl.DataFrame],
)
def test_matrix_row_counts_match_counter(convert, seed):
    rng = np.random.default_rng(seed)
    values = [
        np.array([0, 1], np.uint8),
        np.array([False, True]),
        np.array([-128, 0, 127], np.int8),
        np.array([1, 2, 10**12]),
        np.array([0.0, 0.5, 3.0]),
        np.array([-2.0, 1.0, 7.0], np.float32),
    ][seed % 6]
    matrix = rng.choice(values, (60, [3, 90][seed // 6]))[rng.integers(0, 60, 200)]
    observations = read_observations(convert(matrix))
    assert count_cells(observations) == Counter(map(tuple, matrix.tolist()))
    assert list(count_cells(observations)) == sorted(count_cells(observations))
    assert type(observations.schema.variables[0].levels[0]) is type(values.tolist()[0])
    assert observations.codes.dtype == np.uint8
    assert observations.codes.flags.c_contiguous
    decoded = decode_rows(observations.schema, observations.codes, observations.container)
    assert (encode_query(observations.schema, decoded).codes == observations.codes).all()


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize(
    "labels", [["b", "a"], ["b", None, "a"], list(map(str, range(300))), [None]]
)
@pytest.mark.parametrize("rare_labels", [[], ["once"]])
def test_polars_text_counts_do_not_depend_on_first_rows(dtype, labels, rare_labels):
    values = [labels[index] for index in np.random.default_rng(0).integers(len(labels), size=9000)]
    values[1:1] = rare_labels
    observations = read_observations(pl.DataFrame({"x": pl.Series(values, dtype=dtype)}))
    assert count_cells(observations) == Counter(zip(values))


@pytest.mark.parametrize("make_frame", FRAME_FACTORIES)
def test_label_types_are_preserved_and_missing_level_is_last(make_frame):
    day, timestamp = date(2020, 1, 2), datetime(2020, 1, 2, 3)
    columns = {
        "text": ["b", None, "a", "b"],
        "integer": [10, 9, 9, 10],
        "float": [1.5, float("nan"), None, 1.5],
        "flag": [True, None, False, True],
        "day": [day, None, day, day],
        "timestamp": [timestamp, timestamp, None, timestamp],
    }
    observations = read_observations(make_frame(columns))
    expected = [("a", "b", None), (9, 10), (1.5, None), (False, True, None), (day, None)]
    assert repr(read_levels(make_frame(columns))) == repr([*expected, (timestamp, None)])
    decoded = decode_rows(observations.schema, observations.codes, observations.container)
    assert read_observations(decoded).schema == observations.schema
    assert (encode_query(observations.schema, decoded).codes == observations.codes).all()
    decoded_subset = decode_rows(
        observations.schema, observations.codes[:, [1]], "dict", [1], {"p": np.ones(3)}
    )
    assert list(decoded_subset) == ["integer", "p"]


@pytest.mark.parametrize("make_frame", FRAME_FACTORIES)
def test_long_frame_counts_match_counter(make_frame):
    columns = {"a": ["b", None, "a"] * 500, "b": [3, 1, 1] * 500, "c": [0, 0, 9] * 500}
    expected = Counter(zip(*columns.values(), strict=True))
    assert count_cells(read_observations(make_frame(columns))) == expected
    observations = read_observations(make_frame(columns), columns=["c", "b"])
    assert count_cells(observations) == {(0, 1): 500, (0, 3): 500, (9, 1): 500}


def test_ordered_categories_are_preserved_in_every_library():
    scale = ["low", "mid", "high"]
    frame = pd.DataFrame({"x": pd.Categorical(["high", None, "low"], scale, ordered=True)})
    chunked = pa.concat_tables([pa.table(frame[:2]), pa.table(frame[2:])])
    enum = pl.DataFrame({"x": ["high", None, "low"]}, schema={"x": pl.Enum(scale)})
    for data in frame, chunked, enum:
        observations = read_observations(data)
        assert observations.schema.variables[0].levels == (*scale, None)
        assert observations.schema.variables[0].is_ordered
        reencoded = read_observations(
            decode_rows(observations.schema, observations.codes, observations.container)
        )
        assert reencoded.schema == observations.schema


def test_levels_are_inferred_and_sorted():
    assert read_levels([0, 0, 1], levels=[2, 0, 1]) == [(2, 0, 1)]
    assert read_levels([1, 1, 1]) == [(1,)]
    assert read_levels(np.zeros((1, 2048), int)) == [(0, 1)] * 2048
    assert read_levels({"a": ["0", "0"], "b": ["0", None]}) == [("0", "1"), ("0", "1", None)]
    assert len(read_levels([1, "1", "auto", 0.5])[0]) == 4
    assert read_levels(["10", "9", "1"], ordered=[0]) == [("1", "9", "10")]
    assert read_levels(["yes", "no"], ordered=[0]) == [("no", "yes")]
    assert "unevenly spaced" in read_observations([1, 2, 5], ordered=[0]).notes[0]
    assert read_observations([0, 10, 20], ordered=[0]).notes == ()
    assert "letter case" in read_observations(["Yes", "yes"]).notes[0]


def test_counts_and_weights_are_aggregated_and_normalized():
    from_counts = read_observations({"x": ["a", "b", "c"], "n": [3, 1, 0]}, counts="n")
    assert count_cells(from_counts) == count_cells(read_observations(list("aaab")))
    assert from_counts.schema.level_counts == (3,)
    assert read_levels(list("abc"), weights=[1, 2, 0]) == [("a", "b")]
    assert read_observations(list("abc"), weights=[7, 7, 0]).weights is None
    for scale in 1, 1000, 1e307:
        observations = read_observations(
            list("aaab"), counts=[1, 1, 1, 3], weights=np.array([1, 4, 1, 2]) * scale
        )
        assert observations.weights.row.tolist() == [0, 0, 1]
        assert observations.weights.count.tolist() == [2, 1, 3]
        assert observations.weights.weight == pytest.approx([0.5, 2, 1])


@pytest.mark.parametrize(
    ("texts", "expected"),
    [(["1,200", "850"], [1200, 850]), (["1.000", "5"], [1000, 5]), (["2.000", "3.000"], [2, 3])],
)
def test_counts_with_separators_are_parsed(texts, expected):
    assert read_observations({"x": ["a", "b"], "n": texts}, counts="n").counts.tolist() == expected


def test_dropped_rows_retain_their_index_in_training_codes():
    data = {"a": ["x", "z", "y"], "b": [1, None, 2]}
    training = encode_training(data, missing="drop")
    schema, codes, notes = training.schema, training.codes, training.notes
    assert codes.tolist() == [[0, 0], [ABSENT, ABSENT], [1, 1]]
    assert notes == ("Dropped 1 row with missing values.",)
    assert count_cells(aggregate_rows(schema, codes)) == count_cells(
        read_observations(data, missing="drop")
    )


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"x": ["low", "mid", "high"]}, {"ordered": ["x"]}, "'x' is ordered"),
        (pd.Series(list("abc"), dtype="category"), {"ordered": [0]}, "is ordered"),
        ({"x": [1, 3]}, {"levels": {"x": [1, 2]}}, "value 3"),
        ({"x": [1]}, {"levels": {"y": [1]}}, "no column 'y'"),
        ({"x": [1]}, {"levels": {"x": [1, 1]}}, "once"),
        ({"x": ["a", "b"], "Freq": [3, 4]}, {}, "counts='Freq'"),
        ({"x": ["a", "b"], "pspwght": [0.3, 4]}, {}, "weights='pspwght'"),
        ({"id": [f"p{i}" for i in range(50)]}, {}, "identifier"),
        (np.random.default_rng(0).random((30, 2)), {"numeric": False}, "identifier"),
        (np.arange(20_001), {"ordered": [0]}, "limit"),
        ([1, 2], {"counts": [1, -1]}, "-1"),
        ([1, 2], {"counts": [1, np.nan]}, "missing"),
        ([1, 2], {"counts": [1, 0.5]}, "fractional"),
        ([1, 2], {"counts": [1]}, "2 rows"),
        ([1, 2], {"counts": [0, 0]}, "no observations"),
        ([1, 2], {"weights": [1, np.inf]}, "inf"),
        ([1, 2], {"weights": ["1,234", "5"]}, "decimals or thousands"),
        (sparse.coo_array((10**6, 10**5)), {}, "limit"),
        ([], {}, "no observations"),
        ([[1, 2], [3]], {}, "Row 1"),
        ({"x": [[1], [2]]}, {}, "cannot be labels"),
        ({"a": [0, 1], "b": [0, 1]}, {"impossible": [{"a": 1, "b": 1}]}, "impossible"),
    ],
)
def test_invalid_input_raises(data, options, message):
    with pytest.raises(CatsmoothError, match=message):
        read_observations(data, **options)


def test_valid_data_is_not_detected_as_identifiers():
    rng = np.random.default_rng(0)
    assert read_observations(rng.integers(0, 20, (100, 30))).sample_size == 100
    assert read_observations(np.arange(55), counts=np.ones(55)).sample_size == 55
    assert read_observations(np.arange(5000), ordered=[0]).schema.level_counts == (5000,)
    assert read_observations(rng.random((30, 2)), check_roles=False).sample_size == 30
    data = {"n": [1, 2], "weight": [1, 2]}
    assert read_observations(data, columns=["n", "weight"]).sample_size == 2


def test_queries_are_encoded_from_each_container():
    schema = read_observations({"a": ["x", "y", None], "b": [1, 2, 2]}).schema
    assert encode_query(schema, {"b": 2, "other": 0, "a": "x"}).codes.tolist() == [[0, 1]]
    assert encode_query(schema, [{"b": "1.0"}, {"a": "y"}]).codes.tolist() == [[2, 0], [1, ABSENT]]
    assert encode_query(schema, {"b": [2.0, 1.0]}).codes.tolist() == [[ABSENT, 1], [ABSENT, 0]]
    for row in ["y", 1], pd.Series({"b": 1, "a": "y"}), np.array(["y", "1"]):
        assert encode_query(schema, row).codes.tolist() == [[1, 0]]
    for empty in [], np.empty((0, 2)), pd.DataFrame(columns=["a"]):
        assert encode_query(schema, empty).codes.shape == (0, 2)
    assert encode_query(schema, {"b": 7}, unseen="rare").codes.tolist() == [[ABSENT, UNSEEN]]
    categorical_query = pd.DataFrame({"a": pd.Categorical(["x"], ["q", "x"])})
    assert encode_query(schema, categorical_query).codes[0, 0] == 0
    assert encode_conditions(schema, {"b": "2", "a": None}) == {1: 1, 0: 2}
    for rows, message in ({"b": 7}, "'b' has no level 7"), ([[1]], "2 var"), ({"c": 1}, "none of"):
        with pytest.raises(CatsmoothError, match=message):
            encode_query(schema, rows)


@pytest.mark.parametrize(
    ("name", "expected_match"),
    [("incme", "income"), ("INCME", "income"), ("aeg", "age"), ("item10", None), ("town", None)],
)
def test_unknown_query_column_raises_only_if_misspelled(name, expected_match):
    data = {"vote": ["x", "y"], "income": [1, 2], "age": [1, 2], "item1": [1, 2]}
    schema = read_observations(data).schema
    unrelated_columns = {f"extra{index}": [0] for index in range(60)}
    query = {"vote": ["y"], **unrelated_columns, name: [1]}
    if expected_match is None:
        assert encode_query(schema, query).codes.tolist() == [[1, ABSENT, ABSENT, ABSENT]]
    else:
        with pytest.raises(CatsmoothError, match=f"column '{name}', and lack '{expected_match}'"):
            encode_query(schema, query)


@pytest.mark.parametrize("level_counts", [(3,), (2,) * 40, (2,) * 70, (300,) * 9, (5, 300)])
def test_deduplicate_rows_matches_numpy_unique(level_counts):
    rng = np.random.default_rng(1)
    codes = rng.integers(0, level_counts, (90, len(level_counts)))[rng.integers(0, 90, 400)]
    rows, inverse = deduplicate_rows(codes, level_counts)
    assert np.array_equal(rows, np.unique(codes, axis=0))
    assert np.array_equal(rows[inverse], codes)


@pytest.mark.parametrize("shape", [(7,), (3, 1, 4), (2,) * 16, (300, 2)])
def test_count_array_is_read_as_nonzero_cells(shape):
    table = np.random.default_rng(2).poisson(1, shape)
    observations = read_contingency_table(table)
    assert np.array_equal(observations.codes, np.argwhere(table))
    assert np.array_equal(observations.counts, table[table > 0])


@pytest.mark.parametrize("margins", [None, "All", "Total"])
def test_pandas_crosstabs_match_microdata(margins):
    frame = pd.DataFrame(np.random.default_rng(3).integers(0, 3, (80, 3)), columns=list("abc"))
    options = {"margins": True, "margins_name": margins} if margins else {}
    expected = read_observations(frame)
    for table in (
        pd.crosstab([frame.a, frame.b], frame.c, **options),
        pd.crosstab(frame.a, [frame.b, frame.c], **options),
        frame.value_counts(),
    ):
        assert read_contingency_table(table).schema == expected.schema
        assert count_cells(read_contingency_table(table)) == count_cells(expected)


def test_all_is_a_level_unless_it_equals_the_sum():
    table = pd.DataFrame([[1, 2], [3, 4], [5, 5]], ["None", "Some", "All"], ["a", "b"])
    assert read_contingency_table(table).schema.level_counts == (3, 2)
    with pytest.raises(CatsmoothError, match="not the sum"):
        read_contingency_table(table.rename({"All": "Total"}))


def test_dask_frame_on_local_cluster_matches_pandas():
    dask_dataframe = pytest.importorskip("dask.dataframe")
    distributed = pytest.importorskip("distributed")
    scale = pd.Categorical(["lo", "hi", None, "lo"] * 5, ["lo", "mid", "hi"], ordered=True)
    frame = pd.DataFrame({"a": scale, "b": ["x", None] * 10, "w": [1.0, 2, 3, 4, 5] * 4})
    options = {"n_workers": 1, "processes": False, "host": "127.0.0.1", "protocol": "tcp"}
    options["dashboard_address"] = "127.0.0.1:0"
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        observations = read_observations(
            dask_dataframe.from_pandas(frame, npartitions=3), weights="w"
        )
    expected = read_observations(frame, weights="w")
    assert observations.schema == expected.schema
    assert observations.weighted_counts == pytest.approx(expected.weighted_counts)


def test_arrays_and_small_files_do_not_import_large_libraries(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\nx,y\n")
    script = """
import sys
from catsmooth.io.encoding.training import read_observations
read_observations([[0, 1]]), read_observations("t.csv")
assert not {"pandas", "polars", "pyarrow", "scipy", "duckdb"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def generate_mixed_columns(row_count, seed):
    """Return 150 columns of random types, each with a random subset of a pool of labels."""
    rng = np.random.default_rng(seed)
    pools = [["a", "b", "c", "é", None], [1, 2, 7], [True, False], [0.5, 2.0], list("uvwxyz")]
    columns = {}
    for column_index in range(150):
        pool = pools[rng.integers(len(pools))]
        label_indices = rng.permutation(len(pool))[: rng.integers(2, len(pool) + 1)]
        columns[f"c{column_index}"] = [
            pool[index] for index in rng.choice(label_indices, row_count)
        ]
    return columns


@pytest.mark.parametrize("row_count", [7, 1100, 4100])
@pytest.mark.parametrize(
    "make_frame",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns, dtype=object),
        lambda columns: pd.DataFrame(columns).astype("category"),
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
        pl.DataFrame,
        lambda columns: pl.DataFrame(columns).cast({pl.String: pl.Categorical}),
        pa.table,
    ],
)
def test_jointly_factorized_columns_retain_separate_labels(make_frame, row_count):
    columns = generate_mixed_columns(row_count, seed=row_count)
    training = encode_training(make_frame(columns), check_roles=False)
    schema, codes = training.schema, training.codes
    for variable, column, expected in zip(schema.variables, codes.T, columns.values(), strict=True):
        assert [variable.levels[code] for code in column] == expected
        assert set(variable.levels) == set(expected)
        assert (type(variable.levels[0]) is bool) == (type(expected[0]) is bool)
    reversed_frame = make_frame(dict(reversed(columns.items())))
    assert np.array_equal(encode_query(schema, reversed_frame).codes, codes)


def test_all_nan_objects_map_to_one_missing_level():
    frame = pd.DataFrame({"a": [0, 0, *[np.nan] * 5], "b": [0.0, 1.0] * 3 + [0.0]}).astype(object)
    assert read_levels(frame) == [(0.0, 1.0, None), (0.0, 1.0)]


def test_count_column_is_detected_when_not_in_columns():
    table = {"Hair": list("aabb"), "Eye": list("xyxy"), "Freq": [10, 20, 30, 40]}
    with pytest.raises(CatsmoothError, match=r"counts='Freq'.*counts=False"):
        read_observations(table, columns=["Hair", "Eye"])
    assert read_observations(table, columns=["Hair", "Eye"], counts=False).sample_size == 4
    assert read_observations(table, counts=False).schema.names == ("Hair", "Eye", "Freq")


def test_unused_weight_column_raises():
    survey = {"vote": list("aab"), "weight": [0.5, 1.2, 3]}
    with pytest.raises(CatsmoothError, match=r"weights='weight'.*weights=False"):
        read_observations(survey, columns="vote")
    assert read_observations(survey, columns="vote", weights=False).weights is None


def test_row_with_missing_weight_can_be_dropped(tmp_path):
    path = tmp_path / "votes.csv"
    path.write_text("vote,weight\na,1.5\nb,\nb,2\nb,\n,1\nc,0\n")
    observations = read_observations(path, weights="weight", missing="drop")
    assert count_cells(observations) == {("a",): 1, ("b",): 1}
    assert observations.notes == ("Dropped 3 rows with missing values.",)
    with pytest.raises(CatsmoothError, match="missing='drop'"):
        read_observations(path, weights="weight")


@pytest.mark.parametrize("name", ["weight", 0])
def test_invalid_weight_error_advises_dropping_rows(name):
    with pytest.raises(CatsmoothError, match=r"holds -1.*leave such rows out.*missing='drop'"):
        read_observations({name: [1, -1], "vote": ["a", "b"]}, weights=name)


def test_integer_text_with_zero_fraction_is_same_level():
    observations = read_observations(["1.0", "1", "01", "2.0", "1.1", "1.10"])
    assert count_cells(observations) == {
        ("01",): 1,
        ("1",): 2,
        ("1.1",): 1,
        ("1.10",): 1,
        ("2.0",): 1,
    }
    query = encode_query(observations.schema, ["1.00", "2", "01"])
    assert query.codes.ravel().tolist() == [1, 4, 0]


def test_error_for_dropped_level_names_cause():
    schema = read_observations({"a": list("xyz"), "b": [1, 2, None]}, missing="drop").schema
    with pytest.raises(CatsmoothError, match="'z', because all its rows were dropped"):
        encode_conditions(schema, {"a": "z"})
    with pytest.raises(CatsmoothError, match="'q'; its levels"):
        encode_conditions(schema, {"a": "q"})


def test_missing_at_random_values_are_encoded_as_level_and_flagged():
    data = {"a": ["x", None, "y"], "b": [1, 2, 2], "c": [None] * 3}
    observations = read_observations(data, columns=["a", "b"], missing="unknown")
    assert count_cells(observations) == count_cells(read_observations(data, columns=["a", "b"]))
    assert observations.select_variables([0]).is_missing_at_random
    assert not read_observations(data).is_missing_at_random
    with pytest.warns(CatsmoothWarning, match="'c': it is missing in every row"):
        assert read_observations(data, missing="unknown").schema.names == ("a", "b")
    with pytest.raises(CatsmoothError, match=r"'c'.*missing in every row"):
        read_observations(data, columns=["a", "c"], missing="unknown")
