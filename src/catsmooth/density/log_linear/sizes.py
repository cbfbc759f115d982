"""The table sizes for which the default joint model is log-linear, not autoregressive.

The log-linear model's cost follows the number of cells, and the autoregressive model's the number
of rows. The limits are about where the latter becomes both faster and more accurate.
"""

from catsmooth.compute.space import MAX_LINKED_CELLS
from catsmooth.data.observations import Observations
from catsmooth.density.count_models import list_cells
from catsmooth.density.kernel.base import build_space
from catsmooth.density.log_linear.poisson import build_table_kernels
from catsmooth.multilevel.terms import select_terms

MAX_CELLS = 2**19
# A table is small up to this many cells, or up to `_CELLS_PER_OBSERVATION` if that is more.
SMALL_TABLE_CELLS = 20_000
_CELLS_PER_OBSERVATION = 5
# Up to these sizes the log-linear model is used whatever the sample size.
_ALWAYS_LOG_LINEAR_CELLS = 4096
_LOW_DIMENSION, _LOW_DIMENSION_CELLS = 3, 2**16
# From this many variables, high-order interactions matter, so each cell needs an observation.
_HIGH_DIMENSION = 10
# The limit on the operations of one iteration, if the table is sparse.
_MAX_SPARSE_OPERATIONS = 1.5e9


def is_small_table(observations: Observations) -> bool:
    """Return whether the table is enumerable, and no single training row dominates its cell."""
    max_cell_count = max(SMALL_TABLE_CELLS, _CELLS_PER_OBSERVATION * observations.sample_size)
    return observations.schema.cell_count <= min(max_cell_count, MAX_CELLS)


def get_log_linear_reason(observations: Observations) -> str | None:
    """Return the reason to use the log-linear model, or None to use the autoregressive one."""
    cell_count, space = observations.schema.cell_count, build_space(observations.schema)
    if cell_count > MAX_CELLS:
        return None
    dimension = sum(size > 1 for size in observations.schema.level_counts)
    if cell_count <= _ALWAYS_LOG_LINEAR_CELLS:
        return "the table is small"
    if dimension <= _LOW_DIMENSION and cell_count <= _LOW_DIMENSION_CELLS:
        return "there are few variables"
    linked_cell_counts = (space.select_variables(group).cell_count for group in space.linked_groups)
    if max(linked_cell_counts, default=0) > MAX_LINKED_CELLS:
        return "the structural zeros link many cells"
    if dimension >= _HIGH_DIMENSION:
        has_enough_data = cell_count <= observations.sample_size
    else:
        has_enough_data = is_small_table(observations)
    if has_enough_data and _are_pairs_within_budget(observations):
        return "the data fill enough of the table"
    return None


def _are_pairs_within_budget(observations: Observations) -> bool:
    """Return whether every two-way interaction fits in the compute budget."""
    kernels = build_table_kernels(observations)[1]
    selection = select_terms(kernels, list_cells(kernels), 1, is_joint=True)
    is_sparse = observations.schema.cell_count > _CELLS_PER_OBSERVATION * observations.sample_size
    is_costly = is_sparse and selection.operation_count > _MAX_SPARSE_OPERATIONS
    return not (selection.omitted or is_costly)
