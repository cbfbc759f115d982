"""Auxiliary information about the levels of a variable: covariates, adjacency and coordinates."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from catsmooth.arrays import Floats, Ints


class NumericCovariate(NamedTuple):
    """A number for each level of a variable, with NaN where it is missing."""

    name: Hashable
    values: Floats


class LabelCovariate(NamedTuple):
    """A label for each level of a variable, such as the region of each county.

    Attributes:
        labels: The distinct labels. If any label is missing, the last entry is None.
        codes: The index in `labels` for each level of the variable.
    """

    name: Hashable
    labels: tuple[Hashable, ...]
    codes: Ints


@dataclass(frozen=True, eq=False)
class SideInformation:
    """The covariates, neighbors and coordinates of the levels of one variable.

    Attributes:
        neighbors: `(pair_count, 2)` distinct pairs of level codes, with the lower code first.
        coordinates: `(level_count, 2 or 3)` points whose Euclidean distances are meaningful, with
            NaN where missing. Longitude and latitude are stored as points on the unit sphere.
    """

    numeric_covariates: tuple[NumericCovariate, ...] = ()
    label_covariates: tuple[LabelCovariate, ...] = ()
    neighbors: Ints | None = None
    coordinates: Floats | None = None
