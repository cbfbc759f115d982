"""Imputation as a scikit-learn transformer."""

from typing import Self

from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from catsmooth.api.fitting import fit_observations
from catsmooth.api.imputation import impute_rows
from catsmooth.compute.workers import Workers
from catsmooth.io.encoding.options import ImpossibleOption, LevelsOption, NamesOption
from catsmooth.io.input_types import TableInput
from catsmooth.io.parsing.number_labels import BinsOption, NumericOption
from catsmooth.seeds import Seed
from catsmooth.sklearn.base import CategoricalEstimator


class KernelImputer(OneToOneFeatureMixin, TransformerMixin, CategoricalEstimator):
    """An imputer of each missing value's most probable level, or its mean, given its row.

    Training uses the incomplete rows too. The options are those of `fit`. A frame is returned as
    the same kind of frame, with its index and dtypes. A level that did not occur in training is
    left unchanged.

    Attributes:
        estimate_: The fitted `Estimate`. Its `impute(rows, draws=20)` gives multiple imputations.

    >>> X = [["cat", "miaow"], ["dog", "woof"]] * 20 + [["dog", None]]
    >>> KernelImputer().fit_transform(X)[-1].tolist()
    ['dog', 'woof']
    """

    def __init__(
        self,
        *,
        levels: LevelsOption = None,
        ordered: NamesOption = None,
        numeric: NumericOption = None,
        bins: BinsOption = None,
        impossible: ImpossibleOption = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.levels = levels
        self.ordered = ordered
        self.numeric = numeric
        self.bins = bins
        self.impossible = impossible
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: TableInput, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit on `X`, which may hold strings, numbers and missing values, and return `self`.

        Only the ratios of `sample_weight` matter.
        """
        X = self._validate_rows(X, reset=True)
        training = self._encode_training(
            X, sample_weight, impossible=self.impossible, missing="unknown"
        )
        self.estimate_ = fit_observations(
            training.to_observations(keep_numbers=True),
            "auto",
            "auto",
            None,
            self.random_state,
            Workers(self.n_jobs),
        )
        return self

    def transform(self, X: TableInput) -> TableInput:
        """Return a copy of `X` with every missing value imputed."""
        validated = self._validate_rows(X, reset=False)
        # A list is passed on unchanged, because validation converts it to an object array.
        X = X if isinstance(X, list) else validated
        conditionals, workers = self.estimate_.conditionals, self.estimate_.get_workers()
        return impute_rows(conditionals, X, None, "rare", 0, workers, by_position=True)
