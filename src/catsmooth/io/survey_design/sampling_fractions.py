"""Reading the finite population correction, `fpc=`, as a sampling fraction for each stratum."""

from collections.abc import Hashable, Sequence
from numbers import Real

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.data.labels import LabelIndex
from catsmooth.errors import DataError, Option, OptionError
from catsmooth.io.input_types import ColumnInput
from catsmooth.io.parsing.number_columns import describe_option_column, read_number_column
from catsmooth.io.sources import Source, is_scalar

_OPTION = Option("fpc")


def read_fpc_values(fpc: ColumnInput, source: Source, name_lookup: LabelIndex) -> Floats:
    """Return each row's population size or sampling fraction, with NaN where it is missing.

    Args:
        fpc: One number, a column name, or a number for each row.
    """
    if isinstance(fpc, bool):
        raise OptionError(
            Option("fpc", fpc),
            " is not a population size or a sampling fraction. Give a number or a column.",
        )
    if isinstance(fpc, Real):
        return np.full(source.row_count, float(fpc))
    if is_scalar(fpc):
        column = source.get_column(name_lookup.get_column_index(fpc, _OPTION))
        return read_number_column(column, describe_option_column(fpc, "fpc"))
    if np.shape(fpc) != (source.row_count,):
        raise OptionError(
            _OPTION,
            f" has shape {np.shape(fpc)}, but the data has {source.row_count:,} rows. Give one "
            "number, one number for each row, or a column's name.",
        )
    return read_number_column(fpc, (_OPTION,))


def compute_sampling_fractions(
    fpc_values: Floats,
    stratum: Ints,
    psu_counts: Floats,
    *,
    stratum_names: Sequence[Hashable] | None,
    psu_noun: str,
) -> Floats:
    """Return each stratum's sampling fraction.

    Args:
        fpc_values: Each row's sampling fraction, or its population size if any value exceeds 1.
        stratum: Each row's stratum index.
        psu_counts: The number of sampled primary sampling units (PSUs) in each stratum.
        stratum_names: The names for messages, or None if the sample is not stratified.
        psu_noun: The name of a PSU in messages.
    """
    if (invalid_mask := ~((fpc_values > 0) & (fpc_values < np.inf))).any():
        value = fpc_values[invalid_mask][0]
        raise DataError(
            _OPTION,
            f" holds {'a missing value' if np.isnan(value) else f'{value:g}'}. Give a finite, "
            "positive population size or sampling fraction for every row.",
        )
    if fpc_values.min() < 1 < fpc_values.max():
        raise DataError(
            _OPTION,
            f" mixes sampling fractions ({fpc_values.min():g}) with population sizes "
            f"({fpc_values.max():g}). Give the same kind for every stratum.",
        )

    def describe_stratum(index: int) -> str:
        return "the sample" if stratum_names is None else f"stratum {stratum_names[index]!r}"

    stratum_values = np.empty(len(psu_counts))
    stratum_values[stratum] = fpc_values
    if (mismatch_mask := ~np.isclose(fpc_values, stratum_values[stratum], rtol=1e-9, atol=0)).any():
        row = mismatch_mask.argmax()
        raise DataError(
            _OPTION,
            f" varies within {describe_stratum(stratum[row])}: it holds {fpc_values[row]:g} and "
            f"{stratum_values[stratum[row]]:g}. Give one value for each stratum of ",
            Option("strata"),
            ".",
        )
    if fpc_values.max() <= 1:
        return stratum_values
    if (too_small_mask := stratum_values < psu_counts).any():
        index = int(too_small_mask.argmax())
        raise DataError(
            _OPTION,
            f" gives a population of {stratum_values[index]:g}, but {describe_stratum(index)} has "
            f"{psu_counts[index]:,.0f} {psu_noun}s. Give the number of {psu_noun}s in the "
            "population.",
        )
    return psu_counts / stratum_values
