"""The fitting functions: `fit` for rows of data and `fit_table` for a contingency table."""

from collections.abc import Hashable, Iterable
from functools import partial

from catsmooth.api.estimate import Estimate
from catsmooth.api.joint import LazyJointModel
from catsmooth.api.model_selection import (
    KernelOption,
    check_default_observations,
    fit_model,
    is_default_model,
)
from catsmooth.api.types import TabularData
from catsmooth.compute.progress import ProgressOption
from catsmooth.compute.workers import ExecutorOption, Workers
from catsmooth.data.observations import Observations
from catsmooth.density.kernel.selection.criteria import CriterionName
from catsmooth.density.kernel.selection.options import BandwidthOption
from catsmooth.io.encoding.contingency_tables import read_contingency_table
from catsmooth.io.encoding.multiple_response import (
    MultipleResponseOption,
    read_response_observations,
)
from catsmooth.io.encoding.options import ImpossibleOption, LevelsOption, MissingOption, NamesOption
from catsmooth.io.parsing.number_labels import BinsOption, NumericOption
from catsmooth.io.side_information.attachment import SideTablesOption, attach_side_information
from catsmooth.io.survey_design.options import ColumnOption, ReplicatesOption
from catsmooth.seeds import Seed, create_generator


def fit(
    data: TabularData,
    columns: NamesOption = None,
    *,
    exclude: NamesOption = None,
    counts: ColumnOption = None,
    weights: ColumnOption = None,
    strata: ColumnOption = None,
    clusters: ColumnOption = None,
    replicates: ReplicatesOption = None,
    fpc: ColumnOption = None,
    covariates: SideTablesOption = None,
    neighbors: SideTablesOption = None,
    coordinates: SideTablesOption = None,
    multiple_response: MultipleResponseOption = None,
    levels: LevelsOption = None,
    ordered: NamesOption = None,
    numeric: NumericOption = None,
    bins: BinsOption = None,
    impossible: ImpossibleOption = None,
    missing: MissingOption = "level",
    kernel: KernelOption = "auto",
    bandwidth: BandwidthOption = "auto",
    criterion: CriterionName | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    executor: ExecutorOption = None,
    progress: ProgressOption = None,
) -> Estimate:
    """Fit rows of categorical data, for subgroup estimates and cell probabilities.

    Args:
        data: A pandas, polars, Arrow or Dask data frame, an array, a scipy sparse matrix, a dict of
            columns, one or more paths, or a `DataFile`.
        columns: The variables to model. By default, all columns except counts, weights, survey
            design columns, identifiers and free text.
        exclude: The columns to leave out.
        counts: Frequency weights, as a column name or an array: the number of observations that
            each row represents. False declares that no column holds counts.
        weights: Survey weights, as a column name or an array. Their scale does not affect the fit.
            False declares that no column holds weights.
        strata: The column of survey strata.
        clusters: The column of primary sampling units, which may be numbered within strata.
        replicates: The columns of replicate weights, or `(columns, scale)`.
        fpc: The finite population correction: a column, an array or a number that gives each
            stratum's population size or sampling fraction.
        covariates: Area-level covariates as `{column: frame or path}`. The table has one row per
            level of the column, with numeric covariates and categorical ones such as a parent
            region. Its keys declare the column's levels, so an area with no respondents also gets
            an estimate.
        neighbors: The adjacent areas as `{column: pairs}`: two columns of adjacent levels, or
            polygons as GeoJSON or an object with `__geo_interface__`.
        coordinates: The locations of the areas as `{column: frame or path}`, with longitude and
            latitude, or x and y.
        multiple_response: Select-all-that-apply questions: `{column: separator}` for delimited
            answers, or `{question: [indicator columns]}`. Each option becomes a Boolean variable.
        levels: Declared levels as `{column: [levels]}`, whether observed or not. The categories of
            a data frame's categorical columns are also used.
        ordered: The names of the ordinal variables. A data frame's ordered categorical columns are
            also treated as ordinal.
        numeric: The numeric columns, or `{column: True or False}` to override only some. By
            default, each column's type is inferred from its values.
        bins: The discretization of numeric columns: `{column: edges}` or `{column: bin_count}`.
        impossible: Structural zeros as `[{column: level, ...}]`: combinations that cannot occur.
        missing: The treatment of missing values. `"level"` makes them a separate level, `"drop"`
            drops incomplete rows, and `"unknown"` treats them as missing at random and
            marginalizes over them.
        kernel: The joint model: `"auto"`, `"pairwise"`, `"aitchison-aitken"`, `"pseudo-bayes"`, an
            `AitchisonAitken` or a `MatrixKernel`. `"pairwise"` is the default model, which is
            hierarchical log-linear, or autoregressive for high-dimensional data. `"auto"` means
            the default model, or Aitchison-Aitken if `bandwidth` or `criterion` is given.
        bandwidth: A selector (`"auto"`, `"shared"`, `"each"` or `"plugin"`), a number in [0, 1], or
            `{column: number}`. With `"shared"`, `"each"` or a number for each column, numeric
            columns get a Gaussian kernel, whose bandwidth is in the column's units.
        criterion: The leave-one-out criterion that selects the bandwidth: `"likelihood"` (the
            default), `"least-squares"` or `"prediction-error"`.
        random_state: The seed for fitting the default model and for any Monte Carlo query.
        n_jobs: The number of threads. By default, one per core.
        executor: A `concurrent.futures.Executor` or a Dask client that runs the parallel tasks.
        progress: Whether to show progress, or a callback that takes `(stage, completed_fraction)`.
            By default, long computations show their progress on a terminal.

    Returns:
        The estimate. The default joint model is fitted when a query first needs it, unless
            `executor` or `progress` is given.

    Raises:
        CatsmoothError: If the data or the options are invalid or ambiguous, or exceed a limit.

    >>> import catsmooth as cs
    >>> estimate = cs.fit({"pet": ["cat", "dog"] * 500, "says": ["miaow", "woof"] * 500})
    >>> estimate.pmf({"pet": "cat", "says": "miaow"}).round(2).tolist()
    [0.5]
    """
    workers = Workers(n_jobs, executor, progress)
    observations = read_response_observations(
        data,
        multiple_response,
        columns=columns,
        exclude=exclude,
        counts=counts,
        weights=weights,
        strata=strata,
        clusters=clusters,
        replicates=replicates,
        fpc=fpc,
        levels=levels,
        ordered=ordered,
        numeric=numeric,
        bins=bins,
        impossible=impossible,
        missing=missing,
    )
    observations = attach_side_information(observations, covariates, neighbors, coordinates)
    return fit_observations(
        observations, kernel, bandwidth, criterion, random_state, workers, is_lazy=True
    )


