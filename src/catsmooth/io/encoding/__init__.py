"""Encoding training data and queries as integer codes."""
