"""Encoded training data: the distinct rows, with their counts, weights and survey design.

An *observation group* is a set of observations with the same distinct row, weight, stratum and
cluster. Without weights or a design, each distinct row is one group.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, sum_by_index
from catsmooth.data.design import SurveyDesign, compute_effective_size
from catsmooth.data.distinct import deduplicate_rows, group_by_keys
from catsmooth.data.schema import Schema
from catsmooth.errors import DataError, Option

# This floor keeps squared weights from underflowing to zero.
_MIN_RELATIVE_WEIGHT = 1e-100


@dataclass(frozen=True, eq=False)
class SurveyWeights:
    """The survey weights, with one entry per observation group, sorted by row and then by weight.

    The field names are keys of the model file format.

    Attributes:
        row: The index of the group's row in `Observations.codes`.
        weight: The positive weight of each observation in the group, normalized so that the mean
            over all observations is 1.
        count: The number of observations in the group.
    """

    row: Ints
    weight: Floats
    count: Floats


class GroupMoments(NamedTuple):
    """The mean and the variance of each numeric variable within each observation group.

    Both have the shape `(group_count, numeric_variable_count)`, and are 0 for missing values. The
    field names are keys of the model file format.
    """

    mean: Floats
    variance: Floats

    @classmethod
    def from_values(cls, numbers: Floats, group_index: Ints, counts: Floats | None) -> GroupMoments:
        """Return the moments of rows of `numbers`, given each row's group and count."""
        proportions = (1 if counts is None else counts) / sum_by_index(group_index, counts)[
            group_index
        ]
        means, variances = [], []
        for values in np.nan_to_num(numbers.T):
            mean = sum_by_index(group_index, proportions * values)
            means.append(mean)
            variances.append(
                sum_by_index(group_index, proportions * (values - mean[group_index]) ** 2)
            )
        return cls(np.column_stack(means), np.column_stack(variances))


