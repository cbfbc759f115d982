"""Validation of the fitting options, and selection of the joint model that they specify.

Models other than the hierarchical log-linear model are imported lazily, to reduce start-up time.
"""

from typing import Literal, get_args

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.density.kernel.aitchison_aitken.kernel import AitchisonAitken
from catsmooth.density.kernel.base import Kernel
from catsmooth.density.kernel.gaussian.choice import fit_mixed, needs_numeric_values
from catsmooth.density.kernel.selection.bandwidth import require_two_observations
from catsmooth.density.kernel.selection.criteria import SQUARED_ERROR_NAMES
from catsmooth.density.kernel.selection.options import BandwidthOption, parse_bandwidth
from catsmooth.density.log_linear.model import LogLinearModel
from catsmooth.density.log_linear.sizes import get_log_linear_reason
from catsmooth.density.model import Model
from catsmooth.errors import Option, OptionError, check_choice
from catsmooth.seeds import Seed, create_generator
lazy from catsmooth.density.autoregressive.model import AutoregressiveModel
lazy from catsmooth.density.kernel.model import KernelModel
lazy from catsmooth.density.kernel.pseudo_bayes.kernel import PseudoBayes
lazy from catsmooth.density.missing_data.completion import require_observed_values
lazy from catsmooth.density.missing_data.model import MissingDataModel

KernelName = Literal["auto", "pairwise", "aitchison-aitken", "pseudo-bayes"]
KernelOption = KernelName | Kernel
KERNEL_NAMES = get_args(KernelName)


def is_default_model(
    kernel: str | Kernel, bandwidth: BandwidthOption, criterion: str | None
) -> bool:
    """Return whether the options select the default model with learned bandwidths."""
    is_default_kernel = (kernel, criterion) in (
        ("auto", None),
        ("pairwise", None),
        ("pairwise", "likelihood"),
    )
    return is_default_kernel and isinstance(bandwidth, str) and bandwidth == "auto"


def check_default_observations(observations: Observations) -> None:
    """Raise now any error that a deferred fit of the default model would raise later."""
    if observations.is_missing_at_random:
        require_observed_values(observations, range(len(observations.schema.variables)))
    require_two_observations(observations.sample_size)


def fit_model(
    kernel: str | Kernel,
    bandwidth: BandwidthOption,
    criterion: str | None,
    random_state: Seed,
    observations: Observations,
    workers: Workers,
) -> Model:
    """Return the joint model that the options specify, fitted to `observations`."""
    if not needs_numeric_values(kernel, bandwidth, criterion):
        observations = observations.discard_numbers()
    if not isinstance(kernel, Kernel):
        check_choice("kernel", kernel, KERNEL_NAMES)
    if observations.is_missing_at_random:

        def fit_complete_data(complete_observations: Observations) -> Model:
            return fit_model(
                kernel, bandwidth, criterion, random_state, complete_observations, workers
            )

        return MissingDataModel.fit(
            observations, fit_complete_data, create_generator(random_state), workers
        )
    if criterion is not None:
        check_choice("criterion", criterion, SQUARED_ERROR_NAMES)
    if observations.numbers is not None:  # The options select a Gaussian kernel.
        return fit_mixed(observations, kernel, bandwidth, criterion, workers)
    parsed_bandwidth = parse_bandwidth(bandwidth, observations.schema)
    is_automatic = isinstance(parsed_bandwidth, str) and parsed_bandwidth == "auto"
    if kernel == "pairwise" or (kernel == "auto" and is_automatic and criterion is None):
        return _fit_pairwise_model(observations, parsed_bandwidth, criterion, random_state, workers)
    return _fit_kernel_model(
        observations, kernel, parsed_bandwidth, criterion or "likelihood", workers
    )


def _fit_kernel_model(
    observations: Observations,
    kernel: str | Kernel,
    bandwidth: str | Floats,
    criterion: str,
    workers: Workers,
) -> Model:
    """Return a classical kernel estimator. `bandwidth` is a selector's name or fixed values."""
    if isinstance(kernel, str):
        kernel = PseudoBayes() if kernel == "pseudo-bayes" else AitchisonAitken()
    if isinstance(bandwidth, str) and bandwidth == "auto":
        bandwidth = kernel.default_rule
    is_per_variable = bandwidth == "each" if isinstance(bandwidth, str) else np.ptp(bandwidth) > 0
    if is_per_variable:
        kernel.require_per_variable()
    return KernelModel(observations, kernel, criterion, bandwidth, workers)


def _fit_pairwise_model(
    observations: Observations,
    bandwidth: str | Floats,
    criterion: str | None,
    random_state: Seed,
    workers: Workers,
) -> Model:
    """Return the model of `kernel="pairwise"`: hierarchical log-linear or autoregressive.

    The log-linear model is used if the table is small enough and no bandwidth selector is named.
    The first note of the model gives the reason for the choice.
    """
    selector = bandwidth if isinstance(bandwidth, str) else "fixed"
    if criterion not in (None, "likelihood") or selector == "plugin":
        raise OptionError(
            Option("kernel", "pairwise"),
            " is fitted by likelihood. For other criteria and for the plug-in rule, use ",
            Option("kernel", "aitchison-aitken"),
            ".",
        )
    require_two_observations(observations.sample_size)
    seed = int(create_generator(random_state).integers(2**31))
    reason = get_log_linear_reason(observations)
    model: Model
    if reason is not None and selector in ("auto", "fixed"):
        fixed_bandwidths = None if isinstance(bandwidth, str) else bandwidth
        model = LogLinearModel.fit(observations, fixed_bandwidths)
        note = f"The hierarchical log-linear model is used, since {reason}."
    else:
        if reason is None:
            reason = "the table has too many cells"
        else:
            reason = "a bandwidth selector is named"
        model = AutoregressiveModel.fit(observations, bandwidth, seed, workers)
        note = f"The autoregressive model is used, since {reason}."
    model.notes = (note, *model.notes)
    return model
