"""Raising an error for a column of counts or survey weights that no option declares.

Treating such a column as a variable, or ignoring it, would change every estimate.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence

from catsmooth.data.factors import ColumnLabels
from catsmooth.data.labels import format_label_list
from catsmooth.data.notes import Note, NoteKind
from catsmooth.errors import DataError, Option
from catsmooth.io import name_patterns
from catsmooth.io.sources import Source
from catsmooth.io.type_inference.count_detection import get_column_labels, is_count_column
from catsmooth.io.type_inference.weight_detection import is_measurement_column, may_be_weights


def check_undeclared_roles(
    source: Source,
    variable_labels: Mapping[int, ColumnLabels],
    *,
    declared_indices: Collection[int | None] = (),
    has_columns_option: bool,
    has_counts: bool,
    has_weights: bool,
    should_check_weights: bool,
) -> list[str]:
    """Raise `DataError` for a column that looks like counts or weights but is not declared so.

    Returns a note on any columns that are named like weights but were accepted as measurements.

    Args:
        variable_labels: The labels of the variables that no option describes, by column index.
        declared_indices: The indices of all other columns in use.
        has_columns_option: Whether `columns=` lists the variables.
        has_counts: Whether the counts are already known, so that none are searched for.
    """
    if not source.has_names or source.is_table:
        return []
    table = source.head or source
    labels_by_name = {
        source.names[index]: labels.values for index, labels in variable_labels.items()
    }
    declared_names = {source.names[index] for index in declared_indices if index is not None}
    measurement_names: list[Hashable] = []
    for index, name in enumerate(table.names):
        is_categorical = (
            index in variable_labels and source is table and variable_labels[index].is_declared
        )
        if name in declared_names or is_categorical:
            continue
        labels: Sequence[Hashable] | None = labels_by_name.get(name)
        is_listed = has_columns_option and name in labels_by_name
        if not has_counts and is_count_column(source, index, labels, is_listed, has_weights):
            examples = format_label_list(labels or get_column_labels(table, index), 3)
            raise DataError(
                f"Column {name!r} looks like counts ({examples}). If it is, pass ",
                Option("counts", name),
                ". If each row is one observation, pass ",
                Option("counts", False),
                ".",
            )
        if not should_check_weights or is_listed or not name_patterns.is_weight_name(name):
            continue
        labels = get_column_labels(table, index) if labels is None else labels
        if not may_be_weights(name, labels):
            continue
        if name_patterns.is_survey_weight_name(name) or not is_measurement_column(table, index):
            raise DataError(
                f"Column {name!r} looks like survey weights ({format_label_list(labels, 3)}). "
                "If it is, pass ",
                Option("weights", name),
                ". If the rows are not to be weighted, pass ",
                Option("weights", False),
                ".",
            )
        measurement_names.append(name)
    note = (
        f"Taken as measurements, not as survey weights: {format_label_list(measurement_names, 20)}."
    )
    return [Note(NoteKind.OTHER, note)] if measurement_names else []
