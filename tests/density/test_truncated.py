"""The Aitchison-Aitken kernel truncated at a Hamming radius or at a summed distance."""

import math
from fractions import Fraction

import numpy as np
import oracle
import pytest
from cases import CRITERIA, SPACES, Sample, assert_criterion_matches_oracle, assert_density_equals

import catsmooth as cs
from catsmooth.compute import space as space_module
from catsmooth.compute.algorithm import CriterionProblem
from catsmooth.compute.factors import compute_log_bandwidth
from catsmooth.compute.leave_one_out import LeaveOneOut
from catsmooth.compute.settings import ExecutionSettings
from catsmooth.compute.space import Space
from catsmooth.compute.workers import Workers
from catsmooth.density.kernel.selection.criteria import Criterion
from catsmooth.density.kernel.truncated import table_algorithm as truncated_table
from catsmooth.density.kernel.truncated.ball import compute_log_ball_weight
from catsmooth.density.kernel.truncated.cutoff import Cutoff
from catsmooth.density.kernel.truncated.histogram_algorithm import TruncatedHistogramAlgorithm
from catsmooth.density.kernel.truncated.problem import TruncatedProblem
from catsmooth.density.kernel.truncated.table_algorithm import TruncatedTableAlgorithm
from catsmooth.density.kernel.truncated.tile_algorithm import TruncatedTileAlgorithm

# These violate the triangle inequality: d(0, 2) > d(0, 1) + d(1, 2).
NON_METRIC_DISTANCES = np.array([[0, 1, 7], [1, 0, 1], [7, 1, 0.0]])
INCOMMENSURABLE_DISTANCES = np.sqrt([[0, 2, 3], [2, 0, 5], [3, 5, 0]])
NON_HAMMING_SPACES = {kind: SPACES[kind] for kind in ("ordinal", "custom", "structural-zeros")} | {
    "non-metric": Space((4, 2, 3), (4, 0, 0), {2: NON_METRIC_DISTANCES}),
}


def build_problem(space, cutoff, codes, leave_one_out, **options):
    """Return a `TruncatedProblem`. `cutoff` is a `Cutoff` or a radius."""
    cutoff = cutoff if isinstance(cutoff, Cutoff) else Cutoff(cutoff)
    budget = cutoff.compute_budget(space)
    return TruncatedProblem(
        space, codes, leave_one_out, Workers(), cutoff=cutoff, budget=budget, **options
    )


def build_summed_distance_matrix(space, bandwidth, limit):
    """Return the kernel matrix, renormalized over the cells within the summed distance `limit`."""
    is_in_range = oracle.compute_cell_distances(space).sum(axis=0) <= limit + 1e-12
    matrix = oracle.build_kernel_matrix(space, bandwidth) * is_in_range
    return matrix / np.maximum(matrix.sum(axis=0), 1e-300)


def build_bandwidths(space):
    """Return typical bandwidths, tiny ones, and ones that include the bounds 0 and 1."""
    typical = np.random.default_rng(0).uniform(0.05, 0.9, len(space.sizes))
    with_bounds = typical.copy()
    with_bounds[0], with_bounds[-1] = 1, 0
    return typical, typical * 1e-9, with_bounds


def assert_algorithm_matches_oracle(algorithm_class, sample, cutoff, bandwidth, matrix, **options):
    """Check every criterion, and the squared distance of the estimate from the frequencies."""
    problem = build_problem(sample.space, cutoff, sample.codes, sample.leave_one_out, **options)
    algorithm = algorithm_class(problem)
    for name in CRITERIA:
        assert_criterion_matches_oracle(algorithm, sample, name, bandwidth, matrix)
    frequencies = sample.compute_estimate(np.eye(len(matrix)))
    expected = ((sample.compute_estimate(matrix) - frequencies) ** 2).sum() - (frequencies**2).sum()
    log_w = compute_log_bandwidth(bandwidth)[None]
    value, _, log_scale = algorithm.evaluate_squared_error(log_w, "departure", False)
    assert (value * np.exp(log_scale))[0] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(("radius", "weighted"), [(0, False), (1, True), (2, False), (2, True)])
