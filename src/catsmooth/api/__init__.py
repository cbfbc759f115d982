"""The public Python API: fitting functions, the `Estimate` class and its results."""
