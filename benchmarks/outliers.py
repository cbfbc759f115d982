"""Compare outlier detection with its peers, and measure false-positive rates and explanations.

python benchmarks/outliers.py DATA [--only labelled swapped] [--cache FILE]
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    compute_geometric_mean,
    get_dataset_name,
    get_or_compute,
    print_header,
    print_row,
    time_call,
)
from imputation import list_categorical_paths, parse_arguments, read_categorical_frame
from outlier_peers import PEERS
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import catsmooth as cs

SWAPPED_FRACTION = 0.05
SIGNIFICANCE_LEVELS = (0.01, 0.05)


def swap_values(
    frame: pd.DataFrame, fraction: float, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """Replace one value in `fraction` of the rows with a different value from the same column.

    Return the new frame, and each row's changed column index (-1 if the row is unchanged).
    """
    frame, changed_columns = frame.copy(), np.full(len(frame), -1)
    for row_index in rng.permutation(len(frame))[: round(fraction * len(frame))]:
        while changed_columns[row_index] < 0:
            column_index = rng.integers(frame.shape[1])
            original = frame.iat[row_index, column_index]
            values = frame.iloc[:, column_index].dropna()
            if pd.notna(original) and len(alternatives := values[values != original]):
                replacement = alternatives.iat[rng.integers(len(alternatives))]
                frame.iat[row_index, column_index] = replacement
                changed_columns[row_index] = column_index
    return frame, changed_columns


def compute_peer_aucs(
    key: str, frame: pd.DataFrame, is_outlier: np.ndarray, cache_path: Path | None
) -> list[float]:
    """Return each peer's ROC AUC, cached under `key`."""
    return get_or_compute(
        cache_path,
        key,
        lambda: [roc_auc_score(is_outlier, score(frame)) for score in PEERS.values()],
    )


def measure_labelled(data_directory: Path, cache_path: Path | None) -> None:
    """Print each detector's ROC AUC on the data sets with labelled outliers."""
    print_header("data", "rows", "catsmooth", *PEERS)
    aucs = []
    for path in sorted((data_directory / "outliers").iterdir()):
        frame = read_categorical_frame(path)
        is_outlier = (frame.pop("outlier") == "1").to_numpy()
        catsmooth_auc = roc_auc_score(
            is_outlier, -cs.OutlierDetector(n_jobs=1).fit(frame).training_scores_
        )
        aucs.append([catsmooth_auc, *compute_peer_aucs(path.name, frame, is_outlier, cache_path)])
        print_row(get_dataset_name(path), f"{len(frame):,}", *(f"{auc:.3f}" for auc in aucs[-1]))
    print_row("mean", "", *(f"{mean_auc:.3f}" for mean_auc in np.mean(aucs, axis=0)))


def generate_splits(
    data_directory: Path, row_count: int, seed: int
) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Yield each data set's name, training rows and test rows, with up to `row_count` of each."""
    for path in list_categorical_paths(data_directory):
        frame = read_categorical_frame(path).sample(frac=1, random_state=seed)
        train_size = min(row_count, 2 * len(frame) // 3)
        yield get_dataset_name(path), frame[:train_size], frame[train_size : train_size + row_count]


def measure_swapped(
    data_directory: Path, row_count: int, seed: int, cache_path: Path | None
) -> None:
    """Print the detection of swapped values, the false-positive rate and explanation accuracy.

    The AUC is for swaps among the training rows. The other columns are for test rows, under a fit
    to uncorrupted rows.
    """
    clean_headers = [f"clean, p ≤ {level}" for level in SIGNIFICANCE_LEVELS]
    identified_headers = [f"column identified, p ≤ {level}" for level in SIGNIFICANCE_LEVELS]
    print_header(
        "data", "catsmooth", *PEERS, *clean_headers, *identified_headers, "explain / logpmf"
    )
    aucs, false_positives, identified_counts, time_ratios = [], [], [], []
    for name, train, test in generate_splits(data_directory, row_count, seed):
        rng = np.random.default_rng(seed)
        corrupted, changed_columns = swap_values(train, SWAPPED_FRACTION, rng)
        scores = cs.OutlierDetector(n_jobs=1).fit(corrupted).training_scores_
        peer_aucs = compute_peer_aucs(
            f"{name}, {row_count}, {seed}", corrupted, changed_columns >= 0, cache_path
        )
        aucs.append([roc_auc_score(changed_columns >= 0, -scores), *peer_aucs])

        detector = cs.OutlierDetector(n_jobs=1).fit(train)
        false_positives.append(detector.pvalues(test)[:, None] <= SIGNIFICANCE_LEVELS)
        corrupted, changed_columns = swap_values(test, 1, rng)
        is_flagged = detector.pvalues(corrupted)[:, None] <= SIGNIFICANCE_LEVELS
        is_identified = (
            detector.explain(corrupted, top=1).column == corrupted.columns[changed_columns]
        )
        identified_counts.append(
            [(is_flagged & is_identified[:, None]).sum(axis=0), is_flagged.sum(axis=0)]
        )
        cpu_times = []
        for job in (detector.estimate_.explain, detector.estimate_.logpmf):
            job(corrupted)
            cpu_times.append(time_call(partial(job, corrupted), time.process_time)[0])
        time_ratios.append(cpu_times[0] / cpu_times[1])
        print_row(
            name,
            *(f"{auc:.3f}" for auc in aucs[-1]),
            *(f"{rate:.1%}" for rate in false_positives[-1].mean(axis=0)),
            *(
                f"{correct} of {total}"
                for correct, total in zip(*identified_counts[-1], strict=True)
            ),
            f"{time_ratios[-1]:.1f}",
        )
    print_row(
        "all",
        *(f"{auc:.3f}" for auc in np.mean(aucs, axis=0)),
        *(f"{rate:.1%}" for rate in np.vstack(false_positives).mean(axis=0)),
        *(f"{rate:.0%}" for rate in np.divide(*np.sum(identified_counts, axis=0))),
        f"{compute_geometric_mean(time_ratios):.1f}",
    )


PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    "labelled": lambda options: measure_labelled(options.data, options.cache),
    "swapped": lambda options: measure_swapped(
        options.data, options.rows, options.seed, options.cache
    ),
}


def main() -> None:
    options = parse_arguments(__doc__, PARTS)
    with threadpool_limits(1):
        for name, run_part in PARTS.items():
            if name in options.only:
                run_part(options)


if __name__ == "__main__":
    main()
