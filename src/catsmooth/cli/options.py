"""The annotated types of options that several commands use, and the option group decorator."""

from typing import Annotated, Any

from cyclopts import Group, Parameter, validators

from catsmooth.io.writers.tables import check_output_format

# Keyword arguments for an API function. Each keyword has a different value type.
type Keywords = dict[str, Any]

RepeatedOption = Annotated[tuple[str, ...], Parameter(show_default=False)]
Flag = Annotated[bool, Parameter(show_default=False)]
Files = Annotated[
    list[str],
    Parameter(
        help="Text, Parquet, Excel, SPSS, Stata or SAS files, a directory, or `-` for stdin."
    ),
]


def _check_table_path(_: type, path: str | None) -> None:
    """Reject a path whose extension is not a supported table format."""
    if path is not None:
        check_output_format(path)


Output = Annotated[
    str | None,
    Parameter(
        alias="-o",
        help="Write to a .csv, .tsv, .gz, .parquet or .xlsx file.",
        validator=_check_table_path,
    ),
]
Seed = Annotated[int, Parameter(help="The random seed.", validator=validators.Number(gte=0))]
Confidence = Annotated[
    float,
    Parameter(help="The nominal interval coverage.", validator=validators.Number(gt=0, lt=1)),
]
Benchmark = Annotated[
    float | None,
    Parameter(
        help="A known total to benchmark the estimates to; for survey means, the overall mean."
    ),
]
Jobs = Annotated[
    int | None,
    Parameter(
        help="The number of threads. By default, one per core.", validator=validators.Number(gte=1)
    ),
]


def _check_not_stdout(_: type, path: str | None) -> None:
    """Reject `-`, for outputs that cannot be written to standard output."""
    if path == "-":
        raise ValueError("Give the name of a file.")


ModelOutput = Annotated[
    str, Parameter(alias="-o", help="The model file to write.", validator=_check_not_stdout)
]
Report = Annotated[
    str | None, Parameter(help="Also write an HTML page with plots.", validator=_check_not_stdout)
]
ListRows = Annotated[
    Flag,
    Parameter(help="In the report, list the least likely training rows. They can identify people."),
]


def define_option_group(title: str, sort_key: int) -> Parameter:
    """Return a decorator that exposes a dataclass's fields as flags under one help heading.

    A command accepts the group through a parameter such as `options: FileOptions = FileOptions()`.
    """
    return Parameter(name="*", group=Group(title, sort_key=sort_key))
