"""Measure imputation, multiple-imputation inference and outlier detection with numeric columns.

python benchmarks/numeric_imputation.py DATA [--only single pooled amounts] [--cache FILE]
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    call_in_peer_python,
    get_numeric_columns,
    get_or_compute,
    print_header,
    print_row,
    read_dataset,
)
from imputation import IMPUTATION_COUNT, MISSING_FRACTION, compute_rubin_margin, parse_arguments
from mixed_peers import impute_by_boosting, impute_iteratively, score_imputer
from scipy import stats
from scipy.special import expit
from sklearn.metrics import average_precision_score
from threadpoolctl import threadpool_limits

import catsmooth as cs

CORRUPTED_FRACTION = 0.02


def read_tables(
    data_directory: Path, row_count: int, seed: int
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the name and up to `row_count` shuffled rows of each mixed-type data set."""
    for path in sorted(data_directory.glob("mixed/*.csv")):
        frame, roles = read_dataset(path)
        numeric = get_numeric_columns(roles)
        frame = frame.astype({name: float if name in numeric else "category" for name in frame})
        frame.columns = frame.columns.str.replace(" ", "_")
        yield path.stem, frame.sample(frac=1, random_state=seed)[:row_count].reset_index(drop=True)


def measure_single(
    data_directory: Path, row_count: int, seed: int, cache_path: Path | None
) -> None:
    """Print each imputer's numeric RMSE, categorical accuracy and CPU time."""

    def impute(frame: pd.DataFrame, is_declared: bool) -> pd.DataFrame:
        numeric = list(frame.select_dtypes(float)) if is_declared else None
        return cs.KernelImputer(numeric=numeric, n_jobs=1).fit_transform(frame)

    print_header("data", "catsmooth", "with `numeric=`", "miceforest", "IterativeImputer")
    results = []
    for name, truth in read_tables(data_directory, row_count, seed):
        incomplete = truth.mask(np.random.default_rng(seed).random(truth.shape) < MISSING_FRACTION)
        imputers = (partial(impute, is_declared=is_declared) for is_declared in (False, True))
        scores = [score_imputer(method, truth, incomplete) for method in imputers]
        for peer in (impute_by_boosting, impute_iteratively):
            job = partial(call_in_peer_python, score_imputer, peer, truth, incomplete)
            scores.append(
                get_or_compute(cache_path, f"{peer.__name__}, {name}, {row_count}, {seed}", job)
            )
        print_row(name, *("{:.3f}; {:.1f}%; {:.1f} s".format(*score) for score in scores))
        results.append(scores)
    print_row(
        "mean", *("{:.3f}; {:.1f}%; {:.1f} s".format(*mean) for mean in np.mean(results, axis=0))
    )


def simulate_numeric(rng: np.random.Generator, skewed: bool = False) -> pd.DataFrame:
    """Return rows of `y = x + z / 2 + noise`. `x` is 30% missing, more often where `y` is large."""
    z = rng.integers(2, size=500)
    x = rng.gamma(2, 0.5**0.5, 500) if skewed else rng.normal(size=500)
    y = x + z / 2 + rng.normal(size=500)
    x[rng.random(500) < expit(stats.zscore(y) - 1)] = np.nan
    return pd.DataFrame({"y": y, "x": x, "z": z})


def simulate_label(rng: np.random.Generator, level_count: int) -> pd.DataFrame:
    """Return rows with `P(y) = 0.4 + 0.2 x` and 12 noise columns.

    `y` is missing in 20% of the rows where `x` is 0, and in 40% where it is 1.
    """
    x = rng.integers(2, size=500)
    y = np.where(rng.random(500) < 0.2 + 0.2 * x, np.nan, rng.random(500) < 0.4 + 0.2 * x)
    noise = {f"noise{index}": rng.integers(level_count, size=500) for index in range(12)}
    return pd.DataFrame({"y": y, "x": x, **noise})


def pool_slope(imputations: list[pd.DataFrame]) -> tuple[float, float]:
    """Return the slope of `y` on `x` and its 95% margin, by Rubin's rules."""
    slopes, variances = [], []
    for frame in imputations:
        design = np.column_stack([frame.filter(["x", "z"]), np.ones(len(frame))])
        coefficients, (residual_sum_of_squares,), *_ = np.linalg.lstsq(design, frame["y"])
        slopes.append(coefficients[0])
        variances.append(
            residual_sum_of_squares
            / (len(frame) - design.shape[1])
            * np.linalg.inv(design.T @ design)[0, 0]
        )
    within, between = np.mean(variances), (1 + 1 / len(imputations)) * np.var(slopes, ddof=1)
    return float(np.mean(slopes)), float(compute_rubin_margin(within, between, len(imputations)))


# The simulation, its true slope, and the number of samples.
CASES: dict[str, tuple[Callable[[np.random.Generator], pd.DataFrame], float, int]] = {
    "normal predictor": (simulate_numeric, 1.0, 300),
    "skewed predictor": (partial(simulate_numeric, skewed=True), 1.0, 100),
    "label, binary noise": (partial(simulate_label, level_count=2), 0.2, 100),
    "label, four-level noise": (partial(simulate_label, level_count=4), 0.2, 300),
}


