"""Compare imputation with its peers, and measure the coverage of multiple imputation.

python benchmarks/imputation.py DATA [--only accuracy coverage] [--cache FILE]
"""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import (
    build_parser,
    compute_geometric_mean,
    get_dataset_name,
    get_design_columns,
    get_or_compute,
    print_header,
    print_row,
    read_dataset,
    time_call,
)
from imputation_peers import PEERS, get_codes
from scipy import stats
from threadpoolctl import threadpool_limits

import catsmooth as cs

MISSING_FRACTION = 0.2
MECHANISMS = ("at random", "by another column")
IMPUTATION_COUNT = 20


def list_categorical_paths(data_directory: Path) -> list[Path]:
    """Return the paths of the survey data sets, followed by the classification data sets."""
    return sorted(data_directory.glob("surveys/*")) + sorted(data_directory.glob("classify/*"))


def read_categorical_frame(path: Path) -> pd.DataFrame:
    """Return a data set as pandas categoricals, without its survey design columns."""
    frame, roles = read_dataset(path)
    ordinal_dtypes = {
        name: pd.CategoricalDtype(levels, ordered=True)
        for name, levels in roles.get("ordered", {}).items()
    }
    frame = frame.drop(columns=get_design_columns(roles))
    return frame.astype({name: ordinal_dtypes.get(name, "category") for name in frame})


def remove_values(frame: pd.DataFrame, mechanism: str, rng: np.random.Generator) -> pd.DataFrame:
    """Return `frame` with `MISSING_FRACTION` of its values removed.

    Under the mechanism "by another column", one column stays complete, and rows in its upper half
    lose values at three times the rate of the other rows.
    """
    probability = np.full(frame.shape, MISSING_FRACTION)
    if mechanism != "at random":
        codes = get_codes(frame)
        modal_counts = [np.bincount(column + 1).max() for column in codes.T]
        # Choose the complete column from the more balanced half of the columns.
        candidate_count = (len(modal_counts) + 1) // 2
        driver_index = rng.choice(np.argsort(modal_counts, kind="stable")[:candidate_count])
        relative_rates = np.where(codes[:, driver_index] > codes[:, driver_index].mean(), 3.0, 1.0)
        probability = probability * (relative_rates / relative_rates.mean())[:, None]
        probability[:, driver_index] = 0
    return frame.mask(rng.random(frame.shape) < probability)


def generate_cases(
    data_directory: Path, row_count: int, seed: int
) -> Iterator[tuple[str, str, pd.DataFrame, pd.DataFrame]]:
    """Yield the name, missingness mechanism, original frame and incomplete frame of each case."""
    for path in list_categorical_paths(data_directory):
        rng, frame = np.random.default_rng(seed), read_categorical_frame(path)
        frame = frame.iloc[rng.permutation(len(frame))[:row_count]].reset_index(drop=True)
        for mechanism in MECHANISMS:
            yield get_dataset_name(path), mechanism, frame, remove_values(frame, mechanism, rng)


def impute_by_catsmooth(frame: pd.DataFrame) -> np.ndarray:
    """Return the codes of `KernelImputer`'s imputations."""
    return get_codes(cs.KernelImputer(n_jobs=1).fit_transform(frame))


def score_imputer(
    impute: Callable[[pd.DataFrame], np.ndarray], truth: pd.DataFrame, incomplete: pd.DataFrame
) -> list[float]:
    """Return the percentage of removed values that `impute` recovers, and its CPU seconds."""
    cpu_seconds, filled = time_call(partial(impute, incomplete), time.process_time)
    is_removed = (incomplete.isna() & truth.notna()).to_numpy()
    return [100 * float((filled == get_codes(truth))[is_removed].mean()), cpu_seconds]


def measure_accuracy(
    data_directory: Path, row_count: int, seed: int, cache_path: Path | None
) -> None:
    """Print each imputer's accuracy and CPU time on each case."""
    # Warm up, so that imports are not timed.
    impute_by_catsmooth(pd.DataFrame({"warm-up": pd.Categorical(["a", "b", None])}))
    print_header("data", "missingness", "catsmooth", *PEERS)
    results = []
    for name, mechanism, truth, incomplete in generate_cases(data_directory, row_count, seed):
        scores = [score_imputer(impute_by_catsmooth, truth, incomplete)]
        for peer, method in PEERS.items():
            key = f"{peer}, {name}, {mechanism}, {row_count}, {seed}"
            scores.append(
                get_or_compute(cache_path, key, partial(score_imputer, method, truth, incomplete))
            )
        print_row(
            name, mechanism, *(f"{percent:.1f}% in {elapsed:.2g} s" for percent, elapsed in scores)
        )
        results.append(scores)
    accuracies, cpu_times = np.moveaxis(np.array(results), 2, 0)
    for index, mechanism in enumerate(MECHANISMS):
        print_row(
            "mean", mechanism, *(f"{mean:.1f}%" for mean in accuracies[index::2].mean(axis=0))
        )
    print_row(
        "time / catsmooth's",
        "",
        *(f"{compute_geometric_mean(times / cpu_times[:, 0]):.2g}" for times in cpu_times.T),
    )
    advantage = accuracies[:, 0] - accuracies[:, 1:].max(axis=1)
    print(
        f"\nOver each case's best peer: {advantage.mean():+.1f} points, at worst "
        f"{advantage.min():+.1f}."
    )


