"""Plots, HTML reports and Excel workbooks of fitted models and their results."""
