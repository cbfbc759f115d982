"""Kernels given as explicit matrices, including the doubly stochastic ordinal kernel."""

from functools import reduce

import numpy as np
import oracle
import pytest
from cases import CRITERIA, Sample
from scipy import optimize

import catsmooth as cs
from catsmooth.compute.space import Space
from catsmooth.density.kernel.selection.criteria import Criterion

SIZES = (4, 3)
COUNTS = np.array([[9, 1, 4], [7, 0, 6], [3, 1, 2], [1, 0, 0]])


def build_ordinal_matrix(w, ordinal_level_counts=SIZES):
    """Return the ordinal kernel: scaled weights, with the remaining probability on the diagonal."""
    space = Space(SIZES, ordinal_level_counts)
    distances = [
        np.array(
            [[oracle.compute_distance(space, v, a, b) for a in range(size)] for b in range(size)]
        )
        for v, size in enumerate(SIZES)
    ]
    weights = reduce(np.kron, map(np.power, w, distances, strict=True))
    sums = weights.sum(axis=1)
    return weights / sums.max() + np.diag(1 - sums / sums.max())


def build_asymmetric_matrix(w):
    """Return a kernel that is doubly stochastic but not symmetric."""
    shifts = [np.roll(np.eye(size), 1, axis=0) for size in SIZES]
    factors = [
        (np.eye(len(shift)) + weight * shift) / (1 + weight)
        for weight, shift in zip(w, shifts, strict=True)
    ]
    return reduce(np.kron, factors)


KERNELS = {
    "ordinal": (cs.MatrixKernel.ordinal(SIZES), build_ordinal_matrix),
    "declared": (cs.MatrixKernel.ordinal(), lambda w: build_ordinal_matrix(w, (4, 0))),
    "asymmetric": (
        cs.MatrixKernel(build_asymmetric_matrix, per_variable=True),
        build_asymmetric_matrix,
    ),
}
parametrize_kernels = pytest.mark.parametrize(
    ("kernel", "build_matrix"), KERNELS.values(), ids=KERNELS
)


@parametrize_kernels
@pytest.mark.parametrize("name", CRITERIA)
@pytest.mark.parametrize("structural_zeros", [(), (((0, 1), (1, 2)),)])
def test_criteria_and_gradients_match_oracle(kernel, build_matrix, name, structural_zeros):
    space = Space(SIZES, (4, 0), {}, structural_zeros)
    sample = Sample(space, size=40, weighted=True)
    algorithm = kernel.select_algorithm(sample.build_problem())
    criterion = Criterion(name, algorithm, space)

    def compute_expected(log_w):
        masked = build_matrix(np.exp(log_w)) * space.support_mask[:, None]
        return sample.compute_criterion(name, masked / masked.sum(axis=0))

    points = np.log([[0.2, 0.7], [1e-3, 0.9]])
    value, gradient, _ = criterion.evaluate(points, True)
    # `evaluate` omits the constant 1 of the prediction error.
    offset = name == "prediction-error"
    assert value + offset == pytest.approx([compute_expected(point) for point in points], rel=1e-11)
    expected = [
        [(compute_expected(x + h) - compute_expected(x - h)) / 2e-5 for h in 1e-5 * np.eye(2)]
        for x in points
    ]
    np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-9)


@parametrize_kernels
@pytest.mark.parametrize("name", ["likelihood", "least-squares"])
def test_per_variable_bandwidths_match_reference_optimizer(kernel, build_matrix, name):
    observed = np.repeat(np.arange(12), COUNTS.ravel())
    reference = optimize.minimize(
        lambda w: 100 * oracle.compute_criterion(name, build_matrix(w), observed),
        [0.2] * 2,
        bounds=[(1e-9, 1)] * 2,
    )
    estimate = cs.fit_table(COUNTS, ordered=[0], kernel=kernel, bandwidth="each", criterion=name)
    result = np.array([*estimate.bandwidth.values()])
    assert result == pytest.approx(reference.x, abs=1e-3)
    assert 100 * estimate.criterion_value <= reference.fun + 1e-9
    expected = oracle.compute_estimate(build_matrix(result), observed)
    assert estimate.table().to_numpy().ravel() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("kind", ["ordinal", "declared"])
def test_ordinal_kernel_round_trips_through_model_file(kind, tmp_path):
    kernel, build_matrix = KERNELS[kind]
    cs.fit_table(COUNTS, ordered=[0], kernel=kernel, bandwidth=[0.4, 0.1]).save(tmp_path / "model")
    expected = build_matrix([0.4, 0.1]) @ COUNTS.ravel() / COUNTS.sum()
    assert cs.load(tmp_path / "model").table().to_numpy().ravel() == pytest.approx(expected)


def test_bandwidth_is_shared_by_default_unless_kernel_is_per_variable():
    shared, per_variable = (
        cs.fit_table(COUNTS, kernel=KERNELS[kind][0]) for kind in ("ordinal", "asymmetric")
    )
    assert len(set(shared.bandwidth.values())) == 1
    assert len(set(per_variable.bandwidth.values())) == 2


def test_sizes_that_differ_from_table_require_shared_bandwidth():
    kernel = cs.MatrixKernel.ordinal(SIZES)
    reshaped, original = (
        cs.fit_table(counts, kernel=kernel) for counts in (COUNTS.reshape(2, 6), COUNTS)
    )
    assert reshaped.table().to_numpy().ravel() == pytest.approx(original.table().to_numpy().ravel())
    with pytest.raises(cs.CatsmoothError, match="level counts"):
        cs.fit_table(COUNTS.reshape(2, 6), kernel=kernel, bandwidth="each")
    with pytest.raises(cs.CatsmoothError, match="has 12 cells"):
        cs.fit_table(COUNTS[1:], kernel=kernel)


def test_ordinal_kernel_preserves_large_uniform_table():
    estimate = cs.fit_table(
        np.ones((9, 8, 7, 6, 5)),
        kernel=cs.MatrixKernel.ordinal((9, 8, 7, 6, 5)),
        bandwidth=[0.1, 0.3, 0.5, 0.7, 1],
    )
    np.testing.assert_allclose(estimate.table().to_numpy(), 1 / 15120, rtol=1e-12)
