"""Tables and tab books of multiple-response (select-all-that-apply) questions."""

import numpy as np
import pandas as pd
import pytest

import catsmooth as cs

pytestmark = pytest.mark.filterwarnings("error")
OPTIONS = ["radio", "tv", "web"]


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    is_young = rng.random(400) < 0.5
    probabilities = np.where(is_young[:, None], [0.3, 0.4, 0.9], [0.3, 0.8, 0.4])
    is_selected = rng.random((400, 3)) < probabilities
    frame = pd.DataFrame(is_selected, columns=OPTIONS)
    frame["media"] = [
        "; ".join(rng.permutation(np.array(OPTIONS)[row])) or None for row in is_selected
    ]
    return frame.assign(group=np.where(is_young, "young", "old"), weight=rng.lognormal(0, 0.3, 400))


def fit_delimited(data, **options):
    return cs.fit(data, ["group", "media"], multiple_response={"media": ";"}, **options)


def test_delimited_answers_give_proportion_among_respondents(rows):
    estimate = fit_delimited(rows, weights="weight")
    assert estimate.columns == ["group", "media: radio", "media: tv", "media: web"]
    table, answered = estimate.table("media", by="group"), rows.dropna()
    expected = [
        np.average(group[OPTIONS], 0, group.weight) for _, group in answered.groupby("group")
    ]
    assert table.raw == pytest.approx(np.ravel(expected))
    assert table.observations == len(answered)
    assert table.levels["media"] == OPTIONS
    option_table = estimate.table({"media: tv": True}, by="group", missing="drop", interval="score")
    assert table.probability[1::3] == pytest.approx(option_table.probability)
    score_table = estimate.table("media", by="group", interval="score")
    assert score_table.lower[1::3] == pytest.approx(option_table.lower)
    assert table.draws(2000).mean(axis=0) == pytest.approx(table.probability, abs=0.01)


def test_files_checkbox_columns_and_saved_models_agree(rows, tmp_path):
    expected = fit_delimited(rows, weights=False).table("media", by="group").to_pandas()
    rows.drop(columns="weight").to_csv(tmp_path / "rows.csv", index=False)
    from_file = cs.fit(tmp_path / "rows.csv", exclude=OPTIONS, multiple_response={"media": ";"})
    from_file.save(tmp_path / "model")
    checkbox_columns = {
        f"q_{index}": [name if is_selected else None for is_selected in rows[name]]
        for index, name in enumerate(OPTIONS)
    }
    from_checkboxes = cs.fit(
        checkbox_columns | {"group": rows.group},
        multiple_response={"media": list(checkbox_columns)},
    )
    for estimate in (from_file, cs.load(tmp_path / "model"), from_checkboxes):
        table = estimate.table("media", by="group")
        assert table.levels["media"] == OPTIONS
        assert table.probability == pytest.approx(expected.probability)


def test_all_zero_indicator_row_counts_as_respondent(rows):
    data = rows[OPTIONS].astype(int).assign(group=rows.group)
    table = cs.fit(data, multiple_response={"media": OPTIONS}).table("media")
    assert table.observations == 400
    assert table.raw == pytest.approx(rows[OPTIONS].mean())


def test_tab_book_net_counts_each_respondent_once(rows):
    nets = {"media": {"Broadcast": ["radio", "tv"]}}
    [table] = fit_delimited(rows, weights=False).build_tab_book(banner="group", nets=nets)
    answered = rows.dropna()
    assert table.rows == [*OPTIONS, "Broadcast"]
    assert table.base[0] == len(answered)
    assert table.raw[3, 0] == pytest.approx((answered.radio | answered.tv).mean())
    assert table.estimate[3] == pytest.approx(table.raw[3], abs=0.03)
    assert table.letters[1:3] == [["", "B", ""], ["", "", "A"]]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (["media"], "separator"),
        ({"media": ""}, "separator"),
        ({"medium": ";"}, "medium"),
        ({"q": ["a", "codes"]}, "Recode it"),
        ({"q": ["a", "a"]}, "twice"),
        ({"media": ["a", "b"]}, "also a column"),
    ],
)
def test_invalid_declaration_raises(option, message):
    data = {"media": ["tv", "web"], "a": [0, 1], "b": [1, 0], "codes": [1, 2]}
    with pytest.raises(cs.CatsmoothError, match=message):
        cs.fit(data, multiple_response=option)


def test_question_cannot_define_subgroups(rows):
    with pytest.raises(cs.CatsmoothError, match=r"multiple-response question.*'media: radio'"):
        fit_delimited(rows, weights=False).table("group", by="media")
