"""The options that select the joint model and its bandwidths."""

from dataclasses import dataclass
from typing import Any

from catsmooth.cli import syntax
from catsmooth.cli.options import Keywords, Seed, define_option_group
from catsmooth.density.kernel.aitchison_aitken.kernel import AitchisonAitken
from catsmooth.density.kernel.base import Kernel
from catsmooth.density.kernel.matrix.kernel import MatrixKernel
from catsmooth.errors import Option, OptionError

# A `bandwidth` argument that the API has not yet validated, so any string may stand for a number.
type ParsedBandwidth = Any


@define_option_group("Smoothing", 2)
@dataclass(frozen=True, kw_only=True)
class SmoothingOptions:
    """The joint model and its bandwidths.

    Attributes:
        kernel: `auto`, `pairwise` (the default log-linear or autoregressive model),
            `aitchison-aitken`, `pseudo-bayes` or `ordinal`. With a bandwidth, criterion or
            truncation option, `auto` means `aitchison-aitken`.
        bandwidth: `auto`, `shared`, `each`, `plugin`, a number from 0 to 1, or `A=0.1,B=0.3`.
        criterion: `likelihood` (the default), `least-squares` or `prediction-error`.
        radius: Truncate the kernel to cells that differ from an observation in at most this many
            variables.
        max_distance: Truncate the kernel to cells within this summed distance of an observation.
    """

    kernel: str = "auto"
    bandwidth: str = "auto"
    criterion: str | None = None
    radius: int | None = None
    max_distance: float | None = None
    seed: Seed = 0

    def to_keywords(self) -> Keywords:
        """Return the model arguments of `fit` and `fit_observations`."""
        kernel: str | Kernel = MatrixKernel.ordinal() if self.kernel == "ordinal" else self.kernel
        truncated_kernel = AitchisonAitken(radius=self.radius, max_distance=self.max_distance)
        if truncated_kernel.cutoff:
            if self.kernel not in ("auto", AitchisonAitken.name):
                raise OptionError(
                    truncated_kernel.cutoff.option,
                    f" belongs to the {AitchisonAitken.name} kernel. Leave out that or ",
                    Option("kernel", self.kernel),
                    ".",
                )
            kernel = truncated_kernel
        return {
            "kernel": kernel,
            "bandwidth": parse_bandwidth(self.bandwidth),
            "criterion": self.criterion,
            "random_state": self.seed,
        }


def parse_bandwidth(text: str) -> ParsedBandwidth:
    """Return `--bandwidth` as a selector's name, a number or `{column: number}`."""
    if not syntax.is_assignment(text):
        return _parse_number_if_possible(text)
    pairs = syntax.parse_pairs("--bandwidth", [text])
    return {name: _parse_number_if_possible(value or "") for name, value in pairs.items()}


def _parse_number_if_possible(text: str) -> float | str:
    """Return `text` as a float, or unchanged for the API to validate."""
    try:
        return float(text)
    except ValueError:
        return text
