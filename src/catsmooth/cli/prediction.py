"""Input, output and summaries that the `classify` and `regress` commands have in common."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np
from cyclopts import Parameter, validators

from catsmooth.api.summary import describe_data
from catsmooth.cli.output import print_message
from catsmooth.cli.variable_options import VariableOptions
from catsmooth.data.limits import allow_predictor_levels
from catsmooth.data.observations import Observations
from catsmooth.data.schema import Schema
from catsmooth.errors import DataError, OptionError
from catsmooth.io.batches import Batch
from catsmooth.io.encoding.queries import Query
from catsmooth.io.encoding.training import read_observations
from catsmooth.io.readers.datafile import DataFile
from catsmooth.io.readers.reading import read_batches
from catsmooth.text import align_columns, format_label
lazy from catsmooth.predict.predictor import Predictor

FoldCount = Annotated[
    int,
    Parameter(
        help="The number of cross-validation folds for the summary; 0 skips them.",
        validator=validators.Number(gte=0),
    ),
]
_MAX_LISTED_ITEMS = 12


def read_labeled_rows(
    file: DataFile, target: str, variable_options: VariableOptions, *, is_numeric: bool
) -> Observations:
    """Return the rows whose target is not missing, with the target as the last variable."""
    options = variable_options.to_keywords()
    if options.pop("impossible"):
        raise OptionError("Prediction does not support structural zeros. Remove --impossible.")
    if options["columns"] and target not in options["columns"]:
        options["columns"].append(target)
    options["numeric"][target] = is_numeric
    if not is_numeric and target in options["bins"]:
        raise OptionError(
            f"--bin cannot discretize the target {target!r}. Use `catsmooth regress`."
        )
    with allow_predictor_levels():
        observations = read_observations(file, keep_numbers=True, target=target, **options)
    target_index = observations.schema.get_variable_index(target)
    variable_count = len(observations.schema.variables)
    feature_indices = [index for index in range(variable_count) if index != target_index]
    observations = observations.select_variables([*feature_indices, target_index])
    *features, target_variable = observations.schema.variables
    if not target_variable.has_missing:
        return observations
    labeled_mask = observations.codes[:, -1] < len(target_variable.levels) - 1
    if not labeled_mask.any():
        raise DataError(f"The target {target!r} is empty in every row. Check --target.")
    unlabeled_count = observations.counts[~labeled_mask].sum()
    note = f"Rows left out because {target!r} is missing: {unlabeled_count:,.0f}."
    return replace(
        observations.select_domain(labeled_mask),
        schema=Schema((*features, replace(target_variable, levels=target_variable.levels[:-1]))),
        notes=(*observations.notes, note),
    )


def resolve_fold_count(fold_count: int, observations: Observations) -> int:
    """Return `fold_count`, or 0 to skip cross-validation if a fold would have under two rows."""
    if fold_count == 1:
        raise OptionError("--folds is 1. Give 2 or more, or 0 to skip cross-validation.")
    return fold_count if observations.sample_size >= 2 * fold_count else 0


def predict_batches(
    predictor: Predictor, file: DataFile, append_predictions: Callable[[Batch, Query], Batch]
) -> Iterator[Batch]:
    """Yield the batches of `file` with predictions appended.

    After the last batch, print how many values of each feature were absent or unseen in training.
    """
    names = predictor.data.schema.names
    ignored_counts = np.zeros(len(names), np.int64)
    for batch in read_batches(file):
        query = predictor.encode_rows(batch.to_source())
        ignored_counts += np.bincount(batch.row_indices) @ (query.codes < 0)
        yield append_predictions(batch, query)
    if ignored_counts.any():
        counts = [
            f"{format_label(names[index])} ({ignored_counts[index]:,})"
            for index in np.flatnonzero(ignored_counts)
        ]
        print_message(
            f"Values ignored, as absent or never seen in training: {format_list(counts)}."
        )


def format_predictor_summary(
    predictor: Predictor, target_row: list[str], score_rows: list[list[str]]
) -> str:
    """Return the summary of a predictor. Each row is a `[heading, text]` pair."""
    observations = predictor.data.rows
    schema = predictor.data.schema
    features_by_relevance = np.argsort(-predictor.method.kernel_decay, kind="stable")
    bandwidths = [
        f"{format_label(schema.names[index])} {predictor.method.bandwidth[index]:.3g}"
        for index in features_by_relevance
    ]
    rows = [["Data", describe_data(observations)], target_row]
    if numeric_names := [format_label(schema.names[index]) for index in schema.numeric_indices]:
        rows.append(["Numeric", format_list(numeric_names)])
    rows.append(["Bandwidths", format_list(bandwidths)])
    rows.append(
        [
            "Irrelevant",
            format_list(list(map(format_label, predictor.irrelevant_features))) or "none",
        ]
    )
    return "\n".join(
        [*align_columns(rows + score_rows, left=2), *map(format_label, observations.notes)]
    )


def format_list(items: list[str]) -> str:
    """Return the first few items separated by commas, followed by the count of the others."""
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(items[:_MAX_LISTED_ITEMS]) + suffix
