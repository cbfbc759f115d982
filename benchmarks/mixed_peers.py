"""Peer imputers for numeric and categorical columns. Each returns a complete frame.

They import their libraries when called, because miceforest may run in another interpreter.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from common import time_call

ITERATION_COUNT = 3


def impute_iteratively(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `IterativeImputer`'s imputations, from standardized numbers and one-hot labels."""
    from sklearn.impute import IterativeImputer

    numbers = frame.select_dtypes(float)
    blocks = {
        name: pd.get_dummies(frame[name], dtype=float) for name in frame if name not in numbers
    }
    matrix = np.hstack(
        [
            (numbers - numbers.mean()) / numbers.std(),
            *(block.mask(frame[name].isna(), axis=0) for name, block in blocks.items()),
        ]
    )
    with warnings.catch_warnings(action="ignore"):
        filled = IterativeImputer(random_state=0).fit_transform(matrix)
    widths = [numbers.shape[1], *(block.shape[1] for block in blocks.values())]
    standardized, *scores = np.hsplit(filled, np.cumsum(widths)[:-1])
    result = frame.copy()
    result[numbers.columns] = standardized * numbers.std().to_numpy() + numbers.mean().to_numpy()
    for (name, block), score in zip(blocks.items(), scores, strict=True):
        result[name] = block.columns[score.argmax(axis=1)]
    return result


def impute_by_boosting(frame: pd.DataFrame) -> pd.DataFrame:
    """Return miceforest's imputations, without the mean matching that adds noise by default."""
    import miceforest

    varying = frame.loc[:, frame.nunique() > 1].copy()  # Constant columns are an error.
    for name in varying.select_dtypes("category"):
        varying[name] = varying[name].cat.remove_unused_categories()
    with warnings.catch_warnings(action="ignore"):
        kernel = miceforest.ImputationKernel(varying, mean_match_candidates=0, random_state=0)
        kernel.mice(ITERATION_COUNT, num_threads=1)
    return frame.fillna(frame.mode().iloc[0]).assign(**kernel.complete_data())


def score_imputer(
    impute: Callable[[pd.DataFrame], pd.DataFrame], truth: pd.DataFrame, incomplete: pd.DataFrame
) -> list[float]:
    """Return the mean standardized RMSE, the percentage of labels recovered, and CPU seconds."""
    cpu_seconds, filled = time_call(partial(impute, incomplete), time.process_time)
    is_removed, numbers = incomplete.isna() & truth.notna(), truth.select_dtypes(float)
    squared_errors = ((filled[numbers.columns] - numbers) / numbers.std()) ** 2
    is_correct = [
        (filled[name].astype(object) == truth[name].astype(object))[is_removed[name]]
        for name in truth
        if name not in numbers
    ]
    accuracy = 100 * np.concatenate(is_correct).mean()
    return [float((squared_errors[is_removed].mean() ** 0.5).mean()), float(accuracy), cpu_seconds]
