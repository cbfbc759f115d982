"""Dependency networks, which predict each variable from all the others in one forward pass.

An autoregressive network gives a full conditional only by scoring the row once for each level. So
additional networks are fitted in which every block depends on all the other blocks. They estimate
the same conditionals of the data, but need not agree with the autoregressive ensemble. They are
cross-fitted: each omits one fold, so a training row can be scored by a network not fitted to it.
"""

import numpy as np

from catsmooth.arrays import Floats, Ints, get_spans, get_start_offsets, split_range
from catsmooth.compute.factors import JointFactor
from catsmooth.compute.workers import Workers
from catsmooth.density.autoregressive.features import FeatureMap
from catsmooth.density.autoregressive.fitting import NetworkPlan, choose_architecture, fit_networks
from catsmooth.density.autoregressive.high_cardinality import HighCardinalityModel
from catsmooth.density.autoregressive.layout import ParameterLayout
from catsmooth.density.autoregressive.rows import TrainingRows
from catsmooth.density.autoregressive.screening import select_parents, select_table_features
from catsmooth.density.autoregressive.settings import COMPUTE_BUDGET

_MAX_PARENT_CANDIDATES = 64


class DependencyNetworkEnsemble:
    """Cross-fitted dependency networks, one for each fold of the observations.

    Attributes:
        group_folds: For each observation group, the network that scores it when it is held out.
    """

    def __init__(self, rows: TrainingRows, seed: int, workers: Workers) -> None:
        self.level_count = sum(rows.space.sizes)
        min_rows, min_rows_per_level = COMPUTE_BUDGET.large_sample_rows
        if len(rows.codes) >= max(min_rows, min_rows_per_level * self.level_count):
            fold_count, step_fraction = COMPUTE_BUDGET.large_sample_dependency_networks
        else:
            fold_count, step_fraction = COMPUTE_BUDGET.dependency_networks
        groups, rng = rows.observation_groups, np.random.default_rng(seed)
        held_out_counts = groups.assign_folds(int(min(fold_count, rows.observation_count)), rng)
        # Among the folds that contain a group, use the one with the fewest of its observations.
        self.group_folds = np.where(held_out_counts > 0, held_out_counts, np.inf).argmin(axis=0)
        self.members = [
            _DependencyNetwork(
                rows.with_counts(groups.count - counts), step_fraction, seed + fold, workers
            )
            for fold, counts in enumerate(held_out_counts)
        ]

    def predict_conditionals(self, codes: Ints, held_out_groups: Ints, workers: Workers) -> Floats:
        """Return each variable's full conditional in each row, concatenated as `(q, levels)`.

        Args:
            held_out_groups: For each row, the observation group to hold out, or -1 to average
                over all the networks.
        """
        batches = split_range(len(codes), max(64, 2**18 // (self.level_count + 200)))
        tasks = [(codes[batch], held_out_groups[batch]) for batch in batches]
        parameter_count = len(self.members[0].fitted.parameter_vector)
        cost = len(codes) * (8.0 * parameter_count + 2e3 * self.level_count)
        results = workers.map(DependencyNetworkEnsemble._predict_batch, self, tasks, cost)
        return np.concatenate([np.empty((0, self.level_count)), *results])

    def _predict_batch(self, task: tuple[Ints, Ints]) -> Floats:
        """Return the result of `predict_conditionals` for one batch of its arguments."""
        codes, held_out_groups = task
        is_new_row = held_out_groups < 0
        sums = np.zeros((len(codes), self.level_count))
        for fold, member in enumerate(self.members):
            rows = np.flatnonzero(is_new_row | (self.group_folds[held_out_groups] == fold))
            if len(rows):
                sums[rows] += member.predict_probabilities(codes[rows]).T
        return sums / np.where(is_new_row, len(self.members), 1)[:, None]


class _DependencyNetwork:
    """One two-sided network, and a count model for each high-cardinality variable."""

    def __init__(
        self, rows: TrainingRows, step_fraction: float, seed: int, workers: Workers
    ) -> None:
        self.features = features = FeatureMap.from_rows(rows, separate_high_cardinality=True)
        block_steps = np.random.default_rng(seed).permutation(features.block_count)
        architecture = choose_architecture(rows, features)
        layout = ParameterLayout(features, block_steps, architecture, is_two_sided=True)
        best_parents = select_parents(rows, features, [layout], workers)
        [table_features] = select_table_features(rows, features, [layout], best_parents)
        plans = [NetworkPlan(layout, table_features)]
        [self.fitted], _ = fit_networks(
            rows, features, plans, None, seed, workers, step_fraction=step_fraction
        )
        # In canonical order the variables with the most levels come last. They are the most
        # informative about a high-cardinality variable.
        candidates = range(len(rows.space.sizes))[-_MAX_PARENT_CANDIDATES:]
        self.count_models = [
            HighCardinalityModel.fit(rows, child, [v for v in candidates if v != child])
            for child in features.high_cardinality_variables
        ]
        self.level_spans = get_spans(rows.space.sizes)
        self.level_offsets = get_start_offsets(rows.space.sizes)

    def predict_probabilities(self, codes: Ints) -> Floats:
        """Return each variable's full conditional in each row, concatenated as `(levels, q)`."""
        probabilities = np.empty((self.level_spans[-1].stop, len(codes)))
        output = self.fitted.evaluate_float32(self.features.compute_states(codes))
        for factor, logits in zip(self.features.factors, output.logits, strict=True):
            odds = np.exp(logits).astype(np.float64)
            if isinstance(factor, JointFactor):
                self._fill_linked_conditionals(factor, odds[0], codes, probabilities)
            else:
                level_indices = self.level_offsets[factor.variables] + np.arange(factor.state_count)
                probabilities[level_indices] = odds / odds.sum(axis=1, keepdims=True)
        for model in self.count_models:
            probabilities[self.level_spans[model.variable]] = model.compute_distribution(codes)
        return probabilities

    def _fill_linked_conditionals(
        self, factor: JointFactor, state_odds: Floats, codes: Ints, probabilities: Floats
    ) -> None:
        """Write the conditional of each variable of a linked block into `probabilities`.

        The conditional is normalized over the states that match the block's other variables.
        """
        for position, variable in enumerate(factor.variables[0]):
            masked_codes = codes.copy()
            masked_codes[:, variable] = -1
            compatible_odds = state_odds * factor.get_compatible_mask(masked_codes)[0]
            levels = np.arange(self.features.space.sizes[variable])[:, None]
            level_odds = (levels == factor.combinations[:, position]) @ compatible_odds
            totals = np.maximum(level_odds.sum(axis=0), 1e-300)
            probabilities[self.level_spans[variable]] = level_odds / totals
