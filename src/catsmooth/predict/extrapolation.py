"""Linear extrapolation of scores beyond the training range of a numeric feature.

A flexible fit has large terms that cancel inside the training range but not outside it. So a row
is scored at the nearest end of the range, and the score then continues along a linear trend. The
trend is fitted to the row's *profile* (individual conditional expectation curve): its scores as
that feature crosses the range, with the other features fixed.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from catsmooth.arrays import Floats, split_range
from catsmooth.io.encoding.queries import Query
from catsmooth.predict.query_rows import take_rows
from catsmooth.predict.tuning import TUNING

_MAX_BATCH_VALUES = 2**20
_MAX_DISTANCE = 1e6


class Extrapolation(NamedTuple):
    """Scores, with the uncertainty that extrapolation adds to them.

    Attributes:
        scores: `(outputs, queries)`.
        added_std: The standard deviation that extrapolation adds to the first output, `(queries,)`.
        distance: The Euclidean distance beyond the training ranges, in range widths, `(queries,)`.
        clipped_query: The rows with their numbers clipped to the training ranges.
    """

    scores: Floats
    added_std: Floats
    distance: Floats
    clipped_query: Query

    @classmethod
    def from_scores(cls, scores: Floats, query: Query) -> Self:
        """Return the result for rows that need no extrapolation."""
        return cls(scores, np.zeros(len(query.codes)), np.zeros(len(query.codes)), query)


class TrainingRanges(NamedTuple):
    """The minimum and maximum training value of each numeric feature, or NaN if it has none."""

    low: Floats
    high: Floats

    @classmethod
    def from_values(cls, values: Floats) -> Self:
        """Return the ranges of the columns of `values`, ignoring NaN."""
        return cls(np.fmin.reduce(values), np.fmax.reduce(values))

    def extrapolate(self, predict: Callable[[Query], Floats], query: Query) -> Extrapolation:
        """Return `predict` at the clipped rows, plus each clipped feature's slope times distance.

        The trend continues for one range width and the score is constant after that, while
        `added_std` keeps growing.
        """
        below_mask, above_mask = query.numbers < self.low, query.numbers > self.high
        outside_mask = below_mask | above_mask
        if not outside_mask.any():
            return Extrapolation.from_scores(predict(query), query)
        values = np.where(below_mask, self.low, np.where(above_mask, self.high, query.numbers))
        clipped_query = Query(query.codes, values)
        result = Extrapolation.from_scores(predict(clipped_query), clipped_query)
        row_indices, column_indices = np.nonzero(outside_mask & (self.high > self.low))
        point_count = TUNING.profile_point_count
        batch_size = _MAX_BATCH_VALUES // (point_count * query.codes.shape[1])
        for batch in split_range(len(row_indices), batch_size):
            rows, columns = row_indices[batch], column_indices[batch]
            near_end = values[rows, columns]
            far_end = np.where(above_mask[rows, columns], self.low[columns], self.high[columns])
            grid = np.linspace(far_end, near_end, point_count, axis=1)
            profile_query = take_rows(clipped_query, rows.repeat(point_count))
            profile_query.numbers[np.arange(grid.size), columns.repeat(point_count)] = grid.ravel()
            with np.errstate(over="ignore"):
                distance = (query.numbers[rows, columns] - near_end) / (near_end - far_end)
            distance = np.minimum(distance, _MAX_DISTANCE)
            profiles = predict(profile_query).reshape(-1, len(rows), point_count)
            slope, variance = _fit_trend(profiles, distance)
            np.add.at(result.scores.T, rows, (slope * np.minimum(distance, 1)).T)
            np.hypot.at(result.added_std, rows, np.sqrt(variance[0]))
            np.hypot.at(result.distance, rows, distance)
        return result


def _fit_trend(profiles: Floats, distance: Floats) -> tuple[Floats, Floats]:
    """Return the slope that continues each profile, and the forecast variance at `distance`.

    Lines are fitted to the full profile and to its last half, and each slope is shrunk according to
    its standard error. The result is the one of smaller magnitude, or 0 if their signs differ. The
    unit of distance is the profile's length.
    """
    point_count = profiles.shape[-1]
    full_slope, full_variance, residuals = _fit_line(profiles, 1.0)
    half_slope, half_variance, _ = _fit_line(profiles[..., point_count // 2 :], 0.5)
    shrunk_full = _shrink_slope(full_slope, full_variance)
    shrunk_half = _shrink_slope(half_slope, half_variance)
    smaller_slope = np.where(np.abs(shrunk_full) < np.abs(shrunk_half), shrunk_full, shrunk_half)
    slope = smaller_slope * (shrunk_full * shrunk_half > 0)
    # The residual drifts at its rate within the profile, until it is independent of its last value.
    drift_variance = (np.diff(residuals) ** 2).mean(axis=-1) * (distance * (point_count - 1)) ** 2
    residual_variance = np.minimum(drift_variance, 2 * (residuals**2).mean(axis=-1))
    slope_variance = full_variance + (half_slope - slope) ** 2
    return slope, residual_variance + distance**2 * slope_variance


def _shrink_slope(slope: Floats, variance: Floats) -> Floats:
    """Return `slope * max(1 - variance / slope^2, 0)`."""
    return slope * np.maximum(1 - variance / np.maximum(slope**2, 1e-300), 0)


def _fit_line(profiles: Floats, length: float) -> tuple[Floats, Floats, Floats]:
    """Return the least-squares slopes, their variances and the residuals of `profiles`.

    The points of a profile are evenly spaced over an interval of `length`.
    """
    x = np.linspace(-length / 2, length / 2, profiles.shape[-1])
    centered = profiles - profiles.mean(axis=-1, keepdims=True)
    slope = centered @ x / (x @ x)
    residuals = centered - slope[..., None] * x
    variance = (residuals**2).mean(axis=-1) / (TUNING.profile_effective_size * x.var())
    return slope, variance, residuals
