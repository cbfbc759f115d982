"""The hyperprior of the log variances, and a Newton step on their posterior.

The log variances are jointly Gaussian. They share factors, so that a variable with a strong main
effect is expected to have strong interactions, and so that many irrelevant terms shrink together.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, sum_by_index
from catsmooth.data.factors import create_code_mapping
from catsmooth.multilevel.coefficients import CELL_COMPONENTS, VarianceComponent
from catsmooth.multilevel.linear_system import Effects, LinearSystem
from catsmooth.multilevel.priors import Priors

_MAX_STEP = 3.0
# Below the lower bound a variance changes no result, and the linear system loses precision.
LOG_VARIANCE_BOUNDS = (np.log(1e-7), np.log(1e3))


class Hyperprior(NamedTuple):
    """The multivariate normal prior of the log variances."""

    mean: Floats
    precision: Floats


class VarianceStep(NamedTuple):
    """The log variances after one Newton step.

    Attributes:
        curvature: The posterior precision of the log variances.
        decrement: The squared length of the step, in posterior standard deviations.
    """

    log_variances: Floats
    curvature: Floats
    decrement: float


def build_hyperprior(
    variance_components: Sequence[VarianceComponent], priors: Priors, scale: float, cell_count: int
) -> Hyperprior:
    """Return the mean and the precision of the log variances. `scale` multiplies the variances."""
    medians, factor_index, entries = [], create_code_mapping(), []
    variable_sets = {
        (frozenset(component.variable for component in entry.components), entry.order)
        for entry in variance_components
    }
    numbered = {
        c.variable
        for entry in variance_components
        for c in entry.components
        if c.kind == "numbered levels"
    }
    # The fewer the terms of an order, the more of that order's variance each one has.
    scales = {
        order: (usual / max(sum(term_order == order for _, term_order in variable_sets), 1))
        ** power
        for order, (usual, power) in priors.usual_term_counts.items()
    }
    for row, (components, order, is_sparsity) in enumerate(variance_components):
        median = priors.cell_variance if order is None else priors.term_variances[order - 1]
        median *= scales[3] if order is None or order > 2 else scales.get(order, 1)
        median = (
            priors.sparsity_variance * max(1, priors.usual_cell_count / cell_count)
            if is_sparsity
            else median
        )
        for component in components:
            median *= priors.kind_factors[component.kind] * component.prior_fraction
        medians.append(scale * median)
        entries += [
            (row, factor_index[name, key], priors.shared_spreads[name])
            for name, key in _list_factors(variance_components[row])
        ]
        # Numbers are either ordinal or nominal codes, so evidence for one counts against the other.
        entries += [
            (row, factor_index["order", variable], priors.order_loadings[kind])
            for variable, kind, *_ in components
            if kind in priors.order_loadings and variable in numbered
        ]
    loadings = np.zeros((len(medians), len(factor_index)))
    for row, column, spread in entries:
        loadings[row, column] = spread
    covariance = loadings @ loadings.T + priors.residual_spread**2 * np.eye(len(medians))
    return Hyperprior(np.log(medians), np.linalg.inv(covariance))


def _list_factors(variance_component: VarianceComponent) -> Iterator[tuple[str, Hashable]]:
    """Yield the name and the key of each latent factor that a log variance loads on."""
    components, order, _ = variance_component
    yield "all", order == 1
    yield "term", frozenset(component.variable for component in components)
    if order is None or order > 2:
        yield "interactions", None
    for variable, kind, source, _ in components:
        yield "variable", (variable, order == 1)
        yield "component", (variable, source or ("line" if kind == "trend" else kind), order == 1)
        if source:
            yield "kind", (variable, kind)
            yield "covariate", (variable, source)
            yield "source", (variable, kind in ("slope", "slopes", "curve"))


def update_variances(
    system: LinearSystem,
    hyperprior: Hyperprior,
    log_variances: Floats,
    cell_spectra: Floats,
    scores: Effects,
    squared_scores: Effects,
    information: Effects,
) -> VarianceStep:
    """Return one Newton step on the Laplace approximation of the log variances' posterior.

    With `s` an effect's score, `i` its information and `v_k` the part of its variance that comes
    from component `k`, the log evidence has the derivative `(a_k - b_k) / 2` in that log variance,
    where `a_k = sum v_k s^2` and `b_k = sum v_k i`. Its curvature is taken as the average
    information of Gilmour, Thompson and Cullis (1995).
    """
    layout, variances = system.matrix.layout, np.exp(log_variances)

    def sum_by_component(values: Effects) -> Floats:
        """Return `sum v_k values` over the effects, for each component `k`."""
        by_row = sum_by_index(layout.spectrum_rows, values.coefficients, len(layout.spectra))
        totals = by_row @ layout.spectra
        totals[CELL_COMPONENTS] = values.cells.ravel() @ cell_spectra.reshape(-1, 2)
        return np.maximum(variances * totals, 1e-100)

    observed, expected = sum_by_component(squared_scores), sum_by_component(information)
    curvature = _compute_average_information(system, variances, cell_spectra, scores)
    gradient = (observed - expected) / 2 - hyperprior.precision @ (log_variances - hyperprior.mean)
    # A variance that is far too small grows by log(a / b), as in MacKay's update.
    ratio = np.maximum(observed / expected, 1 + 1e-9)
    damping = np.sqrt((1 - 1 / ratio) / np.log(ratio))
    curvature = curvature * np.outer(damping, damping) + hyperprior.precision
    curvature += np.diag(np.maximum(expected - observed, 0) / 2)
    low, high = LOG_VARIANCE_BOUNDS
    is_free = np.where(gradient < 0, log_variances > low, log_variances < high)
    step = np.zeros(len(gradient))
    regularized = curvature + np.diag(np.abs(gradient) / _MAX_STEP)
    step[is_free] = np.linalg.solve(regularized[np.ix_(is_free, is_free)], gradient[is_free])
    step = step.clip(-_MAX_STEP, _MAX_STEP)
    return VarianceStep(
        (log_variances + step).clip(low, high), curvature, abs(float(step @ gradient))
    )


def _compute_average_information(
    system: LinearSystem, variances: Floats, cell_spectra: Floats, scores: Effects
) -> Floats:
    """Return `f_k' P f_l / 2`, where `f_k` is component `k`'s part of the fitted predictor.

    `P` is the inverse of the marginal covariance of the data. For coefficients `d_k = v_k s`, it
    gives `d_k' (1/v - C / v^2) d_l` with `C` their posterior covariance, and needs no pass over
    the cells.
    """
    layout = system.matrix.layout
    contributions = (layout.spectra * variances)[layout.spectrum_rows] * scores.coefficients[
        :, None
    ]
    right_sides = contributions / system.variances.coefficients[:, None]
    products = right_sides.T @ contributions
    cell_contributions = variances[CELL_COMPONENTS] * cell_spectra * scores.cells[..., None]
    weighted = system.apply_net_weights(cell_contributions)
    right_sides[:, CELL_COMPONENTS] = -system.matrix.multiply_transposed(weighted)
    products[CELL_COMPONENTS, CELL_COMPONENTS] = np.tensordot(
        weighted, cell_contributions, ((0, 1), (0, 1))
    )
    products -= right_sides.T @ system.solve_coefficients(right_sides)
    values, vectors = np.linalg.eigh(products)  # Rounding can leave it slightly indefinite.
    return (vectors * np.maximum(values, 0)) @ vectors.T / 2
