"""Measure how each job's time grows with its size, against the documented complexity.

The exponent is the slope of log time against log size, between a size and four times that size.
"""

import math
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from common import (
    format_duration,
    measure_seconds,
    print_header,
    print_row,
    simulate_latent_classes,
    simulate_ordinal_column,
)

import catsmooth as cs

Job = Callable[[], object]


class Case(NamedTuple):
    """A job as a function of its size, with the documented growth exponent and the base size."""

    title: str
    documented_exponent: float
    size: int
    build_job: Callable[[int], Job]


def simulate_bits(row_count: int, column_count: int) -> np.ndarray:
    """Return binary codes from a latent class model."""
    return simulate_latent_classes(row_count, [2] * column_count)


def build_fit_job(rows: np.ndarray, **options: Any) -> Job:
    """Return a job that fits `rows` with `options`."""
    return lambda: cs.fit(rows, **options).model  # The default model is fitted on first use.


def build_table_job(cell_count: int) -> Job:
    """Return a job that fits a table of binary variables. `cell_count` is a power of 2."""
    counts = np.random.default_rng(0).poisson(2, [2] * (cell_count.bit_length() - 1))
    return partial(cs.fit_table, counts, bandwidth="each")


def build_ordinal_job(level_count: int) -> Job:
    """Return a job that fits one ordinal variable."""
    return build_fit_job(
        simulate_ordinal_column(level_count), ordered=[0], levels=range(level_count)
    )


def build_score_job(row_count: int, query_count: int, column_count: int = 40) -> Job:
    """Return a job that scores `query_count` rows under a fit with fixed bandwidths."""
    bandwidth = np.linspace(0.1, 0.3, column_count)
    return partial(
        cs.fit(simulate_bits(row_count, column_count), bandwidth=bandwidth).logpmf,
        simulate_bits(query_count, column_count),
    )


def build_sample_job(
    sample_count: int, column_count: int, given: dict[int, int] | None = None
) -> Job:
    """Return a job that draws `sample_count` rows from a default fit to 50 rows."""
    return partial(cs.fit(simulate_bits(50, column_count)).sample, sample_count, given)


def build_save_load_job(column_count: int) -> Job:
    """Return a job that saves a fit in the current directory and loads it."""
    estimate = cs.fit(simulate_bits(50, column_count), bandwidth="shared")

    def save_and_load() -> cs.Estimate:
        estimate.save("model")
        return cs.load("model")

    return save_and_load


def build_classify_job(row_count: int) -> Job:
    """Return a job that fits the default classifier to 20 features."""
    data = simulate_latent_classes(row_count, [3] * 21)
    return partial(cs.KernelClassifier().fit, data[:, 1:], data[:, 0])


build_shared_job = partial(build_fit_job, bandwidth="shared")
build_each_job = partial(build_fit_job, bandwidth="each")
CASES = [
    Case("reading, in rows", 1, 10**6, lambda n: build_fit_job(simulate_bits(n, 8), bandwidth=0.1)),
    Case('"each" on a table, in cells', 1.1, 2**17, build_table_job),
    Case('"shared", in rows', 2, 10_000, lambda n: build_shared_job(simulate_bits(n, 100))),
    Case('"shared", in columns', 1, 2_000, lambda m: build_shared_job(simulate_bits(1_000, m))),
    Case('"each", in rows', 2, 2_000, lambda n: build_each_job(simulate_bits(n, 40))),
    Case('"each", in columns', 1, 2_000, lambda m: build_each_job(simulate_bits(100, m))),
    Case("default fit, in rows", 1, 50_000, lambda n: build_fit_job(simulate_bits(n, 40))),
    Case("default fit, in columns", 1, 5_000, lambda m: build_fit_job(simulate_bits(50, m))),
    Case("default fit, in ordered levels", 1.1, 5_000, build_ordinal_job),
    Case("scoring, in queries", 1, 10_000, lambda q: build_score_job(5_000, q)),
    Case("scoring, in rows", 1, 10_000, lambda n: build_score_job(n, 5_000)),
    Case("scoring, in columns", 1, 1_000, lambda m: build_score_job(1_000, 1_000, m)),
    Case("sampling, in samples", 1, 50_000, lambda n: build_sample_job(n, 40)),
    Case("conditional sampling, in columns", 1, 4_000, lambda m: build_sample_job(100, m, {0: 1})),
    Case("saving and loading, in columns", 1, 5_000, build_save_load_job),
    Case("default classifier, in rows", 1, 10_000, build_classify_job),
]


def main() -> None:
    print_header("Job", "Size", "Time", "At four times the size", "Exponent", "Documented")
    for title, documented_exponent, size, build_job in CASES:
        base_seconds, scaled_seconds = (
            measure_seconds(build_job(factor * size)) for factor in (1, 4)
        )
        exponent = f"{math.log(scaled_seconds / base_seconds, 4):.2f}"
        print_row(
            title,
            f"{size:,}",
            format_duration(base_seconds),
            format_duration(scaled_seconds),
            exponent,
            documented_exponent,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        main()
