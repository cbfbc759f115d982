"""Sequential donor sampling of numeric values within the bins that a joint model has drawn.

Each numeric column has a regression tree for each of its bins. The predictors are the
target-encoded categorical variables, the normal scores of the numbers already drawn, the bins of
the other numbers, and a ridge regression on all of those. A value is taken from a random training
row, the donor, in the leaf. If that value was observed once, it is replaced by a uniform draw
between its two neighbors.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
lazy from scipy.special import ndtri

from catsmooth.arrays import Floats, Ints, split_range, sum_by_index
from catsmooth.data.bins import Bins
from catsmooth.data.observations import Observations
from catsmooth.density.synthetic.donor_tree import MIN_LEAF_SIZE, DonorForest

_MAX_DONORS = 2**14
_MAX_PREDICTORS = 24
# The limit on rows times variables, both for the donors and for one batch of sampled rows.
_MAX_BATCH_VALUES = 2**22
_RIDGE_PENALTY = 0.1


@dataclass(frozen=True, eq=False)
class _DonorDistribution:
    """The marginal distribution of the donors' values in one numeric column.

    Attributes:
        values: The distinct values, ascending.
        scores: The normal score of each of `values`.
        bin_scores: The mean normal score at each code. A missing value scores 0.
        lower_bounds: With `upper_bounds`, the interval from which each of `values` is redrawn. It
            is a single point unless the value was observed once.
        value_index: Each donor's index in `values`, or `len(values)` if its value is missing.
    """

    bins: Bins
    values: Floats
    scores: Floats
    bin_scores: Floats
    lower_bounds: Floats
    upper_bounds: Floats
    value_index: Ints

    @classmethod
    def fit(cls, bins: Bins, numbers: Floats, counts: Floats) -> Self:
        """Return the distribution of the donors' `numbers`, in which NaN is a missing value."""
        values = np.unique(numbers[~np.isnan(numbers)])
        value_index = values.searchsorted(numbers)
        value_counts = sum_by_index(value_index, counts, len(values))[: len(values)]
        midranks = value_counts.cumsum() - value_counts / 2
        scores = ndtri(midranks / max(float(value_counts.sum()), 1))

        codes, code_count = bins.find_bin_index(values), len(bins.edges) + 2
        bin_counts = np.maximum(sum_by_index(codes, value_counts, code_count), 1)
        bin_scores = sum_by_index(codes, value_counts * scores, code_count) / bin_counts

        # The interval of a singleton extends to its neighbors, but not beyond its bin.
        index, is_singleton = np.arange(len(values)), value_counts == 1
        lower_bounds = values[index - (is_singleton & (np.diff(codes, prepend=-1) == 0))]
        upper_bounds = values[index + (is_singleton & (np.diff(codes, append=-1) == 0))]
        return cls(bins, values, scores, bin_scores, lower_bounds, upper_bounds, value_index)

    def compute_scores(self, numbers: Floats) -> Floats:
        """Return the normal score of each number, or 0 where it is missing."""
        if not len(self.values):
            return np.zeros(len(numbers))
        return np.where(np.isnan(numbers), 0, np.interp(numbers, self.values, self.scores))

    def draw_numbers(self, codes: Ints, donors: Ints, rng: np.random.Generator) -> Floats:
        """Return each donor's smoothed value, or a draw from the bin where the donor is -1."""
        numbers, has_donor = np.empty(len(codes)), donors >= 0
        index, decimals = self.value_index[donors[has_donor]], self.bins.distribution.decimals
        values = rng.uniform(self.lower_bounds[index], self.upper_bounds[index])
        # Adding 0.0 turns a rounded -0.0 into 0.0.
        numbers[has_donor] = values if decimals is None else values.round(decimals) + 0.0
        numbers[~has_donor] = self.bins.draw_values(codes[~has_donor], rng)
        return numbers


class _TreePredictors(NamedTuple):
    """The predictors of one column's trees: the variables that are most correlated with it.

    Attributes:
        numeric_columns: The numeric columns whose normal scores are predictors.
        target_encodings: For each categorical predictor, the centered target's mean at each level.
        coefficients: The coefficients of a ridge regression on both kinds of predictor. Its
            prediction is one more feature.
    """

    numeric_columns: list[int]
    target_encodings: dict[int, Floats]
    coefficients: Floats

    @classmethod
    def fit(
        cls, column: int, scores: Floats, codes: Ints, sizes: Ints, target: Floats, counts: Floats
    ) -> _TreePredictors:
        """Return the predictors of `target`, which holds the exact normal scores of `column`.

        `scores` and `codes` are the results of `NumberSampler._encode_rows`.
        """
        sample_size, numeric_count = max(float(counts.sum()), 1), len(scores)
        weighted_target = counts * (target - counts @ target / sample_size)
        # The candidates are the numeric columns and then all the variables' codes. They are ranked
        # by the sum of squares that each explains by itself.
        centered = scores - (scores @ counts / sample_size)[:, None]
        explained_squares = list((centered @ weighted_target) ** 2 / (centered**2 @ counts + 1e-9))
        encodings = []
        for variable_codes, level_count in zip(codes, sizes, strict=True):
            level_counts = sum_by_index(variable_codes, counts, level_count)
            level_sums = sum_by_index(variable_codes, weighted_target, level_count)
            encoding = level_sums / np.where(level_counts >= MIN_LEAF_SIZE, level_counts, np.inf)
            encodings.append(encoding)
            explained_squares.append(level_sums @ encoding)
        ranking = np.argsort(np.negative(explained_squares), kind="stable")
        indices = ranking[ranking != column][:_MAX_PREDICTORS].tolist()
        numeric_columns = [index for index in indices if index < numeric_count]
        variables = [index - numeric_count for index in indices if index >= numeric_count]
        target_encodings = {variable: encodings[variable] for variable in variables}
        predictors = cls(numeric_columns, target_encodings, np.zeros(len(indices)))

        features = predictors.compute_features(scores, codes)[:, :-1].astype(np.float64)
        features -= counts @ features / sample_size
        gram = features.T @ (features * counts[:, None])
        gram += (_RIDGE_PENALTY + 1e-10 * sample_size) * np.eye(len(indices))
        return predictors._replace(coefficients=np.linalg.solve(gram, weighted_target @ features))

    def compute_features(self, scores: Floats, codes: Ints) -> Floats:
        """Return `(rows, features)`, given normal scores and codes of shape `(columns, rows)`."""
        encoded = [encoding[codes[index]] for index, encoding in self.target_encodings.items()]
        features = np.vstack([scores[self.numeric_columns], *encoded])
        return np.vstack([features, self.coefficients @ features]).T.astype(np.float32)


