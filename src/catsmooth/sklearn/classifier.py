"""Kernel classification as a scikit-learn estimator."""

from dataclasses import replace
from typing import Self, override

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.compute.workers import Workers
from catsmooth.data.schema import Variable
from catsmooth.density.kernel.selection.options import BandwidthOption
from catsmooth.errors import DataError
from catsmooth.io.encoding.options import LevelsOption, NamesOption
from catsmooth.io.input_types import TableInput
from catsmooth.io.model_files.archive import StateDict, check_invariant
from catsmooth.io.parsing.number_labels import NumericOption
from catsmooth.predict.classifier import (
    Classifier,
    ClassifierMethod,
    ClassifierSettings,
    ClassWeightOption,
    PriorsOption,
    compute_class_weights,
)
from catsmooth.seeds import Seed
from catsmooth.sklearn.base import validate_sample_weight
from catsmooth.sklearn.predictor import (
    KernelPredictor,
    append_target,
    convert_weights_to_counts,
    find_first_indices,
    validate_target,
)


class KernelClassifier(ClassifierMixin, KernelPredictor):
    """A probabilistic classifier for categorical and numeric features.

    A level that did not occur in training is treated as missing at random, and so is a missing
    value in a column that had none. The prediction then averages over the feature's values.

    Args:
        method: `"auto"` combines a ridge GLM, boosted trees, a kernel regression and
            Nadaraya-Watson class probabilities. `"classical"` compares one Aitchison-Aitken density
            for each class. `"conditional"` chooses bandwidths by the class's leave-one-out
            likelihood, as np's `npcdens` does.
        bandwidth: As in `fit`. Setting it selects the classical method, whose default is
            `"shared"`.
        priors: `{class: probability}` or a list. Setting them selects the classical method.
        class_weight: `{class: weight}`, or `"balanced"` to give all classes the same total weight.
            It multiplies `sample_weight`.
        levels: The declared levels, as `{column: [levels]}`.
        ordered: The names of the ordinal columns.
        numeric: The numeric columns, or `{column: bool}`. By default they are inferred.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        bandwidth_: `{column: w}`, the kernel's typical weight between two different values. Under
            the conditional method, a numeric column has np's `h` instead.

    >>> X = [[hours, shift] for hours in np.arange(0.1, 12, 0.3) for shift in ("day", "night")]
    >>> y = ["tired" if hours > (8 if shift == "day" else 4) else "fresh" for hours, shift in X]
    >>> KernelClassifier().fit(X, y).predict([[6.0, "day"], [6.0, "night"]]).tolist()
    ['fresh', 'tired']
    """

    _predictor: Classifier

    def __init__(
        self,
        *,
        method: ClassifierMethod = "auto",
        bandwidth: BandwidthOption = "auto",
        priors: PriorsOption = None,
        class_weight: ClassWeightOption = None,
        levels: LevelsOption = None,
        ordered: NamesOption = None,
        numeric: NumericOption = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.bandwidth = bandwidth
        self.priors = priors
        self.class_weight = class_weight
        self.levels = levels
        self.ordered = ordered
        self.numeric = numeric
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: TableInput, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit on `X`, which may hold strings, numbers and missing values, and return `self`.

        Only the ratios of `sample_weight` matter, unless it holds the cell counts of a table.
        """
        X = self._validate_rows(X, reset=True)
        classes, class_codes = _encode_classes(validate_target(y, X.shape[0]))
        target = Variable("y", tuple(classes.tolist()))
        weights = validate_sample_weight(sample_weight, len(class_codes))
        class_multipliers = None
        if self.class_weight is not None:
            class_totals = sum_by_index(
                class_codes, None if weights is None else weights / weights.max()
            )
            weight_by_class = compute_class_weights(self.class_weight, target.levels, class_totals)
            class_multipliers = weight_by_class[class_codes]
            # A class of weight 0 must not contribute levels or bins.
            weights = (class_multipliers > 0) * (1.0 if weights is None else weights)
        features = self._encode_training(X, weights)
        training = append_target(features, target, class_codes, np.empty((len(class_codes), 0)))
        training = convert_weights_to_counts(training)
        if class_multipliers is not None:
            relative_weights = (
                1.0 if training.weights is None else training.weights / training.weights.max()
            )
            training = replace(training, weights=class_multipliers * relative_weights)
        settings = ClassifierSettings(self.method, self.bandwidth, self.priors, self.random_state)
        predictor = settings.fit(training.to_observations(keep_numbers=True), Workers(self.n_jobs))
        self.classes_ = classes
        return self._set_predictor(predictor, find_first_indices(training, predictor))

    def predict_log_proba(self, X: TableInput) -> Floats:
        """Return the `(rows, classes)` log class probabilities."""
        query = self._encode_query(X)
        return self._predictor.predict_log_probabilities(query, Workers(self.n_jobs))

    def predict_proba(self, X: TableInput) -> Floats:
        """Return the `(rows, classes)` class probabilities."""
        return np.exp(self.predict_log_proba(X))

    def decision_function(self, X: TableInput) -> Floats:
        """Return the `(rows, classes)` one-versus-rest log odds.

        With two classes, the result has shape `(rows,)` and is the log odds of the second.
        """
        query = self._encode_query(X)
        odds = self._predictor.predict_log_odds(query, Workers(self.n_jobs))
        return odds[:, 1] if odds.shape[1] == 2 else odds

    def predict(self, X: TableInput) -> np.ndarray:
        """Return the most probable class of each row."""
        class_indices = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    @override
    def score(self, X: TableInput, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy. Weights must be finite and nonnegative."""
        predicted = self.predict(X)
        classes, class_codes = _encode_classes(validate_target(y, len(predicted)))
        weights = validate_sample_weight(sample_weight, len(class_codes))
        try:
            return accuracy_score(classes[class_codes], predicted, sample_weight=weights)
        except (TypeError, ValueError) as error:
            raise DataError(f"y does not match the fitted classes: {error}") from error

    @override
    def _get_targets(self) -> np.ndarray:
        return self.classes_[self._predictor.data.labels]

    @override
    def _serialize_type(self) -> StateDict:
        return {"type": "classifier", "class_type": self.classes_.dtype.str}

    @classmethod
    def from_dict(cls, record: StateDict) -> KernelClassifier:
        """Return the fitted classifier in the contents of a model file."""
        predictor = Classifier.from_dict(record)
        estimator = cls._from_predictor(record, predictor)
        estimator.classes_ = np.array(predictor.classes, dtype=record["class_type"])
        check_invariant(tuple(estimator.classes_.tolist()) == predictor.classes, "class_type")
        return estimator


def _encode_classes(y: np.ndarray) -> tuple[np.ndarray, Ints]:
    """Return the sorted classes, and the index among them of each value of `y`."""
    try:
        with np.errstate(invalid="ignore"):
            check_classification_targets(y)
        return np.unique(y, return_inverse=True)
    except TypeError as error:
        raise DataError("y has missing values or mixed types. Give every row one class.") from error
    except ValueError as error:
        raise DataError(
            f"y must hold one class for each row. {error} To predict a number, use KernelRegressor."
        ) from error
