"""The commands that compute subgroup statistics from a saved model, and `poststratify`."""

# ruff: noqa: B008  (the default option groups are frozen dataclasses)

from collections.abc import Hashable, Sequence
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from catsmooth.cli import syntax
from catsmooth.cli.file_options import FileOptions
from catsmooth.cli.options import Benchmark, Jobs, Keywords, ModelOutput, Output, RepeatedOption
from catsmooth.cli.output import check_outputs, is_terminal, print_message, write_result
from catsmooth.cli.publish_options import PublishOptions
from catsmooth.cli.queries import ModelFile, load_estimate
from catsmooth.cli.subgroup_options import StandardizationOptions, SubgroupOptions
from catsmooth.errors import Option, OptionError
from catsmooth.estimation.estimands.contrasts import ContrastMeasure

IntervalOption = Annotated[
    Literal["auto", "model", "score"],
    Parameter(help="`model` gives credible intervals; `score` uses each subgroup's data alone."),
]


def run_mean(
    model: ModelFile,
    column: str,
    /,
    *,
    scores: RepeatedOption = (),
    interval: IntervalOption = "auto",
    benchmark: Benchmark = None,
    output: Output = None,
    jobs: Jobs = None,
    subgroup_options: StandardizationOptions = StandardizationOptions(),
    publish_options: PublishOptions = PublishOptions(),
) -> None:
    """Print a column's mean, with an interval.

    ```
    catsmooth mean survey.model satisfaction --by region
    catsmooth mean survey.model renews --scores no=0,yes=100
    ```

    Args:
        column: A numeric column or an ordinal variable.
        scores: `low=0,high=10`: the numeric score of each level.
    """
    estimate = load_estimate(model, jobs)
    publish_options.check_outputs(output, [model])
    level_scores = _parse_scores(scores) or None
    result = estimate.mean(
        column, scores=level_scores, interval=interval, **subgroup_options.to_keywords()
    )
    publish_options.publish_result(result, output, benchmark)


def _parse_scores(values: Sequence[str]) -> dict[Hashable, float]:
    """Return the values of `--scores` as `{level: number}`."""
    pairs = syntax.parse_pairs("--scores", values, key_type="level")
    try:
        return {level: float(number or "") for level, number in pairs.items()}
    except ValueError:
        raise OptionError(Option("scores"), " takes LEVEL=NUMBER.") from None


def run_contrast(
    model: ModelFile,
    event: str,
    /,
    *,
    between: str,
    measure: ContrastMeasure = "difference",
    answered: Annotated[bool | None, Parameter(negative="--no-answered")] = None,
    interval: IntervalOption = "auto",
    output: Output = None,
    jobs: Jobs = None,
    subgroup_options: StandardizationOptions = StandardizationOptions(),
    publish_options: PublishOptions = PublishOptions(),
) -> None:
    """Compare an event's probability, or a column's mean, in two groups, with an interval.

    ```
    catsmooth contrast survey.model renews=yes --between region=west,east
    catsmooth contrast crashes.model dead=yes --between seatbelt=none,belted --measure ratio
    ```

    Args:
        event: `COL=x`, or `COL=x,y` for either. `COL` alone compares its means.
        between: `COL=first,second`: the two groups.
        measure: The comparison of the first group with the second.
        answered: Exclude observations with a missing value in the event's columns (the default).
            `--no-answered` counts them as not having the event.
    """
    estimate = load_estimate(model, jobs)
    publish_options.check_outputs(output, [model])
    missing = {None: None, True: "drop", False: "level"}[answered]
    options: Keywords = subgroup_options.to_keywords() | {
        "missing": missing,
        "interval": interval,
        "measure": measure,
    }
    groups = syntax.parse_conditions("--between", [between])
    result = estimate.contrast(syntax.parse_event_or_column(event), between=groups, **options)
    publish_options.publish_result(result, output)


def run_quantile(
    model: ModelFile,
    column: str,
    /,
    *,
    q: Annotated[
        float, Parameter(name=["--q", "-q"], validator=validators.Number(gt=0, lt=1))
    ] = 0.5,
    output: Output = None,
    jobs: Jobs = None,
    subgroup_options: SubgroupOptions = SubgroupOptions(),
    publish_options: PublishOptions = PublishOptions(),
) -> None:
    """Print a quantile of a column, with an interval.

    ```
    catsmooth quantile households.model income --by district
    catsmooth quantile households.model income --q 0.1
    ```

    Args:
        column: A numeric column or an ordinal variable.
        q: The proportion at or below the quantile. 0.5 gives the median.
    """
    estimate = load_estimate(model, jobs)
    publish_options.check_outputs(output, [model])
    result = estimate.quantile(column, q, **subgroup_options.to_keywords())
    publish_options.publish_result(result, output)


def run_estimate_total(
    model: ModelFile,
    event: str,
    /,
    *,
    benchmark: Benchmark = None,
    output: Output = None,
    jobs: Jobs = None,
    subgroup_options: SubgroupOptions = SubgroupOptions(),
    publish_options: PublishOptions = PublishOptions(),
) -> None:
    """Print the population count of an event, or the total of a column, with an interval.

    Each subgroup's population size comes from a census of counts, or otherwise from the weights.

    ```
    catsmooth estimate-total national.model smokes=yes --by county
    catsmooth estimate-total households.model income --by district --benchmark 4.2e9
    ```

    Args:
        event: `COL=x`, or `COL=x,y` for either. `COL` alone gives its total.
    """
    estimate = load_estimate(model, jobs)
    publish_options.check_outputs(output, [model])
    subject = syntax.parse_event_or_column(event)
    result = estimate.estimate_total(subject, **subgroup_options.to_keywords())
    publish_options.publish_result(result, output, benchmark)


def run_poststratify(
    model: ModelFile,
    census: list[str],
    /,
    *,
    output: ModelOutput,
    count: str | None = None,
    jobs: Jobs = None,
    file_options: FileOptions = FileOptions(),
) -> None:
    """Write a new model that is adjusted to known population totals.

    ```
    catsmooth poststratify survey.model census.csv --count people -o national.model
    catsmooth poststratify survey.model ages.csv regions.csv -o raked.model
    ```

    Args:
        census: Population totals by some of the model's columns. Several files are raking margins.
        count: The census column of counts or proportions. By default, the one that was not fitted.
    """
    estimate = load_estimate(model, jobs)
    margins = [file_options.open_files(path) for path in census]
    check_outputs([output], [model, *margins])
    estimate.poststratify(margins, counts=count).save(output)


def run_surprises(
    model: ModelFile,
    /,
    *columns: str,
    by: RepeatedOption = (),
    level: Annotated[float, Parameter(validator=validators.Number(gt=0, lte=1))] = 0.05,
    output: Output = None,
    jobs: Jobs = None,
) -> None:
    """List outlying cells: subgroups whose outcome is far from its held-out prediction.

    ```
    catsmooth surprises trial.model
    catsmooth surprises trial.model event --by drug --level 0.01
    ```

    Args:
        columns: With `--by`, the outcome. Otherwise a table's variables, by default all.
        by: `A,B`: the columns whose level combinations define the subgroups.
        level: The significance level: the largest multiplicity-adjusted p-value to list.
    """
    estimate = load_estimate(model, jobs)
    check_outputs([output], [model])
    outlying_cells = estimate.surprises(*columns, by=syntax.parse_names(by), level=level)
    write_result(outlying_cells, output)
    # Without a message, a CSV file with only a header would look like a failure.
    if not outlying_cells and not is_terminal(output):
        print_message(outlying_cells.caption)
