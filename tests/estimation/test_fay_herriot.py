"""`smooth_estimates` with a fixed variance against the closed-form Fay-Herriot predictor."""

import numpy as np
import pandas as pd
import pytest

import catsmooth as cs


def compute_fay_herriot(direct, errors, design, variance):
    """Return the best linear unbiased predictor, and its mean squared error `g1 + g2`."""
    precisions = np.where(np.isnan(direct), 0, 1 / (variance + errors**2))
    direct, direct_weights = np.nan_to_num(direct), variance * precisions
    covariance = np.linalg.inv(design.T @ (precisions[:, None] * design))
    regression = design @ covariance @ design.T @ (precisions * direct)
    g1 = variance * (1 - direct_weights)
    g2 = (1 - direct_weights) ** 2 * np.vecdot(design @ covariance, design)
    return direct_weights * direct + (1 - direct_weights) * regression, g1 + g2


@pytest.mark.parametrize("scale", [1e-4, 1, 1e5])
@pytest.mark.parametrize("relative_variance", [1e-3, 1, 100])
@pytest.mark.parametrize(("area_count", "covariate_count"), [(8, 0), (8, 1), (40, 0), (40, 2)])
def test_estimates_equal_the_closed_form(area_count, covariate_count, relative_variance, scale):
    rng = np.random.default_rng(area_count + covariate_count)
    areas = [f"area {index:02}" for index in range(area_count)]
    covariates = rng.lognormal(size=(area_count, covariate_count))
    errors = scale * rng.uniform(0.3, 3, area_count)
    direct = rng.normal(scale * (50 + covariates.sum(axis=1) + rng.normal(size=area_count)), errors)
    direct[2] = errors[2] = np.nan  # An area with no sample.
    variance = relative_variance * scale**2
    frame = pd.DataFrame(covariates).add_prefix("x").assign(area=areas)
    result = cs.smooth_estimates(
        pd.DataFrame({"area": areas, "rate": direct, "se": errors}).sample(frac=1, random_state=0),
        estimate="rate",
        standard_error="se",
        by="area",
        covariates={"area": frame} if covariate_count else None,
        variance=variance,
    )
    table = result.to_pandas().reset_index().set_index("area").loc[areas]
    design = np.column_stack([np.ones(area_count), covariates])
    expected, mean_squared_errors = compute_fay_herriot(direct, errors, design, variance)

    assert result.model.converged
    np.testing.assert_allclose(table.estimate, expected, rtol=0, atol=1e-6 * scale)
    np.testing.assert_array_equal(table.raw, direct)
    np.testing.assert_allclose(table.raw_error, errors, rtol=1e-12)
    # The standard errors come from posterior draws, so they have Monte Carlo error.
    np.testing.assert_allclose(table.standard_error, np.sqrt(mean_squared_errors), rtol=0.1)
