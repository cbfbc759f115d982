"""Peer outlier detectors. Each returns a score per row of its input: higher is more anomalous."""

import numpy as np
import pandas as pd


def score_by_cbrw(frame: pd.DataFrame) -> np.ndarray:
    """Return the scores of coupled biased random walks, ignoring constant columns."""
    from coupled_biased_random_walks import CBRW

    varying = frame.loc[:, frame.nunique(dropna=False) > 1]
    records = varying.astype(object).fillna("missing").astype(str).to_dict("records")
    return CBRW().add_observations(records).fit().score(records)


def encode_one_hot(frame: pd.DataFrame) -> np.ndarray:
    """Return one-hot indicators, with a separate indicator for missing values."""
    return pd.get_dummies(frame.astype("category"), dummy_na=True).to_numpy(np.float32)


def score_by_neighbors(frame: pd.DataFrame) -> np.ndarray:
    """Return each row's mean distance to its ten nearest neighbors."""
    from sklearn.neighbors import NearestNeighbors

    matrix = encode_one_hot(frame)
    distinct, index = np.unique(matrix, axis=0, return_inverse=True)
    distances = NearestNeighbors(n_neighbors=11).fit(matrix).kneighbors(distinct)[0]
    return distances.sum(axis=1)[index] / 10


def score_by_isolation_forest(frame: pd.DataFrame) -> np.ndarray:
    """Return the anomaly scores of scikit-learn's default isolation forest."""
    from sklearn.ensemble import IsolationForest

    matrix = encode_one_hot(frame)
    return -IsolationForest(random_state=0).fit(matrix).score_samples(matrix)


PEERS = {
    "CBRW": score_by_cbrw,
    "kNN": score_by_neighbors,
    "isolation forest": score_by_isolation_forest,
}
