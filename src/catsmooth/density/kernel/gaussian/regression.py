"""Local-constant and local-linear regression on mixed features, as in np's `npreg`."""

from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np
from numpy.typing import DTypeLike

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.leave_one_out import CriterionValue
from catsmooth.compute.mixed_kernel import KernelBlock
from catsmooth.compute.terms import QueryStates, WeightTerms
from catsmooth.compute.workers import Workers
from catsmooth.density.kernel.gaussian.criteria import MixedCriterion, TrainingBlock
from catsmooth.density.kernel.gaussian.sample import MixedSample
from catsmooth.density.kernel.gaussian.search import (
    TUNING,
    BandwidthLimits,
    MixedSearchSettings,
    floor_bandwidths,
    select_mixed_bandwidth,
)
from catsmooth.errors import LimitError

# The ridge added to each local variance, as a fraction of the second moment. That is the size of
# the rounding error in a zero variance, so a slope that the neighbors do not identify shrinks to
# zero.
_RIDGE = 1e-12
MAX_PRODUCTS = 10**8


class _LocalFits:
    """Each query's weighted least-squares fit, `mean_y + slopes . (x - mean_x)`.

    With no regressors `x`, it is the weighted mean (the Nadaraya-Watson estimate).
    """

    def __init__(self, block: KernelBlock, products: Floats, queries: Floats) -> None:
        coefficient_count = queries.shape[1] + 1
        sums = block.compute_weighted_sums(products).astype(np.float64)
        sums = sums.reshape(-1, coefficient_count, coefficient_count + 1)
        self.totals = sums[:, 0, 0]
        moments = sums / self.totals[:, None, None]
        self.mean_x = moments[:, 0, 1:-1]
        self.mean_y = moments[:, 0, -1]
        covariances = moments[:, 1:, 1:] - self.mean_x[:, :, None] * moments[:, :1, 1:]
        diagonal = np.arange(coefficient_count - 1)
        covariances[:, diagonal, diagonal] += _RIDGE * (1 + moments[:, diagonal + 1, diagonal + 1])
        # A missing value is replaced by its local mean.
        offsets = np.nan_to_num(queries - self.mean_x)
        right_hand_sides = np.stack([covariances[..., -1], offsets], axis=2)
        solutions = np.linalg.solve(covariances[..., :-1], right_hand_sides)
        self.slopes, self.leverage = solutions.transpose(2, 0, 1)
        self.fitted = self.mean_y + np.vecdot(self.slopes, offsets)

    def compute_influence(self) -> Floats:
        """Return `total * d fitted / d weight_j`, as coefficients of source `j`'s products.

        It equals `1 + leverage . (x_j - mean_x)` times the residual of `j` from the query's fit.
        """
        kernel = np.column_stack([1 - np.vecdot(self.leverage, self.mean_x), self.leverage])
        intercept = self.mean_y - np.vecdot(self.slopes, self.mean_x)
        residual = np.column_stack([-intercept, -self.slopes, np.ones(len(intercept))])
        return (kernel[:, :, None] * residual[:, None]).reshape(len(kernel), -1)


class SquaredResiduals(MixedCriterion):
    """The criterion `mean_i (y_i - m_(-i)(X_i))^2`, with `y` centered and scaled to [-1, 1]."""

    def __init__(self, sample: MixedSample, response: Floats, degree: int) -> None:
        super().__init__(sample)
        self.degree = degree
        row_count, numeric_count = sample.numbers.shape
        if degree and row_count * (numeric_count + 1) * (numeric_count + 2) > MAX_PRODUCTS:
            raise LimitError(
                f"A local-linear fit keeps each row's products of pairs of numeric columns, "
                f"and {numeric_count:,} columns of {row_count:,} rows exceed the limit of "
                f"{MAX_PRODUCTS:,}. Use fewer columns, or a local-constant fit."
            )
        self.response_mean = float(sample.weighted_counts / sample.sample_size @ response)
        self.response_scale = float(np.abs(response - self.response_mean).max()) or 1.0
        self.response = (response - self.response_mean) / self.response_scale

    def build_regressors(self, centered_numbers: Floats) -> Floats:
        """Return the scaled numeric features, or no columns for a local-constant fit."""
        return (
            centered_numbers / self.sample.robust_scales if self.degree else centered_numbers[:, :0]
        )

    @cached_property
    def products(self) -> Floats:
        """Every row's products of `(1, x)` with `(1, x, y)`, as `(terms, n)`."""
        x = self.build_regressors(self.sample.sources.numbers)
        columns = np.vstack([np.ones(len(x)), x.T, self.response])
        return (columns[:-1, None] * columns).reshape(-1, len(x))

    def fit_leave_one_out(
        self, rows: slice, log_bandwidth: Floats, dtype: DTypeLike
    ) -> tuple[TrainingBlock, _LocalFits]:
        """Return the kernel weights and the leave-one-out local fits at `rows`."""
        block = TrainingBlock(self.sample, rows, WeightTerms, log_bandwidth, dtype)
        queries = self.build_regressors(self.sample.sources.numbers[rows])
        return block, _LocalFits(block, self._get_products(dtype), queries)

    def _get_products(self, dtype: DTypeLike) -> Floats:
        """Return `products` in `dtype`, except that local variances always need float64."""
        return self.products if self.degree else self.products.astype(dtype)

    @override
    def evaluate_block(
        self, rows: slice, log_bandwidth: Floats, dtype: DTypeLike
    ) -> CriterionValue:
        block, fits = self.fit_leave_one_out(rows, log_bandwidth, dtype)
        weights = self.sample.weighted_counts[rows] / self.sample.sample_size
        errors = fits.fitted - self.response[rows]
        block.reweight(fits.compute_influence(), self._get_products(dtype))
        gradient = block.compute_gradient(
            block.compute_moments(), 2 * weights * errors / fits.totals
        )
        return CriterionValue(np.array([weights @ errors**2]), gradient[None])


