"""Measure the default joint model's held-out log-likelihood and fit time in high dimensions."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import (
    build_parser,
    format_duration,
    get_dataset_name,
    print_header,
    print_row,
    read_dataset,
    simulate_latent_classes,
)

import catsmooth


class Case(NamedTuple):
    """Training rows, test rows and the options for `fit`."""

    name: str
    train: Any
    test: Any
    options: dict[str, Any]


class Result(NamedTuple):
    """The mean held-out log-likelihood and the fit time."""

    score: float
    seconds: float


def evaluate_case(case: Case, clock: Callable[[], float], **options: Any) -> Result:
    """Return the case's held-out log-likelihood, and its fit time on `clock`."""
    start = clock()
    estimate = catsmooth.fit(case.train, **case.options, **options)
    _ = estimate.model  # The joint model is fitted on first use.
    fit_seconds = clock() - start
    return Result(float(estimate.logpmf(case.test).mean()), fit_seconds)


def split_codes(name: str, codes: np.ndarray, train_size: int) -> Case:
    """Return a case that trains on the first `train_size` rows and tests on the remainder."""
    return Case(
        name, codes[:train_size], codes[train_size:], {"levels": list(range(codes.max() + 1))}
    )


def split_dataset(path: Path, train_size: int) -> Case:
    """Return a case with `train_size` random training rows and up to 2,000 test rows."""
    frame, roles = read_dataset(path)
    frame = frame.drop(columns=roles.get("weight", [])).sample(frac=1, random_state=0)
    ordinal_levels = roles.get("ordered", {})
    levels = {
        name: ordinal_levels.get(name) or sorted(frame[name].dropna().unique()) for name in frame
    }
    train, test = frame[:train_size], frame[train_size:][:2000]
    # A missing value in a fully observed training column would be marginalized.
    test = test[~(test.isna() & train.notna().all()).any(axis=1)]
    return Case(
        get_dataset_name(path), train, test, {"levels": levels, "ordered": list(ordinal_levels)}
    )


def generate_small_cases(data_directory: Path, split: str) -> Iterator[Case]:
    """Yield simulated and public cases with at most 5,000 training rows."""
    for row_count, column_count, level_count in (
        (100, 30, 2),
        (1000, 15, 2),
        (3000, 12, 4),
        (5000, 40, 2),
    ):
        codes = simulate_latent_classes(
            row_count + 2000, [level_count] * column_count, seed=row_count, class_count=4
        )
        yield split_codes(f"latent classes, {level_count} levels", codes, row_count)
    flips = np.random.default_rng(0).random((3000, 30)) < 0.2
    yield split_codes("Markov chain of bits", flips.cumsum(axis=1) % 2, 1000)
    for name, row_count, column_count in (
        ("plants", 100, 30),
        ("kdd", 5000, 40),
        ("accidents", 3000, 40),
    ):
        splits = np.load(data_directory / f"binary/{name}.npz")
        train = np.random.default_rng(1).permutation(splits["train"])[:row_count, :column_count]
        yield Case(name, train, splits[split][:2000, :column_count], {"levels": [0, 1]})
    for name, row_count in (("surveys/bfi", 2000), ("classify/soybean", 450)):
        yield split_dataset(data_directory / f"{name}.csv", row_count)


def generate_binary_cases(data_directory: Path, split: str) -> Iterator[Case]:
    """Yield the standard binary density-estimation data sets, with their published splits."""
    for path in sorted(data_directory.glob("binary/*.npz")):
        splits = np.load(path)
        yield Case(path.stem, splits["train"], splits[split], {"levels": [0, 1]})


def generate_high_cardinality_cases(data_directory: Path, split: str) -> Iterator[Case]:
    """Yield simulated and public cases that have a variable with thousands of levels."""
    for level_count in (5000, 20_000):
        rng = np.random.default_rng(level_count)
        identifier = (rng.random(22_000) ** 2 * level_count).astype(int)
        logits = rng.normal(size=(level_count, 3, 4))[identifier]
        attributes = (logits + rng.gumbel(size=(22_000, 3, 4))).argmax(2)
        codes = np.c_[identifier, attributes]
        yield Case(
            f"{level_count:,} levels",
            codes[:20_000],
            codes[20_000:],
            {"levels": {0: range(level_count)}},
        )
    for name in ("bird_strikes", "lecture_ratings"):
        yield split_dataset(data_directory / f"many_levels/{name}.csv.gz", 2000)


def generate_duplicate_cases(data_directory: Path, split: str) -> Iterator[Case]:
    """Yield cases in which every binary column appears twice."""
    for column_count in (2200, 2202):
        bits = np.random.default_rng(0).integers(2, size=(600, column_count // 2))
        yield split_codes("duplicated bits", np.repeat(bits, 2, axis=1), 500)


def format_result(result: Result) -> tuple[str, str]:
    """Return the table cells for the log-likelihood and the fit time."""
    return f"{result.score:.3f}", format_duration(result.seconds)


PARTS = {
    "small": generate_small_cases,
    "binary": generate_binary_cases,
    "levels": generate_high_cardinality_cases,
    "copies": generate_duplicate_cases,
}


def main() -> None:
    parser = build_parser(__doc__, PARTS)
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--cpu", action="store_true", help="report CPU time, not wall time")
    options = parser.parse_args()
    evaluate = partial(evaluate_case, clock=time.process_time if options.cpu else time.perf_counter)
    published = pd.read_csv(options.data / "binary/published.csv", index_col="dataset")
    _ = catsmooth.fit(simulate_latent_classes(60, [2] * 30)).model  # Imports are not timed.
    peer_columns = {"levels": ['`"each"`', "Fit"], "binary": ["ID-SPN", "Best published"]}
    for part_name in options.only:
        print_header("Data", "Shape", "Default", "Fit", *peer_columns.get(part_name, []))
        for case in PARTS[part_name](options.data, options.split):
            cells = [*format_result(evaluate(case))]
            if part_name == "levels":
                cells += format_result(evaluate(case, bandwidth="each"))
            elif part_name == "binary":
                scores = published.loc[case.name]
                cells += f"{scores['ID-SPN']:.2f}", f"{scores.max():.2f} ({scores.idxmax()})"
            print_row(case.name, "{:,} x {:,}".format(*case.train.shape), *cells)


if __name__ == "__main__":
    main()
