"""Poststratification of any joint model to known population totals."""
