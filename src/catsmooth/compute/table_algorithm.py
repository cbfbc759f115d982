"""The table algorithm, which applies the kernel to the full contingency table."""

from functools import cached_property
from typing import override

import numpy as np

from catsmooth.arrays import Floats, log, split_range
from catsmooth.compute.algorithm import Algorithm, CriterionProblem
from catsmooth.compute.anova import AnovaDecomposition
from catsmooth.compute.kronecker import KroneckerOperator, Normalizer, build_support_mask
from catsmooth.compute.leave_one_out import CriterionValue, PairSum, SquaredError, SquaredErrorName
from catsmooth.compute.space import MAX_TABLE_CELLS, Space

_ROWS_PER_TASK = 2**14
_OPERATIONS_PER_ROW = 1500.0


class TableAlgorithm(Algorithm):
    """Evaluates the criteria of the Aitchison-Aitken kernel on any table that fits in memory."""

    def __init__(self, problem: CriterionProblem) -> None:
        self.space = problem.space
        self.leave_one_out = problem.leave_one_out
        self.cell_indices = self.space.get_cell_index(problem.codes)
        self.workers = problem.workers.copy_without_executor()
        self.settings = problem.settings
        self.parameter_count = len(self.space.sizes)
        self.operation_count = self.estimate_operations(self.space, problem.row_count)
        self.base = build_support_mask(self.space)

    @classmethod
    def estimate_cost(cls, problem: CriterionProblem) -> float:
        """Return the operation count of a search, or infinity if `problem` is unsupported."""
        space = problem.space
        if space.cell_count > MAX_TABLE_CELLS or problem.needs_log_domain:
            return np.inf
        uses_anova = (
            problem.shared_bandwidth_count
            and not problem.is_likelihood
            and AnovaDecomposition.is_supported(space, problem.leave_one_out)
        )
        pass_count = 1 if uses_anova else problem.evaluation_count
        return pass_count * cls.estimate_operations(space, problem.row_count)

    @staticmethod
    def estimate_operations(space: Space, row_count: int) -> float:
        """Return the operation count of one evaluation."""
        return (
            70.0 * space.cell_count * max(1.0, space.log_cell_count)
            + _OPERATIONS_PER_ROW * row_count
        )

    def _scatter(self, values: Floats) -> Floats:
        """Return flat tables `(B, t)` with `values` `(B, u)` at the observed cells."""
        table = np.zeros((len(values), self.space.cell_count))
        table[:, self.cell_indices] = values
        return table

    def _divide_by_totals(self, values: Floats, totals: Floats) -> Floats:
        """Return the table of `values`, with each cell divided by its total weight."""
        table = self._scatter(values)
        return np.divide(table, totals, out=table if len(table) >= len(totals) else None)

    @override
    def evaluate_likelihood(self, log_w: Floats, with_gradient: bool) -> CriterionValue:
        weights = KroneckerOperator(self.space, log_w, self.workers, self.settings)
        normalizer = Normalizer(weights, self.base)
        sources = self._divide_by_totals(self.leave_one_out.weighted_counts, normalizer.table)
        adjoint = weights.apply_off_diagonal(sources)
        diagonal_adjoint = None if normalizer.is_constant else np.zeros_like(adjoint)
        tables = adjoint, diagonal_adjoint, normalizer.table
        operation_count = _OPERATIONS_PER_ROW * len(self.cell_indices)
        block_values = self.workers.map(
            self._score_rows,
            tables,
            split_range(len(self.cell_indices), _ROWS_PER_TASK),
            operation_count,
        )
        value = sum(block_values, np.zeros(1))
        if not with_gradient:
            return CriterionValue(value, None)
        # Clear the unobserved cells, which still hold their kernel sums.
        adjoint *= sources > 0
        # With a constant Z, the criterion is log Z minus a mean log of sums.
        if diagonal_adjoint is None:
            normalizer_gradient = normalizer.compute_gradient(np.full((len(adjoint), 1), -1.0))
        else:
            diagonal_adjoint += weights.apply_off_diagonal(adjoint) * sources
            normalizer_gradient = normalizer.compute_gradient(diagonal_adjoint)
        del tables, diagonal_adjoint, normalizer
        return CriterionValue(
            value, weights.compute_gradient(adjoint, sources, overwrite=True) - normalizer_gradient
        )

    def _score_rows(self, tables: tuple[Floats, Floats | None, Floats], rows: slice) -> Floats:
        """Return the likelihood criterion of `rows`, and overwrite their sums with adjoints.

        `tables` holds the off-diagonal sums, the output table for the diagonal adjoints, and `Z`.
        """
        sums, diagonal_adjoint, totals = tables
        cells = self.cell_indices[rows]
        row_sums = sums.take(cells, axis=1)
        log_diagonal = -np.log(totals if totals.shape[1] == 1 else totals.take(cells, axis=1))
        value, d_off_diagonal, d_diagonal = self.leave_one_out.evaluate_likelihood(
            rows, log(row_sums), log_diagonal
        )
        sums[:, cells] = d_off_diagonal / np.maximum(row_sums, 1e-300)
        if diagonal_adjoint is not None:
            diagonal_adjoint[:, cells] = d_diagonal
        return value

    @cached_property
    def _anova(self) -> AnovaDecomposition | None:
        """The ANOVA decomposition, or None if it does not apply."""
        if self.base is None and AnovaDecomposition.is_supported(self.space, self.leave_one_out):
            return AnovaDecomposition(self.space, self.leave_one_out, self._scatter)
        return None

    @override
    def evaluate_squared_error(
        self, log_w: Floats, name: SquaredErrorName, with_gradient: bool
    ) -> CriterionValue:
        if self._anova is not None:
            return self._anova.evaluate_squared_error(log_w, name)
        form = self.leave_one_out.get_squared_error(name)
        weights = KroneckerOperator(self.space, log_w, self.workers, self.settings)
        normalizer = Normalizer(weights, self.base)
        weighted_counts = self.leave_one_out.weighted_counts
        value, derivative = self._compute_diagonal_terms(log_w, normalizer, form, with_gradient)

        sources = self._divide_by_totals(weighted_counts, normalizer.table)
        smoothed = self._apply_mask(weights.apply_matrix(sources))
        adjoint = self._scatter(-2 * form.cross.weight * weighted_counts)
        value += np.einsum("...i,...i->...", adjoint, smoothed)
        if form.overlap.weight.size == 1:
            value += form.overlap.weight.item() * np.einsum("bi,bi->b", smoothed, smoothed)
            smoothed *= 2 * form.overlap.weight
            terms = [(np.add(smoothed, adjoint, out=smoothed), sources)]
        else:
            weighted = self._divide_by_totals(
                form.overlap.weight * weighted_counts, normalizer.table
            )
            smoothed_weighted = self._apply_mask(weights.apply_matrix(weighted))
            value += np.einsum("bi,bi->b", smoothed_weighted, smoothed)
            terms = [(smoothed_weighted + adjoint, sources), (smoothed, weighted)]
        del adjoint
        if not with_gradient:
            return CriterionValue(value, None)
        for left, right in terms:
            derivative += weights.compute_gradient(left, right)
            derivative -= normalizer.compute_gradient(weights.apply_matrix(left) * right)
        return CriterionValue(value, derivative)

    def _apply_mask(self, table: Floats) -> Floats:
        return table if self.base is None else table * self.base

    def _compute_diagonal_terms(
        self, log_w: Floats, normalizer: Normalizer, form: SquaredError, with_gradient: bool
    ) -> tuple[Floats, Floats]:
        """Return the leave-one-out corrections on the diagonals, and their gradient.

        The diagonals are `K[i, i] = 1 / Z(w)` and `(K'K)[i, i] = Z(w^2) / Z(w)^2`.
        """

        def scatter_removed(pairs: PairSum) -> Floats:
            return self._divide_by_totals(
                pairs.removed * self.leave_one_out.weighted_counts, normalizer.table
            )

        cross = scatter_removed(form.cross)
        value = 2 * cross.sum(axis=1)
        derivative = (
            -2 * normalizer.compute_gradient(cross) if with_gradient else np.zeros_like(log_w)
        )
        if form.overlap.removed.any():
            squared = Normalizer(
                KroneckerOperator(self.space, 2 * log_w, settings=self.settings), self.base
            )
            overlap = scatter_removed(form.overlap) * squared.table / normalizer.table
            value -= overlap.sum(axis=1)
            if with_gradient:
                derivative += 2 * (
                    normalizer.compute_gradient(overlap) - squared.compute_gradient(overlap)
                )
        return value, derivative
