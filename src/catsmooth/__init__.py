"""Small-area and subgroup estimation, and kernel smoothing of categorical data."""

from catsmooth.errors import (
    CatsmoothError,
    CatsmoothWarning,
    DataError,
    LimitError,
    ModelFileError,
    OptionError,
)
lazy from catsmooth import theory
lazy from catsmooth.api.aggregates import estimate_rates, smooth_estimates
lazy from catsmooth.api.estimate import Estimate
lazy from catsmooth.api.explanation import Explanation
lazy from catsmooth.api.fitting import fit, fit_table
lazy from catsmooth.api.hypothesis import independence_test, two_sample_test
lazy from catsmooth.api.results import Statistic, Table
lazy from catsmooth.density.kernel.aitchison_aitken.conversion import from_lambda, to_lambda
lazy from catsmooth.density.kernel.aitchison_aitken.kernel import AitchisonAitken
lazy from catsmooth.density.kernel.matrix.kernel import MatrixKernel
lazy from catsmooth.estimation.hypothesis.results import HypothesisTest
lazy from catsmooth.estimation.model_summary import ModelSummary
lazy from catsmooth.estimation.surprises import Surprises
lazy from catsmooth.io.readers.datafile import DataFile
lazy from catsmooth.loading import load
lazy from catsmooth.report.tab_book import TabBook
lazy from catsmooth.sklearn import (
    CategoricalKDE,
    KernelClassifier,
    KernelImputer,
    KernelRegressor,
    OutlierDetector,
)

__all__ = [
    "AitchisonAitken",
    "CategoricalKDE",
    "CatsmoothError",
    "CatsmoothWarning",
    "DataError",
    "DataFile",
    "Estimate",
    "Explanation",
    "HypothesisTest",
    "KernelClassifier",
    "KernelImputer",
    "KernelRegressor",
    "LimitError",
    "MatrixKernel",
    "ModelFileError",
    "ModelSummary",
    "OptionError",
    "OutlierDetector",
    "Statistic",
    "Surprises",
    "TabBook",
    "Table",
    "estimate_rates",
    "fit",
    "fit_table",
    "from_lambda",
    "independence_test",
    "load",
    "smooth_estimates",
    "theory",
    "to_lambda",
    "two_sample_test",
]