@pytest.mark.parametrize("kind", SPACES)
def test_table_and_tile_criteria_match_oracle(kind, radius, weighted):
    settings = ExecutionSettings(tile_rows=5)
    sample = Sample(SPACES[kind], weighted=weighted)
    for bandwidth in build_bandwidths(sample.space):
        matrix = oracle.build_kernel_matrix(sample.space, bandwidth, radius)
        assert_algorithm_matches_oracle(TruncatedTableAlgorithm, sample, radius, bandwidth, matrix)
        if not sample.space.structural_zeros:
            assert_algorithm_matches_oracle(
                TruncatedTileAlgorithm, sample, radius, bandwidth, matrix, settings=settings
            )


@pytest.mark.parametrize(("radius", "weighted"), [(0, False), (1, True), (2, False), (3, True)])
@pytest.mark.parametrize("kind", ["binary", "nominal"])
@pytest.mark.parametrize("max_bins", [0, np.inf])
def test_histogram_criteria_match_oracle(max_bins, kind, radius, weighted):
    settings = ExecutionSettings(max_histogram_bins=max_bins)
    sample = Sample(SPACES[kind], weighted=weighted)
    for w in (0.0, 1e-9, 0.3, 1.0):
        matrix = oracle.build_kernel_matrix(sample.space, [w] * len(sample.space.sizes), radius)
        assert_algorithm_matches_oracle(
            TruncatedHistogramAlgorithm, sample, radius, np.array([w]), matrix, settings=settings
        )


@pytest.mark.parametrize(
    ("kind", "limit", "weighted"),
    [
        ("ordinal", 1, False),
        ("ordinal", 4, True),
        ("custom", 0.5, True),
        ("custom", 2.5, False),
        ("structural-zeros", 2, True),
        ("non-metric", 1, False),
        ("non-metric", 3, True),
    ],
)
def test_summed_distance_cutoff_matches_oracle(kind, limit, weighted, monkeypatch):
    sample = Sample(NON_HAMMING_SPACES[kind], weighted=weighted)
    cutoff = Cutoff(limit, is_summed=True)
    for bandwidth in build_bandwidths(sample.space):
        matrix = build_summed_distance_matrix(sample.space, bandwidth, limit)
        for dense_cost in (0, np.inf):  # Force the dense operator, and then the layered one.
            monkeypatch.setattr(
                truncated_table, "_estimate_dense_operations", lambda *_, cost=dense_cost: cost
            )
            assert_algorithm_matches_oracle(
                TruncatedTableAlgorithm, sample, cutoff, bandwidth, matrix
            )
        if not sample.space.structural_zeros:
            assert_algorithm_matches_oracle(
                TruncatedTileAlgorithm, sample, cutoff, bandwidth, matrix
            )
        if bandwidth.min() > 1e-8:
            assert_kernel_density_matches_oracle(
                sample, cs.AitchisonAitken(max_distance=limit), bandwidth, matrix
            )


def test_incommensurable_distances_require_small_table():
    sample = Sample(Space((4, 3), (4, 0), {1: INCOMMENSURABLE_DISTANCES}))
    bandwidth = np.array([0.3, 0.6])
    matrix = build_summed_distance_matrix(sample.space, bandwidth, 2.5)
    assert_algorithm_matches_oracle(
        TruncatedTableAlgorithm, sample, Cutoff(2.5, is_summed=True), bandwidth, matrix
    )
    kernel = cs.AitchisonAitken(max_distance=2.5, distances={1: INCOMMENSURABLE_DISTANCES})
    result = cs.theory.kernel_matrix((4, 3), bandwidth, kernel=kernel, ordered=[0])
    np.testing.assert_allclose(result, matrix, rtol=1e-12)
    with pytest.raises(cs.CatsmoothError, match="Round the distances"):
        cs.fit(np.tile(np.arange(3)[:, None], 12), kernel=kernel, bandwidth=0.5)