@dataclass(frozen=True, eq=False)
class Observations:
    """Distinct rows with positive counts, in an order independent of the input's row order.

    Attributes:
        codes: `(row_count, variable_count)` level codes, C-contiguous and in the smallest unsigned
            dtype that holds them.
        counts: The number of observations of each row, as integral float64 values.
        weights: The survey weights. None if all weights are equal and there is no design.
        container: The kind of data frame that was fitted. Samples are returned in the same kind.
        notes: Notes for the summary, such as dropped rows, unobserved ordinal levels and skipped
            lines.
        numbers: `(row_count, numeric_variable_count)` unbinned values with NaN for missing, or
            None if they were discarded. With these values, several rows may have the same codes.
        design: The survey design, with one entry for each entry of `weights`.
        is_missing_at_random: Whether the missing level stands for an unobserved value, and is not
            itself a category.
        group_moments: The moments of the unbinned values, if `numbers` was discarded.
            `merge_rows` does not preserve them.
        weight_scale: The ratio of an original weight to its normalized weight, so that
            `weighted_counts * weight_scale` estimates population totals. None without weights.
    """

    schema: Schema
    codes: Ints
    counts: Floats
    weights: SurveyWeights | None = None
    container: str = "numpy"
    notes: tuple[str, ...] = ()
    numbers: Floats | None = None
    design: SurveyDesign | None = None
    is_missing_at_random: bool = False
    group_moments: GroupMoments | None = None
    weight_scale: float | None = None

    @cached_property
    def sample_size(self) -> float:
        """The number of observations."""
        return float(self.counts.sum())

    @cached_property
    def weighted_counts(self) -> Floats:
        """The sum of the normalized weights in each row. These sum to `sample_size`."""
        return self._sum_weights_by_row(power=1)

    @cached_property
    def squared_weight_sums(self) -> Floats:
        """The sum of the squared normalized weights in each row."""
        return self._sum_weights_by_row(power=2)

    @cached_property
    def effective_size(self) -> float:
        """Kish's effective sample size."""
        return compute_effective_size(self.sample_size, float(self.squared_weight_sums.sum()))

    def get_group_moments(self, variable_index: int) -> tuple[Floats, Floats]:
        """Return the mean and the variance of a numeric variable in each observation group.

        If neither `numbers` nor `group_moments` is stored, they are those of the group's bin.
        """
        column = self.schema.numeric_indices.index(variable_index)
        bins = self.schema.bins[variable_index]
        if self.numbers is not None:
            values = np.nan_to_num(self.numbers[self._row_by_group, column])
            return values, np.zeros(len(values))
        if self.group_moments is not None:
            return self.group_moments.mean[:, column], self.group_moments.variance[:, column]
        codes = self.codes[self._row_by_group, variable_index]
        return np.append(bins.means, 0)[codes], np.append(bins.variances, 0)[codes]

    def discard_numbers(self) -> Observations:
        """Return the observations without `numbers`, so that all rows have distinct codes."""
        return self if self.numbers is None else self.merge_rows(discard_numbers=True)

    def select_variables(self, variable_indices: Sequence[int]) -> Observations:
        """Return the observations of only the variables at `variable_indices`, in that order."""
        schema, numbers = self.schema.select_variables(variable_indices), self.numbers
        if numbers is not None:
            numeric_indices = [variable_indices[index] for index in schema.numeric_indices]
            numbers = numbers[:, list(map(self.schema.numeric_indices.index, numeric_indices))]
        codes = self.codes[:, list(variable_indices)]
        return replace(self, schema=schema, codes=codes, numbers=numbers).merge_rows()

    def select_domain(self, row_mask: Bools) -> Observations:
        """Return the rows in `row_mask` as a survey domain: the design keeps all its PSUs."""
        if self.weights is None:
            return self.merge_rows(self.counts * row_mask)
        return self.merge_rows(self.weights.count * row_mask[self.weights.row])

    def merge_rows(
        self, counts: Floats | None = None, *, discard_numbers: bool = False
    ) -> Observations:
        """Return the observations with equal rows merged.

        Args:
            counts: New counts for the observation groups. A count of 0 drops a group.
            discard_numbers: Whether to replace `numbers` by `group_moments`.
        """
        weights, row_index = self.weights, self._row_by_group
        if counts is None:
            counts = self.counts if weights is None else weights.count
        result = aggregate_rows(
            self.schema,
            self.codes[row_index],
            counts,
            None if weights is None else weights.weight,
            numbers=None if self.numbers is None else self.numbers[row_index],
            discard_numbers=discard_numbers,
            design=self.design,
            container=self.container,
            notes=self.notes,
            is_missing_at_random=self.is_missing_at_random,
        )
        # The weights passed above were normalized, so the new scale is relative to the old one.
        weight_scale = self.weight_scale and self.weight_scale * (result.weight_scale or 1.0)
        return replace(result, weight_scale=weight_scale)

    @property
    def _row_by_group(self) -> Ints | slice:
        """An index that expands an array over distinct rows to one over observation groups."""
        return slice(None) if self.weights is None else self.weights.row

    def _sum_weights_by_row(self, power: int) -> Floats:
        """Return the sum of `weight ** power` over the observations of each row."""
        if self.weights is None:
            return self.counts
        terms = self.weights.count * self.weights.weight**power
        return sum_by_index(self.weights.row, terms, len(self.counts))


