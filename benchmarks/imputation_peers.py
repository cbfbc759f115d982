"""Peer imputers, each configured for its best accuracy on categorical columns.

Each takes a frame of pandas categoricals with missing values, and returns a complete code matrix.
"""

import warnings

import numpy as np
import pandas as pd

ITERATION_COUNT = 3


def get_codes(frame: pd.DataFrame) -> np.ndarray:
    """Return the category codes of `frame`, with -1 for missing values."""
    return np.column_stack([frame[name].cat.codes for name in frame])


def impute_by_neighbors(frame: pd.DataFrame) -> np.ndarray:
    """Return the most probable levels under `KNNImputer` on one-hot indicators."""
    from sklearn.impute import KNNImputer

    level_counts = [len(frame[name].cat.categories) for name in frame]
    blocks = [
        np.where(column[:, None] < 0, np.nan, np.eye(level_count)[column])
        for column, level_count in zip(get_codes(frame).T, level_counts, strict=True)
    ]
    probabilities = KNNImputer(keep_empty_features=True).fit_transform(np.hstack(blocks))
    return np.column_stack(
        [block.argmax(1) for block in np.hsplit(probabilities, np.cumsum(level_counts)[:-1])]
    )


def impute_by_forests(frame: pd.DataFrame) -> np.ndarray:
    """Return missForest imputations from scikit-learn's forests. Ordinal columns enter as ranks."""
    from sklearn.ensemble import RandomForestClassifier

    codes = get_codes(frame)
    missing_mask = codes < 0
    codes = np.where(
        missing_mask, [np.bincount(column[column >= 0]).argmax() for column in codes.T], codes
    )
    encodings = [
        np.arange(level_count)[:, None]
        if dtype.ordered or level_count == 2
        else np.eye(level_count)
        for dtype in frame.dtypes
        for level_count in [len(dtype.categories)]
    ]
    for _ in range(ITERATION_COUNT):
        for target_index in np.argsort(missing_mask.sum(axis=0)):
            if (is_missing := missing_mask[:, target_index]).any():
                predictors = np.hstack(
                    [
                        encoding[codes[:, index]]
                        for index, encoding in enumerate(encodings)
                        if index != target_index
                    ]
                )
                forest = RandomForestClassifier(random_state=0)
                forest.fit(predictors[~is_missing], codes[~is_missing, target_index])
                codes[is_missing, target_index] = forest.predict(predictors[is_missing])
    return codes


def impute_by_miceforest(frame: pd.DataFrame) -> np.ndarray:
    """Return miceforest's predictions, without the mean matching that adds noise by default."""
    import miceforest

    columns = {
        f"c{index}": pd.Categorical(np.where(column < 0, np.nan, column))
        for index, column in enumerate(get_codes(frame).T)
    }
    # miceforest raises an error for a constant column.
    varying = pd.DataFrame(
        {name: values for name, values in columns.items() if len(values.categories) > 1}
    )
    with warnings.catch_warnings(action="ignore"):
        kernel = miceforest.ImputationKernel(varying, mean_match_candidates=0, random_state=0)
        kernel.mice(ITERATION_COUNT, num_threads=1)
    filled = kernel.complete_data()
    completed = [
        filled[name] if name in filled else values.fillna(values.categories[0])
        for name, values in columns.items()
    ]
    return np.column_stack(completed).astype(int)


PEERS = {
    "KNNImputer": impute_by_neighbors,
    "iterated forests": impute_by_forests,
    "miceforest": impute_by_miceforest,
}
