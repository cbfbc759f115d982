"""Reading the data of a permutation test: two sets of variables on the same rows.

The data are first read as `fit` reads them. Each side is then encoded again, separately. If its
bins or types depended on how the sides are paired, the test would not hold its significance level.
"""

from collections.abc import Hashable, Mapping

import numpy as np

from catsmooth.arrays import Floats, Ints, get_spans, sum_by_index
from catsmooth.data.distinct import deduplicate_rows
from catsmooth.data.factors import Factor
from catsmooth.data.independence_data import IndependenceData, VariableSet
from catsmooth.data.labels import LabelIndex, as_list
from catsmooth.data.notes import Note, get_note_kind
from catsmooth.data.schema import Variable
from catsmooth.errors import CatsmoothError, Option, OptionError
from catsmooth.io.encoding.options import NamesOption
from catsmooth.io.encoding.training import encode_training
from catsmooth.io.hypothesis.pooling import concatenate_factors, match_sample_columns
from catsmooth.io.hypothesis.samples import HypothesisOptions, HypothesisSample
from catsmooth.io.input_types import TableInput

# The options for which a two-sample test accepts a tuple, with one value for each sample.
PER_SAMPLE_OPTIONS = ("counts", "weights", "strata", "clusters")
_SAMPLE_INDICATOR = Variable("sample", ("first", "second"))


def read_two_sample_pairing(
    first: TableInput, second: TableInput, options: HypothesisOptions
) -> tuple[IndependenceData, list[str]]:
    """Return the pooled rows paired with a sample indicator, and the notes on reading them."""
    options_by_sample = [_select_sample_options(options, index) for index in (0, 1)]
    are_both_clustered = all(entry["clusters"] is not None for entry in options_by_sample)
    samples, notes = [], []
    for name, data, sample_options in zip(
        _SAMPLE_INDICATOR.levels, (first, second), options_by_sample, strict=True
    ):
        prefix = f"{name} sample: ".capitalize()
        try:
            sample = HypothesisSample.from_data(
                data, sample_options, needs_cluster_names=are_both_clustered
            )
        except CatsmoothError as error:
            raise type(error)(prefix, *error.args) from None
        samples.append(sample)
        notes += [Note(get_note_kind(note), prefix + note) for note in sample.notes]

    first_sample, second_sample = samples
    are_one_dimensional = all(len(getattr(data, "shape", ())) == 1 for data in (first, second))
    matches = match_sample_columns(
        first_sample.observations, second_sample.observations, by_position=are_one_dimensional
    )
    columns = {
        name: concatenate_factors(
            name, first_sample.decode_column(first_index), second_sample.decode_column(second_index)
        )
        for name, first_index, second_index in matches
    }
    counts = np.concatenate([sample.groups.count for sample in samples])
    weights = np.concatenate([sample.groups.weight for sample in samples])
    sample_index = np.repeat([0, 1], [len(sample.groups.count) for sample in samples])
    data_side, type_notes = _encode_side(columns, counts, options)
    indicator_side = VariableSet([_SAMPLE_INDICATOR], sample_index[:, None])
    # Clusters with the same name in both samples are merged. The test stays valid if they differ.
    names = sorted({*first_sample.cluster_names.values(), *second_sample.cluster_names.values()})
    id_by_name = {name: cluster_id for cluster_id, name in enumerate(names, 1)}
    cluster = np.concatenate([sample.get_cluster_ids(id_by_name) for sample in samples])
    stratum = np.zeros_like(sample_index)
    pairing = IndependenceData(data_side, indicator_side, None, stratum, counts, weights, cluster)
    return pairing, [*notes, *type_notes]


def _select_sample_options(options: HypothesisOptions, sample_index: int) -> HypothesisOptions:
    """Return `options` with each per-sample pair replaced by its value for one sample."""
    sample_values = {
        keyword: value[sample_index]
        for keyword in PER_SAMPLE_OPTIONS
        if isinstance(value := options[keyword], tuple) and len(value) == 2
    }
    return {**options, **sample_values}


