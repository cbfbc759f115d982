"""Sums over pairs of rows of the overlap `sum_x W(x, y) W(x, y')`, for `x` in range of both.

As in `ball.py`, an overlap is a sum of coefficients of a product of polynomials, one per variable,
and is computed from the product's values at roots of unity. Here the polynomials count the steps
from both rows. The log of the product is a sum of rows of a `LevelPairs` table, so thousands of
pairs take one matrix product.

One tilt serves all pairs. By the Cauchy-Schwarz inequality, no pair's tilted total exceeds that of
a row with itself, so neither does its rounding error.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import override

import numpy as np

from catsmooth.arrays import Floats, Ints, log, log_sum_exp, split_range, sum_by_index
from catsmooth.compute.leave_one_out import CriterionValue
from catsmooth.density.kernel.truncated.ball import (
    DIVISION_EPSILON,
    compute_fourier_weights,
    compute_untilt_weights,
    estimate_support_width,
)
from catsmooth.density.kernel.truncated.cutoff import StepBudget
from catsmooth.density.kernel.truncated.pairs import LevelPairs, RowPairs

# The operation count of one task. Of 6e7, 1.2e8 and 2.5e8, this was the fastest on 300 rows of 50
# variables.
TASK_OPERATIONS = 1.2e8
# A pair whose overlap is negligible at a bandwidth near zero can still have a large derivative.
# Each variable's log weight is therefore floored at this when deciding which pairs to skip.
_MIN_LOG_WEIGHT = -5.0
_CHERNOFF_RATES = 2.0 ** np.arange(-5, 3, 0.5)

_TransformLengths = tuple[int, int]
"""The number of roots of unity for each of the two indeterminates."""


def estimate_pair_cost(variable_count: int, budget: StepBudget) -> float:
    """Return the estimated operation count of one pair's overlap."""
    width = estimate_support_width(variable_count, budget.max_steps, budget.max_variable_steps)
    root_count = (
        width if budget.step_length is None else min(width, 3 * budget.max_steps + 10) ** 2 / 2
    )
    return root_count * (4.0 * variable_count + 400)


def build_overlaps(level_pairs: LevelPairs, counts: Floats, log_w: Floats, tilt: float) -> Overlaps:
    """Return the `Overlaps` implementation that suits the step budget."""
    overlaps_class = (
        _UnitStepOverlaps if level_pairs.budget.step_length is None else _BivariateOverlaps
    )
    return overlaps_class(level_pairs, counts, log_w, tilt)


