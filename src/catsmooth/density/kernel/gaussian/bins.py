"""Reconciles the continuous Gaussian kernel with a numeric column's bins and range."""

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.data.bins import Bins
from catsmooth.data.labels import to_number
from catsmooth.data.schema import Variable


def clip_to_range(
    draws: Floats, codes: Ints, bins: Bins, value_range: Floats, rng: np.random.Generator
) -> Floats:
    """Return `draws` inside `value_range` and their bins `codes`, rounded if the column is integer.

    A draw outside the range is reflected into it. One that is then outside its bin is redrawn from
    the bin, so that samples agree with the fitted tables.
    """
    low, high = value_range + np.array([-0.5, 0.5]) * bins.is_integer
    values = np.where(draws < low, 2 * low - draws, np.where(draws > high, 2 * high - draws, draws))
    values = np.floor(values + 0.5) if bins.is_integer else values
    invalid_mask = (
        (values < value_range[0])
        | (values > value_range[1])
        | (bins.find_bin_index(values) != codes)
    )
    values[invalid_mask] = bins.draw_values(codes[invalid_mask], rng)
    return values


def find_point_masses(variable: Variable) -> dict[int, float]:
    """Return the value of each bin whose label is a single number, by level code."""
    labels = {code: to_number(level) for code, level in enumerate(variable.levels) if level}
    return {code: number for code, number in labels.items() if number is not None}


def compute_bin_edges(variable: Variable, bins: Bins, values: Floats) -> Floats:
    """Return the limits of integration between bins, given the sorted training `values`.

    An integer's interval is all numbers that round to it. A point mass's interval is all numbers
    nearer to it than to any other value. Their bins would otherwise have zero width.
    """
    if bins.is_integer:
        return np.ceil(bins.edges) - 0.5
    edges = np.pad(bins.edges, 1)
    padded = np.concatenate([[-np.inf], values, [np.inf]])
    for code, point in find_point_masses(variable).items():
        lower_index = values.searchsorted(point)
        upper_index = values.searchsorted(point, "right") + 1
        edges[code : code + 2] = (padded[[lower_index, upper_index]] + point) / 2
    return np.sort(edges[1:-1])
