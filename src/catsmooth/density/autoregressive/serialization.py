"""Conversion of an ensemble to and from a model-file record, with every invariant validated.

docs/model-files.md defines the keys of the record.
"""

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.space import Space
from catsmooth.data.observations import Observations
from catsmooth.density.autoregressive.canonical import Relabeling
from catsmooth.density.autoregressive.ensemble import AutoregressiveEnsemble
from catsmooth.density.autoregressive.features import (
    FeatureMap,
    build_block_group,
    select_block_factors,
)
from catsmooth.density.autoregressive.fitted_network import FittedNetwork
from catsmooth.density.autoregressive.high_cardinality import HighCardinalityModel, ParentComponent
from catsmooth.density.autoregressive.kernel import KernelParameters
from catsmooth.density.autoregressive.layout import Architecture, ParameterLayout
from catsmooth.density.autoregressive.network import Network
from catsmooth.density.autoregressive.rows import TrainingRows
from catsmooth.density.autoregressive.screening import MAX_TABLE_FEATURE_CELLS
from catsmooth.density.autoregressive.table_features import TableFeature, build_table_layers
from catsmooth.density.kernel.base import build_space
from catsmooth.io.model_files.archive import StateDict, check_invariant, get_validated_array

_MIN_PROBABILITY = 1e-300
_MIN_CONCENTRATION = 1e-12


def serialize_ensemble(relabeling: Relabeling, ensemble: AutoregressiveEnsemble) -> StateDict:
    """Return the record of `ensemble` and its canonical codes, without the training rows."""
    return {
        "order": relabeling.order,
        "levels": relabeling.level_codes,
        "groups": [
            {"basis": group.basis, "shares": group.proportions, "centres": group.feature_means}
            for group in ensemble.features.groups
        ],
        "keys": [
            {
                "variable": model.variable,
                "shares": model.proportions,
                "parents": [list(parent) for parent in model.parents],
            }
            for model in ensemble.count_models
        ],
        "chains": [_serialize_network(fitted) for fitted in ensemble.networks],
        "mixture": np.array([ensemble.kernel_weight, ensemble.empirical_weight, ensemble.discount]),
        "lifted": ensemble.inflated_rows,
        "lifts": ensemble.point_masses,
        "seed": ensemble.seed,
    }


def _serialize_network(fitted: FittedNetwork) -> StateDict:
    return {
        "position": fitted.network.layout.block_steps,
        "architecture": list(fitted.network.layout.architecture),
        "lookups": [list(feature) for feature in fitted.table_features],
        "values": fitted.parameter_vector,
        "influence": fitted.inverse_curvature,
        "log_w": fitted.kernel_parameters.log_bandwidths,
        "powers": fitted.kernel_parameters.powers,
    }


def deserialize_ensemble(
    record: StateDict, observations: Observations
) -> tuple[Relabeling, AutoregressiveEnsemble]:
    """Return the relabeling and the ensemble of `record`, which was fitted to `observations`."""
    relabeling = _deserialize_relabeling(record, build_space(observations.schema))
    rows = TrainingRows.from_observations(observations, relabeling)
    count_models: list[HighCardinalityModel] = []
    high_cardinality_variables: list[int] = []
    for model_record in record["keys"]:
        model = _deserialize_count_model(model_record, rows, high_cardinality_variables)
        count_models.append(model)
        high_cardinality_variables.append(model.variable)
    features = deserialize_features(record, rows.space, high_cardinality_variables)
    check_invariant(record["chains"], "chains")
    networks = [_deserialize_network(entry, rows, features) for entry in record["chains"]]

    mixture = get_validated_array(record, "mixture", 3, minimum=0, maximum=1)
    kernel_weight, empirical_weight, discount = mixture.tolist()
    check_invariant(empirical_weight < 1 and discount < 1, "mixture")
    check_invariant(features.block_count or not kernel_weight, "mixture")
    inflated_rows, point_masses = _deserialize_point_masses(record, rows.space)
    check_invariant(type(record["seed"]) is int and record["seed"] >= 0, "seed")
    return relabeling, AutoregressiveEnsemble(
        rows,
        count_models,
        networks,
        kernel_weight,
        empirical_weight,
        discount,
        inflated_rows,
        point_masses,
        record["seed"],
    )


def validate_permutation(values: Ints, length: int, field_name: str) -> Ints:
    """Return `values` as indices, after checking that they permute `range(length)`."""
    is_integer = values.dtype.kind in "iu"
    check_invariant(is_integer and np.array_equal(np.sort(values), np.arange(length)), field_name)
    return values.astype(np.intp)


def _deserialize_proportions(record: StateDict, *shape: int) -> Floats:
    proportions = get_validated_array(record, "shares", *shape, minimum=_MIN_PROBABILITY)
    check_invariant(np.allclose(proportions.sum(axis=-1), 1), "shares")
    return proportions


def _deserialize_point_masses(record: StateDict, space: Space) -> tuple[Ints, Floats]:
    """Return the rows that have point masses, and those masses."""
    codes = record["lifted"]
    point_masses = get_validated_array(record, "lifts", len(codes), minimum=_MIN_PROBABILITY)
    get_validated_array(record, "lifted", len(point_masses), len(space.sizes), minimum=0)
    check_invariant(codes.dtype.kind in "iu" and (codes < space.sizes).all(), "point masses")
    check_invariant(
        point_masses.sum() < 1 and not space.is_structural_zero(codes).any(), "point masses"
    )
    return codes, point_masses


