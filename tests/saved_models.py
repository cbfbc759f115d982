"""One small fitted model of every kind, for the model-file tests.

Run this file to save the models that the directory of the current file format lacks. The keys of
`MODEL_FACTORIES` are the names of those files.
"""

from functools import cache
from pathlib import Path

import numpy as np
from synthetic import sample_latent_classes

import catsmooth as cs

STORAGE_DIRECTORY = Path(__file__).parent / "storage"
CURRENT_FORMAT_DIRECTORY = STORAGE_DIRECTORY / "version3"


def _sample_columns(row_count, sizes):
    """Return columns, latent classes and survey weights.

    Column `d` has text levels and missing values, and no row has both `a == 0` and `b == 2`.
    """
    codes, classes = sample_latent_classes(row_count, sizes, concentration=1.5)
    codes[codes[:, 0] == 0, 1] %= 2
    columns = dict(zip("abcdefghijklmopq", codes.T.astype(object), strict=False))
    columns["d"] = np.array(["low", "high", None], object)[codes[:, 3]]
    return columns, classes, 0.5 + np.arange(row_count) % 3


def _fit_estimate(sizes, **options):
    columns, _, weights = _sample_columns(40, sizes)
    return cs.fit(columns, weights=weights, **options), columns


def _fit_classifier(method, row_count=60, sizes=(2, 3, 4, 3)):
    import pandas as pd

    columns, classes, weights = _sample_columns(row_count, sizes)
    frame = pd.DataFrame(columns)
    if method == "auto":  # Too many levels for one-hot encoding.
        frame["e"] = np.arange(row_count) % 270
    classifier = cs.KernelClassifier(method=method, ordered=["c"])
    return classifier.fit(frame, np.array(list("xyz"))[classes], weights), frame


def _sample_mixed_columns(sizes):
    """Return columns that include the numeric `x`, a numeric response, and survey weights."""
    columns, classes, weights = _sample_columns(80, sizes)
    rng = np.random.default_rng(0)
    return {"x": rng.lognormal(classes / 2).round(2)} | columns, classes + rng.random(80), weights


def _fit_numeric_estimate(sizes, **options):
    columns, _, weights = _sample_mixed_columns(sizes)
    return cs.fit(columns, weights=weights, **options), columns


def _fit_regressor(method):
    import pandas as pd

    columns, response, weights = _sample_mixed_columns(SMALL_SIZES)
    return cs.KernelRegressor(method=method).fit(pd.DataFrame(columns), response, weights), columns


def _fit_poststratified():
    estimate, columns = _fit_estimate(SMALL_SIZES)
    return estimate.poststratify({"a": {0: 30, 1: 70}}), columns


SMALL_SIZES, LARGE_SIZES = (2, 3, 4, 3), (2, 3, 4, 3, 5, 3, 3, 3, 3)
CONSTRAINTS = {"impossible": [{"a": 0, "b": 2}], "ordered": ["c"]}
MODEL_FACTORIES = {
    "aitchison-aitken": lambda: _fit_estimate(SMALL_SIZES, bandwidth="each", **CONSTRAINTS),
    "aitchison-aitken-wide": lambda: _fit_estimate((*LARGE_SIZES, *[6] * 8), bandwidth="shared"),
    "radius": lambda: _fit_estimate(
        SMALL_SIZES, kernel=cs.AitchisonAitken(radius=2), bandwidth="shared"
    ),
    "pseudo-bayes": lambda: _fit_estimate(SMALL_SIZES, kernel="pseudo-bayes"),
    "ordinal": lambda: _fit_estimate(SMALL_SIZES, kernel=cs.MatrixKernel.ordinal(SMALL_SIZES)),
    "pairwise-table": lambda: _fit_estimate(SMALL_SIZES, **CONSTRAINTS),
    "pairwise-table-0": lambda: _fit_estimate(
        SMALL_SIZES, kernel="pairwise", bandwidth=0, **CONSTRAINTS
    ),
    "pairwise-chains": lambda: _fit_estimate(LARGE_SIZES, **CONSTRAINTS),
    "pairwise-chains-0": lambda: _fit_estimate(
        LARGE_SIZES, kernel="pairwise", bandwidth=0, **CONSTRAINTS
    ),
    "classifier-auto": lambda: _fit_classifier("auto", 280, (2, 3, 40, 3)),
    "classifier-classical": lambda: _fit_classifier("classical"),
    "classifier-conditional": lambda: _fit_classifier("conditional"),
    "max-distance": lambda: _fit_estimate(
        SMALL_SIZES, kernel=cs.AitchisonAitken(max_distance=3), ordered="c"
    ),
    "clusters": lambda: _fit_estimate(
        SMALL_SIZES, clusters=np.arange(40) // 3, strata=np.arange(40) // 21
    ),
    "poststratified": _fit_poststratified,
    "unknown-table": lambda: _fit_estimate(SMALL_SIZES, missing="unknown"),
    "unknown-chains": lambda: _fit_estimate((*LARGE_SIZES, 4), missing="unknown"),
    "numeric-table": lambda: _fit_numeric_estimate(SMALL_SIZES),
    "numeric-chains": lambda: _fit_numeric_estimate(LARGE_SIZES),
    "gaussian": lambda: _fit_numeric_estimate(SMALL_SIZES, bandwidth="each"),
    "regressor-auto": lambda: _fit_regressor("auto"),
    "regressor-local": lambda: _fit_regressor("local-linear"),
    "regressor-conditional": lambda: _fit_regressor("conditional"),
}


@cache
def get_model_and_queries(name):
    """Return the model `name` and 16 queries: 8 training rows, then 8 with another last column."""
    model, columns = MODEL_FACTORIES[name]()
    queries = {column: [*values[:8], *values[:8]] for column, values in columns.items()}
    last_column = list(queries)[-1]
    queries[last_column][8:] = list(columns[last_column][8:16])
    return model, queries


def compute_predictions(model, queries):
    """Return the model's probabilities for `queries`, or a regressor's prediction intervals."""
    if isinstance(model, cs.Estimate):
        return model.pmf(queries)
    import pandas as pd

    predict = getattr(model, "predict_proba", None) or model.predict_interval
    return predict(pd.DataFrame(queries, dtype=object))


if __name__ == "__main__":
    import json

    for name in MODEL_FACTORIES:
        if not (CURRENT_FORMAT_DIRECTORY / f"{name}.model").exists():
            model, queries = get_model_and_queries(name)
            model.save(CURRENT_FORMAT_DIRECTORY / f"{name}.model")
            expected = {
                "queries": queries,
                "probabilities": compute_predictions(model, queries).tolist(),
            }
            (CURRENT_FORMAT_DIRECTORY / f"{name}.json").write_text(
                json.dumps(expected, default=int) + "\n"
            )
