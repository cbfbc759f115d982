"""Detection of totals, count columns, subheaders and crosstabs, in any language."""

import itertools
from contextlib import suppress

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from tables import count_cells

import catsmooth as cs
from catsmooth.errors import CatsmoothError, CatsmoothWarning
from catsmooth.io.encoding.contingency_tables import read_contingency_table
from catsmooth.io.encoding.training import read_observations
from catsmooth.io.readers.settings import ConfiguredDataFile, ReaderSettings


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes UTF-8 text to a file and returns its path."""

    def write_content(content, name="t.csv"):
        (tmp_path / name).write_text(content, "utf-8")
        return tmp_path / name

    return write_content


def make_count_table(seed=0, shape=(3, 4, 2), mean=80):
    """Return a long table of the variables a, b and c, with random counts in the column k."""
    counts = np.random.default_rng(seed).integers(1, 2 * mean, shape)
    levels = [
        [f"{name}{index}" for index in range(level_count)]
        for name, level_count in zip("abc", shape, strict=True)
    ]
    keys = itertools.product(*levels)
    rows = [(*key, count) for key, count in zip(keys, counts.ravel(), strict=True)]
    return pd.DataFrame(rows, columns=[*"abc", "k"])


def append_totals(table, label, summed_columns):
    """Return `table` with rows that sum over each set in `summed_columns`, labeled `label`."""
    total_rows = [
        table.assign(**dict.fromkeys(names, label)).groupby([*"abc"], as_index=False).k.sum()
        for names in summed_columns
    ]
    return pd.concat([table, *total_rows], ignore_index=True)


ALL_MARGINS = ["a", "b", "c", "ab", "ac", "bc", "abc"]


@pytest.mark.parametrize("label", ["Insgesamt", "_T", "All persons", "Total"])
@pytest.mark.parametrize("summed_columns", [["b"], ["c", "bc", "abc"], ALL_MARGINS])
@pytest.mark.parametrize("columns", [["a", "b", "c"], ["a"]])
def test_recognized_total_label_is_dropped(write_file, label, summed_columns, columns):
    table = append_totals(make_count_table(), label, summed_columns).sample(frac=1, random_state=0)
    table["code"] = table.b + "!"
    table["share"] = table.k / 7
    expected = count_cells(make_count_table(), columns=columns, counts="k")
    assert (
        count_cells(write_file(table.to_csv(index=False)), columns=columns, counts="k") == expected
    )
    assert count_cells(table, columns=columns, counts="k") == expected


@pytest.mark.parametrize("label", ["Hamısı", "0", ""])
@pytest.mark.parametrize("summed_columns", [["b"], ["c", "bc", "abc"], ALL_MARGINS])
@pytest.mark.parametrize("columns", [["a", "b", "c"], ["a"]])
def test_unrecognized_total_label_raises_until_declared(write_file, label, summed_columns, columns):
    table = append_totals(make_count_table(), label, summed_columns).sample(frac=1, random_state=0)
    table["code"] = table.b + "!"
    table["share"] = table.k / 7
    path = write_file(table.to_csv(index=False))
    for data in path, table:
        with pytest.raises(CatsmoothError, match="equal the sum"):
            read_observations(data, columns=columns, counts="k")
    file = cs.DataFile(path, totals=dict.fromkeys("".join(summed_columns), label or None))
    expected = count_cells(make_count_table(), columns=columns, counts="k")
    assert count_cells(file, columns=columns, counts="k") == expected
    file = cs.DataFile(path, totals=False)
    assert read_observations(file, columns=columns, counts="k").sample_size == table.k.sum()


def test_total_in_unused_column_of_large_file_is_dropped(write_file):
    table = make_count_table(shape=(3, 40, 9))
    path = write_file(append_totals(table, "_T", ["c"]).sort_values([*"abc"]).to_csv(index=False))
    file = ConfiguredDataFile(path, settings=ReaderSettings(small_file_bytes=0))
    assert read_observations(file, columns=["a"], counts="k").sample_size == table.k.sum()


@pytest.mark.parametrize("noise", ["rounding", "perturbation"])
def test_totals_of_rounded_or_perturbed_counts_are_detected(noise):
    table = append_totals(make_count_table(mean=5000), "All", ["b"])
    shifts = np.random.default_rng(0).integers(-4, 5, len(table))
    table["k"] = (table.k / 5).round() * 5 if noise == "rounding" else table.k + shifts
    assert read_observations(table, counts="k").schema.level_counts == (3, 4, 2)
    with pytest.raises(CatsmoothError, match="'Hamısı' equal the sum"):
        read_observations(table.replace("All", "Hamısı"), counts="k")


def test_subtotal_columns_in_crosstab_are_detected(write_file):
    counts = np.random.default_rng(0).integers(20, 900, (4, 5))
    grid = np.c_[
        counts.sum(1), counts[:, :2].sum(1), counts[:, :2], counts[:, 2:].sum(1), counts[:, 2:]
    ]
    frame = pd.DataFrame(grid, list("wxyz"), ["Land", "Nord", "p", "q", "Süd", "r", "s", "t"])
    with pytest.raises(CatsmoothError, match="equal the sum"):
        read_observations(write_file(frame.to_csv()))
    totals = ["Land", "Nord", "Süd"]
    named_totals = frame.rename(columns={name: f"{name} total" for name in totals})
    assert read_observations(write_file(named_totals.to_csv())).sample_size == counts.sum()
    observations = read_observations(
        cs.DataFile(write_file(frame.to_csv()), totals={"column": totals})
    )
    assert observations.schema.variables[1].levels == tuple("pqrst")
    assert observations.sample_size == counts.sum()


def test_small_random_counts_are_not_detected_as_subtotals():
    rng = np.random.default_rng(0)
    a, b = np.indices((200, 2)).reshape(2, -1).astype(str)
    for _ in range(3):
        counts = rng.integers(1, 8, 400)
        assert read_observations({"a": a, "b": b}, counts=counts).sample_size == counts.sum()


def test_total_that_includes_suppressed_cells_must_be_declared(write_file):
    table = {"a": ["x", "y", "Insgesamt"], "n": [400, 590, 1000]}
    with pytest.raises(CatsmoothError, match="not the sum"):
        read_observations(table, counts="n")
    file = cs.DataFile(
        write_file(pd.DataFrame(table).to_csv(index=False)), totals={"a": "Insgesamt"}
    )
    assert read_observations(file, counts="n").sample_size == 990


def test_pivot_table_subtotals_are_dropped(write_file):
    rows = "N,x,5\nN,y,2\nN Total,,7\nS,x,1\nS,y,3\nS Total,,4\nGrand Total,,11\n"
    assert read_observations(write_file("r,c,n\n" + rows), counts="n").sample_size == 11


def test_inconsistent_total_raises_until_levels_are_declared():
    table = {"loss": ["None", "Partial", "Total"], "n": [4, 5, 20]}
    with pytest.raises(CatsmoothError, match="not the sum"):
        read_observations(table, counts="n")
    assert read_observations(table, counts="n", levels={"loss": table["loss"]}).sample_size == 29


def test_unrecognized_total_in_small_table_raises(write_file):
    rows = "r,t,k\nN,zz,30\nN,a,20\nN,b,10\nS,zz,10\nS,a,4\nS,b,6\n"
    path = write_file(rows)
    with pytest.raises(CatsmoothError, match=r"'zz' equal the sum.*totals="):
        read_observations(path, counts="k")
    assert read_observations(cs.DataFile(path, totals={"t": "zz"}), counts="k").sample_size == 40
    assert read_observations(path, counts="k", levels={"t": ["zz", "a", "b"]}).sample_size == 80


def test_level_equal_to_sum_of_others_raises_until_declared():
    table = {"arm": ["control", "low", "high"], "n": [2000, 900, 1100]}
    with pytest.raises(CatsmoothError, match="'control' equal the sum"):
        read_observations(table, counts="n")
    assert read_observations(table, counts="n", levels={"arm": table["arm"]}).sample_size == 4000


def test_weighted_rows_are_not_detected_as_totals():
    arms = ["placebo"] * 80 + ["low"] * 40 + ["high"] * 40
    assert read_observations({"arm": arms, "w": [1.0, 3.0] * 80}, weights="w").sample_size == 160


@pytest.mark.parametrize("mean", [2, 10, 1000])
def test_random_tables_never_lose_rows_silently(mean):
    """One level has about half of each stratum's count, so it resembles a total."""
    rng = np.random.default_rng(mean)
    for stratum_count in [2, 3, 8] * 50:
        counts = rng.poisson(np.outer([2, 1, 1], rng.uniform(0.5, 1.5, stratum_count)) * mean)
        a, b = np.indices(counts.shape).reshape(2, -1).astype(str)
        with suppress(CatsmoothError):  # Counts that form a sum by coincidence raise an error.
            observations = read_observations({"a": a, "b": b}, counts=counts.ravel())
            assert observations.sample_size == counts.sum()


