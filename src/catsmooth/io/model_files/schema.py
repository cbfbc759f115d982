"""Serializing variables for a model file, and deserializing a `Schema` with full validation."""

from collections.abc import Hashable

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.data.bins import Bins
from catsmooth.data.dates import SUPPORTED_DATE_PATTERNS, DateFormat
from catsmooth.data.limits import MAX_COLUMNS, get_max_levels
from catsmooth.data.piecewise import PiecewiseDensity
from catsmooth.data.schema import ResponseOption, Schema, Variable
from catsmooth.data.side_information import LabelCovariate, NumericCovariate, SideInformation
from catsmooth.io.model_files.archive import (
    StateDict,
    check_invariant,
    get_validated_indices,
    is_positive_array,
)

type _LevelCache = dict[str, tuple[Hashable, ...]]

_MAX_DECIMALS = 15
_MAX_EXPONENTIAL_SLOPE = 100


def serialize_variable(variable: Variable) -> StateDict:
    """Return the state of `variable`. Optional fields are omitted when they are empty."""
    state = {"name": variable.name, "levels": list(variable.levels), "ordered": variable.is_ordered}
    optional_fields = {
        "dtype": variable.dtype,
        "dropped": list(variable.dropped_labels),
        "title": variable.title,
        "date_format": variable.date_format and variable.date_format._asdict(),
        "label_codes": list(map(list, variable.label_codes.items())),
        "suspected_missing": list(variable.suspected_missing),
        "response_option": variable.response_option and variable.response_option._asdict(),
        "side_information": _serialize_side_information(variable.side_information),
        "bins": None if variable.bins is None else _serialize_bins(variable.bins),
    }
    return state | {key: value for key, value in optional_fields.items() if value}


def deserialize_schema(state: StateDict) -> Schema:
    """Return the schema in the state of some observations. Raise `ValueError` if it is invalid."""
    check_invariant(0 < len(state["variables"]) <= MAX_COLUMNS, "variables")
    level_cache: _LevelCache = {}
    variables = tuple(_deserialize_variable(entry, level_cache) for entry in state["variables"])
    structural_zeros = tuple(tuple(map(tuple, pattern)) for pattern in state["impossible"])
    schema = Schema(variables, structural_zeros, dict(state.get("excluded", ())))
    check_invariant(len(set(schema.names)) == len(variables), "column names")
    for pattern in structural_zeros:
        is_valid = all(
            index >= 0 and code in range(schema.level_counts[index]) for index, code in pattern
        )
        check_invariant(pattern and is_valid, "impossible combinations")
    return schema


def _deserialize_variable(state: StateDict, level_cache: _LevelCache) -> Variable:
    """Return one variable. Equal levels share one tuple, so that a query maps them only once."""
    levels = tuple(state["levels"])
    check_invariant(0 < len(set(levels)) == len(levels) <= get_max_levels() + 1, "levels")
    check_invariant(None not in levels[:-1], "levels")
    if all(type(level) in (int, str, bool) for level in levels):
        levels = level_cache.setdefault(repr(levels), levels)
    bin_count = len(levels) - (levels[-1] is None)
    bins = _deserialize_bins(state["bins"], bin_count) if "bins" in state else None
    date_format = DateFormat(**state["date_format"]) if "date_format" in state else None
    check_invariant(
        date_format is None or date_format.pattern in SUPPORTED_DATE_PATTERNS, "date format"
    )
    option = ResponseOption(**state["response_option"]) if "response_option" in state else None
    return Variable(
        state["name"],
        levels,
        bool(state["ordered"]),
        bins,
        dtype=str(state.get("dtype", "")),
        dropped_labels=tuple(state.get("dropped", ())),
        side_information=_deserialize_side_information(state.get("side_information"), len(levels)),
        title=str(state.get("title", "")),
        date_format=date_format,
        label_codes={label: float(code) for label, code in state.get("label_codes", ())},
        suspected_missing=tuple(map(float, state.get("suspected_missing", ()))),
        response_option=option,
    )


def _serialize_bins(bins: Bins) -> StateDict:
    """Return the state of `bins`. Their arrays are short, so they are stored as JSON lists."""
    distribution = bins.distribution
    return {
        "edges": bins.edges.tolist(),
        "means": bins.means.tolist(),
        "variances": bins.variances.tolist(),
        "distribution": {
            "knots": distribution.knots.tolist(),
            "mass": distribution.mass.tolist(),
            "tilts": distribution.tilts.tolist(),
            "points": distribution.points.tolist(),
            "tail_scales": distribution.tail_scales.tolist(),
            "decimals": distribution.decimals,
            "prior": distribution.prior,
            "tail_shape": distribution.tail_shape,
        },
        "decimal_mark": bins.decimal_mark,
        "is_declared": bins.is_declared,
    }


