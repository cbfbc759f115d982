"""The models that prediction.py compares.

Libraries are imported on use, because CatBoost may run in another interpreter.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import time_call
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import KFold

FOLDS = KFold(5, shuffle=True, random_state=0)


class Task(NamedTuple):
    """A data set split into features and a target."""

    name: str
    features: pd.DataFrame
    target: np.ndarray
    is_regression: bool


def build_model(name: str, task: Task) -> tuple[Any, pd.DataFrame]:
    """Return the named model with default settings, and the features encoded as it needs them."""
    frame, is_regression = task.features, task.is_regression
    categorical = [column for column in frame if frame[column].dtype != float]
    if name == "catsmooth":
        import catsmooth as cs

        return (cs.KernelRegressor if is_regression else cs.KernelClassifier)(), frame
    if name == "CatBoost":
        from catboost import CatBoostClassifier, CatBoostRegressor

        model_class = CatBoostRegressor if is_regression else CatBoostClassifier
        model = model_class(cat_features=categorical, verbose=0, allow_writing_files=False)
        filled = frame.fillna(dict.fromkeys(categorical, "?"))
        return model, filled.astype(dict.fromkeys(categorical, object))
    if name == "LightGBM":
        from lightgbm import LGBMClassifier, LGBMRegressor

        model = (LGBMRegressor if is_regression else LGBMClassifier)(verbose=-1)
        return model, frame.astype(dict.fromkeys(categorical, "category"))
    forest = RandomForestRegressor if is_regression else RandomForestClassifier
    return forest(random_state=0, n_jobs=-1), pd.get_dummies(
        frame, columns=categorical, dummy_na=True
    )


def cross_validate(name: str, task: Task) -> tuple[float, float]:
    """Return the log-loss or RMSE, and the coverage of 90% intervals (0 except for catsmooth)."""
    y = task.target
    losses, covered = np.empty(len(y)), np.zeros(len(y))
    for train, test in FOLDS.split(y):
        model, frame = build_model(name, task)
        model.fit(frame.iloc[train], y[train])
        if not task.is_regression:
            label_probabilities = model.predict_proba(frame.iloc[test]) * (
                model.classes_ == y[test, None]
            )
            losses[test] = -np.log(np.maximum(label_probabilities.sum(axis=1), 1e-15))
            continue
        losses[test] = (model.predict(frame.iloc[test]) - y[test]) ** 2
        if name == "catsmooth":
            lower, upper = model.predict_interval(frame.iloc[test], 0.9).T
            covered[test] = (lower <= y[test]) & (y[test] <= upper)
    return float(losses.mean() ** (0.5 if task.is_regression else 1)), float(covered.mean())


def fit_model(name: str, task: Task) -> tuple[float, Callable[[], object]]:
    """Return the seconds of a fit to 80% of the rows, and a job that predicts 2,000 rows."""
    model, frame = build_model(name, task)
    train = next(FOLDS.split(task.target))[0]
    fit_seconds, _ = time_call(lambda: model.fit(frame.iloc[train], task.target[train]))
    # catsmooth scores equal rows once, so the numbers are shuffled to make every row distinct.
    queries = frame.sample(2000, replace=True, random_state=0)
    for seed, column in enumerate(queries.select_dtypes(float)):
        queries[column] = np.random.default_rng(seed).permutation(queries[column].to_numpy())
    return fit_seconds, partial(
        model.predict if task.is_regression else model.predict_proba, queries
    )


def time_one_row(name: str, task: Task, as_dict: bool = False) -> float:
    """Return the CPU time of predicting one row: the median over 20 rows of the fastest of 15."""
    model, frame = build_model(name, task)
    train, test = next(FOLDS.split(task.target))
    model.fit(frame.iloc[train], task.target[train])
    predict = model.predict if task.is_regression else model.predict_proba
    times = np.empty((15, 20))
    queries = [frame.iloc[i].to_dict() if as_dict else frame.iloc[[i]] for i in test[:20]]
    for repeat, index in np.ndindex(times.shape):
        times[repeat, index], _ = time_call(partial(predict, queries[index]), time.process_time)
    return float(np.median(times.min(axis=0)))


def measure_fit_seconds(name: str, task: Task, warm_up: Task) -> float:
    """Return the seconds of a fit to `task`, after an untimed fit to `warm_up`."""
    fit_model(name, warm_up)
    return fit_model(name, task)[0]
