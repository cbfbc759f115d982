"""The bins of a numeric column, and the distribution of values within each bin."""

import numpy as np
import pytest
from scipy import stats

from catsmooth.data.piecewise import _estimate_slopes
from catsmooth.io.encoding.queries import encode_query
from catsmooth.io.encoding.training import read_observations
from catsmooth.io.inputs import open_rows
from catsmooth.io.model_files.observations import deserialize_observations, serialize_observations
from catsmooth.io.readers.rounding import round_to_odd

COLUMN_GENERATORS = {
    "normal": lambda rng, size: rng.normal(50, 3, size),
    "lognormal": lambda rng, size: rng.lognormal(0, 1.5, size),
    "rounded": lambda rng, size: rng.normal(0, 1, size).round(1),
    "two modes": lambda rng, size: rng.normal(100 * (rng.random(size) < 0.37), 1),
    "mostly zero": lambda rng, size: rng.exponential(5, size) * (rng.random(size) < 0.3),
    "zero inside": lambda rng, size: rng.normal(0, 50, size).round(2) * (rng.random(size) < 0.7),
    "integer": lambda rng, size: rng.geometric(0.03, size) - 20,
    "top coded": lambda rng, size: np.minimum(rng.integers(0, 1000, size), 980),
    "tiny": lambda rng, size: rng.normal(0, 1e-30, size),
    "offset": lambda rng, size: rng.normal(1e9, 1, size),
}


def fit_column(name, size=600, **options):
    """Return generated values, their observations and their bins."""
    values = COLUMN_GENERATORS[name](np.random.default_rng(0), size)
    observations = read_observations(values, numeric=[0], **options)
    return values, observations, observations.schema.bins[0]


@pytest.mark.parametrize("bins_option", [None, 3, [-1, 0.5, 2, 49.5]])
@pytest.mark.parametrize(
    "name", [name for name in COLUMN_GENERATORS if name not in ("tiny", "offset")]
)
def test_within_bin_density_integrates_to_one(name, bins_option):
    _, observations, bins = fit_column(name, bins=bins_option and {0: bins_option})
    knots, point_mask = bins.distribution.knots, bins.distribution.points
    if bins.is_integer:
        numbers, widths = np.arange(-1e5, 1e5), 1
    else:
        tail = np.geomspace(1e-9, 1e7, 9000)
        grid = np.concatenate(
            [knots[0] - tail, *np.linspace(knots[:-1], knots[1:], 200), knots[-1] + tail]
        )
        grid = np.unique(grid)
        continuous_mask = ~np.append(point_mask, False)[knots.searchsorted(grid[:-1], "right") - 1]
        numbers = np.append(((grid[:-1] + grid[1:]) / 2)[continuous_mask], knots[:-1][point_mask])
        widths = np.append(np.diff(grid)[continuous_mask], np.ones(point_mask.sum()))
    integrals = np.bincount(
        bins.find_bin_index(numbers), np.exp(bins.compute_log_density(numbers)) * widths
    )
    np.testing.assert_allclose(integrals, np.ones(observations.schema.level_counts[0]), atol=2e-4)


@pytest.mark.parametrize("name", COLUMN_GENERATORS)
def test_draws_follow_the_column_distribution(name):
    values, _, bins = fit_column(name)
    codes = np.repeat(bins.find_bin_index(values), 30)
    draws = bins.draw_values(codes, np.random.default_rng(1))
    np.testing.assert_array_equal(bins.find_bin_index(draws), codes)
    assert values.min() <= draws.min()
    assert draws.max() <= values.max()
    assert stats.ks_2samp(draws, values, method="asymp").statistic < 0.03
    decimals = {"rounded": 1, "zero inside": 2, "integer": 0, "top coded": 0}.get(name)
    assert decimals is None or (draws.round(decimals) == draws).all()
    point = {"mostly zero": 0, "zero inside": 0, "top coded": 980}.get(name)
    if point is not None:
        assert (draws == point).mean() == pytest.approx((values == point).mean(), abs=0.003)
    if name == "two modes":
        assert ((draws > 10) & (draws < 90)).mean() < 0.002


@pytest.mark.parametrize("name", COLUMN_GENERATORS)
def test_log_density_decreases_without_bound_outside_training_range(name):
    values, _, bins = fit_column(name)
    steps = np.ptp(values) * np.array([1, 10, 1e6, 1e100])
    for numbers in (values.max() + steps, values.min() - steps):
        log_densities = bins.compute_log_density(numbers)
        assert np.isfinite(log_densities).all()
        assert (np.diff(log_densities) < -1).all()