@pytest.mark.parametrize("name", ["k", "Lukumäärä", "len"])
@pytest.mark.parametrize("columns", [None, ["a"]])
def test_count_column_is_detected_under_any_name(write_file, name, columns):
    table = make_count_table().rename(columns={"k": name})
    for data in table, write_file(table.to_csv(index=False)):
        with pytest.raises(CatsmoothError, match=f"counts='{name}'"):
            read_observations(data, columns=columns)
    assert read_observations(table, columns=["a"], counts=False).sample_size == 24


def test_count_column_of_two_by_two_table_is_detected(write_file):
    with pytest.raises(CatsmoothError, match="counts='Xyz'"):
        read_observations(write_file("a,b,Xyz\nx,p,40\ny,p,2\nx,q,5\ny,q,13\n"), columns=["a"])


def test_polars_len_column_is_detected_as_counts():
    frame = pl.DataFrame({"a": list("xxxxyy"), "b": list("pppqpq")})
    with pytest.raises(CatsmoothError, match="counts='len'"):
        cs.fit(frame.group_by("a", "b").len())


def test_numeric_microdata_columns_are_not_detected_as_counts():
    rng = np.random.default_rng(0)
    person, wave = np.indices((30, 3)).reshape(2, -1)
    panel = {"person": person, "wave": wave, "sex": person % 2, "size": rng.integers(1, 6, 90)}
    assert read_observations(pd.DataFrame(panel)[["wave", "sex", "size"]]).sample_size == 90
    panel["age"] = rng.integers(18, 90, 90)
    del panel["size"]
    assert read_observations(panel, columns=["sex"]).sample_size == 90
    numbered_rows = {"n": np.arange(1, 91), "sex": person % 2}
    assert read_observations(numbered_rows, columns=["sex"]).sample_size == 90


