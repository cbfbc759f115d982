"""The solver at fixed variances against lme4. `reference/lme4/make.R` writes its values."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from posterior_covariance import compute_error_covariance

from catsmooth.multilevel.kernels import LevelKernel
from catsmooth.multilevel.likelihoods import Binomial, Gaussian, Poisson
from catsmooth.multilevel.posterior import PredictorPosterior
from catsmooth.multilevel.priors import PRIORS
from catsmooth.multilevel.solver import NO_OUTCOMES, MultilevelFit, build_layout
from catsmooth.multilevel.terms import select_terms

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/lme4/values.json").read_text())
# A fixed effect has a flat prior, and a term that the formula lacks has no variance.
FLAT_VARIANCE, ZERO_VARIANCE = 1e8, 1e-14


@pytest.mark.parametrize("case_name", ["no_block", "block"])
@pytest.mark.parametrize("family", ["binomial", "poisson", "gaussian"])
def test_predictors_and_standard_errors_equal_those_of_lme4(family, case_name):
    case, variances = REFERENCE["cases"][case_name], REFERENCE["variances"]
    subgroups = np.column_stack([case["cells"]["area"], case["cells"]["group"]])
    cells = {name: np.array(values, float)[:, None] for name, values in case["cells"].items()}
    area, group = subgroups.T
    x = np.zeros(area.max() + 1)
    x[area] = case["cells"]["x"]
    kernels = [
        LevelKernel("area", np.bincount(area) / len(area), covariates={"x": x}),
        LevelKernel("group", np.bincount(group) / len(group)),
    ]
    likelihood = {
        "binomial": Binomial(cells["successes"], cells["size"] - cells["successes"]),
        "poisson": Poisson(cells["events"], cells["size"]),
        "gaussian": Gaussian(cells["mean"], cells["size"]),
    }[family]
    layout = build_layout(kernels, select_terms(kernels, subgroups, 1))
    assert layout.selection.block_variable == (0 if case_name == "block" else None)
    term_variances = {
        (("area", "levels"),): variances["area"],
        (("group", "levels"),): variances["group"],
        (("area", "slope"),): FLAT_VARIANCE,
        (("area", "levels"), ("group", "levels")): variances["cell"],
    }
    keys = [
        tuple((factor.variable, factor.kind) for factor in component.components)
        for component in layout.variance_components
    ]
    priors = replace(PRIORS, intercept_variance=FLAT_VARIANCE)
    fit = MultilevelFit(layout, subgroups, NO_OUTCOMES, likelihood, priors)
    fit.optimize_effects(np.log([term_variances.get(key, ZERO_VARIANCE) for key in keys]))

    assert fit.converged
    np.testing.assert_allclose(fit.predictor[:, 0], case[family]["predictor"], rtol=0, atol=1e-7)
    covariance = compute_error_covariance(PredictorPosterior(fit, subgroups).draw_errors)
    np.testing.assert_allclose(
        np.sqrt(covariance.diagonal()), case[family]["standard_error"], rtol=1e-5
    )
