"""The layout of the terms' coefficients in one vector, and their prior variances.

The *block variable* is a variable with many levels, such as the area, whose coefficients the solver
eliminates level by level. The vector has three segments.

- Shared: the coefficients of terms without the block variable.
- Level: those of terms with dense features of the block variable, such as its covariates.
- Local: for each level of the block variable, those of terms with its indicator.

A term with the block variable multiplies it by some *local features* of the other variables. So a
level coefficient acts as a prior mean of the local coefficients of one local feature.
"""

import math
from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints, get_spans, group_indices
from catsmooth.multilevel.kernels import Basis, KernelComponent
from catsmooth.multilevel.terms import ModelTerm, TermSelection, multiply_spectra


class VarianceComponent(NamedTuple):
    """The variance of a product of kernel components or, with none, of the cell effects.

    Attributes:
        order: The number of variables in its term, or None for the cell effects.
        is_sparsity: It multiplies each cell's sparsity score.
    """

    components: tuple[KernelComponent, ...]
    order: int | None
    is_sparsity: bool = False


# The cell effects have a variance common to all cells, and one proportional to its sparsity score.
CELL_COMPONENTS = slice(-2, None)


class CoefficientLayout:
    """The index of every coefficient, and the variance components that make up its prior.

    Attributes:
        shared_terms: The terms of the shared part, in order.
        local_products: The bases whose products are the local features, in order.
        level_features: `(level_count, level_width)`: the feature of each level coefficient.
        variance_components: The last two are those of the cell effects.
        spectra: `(rows, variance components)`. A coefficient's prior variance is its row times the
            components' variances. All levels share the rows of the local features.
        spectrum_rows: The row of each coefficient.
        sparse_orders: For each coefficient of a sparse term its order, and otherwise -1.
    """

    def __init__(self, selection: TermSelection, level_count: int) -> None:
        self.selection, self.level_count = selection, level_count
        split_terms = [(term, *term.split(selection.block_variable)) for term in selection.terms]
        self.shared_terms = [term for term, block_basis, _ in split_terms if block_basis is None]
        self.local_products = list(
            dict.fromkeys(other_bases for _, block_basis, other_bases in split_terms if block_basis)
        )
        widths = [math.prod(basis.width for basis in bases) for bases in self.local_products]
        local_columns = dict(zip(self.local_products, get_spans(widths), strict=True))
        self.local_width = sum(widths)

        rows: list[tuple[ModelTerm, Sequence[Basis], slice]] = []
        columns = get_spans([term.width for term in self.shared_terms])
        rows += zip(self.shared_terms, (t.bases for t in self.shared_terms), columns, strict=True)
        self.shared_width = end = sum(term.width for term in self.shared_terms)
        level_features, local_feature = [np.zeros((level_count, 0))], []
        for term, block_basis, other_bases in split_terms:
            if block_basis is not None and block_basis.features is not None:
                rows.append(
                    (term, (*other_bases, block_basis), slice(end, end := end + term.width))
                )
                level_features.append(
                    np.tile(
                        block_basis.features - block_basis.center, term.width // block_basis.width
                    )
                )
                local_feature += np.repeat(
                    np.r_[local_columns[other_bases]], block_basis.width
                ).tolist()
        self.level_features, self.level_width = np.hstack(level_features), len(local_feature)
        self._level_blocks = [
            (feature, np.array(columns), np.ascontiguousarray(self.level_features[:, columns]))
            for feature, columns in group_indices(local_feature).items()
        ]
        for term, block_basis, other_bases in split_terms:
            if block_basis is not None and block_basis.features is None:
                scalar = Basis(
                    block_basis.variables,
                    None,
                    np.zeros(1),
                    dict.fromkeys(block_basis.spectra, np.ones(1)),
                )
                columns_of_term = local_columns[other_bases]
                row_range = slice(end + columns_of_term.start, end + columns_of_term.stop)
                rows.append((term, (*other_bases, scalar), row_range))

        local_rows = np.tile(np.arange(end, end + self.local_width), level_count)
        self.spectrum_rows: Ints = np.append(np.arange(end), local_rows)
        self._build_spectra(rows, end + self.local_width)

    def _build_spectra(
        self, rows: Sequence[tuple[ModelTerm, Sequence[Basis], slice]], row_count: int
    ) -> None:
        """Set the variance components, and the loading of each row of `spectra` on each."""
        self.variance_components: list[VarianceComponent] = []
        self.term_rows = {term: row_range for term, _, row_range in rows}
        self.is_intercept, sparse_orders = np.zeros(row_count, bool), np.full(row_count, -1)
        entries = []
        for term, bases, row_range in rows:
            self.is_intercept[row_range] = not bases
            sparse_orders[row_range] = term.order if term.is_sparse else -1
            for components, spectrum in multiply_spectra(bases) if bases else ():
                self.variance_components.append(VarianceComponent(components, term.order))
                entries.append((row_range, spectrum))
        cells = VarianceComponent((), None)
        if (cell_term := self.selection.cell_term) is not None:
            cells = VarianceComponent(
                tuple(c for basis in cell_term.bases for c in basis.spectra), cell_term.order
            )
        self.variance_components.append(cells)
        self.variance_components.append(VarianceComponent((), None, is_sparsity=True))
        self.spectra = np.zeros((row_count, len(self.variance_components)))
        for column, (row_range, spectrum) in enumerate(entries):
            self.spectra[row_range, column] = spectrum
        self.sparse_orders: Ints = sparse_orders[self.spectrum_rows]

    @property
    def coefficient_count(self) -> int:
        """The length of the coefficient vector."""
        return len(self.spectrum_rows)

    def split(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the shared, level and local parts of `(coefficient_count, n)` values."""
        end = self.shared_width + self.level_width
        local = coefficients[end:].reshape(
            self.level_count, self.local_width, coefficients.shape[1]
        )
        return coefficients[: self.shared_width], coefficients[self.shared_width : end], local

    # With A_l the (local_width, level_width) matrix that turns the level coefficients into the
    # prior mean of level l's local coefficients:

    def spread_levels(self, values: Floats) -> Floats:
        """Return `A_l values` by level, `(level_count, local_width, n)`."""
        spread = np.zeros((self.level_count, self.local_width, values.shape[1]), values.dtype)
        for feature, columns, features in self._level_blocks:
            spread[:, feature] = features.astype(values.dtype, copy=False) @ values[columns]
        return spread

    def collect_levels(self, values: Floats) -> Floats:
        """Return `sum_l A_l' values_l`, `(level_width, n)`."""
        collected = np.zeros((self.level_width, values.shape[2]))
        for feature, columns, features in self._level_blocks:
            collected[columns] = features.T @ values[:, feature]
        return collected

    def collect_level_blocks(self, blocks: Floats) -> Floats:
        """Return `sum_l A_l' blocks_l A_l` of symmetric blocks, `(level_width, level_width)`."""
        collected = np.zeros((self.level_width, self.level_width))
        for (row_feature, rows, left), (
            column_feature,
            columns,
            right,
        ) in combinations_with_replacement(self._level_blocks, 2):
            product = left.T @ (blocks[:, row_feature, column_feature, None] * right)
            collected[np.ix_(rows, columns)], collected[np.ix_(columns, rows)] = product, product.T
        return collected

    def spread_level_covariance(self, covariance: Floats) -> Floats:
        """Return `A_l covariance A_l'` by level, `(level_count, local_width, local_width)`."""
        blocks = np.zeros((self.level_count, self.local_width, self.local_width))
        for (row_feature, rows, left), (
            column_feature,
            columns,
            right,
        ) in combinations_with_replacement(self._level_blocks, 2):
            blocks[:, row_feature, column_feature] = blocks[:, column_feature, row_feature] = (
                np.vecdot(left @ covariance[np.ix_(rows, columns)], right)
            )
        return blocks
