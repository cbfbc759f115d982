"""Detecting totals in a table of counts, so that no observation is counted twice.

A total is recognized by its label and by its agreement with a sum of other cells, either exact or
within rounding or privacy noise. The entry points differ in what is known about the table:

- `find_totals` and `drop_margins` know the counts, and search every level of every column. A level
  that is labeled as a total and equals the sum of other levels is dropped. One that equals such a
  sum under any other label raises an error, and so does a "Total" that is close to the sum but off.
- `has_total_row` examines a matrix of counts, to decide whether a file is a crosstab.
- `classify_last_row` examines the last row of a file, before any column is known to hold counts.
"""

import math
import shlex
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import compress
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, sum_by_index
from catsmooth.data.distinct import deduplicate_rows
from catsmooth.data.factors import Factor, FactorMatrix, assign_codes
from catsmooth.data.labels import LabelIndex, format_label_list, to_number
from catsmooth.data.notes import Note, NoteKind
from catsmooth.errors import DataError, Option, OptionError
from catsmooth.io.name_patterns import is_total_label, may_be_total, mentions_total
from catsmooth.io.sources import Source

# A table with margins has at least 2^columns rows, so data with more columns has none.
MAX_COLUMNS_WITH_TOTALS = 40
_MAX_ROWS_FOR_UNUSED_COLUMNS = 2_000_000
_MAX_LEVELS_FOR_SUBTOTALS = 1000
# Significance levels for the null hypothesis that a level agrees with a sum by coincidence.
_SIGNIFICANCE = 0.05
_INEXACT_SIGNIFICANCE = 1e-3  # For an inexact sum that is not labeled as a total.
_SUBTOTAL_SIGNIFICANCE = 1e-6  # For a subtotal, because many runs of levels are tested.
# A level is near a sum if their relative difference is at most this.
_NEAR_TOLERANCE = 0.05
# In an unlabeled last row, a sum of at most this may be a coincidence.
_MAX_COINCIDENTAL_SUM = 10


class LastRowKind(Enum):
    """The interpretation of the last row of a file."""

    DATA = auto()
    TOTAL = auto()
    AMBIGUOUS = auto()  # It has a blank cell and a column sum, but is not labeled as a total.


class _SearchColumn(NamedTuple):
    """A column with distinct labels, and the labels that the user declared to be levels."""

    name: Hashable
    labels: list[Hashable]
    codes: Ints
    declared_levels: Collection[Hashable]

    @classmethod
    def from_factor(
        cls, name: Hashable, factor: Factor, declared_levels: Collection[Hashable]
    ) -> _SearchColumn:
        """Return the column of `factor`, with its duplicate labels merged."""
        labels, new_codes = assign_codes(factor.labels.values)
        codes = factor.codes if len(labels) == len(new_codes) else new_codes[factor.codes]
        return cls(name, labels, codes, declared_levels)


def find_totals(
    source: Source,
    variable_indices: Sequence[int],
    factors: FactorMatrix,
    counts: Floats,
    *,
    reserved_indices: Collection[int | None] = (),
    declared_levels: Mapping[int, Collection[Hashable]] | None = None,
) -> tuple[np.ndarray, list[str]]:
    """Return a mask of the rows that hold totals, and a note on them if there are any.

    Unused columns are searched too, because summing over one would include its total.

    Args:
        factors: The columns at `variable_indices`.
        counts: The count or weight of each row.
        reserved_indices: The indices of the count, weight and design columns.
        declared_levels: The levels that the user listed, by column index. They are never totals.
    """
    if len(variable_indices) > MAX_COLUMNS_WITH_TOTALS:
        return np.zeros(len(counts), bool), []
    factors_by_index = dict(zip(variable_indices, factors.split_columns(), strict=True))
    column_count = len(source.names)
    if column_count <= MAX_COLUMNS_WITH_TOTALS and source.row_count <= _MAX_ROWS_FOR_UNUSED_COLUMNS:
        for index in sorted(
            set(range(column_count)).difference(variable_indices, reserved_indices)
        ):
            if (factor := source.try_factorize_column(index)) is not None:
                factors_by_index[index] = factor
    columns = [
        _SearchColumn.from_factor(
            source.names[index], factor, (declared_levels or {}).get(index, ())
        )
        for index, factor in factors_by_index.items()
    ]
    row_counts = None if source.is_table else source.frequency_weights
    search = _TotalSearch(columns, counts, row_counts, source, is_crosstab=False)
    note = f"Left out the rows that hold totals: {format_label_list(search.drop_totals(), 4)}."
    return search.total_mask, [Note(NoteKind.DROPPED, note)] if search.total_mask.any() else []


