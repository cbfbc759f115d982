"""Log sampling rates and log response rates as covariates, against informative sampling.

If oversampled levels also differ in the outcome, shrinking every level toward one mean biases their
population-weighted sum toward the oversampled levels. Adding the log sampling rate as a covariate
removes that bias. For a level with `n` observations, where proportional sampling would give `e`,
the rate is the Poisson-gamma posterior mean

    rate = (n + shape) / (e + shape),

with the prior's `shape` estimated by the method of moments.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from catsmooth.arrays import Bools, Floats, sum_by_index
from catsmooth.data.distinct import find_row_indices
from catsmooth.data.population_totals import PopulationMargin, PopulationTotals
from catsmooth.density.poststratified.raking import compute_raking_factors
from catsmooth.estimation.model_based.model_sample import CellCovariate, ModelSample
from catsmooth.estimation.queries.selection import sum_included
from catsmooth.multilevel.kernels import LevelKernel

_SAMPLING_RATE_NAME = "log sampling rate"
# With fewer levels the effects are hardly shrunk, so no covariate is needed.
_MIN_LEVEL_COUNT = 6
# The overdispersion of the counts must exceed this many standard errors.
_MIN_Z_SCORE = 3.0
# The rates of cells are rounded to this many equally spaced values.
_BIN_COUNT = 9


def add_sampling_rates(sample: ModelSample, census: PopulationTotals) -> ModelSample:
    """Return the sample with log sampling rates for the levels and the cells of `census`."""
    observations = sample.observations
    for variable in census.variable_indices:
        kernel, level_map = sample.variables[variable]
        if kernel.level_count < _MIN_LEVEL_COUNT:
            continue
        margin = next(margin for margin in census.margins if variable in margin.variable_indices)
        margin_codes = margin.codes[:, margin.variable_indices.index(variable)]
        totals = sum_by_index(margin_codes, margin.totals, len(level_map))
        counts = sum_by_index(observations.codes[:, variable], observations.counts, len(level_map))
        counts = counts * (totals > 0)
        log_rates = _estimate_log_rates(counts, totals / totals.sum() * counts.sum())
        if log_rates is not None:
            # The coefficient is estimated from sampled levels, so the others get the mean rate.
            log_rates = np.where(counts > 0, log_rates, np.average(log_rates, weights=counts))
            covariate = {_SAMPLING_RATE_NAME: log_rates[level_map >= 0]}
            sample = sample.add_covariates(variable, covariate)
    largest_margin = max(census.margins, key=lambda margin: len(margin.totals))
    return replace(sample, cell_covariate=_build_cell_covariate(sample, largest_margin))


def add_response_rates(
    sample: ModelSample, variables: Sequence[int], known_mask: Bools
) -> ModelSample:
    """Return the sample with the levels' log response rates as covariates, where they vary.

    A level with a low response rate is not exchangeable with the others.

    Args:
        known_mask: The distinct rows in which the outcome is known.
    """
    observations = sample.observations
    for variable in variables:
        kernel, level_map = sample.variables[variable]
        row_levels = level_map[observations.codes[:, variable]]
        counts = sum_included(row_levels, observations.counts, kernel.level_count)
        response_counts = sum_included(
            row_levels, observations.counts * known_mask, kernel.level_count
        )
        expected = counts * response_counts.sum() / np.maximum(counts.sum(), 1)
        log_rates = _estimate_log_rates(response_counts, expected)
        if log_rates is not None:
            sample = sample.add_covariates(variable, {"log response rate": log_rates})
    return sample


def _build_cell_covariate(sample: ModelSample, margin: PopulationMargin) -> CellCovariate | None:
    """Return the cells' log sampling rates net of the main effects, or None if they are equal."""
    if len(margin.variable_indices) < 2:
        return None
    observations = sample.observations
    row_cells = find_row_indices(margin.codes, observations.codes[:, list(margin.variable_indices)])
    counts = sum_included(row_cells, observations.counts, len(margin.totals))
    # Raking the population totals to the sample's one-way margins accounts for the main effects.
    targets = [(codes, sum_by_index(codes, counts)) for codes in margin.codes.T]
    expected = margin.totals * compute_raking_factors(margin.totals, targets, max_sweeps=10)
    if (log_rates := _estimate_log_rates(counts, expected)) is None:
        return None
    bin_centers = np.linspace(log_rates.min(), log_rates.max(), _BIN_COUNT)
    bin_width = bin_centers[1] - bin_centers[0]
    log_rates = np.append(log_rates, np.median(log_rates))  # Any other cell gets the median.
    bin_indices = np.rint((log_rates - bin_centers[0]) / bin_width).astype(np.intp)
    bin_counts = sum_by_index(bin_indices[:-1], counts, _BIN_COUNT) + 0.5
    kernel = LevelKernel(
        "census cell",
        bin_counts / bin_counts.sum(),
        covariates={_SAMPLING_RATE_NAME: bin_centers},
        is_covariate=True,
    )
    return CellCovariate(kernel, margin.variable_indices, margin.codes, bin_indices)


def _estimate_log_rates(counts: Floats, expected: Floats) -> Floats | None:
    """Return the shrunken `log(counts / expected)`, or None if there is no overdispersion.

    Under Poisson sampling, `sum((n - e)^2 - n)` has mean zero and variance `2 sum(e^2)`. If the
    true rates vary, its mean is `sum(e^2)` times their variance, which is `1 / shape`.
    """
    weights = 1 / (1 + expected)  # Large cells would otherwise dominate the sums.
    overdispersion = weights @ ((counts - expected) ** 2 - counts)
    if overdispersion <= _MIN_Z_SCORE * np.sqrt(2 * weights**2 @ expected**2):
        return None
    shape = weights @ expected**2 / overdispersion
    return np.log((counts + shape) / (expected + shape))