def _deserialize_relabeling(record: StateDict, space: Space) -> Relabeling:
    """Return the map from the codes of `space` to the stored canonical codes."""
    level_codes = get_validated_array(record, "levels", sum(space.sizes))
    variable_codes = np.split(level_codes, np.cumsum(space.sizes)[:-1])
    for codes, size, ordinal_size in zip(
        variable_codes, space.sizes, space.ordinal_level_counts, strict=True
    ):
        validate_permutation(codes, size, "levels")
        # The levels of an ordinal variable are never reordered.
        check_invariant(ordinal_size <= 2 or (np.diff(codes) == 1).all(), "levels")
    order = validate_permutation(record["order"], len(space.sizes), "order")
    return Relabeling(space, order, record["levels"])


def _deserialize_count_model(
    record: StateDict, rows: TrainingRows, earlier_variables: list[int]
) -> HighCardinalityModel:
    """Return one high-cardinality model, whose parents must be among `earlier_variables`."""
    space, variable = rows.space, record["variable"]
    parents = [ParentComponent(*entry) for entry in record["parents"]]
    check_invariant(variable in range(len(space.sizes)), "keys")
    check_invariant(variable not in earlier_variables + space.linked_variables, "keys")
    for parent in parents:
        check_invariant(parent.variable in earlier_variables, "keys")
        check_invariant(parent.concentration > 0 and parent.weight >= 0, "keys")
    check_invariant(sum(parent.weight for parent in parents) < 1 + 1e-9, "keys")
    proportions = _deserialize_proportions(record, space.sizes[variable])
    return HighCardinalityModel(rows, variable, proportions, parents)


def deserialize_features(
    record: StateDict, space: Space, high_cardinality_variables: list[int]
) -> FeatureMap:
    """Return the features in `record["groups"]`, which must cover all the other variables."""
    factors, groups = select_block_factors(space, high_cardinality_variables), []
    for group_record, factor in zip(record["groups"], factors, strict=True):
        width = group_record["basis"].shape[2]
        basis = get_validated_array(
            group_record, "basis", factor.block_count, factor.state_count, width
        )
        feature_means = get_validated_array(group_record, "centres", factor.block_count, width)
        proportions = _deserialize_proportions(group_record, factor.block_count, factor.state_count)
        groups.append(build_block_group(factor, basis, proportions, feature_means))
    block_variable_count = sum(factor.variables.size for factor in factors)
    check_invariant(
        block_variable_count + len(high_cardinality_variables) == len(space.sizes), "keys"
    )
    return FeatureMap(space, groups, high_cardinality_variables)


def _deserialize_layout(record: StateDict, features: FeatureMap) -> ParameterLayout:
    """Return the layout of one network, from its architecture and its order of the blocks."""
    architecture = Architecture(*record["architecture"])
    *sizes, attenuation = architecture
    check_invariant(all(type(size) is int and size > 0 for size in sizes), "architecture")
    check_invariant(architecture.segment_count <= max(features.block_count, 1), "architecture")
    check_invariant(0 <= attenuation <= 1, "architecture")
    block_steps = validate_permutation(record["position"], features.block_count, "position")
    return ParameterLayout(features, block_steps, architecture)


def _deserialize_table_features(
    record: StateDict, features: FeatureMap, layout: ParameterLayout
) -> list[TableFeature]:
    """Return one network's table features, in each of which the parent must precede the child."""
    table_features = [TableFeature(*entry) for entry in record["lookups"]]
    node_steps = layout.block_steps.tolist() + [-1] * len(features.high_cardinality_variables)
    cell_count = 0
    for parent, child, concentration in table_features:
        check_invariant(parent >= 0 and 0 <= child < features.block_count, "lookups")
        check_invariant(node_steps[parent] < node_steps[child], "lookups")
        check_invariant(concentration > _MIN_CONCENTRATION, "lookups")
        cell_count += features.node_sizes[parent] * features.node_sizes[child]
    check_invariant(cell_count <= MAX_TABLE_FEATURE_CELLS, "lookups")
    return table_features


def _deserialize_network(
    record: StateDict, rows: TrainingRows, features: FeatureMap
) -> FittedNetwork:
    """Return one fitted network, with its count tables rebuilt from `rows`."""
    layout = _deserialize_layout(record, features)
    table_features = _deserialize_table_features(record, features, layout)
    parameter_vector = get_validated_array(
        record, "values", layout.count_parameters(len(table_features))
    )
    pair_weights = layout.split_parameters(parameter_vector).pair_weights
    for weight_block, weights in zip(layout.weight_blocks, pair_weights, strict=True):
        check_invariant(not weights[~layout.build_mask(weight_block)].any(), "pair weights")
    network = Network(features, layout, build_table_layers(rows, features, table_features))
    log_bandwidths = get_validated_array(record, "log_w", len(rows.space.sizes), maximum=0).astype(
        np.float64
    )
    kernel_parameters = KernelParameters(
        log_bandwidths, get_validated_array(record, "powers", 2, minimum=0)
    )
    inverse_curvature = get_validated_array(record, "influence", len(parameter_vector), minimum=0)
    return FittedNetwork(
        network, table_features, parameter_vector, inverse_curvature, kernel_parameters
    )
