"""The pseudo-Bayes kernel: `(1 - w) * frequencies + w / t` (Grund 1993, 2.2)."""

from typing import override

import numpy as np

from catsmooth.arrays import Floats, Ints, log
from catsmooth.compute.algorithm import Algorithm, CriterionProblem
from catsmooth.compute.kronecker import build_support_mask
from catsmooth.compute.leave_one_out import CriterionValue, LeaveOneOut, PairSum, SquaredErrorName
from catsmooth.compute.space import Space
from catsmooth.data.schema import Schema
from catsmooth.density.density import Density
from catsmooth.density.kernel.aitchison_aitken.kernel import AitchisonAitken
from catsmooth.density.kernel.base import Kernel
from catsmooth.density.mixture import MixtureDensity
from catsmooth.density.point_masses import PointMasses
from catsmooth.io.model_files.archive import StateDict


class PseudoBayes(Kernel):
    """The kernel that shrinks the frequencies toward the uniform distribution by a weight `w`."""

    name = "pseudo-bayes"

    @override
    def to_dict(self, space: Space) -> StateDict:
        return {"kernel": "pseudo-bayes"}

    @classmethod
    @override
    def from_dict(cls, record: StateDict, schema: Schema) -> PseudoBayes:
        return cls()

    @override
    def select_algorithm(self, problem: CriterionProblem) -> Algorithm:
        return PseudoBayesAlgorithm(problem.space.log_support_size, problem.leave_one_out)

    @override
    def build_density(
        self, space: Space, codes: Ints, weighted_counts: Floats, bandwidth: Floats
    ) -> Density:
        frequencies = PointMasses(space, codes, weighted_counts / weighted_counts.sum())
        return MixtureDensity(
            [frequencies, build_uniform_density(space, codes)],
            np.array([1 - bandwidth[0], bandwidth[0]]),
        )

    @override
    def smooth_tables(self, space: Space, bandwidth: Floats, tables: Floats) -> Floats:
        base, w = build_support_mask(space), bandwidth[:, :1]
        uniform_probability = 1 / space.cell_count if base is None else base / base.sum()
        return (1 - w) * tables + w * tables.sum(axis=1, keepdims=True) * uniform_probability


def build_uniform_density(space: Space, codes: Ints) -> Density:
    """Return the uniform distribution on the cells that are not structural zeros.

    It is the Aitchison-Aitken kernel at `w = 1`, centered on the first row of `codes`.
    """
    return AitchisonAitken().build_density(space, codes[:1], np.ones(1), np.ones(len(space.sizes)))


class PseudoBayesAlgorithm(Algorithm):
    """Evaluates the pseudo-Bayes criteria, which depend only on the counts."""

    parameter_count = 1

    def __init__(self, log_cell_count: float, leave_one_out: LeaveOneOut) -> None:
        self.log_cell_count = log_cell_count
        self.leave_one_out = leave_one_out
        self.operation_count = 1500.0 * leave_one_out.weighted_counts.shape[1]

    @override
    def evaluate_likelihood(self, log_w: Floats, with_gradient: bool) -> CriterionValue:
        weighted_counts, w = self.leave_one_out.weighted_counts, np.exp(log_w)
        log_uniform_weight = log_w - self.log_cell_count
        log_diagonal = np.logaddexp(log(1 - w), log_uniform_weight)
        value, d_off_diagonal, d_diagonal = self.leave_one_out.evaluate_likelihood(
            slice(0, weighted_counts.shape[1]),
            log_uniform_weight
            + log(np.maximum(self.leave_one_out.sample_size - weighted_counts, 0)),
            log_diagonal,
        )
        log_diagonal_gradient = np.expm1(-self.log_cell_count) * np.exp(
            np.minimum(log_w - log_diagonal, 300)
        )
        return CriterionValue(
            value, (d_off_diagonal + d_diagonal * log_diagonal_gradient).sum(axis=1, keepdims=True)
        )

    def _compute_quadratic_coefficients(
        self, name: SquaredErrorName
    ) -> tuple[Floats, Floats, Floats]:
        """Return `a`, `b` and `c`, where the criterion is `a (1 - w)^2 - 2 b (1 - w) + c`."""
        uniform_probability = np.exp(-self.log_cell_count)

        def sum_components(pairs: PairSum) -> tuple[Floats, Floats]:
            """Return the pair sums of the identity matrix and of the uniform kernel."""
            off_diagonal_weights, diagonal_weights = self.leave_one_out.split_coefficients(pairs)
            off_diagonal_sums = off_diagonal_weights * (
                self.leave_one_out.sample_size - self.leave_one_out.weighted_counts
            )
            return diagonal_weights.sum(axis=1), uniform_probability * (
                off_diagonal_sums + diagonal_weights
            ).sum(axis=1)

        overlap, cross = map(sum_components, self.leave_one_out.get_squared_error(name))
        return overlap[0] - overlap[1], cross[0] - cross[1], overlap[1] - 2 * cross[1]

    @override
    def evaluate_squared_error(
        self, log_w: Floats, name: SquaredErrorName, with_gradient: bool
    ) -> CriterionValue:
        a, b, c = self._compute_quadratic_coefficients(name)
        w = np.exp(log_w[:, 0])
        return CriterionValue(
            (a * (1 - w) - 2 * b) * (1 - w) + c, (2 * w * (b - a * (1 - w)))[:, None]
        )

    @override
    def solve_closed_form(self, name: SquaredErrorName) -> Floats:
        """Return the exact minimizer. For unweighted prediction error it is Stone's."""
        a, b, _ = self._compute_quadratic_coefficients(name)
        return np.clip(1 - np.divide(b, a, out=np.zeros_like(a), where=a > 1e-15), 0, 1)
