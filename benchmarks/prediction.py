"""Compare the classifier and the regressor with CatBoost, LightGBM and a random forest."""

import time
import warnings
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    call_in_new_process,
    call_in_peer_python,
    compute_geometric_mean,
    format_duration,
    get_peak_megabytes,
    measure_seconds,
    parse_data_directory,
    print_header,
    print_row,
    read_dataset,
    time_call,
)
from prediction_models import Task, cross_validate, fit_model, measure_fit_seconds, time_one_row

import catsmooth as cs

MODEL_NAMES = ("catsmooth", "CatBoost", "LightGBM", "Forest")


def read_tasks(data_directory: Path) -> Iterator[Task]:
    """Yield a task for each mixed-type data set, with float and text columns."""
    for path in sorted(data_directory.glob("mixed/*.csv")):
        frame, roles = read_dataset(path)
        target, is_regression = frame.pop(roles["target"]), roles["task"] == "regress"
        frame = frame.astype(dict.fromkeys(roles["numeric"], float))
        frame.columns = frame.columns.str.replace(" ", "_")
        values = target.to_numpy(float) if is_regression else pd.factorize(target)[0]
        yield Task(path.stem, frame, values, is_regression)


def cross_validate_model(name: str, task: Task) -> tuple[float, float]:
    """Return the result of `cross_validate`, from the peers' interpreter for CatBoost."""
    if name == "CatBoost":
        return call_in_peer_python(cross_validate, name, task)
    return cross_validate(name, task)


def measure_accuracy(data_directory: Path) -> None:
    """Print each model's cross-validated log-loss or RMSE."""
    for is_regression, metric in ((False, "Log-loss"), (True, "RMSE")):
        print_header(
            metric,
            *MODEL_NAMES,
            "catsmooth / CatBoost",
            "catsmooth / forest",
            *["90% intervals"] * is_regression,
        )
        relative_losses = []
        for task in (
            task for task in read_tasks(data_directory) if task.is_regression == is_regression
        ):
            losses, coverage = zip(
                *(cross_validate_model(name, task) for name in MODEL_NAMES), strict=True
            )
            ratios = (f"{losses[0] / losses[peer]:.2f}" for peer in (1, 3))
            loss_cells = (f"{loss:.4g}" for loss in losses)
            print_row(task.name, *loss_cells, *ratios, *[f"{coverage[0]:.1%}"] * is_regression)
            relative_losses.append(np.array(losses) / losses[1])
        means = (
            f"{compute_geometric_mean(column):.3f}" for column in np.transpose(relative_losses)
        )
        print_row("Geometric mean / CatBoost's", *means, *[""] * (2 + is_regression))


def measure_speed(data_directory: Path) -> None:
    """Print the fit time against CatBoost's, and the prediction time against LightGBM's."""
    print_header(
        "Data", "Fit", "CatBoost's", "Times faster", "Predict", "LightGBM's", "Times slower"
    )
    tasks = list(read_tasks(data_directory))
    ratios = []
    smallest_task = min(tasks, key=lambda task: task.features.size)
    for name in ("catsmooth", "LightGBM"):  # Imports are not timed.
        fit_model(name, smallest_task)
    for task in tasks:
        fit_seconds, predict = fit_model("catsmooth", task)
        _, predict_lightgbm = fit_model("LightGBM", task)
        catboost_seconds = call_in_peer_python(measure_fit_seconds, "CatBoost", task, smallest_task)
        predict_seconds, lightgbm_seconds = (
            measure_seconds(job, budget=0.3) for job in (predict, predict_lightgbm)
        )
        ratios.append((catboost_seconds / fit_seconds, predict_seconds / lightgbm_seconds))
        fit_cells = (
            format_duration(fit_seconds),
            format_duration(catboost_seconds),
            f"{catboost_seconds / fit_seconds:.1f}",
        )
        print_row(
            task.name,
            *fit_cells,
            format_duration(predict_seconds),
            format_duration(lightgbm_seconds),
            f"{predict_seconds / lightgbm_seconds:.1f}",
        )
    fit_speedup, predict_slowdown = (
        f"{compute_geometric_mean(column):.1f}" for column in np.transpose(ratios)
    )
    print_row("Geometric mean", "", "", fit_speedup, "", "", predict_slowdown)


