"""The interfaces of a fitted joint model.

Every family subclasses `Model`. The rest is separate, so that a family implements only what it has:

- `BandwidthModel` adds bandwidths and the criterion that selects them.
- `NumericModel` scores and draws numeric values directly, instead of through their bins.
- `held_out.HeldOutScorer` and `held_out.ConditionalScorer` replace generic methods that refit.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self, override, runtime_checkable

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.space import MAX_TABLE_CELLS
from catsmooth.compute.workers import Workers
from catsmooth.data.distinct import find_row_indices
from catsmooth.data.observations import Observations
from catsmooth.density.density import Density, Given, LogProbabilities
lazy from catsmooth.density.held_out import FoldRefits
lazy from catsmooth.density.kernel.selection.criteria import ScaledFloat
lazy from catsmooth.density.missing_data.latent_classes import LatentClassModel
lazy from catsmooth.io.encoding.queries import Query
lazy from catsmooth.io.model_files.archive import StateDict

MAX_CHEAP_CRITERION_OPERATIONS = 1e12


class Model(ABC):
    """A joint distribution that was fitted to `observations`.

    Attributes:
        notes: Sentences that describe the fit in the summary.
    """

    observations: Observations
    notes: Sequence[str] = ()

    @property
    @abstractmethod
    def density(self) -> Density:
        """The fitted distribution over level codes."""

    @abstractmethod
    def score_new_levels(
        self, codes: Ints, new_variables: Ints, workers: Workers
    ) -> LogProbabilities:
        """Return the log probabilities of rows that have undeclared levels in `new_variables`."""

    @abstractmethod
    def refit(self, observations: Observations, workers: Workers) -> Model:
        """Return the result of the same fitting procedure on other observations."""

    @abstractmethod
    def to_dict(self) -> StateDict:
        """Return the model's entries in a model file, without its observations."""

    @abstractmethod
    def unwrap(self) -> BandwidthModel:
        """Return the model of the underlying family, inside any `ModelWrapper`."""

    def warm_refit(self, observations: Observations, workers: Workers) -> Model:
        """Return a fit to similar observations, which may reuse this fit's hyperparameters."""
        return self.refit(observations, workers)

    @property
    def original_observations(self) -> Observations:
        """The observations before any imputation, with missing as an extra last level."""
        return self.observations

    def find_training_rows(self, codes: Ints) -> Ints:
        """Return the index in `observations` of each query row, or -1 if it was not fitted."""
        return find_row_indices(self.observations.codes, codes)

    @cached_property
    def fold_refits(self) -> FoldRefits:
        """The cache of cross-validation fits behind generic held-out scores."""
        return FoldRefits(len(self.observations.counts))

    @cached_property
    def latent_classes(self) -> LatentClassModel:
        """An approximation of the model, which initializes the sampling of missing values."""
        observations, rng = self.observations, np.random.default_rng(0)
        return LatentClassModel.fit(
            self.density.space, observations.codes, observations.weighted_counts, rng
        )


class BandwidthModel(Model):
    """A model with a bandwidth for each variable, and a leave-one-out criterion.

    Attributes:
        kernel_name: The name of the kernel in the summary.
        selector: The name of the bandwidth selector, or "fixed".
        criterion: The name of the criterion.
    """

    kernel_name: str
    selector: str
    criterion: str
    bandwidth: Floats
    _criterion_value: ScaledFloat | None = None

    @override
    def unwrap(self) -> Self:
        return self

    @abstractmethod
    def compute_criterion(self, workers: Workers) -> ScaledFloat:
        """Return the criterion at the fitted bandwidths."""

    @abstractmethod
    def compute_criterion_curve(self, powers: Floats, workers: Workers) -> list[ScaledFloat]:
        """Return the criterion with the fitted bandwidths raised to each of `powers`."""

    @property
    def relative_bandwidth(self) -> Floats:
        """Each variable's bandwidth on a scale from 0 to 1."""
        return self.bandwidth

    @property
    def is_criterion_cheap(self) -> bool:
        """Whether the criterion is cached, or needs no sum over the pairs of very many rows."""
        schema, row_count = self.observations.schema, len(self.observations.counts)
        return (
            self._criterion_value is not None
            or schema.cell_count <= MAX_TABLE_CELLS
            or row_count**2 * sum(schema.level_counts) < MAX_CHEAP_CRITERION_OPERATIONS
        )

    def with_bandwidth(self, bandwidth: Floats) -> Self:
        """Return a copy whose criterion curve passes through `bandwidth`."""
        model = copy.copy(self)
        model.bandwidth, model._criterion_value = bandwidth, None
        for cached_name in ("density", "fold_refits"):
            vars(model).pop(cached_name, None)
        return model


@dataclass(eq=False)
class ModelWrapper(Model):
    """A model that modifies another model, of any family."""

    inner: Model

    def __post_init__(self) -> None:
        self.observations = self.inner.observations

    @override
    def unwrap(self) -> BandwidthModel:
        return self.inner.unwrap()


@runtime_checkable
class NumericModel(Protocol):
    """A model with its own density for numeric values."""

    def compute_log_density(self, query: Query, workers: Workers) -> LogProbabilities:
        """Return the log density of each row of levels and numeric values."""

    def draw_rows(
        self, count: int, given: Given, rng: np.random.Generator, workers: Workers
    ) -> tuple[Ints, dict[int, Floats]]:
        """Return `count` rows of codes, and each numeric variable's values by its index."""