def read_independence_pairing(
    data: TableInput,
    a: NamesOption,
    b: NamesOption,
    given: NamesOption,
    options: HypothesisOptions,
) -> tuple[IndependenceData, list[str]]:
    """Return the columns `a` paired with the columns `b`, and the notes on reading them.

    The columns `given` define the strata of a conditional test.
    """
    if isinstance(given, Mapping):
        raise OptionError(
            Option("given"),
            " names the columns to hold fixed. To test one subgroup, pass its rows.",
        )
    a_names, b_names, given_names = as_list(a), as_list(b), as_list(given)
    names = [*a_names, *b_names, *given_names]
    if not a_names or not b_names:
        raise OptionError("Name at least one column on each side of the test.")
    if repeated_names := [name for index, name in enumerate(names) if name in names[:index]]:
        raise OptionError(f"Column {repeated_names[0]!r} is named twice. Name each column once.")
    try:
        sample = HypothesisSample.from_data(data, {**options, "columns": names})
    except CatsmoothError as error:  # This test has no option `columns` for a message to name.
        parts = ("the test's columns" if part == Option("columns") else part for part in error.args)
        raise type(error)(*parts) from None

    schema, groups = sample.observations.schema, sample.groups

    def encode_variables(indices: range) -> tuple[VariableSet, tuple[str, ...]]:
        columns = {schema.names[index]: sample.decode_column(index) for index in indices}
        return _encode_side(columns, groups.count, options)

    a_indices, b_indices, given_indices = (
        range(len(names))[span]
        for span in get_spans([len(a_names), len(b_names), len(given_names)])
    )
    a_side, a_notes = encode_variables(a_indices)
    b_side, b_notes = encode_variables(b_indices)
    stratum: Ints = np.zeros(len(groups.count), np.intp)
    given_side, covariates = None, None
    if given_indices:
        given_side, _ = encode_variables(given_indices)
        stratum, covariates = _assign_strata(sample, given_indices, options)
    pairing = IndependenceData(
        a_side,
        b_side,
        given_side,
        stratum,
        groups.count,
        groups.weight,
        sample.get_cluster_ids(),
        covariates,
    )
    return pairing, [*sample.notes, *a_notes, *b_notes]


def _encode_side(
    columns: Mapping[Hashable, Factor], counts: Floats, options: HypothesisOptions
) -> tuple[VariableSet, tuple[str, ...]]:
    """Return `columns` encoded under the type options that name them, and the encoding's notes."""
    name_lookup, side_options = LabelIndex(list(columns)), {}
    for keyword in ("levels", "ordered", "numeric", "bins"):
        value = options[keyword]
        if isinstance(value, Mapping):
            value = {
                name: entry
                for name, entry in value.items()
                if name_lookup.find_name(name) is not None
            }
        elif keyword != "levels" and value is not None and not isinstance(value, bool):
            value = [name for name in as_list(value) if name_lookup.find_name(name) is not None]
        side_options[keyword] = value
    training = encode_training(columns, counts=counts, check_roles=False, **side_options)
    return VariableSet(training.schema.variables, training.codes), training.notes


def _assign_strata(
    sample: HypothesisSample, given_indices: range, options: HypothesisOptions
) -> tuple[Ints, Floats | None]:
    """Return each row's stratum, and the covariates of the conditioning variables.

    Rows in a stratum have equal levels of the categorical variables. A numeric confounder would
    still vary within its bins, so the `d` numeric variables are instead cut on a grid of their
    mid-ranks, with `n^(2 / (2 + d))` intervals on each axis for `n` observations. Integers may be
    codes, so they must be equal unless `numeric=` or `bins=` names their column.
    """
    schema, counts, numeric = sample.observations.schema, sample.groups.count, options["numeric"]
    if isinstance(numeric, Mapping):
        numeric = [name for name, is_numeric in numeric.items() if is_numeric]
    numeric_names = [*as_list(numeric), *(options["bins"] or ())]
    declared_numeric_indices = set(map(schema.name_lookup.find_name, numeric_names))
    keys, covariates = [], []
    for index in given_indices:
        if (bins := schema.variables[index].bins) is None:
            keys.append(sample.get_codes(index))
            continue
        numbers = sample.get_numbers(index)
        missing_mask = np.isnan(numbers)
        rank = np.unique(numbers, return_inverse=True)[1]
        if bins.is_integer and numeric is not True and index not in declared_numeric_indices:
            keys.append(rank)
            continue
        rank_counts = sum_by_index(rank, counts * ~missing_mask)
        keys.append(missing_mask.astype(np.intp))
        mid_ranks = (rank_counts.cumsum() - rank_counts / 2)[rank] / rank_counts.sum()
        covariates.append(np.where(missing_mask, 0.5, mid_ranks))
    # At this rate, the bias from confounding within cells vanishes faster than the standard error.
    intervals_per_axis = counts.sum() ** (2 / (2 + len(covariates)))
    keys += [(ranks * intervals_per_axis).astype(np.intp) for ranks in covariates]
    _, stratum = deduplicate_rows(np.column_stack(keys), [int(key.max()) + 1 for key in keys])
    return stratum, np.column_stack(covariates) if covariates else None
