"""Adam on the likelihood of one network, with the Gaussian prior applied as a proximal step."""

import copy
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, split_range
from catsmooth.density.autoregressive.empirical import compute_responsibilities
from catsmooth.density.autoregressive.features import BinaryGroup
from catsmooth.density.autoregressive.layout import NetworkParameters
from catsmooth.density.autoregressive.network import ForwardPass, GradientTerm, Network
from catsmooth.density.autoregressive.prior import HierarchicalPrior
from catsmooth.density.autoregressive.settings import ADAM

# Parameters are updated in chunks of this size, which fit in the CPU cache.
_CHUNK_SIZE = 2**15
_LEARNING_RATE_WARM_UP_STEPS = 5
# The fraction of the steps after which the prior is no longer updated.
_PRIOR_UPDATE_FRACTION = 0.85
# The empirical component outperforms an untrained network on every frequent row, which the network
# would then never learn. So its weight is capped for this fraction of the steps. With a much longer
# cap, the network would memorize one very frequent row and leave too little weight for duplicates.
_INITIAL_EMPIRICAL_WEIGHT = 0.02
_EMPIRICAL_WARM_UP_FRACTION = 0.25
_MIN_EMPIRICAL_WEIGHT, _MAX_EMPIRICAL_WEIGHT = 1e-4, 0.98
# The accumulated curvature is multiplied by this factor at each update of the prior.
_CURVATURE_DECAY = 0.7
_CURVATURE_INTERVAL = 3


class TrainingExamples(NamedTuple):
    """The observation groups, with large ones split so that all examples have similar weight.

    Attributes:
        states: The state of each node in each example, `(examples, nodes)`.
        weighted_counts: The weighted count of each example, scaled to mean 1.
        self_weights: The weight of one observation of each example.
        log_empirical: `EmpiricalScores.log_probabilities` for each example.
        retained_fractions: `EmpiricalScores.retained_fractions` for each example.
    """

    states: Ints
    weighted_counts: Floats
    self_weights: Floats
    log_empirical: Floats
    retained_fractions: Floats

    def take(self, index: Ints | slice) -> TrainingExamples:
        """Return the examples at `index`."""
        return TrainingExamples._make(array[index] for array in self)