def test_ordinal_variable_is_truncated_by_max_distance_but_not_by_radius(tmp_path):
    def fit_with_cutoff(**cutoff):
        kernel = cs.AitchisonAitken(**cutoff)
        return cs.fit_table([0, 0, 8, 0, 0], ordered=[0], kernel=kernel, bandwidth=0.5)

    fit_with_cutoff(max_distance=1).save(tmp_path / "model")
    loaded = cs.load(tmp_path / "model")
    assert loaded.table().to_numpy() == pytest.approx([0, 0.25, 0.5, 0.25, 0])
    assert "distance up to 1" in str(loaded.summary())
    assert fit_with_cutoff(radius=1).table().to_numpy() == pytest.approx([0.1, 0.2, 0.4, 0.2, 0.1])


def test_decimal_distances_sum_without_rounding_error():
    distances = {0: [[0, 0.1], [0.1, 0]], 1: [[0, 0.2], [0.2, 0]], 2: [[0, 0.2], [0.2, 0]]}
    kernel = cs.AitchisonAitken(max_distance=0.3, distances=distances)
    is_in_range = cs.theory.kernel_matrix((2, 2, 2), 1, kernel=kernel)[0] > 0
    assert is_in_range.tolist() == [True, True, True, False, True, True, True, False]


@pytest.mark.parametrize(
    "options",
    [{"max_distance": value} for value in (-1, "2", True, math.nan, math.inf)]
    + [{"radius": 1.5}, {"radius": 1, "max_distance": 1}],
)
def test_invalid_cutoff_raises_error_that_names_options(options):
    with pytest.raises(cs.CatsmoothError) as error:
        cs.AitchisonAitken(**options)
    assert error.value.options == list(options)


def assert_radius_density_matches_oracle(sample, radius, bandwidth):
    matrix = oracle.build_kernel_matrix(sample.space, bandwidth, radius)
    assert_kernel_density_matches_oracle(
        sample, cs.AitchisonAitken(radius=radius), bandwidth, matrix
    )


def assert_kernel_density_matches_oracle(sample, kernel, bandwidth, matrix):
    """Check the density with tabulation forced and, where it is optional, disabled."""
    table = sample.compute_estimate(matrix)
    for table_cost in [0] if sample.space.structural_zeros else [0, np.inf]:
        density = kernel.build_density(
            sample.space, sample.codes, sample.weighted_counts, bandwidth
        )
        density.table_operations = table_cost
        assert_density_equals(density, table, Workers())


@pytest.mark.parametrize("radius", [0, 1, 2])
@pytest.mark.parametrize("kind", SPACES)
def test_density_matches_oracle(kind, radius):
    for bandwidth in build_bandwidths(SPACES[kind])[::2]:
        assert_radius_density_matches_oracle(Sample(SPACES[kind], weighted=True), radius, bandwidth)


def test_high_cardinality_factors_match_oracle(monkeypatch):
    monkeypatch.setattr(space_module, "MAX_DENSE_LEVELS", 2)
    sample, bandwidth = Sample(Space((6, 3, 5), (6, 0, 4))), np.array([0.6, 0.2, 0.4])
    matrix = oracle.build_kernel_matrix(sample.space, bandwidth, 2)
    for algorithm_class in (TruncatedTableAlgorithm, TruncatedTileAlgorithm):
        assert_algorithm_matches_oracle(algorithm_class, sample, 2, bandwidth, matrix)
    assert_radius_density_matches_oracle(sample, 2, bandwidth)
    matrix = build_summed_distance_matrix(sample.space, bandwidth, 3)
    monkeypatch.setattr(truncated_table, "_estimate_dense_operations", lambda *_: np.inf)
    for algorithm_class in (TruncatedTableAlgorithm, TruncatedTileAlgorithm):
        assert_algorithm_matches_oracle(
            algorithm_class, sample, Cutoff(3, is_summed=True), bandwidth, matrix
        )
    assert_kernel_density_matches_oracle(
        sample, cs.AitchisonAitken(max_distance=3), bandwidth, matrix
    )


