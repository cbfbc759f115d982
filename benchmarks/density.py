"""Measure the default estimate's accuracy, interval coverage and fit time on public data sets."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import (
    compute_geometric_mean,
    format_duration,
    measure_seconds,
    parse_data_directory,
    print_header,
    print_row,
    read_dataset,
    simulate_latent_classes,
)

import catsmooth as cs
from catsmooth.estimation.uncertainty.intervals import compute_wilson_interval

RESAMPLE_COUNT = 100
SAMPLE_SIZES = (100, 400)


def resample_tables(
    data_directory: Path, sample_size: int
) -> Iterator[tuple[str, np.ndarray, list[int], np.ndarray]]:
    """Yield the name, true probabilities, ordinal axes and resampled counts of each table.

    Only tables of at least 500 observations are used. Their proportions are taken as the truth.
    """
    for path in sorted(data_directory.glob("tables/*.csv")):
        roles = read_dataset(path)[1]
        ordinal_levels = roles["ordered"]
        unsmoothed = cs.fit(
            path,
            counts=roles["count"],
            levels=ordinal_levels,
            ordered=list(ordinal_levels),
            bandwidth=0,
        )
        if unsmoothed.observations.sample_size >= 500:
            truth = unsmoothed.table().to_numpy()
            rng = np.random.default_rng(sample_size)
            counts = rng.multinomial(sample_size, truth.ravel(), RESAMPLE_COUNT)
            ordinal_axes = [unsmoothed.columns.index(name) for name in ordinal_levels]
            yield path.stem, truth, ordinal_axes, counts.reshape(-1, *truth.shape)


def smooth_tables(samples: np.ndarray, ordered: list[int], bandwidth: Any) -> np.ndarray:
    """Return the smoothed probabilities of each table of counts in `samples`."""
    fits = (cs.fit_table(counts, ordered=ordered, bandwidth=bandwidth) for counts in samples)
    return np.array([fit.table().to_numpy() for fit in fits])


def measure_tables(data_directory: Path) -> None:
    """Print the default's squared error and KL loss relative to those of `bandwidth="each"`."""
    print_header(
        "n",
        "Squared error / each",
        "KL loss / each",
        "Samples left out of KL",
        "Worst squared error / direct",
    )
    for sample_size in SAMPLE_SIZES:
        squared_error_ratios, kl_ratios, ratios_to_direct, infinite_fractions = [], [], {}, []
        for name, truth, ordered, samples in resample_tables(data_directory, sample_size):
            default_tables = smooth_tables(samples, ordered, "auto")
            per_variable_tables = smooth_tables(samples, ordered, "each")
            errors = [
                ((estimates - truth) ** 2).sum()
                for estimates in (default_tables, per_variable_tables, samples / sample_size)
            ]
            squared_error_ratios.append(errors[0] / errors[1])
            ratios_to_direct[name] = errors[0] / errors[2]
            # "each" can assign 0 to a possible cell. Its infinite KL loss would bias the ratio.
            is_finite = per_variable_tables[:, truth > 0].min(axis=1) > 1e-12
            probabilities = truth[truth > 0]
            losses = [
                (probabilities * np.log(probabilities / estimates[is_finite][:, truth > 0])).sum()
                for estimates in (default_tables, per_variable_tables)
            ]
            kl_ratios.append(losses[0] / losses[1])
            infinite_fractions.append(1 - is_finite.mean())
        worst = max(ratios_to_direct, key=ratios_to_direct.__getitem__)
        ratios = (
            f"{compute_geometric_mean(values):.3f}" for values in (squared_error_ratios, kl_ratios)
        )
        print_row(
            sample_size,
            *ratios,
            f"{np.mean(infinite_fractions):.1%}",
            f"{ratios_to_direct[worst]:.2f} ({worst})",
        )


def measure_intervals(data_directory: Path) -> None:
    """Print the coverage and width of intervals for joint, marginal and conditional tables."""
    print_header(
        "n",
        "Table",
        "Default: coverage",
        "Range over tables",
        "Width",
        "Wilson: coverage",
        "Width",
        "Normal: coverage",
        "Width",
    )
    for sample_size in SAMPLE_SIZES:
        results: dict[str, list[Any]] = {"joint": [], "marginal": [], "conditional": []}
        for _, truth, ordered, samples in resample_tables(data_directory, sample_size):
            fits = [cs.fit_table(counts, ordered=ordered) for counts in samples]
            last_axis = truth.ndim - 1
            modal_level = int(truth.reshape(len(truth), -1).sum(axis=1).argmax())
            results["joint"].append(evaluate_intervals(fits, truth, (), None))
            margin = truth.reshape(-1, truth.shape[-1]).sum(axis=0)
            results["marginal"].append(evaluate_intervals(fits, margin, (last_axis,), None))
            results["conditional"].append(
                evaluate_intervals(fits, truth[modal_level], (), {0: modal_level})
            )
        for kind, metrics in results.items():
            coverage, width = np.mean(metrics, axis=0).T
            default_coverages = np.array(metrics)[:, 0, 0]
            cells = []
            for method_coverage, method_width in zip(coverage, width, strict=True):
                cells += [f"{method_coverage:.1%}", f"{method_width:.4f}"]
            print_row(
                sample_size,
                kind,
                cells[0],
                f"{default_coverages.min():.1%} to {default_coverages.max():.1%}",
                *cells[1:],
            )


