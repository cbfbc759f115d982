"""One autoregressive network, with random parameters, against a reference implementation."""

from itertools import product
from typing import NamedTuple

import numpy as np
import oracle
import pytest
from cases import SPACES, Sample, assert_density_equals, assert_samples_match_table, sample_queries

from catsmooth.compute import space as space_module
from catsmooth.compute.space import Space
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import aggregate_rows
from catsmooth.data.schema import UNSEEN, Schema, Variable
from catsmooth.density.autoregressive import features as features_module
from catsmooth.density.autoregressive.canonical import RelabeledDensity, Relabeling
from catsmooth.density.autoregressive.density import NetworkDensity, QuerySettings
from catsmooth.density.autoregressive.features import FeatureMap
from catsmooth.density.autoregressive.fitted_network import FittedNetwork
from catsmooth.density.autoregressive.held_out import HeldOutKernelEstimate, SourceRows
from catsmooth.density.autoregressive.high_cardinality import HighCardinalityModel, ParentComponent
from catsmooth.density.autoregressive.kernel import KernelParameters
from catsmooth.density.autoregressive.layout import Architecture, ParameterLayout
from catsmooth.density.autoregressive.network import ForwardPass, Network
from catsmooth.density.autoregressive.rows import TrainingRows
from catsmooth.density.autoregressive.table_features import TableFeature, build_table_layers
from catsmooth.density.point_masses import PointMasses

KINDS = {name: SPACES[name] for name in ("binary", "nominal", "ordinal", "structural-zeros")} | {
    "high-cardinality-factors": Space((4, 3, 5), (4, 0, 4)),
    "count-models": Space((2, 3, 2, 3, 3), (0, 0, 0, 3, 0)),
}
ATTENUATION = 0.3
NO_TABULATION = QuerySettings(max_tabulated_cells=0)
parametrize_kernel = pytest.mark.parametrize("use_kernel", [True, False], ids=["kernel", "network"])


class Block(NamedTuple):
    """Variables that the network predicts jointly, with the features and proportions by state."""

    variables: list[int]
    states: list[tuple[int, ...]]
    centered_features: np.ndarray
    proportions: np.ndarray

    def get_state_index(self, cell):
        return self.states.index(tuple(cell[variable] for variable in self.variables))


