"""The cross-validation folds that all components of the ensemble use."""

from itertools import islice

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.predict.ensemble.covariate_patterns import CovariatePatterns
from catsmooth.predict.families import Outcomes
from catsmooth.predict.tuning import TUNING


class EnsembleFolds:
    """The outcomes of all folds, stacked so that a component can fit every fold at once.

    A large problem uses only the first few folds. A *test group* is a set of identical
    observations that are held out in the same fold.

    Attributes:
        train, test: The training and test outcomes `(folds, outputs, patterns)`, as float32.
        fold_index, row_index, pattern_index: The fold, data row and pattern of each test group.
        observation_weights: The weight of one observation of each test group.
        group_outcomes: The outcomes of the test groups, `(outputs, test groups)`.
    """

    def __init__(self, patterns: CovariatePatterns, rng: np.random.Generator) -> None:
        observation_groups = patterns.sort_observation_groups()
        fold_count = int(min(TUNING.fold_count, patterns.data.rows.sample_size))
        max_folds = max(1, TUNING.max_fold_values // (len(patterns) * patterns.output_count))
        folds = list(islice(observation_groups.iterate_folds(fold_count, rng), max_folds))

        def aggregate_outcomes(counts: Floats) -> Outcomes:
            return patterns.aggregate_outcomes(observation_groups.sum_weights_by_row(counts))

        self.train = stack_outcomes([aggregate_outcomes(fold.train) for fold in folds])
        self.test = stack_outcomes([aggregate_outcomes(fold.test) for fold in folds])

        test_counts = np.array([fold.test for fold in folds])
        self.fold_index, group_index = np.nonzero(test_counts)
        self.row_index = observation_groups.row[group_index]
        self.pattern_index = patterns.pattern_index[self.row_index]
        self.observation_weights = observation_groups.weight[group_index] * patterns.weight_scale

        targets = np.zeros((patterns.output_count, len(group_index)))
        output_index = patterns.output_index[self.row_index]
        targets[output_index, np.arange(len(group_index))] = patterns.output_value[self.row_index]
        group_weights = test_counts[self.fold_index, group_index] * self.observation_weights
        self.group_outcomes = Outcomes(targets, group_weights[None])

    def select_out_of_fold(self, scores: Floats) -> Floats:
        """Return `(outputs, test groups)` held-out scores from `(folds, outputs, patterns)`."""
        return scores[self.fold_index, :, self.pattern_index].T


def stack_outcomes(fold_outcomes: list[Outcomes]) -> Outcomes:
    """Return `fold_outcomes` stacked along a new first axis, as float32."""
    targets, weights = zip(*fold_outcomes, strict=True)
    return Outcomes(np.array(targets, np.float32), np.array(weights, np.float32))
