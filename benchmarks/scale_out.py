"""Time per-variable bandwidth selection on one and two local Dask workers, and measure traffic."""

import argparse
import logging
import pickle
from functools import partial
from typing import Any

import numpy as np
from common import format_duration, print_header, print_row, simulate_latent_classes, time_call
from distributed import Client, LocalCluster

import catsmooth as cs

VARIABLE_COUNT = 40
TARGET_SPEEDUP = 1.7
PROJECTED_ROW_COUNT, PROJECTED_WORKER_COUNT = 10_000_000, 100


class MeasuringClient(Client):
    """A Dask client that records the size in bytes of each payload and task that it sends."""

    def reset_counters(self) -> None:
        """Clear the recorded sizes and counts."""
        self.payload_sizes: list[int] = []
        self.task_sizes: list[int] = []
        self.pass_count = self.copy_count = 0

    def submit(self, func: Any, *arguments: Any, **options: Any) -> Any:
        if "bytes" in options["key"][0]:
            self.payload_sizes.append(len(arguments[0].value))
        return super().submit(func, *arguments, **options)

    def map(self, func: Any, *iterables: Any, **options: Any) -> Any:
        self.task_sizes += [
            len(pickle.dumps((batch, options["run_batch"]))) for batch in iterables[0]
        ]
        self.pass_count += 1
        return super().map(func, *iterables, **options)


def load_compiled_loops() -> None:
    """Load the compiled code in a worker, so that it is not timed."""
    from catsmooth.compute.compiled import exp_in_place

    for dtype in np.float32, np.float64:
        exp_in_place(np.zeros(1, dtype), -70.0)


def count_row_transfers(dask_worker: Any) -> int:
    """Return how many times this worker fetched the training rows from another worker."""
    fetched_keys = (
        key for transfer in dask_worker.transfer_incoming_log for key in transfer["keys"]
    )
    return sum("rows" in key[0] for key in fetched_keys)


def time_cluster_fit(
    codes: np.ndarray, worker_count: int
) -> tuple[float, cs.Estimate, MeasuringClient]:
    """Fit on a new local cluster, and return the seconds, the estimate and the closed client."""
    cluster = LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    )
    with cluster, MeasuringClient(cluster) as client:
        client.run(load_compiled_loops)
        client.reset_counters()
        fit_seconds, estimate = time_call(partial(cs.fit, codes, bandwidth="each", executor=client))
        client.copy_count = sum(client.run(count_row_transfers).values())
        return fit_seconds, estimate, client


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=19_000)
    codes = simulate_latent_classes(parser.parse_args().rows, [2] * VARIABLE_COUNT)
    cs.fit(codes[:500], bandwidth="each")  # Imports the optimiser.
    serial_seconds, serial_estimate, _ = time_cluster_fit(codes, 1)
    parallel_seconds, parallel_estimate, client = time_cluster_fit(codes, 2)
    distinct_count = len(parallel_estimate.observations.counts)
    payload_bytes = sum(client.payload_sizes)

    print_header(
        f"Measured: {distinct_count:,} distinct rows of {VARIABLE_COUNT} binary variables", ""
    )
    print_row("One one-thread worker", format_duration(serial_seconds))
    print_row("Two one-thread workers", format_duration(parallel_seconds))
    print_row("Speed-up", f"{serial_seconds / parallel_seconds:.2f}x (target {TARGET_SPEEDUP}x)")
    print_row("Bandwidths equal", serial_estimate.bandwidth == parallel_estimate.bandwidth)
    print_row("Passes over all pairs", client.pass_count)
    print_row(
        "Training rows", f"{payload_bytes / 1e6:.2f} MB, in {len(client.payload_sizes)} message(s)"
    )
    print_row("Copies between workers", client.copy_count)
    print_row(
        "Tasks", f"{len(client.task_sizes):,} of {np.mean(client.task_sizes):,.0f} bytes on average"
    )
    print_row("Time for each task", format_duration(2 * parallel_seconds / len(client.task_sizes)))

    # Time is quadratic in the row count, and a worker's payload is linear in it.
    row_ratio = PROJECTED_ROW_COUNT / distinct_count
    hours = 2 * parallel_seconds * row_ratio**2 / PROJECTED_WORKER_COUNT / 3600
    print_header(
        f"Estimate, not measured: {PROJECTED_ROW_COUNT:,} distinct rows on "
        f"{PROJECTED_WORKER_COUNT} workers",
        "",
    )
    print_row("Training rows sent to each worker", f"{payload_bytes * row_ratio / 1e6:,.0f} MB")
    print_row("One pass", f"{60 * hours / client.pass_count:,.0f} min")
    print_row("The fit, with as many passes at two workers' cost for each pair", f"{hours:,.1f} h")


if __name__ == "__main__":
    main()
