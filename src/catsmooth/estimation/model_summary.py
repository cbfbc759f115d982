"""The summary of a fitted multilevel model: its terms, variance components and coefficients."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from catsmooth.errors import CatsmoothWarning
from catsmooth.multilevel.coefficients import VarianceComponent
from catsmooth.multilevel.solver import MultilevelFit
from catsmooth.text import align_columns, format_count

_MAX_DISPLAYED_ROWS = 12
_MAX_DISPLAYED_TERMS = 6


class Coefficient(NamedTuple):
    """A covariate's coefficient on the link scale, per standard deviation of the covariate."""

    estimate: float
    standard_error: float


@dataclass(frozen=True, repr=False)
class ModelSummary:
    """The multilevel model that produced a result.

    Attributes:
        likelihood: The distribution of the data, and its link function.
        terms: The main effects and interactions in the model.
        omitted_terms: The main effects and two-way interactions that exceeded the compute budget
            entirely, and that the cell-level random effects absorb. A term with any fitted
            component is in `terms` instead, and `variance_components` lists those components.
        variance_components: The variance of each component on the link scale, largest first.
        coefficients: The coefficient of each covariate, unless the outcome has more than two
            levels.
        cell_count: The number of observed subgroups, or of cells in a joint table.
        iteration_count: The number of iterations of the solver.
        converged: Whether this model, and every other model that the result uses, converged.
    """

    likelihood: str
    terms: tuple[str, ...]
    omitted_terms: tuple[str, ...]
    variance_components: dict[str, float]
    coefficients: dict[str, Coefficient]
    cell_count: int
    iteration_count: int
    converged: bool

    def __repr__(self) -> str:
        status = "converged" if self.converged else "DID NOT CONVERGE"
        overview = [
            [
                "Model",
                f"multilevel; {self.likelihood}; {format_count(self.cell_count, 'cell')} fitted",
            ],
            ["Terms", _format_terms(self.terms) or "an intercept"],
            *([["Too large", _format_terms(self.omitted_terms)]] if self.omitted_terms else []),
            ["Fit", f"{status} in {format_count(self.iteration_count, 'iteration')}"],
        ]
        components = [
            [name, f"{variance:.3g}", f"{variance**0.5:.3g}"]
            for name, variance in self.variance_components.items()
        ]
        lines = [
            *align_columns(overview, left=2),
            "",
            *_format_table(["Variance component", "variance", "std. dev."], components),
        ]
        if self.coefficients:
            coefficients = [
                [name, f"{estimate:.3g}", f"{standard_error:.3g}"]
                for name, (estimate, standard_error) in self.coefficients.items()
            ]
            lines += [
                "",
                *_format_table(["Covariate, per std. dev.", "slope", "std. error"], coefficients),
            ]
        return "\n".join(lines)


def _format_terms(names: Sequence[str]) -> str:
    """Return the first `_MAX_DISPLAYED_TERMS` names, and the number of the others."""
    text = ", ".join(names[:_MAX_DISPLAYED_TERMS])
    hidden_count = len(names) - _MAX_DISPLAYED_TERMS
    return f"{text} and {hidden_count:,} more" if hidden_count > 0 else text


def _format_table(header: list[str], rows: list[list[str]]) -> list[str]:
    """Return aligned lines for the first `_MAX_DISPLAYED_ROWS` rows."""
    lines = align_columns([header, *rows[:_MAX_DISPLAYED_ROWS]], left=1)
    hidden_count = len(rows) - _MAX_DISPLAYED_ROWS
    return [*lines, f"... and {hidden_count:,} more."] if hidden_count > 0 else lines


def summarize_fits(fits: Sequence[MultilevelFit]) -> ModelSummary | None:
    """Return the summary of the last fit, and warn if any fit has not converged."""
    if not fits:
        return None
    has_converged = all(fit.converged for fit in fits)
    if not has_converged:
        message = (
            "The multilevel model did not converge, so its estimates and intervals may be inexact."
        )
        warnings.warn(CatsmoothWarning(message, " Compare them with `raw`."), stacklevel=2)
    fit = fits[-1]
    terms, omitted_terms = _list_terms(fit)
    return ModelSummary(
        likelihood=fit.likelihood.name,
        terms=terms,
        omitted_terms=omitted_terms,
        variance_components=_collect_variance_components(fit),
        coefficients=_collect_coefficients(fit),
        cell_count=len(fit.subgroups),
        iteration_count=fit.iteration_count,
        converged=has_converged,
    )


def _list_terms(fit: MultilevelFit) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names of the fitted terms and of the omitted terms, which are disjoint."""
    selection = fit.layout.selection

    def format_term(variables: Sequence[int]) -> str:
        return " x ".join(selection.variable_names[index] for index in variables)

    fitted_sets = dict.fromkeys(
        tuple(sorted(term.variables))
        for term in [*selection.terms, selection.cell_term]
        if term and term.bases
    )
    # One set of variables can have several terms, of which only some may exceed the budget.
    omitted_sets = [variables for variables in selection.omitted if variables not in fitted_sets]
    return tuple(map(format_term, fitted_sets)), tuple(map(format_term, omitted_sets))


def _collect_variance_components(fit: MultilevelFit) -> dict[str, float]:
    """Return the variance of each component by name, largest first."""
    names = [_format_component(component) for component in fit.layout.variance_components]
    variances = dict(zip(names, np.exp(fit.log_variances).tolist(), strict=True))
    if not fit.cell_spectra[..., 1].any():  # The last component, for rare cells, is unused.
        del variances[names[-1]]
    return dict(sorted(variances.items(), key=lambda item: -item[1]))


def _collect_coefficients(fit: MultilevelFit) -> dict[str, Coefficient]:
    """Return the coefficient of each covariate's linear main effect, by name."""
    coefficients = {}
    for term, rows in fit.layout.term_rows.items():
        for component in term.bases[0].spectra if len(term.bases) == 1 else ():
            if component.kind == "slope" and len(fit.outcomes) == 1:
                estimate = float(fit.effects.coefficients[rows.start])
                standard_error = float(np.sqrt(fit.system.dense_covariance[rows.start, rows.start]))
                name = f"{component.variable}: {component.source}"
                coefficients[name] = Coefficient(estimate, standard_error)
    return coefficients


def _format_component(variance_component: VarianceComponent) -> str:
    """Return the name of a variance component, such as `age (trend) x sex`."""
    if variance_component.is_sparsity:
        return "rare cells"
    factors = [
        variable if kind.endswith("levels") else f"{variable} ({f'{source} {kind}'.strip()})"
        for variable, kind, source, _ in variance_component.components
    ]
    return " x ".join(factors) or "cells"