@pytest.mark.parametrize("radius", [1, 2, 4])
@pytest.mark.parametrize("kind", ["custom", "structural-zeros"])
def test_smooth_tables_broadcasts_bandwidths_against_tables(kind, radius):
    space, kernel = SPACES[kind], cs.AitchisonAitken(radius=radius)
    tables = np.random.default_rng(0).random((3, space.cell_count)) * space.support_mask
    batch = np.array(build_bandwidths(space))
    matrices = np.array(
        [oracle.build_kernel_matrix(space, bandwidth, radius) for bandwidth in batch]
    )
    for bandwidth_count, table_count in ((3, 3), (1, 3), (3, 1)):
        expected = (matrices[:bandwidth_count] @ tables[:table_count, :, None])[..., 0]
        actual = kernel.smooth_tables(space, batch[:bandwidth_count], tables[:table_count])
        np.testing.assert_allclose(actual, expected, rtol=1e-10)


@pytest.mark.parametrize("name", CRITERIA)
def test_criteria_accept_batch_of_samples_with_empty_cells(name):
    space = Space.from_nominal_sizes([2, 3, 2, 2])
    observed = np.array([[0, 0, 1, 1], [0, 1, 2, 3], [0, 0, 0, 23]])
    counts = np.array([np.bincount(row, minlength=24) for row in observed], float)
    codes, kernel = space.get_cell_codes(np.arange(24)), cs.AitchisonAitken(radius=1)
    leave_one_out = LeaveOneOut(counts, 4.0)
    problem = CriterionProblem(space, codes, leave_one_out, Workers(), shared_bandwidth_count=30)
    criterion = Criterion(name, kernel.select_algorithm(problem), space)
    for bandwidths in ([0.3], [0.3, 0.6, 0.9]):
        values = criterion.evaluate_objective(np.log(bandwidths)[:, None])[0]
        for row, w, value in zip(observed, np.resize(bandwidths, 3), values, strict=True):
            expected = oracle.compute_criterion(
                name, oracle.build_kernel_matrix(space, [w] * 4, 1), row
            )
            actual = float(criterion.convert_to_criterion(value))
            assert actual == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("radius", [1, 40, 700, 2047])
@pytest.mark.parametrize("odds", [Fraction(1, 1024), Fraction(1), Fraction(30)])
def test_log_ball_weight_of_2048_variables_matches_integer_arithmetic(radius, odds):
    numerator, denominator = odds.as_integer_ratio()
    weights = np.tile([1, float(odds)], (1, 2048, 1))
    total = sum(
        math.comb(2048, k) * numerator**k * denominator ** (radius - k) for k in range(radius + 1)
    )
    result = compute_log_ball_weight(weights, weights, np.array([radius]))[0][0]
    assert result == pytest.approx(math.log(total) - radius * math.log(denominator), abs=1e-10)


def compute_log_overlap(space, cutoff, bandwidth, first, second):
    """Return the log weight in range of both rows, by a recurrence on the steps from each."""
    size = cutoff.limit + 1
    log_weights = np.full((size, size), -np.inf)
    log_weights[0, 0] = 0
    for v, w in enumerate(bandwidth):
        previous, log_weights = log_weights, np.full((size, size), -np.inf)
        for level in range(space.sizes[v]):
            distances = np.array(
                [oracle.compute_distance(space, v, level, row[v]) for row in (first, second)]
            )
            first_steps, second_steps = cutoff.measure_distances(distances)
            source = previous[: size - first_steps, : size - second_steps]
            target = log_weights[first_steps:, second_steps:]
            np.logaddexp(target, source + distances.sum() * np.log(w), out=target)
    return np.logaddexp.reduce(log_weights, axis=None)


@pytest.mark.parametrize("cutoff", [Cutoff(12), Cutoff(60), Cutoff(14, True), Cutoff(40, True)])
def test_least_squares_on_210_variables_matches_reference_recurrence(cutoff):
    rng = np.random.default_rng(0)
    space = Space((2, 3, 4) * 70, (0, 0, 4) * 70)
    bandwidth, first_row = rng.uniform(0.1, 1, 210), rng.integers(0, space.sizes)
    second_row = np.where(np.arange(210) < 7, (first_row + 1) % space.sizes, first_row)
    rows = np.array([first_row, second_row])
    # A row's normalizer is its overlap with itself at the square root of the bandwidth.
    log_totals = [compute_log_overlap(space, cutoff, bandwidth**0.5, row, row) for row in rows]
    squares = 0.0
    for i, j in np.ndindex(2, 2):
        log_overlap = compute_log_overlap(space, cutoff, bandwidth, rows[i], rows[j])
        squares += np.exp(log_overlap - log_totals[i] - log_totals[j])
    distances = [oracle.compute_distance(space, v, *rows[:, v]) for v in range(210)]
    cross = np.prod(bandwidth**distances) * np.exp(np.negative(log_totals)).sum()
    algorithm = TruncatedTileAlgorithm(
        build_problem(space, cutoff, rows, LeaveOneOut(np.ones((1, 2)), 2.0))
    )
    value, _, log_scale = algorithm.evaluate_squared_error(
        np.log(bandwidth)[None], "least_squares", True
    )
    assert value * np.exp(log_scale) == pytest.approx(squares / 4 - cross, rel=1e-10, abs=0)


