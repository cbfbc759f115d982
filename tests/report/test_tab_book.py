"""The estimates, significance letters and output files of tab books."""

import math
from concurrent.futures import ProcessPoolExecutor
from html import escape
from itertools import pairwise

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from openpyxl import load_workbook

import catsmooth as cs

pytestmark = pytest.mark.filterwarnings("error")


def simulate_survey(row_count=600, seed=0):
    rng = np.random.default_rng(seed)
    region = rng.choice(["east", "north", "west"], row_count, p=[0.5, 0.46, 0.04])
    rating = np.rint(rng.normal(3 + 0.8 * (region == "north"))).clip(1, 5).astype(int)
    return pd.DataFrame(
        {
            "region": region,
            "sex": rng.choice(["f", "m"], row_count),
            "rating": rating,
            "renews": rng.choice(np.array(["no", "yes", None]), row_count),
            "spend": rng.lognormal(3, 0.5, row_count),
            "weight": rng.lognormal(0, 0.4, row_count),
        }
    )


@pytest.fixture(scope="module")
def estimate():
    return cs.fit(simulate_survey(), weights="weight")


@pytest.fixture(scope="module")
def book(estimate):
    return estimate.build_tab_book(banner=["region", "sex"])


def compute_letter_rate(book):
    """Return the proportion of pairwise column comparisons that are marked significant."""
    pair_count = sum(math.comb(stop - start, 2) for start, stop in pairwise(book.banner.offsets))
    letter_count = sum(len(cell) for table in book for row in table.letters for cell in row)
    return letter_count / (pair_count * sum(len(table.rows) for table in book))


def test_estimates_match_individual_queries(estimate, book):
    table = book["rating"]
    assert table.rows == [*"12345", "Top 2: 4 + 5", "Bottom 2: 1 + 2", "Mean (1 to 5)"]
    expected = estimate.table("rating", by="region")
    assert pytest.approx(expected.to_numpy()) == table.estimate[:5, 1:4].T
    standard_errors = table.standard_error[:5, 1:4].T.ravel()
    assert standard_errors == pytest.approx(expected.standard_error, rel=0.2)
    assert table.estimate[:5, 0] == pytest.approx(estimate.table("rating").probability)
    top_two = estimate.table({"rating": [4, 5]}, by="sex")
    assert table.estimate[5, 4:] == pytest.approx(top_two.estimate)
    assert table.estimate[7, 1:4] == pytest.approx(estimate.mean("rating", by="region").estimate)
    mean_spend = estimate.mean("spend", by="sex")
    assert book["spend"].estimate[-1, 4:] == pytest.approx(mean_spend.estimate)
    assert estimate._joint._model is None


def test_direct_estimates_and_bases_match_weighted_crosstab(book):
    rows = simulate_survey().dropna()
    weights, table = rows.groupby("region").weight, book["renews"]
    expected = pd.crosstab(
        rows.renews, rows.region, rows.weight, aggfunc="sum", normalize="columns"
    )
    assert table.raw[:, 1:4] == pytest.approx(expected.to_numpy())
    assert table.base[:4].tolist() == [len(rows), *weights.size()]
    kish_sizes = weights.sum() ** 2 / weights.agg(lambda values: (values**2).sum())
    assert table.effective_base[1:4] == pytest.approx(kish_sizes.to_numpy())
    assert (
        len(book.to_pandas()) == len(book.to_polars()) == sum(table.estimate.size for table in book)
    )


def test_true_difference_gets_significance_letter(book):
    table = book["rating"]
    assert "A" in table.letters[5][2]
    assert "A" in table.letters[7][2]
    assert "B" in table.letters[6][1]
    assert table.letters[7][:2] == ["", ""]
    assert table.letters[7][4:] == ["", ""]


