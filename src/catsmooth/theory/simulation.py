"""Evaluation of a bandwidth selector or another estimator on samples from a known table."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import gammaln, rel_entr

from catsmooth.arrays import Floats, Ints, split_range
from catsmooth.compute.leave_one_out import LeaveOneOut
from catsmooth.density.kernel.selection.bandwidth import BANDWIDTH_SELECTORS
from catsmooth.density.kernel.selection.criteria import SQUARED_ERROR_NAMES, CriterionName
from catsmooth.errors import LimitError, Option, OptionError, check_choice, validate_integer
from catsmooth.seeds import Seed, create_generator
from catsmooth.theory.batch_selection import select_batch_bandwidths
from catsmooth.theory.smoother import BATCH_CELLS, TableSmoother, prepare_table
from catsmooth.theory.validation import AxisSelection, KernelOption, validate_distribution

MAX_SIMULATED_CELLS = 2**25
# If both k and N - k exceed this, C(N, k) is far above the limit and need not be computed.
_MAX_BINOMIAL_ORDER = 30


@runtime_checkable
class SupportsTable(Protocol):
    """A fitted model that an estimator may return instead of a table, as `fit_table` does."""

    def table(self) -> object:
        """Return the estimated probabilities, in a form that converts to an array."""


BandwidthRule = Literal["shared", "each", "plugin"] | ArrayLike | Callable[[Ints], ArrayLike]
TableEstimator = Callable[[Ints], ArrayLike | SupportsTable]


@dataclass(frozen=True)
class Simulation:
    """The result of `simulate`. From `counts` onward, the first axis indexes the samples.

    Attributes:
        risk: The mean summed squared error.
        standard_error: The Monte Carlo error of `risk`. It is 0 if all samples were enumerated.
        raw_risk: The mean summed squared error of the direct estimates from the same samples.
        ratio: `risk / raw_risk`. Smoothing reduces the error if this is below 1.
        kl_risk: The mean Kullback-Leibler loss. It is infinite if any estimate is zero in a cell
            of positive probability.
        bias: The mean estimate minus the true table.
        counts: The table of counts of each sample.
        estimates: The estimated table of each sample.
        bandwidths: `(sample_count, variable_count)` bandwidths, or NaN if `estimator` was given.
        errors: The summed squared error of each estimate.
        raw_errors: The summed squared error of each direct (unsmoothed) estimate.
        weights: The weight of each sample in the means. The weights sum to 1.

    >>> run = simulate([0.5, 0.3, 0.2], 20, replications=50)
    >>> run.counts.shape, run.bandwidths.shape
    ((50, 3), (50, 1))
    """

    risk: float
    standard_error: float
    raw_risk: float
    ratio: float
    kl_risk: float
    bias: Floats = field(repr=False)
    counts: Ints = field(repr=False)
    estimates: Floats = field(repr=False)
    bandwidths: Floats = field(repr=False)
    errors: Floats = field(repr=False)
    raw_errors: Floats = field(repr=False)
    weights: Floats = field(repr=False)


def simulate(
    p: ArrayLike,
    n: int,
    *,
    bandwidth: BandwidthRule = "shared",
    criterion: CriterionName = "likelihood",
    kernel: KernelOption = "aitchison-aitken",
    ordered: AxisSelection = None,
    estimator: TableEstimator | None = None,
    replications: int | Literal["all"] = 1000,
    random_state: Seed = 0,
) -> Simulation:
    """Draw samples of `n` observations from `p`, smooth each, and return the errors.

    Args:
        p: The true probabilities, with one axis for each variable.
        n: The size of each sample.
        bandwidth: `"shared"`, `"each"`, `"plugin"` or fixed numbers, as for `fit`; or a function
            from a table of counts to a bandwidth.
        criterion: `"likelihood"`, `"least-squares"` or `"prediction-error"`.
        kernel: `"aitchison-aitken"`, `"pseudo-bayes"`, an `AitchisonAitken` or a `MatrixKernel`.
        ordered: The axes that are ordinal variables, or their names if `p` is a `Table`.
        estimator: A function from a table of counts to a table of probabilities or an `Estimate`,
            such as `fit_table`. It replaces the four options above.
        replications: The number of samples. `"all"` enumerates every possible sample and weights
            it by its probability, which makes the means exact.
        random_state: The seed. The same seed gives the same samples for every method.

    >>> run = simulate([0.5, 0.3, 0.2], 20, criterion="least-squares", replications="all")
    >>> print(f"{run.ratio:.3f}")
    0.964
    """
    p, smoother = prepare_table(p, kernel, ordered)
    check_choice("criterion", criterion, SQUARED_ERROR_NAMES)
    if estimator is not None and not callable(estimator):
        raise OptionError(
            Option("estimator", estimator), " is not a function. Give one like fit_table."
        )
    has_selection_rule = estimator is None and isinstance(bandwidth, str)
    n = validate_integer("n", n, minimum=2 if has_selection_rule else 1)
    counts, weights = _generate_samples(p, n, replications, random_state)

    tables, frequencies = counts.reshape(-1, *smoother.shape), counts / n
    if estimator is None:
        bandwidths = _select_bandwidths(smoother, tables, bandwidth, criterion)
        estimates = _smooth_samples(smoother, bandwidths, frequencies)
    else:
        bandwidths = np.full((len(counts), smoother.variable_count), np.nan)
        estimates = np.array([_run_estimator(estimator, table) for table in tables])

    errors = ((estimates - p) ** 2).sum(axis=1)
    direct_errors = ((frequencies - p) ** 2).sum(axis=1)
    risk, direct_risk = float(weights @ errors), float(weights @ direct_errors)
    is_exact = replications == "all"
    kl_losses = rel_entr(p[p > 0], estimates[:, p > 0]).sum(axis=1)
    return Simulation(
        risk=risk,
        standard_error=0.0 if is_exact else errors.std(ddof=1).item() / len(errors) ** 0.5,
        raw_risk=direct_risk,
        ratio=risk / direct_risk if direct_risk else math.nan,
        kl_risk=float(weights @ kl_losses) if np.isfinite(kl_losses).all() else math.inf,
        bias=(weights @ (estimates - p)).reshape(smoother.shape),
        counts=tables,
        estimates=estimates.reshape(tables.shape),
        bandwidths=bandwidths,
        errors=errors,
        raw_errors=direct_errors,
        weights=weights,
    )


def _generate_samples(
    p: Floats, n: int, replications: int | Literal["all"], random_state: Seed
) -> tuple[Ints, Floats]:
    """Return `(sample_count, cell_count)` multinomial counts, and the weight of each sample."""
    if isinstance(replications, str):
        check_choice("replications", replications, ("all",))
        return _enumerate_samples(p, n)
    sample_count = validate_integer("replications", replications, 2, MAX_SIMULATED_CELLS // len(p))
    counts = create_generator(random_state).multinomial(n, p, sample_count)
    return counts, np.full(sample_count, 1 / sample_count)


def _enumerate_samples(p: Floats, n: int) -> tuple[Ints, Floats]:
    """Return every possible vector of counts of `n` observations, and the probability of each."""
    support_indices = np.flatnonzero(p)
    # By stars and bars, a sample is a choice of `bar_count` separators among `slot_count` slots.
    bar_count = len(support_indices) - 1
    slot_count, max_samples = n + bar_count, MAX_SIMULATED_CELLS // len(p)
    if min(n, bar_count) > _MAX_BINOMIAL_ORDER or math.comb(slot_count, bar_count) > max_samples:
        raise LimitError(
            f"There are more than {max_samples:,} possible samples of {n:,} observations in "
            f"{len(p):,} cells, which is the limit. Give ",
            Option("replications"),
            " a number.",
        )
    sample_count = math.comb(slot_count, bar_count)
    # `combinations` copies its input, so it gets an empty range if there are no bars.
    combinations = itertools.combinations(range(slot_count if bar_count else 0), bar_count)
    flat_indices = np.fromiter(itertools.chain.from_iterable(combinations), np.int64)
    bar_indices = flat_indices.reshape(sample_count, bar_count)
    counts = np.zeros((sample_count, len(p)), np.int64)
    counts[:, support_indices] = np.diff(bar_indices, prepend=-1, append=slot_count) - 1

    log_products = counts[:, support_indices] @ np.log(p[support_indices])
    log_weights = log_products - gammaln(counts + 1).sum(axis=1)
    weights = np.exp(log_weights - log_weights.max())
    return counts, weights / weights.sum()


def _select_bandwidths(
    smoother: TableSmoother, tables: Ints, rule: BandwidthRule, criterion_name: str
) -> Floats:
    """Return the `(sample_count, variable_count)` bandwidths that `rule` gives for `tables`."""
    if callable(rule):
        return np.array([smoother.validate_bandwidth(rule(table.copy())) for table in tables])
    if not isinstance(rule, str):
        return np.tile(smoother.validate_bandwidth(rule), (len(tables), 1))
    check_choice("bandwidth", rule, BANDWIDTH_SELECTORS)
    counts, n = tables.reshape(len(tables), -1), float(tables[0].sum())
    # Identical samples are fitted only once.
    row_bytes = counts.view(f"V{counts.itemsize * smoother.cell_count}")[:, 0]
    _, first_indices, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
    distinct_counts = counts[first_indices].astype(np.float64)

    bandwidths = np.empty((len(distinct_counts), smoother.variable_count))
    if rule == "each" and smoother.count_bandwidths(rule) > 1:
        for row, sample_counts in enumerate(distinct_counts):
            occupied_indices = np.flatnonzero(sample_counts)
            held_out = LeaveOneOut(sample_counts[None, occupied_indices], n)
            selector = smoother.create_selector(held_out, criterion_name, occupied_indices)
            bandwidths[row] = selector.select_bandwidth(rule).bandwidth
    else:
        for rows in split_range(len(distinct_counts), BATCH_CELLS // smoother.cell_count):
            held_out = LeaveOneOut(distinct_counts[rows], n)
            shared = select_batch_bandwidths(smoother, held_out, rule, criterion_name)
            bandwidths[rows] = shared[:, None]
    return bandwidths[inverse]


def _smooth_samples(smoother: TableSmoother, bandwidths: Floats, frequencies: Floats) -> Floats:
    """Return the flattened estimate of each sample, at that sample's row of `bandwidths`."""
    if not np.ptp(bandwidths, axis=0).any():
        return smoother.smooth_tables(bandwidths[:1], frequencies)
    batches = split_range(len(frequencies), BATCH_CELLS // smoother.cell_count)
    return np.concatenate(
        [smoother.smooth_tables(bandwidths[rows], frequencies[rows]) for rows in batches]
    )


def _run_estimator(estimator: TableEstimator, counts: Ints) -> Floats:
    """Return the validated and flattened estimate that `estimator` gives for `counts`."""
    result = estimator(counts.copy())
    probabilities = result.table() if isinstance(result, SupportsTable) else result
    table = validate_distribution(probabilities, "The estimator's result")
    if table.shape != counts.shape:
        raise OptionError(
            f"The estimator's result has shape {table.shape}. Return p's shape, {counts.shape}."
        )
    return table.ravel()
