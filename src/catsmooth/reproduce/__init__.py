"""Numerical checks of the theorems and errata of the two source papers, as one HTML page."""

from catsmooth.reproduce.checks import Check
from catsmooth.reproduce.page import Reproduction, reproduce

__all__ = ["Check", "Reproduction", "reproduce"]
