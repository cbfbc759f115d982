"""Permutation tests of equal distributions and of independence."""

from collections.abc import Hashable, Iterable
from typing import Literal

from catsmooth.api.types import TabularData
from catsmooth.compute.progress import ProgressOption
from catsmooth.compute.workers import ExecutorOption, Workers
from catsmooth.estimation.hypothesis.results import (
    HypothesisTest,
    compute_independence_test,
    compute_two_sample_test,
)
from catsmooth.io.encoding.options import LevelsOption
from catsmooth.io.hypothesis.pairings import read_independence_pairing, read_two_sample_pairing
from catsmooth.io.parsing.number_labels import BinsOption, NumericOption
from catsmooth.io.survey_design.options import ColumnOption
from catsmooth.seeds import Seed, create_generator

Columns = Hashable | Iterable[Hashable]
# One value for both samples, or a tuple with one value per sample.
SamplesOption = ColumnOption | tuple[ColumnOption, ColumnOption]


def two_sample_test(
    first: TabularData,
    second: TabularData,
    columns: Columns | None = None,
    *,
    counts: SamplesOption = None,
    weights: SamplesOption = None,
    strata: SamplesOption = None,
    clusters: SamplesOption = None,
    levels: LevelsOption = None,
    ordered: Columns | None = None,
    numeric: NumericOption = None,
    bins: BinsOption = None,
    missing: Literal["level", "drop"] = "level",
    permutations: int = 999,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    executor: ExecutorOption = None,
    progress: ProgressOption = None,
) -> HypothesisTest:
    """Test whether two samples come from the same distribution.

    The test detects differences in the marginal distributions and in the dependence between
    columns.

    Args:
        first: The first sample, in any format that `fit` accepts.
        second: The second sample, with the same columns.
        columns: The columns to compare. By default, all except counts, weights and design columns.
        counts: Frequency weights: a column that both samples have, or a tuple with a column, an
            array or None for each sample.
        weights: Survey weights, in the same forms as `counts`.
        strata: Survey strata, in the same forms as `counts`.
        clusters: Primary sampling units, in the same forms as `counts`. Clusters with the same
            label and stratum in both samples are treated as one cluster.
        levels: Declared levels as `{column: [levels]}`. See `fit`.
        ordered: The names of the ordinal variables.
        numeric: The numeric columns, or `{column: True or False}`. See `fit`.
        bins: The discretization of numeric columns: `{column: edges}` or `{column: bin_count}`.
        missing: `"level"` makes missing values a separate level; `"drop"` drops incomplete rows.
        permutations: The number of random permutations. More give a finer p-value and take longer.
            With weights or clusters, this many random sign flips are used instead.
        random_state: The seed of the permutations or sign flips.
        n_jobs: The number of threads. By default, one per core.
        executor: A `concurrent.futures.Executor` or a Dask client that runs the parallel tasks.
        progress: Whether to show progress, or a callback that takes `(stage, completed_fraction)`.
            By default, long computations show their progress on a terminal.

    Returns:
        The test result, with the overall p-value and the columns that differ.

    Raises:
        CatsmoothError: If a sample is empty, the columns do not match, a column is entirely
            missing, or a survey has fewer than 8 clusters.

    >>> before = {"plan": ["free", "paid"] * 100, "region": ["east"] * 100 + ["west"] * 100}
    >>> after = {**before, "plan": ["free", "paid", "paid", "paid"] * 50}
    >>> result = two_sample_test(before, after)
    >>> result.pvalue, result.columns
    (0.001, ['plan'])
    """
    workers = Workers(n_jobs, executor, progress)
    rng = create_generator(random_state)
    options = {
        "columns": columns,
        "counts": counts,
        "weights": weights,
        "strata": strata,
        "clusters": clusters,
        "levels": levels,
        "ordered": ordered,
        "numeric": numeric,
        "bins": bins,
        "missing": missing,
    }
    with workers.manage_job():
        pairing, notes = read_two_sample_pairing(first, second, options)
        return compute_two_sample_test(pairing, notes, permutations, rng, workers)


def independence_test(
    data: TabularData,
    a: Columns,
    b: Columns,
    given: Columns | None = None,
    *,
    counts: ColumnOption = None,
    weights: ColumnOption = None,
    strata: ColumnOption = None,
    clusters: ColumnOption = None,
    levels: LevelsOption = None,
    ordered: Columns | None = None,
    numeric: NumericOption = None,
    bins: BinsOption = None,
    missing: Literal["level", "drop"] = "level",
    permutations: int = 999,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    executor: ExecutorOption = None,
    progress: ProgressOption = None,
) -> HypothesisTest:
    """Test whether the columns `a` are independent of the columns `b`, optionally given others.

    Args:
        data: The observations, in any format that `fit` accepts.
        a: A column, or a list of columns.
        b: Another column, or a list of columns.
        given: The columns to condition on. Only rows that match in them are compared: exactly for
            labels and integers, and approximately for non-integer numbers and for columns named in
            `numeric` or `bins`. The effect of approximately matched numbers is also regressed out.
        counts: Frequency weights, as a column name or an array.
        weights: Survey weights, as a column name or an array.
        strata: The column of survey strata.
        clusters: The column of primary sampling units.
        levels: Declared levels as `{column: [levels]}`. See `fit`.
        ordered: The names of the ordinal variables.
        numeric: The numeric columns, or `{column: True or False}`. See `fit`.
        bins: The discretization of numeric columns: `{column: edges}` or `{column: bin_count}`.
        missing: `"level"` makes missing values a separate level; `"drop"` drops incomplete rows.
        permutations: The number of random permutations. More give a finer p-value and take longer.
            With weights or clusters, this many random sign flips are used instead.
        random_state: The seed of the permutations or sign flips.
        n_jobs: The number of threads. By default, one per core.
        executor: A `concurrent.futures.Executor` or a Dask client that runs the parallel tasks.
        progress: Whether to show progress, or a callback that takes `(stage, completed_fraction)`.
            By default, long computations show their progress on a terminal.

    Returns:
        The test result, with the overall p-value and the columns that are dependent.

    Raises:
        CatsmoothError: If a column is entirely missing, too few rows match in `given`, or a survey
            has fewer than 8 clusters.

    >>> table = {
    ...     "season": ["summer"] * 4 + ["winter"] * 4,
    ...     "ice cream": ["yes", "yes", "no", "no"] * 2,
    ...     "sunburn": ["yes", "no"] * 4,
    ...     "days": [64, 16, 16, 4, 1, 9, 9, 81],
    ... }
    >>> independence_test(table, "ice cream", "sunburn", counts="days").pvalue
    0.001
    >>> independence_test(table, "ice cream", "sunburn", given="season", counts="days").pvalue
    1.0
    """
    workers = Workers(n_jobs, executor, progress)
    rng = create_generator(random_state)
    options = {
        "counts": counts,
        "weights": weights,
        "strata": strata,
        "clusters": clusters,
        "levels": levels,
        "ordered": ordered,
        "numeric": numeric,
        "bins": bins,
        "missing": missing,
    }
    with workers.manage_job():
        pairing, notes = read_independence_pairing(data, a, b, given, options)
        return compute_independence_test(pairing, notes, permutations, rng, workers)
