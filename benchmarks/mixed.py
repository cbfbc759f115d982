"""Time bandwidth selection on two numeric and three nominal columns, against its peers.

Peers are timed if installed: kerneljax, statsmodels, and R's np with Rscript on the PATH.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import (
    format_duration,
    get_or_compute,
    print_header,
    print_row,
    simulate_latent_classes,
    time_call,
)
from peers import CLOCKS, Job, get_peer_versions, time_peer

import catsmooth as cs
from catsmooth.sklearn import KernelRegressor

LEVEL_COUNTS = (2, 3, 4)
METHODS = ("likelihood", "least-squares", "local-constant", "local-linear")
TARGET_SPEEDUPS = {"kerneljax": 15, "np": 100, "statsmodels": 100}


def simulate_job(method: str, row_count: int, seed: int = 0) -> Job:
    """Return latent-class codes, dependent numeric columns, and a nonlinear response if needed."""
    rng = np.random.default_rng(seed)
    codes = simulate_latent_classes(row_count, LEVEL_COUNTS, seed)
    numbers = rng.normal(size=(row_count, 2)) + codes[:, 1:] * [1.0, 0.5]
    response = np.sin(numbers[:, 0]) + numbers[:, 1] ** 2 / 4 + (codes[:, 1] == 1) / 2
    response += rng.normal(0, 0.5, row_count)
    return Job(
        method, codes, LEVEL_COUNTS, numbers, response if method.startswith("local") else None
    )


def measure_catsmooth_seconds(job: Job, clock: str) -> float:
    """Return the median time of `fit` on a pandas frame, excluding a first warm-up call."""
    frame = pd.DataFrame(job.codes, columns=["a", "b", "c"])
    frame["x"], frame["z"] = np.transpose(job.features[:, len(LEVEL_COUNTS) :])
    method: Any = job.method

    def fit_frame() -> object:
        if job.response is None:
            return cs.fit(frame, bandwidth="each", criterion=method)
        return KernelRegressor(method=method).fit(frame, job.response)

    times: list[float] = []
    while len(times) < 4 or sum(times) < 0.5:
        times.append(time_call(fit_frame, CLOCKS[clock].now)[0])
    return float(np.median(times[1:]))


def main() -> None:
    versions = get_peer_versions()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[500, 2000])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--peers", nargs="*", choices=versions, default=list(versions))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clock", choices=CLOCKS, default="wall")
    parser.add_argument("--cache", type=Path, help="a JSON file that caches the peers' times")
    parser.add_argument(
        "--timeout-factor",
        type=float,
        default=3,
        help="a peer's timeout, as a multiple of its target speed-up times catsmooth's time",
    )
    options = parser.parse_args()
    print_header(
        "Rows", "Method", "catsmooth", *(f"{peer} {versions[peer]}" for peer in options.peers)
    )
    for row_count in options.rows:
        for method in options.methods:
            job = simulate_job(method, row_count, options.seed)
            catsmooth_seconds = measure_catsmooth_seconds(job, options.clock)
            cells = []
            for peer in options.peers:
                key = (
                    f"{peer} {versions[peer]}, {method}, {row_count}, {options.seed}, "
                    f"{options.clock}"
                )
                timeout = options.timeout_factor * TARGET_SPEEDUPS[peer] * catsmooth_seconds
                run_peer = partial(time_peer, peer, job, timeout, options.clock)
                peer_seconds, timed_out = get_or_compute(options.cache, key, run_peer)
                prefix = "> " if timed_out else ""
                speedup = peer_seconds / catsmooth_seconds
                cells.append(f"{prefix}{format_duration(peer_seconds)}: {prefix}{speedup:,.0f}x")
            print_row(f"{row_count:,}", method, format_duration(catsmooth_seconds), *cells)


if __name__ == "__main__":
    main()
