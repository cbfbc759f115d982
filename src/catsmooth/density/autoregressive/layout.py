"""The autoregressive masks of one network, and the layout of its parameters in one vector."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints, get_spans
from catsmooth.density.autoregressive.features import FeatureMap


class Architecture(NamedTuple):
    """The hyperparameters of a network. Model files store the fields in this order.

    Attributes:
        window_size: A block has pair weights on at least this many preceding features.
        weight_block_size: The approximate number of rows of a `WeightBlock`.
        segment_count: The number of segments that the autoregressive order is divided into. The
            hidden layer is recomputed at the start of each segment.
        hidden_size: The number of hidden units.
        attenuation: The exponent by which pair and hidden terms shrink in a row with many rare
            states.
    """

    window_size: int
    weight_block_size: int
    segment_count: int
    hidden_size: int
    attenuation: float


class WeightBlock(NamedTuple):
    """A dense submatrix of the banded matrix of pair weights.

    Attributes:
        rows: The features of `output_steps`.
        columns: The features of `input_steps`.
    """

    output_steps: slice
    input_steps: slice
    rows: slice
    columns: slice


class NetworkParameters(NamedTuple):
    """Views of one parameter vector. Axes over features are in autoregressive order.

    Attributes:
        intercepts: The offset of each free logit from its log marginal proportion.
        table_coefficients: The coefficient of each `TableFeature`, minus 1.
        rare_count_weights: The weights `(2, R)` of the two count-of-rare-levels features.
        biases: The biases of the hidden units, `(segments, hidden units)`.
        encoders: Input-to-hidden weights, `(segments, hidden units, segment width)`.
        decoders: Hidden-to-output weights, `(segments, segment width, hidden units)`.
        pair_weights: Direct input-to-output weights, as one matrix for each `WeightBlock`.
    """

    intercepts: Floats
    table_coefficients: Floats
    rare_count_weights: Floats
    biases: Floats
    encoders: Floats
    decoders: Floats
    pair_weights: list[Floats]

    @property
    def arrays(self) -> list[Floats]:
        """All the arrays in one flat list, in the order of the parameter vector."""
        return [*self[:-1], *self.pair_weights]


class ParameterLayout:
    """The order of the blocks in one network, and the index arrays that follow from it.

    Arrays over features are in autoregressive order, followed by one row of zeros. Every padding
    entry of an index array points to that row.

    Attributes:
        block_steps: The step of each block.
        block_order: The block at each step.
        is_two_sided: Whether each block depends on all other blocks, as in a dependency network,
            rather than on the earlier ones.
        feature_count: The number of features `R`, without padding.
        feature_order: The `FeatureMap` index of each feature in autoregressive order.
        feature_positions: The inverse of `feature_order`.
        feature_steps: The step of each feature.
        step_offsets: The index of each step's first feature, followed by `R`.
        step_segments: The segment of each step.
        segment_offsets: The index of each segment's first feature, followed by `R`.
        segment_features: The features of each segment, padded to `(segments, segment_width)`.
        segment_positions: The flat index of each feature in `segment_features`.
        segment_mask: 1 where the segment of the row may depend on the segment of the column.
    """

    def __init__(
        self,
        features: FeatureMap,
        block_steps: Ints,
        architecture: Architecture,
        *,
        is_two_sided: bool = False,
    ) -> None:
        self.block_steps = block_steps
        self.block_order = np.argsort(block_steps)
        self.architecture = architecture
        self.is_two_sided = is_two_sided
        self._logit_count = features.logit_count

        unpadded = np.flatnonzero(features.feature_mask)
        self.feature_count = feature_count = len(unpadded)
        unpadded_steps = block_steps[features.feature_blocks[unpadded]]
        self.feature_order = unpadded[np.argsort(unpadded_steps, kind="stable")]
        self.feature_positions = np.full(len(features.feature_mask), feature_count)
        self.feature_positions[self.feature_order] = np.arange(feature_count)
        self.feature_steps = block_steps[features.feature_blocks[self.feature_order]]
        self.step_offsets = np.searchsorted(self.feature_steps, np.arange(len(block_steps) + 1))
        self.weight_blocks = list(self._build_weight_blocks())

        segment_count = architecture.segment_count
        self.step_segments = np.minimum(
            self.step_offsets[:-1] * segment_count // max(feature_count, 1), segment_count - 1
        )
        feature_segments = self.step_segments[self.feature_steps]
        self.segment_offsets = np.searchsorted(feature_segments, np.arange(segment_count + 1))
        self.segment_width = int(np.diff(self.segment_offsets).max())
        index_in_segment = np.arange(feature_count) - self.segment_offsets[feature_segments]
        self.segment_positions = feature_segments * self.segment_width + index_in_segment
        self.segment_features = np.full((segment_count, self.segment_width), feature_count)
        self.segment_features.put(self.segment_positions, np.arange(feature_count))
        segments = np.arange(segment_count)
        self.segment_mask = self.can_depend_on(segments, segments).astype(np.float32)

    def _build_weight_blocks(self) -> Iterator[WeightBlock]:
        """Yield the weight blocks that cover the band of pair weights, cut at step boundaries."""
        offsets, window_size = self.step_offsets, self.architecture.window_size
        cut_points = np.arange(0, self.feature_count, self.architecture.weight_block_size)
        starts = np.unique(np.searchsorted(offsets[:-1], cut_points))
        starts = starts[offsets[starts] < self.feature_count].tolist()
        for start, stop in zip(starts, [*starts[1:], len(self.block_steps)], strict=False):
            window_start = offsets[start] - window_size
            input_start = max(0, int(np.searchsorted(offsets, window_start, side="right")) - 1)
            input_stop = stop
            if self.is_two_sided:
                input_stop = int(np.searchsorted(offsets[:-1], offsets[stop] + window_size))
            yield WeightBlock(
                output_steps=slice(start, stop),
                input_steps=slice(input_start, input_stop),
                rows=slice(int(offsets[start]), int(offsets[stop])),
                columns=slice(int(offsets[input_start]), int(offsets[input_stop])),
            )

    def can_depend_on(self, output_steps: Ints, input_steps: Ints) -> Bools:
        """Return the mask `(outputs, inputs)` of the dependencies that the order allows."""
        if self.is_two_sided:
            return output_steps[:, None] != input_steps
        return output_steps[:, None] > input_steps

    def is_within_window(self, output_steps: Ints, input_steps: Ints) -> Bools:
        """Return the mask `(outputs, inputs)` of steps close enough to guarantee pair weights."""
        distances = np.abs(self.step_offsets[output_steps, None] - self.step_offsets[input_steps])
        return distances <= self.architecture.window_size

    def build_mask(self, weight_block: WeightBlock) -> Bools:
        """Return the mask of the pair weights in `weight_block` that may be nonzero."""
        steps = self.feature_steps
        return self.can_depend_on(steps[weight_block.rows], steps[weight_block.columns])

    def sum_over_inputs(self, values: Floats) -> Floats:
        """Return, for each step, the sum of `(steps, q)` values over the steps it depends on."""
        inclusive_sums = values.sum(axis=0) if self.is_two_sided else np.cumsum(values, axis=0)
        return inclusive_sums - values

    def _get_array_shapes(self, table_feature_count: int) -> list[tuple[int, ...]]:
        """Return the shape of each of `NetworkParameters.arrays`."""
        segment_count, hidden_size = self.architecture.segment_count, self.architecture.hidden_size
        return [
            (self._logit_count,),
            (table_feature_count,),
            (2, self.feature_count),
            (segment_count, hidden_size),
            (segment_count, hidden_size, self.segment_width),
            (segment_count, self.segment_width, hidden_size),
            *(
                (block.rows.stop - block.rows.start, block.columns.stop - block.columns.start)
                for block in self.weight_blocks
            ),
        ]

    def count_parameters(self, table_feature_count: int = 0) -> int:
        """Return the length of the parameter vector."""
        return sum(map(math.prod, self._get_array_shapes(table_feature_count)))

    def split_parameters(self, vector: Floats) -> NetworkParameters:
        """Return writable views of `vector`, which has one entry per parameter."""
        shapes = self._get_array_shapes(len(vector) - self.count_parameters())
        ranges = get_spans([math.prod(shape) for shape in shapes])
        arrays = [vector[span].reshape(shape) for span, shape in zip(ranges, shapes, strict=True)]
        first_block_index = len(NetworkParameters._fields) - 1
        return NetworkParameters._make([*arrays[:first_block_index], arrays[first_block_index:]])
