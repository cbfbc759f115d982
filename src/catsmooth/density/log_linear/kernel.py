"""Kernel smoothing of a table toward its log-linear model, for a fixed bandwidth.

The kernel is `k(x | y) = s(x) W(x, y) / Z(y)`, where `W` is the Aitchison-Aitken kernel. The
Sinkhorn scaling `s` makes the log-linear model's distribution stationary under `k`. So smoothing
shrinks only the data's departure from that model.
"""

from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, log, split_range, sum_by_index
from catsmooth.compute.kronecker import KroneckerOperator, Normalizer
from catsmooth.compute.leave_one_out import LeaveOneOut
from catsmooth.compute.space import Space
from catsmooth.data.observations import Observations
from catsmooth.density.log_linear.poisson import LogLinearFit

_SINKHORN_ITERATIONS = 6
_BATCH_CELLS = 2**17


class KernelEstimates(NamedTuple):
    """Kernel estimates at a batch of bandwidths, which index the first axis of each array.

    Attributes:
        tables: Every cell's probability.
        neighbor_sums: At each distinct row, the kernel sum over the other distinct rows.
        self_weights: The kernel's diagonal entry at each distinct row.
    """

    tables: Floats
    neighbor_sums: Floats
    self_weights: Floats

    def compute_criteria(self, rows: Observations) -> Floats:
        """Return the leave-one-out likelihood criterion at each bandwidth."""
        all_rows = slice(0, len(rows.counts))
        return LeaveOneOut.from_observations(rows).evaluate_likelihood(
            all_rows, log(self.neighbor_sums), log(self.self_weights)
        )[0]


def smooth_table(
    space: Space, rows: Observations, log_linear: LogLinearFit, log_w: Floats
) -> KernelEstimates:
    """Return the estimates at `(bandwidth_count, variable_count)` log bandwidths `log_w`."""
    batches = split_range(len(log_w), _BATCH_CELLS // space.cell_count)
    batch_estimates = [_smooth_batch(space, rows, log_linear, log_w[batch]) for batch in batches]
    return KernelEstimates(*map(np.vstack, zip(*batch_estimates, strict=True)))


def _smooth_batch(
    space: Space, rows: Observations, log_linear: LogLinearFit, log_w: Floats
) -> KernelEstimates:
    """Return the estimates at one batch of bandwidths."""
    sweep, target = KroneckerOperator(space, log_w), log_linear.probability[None]
    scaling = np.sqrt(target)
    # Sinkhorn's iteration for `s * (W @ s) = target`. A full step multiplies the error along an
    # eigenvalue `e` by `e`, and a half step by `(1 - e) / 2`, so an iteration leaves at most 1/8.
    for _ in range(_SINKHORN_ITERATIONS):
        scaling = target / np.maximum(sweep.apply_matrix(scaling), 1e-300)
        scaling = np.sqrt(scaling * target / np.maximum(sweep.apply_matrix(scaling), 1e-300))
    cells, totals = space.get_cell_index(rows.codes), Normalizer(sweep, scaling).table
    sources = sum_by_index(cells, rows.weighted_counts, space.cell_count) / totals
    neighbor_sums = scaling * sweep.apply_off_diagonal(sources)
    tables = (neighbor_sums + scaling * sources) / rows.sample_size
    # Without a row, the log-linear model would be lower near it. Only the decrease relative to the
    # row's neighbors matters. A two-way interaction is common to them in proportion to the square
    # of the kernel's correlation, which is `(1 - w) / (1 + (levels - 1) w)` for each variable.
    w, levels = np.exp(log_w), space.effective_level_counts
    common_fraction = ((1 - w) / (1 + (levels - 1) * w)).mean(axis=1, keepdims=True) ** 2
    ratio = (log_linear.left_out_ratio * rows.sample_size / max(rows.sample_size - 1, 1)) ** (
        1 - common_fraction
    )
    return KernelEstimates(
        tables, neighbor_sums[:, cells] * ratio, (scaling / totals)[:, cells] * ratio
    )