class RandomNetwork:
    """A network with every kind of term and random parameters, and its reference implementation.

    Args:
        kind: A key of `KINDS`.
        scale: The standard deviation of the parameters.
    """

    def __init__(self, kind, scale=0.7, two_sided=False):
        self.sample = sample = Sample(KINDS[kind], weighted=True)
        rng, space = np.random.default_rng(3), sample.space
        variables = []
        for index, size in enumerate(space.sizes):
            ordinal_count = space.ordinal_level_counts[index]
            missing_level = [None] if 0 < ordinal_count < size else []
            levels = (*range(ordinal_count or size), *missing_level)
            variables.append(Variable(index, levels, ordinal_count > 0))
        self.codes = space.get_cell_codes(sample.cell_indices)
        schema = Schema(tuple(variables), space.structural_zeros)
        self.observations = aggregate_rows(schema, self.codes, None, sample.weights)
        level_codes = np.concatenate([np.arange(size) for size in space.sizes])
        identity = Relabeling(space, np.arange(len(variables)), level_codes)
        self.rows = TrainingRows.from_observations(self.observations, identity)
        self.features = features = FeatureMap.from_rows(
            self.rows, separate_high_cardinality=kind == "count-models"
        )

        self.count_models = []
        for index, variable in enumerate(features.high_cardinality_variables):
            earlier_variables = features.high_cardinality_variables[:index]
            parents = [ParentComponent(parent, 1.5, 0.8) for parent in earlier_variables]
            model = HighCardinalityModel(self.rows, variable, rng.dirichlet([2] * 3), parents)
            self.count_models.append(model)

        architecture = Architecture(
            window_size=2,
            weight_block_size=2,
            segment_count=min(3, features.block_count),
            hidden_size=3,
            attenuation=ATTENUATION,
        )
        block_order = rng.permutation(features.block_count)
        layout = ParameterLayout(features, block_order, architecture, is_two_sided=two_sided)
        first_block, last_block = layout.block_order[[0, -1]].tolist()
        parent_nodes = [first_block, *range(features.block_count, len(features.node_sizes))]
        table_features = [TableFeature(node, last_block, 2.0) for node in parent_nodes if scale]
        network = Network(features, layout, build_table_layers(self.rows, features, table_features))

        values = scale * rng.normal(size=layout.count_parameters(len(table_features)))
        pair_weights = layout.split_parameters(values).pair_weights
        for weight_block, weights in zip(layout.weight_blocks, pair_weights, strict=True):
            weights *= layout.build_mask(weight_block)
        log_bandwidths = np.log(rng.uniform(0.1, 0.8, len(variables)))
        kernel_parameters = KernelParameters(log_bandwidths, np.array([0.8, 0.6]))
        self.fitted = FittedNetwork(
            network, table_features, values, np.zeros(len(values)), kernel_parameters
        )
        self.source_rows = SourceRows(self.rows, features, self.rows.weighted_counts)
        self.states = features.compute_states(self.rows.codes)
        self.blocks = list(self._iterate_blocks())

    def build_density(self, use_kernel=True, settings=None):
        """Return the density under test."""
        sources = self.source_rows.sources if use_kernel else None
        return NetworkDensity(self.fitted, self.count_models, sources, 0, settings)

    def _iterate_blocks(self):
        for group in self.features.groups:
            for index, variables in enumerate(group.factor.variables.tolist()):
                subspace = self.sample.space.select_variables(variables)
                cells = oracle.enumerate_cells(subspace.sizes)
                states = [cell for cell in cells if oracle.is_possible(subspace, cell)]
                basis = group.basis[index][:, group.basis[index].any(axis=0)]
                proportions = group.proportions[index]
                yield Block(variables, states, basis - proportions @ basis, proportions)

    def _sum_weights(self, variables, levels):
        """Return the weighted count of the observations that have `levels` in `variables`."""
        return self.sample.weights[(self.codes[:, variables] == levels).all(axis=1)].sum()

    def _compute_ratios(self, cell):
        """Return each block's unnormalized conditional probabilities over its proportions."""
        layout, parameters, blocks = self.fitted.network.layout, self.fitted.parameters, self.blocks
        state_indices = [block.get_state_index(cell) for block in blocks]
        step_inputs = [blocks[b].centered_features[state_indices[b]] for b in layout.block_order]
        inputs = np.concatenate(step_inputs)
        input_steps = np.repeat(np.arange(len(blocks)), list(map(len, step_inputs)))
        input_segments = layout.step_segments[input_steps]
        pair_weights = np.zeros((len(inputs), len(inputs)))
        for span, weights in zip(layout.weight_blocks, parameters.pair_weights, strict=True):
            pair_weights[span.rows, span.columns] = weights
        rare_scores = [1 - block.proportions / block.proportions.max() for block in blocks]

        intercepts, ratios = list(parameters.intercepts), []
        for block_index, block in enumerate(blocks):
            step = layout.block_steps[block_index]
            earlier_blocks, segment = layout.block_order[:step], layout.step_segments[step]
            # The soft count of rare levels in the earlier blocks, and its expectation.
            count = 0.5 + sum(rare_scores[b][state_indices[b]] for b in earlier_blocks)
            mean_count = 0.5 + sum(rare_scores[b] @ blocks[b].proportions for b in earlier_blocks)
            count_features = [np.log(count / mean_count), 0.5 / count - 0.5 / mean_count]
            attenuation = (count / mean_count) ** -ATTENUATION

            hidden = parameters.biases[segment].copy()
            for earlier_segment in range(segment):
                segment_inputs = inputs[input_segments == earlier_segment]
                encoder = parameters.encoders[earlier_segment][:, : len(segment_inputs)]
                hidden += encoder @ segment_inputs

            predictors = []
            for index in np.flatnonzero(input_steps == step):
                decoder = parameters.decoders[segment, (input_segments[:index] == segment).sum()]
                interactions = pair_weights[index] @ inputs + decoder @ hidden.clip(0)
                count_effect = parameters.rare_count_weights[:, index] @ count_features
                predictors.append(attenuation * interactions + count_effect)

            # A binary variable has one intercept. Any other block has one per state.
            is_binary = len(block.variables) == 1 and len(block.states) == 2
            log_ratios = block.centered_features @ predictors
            log_ratios += [0] * is_binary + [intercepts.pop(0) for _ in block.states[is_binary:]]
            ratios.append(np.exp(log_ratios + self._sum_table_features(cell, block_index)))
        return ratios

    def _sum_table_features(self, cell, block_index):
        """Return the contribution of the conditional-probability tables to a block's logits."""
        node_variables = [block.variables for block in self.blocks]
        node_variables += [[variable] for variable in self.features.high_cardinality_variables]
        block, coefficients = self.blocks[block_index], self.fitted.parameters.table_coefficients
        logits = np.zeros(len(block.states))
        for feature, coefficient in zip(self.fitted.table_features, coefficients, strict=True):
            parent, child, pseudocount = feature
            if child == block_index:
                variables = node_variables[parent] + block.variables
                given = [cell[variable] for variable in node_variables[parent]]
                counts = [self._sum_weights(variables, [*given, *state]) for state in block.states]
                prior_counts = pseudocount * block.proportions
                logits += (1 + coefficient) * np.log1p(np.float32(counts) / prior_counts)
        return logits

    def _compute_count_model_probability(self, cell):
        """Return the probability of the high-cardinality variables of `cell`."""
        joint_probability = 1.0
        for model in self.count_models:
            level = cell[model.variable]
            marginal = probability = model.proportions[level]
            for parent, pseudocount, weight in model.parents:
                pair_count = self._sum_weights([parent, model.variable], [cell[parent], level])
                parent_count = self._sum_weights([parent], [cell[parent]])
                conditional = (pair_count + pseudocount * marginal) / (parent_count + pseudocount)
                probability += weight * (conditional - marginal)
            joint_probability *= probability
        return joint_probability

    def build_kernel_matrix(self, use_kernel=True):
        """Return `k(x | y)`. Only the columns of the observed cells `y` are valid."""
        space, parameters = self.sample.space, self.fitted.kernel_parameters
        log_w = parameters.log_bandwidths * use_kernel
        marginal_power, ratio_power = parameters.powers if use_kernel else (1, 1)
        grid, source_indices = (
            oracle.enumerate_cells(space.sizes),
            np.unique(self.sample.cell_indices),
        )

        # For each block, the factor `prod_v w_v ** d_v` of each state and source.
        distance_factors = []
        for block in self.blocks:
            log_factors = np.zeros((len(block.states), len(source_indices)))
            for (i, state), (j, source) in product(
                enumerate(block.states), enumerate(source_indices)
            ):
                for variable, level in zip(block.variables, state, strict=True):
                    distance = oracle.compute_distance(
                        space, variable, level, grid[source][variable]
                    )
                    log_factors[i, j] += distance * log_w[variable]
            distance_factors.append(np.exp(log_factors))

        matrix = np.zeros((len(grid), len(grid)))
        for i, cell in enumerate(grid):
            if not oracle.is_possible(space, cell):
                continue
            matrix[i] = self._compute_count_model_probability(cell)
            block_ratios = self._compute_ratios(cell)
            for block, ratios, factors in zip(
                self.blocks, block_ratios, distance_factors, strict=True
            ):
                state_weights = block.proportions**marginal_power * ratios**ratio_power
                weights = state_weights[:, None] * factors
                matrix[i, source_indices] *= weights[block.get_state_index(cell)] / weights.sum(0)
        return matrix


