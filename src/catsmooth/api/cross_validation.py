"""Cross-validated log-likelihoods of a model and of three baseline estimators."""

import numpy as np

from catsmooth.arrays import Floats, log
from catsmooth.compute.workers import Workers
from catsmooth.data.distinct import deduplicate_rows
from catsmooth.data.observation_groups import ObservationGroups
from catsmooth.data.observations import Observations
from catsmooth.density.kernel.base import build_space
from catsmooth.density.model import Model
from catsmooth.density.poststratified.model import PoststratifiedModel
from catsmooth.errors import DataError, Option, OptionError

FOLD_COUNT = 5
PSEUDOCOUNT = 0.5


def cross_validate_model(model: Model, workers: Workers) -> dict[str, float]:
    """Return the mean held-out log-likelihood of `model` and of each baseline, by name.

    The baselines are the relative frequencies, the frequencies with a pseudocount in every cell,
    and the independence model. Every estimator is refitted from scratch in each fold.
    """
    _check_can_cross_validate(model)
    observations = model.observations
    groups = ObservationGroups.from_observations(observations)
    # Rows that differ only in their numeric values belong to the same cell.
    cell_index = deduplicate_rows(observations.codes, observations.schema.level_counts)[1]
    log_cell_count = build_space(observations.schema).log_support_size
    scores: dict[str, float] = {}
    for train_counts, test_counts in groups.iterate_folds(FOLD_COUNT, np.random.default_rng(0)):
        train_weights = groups.sum_weights_by_row(train_counts)
        test_weights = groups.sum_weights_by_row(test_counts)
        test_indices = np.flatnonzero(test_weights)
        test_codes = observations.codes[test_indices].astype(np.int16)

        fold_model = model.refit(observations.merge_rows(train_counts), workers)
        cell_counts = np.bincount(cell_index, train_weights)[cell_index[test_indices]]
        # log(n + PSEUDOCOUNT * cell count), in logarithms because the cell count can overflow.
        log_total = np.logaddexp(np.log(train_weights.sum()), np.log(PSEUDOCOUNT) + log_cell_count)
        log_probabilities = {
            "this estimate": fold_model.density.compute_log_probability(test_codes, workers).log,
            "raw frequencies": log(cell_counts / train_weights.sum()),
            f"pseudocounts of {PSEUDOCOUNT}": np.log(cell_counts + PSEUDOCOUNT) - log_total,
            "independent columns": _score_independence(observations, train_weights)[test_indices],
        }
        for name, values in log_probabilities.items():
            fold_score = float(test_weights[test_indices] @ values) / observations.sample_size
            scores[name] = scores.get(name, 0.0) + fold_score
    return scores


def _check_can_cross_validate(model: Model) -> None:
    """Raise an error if held-out log-likelihoods are not defined for `model`."""
    if model.original_observations.is_missing_at_random:
        raise OptionError(
            "Held-out scores compare complete rows, and these rows have missing values. For that "
            "comparison, fit with ",
            Option("missing", "drop", "--drop-missing"),
            ".",
        )
    if isinstance(model, PoststratifiedModel):
        raise OptionError(
            "Held-out rows come from the sample, and this estimate describes the census's "
            "population. Use the estimate from which it was poststratified."
        )
    if model.observations.sample_size < FOLD_COUNT:
        raise DataError(f"Held-out scores need at least {FOLD_COUNT} observations.")


def _score_independence(observations: Observations, weighted_counts: Floats) -> Floats:
    """Return each distinct row's log probability under the product of the smoothed margins."""
    log_probabilities = np.zeros(len(weighted_counts))
    for codes, level_count in zip(
        observations.codes.T, observations.schema.level_counts, strict=True
    ):
        margin = np.bincount(codes, weighted_counts, level_count) + PSEUDOCOUNT
        log_probabilities += np.log(margin / margin.sum())[codes]
    return log_probabilities
