"""Reading select-all-that-apply questions as one indicator variable for each response option."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np

from catsmooth.arrays import Bools
from catsmooth.data.factors import ColumnLabels, Factor
from catsmooth.data.labels import (
    LabelIndex,
    as_list,
    format_label_list,
    strip_zero_fraction,
    to_number,
)
from catsmooth.data.observations import Observations
from catsmooth.data.schema import ResponseOption, Schema
from catsmooth.errors import DataError, LimitError, Option, OptionError
from catsmooth.io.encoding.options import InputOptions, get_auxiliary_columns
from catsmooth.io.encoding.training import read_observations
from catsmooth.io.input_types import ColumnKey, TableInput
from catsmooth.io.inputs import open_counted_rows, open_rows
from catsmooth.io.sources import Source, is_scalar

# `{column: separator}` for a column of delimited answers, or `{question: [indicator columns]}`.
MultipleResponseOption = Mapping[ColumnKey, str | Sequence[Hashable]] | None
type _Questions = Mapping[Hashable, str | Sequence[Hashable]]

MAX_OPTIONS = 500
_KEYWORD = Option("multiple_response")
_SELECTED_TOKENS = {"1", "true", "yes", "y", "selected", "checked", "mentioned", "marked", "x"}
_UNSELECTED_TOKENS = {"0", "false", "no", "n", "unchecked", "unselected"} | {
    f"not {token}" for token in ("selected", "checked", "mentioned", "marked")
}


class _ResponseIndicator(NamedTuple):
    """One response option of a question. The masks have an entry for each row of the source."""

    name: Hashable
    option: ResponseOption
    selected_mask: Bools
    missing_mask: Bools

    def to_factor(self) -> Factor:
        """Return a column with the levels False and True, and None if any row is missing."""
        levels = (False, True, None) if self.missing_mask.any() else (False, True)
        codes = np.where(self.missing_mask, 2, self.selected_mask).astype(np.uint8)
        return Factor(ColumnLabels(levels, is_declared=True), codes)


def read_response_observations(
    data: TableInput, multiple_response: MultipleResponseOption, **options: Unpack[InputOptions]
) -> Observations:
    """Return the observations in `data`, with each multiple-response question as indicators.

    The other options are those of `read_observations`. Numeric variables keep their unbinned
    values.
    """
    if multiple_response is None or multiple_response == {}:
        return read_observations(data, keep_numbers=True, **options)
    questions = _validate_questions(multiple_response)
    source = _open_source(data, questions, options)
    name_lookup = LabelIndex(source.names)
    # A question's indicators replace its first column, and its other columns are removed.
    replacements: dict[int, list[_ResponseIndicator]] = {}
    indicators_by_question = {}
    for question, layout in questions.items():
        indices = [
            name_lookup.get_column_index(name, _KEYWORD)
            for name in _get_column_names(question, layout)
        ]
        if len(set(indices) - replacements.keys()) < len(indices):
            raise OptionError(_KEYWORD, f" names a column of {question!r} twice. Name it once.")
        if isinstance(layout, str):
            indicators = _read_delimited_column(source, indices[0], layout)
        elif name_lookup.find_name(question) is not None:
            raise OptionError(
                _KEYWORD,
                f" names the question {question!r}, which is also a column. Choose another name.",
            )
        else:
            indicators = _read_indicator_columns(source, question, indices)
        replacements |= {index: [] for index in indices}
        replacements[min(indices)] = indicators_by_question[question] = indicators
    names_by_question = {
        question: [indicator.name for indicator in indicators]
        for question, indicators in indicators_by_question.items()
    }
    if (columns := options.get("columns")) is not None:
        options["columns"] = _expand_column_names(as_list(columns), names_by_question)
    observations = read_observations(
        _replace_columns(source, replacements), keep_numbers=True, **options
    )
    option_by_name = {
        indicator.name: indicator.option
        for indicators in replacements.values()
        for indicator in indicators
    }
    schema = _annotate_schema(observations.schema, option_by_name, names_by_question)
    return replace(observations, schema=schema)


def _validate_questions(option: object) -> _Questions:
    """Return `option` if each of its values is a nonempty separator or list of columns."""
    if not isinstance(option, Mapping) or not all(
        isinstance(layout, str | list | tuple) and len(layout) for layout in option.values()
    ):
        raise OptionError(
            _KEYWORD,
            f" takes {{column: separator}} or {{question: [columns]}}, not {option!r:.80}.",
        )
    return option


def _get_column_names(question: Hashable, layout: str | Sequence[Hashable]) -> Sequence[Hashable]:
    """Return the input columns of a question, whose `layout` is a separator or those columns."""
    return [question] if isinstance(layout, str) else layout


def _expand_column_names(
    columns: Sequence[Hashable], names_by_question: Mapping[Hashable, Sequence[Hashable]]
) -> list[Hashable]:
    """Return `columns` with each question replaced by its indicators, and all others appended."""
    names = [name for column in columns for name in names_by_question.get(column, [column])]
    indicator_names = [name for group in names_by_question.values() for name in group]
    return list(dict.fromkeys(names + indicator_names))


def _annotate_schema(
    schema: Schema,
    option_by_name: Mapping[Hashable, ResponseOption],
    names_by_question: Mapping[Hashable, Sequence[Hashable]],
) -> Schema:
    """Return `schema` with each indicator's response option, and each question as excluded."""
    variables = tuple(
        replace(variable, response_option=option_by_name.get(variable.name))
        for variable in schema.variables
    )
    reasons = {
        question: "it is a multiple-response question, whose variables are "
        + format_label_list(names, 4)
        for question, names in names_by_question.items()
    }
    return replace(schema, variables=variables, excluded={**schema.excluded, **reasons})


