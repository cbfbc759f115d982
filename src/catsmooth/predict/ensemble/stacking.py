"""Stacking: fits the weights of the ensemble's components to their held-out scores."""

import numpy as np
lazy from scipy.optimize import minimize

from catsmooth.arrays import Floats
from catsmooth.predict.families import GlmFamily, Outcomes
from catsmooth.predict.tuning import TUNING

_WEIGHT_PENALTY = 0.01
_OFFSET_PENALTY = 1.0


def fit_stacking_weights(
    component_scores: Floats, outcomes: Outcomes, family: GlmFamily, mean_outcome: Floats
) -> tuple[Floats, Floats]:
    """Return a nonnegative weight for each component, and an intercept for each output.

    They maximize the likelihood of `outcomes` under weak ridge penalties and a symmetric Dirichlet
    prior on the relative weights. A component that does not predict the outcomes gets weight 0.

    Args:
        component_scores: `(components, outputs, rows)`, relative to the score of `mean_outcome`.
    """
    output_count, null_scores = len(mean_outcome), family.apply_link(mean_outcome)
    weights = np.zeros(len(component_scores))
    active_indices = np.flatnonzero(
        [_is_predictive(scores, outcomes) for scores in component_scores]
    )
    active_count = len(active_indices)
    if not active_count:
        return weights, null_scores[:, 0]
    active_scores = component_scores[active_indices]
    # Shifting all logits of a row changes nothing, so it does not count toward a component's scale.
    stds = [(scores - scores.mean(axis=0) * (output_count > 1)).std() for scores in active_scores]
    inverse_stds = 1 / np.maximum(stds, 1e-3)
    features = active_scores.reshape(active_count, -1) * inverse_stds[:, None]
    dispersion = min(
        family.estimate_dispersion(null_scores + scores, outcomes) for scores in active_scores
    )
    # Scaling by the curvature lets the offsets of rare and common classes converge together.
    total_variance = family.compute_variance(mean_outcome).sum()
    variance_ratios = total_variance / family.compute_variance(mean_outcome + 1e-9)
    offset_scales = np.sqrt(np.maximum(variance_ratios, 1))
    concentration = TUNING.stacking_concentration

    def compute_objective(parameters: Floats) -> tuple[float, Floats]:
        coefficients = parameters[:active_count]
        offsets = parameters[active_count:, None] * offset_scales
        scores = (coefficients @ features).reshape(output_count, -1) + (null_scores + offsets)
        loss, mean = family.compute_loss(scores, outcomes)
        score_gradient = (mean - outcomes.targets) * (outcomes.weights / dispersion)
        ridge_penalty = (
            _WEIGHT_PENALTY * coefficients @ coefficients + _OFFSET_PENALTY * (offsets**2).sum()
        )
        total = coefficients.sum()
        dirichlet_penalty = concentration * (np.log(total) - np.log(coefficients).mean())
        dirichlet_gradient = concentration * (1 / total - 1 / (active_count * coefficients))
        coefficient_gradient = (
            features @ score_gradient.ravel() + _WEIGHT_PENALTY * coefficients + dirichlet_gradient
        )
        offset_gradient = score_gradient.sum(axis=1, keepdims=True) + _OFFSET_PENALTY * offsets
        objective = loss / dispersion + ridge_penalty / 2 + dirichlet_penalty
        return objective, np.append(coefficient_gradient, offset_gradient * offset_scales)

    start = np.append(np.full(active_count, 1 / active_count), np.zeros(output_count))
    bounds = [(1e-6, None)] * active_count + [(None, None)] * output_count
    options = {"maxiter": 60, "ftol": 1e-7}
    solution = minimize(
        compute_objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    ).x
    weights[active_indices] = solution[:active_count] * inverse_stds
    return weights, null_scores[:, 0] + solution[active_count:] * offset_scales[:, 0]


def _is_predictive(scores: Floats, outcomes: Outcomes) -> bool:
    """Return whether the covariance of `scores` with the outcomes exceeds its standard error."""
    weights = outcomes.weights[0]
    centered_scores, centered_targets = (
        values - (values @ weights / weights.sum())[:, None]
        for values in (scores, outcomes.targets)
    )
    products = np.einsum("or,or->r", centered_scores, centered_targets)
    standard_error = np.sqrt(products**2 @ weights)
    return bool(products @ weights > TUNING.min_component_z_score * standard_error + 1e-9)