@dataclass(eq=False)
class LocalRegression:
    """A kernel-weighted mean (degree 0) or linear fit in the numeric features (degree 1).

    A categorical feature weights a row by `w ** distance`, with no normalization.

    Attributes:
        response: One finite number for each row of the sample.
        bandwidth: `w` for each categorical feature, and `h` for each numeric one.

    >>> from catsmooth.io.encoding.training import encode_training
    >>> x = np.linspace(0, 1, 30)
    >>> rows = encode_training({"x": x})
    >>> sample = MixedSample.from_codes(rows.schema, rows.codes, rows.numbers)
    >>> line = LocalRegression(sample, 3 * x + 1, degree=1, bandwidth=np.array([0.2]))
    >>> line.predict(rows.codes[:1], np.array([[0.25]]), Workers()).round(6)
    array([1.75])
    """

    sample: MixedSample
    response: Floats
    degree: int
    bandwidth: Floats

    def __post_init__(self) -> None:
        self._criterion = SquaredResiduals(self.sample, self.response, self.degree)
        self._log_bandwidth = np.log(floor_bandwidths(self.bandwidth, self.sample))

    @classmethod
    def fit(
        cls,
        sample: MixedSample,
        response: Floats,
        degree: int,
        rule: str,
        workers: Workers,
        settings: MixedSearchSettings = TUNING,
    ) -> LocalRegression:
        """Return the regression whose bandwidths minimize the leave-one-out squared error."""
        criterion = SquaredResiduals(sample, response, degree)
        bandwidth = select_mixed_bandwidth(
            criterion, BandwidthLimits.from_feature_sample(sample), rule, workers, settings
        )
        return cls(sample, response, degree, bandwidth)

    def predict(self, codes: Ints, numbers: Floats, workers: Workers) -> Floats:
        """Return the fit at each query. A negative code or a NaN omits its feature."""
        blocks = self.sample.sources.map_queries(
            LocalRegression._predict_block, self, codes, numbers, workers
        )
        return np.concatenate([np.empty(0), *blocks])

    def predict_leave_one_out(self, workers: Workers) -> Floats:
        """Return the fit at each training row, with one observation of that row left out."""
        blocks = self.sample.sources.split_queries(len(self.response))
        operation_count = self._criterion.operation_count
        fits = workers.map(LocalRegression._predict_training_block, self, blocks, operation_count)
        return np.concatenate(list(fits))

    def _predict_training_block(self, rows: slice) -> Floats:
        _, fits = self._criterion.fit_leave_one_out(rows, self._log_bandwidth, np.float64)
        return self._unstandardize(fits)

    def _predict_block(self, queries: tuple[Ints, Floats]) -> Floats:
        """Return the fit at one block of `(codes, numbers)` queries."""
        sample, criterion = self.sample, self._criterion
        codes = queries[0][:, sample.categorical]
        numbers = queries[1] - sample.medians
        log_w = self._log_bandwidth[None, sample.categorical]
        terms = []
        for factor in sample.sources.factors:
            states = factor.get_states(codes)
            nonmissing_mask = (states >= 0)[:, None]
            terms.append(WeightTerms(QueryStates(factor, states), log_w).terms * nonmissing_mask)
        block = KernelBlock(sample.sources, terms, numbers, self.bandwidth[sample.numeric])
        fits = _LocalFits(block, criterion.products, criterion.build_regressors(numbers))
        return self._unstandardize(fits)

    def _unstandardize(self, fits: _LocalFits) -> Floats:
        return self._criterion.response_mean + self._criterion.response_scale * fits.fitted
