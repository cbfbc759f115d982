"""Simulated risks, required sample sizes and argument validation in `catsmooth.theory`."""

import numpy as np
import pytest

import catsmooth as cs
from catsmooth import theory

P = np.array([[0.35, 0.2, 0.0], [0.05, 0.1, 0.3]])
TRUNCATED_KERNEL = cs.AitchisonAitken(radius=1)
KERNELS = {
    "nominal": {"kernel": "aitchison-aitken"},
    "ordered": {"kernel": "aitchison-aitken", "ordered": [1]},
    "radius": {"kernel": TRUNCATED_KERNEL},
    "pseudo-bayes": {"kernel": "pseudo-bayes"},
    "matrix": {"kernel": cs.MatrixKernel.ordinal(P.shape)},
}


@pytest.mark.parametrize("options", KERNELS.values(), ids=KERNELS)
@pytest.mark.parametrize(
    ("selector", "criterion"),
    [
        ("shared", "likelihood"),
        ("shared", "least-squares"),
        ("shared", "prediction-error"),
        ("plugin", "likelihood"),
    ],
)
@pytest.mark.parametrize("n", [3, 25])
def test_batch_selection_matches_individual_fits(options, selector, criterion, n):
    options = options | {"bandwidth": selector, "criterion": criterion}
    if (
        n == 3
        and selector == "shared"
        and criterion == "likelihood"
        and options["kernel"] is TRUNCATED_KERNEL
    ):
        with pytest.raises(cs.CatsmoothError, match="infinite at every bandwidth"):
            theory.simulate(P, n, replications=60, **options)
        return
    simulation = theory.simulate(P, n, replications=60, **options)
    for counts, estimate in zip(simulation.counts[:15], simulation.estimates, strict=False):
        expected = cs.fit_table(counts, **options).table(interval=None).to_numpy()
        assert estimate == pytest.approx(expected, abs=1e-6)


def test_cells_beyond_kernel_radius_do_not_affect_likelihood():
    p = np.zeros((2, 2, 2, 2))
    p[0, 0] = [[0.6, 0.2], [0.1, 0.1]]
    options = {"kernel": cs.AitchisonAitken(radius=1), "bandwidth": "shared"}
    simulation = theory.simulate(p, 20, replications=10, **options)
    expected = [cs.fit_table(counts, **options).bandwidth[0] for counts in simulation.counts]
    assert simulation.bandwidths[:, 0] == pytest.approx(expected, abs=1e-6)


def test_selector_and_estimator_receive_same_samples():
    per_variable = theory.simulate(P, 30, bandwidth="each", replications=8)
    fitted = theory.simulate(
        P, 30, estimator=lambda counts: cs.fit_table(counts, bandwidth="each"), replications=8
    )
    assert per_variable.estimates == pytest.approx(fitted.estimates, abs=1e-5)
    assert theory.simulate(P, 30, replications=8, random_state=1).raw_risk != per_variable.raw_risk


def test_enumeration_is_exact_and_sampling_is_within_standard_error():
    exact = theory.risk(P, 7, [0.2, 0.4]).total
    enumerated = theory.simulate(P, 7, bandwidth=lambda counts: [0.2, 0.4], replications="all")
    assert enumerated.risk == pytest.approx(exact, rel=1e-12)
    simulated = theory.simulate(P, 7, bandwidth=[0.2, 0.4], replications=4000)
    assert abs(simulated.risk - exact) < 4 * simulated.standard_error < 0.1 * exact
    expected_standard_error = exact * (theory.fluctuation(P, 7, [0.2, 0.4]).loss / 4000) ** 0.5
    assert simulated.standard_error == pytest.approx(expected_standard_error, rel=0.1)
    assert theory.simulate(P, 7, bandwidth=0).kl_risk == np.inf


