"""Feature maps of categorical columns, and the Nyström approximation of a kernel on them.

A row `x` becomes a vector `f(x)` of indicators. The kernel is
`k(x, y) = exp(-rate |f(x) - f(y)|^2 / s)`. With `k_x` its values between `x` and some landmark
rows, and `K` its matrix among the landmarks, the Nyström approximation is
`k(x, y) ≈ k_x' K^-1 k_y`.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from catsmooth.arrays import Floats, Ints, get_spans, split_rows, sum_by_index
from catsmooth.data.schema import Variable
from catsmooth.estimation.hypothesis.tuning import TUNING

# The logarithm of a kernel is floored at this, because subnormal numbers slow matrix products.
_MIN_LOG_KERNEL = -30
_GRAM_JITTER = 1e-3
_MIN_BLOCK_SIZE = 32
_LANDMARKS_PER_COMPONENT = 8


class ColumnFeatures:
    """Indicators of each nominal column's levels, and of each ordinal column's lower tails.

    Attributes:
        column_starts: The index of each column's first feature.
        feature_count: The total number of features.
        precision: The inverse variance of each feature. With these weights, the squared differences
            in means sum to Pearson's chi-square statistic for a nominal column, and to the
            Anderson-Darling statistic for an ordinal one.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        codes: Ints,
        weighted_counts: Floats,
        max_nominal_features: int = TUNING.max_nominal_features,
    ) -> None:
        total = weighted_counts.sum()
        self._level_features, variances = [], []
        for variable, column in zip(variables, codes.T, strict=True):
            proportions = sum_by_index(column, weighted_counts, len(variable.levels)) / total
            if variable.is_ordered or len(proportions) == 2:
                has_missing = variable.has_missing and len(proportions) > 2
                features, variance = _build_lower_tails(proportions, has_missing)
            else:
                features, variance = _build_indicators(proportions, max_nominal_features)
            self._level_features.append(features)
            variances.append(variance)
        self._spans = get_spans([features.shape[1] for features in self._level_features])
        self.column_starts = np.array([span.start for span in self._spans])
        self.feature_count = self._spans[-1].stop
        self.precision = 1 / (np.concatenate(variances) + TUNING.pseudocount / total)

    def __call__(self, codes: Ints) -> Floats:
        """Return the `(row_count, feature_count)` features of these rows."""
        features = np.empty((len(codes), self.feature_count), np.float32)
        for table, span, column in zip(self._level_features, self._spans, codes.T, strict=True):
            features[:, span] = table[column]
        return features

    def iterate_columns(self, codes: Ints) -> Iterator[tuple[Floats, Floats]]:
        """Yield each column's features for these rows, and the precision of those features."""
        for table, span, column in zip(self._level_features, self._spans, codes.T, strict=True):
            yield table[column], self.precision[span]


def _build_indicators(proportions: Floats, max_features: int) -> tuple[Floats, Floats]:
    """Return `(level_count, feature_count)` indicators, and their Poisson variances.

    Beyond `max_features`, the levels are assigned to features cyclically by frequency rank.
    """
    rank = np.argsort(-proportions, kind="stable").argsort()
    feature_index = rank % min(max_features, int(np.count_nonzero(proportions)))
    return np.eye(feature_index.max() + 1, dtype=bool)[feature_index], sum_by_index(
        feature_index, proportions
    )


def _build_lower_tails(proportions: Floats, has_missing: bool) -> tuple[Floats, Floats]:
    """Return `(level_count, feature_count)` weighted indicators `level <= cut`, and variances.

    The missing level has the mean of each of those features, and a separate indicator.
    """
    known_proportions = proportions[: len(proportions) - has_missing]
    known_count = len(known_proportions)
    response_rate = known_proportions.sum()
    cdf = known_proportions.cumsum() / (response_rate or 1)
    cuts = np.flatnonzero(known_proportions)[:-1]
    if len(cuts) > TUNING.max_ordinal_features:
        quantile_index = (cdf[cuts] * TUNING.max_ordinal_features).astype(int)
        cuts = cuts[np.diff(quantile_index, prepend=-1) > 0]
    # Each cut is weighted by the probability of the two intervals next to it.
    interval_probabilities = np.diff(cdf[cuts], prepend=0, append=1)
    scales = np.sqrt(2 * (interval_probabilities[:-1] + interval_probabilities[1:]))
    features = (np.arange(known_count)[:, None] <= cuts) * scales
    variance = 2 * response_rate * cdf[cuts] * (1 - cdf[cuts])
    if has_missing:
        features = np.vstack([features, cdf[cuts] * scales])
    if has_missing or not len(cuts):
        features = np.column_stack([features, np.arange(len(proportions)) == known_count])
        variance = np.append(variance, 2 * response_rate * (1 - response_rate))
    return features.astype(np.float32), variance