class NumberSampler:
    """Donor trees for all the numeric columns of observations that retain their unbinned values."""

    def __init__(self, observations: Observations) -> None:
        assert observations.numbers is not None
        self._schema = schema = observations.schema
        self._batch_size = _MAX_BATCH_VALUES // len(schema.variables)
        rows, weights = _select_donors(
            observations.weighted_counts, min(_MAX_DONORS, self._batch_size)
        )
        codes, counts = observations.codes[rows], observations.counts[rows]
        columns = observations.numbers[rows].T
        self._distributions = [
            _DonorDistribution.fit(bins, numbers, counts)
            for bins, numbers in zip(schema.bins.values(), columns, strict=True)
        ]
        self._models: list[tuple[_TreePredictors, DonorForest]] = []
        scores, categorical_codes = self._encode_rows(codes)
        sizes = np.array(schema.level_counts)
        for column, variable in enumerate(schema.numeric_indices):
            distribution, is_observed = self._distributions[column], ~np.isnan(columns[column])
            target = distribution.compute_scores(columns[column])
            predictors = _TreePredictors.fit(
                column, scores, categorical_codes, sizes, target, counts * is_observed
            )
            roots = [
                np.flatnonzero(is_observed & (codes[:, variable] == code))
                for code in range(len(distribution.bin_scores))
            ]
            features = predictors.compute_features(scores, categorical_codes)
            forest = DonorForest.fit(roots, features, target, counts, weights)
            self._models.append((predictors, forest))
            scores[column] = target  # Later columns see this column's value, not only its bin.

    def draw_numbers(
        self, codes: Ints, given: Mapping[int, float], rng: np.random.Generator
    ) -> dict[int, Floats]:
        """Return the values of each numeric variable, by its index, with NaN where missing.

        Args:
            codes: Rows drawn from the joint model.
            given: The values at which some numeric variables are fixed.
        """
        numbers = np.empty((len(self._distributions), len(codes)))
        for batch in split_range(len(codes), self._batch_size):
            scores, categorical_codes = self._encode_rows(codes[batch])
            for column, variable in enumerate(self._schema.numeric_indices):
                distribution = self._distributions[column]
                if variable in given:
                    numbers[column, batch] = given[variable]
                else:
                    predictors, forest = self._models[column]
                    features = predictors.compute_features(scores, categorical_codes)
                    bin_codes = codes[batch, variable]
                    donors = forest.draw_donors(bin_codes, features, rng)
                    numbers[column, batch] = distribution.draw_numbers(bin_codes, donors, rng)
                scores[column] = distribution.compute_scores(numbers[column, batch])
        return dict(zip(self._schema.numeric_indices, numbers, strict=True))

    def _encode_rows(self, codes: Ints) -> tuple[Floats, Ints]:
        """Return the mean normal score of each numeric variable's bin, and every variable's code.

        Both have shape `(columns, rows)`. The code of a numeric variable becomes 1 if it is missing
        and otherwise 0.
        """
        categorical_codes = codes.T.copy()
        scores = np.empty((len(self._distributions), len(codes)))
        for column, variable in enumerate(self._schema.numeric_indices):
            distribution, bin_codes = self._distributions[column], codes[:, variable]
            scores[column] = distribution.bin_scores[bin_codes]
            categorical_codes[variable] = bin_codes > len(distribution.bins.edges)
        return scores, categorical_codes


def _select_donors(weights: Floats, max_count: int) -> tuple[Ints, Floats]:
    """Return up to `max_count` rows by seeded priority sampling, and their unbiased weights."""
    if len(weights) <= max_count:
        return np.arange(len(weights)), weights
    priorities = weights / (1 - np.random.default_rng(0).random(len(weights)))
    order = np.argsort(-priorities, kind="stable")
    rows = order[:max_count]
    return rows, np.maximum(weights[rows], priorities[order[max_count]])
