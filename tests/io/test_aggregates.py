"""Reading aggregate tables: events with exposures, or published estimates."""

import numpy as np
import pandas as pd
import pytest

from catsmooth.errors import CatsmoothError, CatsmoothWarning
from catsmooth.io.encoding.aggregates import read_aggregates

RATE_COLUMNS = {"events": "deaths", "exposure": "people"}
TABLE = pd.DataFrame(
    {
        "county": ["02", "01", "02", "02"],
        "year": [2001, 1990, 1995, 1995],
        "age": ["65+", "<18", "18-64", None],
        "deaths": [3, None, 0, 1],
        "people": [10.5, 20, 30, 40],
    }
)


@pytest.mark.parametrize("from_file", [False, True])
def test_row_order_is_preserved_and_levels_are_unbinned(from_file, tmp_path):
    TABLE.to_csv(tmp_path / "table.csv", index=False)
    data = tmp_path / "table.csv" if from_file else TABLE.assign(notes=[[1], {}, [], [2]])
    schema, codes, values = read_aggregates(data, ["county", "year", "age"], RATE_COLUMNS)
    assert [(variable.levels, variable.is_ordered) for variable in schema.variables] == [
        (("01", "02"), False),
        ((1990, 1995, 2001), True),
        (("<18", "18-64", "65+", None), True),
    ]
    assert codes.tolist() == [[1, 2, 2], [0, 0, 0], [1, 1, 1], [1, 1, 3]]
    np.testing.assert_array_equal(values["events"], [3, np.nan, 0, 1])
    assert values["exposure"].tolist() == [10.5, 20, 30, 40]


def test_integers_are_not_binned_and_covariates_add_levels():
    data = {"area": np.arange(0, 1000, 2), "deaths": 1, "people": 5}
    covariates = {"area": {"area": np.arange(1000), "x": np.arange(1000) / 2}}
    schema, codes, _ = read_aggregates(data, "area", RATE_COLUMNS, covariates=covariates)
    assert schema.level_counts == (1000,)
    assert codes[:, 0].tolist() == list(range(0, 1000, 2))


def test_thousands_separators_and_na_tokens_are_parsed(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text('area,note,flag,deaths,people\na,x,y,"1,040","12,000"\nb,x,y,NA,"15,500"\n')
    _, _, values = read_aggregates(path, "area", RATE_COLUMNS)
    np.testing.assert_array_equal(list(values.values()), [[1040, np.nan], [12000, 15500]])


@pytest.mark.parametrize("by", [["area"], ["area", "sex"]])
@pytest.mark.parametrize("label", ["Total", "Both sexes"])
def test_total_rows_are_dropped(by, label):
    data = {
        "area": list("aaabbb"),
        "sex": ["f", "m", label] * 2,
        "deaths": [3, 4, 7, 10, 20, 30],
        "people": [100, 120, 220, 300, 310, 610],
    }
    with pytest.warns(CatsmoothWarning, match=f"'{label}' in column 'sex'"):
        schema, codes, values = read_aggregates(data, by, RATE_COLUMNS)
    assert values["events"].tolist() == [3, 4, 10, 20]
    assert len(codes) == 4
    assert set(schema.level_counts) == {2}


def test_total_row_among_estimates_is_dropped():
    data = {"area": ["Total", "a", "b"], "rate": [0.2, -0.1, 0.3]}
    with pytest.warns(CatsmoothWarning, match="'Total'"):
        schema, _, values = read_aggregates(data, "area", {"estimate": "rate"})
    assert schema.variables[0].levels == ("a", "b")
    assert values["estimate"].tolist() == [-0.1, 0.3]


def test_level_named_total_is_retained_if_not_a_sum():
    data = {"loss": ["None", "Partial", "Total"], "deaths": [50, 31, 7], "people": [700, 210, 90]}
    assert read_aggregates(data, "loss", RATE_COLUMNS)[0].level_counts == (3,)


@pytest.mark.parametrize(
    ("changes", "by", "message"),
    [
        (
            {"deaths": [1, 2, "few", 4]},
            "year",
            "'deaths', given as events=, holds 'few' in data row 3",
        ),
        ({"people": [1, np.inf, 3, 4]}, "year", "exposure=, holds an infinite value in data row 2"),
        ({"deaths": [1, 2, 3, -9]}, "year", "negative value -9 in data row 4"),
        ({"year": None}, "year", "missing in every row"),
        ({}, "month", "no column 'month' for by="),
        ({}, ["year", "year"], "each once"),
        ({}, "deaths", "none of the value columns"),
        ({}, None, "at least one column"),
    ],
)
def test_invalid_input_raises(changes, by, message):
    with pytest.raises(CatsmoothError, match=message):
        read_aggregates(TABLE.assign(**changes), by, RATE_COLUMNS)