@pytest.mark.parametrize("cutoff", [Cutoff(6), Cutoff(4, is_summed=True)])
def test_float32_criterion_is_close_to_float64(cutoff):
    rng = np.random.default_rng(0)
    space = Space((2, 3, 4) * 6, (0, 0, 4) * 6)
    codes = np.unique(rng.integers(0, space.sizes, (40, 18)) * (rng.random((40, 18)) < 0.4), axis=0)
    leave_one_out = LeaveOneOut(np.ones((1, len(codes))), len(codes))
    algorithm = TruncatedTileAlgorithm(build_problem(space, cutoff, codes, leave_one_out))
    criterion = Criterion("least-squares", algorithm, space)
    log_w = np.log(rng.uniform(0.02, 1, (1, 18)))
    expected = criterion.evaluate_objective(log_w)
    actual = criterion.evaluate_objective(log_w.astype(np.float32))
    np.testing.assert_allclose(np.append(*actual), np.append(*expected), atol=1e-4)


def test_float32_gradient_is_accurate_at_tiny_bandwidths():
    sample, gradients = Sample(SPACES["nominal"]), []
    for algorithm_class, dtype in (
        (TruncatedTableAlgorithm, np.float64),
        (TruncatedTileAlgorithm, np.float32),
    ):
        algorithm = algorithm_class(
            build_problem(sample.space, 2, sample.codes, sample.leave_one_out)
        )
        w = np.array([[1e-9, 0.5, 0.5, 1e-9, 0.2]])
        _, gradient, log_scale = algorithm.evaluate_squared_error(
            np.log(w, dtype=dtype), "least_squares", True
        )
        gradients.append(gradient * np.exp(log_scale) / w)
    np.testing.assert_allclose(*gradients, rtol=1e-3, atol=1e-6)


def sample_near_duplicates(level_count, change_count, row_count=6):
    """Return copies of one row of 2,048 variables, each changed in `change_count` of them."""
    rng = np.random.default_rng(0)
    codes = np.tile(rng.integers(0, level_count, 2048), (row_count, 1))
    for row in codes:
        columns = rng.choice(2048, change_count, replace=False)
        row[columns] = (row[columns] + 1) % level_count
    return codes


