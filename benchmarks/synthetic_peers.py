"""The discriminator of synthetic_rows.py. It needs LightGBM and scikit-learn, and not catsmooth."""

import numpy as np


def compute_aucs(
    real: np.ndarray, synthetic_sets: list[np.ndarray], categorical: list[int]
) -> list[float]:
    """Return, for each synthetic set, LightGBM's 3-fold cross-validated AUC against `real`."""
    import lightgbm
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import StratifiedKFold

    aucs = []
    for synthetic in synthetic_sets:
        rows = np.vstack([real, synthetic])
        is_synthetic = np.arange(len(rows)) >= len(real)
        scores = np.empty(len(rows))
        folds = StratifiedKFold(3, shuffle=True, random_state=0)
        for train, test in folds.split(rows, is_synthetic):
            dataset = lightgbm.Dataset(
                rows[train], is_synthetic[train], categorical_feature=categorical
            )
            options = {"objective": "binary", "verbose": -1, "num_threads": 1}
            scores[test] = lightgbm.train(options, dataset).predict(rows[test])
        aucs.append(float(roc_auc_score(is_synthetic, scores)))
    return aucs
