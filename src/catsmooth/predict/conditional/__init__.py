"""Models of one column given the others, used for imputation, outliers and explanations."""