class Overlaps(ABC):
    """The overlap polynomials at given bandwidths.

    Attributes:
        relative_tolerance: The fraction of a sum that may be omitted. It is much larger for float32
            bandwidths, which therefore need fewer pairs and fewer roots of unity.
    """

    def __init__(self, level_pairs: LevelPairs, counts: Floats, log_w: Floats, tilt: float) -> None:
        self.level_pairs = level_pairs
        self.tilt = tilt
        self.dtype = log_w.dtype
        self.relative_tolerance = 1e-6 if self.dtype == np.float32 else 1e-13
        self.max_steps = level_pairs.budget.max_steps
        self.counts = np.ones(level_pairs.variable_count)
        self.counts[level_pairs.nominal_variables] = counts
        joint, derivatives = level_pairs.compute_joint_weights(log_w, tilt)
        totals = np.maximum(joint.sum(axis=(1, 2), keepdims=True), 1e-300)
        self._probabilities = joint / totals
        self._derivatives = derivatives / totals
        logs = np.log(totals.ravel())
        self._log_totals = np.array([logs, np.maximum(logs, _MIN_LOG_WEIGHT)], self.dtype).T
        self._tail_bounds = [
            self._compute_tail_bounds(probabilities) for probabilities in self._compute_margins()
        ]
        self._spectrum_cache: dict[_TransformLengths, tuple[Floats, np.ndarray]] = {}

    @abstractmethod
    def _compute_margins(self) -> list[Floats]:
        """Return, per indeterminate, the probability `[row, s]` that a table row has degree `s`."""

    @abstractmethod
    def _evaluate_at_roots(self, lengths: _TransformLengths) -> tuple[np.ndarray, np.ndarray]:
        """Return each table row's polynomial at the roots of unity, and its derivative in log w."""

    @abstractmethod
    def _compute_in_range_probabilities(
        self, spectra: np.ndarray, pairs: RowPairs, lengths: _TransformLengths
    ) -> Floats:
        """Return each pair's probability of being in range of both rows, with the tilt undone.

        Each entry of `spectra` is multiplied in place by that probability's derivative in the
        entry.
        """

    def compute_log_bounds(self, pairs: RowPairs) -> Floats:
        """Return the log of the Chernoff upper bound on each pair's overlap."""
        return pairs.sum_table_rows(self._log_totals)[:, 0] - 2 * self.max_steps * self.tilt

    def sum_overlaps(
        self,
        pairs: RowPairs,
        coefficients: Floats,
        logs: Floats | float,
        log_unit: float,
        error_budget: float,
    ) -> tuple[CriterionValue, Floats]:
        """Return `sum(coefficients * exp(logs) * overlaps)` and the terms of that sum.

        Both are divided by `exp(log_unit)`, and the gradient covers only the overlaps. The smallest
        terms are skipped while their bounds sum to at most `error_budget`.
        """
        logs = pairs.sum_table_rows(self._log_totals).T + (
            logs - 2 * self.max_steps * self.tilt - log_unit
        )
        bounds = np.abs(coefficients) * np.exp(np.clip(logs[1], -200, 200))
        sorted_bounds = np.sort(bounds)
        skipped_count = np.cumsum(sorted_bounds).searchsorted(error_budget, "right")
        threshold = np.append(sorted_bounds, np.inf)[skipped_count]
        retained_indices = np.flatnonzero(bounds >= threshold)
        terms = np.zeros(len(coefficients))
        gradient: Floats = np.zeros(self.level_pairs.variable_count)
        if len(retained_indices):
            scales = coefficients[retained_indices] * np.exp(logs[0, retained_indices])
            terms[retained_indices], gradient = self._compute_terms(
                pairs.take(retained_indices), scales
            )
        return CriterionValue(terms.sum()[None], gradient[None], np.array([log_unit])), terms

    def _compute_terms(self, pairs: RowPairs, scales: Floats) -> tuple[Floats, Floats]:
        """Return `scales` times each pair's probability, and the gradient of their sum."""
        lengths = self._choose_lengths(pairs.separation[0], pairs.separation[-1])
        if lengths not in self._spectrum_cache:
            factors, derivatives = self._evaluate_at_roots(lengths)
            factors += DIVISION_EPSILON
            logs = np.array([np.log(np.abs(factors)), np.angle(factors)], self.dtype)
            self._spectrum_cache[lengths] = logs, derivatives / factors
        log_factors, log_derivatives = self._spectrum_cache[lengths]
        spectra = _compute_complex_exp(
            *(pairs.sum_table_rows(component) for component in log_factors)
        )
        probabilities = self._compute_in_range_probabilities(spectra, pairs, lengths)
        spectrum_components = spectra.view(self.dtype)
        # d spectrum / d log w = spectrum * (the sum over its table rows of derivative / factor)
        spectrum_components *= scales[:, None].astype(self.dtype)
        adjoints = pairs.sum_by_table_row(spectrum_components, len(log_derivatives))
        by_row = (adjoints.view(np.complex128) * log_derivatives).real.sum(axis=1)
        gradient = sum_by_index(
            self.level_pairs.variable_indices, by_row, self.level_pairs.variable_count
        )
        return scales * probabilities, gradient

    def _compute_tail_bounds(self, probabilities: Floats) -> Floats:
        """Return the coefficients of linear bounds on a pair's degree, `(3, rates + 1)`.

        The columns bound `log E exp(rate * degree)` at each Chernoff rate, and then the maximum
        degree. The rows are the bound for two equal rows, its minimum decrease per step of
        separation, and its maximum increase per step.
        """
        steps = np.arange(probabilities.shape[1])
        separation = self.level_pairs.separation
        log_moments = log_sum_exp(log(probabilities)[:, None] + np.outer(_CHERNOFF_RATES, steps))
        by_row = np.column_stack([log_moments, ((probabilities > 0) * steps).max(axis=1)])
        equal_level_bounds = np.zeros((self.level_pairs.variable_count, by_row.shape[1]))
        np.maximum.at(
            equal_level_bounds,
            self.level_pairs.variable_indices[separation == 0],
            by_row[separation == 0],
        )
        increase_per_step = by_row[separation > 0] / separation[separation > 0, None]
        max_increase = increase_per_step.max(axis=0, initial=0)
        min_decrease = equal_level_bounds.min(axis=0) / max(separation.max(), 1)
        return np.array([self.counts @ equal_level_bounds, min_decrease, max_increase])

    def _choose_lengths(self, min_separation: int, max_separation: int) -> _TransformLengths:
        """Return odd lengths that the degrees reach with negligible probability (Chernoff)."""
        bounds = np.array([1, -min_separation, max_separation]) @ np.array(self._tail_bounds)
        chernoff_bounds = (
            (bounds[:, :-1] - np.log(self.relative_tolerance)) / _CHERNOFF_RATES
        ).min(axis=1)
        first, second = (np.minimum(chernoff_bounds, bounds[:, -1]) + 1e-9).astype(int).tolist()
        return first + 1 | 1, second + 1 | 1


