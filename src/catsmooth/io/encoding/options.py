"""The options that control how data are read, and their resolution to column indices."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, TypedDict

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.data.dates import DateFormat
from catsmooth.data.labels import LabelIndex, as_list, format_label_list, to_python_scalar
from catsmooth.data.limits import check_level_count
from catsmooth.errors import DataError, Option, OptionError, validate_integer
from catsmooth.io.encoding.levels import validate_declared_levels
from catsmooth.io.input_types import ColumnInput, ColumnKey
from catsmooth.io.parsing.number_labels import MAX_MAGNITUDE, BinsOption, NumericOption
from catsmooth.io.sources import is_scalar
from catsmooth.io.survey_design.options import ColumnOption, ReplicatesOption, SurveyDesignOptions

MissingOption = Literal["level", "drop", "unknown"]
NamesOption = Hashable | Iterable[Hashable] | None
LevelsOption = Mapping[ColumnKey, Iterable[Hashable]] | Iterable[Hashable] | None
ImpossibleOption = Mapping[ColumnKey, Hashable] | Iterable[Mapping[ColumnKey, Hashable]] | None

_MAX_BIN_COUNT = 10_000


class InputOptions(TypedDict, total=False):
    """The input options of `fit`, and two internal ones.

    Attributes:
        target: The prediction target, as a column name or an array. It is never excluded.
        check_roles: Whether to detect counts, weights, totals and identifiers that no option names.
    """

    columns: NamesOption
    exclude: NamesOption
    counts: ColumnOption
    weights: ColumnOption
    strata: ColumnOption
    clusters: ColumnOption
    replicates: ReplicatesOption
    fpc: ColumnOption
    levels: LevelsOption
    ordered: NamesOption
    numeric: NumericOption
    bins: BinsOption
    impossible: ImpossibleOption
    missing: MissingOption
    target: ColumnOption
    check_roles: bool


@dataclass(frozen=True)
class NumericColumnOptions:
    """The `numeric=` and `bins=` options, keyed by column index.

    Attributes:
        is_numeric: Whether each column that the options name is numeric.
        is_automatic: Whether the types of the other columns are inferred. If not, their integers
            are labels.
        requested_bins: The bin edges or the number of bins of each column in `bins=`.
    """

    is_numeric: dict[int, bool]
    is_automatic: bool
    requested_bins: dict[int, Floats | int]

    @classmethod
    def from_options(
        cls, name_lookup: LabelIndex, numeric: NumericOption, bins: BinsOption
    ) -> NumericColumnOptions:
        """Return the validated options. `name_lookup` looks up the column names."""
        if bins is not None and not isinstance(bins, Mapping):
            raise OptionError(Option("bins"), " must be {column: edges}.")
        if numeric is True:
            numeric = name_lookup.labels
        is_automatic = numeric is None or isinstance(numeric, Mapping)
        if not isinstance(numeric, Mapping):
            numeric = dict.fromkeys([] if numeric is False else as_list(numeric), True)
        is_numeric = {
            name_lookup.get_column_index(name, Option("numeric")): bool(value)
            for name, value in numeric.items()
        }
        requested_bins = {
            name_lookup.get_column_index(name, Option("bins")): _validate_bins(name, value)
            for name, value in (bins or {}).items()
        }
        return cls(is_numeric | dict.fromkeys(requested_bins, True), is_automatic, requested_bins)


def _validate_bins(column_name: Hashable, bins: int | Iterable[object]) -> Floats | int:
    """Return one entry of `bins=` as a bin count or as ascending edges, with dates as days."""
    if isinstance(bins, Integral):
        return validate_integer(f"The number of bins of {column_name!r}", bins, 1, _MAX_BIN_COUNT)
    with suppress(TypeError, ValueError):
        days = [DateFormat().to_days(to_python_scalar(edge)) for edge in as_list(bins)]
        edges = np.array(as_list(bins) if None in days else days, np.float64)
        magnitudes = np.abs(edges[np.isfinite(edges)])
        if edges.ndim == 1 and len(magnitudes) and (edges[1:] > edges[:-1]).all():
            check_level_count(column_name, len(edges))
            if magnitudes.max() <= MAX_MAGNITUDE:
                return edges
    raise OptionError(
        Option("bins"),
        f" for column {column_name!r} is {bins!r:.80}. Give edges in rising order, or a number of "
        "bins.",
    )


def read_design_options(options: InputOptions) -> SurveyDesignOptions:
    """Return the validated survey design options among `options`."""
    return SurveyDesignOptions.from_options(
        options.get("strata"),
        options.get("clusters"),
        options.get("replicates"),
        options.get("fpc"),
    )


def get_auxiliary_columns(options: InputOptions) -> list[ColumnInput]:
    """Return the counts, weights and survey design columns, each as a name or as its values."""
    return _get_weight_columns(options) + read_design_options(options).columns


def find_column_indices(name_lookup: LabelIndex, columns: Iterable[object]) -> set[int | None]:
    """Return the indices of the `columns` that are given by name. An unknown name gives None."""
    return {name_lookup.find_name(name) for name in columns if name is not None and is_scalar(name)}


def select_variable_indices(name_lookup: LabelIndex, options: InputOptions) -> list[int]:
    """Return the column indices of the variables, as `columns=` and `exclude=` select them.

    By default, all columns other than the counts, the weights and the design are variables.
    """
    if (columns := options.get("columns")) is None:
        auxiliary_indices = find_column_indices(name_lookup, get_auxiliary_columns(options))
        indices = [
            index for index in range(len(name_lookup.labels)) if index not in auxiliary_indices
        ]
    else:  # A stratum or cluster column may also be a variable, but counts and weights may not.
        indices = [
            name_lookup.get_column_index(name, Option("columns")) for name in as_list(columns)
        ]
        weight_indices = find_column_indices(name_lookup, _get_weight_columns(options))
        if len(set(indices) - weight_indices) < len(indices):
            raise OptionError(
                Option("columns"),
                f" is {format_label_list(as_list(columns))}. Name each variable once, and leave "
                "out the counts and weights.",
            )
    excluded_indices = set(map(name_lookup.find_name, as_list(options.get("exclude"))))
    if not (indices := [index for index in indices if index not in excluded_indices]):
        raise DataError("The data has no variables. Give at least one column of labels.")
    return indices


def find_structural_zero_columns(
    name_lookup: LabelIndex, impossible: ImpossibleOption
) -> set[int | None]:
    """Return the indices of the columns that `impossible` names."""
    cells = [impossible] if isinstance(impossible, Mapping) else impossible or ()
    return {
        name_lookup.find_name(name) for cell in cells if isinstance(cell, Mapping) for name in cell
    }


def read_declared_levels(
    name_lookup: LabelIndex, levels: LevelsOption, variable_indices: Sequence[int]
) -> dict[int, tuple[Hashable, ...]]:
    """Return the `levels=` option by column index. One list applies to all `variable_indices`."""
    if levels is None:
        return {}
    if not isinstance(levels, Mapping):
        first_name = name_lookup.labels[variable_indices[0]]
        return dict.fromkeys(variable_indices, validate_declared_levels(first_name, levels))
    return {
        name_lookup.get_column_index(name, Option("levels")): validate_declared_levels(name, values)
        for name, values in levels.items()
    }


def _get_weight_columns(options: InputOptions) -> list[ColumnInput]:
    """Return those of `counts=` and `weights=` that give a column, as a name or as values."""
    columns = options.get("counts"), options.get("weights")
    return [column for column in columns if column is not None and column is not False]
