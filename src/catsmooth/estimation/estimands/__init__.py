"""Proportions, means, contrasts, quantiles, totals and rates by subgroup."""
