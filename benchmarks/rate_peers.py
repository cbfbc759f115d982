"""GPBoost's Poisson mixed model, in a module that does not need catsmooth."""

import time

import numpy as np


def fit_gpboost(
    events: np.ndarray, exposure: np.ndarray, covariates: np.ndarray, groups: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the time of the fit, and each row's rate under a random intercept for each group."""
    import gpboost

    groups, offset = groups.astype(str), np.log(exposure)
    matrix = np.column_stack([np.ones(len(events)), covariates])
    start = time.perf_counter()
    model = gpboost.GPModel(group_data=groups, likelihood="poisson", num_parallel_threads=2)
    model.fit(y=events, X=matrix, offset=offset)
    fit_seconds = time.perf_counter() - start
    prediction = model.predict(
        X_pred=matrix,
        group_data_pred=groups,
        offset=offset,
        offset_pred=offset,
        predict_response=False,
    )
    return fit_seconds, np.exp(prediction["mu"]) / exposure
