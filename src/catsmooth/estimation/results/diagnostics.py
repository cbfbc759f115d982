"""Residual diagnostics that compare the smoothed estimates with the direct estimates.

The Pearson residual of a row is `(direct - smoothed) / SE(direct)`.
"""

from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, log
from catsmooth.estimation.direct.estimators import DirectEstimates
from catsmooth.estimation.results.interval_result import IntervalResult
from catsmooth.estimation.uncertainty.intervals import get_critical_value


class ResidualDiagnostics(NamedTuple):
    """The Pearson residuals of a result's direct estimates.

    Attributes:
        rows: The indices of the rows that have both estimates and a sampling variance.
        residuals: The Pearson residual of each of those rows.
        error_ratios: The posterior standard deviation divided by the direct standard error.
        critical_value: The two-sided normal critical value at the result's confidence level.
    """

    rows: Ints
    residuals: Floats
    error_ratios: Floats
    critical_value: float

    @property
    def outlier_count(self) -> int:
        """The number of residuals whose absolute value exceeds `critical_value`."""
        return int(np.count_nonzero(np.abs(self.residuals) > self.critical_value))


def compute_residual_diagnostics(result: IntervalResult) -> ResidualDiagnostics:
    """Return the Pearson residuals of the direct estimates.

    The sampling variance of a proportion or a rate is evaluated at the smoothed estimate, since a
    subgroup with no events would otherwise have none. Ratios are compared on the log scale.
    """
    estimates, smoothed = result.answer.estimates, result.estimate
    direct, variance = result.raw, estimates.direct.variance
    posterior_errors = result.standard_error
    with np.errstate(divide="ignore", invalid="ignore"):
        if estimates.link == "logit" and isinstance(estimates.direct, DirectEstimates):
            variance = smoothed * (1 - smoothed) / estimates.direct.compute_effective_size()
        elif estimates.exposure is not None:
            variance = np.where(direct > 0, variance / direct, 1 / estimates.exposure) * smoothed
        elif result.answer.null == 1:
            posterior_errors = posterior_errors / smoothed
            direct, smoothed = log(direct), log(smoothed)
        direct_errors = np.sqrt(variance)
        residuals = (direct - smoothed) / direct_errors
        rows = np.flatnonzero(np.isfinite(residuals) & (direct_errors > 1e-9 * np.abs(smoothed)))
    critical_value = float(get_critical_value(result.confidence))
    return ResidualDiagnostics(
        rows, residuals[rows], posterior_errors[rows] / direct_errors[rows], critical_value
    )
