"""Reading one sample of a hypothesis test, and recovering its columns' unencoded values."""

import re
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.data.factors import ColumnLabels, Factor, factorize_array
from catsmooth.data.labels import sort_by_value
from catsmooth.data.limits import MAX_EXACT_INTEGER
from catsmooth.data.notes import NoteKind, get_note_kind
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations
from catsmooth.errors import CatsmoothError, DataError, check_choice
from catsmooth.io.encoding.training import encode_training, read_observations
from catsmooth.io.hypothesis.pooling import ClusterName, read_cluster_names
from catsmooth.io.in_memory.columns import CATEGORICAL_TYPES, detect_library
from catsmooth.io.input_types import TableInput
from catsmooth.io.parsing.number_labels import parse_simple_numbers
from catsmooth.io.readers.datafile import to_data_file
from catsmooth.io.readers.settings import MAX_DISTINCT_ROWS

# A test's input options, by keyword. The values have the types in `InputOptions`, except that a
# two-sample test accepts a pair of values for some options.
type HypothesisOptions = Mapping[str, Any]

_ZERO_PADDED = re.compile(r"0\d")


class HypothesisSample(NamedTuple):
    """One sample, read as `fit` would read it.

    Attributes:
        groups: The observations, grouped by distinct row, weight and cluster. The methods return
            one value for each group.
        is_file: Whether the sample was read from a file, in which all labels are text.
        cluster_names: The name of each cluster, by index, if the names were requested.
    """

    observations: Observations
    groups: ObservationGroups
    is_file: bool
    cluster_names: dict[int, ClusterName]

    @classmethod
    def from_data(
        cls, data: TableInput, options: HypothesisOptions, *, needs_cluster_names: bool = False
    ) -> HypothesisSample:
        """Return the sample in `data`, with its numbers unrounded."""
        check_choice("missing", options["missing"], ("level", "drop"))
        data = to_data_file(data) or data  # A `DataFile` retains standard input for a second read.
        try:
            observations = read_observations(data, keep_numbers=True, **options)
        except CatsmoothError:
            if options["missing"] == "drop":  # An empty column drops every row, so report it.
                _check_no_empty_column(read_observations(data, **{**options, "missing": "level"}))
            raise
        _check_no_empty_column(observations)
        is_file = to_data_file(data) is not None
        # Aggregating a large source may round its numbers, and a test would detect the rounding.
        is_aggregated = is_file or detect_library(data) == "dask"
        may_be_rounded = (
            is_aggregated
            and observations.schema.numeric_indices
            and observations.sample_size > MAX_DISTINCT_ROWS
        )
        cluster_names = {}
        if may_be_rounded or needs_cluster_names:
            training = encode_training(data, **options)
            observations = training.to_observations(keep_numbers=True)
            if needs_cluster_names:
                strata, clusters = options["strata"], options["clusters"]
                cluster_names = read_cluster_names(data, training, strata, clusters)
        return cls(
            observations, ObservationGroups.from_observations(observations), is_file, cluster_names
        )

    @property
    def notes(self) -> list[str]:
        """The notes on reading, without those on column types, which are inferred again."""
        return [
            note for note in self.observations.notes if get_note_kind(note) is not NoteKind.TYPE
        ]

    def get_cluster_ids(self, id_by_name: Mapping[ClusterName, int] | None = None) -> Ints:
        """Return each group's cluster id from 1, or 0 if the sample has no clusters.

        Args:
            id_by_name: The ids of the cluster names, if both samples must use the same ids.
        """
        cluster = self.groups.cluster
        if cluster is None:
            return np.zeros(len(self.groups.row), np.intp)
        if not id_by_name:
            return cluster + 1
        ids = np.zeros(max(self.cluster_names) + 1, np.intp)
        ids[list(self.cluster_names)] = [id_by_name[name] for name in self.cluster_names.values()]
        return ids[cluster]

    def get_codes(self, variable_index: int) -> Ints:
        """Return each group's level code of one variable."""
        return self.observations.codes[self.groups.row, variable_index]

    def get_numbers(self, variable_index: int) -> Floats:
        """Return each group's unbinned value of a numeric variable."""
        assert self.observations.numbers is not None
        numeric_index = self.observations.schema.numeric_indices.index(variable_index)
        return self.observations.numbers[self.groups.row, numeric_index]

    def decode_column(self, variable_index: int) -> Factor:
        """Return each group's value of one variable, as it was before encoding."""
        variable = self.observations.schema.variables[variable_index]
        if variable.bins is not None:
            labels, codes = factorize_array(self.get_numbers(variable_index))
            if (date_format := variable.date_format) is not None:
                to_date = date_format._replace(is_text=False).to_label
                dates = (
                    to_date(days) if isinstance(days, int | float) else None
                    for days in labels.values
                )
                labels = ColumnLabels(tuple(dates))
            return Factor(labels, codes)
        levels = _convert_numeric_text(variable.levels) if self.is_file else variable.levels
        is_declared = variable.dtype in CATEGORICAL_TYPES or (
            variable.is_ordered
            and not variable.is_temporal
            and sort_by_value(filter(None, levels)) is None
        )
        labels = ColumnLabels(levels, is_declared, is_declared and variable.is_ordered)
        return Factor(labels, self.get_codes(variable_index))


def _convert_numeric_text(levels: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    """Return a file's `levels` as numbers, so that they match a sample in which they are numeric.

    Codes whose text matters, such as "01", or "1.10" beside "1.1", are returned unchanged.
    """
    values = parse_simple_numbers(levels)
    if values is None or len(np.unique(values)) < len(values):
        return levels
    is_inexact = (np.abs(values) >= MAX_EXACT_INTEGER).any()
    if is_inexact or any(_ZERO_PADDED.match(str(level)) for level in levels):
        return levels
    number_type = float if (values % 1 > 0).any() else int
    return tuple(None if np.isnan(value) else number_type(value) for value in values)


def _check_no_empty_column(observations: Observations) -> None:
    """Raise `DataError` if a variable is missing in every row."""
    for variable, codes in zip(observations.schema.variables, observations.codes.T, strict=True):
        if variable.has_missing and codes.min() == len(variable.levels) - 1:
            raise DataError(
                f"Column {variable.name!r} is missing in every row. Leave it out of the test."
            )
