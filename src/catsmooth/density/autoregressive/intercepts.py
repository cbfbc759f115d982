"""Two corrections of the intercepts after training: margin matching, and margin smoothing."""

from collections.abc import Sequence

import numpy as np

from catsmooth.arrays import Floats, split_range
from catsmooth.compute.workers import Workers
from catsmooth.density.autoregressive.empirical import EmpiricalScores
from catsmooth.density.autoregressive.features import FeatureMap
from catsmooth.density.autoregressive.margins import (
    compute_pseudocount_proportions,
    compute_smoothed_proportions,
)
from catsmooth.density.autoregressive.network import ForwardPass
from catsmooth.density.autoregressive.optimizer import OptimizerState, TrainingProblem
from catsmooth.density.autoregressive.rows import TrainingRows

_OPERATIONS_PER_TASK = 5e9
_MAX_NEWTON_STEP = 0.5


def match_margins(
    problem: TrainingProblem, states: Sequence[OptimizerState], workers: Workers
) -> float:
    """Update the intercepts of `states` in place, and return the empirical component's weight.

    The weight is the mean of the networks' EM estimates. Each network then takes one full-batch
    Newton step in its intercepts, on the data minus the empirical component. That step also
    removes the minibatch noise from the margins.
    """
    examples = problem.examples
    scores = EmpiricalScores(examples.log_empirical, examples.retained_fractions)
    count_scale = problem.sample_size / problem.example_count
    weighted_counts = examples.weighted_counts.astype(np.float64) * count_scale
    derivatives, weight_estimates = [], []
    for state in states:
        with workers.progress.track_subtask(state.network_index, len(states)):
            log_likelihoods, sums = _evaluate_all_examples(problem, state, workers)
        derivatives.append(sums * count_scale)
        weight = state.empirical_weight
        if weight:
            weight = scores.estimate_weight(weighted_counts, log_likelihoods, weight)
        weight_estimates.append(weight)

    empirical_weight = float(np.mean(weight_estimates))
    # The multiple of the discounted counts that the empirical component accounts for.
    empirical_scale = 0.0
    if empirical_weight:
        discounted_total = weighted_counts @ scores.retained_fractions
        empirical_scale = float(empirical_weight * weighted_counts.sum() / discounted_total)
    for state, sums in zip(states, derivatives, strict=True):
        gradient, curvature = sums @ [1, -empirical_scale]
        layout = problem.networks[state.network_index].layout
        intercepts = layout.split_parameters(state.parameter_vector).intercepts
        penalty = layout.split_parameters(state.penalty).intercepts
        newton_step = (gradient + penalty * intercepts) / (np.maximum(curvature, 0) + penalty)
        intercepts -= np.clip(newton_step, -_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)
    return empirical_weight


def _evaluate_all_examples(
    problem: TrainingProblem, state: OptimizerState, workers: Workers
) -> tuple[Floats, Floats]:
    """Return the results of `_sum_intercept_derivatives` for all examples, computed in parallel."""
    row_cost = 2.0 * len(state.parameter_vector) + 500 * problem.networks[0].features.logit_count
    batches = split_range(problem.example_count, max(64, int(_OPERATIONS_PER_TASK / row_cost)))
    tasks = [(state.network_index, state.parameter_vector, batch) for batch in batches]
    cost = row_cost * problem.example_count if len(batches) > 1 else 0
    results = workers.map(_sum_intercept_derivatives, problem, tasks, cost)
    log_likelihoods, sums = zip(*results, strict=True)
    return np.concatenate(log_likelihoods), np.sum(sums, axis=0)


def _sum_intercept_derivatives(
    problem: TrainingProblem, task: tuple[int, Floats, slice]
) -> tuple[Floats, Floats]:
    """Return the log-likelihood of each example in a batch, and the intercepts' derivatives.

    The derivatives have shape `(2, free logits, 2)`. The first axis is the gradient and the
    curvature. The last is their sum under the weighted counts and under the discounted counts.
    """
    network_index, parameter_vector, batch = task
    network, examples = problem.networks[network_index], problem.examples.take(batch)
    features, parameters = network.features, network.layout.split_parameters(parameter_vector)
    log_likelihoods = np.empty(len(examples.weighted_counts))
    sums = np.zeros((2, features.logit_count, 2))
    discounted_counts = examples.weighted_counts * examples.retained_fractions
    counts = np.column_stack([examples.weighted_counts, discounted_counts]).astype(np.float32)
    for rows in split_range(len(log_likelihoods), max(128, 2**16 // (features.logit_count + 64))):
        states = np.ascontiguousarray(examples.states[rows].T)
        forward = ForwardPass(network, parameters, states, examples.self_weights[rows])
        log_likelihoods[rows], group_residuals = forward.compute_residuals()
        for group, span, residuals in zip(
            features.groups, features.logit_spans, group_residuals, strict=True
        ):
            variances = np.abs(residuals) - residuals**2  # This equals p (1 - p).
            if residuals.shape[1] > 1:
                # The logits of a block all move at once, so each needs a shorter step.
                variances /= np.maximum(1 - group.proportions[..., None], 1e-6)
            for total, terms in zip(sums, (residuals, variances), strict=True):
                total[span] += terms.reshape(-1, terms.shape[2]) @ counts[rows]
    return log_likelihoods, sums


def compute_smoothing_shift(rows: TrainingRows, features: FeatureMap) -> Floats:
    """Return the change in the intercepts that replaces observed margins by smoothed margins.

    It is applied after training, because smoothing inside the optimizer would blur deterministic
    constraints.
    """
    shifts: list[Floats] = [np.empty(0)]
    for group in features.groups:
        factor, ratios = group.factor, np.ones(group.proportions.shape)
        if factor.state_count > 2:
            states = factor.get_states(rows.codes)
            for block, variables in enumerate(factor.variables):
                ordinal_size = (
                    rows.space.ordinal_level_counts[variables[0]] if len(variables) == 1 else 0
                )
                totals = rows.sum_by_state(states[block], factor.state_count)
                smoothed = compute_smoothed_proportions(totals, ordinal_size)
                ratios[block] = smoothed / compute_pseudocount_proportions(totals)
        shifts.append(group.to_free_logits(np.log(ratios)[..., None]).ravel())
    return np.concatenate(shifts)
