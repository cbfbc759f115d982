"""The wild score bootstrap, which gives the null distribution under weights and clusters.

Weighted or clustered rows are not exchangeable, so they cannot be permuted. But the residual table
is a sum over independent sampling units `u`, which are clusters or else single observations, and
its mean is zero under the null hypothesis. A draw gives each term a random sign,

    F* = sum_u sign_u F_u,

which preserves the design covariance of the sum.

Sign flips reproduce only the observed variance, which costs power where a combination of levels is
rare. So without clusters, the variance `w^2 g g'` of a term with weight `w` is split at the cap
`c = sum w^2 / sum w`. The *capped* component `w min(w, c) g g'` is drawn by permutation, as the
null hypothesis implies, and only the *excess* `w max(w - c, 0) g g'` by sign flips. As the weights
become equal, the test becomes the permutation test.
"""

import numpy as np
lazy from scipy.sparse import csr_array

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.data.distinct import group_by_keys
from catsmooth.data.independence_data import IndependenceData, get_group_representatives
from catsmooth.estimation.hypothesis.permutation import PermutationSampler
from catsmooth.estimation.hypothesis.statistics import DependenceStatistics


class _WeightedPermutations:
    """A sampler of permuted tables with the covariance of independent, weighted margins.

    Each side's features are multiplied by the square root of their cell's mean weight, so that
    their unweighted second moments equal the weighted ones. Each stratum's tables are then scaled
    as if every observation contributed the variance `weight * capped weight`.

    Attributes:
        first_counts: The number of observations in each first cell.
        root_weights: The square root of the mean weight in each first cell.
        score_variances: `(stratum_count, score_count)`, the variance of a scaled, permuted score.
    """

    def __init__(
        self,
        first_cells: Ints,
        second_cells: Ints,
        rows: IndependenceData,
        residuals: Floats,
        capped_weights: Floats,
    ) -> None:
        # The scaled scores depend on the stratum, so the second cells are split by stratum.
        representative_rows, second_cells = group_by_keys(rows.stratum, second_cells)
        second_strata = rows.stratum[representative_rows]
        self.first_counts = sum_by_index(first_cells, rows.counts)
        self.root_weights = np.sqrt(
            sum_by_index(first_cells, rows.weighted_counts) / self.first_counts
        )
        second_counts = sum_by_index(second_cells, rows.counts)
        second_root_weights = np.sqrt(
            sum_by_index(second_cells, rows.weighted_counts) / second_counts
        )
        stratum_sizes = sum_by_index(rows.stratum, rows.counts)
        stratum_variances = stratum_sizes * sum_by_index(
            rows.stratum, rows.weighted_counts * capped_weights
        )
        stratum_scales = np.sqrt(stratum_variances) / sum_by_index(
            rows.stratum, rows.weighted_counts
        )
        scales = stratum_scales[second_strata] * second_root_weights
        scaled_residuals = residuals[representative_rows] * scales[:, None]
        scores = _center_by_group(scaled_residuals, second_strata, second_counts)
        degrees_of_freedom = np.maximum(stratum_sizes - 1, 1)[second_strata]
        self.score_variances = _sum_by_group(
            second_strata, second_counts / degrees_of_freedom, scores**2
        )
        self.sampler = PermutationSampler(
            first_cells, second_cells, rows.stratum, rows.counts, scores.astype(np.float32)
        )

    def draw_tables(self, table_count: int, rng: np.random.Generator) -> Floats:
        """Return `(first_cell_count, table_count, score_count)` residual tables."""
        tables = self.sampler.draw_tables(table_count, rng)
        return tables * self.root_weights.astype(np.float32)[:, None, None]


