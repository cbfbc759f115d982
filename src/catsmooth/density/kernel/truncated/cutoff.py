"""The cutoff of a truncated kernel, and its representation as a budget of integer steps."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints
from catsmooth.compute.space import Space
from catsmooth.errors import Option, OptionError, is_integer, is_real_number

MAX_STEPS = 2**15
# The relative tolerance for sums of distances, so that 0.1 + 0.2 is within 0.3.
_RELATIVE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Cutoff:
    """A cell is in range of a row if the variables' `measure_distances` sum to at most `limit`.

    Attributes:
        is_summed: True for `max_distance`, where a variable contributes its distance. False for
            `radius`, where it contributes 1 if it differs.
    """

    limit: float
    is_summed: bool = False

    @classmethod
    def from_options(cls, radius: int | None, max_distance: float | None) -> Cutoff | None:
        """Return the cutoff of the user's options, or None if neither is given."""
        if radius is not None and max_distance is not None:
            raise OptionError(
                "Give ", Option("radius"), " or ", Option("max_distance"), ", not both."
            )
        if radius is not None:
            if not is_integer(radius) or radius < 0:
                raise OptionError(
                    Option("radius", radius), " is not a number of variables. Use 1, 2, ..."
                )
            return cls(int(radius))
        if max_distance is None:
            return None
        is_number = is_real_number(max_distance) and not isinstance(max_distance, bool)
        if not (is_number and 0 <= max_distance < math.inf):
            raise OptionError(
                Option("max_distance", max_distance),
                " is not a distance. Give a finite number of at least 0.",
            )
        is_integral = float(max_distance).is_integer()
        return cls(int(max_distance) if is_integral else float(max_distance), is_summed=True)

    @property
    def option(self) -> Option:
        """The option that sets this cutoff, for messages."""
        return Option("max_distance" if self.is_summed else "radius", self.limit)

    def measure_distances(self, distances: Floats) -> Floats:
        """Return the contribution of `distances` to the total that is compared with `limit`."""
        return distances if self.is_summed else np.sign(distances)

    def is_within_limit(self, total: Floats | float) -> Bools:
        """Return whether `total` is at most `limit`, up to rounding error."""
        return np.asarray(total) <= self.limit * (1 + _RELATIVE_TOLERANCE)

    def is_binding(self, space: Space) -> bool:
        """Return whether any two cells are out of each other's range."""
        return not self.is_within_limit(
            float(self.measure_distances(compute_max_distances(space)).sum())
        )

    def compute_budget(self, space: Space) -> StepBudget | None:
        """Return the cutoff in integer steps, or None if there is no such form.

        The distances must be multiples of one step length, with at most `MAX_STEPS` steps in range.
        """
        if not self.is_summed or not any(
            has_nonbinary_distances(space, v) for v in range(len(space.sizes))
        ):
            steps = math.floor(self.limit * (1 + _RELATIVE_TOLERANCE))
            return StepBudget(self, steps, None, min(steps, 1))
        default_distances = [1.0] if len(space.custom_distances) < len(space.sizes) else []
        distances = np.unique(
            np.concatenate([default_distances, *map(np.ravel, space.custom_distances.values())])
        )
        distances = distances[(distances > 0) & self.is_within_limit(distances)]
        if not len(distances):
            return StepBudget(self, 0, None, 0)
        subdivisions = 1
        for ratio in (distances / distances[0]).tolist():
            subdivisions = math.lcm(
                subdivisions, Fraction(ratio).limit_denominator(MAX_STEPS).denominator
            )
            if subdivisions * self.limit > MAX_STEPS * distances[0]:
                return None
        step_length = float(distances[0]) / subdivisions
        if not np.allclose(
            np.rint(distances / step_length) * step_length, distances, _RELATIVE_TOLERANCE, 0
        ):
            return None
        steps = math.floor(self.limit * (1 + _RELATIVE_TOLERANCE) / step_length)
        return StepBudget(
            self,
            steps,
            step_length,
            min(steps, round(compute_max_distances(space).max() / step_length)),
        )


@dataclass(frozen=True)
class StepBudget:
    """A cutoff in integer steps, which makes sums over the cells in range polynomial coefficients.

    Attributes:
        max_steps: The maximum total steps of all variables.
        step_length: The distance of one step, or None if every change of level is one step.
        max_variable_steps: The maximum steps of a single variable within the budget.
    """

    cutoff: Cutoff
    max_steps: int
    step_length: float | None
    max_variable_steps: int

    def count_steps(self, distances: Floats) -> Ints:
        """Return the steps of `distances`. A distance out of range counts as `max_steps + 1`."""
        if self.step_length is None:
            return (distances > 0).astype(np.intp)
        in_range_mask = self.cutoff.is_within_limit(distances)
        return np.where(
            in_range_mask, np.rint(distances / self.step_length), self.max_steps + 1
        ).astype(np.intp)


def has_nonbinary_distances(space: Space, variable: int) -> bool:
    """Return whether a variable's distances are other than 0 and 1."""
    return space.ordinal_level_counts[variable] > 2 or variable in space.custom_distances


def compute_max_distances(space: Space) -> Floats:
    """Return the largest distance between two levels of each variable."""
    max_distances = np.maximum(
        np.array(space.ordinal_level_counts) - 1.0, np.array(space.sizes) > 1
    )
    for variable, matrix in space.custom_distances.items():
        max_distances[variable] = matrix.max()
    return max_distances
