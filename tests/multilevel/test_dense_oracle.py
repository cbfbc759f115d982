"""The solver against dense Newton steps on an explicit design matrix and prior covariance."""

import itertools
from functools import reduce

import numpy as np
import pytest
from posterior_covariance import compute_error_covariance
from scipy.linalg import block_diag
from scipy.special import expit, softmax

import catsmooth as cs
from catsmooth.errors import CatsmoothWarning
from catsmooth.estimation.model_summary import summarize_fits
from catsmooth.multilevel.kernels import LevelKernel
from catsmooth.multilevel.likelihoods import Binomial, Gaussian, Multinomial, Poisson
from catsmooth.multilevel.posterior import PredictorPosterior
from catsmooth.multilevel.solver import NO_OUTCOMES, MultilevelFit, build_layout, fit_multilevel
from catsmooth.multilevel.terms import select_terms

LIKELIHOODS = ["binomial", "multinomial", "poisson", "gaussian"]
STRUCTURES = ["labels", "ordered", "covariates", "neighbors"]


def build_kernels(rng, structure, area_count):
    """Return the kernels of three variables. The middle one has `area_count` levels."""
    areas = np.arange(area_count)
    area_options = {
        "labels": {},
        "ordered": {"positions": rng.uniform(0.5, 2, area_count).cumsum()},
        "covariates": {
            "covariates": {"x": rng.normal(size=area_count), "z": rng.lognormal(size=area_count)},
            "parents": {"region": areas % 3},
        },
        # A path, a separate pair and an island.
        "neighbors": {"neighbors": np.delete(np.c_[areas[:-2], areas[1:-1]], -2, axis=0)},
    }[structure]
    age_options = {} if structure == "labels" else {"positions": np.array([0.0, 1, 3])}
    return [
        LevelKernel("age", rng.dirichlet([5] * 3), **age_options),
        LevelKernel("area", rng.dirichlet([5] * area_count), **area_options),
        LevelKernel("sex", np.array([0.4, 0.6])),
    ]


def simulate_likelihood(rng, name, subgroup_count):
    """Return a likelihood, and a function for its dense gradient and negative Hessian."""
    sizes, effects = rng.integers(1, 30, subgroup_count), rng.normal(size=subgroup_count)
    if name == "multinomial":
        offset = np.zeros((subgroup_count, 3))
        offset[::7, 2] = -np.inf  # Structural zeros.
        counts = 0.7 * rng.multinomial(sizes, softmax(rng.normal(size=offset.shape) + offset, 1))

        def differentiate_multinomial(predictor):
            probabilities = softmax(predictor.reshape(-1, 3) + offset, axis=1)
            totals = counts.sum(axis=1)
            blocks = [
                total * (np.diag(p) - np.outer(p, p))
                for total, p in zip(totals, probabilities, strict=True)
            ]
            return (counts - totals[:, None] * probabilities).ravel(), block_diag(*blocks)

        return Multinomial(counts, offset), differentiate_multinomial
    if name == "binomial":
        y = 1.0 * rng.binomial(sizes, expit(effects - 1))
        return Binomial(y[:, None], (sizes - y)[:, None]), lambda f: (
            y - sizes * expit(f),
            np.diag(sizes * expit(f) * expit(-f)),
        )
    if name == "poisson":
        exposure = sizes / 5
        y = 1.0 * rng.poisson(exposure * np.exp(effects / 2))
        return Poisson(y[:, None], exposure[:, None]), lambda f: (
            y - exposure * np.exp(f),
            np.diag(exposure * np.exp(f)),
        )
    return Gaussian(effects[:, None], 1.0 * sizes[:, None]), lambda f: (
        sizes * (effects - f),
        np.diag(1.0 * sizes),
    )


def build_dense_model(fit, cells):
    """Return the design matrix of `cells` and the prior variances, in the solver's column order."""
    layout, block = fit.layout, fit.layout.selection.block_variable
    component_variances = {
        frozenset(component.components): np.exp(log_variance)
        for component, log_variance in zip(
            layout.variance_components[:-2], fit.log_variances[:-2], strict=True
        )
    }
    # A local coefficient that belongs to no term is padding, and keeps a variance of zero.
    design = np.zeros((len(cells), layout.coefficient_count))
    variances = np.zeros(layout.coefficient_count)

    def get_features(basis, cell):
        index = tuple(cell[list(basis.variables)])
        if basis.features is not None:
            return basis.features[index] - basis.center
        # The block variable's indicators are not centered, which keeps its blocks separate.
        return np.eye(basis.width)[index] - (0 if basis.variables == (block,) else basis.center)

    def get_sort_key(basis):
        """The block variable's indicators vary slowest, and its dense features fastest."""
        return 0 if basis.variables != (block,) else -1 if basis.features is None else 1

    for term in layout.selection.terms:
        bases, rows = sorted(term.bases, key=get_sort_key), layout.term_rows[term]
        columns = (rows.start <= layout.spectrum_rows) & (layout.spectrum_rows < rows.stop)
        features = [np.array([get_features(basis, cell) for cell in cells]) for basis in bases]
        design[:, columns] = reduce(
            lambda left, right: np.einsum("ci,cj->cij", left, right).reshape(len(cells), -1),
            features,
            np.ones((len(cells), 1)),
        )
        if not bases:
            variances[columns] = fit.priors.intercept_variance
            continue
        variances[columns] = sum(
            component_variances[frozenset(components)]
            * reduce(np.kron, [b.spectra[c] for b, c in zip(bases, components, strict=True)])
            for components in itertools.product(*(basis.spectra for basis in bases))
        )
    return design, variances


