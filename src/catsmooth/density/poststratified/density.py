"""A density that is multiplied by a factor in each stratum."""

from collections.abc import Sequence
from typing import override

import numpy as np

from catsmooth.arrays import Floats, Ints, log, log_sum_exp, split_range
from catsmooth.compute.workers import Workers
from catsmooth.density.density import (
    Density,
    Given,
    LogProbabilities,
    draw_indices_from_logs,
    group_by_missingness,
)

_VALUES_PER_BATCH = 2**24


class ReweightedDensity(Density):
    """The density `inner(x) * factors[stratum of x]`.

    The strata are the cells of the table of `stratum_variables`. The factors must keep the total
    probability at 1.
    """

    def __init__(self, inner: Density, stratum_variables: Sequence[int], factors: Floats) -> None:
        self.inner = inner
        self.stratum_variables = list(stratum_variables)
        self.log_factors = log(factors)
        self.space, self.may_simulate = inner.space, inner.may_simulate

    def get_log_factors(self, codes: Ints) -> Floats:
        """Return the log factor of each row, in which no stratum variable may be missing."""
        stratum_space = self.space.select_variables(self.stratum_variables)
        return self.log_factors[stratum_space.get_cell_index(codes[:, self.stratum_variables])]

    @override
    def compute_log_probability(self, codes: Ints, workers: Workers) -> LogProbabilities:
        """Return the scores of `codes`, summed over any stratum variables that are absent."""
        log_probabilities, errors = np.empty(len(codes)), np.zeros(len(codes))
        for selection, observed_mask in group_by_missingness(codes[:, self.stratum_variables]):
            absent_variables = np.array(self.stratum_variables)[~observed_mask].tolist()
            absent_space = self.space.select_variables(absent_variables)
            cell_count, row_indices = absent_space.cell_count, np.arange(len(codes))[selection]
            batch_size = _VALUES_PER_BATCH // (cell_count * codes.shape[1])
            for batch in split_range(len(row_indices), batch_size):
                rows = row_indices[batch]
                expanded = np.repeat(codes[rows].astype(self.space.code_dtype), cell_count, axis=0)
                if absent_variables:
                    cells = np.arange(len(expanded)) % cell_count
                    expanded[:, absent_variables] = absent_space.get_cell_codes(cells)
                scores = self.inner.compute_log_probability(expanded, workers)
                log_probabilities[rows], errors[rows] = _sum_over_strata(
                    scores, self.get_log_factors(expanded), cell_count
                )
        return LogProbabilities(log_probabilities, errors if errors.any() else None)

    @override
    def compute_log_table(
        self, variables: Sequence[int], given: Given, workers: Workers
    ) -> LogProbabilities:
        summed_variables = [
            v for v in self.stratum_variables if v not in variables and v not in given
        ]
        table_variables = [*variables, *summed_variables]
        batches = self.iterate_table_rows(table_variables, given)
        log_factors = np.concatenate([self.get_log_factors(codes) for codes in batches])
        scores = self.inner.compute_log_table(table_variables, given, workers)
        cell_count = self.space.select_variables(summed_variables).cell_count
        log_probabilities, errors = _sum_over_strata(scores, log_factors, cell_count)
        return LogProbabilities(log_probabilities, errors if errors.any() else None)

    @override
    def sample(self, count: int, given: Given, rng: np.random.Generator, workers: Workers) -> Ints:
        """Return rows drawn in two stages: the stratum, and then the row from `inner` given it."""
        free_variables = [variable for variable in self.stratum_variables if variable not in given]
        if not free_variables:
            return self.inner.sample(count, given, rng, workers)
        row_strata = draw_indices_from_logs(
            self.compute_log_table(free_variables, given, workers).log, count, rng
        )
        strata = np.unique(row_strata)
        stratum_codes = self.space.select_variables(free_variables).get_cell_codes(strata)
        codes = self.build_query_rows(count, given)
        for stratum, levels in zip(strata, stratum_codes, strict=True):
            row_mask = row_strata == stratum
            condition = {**given, **dict(zip(free_variables, levels.tolist(), strict=True))}
            codes[row_mask] = self.inner.sample(int(row_mask.sum()), condition, rng, workers)
        return codes


def _sum_over_strata(
    scores: LogProbabilities, log_factors: Floats, term_count: int
) -> tuple[Floats, Floats]:
    """Return the log sums of the reweighted scores, and their standard errors.

    Each sum has `term_count` consecutive terms. The errors of the terms are treated as independent.
    """
    log_terms = (scores.log + log_factors).reshape(-1, term_count)
    log_sums = log_sum_exp(log_terms)
    if scores.error is None:
        return log_sums, np.zeros(len(log_sums))
    fractions = np.exp(log_terms - np.maximum(log_sums, -1e300)[:, None])
    return log_sums, np.linalg.norm(fractions * scores.error.reshape(log_terms.shape), axis=1)
