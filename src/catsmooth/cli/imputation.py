"""The `impute` command."""

# ruff: noqa: B008  (the default option groups are frozen dataclasses)

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from cyclopts import Parameter, validators

from catsmooth.api.fitting import fit_observations
from catsmooth.api.imputation import MAX_DRAWS, SourceImputer
from catsmooth.cli.compute_options import ComputeOptions
from catsmooth.cli.file_options import FileOptions
from catsmooth.cli.model_input import ModelThenFiles, open_model_and_data
from catsmooth.cli.options import Output
from catsmooth.cli.output import print_message, write_rows
from catsmooth.cli.smoothing_options import SmoothingOptions
from catsmooth.cli.variable_options import VariableOptions
from catsmooth.compute.workers import Workers
from catsmooth.data.factors import Factor, stack_factors
from catsmooth.errors import OptionError
from catsmooth.io.batches import Batch
from catsmooth.io.encoding.queries import UnseenOption
from catsmooth.io.encoding.training import read_observations
from catsmooth.io.readers.datafile import DataFile
from catsmooth.io.readers.reading import read_batches
from catsmooth.predict.conditional.columns import ColumnConditionals
from catsmooth.predict.imputation import ParameterDraw
from catsmooth.text import format_count


@dataclass
class _ImputationCounts:
    """Running totals for the final message, over the columns that are imputed."""

    missing_value_count: int = 0
    incomplete_row_count: int = 0
    row_count: int = 0

    def add_batch(self, batch: Batch, source_imputer: SourceImputer) -> None:
        """Add the rows and missing values of `batch` to the totals."""
        missing_counts = np.sum(source_imputer.missing_masks, axis=0)[batch.row_indices]
        self.missing_value_count += int(missing_counts.sum())
        self.incomplete_row_count += int(np.count_nonzero(missing_counts))
        self.row_count += len(missing_counts)


def run_impute(
    files: ModelThenFiles,
    /,
    *,
    output: Output = None,
    draws: Annotated[
        int | None, Parameter(validator=validators.Number(gte=1, lte=MAX_DRAWS))
    ] = None,
    unseen: Literal["error", "rare"] = "error",
    variable_options: VariableOptions = VariableOptions(),
    smoothing_options: SmoothingOptions = SmoothingOptions(),
    file_options: FileOptions = FileOptions(),
    compute_options: ComputeOptions = ComputeOptions(),
) -> None:
    """Impute the missing values in a file, with a saved model or one fitted to the file.

    ```
    catsmooth impute survey.csv -o filled.csv
    catsmooth impute survey.model new.csv --draws 20 -o draws.parquet
    ```

    Args:
        draws: For multiple imputation, write the rows this many times with random draws and a
            `draw` column. By default, a level is imputed by its mode and a number by its mean.
        unseen: `rare` keeps a level that the model does not have, and imputes its row without it.
    """
    estimate, data = open_model_and_data(
        files, output, file_options, variable_options, smoothing_options
    )
    options = variable_options.to_keywords()
    if options["missing"] == "drop":
        raise OptionError("Incomplete rows are needed here. Leave out --drop-missing.")
    options["missing"] = "unknown"
    counts = _ImputationCounts()
    with compute_options.create_workers() as workers, workers.manage_job():
        if estimate is None:
            observations = read_observations(data, keep_numbers=True, **options)
            estimate = fit_observations(
                observations, workers=workers, **smoothing_options.to_keywords()
            )
        conditionals = estimate.conditionals
        if draws is None:
            batches = _impute_point_estimates(conditionals, data, unseen, workers, counts)
        else:
            seed = smoothing_options.seed
            batches = _draw_imputations(conditionals, data, unseen, draws, seed, workers, counts)
        write_rows(batches, output)
    draw_text = f", in each of {draws:,} draws" if draws and draws > 1 else ""
    print_message(
        f"Imputed {format_count(counts.missing_value_count, 'missing value')} in "
        f"{counts.incomplete_row_count:,} of {format_count(counts.row_count, 'row')}{draw_text}."
    )


def _impute_point_estimates(
    conditionals: ColumnConditionals,
    data: DataFile,
    unseen: UnseenOption,
    workers: Workers,
    counts: _ImputationCounts,
) -> Iterator[Batch]:
    """Yield the batches of `data`, imputed by conditional modes and means."""
    for batch in read_batches(data):
        source_imputer = SourceImputer(conditionals, batch.to_source(), unseen, workers)
        counts.add_batch(batch, source_imputer)
        yield _replace_columns(batch, source_imputer.impute_point_estimates())


def _draw_imputations(
    conditionals: ColumnConditionals,
    data: DataFile,
    unseen: UnseenOption,
    draws: int,
    seed: int,
    workers: Workers,
    counts: _ImputationCounts,
) -> Iterator[Batch]:
    """Yield the batches of `draws` randomly imputed copies of `data`.

    The file is read again for each draw, so that each copy is contiguous and in order. All batches
    of a copy use the same draw of the model's parameters.
    """
    rng = np.random.default_rng(seed)
    for draw_number in range(1, draws + 1):
        workers.progress.start_stage(f"Draw {draw_number:,} of {draws:,}")
        parameters: list[ParameterDraw] = []
        for distinct_batch in read_batches(data):
            # A batch stores duplicate rows once. Expand them, so that each is drawn independently.
            factors = distinct_batch.factors._replace(
                codes=distinct_batch.factors.codes[distinct_batch.row_indices]
            )
            batch = Batch(distinct_batch.names, factors, np.arange(len(distinct_batch.row_indices)))
            source_imputer = SourceImputer(conditionals, batch.to_source(), unseen, workers)
            if draw_number == 1:
                counts.add_batch(batch, source_imputer)
            parameters = parameters or [source_imputer.imputer.draw_parameters(rng)]
            [columns] = source_imputer.draw_imputations(parameters, rng)
            draw_column = np.full(len(batch.row_indices), draw_number)
            yield _replace_columns(batch, columns).append_numeric_columns({"draw": draw_column})


def _replace_columns(batch: Batch, columns: Mapping[int, Factor]) -> Batch:
    """Return `batch` with the columns at the given indices replaced."""
    all_columns = dict(enumerate(batch.factors.split_columns())) | dict(columns)
    return batch._replace(factors=stack_factors(list(all_columns.values())))
