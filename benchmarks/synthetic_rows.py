"""Measure the fidelity and disclosure of `sample`, against sequential CART as in R's synthpop.

Each data set is split in half at random. Both methods are fitted to the training half and draw as
many rows. Fidelity is the AUC of LightGBM at telling those rows from the held-out half (0.5 is
best). Disclosure is the proportion of them that are closer to the training half than to the
held-out half, in Gower's distance (0.5 is best). PEER_PYTHON names an interpreter with LightGBM.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import (
    build_parser,
    call_in_peer_python,
    get_dataset_name,
    get_design_columns,
    get_numeric_columns,
    print_header,
    print_row,
    read_dataset,
)
from scipy.spatial.distance import cdist
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from synthetic_peers import compute_aucs

import catsmooth as cs

MAX_ROWS = 6000
MIN_LEAF_SIZE = 5  # synthpop's default.


class DataSet(NamedTuple):
    """A frame, its numeric columns, and the levels of its ordinal columns."""

    frame: pd.DataFrame
    numeric: list[str]
    ordered: dict[str, list[str]]

    @classmethod
    def read(cls, path: Path) -> DataSet:
        """Return the data set at `path`, without its survey design columns."""
        frame, roles = read_dataset(path)
        numeric = get_numeric_columns(roles)
        frame = frame.drop(columns=get_design_columns(roles)).astype(dict.fromkeys(numeric, float))
        return cls(frame, numeric, roles.get("ordered", {}))

    @property
    def is_nominal(self) -> np.ndarray:
        """A mask of the columns that are neither numeric nor ordinal."""
        return ~self.frame.columns.isin([*self.numeric, *self.ordered])

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """Return numbers as they are and labels as codes, with NaN for missing values."""
        columns = []
        for name, column in frame.items():
            if name not in self.numeric:
                levels = self.ordered.get(name) or sorted(self.frame[name].dropna().unique())
                code_by_level = {level: code for code, level in enumerate(levels)}
                column = column.astype(object).map(code_by_level)
            columns.append(column.to_numpy(float, na_value=np.nan))
        return np.column_stack(columns)


def draw_donors(
    tree: DecisionTreeClassifier | DecisionTreeRegressor,
    real: np.ndarray,
    target: np.ndarray,
    synthetic: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Fit the tree, and return a random index of `real` from each synthetic row's leaf."""
    leaves = tree.fit(real, target).apply(real)
    order, queries = leaves.argsort(), tree.apply(synthetic)
    starts, stops = (leaves[order].searchsorted(queries, side) for side in ("left", "right"))
    return order[rng.integers(starts, stops)]


def synthesize_cart(train: np.ndarray, is_nominal: np.ndarray, seed: int) -> np.ndarray:
    """Return rows drawn column by column from the leaves of a tree on the earlier columns.

    For a numeric or ordinal column, missingness is drawn first and then the observed values.
    """
    rng, options = np.random.default_rng(seed), {"min_samples_leaf": MIN_LEAF_SIZE}
    synthetic, predictors = np.empty_like(train), np.zeros((2, len(train), 1))
    for index, column in enumerate(train.T):
        labels = np.nan_to_num(column, nan=-1) if is_nominal[index] else np.isnan(column)
        classifier = DecisionTreeClassifier(**options, random_state=seed)
        drawn = column[draw_donors(classifier, predictors[0], labels, predictors[1], rng)]
        is_real, is_drawn = ~np.isnan(column), ~np.isnan(drawn)
        if not is_nominal[index]:
            regressor = DecisionTreeRegressor(**options, random_state=seed)
            real, queries = predictors[0, is_real], predictors[1, is_drawn]
            donors = draw_donors(regressor, real, column[is_real], queries, rng)
            drawn[is_drawn] = column[is_real][donors]
        synthetic[:, index] = drawn
        values = np.nan_to_num([column, drawn], nan=np.nanmin(column) - 1)[..., None]
        features = values == np.unique(values) if is_nominal[index] else values
        predictors = np.concatenate([predictors, features], axis=2)
    return synthetic


def compute_closer_proportion(
    synthetic: np.ndarray, train: np.ndarray, held_out: np.ndarray, is_nominal: np.ndarray
) -> float:
    """Return the proportion of synthetic rows whose nearest row is in `train`. Ties count half."""
    real = np.vstack([train, held_out])
    distances = np.zeros((len(synthetic), len(real)), np.float32)
    for drawn, column, nominal in zip(synthetic.T, real.T, is_nominal, strict=True):
        scale = 1 if nominal else np.nanmax(column) - np.nanmin(column) or 1
        first, second = (np.nan_to_num(x / scale, nan=-1e9)[:, None] for x in (drawn, column))
        distances += np.minimum(cdist(first, second, "cityblock"), 1)
    to_train, to_held_out = (half.min(axis=1) for half in np.split(distances, 2, axis=1))
    return float((1 + np.sign((to_held_out - to_train).round(5)).mean()) / 2)


def evaluate_split(data: DataSet, seed: int) -> list[float]:
    """Return the AUC of catsmooth and of CART, then the closer proportion of each."""
    frame, size = data.frame.sample(frac=1, random_state=seed), min(len(data.frame), MAX_ROWS) // 2
    estimate = cs.fit(frame[:size], levels=data.ordered, ordered=list(data.ordered), n_jobs=1)
    train, held_out = data.encode(frame[:size]), data.encode(frame[size : 2 * size])
    synthetic_sets = [
        data.encode(estimate.sample(size, random_state=seed)),
        synthesize_cart(train, data.is_nominal, seed),
    ]
    categorical = np.flatnonzero(data.is_nominal).tolist()
    return call_in_peer_python(compute_aucs, held_out, synthetic_sets, categorical) + [
        compute_closer_proportion(rows, train, held_out, data.is_nominal) for rows in synthetic_sets
    ]


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument(
        "--seeds", nargs="+", type=int, default=[0, 1, 2], help="one for each split"
    )
    arguments = parser.parse_args()
    print_header("Data", "Training rows", "AUC", "AUC, CART", "Closer", "Closer, CART")
    results = []
    paths = sorted(arguments.data.glob("mixed/*")) + sorted(arguments.data.glob("surveys/*"))
    for path in paths:
        data = DataSet.read(path)
        results.append(np.mean([evaluate_split(data, seed) for seed in arguments.seeds], axis=0))
        shape = f"{min(len(data.frame), MAX_ROWS) // 2:,} x {data.frame.shape[1]}"
        print_row(get_dataset_name(path), shape, *(f"{value:.3f}" for value in results[-1]))
    print_row("mean", "", *(f"{value:.3f}" for value in np.mean(results, axis=0)))


if __name__ == "__main__":
    main()