def compute_proportions(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the proportion of every level, and of every pair of levels of two columns."""
    indicators = pd.get_dummies(frame).to_numpy(float)
    column_index = np.repeat(
        np.arange(frame.shape[1]), [len(dtype.categories) for dtype in frame.dtypes]
    )
    joint = indicators.T @ indicators / len(frame)
    return np.diag(joint), joint[column_index[:, None] < column_index]


def compute_rubin_margin(within: Any, between: Any, imputation_count: int) -> Any:
    """Return the half-width of a 95% interval by Rubin's rules.

    `within` is the mean sampling variance. `between` is the variance between imputations, already
    multiplied by `1 + 1 / imputation_count`.
    """
    degrees_of_freedom = (imputation_count - 1) * (1 + within / between) ** 2
    return stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(within + between)


def check_pooled_coverage(estimates: np.ndarray, truth: np.ndarray, row_count: int) -> np.ndarray:
    """Return whether each pooled 95% interval covers `truth`, for expected counts of 10 or more."""
    is_frequent = row_count * np.minimum(truth, 1 - truth) >= 10
    estimates, truth = estimates[:, is_frequent], truth[is_frequent]
    within = (estimates * (1 - estimates)).mean(axis=0) / row_count
    between = (1 + 1 / IMPUTATION_COUNT) * estimates.var(axis=0, ddof=1) + 1e-12
    margin = compute_rubin_margin(within, between, IMPUTATION_COUNT)
    return np.abs(estimates.mean(axis=0) - truth) <= margin


def measure_coverage(
    data_directory: Path, row_count: int, seed: int, repeat_count: int = 4
) -> None:
    """Print the coverage of proportions pooled over multiple imputations.

    A survey's complete rows are the population, and samples are drawn with replacement.
    """
    print_header("population", "missingness", "one-way proportions", "two-way proportions")
    for path in sorted((data_directory / "surveys").iterdir()):
        rng, population = np.random.default_rng(seed), read_categorical_frame(path).dropna()
        for mechanism in MECHANISMS:
            coverage_masks: tuple[list[np.ndarray], ...] = ([], [])
            for _ in range(repeat_count):
                sample = population.iloc[rng.integers(len(population), size=row_count)]
                incomplete = remove_values(sample, mechanism, rng)
                estimate = cs.fit(incomplete, missing="unknown")
                imputations = estimate.impute(incomplete, draws=IMPUTATION_COUNT)
                estimates = zip(*map(compute_proportions, imputations), strict=True)
                for masks, proportions, truth in zip(
                    coverage_masks, estimates, compute_proportions(population), strict=True
                ):
                    masks.append(check_pooled_coverage(np.array(proportions), truth, row_count))
            cells = (
                f"{100 * np.mean(masks):.1f}% of {np.size(masks):,}" for masks in coverage_masks
            )
            print_row(get_dataset_name(path), mechanism, *cells)


def parse_arguments(description: str | None, part_names: Iterable[str]) -> argparse.Namespace:
    """Return the command-line arguments of an imputation or outlier benchmark."""
    parser = build_parser(description, part_names)
    parser.add_argument("--rows", type=int, default=1000, help="the maximum rows per data set")
    parser.add_argument("--seed", type=int, default=2024)
    parser.add_argument("--cache", type=Path, help="a JSON file that caches the peers' results")
    return parser.parse_args()


PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    "accuracy": lambda options: measure_accuracy(
        options.data, options.rows, options.seed, options.cache
    ),
    "coverage": lambda options: measure_coverage(options.data, options.rows, options.seed),
}


def main() -> None:
    options = parse_arguments(__doc__, PARTS)
    with threadpool_limits(1):
        for name, run_part in PARTS.items():
            if name in options.only:
                run_part(options)


if __name__ == "__main__":
    main()
