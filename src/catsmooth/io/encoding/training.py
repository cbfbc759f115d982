"""Inferring a schema from training data, and encoding the data as integer codes."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal, Unpack

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, group_indices
from catsmooth.data.design import SurveyDesign
from catsmooth.data.factors import ColumnLabels, FactorMatrix, get_code_dtype
from catsmooth.data.labels import LabelIndex, as_list, format_label_list
from catsmooth.data.limits import MAX_EXACT_INTEGER
from catsmooth.data.notes import Note, NoteKind, log_notes
from catsmooth.data.observations import Observations, aggregate_rows, build_no_observations_error
from catsmooth.data.schema import ABSENT, Schema, Variable
from catsmooth.errors import CatsmoothError, CatsmoothWarning, DataError, Option, check_choice
from catsmooth.io.encoding.options import (
    InputOptions,
    NumericColumnOptions,
    find_column_indices,
    find_structural_zero_columns,
    get_auxiliary_columns,
    read_declared_levels,
    read_design_options,
    select_variable_indices,
)
from catsmooth.io.encoding.queries import add_structural_zeros
from catsmooth.io.encoding.row_filtering import compute_row_mask, filter_rows
from catsmooth.io.encoding.variables import encode_columns
from catsmooth.io.error_locations import add_error_location
from catsmooth.io.input_types import ColumnInput, TableInput
from catsmooth.io.inputs import open_counted_rows, open_rows
from catsmooth.io.parsing.number_columns import describe_option_column
from catsmooth.io.parsing.number_labels import MAX_MAGNITUDE
from catsmooth.io.parsing.weights import check_weight_ratio, read_weight_column
from catsmooth.io.sources import Source, is_scalar
from catsmooth.io.totals import find_totals
from catsmooth.io.type_inference.column_types import LOW_CARDINALITY, InputColumn
from catsmooth.io.type_inference.count_detection import check_not_crosstab
from catsmooth.io.type_inference.identifiers import (
    FREE_TEXT_REASON,
    IDENTIFIER_REASON,
    describe_level_limit,
    find_exclusion_reason,
)
from catsmooth.io.type_inference.missing_values import convert_na_tokens, warn_about_na_levels
from catsmooth.io.type_inference.roles import check_undeclared_roles
from catsmooth.io.type_inference.weight_detection import is_survey_weight_column
from catsmooth.text import format_count

_OTHER_WEIGHT_REASON = "it is one of the survey's other weights"


@dataclass(frozen=True, eq=False)
class EncodedTrainingData:
    """Every input row, encoded and in its original order.

    Attributes:
        codes: `(rows, variables)` level codes. A row that has weight 0, or was dropped, keeps its
            index and is filled with `ABSENT`.
        numbers: `(rows, numeric variables)` unbinned values, with NaN where missing.
        counts: The number of observations in each row, or None if each row is one observation.
        weights: The survey weight of each row, if any.
        container: The kind of input, such as "pandas", in which samples are returned.
        notes: Remarks on how the data were read.
        design: The survey design, if any.
        is_missing_at_random: Whether a missing value is unobserved (`missing="unknown"`), rather
            than a level.
    """

    schema: Schema
    codes: Ints
    numbers: Floats
    counts: Floats | None
    weights: Floats | None
    container: str
    notes: tuple[str, ...]
    design: SurveyDesign | None = None
    is_missing_at_random: bool = False

    def to_observations(self, *, keep_numbers: bool = False) -> Observations:
        """Return the distinct rows with their counts. See `read_observations` for the option."""
        return aggregate_rows(
            self.schema,
            self.codes,
            self.counts,
            self.weights,
            numbers=self.numbers,
            discard_numbers=not keep_numbers,
            design=self.design,
            container=self.container,
            notes=self.notes,
            is_missing_at_random=self.is_missing_at_random,
        )


def read_observations(
    data: TableInput, *, keep_numbers: bool = False, **options: Unpack[InputOptions]
) -> Observations:
    """Return `data` encoded, and aggregated to distinct rows with counts.

    Args:
        data: A frame, series, array, sparse matrix, list, dict of columns, path or `DataFile`.
        keep_numbers: Do not merge rows that differ in the unbinned values of numeric variables.

    >>> read_observations({"size": ["S", "L", "S"]}).counts.tolist()
    [1.0, 2.0]
    """
    auxiliary_columns = get_auxiliary_columns(options)
    if all(map(is_scalar, auxiliary_columns)):
        columns, exclude = options.get("columns"), options.get("exclude")
        source = open_counted_rows(data, columns, auxiliary_columns, exclude)
    else:  # Counts or weights that are given as arrays must stay aligned with the rows.
        source = open_rows(data)
    return _encode_source(data, source, options).to_observations(keep_numbers=keep_numbers)


def encode_training(data: TableInput, **options: Unpack[InputOptions]) -> EncodedTrainingData:
    """Return `data` encoded as by `read_observations`, but without merging or reordering rows."""
    required_names = None
    if (columns := options.get("columns")) is not None:
        required_names = as_list(columns) + list(filter(is_scalar, get_auxiliary_columns(options)))
    return _encode_source(data, open_rows(data, required_names), options)


def _encode_source(data: TableInput, source: Source, options: InputOptions) -> EncodedTrainingData:
    """Return the encoded rows of `source`, which was opened from `data`, and log the notes."""
    should_check_layout = options.get("check_roles", True) and options.get("columns") is None
    if should_check_layout and not get_auxiliary_columns(options):
        check_not_crosstab(data)
    with add_error_location(source):
        training = _TrainingEncoder(source, options).encode()
    log_notes(training.notes)
    return training


class _TrainingEncoder:
    """The state of one encoding pass.

    The constructor resolves the options against the source's columns, and `encode` runs the steps.

    Attributes:
        all_names: The names of all input columns, including those that were not read.
        column_counts: The values of `counts=`, if given.
        counts: The observations in each row: `column_counts` times the source's frequency weights.
        variable_indices: The column indices of the candidate variables.
        auxiliary_indices: The column indices of the counts, the weights and the design.
        exclusion_reasons: Why each excluded column is not a variable, by name.
    """

    def __init__(self, source: Source, options: InputOptions) -> None:
        self.source = source
        self.options = options
        self.notes = list(source.notes)
        self.missing = options.get("missing", "level")
        self.should_check_roles = options.get("check_roles", True)
        check_choice("missing", self.missing, ("level", "drop", "unknown"))
        self.drop_missing = self.missing == "drop"
        if not source.row_count:
            raise build_no_observations_error()
        self.name_lookup = name_lookup = LabelIndex(source.names)
        self.all_names = [*(source.head or source).names, *source.unreadable_columns]
        if not source.is_table:
            for name in as_list(options.get("exclude")):  # An unknown name raises an error.
                LabelIndex(list(dict.fromkeys(self.all_names))).get_column_index(
                    name, Option("exclude")
                )
        self.column_counts = self._read_weight_option("counts")
        self.weights = self._read_weight_option("weights")
        self.has_counts = self.column_counts is not None or source.is_table
        self.counts = _multiply_optional(source.frequency_weights, self.column_counts)
        self.variable_indices = select_variable_indices(name_lookup, options)
        self.declared_levels = read_declared_levels(
            name_lookup, options.get("levels"), self.variable_indices
        )
        self.numeric_options = NumericColumnOptions.from_options(
            name_lookup, options.get("numeric"), options.get("bins")
        )
        self.auxiliary_indices = find_column_indices(name_lookup, get_auxiliary_columns(options))
        self.exclusion_reasons: dict[Hashable, str] = dict(source.unreadable_columns)

    def encode(self) -> EncodedTrainingData:
        """Select the variables and the rows, infer each variable's type, and return the codes."""
        self._zero_missing_counts()
        design, missing_design_mask = self._read_design()
        factors = self._read_factors()
        total_mask = self._find_total_rows(factors)
        columns = self._create_columns(factors)
        if self.should_check_roles:
            self._check_roles(columns)
        columns, factors = self._select_variables(columns, factors)
        row_mask = compute_row_mask(
            factors,
            self.counts,
            self.weights,
            total_mask=total_mask,
            missing_design_mask=missing_design_mask,
            drop_missing=self.drop_missing,
            notes=self.notes,
        )
        if row_mask is not None:
            columns, factors = self._filter_rows(columns, factors, row_mask)
        check_weight_ratio(columns[0].weights, columns[0].counts)
        variables, codes, numbers = encode_columns(columns, factors, self.notes)
        schema = self._build_schema(variables)
        if row_mask is not None:
            signed_dtype = get_code_dtype(max(schema.level_counts), signed=True)
            codes = _scatter_rows(codes, row_mask, ABSENT, signed_dtype)
            numbers = _scatter_rows(numbers, row_mask, np.nan, numbers.dtype)
        return EncodedTrainingData(
            schema,
            codes,
            numbers,
            self.counts,
            self.weights,
            self.source.container,
            tuple(self.notes),
            design,
            is_missing_at_random=self.missing == "unknown",
        )

    def _read_weight_option(self, keyword: Literal["counts", "weights"]) -> Floats | None:
        """Return each row's value of `counts=` or `weights=`, or None if the option is not set."""
        column: ColumnInput = self.options.get(keyword)
        row_count = self.source.row_count
        if column is None or column is False:
            return None
        if not is_scalar(column):
            return read_weight_column(column, keyword, row_count, allow_missing=self.drop_missing)
        return read_weight_column(
            self.source.get_column(self.name_lookup.get_column_index(column, Option(keyword))),
            keyword,
            row_count,
            message_prefix=describe_option_column(column, keyword),
            allow_missing=self.drop_missing,
            column_name=column,
        )

    def _zero_missing_counts(self) -> None:
        """Replace each missing count with 0, so that its row still declares its levels."""
        if self.counts is None or self.column_counts is None:
            return
        if (missing_mask := np.isnan(self.counts)).any():
            frequencies = self.source.frequency_weights
            row_count = (
                missing_mask.sum() if frequencies is None else frequencies[missing_mask].sum()
            )
            note = f"Dropped {format_count(row_count, 'row')} with a missing count."
            self.notes.append(Note(NoteKind.DROPPED, note))
            self.counts = np.nan_to_num(self.counts)
            self.column_counts = np.nan_to_num(self.column_counts)

    def _read_design(self) -> tuple[SurveyDesign | None, Bools]:
        """Return the survey design, and a mask of the rows that lack a weight, stratum or cluster.

        Missing weights are replaced with 0.
        """
        missing_mask = np.zeros(self.source.row_count, bool)
        if self.weights is not None and (missing_mask := np.isnan(self.weights)).any():
            self.weights = np.where(missing_mask, 0.0, self.weights)
        design_options = read_design_options(self.options)
        if not design_options.is_given:
            return None, missing_mask
        design, missing_group_mask = design_options.read_design(
            self.source, self.counts, self.weights, self.drop_missing, self.notes
        )
        # Strata are often subgroups too, so a user may expect them among the variables.
        stratum_indices = find_column_indices(self.name_lookup, [design_options.strata])
        unused_indices = stratum_indices.difference(self.variable_indices)
        names = [name for index, name in enumerate(self.source.names) if index in unused_indices]
        if names and self.options.get("columns") is None:
            self.notes.append(
                f"In the design only: {format_label_list(names)}. To use such a column in tables "
                "too, list it with the other variables in the option 'columns'."
            )
        return design, missing_mask | missing_group_mask

    @property
    def _can_exclude_columns(self) -> bool:
        """Whether columns may be excluded automatically, because `columns=` is not given."""
        return self.should_check_roles and self.options.get("columns") is None

    def _read_factors(self) -> FactorMatrix:
        """Return the candidate variables as factors, excluding unreadable columns if allowed."""
        try:
            return self.source.factorize_columns(self.variable_indices)
        except CatsmoothError:
            readable_indices = [
                index for index in self.variable_indices if self.source.try_factorize_column(index)
            ]
            if not self._can_exclude_columns or not readable_indices:
                raise
        for index in sorted(set(self.variable_indices) - set(readable_indices)):
            self.exclusion_reasons[self.source.names[index]] = "its values cannot be labels"
        self.variable_indices = readable_indices
        return self.source.factorize_columns(readable_indices)

    def _find_total_rows(self, factors: FactorMatrix) -> Bools | None:
        """Return a mask of the rows whose counts or weights are totals of other rows, or None."""
        values = self.weights if self.column_counts is None else self.column_counts
        if not self.should_check_roles or values is None:
            return None
        # No table has larger cells than this, and their squares could overflow.
        if values.max() > MAX_EXACT_INTEGER:
            return None
        values = (
            values
            if self.source.frequency_weights is None
            else values * self.source.frequency_weights
        )
        total_mask, notes = find_totals(
            self.source,
            self.variable_indices,
            factors,
            values,
            reserved_indices=self.auxiliary_indices,
            declared_levels=self.declared_levels,
        )
        self.notes += notes
        return total_mask if total_mask.any() else None

    def _create_columns(self, factors: FactorMatrix) -> list[InputColumn]:
        """Return each candidate variable's column, with the options that apply to it."""
        source, numeric = self.source, self.numeric_options
        ordered_names = as_list(self.options.get("ordered"))
        ordered_indices = {
            self.name_lookup.get_column_index(name, Option("ordered")) for name in ordered_names
        }
        structural_zero_indices = find_structural_zero_columns(
            self.name_lookup, self.options.get("impossible")
        )
        table_row_counts = None
        if self.has_counts:
            has_merged_rows = source.frequency_weights is not None and not source.is_table
            table_row_counts = (
                source.frequency_weights if has_merged_rows else np.ones(source.row_count)
            )
        return [
            InputColumn(
                name=source.names[index],
                labels=self._convert_na_tokens(index, labels),
                codes=codes,
                counts=self.counts,
                weights=self.weights,
                table_row_counts=table_row_counts,
                declared_levels=self.declared_levels.get(index),
                is_ordered=labels.is_ordered or index in ordered_indices,
                is_numeric=numeric.is_numeric.get(index),
                requested_bins=numeric.requested_bins.get(index),
                can_bin_integers=numeric.is_automatic,
                can_bin_non_integers=numeric.is_automatic or bool(numeric.is_numeric),
                has_structural_zero=index in structural_zero_indices,
                is_in_memory=source.file is None,
                is_rounded=source.names[index] in source.rounded_columns,
                dtype=source.get_dtype(index),
                title=source.titles.get(source.names[index], ""),
            )
            for index, (labels, codes) in zip(
                self.variable_indices, factors.split_columns(), strict=True
            )
        ]

    def _convert_na_tokens(self, column_index: int, labels: ColumnLabels) -> ColumnLabels:
        """Return `labels` with NA tokens among numbers as missing, unless levels are declared."""
        if column_index not in self.declared_levels and str in map(type, labels.values):
            labels, notes = convert_na_tokens(self.source.names[column_index], labels)
            self.notes += notes
        return labels

    def _check_roles(self, columns: Sequence[InputColumn]) -> None:
        """Raise `DataError` for a column that looks like undeclared counts or weights."""
        declared_indices = {
            *self.auxiliary_indices,
            *self.declared_levels,
            *self.numeric_options.is_numeric,
            *find_column_indices(self.name_lookup, [self.options.get("target")]),
        }
        by_index = dict(zip(self.variable_indices, columns, strict=True))
        declared_indices |= {index for index, column in by_index.items() if column.is_ordered}
        variable_labels = {
            index: column.labels
            for index, column in by_index.items()
            if index not in declared_indices
        }
        self.notes += check_undeclared_roles(
            self.source,
            variable_labels,
            declared_indices=declared_indices,
            has_columns_option=self.options.get("columns") is not None,
            has_counts=self.has_counts or self.options.get("counts") is False,
            has_weights=self.weights is not None,
            should_check_weights=self.options.get("weights") is None,
        )

    def _select_variables(
        self, columns: list[InputColumn], factors: FactorMatrix
    ) -> tuple[list[InputColumn], FactorMatrix]:
        """Return the columns without identifiers and unusable columns that no option names."""
        target_indices = find_column_indices(self.name_lookup, [self.options.get("target")])
        for index, column in zip(self.variable_indices, columns, strict=True):
            is_optional = (
                self._can_exclude_columns
                and not column.is_configured
                and index not in target_indices
            )
            if self.missing == "unknown" and set(column.labels.values) == {None}:
                self.exclusion_reasons[column.name] = "it is missing in every row"
                if not is_optional:
                    raise self._build_exclusion_error(column.name)
            elif is_optional and (reason := self._find_exclusion_reason(column)):
                self.exclusion_reasons[column.name] = reason
        column_mask = [column.name not in self.exclusion_reasons for column in columns]
        if not any(column_mask):
            raise self._build_exclusion_error(columns[0].name)
        self._report_exclusions()
        columns = list(compress(columns, column_mask))
        if self.drop_missing:
            for column in columns:
                if column.declared_levels is None:
                    warn_about_na_levels(column.name, column.labels)
        codes = factors.codes if all(column_mask) else factors.codes[:, column_mask]
        return columns, FactorMatrix([column.labels for column in columns], codes)

    def _find_exclusion_reason(self, column: InputColumn) -> str | None:
        """Return why `column` should not be a variable, or None if it should."""
        if self.weights is not None and is_survey_weight_column(column.name, column.labels.values):
            return _OTHER_WEIGHT_REASON
        has_numbers = len(column.labels.values) > LOW_CARDINALITY and column.numbers is not None
        if has_numbers and (np.abs(column.histogram.values) > MAX_MAGNITUDE).any():
            return f"it holds an infinite value, or one beyond {MAX_MAGNITUDE:g}"
        return find_exclusion_reason(column)

    def _report_exclusions(self) -> None:
        """Add a note for each exclusion reason, and also warn unless the reason is routine."""
        names = list(self.exclusion_reasons)
        routine_reasons = (
            IDENTIFIER_REASON,
            FREE_TEXT_REASON,
            describe_level_limit(),
            _OTHER_WEIGHT_REASON,
        )
        for reason, indices in group_indices(self.exclusion_reasons.values()).items():
            note = (
                f"Left out {format_label_list([names[index] for index in indices], 30)}: {reason}."
            )
            self.notes.append(Note(NoteKind.DROPPED, note))
            if reason not in routine_reasons:
                warnings.warn(CatsmoothWarning(note), stacklevel=3)

    def _build_exclusion_error(self, name: Hashable) -> DataError:
        """Return the error for an excluded column that is required."""
        return DataError(
            f"Column {name!r} is not a usable variable: {self.exclusion_reasons[name]}. List the "
            "variables to use in ",
            Option("columns"),
            ".",
        )

    def _filter_rows(
        self, columns: list[InputColumn], factors: FactorMatrix, row_mask: Bools
    ) -> tuple[list[InputColumn], FactorMatrix]:
        """Return the columns and the factors, restricted to the rows in `row_mask`."""
        factors, dropped_by_column = filter_rows(factors, row_mask)
        counts, weights, table_row_counts = (
            None if values is None else values[row_mask]
            for values in (self.counts, self.weights, columns[0].table_row_counts)
        )
        columns = [
            replace(
                column,
                labels=labels,
                codes=codes,
                counts=counts,
                weights=weights,
                table_row_counts=table_row_counts,
                dropped_labels=dropped_labels if self.drop_missing else (),
            )
            for column, (labels, codes), dropped_labels in zip(
                columns, factors.split_columns(), dropped_by_column, strict=True
            )
        ]
        return columns, factors

    def _build_schema(self, variables: tuple[Variable, ...]) -> Schema:
        """Return the schema, with its structural zeros and the names of the unused columns."""
        schema = add_structural_zeros(Schema(variables), self.options.get("impossible"))
        reasons = dict.fromkeys(self.all_names, "") | self.exclusion_reasons
        excluded = {
            name: reason
            for name, reason in reasons.items()
            if name not in schema.name_lookup.index_by_label
        }
        return replace(schema, excluded=excluded) if excluded and self.source.has_names else schema


def _multiply_optional(first: Floats | None, second: Floats | None) -> Floats | None:
    """Return the elementwise product of the arguments that are not None, or None if both are."""
    if first is None:
        return second
    return first if second is None else first * second


def _scatter_rows(
    values: np.ndarray, row_mask: Bools, fill_value: float, dtype: np.dtype
) -> np.ndarray:
    """Return an array that has `values` in the rows of `row_mask`, and `fill_value` elsewhere."""
    rows = np.full((len(row_mask), values.shape[1]), fill_value, dtype)
    rows[row_mask] = values
    return rows
