"""A latent class model, which supplies the initial imputations for slower models.

The variables are independent within a class, so missing values marginalize exactly and each EM
step needs only two sparse matrix products.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
lazy from scipy.sparse import csr_array

from catsmooth.arrays import Floats, Ints, get_spans, get_start_offsets, log
from catsmooth.compute.space import Space
from catsmooth.density.density import draw_states
from catsmooth.density.missing_data.pair_corrections import PairCorrection, find_pair_corrections


class LatentClassSettings(NamedTuple):
    """Settings tuned on imputation accuracy in 15 survey and classification sets of 1,000 rows.

    Attributes:
        class_counts: The number of classes in each mixture. The mixtures are fitted independently
            and averaged.
        prior_count: The size of each class's Dirichlet prior around the marginal proportions.
        step_count: The total number of EM steps.
        max_value_count: The largest number of values to fit. Larger data are subsampled by row.
        subsample_size: The number of rows used in all but the last `final_step_count` steps.
        max_corrected_levels: The largest total number of levels that gets pair corrections.
    """

    class_counts: tuple[int, ...] = (8, 16, 32, 64)
    prior_count: float = 3.0
    step_count: int = 25
    max_value_count: int = 2**19
    subsample_size: int = 4096
    final_step_count: int = 3
    max_corrected_levels: int = 1024


SETTINGS = LatentClassSettings()


@dataclass(frozen=True, eq=False)
class LatentClassModel:
    """An average of several mixtures of independent variables, with `K` classes in total.

    Attributes:
        log_weights: The unnormalized log weight of each class in its mixture, `(K,)`.
        probabilities: The probability of each level in each class, `(S, K)`.
        pair_corrections: For some variables, a residual association with one other variable.
    """

    space: Space
    log_weights: Floats
    probabilities: Floats
    pair_corrections: dict[int, PairCorrection] = field(default_factory=dict)

    @classmethod
    def fit(
        cls, space: Space, codes: Ints, weighted_counts: Floats, rng: np.random.Generator
    ) -> Self:
        """Return the model fitted by EM to the rows `codes`, which may have missing values."""
        max_rows = SETTINGS.max_value_count // codes.shape[1]
        codes, weighted_counts = _subsample_rows(codes, weighted_counts, max_rows, rng)
        indicators = _build_indicators(codes, space.sizes)
        level_totals = indicators.T @ weighted_counts
        margins = _to_class_probabilities(level_totals[:, None] + 0.5, space.sizes)
        pseudocounts = SETTINGS.prior_count * margins

        # Each class is initialized halfway between the margins and one random row.
        class_count = sum(SETTINGS.class_counts)
        seed_rows = rng.choice(len(codes), class_count, p=weighted_counts / weighted_counts.sum())
        seed_counts = SETTINGS.prior_count * indicators[seed_rows].T.toarray()
        probabilities = _to_class_probabilities(seed_counts + pseudocounts, space.sizes)
        model = cls(space, np.zeros(class_count), probabilities)

        sample_codes, sample_counts = _subsample_rows(
            codes, weighted_counts, SETTINGS.subsample_size, rng
        )
        sample_indicators = _build_indicators(sample_codes, space.sizes)
        sample_step_count = SETTINGS.step_count - SETTINGS.final_step_count
        model = model._run_em(sample_indicators, sample_counts, pseudocounts, sample_step_count)
        model = model._run_em(indicators, weighted_counts, pseudocounts, SETTINGS.final_step_count)
        if sum(space.sizes) > SETTINGS.max_corrected_levels:
            return model
        weights = np.exp(model.log_weights)
        two_way = (model.probabilities * (weights / weights.sum())) @ model.probabilities.T
        corrections = find_pair_corrections(indicators, weighted_counts, two_way, space.sizes)
        return replace(model, pair_corrections=corrections)

    def _run_em(
        self, indicators: csr_array, weighted_counts: Floats, pseudocounts: Floats, step_count: int
    ) -> Self:
        """Return the model after `step_count` steps of EM."""
        weighted_indicators = (indicators.T * weighted_counts.astype(np.float32)).tocsr()
        model = self
        for _ in range(step_count):
            responsibilities = model._compute_responsibilities(indicators)
            level_counts = weighted_indicators @ responsibilities + pseudocounts
            model = replace(
                self,
                log_weights=np.log(weighted_counts @ responsibilities + 1),
                probabilities=_to_class_probabilities(level_counts, self.space.sizes),
            )
        return model

    def _compute_responsibilities(self, indicators: csr_array) -> Floats:
        """Return each row's posterior class probabilities, which sum to 1 within each mixture."""
        result = indicators @ np.log(self.probabilities) + self.log_weights.astype(np.float32)
        for classes in get_spans(SETTINGS.class_counts):  # Apply the softmax in place.
            mixture = result[:, classes]
            np.exp(mixture - mixture.max(axis=1, keepdims=True), out=mixture)
            mixture /= mixture.sum(axis=1, keepdims=True)
        return result

    def sample_completions(self, codes: Ints, log_level_factors: Floats, uniforms: Floats) -> Ints:
        """Return random completions of the rows, `(draws, rows, variables)`.

        Values that have no possible completion stay missing.

        Args:
            log_level_factors: A term to add to each level's log probability, `(S,)`.
            uniforms: Random numbers `(draws, rows, variables + 1)`. The last selects the class.
        """
        draw_count, sizes = len(uniforms), self.space.sizes
        responsibilities = self._compute_responsibilities(_build_indicators(codes, sizes))
        classes = np.concatenate(
            [draw_states(responsibilities.T.copy(), points[:, -1]) for points in uniforms]
        )
        queries = np.tile(codes, (draw_count, 1))
        completions = queries.copy()
        log_probabilities, level_offsets = log(self.probabilities.T), get_start_offsets(sizes)
        log_probabilities = log_probabilities + log_level_factors
        for variables, combinations in _group_linked_variables(self.space):
            rows = np.flatnonzero((queries[:, variables] < 0).any(axis=1))
            variable_levels = list(zip(variables, combinations.T, strict=True))
            log_class_odds = sum(
                log_probabilities[:, level_offsets[variable] + levels]
                for variable, levels in variable_levels
            )
            odds = np.exp(log_class_odds)[classes[rows]]
            for variable, levels in variable_levels:
                if correction := self.pair_corrections.get(variable):
                    parent_codes = completions[rows, correction.parent]
                    has_parent = parent_codes >= 0
                    factors = np.exp(correction.log_factors[:, levels])
                    odds[has_parent] *= factors[parent_codes[has_parent]]
                query_codes = queries[rows, variable, None]
                odds *= (query_codes == levels) | (query_codes < 0)
            is_feasible = odds.any(axis=1)
            points = uniforms[..., variables[0]].ravel()[rows[is_feasible]]
            combination_indices = draw_states(odds[is_feasible].T, points)
            completions[rows[is_feasible, None], variables] = combinations[combination_indices]
        return completions.reshape(draw_count, *codes.shape)


