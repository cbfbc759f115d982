"""The `score` command."""

# ruff: noqa: B008  (the default option groups are frozen dataclasses)

from collections.abc import Iterator
from typing import Literal

import numpy as np

from catsmooth.api.estimate import Estimate
from catsmooth.api.scoring import score_query
from catsmooth.cli.compute_options import ComputeOptions
from catsmooth.cli.explain_options import ExplainOptions
from catsmooth.cli.file_options import FileOptions
from catsmooth.cli.options import Files, Output
from catsmooth.cli.output import check_outputs, print_message, write_rows
from catsmooth.cli.queries import ModelFile, load_estimate
from catsmooth.compute.workers import Workers
from catsmooth.data.labels import format_label_list
from catsmooth.data.schema import Schema
from catsmooth.io.batches import Batch
from catsmooth.io.encoding.queries import UnseenOption, encode_query
from catsmooth.io.readers.datafile import DataFile
from catsmooth.io.readers.reading import read_batches


def run_score(
    model: ModelFile,
    files: Files,
    /,
    *,
    output: Output = None,
    unseen: Literal["error", "rare"] = "error",
    explain_options: ExplainOptions = ExplainOptions(),
    file_options: FileOptions = FileOptions(),
    compute_options: ComputeOptions = ComputeOptions(),
) -> None:
    """Append its probability under a model to each row of a file.

    Columns are matched by name, and those that the file lacks are marginalized out.

    ```
    catsmooth score survey.model new.csv
    catsmooth score survey.model new.csv --explain --top 1
    catsmooth score logs.model today.parquet --unseen rare -o scored.parquet
    ```

    Args:
        unseen: `rare` scores a new level like a declared but unobserved one.
    """
    estimate = load_estimate(model, compute_options.jobs)
    data = file_options.open_files(files)
    check_outputs([output], [model, data])
    with compute_options.create_workers() as workers, workers.manage_job():
        write_rows(_score_batches(estimate, data, unseen, explain_options, workers), output)


def _score_batches(
    estimate: Estimate,
    data: DataFile,
    unseen: UnseenOption,
    explain_options: ExplainOptions,
    workers: Workers,
) -> Iterator[Batch]:
    """Yield the batches of `data` with their probabilities and any explanations appended."""
    schema = estimate.model.observations.schema
    scored_row_count = 0
    for batch in read_batches(data):
        query = encode_query(schema, batch.to_source(), unseen=unseen)
        if not scored_row_count:
            report_absent_columns(schema, batch)
        workers.progress.start_stage(f"Scoring from row {scored_row_count + 1:,}")
        log_probabilities, standard_errors = score_query(estimate.model, query, workers)
        results = {"log_probability": log_probabilities, "probability": np.exp(log_probabilities)}
        if estimate.model.density.may_simulate:
            results["standard_error"] = (
                np.zeros(len(log_probabilities)) if standard_errors is None else standard_errors
            )
        scored_row_count += len(batch.row_indices)
        yield explain_options.append_results(batch, results, estimate.conditionals, workers)


def report_absent_columns(schema: Schema, batch: Batch) -> None:
    """Print the model's variables that `batch` has no column for."""
    present_indices = set(map(schema.name_lookup.find_name, batch.names))
    absent_names = [name for index, name in enumerate(schema.names) if index not in present_indices]
    if absent_names:
        print_message(
            "Marginalized out, because the file has no such column: "
            f"{format_label_list(absent_names)}."
        )