def measure_latency(data_directory: Path) -> None:
    """Print the time of predicting one row, from a frame and from a dict, against CatBoost's."""
    print_header(
        "One row", "Frame", "Dict", "CatBoost's frame", "Frame / CatBoost", "Dict / CatBoost"
    )
    ratios = []
    for task in read_tasks(data_directory):
        catsmooth_times = [time_one_row("catsmooth", task, as_dict) for as_dict in (False, True)]
        catboost_seconds = call_in_peer_python(time_one_row, "CatBoost", task)
        ratios.append(np.divide(catsmooth_times, catboost_seconds))
        print_row(
            task.name,
            *map(format_duration, [*catsmooth_times, catboost_seconds]),
            *(f"{ratio:.2f}" for ratio in ratios[-1]),
        )
    print_row(
        "Geometric mean",
        "",
        "",
        "",
        *(f"{compute_geometric_mean(ratio):.2f}" for ratio in np.transpose(ratios)),
    )


def fit_many_levels(level_count: int) -> tuple[float, float, float, float]:
    """Return a regression's fit CPU seconds, one-row latency, RMSE and peak MB.

    Each level has three training rows. The standard deviation is 1 for level effects, 0.5 for
    noise.
    """
    rng = np.random.default_rng(0)
    level = np.append(np.repeat(np.arange(level_count), 3), rng.integers(level_count, size=10_000))
    frame = pd.DataFrame(
        {"user": np.char.add("u", level.astype(str)), "x": rng.normal(size=len(level))}
    )
    target = rng.normal(size=level_count)[level] + frame["x"] + rng.normal(0, 0.5, len(level))
    fit = partial(cs.KernelRegressor().fit, frame[:-10_000], target[:-10_000])
    fit_time, model = time_call(fit, time.process_time)
    error = np.sqrt(np.mean((model.predict(frame[-10_000:]) - target[-10_000:]) ** 2))
    return (
        fit_time,
        measure_seconds(lambda: model.predict(frame[-1:]), 0.2),
        error,
        get_peak_megabytes(),
    )


def measure_levels(_: Path) -> None:
    """Print the cost and error of a regression on a high-cardinality feature."""
    print_header("Levels", "Fit, CPU time", "One row", "RMSE", "Peak memory")
    for level_count in (20_000, 200_000):
        fit_time, row_time, rmse, megabytes = call_in_new_process(fit_many_levels, level_count)
        print_row(
            f"{level_count:,}",
            format_duration(fit_time),
            format_duration(row_time),
            f"{rmse:.3f}",
            f"{megabytes:.0f} MB",
        )


def fit_many_classes(class_count: int) -> tuple[float, float, float]:
    """Return the fit seconds, accuracy and peak MB on 12 conditionally independent features."""
    rng = np.random.default_rng(0)
    labels = rng.integers(class_count, size=12_000)
    cumulative = rng.dirichlet(np.full(6, 0.5), (class_count, 12)).cumsum(axis=2)
    features = (rng.random((12_000, 12, 1)) > cumulative[labels]).sum(axis=2)
    fit_seconds, model = time_call(
        partial(cs.KernelClassifier().fit, features[:10_000], labels[:10_000])
    )
    return fit_seconds, model.score(features[10_000:], labels[10_000:]), get_peak_megabytes()


def measure_classes(_: Path) -> None:
    """Print the cost and accuracy of classification with many classes."""
    print_header("Classes in 10,000 rows", "Fit", "Accuracy", "Peak memory")
    for class_count in (100, 1000):
        fit_seconds, accuracy, megabytes = call_in_new_process(fit_many_classes, class_count)
        print_row(
            f"{class_count:,}",
            format_duration(fit_seconds),
            f"{accuracy:.1%}",
            f"{megabytes:.0f} MB",
        )


PARTS = {
    "accuracy": measure_accuracy,
    "speed": measure_speed,
    "latency": measure_latency,
    "levels": measure_levels,
    "classes": measure_classes,
}


def main() -> None:
    warnings.filterwarnings("ignore", "The number of unique classes")
    data_directory, part_names = parse_data_directory(__doc__, PARTS)
    print(f"catboost {call_in_peer_python(version, 'catboost')}", end=", ")
    print(", ".join(f"{peer} {version(peer)}" for peer in ("lightgbm", "scikit-learn")))
    for name in part_names:
        PARTS[name](data_directory)


if __name__ == "__main__":
    main()
