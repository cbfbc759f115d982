"""Conversion of column names and levels to a selection of subgroups and outcomes."""
