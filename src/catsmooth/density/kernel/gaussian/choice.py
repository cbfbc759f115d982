"""The choice between a Gaussian kernel and a categorical kernel on bins, for numeric variables."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.density.kernel.aitchison_aitken.kernel import AitchisonAitken
from catsmooth.density.kernel.base import Kernel
from catsmooth.density.kernel.gaussian.criteria import MIXED_CRITERIA
from catsmooth.density.kernel.gaussian.search import MIXED_SELECTORS
from catsmooth.density.kernel.selection.options import BandwidthOption, parse_bandwidth
from catsmooth.density.model import Model
from catsmooth.errors import Option, OptionError
lazy from catsmooth.density.kernel.gaussian.model import GaussianModel
lazy from catsmooth.density.kernel.model import KernelModel


def needs_numeric_values(
    kernel: str | Kernel, bandwidth: BandwidthOption, criterion: str | None
) -> bool:
    """Return whether the options select one of np's estimators, which need unbinned values.

    A single number as `bandwidth` does not, because it is a `w` for every variable.

    >>> needs_numeric_values("auto", "each", None), needs_numeric_values("auto", "auto", None)
    (True, False)
    """
    is_explicit = kernel != "auto" or criterion is not None
    if isinstance(bandwidth, str):
        is_bandwidth_supported = bandwidth in MIXED_SELECTORS or (
            bandwidth == "auto" and is_explicit
        )
    else:
        is_bandwidth_supported = isinstance(bandwidth, Mapping) or np.ndim(bandwidth) == 1
    if isinstance(kernel, Kernel):
        is_kernel_supported = kernel.name == AitchisonAitken.name
    else:
        is_kernel_supported = kernel in ("auto", AitchisonAitken.name)
    return is_bandwidth_supported and is_kernel_supported and criterion in (None, *MIXED_CRITERIA)


def fit_mixed(
    observations: Observations,
    kernel: str | Kernel,
    bandwidth: BandwidthOption,
    criterion: str | None,
    workers: Workers,
) -> Model:
    """Return the Gaussian kernel model, or a model on the bins if the data do not allow one.

    The options must satisfy `needs_numeric_values`, and `observations` must hold the numeric
    values.
    """
    kernel = AitchisonAitken() if isinstance(kernel, str) else kernel
    schema = observations.schema
    criterion = criterion or "likelihood"
    choice = parse_bandwidth(bandwidth, schema, gaussian_variables=schema.numeric_indices)
    if isinstance(choice, str) and choice == "auto":
        choice = kernel.default_rule
    if (reason := _find_unsupported_reason(observations, kernel)) is None:
        return GaussianModel.fit(observations, kernel, criterion, choice, workers)
    if not isinstance(choice, str):
        raise OptionError(
            f"A Gaussian kernel cannot be used, because {reason}. Smooth over bins with ",
            Option("bandwidth", "each"),
            " or a single number, or remove the cause.",
        )
    note = f"Numeric columns are smoothed over their bins, with no Gaussian kernel: {reason}."
    binned = replace(observations.discard_numbers(), notes=(*observations.notes, note))
    return KernelModel(binned, kernel, criterion, choice, workers)


def _find_unsupported_reason(observations: Observations, kernel: Kernel) -> str | None:
    """Return the reason that the Gaussian kernel cannot fit `observations`, or None."""
    schema = observations.schema
    space = kernel.build_space(observations.schema)
    assert observations.numbers is not None
    constrained_variables = {
        variable for pattern in schema.structural_zeros for variable, _ in pattern
    }
    for variable, column in zip(schema.numeric_indices, observations.numbers.T, strict=True):
        name = schema.names[variable]
        if np.isnan(column).any():
            return f"column {name!r} has missing values"
        if variable in constrained_variables or variable in space.custom_distances:
            return f"the bins of column {name!r} have distances or impossible combinations"
    return None
