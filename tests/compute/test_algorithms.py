"""Every algorithm for the cross-validation criteria, against the oracle."""

import numpy as np
import oracle
import pytest
from cases import CRITERIA, SPACES, Sample, assert_criterion_matches_oracle

from catsmooth.compute.algorithm import CriterionProblem, select_cheapest_algorithm
from catsmooth.compute.factors import HighCardinalityFactor
from catsmooth.compute.histogram_algorithm import HistogramAlgorithm
from catsmooth.compute.leave_one_out import LeaveOneOut
from catsmooth.compute.pattern_algorithm import PatternAlgorithm
from catsmooth.compute.settings import ExecutionSettings
from catsmooth.compute.space import Space
from catsmooth.compute.table_algorithm import TableAlgorithm
from catsmooth.compute.tile_algorithm import TileAlgorithm
from catsmooth.compute.workers import Workers
from catsmooth.density.kernel.matrix.kernel import MatrixKernel
from catsmooth.density.kernel.pseudo_bayes.kernel import PseudoBayes
from catsmooth.density.kernel.selection.criteria import Criterion

# These settings send a small sample through the chunked, threaded and compiled code paths.
SMALL_CHUNKS = ExecutionSettings(
    chunk_cells=16, min_threaded_cells=0, tile_rows=5, min_compiled_pairs=0
)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", CRITERIA)
@pytest.mark.parametrize("kind", SPACES)
@pytest.mark.parametrize("settings", [ExecutionSettings(), SMALL_CHUNKS], ids=["default", "chunks"])
def test_per_variable_criteria_match_oracle(kind, name, weighted, settings):
    sample = Sample(SPACES[kind], weighted=weighted)
    problem = sample.build_problem(settings=settings)
    algorithm_classes = [TableAlgorithm, TileAlgorithm]
    if sample.space.is_hamming:
        algorithm_classes.append(PatternAlgorithm)
    typical = np.random.default_rng(0).uniform(0.05, 0.9, len(sample.space.sizes))
    with_zero = typical * (np.arange(len(typical)) != 1)
    for bandwidth in (typical, typical * 1e-9, with_zero):
        matrix = oracle.build_kernel_matrix(sample.space, bandwidth)
        for algorithm_class in algorithm_classes:
            algorithm = algorithm_class(problem)
            assert_criterion_matches_oracle(algorithm, sample, name, bandwidth, matrix)


@pytest.mark.parametrize("name", CRITERIA)
@pytest.mark.parametrize("ordinal_level_count", [130, 100, 0], ids=["ordinal", "mixed", "nominal"])
def test_high_cardinality_criteria_match_oracle(ordinal_level_count, name):
    space = Space((2, 130, 2), (0, ordinal_level_count, 0))
    assert isinstance(space.axes[1], HighCardinalityFactor)
    sample = Sample(space, size=60, weighted=True)
    bandwidth = np.array([0.6, 0.8, 0.4])
    matrix = oracle.build_kernel_matrix(space, bandwidth)
    for algorithm_class in (TableAlgorithm, TileAlgorithm):
        algorithm = algorithm_class(sample.build_problem())
        assert_criterion_matches_oracle(algorithm, sample, name, bandwidth, matrix)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", CRITERIA)
@pytest.mark.parametrize("kind", ["binary", "nominal"])
def test_histogram_criteria_match_oracle(kind, name, weighted, compiled):
    sample = Sample(SPACES[kind], weighted=weighted)
    settings = ExecutionSettings(
        min_compiled_words=0 if compiled else np.inf, max_histogram_queries=7
    )
    for w in (0.0, 1e-9, 0.3, 1.0):
        matrix = oracle.build_kernel_matrix(sample.space, [w] * len(sample.space.sizes))
        algorithm = HistogramAlgorithm(sample.build_problem(settings=settings))
        assert_criterion_matches_oracle(algorithm, sample, name, np.array([w]), matrix)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", CRITERIA)
@pytest.mark.parametrize("kind", ["nominal", "structural-zeros"])
def test_pseudo_bayes_and_matrix_kernel_criteria_match_oracle(kind, name, weighted):
    sample = Sample(SPACES[kind], weighted=weighted)
    unrestricted_space = Space.from_nominal_sizes(sample.space.sizes)
    matrix_kernel = MatrixKernel(lambda w: oracle.build_pseudo_bayes_matrix(unrestricted_space, w))
    # A matrix kernel is set to 0 at the structural zeros, and then renormalized.
    masked = oracle.build_pseudo_bayes_matrix(unrestricted_space, 0.3)
    masked *= sample.space.support_mask[:, None]
    for kernel, matrix in (
        (PseudoBayes(), oracle.build_pseudo_bayes_matrix(sample.space, 0.3)),
        (matrix_kernel, masked / masked.sum(axis=0)),
    ):
        algorithm = kernel.select_algorithm(sample.build_problem(shared_bandwidth_count=30))
        assert_criterion_matches_oracle(algorithm, sample, name, np.array([0.3]), matrix)


@pytest.mark.parametrize("kind", SPACES)
@pytest.mark.parametrize("shared_count", [0, 30])
def test_supported_algorithms_match_oracle_and_cheapest_is_selected(kind, shared_count):
    sample = Sample(SPACES[kind])
    problem = sample.build_problem(shared_bandwidth_count=shared_count)
    candidates = TableAlgorithm, HistogramAlgorithm, PatternAlgorithm, TileAlgorithm
    costs = {candidate: candidate.estimate_cost(problem) for candidate in candidates}
    assert type(select_cheapest_algorithm(problem, candidates)) is min(costs, key=costs.get)
    variable_count = len(sample.space.sizes)
    bandwidth = np.array([0.3]) if shared_count else np.linspace(0.1, 0.6, variable_count)
    matrix = oracle.build_kernel_matrix(sample.space, np.resize(bandwidth, variable_count))
    for algorithm_class, cost in costs.items():
        if cost < np.inf:
            algorithm = algorithm_class(problem)
            assert_criterion_matches_oracle(algorithm, sample, "likelihood", bandwidth, matrix)


@pytest.mark.parametrize("name", CRITERIA)
@pytest.mark.parametrize(("level_count", "row_count"), [(2, 200), (3, 40)])
def test_histogram_and_tile_algorithms_agree_on_2048_variables(name, level_count, row_count):
    rng = np.random.default_rng(0)
    centers = rng.integers(0, level_count, (3, 2048))
    noise = rng.integers(0, level_count, (row_count, 2048))
    codes = np.where(rng.random(noise.shape) < 0.3, noise, np.resize(centers, noise.shape))
    space = Space.from_nominal_sizes([level_count] * 2048)
    leave_one_out = LeaveOneOut(np.ones((1, row_count)), float(row_count))
    # The binary sample spans three tiles and two histogram tasks.
    settings = ExecutionSettings(
        tile_rows=90, min_compiled_pairs=0, min_compiled_words=0, max_histogram_queries=180
    )
    problem = CriterionProblem(space, codes, leave_one_out, Workers(), settings=settings)
    histogram, tile = (
        Criterion(name, algorithm_class(problem), space).evaluate_objective(np.log([[0.2], [0.9]]))
        for algorithm_class in (HistogramAlgorithm, TileAlgorithm)
    )
    assert np.isfinite(histogram[0]).all()
    np.testing.assert_allclose(histogram[0], tile[0], rtol=1e-10)
    np.testing.assert_allclose(histogram[1], tile[1], rtol=1e-8)
