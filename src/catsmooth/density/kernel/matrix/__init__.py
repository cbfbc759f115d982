"""Kernels given as an explicit matrix."""
