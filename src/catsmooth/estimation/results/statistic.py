"""Results with one row for each subgroup: means, contrasts, quantiles, totals and rates."""

from typing import override

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.estimation.results.interval_result import IntervalResult


class SubgroupStatistic(IntervalResult):
    """One estimate for each subgroup, with its interval and its direct estimate."""

    @property
    def count(self) -> Ints | Floats | None:
        """The sample size of `raw`, or for rates the events. Published estimates have None."""
        count = self.answer.estimates.direct.count
        if count is None:
            return None
        return self._suppress(count if (count % 1).any() else count.astype(np.int64))

    @property
    def raw_error(self) -> Floats | None:
        """The standard error of `raw`, under a survey design and for published estimates.

        For a ratio or an odds ratio, it is the standard error of the logarithm.
        """
        estimates = self.answer.estimates
        if not estimates.has_design and self.count is not None:
            return None
        return np.where(np.isnan(self.raw), np.nan, np.sqrt(estimates.direct.variance))

    @property
    def null(self) -> float | None:
        """For a contrast, its value if the two groups do not differ: 0 or 1."""
        return self.answer.null

    @override
    def numbers(self) -> dict[str, np.ndarray]:
        columns = {
            "estimate": self.estimate,
            "lower": self.lower,
            "upper": self.upper,
            "raw": self.raw,
        }
        extra_columns = {
            "count": self.count,
            "standard_error": self.standard_error,
            "raw_error": self.raw_error,
        }
        return self._add_columns(
            columns, {name: values for name, values in extra_columns.items() if values is not None}
        )

    @property
    @override
    def caption(self) -> str:
        return self.description
