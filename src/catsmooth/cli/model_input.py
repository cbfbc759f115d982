"""The input of commands that take data files, optionally preceded by a saved model."""

from typing import Annotated

from cyclopts import Parameter

from catsmooth.api.estimate import Estimate
from catsmooth.cli.file_options import FileOptions
from catsmooth.cli.output import check_outputs
from catsmooth.cli.queries import load_estimate
from catsmooth.cli.smoothing_options import SmoothingOptions
from catsmooth.cli.variable_options import VariableOptions
from catsmooth.errors import OptionError
from catsmooth.io.model_files.archive import is_model_file
from catsmooth.io.readers.datafile import DataFile

ModelThenFiles = Annotated[
    list[str], Parameter(help="Data files, optionally after a model from `catsmooth fit`.")
]


def open_model_and_data(
    files: list[str],
    output: str | None,
    file_options: FileOptions,
    variable_options: VariableOptions,
    smoothing_options: SmoothingOptions,
) -> tuple[Estimate | None, DataFile]:
    """Return the saved estimate, or None if the first file is not a model, and the data file."""
    model_paths = files[:1] if is_model_file(files[0]) else []
    if files == model_paths:
        raise OptionError(f"{files[0]} is a model. Name a file of rows after it.")
    has_fit_options = variable_options != VariableOptions() or (
        smoothing_options != SmoothingOptions(seed=smoothing_options.seed)
    )
    if model_paths and has_fit_options:
        raise OptionError(f"{files[0]} is already fitted. Leave out the options of a fit.")
    data = file_options.open_files(files[len(model_paths) :])
    check_outputs([output], [*model_paths, data])
    estimate = load_estimate(files[0], None) if model_paths else None
    return estimate, data
