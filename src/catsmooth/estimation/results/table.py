"""Tables of joint, marginal or conditional probabilities, overall or by subgroup."""

import math
from typing import override

import numpy as np
from numpy.typing import DTypeLike

from catsmooth.arrays import Bools, Floats, Ints
from catsmooth.estimation.direct.estimators import DirectEstimates
from catsmooth.estimation.results.base import format_conditions
from catsmooth.estimation.results.interval_result import IntervalResult
from catsmooth.text import format_count


class ProbabilityTable(IntervalResult):
    """A table of probabilities. Its arrays are flat, with the last variable varying fastest."""

    @property
    def _direct(self) -> DirectEstimates:
        direct = self.answer.estimates.direct
        assert isinstance(direct, DirectEstimates)
        return direct

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of levels of each of the table's variables."""
        return tuple(len(variable.levels) for variable in self.labels)

    @property
    def probability(self) -> Floats:
        """The smoothed probabilities. Those of all outcomes sum to one in each subgroup."""
        return self.estimate

    @property
    def count(self) -> Ints | Floats:
        """The number of observations in each cell."""
        return self._suppress(np.rint(np.asarray(self.answer.cell_counts)).astype(np.int64))

    @property
    def subgroup_counts(self) -> Ints | Floats:
        """The number of observations in each subgroup, or NaN if all its rows are suppressed."""
        row_counts = self._suppress(np.rint(self._direct.count).astype(np.int64))
        return np.fmax.reduce(row_counts.reshape(-1, self.answer.selection.outcome_count), axis=1)

    @property
    def observations(self) -> int:
        """The number of observations in the table, including those of suppressed rows."""
        return int(np.rint(self._direct.count[:: self.answer.selection.outcome_count]).sum())

    @property
    def raw_error(self) -> Floats:
        """The standard error of `raw` under the survey design."""
        return self._suppress(np.sqrt(self._direct.variance))

    @property
    def effective_size(self) -> Floats:
        """The effective sample size of each cell's direct estimate.

        Under a survey design it is `raw * (1 - raw) / raw_error**2`. Otherwise it is Kish's
        effective size of the cell's subgroup, `(sum w)^2 / sum w^2`.
        """
        if self.answer.estimates.has_design:
            return self._suppress(self._direct.compute_effective_size())
        return self._suppress(self._direct.kish_size)

    @property
    def possible(self) -> Bools | None:
        """A mask that is False in each structural zero, or None without `impossible=`."""
        return self.answer.possible_mask

    @property
    def simulation_error(self) -> Floats | None:
        """The Monte Carlo standard errors of the probabilities, if they were simulated."""
        errors = self.answer.simulation_error
        return None if errors is None else self._suppress(errors)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        return np.asarray(self.to_numpy(), dtype)

    def to_numpy(self) -> Floats:
        """Return the probabilities with one axis for each variable.

        A combination of nested levels that does not exist is NaN.
        """
        if len(self) == math.prod(self.shape):
            return self.probability.reshape(self.shape).copy()
        table = np.full(self.shape, np.nan)
        table[tuple(self.get_label_codes(np.arange(len(self))).T)] = self.probability
        return table

    @override
    def numbers(self) -> dict[str, np.ndarray]:
        columns: dict[str, np.ndarray] = {"count": self.count, "probability": self.probability}
        extra_columns = {"raw": self.raw, "effective_size": self.effective_size}
        if self.interval is not None:
            columns |= {"lower": self.lower, "upper": self.upper}
            extra_columns["standard_error"] = self.standard_error
        if self.answer.estimates.has_design:
            extra_columns["raw_error"] = self.raw_error
        if self.simulation_error is not None:
            extra_columns["simulation_error"] = self.simulation_error
        return self._add_columns(columns, extra_columns)

    @property
    @override
    def caption(self) -> str:
        noun = "cell" if self.answer.selection.outcomes else "subgroup"
        caption = (
            f"{format_count(len(self), noun)}, {format_count(self.observations, 'observation')}"
        )
        if self.given:
            caption += f" with {format_conditions(self.given)}"
        if self.answer.title:
            caption = f"{self.answer.title}: {caption}"
        return caption if self.interval is None else f"{caption}; {self.interval_description}s"
