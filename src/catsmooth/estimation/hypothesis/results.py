"""The kernel two-sample test and the kernel independence test, and their result.

Both test the null hypothesis `p(a, b | stratum) = p(a | stratum) p(b | stratum)`, by permutation or
by the wild bootstrap. In the two-sample test, `b` is the sample indicator.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from catsmooth.arrays import sum_by_index
from catsmooth.compute.workers import Workers
from catsmooth.data.independence_data import IndependenceData, VariableSet
from catsmooth.errors import DataError, LimitError, Option, validate_integer
from catsmooth.estimation.hypothesis import effects
from catsmooth.estimation.hypothesis.permutation import MAX_PERMUTED_OBSERVATIONS
from catsmooth.estimation.hypothesis.resampling import PValues, run_resampling_test
from catsmooth.estimation.results.base import PandasFrame, PolarsFrame
from catsmooth.io.in_memory.decoding import build_frame
from catsmooth.text import align_columns, format_count, format_label

type DetailColumns = dict[str, Any]
"""Columns by name: lists of labels, and arrays for `effect_size`, `pvalue` and other numbers."""
type SignificantColumns = list[Hashable] | list[tuple[Hashable, Hashable]]
"""Column names in a two-sample test, or pairs of column names in an independence test."""

# One statistic is stored for every pair of columns and every permutation.
MAX_PAIR_PERMUTATIONS = 10**8
_SIGNIFICANCE_LEVEL = 0.05
# With fewer permutations, the p-value cannot reach `_SIGNIFICANCE_LEVEL`.
_MIN_PERMUTATIONS = 19
_MAX_DISPLAYED_ROWS = 15
_MAX_NAMES_IN_TITLE = 3
# Fewer sampling units have too few sign patterns to detect even a large effect.
_MIN_UNIT_COUNT = 8
# Above these fractions of observations in singleton strata, there is a note or an error.
_NOTE_SINGLETON_FRACTION = 0.1
_MAX_SINGLETON_FRACTION = 0.9


@dataclass(frozen=True, eq=False, repr=False)
class HypothesisTest:
    """The result of `two_sample_test` or `independence_test`.

    Attributes:
        pvalue: The p-value of the overall test. It is at least `1 / (permutations + 1)`.
        effect_size: A bias-corrected kernel correlation, from 0 to 1. For a 2 x 2 table it is the
            phi coefficient. Two samples have equal weight in it.
        columns: The columns that differ, or the pairs of columns that are associated, with the most
            significant first. The family-wise error rate is 5%.
        details: The table that `to_pandas` returns, as lists of labels and arrays of numbers.
        permutations: The number of permutations or sign flips.
        notes: Remarks on the data and the method.
        exact: Whether the null distribution came from permutations. Under weights or clusters it
            comes from sign flips, and the significance level is approximate.

    >>> import catsmooth as cs
    >>> result = cs.two_sample_test({"x": ["a", "b"] * 50}, {"x": ["a", "a", "a", "b"] * 50})
    >>> result.pvalue < 0.01, round(result.effect_size, 2), result.columns
    (True, 0.25, ['x'])
    """

    title: str
    pvalue: float
    effect_size: float
    columns: SignificantColumns
    details: DetailColumns
    permutations: int
    notes: tuple[str, ...]
    exact: bool

    def to_pandas(self) -> PandasFrame:
        """Return a pandas frame of each column's or pair's effect size and adjusted p-value."""
        return build_frame("pandas", self.details)

    def to_polars(self) -> PolarsFrame:
        """Return the table of `to_pandas` as a polars frame."""
        return build_frame("polars", self.details)

    def headline(self) -> str:
        """Return the title, the overall result and the notes, without the table."""
        draws = format_count(self.permutations, "permutation" if self.exact else "sign flip")
        summary = f"p-value {self.pvalue:.3g} from {draws}; effect size {self.effect_size:.3f}"
        return "\n".join([self.title, summary, *map(format_label, self.notes)])

    def __repr__(self) -> str:
        columns = []
        for name, values in self.details.items():
            format_number = ("{:.3g}" if name == "pvalue" else "{:.3f}").format
            format_value = format_label if isinstance(values, list) else format_number
            columns.append([name, *map(format_value, values[:_MAX_DISPLAYED_ROWS])])
        lines = align_columns(list(zip(*columns, strict=True)), left=2)
        if (hidden_count := len(self.details["pvalue"]) - _MAX_DISPLAYED_ROWS) > 0:
            lines.append(f"... and {hidden_count:,} more")
        return "\n".join([self.headline(), "", *lines])


def compute_two_sample_test(
    rows: IndependenceData,
    notes: Sequence[str],
    permutations: int,
    rng: np.random.Generator,
    workers: Workers,
) -> HypothesisTest:
    """Return the two-sample test of the columns `rows.a`. `rows.b` is the sample, 0 or 1."""
    sample_masks = [rows.b.codes[:, 0] == index for index in (0, 1)]
    samples = [rows.take(mask) for mask in sample_masks]
    # The samples' weights may have different scales, so each is scaled to its effective size.
    weights = rows.weights.copy()
    for mask, sample in zip(sample_masks, samples, strict=True):
        sample = sample._replace(weights=sample.weights / sample.weights.max())
        weights[mask] = (
            sample.weights
            * sample.get_sampling_units().effective_size
            / sample.weighted_counts.sum()
        )
    rows = rows._replace(weights=weights).merge_rows()
    if not rows.is_exchangeable:
        for name, sample in zip(("the first sample", "the second sample"), samples, strict=True):
            _check_unit_count(sample, name, rows.is_clustered)
    pvalues = _compute_pvalues(rows, permutations, rng, workers)

    differences = effects.compute_column_differences(rows)
    details: DetailColumns = {
        "column": [variable.name for variable in rows.a.variables],
        "level": [difference.level for difference in differences],
        "first": np.array([difference.first_proportion for difference in differences]),
        "second": np.array([difference.second_proportion for difference in differences]),
        "effect_size": np.array([difference.total_variation for difference in differences]),
    }
    details, significant_count = _rank_details(details, pvalues)
    sample_index = rows.b.codes[:, 0]
    first_size, second_size = sum_by_index(sample_index, rows.counts)
    title = (
        f"Two-sample test of {format_count(len(differences), 'column')}: "
        f"{first_size:,.0f} against {format_count(second_size, 'observation')}"
    )
    balanced_weights = rows.weights / sum_by_index(sample_index, rows.weighted_counts)[sample_index]
    effect_size = effects.compute_kernel_correlation(rows._replace(weights=balanced_weights))
    columns = details["column"][:significant_count]
    return _build_result(title, rows, pvalues, effect_size, columns, details, permutations, notes)


def compute_independence_test(
    rows: IndependenceData,
    notes: Sequence[str],
    permutations: int,
    rng: np.random.Generator,
    workers: Workers,
) -> HypothesisTest:
    """Return the test of independence between `rows.a` and `rows.b`, given `rows.given`."""
    rows = rows._replace(weights=rows.weights / rows.weights.max()).merge_rows()
    notes = [*notes, *_check_strata(rows)]
    if not rows.is_exchangeable:
        _check_unit_count(rows, "the data", rows.is_clustered)
    pvalues = _compute_pvalues(rows, permutations, rng, workers)
    pairs = list(product(rows.a.variables, rows.b.variables))
    details: DetailColumns = {
        "a": [a.name for a, _ in pairs],
        "b": [b.name for _, b in pairs],
        "effect_size": effects.compute_cramers_v(rows).ravel(),
    }
    details, significant_count = _rank_details(details, pvalues)
    title = f"Independence test of {_describe_side(rows.a)} against {_describe_side(rows.b)}"
    if rows.given is not None:
        title += f" given {_describe_side(rows.given)}"
    title += f": {format_count(rows.counts.sum(), 'observation')}"
    columns = list(
        zip(details["a"][:significant_count], details["b"][:significant_count], strict=True)
    )
    effect_size = effects.compute_kernel_correlation(rows)
    return _build_result(title, rows, pvalues, effect_size, columns, details, permutations, notes)


def _describe_side(side: VariableSet) -> str:
    """Return the names of the side's columns, or their number if there are many."""
    if len(side.variables) > _MAX_NAMES_IN_TITLE:
        return format_count(len(side.variables), "column")
    return ", ".join(format_label(variable.name) for variable in side.variables)


