"""Registration of the commands, argument parsing and dispatch."""

import sys
from collections.abc import Sequence
from importlib import import_module
lazy from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter

from catsmooth.cli.notes import report_notes

# The module that defines `run_<command>` for each command, in the order of the help page.
_COMMAND_MODULES = {
    "smooth": "fitting",
    "fit": "fitting",
    "table": "queries",
    "mean": "inference",
    "contrast": "inference",
    "quantile": "inference",
    "estimate-total": "inference",
    "tab-book": "tab_book",
    "poststratify": "inference",
    "estimate-rates": "areas",
    "smooth-estimates": "areas",
    "surprises": "inference",
    "score": "scoring",
    "sample": "queries",
    "impute": "imputation",
    "outliers": "outliers",
    "classify": "classify",
    "regress": "regress",
    "two-sample-test": "hypothesis",
    "independence-test": "hypothesis",
    "reproduce": "reproduce",
}
_USAGE_ERROR_STATUS = 2
_HELP = """Estimate proportions, means and rates in small subgroups and areas, with intervals.

Results go to standard output: a table on a terminal, CSV when piped.

```
catsmooth smooth survey.csv --table renews --by region
catsmooth fit survey.csv -o survey.model
catsmooth table survey.model renews --given region=west
catsmooth smooth --help
```
"""


def _get_version() -> str:
    """Return the text that `--version` prints."""
    return f"catsmooth {version('catsmooth')}"


def run_command(arguments: Sequence[str] | None) -> int:
    """Parse `arguments`, run the command that they name, and return its exit status."""
    app = App(
        name="catsmooth",
        help=_HELP,
        help_format="markdown",
        version=_get_version,
        default_parameter=Parameter(negative=()),
    )
    arguments = sys.argv[1:] if arguments is None else arguments
    # Import only the requested command. The help page and name suggestions need all of them.
    requested_commands = [name for name in arguments[:1] if name in _COMMAND_MODULES]
    for index, name in enumerate(requested_commands or _COMMAND_MODULES):
        module = import_module(f"catsmooth.cli.{_COMMAND_MODULES[name]}")
        function = getattr(module, f"run_{name.replace('-', '_')}")
        app.command(function, name=name, sort_key=index)
    try:
        command, bound_arguments, _ = app.parse_args(
            arguments, print_error=False, exit_on_error=False
        )
    except CycloptsError as error:
        print(f"catsmooth: {str(error).strip()} See --help.", file=sys.stderr)
        return _USAGE_ERROR_STATUS
    with report_notes():
        return command(*bound_arguments.args, **bound_arguments.kwargs) or 0