@pytest.fixture(autouse=True)
def lower_cardinality_threshold(request, monkeypatch):
    """For some kinds, treat 3 levels as high cardinality, so that the oracle can enumerate."""
    kind = request.node.callspec.params["kind"]
    if kind in ("high-cardinality-factors", "count-models"):
        monkeypatch.setattr(space_module, "MAX_DENSE_LEVELS", 2)
    if kind == "count-models":
        monkeypatch.setattr(features_module, "MAX_DENSE_LEVELS", 2)


def compute_loss_gradient(case, forward):
    """Return the gradient of the negative log-likelihood of the rows in the pass `forward`."""
    gradient = np.empty(len(case.fitted.parameter_vector))
    arrays = case.fitted.network.layout.split_parameters(gradient).arrays
    terms = forward.compute_gradient_terms(forward.compute_residuals()[1])
    for term, array in zip(terms, arrays, strict=True):
        term.sum_rows(array)
    return gradient


@parametrize_kernel
@pytest.mark.parametrize("kind", KINDS)
def test_density_matches_oracle(kind, use_kernel):
    case = RandomNetwork(kind)
    table = case.sample.compute_estimate(case.build_kernel_matrix(use_kernel))
    assert table.sum() == pytest.approx(1, abs=1e-12)
    assert_density_equals(case.build_density(use_kernel), table, Workers())
    assert_density_equals(case.build_density(use_kernel, NO_TABULATION), table, Workers())


