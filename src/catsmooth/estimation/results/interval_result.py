"""The answer to a query, and the base class of results with intervals."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, override

import numpy as np
from numpy.typing import ArrayLike

from catsmooth.arrays import Bools, Floats, Ints
from catsmooth.data.schema import Variable
from catsmooth.errors import (
    LimitError,
    Option,
    OptionError,
    check_choice,
    check_confidence,
    is_real_number,
    validate_integer,
)
from catsmooth.estimation.model_summary import ModelSummary
from catsmooth.estimation.queries.selection import LabelMapping, Selection
from catsmooth.estimation.results.base import Result, format_conditions
from catsmooth.estimation.uncertainty.intervals import Bounds
from catsmooth.estimation.uncertainty.subgroup_estimates import SubgroupEstimates
from catsmooth.io.encoding.queries import find_level_code
from catsmooth.seeds import Seed, create_generator

Interval = Literal["auto", "model", "score", "normal"] | None
type BenchmarkWeights = ArrayLike | LabelMapping[float]
"""One number for each row, or `{level: number}` as a mapping or a pandas Series."""

MAX_DRAWN_VALUES = 2**29


@dataclass(frozen=True, eq=False)
class QueryAnswer:
    """The estimates for each subgroup of a selection, or for each outcome in each subgroup.

    Attributes:
        title: A description of the estimated quantity.
        null: For a contrast, its value if the two groups do not differ.
        bounds: The intervals, if `estimates` cannot compute them.
        cell_counts: The number of observations with each row's outcome, if there is an outcome.
        possible_mask: False in each structural zero, if any are declared.
        simulation_error: The Monte Carlo standard errors, if the estimates were simulated.
        is_exclusive: Whether each subgroup's probabilities sum to one. Those of a multiple-response
            question do not.
    """

    selection: Selection
    estimates: SubgroupEstimates
    title: str
    confidence: float
    interval: Interval = "auto"
    null: float | None = None
    bounds: Bounds | None = None
    cell_counts: Floats | None = None
    possible_mask: Bools | None = None
    simulation_error: Floats | None = None
    is_exclusive: bool = True


def resolve_interval(interval: Interval, confidence: float, *, has_posterior: bool) -> Interval:
    """Validate `interval` and `confidence`, and return `interval` with `"auto"` resolved."""
    check_confidence(confidence)
    if interval is not None:
        check_choice("interval", interval, ("auto", "model", "score", "normal"))
    if interval == "model" and not has_posterior:
        raise _build_no_posterior_error()
    if interval == "auto":
        return "model" if has_posterior else "score"
    return interval


def _build_no_posterior_error() -> OptionError:
    return OptionError(
        "Model intervals and draws need the default estimate, and on high-dimensional data a table "
        "of named columns. Fit with the default, name the columns, or use ",
        Option("interval", "score"),
        ".",
    )


class IntervalResult(Result):
    """Estimates with intervals. Each array has one entry for each row of the result.

    Attributes:
        interval: `"model"` (an empirical-Bayes credible interval), `"score"`, `"normal"` or None.
        confidence: The nominal coverage of the intervals.
    """

    def __init__(self, answer: QueryAnswer) -> None:
        self.answer, self.confidence = answer, answer.confidence
        has_posterior = answer.estimates.posterior is not None
        self.interval = resolve_interval(
            answer.interval, answer.confidence, has_posterior=has_posterior
        )
        axes = answer.selection.groups + answer.selection.outcomes
        self.labels = tuple(axis.label for axis in axes)

    def __len__(self) -> int:
        return len(self.estimate)

    @override
    def get_label_codes(self, row_indices: Ints) -> Ints:
        selection = self.answer.selection
        subgroup, outcome = np.divmod(row_indices, selection.outcome_count)
        sizes = [axis.size for axis in selection.outcomes]
        outcomes = np.unravel_index(outcome, sizes) if sizes else ()
        return np.column_stack([selection.subgroup_positions[subgroup], *outcomes])

    @property
    def levels(self) -> dict[Hashable, list[Hashable]]:
        """The levels along each axis: those of `by`, and then those of a table's columns."""
        return {variable.name: list(variable.levels) for variable in self.labels}

    @property
    def by(self) -> list[Hashable]:
        """The columns that define the subgroups."""
        return [axis.label.name for axis in self.answer.selection.groups]

    @property
    def given(self) -> dict[Hashable, object]:
        """The levels that the result is conditional on."""
        return self.answer.selection.given

    @property
    def model(self) -> ModelSummary | None:
        """The multilevel model's terms, variance components, coefficients and convergence."""
        return self.answer.estimates.model

    def _suppress[Values: np.ndarray](self, values: Values) -> Values | Floats:
        """Return `values`, whose last axis runs over the rows, with NaN in any suppressed row.

        Every accessor of a row's numbers calls this. Only `ScreenedResult` suppresses rows.
        """
        return values

    @property
    def estimate(self) -> Floats:
        """The smoothed estimates."""
        return self._suppress(self.answer.estimates.value)

    @property
    def raw(self) -> Floats:
        """The direct estimates, from the weighted sample alone. NaN where they do not exist."""
        values = self.answer.estimates.direct.value
        return self._suppress(np.where(np.isfinite(values), values, np.nan))

    @property
    def standard_error(self) -> Floats:
        """The posterior standard deviations, or without a posterior the direct standard errors."""
        estimates = self.answer.estimates
        if estimates.posterior is None:
            # The variance of a direct ratio or odds ratio is that of its logarithm.
            scale = self.raw if self.answer.null else 1
            return self._suppress(np.sqrt(estimates.direct.variance) * scale)
        return np.where(np.isnan(self.estimate), np.nan, np.sqrt(estimates.posterior.variance))

    @cached_property
    def _bounds(self) -> Bounds:
        """The intervals, widened where necessary to contain the estimates."""
        answer, estimates = self.answer, self.answer.estimates
        if self.interval is None:
            raise OptionError(
                "This table has no intervals. Ask for them with ", Option("interval", "auto"), "."
            )
        compute_interval = {
            "model": estimates.compute_model_interval,
            "score": estimates.compute_score_interval,
            "normal": estimates.compute_normal_interval,
        }[self.interval]
        lower, upper = answer.bounds or compute_interval(self.confidence)
        if answer.possible_mask is not None:
            upper = upper * answer.possible_mask
        return np.minimum(lower, self.estimate), np.maximum(upper, self.estimate)

    @property
    def lower(self) -> Floats:
        """The lower end of each interval."""
        return self._bounds[0]

    @property
    def upper(self) -> Floats:
        """The upper end of each interval."""
        return self._bounds[1]

    def draws(self, n: int = 1000, random_state: Seed = 0) -> Floats:
        """Return `(n, row_count)` posterior draws. In a table, each subgroup's draw sums to one."""
        n = validate_integer("The number of draws", n)
        estimates = self.answer.estimates
        if estimates.posterior is None:
            raise _build_no_posterior_error()
        if n * len(self) > MAX_DRAWN_VALUES:
            raise LimitError(
                f"{n:,} draws of {len(self):,} cells hold more than {MAX_DRAWN_VALUES:,} values. "
                "Draw them in batches, each with a different random_state."
            )
        standard_errors = np.maximum(np.sqrt(estimates.posterior.variance), 1e-300)
        samples = np.empty((n, len(self)))
        start = 0
        for errors in estimates.posterior.iterate_errors(n, create_generator(random_state)):
            stop = start + errors.shape[1]
            samples[start:stop] = estimates.compute_quantiles(errors.T / standard_errors)
            start = stop
        if self.answer.selection.outcomes and self.answer.is_exclusive:
            tables = samples.reshape(n, -1, self.answer.selection.outcome_count)
            tables /= np.maximum(tables.sum(axis=2, keepdims=True), 1e-300)
        return self._suppress(samples)

    def benchmark(self, total: float, weights: BenchmarkWeights | None = None) -> Self:
        """Return the result, adjusted so that its weighted sum equals a known total.

        All estimates shift equally on the model's link scale. The intervals treat `total` as exact.

        Args:
            total: For totals, their sum. For rates, the number of events. For means and for the
                table of one event, the value in the entire population.
            weights: One number for each row, or `{level: number}` if there is one `by` column. They
                replace the weights that the kind of result implies, so that `total` is the sum of
                `weights * estimate`.
        """
        answer = self.answer
        if answer.selection.outcomes or answer.null is not None or answer.bounds is not None:
            raise OptionError(
                "Only totals, rates, means and the table of one event can be benchmarked. Name the "
                "event as {column: level}."
            )
        if isinstance(total, bool) or not is_real_number(total) or not np.isfinite(float(total)):
            raise OptionError(Option("total", total, "--benchmark"), " must be a finite number.")
        row_weights = answer.estimates.weights if weights is None else self._read_weights(weights)
        estimates = answer.estimates.benchmark(
            float(total), np.ones(len(self)) if row_weights is None else row_weights
        )
        title = f"{answer.title}, benchmarked to {float(total):,.10g}"
        return type(self)(replace(answer, estimates=estimates, title=title))

    def _read_weights(self, weights: object) -> Floats:
        """Return `BenchmarkWeights` as an array with one entry for each row."""
        index = getattr(weights, "index", None)
        # The index of a pandas Series holds levels, unless it is unnamed and holds integers.
        if index is not None and hasattr(index, "names") and hasattr(weights, "items"):
            has_levels = index.name is not None or index.dtype.kind not in "iu"
            weights = dict(weights.items()) if has_levels else weights
        if isinstance(weights, Mapping) and len(self.labels) == 1:
            level_weights = read_level_weights(self.labels[0], weights, "weights")
            weights = level_weights[self.get_label_codes(np.arange(len(self)))[:, 0]]
        values = _parse_weights(weights)
        if values is None or values.shape != (len(self),):
            raise OptionError(
                Option("weights"),
                f" needs {len(self):,} finite numbers that are not negative, one for each row.",
            )
        return values

    @property
    def description(self) -> str:
        """The estimated quantity, its conditions and the kind of interval, as text."""
        text = self.answer.title + (f", with {format_conditions(self.given)}" if self.given else "")
        return text if self.interval is None else f"{text}; {self.interval_description}s"

    @property
    def interval_description(self) -> str:
        """The confidence level and the kind of interval, such as "95% model interval"."""
        return f"{100 * self.confidence:g}% {self.interval} interval"

    def _add_columns(
        self, columns: dict[str, np.ndarray], extra_columns: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Return both sets of columns. An extra column with a variable's name gets `_2` added."""
        return columns | {
            f"{name}_2" if name in self.levels else name: values
            for name, values in extra_columns.items()
        }


def read_level_weights(variable: Variable, weights: LabelMapping[float], option: str) -> Floats:
    """Return the weight of each level from `{level: weight}`, which must name every known level."""
    values = np.full(len(variable.levels), np.nan)
    values[-1] = 0 if variable.has_missing else np.nan
    parsed_weights = _parse_weights(list(weights.values()))
    if parsed_weights is not None:
        values[[find_level_code(variable, level) for level in weights]] = parsed_weights
    if np.isnan(values).any() or not values.any():
        raise OptionError(
            Option(option),
            f" needs a finite weight that is not negative for each level of {variable.name!r}, "
            "and one that is positive.",
        )
    return values


def _parse_weights(values: object) -> Floats | None:
    """Return `values` as an array, or None unless all are finite, nonnegative numbers."""
    try:
        weights = np.asarray(values, np.float64)
    except TypeError, ValueError:
        return None
    return weights if ((weights >= 0) & (weights < np.inf)).all() else None
