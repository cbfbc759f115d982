"""The product kernel truncated at a distance (Grund 1993, 2.6). See `kernel.py` first.

A cell is *in range* of a row if it is within the cutoff. Distances are measured in integer *steps*,
and the cutoff is a *budget* of steps. `docs/methods/truncated-and-matrix-kernels.md` describes the
method.
"""
