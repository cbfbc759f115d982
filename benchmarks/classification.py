"""Compare the classifier with scikit-learn's, and with similarity search on molecules.

The `molecules` and `speed` parts need RDKit.
"""

import time
import warnings
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import (
    call_in_new_process,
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
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.naive_bayes import CategoricalNB
from sklearn.svm import SVC

import catsmooth as cs

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
MOLECULES = ("bace_morgan1024", "bbbp_morgan1024", "hiv_smiles")


def build_classifiers(
    frame: pd.DataFrame, ordinal_levels: dict[str, list[str]]
) -> dict[str, tuple[Any, Any]]:
    """Return each classifier with default settings, and `frame` in the encoding that it needs."""
    codes = np.column_stack([pd.factorize(frame[name], use_na_sentinel=False)[0] for name in frame])
    one_hot = np.hstack([np.eye(column.max() + 1)[column] for column in codes.T])
    # Early stopping would by default hold out rows of the largest data set only.
    boosting = HistGradientBoostingClassifier(
        categorical_features=range(codes.shape[1]), early_stopping=False
    )
    return {
        "catsmooth": (
            cs.KernelClassifier(levels=ordinal_levels, ordered=list(ordinal_levels)),
            frame,
        ),
        "Naive Bayes": (CategoricalNB(min_categories=codes.max(axis=0) + 1), codes),
        "Logistic": (LogisticRegression(max_iter=1000), one_hot),
        "Forest": (RandomForestClassifier(random_state=0, n_jobs=-1), one_hot),
        "Boosting": (boosting, codes),
    }


def cross_validate(model: Any, features: Any, labels: np.ndarray) -> tuple[float, float]:
    """Return the log-loss and the accuracy of `model` under five-fold cross-validation."""
    probabilities = np.zeros((len(labels), labels.max() + 1))
    rows = getattr(features, "iloc", features)
    for train, test in FOLDS.split(labels, labels):
        model.fit(rows[train], labels[train])
        probabilities[np.ix_(test, model.classes_)] = model.predict_proba(rows[test])
    label_probabilities = np.maximum(probabilities[np.arange(len(labels)), labels], 1e-15)
    return float(-np.log(label_probabilities).mean()), float(
        (probabilities.argmax(axis=1) == labels).mean()
    )


def measure_tabular(data_directory: Path) -> None:
    """Print each classifier's cross-validated log-loss on the categorical data sets."""
    results: list[dict[str, tuple[float, float]]] = []
    for path in sorted(data_directory.glob("classify/*.csv")):
        frame, roles = read_dataset(path)
        labels = pd.factorize(frame.pop(roles["target"]))[0]
        ordinal_levels = {
            name: levels for name, levels in roles["ordered"].items() if name in frame
        }
        scores = {
            name: cross_validate(*pair, labels)
            for name, pair in build_classifiers(frame, ordinal_levels).items()
        }
        if not results:
            print_header("Log-loss", *scores, "catsmooth / best peer", "catsmooth / forest")
        catsmooth_loss, *peer_losses = (loss for loss, _ in scores.values())
        loss_ratios = (
            f"{catsmooth_loss / peer_loss:.2f}"
            for peer_loss in (min(peer_losses), scores["Forest"][0])
        )
        print_row(
            path.stem, *(f"{loss:.3g}" for loss in (catsmooth_loss, *peer_losses)), *loss_ratios
        )
        results.append(scores)
    names = list(results[0])
    losses = {name: np.array([result[name][0] for result in results]) for name in names}
    ratios = (compute_geometric_mean(losses[name] / losses["Forest"]) for name in names)
    print_row("Geometric mean / forest's", *(f"{ratio:.2f}" for ratio in ratios), "", "")
    accuracies = (np.mean([result[name][1] for result in results]) for name in names)
    print_row("Mean accuracy", *(f"{accuracy:.2%}" for accuracy in accuracies), "", "")


def read_fingerprints(data_directory: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return 1,024-bit Morgan fingerprints and labels, omitting SMILES that fail to parse."""
    frame = pd.read_csv(data_directory / f"molecules/{name}.csv.gz")
    labels = frame.pop("label").to_numpy()
    if frame.shape[1] > 1:
        return frame.to_numpy(np.uint8), labels
    from rdkit import Chem, RDLogger
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    RDLogger.DisableLog("rdApp.*")
    generator, fingerprints, is_parsed = GetMorganGenerator(radius=2, fpSize=1024), [], []
    for smiles in frame.iloc[:, 0]:
        molecule = Chem.MolFromSmiles(smiles)
        is_parsed.append(molecule is not None)
        if molecule is not None:
            fingerprints.append(generator.GetFingerprintAsNumPy(molecule))
    return np.array(fingerprints), labels[is_parsed]


def score_molecules(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each method's scores for the `test` molecules. Higher means more likely active."""
    actives, queries = train[labels == 1].astype(np.float32), test.astype(np.float32)
    intersection = queries @ actives.T
    union = queries.sum(axis=1)[:, None] + actives.sum(axis=1) - intersection
    forest = RandomForestClassifier(random_state=0, n_jobs=-1).fit(train, labels)
    # SVM training is quadratic, so it gets at most 8,000 rows: all actives and some inactives.
    svm_indices = np.argsort(np.random.default_rng(0).random(len(labels)) - labels)[:8000]
    return {
        "catsmooth": cs.KernelClassifier().fit(train, labels).predict_log_proba(test) @ [-1, 1],
        "Max Tanimoto": (intersection / np.maximum(union, 1)).max(axis=1),
        "Forest": forest.predict_proba(test)[:, 1],
        "SVM": SVC().fit(train[svm_indices], labels[svm_indices]).decision_function(test),
    }


def measure_molecules(data_directory: Path) -> None:
    """Print each method's cross-validated ROC AUC and its enrichment in the top 1%."""
    for name in MOLECULES:
        bits, labels = read_fingerprints(data_directory, name)
        scores: dict[str, np.ndarray] = {}
        for train, test in FOLDS.split(labels, labels):
            for method, ranking in score_molecules(bits[train], labels[train], bits[test]).items():
                scores.setdefault(method, np.empty(len(labels)))[test] = ranking
        if name == MOLECULES[0]:
            print_header("ROC AUC, top-1% enrichment", *scores, "Highest possible enrichment")
        tie_breakers, cells = np.random.default_rng(0).random(len(labels)), []
        for ranking in scores.values():
            top_indices = np.lexsort((tie_breakers, -ranking))[: len(labels) // 100]
            cells.append(
                f"{roc_auc_score(labels, ranking):.3f}, "
                f"{labels[top_indices].mean() / labels.mean():.2f}"
            )
        print_row(name.split("_")[0], *cells, f"{1 / labels.mean():.2f}")


def measure_fit_cost(bits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the seconds and peak MB of a default fit."""
    fit_seconds, _ = time_call(lambda: cs.KernelClassifier().fit(bits, labels))
    return fit_seconds, get_peak_megabytes()


def measure_speed(data_directory: Path) -> None:
    """Print the cost of a fit, and the prediction time against RDKit's Tanimoto search."""
    from rdkit import DataStructs

    bits, labels = read_fingerprints(data_directory, "hiv_smiles")
    fit_seconds, megabytes = call_in_new_process(measure_fit_cost, bits, labels)
    print_header("Job", "catsmooth", "Peer")
    print_row(
        f"Default fit, {len(bits):,} HIV molecules",
        f"{format_duration(fit_seconds)}, {megabytes:.0f} MB",
        "",
    )
    rng = np.random.default_rng(0)
    train_indices = rng.permutation(len(bits))[:10_000]
    queries = bits[rng.integers(len(bits), size=100_000)]
    model = cs.KernelClassifier(bandwidth="shared").fit(bits[train_indices], labels[train_indices])
    catsmooth_seconds = measure_seconds(partial(model.predict_proba, queries))
    library_vectors, query_vectors = (
        [
            DataStructs.CreateFromBinaryText(packed.tobytes())
            for packed in np.packbits(matrix, axis=1)
        ]
        for matrix in (bits[train_indices], queries)
    )
    start = time.perf_counter()
    for query in query_vectors[::10]:  # Every query costs the same, so time a tenth.
        DataStructs.BulkTanimotoSimilarity(query, library_vectors)
    rdkit_seconds = 10 * (time.perf_counter() - start)
    print_row(
        "Shared bandwidth, 100,000 against 10,000",
        format_duration(catsmooth_seconds),
        f"`BulkTanimotoSimilarity` {format_duration(rdkit_seconds)}: "
        f"{rdkit_seconds / catsmooth_seconds:.1f}x",
    )


PARTS = {
    "tabular": measure_tabular,
    "molecules": measure_molecules,
    "speed": measure_speed,
}


def main() -> None:
    warnings.filterwarnings("ignore", "The least populated class")
    data_directory, part_names = parse_data_directory(__doc__, PARTS)
    print(f"scikit-learn {version('scikit-learn')}")
    for name in part_names:
        PARTS[name](data_directory)


if __name__ == "__main__":
    main()
