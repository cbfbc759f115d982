"""Binning a survey's numeric variable to match a census's bands, such as "18-29" and "65+"."""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.data.binning import build_declared_bins
from catsmooth.data.bins import Bins
from catsmooth.data.labels import format_label_list
from catsmooth.data.observations import Observations
from catsmooth.data.piecewise import ValueCounts
from catsmooth.data.recoding import (
    is_in_structural_zero,
    replace_variable,
    replace_with_binned_variable,
)
from catsmooth.data.schema import UNSEEN, Variable
from catsmooth.errors import DataError, Option
from catsmooth.io.parsing.number_labels import parse_label_number
from catsmooth.io.parsing.ranges import parse_range, sort_range_labels

_EXCLUDES_LOW = re.compile(r"\(|>(?!=)|over|above|more than", re.IGNORECASE)
_EXCLUDES_HIGH = re.compile(r"<(?!=)|\)$|^(under|below|less than|fewer than)", re.IGNORECASE)


class CensusBands(NamedTuple):
    """Disjoint ranges in ascending order. Band `i` is the interval `[lows[i], highs[i]]`."""

    labels: tuple[Hashable, ...]
    lows: Floats
    highs: Floats

    def locate_in_bins(self, bins: Bins) -> Ints:
        """Return the bin that contains each band, or `UNSEEN` if the band spans several."""
        codes = bins.find_bin_index(self.lows)
        return np.where(codes == bins.find_bin_index(self.highs), codes, UNSEEN)


def read_bands(variable: Variable, labels: Sequence[Hashable]) -> CensusBands | None:
    """Return the bands in `labels`, or None unless they are ranges of a variable of numbers."""
    if variable.numeric_values is None:
        return None
    nonmissing_labels = [label for label in labels if label is not None]
    if all(parse_label_number(label) is not None for label in nonmissing_labels):
        return None
    if (sorted_labels := sort_range_labels(nonmissing_labels)) is None:
        return None
    lows, highs = np.array(list(map(parse_range, sorted_labels)), np.float64).T
    is_integer = (
        variable.bins.is_integer if variable.bins else not np.nansum(variable.numeric_values % 1)
    )
    for index, label in enumerate(sorted_labels):
        text = str(label).strip()
        # "Over 65" excludes 65 after "45-65", but includes it after "45-64".
        is_low_excluded = _EXCLUDES_LOW.match(text) and (
            not index or highs[index - 1] >= lows[index]
        )
        if is_low_excluded and lows[index] > -math.inf:
            lows[index] = math.nextafter(lows[index], math.inf)
        if _EXCLUDES_HIGH.search(text) and highs[index] < math.inf:
            highs[index] = math.nextafter(highs[index], -math.inf)
    # A common bound belongs to the upper band, and 29.5 belongs to "18-29" if "30-44" follows.
    contiguous_mask = lows[1:] - highs[:-1] <= 1
    highs[:-1] = np.where(contiguous_mask, np.nextafter(lows[1:], -np.inf), highs[:-1])
    if is_integer:
        lows, highs = np.ceil(lows), np.floor(highs)
    return CensusBands(tuple(sorted_labels), lows, highs) if (lows <= highs).all() else None


def bin_by_bands(observations: Observations, index: int, bands: CensusBands) -> Observations:
    """Return `observations` in which the variable at `index` has declared bins that fit `bands`.

    The existing bins remain if each is a union of bands, and either the user declared them or the
    variable cannot be binned again. Otherwise the bands become the bins.
    """
    schema = observations.schema
    variable, values = schema.variables[index], _get_row_numbers(observations, index)
    if values is not None:
        _check_band_coverage(variable, values[~np.isnan(values)], bands)
    # Structural zeros and side information refer to the existing levels.
    has_fixed_levels = is_in_structural_zero(schema, index) or variable.side_information is not None
    bins = variable.bins
    must_keep_bins = has_fixed_levels or values is None or (bins is not None and bins.is_declared)
    if bins is not None and must_keep_bins and bands.locate_in_bins(bins).min() >= 0:
        variable = replace(variable, bins=replace(bins, is_declared=True))
        return replace(observations, schema=replace_variable(schema, index, variable))
    if values is None or has_fixed_levels:
        raise DataError(
            f"The census has {variable.name!r} in the bands {format_label_list(bands.labels)}, but "
            f"the model needs its own levels ({format_label_list(variable.levels)}). Give the "
            "census in those, or fit again with the bands' edges in ",
            Option("bins"),
            ".",
        )
    histogram = ValueCounts.from_values(values, observations.counts, observations.weighted_counts)
    upper_edge = math.nextafter(bands.highs[-1], math.inf)
    # Each band needs a bin, even if the sampled values are all integers and the band contains none.
    bins, _ = build_declared_bins(histogram, np.append(bands.lows, upper_edge), allow_merging=False)
    levels = (*map(str, bands.labels), *[None] * variable.has_missing)
    variable = replace(
        variable, levels=levels, is_ordered=True, bins=replace(bins, is_declared=True)
    )
    return replace_with_binned_variable(observations, index, variable, values)


def _get_row_numbers(observations: Observations, index: int) -> Floats | None:
    """Return the variable's unbinned number in each row, or None if it is not available."""
    schema = observations.schema
    if index not in schema.bins:
        values = schema.variables[index].numeric_values
        return None if values is None else values[observations.codes[:, index]]
    numbers = observations.numbers
    return None if numbers is None else numbers[:, schema.numeric_indices.index(index)]


def _check_band_coverage(variable: Variable, values: Floats, bands: CensusBands) -> None:
    """Raise `DataError` if any of the survey's `values` lies outside all `bands`."""
    band_index = bands.lows.searchsorted(values, "right") - 1
    if (outside_mask := (band_index < 0) | (values > bands.highs[band_index])).any():
        outside_values = np.unique(values[outside_mask]).tolist()
        examples = (int(value) if value % 1 == 0 else value for value in outside_values)
        raise DataError(
            f"The survey has {format_label_list(examples)} in column {variable.name!r}, outside "
            f"the census's bands ({format_label_list(bands.labels)}). Add a band for them, with a "
            "count of 0 if those respondents are outside the population."
        )
