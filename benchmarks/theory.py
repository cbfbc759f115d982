"""Time `catsmooth.theory`, and the truncated and ordinal kernels against the untruncated one."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from common import measure_seconds, parse_part_names, simulate_latent_classes

import catsmooth as cs

REPLICATION_COUNT = 10_000
TRUE_PROBABILITIES = np.array([0.30, 0.20, 0.15, 0.10, 0.10, 0.07, 0.05, 0.03]).reshape(2, 2, 2)


def measure_selection(sample_size: int) -> None:
    """Print the time of batched bandwidth selection, against a loop over `fit_table`."""

    def select_in_batch() -> cs.theory.Simulation:
        return cs.theory.simulate(
            TRUE_PROBABILITIES,
            sample_size,
            criterion="least-squares",
            replications=REPLICATION_COUNT,
        )

    simulation = select_in_batch()
    loop_bandwidths = []

    def select_in_loop() -> None:
        for counts in simulation.counts:
            estimate = cs.fit_table(counts, bandwidth="shared", criterion="least-squares")
            loop_bandwidths.append(estimate.bandwidth[0])

    batch_seconds = measure_seconds(select_in_batch)
    loop_seconds = measure_seconds(select_in_loop, warm_up=False)
    max_difference = np.abs(simulation.bandwidths[:, 0] - loop_bandwidths).max()
    print(
        f"{REPLICATION_COUNT:,} least-squares selections, 2x2x2, n={sample_size}: "
        f"{batch_seconds:.3f} s batched, {loop_seconds:.1f} s looped, "
        f"{loop_seconds / batch_seconds:.0f}x (target 20x); bandwidths differ by "
        f"{max_difference:.0e}"
    )


def measure_risk_curve() -> None:
    """Print the time of an exact risk curve for 1,000 binary variables."""

    def compute_curve() -> cs.theory.LogRisk:
        model = cs.theory.BinaryModel("centred", 1000, math.exp, delta=0.05)
        return model.risk(2**1000, np.linspace(0, 0.5, 1000))

    print(
        f"1,000-point risk curve at m=1,000, with set-up: {measure_seconds(compute_curve):.3f} s "
        "(target 1 s)"
    )


def measure_truncation() -> None:
    """Print the time of truncated kernels, with per-variable least squares on 300 x 50 rows."""
    ordinal_options: dict[str, Any] = {"ordered": list(range(50))}
    random_bits = np.random.default_rng(0).integers(0, 2, (300, 50))
    for name, rows, options, cutoff, limits in (
        ("binary", simulate_latent_classes(300, [2] * 50), {}, "radius", (3, 10, 20, 30)),
        ("fair coins", random_bits, {}, "radius", (10, 15, 20)),
        ("3 levels", simulate_latent_classes(300, [3] * 50), {}, "radius", (10, 20, 30)),
        (
            "3 ordered levels",
            simulate_latent_classes(300, [3] * 50),
            ordinal_options,
            "radius",
            (10, 20),
        ),
        (
            "3 ordered levels",
            simulate_latent_classes(300, [3] * 50),
            ordinal_options,
            "max_distance",
            (5, 10, 14),
        ),
    ):
        fit = partial(cs.fit, rows, bandwidth="each", criterion="least-squares", **options)
        untruncated_seconds = measure_seconds(partial(fit, kernel="aitchison-aitken"), budget=0.5)
        print(f"{name}, untruncated: {untruncated_seconds:.2f} s")
        for limit in limits:
            kernel_options: dict[str, Any] = {cutoff: limit}
            kernel = cs.AitchisonAitken(**kernel_options)
            truncated_seconds = measure_seconds(
                partial(fit, kernel=kernel), budget=0.2, warm_up=False
            )
            print(
                f"  {cutoff}={limit}: {truncated_seconds:.2f} s, "
                f"{truncated_seconds / untruncated_seconds:.1f}x (target 10x)",
                flush=True,
            )


def measure_ordinal_kernels() -> None:
    """Print the time of per-variable likelihood selection on 2,000 rows of five-level ordinals."""
    kernels = {
        "untruncated": "aitchison-aitken",
        "max_distance=4": cs.AitchisonAitken(max_distance=4),
        "ordinal": cs.MatrixKernel.ordinal(),
    }
    for variable_count in (2, 4, 6):
        rows = simulate_latent_classes(2000, [5] * variable_count)
        fit = partial(cs.fit, rows, ordered=list(range(variable_count)), bandwidth="each")
        times = {
            name: measure_seconds(partial(fit, kernel=kernel), 0.2)
            for name, kernel in kernels.items()
        }
        print(
            f"{5**variable_count:,} cells:",
            ", ".join(f"{name} {elapsed:.3f} s" for name, elapsed in times.items()),
        )


def print_binary_model_times(variable_count: int) -> None:
    """Print the time of a binary model's KL optimum and of its fluctuation, including set-up."""
    build_model = partial(cs.theory.BinaryModel, "centred", variable_count, (1, 1, 1))
    optimum_seconds = measure_seconds(
        lambda: build_model().optimum(40, loss="kullback-leibler"), 0.1
    )
    fluctuation_seconds = measure_seconds(lambda: build_model().fluctuation(40, 0.2), 0.1)
    print(
        f"m={variable_count}: Kullback-Leibler optimum {optimum_seconds:.3f} s, "
        f"fluctuation {fluctuation_seconds:.4f} s"
    )


def measure_losses() -> None:
    """Print the time of optimal bandwidths under KL loss, and of loss fluctuations."""
    for shape in ((2, 2), (5, 5), (4, 4, 4, 4)):
        probabilities = (
            np.random.default_rng(0).dirichlet(np.full(math.prod(shape), 5)).reshape(shape)
        )
        counts = np.random.default_rng(0).multinomial(200, probabilities.ravel()).reshape(shape)
        find_optimum = partial(
            cs.theory.optimal_bandwidth, probabilities, 200, loss="kullback-leibler"
        )
        jobs: dict[str, Callable[[], object]] = {
            "Kullback-Leibler optimum": find_optimum,
            "per variable": partial(find_optimum, bandwidth="each"),
            "actual optimum per variable": partial(
                cs.theory.actual_optimum, probabilities, counts, bandwidth="each"
            ),
        }
        print(
            f"{probabilities.size} cells:",
            ", ".join(f"{name} {measure_seconds(job, 0.1):.3f} s" for name, job in jobs.items()),
        )
    for variable_count in (17, 200):
        print_binary_model_times(variable_count)


PARTS: dict[str, Callable[[], None]] = {
    "selection": partial(measure_selection, sample_size=100),
    "curve": measure_risk_curve,
    "losses": measure_losses,
    "truncation": measure_truncation,
    "ordered": measure_ordinal_kernels,
}


def main() -> None:
    for name in parse_part_names(__doc__, PARTS):
        PARTS[name]()


if __name__ == "__main__":
    main()