def build_small_fit(name):
    """Return a model of simulated data in 36 subgroups, before any optimization."""
    rng = np.random.default_rng(0)
    kernels, subgroups = build_kernels(rng, "labels", 6), np.array(list(np.ndindex(3, 6, 2)))
    likelihood, _ = simulate_likelihood(rng, name, len(subgroups))
    layout = build_layout(kernels, select_terms(kernels, subgroups, 1))
    return MultilevelFit(layout, subgroups, NO_OUTCOMES, likelihood)


def solve_dense(prior, is_observed, differentiate):
    """Return `prior^-1 mode` of the observed cells, and the pseudo-data's marginal precision."""
    observed_prior = prior[np.ix_(is_observed, is_observed)]
    predictor, identity = np.zeros(len(observed_prior)), np.eye(len(observed_prior))
    for _ in range(50):
        gradient, hessian = differentiate(predictor)
        dual = np.linalg.solve(identity + hessian @ observed_prior, hessian @ predictor + gradient)
        step = observed_prior @ dual - predictor
        if np.abs(step).max() < 1e-10:
            precision = np.linalg.solve(identity + hessian @ observed_prior, hessian)
            return dual, precision
        predictor += step / max(1, np.abs(step).max())
    raise AssertionError("The dense Newton iteration did not converge in 50 steps.")


@pytest.mark.parametrize("area_count", [6, 17], ids=["no_block", "block"])
@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_mode_covariance_and_information_equal_the_dense_oracle(name, structure, area_count):
    rng = np.random.default_rng([LIKELIHOODS.index(name), STRUCTURES.index(structure), area_count])
    kernels, outcomes = build_kernels(rng, structure, area_count), NO_OUTCOMES
    if name == "multinomial":
        positions = np.arange(3.0) if structure == "ordered" else None
        kernels.append(LevelKernel("answer", np.array([0.5, 0.3, 0.2]), positions))
        outcomes = np.arange(3)[:, None]
    subgroups = rng.permutation(list(np.ndindex(3, area_count, 2)))
    # The last area has no observations, and the others have unequal numbers of subgroups.
    is_sampled = (rng.random(len(subgroups)) < 0.7) & (subgroups[:, 1] < area_count - 1)
    likelihood, differentiate = simulate_likelihood(rng, name, is_sampled.sum())
    layout = build_layout(kernels, select_terms(kernels, subgroups[is_sampled], len(outcomes)))
    assert layout.selection.block_variable == (1 if area_count == 17 else None)
    assert bool(layout.level_width) == (area_count == 17 and structure != "labels")
    log_variances = rng.uniform(-4, -0.5, len(layout.variance_components))
    fit = MultilevelFit(layout, subgroups[is_sampled], outcomes, likelihood)
    assert fit.optimize_effects(log_variances).converged

    cells = np.array([[*subgroup, *outcome] for subgroup in subgroups for outcome in outcomes])
    is_observed = is_sampled.repeat(len(outcomes))
    design, variances = build_dense_model(fit, cells)
    prior = (design * variances) @ design.T + np.exp(log_variances[-2]) * np.eye(len(cells))
    dual, precision = solve_dense(prior, is_observed, differentiate)
    cross, observed_design = prior[:, is_observed], design[is_observed]

    # Only differences between the predictors of a multinomial's subgroup are identified.
    centering = np.eye(3) - 1 / 3 if name == "multinomial" else np.eye(1)
    contrasts = np.kron(np.eye(len(subgroups)), centering)
    posterior = PredictorPosterior(fit, subgroups)
    np.testing.assert_allclose(
        contrasts @ posterior.mode.ravel(), contrasts @ cross @ dual, rtol=0, atol=1e-8
    )
    np.testing.assert_allclose(
        fit.effects.coefficients, variances * (dual @ observed_design), rtol=0, atol=1e-8
    )
    # Draws are in single precision.
    np.testing.assert_allclose(
        contrasts @ compute_error_covariance(posterior.draw_errors) @ contrasts,
        contrasts @ (prior - cross @ precision @ cross.T) @ contrasts,
        rtol=1e-5,
        atol=1e-5,
    )
    np.testing.assert_allclose(
        fit.information.cells.ravel(), precision.diagonal(), rtol=1e-6, atol=1e-9
    )
    np.testing.assert_allclose(
        fit.information.coefficients[variances > 0],
        np.vecdot(observed_design, precision @ observed_design, axis=0)[variances > 0],
        rtol=1e-6,
        atol=1e-7,
    )


