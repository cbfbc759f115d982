"""Deferred fitting of an estimate's joint model."""

import threading
from collections.abc import Callable
from functools import partial

from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.data.population_totals import PopulationTotals
from catsmooth.density.model import Model
lazy from catsmooth.density.poststratified.model import PoststratifiedModel
lazy from catsmooth.density.poststratified.raking import to_dense_margins

type JointFitter = Callable[[Observations, Workers], Model]


class LazyJointModel:
    """A joint model of all columns that is fitted, once and thread-safely, on first use.

    Attributes:
        fit_model: Fits a model with the same options to any observations.
        observations: The observations to fit.
        is_default: Whether this is the default model, under which each subgroup query is answered
            by a separate multilevel model.
    """

    def __init__(
        self,
        fit_model: JointFitter,
        observations: Observations,
        *,
        is_default: bool,
        model: Model | None = None,
    ) -> None:
        self.fit_model = fit_model
        self.observations = observations
        self.is_default = is_default
        self._model = model
        self._lock = threading.Lock()

    @classmethod
    def from_model(cls, model: Model, observations: Observations) -> LazyJointModel:
        """Return an instance that holds an already fitted `model`."""
        return cls(
            partial(_refit_model, model),
            observations,
            is_default=model.unwrap().selector == "auto",
            model=model,
        )

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def get_model(self, workers: Workers) -> Model:
        """Return the model, fitting it on the first call."""
        if self._model is None:
            with self._lock, workers.manage_job():
                self._model = self._model or self.fit_model(self.observations, workers)
        return self._model

    def replace_observations(self, observations: Observations) -> LazyJointModel:
        """Return the lazy model of the same rows, in a schema that may have other levels."""
        if observations.schema == self.observations.schema:
            return self
        return LazyJointModel(self.fit_model, observations, is_default=self.is_default)

    def poststratify(self, census: PopulationTotals) -> LazyJointModel:
        """Return the lazy model that adjusts this one to the population totals in `census`."""
        return LazyJointModel(
            partial(_fit_poststratified_model, self, census),
            self.observations,
            is_default=self.is_default,
        )


def _refit_model(model: Model, observations: Observations, workers: Workers) -> Model:
    """Return `model` refitted to `observations`, which are binned if it was fitted to bins."""
    has_numbers = model.observations.numbers is not None
    return model.refit(observations if has_numbers else observations.discard_numbers(), workers)


def _fit_poststratified_model(
    joint: LazyJointModel, census: PopulationTotals, _: Observations, workers: Workers
) -> Model:
    """Return the model of `joint`, raked to the margins of `census`."""
    model = joint.get_model(workers)
    return PoststratifiedModel.fit(
        model, to_dense_margins(census.margins, model.density.space), workers
    )
