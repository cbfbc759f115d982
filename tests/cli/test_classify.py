"""The `classify` command."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import catsmooth as cs

COMMAND = "classify symptoms.csv new_patients.csv --target diagnosis"
COMMAND_WITHOUT_FOLDS = f"{COMMAND} --folds 0"


@pytest.mark.parametrize("method", ["auto", "classical", "conditional"])
def test_predictions_match_api(run_cli, method):
    training_rows, new_rows = pd.read_csv("symptoms.csv"), pd.read_csv("new_patients.csv")
    classes, true_classes = training_rows.pop("diagnosis"), new_rows.pop("diagnosis")
    model = cs.KernelClassifier(method=method).fit(training_rows, classes)
    result = run_cli(f"{COMMAND_WITHOUT_FOLDS} --method {method}")
    actual = np.transpose([result.parse_floats(f"probability_{name}") for name in model.classes_])
    np.testing.assert_allclose(actual, model.predict_proba(new_rows), atol=1e-6)
    assert [row["prediction"] for row in result.rows] == list(model.predict(new_rows))
    assert [row["diagnosis"] for row in result.rows] == list(true_classes)
    assert "ignored" not in result.stderr


def test_summary_has_cross_validated_scores_and_baselines(run_cli):
    summary = run_cli(f"{COMMAND} --folds 3 --method classical").stderr
    priors = pd.read_csv("symptoms.csv").diagnosis.value_counts(normalize=True)
    assert "cross-validated in 3 folds" in summary
    assert f"; {stats.entropy(priors):.4f} from class proportions alone" in summary
    assert f"; {priors.max():.1%} from the majority class" in summary


def test_target_column_of_new_file_is_ignored(run_cli):
    expected = run_cli(COMMAND_WITHOUT_FOLDS).parse_floats("probability_cold")
    unlabeled_rows = pd.read_csv("new_patients.csv").drop(columns="diagnosis")
    unlabeled_rows.to_csv("new_patients.csv", index=False)
    assert run_cli(COMMAND_WITHOUT_FOLDS).parse_floats("probability_cold") == expected


@pytest.mark.parametrize("options", ["", "--weight w", "--columns fever,sneezing"])
def test_rows_with_missing_class_are_dropped(run_cli, options):
    training_rows = pd.read_csv("symptoms.csv").assign(w=1 + np.arange(120) % 3)
    training_rows[7:].to_csv("symptoms.csv", index=False)
    expected = run_cli(f"{COMMAND_WITHOUT_FOLDS} {options}")
    training_rows.loc[:6, "diagnosis"] = None
    training_rows.to_csv("symptoms.csv", index=False)
    result = run_cli(f"{COMMAND_WITHOUT_FOLDS} {options}")
    assert list(result.rows[0]) == list(expected.rows[0])
    expected_probabilities = expected.parse_floats("probability_cold")
    assert result.parse_floats("probability_cold") == pytest.approx(expected_probabilities)
    assert "'diagnosis' is missing: 7." in result.stderr


def test_ignored_values_are_reported(run_cli):
    new_rows = pd.read_csv("new_patients.csv").drop(columns="chills")
    new_rows.loc[:1, "fever"] = "maybe"
    new_rows.to_csv("new_patients.csv", index=False)
    assert "fever (2), chills (12)" in run_cli(COMMAND_WITHOUT_FOLDS).stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{COMMAND} --folds 1", "--folds"),
        (f"{COMMAND_WITHOUT_FOLDS} --class-weight cold", "--class-weight"),
        (f"{COMMAND_WITHOUT_FOLDS} --class-weight cold=much", "--class-weight"),
        (f"{COMMAND_WITHOUT_FOLDS} --class-weight cold=-1", "--class-weight"),
        (f"{COMMAND_WITHOUT_FOLDS} --class-weight cold=2,cold=3", "names class 'cold' twice"),
        (f"{COMMAND_WITHOUT_FOLDS} --class-weight measles=2", "measles"),
        (f"{COMMAND_WITHOUT_FOLDS} --impossible fever=no", "--impossible"),
        (f"{COMMAND_WITHOUT_FOLDS} -o new_patients.csv", "new_patients.csv"),
        ("classify symptoms.csv new_patients.csv --target illness", "illness"),
        ("classify symptoms.csv survey.csv --target diagnosis", "column"),
    ],
)
def test_invalid_option_is_named_in_error(run_cli, command, message):
    result = run_cli(command)
    assert (result.status, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.mark.parametrize("command", ["table model", "score model survey.csv", "sample model"])
def test_classifier_file_is_rejected_as_estimate(run_cli, command):
    cs.KernelClassifier(bandwidth=0.5).fit([[0], [1], [1]], [0, 1, 1]).save("model")
    result = run_cli(command)
    assert result.status == 1
    assert "holds a classifier" in result.stderr


@pytest.mark.parametrize(("flag", "weights"), [("balanced", "balanced"), ("cold=3", {"cold": 3})])
def test_class_weights_match_api(run_cli, flag, weights):
    training_rows, new_rows = pd.read_csv("symptoms.csv"), pd.read_csv("new_patients.csv")
    classes = training_rows.pop("diagnosis")
    model = cs.KernelClassifier(method="classical", class_weight=weights).fit(
        training_rows, classes
    )
    result = run_cli(f"{COMMAND_WITHOUT_FOLDS} --method classical --class-weight {flag}")
    actual = np.transpose([result.parse_floats(f"probability_{name}") for name in model.classes_])
    np.testing.assert_allclose(
        actual, model.predict_proba(new_rows[training_rows.columns]), atol=1e-6
    )


def test_class_weights_multiply_survey_weights(run_cli):
    training_rows = pd.read_csv("symptoms.csv").assign(w=1 + np.arange(120) % 3)
    training_rows.to_csv("symptoms.csv", index=False)
    command = f"{COMMAND_WITHOUT_FOLDS} --bandwidth 0.2 --weight w"
    actual = run_cli(f"{command} --class-weight cold=3").parse_floats("probability_cold")
    training_rows.loc[training_rows.diagnosis == "cold", "w"] *= 3
    training_rows.to_csv("symptoms.csv", index=False)
    assert actual == pytest.approx(run_cli(command).parse_floats("probability_cold"))
