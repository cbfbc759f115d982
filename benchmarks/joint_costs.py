"""Time the default joint model on many rows, on partial rows, and with missing values and counts.

Prints wall and CPU times. Put another version's source on PYTHONPATH to compare with it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from common import (
    format_duration,
    print_header,
    print_row,
    simulate_latent_classes,
    time_wall_and_cpu,
)

import catsmooth as cs


def run_timed_job(job: Callable[[], Any]) -> tuple[Any, str, str]:
    """Return the job's result, and its formatted wall and CPU times."""
    wall_seconds, cpu_seconds, result = time_wall_and_cpu(job)
    return result, format_duration(wall_seconds), format_duration(cpu_seconds)


def fit_joint_model(rows: Any, **options: Any) -> cs.Estimate:
    """Return an estimate of categorical `rows` whose joint model is already fitted."""
    estimate = cs.fit(rows, numeric=False, **options)
    estimate.logpmf(rows[:1])  # The joint model is fitted on first use.
    return estimate


def main() -> None:
    print_header("Job", "Wall", "CPU", "Result")
    codes = simulate_latent_classes(50_000, [2, 3] + [5] * 22, seed=11, class_count=5)
    fit_joint_model(codes[:5000])
    estimate, *times = run_timed_job(partial(fit_joint_model, codes[:40_000]))
    score = estimate.logpmf(codes[40_000:]).mean()
    print_row("Fit 40,000 x 24", *times, f"held-out log-likelihood {score:.3f}")

    frame = pd.DataFrame(simulate_latent_classes(20_200, [4] * 14))
    estimate = fit_joint_model(frame[:200], levels=range(4))
    for row_count, column_count in ((100, 14), (100, 7), (20_000, 14), (20_000, 7)):
        queries = frame.iloc[200 : 200 + row_count, :column_count]
        (_, errors), *times = run_timed_job(partial(estimate.logpmf, queries, return_error=True))
        name = f"Score {row_count:,} rows of {column_count} columns, on a fit of 200 x 14"
        print_row(name, *times, f"mean standard error {errors.mean():.3f}")

    for level_counts in ([3] * 4, [4] * 6, [3] * 10, [4] * 14):
        values = simulate_latent_classes(500, level_counts).astype(float)
        values[np.random.default_rng(0).random(values.shape) < 0.15] = np.nan
        fit_joint_model(values[:50], missing="unknown")
        for count in (1, 1000):
            job = partial(fit_joint_model, values, counts=np.full(500, count), missing="unknown")
            name = f"Fit 500 x {len(level_counts)} with 15% missing, counts of {count:,}"
            print_row(name, *run_timed_job(job)[1:], f"{np.prod(level_counts):,} cells")


if __name__ == "__main__":
    main()
