"""Prediction intervals from conformal quantiles of held-out errors, scaled separately per row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.special import stdtrit

from catsmooth.arrays import Floats
from catsmooth.data.schema import Schema
from catsmooth.io.encoding.queries import Query
from catsmooth.io.model_files.archive import StateDict, check_invariant, get_validated_array
from catsmooth.predict.ensemble.additive_design import AdditiveDesign
from catsmooth.predict.ensemble.embedding import Embedding
from catsmooth.predict.families import Outcomes, PoissonFamily
from catsmooth.predict.ridge_glm import RidgeGlm
from catsmooth.predict.tuning import TUNING
from catsmooth.predict.weighted_statistics import (
    compute_root_mean_square,
    compute_weighted_quantiles,
)

# A row's error scale is within a factor of e^3 of the average.
_LOG_SCALE_BOUNDS = (-3.0, 3.0)


@dataclass(frozen=True, eq=False)
class ConformalIntervals:
    """The distribution of the held-out errors, and a model of their relative scale at each row.

    Attributes:
        errors: The errors divided by their relative scales, ascending, in the target's units.
        weights: The effective number of observations with each error.
        design, coefficients: The additive model of the log scale. Without it, every scale is 1.
    """

    errors: Floats
    weights: Floats
    design: AdditiveDesign | None = None
    coefficients: Floats | None = None

    @classmethod
    def from_errors(cls, errors: Floats, weights: Floats) -> ConformalIntervals:
        """Return intervals that have the same width at every row."""
        order = np.argsort(errors, kind="stable")
        return cls(errors[order], weights[order])

    @classmethod
    def fit_heteroscedastic(
        cls, errors: Floats, weights: Floats, rows: Query, design: AdditiveDesign
    ) -> tuple[ConformalIntervals, Floats]:
        """Fit the scale by a cross-validated log-linear regression of the absolute errors.

        Returns:
            The intervals, and the held-out relative scale at each of `rows`.
        """
        mean_absolute_error = np.average(np.abs(errors), weights=weights)
        if not mean_absolute_error:
            return cls.from_errors(errors, weights), np.ones(len(errors))
        # The errors are already in a pseudorandom order, so folds are assigned round-robin.
        error_indices = np.arange(len(errors))
        fold_index = error_indices % TUNING.fold_count
        test_mask = (fold_index == np.arange(TUNING.fold_count)[:, None])[:, None]
        relative_errors = (np.abs(errors) / mean_absolute_error).astype(np.float32)
        targets = np.broadcast_to(relative_errors, test_mask.shape)
        train = Outcomes(targets, weights.astype(np.float32) * ~test_mask)
        test = Outcomes(targets, weights.astype(np.float32) * test_mask)

        blocks = design.build_blocks(rows, design.embedding.embed_rows(rows))
        hamming_count = design.embedding.hamming_count
        glm = RidgeGlm(blocks, hamming_count, PoissonFamily(), np.ones((1, 1)), weights)
        fit = glm.fit_cross_validated(train, test)
        scales = np.exp(fit.scores[fold_index, 0, error_indices].clip(*_LOG_SCALE_BOUNDS))
        scaled = cls.from_errors(errors / scales, weights)
        return cls(scaled.errors, scaled.weights, design, fit.coefficients.mean(axis=0)), scales

    @cached_property
    def mean_absolute_error(self) -> float:
        """The mean absolute error at a row whose relative scale is 1."""
        return float(np.average(np.abs(self.errors), weights=self.weights))

    def predict_scales(self, query: Query) -> Floats:
        """Return the relative error scale at each row of `query`."""
        if self.design is None or self.coefficients is None:
            return np.ones(len(query.codes))
        points = self.design.embedding.embed_rows(query)
        log_scales = self.design.predict_scores(self.coefficients, query, points)[0]
        return np.exp(log_scales.clip(*_LOG_SCALE_BOUNDS))

    def compute_quantiles(self, confidence: float) -> tuple[Floats, Floats]:
        """Return the `(lower, upper)` quantiles of the scaled errors, and those of Student's t.

        Among `n` errors, each bound has the conformal rank `(n + 1) (1 + confidence) / 2`, counted
        from the opposite end. If that exceeds `n`, the t interval is used where it is wider.
        """
        sample_size, level = self.weights.sum(), (1 + confidence) / 2
        t_quantiles = stdtrit(max(sample_size - 1, 1), level) * np.array([-1.0, 1.0])
        rank = (sample_size + 1) * level
        # The small reduction keeps rounding error from selecting the next rank.
        probability = min(float(rank / sample_size), 1.0) * (1 - 1e-12)
        lower = compute_weighted_quantiles(
            self.errors[::-1], self.weights[::-1], probability, is_sorted=True
        )
        upper = compute_weighted_quantiles(self.errors, self.weights, probability, is_sorted=True)
        if rank > sample_size:
            t_lower, t_upper = t_quantiles * compute_root_mean_square(self.errors, self.weights)
            lower, upper = np.minimum(lower, t_lower), np.maximum(upper, t_upper)
        return np.array([lower, upper]), t_quantiles

    def to_dict(self) -> StateDict:
        """Return the `intervals` field of a model file."""
        scale_model = None
        if self.design is not None:
            scale_model = self.design.to_dict() | {"coefficients": self.coefficients}
        return {"errors": self.errors, "mass": self.weights, "sizes": scale_model}

    @classmethod
    def from_dict(cls, record: StateDict, schema: Schema) -> ConformalIntervals:
        """Return the validated intervals that `to_dict` saved."""
        errors = get_validated_array(record, "errors", len(record["errors"]))
        weights = get_validated_array(record, "mass", len(errors), minimum=0)
        check_invariant(weights.sum() > 0 and (np.diff(errors) >= 0).all(), "errors")
        if (scale_model := record["sizes"]) is None:
            return cls(errors, weights)
        embedding = Embedding.from_dict(scale_model["embedding"], schema)
        design = AdditiveDesign.from_dict(scale_model, embedding)
        coefficients = get_validated_array(scale_model, "coefficients", 1, design.column_count)
        return cls(errors, weights, design, coefficients)
