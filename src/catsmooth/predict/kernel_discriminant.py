"""Kernel discriminant analysis, with one Aitchison-Aitken density per class.

The `"classical"` and `"conditional"` methods differ in how they select the bandwidths. Both treat
a numeric feature as its ordered bins.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from catsmooth.arrays import Floats, Ints, log, log_sum_exp
from catsmooth.compute.algorithm import Algorithm, CriterionProblem
from catsmooth.compute.factors import compute_log_bandwidth
from catsmooth.compute.leave_one_out import CriterionValue, LeaveOneOut, SquaredErrorName
from catsmooth.compute.workers import Workers
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations
from catsmooth.density.kernel.aitchison_aitken.density import ProductDensity
from catsmooth.density.kernel.aitchison_aitken.kernel import AitchisonAitken
from catsmooth.density.kernel.base import build_space
from catsmooth.density.kernel.selection.bandwidth import BandwidthSelector
from catsmooth.density.kernel.selection.criteria import Criterion
from catsmooth.density.kernel.selection.per_variable import minimize_per_variable
from catsmooth.io.encoding.queries import Query
from catsmooth.io.model_files.archive import StateDict, check_invariant, get_validated_array
from catsmooth.predict.labeled_rows import LabeledRows
from catsmooth.predict.method import PredictionMethod

# With a bandwidth of exactly 0, some queries would have probability 0 under every class.
_MIN_BANDWIDTH = 1e-12
# A selected bandwidth is at least this divided by the sample size, because n observations cannot
# show that a level is much rarer than 1 / n.
_MIN_PSEUDO_COUNT = 0.1
_LOSS_TOLERANCE = 1e-6


@dataclass(eq=False)
class KernelDiscriminant(PredictionMethod):
    """A classifier with `P(c | x)` proportional to `sum_d L(c | d) prior_d density_d(x)`.

    Attributes:
        class_bandwidths: The bandwidths of each class's density, `(classes, features)`.
        label_bandwidth: The bandwidth of the label's kernel `L`. It is 0 in the classical method.
    """

    data: LabeledRows
    class_bandwidths: Floats
    priors: Floats
    label_bandwidth: float

    def __post_init__(self) -> None:
        mean_bandwidths = (
            self.data.weighted_class_counts @ self.class_bandwidths / self.data.rows.sample_size
        )
        self.bandwidth = np.minimum(mean_bandwidths, 1)

    @cached_property
    def _class_densities(self) -> dict[int, tuple[Ints, ProductDensity]]:
        """The training row indices and the density of each observed class."""
        data = self.data
        densities: dict[int, tuple[Ints, ProductDensity]] = {}
        for class_index in np.flatnonzero(data.weighted_class_counts).tolist():
            row_indices = np.flatnonzero(data.labels == class_index)
            bandwidth = np.maximum(self.class_bandwidths[class_index], _MIN_BANDWIDTH)
            density = ProductDensity(
                data.space,
                data.features.codes[row_indices],
                data.rows.weighted_counts[row_indices],
                bandwidth,
            )
            densities[class_index] = row_indices, density
        return densities

    @override
    def predict_scores(self, query: Query, workers: Workers) -> Floats:
        log_joint = np.full((len(query.codes), len(self.priors)), -np.inf)
        for class_index, (_, density) in self._class_densities.items():
            log_likelihood = density.compute_log_probability(query.codes, workers).log
            log_joint[:, class_index] = log_likelihood + log(self.priors[class_index])
        if not self.label_bandwidth:
            return log_joint
        probabilities = np.exp(log_joint - log_sum_exp(log_joint)[:, None])
        return np.log(probabilities + self.label_bandwidth * (1 - probabilities))

    @override
    def compute_log_kernel_weights(self, query: Query) -> Floats:
        log_weights = np.empty((len(query.codes), len(self.data.labels)))
        for class_index, (row_indices, density) in self._class_densities.items():
            log_prior = log(self.priors[class_index])
            log_weights[:, row_indices] = density.compute_log_contributions(query.codes) + log_prior
        return log_weights

    @override
    def to_dict(self) -> StateDict:
        return {
            "kind": "densities",
            "bandwidths": self.class_bandwidths,
            "priors": self.priors,
            "label": np.array([self.label_bandwidth]),
        }

    @classmethod
    @override
    def from_dict(cls, record: StateDict, data: LabeledRows) -> KernelDiscriminant:
        class_count, feature_count = len(data.weighted_class_counts), len(data.space.sizes)
        bandwidths = get_validated_array(
            record, "bandwidths", class_count, feature_count, minimum=0, maximum=1
        )
        priors = get_validated_array(record, "priors", class_count, minimum=0, maximum=1)
        check_invariant(abs(priors.sum() - 1) < 1e-9, "priors")
        return cls(
            data,
            bandwidths,
            priors,
            get_validated_array(record, "label", 1, minimum=0, maximum=1).item(),
        )


def fit_classical(
    data: LabeledRows, bandwidth: str | Floats, priors: Floats, workers: Workers
) -> KernelDiscriminant:
    """Return the classical discriminant, with the given bandwidths or the named selector.

    A selector runs separately in each class, with the leave-one-out likelihood as its criterion.
    A class with fewer than two observations gets the mean bandwidths of the other classes.
    """
    shape = len(priors), len(data.space.sizes)
    if not isinstance(bandwidth, str):
        return KernelDiscriminant(data, np.broadcast_to(bandwidth, shape).copy(), priors, 0.0)
    observation_groups = ObservationGroups.from_observations(data.rows)
    bandwidths = np.full(shape, 0.5)
    selectable_mask = np.bincount(data.labels, data.rows.counts, len(priors)) >= 2
    for class_index in np.flatnonzero(selectable_mask):
        class_mask = data.labels[observation_groups.row] == class_index
        rows = data.rows.merge_rows(observation_groups.count * class_mask)
        held_out, codes = LeaveOneOut.from_observations(rows), rows.codes[:, :-1]
        selector = BandwidthSelector(
            AitchisonAitken(), data.space, codes, held_out, "likelihood", workers
        )
        selected_bandwidth = selector.select_bandwidth(bandwidth).bandwidth
        bandwidths[class_index] = np.maximum(
            selected_bandwidth, _MIN_PSEUDO_COUNT / rows.sample_size
        )
    if selectable_mask.any():
        bandwidths[~selectable_mask] = bandwidths[selectable_mask].mean(axis=0)
    return KernelDiscriminant(data, bandwidths, priors, 0.0)


def fit_conditional(data: LabeledRows, workers: Workers) -> KernelDiscriminant:
    """Return the discriminant that maximizes the leave-one-out likelihood of the labels.

    All classes have the same bandwidths, as in `npcdens` of the R package np.
    """
    sample_size, class_count = data.rows.sample_size, len(data.weighted_class_counts)
    criterion = build_conditional_criterion(data, workers)
    bandwidth = np.exp(minimize_per_variable(criterion, sample_size, workers.progress)[0])
    _smooth_out_redundant_features(criterion, bandwidth)
    label_bandwidth = max(float(bandwidth[-1]), _MIN_PSEUDO_COUNT / (sample_size * class_count))
    class_bandwidths = np.tile(bandwidth[:-1], (class_count, 1))
    return KernelDiscriminant(
        data, class_bandwidths, data.weighted_class_counts / sample_size, label_bandwidth
    )


def _smooth_out_redundant_features(criterion: Criterion, bandwidth: Floats) -> None:
    """Set `bandwidth` to 1, in place, for each feature that a perfect classifier does not need.

    Once the labels are predicted perfectly the criterion is flat, so the optimizer stops early.
    """

    def compute_loss() -> float:
        return float(
            criterion.evaluate_objective(
                compute_log_bandwidth(bandwidth)[None], with_gradient=False
            )[0][0]
        )

    if (best_loss := compute_loss()) < _LOSS_TOLERANCE:
        for variable_index in np.argsort(-bandwidth[:-1]):
            previous_bandwidth = bandwidth[variable_index]
            bandwidth[variable_index] = 1
            if compute_loss() > best_loss + _LOSS_TOLERANCE:
                bandwidth[variable_index] = previous_bandwidth


def build_conditional_criterion(data: LabeledRows, workers: Workers) -> Criterion:
    """Return the leave-one-out likelihood criterion of the labels given the features."""

    def build_algorithm(rows: Observations) -> Algorithm:
        space, held_out = build_space(rows.schema), LeaveOneOut.from_observations(rows)
        return AitchisonAitken().select_algorithm(
            CriterionProblem(space, rows.codes, held_out, workers)
        )

    feature_rows = data.rows.select_variables(range(len(data.space.sizes)))
    algorithm = _LabelLikelihoodAlgorithm(build_algorithm(data.rows), build_algorithm(feature_rows))
    return Criterion("likelihood", algorithm, build_space(data.rows.schema))


class _LabelLikelihoodAlgorithm(Algorithm):
    """Computes the labels' conditional log-likelihood: the joint one minus that of the features."""

    def __init__(self, joint: Algorithm, features: Algorithm) -> None:
        self.joint, self.features = joint, features
        self.parameter_count = joint.parameter_count
        self.operation_count = joint.operation_count + features.operation_count

    @override
    def evaluate_likelihood(self, log_w: Floats, with_gradient: bool) -> CriterionValue:
        log_w = np.maximum(log_w, np.log(_MIN_BANDWIDTH))
        value, derivative, _ = self.features.evaluate_likelihood(log_w[:, :-1], with_gradient)
        # The features' likelihood does not depend on the label's bandwidth.
        padded_derivative = None if derivative is None else np.pad(derivative, ((0, 0), (0, 1)))
        feature_term = CriterionValue(value, padded_derivative)
        return self.joint.evaluate_likelihood(log_w, with_gradient).add_scaled(
            feature_term, times=-1
        )

    @override
    def evaluate_squared_error(
        self, log_w: Floats, name: SquaredErrorName, with_gradient: bool
    ) -> CriterionValue:
        raise TypeError("The conditional method supports only the likelihood criterion.")