def aggregate_rows(
    schema: Schema,
    codes: Ints,
    counts: Floats | None = None,
    weights: Floats | None = None,
    *,
    numbers: Floats | None = None,
    discard_numbers: bool = False,
    design: SurveyDesign | None = None,
    container: str = "numpy",
    notes: Sequence[str] = (),
    is_missing_at_random: bool = False,
) -> Observations:
    """Return the `Observations` that result from merging the equal rows of `codes`.

    Rows with a negative code, a count of 0 or a weight of 0 are dropped.

    Args:
        counts: The validated frequency of each row. The default is 1.
        weights: The validated survey weight of each row. If this is None and the design has
            sampling fractions, a row has the weight `1 / fraction`, as in R's `survey`.
        numbers: The unbinned values of the numeric variables. Rows that differ in them are not
            merged, unless `discard_numbers` is true.
        discard_numbers: Whether to store only the moments of `numbers` in each observation group.

    Raises:
        DataError: If no row remains, or if a row matches a structural zero.
    """
    valid_mask = _mark_valid_rows(codes, counts, weights)
    if not valid_mask.all():
        codes, design = codes[valid_mask], design and design.take(valid_mask)
        counts, weights, numbers = (
            None if array is None else array[valid_mask] for array in (counts, weights, numbers)
        )
    if not len(codes):
        raise build_no_observations_error()
    if weights is None and design is not None and design.sampling_fractions is not None:
        weights = 1 / design.sampling_fractions[design.stratum]

    distinct_codes, row_index = deduplicate_rows(codes, schema.level_counts)
    check_no_structural_zeros(schema, distinct_codes)
    numbers = numbers if numbers is not None and numbers.size else None
    if numbers is not None and not discard_numbers:
        first_indices, row_index = group_by_keys(row_index, *numbers.T)
        distinct_codes = codes[first_indices].astype(distinct_codes.dtype, order="C")
        numbers = numbers[first_indices]

    survey_weights, group_index = None, row_index
    if design is not None or (weights is not None and weights.min() < weights.max()):
        survey_weights, design, group_index = _group_weights(row_index, counts, weights, design)
    group_moments = None
    if numbers is not None and discard_numbers:
        group_moments = GroupMoments.from_values(numbers, group_index, counts)
        numbers = None
    return Observations(
        schema,
        distinct_codes,
        sum_by_index(row_index, counts),
        survey_weights,
        container,
        tuple(notes),
        numbers,
        design,
        is_missing_at_random,
        group_moments,
        weight_scale=None if weights is None else _compute_mean_weight(weights, counts),
    )


def build_no_observations_error() -> DataError:
    """Return the error for input that has no usable row."""
    return DataError(
        "There are no observations: the data has no rows, or every row has count zero, weight "
        "zero or a dropped missing value. Give at least one row that counts."
    )


def check_no_structural_zeros(schema: Schema, codes: Ints) -> None:
    """Raise `DataError` if a row of `codes` matches a structural zero of `schema`."""
    for pattern in schema.structural_zeros:
        variable_indices, pattern_codes = zip(*pattern, strict=True)
        if (codes[:, variable_indices] == pattern_codes).all(axis=1).any():
            cell = {
                schema.names[index]: schema.variables[index].levels[code] for index, code in pattern
            }
            raise DataError(
                f"{cell} is declared impossible, but the data has such rows. "
                "Correct them, or take the combination out of ",
                Option("impossible"),
                ".",
            )


def _mark_valid_rows(codes: Ints, counts: Floats | None, weights: Floats | None) -> Bools:
    """Return a mask of the rows with no negative code, a positive count and a positive weight."""
    valid_mask = np.ones(len(codes), bool)
    if codes.dtype.kind == "i" and codes.size and codes.min() < 0:
        valid_mask = codes.min(axis=1) >= 0
    for values in (counts, weights):
        if values is not None:
            valid_mask &= values > 0
    return valid_mask


def _compute_mean_weight(weights: Floats, counts: Floats | None) -> float:
    """Return the mean weight of an observation, without overflow in the sum."""
    max_weight = weights.max()
    return float(max_weight * np.average(weights / max_weight, weights=counts))


def _group_weights(
    row_index: Ints, counts: Floats | None, weights: Floats | None, design: SurveyDesign | None
) -> tuple[SurveyWeights, SurveyDesign | None, Ints]:
    """Return the weights and the design of the observation groups, and each input row's group."""
    counts = np.ones(len(row_index)) if counts is None else counts
    weights = np.ones(len(row_index)) if weights is None else weights
    design_keys = () if design is None else (design.merge_key,)
    first_indices, group_index = group_by_keys(row_index, weights, *design_keys)
    group_counts = sum_by_index(group_index, counts)
    # Dividing by the maximum first keeps the sums from overflowing.
    normalized = np.maximum(weights[first_indices] / weights.max(), _MIN_RELATIVE_WEIGHT)
    normalized *= group_counts.sum() / (group_counts * normalized).sum()
    group_rows = row_index[first_indices].astype(np.intp)
    group_design = design and design.take(first_indices)
    return SurveyWeights(group_rows, normalized, group_counts), group_design, group_index
