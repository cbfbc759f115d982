"""The design matrix of the additive ridge GLM."""

from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from catsmooth.arrays import Floats, get_spans, group_indices, split_rows, stack_sparse_rows
from catsmooth.io.encoding.queries import Query
from catsmooth.io.model_files.archive import StateDict, get_validated_array
from catsmooth.predict.ensemble.embedding import Embedding
from catsmooth.predict.query_rows import take_rows
from catsmooth.predict.ridge_glm import ColumnBlock, multiply_blocks
from catsmooth.predict.tuning import TUNING

_MIN_SPARSE_COLUMNS = 256
_MAX_SPARSE_DENSITY = 0.1


class AdditiveDesign(NamedTuple):
    """The features of a generalized additive model on an `Embedding`.

    The columns are, in order: the Euclidean coordinates, a constant, a linear term and a cosine
    basis for each continuous variable, and an indicator for each level of each Hamming coordinate.
    Methods that take `rows` and `points` expect `points = embedding.embed_rows(rows)`.

    Attributes:
        intercept_scale: The value of the constant column.
        cosine_amplitudes: These decrease with the frequency, so one penalty favors smooth curves.
    """

    embedding: Embedding
    intercept_scale: float
    cosine_amplitudes: Floats

    @classmethod
    def from_embedding(cls, embedding: Embedding) -> AdditiveDesign:
        """Return the design with the default number of cosines."""
        max_cosines = TUNING.max_total_cosines // max(embedding.continuous_count, 1)
        frequencies = np.arange(1, min(TUNING.cosine_count, max_cosines) + 1)
        return cls(embedding, TUNING.intercept_scale, TUNING.cosine_amplitude / frequencies)

    @property
    def common_column_count(self) -> int:
        """The number of columns before the Hamming indicators. They have a common penalty."""
        basis_count = self.embedding.continuous_count * (1 + len(self.cosine_amplitudes))
        return self.embedding.euclidean_count + 1 + basis_count

    @property
    def column_count(self) -> int:
        """The number of columns of the design matrix."""
        return self.common_column_count + sum(self.embedding.hamming_level_counts)

    def build_blocks(self, rows: Query, points: Floats) -> list[ColumnBlock]:
        """Return the design matrix in column blocks, ending with one per Hamming coordinate."""
        level_ids = points[:, self.embedding.euclidean_count :].T
        level_counts = self.embedding.hamming_level_counts
        indicators = map(_build_indicators, level_ids, level_counts, strict=True)
        return [*self._build_common_blocks(rows, points), *indicators]

    def predict_scores(self, coefficients: Floats, rows: Query, points: Floats) -> Floats:
        """Return the linear predictor `(outputs, rows)` for `coefficients` `(outputs, columns)`."""
        scores = np.empty((len(coefficients), len(points)))
        for batch in split_rows(len(points), self.common_column_count // 8):
            blocks = self._build_common_blocks(take_rows(rows, batch), points[batch])
            scores[:, batch] = multiply_blocks(coefficients, blocks)
        start = self.common_column_count
        level_ids = points[:, self.embedding.euclidean_count :].T.astype(np.intp)
        for levels, level_count in zip(level_ids, self.embedding.hamming_level_counts, strict=True):
            scores += coefficients[:, start + levels] * (levels >= 0)
            start += level_count
        return scores

    def compute_effect_sizes(self, coefficients: Floats, rows: Query, points: Floats) -> Floats:
        """Return the standard deviation of each variable's term, maximized over the outputs."""
        embedding = self.embedding
        euclidean_count = embedding.euclidean_count
        features = np.hstack([points[:, :euclidean_count], self._build_basis(rows, points)])
        column_variables = np.concatenate(
            [
                embedding.variable_index[:euclidean_count],
                [-1],  # The constant column belongs to no variable.
                np.tile(embedding.continuous_variables, 1 + len(self.cosine_amplitudes)),
            ]
        )
        effect_sizes = np.zeros(len(embedding.schema.level_counts))
        for variable_index, column_indices in group_indices(column_variables.tolist()).items():
            if variable_index >= 0:
                terms = features[:, column_indices] @ coefficients[:, column_indices].T
                effect_sizes[variable_index] = terms.std(axis=0).max()
        effect_sizes[embedding.hamming_variables] += self.compute_hamming_effect_sizes(coefficients)
        return effect_sizes

    def compute_hamming_effect_sizes(self, coefficients: Floats) -> Floats:
        """Return the standard deviation of the level coefficients of each Hamming coordinate."""
        level_coefficients = coefficients[:, self.common_column_count :]
        level_spans = get_spans(self.embedding.hamming_level_counts)
        return np.array([level_coefficients[:, span].std(axis=1).max() for span in level_spans])

    def to_dict(self) -> StateDict:
        """Return the `embedding` and `feature_sizes` fields of a model file."""
        feature_scales = np.append(self.intercept_scale, self.cosine_amplitudes)
        return {"embedding": self.embedding.to_dict(), "feature_sizes": feature_scales}

    @classmethod
    def from_dict(cls, record: StateDict, embedding: Embedding) -> AdditiveDesign:
        """Return the design that `to_dict` saved, given its embedding."""
        feature_scales = get_validated_array(record, "feature_sizes", len(record["feature_sizes"]))
        return cls(embedding, float(feature_scales[0]), feature_scales[1:])

    def _build_common_blocks(self, rows: Query, points: Floats) -> list[ColumnBlock]:
        """Return the columns before the Hamming indicators, with mostly zero coordinates in CSR."""
        coordinates = points[:, : self.embedding.euclidean_count]
        basis = self._build_basis(rows, points)
        if (
            coordinates.shape[1] > _MIN_SPARSE_COLUMNS
            and np.count_nonzero(coordinates) < _MAX_SPARSE_DENSITY * coordinates.size
        ):
            batches = split_rows(*coordinates.shape)
            return [stack_sparse_rows(coordinates[batch] for batch in batches), basis]
        return [np.hstack([coordinates, basis])]

    def _build_basis(self, rows: Query, points: Floats) -> Floats:
        """Return the constant, the linear terms and the cosines `a_k cos(k pi position)`."""
        embedding, continuous_count = self.embedding, self.embedding.continuous_count
        basis_count = self.common_column_count - embedding.euclidean_count
        basis = np.empty((len(points), basis_count), np.float32)
        basis[:, 0] = self.intercept_scale
        values = embedding.extract_continuous_values(rows)
        basis[:, 1 : 1 + continuous_count] = embedding.scaler.compute_linear_terms(values)
        angles = np.pi * embedding.compute_positions(points)
        frequencies = np.arange(1, len(self.cosine_amplitudes) + 1, dtype=np.float32)[:, None]
        amplitudes = self.cosine_amplitudes.astype(np.float32)[:, None]
        cosines = amplitudes * np.cos(frequencies * angles[:, None])
        cosine_count = len(frequencies) * continuous_count
        basis[:, 1 + continuous_count :] = cosines.reshape(len(points), cosine_count)
        return basis


def _build_indicators(levels: Floats, level_count: int) -> sparse.csr_array:
    """Return the one-hot matrix of `levels`, with a zero row for each negative level."""
    known_mask = levels >= 0
    ones = np.ones(known_mask.sum(), np.float32)
    column_indices = levels[known_mask].astype(np.int32)
    row_offsets = np.append(0, known_mask.cumsum())
    return sparse.csr_array((ones, column_indices, row_offsets), (len(levels), level_count))
