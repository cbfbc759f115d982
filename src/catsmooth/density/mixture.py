"""A finite mixture of densities."""

from collections.abc import Sequence
from typing import override

import numpy as np

from catsmooth.arrays import Floats, Ints, log, log_sum_exp
from catsmooth.compute.factors import LOG_ZERO
from catsmooth.compute.workers import Workers
from catsmooth.density.density import Density, Given, LogProbabilities, draw_indices_from_logs


class MixtureDensity(Density):
    """`p(x) = sum_k weights[k] p_k(x)`, where `p_k` are the `members`."""

    def __init__(self, members: Sequence[Density], weights: Floats) -> None:
        self.members, self.weights = members, weights
        self.space = members[-1].space
        self.may_simulate = any(member.may_simulate for member in members)

    def _average(self, scores: Sequence[LogProbabilities]) -> LogProbabilities:
        """Return the mixture's scores from its members', with independent simulation errors."""
        logs = np.array([score.log for score in scores]) + log(self.weights)[:, None]
        total = log_sum_exp(logs, axis=0)
        variances = [
            (score.error * np.exp(weighted_logs - np.maximum(total, LOG_ZERO))) ** 2
            for score, weighted_logs in zip(scores, logs, strict=True)
            if score.error is not None
        ]
        return LogProbabilities(total, np.sqrt(np.sum(variances, axis=0)) if variances else None)

    @override
    def compute_log_probability(self, codes: Ints, workers: Workers) -> LogProbabilities:
        return self._average(
            [member.compute_log_probability(codes, workers) for member in self.members]
        )

    @override
    def compute_log_table(
        self, variables: Sequence[int], given: Given, workers: Workers
    ) -> LogProbabilities:
        return self._average(
            [member.compute_log_table(variables, given, workers) for member in self.members]
        )

    @override
    def sample(self, count: int, given: Given, rng: np.random.Generator, workers: Workers) -> Ints:
        logs = log(self.weights)
        if given:
            row = self.build_query_rows(1, given)
            logs += [member.compute_log_probability(row, workers).log[0] for member in self.members]
        member_indices = draw_indices_from_logs(logs, count, rng)
        codes = self.build_query_rows(count, given)
        for index in np.unique(member_indices):
            rows = np.flatnonzero(member_indices == index)
            codes[rows] = self.members[index].sample(len(rows), given, rng, workers)
        return codes