def measure_pooled(seed: int) -> None:
    """Print the bias and coverage of a regression slope pooled over multiple imputations."""
    print_header("missing", "samples", "true slope", "mean estimate", "coverage", "mean margin")
    for name, (simulate, truth, sample_count) in CASES.items():
        rng, results = np.random.default_rng(seed), []
        for index in range(sample_count):
            frame = simulate(rng)
            estimate = cs.fit(frame, missing="unknown", n_jobs=1)
            results.append(
                pool_slope(estimate.impute(frame, draws=IMPUTATION_COUNT, random_state=index))
            )
        slopes, margins = np.transpose(results)
        mean = f"{slopes.mean():.3f} ± {stats.sem(slopes):.3f}"
        print_row(
            name,
            sample_count,
            truth,
            mean,
            f"{np.mean(np.abs(slopes - truth) <= margins):.0%}",
            f"{margins.mean():.3f}",
        )


def simulate_invoices(row_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return invoices whose amount is quantity times price, with 10% log-normal noise."""
    category = rng.integers(5, size=row_count)
    quantity = np.ceil(rng.lognormal(2, 1, row_count))
    price = rng.lognormal(2 + 0.4 * category, 0.8).round(2)
    amount = (quantity * price * rng.lognormal(0, 0.1, row_count)).round(2)
    labels = {"category": category, "region": rng.integers(4, size=row_count)}
    numbers = {"quantity": quantity, "price": price, "amount": amount}
    return pd.DataFrame(labels).astype("category").assign(**numbers)


def compute_residual_scores(frame: pd.DataFrame) -> np.ndarray:
    """Return each row's largest least-squares residual, in units of its column's median residual.

    Positive columns are log-transformed first.
    """
    numbers = frame.select_dtypes(float).apply(lambda x: np.log(x) if x.min() > 0 else x)
    indicators = pd.get_dummies(frame.select_dtypes("category"), dummy_na=True, dtype=float)
    scores = []
    for name, values in numbers.items():
        design = np.hstack([numbers.drop(columns=name).fillna(numbers.mean()), indicators])
        is_observed = values.notna()
        residuals = np.abs(
            values - design @ np.linalg.lstsq(design[is_observed], values[is_observed])[0]
        )
        scores.append(residuals / residuals.median())
    return np.nanmax(np.nan_to_num(scores), axis=0)


def corrupt_numbers(
    frame: pd.DataFrame, corruption: str, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the frame with one nonzero number changed in some rows, and a mask of those rows."""
    frame, numbers = frame.copy(), frame.select_dtypes(float)
    is_corrupted = np.zeros(len(frame), bool)
    for index in rng.permutation(len(frame))[: round(CORRUPTED_FRACTION * len(frame))]:
        if len(names := numbers.columns[numbers.iloc[index].fillna(0) != 0]):
            name, is_corrupted[index] = rng.choice(names), True
            value = numbers.at[index, name]
            if corruption == "times 100":
                frame.at[index, name] = 100 * value
            else:  # Another row's value, at least 30 percentiles away.
                ranks = numbers[name].rank(pct=True)
                distant = numbers[name][(ranks - ranks[index]).abs() >= 0.3]
                frame.at[index, name] = rng.choice(distant)
    return frame, is_corrupted


def measure_numeric_outliers(data_directory: Path, row_count: int, seed: int) -> None:
    """Print the average precision at detecting corrupted numbers, against regression residuals."""
    corruptions = "times 100", "another row's"
    print_header(
        "data",
        *(
            f"{corruption}: {name}"
            for corruption in corruptions
            for name in ("catsmooth", "residuals")
        ),
    )
    invoices, results = simulate_invoices(2000, np.random.default_rng(seed)), []
    for name, table in [
        ("simulated invoices", invoices),
        *read_tables(data_directory, row_count, seed),
    ]:
        precisions = []
        for corruption in corruptions:
            frame, is_corrupted = corrupt_numbers(table, corruption, np.random.default_rng(seed))
            scores = -cs.OutlierDetector(n_jobs=1).fit(frame).training_scores_
            for candidate in (scores, compute_residual_scores(frame)):
                precisions.append(average_precision_score(is_corrupted, candidate))
        print_row(name, *(f"{precision:.2f}" for precision in precisions))
        results.append(precisions)
    print_row("mean of the real tables", *(f"{mean:.2f}" for mean in np.mean(results[1:], axis=0)))


PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    "single": lambda options: measure_single(
        options.data, options.rows, options.seed, options.cache
    ),
    "pooled": lambda options: measure_pooled(options.seed),
    "amounts": lambda options: measure_numeric_outliers(options.data, options.rows, options.seed),
}


def main() -> None:
    options = parse_arguments(__doc__, PARTS)
    with threadpool_limits(1):
        for name, run_part in PARTS.items():
            if name in options.only:
                run_part(options)


if __name__ == "__main__":
    main()
