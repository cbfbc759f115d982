"""Outlier scores for rows, and diagnostics for their individual values."""
