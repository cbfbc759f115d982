"""Sums of product weights over a ball of cells within a step budget, for `P` balls at once.

`weights[p, v, s]` is the total weight of the levels that variable `v` reaches in `s` steps. The
ball's weight is the sum of the leading coefficients of the polynomial
`prod_v sum_s weights[p, v, s] z^s`. Divided by its value at 1, that polynomial is the generating
function of a sum of independent counts, which a short Fourier transform inverts. Exponential
tilting first moves the mean of that sum to the budget, so that the relevant coefficients are not
lost to rounding.
"""

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints

# This is added to a polynomial's values, so that no divisor is exactly zero.
DIVISION_EPSILON = 1e-30


def solve_log_tilt(weights: Floats, budget: Ints, counts: Floats | float = 1.0) -> Floats:
    """Return the log tilt per step `(P, 1)`, at most 0, that brings the mean within `budget`.

    Two digits suffice, and vectorized bisection finds them for all `P` problems at once. SciPy's
    root finders are not used, because importing them takes longer than a small fit.
    """
    steps = np.arange(weights.shape[-1])

    def exceeds_budget(tilt: Floats) -> Bools:
        powers = np.exp(tilt * steps)[..., None]
        means = ((weights @ (powers * steps[:, None])) / (weights @ powers))[..., 0]
        return ((means * counts).sum(axis=1) > np.maximum(budget, 0.5))[:, None]

    tilt = np.zeros((len(budget), 1))
    over_budget_mask = exceeds_budget(tilt)
    width = 20 + np.log(weights.max()) if over_budget_mask.any() else 0
    while width * steps[-1] > 0.01:
        width /= 2
        tilt -= width * (over_budget_mask & exceeds_budget(tilt - width))
    return tilt


def apply_tilt(weights: Floats, tilt: Floats) -> Floats:
    """Return `weights[p, v, s] * exp(tilt[p] * s)`."""
    return weights * np.exp(tilt * np.arange(weights.shape[-1]))[:, None]


def compute_untilt_weights(tilt: Floats | float, slack: Ints) -> Floats:
    """Return the importance weight of an outcome with `slack` unused steps, or 0 if negative."""
    return np.exp(tilt * np.maximum(slack, 0)) * (slack >= 0)


def compute_fourier_weights(weights: Floats, dimensions: int = 1) -> np.ndarray:
    """Return `G` such that `sum(weights * p) = Re sum(conj(G) * rfftn(p))` for any real `p`.

    The transform is over the last `dimensions` axes, whose lengths must be odd.
    """
    transform = np.fft.rfftn(weights, axes=range(-dimensions, 0))
    # Each coefficient also represents its conjugate.
    transform[..., 1:] *= 2
    return transform / np.prod(weights.shape[-dimensions:])


def compute_log_ball_weight(
    weights: Floats, derivatives: Floats, budget: Ints, counts: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return the log weight `(P,)` within `budget` steps, and its gradient `(P, g)`.

    Args:
        weights: The weights `(P, g, S)` of `g` variables by step, with 1 at step 0.
        derivatives: The derivative of each weight in its variable's parameter.
        counts: The number of identical variables that each of the `g` represents. The default is 1.
    """
    multiplicities = 1.0 if counts is None else counts
    tilt = solve_log_tilt(weights, budget, multiplicities)
    steps = np.arange(weights.shape[-1])
    weights = apply_tilt(weights, tilt)
    derivatives = apply_tilt(derivatives, tilt)
    totals = weights.sum(axis=2, keepdims=True)
    step_totals = _find_total_support(weights / totals, multiplicities)
    roots = np.exp(-2j * np.pi * np.outer(steps, np.fft.rfftfreq(step_totals.shape[1])))
    factors = ((weights / totals) @ roots.view(np.float64)).view(np.complex128) + DIVISION_EPSILON
    spectrum = (factors if counts is None else factors ** counts[:, None]).prod(axis=1)
    terms = (
        spectrum
        * compute_fourier_weights(
            compute_untilt_weights(tilt, budget[:, None] - step_totals)
        ).conj()
    )
    ball_probability = terms.real.sum(axis=1)
    logs = (
        np.log(ball_probability)
        + (np.log(totals[..., 0]) * multiplicities).sum(axis=1)
        - budget * tilt[:, 0]
    )
    # d spectrum / d weights[v, s] = spectrum * roots[s] / (factors[v] * totals[v])
    weight_gradient = (np.reciprocal(factors) @ (terms[:, :, None] * roots.T)).real / totals
    return logs, multiplicities * np.vecdot(weight_gradient, derivatives) / ball_probability[
        :, None
    ]


def _find_total_support(probabilities: Floats, counts: Floats | float) -> Ints:
    """Return the step totals `(P, N)` whose probability exceeds rounding error.

    Each total is stored at its index modulo `N`, as the Fourier transform aliases it.
    """
    steps = np.arange(probabilities.shape[-1])
    means = probabilities @ steps
    mean = (means * counts).sum(axis=1)
    variance = (np.maximum(probabilities @ steps**2 - means**2, 0) * counts).sum(axis=1)
    max_steps = ((probabilities > 0) * steps).max(axis=2)
    max_total = int((max_steps * counts).sum(axis=1).max())
    margin = 8 * variance**0.5 + 10 * max_steps.max()
    width = min(int((np.minimum(mean, margin) + margin).max()), max_total) + 1 | 1
    first_total = np.clip(mean - margin, 0, max(max_total + 1 - width, 0)).astype(np.intp)[:, None]
    return first_total + (np.arange(width) - first_total) % width


def estimate_support_width(variable_count: int, step_budget: int, max_steps: int) -> float:
    """Return an upper bound on the transform length `N`, for cost estimates."""
    spread = min(step_budget * max_steps, variable_count * max_steps**2 / 4) ** 0.5
    return 1 + min(variable_count * max_steps, 16 * spread + 20 * max_steps)
