"""Serializing `Observations` for a model file, and deserializing them with full validation."""

import math

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.data.design import SurveyDesign
from catsmooth.data.factors import get_code_dtype
from catsmooth.data.notes import Note, NoteKind, get_note_kind
from catsmooth.data.observations import (
    GroupMoments,
    Observations,
    SurveyWeights,
    check_no_structural_zeros,
)
from catsmooth.data.schema import Schema
from catsmooth.io.model_files.archive import (
    StateDict,
    check_invariant,
    get_validated_array,
    is_positive_array,
)
from catsmooth.io.model_files.schema import deserialize_schema, serialize_variable

_CONTAINERS = ("numpy", "sparse", "pandas", "polars", "pyarrow", "dict")


def serialize_observations(observations: Observations) -> StateDict:
    """Return the state of `observations`, including their schema."""
    schema, weights = observations.schema, observations.weights
    return {
        "variables": list(map(serialize_variable, schema.variables)),
        "impossible": [list(map(list, pattern)) for pattern in schema.structural_zeros],
        "codes": observations.codes,
        "counts": observations.counts,
        "weights": weights
        and {"row": weights.row, "weight": weights.weight, "count": weights.count},
        "container": observations.container,
        "excluded": list(map(list, schema.excluded.items())),
        "notes": list(map(str, observations.notes)),
        "note_kinds": [get_note_kind(note).value for note in observations.notes],
        "numbers": observations.numbers,
        "design": observations.design and vars(observations.design),
        "unknown": observations.is_missing_at_random,
        "summary": observations.group_moments and observations.group_moments._asdict(),
        "weight_scale": observations.weight_scale,
    }


def deserialize_observations(state: StateDict) -> Observations:
    """Return the observations in `state`. Raise `ValueError` if an invariant is violated."""
    schema, codes, counts = deserialize_schema(state), state["codes"], state["counts"]
    _check_rows(schema, codes, counts)
    weights = None if state["weights"] is None else SurveyWeights(**state["weights"])
    if weights is not None:
        _check_weights(weights, counts)
    check_invariant(state["container"] in _CONTAINERS, "container")
    codes = codes.astype(get_code_dtype(max(schema.level_counts)), copy=False)
    note_kinds = map(NoteKind, state.get("note_kinds", [NoteKind.OTHER] * len(state["notes"])))
    notes = tuple(map(Note, note_kinds, state["notes"], strict=True))
    if (numeric_values := state.get("numbers")) is not None:
        _check_numeric_values(schema, codes, numeric_values)
    if (design := state.get("design")) is not None:
        design = SurveyDesign(**design)
        _check_design(design, weights)
    if (summary := state.get("summary")) is not None:
        shape = len(counts if weights is None else weights.row), len(schema.numeric_indices)
        means = get_validated_array(summary, "mean", *shape)
        summary = GroupMoments(means, get_validated_array(summary, "variance", *shape, minimum=0))
    scale = state.get("weight_scale")  # Formats 1 and 2 have none.
    check_invariant(
        scale is None or (type(scale) is float and 0 < scale < math.inf), "weight_scale"
    )
    return Observations(
        schema,
        codes,
        counts,
        weights,
        state["container"],
        notes,
        numeric_values,
        design,
        bool(state.get("unknown")),
        summary,
        weight_scale=scale,
    )


def _check_rows(schema: Schema, codes: Ints, counts: Floats) -> None:
    """Check that counts are positive integers, and that `codes` are valid cells of `schema`."""
    check_invariant(counts.ndim == 1 and len(counts) and is_positive_array(counts), "counts")
    check_invariant((counts % 1 == 0).all(), "counts")
    check_invariant(codes.shape == (len(counts), len(schema.variables)), "rows")
    check_invariant(codes.dtype.kind in "iu" and codes.min() >= 0, "codes")
    check_invariant((codes.max(axis=0) < schema.level_counts).all(), "codes, out of range")
    check_no_structural_zeros(schema, codes)


def _check_weights(weights: SurveyWeights, counts: Floats) -> None:
    """Check that the weights are positive, and that their groups' counts sum to `counts`."""
    check_invariant(weights.row.shape == weights.weight.shape == weights.count.shape, "weights")
    check_invariant(
        is_positive_array(weights.weight) and is_positive_array(weights.count), "weights"
    )
    check_invariant(weights.row.max() < len(counts), "weights")
    check_invariant(np.array_equal(np.bincount(weights.row, weights.count), counts), "weights")


def _check_numeric_values(schema: Schema, codes: Ints, values: Floats) -> None:
    """Check that each value of a numeric variable is NaN or lies in the bin of its code."""
    check_invariant(values.shape == (len(codes), len(schema.numeric_indices)), "numbers")
    check_invariant(values.dtype == np.float64 and not np.isinf(values).any(), "numbers")
    for (index, bins), column in zip(schema.bins.items(), values.T, strict=True):
        observed_mask = ~np.isnan(column)
        check_invariant(
            (bins.find_bin_index(column[observed_mask]) == codes[observed_mask, index]).all(),
            "numbers",
        )


def _check_design(design: SurveyDesign, weights: SurveyWeights | None) -> None:
    """Check a survey design's strata, clusters, replicate weights and sampling fractions."""
    check_invariant(weights is not None, "design")
    assert weights is not None
    check_invariant(design.sizes.ndim == 1 and is_positive_array(design.sizes), "design")
    for indices in (design.stratum, design.stratum if design.cluster is None else design.cluster):
        check_invariant(indices.shape == weights.row.shape and indices.dtype.kind == "i", "design")
        check_invariant(indices.min() >= 0, "design")
    check_invariant(design.stratum.max() < len(design.sizes), "strata")
    if design.cluster is None:
        psu_counts = np.bincount(design.stratum, weights.count, len(design.sizes))
    else:
        pairs = np.unique(np.column_stack([design.cluster, design.stratum]), axis=0)
        check_invariant(
            len(pairs) == len(np.unique(design.cluster)), "clusters"
        )  # One stratum for each.
        psu_counts = np.bincount(pairs[:, 1], minlength=len(design.sizes)).astype(float)
    check_invariant((psu_counts <= design.sizes).all() and design.degrees_of_freedom > 0, "strata")
    if design.replicates is not None or design.scales is not None:
        factors, scales = np.asarray(design.replicates), np.asarray(design.scales)
        check_invariant(
            scales.ndim == 1 and factors.shape == (len(weights.row), len(scales)), "replicates"
        )
        check_invariant(np.isfinite(factors).all(), "replicates")
        check_invariant(((scales >= 0) & (scales < math.inf)).all(), "replicates")
    if design.sampling_fractions is not None:
        fractions = get_validated_array(
            vars(design), "sampling_fractions", len(design.sizes), maximum=1
        )
        check_invariant((fractions > 0).all() and design.replicates is None, "sampling_fractions")
    if (rank := design.replicate_rank) is not None:
        replicate_count = 0 if design.scales is None else len(design.scales)
        check_invariant(type(rank) is int and 0 < rank <= replicate_count, "replicate_rank")
