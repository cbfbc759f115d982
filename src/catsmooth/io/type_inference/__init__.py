"""Inferring each column's type and role."""