def drop_margins(
    source: Source,
    counts: Floats,
    declared_levels: Mapping[int, Collection[Hashable]] | None = None,
) -> tuple[dict[Hashable, Factor], Floats]:
    """Return the columns and counts of a crosstab in long form, without its margins.

    In a crosstab, a level labeled "Total" that is not the sum of the others raises an error.
    """
    factors: list[Factor] = list(map(source.get_column, range(len(source.names))))
    columns = [
        _SearchColumn.from_factor(
            source.names[index], factor, (declared_levels or {}).get(index, ())
        )
        for index, factor in enumerate(factors)
    ]
    search = _TotalSearch(columns, counts, None, source, is_crosstab=True)
    search.drop_totals()
    cell_mask, cell_factors = ~search.total_mask, {}
    for name, (labels, codes) in zip(source.names, factors, strict=True):
        total_codes = np.setdiff1d(codes, codes[cell_mask])
        level_mask = ~np.isin(np.arange(len(labels.values)), total_codes)
        labels = labels._replace(values=tuple(compress(labels.values, level_mask)))
        cell_factors[name] = Factor(labels, (level_mask.cumsum() - 1)[codes[cell_mask]])
    return cell_factors, counts[cell_mask]


def has_total_row(counts: Floats) -> bool:
    """Return whether the first or the last row of the matrix `counts` is the sum of the others."""
    return any(_is_sum(counts[index], counts.sum(axis=0) - counts[index]) for index in (0, -1))


def classify_last_row(
    cells: Sequence[str], earlier_rows: Sequence[Sequence[str]], *, is_complete: bool
) -> LastRowKind:
    """Return whether `cells`, the last row of a file, is data, a total, or ambiguous.

    A total is labeled "Total", and has either a column sum or a blank in an otherwise full column.
    For a non-numeric column, the sum is the number of rows.

    Args:
        earlier_rows: The first rows of data, excluding `cells`.
        is_complete: Whether `earlier_rows` contains all other rows. If not, any number that
            exceeds the partial sum is accepted as the sum.
    """
    text_indices = [index for index, cell in enumerate(cells) if cell[:1].isalpha()]
    is_known_level = any(
        row[index] == cells[index] for row in earlier_rows for index in text_indices
    )
    if not text_indices or is_known_level:
        return LastRowKind.DATA
    is_labeled = all(is_total_label(cells[index]) for index in text_indices)
    has_blank = any(
        not cell and all(row[index] for row in earlier_rows) for index, cell in enumerate(cells)
    )
    for index, cell in enumerate(cells):
        if len(earlier_rows) < 2 or not (total := to_number(cell)):
            continue
        numbers = [number for row in earlier_rows if (number := to_number(row[index])) is not None]
        column_sum = sum(numbers)
        if is_labeled:
            expected_total = column_sum if numbers else len(earlier_rows)
            if _is_sum([total], [expected_total]) or (total > column_sum and not is_complete):
                return LastRowKind.TOTAL
        elif has_blank and total > _MAX_COINCIDENTAL_SUM and math.isclose(total, column_sum):
            return LastRowKind.AMBIGUOUS
    return LastRowKind.TOTAL if is_labeled and has_blank else LastRowKind.DATA


def build_non_count_error(subject: str, example: object) -> DataError:
    """Return the error for a table, named by `subject`, whose cell `example` is not a count."""
    return DataError(
        f"{subject} holds {example!r}, so its cells are not counts. Percentages and weighted sums "
        "do not say how many observations there were. Give the unweighted counts, or one row for "
        "each observation with its weight in ",
        Option("weights"),
        ".",
    )


