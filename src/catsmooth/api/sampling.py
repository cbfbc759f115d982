"""The implementation of `Estimate.sample`: drawing encoded synthetic rows."""

import math
from weakref import WeakKeyDictionary

import numpy as np

from catsmooth.arrays import Ints
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.data.schema import Schema
from catsmooth.data.within_bins import replace_bins_with_draws
from catsmooth.density.model import Model, NumericModel
from catsmooth.errors import LimitError, validate_integer
from catsmooth.estimation.queries.selection import Conditions
from catsmooth.io.encoding.queries import encode_conditions, parse_condition_numbers
lazy from catsmooth.density.synthetic.numbers import NumberSampler

MAX_SAMPLED_VALUES = 2**32
# Each row needs tens of bytes for uniform draws and indices, regardless of the column count.
MAX_SAMPLED_ROWS = 10**8

_number_samplers: WeakKeyDictionary[Observations, NumberSampler] = WeakKeyDictionary()


def sample_rows(
    model: Model,
    observations: Observations,
    n: int,
    given: Conditions,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[Schema, Ints]:
    """Return a schema and the level codes `(n, variables)` of `n` rows drawn from `model`.

    The model draws the levels and bins. Numeric values are drawn by the model if it can, otherwise
    by a `NumberSampler`, or from each bin's distribution if `observations` holds only bins. In the
    returned schema, the labels of a numeric variable are its drawn values.
    """
    schema = model.observations.schema
    row_count = validate_integer("The number of samples", n, 0, math.inf)
    max_row_count = min(MAX_SAMPLED_ROWS, MAX_SAMPLED_VALUES // len(schema.variables))
    if row_count > max_row_count:
        raise LimitError(
            f"n={row_count:,} exceeds the limit for one call, which is {max_row_count:,} rows of "
            "this width. Draw the samples in batches."
        )
    conditions = encode_conditions(schema, given)
    if isinstance(model, NumericModel):
        codes, numbers = model.draw_rows(row_count, conditions, rng, workers)
    else:
        codes, numbers = model.density.sample(row_count, conditions, rng, workers), {}
    fixed_numbers = parse_condition_numbers(schema, given)
    if observations.numbers is not None and not numbers:
        if observations not in _number_samplers:
            _number_samplers[observations] = NumberSampler(observations)
        numbers = _number_samplers[observations].draw_numbers(codes, fixed_numbers, rng)
    return replace_bins_with_draws(schema, codes, rng, numbers | fixed_numbers)
