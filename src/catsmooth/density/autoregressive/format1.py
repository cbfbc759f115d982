"""Migration of an autoregressive model from model-file format 1 to the current format.

A format 1 model is a kernel estimate alone, in the original codes. Each of its networks has only
intercepts and one square matrix of pair weights.
"""

import numpy as np

from catsmooth.data.observations import Observations
from catsmooth.density.autoregressive.canonical import Relabeling
from catsmooth.density.autoregressive.features import FeatureMap, compute_state_proportions
from catsmooth.density.autoregressive.layout import Architecture, ParameterLayout
from catsmooth.density.autoregressive.rows import TrainingRows
from catsmooth.density.autoregressive.serialization import (
    deserialize_features,
    validate_permutation,
)
from catsmooth.density.kernel.base import build_space
from catsmooth.io.model_files.archive import StateDict, check_invariant, get_validated_array


def migrate_record(record: StateDict, observations: Observations) -> StateDict:
    """Return the current-format record that is equivalent to the format 1 `record`."""
    space = build_space(observations.schema)
    order = np.arange(len(space.sizes))
    level_codes = np.concatenate([np.arange(size) for size in space.sizes])
    rows = TrainingRows.from_observations(observations, Relabeling(space, order, level_codes))
    groups = _migrate_groups(record, rows)
    features = deserialize_features({"groups": groups}, rows.space, [])
    return (
        record
        | {
            "order": order,
            "levels": level_codes,
            "groups": groups,
            "keys": [],
            "chains": [_migrate_network(entry, features) for entry in record["chains"]],
            "mixture": np.array([1.0, 0, 0]),  # The kernel has all the weight.
            "lifted": rows.codes[:0],
            "lifts": np.empty(0),
        }
    )


def _migrate_groups(record: StateDict, rows: TrainingRows) -> list[StateDict]:
    """Return the record of each block group. Format 1 does not store their proportions."""
    bases = record["bases"]
    widths = [len(basis) * basis.shape[2] for basis in bases]
    feature_means = np.split(
        get_validated_array(record, "centres", sum(widths)), np.cumsum(widths)[:-1]
    )
    return [
        {
            "basis": basis,
            "shares": compute_state_proportions(rows, factor),
            "centres": means.reshape(len(basis), basis.shape[2]),
        }
        for basis, factor, means in zip(bases, rows.space.factors, feature_means, strict=True)
    ]


def _migrate_network(record: StateDict, features: FeatureMap) -> StateDict:
    """Return the record of one network, with zeros for the parameters that format 1 lacks."""
    width = len(features.feature_blocks)
    architecture = Architecture(
        window_size=width + 1,
        weight_block_size=128,
        segment_count=1,
        hidden_size=1,
        attenuation=0.0,
    )
    block_steps = validate_permutation(record["position"], features.block_count, "position")
    layout = ParameterLayout(features, block_steps, architecture)
    parameter_vector = np.zeros(layout.count_parameters())
    parameters = layout.split_parameters(parameter_vector)

    # Format 1 stores a full logit for each state, not an offset from the log proportion.
    stops = np.cumsum([group.proportions.size for group in features.groups])
    intercepts = np.split(
        get_validated_array(record, "intercepts", stops[-1]).astype(float), stops[:-1]
    )
    for group, span, logits in zip(features.groups, features.logit_spans, intercepts, strict=True):
        free_logits = group.to_free_logits(logits.reshape(*group.proportions.shape, 1))
        parameters.intercepts[span] = (free_logits - group.log_proportions).ravel()

    matrix = get_validated_array(record, "weights", width, width)
    feature_steps = layout.block_steps[features.feature_blocks]
    check_invariant(
        not matrix[~layout.can_depend_on(feature_steps, feature_steps)].any(), "pair weights"
    )
    order = layout.feature_order
    for weight_block, weights in zip(layout.weight_blocks, parameters.pair_weights, strict=True):
        weights[:] = matrix[np.ix_(order[weight_block.rows], order[weight_block.columns])]
    return record | {
        "architecture": list(architecture),
        "lookups": [],
        "values": parameter_vector,
        "powers": np.ones(2),
        "influence": np.zeros(len(parameter_vector), np.float16),
    }
