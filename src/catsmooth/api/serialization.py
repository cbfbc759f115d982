"""Serialization of estimates to the dicts in model files, and validated deserialization."""

from collections.abc import Callable
from typing import NamedTuple

from catsmooth.data.observations import Observations
from catsmooth.data.population_totals import PopulationTotals
from catsmooth.density.kernel.selection.bandwidth import BANDWIDTH_SELECTORS
from catsmooth.density.kernel.selection.criteria import SQUARED_ERROR_NAMES
from catsmooth.density.model import Model
from catsmooth.density.poststratified.model import PoststratifiedModel
from catsmooth.io.model_files.archive import StateDict, check_invariant
from catsmooth.io.model_files.census import deserialize_census, serialize_census
from catsmooth.io.model_files.observations import deserialize_observations, serialize_observations
lazy from catsmooth.density.autoregressive.model import AutoregressiveModel
lazy from catsmooth.density.kernel.gaussian.model import GaussianModel
lazy from catsmooth.density.kernel.model import KernelModel
lazy from catsmooth.density.log_linear.model import LogLinearModel
lazy from catsmooth.density.missing_data.model import MissingDataModel

# The constructor for each `kind` in a model file. The lambdas defer importing a model's class until
# a file holds that model.
_CONSTRUCTORS: dict[str, Callable[[StateDict, Observations], Model]] = {
    "kernel": lambda record, observations: KernelModel.from_dict(record, observations),
    "gaussian": lambda record, observations: GaussianModel.from_dict(record, observations),
    "pairwise-table": lambda record, observations: LogLinearModel.from_dict(record, observations),
    "pairwise-chains": lambda record, observations: AutoregressiveModel.from_dict(
        record, observations
    ),
    "unknown-values": lambda record, observations: MissingDataModel.from_dict(
        record, _construct_inner_model(record, "last", observations)
    ),
    "poststratified": lambda record, observations: PoststratifiedModel.from_dict(
        record, _construct_inner_model(record, "inner", observations)
    ),
}
MODEL_KINDS = _CONSTRUCTORS.keys()


class SavedEstimate(NamedTuple):
    """The deserialized components of an estimate.

    Attributes:
        model: The joint model of the sample.
        sample: The observations as they were read, with numeric values and side information.
        census: The population totals, if the estimate was poststratified.
        poststratified: The poststratified joint model, which file formats 1 and 2 store.
    """

    model: Model
    sample: Observations
    census: PopulationTotals | None
    poststratified: Model | None = None


def serialize_estimate(
    model: Model, sample: Observations, census: PopulationTotals | None
) -> StateDict:
    """Return the dict that a model file stores. `sample` is omitted if the model holds it."""
    return {
        "type": "estimate",
        **model.to_dict(),
        "observations": serialize_observations(model.observations),
        "sample": None if sample is model.original_observations else serialize_observations(sample),
        "census": census and serialize_census(census),
    }


def deserialize_estimate(record: StateDict) -> SavedEstimate:
    """Return the components of the estimate that `record` stores, in any file format version."""
    model = outermost_model = _deserialize_model(record)
    census = None
    # Formats 1 and 2 store each poststratification as a wrapper around the previous model.
    while isinstance(model, PoststratifiedModel):
        margins = tuple(map(model.raking.to_sparse_margin, model.raking.margins))
        inner_census = PopulationTotals(margins, False)
        census = inner_census if census is None else inner_census.merge_margins(census)
        model = model.inner
    if record.get("sample") is None:
        sample = model.original_observations
    else:
        sample = deserialize_observations(record["sample"])
        check_invariant(sample.schema.names == model.original_observations.schema.names, "sample")
    if record.get("census") is not None:
        census = deserialize_census(record["census"], sample.schema)
    return SavedEstimate(
        model, sample, census, None if outermost_model is model else outermost_model
    )


def _deserialize_model(record: StateDict) -> Model:
    """Return the joint model in `record`, after validating its bandwidths and options."""
    observations = deserialize_observations(record["observations"])
    model = _CONSTRUCTORS[record["kind"]](record, observations)
    inner_model = model.unwrap()
    bandwidth = inner_model.relative_bandwidth
    check_invariant(bandwidth.shape == (len(observations.schema.variables),), "bandwidths")
    check_invariant(((bandwidth >= 0) & (bandwidth <= 1)).all(), "bandwidths")
    check_invariant(
        inner_model.criterion in SQUARED_ERROR_NAMES
        and inner_model.selector in (*BANDWIDTH_SELECTORS, "fixed", "auto"),
        "options",
    )
    return model


def _construct_inner_model(record: StateDict, key: str, observations: Observations) -> Model:
    """Return the model that the wrapper model in `record` stores under `key`."""
    inner_record = record[key] | {"format": record["format"]}
    return _CONSTRUCTORS[inner_record["kind"]](inner_record, observations)
