"""Direct (design-based) estimators and their variances."""