@pytest.mark.parametrize(("level_count", "radius"), [(2, 2), (3, 2), (2, 900), (3, 900)])
def test_histogram_and_tile_algorithms_agree_on_2048_variables(level_count, radius):
    space = Space.from_nominal_sizes([level_count] * 2048)
    codes = sample_near_duplicates(level_count, radius // 2, row_count=4)
    problem = build_problem(space, radius, codes, LeaveOneOut(np.ones((1, 4)), 4.0))
    log_w = np.log([[0.01], [0.9]])
    for name in CRITERIA:
        histogram, tile = (
            Criterion(name, algorithm_class(problem), space).evaluate_objective(log_w)
            for algorithm_class in (TruncatedHistogramAlgorithm, TruncatedTileAlgorithm)
        )
        assert np.isfinite(histogram[0]).all()
        np.testing.assert_allclose(histogram[0], tile[0], rtol=1e-10)
        np.testing.assert_allclose(histogram[1], tile[1], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("radius", [2, 600])
def test_fit_on_2048_variables_supports_queries_and_sampling(radius, criterion):
    codes, levels = sample_near_duplicates(2, radius // 2), dict.fromkeys(range(2048), (0, 1))
    kernel = cs.AitchisonAitken(radius=radius)
    estimate = cs.fit(codes, levels=levels, kernel=kernel, bandwidth="shared", criterion=criterion)
    assert np.isfinite(estimate.criterion_value)
    assert estimate.table(0, 1).to_numpy().sum() == pytest.approx(1, rel=1e-10)
    samples = np.asarray(estimate.sample(20))
    assert (samples[:, None] != codes).sum(axis=2).min(axis=1).max() <= radius
    assert np.isfinite(estimate.logpmf(samples)).all()
    assert np.isneginf(estimate.logpmf(1 - codes)).all()


@pytest.mark.parametrize("rule", ["shared", "each"])
def test_isolated_row_error_names_sufficient_radius(rule):
    rows = np.array([[0, 0, 0, 0, 0], [0, 0, 0, 0, 1], [1, 1, 1, 0, 0], *[[0, 1, 1, 1, 1]] * 2])
    with pytest.raises(cs.CatsmoothError, match="radius=3 or criterion='least-squares'"):
        cs.fit(rows, kernel=cs.AitchisonAitken(radius=2), bandwidth=rule)
    fixed = cs.fit(rows, kernel=cs.AitchisonAitken(radius=2), bandwidth=0.5)
    assert fixed.criterion_value == np.inf
    estimate = cs.fit(rows, kernel=cs.AitchisonAitken(radius=3), bandwidth=rule)
    assert np.isfinite(estimate.criterion_value)
    assert "radius 3" in str(estimate.summary())


def test_isolated_row_error_names_sufficient_max_distance():
    rows = np.array([[0, 0], [0, 1], [0, 1], [3, 2]])
    options = {"levels": dict.fromkeys((0, 1), (0, 1, 2, 3)), "ordered": [0, 1]}
    with pytest.raises(cs.CatsmoothError, match="Use max_distance=4 "):
        cs.fit(rows, kernel=cs.AitchisonAitken(max_distance=3), **options)
    estimate = cs.fit(rows, kernel=cs.AitchisonAitken(max_distance=4), **options)
    assert np.isfinite(estimate.criterion_value)


def test_distant_ordinal_levels_do_not_underflow():
    rows, kernel = np.array([[0, 0], [99, 0]] * 40 + [[50, 0]]), cs.AitchisonAitken(radius=1)
    options = {"levels": {0: list(range(100)), 1: [0, 1]}, "ordered": [0], "bandwidth": 1e-9}
    truncated, untruncated = cs.fit(rows, kernel=kernel, **options), cs.fit(rows, **options)
    assert truncated.criterion_value == pytest.approx(untruncated.criterion_value, rel=1e-10)


def test_size_limits_raise_errors():
    codes, kernel = np.eye(40, dtype=int), cs.AitchisonAitken(radius=2)
    with pytest.raises(cs.CatsmoothError, match="impossible= with radius=2"):
        cs.fit(codes, kernel=kernel, bandwidth="shared", impossible=[{0: 1, 1: 1}])
    # All 44,850 pairs of rows are in range, and each overlap is a sum over 2,048 variables.
    codes, kernel = sample_near_duplicates(2, 450, row_count=300), cs.AitchisonAitken(radius=900)
    with pytest.raises(cs.CatsmoothError, match="smaller radius"):
        cs.fit(codes, kernel=kernel, bandwidth="each", criterion="least-squares")


@pytest.mark.parametrize("variable_count", [5, 30])
@pytest.mark.parametrize("ordered", [[], [0, 1]])
def test_plugin_bandwidth_equals_that_of_untruncated_kernel(variable_count, ordered):
    rng = np.random.default_rng(0)
    rows = rng.choice(
        3, (60, variable_count), p=[1 - 2 / variable_count, 1 / variable_count, 1 / variable_count]
    )
    untruncated, truncated = (
        cs.fit(rows, ordered=ordered, kernel=cs.AitchisonAitken(radius=radius), bandwidth="plugin")
        for radius in (None, 1)
    )
    assert truncated.bandwidth == pytest.approx(untruncated.bandwidth, rel=1e-7)
