"""Chooses the structure of the ensemble's networks, and trains them in parallel."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.compute.workers import Workers
from catsmooth.density.autoregressive.empirical import EmpiricalScores
from catsmooth.density.autoregressive.features import FeatureMap
from catsmooth.density.autoregressive.fitted_network import FittedNetwork
from catsmooth.density.autoregressive.intercepts import compute_smoothing_shift, match_margins
from catsmooth.density.autoregressive.kernel import KernelParameters
from catsmooth.density.autoregressive.layout import Architecture, ParameterLayout
from catsmooth.density.autoregressive.network import Network
from catsmooth.density.autoregressive.optimizer import (
    OptimizerState,
    TrainingExamples,
    TrainingProblem,
    run_steps,
)
from catsmooth.density.autoregressive.rows import TrainingRows
from catsmooth.density.autoregressive.schedule import (
    estimate_row_cost,
    estimate_step_overhead,
    plan_schedule,
)
from catsmooth.density.autoregressive.screening import select_parents, select_table_features
from catsmooth.density.autoregressive.settings import COMPUTE_BUDGET
from catsmooth.density.autoregressive.table_features import TableFeature, build_table_layers

# The target duration of one task in seconds, which bounds the delay after Ctrl-C.
_TASK_SECONDS = 0.3
_OPERATIONS_PER_SECOND = 5e10
# The step duration in seconds above which threads are used. Cheaper steps spend their time in
# Python, where threads contend for the GIL.
_MIN_THREADED_STEP_SECONDS = 2e-3
_MIN_WINDOW_SIZE = 32
_MAX_WEIGHT_BLOCK_SIZE = 128
_MIN_ROOT_CHILDREN = 3
# This bound keeps the inverse curvature finite in float16.
_MAX_INVERSE_CURVATURE = 1e4


class NetworkPlan(NamedTuple):
    """The structure of one network, which is chosen before training."""

    layout: ParameterLayout
    table_features: list[TableFeature]


class TrainingResult(NamedTuple):
    """The fitted networks, with all bandwidths 1, and the weight of the empirical component."""

    networks: list[FittedNetwork]
    empirical_weight: float


def choose_architecture(rows: TrainingRows, features: FeatureMap) -> Architecture:
    """Return hyperparameters that suit the number of rows and of features."""
    budget, block_count = COMPUTE_BUDGET, features.block_count
    feature_count = max(1, int(features.feature_mask.sum()))
    min_weights, max_weights, weights_per_value = budget.pair_weight_limits
    distinct_value_count = len(rows.codes) * block_count
    weight_count = min(max(weights_per_value * distinct_value_count, min_weights), max_weights)
    window_size = max(_MIN_WINDOW_SIZE, weight_count // feature_count)
    # A window of half of the features already has three quarters of the possible weights.
    if 2 * window_size >= feature_count:
        window_size = feature_count
    value_count = rows.normalized_size * block_count
    max_attenuation, midpoint = budget.attenuation
    return Architecture(
        window_size=window_size,
        weight_block_size=min(_MAX_WEIGHT_BLOCK_SIZE, window_size),
        segment_count=max(1, min(budget.max_segments, block_count)),
        hidden_size=next(size for size, limit in budget.hidden_sizes if value_count <= limit),
        attenuation=max_attenuation * block_count / (block_count + midpoint),
    )


def plan_networks(
    rows: TrainingRows, features: FeatureMap, seed: int, workers: Workers
) -> list[NetworkPlan]:
    """Return the plan of each network. The orders are random permutations and their reverses.

    A block that is the best parent of many others, such as a filter question, goes first in every
    order. Each of its children then needs one table feature, whereas the block would need one for
    each child if it came last.
    """
    architecture, rng = choose_architecture(rows, features), np.random.default_rng(seed)
    orders = []
    for _ in range(COMPUTE_BUDGET.network_count // 2):
        permutation = rng.permutation(features.block_count)
        orders += [permutation, permutation[::-1]]
    layouts = [ParameterLayout(features, np.argsort(order), architecture) for order in orders]
    two_sided = ParameterLayout(features, layouts[0].block_steps, architecture, is_two_sided=True)
    parents = select_parents(rows, features, [*layouts, two_sided], workers)
    best_parents, unconstrained_parents = parents[:-1], parents[-1]
    child_counts = np.bincount(unconstrained_parents + 1, minlength=features.block_count + 1)[1:]
    is_root = child_counts >= _MIN_ROOT_CHILDREN
    if is_root.any():
        orders = [order[np.argsort(~is_root[order], kind="stable")] for order in orders]
        layouts = [ParameterLayout(features, np.argsort(order), architecture) for order in orders]
        best_parents = select_parents(rows, features, layouts, workers)
    table_features = select_table_features(rows, features, layouts, best_parents)
    return list(map(NetworkPlan, layouts, table_features, strict=True))


def fit_networks(
    rows: TrainingRows,
    features: FeatureMap,
    plans: Sequence[NetworkPlan],
    empirical_scores: EmpiricalScores | None,
    seed: int,
    workers: Workers,
    *,
    step_fraction: float = 1.0,
    warm_starts: Sequence[FittedNetwork] = (),
) -> TrainingResult:
    """Return a network for each of `plans`, trained by Adam, and the empirical component's weight.

    Args:
        empirical_scores: The scores of the observation groups, or None to fit the networks without
            an empirical component.
        step_fraction: The fraction of the scheduled steps to take.
        warm_starts: Networks with the same plans, fitted to similar rows, to start from.
    """
    networks = [
        Network(features, plan.layout, build_table_layers(rows, features, plan.table_features))
        for plan in plans
    ]
    problem = _build_problem(rows, networks, empirical_scores, seed, step_fraction)
    states = []
    for index in range(len(networks)):
        initial_vector = warm_starts[index].parameter_vector if warm_starts else None
        states.append(OptimizerState(problem, index, seed + index, initial_vector))
    workers.progress.start_stage("Training the networks")
    states = _run_optimizers(problem, states, workers)
    workers.progress.start_stage("Matching the margins")
    empirical_weight = match_margins(problem, states, workers)
    intercept_shift = compute_smoothing_shift(rows, features)
    fitted_networks = [
        _build_fitted_network(network, plan.table_features, state, problem, intercept_shift)
        for network, plan, state in zip(networks, plans, states, strict=True)
    ]
    return TrainingResult(fitted_networks, empirical_weight)


def _build_examples(
    rows: TrainingRows, features: FeatureMap, empirical_scores: EmpiricalScores | None
) -> TrainingExamples:
    """Return the observation groups, split so that none exceeds twice the mean weighted count."""
    groups = rows.observation_groups
    group_totals = groups.count * groups.weight
    group_count = len(group_totals)
    if empirical_scores is None:
        empirical_scores = EmpiricalScores(np.full(group_count, -np.inf), np.zeros(group_count))
    relative_totals = np.round(group_totals / (2 * group_totals.mean()), 6)
    split_counts = np.ceil(relative_totals).clip(min=1).astype(np.intp)
    group_index = np.repeat(np.arange(group_count), split_counts)
    weighted_counts = (group_totals / split_counts)[group_index]
    states = features.compute_states(rows.codes[groups.row[group_index]])
    return TrainingExamples(
        states=np.ascontiguousarray(states.T),
        weighted_counts=(weighted_counts / weighted_counts.mean()).astype(np.float32),
        self_weights=groups.weight[group_index].astype(np.float32),
        log_empirical=empirical_scores.log_probabilities[group_index],
        retained_fractions=empirical_scores.retained_fractions[group_index],
    )


def _build_problem(
    rows: TrainingRows,
    networks: list[Network],
    empirical_scores: EmpiricalScores | None,
    seed: int,
    step_fraction: float,
) -> TrainingProblem:
    """Return the training examples and the schedule, which is planned for the first network."""
    examples = _build_examples(rows, networks[0].features, empirical_scores)
    example_count = len(examples.weighted_counts)
    step_count, batch_size = plan_schedule(rows, networks[0], example_count)
    return TrainingProblem(
        examples=examples,
        networks=[network.astype(np.float32) for network in networks],
        step_count=math.ceil(max(step_count * step_fraction, COMPUTE_BUDGET.min_steps / 2)),
        batch_size=math.ceil(batch_size),
        sample_size=rows.observation_count * min(1, step_count * batch_size / example_count),
        typical_weight=rows.observation_count / rows.effective_size if rows.is_weighted else None,
        design_effect=rows.estimate_design_effect(np.random.default_rng(seed)),
    )


def _run_optimizers(
    problem: TrainingProblem, states: list[OptimizerState], workers: Workers
) -> list[OptimizerState]:
    """Return the final optimizer states.

    The optimizers run in parallel as a series of short tasks, so that Ctrl-C takes effect promptly.
    """
    network = problem.networks[0]
    step_seconds = estimate_step_overhead(network) + problem.batch_size * estimate_row_cost(network)
    steps_per_task = max(4, int(_TASK_SECONDS / step_seconds))
    operation_count = 0.0
    if step_seconds > _MIN_THREADED_STEP_SECONDS:
        operation_count = step_seconds * steps_per_task * _OPERATIONS_PER_SECOND
    round_count = math.ceil(problem.step_count / steps_per_task)
    for round_index in range(round_count):
        tasks = [(state, steps_per_task) for state in states]
        with workers.progress.track_subtask(round_index, round_count):
            states = list(workers.map(run_steps, problem, tasks, operation_count))
    return states


def _build_fitted_network(
    network: Network,
    table_features: list[TableFeature],
    state: OptimizerState,
    problem: TrainingProblem,
    intercept_shift: Floats,
) -> FittedNetwork:
    """Return `network` with the parameters of `state`, after adding `intercept_shift` in place."""
    layout = network.layout
    layout.split_parameters(state.parameter_vector).intercepts[:] += intercept_shift
    inverse_curvature = state.compute_inverse_curvature(problem)
    inverse_curvature = np.minimum(inverse_curvature, _MAX_INVERSE_CURVATURE).astype(np.float16)
    pair_arrays = layout.split_parameters(inverse_curvature).pair_weights
    for weight_block, array in zip(layout.weight_blocks, pair_arrays, strict=True):
        array *= layout.build_mask(weight_block)
    uniform_kernel = KernelParameters(np.zeros(len(network.features.space.sizes)), np.ones(2))
    return FittedNetwork(
        network, table_features, state.parameter_vector, inverse_curvature, uniform_kernel
    )
