"""The poststratification table: a population as weighted cells.

The table starts from the population totals, or from the subgroups of a query. Each call to
`Population.extend` fits a model of more variables `y` and splits every cell `x`,

    weight(x, y) = weight(x) p(y | x),

so the errors in the log weights add. An estimate is a ratio of sums over the cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from catsmooth.arrays import Bools, Floats, Ints
from catsmooth.compute.space import MAX_TABLE_CELLS, Space
from catsmooth.data.population_totals import PopulationTotals
from catsmooth.density.count_models import list_cells
from catsmooth.density.poststratified.raking import Raking, to_dense_margins
from catsmooth.errors import LimitError
from catsmooth.estimation.model_based.categorical_outcomes import (
    CategoricalPosterior,
    fit_categorical_outcomes,
)
from catsmooth.estimation.model_based.model_sample import ModelSample
from catsmooth.estimation.uncertainty.delta_method import ErrorSampler
from catsmooth.multilevel.noise import Noise, to_factor
from catsmooth.multilevel.solver import MultilevelFit


@dataclass(frozen=True, eq=False)
class Population:
    """The cells of a poststratification table, with the posterior of their weights.

    Attributes:
        codes: Each cell's level of each variable.
        weights: Each cell's proportion of the population, or of its subgroup.
        draw_log_errors: The sampler of errors in the log weights, or None if they are exact.
        size: The population size, if it is finite.
        sampling_fraction: The sample size divided by the population size.
        fits: The models that the weights depend on.
        draw_size: The largest number of intermediate values in one draw.
    """

    codes: dict[int, Ints]
    weights: Floats
    draw_log_errors: ErrorSampler | None = None
    size: float | None = None
    sampling_fraction: float = 0.0
    fits: Sequence[MultilevelFit] = field(default_factory=tuple)
    draw_size: int = 1

    def __len__(self) -> int:
        return len(self.weights)

    def select(self, selected_mask: Bools) -> Population:
        """Return the cells in `selected_mask` that have a positive weight."""
        cell_indices = np.flatnonzero(selected_mask & (self.weights > 0))
        if len(cell_indices) == len(self):
            return self
        sampler = self.draw_log_errors and _SelectedErrors(self.draw_log_errors, cell_indices)
        codes = {variable: column[cell_indices] for variable, column in self.codes.items()}
        return replace(
            self, codes=codes, weights=self.weights[cell_indices], draw_log_errors=sampler
        )

    def compute_finite_population_factors(self) -> Floats | None:
        """Return each cell's `(1 - f) / N`, or None if the population is infinite.

        `f` is the sampling fraction and `N` the cell's population size. Multiplied by the variance
        of one observation, this is the variance of the cell's finite-population mean.
        """
        if self.size is None:
            return None
        return (1 - self.sampling_fraction) / np.maximum(self.size * self.weights, 1e-300)

    def extend(self, sample: ModelSample, variables: Sequence[int]) -> Population:
        """Return the population with every cell split by `variables`, as their model predicts."""
        outcome_cells = list_cells(sample.get_kernels(variables))
        if len(self) * len(outcome_cells) > MAX_TABLE_CELLS:
            raise LimitError(
                f"The census and the question's columns make more than {MAX_TABLE_CELLS:,} cells. "
                "Use fewer columns in either."
            )
        posterior = fit_categorical_outcomes(sample, self.codes, len(self), variables)
        probabilities = posterior.probabilities
        codes = {
            variable: column.repeat(len(outcome_cells)) for variable, column in self.codes.items()
        }
        for variable, column in sample.decode_rows(variables, outcome_cells).items():
            codes[variable] = np.tile(column, len(self))
        return replace(
            self,
            codes=codes,
            weights=(self.weights[:, None] * probabilities).ravel(),
            draw_log_errors=_ExtendedErrors(
                self.draw_log_errors,
                posterior,
                probabilities,
                self.compute_finite_population_factors(),
            ),
            fits=(*self.fits, *posterior.fits),
            draw_size=max(
                self.draw_size, probabilities.size, *(fit.draw_size for fit in posterior.fits)
            ),
        )


def build_census_population(sample: ModelSample, census: PopulationTotals) -> Population:
    """Return the cells of the population totals.

    One table of totals is used as it is. For several margins, the sample's smoothed joint table is
    raked to them.
    """
    observations, first_margin = sample.observations, census.margins[0]
    size = float(first_margin.totals.sum()) if census.has_counts else None
    sampling_fraction = 0.0 if size is None else min(observations.sample_size / size, 1.0)
    if len(census.margins) == 1:
        codes = dict(zip(first_margin.variable_indices, first_margin.codes.T, strict=True))
        weights = first_margin.totals / first_margin.totals.sum()
        return Population(codes, weights, None, size, sampling_fraction)
    level_counts = [
        sample.variables[index].kernel.level_count if index in census.variable_indices else 1
        for index in range(len(observations.schema.variables))
    ]
    space = Space.from_nominal_sizes(level_counts)
    raking = Raking(space, to_dense_margins(census.margins, space))
    single_cell = Population({}, np.ones(1))
    seed_table = single_cell.extend(replace(sample, cell_covariate=None), census.variable_indices)
    assert seed_table.draw_log_errors is not None
    weights = seed_table.weights * raking.compute_factors(seed_table.weights)
    sampler = _RakedErrors(seed_table.draw_log_errors, raking, weights)
    return replace(
        seed_table,
        weights=weights,
        draw_log_errors=sampler,
        size=size,
        sampling_fraction=sampling_fraction,
    )


@dataclass(frozen=True, eq=False)
class _SelectedErrors:
    """A sampler of the errors in a subset of the cells."""

    sampler: ErrorSampler
    cell_indices: Ints

    def __call__(self, draw_count: int, noise: Noise) -> Floats:
        return self.sampler(draw_count, noise)[self.cell_indices]


@dataclass(frozen=True, eq=False)
class _RakedErrors:
    """A sampler of the errors in a raked table, whose margins are exact."""

    sampler: ErrorSampler
    raking: Raking
    weights: Floats

    def __call__(self, draw_count: int, noise: Noise) -> Floats:
        return self.raking.remove_margin_errors(self.weights, self.sampler(draw_count, noise))


@dataclass(frozen=True, eq=False)
class _ExtendedErrors:
    """A sampler of the errors in `log weight(x) + log p(y | x)`."""

    sampler: ErrorSampler | None
    posterior: CategoricalPosterior
    probabilities: Floats
    finite_population_factors: Floats | None

    def __call__(self, draw_count: int, noise: Noise) -> Floats:
        errors = self.posterior.draw_log_errors(draw_count, noise)
        if self.finite_population_factors is not None:
            # A finite cell's actual proportions vary around `p` with the multinomial covariance.
            variances = self.finite_population_factors[:, None] / np.maximum(
                self.probabilities, 1e-30
            )
            multinomial_noise = noise(errors.shape)
            multinomial_noise *= to_factor(np.sqrt(variances))
            errors += multinomial_noise
            errors -= to_factor(self.probabilities).mT @ multinomial_noise
        if self.sampler is not None:
            errors += self.sampler(draw_count, noise)[:, None]
        return errors.reshape(-1, draw_count)