class _TotalSearch:
    """Searches the levels of every column for totals.

    Attributes:
        counts: The count of each row, set to zero once the row is known to be a total.
        row_counts: The number of input rows that each row represents.
        total_mask: Whether each row belongs to a total.
        total_labels: The labels of the totals, as an ordered set.
    """

    def __init__(
        self,
        columns: list[_SearchColumn],
        counts: Floats,
        row_counts: Floats | None,
        source: Source,
        *,
        is_crosstab: bool,
    ) -> None:
        self.columns = columns
        self.counts = counts
        self.file = source.file
        self.is_crosstab = is_crosstab
        self.row_counts = np.ones(len(counts)) if row_counts is None else row_counts
        self.total_mask = np.zeros(len(counts), bool)
        self.total_labels: dict[Hashable, None] = {}

    def drop_totals(self) -> list[Hashable]:
        """Mark the totals in `total_mask` and return their labels. Ambiguous levels raise."""
        if self.file is not None and self.file.totals is False:
            return []
        self._drop_declared_totals()
        self._drop_pivot_totals()
        while True:  # Totals in one column can mask those in another, so repeat until stable.
            errors, previous_count = [], self.total_mask.sum()
            for column in self.columns:
                errors += self._search_column(column)
            if self.total_mask.sum() == previous_count:
                break
        if errors:
            raise errors[0]
        return list(self.total_labels)

    def _drop_level(self, column: _SearchColumn, level: int) -> None:
        """Mark the rows of `level` as totals, and exclude them from later sums."""
        row_mask, label = column.codes == level, column.labels[level]
        self.total_mask |= row_mask
        self.counts = np.where(row_mask, 0, self.counts)
        self.total_labels["(blank)" if label is None else label] = None

    def _drop_declared_totals(self) -> None:
        """Drop the levels that are listed in `DataFile.totals`."""
        name_lookup = LabelIndex([column.name for column in self.columns])
        for name, labels in self.file.total_labels.items() if self.file else ():
            column = self.columns[
                name_lookup.get_column_index(name, Option("totals", flag="--total"))
            ]
            for label in labels:
                if (level := LabelIndex(column.labels).find_label(label)) is None:
                    raise OptionError(
                        f"Column {name!r} has no level {label!r} for ",
                        Option("totals", flag="--total"),
                        f". Use one of {format_label_list(column.labels, 30)}.",
                    )
                self._drop_level(column, level)

    def _drop_pivot_totals(self) -> None:
        """Drop levels such as "North total" if they sum to an integer multiple of the other rows.

        That is the case for the subtotals and the grand total of a pivot table.
        """
        candidates = [
            (column, level)
            for column in self.columns
            for level, label in enumerate(column.labels)
            if mentions_total(label) and label not in column.declared_levels
        ]
        if not 0 < len(candidates) <= _MAX_LEVELS_FOR_SUBTOTALS:
            return
        candidate_mask, blank_mask = np.zeros((2, len(self.counts)), bool)
        for column, level in candidates:
            candidate_mask |= column.codes == level
        for column in self.columns:
            blank_mask |= np.array([label is None for label in column.labels])[column.codes]
        if len(candidates) == 1 and not blank_mask[candidate_mask].all():
            return  # `_search_column` tests this level within each stratum.
        if np.count_nonzero(self.counts[~candidate_mask]) > 1:
            ratio = self.counts[candidate_mask].sum() / self.counts[~candidate_mask].sum()
            if math.isclose(ratio, round(ratio)) and 1 <= round(ratio) <= candidate_mask.sum():
                for column, level in candidates:
                    self._drop_level(column, level)

    def _search_column(self, column: _SearchColumn) -> list[DataError]:
        """Drop the labeled totals of `column`, and return an error for each ambiguous level."""
        margin = sum_by_index(column.codes, self.counts, len(column.labels))
        findings: dict[int, str] = {}
        has_dropped = False
        for level, summand_levels, is_grand_total in _propose_totals(column, margin):
            label, level_mask = column.labels[level], column.codes == level
            if label in column.declared_levels or not self.counts[level_mask].any():
                continue
            summand_mask = np.isin(column.codes, summand_levels) & (self.counts > 0)
            totals, sums = self._sum_by_stratum(column, level_mask, summand_mask)
            if not len(sums):
                continue
            is_exact = _is_exact_sum(totals, sums)
            pvalue = self._compute_pvalue(totals, sums)
            expects_totals = (self.is_crosstab and is_grand_total) or bool(self.total_labels)
            if (may_be_total(label) and pvalue < _SIGNIFICANCE) or (
                is_exact and (mentions_total(label) or (may_be_total(label) and expects_totals))
            ):
                self._drop_level(column, level)
                has_dropped = True
                continue
            if is_grand_total:
                significance = _SIGNIFICANCE if is_exact else _INEXACT_SIGNIFICANCE
            else:  # A single stratum is never enough evidence for an unlabeled subtotal.
                significance = _SUBTOTAL_SIGNIFICANCE if len(totals) > 1 else 0.0
            # A total has fewer rows than its summands. A level that is merely large has as many.
            is_aggregate = (
                4 * self.row_counts[level_mask].sum() <= 3 * self.row_counts[summand_mask].sum()
            )
            is_near = abs(totals - sums).sum() <= _NEAR_TOLERANCE * sums.sum()
            is_labeled = is_grand_total and (may_be_total(label) or (label is None and is_exact))
            if is_aggregate and (pvalue < significance or (is_exact and is_labeled)):
                findings[level] = "equal the sum of other levels"
            elif is_aggregate and is_near and is_labeled:
                findings[level] = "nearly equal the sum of the others"
        if not has_dropped:
            findings |= self._find_inconsistent_totals(column, margin)
        return [
            self._build_error(column, column.labels[level], finding)
            for level, finding in findings.items()
        ]

    def _find_inconsistent_totals(self, column: _SearchColumn, margin: Floats) -> dict[int, str]:
        """Return a finding for each level labeled "Total" that is not plausibly a real level."""
        findings, grand_total = {}, margin.sum()
        for level, label in enumerate(column.labels):
            total, remainder = margin[level], grand_total - margin[level]
            if (
                total
                and remainder
                and is_total_label(label)
                and label not in column.declared_levels
            ):
                is_large = total >= (1 - _NEAR_TOLERANCE) * remainder
                if self.is_crosstab or is_large or (total > 1 and remainder % total == 0):
                    findings[level] = (
                        f"are not the sum of the others ({total:,.10g} against {remainder:,.10g})"
                    )
        return findings

    def _sum_by_stratum(
        self, column: _SearchColumn, level_mask: Bools, summand_mask: Bools
    ) -> tuple[Floats, Floats]:
        """Return the counts of a candidate total and of its summands, per stratum with summands.

        Another column defines strata if the levels that it has in the candidate's rows cover most
        of the summands' count. That excludes columns of codes, comments and percentages, which
        differ between a total and its summands.
        """
        row_indices = np.flatnonzero((level_mask | summand_mask) & (self.counts > 0))
        level_mask, counts = level_mask[row_indices], self.counts[row_indices]
        keys: list[Ints] = [np.zeros(len(row_indices), np.uint8)]
        level_counts = [1]
        for other_column in self.columns:
            codes = other_column.codes[row_indices]
            covered_mask = np.bincount(codes[level_mask], minlength=len(other_column.labels)) > 0
            covered_count = counts[~level_mask & covered_mask[codes]].sum()
            if other_column is not column and covered_count > counts[~level_mask].sum() / 2:
                keys.append(codes)
                level_counts.append(len(other_column.labels))
        _, strata = deduplicate_rows(np.column_stack(keys), level_counts)
        totals = sum_by_index(strata, counts * level_mask)
        sums = sum_by_index(strata, counts * ~level_mask)
        return totals[sums > 0], sums[sums > 0]

    def _compute_pvalue(self, totals: Floats, sums: Floats) -> float:
        """Return the approximate probability of so close an agreement by coincidence.

        For an exact agreement, it is the product of `1 / (1 + total)` over the distinct totals.
        Equal strata, as in a balanced experiment, therefore count once.
        """
        counts = self.counts[self.counts > 0]
        is_integral = not (counts % 1).any()
        if not _is_exact_sum(totals, sums):
            return _compute_noise_pvalue(totals, sums) if is_integral else 1.0
        # Weights have an arbitrary scale, so they are measured in units of the smallest.
        scale = 1 if is_integral else counts.min()
        return math.exp(-np.log1p(np.unique(totals) / scale).sum())

    def _build_error(self, column: _SearchColumn, label: Hashable, finding: str) -> DataError:
        """Return the error for an ambiguous level, with the option for each interpretation."""
        subject = "the blank label" if label is None else repr(label)
        assignment = shlex.quote(
            f"{column.name}={'' if label is None else label}".replace(",", r"\,")
        )
        total_remedy: list[str | Option] = ["remove its rows"]
        level_remedy: list[str | Option] = ["list the column's levels in ", Option("levels")]
        if self.file is not None:
            option = Option("totals", {column.name: label}, f"--total {assignment}")
            total_remedy = ["name it in the file's ", option]
            level_remedy = ["pass the file's ", Option("totals", False, "--no-total")]
        return DataError(
            f"In column {column.name!r}, the counts of {subject} {finding}. If it is a total, ",
            *total_remedy,
            ". If it is a level, ",
            *level_remedy,
            ".",
        )