@pytest.mark.parametrize("row_count", [30, 300])
def test_numeric_columns_are_not_detected_as_crosstab(write_file, row_count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(row_count), "y": rng.poisson(30, row_count), "z": 20})
    assert read_observations(write_file(frame.to_csv(index=False))).sample_size == row_count


def test_vehicle_weight_is_not_detected_as_survey_weight():
    rng = np.random.default_rng(0)
    power = rng.uniform(50, 200, 100)
    cars = {"power": power, "weight": 8 * power + rng.normal(0, 99, 100)}
    assert read_observations(cars).sample_size == 100
    with pytest.raises(CatsmoothError, match="survey weights"):
        read_observations({"power": power, "weight": rng.uniform(0.3, 3, 100)})


DATA_ROWS = "".join(
    f"{row},{'ja' if row % 3 else 'nein'},{'Stadt' if row % 2 else 'Land'}\n" for row in range(1, 9)
)


@pytest.mark.parametrize(
    "subheader",
    [
        "Nummer,Fahren Sie Rad?,Wohnort\n",
        ",Antwort,Antwort\n",
        "番号,自転車,住所\nnumeric,factor,factor\n",
        '"Nr","Fahren Sie\nRad?",Ort\n',
        "id,f1,f2\n",
    ],
)
def test_subheader_rows_are_skipped(write_file, subheader):
    expected = count_cells(write_file("ID,F1,F2\n" + DATA_ROWS), columns=["F1", "F2"])
    assert (
        count_cells(write_file("ID,F1,F2\n" + subheader + DATA_ROWS), columns=["F1", "F2"])
        == expected
    )
    assert sum(expected.values()) == 8


