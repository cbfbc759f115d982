"""The classifier: selects and fits a prediction method, and returns class probabilities."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args, override

import numpy as np

from catsmooth.arrays import Floats, log_sum_exp
from catsmooth.compute.workers import Workers
from catsmooth.data.labels import format_label_list
from catsmooth.data.observations import Observations
from catsmooth.density.kernel.selection.bandwidth import require_two_observations
from catsmooth.density.kernel.selection.options import BandwidthOption, parse_bandwidth
from catsmooth.errors import LimitError, Option, OptionError, check_choice
from catsmooth.io.encoding.queries import Query
from catsmooth.io.model_files.archive import StateDict, check_invariant
from catsmooth.predict.cross_validation import split_observations
from catsmooth.predict.ensemble.calendar_features import CalendarEnsemble
from catsmooth.predict.ensemble.fitting import fit_default_method
from catsmooth.predict.ensemble.format1 import migrate_record
from catsmooth.predict.gaussian_kernel import ConditionalDensityMethod
from catsmooth.predict.kernel_discriminant import KernelDiscriminant, fit_classical, fit_conditional
from catsmooth.predict.labeled_rows import LabeledRows
from catsmooth.predict.method import PredictionMethod
from catsmooth.predict.predictor import Predictor
from catsmooth.seeds import Seed, create_generator

ClassifierMethod = Literal["auto", "classical", "conditional"]
PriorsOption = Mapping[Hashable, float] | Sequence[float] | Floats | None
ClassWeightOption = Mapping[Hashable, float] | Literal["balanced"] | None
MAX_CLASSES = 1000
# The limit on classes x distinct rows. The default method needs about 60 bytes for each pair.
MAX_CLASS_ROWS = 10**8
# The log odds of a class with probability 0 are kept finite, so that they can be calibrated.
_MAX_LOG_ODDS = 1e6
# In cross-validation, the classical method gives probability 0 to a class that a fold lacks.
_MIN_SCORED_PROBABILITY = 1e-15
_METHODS_BY_KIND: dict[str, type[PredictionMethod]] = {
    "densities": KernelDiscriminant,
    "combined": CalendarEnsemble,
    "conditional": ConditionalDensityMethod,
}


class ClassificationMetrics(NamedTuple):
    """The cross-validated mean log-loss and accuracy of a classifier."""

    log_loss: float
    accuracy: float


class Classifier(Predictor):
    """A fitted predictor of a categorical target."""

    @property
    def classes(self) -> tuple[Hashable, ...]:
        """The class labels, in the order of the columns of the predictions."""
        return self.data.target.levels

    def predict_log_probabilities(self, query: Query, workers: Workers) -> Floats:
        """Return the log class probabilities, `(queries, classes)`."""

        def predict_normalized(rows: Query) -> Floats:
            scores = self.method.predict_scores(rows, workers)
            return scores - log_sum_exp(scores)[:, None]

        result = np.empty((len(query.codes), len(self.classes)))
        with workers.manage_job():
            batches = self._score_over_background(query, predict_normalized, len(self.classes))
            for row_indices, completions in batches:
                if completions.shape[1] == 1:
                    result[row_indices] = completions[:, 0]
                else:
                    result[row_indices] = self._average_over_background(completions)
        return result

    def predict_log_odds(self, query: Query, workers: Workers) -> Floats:
        """Return the one-versus-rest log odds of each class, `(queries, classes)`.

        They stay accurate where the largest probability rounds to 1.
        """
        log_p = self.predict_log_probabilities(query, workers)
        mode_mask = np.arange(log_p.shape[1]) == log_p.argmax(axis=1, keepdims=True)
        log_p_without_mode = np.where(mode_mask, -np.inf, log_p)
        log_complement = np.where(
            mode_mask,
            log_sum_exp(log_p_without_mode)[:, None],
            np.log1p(-np.exp(log_p_without_mode)),
        )
        return np.clip(log_p - log_complement, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)

    @override
    def _predict_standardized(self, query: Query) -> Floats:
        """Return `2 sqrt(p)`, which stabilizes variance so that changes in a small `p` count."""
        return 2 * np.exp(self.predict_log_probabilities(query, Workers(1)) / 2)

    def _average_over_background(self, log_probabilities: Floats) -> Floats:
        """Return the log mean probability over the completions in `(rows, completions, classes)`.

        The background sample is too small to represent rare cases, so the class proportions are
        averaged in. Their weight is 0 if the completions agree, and that of one completion if they
        disagree completely.
        """
        probabilities, completion_count = np.exp(log_probabilities), log_probabilities.shape[1]
        disagreement = np.maximum(1 - probabilities.min(axis=1).sum(axis=1, keepdims=True), 0)
        pseudo_counts = disagreement * self.data.weighted_class_counts / self.data.rows.sample_size
        totals = probabilities.sum(axis=1) + pseudo_counts
        return np.log(np.maximum(totals / (completion_count + disagreement), 1e-300))

    @classmethod
    def from_dict(cls, record: StateDict) -> Classifier:
        """Return the classifier in a model file of any supported format."""
        data = LabeledRows.from_dict(record["observations"])
        check_invariant(data.target.bins is None, "target")
        if record["format"] == 1 and record["kind"] == "combined":
            record = migrate_record(record, data)
        return cls(_METHODS_BY_KIND[record["kind"]].from_dict(record, data))


@dataclass(frozen=True)
class ClassifierSettings:
    """The options of a classifier, as documented in `KernelClassifier`."""

    method: ClassifierMethod = "auto"
    bandwidth: BandwidthOption = "auto"
    priors: PriorsOption = None
    random_state: Seed = 0

    def fit(self, rows: Observations, workers: Workers) -> Classifier:
        """Return the classifier of the last variable. `rows` must include unbinned numbers."""
        check_choice("method", self.method, get_args(ClassifierMethod))
        data = LabeledRows(rows)
        data.validate()
        _check_class_count(data)
        with workers.manage_job():
            return Classifier(self._fit_method(data, workers))

    def _fit_method(self, data: LabeledRows, workers: Workers) -> PredictionMethod:
        """Return the fitted method. A given bandwidth or priors select the classical one."""
        bandwidth = parse_bandwidth(self.bandwidth, data.schema)
        selector = bandwidth if isinstance(bandwidth, str) else "fixed"
        if selector != "fixed":
            require_two_observations(data.rows.sample_size)
        if self.method == "conditional":
            if selector not in ("auto", "each") or self.priors is not None:
                raise OptionError(
                    "The conditional method selects a bandwidth for each feature and estimates the "
                    "priors. To set either, use ",
                    Option("method", "classical"),
                    ".",
                )
            values = data.features.numbers
            if values.size and not np.isnan(values).any():
                return ConditionalDensityMethod.fit(data, workers)
            return fit_conditional(LabeledRows(data.rows.discard_numbers()), workers)
        if self.method == "classical" or selector != "auto" or self.priors is not None:
            bandwidth = "shared" if selector == "auto" else bandwidth
            binned_data = LabeledRows(data.rows.discard_numbers())
            return fit_classical(binned_data, bandwidth, self._compute_priors(data), workers)
        if len(data.labels) * len(data.target.levels) > MAX_CLASS_ROWS:
            raise LimitError(
                "Distinct rows times classes exceed the default method's limit, "
                f"{MAX_CLASS_ROWS:,}. Merge rare classes, fit a sample, or use ",
                Option("method", "classical"),
                ".",
            )
        return fit_default_method(data, self.random_state, workers).method

    def _compute_priors(self, data: LabeledRows) -> Floats:
        """Return the normalized `priors`, or by default the class proportions."""
        classes, option = data.target.levels, self.priors
        if option is None:
            return data.weighted_class_counts / data.rows.sample_size
        if isinstance(option, Mapping):
            option = [option.get(label, 0) for label in classes]
        priors = np.asarray(option, dtype=np.float64)
        if priors.shape != (len(classes),) or not ((priors > 0) & np.isfinite(priors)).all():
            raise OptionError(
                Option("priors"), f" needs one positive number for each of {list(classes)}."
            )
        return priors / priors.sum()

    def cross_validate(
        self, rows: Observations, fold_count: int, workers: Workers
    ) -> ClassificationMetrics:
        """Return the held-out metrics, with all tuning repeated in each fold."""
        log_loss = accuracy = 0.0
        for split in split_observations(rows, fold_count, create_generator(self.random_state)):
            classifier = self.fit(split.train_rows, workers)
            log_p = classifier.predict_log_probabilities(split.test_features, workers)
            labels = rows.codes[split.test_indices, -1]
            label_log_p = log_p[np.arange(len(labels)), labels]
            log_loss -= split.test_weights @ np.maximum(
                label_log_p, np.log(_MIN_SCORED_PROBABILITY)
            )
            accuracy += split.test_weights @ (log_p.argmax(axis=1) == labels)
        return ClassificationMetrics(float(log_loss), float(accuracy))


def compute_class_weights(
    class_weight: ClassWeightOption, classes: Sequence[Hashable], class_totals: Floats
) -> Floats:
    """Return each class's factor on the sample weights, whose sums by class are `class_totals`."""
    option = Option("class_weight")
    if isinstance(class_weight, str) and class_weight == "balanced":
        return 1 / np.where(class_totals > 0, class_totals, 1)
    if not isinstance(class_weight, Mapping):
        raise OptionError(
            option, f" is {class_weight!r:.80}. Give {{class: weight}} or 'balanced'."
        )
    # A fold may lack a class, so an unknown key is an error only if some class has no key.
    unknown_classes = set(class_weight) - set(classes)
    if unknown_classes and set(classes) - set(class_weight):
        raise OptionError(
            option,
            f" names {format_label_list(list(unknown_classes))}, but the classes are "
            f"{format_label_list(classes)}.",
        )
    factors = np.array([class_weight.get(label, 1) for label in classes], np.float64)
    if not (np.isfinite(factors) & (factors >= 0)).all() or not factors.any():
        raise OptionError(option, " needs finite weights, none negative and not all zero.")
    return factors


def _check_class_count(data: LabeledRows) -> None:
    """Raise `LimitError` if the target has more than `MAX_CLASSES` classes."""
    if (class_count := len(data.target.levels)) > MAX_CLASSES:
        raise LimitError(
            f"The target {data.target.name!r} has {class_count:,} classes, and the limit is "
            f"{MAX_CLASSES:,}. Merge rare classes, or use regression if it is a quantity."
        )