def fit_table(
    table: TabularData,
    *,
    names: Iterable[Hashable] | None = None,
    levels: LevelsOption = None,
    ordered: NamesOption = None,
    impossible: ImpossibleOption = None,
    kernel: KernelOption = "auto",
    bandwidth: BandwidthOption = "auto",
    criterion: CriterionName | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    executor: ExecutorOption = None,
    progress: ProgressOption = None,
) -> Estimate:
    """Fit a contingency table. The result equals that of `fit` on the corresponding rows.

    Args:
        table: An array of counts with one axis per variable, a pandas crosstab, or a pandas Series
            of counts indexed by the variables.
        names: The name of each axis of an array. By default 0, 1, ...
        levels: The labels along the axes of an array, as `{name: [levels]}`.
        ordered: The names of the ordinal variables.
        impossible: Structural zeros as `[{name: level, ...}]`: combinations that cannot occur.
        kernel: The joint model. See `fit`.
        bandwidth: A bandwidth selector, a number in [0, 1], or `{name: number}`. See `fit`.
        criterion: The leave-one-out criterion that selects the bandwidth. See `fit`.
        random_state: The seed for fitting the default model and for any Monte Carlo query.
        n_jobs: The number of threads. By default, one per core.
        executor: A `concurrent.futures.Executor` or a Dask client that runs the parallel tasks.
        progress: Whether to show progress, or a callback that takes `(stage, completed_fraction)`.
            By default, long computations show their progress on a terminal.

    Returns:
        The estimate.

    >>> import catsmooth as cs
    >>> estimate = cs.fit_table([[300, 100], [50, 550]], names=["group", "vote"])
    >>> estimate.table("group").probability.round(2).tolist()
    [0.4, 0.6]
    """
    workers = Workers(n_jobs, executor, progress)
    observations = read_contingency_table(
        table, names=names, levels=levels, ordered=ordered, impossible=impossible
    )
    return fit_observations(
        observations, kernel, bandwidth, criterion, random_state, workers, is_lazy=True
    )


def fit_observations(
    observations: Observations,
    kernel: KernelOption,
    bandwidth: BandwidthOption,
    criterion: CriterionName | None,
    random_state: Seed,
    workers: Workers,
    *,
    is_lazy: bool = False,
) -> Estimate:
    """Return the estimate fitted to encoded observations.

    Args:
        is_lazy: Whether to defer fitting the default joint model until a query needs it. The fit is
            never deferred if an executor or a progress display was requested.
    """
    is_default = is_default_model(kernel, bandwidth, criterion)
    is_deferred = (
        is_default and is_lazy and workers.executor is None and not workers.progress.is_requested
    )
    if is_deferred:
        check_default_observations(observations)
        # Fix the seed now. A generator's state could change before the deferred fit, and
        # `random_state=None` must give the same model if the fit is repeated.
        if not isinstance(random_state, int) or random_state < 0:
            random_state = int(create_generator(random_state).integers(2**31))
    fit_joint = partial(fit_model, kernel, bandwidth, criterion, random_state)
    joint = LazyJointModel(fit_joint, observations, is_default=is_default)
    if not is_deferred:
        joint.get_model(workers)
    return Estimate(observations, joint, workers.n_jobs)