def _build_result(
    title: str,
    rows: IndependenceData,
    pvalues: PValues,
    effect_size: float,
    columns: SignificantColumns,
    details: DetailColumns,
    permutations: int,
    notes: Sequence[str],
) -> HypothesisTest:
    """Return the result, with notes on the method added to the `notes` on the data."""
    is_exact = rows.is_exchangeable
    all_notes = (
        *notes,
        *([] if is_exact else [_describe_sign_flips(rows)]),
        *_explain_overall_rejection(rows, pvalues, columns),
    )
    return HypothesisTest(
        title,
        pvalues.overall,
        effect_size,
        columns,
        details,
        int(permutations),
        all_notes,
        is_exact,
    )


def _check_strata(rows: IndependenceData) -> list[str]:
    """Return any note on singleton strata, or raise `DataError` if they predominate.

    An observation that is alone in its stratum cannot be permuted.
    """
    if rows.given is None:
        return []
    singleton_count = np.count_nonzero(sum_by_index(rows.stratum, rows.counts) == 1)
    total = rows.counts.sum()
    if singleton_count > _MAX_SINGLETON_FRACTION * total:
        raise DataError(
            f"{singleton_count:,} of the {format_count(total, 'observation')} have unique "
            "values of ",
            Option("given"),
            ", so too little can be compared. Give fewer columns. Integers are matched exactly "
            "unless ",
            Option("numeric"),
            " names them.",
        )
    if singleton_count > _NOTE_SINGLETON_FRACTION * total:
        fraction = singleton_count / total
        return [f"{fraction:.0%} of the observations match no other, and add no evidence."]
    return []


