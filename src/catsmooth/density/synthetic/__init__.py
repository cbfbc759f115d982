"""Sampling of the numeric values of synthetic rows within their bins, by CART synthesis."""