def _open_source(data: TableInput, questions: _Questions, options: InputOptions) -> Source:
    """Return a source that has the questions' columns, in addition to those in `options`."""
    auxiliary_columns, columns = get_auxiliary_columns(options), options.get("columns")
    if not all(map(is_scalar, auxiliary_columns)):
        return open_rows(data)
    if columns is not None:
        columns = [name for name in as_list(columns) if name not in questions]
        for question, layout in questions.items():
            columns += _get_column_names(question, layout)
    return open_counted_rows(data, columns, auxiliary_columns, options.get("exclude"))


def _to_text(value: Hashable) -> str:
    return "" if value is None else strip_zero_fraction(str(value).strip())


def _read_delimited_column(
    source: Source, column_index: int, separator: str
) -> list[_ResponseIndicator]:
    """Return an indicator for each option in a column of delimited answers.

    An empty value is missing. Numeric options come first, in numeric order.
    """
    question = source.names[column_index]
    labels, codes = source.factorize_columns([column_index]).split_columns()[0]
    selections = [
        {token.strip() for token in _to_text(value).split(separator)} - {""}
        for value in labels.values
    ]
    options = sorted(
        set().union(*selections),
        key=lambda text: (to_number(text) is None, to_number(text) or 0, text),
    )
    if not 0 < len(options) <= MAX_OPTIONS:
        error_type = LimitError if options else DataError
        raise error_type(
            f"Split at {separator!r}, column {question!r} has {len(options):,} options. ",
            _KEYWORD,
            f" needs from 1 to {MAX_OPTIONS}. Check the separator, and leave out free text.",
        )
    missing_mask = np.array([not selection for selection in selections])[codes]
    title = source.titles.get(question, "")
    return [
        _ResponseIndicator(
            f"{question}: {option}",
            ResponseOption(question, option, title),
            np.array([option in selection for selection in selections])[codes],
            missing_mask,
        )
        for option in options
    ]


def _read_indicator_columns(
    source: Source, question: Hashable, column_indices: list[int]
) -> list[_ResponseIndicator]:
    """Return an indicator for each of a question's columns.

    If any column has an explicit "not selected" value, a blank is missing. Otherwise a blank means
    not selected, unless all of the row's columns are blank.
    """
    names = [source.names[index] for index in column_indices]
    selected_masks, blank_masks, option_labels = [], [], []
    has_unselected_token = False
    for name, (labels, codes) in zip(
        names, source.factorize_columns(column_indices).split_columns(), strict=True
    ):
        texts = list(map(_to_text, labels.values))
        observed_texts = {texts[code] for code in np.unique(codes)} - {""}
        selected_texts = {
            text for text in observed_texts if text.casefold() not in _UNSELECTED_TOKENS
        }
        # Some survey programs mark a selection with the option's label or number.
        custom_texts = sorted(
            text for text in selected_texts if text.casefold() not in _SELECTED_TOKENS
        )
        if custom_texts and len(observed_texts) > 1:
            raise DataError(
                f"Column {name!r} of the multiple-response question {question!r} holds "
                f"{format_label_list(sorted(observed_texts), 5)}. An indicator holds 1 and 0, yes "
                "and no, or one label and blanks. Recode it."
            )
        has_unselected_token |= selected_texts != observed_texts
        selected_masks.append(np.array([text in selected_texts for text in texts])[codes])
        blank_masks.append(np.array([not text for text in texts])[codes])
        has_custom_label = custom_texts and to_number(custom_texts[0]) is None
        default_label = custom_texts[0] if has_custom_label else str(name)
        option_labels.append(source.titles.get(name) or default_label)
    if len(set(option_labels)) < len(option_labels):
        option_labels = list(map(str, names))
    missing_masks = (
        blank_masks if has_unselected_token else [np.all(blank_masks, axis=0)] * len(names)
    )
    options = (ResponseOption(question, label) for label in option_labels)
    return list(map(_ResponseIndicator, names, options, selected_masks, missing_masks, strict=True))


def _replace_columns(
    source: Source, replacements: Mapping[int, list[_ResponseIndicator]]
) -> Source:
    """Return `source` with the column at each index of `replacements` replaced by indicators."""
    names: list[Hashable] = []
    old_indices: list[int] = []
    factors: dict[int, Factor] = {}  # The indicators, by their new column index.
    for index, name in enumerate(source.names):
        for indicator in replacements.get(index, ()):
            factors[len(names)] = indicator.to_factor()
            names.append(indicator.name)
            old_indices.append(index)
        if index not in replacements:
            names.append(name)
            old_indices.append(index)
    old_kinds = source.column_types or [None] * len(source.names)
    kinds = [
        "indicator" if index in factors else old_kinds[old_index]
        for index, old_index in enumerate(old_indices)
    ]
    return replace(
        source,
        names=names,
        column_types=kinds,
        get_column=lambda index: (
            factors[index] if index in factors else source.get_column(old_indices[index])
        ),
        factorize_block=lambda indices: (
            None
            if indices[0] in factors
            else source.factorize_block([old_indices[i] for i in indices])
        ),
        get_dtype=lambda index: "" if index in factors else source.get_dtype(old_indices[index]),
        get_numbers=lambda index: (
            None if index in factors else source.get_numbers(old_indices[index])
        ),
    )
