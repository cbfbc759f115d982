"""The `classify` command."""

# ruff: noqa: B008  (the default option groups are frozen dataclasses)

from typing import Literal

import numpy as np

from catsmooth.arrays import sum_by_index
from catsmooth.cli.compute_options import ComputeOptions
from catsmooth.cli.file_options import FileOptions
from catsmooth.cli.options import Output, Seed
from catsmooth.cli.output import check_outputs, print_message, write_rows
from catsmooth.cli.prediction import (
    FoldCount,
    format_list,
    format_predictor_summary,
    predict_batches,
    read_labeled_rows,
    resolve_fold_count,
)
from catsmooth.cli.smoothing_options import parse_bandwidth
from catsmooth.cli.syntax import is_assignment, parse_pairs
from catsmooth.cli.variable_options import VariableOptions
from catsmooth.data.factors import ColumnLabels, Factor
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations, aggregate_rows
from catsmooth.data.schema import Variable
from catsmooth.errors import OptionError
from catsmooth.estimation.queries.axis_reader import find_level_codes
from catsmooth.io.batches import Batch
from catsmooth.io.encoding.queries import Query
from catsmooth.text import format_label
lazy from catsmooth.predict.classifier import (
    ClassificationMetrics,
    Classifier,
    ClassifierSettings,
    ClassWeightOption,
    compute_class_weights,
)


def run_classify(
    train: str,
    new: str,
    /,
    *,
    target: str,
    output: Output = None,
    method: Literal["auto", "classical", "conditional"] = "auto",
    bandwidth: str = "auto",
    class_weight: str | None = None,
    folds: FoldCount = 5,
    seed: Seed = 0,
    variable_options: VariableOptions = VariableOptions(),
    file_options: FileOptions = FileOptions(),
    compute_options: ComputeOptions = ComputeOptions(),
) -> None:
    """Append the predicted class and the class probabilities to each row of a file.

    ```
    catsmooth classify symptoms.csv new_patients.csv --target diagnosis
    catsmooth classify known.csv new.csv --target label --method classical -o predicted.csv
    ```

    Args:
        train: The file of training rows, whose class is known.
        new: The file of rows to classify.
        target: The column of `train` that holds the class.
        method: The prediction method. With `--bandwidth`, `auto` means `classical`.
        bandwidth: `auto`, `shared`, `each`, `plugin`, a number from 0 to 1, or `A=0.1,B=0.3`.
        class_weight: `balanced`, or `CLASS=3,OTHER=0.5`: a multiplier for each class's weights.
    """
    train_file = file_options.open_files(train)
    new_file = file_options.open_files(new)
    check_outputs([output], [train_file, new_file])
    observations = read_labeled_rows(train_file, target, variable_options, is_numeric=False)
    if class_weight is not None:
        observations = _apply_class_weights(observations, class_weight)
    folds = resolve_fold_count(folds, observations)
    settings = ClassifierSettings(method, parse_bandwidth(bandwidth), random_state=seed)
    with compute_options.create_workers() as workers, workers.manage_job():
        classifier = settings.fit(observations, workers)

        def append_predictions(batch: Batch, query: Query) -> Batch:
            classes = classifier.classes
            probabilities = np.exp(classifier.predict_log_probabilities(query, workers))
            columns = {
                f"probability_{name}": probabilities[:, index] for index, name in enumerate(classes)
            }
            prediction = Factor(ColumnLabels(classes), probabilities.argmax(axis=1))
            return batch.append_label_column("prediction", prediction).append_numeric_columns(
                columns
            )

        write_rows(predict_batches(classifier, new_file, append_predictions), output)
        scores = settings.cross_validate(observations, folds, workers) if folds else None
    print_message(_format_summary(classifier, folds, scores))


def _parse_class_weights(text: str, target: Variable) -> ClassWeightOption:
    """Return the value of `--class-weight` as "balanced" or as `{level: multiplier}`."""
    if text == "balanced":
        return "balanced"
    format_error = OptionError(f"--class-weight takes balanced or CLASS=NUMBER, not {text!r}.")
    if not is_assignment(text):
        raise format_error
    pairs = parse_pairs("--class-weight", [text], key_type="class")
    try:
        multipliers = {name: float(value or "") for name, value in pairs.items()}
    except ValueError:
        raise format_error from None
    return {
        target.levels[find_level_codes(target, name)[0]]: multiplier
        for name, multiplier in multipliers.items()
    }


def _apply_class_weights(observations: Observations, text: str) -> Observations:
    """Return the observations with their weights multiplied as `--class-weight text` specifies."""
    target = observations.schema.variables[-1]
    class_codes = observations.codes[:, -1]
    class_totals = sum_by_index(class_codes, observations.weighted_counts, len(target.levels))
    multipliers = compute_class_weights(
        _parse_class_weights(text, target), target.levels, class_totals
    )
    groups = ObservationGroups.from_observations(observations)
    return aggregate_rows(
        observations.schema,
        observations.codes[groups.row],
        groups.count,
        groups.weight * multipliers[class_codes[groups.row]],
        numbers=None if observations.numbers is None else observations.numbers[groups.row],
        design=observations.design,
        notes=observations.notes,
    )


def _format_summary(
    classifier: Classifier, fold_count: int, scores: ClassificationMetrics | None
) -> str:
    """Return the summary, with each score beside that of predicting from the class priors."""
    priors = classifier.data.weighted_class_counts / classifier.data.rows.sample_size
    class_texts = [
        f"{format_label(name)} ({prior:.1%})"
        for name, prior in zip(classifier.classes, priors, strict=True)
    ]
    target_row = ["Classes", format_list(class_texts)]
    if scores is None:
        return format_predictor_summary(classifier, target_row, [])
    entropy = -priors[priors > 0] @ np.log(priors[priors > 0])
    log_loss = (
        f"{scores.log_loss:.4f} cross-validated in {fold_count} folds; "
        f"{entropy:.4f} from class proportions alone"
    )
    accuracy = f"{scores.accuracy:.1%} cross-validated; {priors.max():.1%} from the majority class"
    score_rows = [["Log-loss", log_loss], ["Accuracy", accuracy]]
    return format_predictor_summary(classifier, target_row, score_rows)
