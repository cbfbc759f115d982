"""Conversions between dicts of columns, data files and cell counts."""

import numpy as np

from catsmooth.data.factors import stack_factors
from catsmooth.data.observations import Observations
from catsmooth.io.batches import Batch
from catsmooth.io.encoding.training import read_observations
from catsmooth.io.in_memory.columns import factorize_column
from catsmooth.io.readers.reading import read_batches
from catsmooth.io.writers.tables import write_table


def build_batch(table):
    """Return `table` as a `Batch`. Lists are labels; arrays are numbers, and come last."""
    numbers = {name: column for name, column in table.items() if isinstance(column, np.ndarray)}
    names = [name for name in table if name not in numbers]
    factors = stack_factors([factorize_column(name, table[name]) for name in names])
    return Batch(names, factors, np.arange(len(factors.codes))).append_numeric_columns(numbers)


def write_columns(table, path=None):
    """Write the dict of columns `table` to `path`, or to standard output."""
    write_table([build_batch(table)], path)


def read_columns(path):
    """Return the file at `path` as a dict of columns."""
    table = {}
    for batch in read_batches(path):
        for name, column in zip(batch.names, batch.decode_columns(), strict=True):
            table.setdefault(name, []).extend(column)
    return table


def count_cells(data, **options):
    """Return the count of each observed cell, keyed by its tuple of labels."""
    observations = data if isinstance(data, Observations) else read_observations(data, **options)
    levels = [variable.levels for variable in observations.schema.variables]
    rows = (tuple(map(tuple.__getitem__, levels, row, strict=True)) for row in observations.codes)
    return dict(zip(rows, observations.counts, strict=True))