def _compute_complex_exp(log_moduli: Floats, angles: Floats) -> np.ndarray:
    """Return `exp(log_moduli + i angles)`, overwriting both inputs.

    NumPy vectorizes the real `exp`, `cos` and `sin`, but not the complex exponential.
    """
    # The floor avoids subnormal numbers, which are very slow.
    floor = np.log(np.finfo(angles.dtype).tiny) / 2
    moduli = np.exp(np.maximum(log_moduli, floor, out=log_moduli), out=log_moduli)
    result = np.empty(angles.shape, np.result_type(angles, np.complex64))
    np.multiply(moduli, np.cos(angles), out=result.real)
    np.multiply(moduli, np.sin(angles, out=angles), out=result.imag)
    return result


def _evaluate_polynomials(values: Floats, *lengths: int) -> np.ndarray:
    """Return the polynomials with coefficients `values` at the roots of unity.

    Coefficients beyond `lengths` are negligible, and are dropped.
    """
    return np.fft.rfftn(values, lengths, range(-len(lengths), 0)).reshape(len(values), -1)


class _BivariateOverlaps(Overlaps):
    """Overlaps from polynomials in two indeterminates, which count the steps from each row."""

    @override
    def _compute_margins(self) -> list[Floats]:
        return [self._probabilities.sum(axis=2), self._probabilities.sum(axis=1)]

    @override
    def _evaluate_at_roots(self, lengths: _TransformLengths) -> tuple[np.ndarray, np.ndarray]:
        values = _evaluate_polynomials(self._probabilities, *lengths)
        return values, _evaluate_polynomials(self._derivatives, *lengths)

    @override
    def _compute_in_range_probabilities(
        self, spectra: np.ndarray, pairs: RowPairs, lengths: _TransformLengths
    ) -> Floats:
        in_range = (
            compute_untilt_weights(self.tilt, self.max_steps - np.arange(length))
            for length in lengths
        )
        spectra *= (
            compute_fourier_weights(np.outer(*in_range), 2).ravel().conj().astype(spectra.dtype)
        )
        return spectra.real.sum(axis=1)