def _subsample_rows(
    codes: Ints, weighted_counts: Floats, max_rows: int, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Return the rows and their counts, or a multinomial sample if they exceed `max_rows`."""
    if len(codes) <= max_rows:
        return codes, weighted_counts
    counts = rng.multinomial(max_rows, weighted_counts / weighted_counts.sum()).astype(float)
    return codes[counts > 0], counts[counts > 0]


def _build_indicators(codes: Ints, sizes: tuple[int, ...]) -> csr_array:
    """Return the one-hot encoding `(rows, S)` of `codes`, in which a missing value is all zeros."""
    observed_mask = codes >= 0
    columns = (codes + get_start_offsets(sizes))[observed_mask]
    row_offsets = np.append(0, observed_mask.sum(axis=1).cumsum())
    ones = np.ones(len(columns), np.float32)
    return csr_array((ones, columns, row_offsets), (len(codes), sum(sizes)))


def normalize_by_variable(weights: Floats, sizes: tuple[int, ...]) -> Floats:
    """Return `(rows, S)` weights scaled to sum to 1 within each variable, unless all are 0."""
    totals = np.add.reduceat(weights, get_start_offsets(sizes), axis=1)
    return weights / np.repeat(np.where(totals > 0, totals, 1), sizes, axis=1)


def _to_class_probabilities(counts: Floats, sizes: tuple[int, ...]) -> Floats:
    """Return `(S, K)` counts as float32 probabilities of each variable's levels in each class."""
    return normalize_by_variable(counts.T, sizes).T.astype(np.float32, order="C")


def _group_linked_variables(space: Space) -> list[tuple[list[int], Ints]]:
    """Return the sets of variables to sample jointly, each with its possible level combinations.

    Variables that structural zeros link form one set. Every other variable is a set by itself.
    """
    linked_variables = set(space.linked_variables)
    unlinked = [
        ([variable], np.arange(size)[:, None])
        for variable, size in enumerate(space.sizes)
        if variable not in linked_variables
    ]
    return [*zip(space.linked_groups, space.linked_combinations, strict=True), *unlinked]