@pytest.mark.parametrize(
    "distribution", [stats.norm(), stats.lognorm(1.5), stats.cauchy(), stats.expon()]
)
def test_kl_divergence_from_true_density_is_small(distribution):
    values, test_values = distribution.rvs((2, 4000), random_state=0)
    observations = read_observations(values)
    bins = observations.schema.bins[0]
    bin_log_probabilities = np.log(observations.counts / 4000)[bins.find_bin_index(test_values)]
    log_densities = bin_log_probabilities + bins.compute_log_density(test_values)
    assert (distribution.logpdf(test_values) - log_densities).mean() < 0.025


def test_single_bin_recovers_exponential_slope():
    values = stats.truncexpon(1).ppf(np.linspace(0, 1, 60))
    bins = read_observations(values, bins={0: 1}).schema.bins[0]
    assert -np.diff(bins.compute_log_density(np.array([0.1, 0.9]))) == pytest.approx(0.6, abs=0.15)
    draws = bins.draw_values(np.zeros(20_000, int), np.random.default_rng(0))
    assert draws.mean() == pytest.approx(values.mean(), abs=0.03)


@pytest.mark.parametrize("rate", [0.5, 2, 5, 9])
def test_slope_estimate_inverts_mean_of_truncated_exponential(rate):
    """Cohen's approximation to the inverse Langevin function is accurate to 5%."""
    mean_position = 2 * stats.truncexpon(rate, scale=1 / rate).mean() - 1
    [slope] = _estimate_slopes(np.array([mean_position]), counts=np.array([1e9]))
    assert slope == pytest.approx(-rate, rel=0.05)


def test_within_bin_density_uses_survey_weights():
    values = np.linspace(0, 1, 1000)
    bins = read_observations(values, bins={0: 1}, weights=np.exp(-2 * values)).schema.bins[0]
    log_densities = bins.compute_log_density(np.array([0.25, 0.75]))
    assert log_densities[0] - log_densities[1] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("values", "expected_distribution"),
    [([1, 2, 11, 12], stats.randint(4, 9)), ([1.5, 2, 11, 12], stats.uniform(4, 5))],
    ids=["integer", "continuous"],
)
def test_empty_bin_has_moments_of_uniform_distribution(values, expected_distribution):
    bins = read_observations(values, bins={0: [0, 4, 9, 13]}).schema.bins[0]
    assert bins.means[1] == pytest.approx(expected_distribution.mean())
    assert bins.variances[1] == pytest.approx(expected_distribution.var())


def test_bin_means_and_variances_are_weighted():
    values, weights = np.random.default_rng(0).exponential(size=(2, 300))
    observations = read_observations(np.append(values, np.nan), weights=np.append(weights, 1))
    [variable] = observations.schema.variables
    for code in range(len(variable.levels) - 1):
        bin_mask = variable.bins.find_bin_index(values) == code
        expected_mean = np.average(values[bin_mask], weights=weights[bin_mask])
        assert variable.numeric_values[code] == pytest.approx(expected_mean)
        expected_variance = np.cov(values[bin_mask], aweights=weights[bin_mask], ddof=0)
        assert variable.bins.variances[code] == pytest.approx(expected_variance)
    assert variable.levels[-1] is None
    assert np.isnan(variable.numeric_values[-1])


def test_default_bins_have_equal_counts_and_grow_with_sample_size():
    for size, expected_bin_count in (100, 8), (2000, 16), (50_000, 30):
        _, observations, _ = fit_column("normal", size)
        assert len(observations.counts) == expected_bin_count
        assert np.ptp(observations.counts) < 0.7 * size / expected_bin_count
        assert max(map(len, observations.schema.variables[0].levels)) < 18


