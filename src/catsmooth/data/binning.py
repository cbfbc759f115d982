"""Choice of the bin edges of a numeric column, and of the bin labels.

Edges are either quantiles or declared by the user. `docs/methods/bins.md` describes the rules.
"""

import math
from collections.abc import Callable, Collection
from itertools import pairwise

import numpy as np

from catsmooth.arrays import Bools, Floats
from catsmooth.data.bins import Bins
from catsmooth.data.piecewise import (
    ValueCounts,
    count_decimal_places,
    detect_point_masses,
    get_next_values,
)

# These three constants were tuned on the held-out log-likelihood of the mixed benchmark tables.
_BIN_COUNT_FACTOR = 2.4
_MAX_DEFAULT_BIN_COUNT = 30
_EDGE_TOLERANCE = 0.15  # The fraction of a bin by which an edge may move to be a round number.

_FLOAT64_DIGITS = 17

type NumberFormatter = Callable[[float], str]


def format_shortest_number(number: float) -> str:
    """Return the shortest text that round-trips `number`, without a trailing `.0` or a `-0`."""
    return repr(number + 0.0).removesuffix(".0")


def build_quantile_bins(
    column: ValueCounts,
    bin_count: int | None = None,
    formatter: NumberFormatter = format_shortest_number,
    *,
    is_rounded: bool = False,
) -> tuple[Bins, tuple[str, ...]]:
    """Return bins with approximately equal counts, and their labels.

    A frequent value gets a single-value bin, and the other values are cut at quantiles.

    Args:
        bin_count: The target number of bins. By default it grows with the sample size.
        formatter: Formats the numbers in the labels.
        is_rounded: Whether a file reader rounded the values. That rounding never moves a value
            across an edge with few significant bits, so such edges are chosen.
    """
    values = column.values
    unrounded = column.spread_rounded_values() if is_rounded else column
    decimals = count_decimal_places(unrounded.values)
    target_count = bin_count or _compute_default_bin_count(column.sample_size)

    # A value is frequent if it would fill a bin, or half a bin if it is a point mass.
    min_frequency = (
        column.sample_size / target_count / (1 + detect_point_masses(unrounded, decimals))
    )
    frequent_mask = (unrounded.counts >= min_frequency) & (unrounded.counts > 1)
    if is_rounded:
        frequent_mask = np.isin(values, unrounded.values[frequent_mask])

    remaining_count = target_count - int(frequent_mask.sum())
    if bin_count:
        quantile_bin_count = max(remaining_count, 1)
    else:
        max_count = _compute_default_bin_count(float(column.counts[~frequent_mask].sum()))
        quantile_bin_count = min(max(remaining_count, target_count // 2), max_count)

    edges = _select_edges(column, frequent_mask, quantile_bin_count, decimals, is_rounded)
    bins = Bins.fit(unrounded, decimals, edges)
    return bins, _label_quantile_bins(bins, values[frequent_mask], formatter)


def build_declared_bins(
    column: ValueCounts,
    edges: Floats,
    formatter: NumberFormatter = format_shortest_number,
    *,
    allow_merging: bool = True,
) -> tuple[Bins, tuple[str, ...]]:
    """Return the bins between ascending `edges`, and their labels.

    The last bin includes its upper edge. Values outside the edges add an unbounded bin at that end.

    Args:
        allow_merging: For a column of integers, merge the edges that round up to the same integer.
            If False, a column with such edges is treated as continuous, so that every bin remains.
    """
    decimals = count_decimal_places(column.values)
    if decimals == 0 and not allow_merging and len(np.unique(np.ceil(edges))) < len(edges):
        decimals = None
    is_integer = decimals == 0
    minimum, maximum = column.values[0], column.values[-1]
    bounds = (np.unique(np.ceil(edges)) if is_integer else edges).tolist()
    if minimum < bounds[0] or len(bounds) == 1:
        bounds.insert(0, -math.inf)
    if maximum > edges[-1] or len(edges) == 1:
        bounds.append(math.inf)

    labels = [_format_interval(low, high, is_integer, formatter) for low, high in pairwise(bounds)]
    if maximum == bounds[-1]:
        labels[-1] = _format_interval(bounds[-2], bounds[-1], is_integer, formatter, is_closed=True)

    outer_bounds = tuple(bound for bound in (bounds[0], bounds[-1]) if math.isfinite(bound))
    # An empty unbounded bin still needs a finite range from which to draw values.
    if len(bounds) > 2 and bounds[0] == -math.inf and minimum >= bounds[1]:
        outer_bounds += (bounds[1] - max(maximum - bounds[1], 1),)
    if len(bounds) > 2 and bounds[-1] == math.inf and maximum < bounds[-2]:
        outer_bounds += (bounds[-2] + max(bounds[-2] - minimum, 1),)
    return Bins.fit(column, decimals, np.array(bounds[1:-1]), outer_bounds), tuple(labels)


def _compute_default_bin_count(sample_size: float) -> int:
    """Return the default number of bins, which grows as the fourth root of `sample_size`."""
    return min(max(round(_BIN_COUNT_FACTOR * sample_size**0.25), 2), _MAX_DEFAULT_BIN_COUNT)


def _select_edges(
    column: ValueCounts,
    frequent_mask: Bools,
    quantile_bin_count: int,
    decimals: int | None,
    use_binary_edges: bool,
) -> Floats:
    """Return edges that isolate each frequent value and cut the other values at quantiles.

    Each run of values between two frequent ones gets a number of bins in proportion to its count.
    """
    values, counts, _ = column
    infrequent_total = float(counts[~frequent_mask].sum())
    edges: list[float] = []
    for previous_index, next_index in pairwise([-1, *np.flatnonzero(frequent_mask), len(values)]):
        if next_index > previous_index + 1:
            run = slice(previous_index + 1, next_index)
            if previous_index >= 0:
                edges.append(float(get_next_values(values[previous_index], decimals)))
            bin_count = round(quantile_bin_count * counts[run].sum() / infrequent_total)
            edges += _select_quantile_edges(
                values[run], counts[run], bin_count, decimals, use_binary_edges
            )
        if 0 < next_index < len(values):
            edges.append(float(values[next_index]))
    return np.array(edges, np.float64)


def _select_quantile_edges(
    values: Floats, counts: Floats, bin_count: int, decimals: int | None, use_binary_edges: bool
) -> list[float]:
    """Return round numbers that cut `values` into about `bin_count` non-empty, equal-count bins."""
    if bin_count < 2 or len(values) < 2:
        return []
    # Cut i lies between values i and i + 1, and has `cumulative[i]` observations below it.
    cumulative = counts.cumsum()[:-1]
    bin_size = counts.sum() / bin_count
    targets = bin_size * np.arange(1, bin_count)
    tolerance = _EDGE_TOLERANCE * bin_size
    nearest_cut = ((cumulative[:-1] + cumulative[1:]) / 2).searchsorted(targets)
    first_cut = np.minimum(cumulative.searchsorted(targets - tolerance), nearest_cut)
    last_cut = np.maximum(cumulative.searchsorted(targets + tolerance, "right") - 1, nearest_cut)

    lows = get_next_values(values[first_cut], decimals).tolist()
    highs = values[last_cut + 1].tolist()
    find_edge = _find_shortest_binary if use_binary_edges else _find_shortest_decimal
    edges = np.sort(list(map(find_edge, lows, highs, strict=True)))
    # Two edges between the same pair of values would enclose an empty bin.
    _, distinct_indices = np.unique(values.searchsorted(edges), return_index=True)
    return edges[distinct_indices].tolist()


def _find_shortest_decimal(low: float, high: float) -> float:
    """Return the number in `[low, high]` that has the fewest significant decimal digits."""
    if low <= 0 <= high:
        return 0.0
    min_decimals = -math.floor(math.log10(max(abs(low), abs(high))))
    for decimals in range(min_decimals, min_decimals + _FLOAT64_DIGITS):
        if low <= (number := round((low + high) / 2, decimals)) <= high:
            return number
    return high


def _find_shortest_binary(low: float, high: float) -> float:
    """Return the number in `[low, high]` that has the fewest significant bits."""
    step = 2.0 ** math.frexp(max(abs(low), abs(high)))[1]
    while (number := math.floor(high / step) * step) < low:
        step /= 2
    return number


def _label_quantile_bins(
    bins: Bins, frequent_values: Floats, formatter: NumberFormatter
) -> tuple[str, ...]:
    """Return the label of each bin: its value if it is a single-value bin, or else its range."""
    single_value_codes = bins.find_bin_index(frequent_values).tolist()
    value_by_code = dict(zip(single_value_codes, frequent_values.tolist(), strict=True))
    return tuple(
        formatter(value_by_code[code])
        if code in value_by_code
        else _format_interval(low, high, bins.is_integer, formatter, value_by_code.values())
        for code, (low, high) in enumerate(pairwise([-math.inf, *bins.edges.tolist(), math.inf]))
    )


def _format_interval(
    low: float,
    high: float,
    is_integer: bool,
    formatter: NumberFormatter,
    frequent_values: Collection[float] = (),
    *,
    is_closed: bool = False,
) -> str:
    """Return the label of `[low, high)`, or of `[low, high]` if `is_closed`.

    An interval that starts at the float just above one of `frequent_values` is labeled as open at
    that value, as in ">0 to <5".
    """
    predecessor = math.nextafter(low, -math.inf)
    is_left_open = predecessor in frequent_values
    start = f">{formatter(predecessor)}" if is_left_open else formatter(low)
    if low == -math.inf and high == math.inf:
        return "any"
    if high == math.inf:
        return start if is_left_open else f">={start}"
    if low == -math.inf:
        return f"{'<=' if is_closed else '<'}{formatter(high)}"
    if not is_integer and not is_closed:
        return f"{start} to <{formatter(high)}"
    last_value = high if is_closed else high - 1
    return start if last_value == low else f"{start} to {formatter(last_value)}"
