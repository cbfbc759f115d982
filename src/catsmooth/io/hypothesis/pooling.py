"""Pooling the two samples of a test by matching their columns, labels and clusters."""

from collections.abc import Hashable, Sequence

import numpy as np

from catsmooth.data.factors import Factor
from catsmooth.data.labels import LabelIndex, format_label_list, strip_zero_fraction
from catsmooth.data.observations import Observations
from catsmooth.errors import DataError, Option
from catsmooth.io.encoding.training import EncodedTrainingData
from catsmooth.io.in_memory.columns import factorize_column
from catsmooth.io.input_types import ColumnInput, TableInput
from catsmooth.io.inputs import open_rows
from catsmooth.io.parsing.number_labels import parse_if_all_numeric
from catsmooth.io.sources import is_scalar

# The label of a cluster's stratum, if there are strata, followed by the label of the cluster.
type ClusterName = tuple[str, ...]


def match_sample_columns(
    first: Observations, second: Observations, *, by_position: bool
) -> list[tuple[Hashable, int, int]]:
    """Return `(name, index in first, index in second)` for each variable.

    Variables match by name. They match by position if `by_position` is set, or if a sample is an
    array and has as many columns as the other, under different names.
    """
    first_names, second_names = first.schema.names, second.schema.names
    is_first_array = first.container in ("numpy", "sparse")
    has_array = is_first_array or second.container in ("numpy", "sparse")
    is_renamed = len(first_names) == len(second_names) and set(first_names) != set(second_names)
    if by_position or (has_array and is_renamed):
        names = second_names if is_first_array else first_names
        return [(name, index, index) for index, name in enumerate(names)]
    matches = [second.schema.name_lookup.find_name(name) for name in first_names]
    unmatched_second_indices = sorted(set(range(len(second_names))) - set(matches))
    unmatched_names = {
        "first": [name for name, match in zip(first_names, matches, strict=True) if match is None],
        "second": [second_names[index] for index in unmatched_second_indices],
    }
    if any(unmatched_names.values()):
        differences = "; ".join(
            f"only the {sample} has {format_label_list(names)}"
            for sample, names in unmatched_names.items()
            if names
        )
        raise DataError(
            f"The samples' columns do not match: {differences}. Rename them, or list those to "
            "compare in ",
            Option("columns"),
            ".",
        )
    return [
        (first_names[index], index, match)
        for index, match in enumerate(matches)
        if match is not None
    ]


def concatenate_factors(column_name: Hashable, first: Factor, second: Factor) -> Factor:
    """Return the rows of `first` followed by those of `second`, with one set of labels.

    Equivalent labels, such as "1" and 1, are merged. The labels of `first` come first, unless
    `second` is ordered.
    """
    primary, secondary = (second, first) if second.labels.is_ordered else (first, second)
    primary_labels, secondary_labels = primary.labels.values, secondary.labels.values
    if all(type(label) is float or label is None for label in (*primary_labels, *secondary_labels)):
        matches = list(map(LabelIndex(primary_labels).index_by_label.get, secondary_labels))
    else:
        matches = LabelIndex(primary_labels).find_labels(secondary_labels)
    new_labels = [
        label for label, match in zip(secondary_labels, matches, strict=True) if match is None
    ]
    new_label_count = sum(label is not None for label in new_labels)
    if new_label_count == sum(label is not None for label in secondary_labels):
        _check_same_coding(column_name, first.labels.values, second.labels.values)
    new_codes = iter(range(len(primary_labels), len(primary_labels) + len(new_labels)))
    mapping = np.array([next(new_codes) if match is None else match for match in matches])
    codes = [primary.codes, mapping[secondary.codes]]
    labels = primary.labels._replace(values=(*primary_labels, *new_labels))
    return Factor(labels, np.concatenate(codes if primary is first else codes[::-1]))


def _check_same_coding(
    column_name: Hashable, first: Sequence[Hashable], second: Sequence[Hashable]
) -> None:
    """Raise `DataError` if one sample's labels are numbers and the other's are text."""
    if (parse_if_all_numeric(first) is None) != (parse_if_all_numeric(second) is None):
        raise DataError(
            f"Column {column_name!r} is coded differently in the samples: the first has "
            f"{format_label_list(first, 3)}, and the second has {format_label_list(second, 3)}. "
            "Recode one of them."
        )


def read_cluster_names(
    data: TableInput, training: EncodedTrainingData, strata: ColumnInput, clusters: ColumnInput
) -> dict[int, ClusterName]:
    """Return the name in `data` of each cluster of `training.design`, by cluster index."""
    assert training.design is not None and training.design.cluster is not None
    included_rows = np.flatnonzero(training.codes[:, 0] >= 0)
    cluster_indices, first_indices = np.unique(
        training.design.cluster[included_rows], return_index=True
    )
    columns = [column for column in (strata, clusters) if column is not None]
    if names := list(filter(is_scalar, columns)):
        source = open_rows(data, names)
        name_lookup = LabelIndex(source.names)
        columns = [
            source.get_column(name_lookup.get_column_index(column)) if is_scalar(column) else column
            for column in columns
        ]
    first_rows = included_rows[first_indices]
    texts_by_column = [
        [strip_zero_fraction(str(labels.values[code])) for code in codes[first_rows]]
        for labels, codes in (factorize_column("clusters", column) for column in columns)
    ]
    return dict(zip(cluster_indices.tolist(), zip(*texts_by_column, strict=True), strict=True))