def _deserialize_bins(state: StateDict, bin_count: int) -> Bins:
    """Return the validated bins of a numeric variable."""
    distribution = _deserialize_distribution(state["distribution"])
    edges = _get_finite_vector(state, "edges", bin_count - 1)
    means = _get_finite_vector(state, "means", bin_count)
    variances = _get_finite_vector(state, "variances", bin_count)
    check_invariant(
        (np.diff(edges) > 0).all() and np.isin(edges, distribution.knots[1:-1]).all(), "bins"
    )
    check_invariant(variances.min() >= 0 and state["decimal_mark"] in (".", ","), "bins")
    is_declared = bool(state.get("is_declared"))
    return Bins(edges, means, variances, distribution, state["decimal_mark"], is_declared)


def _deserialize_distribution(state: StateDict) -> PiecewiseDensity:
    """Return the validated piecewise distribution of a numeric variable."""
    segment_count = len(state["mass"])
    distribution = PiecewiseDensity(
        _get_finite_vector(state, "knots", segment_count + 1),
        _get_finite_vector(state, "mass", segment_count),
        _get_finite_vector(state, "tilts", segment_count),
        _get_finite_vector(state, "points", segment_count) > 0,
        _get_finite_vector(state, "tail_scales", 2),
        state["decimals"],
        float(state["prior"]),
        float(state["tail_shape"]),
    )
    check_invariant(segment_count and (np.diff(distribution.knots) > 0).all(), "bins")
    check_invariant(np.abs(distribution.tilts).max() < _MAX_EXPONENTIAL_SLOPE, "bins")
    check_invariant(distribution.mass.min() >= 0, "bins")
    scalars = [distribution.prior, distribution.tail_shape]
    check_invariant(is_positive_array(np.append(distribution.tail_scales, scalars)), "bins")
    check_invariant(state["decimals"] in (None, *range(_MAX_DECIMALS + 1)), "bins")
    return distribution


def _get_finite_vector(state: StateDict, key: str, length: int) -> Floats:
    """Return the list `state[key]` as an array, which must hold `length` finite numbers."""
    values = np.array(state[key], np.float64)
    check_invariant(values.shape == (length,) and np.isfinite(values).all(), f"bins' {key}")
    return values


def _serialize_side_information(side_information: SideInformation | None) -> StateDict | None:
    """Return the state of one variable's side information, or None if it has none."""
    if side_information is None:
        return None
    return {
        "numeric_covariates": [
            {"name": name, "values": values} for name, values in side_information.numeric_covariates
        ],
        "label_covariates": [
            {"name": name, "labels": list(labels), "codes": codes}
            for name, labels, codes in side_information.label_covariates
        ],
        "neighbors": side_information.neighbors,
        "coordinates": side_information.coordinates,
    }


def _deserialize_side_information(
    state: StateDict | None, level_count: int
) -> SideInformation | None:
    """Return the validated side information of a variable with `level_count` levels."""
    if state is None:
        return None
    numeric_covariates = tuple(
        NumericCovariate(entry["name"], _validate_floats(entry["values"], (level_count,)))
        for entry in state["numeric_covariates"]
    )
    label_covariates = []
    for entry in state["label_covariates"]:
        labels = tuple(entry["labels"])
        check_invariant(
            len(set(labels)) == len(labels) and None not in labels[:-1], "covariate labels"
        )
        codes = get_validated_indices(entry, "codes", level_count, stop=len(labels))
        label_covariates.append(LabelCovariate(entry["name"], labels, codes))
    names = [covariate.name for covariate in numeric_covariates]
    names += [covariate.name for covariate in label_covariates]
    check_invariant(len(set(names)) == len(names), "covariate names")
    if (neighbors := state["neighbors"]) is not None:
        neighbors = get_validated_indices(state, "neighbors", len(neighbors), 2, stop=level_count)
        check_invariant((neighbors[:, 0] < neighbors[:, 1]).all(), "neighbors")
        check_invariant(len(np.unique(neighbors, axis=0)) == len(neighbors), "neighbors")
    if (coordinates := state["coordinates"]) is not None:
        _validate_floats(coordinates, (level_count, 2), (level_count, 3))
    return SideInformation(numeric_covariates, tuple(label_covariates), neighbors, coordinates)


def _validate_floats(values: Floats, *shapes: tuple[int, ...]) -> Floats:
    """Return `values`, which must have one of `shapes` and contain only finite numbers or NaN."""
    check_invariant(
        isinstance(values, np.ndarray) and values.dtype == np.float64, "side information"
    )
    check_invariant(values.shape in shapes and not np.isinf(values).any(), "side information")
    return values
