"""The exchangeable member of a class of tables with equal risk (Grund & Hall 1993, Theorem 4.1)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from catsmooth.arrays import Floats
from catsmooth.errors import LimitError, Option, OptionError
from catsmooth.theory.hamming_weights import LOG_2, compute_log_binomials, iterate_krawtchouk_rows
from catsmooth.theory.validation import MAX_CELLS, to_float_array

_MAX_VARIABLES = 40
_MAX_SEARCHED_SIGNS = 16
# Below these sizes relative to the maximum, a negative cell and an energy are rounding error.
_NEGATIVE_TOLERANCE = 1e-10
_MIN_LOG_RELATIVE_ENERGY = -60


@dataclass(frozen=True)
class Representative:
    """A table that sums to 1 and has the Walsh energies of its class, but may have negative cells.

    Attributes:
        by_ones: The value of each cell that has `v` ones, for `v = 0..m`.
        signs: The signs `s_1..s_m` of its Walsh coefficients of each order.
        is_distribution: Whether no cell is negative.

    >>> from catsmooth.theory import spectrum
    >>> spectrum([[0.5, 0.45], [0.03, 0.02]]).representative().is_distribution
    False
    """

    by_ones: Floats
    signs: Floats
    is_distribution: bool

    def table(self) -> Floats:
        """Return the cells, with one axis for each variable."""
        return build_table_by_weight(self.by_ones)


def build_table_by_weight(values: Floats) -> Floats:
    """Return the `(2,) * m` table in which each cell with `v` ones has `values[v]`."""
    m = len(values) - 1
    if 2**m > MAX_CELLS:
        raise LimitError(
            f"A table of {m} binary variables has more than the limit of {MAX_CELLS:,} cells. Use "
            "the values by number of ones."
        )
    return values[np.bitwise_count(np.arange(2**m))].reshape((2,) * m)


def build_representative(log_energies: Floats, signs: ArrayLike | None) -> Representative:
    """Return the table `sum_j s_j sqrt(E_j / (2^m C(m, j))) Kr_j(v)`, where `s_0 = 1`.

    If `signs` is None, they are chosen to maximize the smallest cell.
    """
    m = len(log_energies) - 1
    if m > _MAX_VARIABLES:
        raise LimitError(
            f"The representative loses precision above {_MAX_VARIABLES} variables, and here there "
            f"are {m}. A corner, centred or isotropic model is its own representative."
        )
    log_amplitudes = (log_energies + compute_log_binomials(m) - m * LOG_2) / 2
    terms = np.empty((m + 1, m + 1))
    for j, row, log_scale in iterate_krawtchouk_rows(m):
        terms[j] = row * np.exp(log_scale + log_amplitudes[j])
    if signs is None:
        sign_choices = _enumerate_signs(log_energies)
    else:
        sign_choices = to_float_array("signs", signs)[None]
    if sign_choices.shape[1:] != (m,) or (np.abs(sign_choices) != 1).any():
        raise OptionError(f"signs is {signs!r}. Give {m} values, each 1 or -1.")
    candidates = terms[0] + sign_choices @ terms[1:]
    best_index = candidates.min(axis=1).argmax()
    by_ones = candidates[best_index]
    is_distribution = bool(by_ones.min() >= -_NEGATIVE_TOLERANCE * by_ones.max())
    by_ones = by_ones.clip(min=0 if is_distribution else None)
    return Representative(by_ones, sign_choices[best_index], is_distribution)


def _enumerate_signs(log_energies: Floats) -> Floats:
    """Return all `(choice_count, m)` sign vectors. An order of negligible energy has the sign 1."""
    order_indices = np.flatnonzero(log_energies[1:] > log_energies.max() + _MIN_LOG_RELATIVE_ENERGY)
    sign_count = len(order_indices)
    if sign_count > _MAX_SEARCHED_SIGNS:
        raise LimitError(
            f"There are 2^{sign_count} choices of sign; up to 2^{_MAX_SEARCHED_SIGNS} are "
            "searched. Give ",
            Option("signs"),
            ".",
        )
    bits = (np.arange(2**sign_count)[:, None] >> np.arange(sign_count)) & 1
    sign_choices = np.ones((len(bits), len(log_energies) - 1))
    sign_choices[:, order_indices] -= 2 * bits
    return sign_choices