def test_question_text_above_text_columns_is_detected(write_file):
    path = write_file("F1,F2\nFahren Sie Rad?,Wo wohnen Sie?\n" + "ja,Stadt\nnein,Land\n" * 3)
    assert read_observations(path).sample_size == 6
    path = write_file("F1,F2\nFietst u naar uw werk,Woonplaats\n" + "ja,stad\nnee,dorp\n" * 2)
    with pytest.raises(CatsmoothError, match="skip_after_header=1"):
        read_observations(path)


@pytest.mark.parametrize("first_row", ["n/a,ja,Insel", "9,vielleicht,Insel", ",,", "keine,ja,Land"])
def test_unusual_first_row_is_retained(write_file, first_row):
    path = write_file(f"ID,F1,F2\n{first_row}\n{DATA_ROWS}")
    assert read_observations(path, columns=["F1", "F2"]).sample_size == 8 + (first_row != ",,")


def test_space_is_not_detected_as_delimiter(write_file):
    path = write_file("home town\nNew York\nLos Angeles\n")
    assert read_observations(path).schema.names == ("home town",)
    path = write_file("town\nNew York\nLos Angeles\n", "t.txt")
    assert read_observations(path).schema.names == ("town",)


def test_na_is_missing_only_when_unquoted_in_r_output(write_file):
    assert ("NA", "x") in count_cells(write_file('"land","b"\n"NA","x"\n"ZA","y"\n'))
    assert (None, "x") in count_cells(write_file('"land","b"\nNA,"x"\n"ZA","y"\n'))
    path = write_file("land,b\nNA,x\nZA,y\n")
    with pytest.warns(CatsmoothWarning, match="'NA'"):
        assert read_observations(path, missing="drop").sample_size == 2


@pytest.mark.parametrize("label", ["£0–£10k", "Don’t know", "€", "½"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_symbol_labels_are_decoded(tmp_path, label, encoding):
    text = "region,answer\n" + f"North,{label}\nSouth,Yes\nWest,No\n" * 5
    (tmp_path / "t.csv").write_text(text, encoding)
    assert count_cells(tmp_path / "t.csv")["North", label] == 5


@pytest.mark.parametrize("margins", [False, True])
@pytest.mark.parametrize(("row_names", "column_names"), [("ab", "c"), ("a", "bc"), ("ac", "b")])
def test_three_way_crosstabs_are_read(write_file, row_names, column_names, margins):
    table = make_count_table().pivot_table(
        "k", [*row_names], [*column_names], "sum", margins=margins, margins_name="Σ"
    )
    file = cs.DataFile(write_file(table.to_csv()), crosstab=True)
    assert count_cells(file) == count_cells(
        make_count_table(), columns=[*row_names, *column_names], counts="k"
    )


def test_spanning_crosstab_labels_are_forward_filled(write_file):
    path = write_file(",,m,,f,\nland,age,no,yes,no,yes\nA,young,1,2,3,4\n,old,5,6,7,8\n")
    assert count_cells(cs.DataFile(path, crosstab=True))["A", "old", "f", "no"] == 7


def test_comment_column_beside_crosstab_is_ignored(write_file):
    path = write_file("hair\\eye,x,y,Remarks\na,1e1,2,estimated\nb,3,0,\n")
    with pytest.raises(CatsmoothError, match="crosstab=True"):
        read_observations(path)
    assert read_observations(cs.DataFile(path, crosstab=True)).sample_size == 15


def test_in_memory_contingency_tables_require_fit_table():
    a, b = pd.Series(list("xxxyy"), name="a"), pd.Series(list("ppqpp"), name="b")
    expected = {("x", "p"): 2, ("x", "q"): 1, ("y", "p"): 2}
    unstacked_with_nan = pd.concat([a, b], axis=1).value_counts().unstack()
    for table in unstacked_with_nan, stats.contingency.crosstab(a.tolist(), b.tolist()):
        assert count_cells(read_contingency_table(table)) == expected
    with pytest.raises(CatsmoothError, match="fit_table"):
        cs.fit(pd.crosstab(a, b))
    with pytest.raises(CatsmoothError, match="not counts"):
        cs.fit_table(pd.crosstab(a, b, normalize=True))