class WildBootstrapSampler:
    """A sampler of residual tables by sign flips, with the interface of `PermutationSampler`.

    Row `i` adds `sign * weight * (s_i - mean s)` to its first cell, where `s_i` is its scores and
    the mean is within its stratum. Without clusters, `weight` covers only the excess variance, and
    a permuted table supplies the capped variance. Each stratum's total is then subtracted from its
    cells, which centers the first side's features too.

    Attributes:
        observed: The observed residual table, with shape `(first_cell_count, score_count)`.
        draw_size: The largest number of cells, units or observations that one draw processes.
    """

    def __init__(
        self, first_cells: Ints, second_cells: Ints, rows: IndependenceData, scores: Floats
    ) -> None:
        self._cell_weights = sum_by_index(first_cells, rows.weighted_counts)
        self._cell_strata = rows.stratum[get_group_representatives(first_cells)]
        stratum_weights = sum_by_index(self._cell_strata, self._cell_weights)
        self._cell_proportions = self._cell_weights / stratum_weights[self._cell_strata]
        units = rows.get_sampling_units()
        self._unit_counts = units.multiplicities
        self._effective_unit_count = units.effective_size
        self.draw_size = max(len(self._cell_weights), len(self._unit_counts))

        residuals = _center_by_group(
            scores[second_cells].astype(np.float64), rows.stratum, rows.weighted_counts
        )
        weight_cap = (
            0
            if rows.is_clustered
            else rows.weighted_counts @ rows.weights / rows.weighted_counts.sum()
        )
        capped_weights = np.minimum(rows.weights, weight_cap)
        self._permutations = None
        if weight_cap:
            self._permutations = _WeightedPermutations(
                first_cells, second_cells, rows, residuals, capped_weights
            )
            self.draw_size = max(self.draw_size, self._permutations.sampler.draw_size)
        self._second_squares = self._sum_second_side_squares(
            first_cells, rows, residuals**2, capped_weights
        )
        self.observed = _sum_by_group(first_cells, rows.weighted_counts, residuals).astype(
            np.float32
        )

        # A unit with the fraction h of its stratum's weight pulls the mean toward itself, which
        # shrinks its variance by 1 - h. Bell and McCaffrey's correction restores that variance.
        row_weights = rows.weighted_counts / units.multiplicities[units.unit_index]
        unit_in_stratum = group_by_keys(units.unit_index, rows.stratum)[1]
        unit_weights = sum_by_index(unit_in_stratum, row_weights)[unit_in_stratum]
        leverage = unit_weights / sum_by_index(rows.stratum, rows.weighted_counts)[rows.stratum]
        unit_means = residuals - _center_by_group(residuals, unit_in_stratum, row_weights)
        residuals += unit_means * (np.maximum(1 - leverage, 1e-9) ** -0.5 - 1)[:, None]

        # Column u of `_unit_terms` is the flattened table `F_u`.
        score_count = scores.shape[1]
        entry_indices = first_cells.astype(np.intp)[:, None] * score_count + np.arange(score_count)
        excess_weights = row_weights * np.sqrt(1 - capped_weights / rows.weights)
        terms = (residuals * excess_weights[:, None]).astype(np.float32)
        self._unit_terms = csr_array(
            (terms.ravel(), (entry_indices.ravel(), units.unit_index.repeat(score_count)))
        )

    def _sum_second_side_squares(
        self, first_cells: Ints, rows: IndependenceData, squares: Floats, capped_weights: Floats
    ) -> Floats:
        """Return six `(first_cell_count, score_count)` sums of the squared residual scores.

        In order, they are:

        - `observed`, with the survey weights;
        - `expected`, the mean of `observed` under independence;
        - `flipped`, with the weights of the excess variance;
        - `capped`, with the weights of the capped variance;
        - `unbiased`, which is `expected` without its bias in small strata;
        - `permuted`, the variance that the permuted tables actually have.
        """
        excess_weights = rows.weights - capped_weights
        observed = _sum_by_group(first_cells, rows.weighted_counts, squares)
        flipped = _sum_by_group(first_cells, rows.weighted_counts * excess_weights, squares)
        capped = _sum_by_group(first_cells, rows.weighted_counts * capped_weights, squares)
        stratum_sums = _sum_by_group(rows.stratum, rows.weighted_counts, squares)
        expected = self._cell_proportions[:, None] * stratum_sums[self._cell_strata]
        stratum_weights = sum_by_index(rows.stratum, rows.weighted_counts)
        leverage = (
            sum_by_index(rows.stratum, rows.weighted_counts * rows.weights) / stratum_weights**2
        )
        unbiased = expected / np.maximum(1 - leverage, 1e-9)[self._cell_strata, None]
        permuted = np.zeros_like(observed)
        if (permutations := self._permutations) is not None:
            score_variances = permutations.score_variances[self._cell_strata]
            permuted = permutations.first_counts[:, None] * score_variances
        return np.array([observed, expected, flipped, capped, unbiased, permuted])

    def draw_tables(self, table_count: int, rng: np.random.Generator) -> Floats:
        """Return `F*` for random signs: `(first_cell_count, table_count, score_count)`."""
        bits = rng.integers(2, size=(len(self._unit_counts), table_count), dtype=bool)
        signs = 2 * bits.astype(np.float32) - 1
        # A unit that represents n identical observations gets the sum of n signs.
        repeated_mask = self._unit_counts > 1
        counts = self._unit_counts[repeated_mask, None].astype(np.int64)
        signs[repeated_mask] = 2 * rng.binomial(counts, 0.5, (len(counts), table_count)) - counts
        sums = (self._unit_terms @ signs).reshape(len(self._cell_weights), -1)
        if self._permutations is not None:
            permuted_tables = self._permutations.draw_tables(table_count, rng)
            sums += permuted_tables.swapaxes(1, 2).reshape(sums.shape)
        stratum_sums = _sum_by_group(self._cell_strata, np.ones(len(sums), np.float32), sums)
        sums -= self._cell_proportions.astype(np.float32)[:, None] * stratum_sums[self._cell_strata]
        return sums.reshape(len(sums), -1, table_count).swapaxes(1, 2)

    def rescale_draws(
        self, statistics: DependenceStatistics, pair_statistics: Floats, kernel_statistics: Floats
    ) -> None:
        """Scale the resampled statistics, in place, to their variance under the null hypothesis.

        Row 0 of each array holds the observed statistics, and is not changed.

        With `x` and `y` a row's squared residuals on the two sides, the variance under sign flips
        is proportional to `E[xy]`, and that under independence to `E[x] E[y]`. Like the Rao-Scott
        test, this takes the design effect from the former and applies it to the latter. The
        component from sign flips is never scaled down, so that a rare combination that is absent by
        chance does not appear significant.
        """
        column_squares = []
        total_squares = np.zeros((2, 1, len(self._cell_weights)))
        for features, precision in statistics.feature_map.iterate_columns(statistics.codes):
            squares = self._square_first_side(features)
            column_squares.append(squares @ precision)
            total_squares[:, 0] += squares.sum(axis=2)
        *score_starts, feature_score_count = statistics.scores.column_starts
        pair_statistics[1:] *= self._compute_scales(
            pair_statistics,
            np.stack(column_squares[: statistics.tested_column_count], axis=1),
            np.add.reduceat(self._second_squares[..., :feature_score_count], score_starts, axis=2),
        )
        kernel_squares = self._second_squares[..., statistics.scores.kernel_slice]
        kernel_statistics[1:] *= self._compute_scales(
            kernel_statistics, total_squares, kernel_squares.sum(axis=2, keepdims=True)
        )

    def _square_first_side(self, features: Floats) -> Floats:
        """Return the squared centered features, as the sign flips and the permutations use them.

        The shape is `(2, first_cell_count, feature_count)`.
        """
        flipped = _center_by_group(
            features.astype(np.float64), self._cell_strata, self._cell_weights
        )
        if (permutations := self._permutations) is None:
            return np.square([flipped, flipped])
        scaled_features = flipped * permutations.root_weights[:, None]
        permuted = _center_by_group(scaled_features, self._cell_strata, permutations.first_counts)
        return np.square([flipped, permuted])

    def _compute_scales(
        self, values: Floats, first_squares: Floats, second_squares: Floats
    ) -> Floats:
        """Return each statistic's null variance divided by the variance of its draws.

        Args:
            values: The observed statistics in row 0, followed by the resampled ones.
            first_squares: `_square_first_side`, summed over each statistic's features, with shape
                `(2, statistic_count, first_cell_count)`.
            second_squares: `_sum_second_side_squares`, summed over each statistic's scores.
        """
        variances = (first_squares[0] @ second_squares[:-1]).reshape(5, -1)
        observed, expected, flipped, capped, unbiased = variances
        observed = np.maximum(observed, 1e-30)
        permuted = (first_squares[1] @ second_squares[-1]).ravel()
        # The fraction of the flipped variance that is due to the effect itself is not inflated.
        mean_draws = values[1:].mean(axis=0)
        effect_fraction = values[0] / np.maximum(self._effective_unit_count * mean_draws, 1e-30)
        inflation = 1 + np.clip(expected / observed - 1, 0, 1e6) * np.maximum(
            1 - effect_fraction, 0
        )
        null_variance = flipped * inflation + unbiased * capped / observed
        scales = (null_variance + 1e-30) / (flipped + permuted + 1e-30)
        # In a small stratum, rows with small weights have larger residuals, which biases `capped`
        # down. So a scale below 1 moves toward 1 as the leverage rises, and is 1 in strata of two.
        leverage = 1 - expected / np.maximum(unbiased, 1e-30)
        return scales + np.maximum(1 - scales, 0) * np.clip(2 * leverage, 0, 1)


def _sum_by_group(group_index: Ints, weights: Floats, values: Floats) -> Floats:
    """Return each group's weighted sum of the rows of `values`."""
    return csr_array((weights, (group_index, np.arange(len(group_index))))) @ values


def _center_by_group(values: Floats, group_index: Ints, weights: Floats) -> Floats:
    """Return each row of `values` minus the weighted mean of its group."""
    normalized_weights = weights / sum_by_index(group_index, weights)[group_index]
    return values - _sum_by_group(group_index, normalized_weights, values)[group_index]
