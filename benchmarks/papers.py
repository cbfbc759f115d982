"""Time the papers' kernel estimator against its peers and against the hardware's limits.

Peers are timed if installed: kerneljax, statsmodels, and R's np with Rscript on the PATH. The
`shared` part needs faiss-cpu.
"""

import tracemalloc
from functools import partial
from typing import Any

import numpy as np
from common import (
    call_in_new_process,
    format_duration,
    get_peak_megabytes,
    measure_seconds,
    parse_part_names,
    print_header,
    print_row,
    simulate_latent_classes,
    time_call,
)
from peers import Job, time_peers

import catsmooth as cs
from catsmooth.compute.algorithm import CriterionProblem
from catsmooth.compute.leave_one_out import LeaveOneOut
from catsmooth.compute.space import Space
from catsmooth.compute.tile_algorithm import TileAlgorithm
from catsmooth.compute.workers import Workers
from catsmooth.io.encoding.training import read_observations

CRITERIA: tuple[Any, ...] = ("likelihood", "least-squares")
PEERS = ("kerneljax", "np", "statsmodels")
PEER_TIMEOUT_SECONDS = 60


def measure_per_variable() -> None:
    """Print the time of selecting a bandwidth per variable, against the peers."""
    print_header('`"each"`', "Criterion", "catsmooth", *PEERS, "Fastest peer / catsmooth")
    for row_count, level_counts in (
        (40, [2] * 17),
        (500, [2, 3, 4, 5, 3, 4]),
        (2000, [2] * 16),
        (1000, [2] * 50),
    ):
        data = simulate_latent_classes(row_count, level_counts)
        shape = (
            f"{len(level_counts)} binary"
            if max(level_counts) == 2
            else "levels " + ",".join(map(str, level_counts))
        )
        for criterion in CRITERIA:
            catsmooth_seconds = measure_seconds(
                partial(cs.fit, data, bandwidth="each", criterion=criterion)
            )
            timings = time_peers(Job(criterion, data, level_counts), PEER_TIMEOUT_SECONDS)
            cells = {
                name: "> " * timing.timed_out + format_duration(timing.seconds)
                for name, timing in timings.items()
            }
            fastest = min(timings.values(), default=None)
            ratio = (
                ""
                if fastest is None
                else "> " * fastest.timed_out + f"{fastest.seconds / catsmooth_seconds:,.1f}x"
            )
            print_row(
                f"{row_count:,} x {shape}",
                criterion,
                format_duration(catsmooth_seconds),
                *(cells.get(peer, "") for peer in PEERS),
                ratio,
            )


def measure_shared() -> None:
    """Print the time of selecting a shared bandwidth, against faiss's all-pairs Hamming scan."""
    import faiss

    print_header(
        '`"shared"`', "Least squares", "Likelihood", "One faiss scan", "faiss / least squares"
    )
    for row_count, bit_count in ((50_000, 128), (20_000, 1024)):
        data = simulate_latent_classes(row_count, [2] * bit_count)
        packed, index = np.packbits(data, axis=1), faiss.IndexBinaryFlat(bit_count)
        index.add(packed)
        scan_seconds = measure_seconds(partial(index.search, packed, 2), budget=3)
        fit_times = [
            measure_seconds(
                partial(cs.fit, data, bandwidth="shared", criterion=criterion), budget=3
            )
            for criterion in CRITERIA[::-1]
        ]
        print_row(
            f"{row_count:,} x {bit_count:,} bits",
            *map(format_duration, fit_times),
            format_duration(scan_seconds),
            f"{scan_seconds / fit_times[0]:.1f}x",
        )


def measure_tiles() -> None:
    """Print the tile algorithm's GFLOP/s, against those of a float32 matrix product."""
    observations = read_observations(simulate_latent_classes(20_000, [2] * 100))
    algorithm = TileAlgorithm(
        CriterionProblem(
            Space.from_nominal_sizes([2] * 100),
            observations.codes,
            LeaveOneOut.from_observations(observations),
            Workers(),
        )
    )
    log_weights = np.log(np.linspace(0.2, 0.6, 100), dtype=np.float32)[None]
    matrix = np.random.default_rng(0).random((4096, 4096), np.float32)
    peak_flops = 2 * 4096**3 / measure_seconds(lambda: matrix @ matrix, budget=3)
    elapsed = measure_seconds(
        lambda: algorithm.evaluate_likelihood(log_weights, with_gradient=True), budget=4
    )
    flops = 4 * len(observations.codes) ** 2 * 100 / elapsed
    print_header(
        "Value and gradient on tiles", "Time", "GFLOP/s", "Matrix product", "Fraction of it"
    )
    print_row(
        "20,000 x 100 binary",
        format_duration(elapsed),
        f"{flops / 1e9:.0f}",
        f"{peak_flops / 1e9:.0f}",
        f"{flops / peak_flops:.0%}",
    )


def measure_full_table() -> None:
    """Print the time and peak memory of per-variable selection on tables of up to 2^22 cells."""
    print_header(
        '`"each"`, full table', "Criterion", "Time", "Per cell", "Peak memory, in float64 tables"
    )
    for bit_count in (18, 20, 22):
        data = simulate_latent_classes(10**7 >> (22 - bit_count), [2] * bit_count, class_count=50)
        for criterion in CRITERIA:
            job = partial(cs.fit, data, bandwidth="each", criterion=criterion)
            fit_seconds = measure_seconds(job, warm_up=False)
            tracemalloc.start()
            job()
            peak_in_tables = tracemalloc.get_traced_memory()[1] / (8 << bit_count)
            tracemalloc.stop()
            print_row(
                f"2^{bit_count} cells, {len(data):,} rows",
                criterion,
                format_duration(fit_seconds),
                f"{1e9 * fit_seconds / 2**bit_count:.0f} ns",
                f"{peak_in_tables:.1f}",
            )


def fit_high_dimensional(criterion: Any) -> tuple[float, float]:
    """Return the seconds of a fit to 100,000 x 1,024 bits, and its peak MB excluding the input."""
    data = simulate_latent_classes(100_000, [2] * 1024)
    fit_seconds, _ = time_call(partial(cs.fit, data, bandwidth="shared", criterion=criterion))
    return fit_seconds, get_peak_megabytes() - data.nbytes / 2**20


def measure_memory() -> None:
    """Print the time and peak memory of a shared bandwidth on high-dimensional data."""
    print_header('`"shared"`, 100,000 x 1,024 bits', "Time", "Peak memory, excluding the input")
    for criterion in CRITERIA:
        fit_seconds, megabytes = call_in_new_process(fit_high_dimensional, criterion)
        print_row(criterion, format_duration(fit_seconds), f"{megabytes:.0f} MB")


PARTS = {
    "each": measure_per_variable,
    "shared": measure_shared,
    "tiles": measure_tiles,
    "full_table": measure_full_table,
    "memory": measure_memory,
}


def main() -> None:
    for name in parse_part_names(__doc__, PARTS):
        PARTS[name]()


if __name__ == "__main__":
    main()
