"""A training sample with categorical and numeric variables."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from catsmooth.arrays import Floats, Ints, log
from catsmooth.compute.mixed_kernel import DEFAULT_MIXED_KERNEL, MixedKernelSettings, MixedSources
from catsmooth.compute.space import Space
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations
from catsmooth.data.schema import Schema
from catsmooth.density.kernel.base import build_space
from catsmooth.errors import DataError

# The interquartile range of the standard normal distribution.
_NORMAL_IQR = 1.349


@dataclass(frozen=True, eq=False)
class MixedSample:
    """Training rows, not necessarily distinct, each with `count` observations of one `weight`.

    A bandwidth vector has one entry per variable of `space`: `w` for a categorical variable, and
    `h`, in the variable's units, for a numeric one.

    Attributes:
        numeric: The indices of the numeric variables. Their levels in `space` are bins.
        numbers: The values of the numeric variables, `(n, len(numeric))`.
        settings: The block sizes and thresholds of the kernel sums.
    """

    space: Space
    numeric: list[int]
    codes: Ints
    numbers: Floats
    weight: Floats
    count: Floats
    settings: MixedKernelSettings = DEFAULT_MIXED_KERNEL

    @classmethod
    def from_codes(
        cls,
        schema: Schema,
        codes: Ints,
        numbers: Floats | None,
        weights: Floats | None = None,
        counts: Floats | None = None,
    ) -> MixedSample:
        """Return the sample of encoded rows. `weights` and `counts` must be positive."""
        numbers = np.empty((len(codes), 0)) if numbers is None else numbers
        for variable, column in zip(schema.numeric_indices, numbers.T, strict=True):
            if np.isnan(column).any():
                raise DataError(
                    f"Column {schema.names[variable]!r} has missing numbers, which a Gaussian "
                    "kernel cannot compare. Fill them in, drop those rows, or use the default "
                    "method, which takes them."
                )
        count = np.ones(len(codes)) if counts is None else counts
        weight = np.ones(len(codes)) if weights is None else weights / weights.max()
        weight = weight / np.average(weight, weights=count)
        return cls(build_space(schema), list(schema.numeric_indices), codes, numbers, weight, count)

    @classmethod
    def from_observations(cls, observations: Observations) -> MixedSample:
        """Return the sample of `observations`, which must hold the numeric values."""
        groups = ObservationGroups.from_observations(observations)
        numbers = None if observations.numbers is None else observations.numbers[groups.row]
        return cls.from_codes(
            observations.schema,
            observations.codes[groups.row],
            numbers,
            groups.weight,
            groups.count,
        )

    def drop_last_variable(self) -> MixedSample:
        """Return the sample without its last variable."""
        last = len(self.space.sizes) - 1
        numeric = [variable for variable in self.numeric if variable != last]
        return replace(
            self,
            space=self.space.select_variables(range(last)),
            numeric=numeric,
            codes=self.codes[:, :last],
            numbers=self.numbers[:, : len(numeric)],
        )

    @cached_property
    def categorical(self) -> list[int]:
        """The indices of the categorical variables."""
        return sorted(set(range(len(self.space.sizes))) - set(self.numeric))

    @cached_property
    def categorical_space(self) -> Space:
        """The space of the categorical variables."""
        return self.space.select_variables(self.categorical)

    @cached_property
    def weighted_counts(self) -> Floats:
        """The total weight of each row."""
        return self.weight * self.count

    @cached_property
    def sample_size(self) -> float:
        """The number of observations."""
        return float(self.count.sum())

    @cached_property
    def log_remaining_fractions(self) -> Floats:
        """The log of the fraction of each row's weight that remains without one observation."""
        return log(1 - 1 / self.count)

    @cached_property
    def sorted_numbers(self) -> Floats:
        """The values of each numeric variable, sorted independently."""
        return np.sort(self.numbers, axis=0)

    @cached_property
    def medians(self) -> Floats:
        """Each numeric variable's unweighted upper median."""
        return self.sorted_numbers[len(self.numbers) // 2]

    @cached_property
    def ranges(self) -> Floats:
        """Each numeric variable's range, or 1 if it is constant."""
        ranges = self.sorted_numbers[-1] - self.sorted_numbers[0]
        return np.where(ranges > 0, ranges, 1.0)

    @cached_property
    def standard_deviations(self) -> Floats:
        """Each numeric variable's standard deviation, or 1 if it is constant."""
        weights = self.weighted_counts / self.sample_size
        scaled = self.sources.numbers / self.ranges
        deviations = np.sqrt(weights @ (scaled - weights @ scaled) ** 2) * self.ranges
        return np.where(deviations > 0, deviations, 1.0)

    @cached_property
    def robust_scales(self) -> Floats:
        """The smaller of each standard deviation and the interquartile range over 1.349."""
        quarter = len(self.numbers) // 4
        interquartile_range = self.sorted_numbers[-1 - quarter] - self.sorted_numbers[quarter]
        return np.minimum(
            self.standard_deviations,
            np.where(interquartile_range > 0, interquartile_range / _NORMAL_IQR, np.inf),
        )

    @cached_property
    def resolutions(self) -> Floats:
        """The smallest positive difference between values of each numeric variable."""
        differences = np.diff(self.sorted_numbers, axis=0)
        return np.minimum(
            differences.min(axis=0, where=differences > 0, initial=np.inf), self.ranges
        )

    @cached_property
    def sources(self) -> MixedSources:
        """The rows as sources of kernel sums, with the numeric values centered at their medians."""
        codes = self.codes[:, self.categorical]
        return MixedSources(
            self.categorical_space.factors,
            codes,
            self.numbers - self.medians,
            self.weighted_counts,
            self.settings,
        )