def test_point_mass_gets_single_value_bin():
    for name, next_label_prefix in ("mostly zero", ">0 to <"), ("zero inside", "0.01 to <"):
        _, observations, bins = fit_column(name)
        levels = observations.schema.variables[0].levels
        code = levels.index("0")
        assert np.flatnonzero(bins.single_value_mask).tolist() == [code]
        assert levels[code + 1].startswith(next_label_prefix)
        assert bins.compute_log_density(np.zeros(1)) == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(
    ("values", "edges", "levels", "counts"),
    [
        ([18, 29, 30, 44], [18, 30, 45], ("18 to 29", "30 to 44"), [2, 2]),
        ([18, 29, 30, 45], [18, 30, 45], ("18 to 29", "30 to 45"), [2, 2]),
        ([5, 29, 30, 70], [18, 30, 45], ("<18", "18 to 29", "30 to 44", ">=45"), [1, 1, 1, 1]),
        ([1, 2, 3, 4], [2.5], ("<3", ">=3"), [2, 2]),
        ([0.5, 1, 2], [0, 1, 2], ("0 to <1", "1 to 2"), [1, 2]),
        ([0.5, 1.5], [-np.inf, 0, 1, 9, np.inf], ("<0", "0 to <1", "1 to <9", ">=9"), [1, 1]),
        ([1, 2, 3], [1, 2, 3, 4], ("1", "2", "3"), [1, 1, 1]),
        ([1, 2, 3], [0, 3, np.inf], ("0 to 2", ">=3"), [2, 1]),
        ([7, 7], [7], ("<7", ">=7"), [2]),
    ],
)
def test_declared_edges_give_expected_labels_and_counts(values, edges, levels, counts):
    observations = read_observations(values, bins={0: edges})
    assert observations.schema.variables[0].levels == levels
    assert observations.counts.tolist() == counts
    bins, codes = observations.schema.bins[0], np.arange(len(levels)).repeat(20)
    draws = bins.draw_values(codes, np.random.default_rng(0))
    np.testing.assert_array_equal(bins.find_bin_index(draws), codes)
    np.testing.assert_array_equal(bins.find_bin_index(bins.means), np.arange(len(levels)))


@pytest.mark.parametrize("seed", range(8))
def test_edge_case_columns_satisfy_bin_invariants(seed):
    rng = np.random.default_rng(seed)
    pools = [
        [0.0],
        [-0.0, 5e-324, 1e-300, 1.0],
        [0.3, 0.1 + 0.2, 0.7],
        [-1e139, 1e139, 3.0],
        2.0**53 + np.arange(0, 40, 2),
        np.arange(-3, 40),
        np.arange(-30, 30) / 10,
        rng.standard_cauchy(60) ** 3,
    ]
    for _ in range(20):
        pool = np.concatenate([pools[index] for index in rng.choice(8, rng.integers(1, 3))])
        probabilities = rng.dirichlet(np.full(len(pool), rng.choice([0.1, 5])))
        values = rng.choice(pool, rng.choice([1, 2, 9, 300]), p=probabilities)
        bins_options = [None, 1, 50, np.unique(rng.choice(pool, 3) + rng.choice([0, 0.25]))]
        bins_option = bins_options[rng.integers(4)]
        weights = rng.choice([1, 30], len(values))
        observations = read_observations(
            values,
            numeric=0,
            bins=None if bins_option is None else {0: bins_option},
            weights=weights,
        )
        variable = deserialize_observations(serialize_observations(observations)).schema.variables[
            0
        ]
        bins, codes = variable.bins, np.arange(len(variable.levels)).repeat(5)
        draws = bins.draw_values(codes, rng)
        np.testing.assert_array_equal(bins.find_bin_index(draws), codes)
        query_values = np.concatenate([pool, draws, [-1e140, 1e140]])
        assert np.isfinite(bins.compute_log_density(query_values)).all()
        encoded = encode_query(observations.schema, {0: list(variable.levels)}).codes
        assert encoded.ravel().tolist() == list(range(len(variable.levels)))


def test_uniform_integers_have_equal_probabilities():
    bins = read_observations(np.arange(9).repeat(500), bins={0: [0, 3, 6, 9]}).schema.bins[0]
    np.testing.assert_allclose(np.exp(bins.compute_log_density(np.arange(9.0))), 1 / 3, atol=1e-3)


@pytest.mark.parametrize(("scale", "bits"), [(1, 7), (1e6, 7), (1, 4)])
def test_numbers_rounded_by_a_reader_are_not_point_masses(scale, bits):
    values, test_values = np.random.default_rng(0).lognormal(np.log(scale), 0.5, (2, 50_000))
    values[:5000] = 0
    source = open_rows(round_to_odd(values, bits))
    source.rounded_columns = [0]
    observations = read_observations(source)
    bins, distribution = observations.schema.bins[0], stats.lognorm(0.5, scale=scale)
    bin_log_probabilities = np.log(observations.counts / 45_000)[bins.find_bin_index(test_values)]
    log_densities = bin_log_probabilities + bins.compute_log_density(test_values)
    assert abs((distribution.logpdf(test_values) - log_densities).mean()) < 0.01
    np.testing.assert_array_equal(np.bincount(bins.find_bin_index(values)), observations.counts)
    assert bins.distribution.points.nonzero()[0].tolist() == [0]
