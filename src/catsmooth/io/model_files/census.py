"""Serializing population totals (a `PopulationTotals`) for a model file, and deserializing them."""

import numpy as np

from catsmooth.arrays import Ints
from catsmooth.data.distinct import deduplicate_rows
from catsmooth.data.population_totals import PopulationMargin, PopulationTotals
from catsmooth.data.schema import Schema
from catsmooth.io.model_files.archive import (
    StateDict,
    check_invariant,
    get_validated_array,
    get_validated_indices,
)


def serialize_census(census: PopulationTotals) -> StateDict:
    """Return the state of `census`. Its codes refer to a schema that is saved separately."""
    margins = [
        {"variables": list(variables), "codes": codes, "totals": totals}
        for variables, codes, totals in census.margins
    ]
    return {"margins": margins, "has_counts": census.has_counts}


def deserialize_census(state: StateDict, schema: Schema) -> PopulationTotals:
    """Return the census in `state`, validated against `schema`."""
    margins = []
    for entry in state["margins"]:
        variables = tuple(entry["variables"])
        check_invariant(all(type(index) is int for index in variables), "census variables")
        check_invariant(variables and list(variables) == sorted(set(variables)), "census variables")
        check_invariant(
            variables[0] >= 0 and variables[-1] < len(schema.variables), "census variables"
        )
        sizes = [schema.level_counts[index] for index in variables]
        totals = get_validated_array(entry, "totals", len(entry["totals"])).astype(np.float64)
        check_invariant(len(totals) and (totals > 0).all(), "census totals")
        codes: Ints = get_validated_indices(
            entry, "codes", len(totals), len(variables), stop=max(sizes)
        )
        check_invariant((codes < sizes).all(), "census codes")
        check_invariant(np.array_equal(deduplicate_rows(codes, sizes)[0], codes), "census cells")
        margins.append(PopulationMargin(variables, codes, totals))
    check_invariant(margins and type(state["has_counts"]) is bool, "census")
    return PopulationTotals(tuple(margins), state["has_counts"])
