"""The interface of a fitted distribution over integer codes, and its dense-table form."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, override

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, log, split_range
from catsmooth.compute.factors import LOG_ZERO, LOG_ZERO_THRESHOLD
from catsmooth.compute.space import Space
from catsmooth.compute.workers import Workers
from catsmooth.data.schema import ABSENT
from catsmooth.errors import Option, OptionError

Given = Mapping[int, int]


class LogProbabilities(NamedTuple):
    """Log probabilities, and their standard errors where they were simulated."""

    log: Floats
    error: Floats | None = None


class Density(ABC):
    """A joint distribution over rows of codes. A variable coded `ABSENT` is marginalized out.

    Attributes:
        may_simulate: Some marginal probabilities are Monte Carlo estimates.
    """

    space: Space
    may_simulate = False

    @abstractmethod
    def compute_log_probability(self, codes: Ints, workers: Workers) -> LogProbabilities:
        """Return the log probability of each row of `(row_count, variable_count)` codes."""

    @abstractmethod
    def sample(self, count: int, given: Given, rng: np.random.Generator, workers: Workers) -> Ints:
        """Return `count` rows drawn from the distribution conditional on `given`."""

    def compute_log_table(
        self, variables: Sequence[int], given: Given, workers: Workers
    ) -> LogProbabilities:
        """Return `log P(variables, given)` for every cell of `variables`, flattened."""
        rows = self.iterate_table_rows(variables, given)
        return concatenate_log_probabilities(
            [self.compute_log_probability(codes, workers) for codes in rows]
        )

    def iterate_table_rows(self, variables: Sequence[int], given: Given) -> Iterator[Ints]:
        """Yield the cells of the table of `variables` as batches of query rows."""
        selected = self.space.select_variables(variables)
        for cells in split_range(selected.cell_count, 2**24 // len(self.space.sizes)):
            codes = self.build_query_rows(cells.stop - cells.start, given)
            codes[:, variables] = selected.get_cell_codes(np.arange(cells.start, cells.stop))
            yield codes

    def build_query_rows(self, count: int, given: Given) -> Ints:
        """Return `count` query rows with the levels of `given`, and `ABSENT` elsewhere."""
        codes = np.full((count, len(self.space.sizes)), ABSENT, self.space.code_dtype)
        if given:
            codes[:, list(given)] = list(given.values())
        return codes


class TableDensity(Density):
    """A distribution stored as the flat table of every cell's probability."""

    def __init__(self, space: Space, table: Floats) -> None:
        self.space, self.table = space, table

    @cached_property
    def _cumulative(self) -> Floats:
        return np.cumsum(self.table)

    def compute_marginal(self, variables: Sequence[int], given: Given) -> Floats:
        """Return `P(variables, given)` as a flat table, with axes in the order of `variables`."""
        table, leading_size, table_variables = self.table, 1, set(variables)
        for variable, size in enumerate(self.space.sizes):
            split = table.reshape(leading_size, size, -1)
            if variable in table_variables:
                leading_size *= size
            elif variable in given:
                table = split[:, given[variable]]
            else:
                table = split.sum(axis=1)
        axes = [variable for variable in variables if self.space.sizes[variable] > 1]
        shape = [self.space.sizes[variable] for variable in sorted(axes)]
        return table.reshape(shape).transpose(np.argsort(np.argsort(axes))).ravel()

    @override
    def compute_log_table(
        self, variables: Sequence[int], given: Given, workers: Workers
    ) -> LogProbabilities:
        return LogProbabilities(log(self.compute_marginal(variables, given)))

    @override
    def compute_log_probability(self, codes: Ints, workers: Workers) -> LogProbabilities:
        probability = np.empty(len(codes))
        for rows, observed_mask in group_by_missingness(codes):
            if observed_mask.all():
                probability[rows] = self.table[self.space.get_cell_index(codes[rows])]
                continue
            variables = np.flatnonzero(observed_mask).tolist()
            cells = (
                self.space.select_variables(variables).get_cell_index(codes[rows][:, observed_mask])
                if variables
                else 0
            )
            probability[rows] = self.compute_marginal(variables, {})[cells]
        return LogProbabilities(log(probability))

    @override
    def sample(self, count: int, given: Given, rng: np.random.Generator, workers: Workers) -> Ints:
        free = [variable for variable in range(len(self.space.sizes)) if variable not in given]
        cumulative = np.cumsum(self.compute_marginal(free, given)) if given else self._cumulative
        codes = self.build_query_rows(count, given)
        codes[:, free] = self.space.select_variables(free).get_cell_codes(
            draw_indices(cumulative, count, rng)
        )
        return codes


def group_by_missingness(codes: Ints) -> Iterator[tuple[slice | Ints, Bools]]:
    """Yield the row indices and the mask of observed variables, for each missingness pattern."""
    if codes.min(initial=0) >= 0:
        yield slice(None), np.ones(codes.shape[1], bool)
        return
    packed = np.packbits(codes >= 0, axis=1)
    keys = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}")[:, 0]
    order = np.argsort(keys, kind="stable")
    for rows in np.split(order, np.flatnonzero(keys[order][1:] != keys[order][:-1]) + 1):
        yield rows, codes[rows[0]] >= 0


def concatenate_log_probabilities(batches: Sequence[LogProbabilities]) -> LogProbabilities:
    """Return the scores of consecutive batches as one. An exact batch has zero errors."""
    logs = np.concatenate([batch.log for batch in batches])
    if all(batch.error is None for batch in batches):
        return LogProbabilities(logs)
    errors = [np.zeros(len(batch.log)) if batch.error is None else batch.error for batch in batches]
    return LogProbabilities(logs, np.concatenate(errors))


def restore_log_zeros(logs: Floats) -> Floats:
    """Return `logs` with values that derive from the finite `LOG_ZERO` set to minus infinity."""
    return np.where(logs < LOG_ZERO_THRESHOLD, -math.inf, logs)


def build_zero_probability_error() -> OptionError:
    """Return the error for conditioning on an event of probability zero."""
    return OptionError(
        "The combination in ",
        Option("given"),
        " has probability zero: it is declared impossible, or the kernel "
        "gives it no probability. Condition on other levels, or fit with a positive bandwidth.",
    )


def draw_indices(cumulative: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Return `count` indices, drawn in proportion to the increments of `cumulative`."""
    if not cumulative[-1] > 0:
        raise build_zero_probability_error()
    return np.searchsorted(cumulative, rng.random(count) * cumulative[-1], side="right")


def draw_indices_from_logs(logs: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Return `count` indices, drawn in proportion to `exp(logs)`."""
    logs = restore_log_zeros(logs)
    return draw_indices(np.cumsum(np.exp(logs - max(float(logs.max()), LOG_ZERO))), count, rng)


def draw_states(weights: Floats, uniforms: Floats) -> Ints:
    """Return a state drawn for each column of `(..., state_count, row_count)` weights.

    The draw is by inversion of `uniforms`. `weights` is overwritten.
    """
    states = weights.swapaxes(-2, 0)
    if uniforms.size < 256:
        np.cumsum(states, axis=0, out=states)
    else:  # `cumsum` along the first axis of a large array is several times slower.
        for earlier, later in pairwise(states):
            later += earlier
    return (states[:-1] <= uniforms * states[-1]).sum(axis=0, dtype=np.int16)