@pytest.mark.parametrize("is_clustered", [False, True])
def test_significance_letters_control_type_one_error(is_clustered):
    rng = np.random.default_rng(1)
    row_count = 900
    town = np.arange(row_count) // 15
    data = {"sex": rng.choice(["f", "m"], row_count), "region": np.array([*"abcd"])[town % 4]}
    for index in range(30):
        latent = rng.normal(3, 1, row_count) + is_clustered * rng.normal(0, 0.4, 60)[town]
        data[f"q{index}"] = np.rint(latent).clip(1, 5).astype(int)
    design = {"clusters": town} if is_clustered else {}
    estimate = cs.fit(data, weights=rng.lognormal(0, 0.5, row_count), **design)
    assert compute_letter_rate(estimate.build_tab_book(banner=["sex", "region"])) <= 0.05


def test_nets_scores_conditions_and_suppression_are_applied(estimate):
    book = estimate.build_tab_book(
        ["rating", "renews", "region"],
        banner="region",
        nets={"rating": {"Odd": [1, 3, 5]}},
        scores={"renews": {"no": 0, "yes": 100}},
        given={"sex": "f"},
        min_count=30,
    )
    rating, renews, region = book
    assert rating.rows[5:] == ["Odd", "Mean (1 to 5)"]
    assert rating.raw[5, :3] == pytest.approx(rating.raw[[0, 2, 4], :3].sum(axis=0))
    assert renews.estimate[2, :3] == pytest.approx(100 * renews.estimate[1, :3])
    assert rating.base[0] == (simulate_survey().sex == "f").sum()
    assert 0 < rating.base[3] < 30
    assert np.isnan([rating.estimate[:, 3], rating.raw[:, 3]]).all()
    assert not any("C" in cell for row in rating.letters for cell in row)
    assert book.list_printed_rows(rating)[2].values[3] == "*"
    assert np.isnan(region.estimate[:, 1:]).all()
    assert region.estimate[:, 0].sum() == pytest.approx(1)
    assert "net" not in estimate.build_tab_book("rating", banner="sex", nets=False)["rating"].kinds


def test_column_without_respondents_is_blank():
    rows = simulate_survey().drop(columns="weight")
    rows.loc[rows.sex == "m", "renews"] = None
    table = cs.fit(rows).build_tab_book("renews", banner="sex")["renews"]
    assert table.base[2] == 0
    assert np.isnan(table.estimate[:, 2]).all()
    table = cs.fit(rows).build_tab_book("renews", banner="region", given={"sex": "m"})["renews"]
    assert not table.base.any()
    assert np.isnan(table.estimate).all()


def test_numeric_banner_variable_uses_its_bins():
    rng = np.random.default_rng(0)
    estimate = cs.fit({"age": rng.integers(18, 90, 900), "vote": rng.choice(["a", "b"], 900)})
    book = estimate.build_tab_book(banner="age")
    assert book.column_labels[1:] == estimate.levels["age"]
    assert book["vote"].base[1:].sum() == 900


def test_poststratification_and_categorical_covariate_are_applied():
    rows = simulate_survey()[["region", "rating"]]
    zones = {"region": ["east", "north", "west"], "zone": ["coast", "hills", "coast"]}
    census = {"region": zones["region"], "people": [1e4, 1e4, 8e4]}
    estimate = cs.fit(rows, covariates={"region": zones}).poststratify(census)
    table = estimate.build_tab_book(banner="zone")["rating"]
    assert pytest.approx(estimate.table("rating", by="zone").to_numpy()) == table.estimate[:5, 1:].T


def test_process_pool_gives_same_book_and_reports_progress(estimate, book):
    progress_values = []
    with ProcessPoolExecutor(1) as pool:
        parallel_book = estimate.build_tab_book(
            banner=["region", "sex"],
            executor=pool,
            progress=lambda _, fraction: progress_values.append(fraction),
        )
    assert parallel_book.to_pandas().equals(book.to_pandas())
    assert progress_values == pytest.approx([0, 1 / 3, 2 / 3, 1])