@dataclass(frozen=True)
class TrainingProblem:
    """The data and the schedule that the optimizers of one fit have in common.

    Attributes:
        networks: The networks to train, in float32.
        sample_size: The number of observations that an optimizer visits. If that is less than all
            of them, the prior has correspondingly more influence.
        typical_weight: `sum w^2 / sum w` over the observation weights, or None if they are equal.
        design_effect: The factor by which clustering inflates the variance of associations.
    """

    examples: TrainingExamples
    networks: list[Network]
    step_count: int
    batch_size: int
    sample_size: float
    typical_weight: float | None
    design_effect: float

    @property
    def example_count(self) -> int:
        """The number of training examples."""
        return len(self.examples.weighted_counts)

    @property
    def prior_update_interval(self) -> int:
        """The number of steps between updates of the prior."""
        return max(3, self.step_count // ADAM.prior_update_count)


class OptimizerState:
    """The state of Adam for one network.

    Attributes:
        moving_average: A moving average of `parameter_vector`, which has less minibatch noise.
        curvature_sums: Decaying sums of the examples' squared gradients. The first row is weighted
            by the observation weights. With unequal weights, a second is weighted by their squares.
        curvature_count: The decaying number of examples in `curvature_sums`.
        penalty: The prior precision of each parameter, on the scale of the weighted likelihood.
        empirical_weight: The mixture weight of the empirical component. The network is fitted to
            the part of the data that this component does not explain.
    """

    def __init__(
        self,
        problem: TrainingProblem,
        network_index: int,
        seed: int,
        initial_vector: Floats | None = None,
    ) -> None:
        network = problem.networks[network_index]
        self.network_index = network_index
        self.seed = seed
        self.completed_steps = 0
        if initial_vector is None:
            self.parameter_vector = _initialize_parameters(network, seed)
        else:
            self.parameter_vector = initial_vector.astype(np.float32)
        self.moving_average = self.parameter_vector.copy()
        parameter_count = len(self.parameter_vector)
        self.first_moments, self.second_moments = np.zeros((2, parameter_count), np.float32)
        sum_count = 1 if problem.typical_weight is None else 2
        self.curvature_sums = np.zeros((sum_count, parameter_count), np.float32)
        self.curvature_count = 0.0
        self.prior = HierarchicalPrior.from_network(network)
        dispersion = (problem.typical_weight or 1) * problem.design_effect
        self.penalty = self.prior.precision * dispersion
        has_duplicates = bool(np.isfinite(problem.examples.log_empirical).any())
        self.empirical_weight = _INITIAL_EMPIRICAL_WEIGHT if has_duplicates else 0.0

    def compute_inverse_curvature(self, problem: TrainingProblem) -> Floats:
        """Return the inverse diagonal curvature of the penalized loss, times the design effect."""
        curvature = self.curvature_sums[0] * (problem.sample_size / self.curvature_count)
        return problem.design_effect / (curvature + self.penalty)


def run_steps(problem: TrainingProblem, task: tuple[OptimizerState, int]) -> OptimizerState:
    """Return the optimizer state after more Adam steps, given a state and a number of steps.

    The input state is not modified, so any worker can run the task.
    """
    initial_state, max_steps = task
    state = copy.deepcopy(initial_state)
    network = problem.networks[state.network_index]
    learning_rates = _compute_learning_rates(network, problem)
    parameters = network.layout.split_parameters(state.parameter_vector)
    gradient = np.empty_like(state.parameter_vector)
    gradient_arrays = network.layout.split_parameters(gradient).arrays
    batches_per_epoch = math.ceil(problem.example_count / problem.batch_size)
    interval = problem.prior_update_interval
    stop_step = min(state.completed_steps + max_steps, problem.step_count)
    order = None
    for step in range(state.completed_steps, stop_step):
        epoch, batch_index = divmod(step, batches_per_epoch)
        if order is None or batch_index == 0:
            order = np.random.default_rng([state.seed, epoch]).permutation(problem.example_count)
        batch = problem.examples.take(order[batch_index::batches_per_epoch])
        if step < _EMPIRICAL_WARM_UP_FRACTION * problem.step_count:
            state.empirical_weight = min(state.empirical_weight, _INITIAL_EMPIRICAL_WEIGHT)
        terms, row_weights = _compute_batch_gradient(network, parameters, batch, state)
        if step % _CURVATURE_INTERVAL == 0:
            _accumulate_curvature(state, terms, row_weights, batch, gradient, gradient_arrays)
        for term, array in zip(terms, gradient_arrays, strict=True):
            term.sum_rows(array)
        gradient /= len(row_weights)
        _apply_adam_step(problem, state, gradient, learning_rates)
        # The coefficients are stored minus 1, so this keeps them non-negative.
        np.maximum(parameters.table_coefficients, -1, out=parameters.table_coefficients)
        state.completed_steps += 1
        is_interval_end = state.completed_steps % interval == 0
        if is_interval_end and interval < step < _PRIOR_UPDATE_FRACTION * problem.step_count:
            _update_prior(problem, state, learning_rates)
    return state


def _initialize_parameters(network: Network, seed: int) -> Floats:
    """Return a parameter vector that is zero except for random encoders and biases.

    The variables are then independent, and the hidden units' inputs have a variance of at most 1.
    """
    layout, rng = network.layout, np.random.default_rng(seed)
    vector = np.zeros(network.parameter_count, np.float32)
    parameters = layout.split_parameters(vector)
    total_variance = 0.0
    for group in network.features.groups:
        squared_deviations = (group.basis - group.feature_means[:, None]) ** 2
        total_variance += np.einsum("gt,gtr->gr", group.proportions, squared_deviations).sum()
    scale = 1 / np.sqrt(total_variance + 0.1)
    parameters.encoders[:] = scale * rng.normal(size=parameters.encoders.shape)
    parameters.encoders[:] *= layout.segment_features[:, None] < layout.feature_count
    parameters.biases[:] = 0.5 * rng.normal(size=layout.architecture.hidden_size)
    return vector


def _compute_learning_rates(network: Network, problem: TrainingProblem) -> Floats:
    """Return the peak learning rate of each parameter, which is 0 for a masked pair weight."""
    layout = network.layout
    vector = np.full(network.parameter_count, ADAM.learning_rate, np.float32)
    vector *= min(1.0, (ADAM.full_rate_steps / problem.step_count) ** 0.5)
    rates = layout.split_parameters(vector)
    # A step changes a logit by a sum over its inputs, to which nearly constant blocks add little.
    variation_ratios = (1 - group.proportions.max(axis=1) for group in network.features.groups)
    effective_blocks = 1 + sum(float(np.minimum(4 * ratio, 1).sum()) for ratio in variation_ratios)
    multiplier = min(1.0, (ADAM.full_rate_blocks / effective_blocks) ** ADAM.block_count_exponent)
    feature_rates = _compute_feature_rates(network, problem.example_count)
    for block, block_rates in zip(layout.weight_blocks, rates.pair_weights, strict=True):
        pair_rates = np.outer(multiplier * feature_rates[block.rows], feature_rates[block.columns])
        block_rates *= layout.build_mask(block) * pair_rates
    hidden_multiplier = ADAM.hidden_rate_multiplier * multiplier
    segment_rates = hidden_multiplier * feature_rates[layout.segment_features]
    rates.encoders[:] *= segment_rates[:, None, :]
    rates.decoders[:] *= segment_rates[:, :, None]
    rates.table_coefficients[:] *= 0.5
    return vector


def _compute_feature_rates(network: Network, example_count: int) -> Floats:
    """Return each feature's learning-rate multiplier, in autoregressive order and followed by 0.

    Adam moves every weight by about the same amount, so a logit's noise grows with the number of
    its input levels. A pair weight between non-binary blocks gets the square of the multiplier,
    which keeps that noise proportional to the weight's standard error, `1 / sqrt(example_count)`.
    """
    unclipped = (ADAM.full_rate_examples / example_count) ** 0.25
    non_binary_multiplier = np.clip(unclipped, ADAM.min_non_binary_multiplier, 1)
    multipliers = [
        np.full(
            group.feature_means.size, 1 if isinstance(group, BinaryGroup) else non_binary_multiplier
        )
        for group in network.features.groups
    ]
    return network.to_autoregressive_order(multipliers, 1)[:, 0]


def _compute_batch_gradient(
    network: Network, parameters: NetworkParameters, batch: TrainingExamples, state: OptimizerState
) -> tuple[list[GradientTerm], Floats]:
    """Return the gradient terms of `batch`, and the weight that each example has in them.

    This also updates `state.empirical_weight` by one step of online EM.
    """
    states = np.ascontiguousarray(batch.states.T)
    forward = ForwardPass(network, parameters, states, batch.self_weights)
    log_likelihoods, residuals = forward.compute_residuals()
    row_weights = batch.weighted_counts
    if state.empirical_weight:
        responsibilities = compute_responsibilities(
            state.empirical_weight, batch.log_empirical, log_likelihoods
        )
        batch_estimate = float(row_weights @ responsibilities / row_weights.sum())
        updated = 0.7 * state.empirical_weight + 0.3 * batch_estimate
        state.empirical_weight = min(max(updated, _MIN_EMPIRICAL_WEIGHT), _MAX_EMPIRICAL_WEIGHT)
        # A row's first observation is not a duplicate, so the discounted part stays in the fit.
        row_weights = row_weights * (1 - responsibilities * batch.retained_fractions)
    row_weights = np.maximum(row_weights, 1e-7, dtype=np.float32)
    for group_residuals in residuals:
        group_residuals *= row_weights
    return forward.compute_gradient_terms(residuals), row_weights


def _accumulate_curvature(
    state: OptimizerState,
    terms: list[GradientTerm],
    row_weights: Floats,
    batch: TrainingExamples,
    buffer: Floats,
    buffer_arrays: list[Floats],
) -> None:
    """Add the diagonal empirical Fisher information of `batch` to `state.curvature_sums`.

    `buffer` is overwritten through its views `buffer_arrays`.
    """
    # A squared term contains `row_weights` twice, so one factor is divided out.
    corrections = 1 / row_weights, batch.self_weights / row_weights
    for curvature_sum, correction in zip(state.curvature_sums, corrections, strict=False):
        for term, array in zip(terms, buffer_arrays, strict=True):
            term.square(correction).sum_rows(array)
        curvature_sum += buffer
    state.curvature_count += len(row_weights)


def _apply_adam_step(
    problem: TrainingProblem, state: OptimizerState, gradient: Floats, learning_rates: Floats
) -> None:
    """Update `state` by one Adam step, followed by the proximal step of the prior.

    The learning rate warms up linearly, stays constant, and then decays linearly to zero.
    """
    step_number = state.completed_steps + 1
    first_correction = 1 - ADAM.first_moment_decay**step_number
    second_correction = 1 - ADAM.second_moment_decay**step_number
    decay = 1.5 * (1 - state.completed_steps / problem.step_count)
    schedule = min(1.0, step_number / _LEARNING_RATE_WARM_UP_STEPS, decay)
    multiplier: float = schedule * math.sqrt(second_correction)
    averaging_window = min(step_number, problem.prior_update_interval)
    for chunk in split_range(len(gradient), _CHUNK_SIZE):
        values, derivatives = state.parameter_vector[chunk], gradient[chunk]
        first_moments, second_moments = state.first_moments[chunk], state.second_moments[chunk]
        # The moments of an unused parameter must not decay into slow subnormal numbers.
        derivatives += 1e-12
        first_moments += (1 - ADAM.first_moment_decay) * (derivatives - first_moments)
        second_moments += (1 - ADAM.second_moment_decay) * (
            derivatives * derivatives - second_moments
        )
        step_sizes = learning_rates[chunk] * multiplier / (np.sqrt(second_moments) + 1e-6)
        values -= step_sizes * first_moments / first_correction
        values /= 1 + step_sizes * state.penalty[chunk] / problem.sample_size
        state.moving_average[chunk] += (values - state.moving_average[chunk]) / averaging_window


def _update_prior(problem: TrainingProblem, state: OptimizerState, learning_rates: Floats) -> None:
    """Re-estimate the prior precisions from the accumulated curvature, and then decay it.

    With unequal weights, each parameter's curvature is divided by the typical weight of the rows
    that inform it. Rows with small weights thus keep their evidence where no other rows compete.
    """
    curvatures = state.curvature_sums * (problem.sample_size / state.curvature_count)
    dispersion: Floats | float = problem.design_effect
    if problem.typical_weight is not None:
        squared_curvature = curvatures[1] + 1e-6 * problem.typical_weight
        dispersion = dispersion * squared_curvature / (curvatures[0] + 1e-6)
    layout = problem.networks[state.network_index].layout
    information = curvatures[0] * (learning_rates > 0) / dispersion
    state.prior = state.prior.update_precisions(layout, state.moving_average, information)
    state.penalty = state.prior.precision * dispersion
    state.curvature_sums *= _CURVATURE_DECAY
    state.curvature_count *= _CURVATURE_DECAY
