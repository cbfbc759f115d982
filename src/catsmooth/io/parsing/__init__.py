"""Parsing numbers, ranges and weights from labels."""