@pytest.mark.parametrize("kind", ["binary", "ordinal", "structural-zeros"])
def test_uniform_network_reduces_to_aitchison_aitken(kind):
    case = RandomNetwork(kind, scale=0)
    parameters = case.fitted.kernel_parameters
    parameters.powers[0] = 0
    matrix = oracle.build_kernel_matrix(case.sample.space, np.exp(parameters.log_bandwidths))
    assert_density_equals(case.build_density(), case.sample.compute_estimate(matrix), Workers())


@parametrize_kernel
@pytest.mark.parametrize("kind", ["binary", "structural-zeros", "count-models"])
def test_simulated_marginals_are_within_four_standard_errors(kind, use_kernel):
    case = RandomNetwork(kind, scale=0.3)
    always_simulate = QuerySettings(
        max_tabulated_cells=0, max_enumeration_cost_per_row=0, always_enumerated_completions=1
    )
    density, space = case.build_density(use_kernel, always_simulate), case.sample.space
    table, queries = density.sampler.compute_table(), sample_queries(space)
    marginals = np.array([oracle.compute_marginal(space.sizes, table, row) for row in queries])
    queries, expected = queries[marginals > 0], np.log(marginals[marginals > 0])
    actual, errors = density.compute_log_probability(queries, Workers())
    assert 0 < errors.max() < 0.15
    assert (np.abs(actual - expected) <= 4 * errors + 1e-10).all()
    # A row's estimate does not depend on the other rows of the query.
    single_row_result = density.compute_log_probability(queries[-1:], Workers()).log
    np.testing.assert_allclose(single_row_result, actual[-1:])
    joint = table * [cell[1] == 1 for cell in oracle.enumerate_cells(space.sizes)]
    assert_samples_match_table(density, {1: 1}, joint / joint.sum(), Workers(), count=5000)


@parametrize_kernel
@pytest.mark.parametrize("kind", ["binary", "nominal", "count-models"])
def test_distribution_given_unseen_level_sums_to_one(kind, use_kernel):
    case = RandomNetwork(kind)
    density, space = case.build_density(use_kernel), case.sample.space
    for variable in range(len(space.sizes)):
        cells = space.get_cell_codes(np.arange(space.cell_count))
        cells = cells[cells[:, variable] == 0]
        cells[:, variable] = UNSEEN
        log_probabilities = density.compute_log_probability(cells, Workers()).log
        assert np.exp(log_probabilities).sum() == pytest.approx(1)
        if not use_kernel:  # The importance weight of a complete row is its probability.
            uniforms = np.zeros((len(case.features.node_sizes), len(cells)))
            _, log_weights = density.sampler.sample_absent(cells, None, uniforms)
            np.testing.assert_allclose(log_weights, log_probabilities)


@pytest.mark.parametrize("two_sided", [False, True])
@pytest.mark.parametrize("kind", ["binary", "nominal", "structural-zeros", "count-models"])
def test_gradient_matches_finite_differences(kind, two_sided):
    case = RandomNetwork(kind, scale=0.2, two_sided=two_sided)
    network, vector = case.fitted.network, case.fitted.parameter_vector
    rng = np.random.default_rng(0)

    def compute_loss(values):
        forward = ForwardPass(network, network.layout.split_parameters(values), case.states)
        return -forward.compute_residuals()[0].sum()

    log_likelihood = case.fitted.evaluate(case.states).compute_log_probability().sum()
    assert -compute_loss(vector) == pytest.approx(log_likelihood)
    forward = ForwardPass(network, case.fitted.parameters, case.states)
    gradient = compute_loss_gradient(case, forward)
    for array_index in range(len(case.fitted.parameters.arrays)):
        step = np.zeros(len(vector))
        array = network.layout.split_parameters(step).arrays[array_index]
        array[:] = 1e-6 * rng.normal(size=array.shape)
        difference = (compute_loss(vector + step) - compute_loss(vector - step)) / 2
        assert gradient @ step == pytest.approx(difference, rel=1e-4, abs=1e-12)


