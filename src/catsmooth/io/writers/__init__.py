"""Atomic writers for CSV, TSV, Parquet and xlsx."""
