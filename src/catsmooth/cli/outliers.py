"""The `outliers` command."""

# ruff: noqa: B008  (the default option groups are frozen dataclasses)

from collections.abc import Iterator
from typing import Annotated

from cyclopts import Parameter, validators

from catsmooth.api.fitting import fit_observations
from catsmooth.cli.compute_options import ComputeOptions
from catsmooth.cli.explain_options import ExplainOptions
from catsmooth.cli.file_options import FileOptions
from catsmooth.cli.model_input import ModelThenFiles, open_model_and_data
from catsmooth.cli.options import Output
from catsmooth.cli.output import print_message, write_rows
from catsmooth.cli.scoring import report_absent_columns
from catsmooth.cli.smoothing_options import SmoothingOptions
from catsmooth.cli.variable_options import VariableOptions
from catsmooth.io.batches import Batch
from catsmooth.io.encoding.queries import encode_query
from catsmooth.io.encoding.training import read_observations
from catsmooth.io.readers.reading import read_batches
from catsmooth.predict.conditional.columns import ColumnConditionals
from catsmooth.predict.outlier_detection.scoring import DEFAULT_CONTAMINATION, OutlierScorer
from catsmooth.text import format_count


def run_outliers(
    files: ModelThenFiles,
    /,
    *,
    output: Output = None,
    contamination: Annotated[
        float, Parameter(validator=validators.Number(gt=0, lte=0.5))
    ] = DEFAULT_CONTAMINATION,
    explain_options: ExplainOptions = ExplainOptions(),
    variable_options: VariableOptions = VariableOptions(),
    smoothing_options: SmoothingOptions = SmoothingOptions(),
    file_options: FileOptions = FileOptions(),
    compute_options: ComputeOptions = ComputeOptions(),
) -> None:
    """Append an outlier score (lower is more unusual), a p-value and a flag to each row.

    Each row is scored against the file's other rows, or against a saved model if one is given.

    ```
    catsmooth outliers claims.csv --explain -o checked.csv
    catsmooth outliers claims.model today.csv --contamination 0.01
    ```

    Args:
        contamination: The proportion of the training rows that would be flagged.
    """
    estimate, data = open_model_and_data(
        files, output, file_options, variable_options, smoothing_options
    )
    is_training_data = estimate is None
    with compute_options.create_workers() as workers, workers.manage_job():
        if estimate is None:
            observations = read_observations(
                data, keep_numbers=True, **variable_options.to_keywords()
            )
            # Fit binned rows, so that `--bandwidth` does not select the Gaussian kernel.
            fit_keywords = smoothing_options.to_keywords()
            model = fit_observations(
                observations.discard_numbers(), workers=workers, **fit_keywords
            ).model
            conditionals = ColumnConditionals(model, observations)
        else:
            conditionals = estimate.conditionals
        schema = conditionals.model.observations.schema
        detector = OutlierScorer(conditionals, workers)
        threshold = detector.compute_threshold(contamination)
        outlier_count = row_count = 0

        def score_batches() -> Iterator[Batch]:
            """Yield the batches of `data` with their results appended, and count the outliers."""
            nonlocal outlier_count, row_count
            for batch_index, batch in enumerate(read_batches(data)):
                source = batch.to_source()
                query = encode_query(schema, source, unseen="rare")
                if batch_index == 0:
                    report_absent_columns(schema, batch)
                scores = detector.score_rows(
                    *query, workers, is_training_data=is_training_data, source=source
                )
                results = {
                    "score": scores,
                    "p_value": detector.compute_pvalues(scores, is_training_data=is_training_data),
                    "outlier": (scores < threshold).astype(int),
                }
                outlier_count += int(results["outlier"][batch.row_indices].sum())
                row_count += len(batch.row_indices)
                yield explain_options.append_results(batch, results, conditionals, workers)

        write_rows(score_batches(), output)
    print_message(
        f"Flagged {outlier_count:,} of {format_count(row_count, 'row')}, "
        f"at a contamination of {contamination:g}."
    )