def evaluate_intervals(
    fits: list[Any], truth: np.ndarray, columns: tuple[int, ...], given: Any
) -> np.ndarray:
    """Return the coverage and mean width (columns) of the default, Wilson and normal intervals."""
    probabilities = truth.ravel() / truth.sum()
    metrics = []
    for fit in fits:
        default, normal = (
            fit.table(*columns, given=given, interval=kind) for kind in ("model", "normal")
        )
        bounds = [
            (default.lower, default.upper),
            compute_wilson_interval(np.nan_to_num(default.raw), default.observations, 1.959964),
            (normal.lower, normal.upper),
        ]
        fit_metrics = []
        for lower, upper in bounds:
            covered = (lower <= probabilities + 1e-15) & (probabilities <= upper)
            fit_metrics.append((covered.mean(), (upper - lower).mean()))
        metrics.append(fit_metrics)
    return np.mean(metrics, axis=0)


def score_held_out(train: Any, test: Any, weights: tuple[Any, Any], **options: Any) -> list[float]:
    """Return the mean log-likelihood of `test`: default, "shared", "each" and independence.

    `weights` holds the weights of `train` and of `test`.
    """
    fits = [
        cs.fit(train, weights=weights[0], bandwidth=selector, **options)
        for selector in ("auto", "shared", "each")
    ]
    log_likelihoods = [fit.logpmf(test) for fit in fits]
    independent = np.zeros(len(test))
    for name, levels in fits[0].levels.items():
        smoothed_counts = fits[1].table(name).raw * len(train) + 0.5
        codes = [levels.index(value) for value in test[name]]
        independent += np.log(smoothed_counts / smoothed_counts.sum())[codes]
    return [
        float(np.average(values, weights=weights[1])) for values in (*log_likelihoods, independent)
    ]


def measure_held_out(data_directory: Path) -> None:
    """Print held-out log-likelihoods on the surveys and on small latent-class samples."""
    print_header("Held-out log-likelihood", "Default", '`"shared"`', '`"each"`', "Independent")
    for path in sorted(data_directory.glob("surveys/*.csv")):
        frame, roles = read_dataset(path)
        weights = (
            frame.pop(roles["weight"]).astype(float)
            if "weight" in roles
            else pd.Series(1.0, frame.index)
        )
        levels = {
            name: roles["ordered"].get(name, sorted(frame[name].dropna().unique()))
            for name in frame
        }
        fold = np.random.default_rng(0).permutation(len(frame)) % 5
        scores = []
        for index in range(5):
            train, test = frame[fold != index], frame[fold == index].astype(object)
            train_weights = weights[fold != index].to_numpy()
            test_weights = weights[fold == index].to_numpy()
            # Skip rows with a missing value in a fully observed column: it is marginalized.
            is_comparable = ~(test.isna() & train.notna().all()).any(axis=1).to_numpy()
            test = test.where(test.notna(), None)[is_comparable]
            scores.append(
                score_held_out(
                    train,
                    test,
                    (train_weights, test_weights[is_comparable]),
                    levels=levels,
                    ordered=list(roles["ordered"]),
                )
            )
        print_row(f"{path.stem}, 5 folds", *(f"{score:.3f}" for score in np.mean(scores, axis=0)))
    scores = []
    for seed in range(30):
        rows = pd.DataFrame(simulate_latent_classes(1040, [2] * 17, seed))
        scores.append(score_held_out(rows[:40], rows[40:], (None, None), levels=[0, 1]))
    print_row(
        "n=40, m=17, median of 30 latent-class truths",
        *(f"{score:.3f}" for score in np.median(scores, axis=0)),
    )
    win_counts = (np.array(scores)[:, :1] > scores).sum(axis=0)[1:]
    print_row("truths of those 30 that the default wins", "", *win_counts)


def fit_joint_model(fit: Any, data: Any, **options: Any) -> Any:
    """Return the joint model of `fit(data, **options)`, which is fitted on first access."""
    return fit(data, **options).model


def measure_cost(_: Path) -> None:
    """Print the time of a default fit to small tables and to many binary rows."""
    print_header("Default fit", "Time")
    for shape in ([4, 4, 2], [10, 10, 10], [2] * 9, [3] * 6, [31, 32], [1000]):
        counts = np.random.default_rng(0).poisson(np.random.default_rng(1).gamma(1, 2, shape))
        for ordered in ([], list(range(len(shape))))[: 1 + (max(shape) > 4)]:
            fit_seconds = measure_seconds(
                partial(fit_joint_model, cs.fit_table, counts, ordered=ordered), budget=1
            )
            print_row(
                f"{' x '.join(map(str, shape))} table{', ordered' * bool(ordered)}",
                format_duration(fit_seconds),
            )
    for row_count in (100_000, 1_000_000):
        data = simulate_latent_classes(row_count, [2] * 100)
        print_row(
            f"{row_count:,} x 100 binary",
            format_duration(measure_seconds(partial(fit_joint_model, cs.fit, data), warm_up=False)),
        )


PARTS = {
    "tables": measure_tables,
    "intervals": measure_intervals,
    "held_out": measure_held_out,
    "cost": measure_cost,
}


def main() -> None:
    data_directory, part_names = parse_data_directory(__doc__, PARTS)
    for name in part_names:
        PARTS[name](data_directory)


if __name__ == "__main__":
    main()