@pytest.mark.parametrize("figures", ["smoothed", "direct"])
def test_workbook_contains_and_labels_requested_estimates(estimate, figures, tmp_path):
    book = estimate.build_tab_book(["renews", "rating"], banner="region", figures=figures)
    book.to_excel(tmp_path / "book.xlsx")
    workbook = load_workbook(tmp_path / "book.xlsx")
    assert workbook.sheetnames == ["Contents", "Tables", "Method"]
    sheet = workbook["Tables"]
    assert sheet.freeze_panes == "B4"
    assert sheet["A1"].value == f"{figures.capitalize()} figures"
    link_target = workbook["Contents"]["B6"].hyperlink.location.split("!")[1]
    assert sheet[link_target].value == "Table 2: rating"
    [cells] = [row for row in sheet.iter_rows() if row[0].value == "Top 2: 4 + 5"]
    expected = book["rating"].estimate if figures == "smoothed" else book["rating"].raw
    assert [cell.value for cell in cells[1:]] == pytest.approx(expected[5])
    assert {cell.number_format for cell in cells[1:]} == {"0%"}
    assert "A" in sheet.cell(cells[0].row + 1, 4).value


def test_spss_labels_become_escaped_titles(tmp_path):
    rng = np.random.default_rng(0)
    answers = {1: "=1+1", 2: "<b>fair</b>", 3: "@good", 4: "+great"}
    title = '=HYPERLINK("x") <script>'
    pyreadstat.write_sav(
        pd.DataFrame({"q1": rng.integers(1, 5, 200), "sex": rng.integers(1, 3, 200)}),
        tmp_path / "survey.sav",
        column_labels={"q1": title, "sex": "=Gender"},
        variable_value_labels={"q1": answers, "sex": {1: "-F", 2: "=M"}},
        variable_measure={"q1": "ordinal", "sex": "nominal"},
    )
    cs.fit(tmp_path / "survey.sav").save(tmp_path / "model")
    book = cs.load(tmp_path / "model").build_tab_book(banner="sex", title="=Title")
    book.to_excel(tmp_path / "book.xlsx")
    cells = [
        cell for sheet in load_workbook(tmp_path / "book.xlsx") for row in sheet for cell in row
    ]
    assert "f" not in {cell.data_type for cell in cells}
    expected = {*answers.values(), f"q1. {title}", "=Gender", "=M", "Top 2: @good + +great"}
    assert expected | {"=Title"} <= {cell.value for cell in cells}
    book.to_html(tmp_path / "book.html")
    for page in ((tmp_path / "book.html").read_text("utf-8"), book._repr_html_()):
        assert escape("<b>fair</b>") in page
        assert "<script" not in page
        assert "<b>fair" not in page


def test_workbook_never_overwrites_data(book, tmp_path):
    simulate_survey().to_excel(tmp_path / "data.xlsx")
    with pytest.raises(cs.CatsmoothError, match="may hold data"):
        book.to_excel(tmp_path / "data.xlsx")
    assert len(pd.read_excel(tmp_path / "data.xlsx", engine="openpyxl")) == 600
    for _ in range(2):
        book.to_excel(tmp_path / "book.xlsx")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"banner": []}, "at least one column"),
        ({"banner": ["sex", "sex"]}, "named twice"),
        ({"banner": "sexx"}, "sexx"),
        ({"questions": []}, "no question"),
        ({"figures": "raw"}, "'smoothed', 'direct'"),
        ({"nets": {"rating": [4, 5]}}, "name: .levels."),
        ({"nets": {"rating": {"High": [9]}}}, "9"),
        ({"nets": {"sex": {"All": ["f", "m"]}}}, "not a question"),
        ({"min_count": -1}, "positive number"),
    ],
)
def test_invalid_option_raises(estimate, options, message):
    with pytest.raises(cs.CatsmoothError, match=message):
        estimate.build_tab_book(**{"banner": "sex"} | options)


def test_kernel_estimate_cannot_build_tab_book():
    with pytest.raises(cs.CatsmoothError, match="posterior"):
        cs.fit_table([[3, 1], [2, 5]], bandwidth=0.2).build_tab_book(banner=0)
