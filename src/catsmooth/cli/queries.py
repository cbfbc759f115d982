"""The commands that query a saved model: `table` and `sample`."""

# ruff: noqa: B008  (the default option groups are frozen dataclasses)

import warnings
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from cyclopts import Parameter, validators

from catsmooth.api.estimate import Estimate
from catsmooth.api.results import Table
from catsmooth.api.sampling import sample_rows
from catsmooth.cli import syntax
from catsmooth.cli.options import Jobs, Output, RepeatedOption
from catsmooth.cli.output import check_outputs, write_rows
from catsmooth.cli.publish_options import TablePublishOptions
from catsmooth.cli.subgroup_options import TableOptions, parse_table_columns
from catsmooth.data.distinct import deduplicate_rows
from catsmooth.errors import CatsmoothWarning, ModelFileError
from catsmooth.estimation.queries.selection import Conditions
from catsmooth.io.batches import Batch
from catsmooth.loading import load
lazy from catsmooth.report.diagnostics import has_standalone_report

# The report of a joint table with more variables shows margins instead of the most probable cells.
_MAX_REPORTED_VARIABLES = 10
# The maximum number of values (rows times columns) in one batch of synthetic rows.
MAX_BATCH_VALUES = 2**19

ModelFile = Annotated[str, Parameter(help="A file written by `catsmooth fit`.")]


def run_table(
    model: ModelFile,
    /,
    *columns: str,
    output: Output = None,
    jobs: Jobs = None,
    table_options: TableOptions = TableOptions(),
    publish_options: TablePublishOptions = TablePublishOptions(),
) -> None:
    """Print a joint, marginal or conditional table from a model.

    ```
    catsmooth table survey.model region renews
    catsmooth table survey.model renews --by region,age --plot renews.png
    catsmooth table survey.model renews=yes --by region --standardize age
    catsmooth table survey.model renews --given region=west,age=60+
    catsmooth table survey.model --interval none -o cells.parquet
    ```

    Args:
        columns: The table's variables, or an event `COL=x`. By default, all that are not given.
    """
    estimate = load_estimate(model, jobs)
    publish_options.check_outputs(output, [model])
    is_event = any(syntax.is_assignment(name) and name not in estimate.columns for name in columns)
    outcomes = parse_table_columns(columns) if is_event else columns
    result = estimate.table(*outcomes, **table_options.to_keywords())
    publish_table(estimate, result, output, table_options, publish_options)


def publish_table(
    estimate: Estimate,
    table: Table,
    output: str | None,
    table_options: TableOptions,
    publish_options: TablePublishOptions,
) -> None:
    """Write `table`, its figures and a report that can include the joint model's diagnostics."""

    def write_report(path: str, result: Table) -> None:
        is_joint_table = not (result.by or result.given) and len(result.labels) == len(
            estimate.columns
        )
        is_high_dimensional = (
            is_joint_table and len(result.labels) > _MAX_REPORTED_VARIABLES and result.rule is None
        )
        list_rows = publish_options.list_rows
        if list_rows and has_standalone_report(estimate.survey, result):
            warnings.warn(
                "--list-rows has no effect, because this table's report does not show the joint "
                "model. Report the joint table, without reliability thresholds.",
                CatsmoothWarning,
                stacklevel=1,
            )
        estimate.report(path, None if is_high_dimensional else result, list_rows=list_rows)

    publish_options.publish_result(table, output, table_options.benchmark, write_report)


def run_sample(
    model: ModelFile,
    /,
    *,
    rows: Annotated[int, Parameter(alias="-n", validator=validators.Number(gte=0))] = 10,
    given: RepeatedOption = (),
    seed: Annotated[int | None, Parameter(validator=validators.Number(gte=0))] = None,
    output: Output = None,
    jobs: Jobs = None,
) -> None:
    """Draw synthetic rows from a model. They are not anonymized.

    ```
    catsmooth sample survey.model -n 1000 -o synthetic.csv
    catsmooth sample survey.model -n 20 --given region=west --seed 7
    ```

    Args:
        rows: The number of rows to draw.
        given: `A=x,B=y`: the levels to condition on.
        seed: A seed that makes the rows reproducible. By default, every run draws new rows.
    """
    estimate = load_estimate(model, jobs)
    conditions = syntax.parse_pairs("--given", given)
    check_outputs([output], [model])
    write_rows(_sample_batches(estimate, rows, conditions, np.random.default_rng(seed)), output)


def _sample_batches(
    estimate: Estimate, row_count: int, given: Conditions, rng: np.random.Generator
) -> Iterator[Batch]:
    """Yield `row_count` synthetic rows in batches, so that memory use is bounded.

    Zero rows give one empty batch, so that the header is still written.
    """
    model = estimate.model
    max_batch_size = max(1, MAX_BATCH_VALUES // len(model.observations.schema.variables))
    # `split_range` would build a list of all batches, whose size grows with `row_count`.
    for start in range(0, row_count or 1, max_batch_size):
        batch_size = min(max_batch_size, row_count - start)
        schema, codes = sample_rows(
            model, estimate.observations, batch_size, given, rng, estimate.get_workers()
        )
        yield Batch.from_codes(schema.variables, *deduplicate_rows(codes, schema.level_counts))


def load_estimate(path: str, jobs: int | None) -> Estimate:
    """Return the `Estimate` saved at `path`, set to use `jobs` threads."""
    estimate = load(path)
    if not isinstance(estimate, Estimate):
        raise ModelFileError(
            f"{path} holds a classifier or regressor. Give a model from `catsmooth fit`."
        )
    estimate.n_jobs = jobs
    return estimate
