"""The problem description and the helpers that the truncated kernel's algorithms share."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.algorithm import CriterionProblem
from catsmooth.compute.factors import LOG_ZERO
from catsmooth.compute.leave_one_out import CriterionValue
from catsmooth.density.kernel.truncated.cutoff import Cutoff, StepBudget
from catsmooth.density.kernel.truncated.pairs import LevelPairs
from catsmooth.density.kernel.truncated.rows import RowDistances
from catsmooth.errors import LimitError, Option

# This allows a few seconds for one evaluation of the criterion.
MAX_OVERLAP_OPERATIONS = 1e11


@dataclass(frozen=True, eq=False, kw_only=True)
class TruncatedProblem(CriterionProblem):
    """A `CriterionProblem` with a cutoff, and its step budget if it has one."""

    cutoff: Cutoff
    budget: StepBudget | None

    @property
    def supports_row_algorithms(self) -> bool:
        """Whether the row-wise algorithms apply. They cannot take the empty cells of a batch."""
        has_only_observed_rows = self.is_single_sample and self.leave_one_out.weighted_counts.all()
        return bool(
            has_only_observed_rows and self.budget is not None and not self.space.structural_zeros
        )


def check_overlap_limit(pair_count: int, operations_per_pair: float, budget: StepBudget) -> None:
    """Raise `LimitError` if the overlaps of `pair_count` pairs would take too long."""
    if pair_count * operations_per_pair > MAX_OVERLAP_OPERATIONS:
        option = budget.cutoff.option
        max_pair_count = int(MAX_OVERLAP_OPERATIONS / operations_per_pair)
        raise LimitError(
            "With ",
            option,
            ", a squared-error criterion or the plug-in rule must sum over the cells in range of "
            f"each pair of rows, and here more than the limit of {max_pair_count:,} "
            "pairs need a separate sum. Use a smaller ",
            Option(option.keyword),
            ", none, or ",
            Option("criterion", "likelihood"),
            ".",
        )


def find_near_pairs(
    rows: RowDistances, level_pairs: LevelPairs, operations_per_pair: float
) -> tuple[Ints, Ints]:
    """Return the pairs `(2, P)` of distinct rows whose ranges may overlap, and their separations.

    The pairs are sorted by separation. Too many of them raise `LimitError`.
    """
    batches, pair_count = [], 0
    for block in rows.blocks:
        codes = rows.codes[block]
        terms = [
            level_pairs.compute_separations(factor.variables[:, 0], codes, distances)[None]
            for factor, distances in zip(
                rows.space.factors, rows.compute_distances(codes), strict=True
            )
        ]
        [separations] = rows.sum_terms(terms)
        first, second = np.nonzero(
            np.triu(separations <= 2 * level_pairs.budget.max_steps, block.start + 1)
        )
        batches.append([first + block.start, second, separations[first, second].astype(np.intp)])
        pair_count += len(first)
        check_overlap_limit(pair_count, operations_per_pair, level_pairs.budget)
    near_pairs = np.concatenate(batches, axis=1)
    near_pairs = near_pairs[:, near_pairs[2].argsort(kind="stable")]
    return near_pairs[:2], near_pairs[2]


def scale_exponentials(coefficients: Floats, logs: Floats) -> tuple[Floats, Floats]:
    """Return `coefficients * exp(logs - scale)` and `scale` `(1,)`, the largest relevant log."""
    logs = np.where(coefficients != 0, logs, -np.inf)
    scale = logs.max(initial=LOG_ZERO)
    return coefficients * np.exp(logs - scale), np.array([scale])


def concatenate_values(values: Iterable[CriterionValue]) -> CriterionValue:
    """Return `values` concatenated along the batch axis."""
    return CriterionValue(*(np.concatenate(fields) for fields in zip(*values, strict=True)))
