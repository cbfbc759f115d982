"""The number of optimizer steps and the batch size, chosen from a cost model.

The schedule depends on the shape of the data and never on a clock, so a seed gives the same fit on
any machine load and any number of workers. Costs are in estimated core-seconds.
"""

import math
from typing import NamedTuple

import numpy as np

from catsmooth.density.autoregressive.network import Network
from catsmooth.density.autoregressive.rows import TrainingRows
from catsmooth.density.autoregressive.settings import COMPUTE_BUDGET

# Where one row costs at least `_EXPENSIVE_ROW_COST`, the batch may shrink to this size.
_EXPENSIVE_ROW_COST = 3e-5
_MIN_EXPENSIVE_BATCH_SIZE = 64


class TrainingSchedule(NamedTuple):
    """The number of steps and the batch size, before rounding."""

    step_count: float
    batch_size: float


def estimate_row_cost(network: Network) -> float:
    """Return the cost of one row in one optimizer step."""
    layout, features = network.layout, network.features
    basis_size = sum(group.basis.size for group in features.groups)
    multiplications = layout.count_parameters() + basis_size
    table_outputs = sum(layer.inverse_pseudocounts.size for layer in network.table_layers)
    hidden_outputs = layout.architecture.segment_count * layout.architecture.hidden_size
    elements = features.logit_count + layout.feature_count + table_outputs + hidden_outputs / 3
    return 1e-10 * multiplications + 1e-8 * elements


def estimate_step_overhead(network: Network) -> float:
    """Return the fixed cost of one optimizer step, excluding its rows."""
    layer_count = len(network.features.groups) + len(network.table_layers)
    call_count = 5 + layer_count + len(network.layout.weight_blocks) / 2
    return 4e-5 * call_count + 6e-9 * network.layout.count_parameters()


def plan_schedule(rows: TrainingRows, network: Network, example_count: int) -> TrainingSchedule:
    """Return the schedule for a target number of epochs, reduced to fit the compute budget."""
    budget = COMPUTE_BUDGET
    value_count = rows.normalized_size * len(rows.space.sizes)
    step_count, batch_size = _plan_target_schedule(rows, network, example_count, value_count)
    total_cost = float(np.clip(budget.cost_per_value * value_count, *budget.cost_range))
    max_cost = total_cost / budget.network_count
    row_cost, overhead = estimate_row_cost(network), estimate_step_overhead(network)

    # Shrink the batch first, but only until its rows cost twice the overhead of a step.
    is_expensive = row_cost >= _EXPENSIVE_ROW_COST
    min_batch_size = _MIN_EXPENSIVE_BATCH_SIZE if is_expensive else budget.min_batch_size
    budget_batch_size = (max_cost / step_count - overhead) / row_cost
    reduced_batch_size = max(budget_batch_size, min_batch_size, 2 * overhead / row_cost)
    batch_size = min(batch_size, reduced_batch_size)
    budget_step_count = max_cost / (overhead + batch_size * row_cost)
    return TrainingSchedule(max(min(step_count, budget_step_count), budget.min_steps), batch_size)


def _plan_target_schedule(
    rows: TrainingRows, network: Network, example_count: int, value_count: float
) -> TrainingSchedule:
    """Return the schedule that would be used if cost were no constraint."""
    budget = COMPUTE_BUDGET
    log_value_counts = np.log(budget.epoch_value_counts)
    epochs = float(np.interp(math.log(value_count), log_value_counts, budget.epochs))
    # A duplicate is less informative than a new row, so the length of an epoch is the geometric
    # mean of the numbers of observations and of examples.
    epoch_size = math.sqrt(rows.normalized_size * example_count)
    block_visits = budget.extra_visits_per_block * network.features.block_count
    max_visits = example_count + min(budget.max_extra_visits, block_visits)
    visit_count = min(epochs * epoch_size, max_visits)

    target_batch_size = max(example_count / budget.max_batches_per_epoch, budget.min_batch_size)
    target_batch_size = min(target_batch_size, budget.max_batch_size)
    max_steps = min(budget.max_steps, 4 * budget.min_steps + 10 * network.layout.feature_count)
    step_count = min(budget.min_steps + visit_count / target_batch_size, max_steps)
    batch_size = min(max(budget.min_batch_size, visit_count / step_count), example_count)
    return TrainingSchedule(step_count, batch_size)
