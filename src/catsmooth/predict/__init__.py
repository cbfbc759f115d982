"""Classification, regression, imputation and outlier detection."""
