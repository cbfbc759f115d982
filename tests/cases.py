"""Small seeded samples from every kind of space, and assertions against the oracle."""

import numpy as np
import oracle
import pytest

from catsmooth.compute.algorithm import CriterionProblem
from catsmooth.compute.factors import compute_log_bandwidth
from catsmooth.compute.leave_one_out import LeaveOneOut
from catsmooth.compute.space import Space
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import SurveyWeights
from catsmooth.density.kernel.selection.criteria import Criterion

CRITERIA = ["likelihood", "least-squares", "prediction-error"]
_CUSTOM_DISTANCES = np.array([[0, 0.5, 3], [0.5, 0, 2], [3, 2, 0]])
SPACES = {
    "binary": Space.from_nominal_sizes([2] * 6),
    "nominal": Space.from_nominal_sizes([3, 2, 1, 5, 3]),
    "ordinal": Space((4, 3, 5), (4, 0, 4)),
    "custom": Space((3, 4, 3), (0, 4, 0), {2: _CUSTOM_DISTANCES}),
    "structural-zeros": Space((3, 2, 4, 2), (3, 0, 0, 0), {}, (((0, 1), (2, 3)), ((2, 0), (3, 1)))),
}


class Sample:
    """A random sample, as single observations for the oracle and aggregated for the algorithms.

    Attributes:
        cell_indices: The cell of each observation.
        weights: The weight of each observation. Their mean is 1.
        codes: The distinct rows.
        weighted_counts: The total weight of each distinct row.
    """

    def __init__(self, space, size=25, weighted=False, seed=0):
        rng = np.random.default_rng(seed)
        grid = np.array(oracle.enumerate_cells(space.sizes))
        support_mask = [oracle.is_possible(space, cell) for cell in grid]
        cell_weights = rng.gamma(0.3, size=len(grid)) * support_mask
        self.space = space
        self.cell_indices = rng.choice(len(grid), size, p=cell_weights / cell_weights.sum())
        self.weights = rng.choice([0.3, 1.0, 4.0], size) if weighted else np.ones(size)
        self.weights /= self.weights.mean()
        distinct_cells, row_indices = np.unique(self.cell_indices, return_inverse=True)
        self.codes = grid[distinct_cells].astype(np.uint8)
        self.weighted_counts = np.bincount(row_indices, self.weights)
        groups = None
        if weighted:
            pairs, counts = np.unique(np.c_[row_indices, self.weights], axis=0, return_counts=True)
            groups = SurveyWeights(pairs[:, 0].astype(int), pairs[:, 1], counts.astype(float))
        self.leave_one_out = LeaveOneOut(self.weighted_counts[None], float(size), groups)

    def build_problem(self, **options):
        """Return this sample as a `CriterionProblem` with the given `options`."""
        return CriterionProblem(self.space, self.codes, self.leave_one_out, Workers(), **options)

    def compute_criterion(self, name, matrix):
        """Return the oracle's criterion `name` for the kernel `matrix`."""
        return oracle.compute_criterion(name, matrix, self.cell_indices, self.weights)

    def compute_estimate(self, matrix):
        """Return the oracle's flat probability table for the kernel `matrix`."""
        return oracle.compute_estimate(matrix, self.cell_indices, self.weights)


def sample_queries(space, count=40, seed=1):
    """Return random rows. In the second half, 40% of the codes are -1, to be marginalized."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, space.sizes, (count, len(space.sizes))).astype(space.code_dtype)
    second_half = codes[count // 2 :]
    second_half[rng.random(second_half.shape) < 0.4] = -1
    return codes


def assert_criterion_matches_oracle(algorithm, sample, name, bandwidth, matrix):
    """Check the criterion against the kernel `matrix`, and its gradient by finite differences."""
    criterion = Criterion(name, algorithm, sample.space)
    log_x = compute_log_bandwidth(bandwidth)[None] * criterion.get_distance_units(len(bandwidth))
    [objective], [gradient] = criterion.evaluate_objective(log_x)
    actual = float(criterion.convert_to_criterion(objective))
    assert actual == pytest.approx(sample.compute_criterion(name, matrix), rel=1e-10)
    if np.isfinite(actual):
        steps = 1e-5 * np.eye(len(bandwidth))
        upper = criterion.evaluate_objective(log_x + steps, False)[0]
        lower = criterion.evaluate_objective(log_x - steps, False)[0]
        np.testing.assert_allclose(gradient, (upper - lower) / 2e-5, rtol=1e-5, atol=1e-8)


def assert_density_equals(density, table, workers):
    """Check that point queries, tables and samples from `density` agree with the flat `table`."""
    sizes = density.space.sizes
    queries = sample_queries(density.space)
    for batch in (queries, queries[:20], queries[:1], queries[:0]):
        expected = [oracle.compute_marginal(sizes, table, row) for row in batch]
        actual = np.exp(density.compute_log_probability(batch, workers).log)
        np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=0)

    full_table = np.exp(density.compute_log_table(range(len(sizes)), {}, workers).log)
    np.testing.assert_allclose(full_table, table, rtol=1e-10, atol=0)

    # The axes are the first variable, the second, all middle variables, and the last.
    reshaped = table.reshape(sizes[0], sizes[1], -1, sizes[-1])
    first_mode = int(reshaped.sum(axis=(1, 2, 3)).argmax())
    second_mode = int(reshaped.sum(axis=(0, 2, 3)).argmax())
    actual = np.exp(density.compute_log_table([len(sizes) - 1, 0], {1: second_mode}, workers).log)
    np.testing.assert_allclose(actual, reshaped[:, second_mode].sum(axis=1).T.ravel(), rtol=1e-10)

    for given in ({}, {0: first_mode}, {1: second_mode}):
        matches_given = [
            all(cell[variable] == level for variable, level in given.items())
            for cell in oracle.enumerate_cells(sizes)
        ]
        joint = table * matches_given
        assert_samples_match_table(density, given, joint / joint.sum(), workers)


def assert_samples_match_table(density, given, table, workers, count=20_000):
    """Check that each cell's count in a sample is within 5 standard errors of its expectation."""
    rows = density.sample(count, given, np.random.default_rng(2), workers)
    counts = np.bincount(oracle.get_cell_indices(density.space.sizes, rows), minlength=len(table))
    assert not counts[table == 0].any()
    assert (np.abs(counts - count * table) <= 5 * np.sqrt(count * table) + 2).all()
