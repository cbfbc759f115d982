"""Bandwidth selection for the categorical kernels: cross-validation and the plug-in rule."""