def _propose_totals(column: _SearchColumn, margin: Floats) -> Iterator[tuple[int, Ints, bool]]:
    """Yield each candidate total's level, its summands' levels, and whether it is a grand total.

    Args:
        margin: The count of each level of `column`.
    """
    observed_levels, largest = np.flatnonzero(margin), int(margin.argmax())
    remainder = margin.sum() - margin[largest]
    min_levels = 2 if is_total_label(column.labels[largest]) else 3
    if len(observed_levels) >= min_levels and margin[largest] >= (1 - _NEAR_TOLERANCE) * remainder:
        yield largest, observed_levels[observed_levels != largest], True
    if not 3 < len(observed_levels) <= _MAX_LEVELS_FOR_SUBTOTALS:
        return
    # In order of first appearance, a subtotal directly precedes or follows its summands.
    first_rows = np.full(len(margin), len(column.codes))
    np.minimum.at(first_rows, column.codes, np.arange(len(column.codes)))
    order = observed_levels[first_rows[observed_levels].argsort()]
    for levels in order, order[::-1]:
        # Level i is the sum of levels i+1..j if sums[j] = sums[i] + margin[i].
        sums = margin[levels].cumsum()
        targets = sums + margin[levels]
        ends = ((sums[:-1] + sums[1:]) / 2).searchsorted(targets)  # The nearest cumulative sum.
        close_mask = (sums[ends] - targets) ** 2 <= margin[levels] / 4
        for index in np.flatnonzero(close_mask & (ends > np.arange(len(ends)) + 1)):
            yield int(levels[index]), levels[index + 1 : ends[index] + 1], False


def _is_sum(totals: Sequence[float] | Floats, sums: Sequence[float] | Floats) -> bool:
    """Return whether `totals` equal `sums` exactly, or within rounding or privacy noise."""
    totals, sums = np.array([totals, sums], np.float64)
    return _is_exact_sum(totals, sums) or _compute_noise_pvalue(totals, sums) < _SIGNIFICANCE


def _is_exact_sum(totals: Floats, sums: Floats) -> bool:
    """Return whether `totals` equal `sums` up to floating-point error."""
    return np.allclose(totals, sums, rtol=1e-9, atol=0)


def _compute_noise_pvalue(totals: Floats, sums: Floats) -> float:
    """Return the Chernoff bound on the lower tail of the differences' chi-square statistic.

    Two independent Poisson counts with mean m differ by about sqrt(2 m), and rounded or perturbed
    sums differ by less. For k pairs and `z = chi_square / k < 1`, the bound is
    `(z * exp(1 - z)) ** (k / 2)`.
    """
    z = float(np.mean(((totals - sums) ** 2 + 1 / 4) / np.maximum(totals + sums, 1e-9)))
    return (z * math.exp(1 - z)) ** (len(totals) / 2) if z < 1 else 1.0