class _UnitStepOverlaps(Overlaps):
    """Overlaps from two univariate polynomials, for when every change of level is one step.

    A cell differs from both rows in `k` variables where the rows agree, and in `r` variables where
    they differ. These counts are independent. In each other variable where the rows differ, the
    cell matches either row with probability 1/2.
    """

    def _split_by_agreement(self, joint: Floats, neutral: list[int]) -> list[Floats]:
        """Return each table row's coefficients in the polynomials of `k` and of `r`.

        A row belongs to one of the two, and has the coefficients `neutral` in the other.
        """
        matches_a_row = joint[:, 0].sum(axis=1) + joint[:, 1:, 0].sum(axis=1)
        coefficients = np.column_stack([matches_a_row, joint[:, 1:, 1:].sum(axis=(1, 2))])
        agreement_mask = self.level_pairs.separation[:, None] == 0
        return [np.where(mask, coefficients, neutral) for mask in (agreement_mask, ~agreement_mask)]

    @override
    def _compute_margins(self) -> list[Floats]:
        return self._split_by_agreement(self._probabilities, [1, 0])

    @override
    def _evaluate_at_roots(self, lengths: _TransformLengths) -> tuple[np.ndarray, np.ndarray]:
        factors, derivatives = (
            np.hstack(list(map(_evaluate_polynomials, polynomials, lengths, strict=True)))
            for polynomials in (
                self._compute_margins(),
                self._split_by_agreement(self._derivatives, [0, 0]),
            )
        )
        return factors, derivatives

    def _iterate_bilinear_forms(
        self, separations: Ints, lengths: _TransformLengths
    ) -> Iterator[Floats]:
        """Yield, per separation, the weights of `(k, r)` as a bilinear form in the two spectra."""
        k, r = np.arange(lengths[0])[:, None], np.arange(lengths[1])
        binomial_probabilities = _compute_binomial_interval_probabilities(
            1 << int(separations[-1]).bit_length()
        )
        for chunk in split_range(len(separations), 2**17 // (k.size * r.size)):
            separation = separations[chunk, None, None]
            matching_count = np.maximum(separation - r, 0)
            weights = compute_untilt_weights(self.tilt, 2 * self.max_steps - separation - 2 * k - r)
            weights *= binomial_probabilities[
                matching_count, np.clip(self.max_steps - k - r, 0, matching_count)
            ]
            for _ in range(2):
                weights = np.ascontiguousarray(compute_fourier_weights(weights)).view(np.float64).mT
            yield from weights.astype(self.dtype)

    @override
    def _compute_in_range_probabilities(
        self, spectra: np.ndarray, pairs: RowPairs, lengths: _TransformLengths
    ) -> Floats:
        components = spectra.view(self.dtype)
        split_index = lengths[0] + 1
        adjoints = np.empty_like(components)
        starts = np.flatnonzero(np.diff(pairs.separation, prepend=-1))
        segments = pairwise([*starts, len(components)])
        for (start, stop), weights in zip(
            segments, self._iterate_bilinear_forms(pairs.separation[starts], lengths), strict=True
        ):
            adjoints[start:stop, :split_index] = components[start:stop, split_index:] @ weights.T
            adjoints[start:stop, split_index:] = components[start:stop, :split_index] @ weights
        probabilities = np.vecdot(components[:, :split_index], adjoints[:, :split_index])
        spectra *= np.conj(adjoints.view(spectra.dtype), out=adjoints.view(spectra.dtype))
        return probabilities


@lru_cache(maxsize=16)
def _compute_binomial_interval_probabilities(size: int) -> Floats:
    """Return `P(X <= s and n - X <= s)` at `[n, s]`, for `X ~ Binomial(n, 1/2)`."""
    probabilities, binomial = np.zeros((size, size)), np.ones(1)
    for trial_count in range(size):
        probabilities[trial_count, : trial_count + 1] = np.maximum(2 * np.cumsum(binomial) - 1, 0)
        binomial = np.convolve(binomial, [0.5, 0.5])
    return probabilities