def _check_unit_count(rows: IndependenceData, name: str, is_clustered: bool) -> None:
    """Raise `DataError` if `rows` have too few sampling units for the wild bootstrap."""
    if (unit_count := rows.get_sampling_units().multiplicities.sum()) < _MIN_UNIT_COUNT:
        unit_name = "cluster" if rows.is_clustered else "observation"
        raise DataError(
            "No valid test can be made under these ",
            Option("clusters" if is_clustered else "weights"),
            f": {name} has {format_count(unit_count, unit_name)}, and the minimum is "
            f"{_MIN_UNIT_COUNT}. Compare estimates and their intervals instead.",
        )


def _explain_overall_rejection(
    rows: IndependenceData, pvalues: PValues, significant_columns: SignificantColumns
) -> list[str]:
    """Return a note if the overall test rejects although no row of its table does."""
    if significant_columns or pvalues.overall > _SIGNIFICANCE_LEVEL:
        return []
    if rows.given is not None:
        reason = (
            "A row pools over the given columns; the test also sees effects that vary with them"
        )
    elif pvalues.pairs.size > 1:
        reason = "The test also detects interactions between the columns, and small effects in many"
    else:
        reason = "A row gives rare levels more weight; the test also compares the proportions"
    return [f"The overall test rejects, though no row of the table does. {reason}."]


def _compute_pvalues(
    rows: IndependenceData, permutations: int, rng: np.random.Generator, workers: Workers
) -> PValues:
    """Validate the number of permutations and the size limits, and return the p-values."""
    pair_count = len(rows.a.variables) * len(rows.b.variables)
    permutations = validate_integer("The number of permutations", permutations, _MIN_PERMUTATIONS)
    if pair_count * permutations > MAX_PAIR_PERMUTATIONS:
        raise LimitError(
            f"{format_count(pair_count, 'comparison')} of columns times {permutations:,} ",
            Option("permutations"),
            f" is past the limit, {MAX_PAIR_PERMUTATIONS:,}. Use fewer of either.",
        )
    if rows.counts.sum() > MAX_PERMUTED_OBSERVATIONS:
        raise LimitError(
            f"The test has {rows.counts.sum():,.0f} observations; the limit is "
            f"{MAX_PERMUTED_OBSERVATIONS:,}."
        )
    return run_resampling_test(rows, permutations, rng, workers)


def _describe_sign_flips(rows: IndependenceData) -> str:
    """Return a note with the number of sampling units and their effective number."""
    units = rows.get_sampling_units()
    kind = "cluster" if rows.cluster.all() else "unit" if rows.cluster.any() else "observation"
    return (
        f"Signs were flipped for {format_count(units.multiplicities.sum(), kind)}, whose effective "
        f"number is {units.effective_size:,.0f}."
    )


def _rank_details(details: DetailColumns, pvalues: PValues) -> tuple[DetailColumns, int]:
    """Return `details` with p-values, most significant first, and the number of rejections."""
    # No column is significant unless the overall test rejects too.
    adjusted_pvalues = np.maximum(pvalues.pairs.ravel(), pvalues.overall)
    order = np.lexsort((-details["effect_size"], pvalues.pairs.ravel()))
    sorted_details = {
        name: [values[index] for index in order] if isinstance(values, list) else values[order]
        for name, values in (details | {"pvalue": adjusted_pvalues}).items()
    }
    return sorted_details, int(np.count_nonzero(adjusted_pvalues <= _SIGNIFICANCE_LEVEL))
