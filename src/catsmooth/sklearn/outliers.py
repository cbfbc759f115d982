"""Outlier detection as a scikit-learn estimator."""

from typing import Literal, Self, override

import numpy as np
from sklearn.base import OutlierMixin

from catsmooth.api.estimate import Estimate
from catsmooth.api.explanation import Explanation
from catsmooth.api.fitting import fit_observations
from catsmooth.arrays import Floats, Ints
from catsmooth.compute.workers import Workers
from catsmooth.errors import Option, OptionError, is_real_number
from catsmooth.io.encoding.options import LevelsOption, NamesOption
from catsmooth.io.encoding.queries import encode_query, open_query
from catsmooth.io.input_types import TableInput
from catsmooth.io.parsing.number_labels import BinsOption, NumericOption
from catsmooth.predict.outlier_detection.scoring import DEFAULT_CONTAMINATION, OutlierScorer
from catsmooth.seeds import Seed
from catsmooth.sklearn.base import CategoricalEstimator


class OutlierDetector(OutlierMixin, CategoricalEstimator):
    """A detector of rows that have an improbable combination of values, or rare values.

    One fit scores both the training rows, each with itself held out, and new rows. The other
    options are those of `fit`.

    Args:
        contamination: The proportion of the training rows to flag, up to 0.5. `"auto"` is 0.05.
            Rows with equal scores are flagged together or not at all, so fewer may be flagged.

    Attributes:
        training_scores_: The held-out score of each training row. Lower is more unusual.
        training_pvalues_: For each training row, the proportion that are at least as unusual.
        offset_: The score below which a row is flagged.
        estimate_: The fitted `Estimate`.

    >>> X = [["cat", "miaow"], ["dog", "woof"]] * 20 + [["dog", "miaow"]]
    >>> np.flatnonzero(OutlierDetector().fit_predict(X) == -1).tolist()
    [40]
    """

    estimate_: Estimate
    detector_: OutlierScorer
    training_scores_: Floats
    offset_: float

    def __init__(
        self,
        *,
        contamination: float | Literal["auto"] = "auto",
        levels: LevelsOption = None,
        ordered: NamesOption = None,
        numeric: NumericOption = None,
        bins: BinsOption = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.contamination = contamination
        self.levels = levels
        self.ordered = ordered
        self.numeric = numeric
        self.bins = bins
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: TableInput, y: object = None) -> Self:
        """Fit on strings, numbers and missing values, score those rows, and return `self`."""
        contamination = (
            DEFAULT_CONTAMINATION if self.contamination == "auto" else self.contamination
        )
        if not is_real_number(contamination) or not 0 < float(contamination) <= 0.5:
            raise OptionError(
                Option("contamination", self.contamination),
                " is not a valid proportion. Give 'auto', or a number above 0 and up to 0.5.",
            )
        training = self._encode_training(self._validate_rows(X, reset=True))
        workers = Workers(self.n_jobs)
        observations = training.to_observations(keep_numbers=True)
        self.estimate_ = fit_observations(
            observations, "auto", "auto", None, self.random_state, workers
        )
        with workers.manage_job():
            self.detector_ = detector = OutlierScorer(self.estimate_.conditionals, workers)
            codes = training.codes.astype(self.estimate_.model.density.space.code_dtype)
            self.training_scores_ = detector.score_rows(
                codes, training.numbers, workers, is_training_data=True
            )
        self.training_pvalues_ = detector.compute_pvalues(
            self.training_scores_, is_training_data=True
        )
        self.offset_ = detector.compute_threshold(float(contamination))
        return self

    @override
    def fit_predict(self, X: TableInput, y: object = None) -> Ints:
        """Fit, and return -1 for the rows with the lowest held-out scores and 1 for the others."""
        return np.where(self.fit(X).training_scores_ < self.offset_, -1, 1)

    def score_samples(self, X: TableInput) -> Floats:
        """Return the score of each new row, on the scale of `training_scores_`."""
        rows, schema = self._prepare_query(X), self.detector_.model.observations.schema
        source = open_query(schema, rows)
        query = encode_query(schema, source, unseen="rare")
        workers = self.estimate_.get_workers()
        with workers.manage_job():
            return self.detector_.score_rows(*query, workers, is_training_data=False, source=source)

    def pvalues(self, X: TableInput) -> Floats:
        """Return the conformal p-value of each new row.

        About 1% of inliers, or fewer, get a p-value of 0.01 or less.
        """
        scores = self.score_samples(X)
        return self.detector_.compute_pvalues(scores, is_training_data=False)

    def decision_function(self, X: TableInput) -> Floats:
        """Return the scores minus `offset_`, which are negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: TableInput) -> Ints:
        """Return -1 for each new row that is an outlier, and 1 for the others."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: TableInput, top: int = 3) -> Explanation:
        """Return the `top` values that make each row improbable, as `Estimate.explain` does."""
        rows = self._prepare_query(X)
        return self.estimate_.explain(rows, top)
