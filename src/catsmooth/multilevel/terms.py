"""The terms of the expanded product kernel, and their selection within a compute budget.

The prior covariance of the linear predictor is

    K(x, y) = sum over sets B of variables of  tau_B prod_{v in B} k_v(x_v, y_v).

Each product of one basis from each variable of `B` is a `ModelTerm`. Terms of high order, and any
that exceed the compute budget, are left to the cell effects.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.multilevel.kernels import Basis, KernelComponent, LevelKernel, build_agreement_basis

# The variable with the most levels is eliminated level by level, if it has at least this many.
# Fewer suffice past `_MANY_SUBGROUPS`, where a dense system would dominate the cost.
_MIN_BLOCK_LEVELS, _MIN_LARGE_BLOCK_LEVELS, _MANY_SUBGROUPS = 16, 6, 4096
# Floating-point operations in one iteration, and further ones for each cell, up to which main
# effects, pairs and triples are added.
_BUDGETS = ((4e10, 2e4), (1.5e9, 4e3), (6e7, 0.0))
# A joint table that omits a pair needs another kind of model, so its pairs get a larger budget.
_JOINT_PAIR_BUDGET = 1.5e10
# Up to this many levels, a square table has no block variable, which would exclude its diagonal.
_MAX_SQUARE_LEVELS = 100
_MAX_ARRAY_SIZE = 2**25
_MAX_TERMS_OF_AN_ORDER = 400


@dataclass(frozen=True, eq=False)
class ModelTerm:
    """A product of bases. With no basis it is the intercept.

    Attributes:
        order: Its number of variables, counting an outcome that has no basis of its own.
    """

    bases: tuple[Basis, ...]
    order: int

    @cached_property
    def width(self) -> int:
        """The number of coefficients."""
        return math.prod(basis.width for basis in self.bases)

    @cached_property
    def variables(self) -> tuple[int, ...]:
        """The indices of its variables."""
        return tuple(variable for basis in self.bases for variable in basis.variables)

    @property
    def is_sparse(self) -> bool:
        """Whether each coefficient belongs to one combination of levels."""
        return bool(self.bases) and all(basis.is_sparse for basis in self.bases)

    def split(self, variable: int | None) -> tuple[Basis | None, tuple[Basis, ...]]:
        """Return the basis of this variable, if the term has one, and the other bases."""
        block_basis = next((basis for basis in self.bases if basis.variables == (variable,)), None)
        return block_basis, tuple(basis for basis in self.bases if basis is not block_basis)


def evaluate_product(bases: Sequence[Basis], codes: Sequence[Ints]) -> Floats:
    """Return all products of one feature from each basis, with the last basis fastest."""
    product = np.ones((1, 1, 1))
    for basis in bases:
        product = product[..., None] * basis.evaluate(codes)[..., None, :]
        product = product.reshape(*product.shape[:2], -1)
    return product


def multiply_spectra(
    bases: Sequence[Basis],
) -> Iterator[tuple[tuple[KernelComponent, ...], Floats]]:
    """Yield each combination of one component from each basis, with its spectrum."""
    for factors in itertools.product(*(basis.spectra.items() for basis in bases)):
        spectra = [spectrum for _, spectrum in factors]
        product = reduce(np.multiply.outer, spectra, np.ones(())).ravel()
        yield tuple(component for component, _ in factors), product


@dataclass(frozen=True)
class TermSelection:
    """The terms of a model, and those that the compute budget excluded.

    Attributes:
        block_variable: The variable whose levels are eliminated one by one, if any.
        cell_term: The term that the cell effects stand for, if it would only duplicate them.
        omitted: The variable sets of main effects and pairs that exceeded the budget.
        operation_count: The floating-point operations of one iteration.
    """

    terms: list[ModelTerm]
    block_variable: int | None
    cell_term: ModelTerm | None
    omitted: list[tuple[int, ...]]
    variable_names: list[str]
    operation_count: float = 0.0


@dataclass(frozen=True)
class _ProblemSize:
    """The dimensions that decide the cost of an iteration. `model_matrix` explains the widths."""

    subgroup_count: int
    outcome_count: int
    pattern_count: int
    level_count: int
    shared_width: int = 0
    level_width: int = 0
    local_products: frozenset[tuple[Basis, ...]] = frozenset()

    def add_term(self, term: ModelTerm, block_variable: int | None) -> _ProblemSize:
        """Return the dimensions with `term` added."""
        block_basis, other_bases = term.split(block_variable)
        if block_basis is None:
            return replace(self, shared_width=self.shared_width + term.width)
        level_width = self.level_width + (0 if block_basis.features is None else term.width)
        return replace(
            self, level_width=level_width, local_products=self.local_products | {other_bases}
        )

    def count_operations(self) -> float:
        """Return the operation count of one iteration, or infinity if an array is too large."""
        shared, level, levels = self.shared_width, self.level_width, self.level_count
        local = sum(math.prod(basis.width for basis in bases) for bases in self.local_products)
        patterns, cells = (
            n * self.outcome_count for n in (self.pattern_count, self.subgroup_count)
        )
        sizes = patterns * shared, cells * local, levels * local * (shared + local), levels * level
        if max(sizes) > _MAX_ARRAY_SIZE:
            return math.inf
        return (
            4 * patterns * shared**2
            + 2 * self.subgroup_count * shared**2 * (self.outcome_count > 1)
            + 4 * cells * (shared + local) * (local + 20 * (local > 0 or self.outcome_count > 1))
            + 4 * levels * local * (shared**2 + local * shared + 4 * local**2)
            + 4 * levels * level * (level + shared + 20 * local)
            + 4 * (shared + level) ** 3
        )


def select_block_variable(kernels: Sequence[LevelKernel], subgroups: Ints) -> int | None:
    """Return the subgroup variable with the most levels, if it has many."""
    level_counts = [
        0 if kernel.is_covariate else kernel.level_count for kernel in kernels[: subgroups.shape[1]]
    ]
    minimum = _MIN_LARGE_BLOCK_LEVELS if len(subgroups) > _MANY_SUBGROUPS else _MIN_BLOCK_LEVELS
    if max(level_counts, default=0) < minimum:
        return None
    return int(np.argmax(level_counts))


def _is_square_table(kernels: Sequence[LevelKernel], varying: Sequence[int]) -> bool:
    """Return whether just two variables vary, with the same levels and not too many."""
    return (
        len(varying) == 2
        and max(kernels[variable].level_count for variable in varying) <= _MAX_SQUARE_LEVELS
        and build_agreement_basis(kernels, (varying[0], varying[1])) is not None
    )


def select_terms(
    kernels: Sequence[LevelKernel], subgroups: Ints, outcome_count: int, *, is_joint: bool = False
) -> TermSelection:
    """Return the terms of a model: lower orders first, and narrower terms first within an order.

    Args:
        kernels: Those of the subgroup variables, and then those of a multinomial's outcome
            variables. Every term of a multinomial holds an outcome variable.
        subgroups: `(subgroup_count, subgroup_variable_count)` codes of the observed subgroups.
        outcome_count: The linear predictors in each subgroup.
        is_joint: The subgroups are the cells of a joint table, so there is no outcome to count.
    """
    subgroup_variable_count = subgroups.shape[1]
    varying = [v for v, k in enumerate(kernels) if k.level_count > 1 and not k.is_covariate]
    has_outcome_kernels = is_joint or len(kernels) > subgroup_variable_count
    is_square = has_outcome_kernels and _is_square_table(kernels, varying)
    block = None if is_square else select_block_variable(kernels, subgroups)
    level_counts = [kernel.level_count for kernel in kernels[:subgroup_variable_count]]
    pattern_count = math.prod(n for variable, n in enumerate(level_counts) if variable != block)
    size = _ProblemSize(
        len(subgroups),
        outcome_count,
        min(pattern_count, len(subgroups)),
        0 if block is None else level_counts[block],
    )
    terms: list[ModelTerm] = []
    omitted, cell_term = [], None
    for depth, candidates in _list_terms(kernels, subgroups, block, is_joint=is_joint):
        fixed_budget, cell_budget = _BUDGETS[depth]
        fixed_budget = _JOINT_PAIR_BUDGET if is_joint and depth == 1 else fixed_budget
        budget = fixed_budget + cell_budget * len(subgroups) * outcome_count
        selected, enlarged = list[ModelTerm](), size
        for term in sorted(candidates, key=lambda term: term.width):
            if term.is_sparse and sorted(term.variables) == varying:
                cell_term = term
            elif (trial := enlarged.add_term(term, block)).count_operations() <= budget:
                selected, enlarged = [*selected, term], trial
            elif depth < 2:
                omitted.append(tuple(sorted(term.variables)))
            else:  # A subset of the triples would arbitrarily favor its variables.
                selected, enlarged = [], size
                break
        terms, size = terms + selected, enlarged
    omitted, names = list(dict.fromkeys(omitted)), [kernel.name for kernel in kernels]
    return TermSelection(terms, block, cell_term, omitted, names, size.count_operations())


def _list_terms(
    kernels: Sequence[LevelKernel], subgroups: Ints, block: int | None, *, is_joint: bool
) -> Iterator[tuple[int, list[ModelTerm]]]:
    """Yield the candidates of each order, with their index into the budgets."""
    subgroup_variable_count = subgroups.shape[1]
    is_multinomial = len(kernels) > subgroup_variable_count
    implicit_outcomes = 0 if is_joint or is_multinomial else 1
    bases = [kernel.build_bases(variable) for variable, kernel in enumerate(kernels)]
    if not is_multinomial:
        yield 0, [ModelTerm((), implicit_outcomes)]
    for size in range(1, 4 + is_multinomial):
        depth, terms = max(size - 1 - is_multinomial, 0), []
        if math.comb(len(kernels), size) > _MAX_TERMS_OF_AN_ORDER and depth == 2:
            return
        for variables in itertools.combinations(range(len(kernels)), size):
            if is_multinomial and variables[-1] < subgroup_variable_count:
                continue
            tiers = [depth if v < subgroup_variable_count else min(size - 1, 2) for v in variables]
            choices = (bases[v][tier] for v, tier in zip(variables, tiers, strict=True))
            products = list(itertools.product(*choices))
            if size == 2 and not implicit_outcomes and block not in variables:
                agreement = build_agreement_basis(kernels, (variables[0], variables[1]))
                products += [(agreement,)] if agreement else []
            terms += [ModelTerm(product, size + implicit_outcomes) for product in products]
        yield depth, terms
