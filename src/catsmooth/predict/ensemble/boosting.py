"""Gradient-boosted oblivious trees, for thresholds and sharp interactions that kernels smooth.

An oblivious tree applies the same split to every node of a level, so the results of its splits are
the bits of the leaf index. Each round grows one tree per fold, and boosting stops early when the
held-out loss stops falling.
"""

from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, split_range
from catsmooth.io.model_files.archive import (
    StateDict,
    check_invariant,
    get_validated_array,
    get_validated_indices,
)
from catsmooth.predict.ensemble.folds import EnsembleFolds
from catsmooth.predict.ensemble.tree_builder import MAX_TREE_DEPTH, TreeBuilder
from catsmooth.predict.families import GlmFamily
from catsmooth.predict.tuning import TUNING

_MAX_BATCH_VALUES = 2**18
# Newton steps are bounded, because the Hessian of a confidently wrong logit is nearly zero.
_MAX_NEWTON_STEP = 8


class ObliviousTrees(NamedTuple):
    """A sum of oblivious trees of equal depth.

    Attributes:
        coordinates, thresholds: The splits `point[coordinate] > threshold`, `(trees, depth)`.
        leaves: The leaf values, `(outputs, trees, 2^depth)`.
    """

    coordinates: Ints
    thresholds: Floats
    leaves: Floats

    @classmethod
    def create_empty(cls, output_count: int) -> ObliviousTrees:
        """Return a sum of no trees, whose scores are 0."""
        return cls(np.zeros((0, 1), np.intp), np.zeros((0, 1)), np.zeros((output_count, 0, 2)))

    def predict_scores(self, points: Floats) -> Floats:
        """Return the sum of the trees' leaf values at `points`, `(outputs, points)`."""
        scores = np.empty((len(self.leaves), len(points)))
        for batch in split_range(len(points), _MAX_BATCH_VALUES // (len(self.coordinates) + 1)):
            leaf_indices = self._compute_leaf_indices(points[batch])
            scores[:, batch] = [
                values.take(leaf_indices, mode="clip").sum(axis=0) for values in self.leaves
            ]
        return scores

    def compute_effect_sizes(
        self, points: Floats, variable_index: Ints, variable_count: int
    ) -> Floats:
        """Return each variable's permutation importance, maximized over the outputs.

        It is the root mean square change in the scores when the variable's splits are evaluated at
        the previous point. `variable_index` gives the variable of each coordinate.
        """
        leaf_indices = self._compute_leaf_indices(points)
        changed_bits = leaf_indices ^ np.roll(leaf_indices, 1, axis=1)
        bit_values = 1 << np.arange(self.coordinates.shape[1])[::-1]
        leaf_values = self.leaves.reshape(len(self.leaves), -1)
        split_variables = variable_index[self.coordinates]
        changes = np.zeros((variable_count, len(self.leaves), len(points)))
        for variable in np.unique(split_variables):
            bit_masks = (split_variables == variable) @ bit_values
            tree_indices = np.flatnonzero(bit_masks)
            original = leaf_indices[tree_indices]
            permuted = original ^ (changed_bits[tree_indices] & bit_masks[tree_indices, None])
            differences = leaf_values.take(permuted, 1) - leaf_values.take(original, 1)
            changes[variable] = differences.sum(axis=1)
        return np.sqrt((changes**2).mean(axis=2).max(axis=1))

    def _compute_leaf_indices(self, points: Floats) -> Ints:
        """Return each point's index into all trees' concatenated leaves, `(trees, points)`."""
        columns = np.ascontiguousarray(points.T)
        leaf_index = np.zeros((len(self.coordinates), len(points)), np.uint8)
        for coordinate, threshold in zip(self.coordinates.T, self.thresholds.T, strict=True):
            leaf_index += leaf_index  # Shifts left by one bit.
            leaf_index += (columns[coordinate] > threshold[:, None]).view(np.uint8)
        return leaf_index + self.leaves.shape[2] * np.arange(len(leaf_index))[:, None]

    def to_dict(self) -> StateDict:
        """Return the `trees` field of a model file."""
        return self._asdict()

    @classmethod
    def from_dict(
        cls, record: StateDict, output_count: int, coordinate_count: int
    ) -> ObliviousTrees:
        """Return the validated trees that `to_dict` saved."""
        tree_count, depth = record["coordinates"].shape
        check_invariant(depth <= MAX_TREE_DEPTH, "trees")
        return cls(
            get_validated_indices(record, "coordinates", tree_count, depth, stop=coordinate_count),
            get_validated_array(record, "thresholds", tree_count, depth),
            get_validated_array(record, "leaves", output_count, tree_count, 2**depth),
        )


def fit_trees(
    points: Floats,
    variable_index: Ints,
    family: GlmFamily,
    folds: EnsembleFolds,
    initial_scores: Floats,
    rng: np.random.Generator,
) -> tuple[ObliviousTrees, Floats]:
    """Fit trees by Newton boosting with early stopping.

    Args:
        variable_index: The variable of each leading coordinate. Later coordinates are not split.
        initial_scores: The scores that boosting starts from, `(folds, outputs, points)`.

    Returns:
        The mean of the folds' trees, and each fold's scores at the best round.
    """
    fold_count, output_count, _ = initial_scores.shape
    builder, train = TreeBuilder(points, variable_index, rng), folds.train
    scores = initial_scores.copy()
    best_scores, best_loss, best_round_count = initial_scores, np.inf, 0
    rounds: list[tuple[Ints, Floats, Floats]] = []
    # The leaves of every fold and output are numbered consecutively, for one `bincount`.
    total_leaf_count = (fold_count * output_count) << builder.depth
    leaf_offsets = np.arange(0, total_leaf_count, 2**builder.depth).reshape(fold_count, -1, 1)
    while len(builder.variables) and output_count <= TUNING.max_tree_outputs:
        loss, mean = family.compute_loss(scores, folds.test)
        if loss < best_loss:
            best_scores, best_loss, best_round_count = scores.copy(), loss, len(rounds)
        early_stopping_round = best_round_count + TUNING.early_stopping_rounds
        if len(rounds) in (early_stopping_round, TUNING.max_boosting_rounds):
            break
        negative_gradient = train.weights * (train.targets - mean)
        hessian = train.weights * family.compute_variance(mean)
        coordinates, thresholds, leaf_index = builder.grow_trees(
            negative_gradient, hessian.mean(axis=1)
        )
        flat_leaf_index = leaf_offsets + leaf_index[:, None]
        gradient_sums, hessian_sums = (
            np.bincount(flat_leaf_index.ravel(), values.ravel(), total_leaf_count)
            for values in (negative_gradient, hessian)
        )
        newton_steps = gradient_sums / (hessian_sums + TUNING.leaf_penalty)
        leaves = TUNING.learning_rate * newton_steps.clip(-_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)
        scores += leaves.astype(np.float32).take(flat_leaf_index)
        averaged_leaves = leaves.reshape(fold_count, output_count, -1) / fold_count
        rounds.append((coordinates, thresholds, averaged_leaves))
    if not best_round_count:
        return ObliviousTrees.create_empty(output_count), best_scores
    coordinates, thresholds, leaves = map(
        np.concatenate, zip(*rounds[:best_round_count], strict=True)
    )
    leaves_by_output = np.ascontiguousarray(leaves.swapaxes(0, 1))
    return ObliviousTrees(coordinates, thresholds, leaves_by_output), best_scores