class LandmarkKernel:
    """The kernel `k` between any rows and a random sample of landmark rows.

    On nominal columns the squared distance is twice the Hamming distance, so this is Aitchison and
    Aitken's kernel.

    Attributes:
        landmarks: The features of the landmark rows.
        proportions: The landmarks' normalized weights.
        landmark_distances: The squared distances between the landmarks.
        distance_scale: `s`, the weighted standard deviation of those squared distances.
    """

    def __init__(
        self,
        feature_map: ColumnFeatures,
        codes: Ints,
        weighted_counts: Floats,
        rng: np.random.Generator,
        landmark_count: int = TUNING.landmark_count,
    ) -> None:
        # The rows with the smallest keys are a weighted sample without replacement.
        keys = rng.standard_exponential(len(weighted_counts)) / weighted_counts
        landmark_rows = np.sort(keys.argsort()[:landmark_count])
        self.landmarks = feature_map(codes[landmark_rows])
        self.proportions = weighted_counts[landmark_rows] / weighted_counts[landmark_rows].sum()
        self.landmark_distances = self.compute_distances(self.landmarks)
        mean = self.proportions @ self.landmark_distances @ self.proportions
        variance = self.proportions @ (self.landmark_distances - mean) ** 2 @ self.proportions
        self.distance_scale = float(np.sqrt(variance)) or 1.0

    def compute_distances(self, features: Floats) -> Floats:
        """Return `(row_count, landmark_count)` squared distances, as `|f|^2 + |g|^2 - 2 f'g`."""
        distances = features @ (-2 * self.landmarks).T
        distances += np.square(features).sum(axis=1, keepdims=True)
        distances += np.square(self.landmarks).sum(axis=1)
        return np.maximum(distances, 0, out=distances)

    def evaluate(self, distances: Floats, decay_rate: float) -> Floats:
        """Return the kernel's values at these squared distances."""
        return np.exp(np.maximum(distances * (-decay_rate / self.distance_scale), _MIN_LOG_KERNEL))

    def compute_whitening(self, decay_rate: float) -> Floats:
        """Return the lower triangular `W` with `W'W = K^-1`, so `k(x, y) ≈ (W k_x)'(W k_y)`."""
        gram = self.evaluate(self.landmark_distances, decay_rate).astype(np.float64)
        gram[np.diag_indices_from(gram)] += _GRAM_JITTER
        return _invert_lower_triangular(np.linalg.cholesky(gram)).astype(np.float32)


def _invert_lower_triangular(lower: Floats) -> Floats:
    """Return the inverse of a lower triangular matrix, by recursion on blocks.

    `[[A, 0], [B, C]]` has the inverse `[[A^-1, 0], [-C^-1 B A^-1, C^-1]]`.
    """
    if (half := len(lower) // 2) < _MIN_BLOCK_SIZE:
        return np.linalg.inv(lower)
    a_inverse = _invert_lower_triangular(lower[:half, :half])
    c_inverse = _invert_lower_triangular(lower[half:, half:])
    corner = -c_inverse @ lower[half:, :half] @ a_inverse
    return np.block([[a_inverse, np.zeros_like(corner.T)], [corner, c_inverse]])


def compute_principal_components(
    variables: Sequence[Variable], codes: Ints, weighted_counts: Floats, component_count: int
) -> Floats:
    """Return the rows' leading kernel principal components, up to an additive constant.

    The kernel has the largest bandwidth. There are at most `component_count` columns.
    """
    feature_map = ColumnFeatures(variables, codes, weighted_counts)
    landmark_count = _LANDMARKS_PER_COMPONENT * component_count
    kernel = LandmarkKernel(
        feature_map, codes, weighted_counts, np.random.default_rng(0), landmark_count
    )
    decay_rate, proportions = TUNING.decay_rates[0], kernel.proportions
    # This subtracts the landmarks' mean, and scales each landmark by the root of its proportion.
    centering = (np.eye(len(proportions)) - proportions[:, None]) * np.sqrt(proportions)
    gram = kernel.evaluate(kernel.landmark_distances, decay_rate)
    eigenvalues, eigenvectors = np.linalg.eigh(centering.T @ gram @ centering)
    leading_indices = np.flatnonzero(eigenvalues > 1e-6 * max(eigenvalues[-1], 1e-6))[
        -component_count:
    ]
    projection = (
        centering @ eigenvectors[:, leading_indices] / np.sqrt(eigenvalues[leading_indices])
    )
    components = np.zeros((len(codes), max(len(leading_indices), 1)), np.float32)
    for rows in split_rows(len(codes), len(proportions)):
        values = kernel.evaluate(kernel.compute_distances(feature_map(codes[rows])), decay_rate)
        components[rows, : len(leading_indices)] = values @ projection
    return components
