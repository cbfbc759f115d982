"""The commands that fit data files: `smooth` and `fit`."""

# ruff: noqa: B008  (the default option groups are frozen dataclasses)

from collections.abc import Sequence
from typing import Annotated

from cyclopts import Parameter

from catsmooth.api.estimate import Estimate
from catsmooth.api.fitting import fit_observations
from catsmooth.api.summary import summarize_model, summarize_question
from catsmooth.cli import syntax
from catsmooth.cli.areas import AreaOptions
from catsmooth.cli.compute_options import ComputeOptions
from catsmooth.cli.file_options import FileOptions
from catsmooth.cli.options import (
    Files,
    Flag,
    Keywords,
    ListRows,
    ModelOutput,
    Output,
    RepeatedOption,
    Report,
)
from catsmooth.cli.output import check_outputs, print_message
from catsmooth.cli.publish_options import TablePublishOptions, check_list_rows
from catsmooth.cli.queries import publish_table
from catsmooth.cli.response_options import ResponseOptions
from catsmooth.cli.smoothing_options import SmoothingOptions
from catsmooth.cli.subgroup_options import TableOptions, parse_table_columns
from catsmooth.cli.variable_options import VariableOptions
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.estimation.queries.axis_reader import AxisReader
from catsmooth.estimation.queries.selection import Selection
from catsmooth.io.encoding.multiple_response import read_response_observations
from catsmooth.io.in_memory.decoding import check_name_conflicts
from catsmooth.io.readers.datafile import DataFile
from catsmooth.io.side_information.attachment import attach_side_information

HeldOut = Annotated[
    Flag, Parameter(help="Compare five-fold cross-validated scores with simple baselines.")
]


def run_smooth(
    files: Files,
    /,
    *,
    table: Annotated[
        RepeatedOption,
        Parameter(
            help="`A,B`: the outcome columns, by default all the others; or an event, `A=x`."
        ),
    ] = (),
    census: Annotated[
        RepeatedOption,
        Parameter(help="Population totals to poststratify to. Repeat it to rake to margins."),
    ] = (),
    census_count: Annotated[
        str | None, Parameter(help="The census column of counts or proportions.")
    ] = None,
    output: Output = None,
    held_out: HeldOut = False,
    variable_options: VariableOptions = VariableOptions(),
    response_options: ResponseOptions = ResponseOptions(),
    smoothing_options: SmoothingOptions = SmoothingOptions(),
    area_options: AreaOptions = AreaOptions(),
    table_options: TableOptions = TableOptions(),
    publish_options: TablePublishOptions = TablePublishOptions(),
    file_options: FileOptions = FileOptions(),
    compute_options: ComputeOptions = ComputeOptions(),
) -> None:
    r"""Smooth a table and print every cell's probability.

    Inside an option's value, write a comma as `\,` and an equals sign as `\=`.

    ```
    catsmooth smooth survey.csv --table renews --by region,age
    catsmooth smooth poll.csv --table vote=yes --by state --census census.csv
    catsmooth smooth survey.csv --columns region,renews
    catsmooth smooth cells.csv --count n --order size=small,medium,large
    catsmooth smooth survey.csv --given region=west -o west.csv
    catsmooth smooth survey.xlsx --weight w --report survey.html
    ```
    """
    data = file_options.open_files(files)
    fit_keywords = smoothing_options.to_keywords()
    table_keywords = table_options.to_keywords()
    margins = [DataFile(path) for path in census]
    columns = parse_table_columns(table)
    publish_options.check_outputs(output, [data, *margins, *area_options.paths])
    with compute_options.create_workers() as workers:
        observations = _read_observations(data, variable_options, response_options, area_options)
        _check_table_request(observations, table, table_keywords)
        estimate = fit_observations(observations, workers=workers, is_lazy=True, **fit_keywords)
        if margins:
            estimate = estimate.poststratify(margins, counts=census_count)
        # A subgroup query is summarized by its multilevel model, so no joint model is fitted.
        is_subgroup_query = (
            bool(columns or table_keywords["by"]) and estimate.survey.is_multilevel and not held_out
        )
        if not is_subgroup_query:
            _print_summary(estimate, workers, held_out=held_out)
        result = estimate.table(*columns, **table_keywords)
        if is_subgroup_query:
            print_message(f"{summarize_question(estimate.observations, result.model)}\n")
    publish_table(estimate, result, output, table_options, publish_options)


def run_fit(
    files: Files,
    /,
    *,
    output: ModelOutput,
    report: Report = None,
    list_rows: ListRows = False,
    held_out: HeldOut = False,
    variable_options: VariableOptions = VariableOptions(),
    response_options: ResponseOptions = ResponseOptions(),
    smoothing_options: SmoothingOptions = SmoothingOptions(),
    area_options: AreaOptions = AreaOptions(),
    file_options: FileOptions = FileOptions(),
    compute_options: ComputeOptions = ComputeOptions(),
) -> None:
    r"""Fit a model and save it for `table`, `score` and `sample`.

    The model file contains the distinct training rows.
    Inside an option's value, write a comma as `\,` and an equals sign as `\=`.

    ```
    catsmooth fit survey.csv --order satisfaction -o survey.model
    catsmooth fit 2023.csv 2024.csv --bandwidth shared -o both.model
    catsmooth fit parts/ --scheduler tcp://127.0.0.1:8786 -o big.model
    ```
    """
    data = file_options.open_files(files)
    fit_keywords = smoothing_options.to_keywords()
    check_list_rows(list_rows, report)
    check_outputs([output, report], [data, *area_options.paths])
    with compute_options.create_workers() as workers:
        observations = _read_observations(data, variable_options, response_options, area_options)
        estimate = fit_observations(observations, workers=workers, **fit_keywords)
        estimate.save(output)
        _print_summary(estimate, workers, held_out=held_out)
    if report is not None:
        estimate.report(report, list_rows=list_rows)


def _read_observations(
    data: DataFile,
    variable_options: VariableOptions,
    response_options: ResponseOptions,
    area_options: AreaOptions,
) -> Observations:
    """Return the encoded observations of `data`, with any area-level data attached."""
    observations = read_response_observations(
        data, response_options.parse_questions(), **variable_options.to_keywords()
    )
    return attach_side_information(observations, **area_options.to_keywords())


def _check_table_request(
    observations: Observations, columns: Sequence[str], table_keywords: Keywords
) -> None:
    """Raise an error before fitting if the table is too large or its column names conflict."""
    schema = observations.schema
    reader = AxisReader(schema, schema)
    if not table_keywords["by"] and not columns:
        reader.read_condition_axes(table_keywords["given"])
    if any(map(syntax.is_assignment, columns)):
        return
    find_index = schema.name_lookup.find_name
    given_indices = list(map(find_index, table_keywords["given"]))
    table_indices = (
        map(find_index, [*table_keywords["by"], *syntax.parse_names(columns)])
        if columns
        else range(len(schema.names))
    )
    axes = tuple(
        reader.read_axis(schema.names[index])
        for index in table_indices
        if index is not None and index not in given_indices
    )
    if not columns:
        Selection(schema, (), axes).check_size(1)
    result_names = ["count", "probability"]
    if table_keywords["interval"] is not None:
        result_names += ["lower", "upper"]
    check_name_conflicts([axis.label for axis in axes], result_names)


def _print_summary(estimate: Estimate, workers: Workers, *, held_out: bool) -> None:
    """Print the summary of the joint model to standard error."""
    with workers.manage_job():
        summary = summarize_model(estimate.model, workers, held_out=held_out)
    print_message(f"{summary}\n")