@pytest.mark.parametrize("kind", ["binary", "ordinal"])
def test_held_out_change_equals_one_gradient_step_on_that_row(kind):
    case = RandomNetwork(kind, scale=0.3)
    network, states = case.fitted.network, case.states[:, :1]
    vector = case.fitted.parameter_vector
    influence = np.random.default_rng(0).uniform(0, 1e-6, len(vector))
    influence_arrays = network.layout.split_parameters(influence)
    influence_arrays.table_coefficients[:] = 0
    forward = ForwardPass(network, case.fitted.parameters, states)
    step = 2 * influence * compute_loss_gradient(case, forward)
    updated = ForwardPass(network, network.layout.split_parameters(vector + step), states)
    changes = forward.compute_held_out_change(influence_arrays, np.array([2.0]))
    for after, before, change in zip(updated.logits, forward.logits, changes, strict=True):
        np.testing.assert_allclose(change, after - before, rtol=1e-3, atol=1e-11)


@pytest.mark.parametrize("kind", ["binary"])
def test_two_sided_logits_depend_on_every_block_but_their_target(kind):
    case = RandomNetwork(kind, two_sided=True)
    before = case.fitted.evaluate(case.states).logits[0]
    for block in range(6):
        flipped = case.states.copy()
        flipped[block] = 1 - flipped[block]
        changes = np.abs(case.fitted.evaluate(flipped).logits[0] - before).max(axis=(1, 2))
        assert changes[block] < 1e-12 < np.delete(changes, block).min()


@pytest.mark.parametrize("kind", ["binary", "ordinal", "structural-zeros"])
def test_held_out_kernel_likelihood_and_gradient_match_oracle(kind):
    case = RandomNetwork(kind)
    groups, point = case.rows.observation_groups, np.concatenate(case.fitted.kernel_parameters)
    output = case.fitted.evaluate(case.states[:, groups.row])
    queries = case.source_rows.build_queries(output, np.arange(len(groups.row)), groups.weight)
    proportions = groups.count * groups.weight / case.rows.observation_count

    def build_estimate(point):
        parameters = KernelParameters(point[:-2], point[-2:])
        return HeldOutKernelEstimate(case.source_rows, queries, parameters, needs_gradient=True)

    def compute_likelihood(point):
        return proportions @ build_estimate(point).log_probabilities

    expected = case.sample.compute_criterion("likelihood", case.build_kernel_matrix())
    assert -compute_likelihood(point) == pytest.approx(expected)
    step = 1e-6 * np.random.default_rng(0).normal(size=len(point))
    difference = (compute_likelihood(point + step) - compute_likelihood(point - step)) / 2
    gradient = np.concatenate(build_estimate(point).compute_gradient(proportions))
    assert gradient @ step == pytest.approx(difference, rel=1e-5)


@pytest.mark.parametrize("kind", ["nominal", "ordinal", "structural-zeros"])
def test_relabeled_point_masses_equal_observed_frequencies(kind):
    case = RandomNetwork(kind)
    relabeling = Relabeling.from_observations(case.observations)
    rows = TrainingRows.from_observations(case.observations, relabeling)
    proportions = rows.weighted_counts / rows.observation_count
    density = RelabeledDensity(PointMasses(relabeling.space, rows.codes, proportions), relabeling)
    frequencies = case.sample.compute_estimate(np.eye(case.sample.space.cell_count))
    assert_density_equals(density, frequencies, Workers())


@parametrize_kernel
@pytest.mark.parametrize("kind", ["binary", "ordinal", "structural-zeros", "count-models"])
def test_prefix_marginals_equal_margins_of_full_table(kind, use_kernel):
    case = RandomNetwork(kind, scale=0.3)
    prefer_prefixes = QuerySettings(always_tabulated_cells=0, tabulation_cost_per_cell=0)
    density, space = case.build_density(use_kernel, prefer_prefixes), case.sample.space
    table = density.sampler.compute_table()
    np.testing.assert_allclose(density.sampler.compute_table(batch_size=5), table, atol=1e-15)
    for row in sample_queries(space):
        actual = np.exp(density.compute_log_probability(row[None], Workers()).log[0])
        assert actual == pytest.approx(oracle.compute_marginal(space.sizes, table, row), abs=1e-12)
