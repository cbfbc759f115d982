"""Values that are missing at random: fitting by stochastic EM, and imputation from a fitted model.

In this package a negative code is a missing value, and a *completion* of a row is an assignment of
levels to all its missing values. In array shapes, `S` is the total number of levels, with the
variables concatenated.
"""
