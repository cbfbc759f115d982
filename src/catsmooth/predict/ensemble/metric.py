"""The weighted distance between embedded points, and the kernel as a function of that distance."""

from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats

_MIN_LOG_WEIGHT = -400


class ScaledPoints(NamedTuple):
    """Points in a form whose pairwise squared distances are one matrix product.

    Attributes:
        augmented: Rows `(x, |x|^2, 1)`, where `x` holds the scaled Euclidean coordinates.
        hamming_levels: The Hamming coordinates, `(coordinates, points)`.
    """

    augmented: Floats
    hamming_levels: Floats

    def take(self, rows: slice) -> ScaledPoints:
        """Return the points in `rows`."""
        return ScaledPoints(self.augmented[rows], self.hamming_levels[:, rows])

    def to_sources(self) -> ScaledPoints:
        """Return rows `(-2y, 1, |y|^2)`, whose product with `(x, |x|^2, 1)` is `|x - y|^2`."""
        augmented = -2 * self.augmented
        augmented[:, -2] = 1
        augmented[:, -1] = self.augmented[:, -2]
        return ScaledPoints(augmented, self.hamming_levels)


class ArdMetric(NamedTuple):
    """A squared distance with automatic relevance determination (ARD) weights.

    The distance is `d(x, y) = sum_j weights_j (x_j - y_j)^2`. In the last `hamming_count`
    coordinates, `[x_j != y_j]` replaces the squared difference. Each weight is an inverse squared
    length scale.
    """

    weights: Floats
    hamming_count: int

    @property
    def euclidean_count(self) -> int:
        """The number of coordinates before the Hamming coordinates."""
        return len(self.weights) - self.hamming_count

    def scale_points(self, points: Floats) -> ScaledPoints:
        """Return `points` with each Euclidean coordinate divided by its length scale."""
        count = self.euclidean_count
        augmented = np.ones((len(points), count + 2))
        scaled = np.multiply(points[:, :count], np.sqrt(self.weights[:count]), augmented[:, :count])
        augmented[:, count] = np.vecdot(scaled, scaled)
        return ScaledPoints(augmented, np.ascontiguousarray(points[:, count:].T))

    def compute_distances(self, queries: ScaledPoints, sources: ScaledPoints) -> Floats:
        """Return the distances `(queries, sources)`. `sources` must come from `to_sources`."""
        distances = queries.augmented @ sources.augmented.T
        return self._add_hamming_distances(distances, queries, sources)

    def compute_pairwise_distances(self, points: ScaledPoints) -> Floats:
        """Return the distances among `points`, by a symmetric product at half the usual cost."""
        coordinates, squared_norms = points.augmented[:, :-2], points.augmented[:, -2]
        distances = coordinates @ coordinates.T
        distances *= -2
        distances += squared_norms
        distances += squared_norms[:, None]
        return self._add_hamming_distances(distances, points, points)

    def _add_hamming_distances(
        self, distances: Floats, queries: ScaledPoints, sources: ScaledPoints
    ) -> Floats:
        """Return `distances` with the Hamming coordinates' terms added in place."""
        hamming_weights = self.weights[self.euclidean_count :]
        for weight, query_levels, source_levels in zip(
            hamming_weights, queries.hamming_levels, sources.hamming_levels, strict=True
        ):
            distances += weight * (query_levels[:, None] != source_levels)
        return distances

    def compute_variances(self, points: Floats, point_weights: Floats) -> Floats:
        """Return half of each coordinate's expected unweighted distance between two random points.

        That is the variance of a Euclidean coordinate, and half the Gini impurity of a Hamming one.
        """
        proportions = point_weights / point_weights.sum()
        mean = np.einsum("r,rc->c", proportions, points)
        variances = np.einsum("r,rc,rc->c", proportions, points, points) - mean**2
        for index in range(self.euclidean_count, len(self.weights)):
            level_proportions = np.bincount(points[:, index].astype(np.intp), proportions)
            variances[index] = (1 - level_proportions @ level_proportions) / 2
        return np.maximum(variances, 0)


class RationalQuadraticKernel(NamedTuple):
    """The kernel `(1 + rate * d / exponent)^-exponent` of a squared distance `d`.

    It is a gamma mixture over bandwidths of `exp(-rate * d)`, which an `exponent` of 0 selects.
    Any other `exponent` must be a power of two, so that a few squarings replace an exponential.
    """

    rate: float
    exponent: int

    def compute_weights(self, distances: Floats) -> Floats:
        """Return the kernel at `distances`."""
        if not self.exponent:
            return np.exp(np.maximum(-self.rate * distances, _MIN_LOG_WEIGHT))
        scale = self.exponent / self.rate
        weights = distances + scale
        np.divide(scale, weights, out=weights)
        for _ in range(self.exponent.bit_length() - 1):
            np.square(weights, out=weights)
        return weights

    def compute_log_weights(self, distances: Floats) -> Floats:
        """Return the logarithm of the kernel at `distances`."""
        if not self.exponent:
            return -self.rate * distances
        return -self.exponent * np.log1p(self.rate / self.exponent * distances)
