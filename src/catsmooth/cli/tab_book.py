"""The `tab-book` command."""

# ruff: noqa: B008  (the default option groups are frozen dataclasses)

from collections.abc import Sequence
from typing import Annotated

from cyclopts import Parameter

from catsmooth.api.fitting import fit_observations
from catsmooth.api.tab_book import build_tab_book
from catsmooth.cli import syntax
from catsmooth.cli.compute_options import ComputeOptions
from catsmooth.cli.file_options import FileOptions
from catsmooth.cli.options import Confidence, Flag, RepeatedOption
from catsmooth.cli.output import check_outputs
from catsmooth.cli.queries import load_estimate
from catsmooth.cli.response_options import ResponseOptions
from catsmooth.cli.variable_options import VariableOptions
from catsmooth.compute.workers import Workers
from catsmooth.errors import OptionError
from catsmooth.estimation.tab_book.layout import EstimateKind, TabBookOptions
from catsmooth.io.encoding.multiple_response import read_response_observations
from catsmooth.io.model_files.archive import is_model_file


def run_tab_book(
    files: Annotated[list[str], Parameter(help="Data files, or one file from `catsmooth fit`.")],
    /,
    *,
    banner: RepeatedOption,
    output: Annotated[RepeatedOption, Parameter(alias="-o")],
    questions: RepeatedOption = (),
    net: RepeatedOption = (),
    no_nets: Flag = False,
    scores: RepeatedOption = (),
    given: RepeatedOption = (),
    figures: EstimateKind = "smoothed",
    confidence: Confidence = 0.95,
    min_count: float | None = None,
    title: str = "Tab book",
    variable_options: VariableOptions = VariableOptions(),
    response_options: ResponseOptions = ResponseOptions(),
    file_options: FileOptions = FileOptions(),
    compute_options: ComputeOptions = ComputeOptions(),
) -> None:
    """Cross-tabulate questions by a banner, with bases, nets, means and significance letters.

    ```
    catsmooth tab-book survey.sav --banner region,sex --weight w -o tables.xlsx -o tables.html
    catsmooth tab-book survey.model --banner age --questions rating --net rating=Good:4,5 -o t.xlsx
    ```

    Args:
        banner: `A,B`: the variables whose levels form the columns of every table.
        output: A .xlsx or .html file. Repeatable.
        questions: `A,B`: the columns to tabulate. By default, all that are not in the banner.
        net: `COL=NAME:a,b`: a row that combines these answers. Repeatable.
        no_nets: Omit the top-two and bottom-two nets of rating scales.
        scores: `COL=low:0,high:10`: the numeric score of each answer in a mean. Repeatable.
        given: `A=x,B=y`: the levels to condition on. `A=x,y` matches either.
        figures: `direct` prints each column's weighted percentages without smoothing.
        min_count: The minimum base (unweighted count). Columns below it are suppressed.
        title: The title of the tab book.
    """
    if bad_paths := [path for path in output if not path.lower().endswith((".xlsx", ".html"))]:
        raise OptionError(f"A tab book is a .xlsx or .html file, unlike {bad_paths[0]!r}.")
    if no_nets and net:
        raise OptionError("--net and --no-nets disagree. Keep one.")
    nets = _parse_nets(net) or not no_nets
    conditions = syntax.parse_conditions("--given", given)
    options = TabBookOptions(
        nets,
        syntax.parse_level_numbers("--scores", scores),
        conditions,
        figures,
        confidence,
        min_count,
    )
    if is_model_file(files[0]):
        has_fit_options = (
            variable_options != VariableOptions() or response_options != ResponseOptions()
        )
        if files[1:] or has_fit_options:
            raise OptionError(
                f"{files[0]} is already fitted. Leave out data files and the options of a fit."
            )
        check_outputs(output, files)
        estimate = load_estimate(files[0], compute_options.jobs)
    else:
        data = file_options.open_files(files)
        check_outputs(output, [data])
        observations = read_response_observations(
            data, response_options.parse_questions(), **variable_options.to_keywords()
        )
        estimate = fit_observations(
            observations,
            kernel="auto",
            bandwidth="auto",
            criterion=None,
            random_state=0,
            workers=Workers(compute_options.jobs),
            is_lazy=True,
        )
    with compute_options.create_workers() as workers:
        question_names = syntax.parse_names(questions) or None
        book = build_tab_book(
            estimate.survey, question_names, syntax.parse_names(banner), options, title, workers
        )
    for path in output:
        if path.lower().endswith(".xlsx"):
            book.to_excel(path)
        else:
            book.to_html(path)


def _parse_nets(values: Sequence[str]) -> dict[str, dict[str, list[str | None]]]:
    """Return the values of `--net` as `{question: {name: [levels]}}`."""
    nets: dict[str, dict[str, list[str | None]]] = {}
    for value in values:
        [(question, (first_item, *other_levels))] = syntax.parse_level_lists(
            "--net", [value]
        ).items()
        name, colon, level = (first_item or "").partition(":")
        if not (name and colon):
            raise OptionError(f"--net takes COLUMN=NAME:a,b, not {value!r}.")
        nets.setdefault(question, {})[name] = [level.strip(), *other_levels]
    return nets
