"""Detection of outlying cells by deleted (leave-one-subgroup-out) deviance residuals.

The other subgroups predict that a cell's logit `f` is `Normal(m, v)`. With `l` the cell's binomial
log-likelihood, its squared residual is the penalized deviance

    r^2 = min_f [2 (max l - l(f)) + (f - m)^2 / v].

The p-value treats `r` as standard normal, with a Bonferroni correction for the number of cells.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np

from catsmooth.arrays import Floats, Ints, sum_by_index
from catsmooth.data.observations import Observations
from catsmooth.data.schema import Variable
from catsmooth.density.count_models import list_cells
from catsmooth.density.log_linear.sizes import SMALL_TABLE_CELLS
from catsmooth.errors import LimitError, Option, OptionError, is_real_number
from catsmooth.estimation.model_based.categorical_outcomes import fit_conditional_table
from catsmooth.estimation.model_based.model_sample import ModelSample
from catsmooth.estimation.results.base import MAX_DISPLAYED_ROWS, Result, format_conditions
from catsmooth.estimation.uncertainty.intervals import get_critical_value
from catsmooth.multilevel.heavy_tails import fit_univariate
from catsmooth.multilevel.likelihoods import Binomial, Multinomial, compute_logistic
from catsmooth.multilevel.solver import MultilevelFit
from catsmooth.text import format_count

# Screening one pair of columns costs its distinct rows plus a fixed overhead.
_MAX_SCREENING_COST = 2e9
_PAIR_OVERHEAD = 20_000
_MAX_PAIR_CELLS = 2**16
_MAX_FITTED_PAIRS = 8
# A residual above this makes a pair worth fitting, and a subgroup worth a refit without it.
_MIN_SCREENING_SCORE = 2.5
_CONTINUITY_CORRECTION = 0.35


class _OutlyingCell(NamedTuple):
    """A significant cell. The field order sorts the most significant first.

    Attributes:
        cell: The `(variable index, level code)` pairs that identify the cell.
    """

    pvalue: float
    negative_residual: float
    cell: tuple[tuple[int, int], ...]
    observed: float
    expected: float


@dataclass(frozen=True, eq=False, repr=False)
class Surprises(Result):
    """The outlying cells, with one row for each and the most significant first.

    The column `cell` describes each cell. A variable that the cell sums over is blank in its row.

    Attributes:
        observed: The number of the subgroup's observations with that outcome.
        expected: The number that the model predicts from the subgroup's size and the other
            subgroups.
        pvalue: The two-sided p-value, multiplied by the number of cells that were examined. The two
            cells of a binary outcome count as one.
        examined: The number of cells that were examined.
        level: The significance level.

    >>> import catsmooth as cs
    >>> outliers = cs.fit_table([[188, 12]] + [[199, 1]] * 30, names=["drug", "event"]).surprises()
    >>> outliers.cells, outliers.observed.tolist()
    (['drug=0, event=1'], [12])
    """

    labels: tuple[Variable, ...]
    row_codes: Ints
    observed: Ints
    expected: Floats
    pvalue: Floats
    examined: int
    level: float

    @property
    def cells(self) -> list[str]:
        """A description of each cell, such as `drug=0, event=1`."""
        return [str(self.labels[-1].levels[code]) for code in self.row_codes[:, -1]]

    def __len__(self) -> int:
        return len(self.row_codes)

    @override
    def get_label_codes(self, row_indices: Ints) -> Ints:
        return self.row_codes[row_indices]

    @override
    def numbers(self) -> dict[str, np.ndarray]:
        return {"observed": self.observed, "expected": self.expected, "pvalue": self.pvalue}

    @override
    def format_rows(self, limit: int = MAX_DISPLAYED_ROWS) -> list[list[str]]:
        # The last label, `cell`, repeats all the others.
        return [row[len(self.labels) - 1 :] for row in super().format_rows(limit)]

    @property
    @override
    def caption(self) -> str:
        outlier_count = f"{len(self):,}" if len(self) else "None"
        verb = "stands" if len(self) < 2 else "stand"
        caption = (
            f"{outlier_count} of {format_count(self.examined, 'cell')} {verb} out, "
            f"at an adjusted p-value of {self.level:g}."
        )
        if len(self):
            caption += " Expected is the model's prediction from the other subgroups."
        return caption


def find_surprises(
    observations: Observations, variables: Sequence[int], by: Sequence[int], level: float
) -> Surprises:
    """Return the outlying cells of the outcome `variables` in the subgroups of `by`.

    With no `variables`, all that are not in `by` are used. `level` is the family-wise error rate.
    """
    if not is_real_number(level) or not 0 < level <= 1:
        raise OptionError(Option("level", level), " must lie between 0 and 1, as 0.05 does.")
    sizes = observations.schema.level_counts
    outcomes = list(dict.fromkeys(variables)) or [v for v in range(len(sizes)) if v not in by]
    if not outcomes or set(outcomes) & set(by):
        raise OptionError(
            "Name at least one column as the outcome, and none of those in ", Option("by"), "."
        )
    if not by:
        return _search_table_and_pairs(observations, outcomes, level)
    if math.prod(sizes[v] for v in outcomes) > SMALL_TABLE_CELLS:
        raise LimitError("The outcome's columns have too many cells. Name one or two.")
    cell_count = math.prod(sizes[v] for v in [*by, *outcomes])
    outliers = list(_find_outlying_cells(observations, by, outcomes, cell_count, level))
    return _build_surprises(observations, [*by, *outcomes], outliers, cell_count, level)


def _search_table_and_pairs(
    observations: Observations, variables: Sequence[int], level: float
) -> Surprises:
    """Return the outlying cells of the full table of `variables` and of its two-way margins.

    These two families of tests split `level` equally. In each table, the variable with the fewest
    levels is the outcome.
    """
    sizes = observations.schema.level_counts
    pairs = list(itertools.combinations(variables, 2)) if len(variables) > 2 else []
    # A 2 x 2 table has too few subgroups for one of them to be an outlier.
    candidate_pairs = [(a, b) for a, b in pairs if 4 < sizes[a] * sizes[b] <= _MAX_PAIR_CELLS]
    if len(candidate_pairs) * (len(observations.counts) + _PAIR_OVERHEAD) > _MAX_SCREENING_COST:
        raise LimitError(
            f"There are too many pairs of the {len(variables):,} columns to search. Name a few."
        )
    pair_cell_count = sum(sizes[a] * sizes[b] for a, b in pairs)
    table_cell_count = math.prod(sizes[v] for v in variables)
    has_full_table = table_cell_count <= SMALL_TABLE_CELLS or len(variables) <= 3
    family_count = bool(pairs) + has_full_table

    # Each table is listed with its Bonferroni factor.
    tables = [(variables, family_count * table_cell_count)] if has_full_table else []
    for pair in _screen_pairs(observations, candidate_pairs):
        tables.append((pair, family_count * pair_cell_count))
    outliers: list[_OutlyingCell] = []
    for table, test_count in tables:
        outcome = min(reversed(table), key=lambda v: sizes[v] if sizes[v] > 1 else math.inf)
        by = [variable for variable in table if variable != outcome]
        outliers += _find_outlying_cells(observations, by, [outcome], test_count, level)
    examined_count = pair_cell_count + (table_cell_count if has_full_table else 0)
    label_variables = variables if has_full_table else []
    return _build_surprises(observations, label_variables, outliers, examined_count, level)


def _screen_pairs(
    observations: Observations, pairs: Sequence[tuple[int, int]]
) -> list[tuple[int, int]]:
    """Return the pairs of variables that are most likely to have an outlying cell.

    A pair's score is its largest Freeman-Tukey residual under independence,
    `sqrt(O) + sqrt(O + 1) - sqrt(4 E + 1)`, divided by a robust scale of all its residuals.
    """
    sizes = observations.schema.level_counts
    columns = np.ascontiguousarray(observations.codes.T, np.int32)
    scored_pairs = []
    for a, b in pairs:
        cell_index = columns[a] * sizes[b] + columns[b]
        counts = sum_by_index(cell_index, observations.counts, sizes[a] * sizes[b]).reshape(
            sizes[a], -1
        )
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / observations.sample_size
        residuals = np.abs(np.sqrt(counts) + np.sqrt(counts + 1) - np.sqrt(4 * expected + 1))
        robust_scale = max(1, 1.5 * np.median(residuals))
        scored_pairs.append((residuals.max() / robust_scale, (a, b)))
    best_pairs = sorted(scored_pairs, reverse=True)[:_MAX_FITTED_PAIRS]
    return [pair for score, pair in best_pairs if score > _MIN_SCREENING_SCORE]


def _find_outlying_cells(
    observations: Observations,
    by: Sequence[int],
    outcomes: Sequence[int],
    test_count: int,
    level: float,
) -> Iterator[_OutlyingCell]:
    """Yield the cells whose deleted residual is significant at `level / test_count`."""
    sample = ModelSample(observations)
    for variable in [*by, *outcomes]:
        sample = sample.add_variable(variable)
    predictors = sample.sort_variables(by)
    outcome_cells = list_cells(sample.get_kernels(outcomes))
    if len(outcome_cells) < 2:
        return
    model = fit_conditional_table(sample, predictors, outcomes)
    fit = model.fit
    residuals, proportions = _compute_residuals(fit)
    if residuals.max() > _MIN_SCREENING_SCORE:
        # An outlier inflates the variance components, so they are estimated again without it.
        extreme_subgroup = int(residuals.max(axis=1).argmax())
        assert isinstance(fit.likelihood, Binomial | Multinomial)
        held_out_fit = fit.refit_variances(fit.likelihood.drop_subgroup(extreme_subgroup))
        refitted_residuals, refitted_proportions = _compute_residuals(held_out_fit)
        residuals[extreme_subgroup] = refitted_residuals[extreme_subgroup]
        proportions[extreme_subgroup] = refitted_proportions[extreme_subgroup]
    counts = model.quasi_counts.observation_counts
    if len(outcome_cells) == 2:  # The two cells are one test, which is reported for the rarer.
        event_mask = np.arange(2) == (counts[:, 1].sum() <= counts[:, 0].sum())
        residuals = residuals * event_mask
        proportions = np.hstack([1 - proportions, proportions])
        test_count = max(test_count // 2, 1)
    threshold = get_critical_value(1 - np.clip(level / test_count, 1e-15, 0.998))
    for subgroup, outcome in np.argwhere(residuals >= threshold).tolist():
        codes = [*fit.subgroups[subgroup].tolist(), *outcome_cells[outcome].tolist()]
        residual = float(residuals[subgroup, outcome])
        yield _OutlyingCell(
            pvalue=min(1, test_count * math.erfc(residual / math.sqrt(2))),
            negative_residual=-residual,
            cell=tuple(sorted(zip([*predictors, *outcomes], codes, strict=True))),
            observed=counts[subgroup, outcome],
            expected=counts[subgroup].sum() * proportions[subgroup, outcome],
        )


def _compute_residuals(fit: MultilevelFit) -> tuple[Floats, Floats]:
    """Return each cell's absolute deleted deviance residual, and its predicted proportion.

    The prediction `Normal(m, v)` is the cavity distribution of the cell's logit, plus the variance
    of a non-outlying cell-level random effect.
    """
    likelihood, cavity = fit.compute_cavity()
    assert isinstance(likelihood, Binomial)
    trial_counts = likelihood.successes + likelihood.failures
    expected = trial_counts * compute_logistic(cavity.mean + likelihood.offset)
    excess = likelihood.successes - expected
    successes = likelihood.successes - excess.clip(-_CONTINUITY_CORRECTION, _CONTINUITY_CORRECTION)
    corrected_likelihood = Binomial(successes, trial_counts - successes, likelihood.offset)
    variance = cavity.variance + fit.get_ordinary_variances(fit.log_variances).cells
    mode = fit_univariate(corrected_likelihood, cavity.mean, variance).mode
    saturated_logits = (
        np.log(np.maximum(successes, 1e-50) / np.maximum(trial_counts - successes, 1e-50))
        - likelihood.offset
    )
    half_deviance = (
        corrected_likelihood.evaluate(saturated_logits).log_likelihood
        - corrected_likelihood.evaluate(mode).log_likelihood
    )
    residuals = np.sqrt(np.maximum(2 * half_deviance + (mode - cavity.mean) ** 2 / variance, 0))
    return residuals, expected / np.maximum(trial_counts, 1e-300)


def _build_surprises(
    observations: Observations,
    label_variables: Sequence[int],
    outliers: list[_OutlyingCell],
    examined_count: int,
    level: float,
) -> Surprises:
    """Return the result, with a column for `label_variables` and any other that a cell uses."""
    outliers = sorted(outliers)
    cells = [dict(outlier.cell) for outlier in outliers]
    cell_variables = sorted({index for cell in cells for index in cell})
    variables = {
        index: observations.schema.variables[index] for index in [*label_variables, *cell_variables]
    }
    # Each label ends with a missing level, which marks a variable that the cell sums over.
    labels = []
    for variable in variables.values():
        levels = variable.levels if variable.has_missing else (*variable.levels, None)
        labels.append(Variable(variable.name, levels, variable.is_ordered))
    blank_codes = [len(variable.levels) - 1 for variable in labels]
    row_codes, descriptions = [], []
    for row_index, cell in enumerate(cells):
        row_codes.append([*map(cell.get, variables, blank_codes, strict=True), row_index])
        cell_levels = {
            variable.name: variable.levels[cell[index]]
            for index, variable in variables.items()
            if index in cell
        }
        descriptions.append(format_conditions(cell_levels))
    column_name = "cell_2" if "cell" in observations.schema.names else "cell"
    return Surprises(
        labels=(*labels, Variable(column_name, tuple(descriptions) or (None,))),
        row_codes=np.array(row_codes, np.int32).reshape(len(cells), len(variables) + 1),
        observed=np.array([outlier.observed for outlier in outliers], np.int64),
        expected=np.array([outlier.expected for outlier in outliers]),
        pvalue=np.array([outlier.pvalue for outlier in outliers]),
        examined=examined_count,
        level=level,
    )
