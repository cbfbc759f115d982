"""Density estimation as a scikit-learn estimator."""

from typing import Literal, Self, override

from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from catsmooth.api.fitting import fit_observations
from catsmooth.api.model_selection import KernelOption
from catsmooth.arrays import Floats
from catsmooth.compute.workers import Workers
from catsmooth.density.kernel.gaussian.choice import needs_numeric_values
from catsmooth.density.kernel.selection.criteria import CriterionName
from catsmooth.density.kernel.selection.options import BandwidthOption
from catsmooth.io.encoding.options import ImpossibleOption, LevelsOption, NamesOption
from catsmooth.io.input_types import TableInput
from catsmooth.io.parsing.number_labels import BinsOption, NumericOption
from catsmooth.seeds import Seed
from catsmooth.sklearn.base import CategoricalEstimator, validate_sample_weight


class CategoricalKDE(DensityMixin, CategoricalEstimator):
    """Density estimation for categorical and numeric columns. The options are those of `fit`.

    Args:
        unseen: How to score a level that did not occur in training: `"rare"`, which
            cross-validation needs, or `"error"`.

    Attributes:
        estimate_: The fitted `Estimate`, for tables, summaries and plots.
        bandwidth_: The bandwidth of each column, as `{column: w}`.

    >>> rows = [["tea", "milk"], ["tea", "milk"], ["coffee", "black"]]
    >>> model = CategoricalKDE(bandwidth=0.2).fit(rows)
    >>> model.score_samples([["tea", "milk"], ["tea", "black"]]).round(2).tolist()
    [-0.75, -1.97]
    """

    def __init__(
        self,
        *,
        kernel: KernelOption = "auto",
        bandwidth: BandwidthOption = "auto",
        criterion: CriterionName | None = None,
        levels: LevelsOption = None,
        ordered: NamesOption = None,
        numeric: NumericOption = None,
        bins: BinsOption = None,
        impossible: ImpossibleOption = None,
        unseen: Literal["error", "rare"] = "rare",
        random_state: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.criterion = criterion
        self.levels = levels
        self.ordered = ordered
        self.numeric = numeric
        self.bins = bins
        self.impossible = impossible
        self.unseen = unseen
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: TableInput, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit on `X`, which may hold strings, numbers and missing values, and return `self`.

        Only the ratios of `sample_weight` matter.
        """
        X = self._validate_rows(X, reset=True)
        kernel_options = self.kernel, self.bandwidth, self.criterion
        training = self._encode_training(X, sample_weight, impossible=self.impossible)
        observations = training.to_observations(keep_numbers=needs_numeric_values(*kernel_options))
        self.estimate_ = fit_observations(
            observations, *kernel_options, self.random_state, Workers(self.n_jobs)
        )
        self.bandwidth_ = self.estimate_.bandwidth
        return self

    def score_samples(self, X: TableInput) -> Floats:
        """Return the log probability of each row, which is a log density in numeric columns."""
        rows = self._prepare_query(X)
        return self.estimate_.logpmf(rows, unseen=self.unseen)

    @override
    def score(
        self, X: TableInput, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the total log-likelihood, as scikit-learn's `KernelDensity` does."""
        log_likelihoods = self.score_samples(X)
        if (weights := validate_sample_weight(sample_weight, len(log_likelihoods))) is None:
            return float(log_likelihoods.sum())
        return float(log_likelihoods[weights > 0] @ weights[weights > 0])

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> TableInput:
        """Return `n_samples` random rows, in the kind of container that was fitted."""
        check_is_fitted(self)
        return self.estimate_.sample(n_samples, random_state=random_state)
