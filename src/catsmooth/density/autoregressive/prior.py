"""Gaussian priors whose precisions are estimated during training, by MacKay's evidence updates.

A parameter with curvature `h` and prior precision `p` has `h / (h + p)` effective degrees of
freedom. The precision of a set of parameters is updated to their total effective degrees of
freedom divided by their sum of squares, so no penalty has to be searched for. Pair weights have
four nested precisions: overall, per output block, per pair of blocks, and per weight. A few strong
associations can therefore be large while the others are shrunk toward zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from catsmooth.arrays import Floats, Ints, get_start_offsets
from catsmooth.density.autoregressive.layout import ParameterLayout, WeightBlock
from catsmooth.density.autoregressive.network import Network
from catsmooth.density.autoregressive.settings import PRIORS

# Hyperpriors of one degree of freedom at these precisions keep the updates finite.
_OVERALL_HYPERPRIOR_PRECISION = 20
_POOLED_HYPERPRIOR_PRECISION = 5.0
# The bounds of the factor by which one update changes the overall precision.
_OVERALL_FACTOR_RANGE = 0.3, 3


@dataclass(frozen=True)
class HierarchicalPrior:
    """The current prior precisions of one network.

    Attributes:
        precision: The precision of each parameter.
        overall_precision: The top-level precision of the pair weights.
        nested_precisions: For each `WeightBlock`, the precisions of its output blocks and those of
            its pairs of blocks.
    """

    precision: Floats
    overall_precision: float
    nested_precisions: Sequence[tuple[Floats | float, Floats | float]]

    @classmethod
    def from_network(cls, network: Network) -> Self:
        """Return the initial prior, with the precisions of `PRIORS`."""
        precision = np.full(network.parameter_count, PRIORS.pair_weights, np.float32)
        views = network.layout.split_parameters(precision)
        views.intercepts[:] = PRIORS.intercepts
        views.table_coefficients[:] = PRIORS.table_coefficients
        views.rare_count_weights[:] = PRIORS.rare_count_weights
        views.biases[:] = PRIORS.biases
        views.encoders[:] = PRIORS.encoders
        views.decoders[:] = PRIORS.decoders
        nested_precisions = [(PRIORS.pair_weights, PRIORS.pair_weights)] * len(views.pair_weights)
        return cls(precision, PRIORS.pair_weights, nested_precisions)

    def update_precisions(
        self, layout: ParameterLayout, parameter_vector: Floats, curvature: Floats
    ) -> Self:
        """Return the prior after one update, given the curvature of the log-likelihood."""
        precision = self.precision.copy()
        views = layout.split_parameters(precision)
        degrees = layout.split_parameters(curvature / (curvature + precision))
        squares = layout.split_parameters(parameter_vector**2)
        views.rare_count_weights[:] = _estimate_pooled_precision(
            degrees.rare_count_weights, squares.rare_count_weights, (1,)
        )
        views.encoders[:] = _estimate_pooled_precision(degrees.encoders, squares.encoders, (0, 2))
        views.decoders[:] = _estimate_pooled_precision(degrees.decoders, squares.decoders, (0, 1))

        # Each weight's square times its current precision. Dividing by the current precision of
        # one level of the hierarchy gives the sum of squares for that level.
        scaled_squares = [
            current * square
            for current, square in zip(views.pair_weights, squares.pair_weights, strict=True)
        ]
        overall_precision = self._estimate_overall_precision(degrees.pair_weights, scaled_squares)
        nested_precisions = []
        for index, weight_block in enumerate(layout.weight_blocks):
            output_precision, pair_precision = self.nested_precisions[index]
            block_pairs = _BlockPairs(layout, weight_block)
            pair_degrees = block_pairs.sum_by_pair(degrees.pair_weights[index])
            pair_squares = block_pairs.sum_by_pair(scaled_squares[index])
            output_precision = _estimate_precision(
                overall_precision,
                PRIORS.output_block_degrees,
                pair_degrees.sum(axis=1, keepdims=True),
                pair_squares.sum(axis=1, keepdims=True) / output_precision,
            )
            pair_precision = _estimate_precision(
                output_precision,
                PRIORS.block_pair_degrees,
                pair_degrees,
                pair_squares / pair_precision,
            )
            views.pair_weights[index][:] = _estimate_precision(
                block_pairs.expand_to_weights(pair_precision),
                PRIORS.single_weight_degrees,
                degrees.pair_weights[index],
                squares.pair_weights[index],
            )
            nested_precisions.append((output_precision, pair_precision))
        return type(self)(precision, overall_precision, nested_precisions)

    def _estimate_overall_precision(
        self, degrees: Sequence[Floats], scaled_squares: Sequence[Floats]
    ) -> float:
        """Return the updated overall precision, given the arrays of each `WeightBlock`."""
        total_degrees = sum(values.sum() for values in degrees) + 1
        prior_square = self.overall_precision / _OVERALL_HYPERPRIOR_PRECISION
        total_squares = sum(values.sum() for values in scaled_squares) + prior_square
        factor = np.clip(total_degrees / total_squares, *_OVERALL_FACTOR_RANGE)
        return self.overall_precision * float(factor)


def _estimate_precision(
    prior_precision: Floats | float, prior_degrees: float, degrees: Floats, squares: Floats
) -> Floats:
    """Return MacKay's update under a hyperprior of `prior_degrees` around `prior_precision`."""
    return (prior_degrees + degrees) / (prior_degrees / prior_precision + squares)


def _estimate_pooled_precision(degrees: Floats, squares: Floats, axes: tuple[int, ...]) -> Floats:
    """Return MacKay's update of a precision that is common to the parameters along `axes`."""
    total_degrees = degrees.sum(axes, keepdims=True)
    total_squares = squares.sum(axes, keepdims=True)
    return _estimate_precision(_POOLED_HYPERPRIOR_PRECISION, 1.0, total_degrees, total_squares)


class _BlockPairs:
    """The partition of a `WeightBlock` into pairs of an output block and an input block."""

    def __init__(self, layout: ParameterLayout, weight_block: WeightBlock) -> None:
        # For each axis on which some block has several features, the widths of the blocks.
        self.axis_widths: list[tuple[int, Ints]] = []
        for axis, steps in enumerate((weight_block.output_steps, weight_block.input_steps)):
            widths = np.diff(layout.step_offsets[steps.start : steps.stop + 1])
            if widths.max() > 1:
                self.axis_widths.append((axis, widths[widths > 0]))

    def sum_by_pair(self, values: Floats) -> Floats:
        """Return the sum of per-weight `values` in each pair of blocks."""
        for axis, widths in self.axis_widths:
            values = np.add.reduceat(values, get_start_offsets(widths), axis=axis)
        return values

    def expand_to_weights(self, values: Floats) -> Floats:
        """Return per-pair `values`, repeated for each weight of the pair."""
        for axis, widths in self.axis_widths:
            values = np.repeat(values, widths, axis=axis)
        return values
