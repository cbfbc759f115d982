"""The commands `two-sample-test` and `independence-test`."""

import pytest

import catsmooth as cs


def test_two_sample_test_matches_api(run_cli):
    result = run_cli(
        "two-sample-test survey.csv survey_weighted.csv --weight weight --only-in second"
    )
    expected = cs.two_sample_test("survey.csv", "survey_weighted.csv", weights=(None, "weight"))
    assert [row["column"] for row in result.rows] == expected.details["column"]
    assert result.parse_floats("pvalue") == expected.details["pvalue"].tolist()
    assert set(result.parse_floats("overall_pvalue")) == {expected.pvalue}
    assert expected.headline() in result.stderr


def test_independence_test_matches_api(run_cli):
    result = run_cli("independence-test survey.csv region,age renews --given satisfaction --seed 3")
    expected = cs.independence_test(
        "survey.csv", ["region", "age"], "renews", "satisfaction", random_state=3
    )
    assert {row["a"] for row in result.rows} == {"region", "age"}
    assert result.parse_floats("pvalue") == expected.details["pvalue"].tolist()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("two-sample-test survey.csv symptoms.csv", "list those to compare in --columns"),
        ("two-sample-test survey.csv survey.csv --replicates a,b", "--clusters"),
        ("two-sample-test survey.csv survey.csv -o survey.csv", "survey.csv"),
        ("independence-test survey.csv region plan", "no column 'plan'"),
        ("independence-test survey.csv region age --columns age", "after the file"),
        ("independence-test survey.csv age renews --clusters region", "No valid test"),
    ],
)
def test_invalid_option_is_named_in_error(run_cli, command, message):
    result = run_cli(command)
    assert result.status
    assert message in result.stderr
    assert not result.stdout
