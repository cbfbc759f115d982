"""The `regress` command."""

# ruff: noqa: B008  (the default option groups are frozen dataclasses)

from typing import Annotated, Literal

from cyclopts import Parameter, validators

from catsmooth.cli.compute_options import ComputeOptions
from catsmooth.cli.file_options import FileOptions
from catsmooth.cli.options import Output, Seed
from catsmooth.cli.output import check_outputs, print_message, write_rows
from catsmooth.cli.prediction import (
    FoldCount,
    format_predictor_summary,
    predict_batches,
    read_labeled_rows,
    resolve_fold_count,
)
from catsmooth.cli.smoothing_options import parse_bandwidth
from catsmooth.cli.variable_options import VariableOptions
from catsmooth.io.batches import Batch
from catsmooth.io.encoding.queries import Query
from catsmooth.text import format_label
lazy from catsmooth.predict.regressor import RegressionMetrics, Regressor, RegressorSettings


def run_regress(
    train: str,
    new: str,
    /,
    *,
    target: str,
    output: Output = None,
    confidence: Annotated[float, Parameter(validator=validators.Number(gt=0, lt=1))] = 0.95,
    method: Literal["auto", "local-constant", "local-linear", "conditional"] = "auto",
    bandwidth: str = "auto",
    folds: FoldCount = 5,
    seed: Seed = 0,
    variable_options: VariableOptions = VariableOptions(),
    file_options: FileOptions = FileOptions(),
    compute_options: ComputeOptions = ComputeOptions(),
) -> None:
    """Append a predicted value and its prediction interval to each row of a file.

    ```
    catsmooth regress flats.csv new_flats.csv --target rent
    catsmooth regress known.csv new.csv --target price --confidence 0.9 -o predicted.csv
    ```

    Args:
        train: The file of training rows, whose target is known.
        new: The file of rows to predict.
        target: The column of `train` that holds the numeric target.
        confidence: The nominal coverage of the prediction intervals.
        method: The prediction method. With `--bandwidth`, `auto` means `local-constant`.
        bandwidth: `auto`, `each`, `shared`, or `A=0.1,B=2.5`: from 0 to 1 for a categorical
            column, and in its own units for a numeric one.
    """
    train_file = file_options.open_files(train)
    new_file = file_options.open_files(new)
    check_outputs([output], [train_file, new_file])
    observations = read_labeled_rows(train_file, target, variable_options, is_numeric=True)
    folds = resolve_fold_count(folds, observations)
    settings = RegressorSettings(method, parse_bandwidth(bandwidth), seed)
    with compute_options.create_workers() as workers, workers.manage_job():
        regressor = settings.fit(observations, workers)

        def append_predictions(batch: Batch, query: Query) -> Batch:
            mean, lower, upper = regressor.predict_with_intervals(query, confidence, workers).T
            return batch.append_numeric_columns(
                {"prediction": mean, "lower": lower, "upper": upper}
            )

        write_rows(predict_batches(regressor, new_file, append_predictions), output)
        scores = (
            settings.cross_validate(observations, folds, confidence, workers) if folds else None
        )
    print_message(_format_summary(regressor, folds, confidence, scores))


def _format_summary(
    regressor: Regressor, fold_count: int, confidence: float, scores: RegressionMetrics | None
) -> str:
    """Return the summary, with the RMSE beside that of predicting the mean."""
    data = regressor.data
    mean, standard_deviation = data.target_moments
    target_row = ["Target", f"{format_label(data.target.name)}, with mean {mean:.5g}"]
    if scores is None:
        return format_predictor_summary(regressor, target_row, [])
    rmse = (
        f"{scores.root_mean_squared_error:.4g} cross-validated in {fold_count} folds; "
        f"{standard_deviation:.4g} from the mean alone"
    )
    coverage = f"{scores.coverage:.1%} cross-validated, by {100 * confidence:g}% intervals"
    return format_predictor_summary(regressor, target_row, [["RMSE", rmse], ["Coverage", coverage]])