def test_sample_sizes_are_minimal_for_target_risk():
    p, target = np.array([0.45, 0.3, 0.25]), 0.02
    options = {"kernel": "pseudo-bayes", "criterion": "least-squares"}
    sizes = theory.sample_size(p, target, replications="all", **options)
    risk_functions = {
        "raw": lambda n: theory.risk(p, n, 0).total,
        "oracle": lambda n: theory.optimal_bandwidth(p, n, kernel="pseudo-bayes").risk,
        "smoothed": lambda n: theory.simulate(p, n, replications="all", **options).risk,
    }
    for name, compute_risk in risk_functions.items():
        assert compute_risk(getattr(sizes, name)) <= target < compute_risk(getattr(sizes, name) - 1)
    assert theory.sample_size(p, target, **options).smoothed == pytest.approx(sizes.smoothed, abs=2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.risk([3, 4], 10, 0.1), "sums to 7"),
        (lambda: theory.risk([1.2, -0.2], 10, 0.1), "-0.2"),
        (lambda: theory.risk([np.nan, 1], 10, 0.1), "nan"),
        (lambda: theory.risk([[0.5], [0.2, 0.3]], 10, 0.1), "rectangular"),
        (lambda: theory.risk(P, 0, 0.1), "n is 0"),
        (lambda: theory.risk(P, 10.5, 0.1), "n is 10.5"),
        (lambda: theory.risk(P, 10, 1.5), "1.5"),
        (lambda: theory.risk(P, 10, "shared"), "simulate"),
        (lambda: theory.risk(P, 10, [0.1, 0.2], kernel="pseudo-bayes"), "one bandwidth"),
        (lambda: theory.risk(P, 10, 0.1, kernel="pairwise"), "pseudo-bayes"),
        (lambda: theory.risk(P, 10, 0.1, ordered=[2]), "ordered="),
        (lambda: theory.kernel_matrix([2] * 40, 0.1), "4,096"),
        (lambda: theory.first_order([0.5, 0.5]), "Hp = 0"),
        (lambda: theory.squared_error(P, [1, 2], 0.1), "shape"),
        (lambda: theory.weighted_risk(P, 10, 0.1), "probability zero"),
        (lambda: theory.simulate(P, 1), "n is 1"),
        (lambda: theory.simulate(P, 10, replications=10**9), "replications"),
        (lambda: theory.simulate(P, 10**6, replications="all"), "limit"),
        (lambda: theory.simulate(P, 10, estimator=lambda counts: counts), "estimator's result"),
        (lambda: theory.simulate(P, 10, estimator="auto"), "not a function"),
        (lambda: theory.BinaryModel("corner", 5, lambda x: 1 / x), "f fails"),
        (lambda: theory.sample_size(P, 0), "positive"),
        (lambda: theory.sample_size(P, 1e-30), "limit"),
        (lambda: theory.sample_size(P, 1e-3, bandwidth=0.9), "bias"),
        (lambda: theory.spectrum(P), "binary"),
        (lambda: theory.BinaryModel("centred", 8, lambda x: x), r"f\(-4\) is -4"),
        (lambda: theory.BinaryModel("corner", 1000, np.exp), "reduce delta"),
        (lambda: theory.BinaryModel("corner", 10**6, np.exp), "10,000"),
        (lambda: theory.BinaryModel("corner", 50, (1, 1)).table(), "limit"),
        (lambda: theory.BinaryModel("corner", 5, (1, 1)).risk(10, 0.6), "0.6"),
        (lambda: theory.BinaryModel("centred", 5, np.cosh).asymptotics(9, case="A"), "non-zero"),
        (lambda: theory.BinaryModel("centred", 5, (1,)).asymptotics(9), "uniform"),
    ],
)
def test_invalid_argument_raises(call, message):
    with pytest.raises(cs.CatsmoothError, match=message):
        call()


def test_ordered_axes_can_be_given_by_name():
    table = cs.fit_table([[9, 4, 1], [2, 5, 8]], names=["arm", "grade"]).table()
    by_index = theory.risk(table, 50, 0.2, ordered=[1])
    assert theory.risk(table, 50, 0.2, ordered=["grade"]) == by_index != theory.risk(table, 50, 0.2)
    with pytest.raises(cs.CatsmoothError, match="'dose', but the table has 'arm', 'grade'"):
        theory.simulate(table, 50, ordered=["dose"])