def test_iteration_limit_warns_and_sets_converged_to_false():
    rng = np.random.default_rng(0)
    area = rng.integers(0, 8, 600)
    data = {
        "area": [f"area {code}" for code in area],
        "vote": np.where(rng.random(600) < 0.2 + area / 12, "yes", "no"),
    }
    assert cs.fit(data).table("vote", by="area").model.converged is True
    fit = build_small_fit("binomial").optimize(max_iterations=2)
    with pytest.warns(CatsmoothWarning, match="did not converge"):
        model = summarize_fits([fit])
    assert model.converged is False
    assert model.iteration_count == 2
    assert "DID NOT CONVERGE" in repr(model)


@pytest.mark.parametrize("variance", [0.05, 0.5])
@pytest.mark.parametrize("name", ["binomial", "poisson", "gaussian"])
def test_simulated_variance_component_is_recovered(name, variance):
    rng = np.random.default_rng(1)
    subgroups = np.array(list(np.ndindex(400, 4)))
    effects = rng.normal(0, np.sqrt(variance), 400)
    predictor = (effects[subgroups[:, 0]] + 0.2 * subgroups[:, 1] - 0.5)[:, None]
    sizes = np.full(predictor.shape, 100)
    successes = 1.0 * rng.binomial(sizes, expit(predictor))
    likelihood = {
        "binomial": Binomial(successes, sizes - successes),
        "poisson": Poisson(1.0 * rng.poisson(sizes * np.exp(predictor) / 4), sizes / 4),
        "gaussian": Gaussian(rng.normal(predictor, 0.2), sizes / 4),
    }[name]
    kernels = [LevelKernel("area", np.full(400, 1 / 400)), LevelKernel("group", np.full(4, 1 / 4))]
    fit = fit_multilevel(kernels, subgroups, likelihood)
    variances = {
        tuple(factor.variable for factor in component.components): np.exp(log_variance)
        for component, log_variance in zip(
            fit.layout.variance_components, fit.log_variances, strict=True
        )
    }
    assert fit.converged
    assert variances["area",] == pytest.approx(effects.var(), rel=0.15)
    assert variances["area", "group"] < 0.005  # The simulated interaction is zero.


def test_draws_include_uncertainty_of_variance_components():
    """By the delta method, a log variance with covariance `C` adds `J C J'` to the predictor's."""
    fit = build_small_fit("binomial")
    log_variances, steps = fit.log_variances, 1e-4 * np.eye(len(fit.log_variances))

    def compute_mode(step):
        return build_small_fit("binomial").optimize_effects(log_variances + step).predictor.ravel()

    mode = fit.optimize_effects(log_variances).predictor.ravel()
    jacobian = np.column_stack([compute_mode(step) - mode for step in steps]) / 1e-4
    fit.curvature = fit.hyperprior.precision
    # A draw's first noise array perturbs the log variances. The other arrays are set to zero.
    first_noise = [np.eye(len(steps))]
    errors = PredictorPosterior(fit, fit.subgroups).draw_errors(
        len(steps), lambda shape: first_noise.pop() if first_noise else np.zeros(shape, np.float32)
    )[:, 0]
    expected = jacobian @ np.linalg.solve(fit.curvature, jacobian.T)
    np.testing.assert_allclose(errors @ errors.T, expected, rtol=0, atol=1e-3 * expected.max())


def test_refit_variances_keeps_the_data_and_leaves_the_original_fit():
    fit = build_small_fit("binomial").optimize()
    likelihood, predictor = fit.likelihood, fit.predictor.copy()
    held_out_likelihood = likelihood.drop_subgroup(0)
    result = fit.refit_variances(held_out_likelihood)
    assert result.likelihood is fit.likelihood is likelihood
    np.testing.assert_array_equal(fit.predictor, predictor)
    held_out_fit = fit.refit(held_out_likelihood)
    np.testing.assert_array_equal(result.log_variances, held_out_fit.log_variances)
    assert abs(result.predictor[0, 0] - held_out_fit.predictor[0, 0]) > 0.01
