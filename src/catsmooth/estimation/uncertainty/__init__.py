"""The delta method, and credible and confidence intervals."""
