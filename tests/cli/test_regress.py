"""The `regress` command."""

import numpy as np
import pandas as pd
import pytest

import catsmooth as cs

COMMAND = "regress flats.csv new_flats.csv --target rent"
COMMAND_WITHOUT_FOLDS = f"{COMMAND} --folds 0"


@pytest.mark.parametrize("method", ["auto", "local-linear", "conditional"])
def test_predictions_match_api(run_cli, method):
    training_rows = pd.read_csv("flats.csv")
    new_rows = pd.read_csv("new_flats.csv").drop(columns="rent")
    model = cs.KernelRegressor(method=method).fit(
        training_rows.drop(columns="rent"), training_rows.rent
    )
    result = run_cli(f"{COMMAND_WITHOUT_FOLDS} --method {method} --confidence 0.8")
    actual = np.transpose([result.parse_floats(name) for name in ("prediction", "lower", "upper")])
    expected = np.column_stack([model.predict(new_rows), model.predict_interval(new_rows, 0.8)])
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_summary_has_cross_validated_scores(run_cli):
    lines = run_cli(f"{COMMAND} --folds 3 --confidence 0.8").stderr.splitlines()
    summary = {heading: tokens for heading, *tokens in map(str.split, lines)}
    assert summary["Numeric"] == ["area,", "distance"]
    assert 70 < float(summary["RMSE"][0]) < 130
    baseline_rmse = float(summary["RMSE"][5])
    assert baseline_rmse == pytest.approx(pd.read_csv("flats.csv").rent.std(), rel=0.01)
    assert 72 < float(summary["Coverage"][0].rstrip("%")) < 88


def test_counts_equal_repeated_rows_and_missing_targets_are_dropped(run_cli):
    training_rows = pd.read_csv("flats.csv")[:60]
    pd.concat([training_rows[5:], training_rows[30:]]).to_csv("flats.csv", index=False)
    expected = run_cli(COMMAND_WITHOUT_FOLDS).parse_floats("prediction")
    training_rows["rent"] = training_rows.rent.where(training_rows.index >= 5)
    training_rows["n"] = 1 + (training_rows.index >= 30)
    training_rows.to_csv("flats.csv", index=False)
    result = run_cli(f"{COMMAND_WITHOUT_FOLDS} --count n")
    assert result.parse_floats("prediction") == pytest.approx(expected, rel=0.05)
    assert "'rent' is missing: 5." in result.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("regress flats.csv new_flats.csv --target region", "region"),
        (
            f"{COMMAND_WITHOUT_FOLDS} --method conditional --bandwidth shared",
            "--method conditional",
        ),
        (f"{COMMAND_WITHOUT_FOLDS} --confidence 90", "confidence"),
    ],
)
def test_invalid_option_is_named_in_error(run_cli, command, message):
    result = run_cli(command)
    assert result.status
    assert not result.stdout
    assert message in result.stderr
