"""The scikit-learn estimators.

- `CategoricalKDE`: density estimation.
- `KernelClassifier`: classification.
- `KernelImputer`: imputation.
- `KernelRegressor`: regression with prediction intervals.
- `OutlierDetector`: outlier detection.
"""

lazy from catsmooth.sklearn.classifier import KernelClassifier
lazy from catsmooth.sklearn.density import CategoricalKDE
lazy from catsmooth.sklearn.imputer import KernelImputer
lazy from catsmooth.sklearn.outliers import OutlierDetector
lazy from catsmooth.sklearn.regressor import KernelRegressor

__all__ = [
    "CategoricalKDE",
    "KernelClassifier",
    "KernelImputer",
    "KernelRegressor",
    "OutlierDetector",
]
