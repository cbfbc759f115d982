"""The `Estimate` class, which answers queries about fitted data.

The dependencies of rarely used methods are imported lazily, to reduce start-up time.
"""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Literal, overload

import numpy as np
lazy from matplotlib.figure import Figure

from catsmooth.api.joint import LazyJointModel
from catsmooth.api.results import Statistic, Table
from catsmooth.api.sampling import sample_rows
from catsmooth.api.scoring import score_query
from catsmooth.api.summary import (
    Summary,
    describe_data,
    describe_model,
    describe_sample,
    summarize_model,
)
from catsmooth.api.types import OutputFrame, TabularData
from catsmooth.arrays import Floats
from catsmooth.compute.progress import ProgressOption
from catsmooth.compute.workers import ExecutorOption, Workers
from catsmooth.data.observations import Observations
from catsmooth.data.population_totals import PopulationTotals
from catsmooth.density.model import Model
from catsmooth.errors import check_choice
from catsmooth.estimation.estimands.contrasts import ContrastMeasure, answer_contrast_query
from catsmooth.estimation.estimands.measures import EventOrColumn
from catsmooth.estimation.estimands.multiple_response import select_table_function
from catsmooth.estimation.estimands.proportions_and_means import SubgroupQuery, answer_mean_query
from catsmooth.estimation.estimands.standardization import StandardizeOption
from catsmooth.estimation.queries.axis_reader import list_column_names
from catsmooth.estimation.queries.selection import Columns, Conditions, MissingLevelPolicy
from catsmooth.estimation.queries.survey import Survey
from catsmooth.estimation.results.interval_result import Interval
from catsmooth.io.encoding.queries import encode_query
from catsmooth.io.in_memory.decoding import decode_rows
from catsmooth.io.model_files.archive import StateDict
from catsmooth.seeds import Seed, create_generator
lazy from catsmooth.api.explanation import Explanation, explain_rows
lazy from catsmooth.api.imputation import impute_rows
lazy from catsmooth.api.poststratification import read_population_totals
lazy from catsmooth.api.serialization import deserialize_estimate, serialize_estimate
lazy from catsmooth.api.tab_book import build_tab_book
lazy from catsmooth.estimation.estimands.quantiles import answer_quantile_query
lazy from catsmooth.estimation.estimands.totals import answer_total_query
lazy from catsmooth.estimation.surprises import Surprises, find_surprises
lazy from catsmooth.estimation.tab_book.layout import (
    EstimateKind,
    NetsOption,
    ScoresOption,
    TabBookOptions,
)
lazy from catsmooth.io.model_files.archive import write_model_file
lazy from catsmooth.predict.conditional.columns import ColumnConditionals
lazy from catsmooth.report.diagnostics import compute_diagnostics, has_standalone_report
lazy from catsmooth.report.figure import plot_diagnostics
lazy from catsmooth.report.fit_page import write_fit_report
lazy from catsmooth.report.result_page import write_result_report
lazy from catsmooth.report.tab_book import TabBook


class Estimate:
    """Fitted data, from which subgroup estimates and cell probabilities are computed.

    `fit`, `fit_table` and `load` create it. Under the default model, each subgroup query fits a
    multilevel model of the columns that it names. The joint model of all columns is fitted when a
    method such as `pmf` or `sample` first needs it.

    An estimate is immutable, and is safe to query from several threads and from forked processes.

    >>> import catsmooth as cs
    >>> estimate = cs.fit({"pet": ["cat", "dog"] * 20, "legs": ["four", None] * 20})
    >>> estimate.columns, estimate.levels["legs"]
    (['pet', 'legs'], ['four', None])
    """

    def __init__(
        self,
        observations: Observations,
        joint: LazyJointModel,
        n_jobs: int | None = None,
        census: PopulationTotals | None = None,
    ) -> None:
        self.observations = observations
        self.n_jobs = n_jobs
        self.census = census
        # The joint model before and after poststratification.
        self._sample_joint = joint
        self._joint = joint if census is None else joint.poststratify(census)
        self._remote_workers: tuple[ExecutorOption, Workers] | None = None

    @classmethod
    def from_dict(cls, record: StateDict) -> Estimate:
        """Return the estimate that the deserialized content of a model file describes."""
        model, sample, census, poststratified = deserialize_estimate(record)
        estimate = cls(sample, LazyJointModel.from_model(model, sample), None, census)
        if poststratified is not None:
            estimate._joint = LazyJointModel.from_model(poststratified, sample)
        return estimate

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_remote_workers": None}

    def __repr__(self) -> str:
        # The default model is not named, because that would force it to be fitted.
        name = "default model" if self._joint.is_default else describe_model(self.model)
        return f"<Estimate: {name}; {describe_data(self.observations)}>"

    @property
    def model(self) -> Model:
        """The joint model of all columns."""
        return self._joint.get_model(self.get_workers())

    @property
    def survey(self) -> Survey:
        """The observations, population totals and joint model that subgroup queries use."""
        workers = self.get_workers()
        get_joint_model = partial(self._joint.get_model, workers)
        return Survey(
            self.observations, self.census, get_joint_model, self._joint.is_default, workers
        )

    @cached_property
    def conditionals(self) -> ColumnConditionals:
        """The lazily fitted models of each column given the others, for `impute` and `explain`."""
        return ColumnConditionals(self.model, self.observations)

    @property
    def columns(self) -> list[Hashable]:
        """The names of the variables, in order."""
        return list(self.observations.schema.names)

    @property
    def levels(self) -> dict[Hashable, list[Hashable]]:
        """The levels of each variable, in order. A missing-value level is None and comes last."""
        levels = {}
        for variable in self.observations.schema.variables:
            # Under `missing="unknown"`, the code of missing values is not a level.
            has_missing_code = self.observations.is_missing_at_random and variable.has_missing
            levels[variable.name] = list(variable.levels[: -1 if has_missing_code else None])
        return levels

    @property
    def bandwidth(self) -> dict[Hashable, float]:
        """The bandwidth `w` of each variable, between 0 and 1.

        0 gives the relative frequencies, and 1 gives the distribution that the kernel smooths
        toward. Under a Gaussian kernel, a numeric variable has the bandwidth `h` in its own units.
        """
        return dict(zip(self.columns, self.model.unwrap().bandwidth.tolist(), strict=True))

    @property
    def criterion_value(self) -> float:
        """The leave-one-out criterion at the fitted bandwidths. Lower is better."""
        return float(self.model.unwrap().compute_criterion(self.get_workers()))

    def get_workers(self, executor: ExecutorOption = None) -> Workers:
        """Return the workers that run a query: local threads, or `executor` if it is given."""
        if executor is None:
            return Workers(self.n_jobs)
        # Reuse the workers of an executor, so that the training rows are transferred only once.
        cached = self._remote_workers
        if cached is None or cached[0] is not executor:
            cached = self._remote_workers = (executor, Workers(self.n_jobs, executor))
        return cached[1]

    @overload
    def logpmf(
        self,
        rows: TabularData,
        *,
        unseen: Literal["error", "rare"] = "error",
        return_error: Literal[False] = False,
        executor: ExecutorOption = None,
    ) -> Floats: ...

    @overload
    def logpmf(
        self,
        rows: TabularData,
        *,
        unseen: Literal["error", "rare"] = "error",
        return_error: Literal[True],
        executor: ExecutorOption = None,
    ) -> tuple[Floats, Floats]: ...

    @overload
    def logpmf(
        self,
        rows: TabularData,
        *,
        unseen: Literal["error", "rare"] = "error",
        return_error: bool,
        executor: ExecutorOption = None,
    ) -> Floats | tuple[Floats, Floats]: ...

    def logpmf(
        self,
        rows: TabularData,
        *,
        unseen: Literal["error", "rare"] = "error",
        return_error: bool = False,
        executor: ExecutorOption = None,
    ) -> Floats | tuple[Floats, Floats]:
        """Compute the log probability of each row under the joint model.

        A numeric column contributes a density. It contributes a probability instead if it holds
        integers, or if the value is a point mass or the label of a bin.

        Args:
            rows: Data in any format that `fit` accepts, or one row as a dict. Columns are matched
                by name, and absent columns are marginalized out. A missing value is also
                marginalized out, unless its column had missing values in the training data.
            unseen: The treatment of a level that the model does not have. `"error"` raises an
                error, and `"rare"` scores it like a declared but unobserved level.
            return_error: Whether to also return the Monte Carlo standard errors.
            executor: A `concurrent.futures.Executor` or a Dask client that runs the parallel tasks.

        Returns:
            A 1-D array with one log probability per row. With `return_error`, a tuple of that array
                and the standard errors, which are 0 where the result is exact.

        >>> import catsmooth as cs
        >>> estimate = cs.fit_table([[300, 100], [50, 550]], names=["group", "vote"])
        >>> estimate.logpmf({"group": [0, 1]}).round(1).tolist()
        [-0.9, -0.5]
        """
        check_choice("unseen", unseen, ("error", "rare"))
        query = encode_query(self.model.observations.schema, rows, unseen=unseen)
        log_probabilities, standard_errors = score_query(
            self.model, query, self.get_workers(executor)
        )
        if not return_error:
            return log_probabilities
        if standard_errors is None:
            standard_errors = np.zeros(len(log_probabilities))
        return log_probabilities, standard_errors

    def pmf(
        self,
        rows: TabularData,
        *,
        unseen: Literal["error", "rare"] = "error",
        executor: ExecutorOption = None,
    ) -> Floats:
        """Compute the probability of each row under the joint model.

        Probabilities underflow on high-dimensional data, so use `logpmf` there.

        Args:
            rows: Data in any format that `fit` accepts, or one row as a dict. See `logpmf`.
            unseen: The treatment of a level that the model does not have. See `logpmf`.
            executor: A `concurrent.futures.Executor` or a Dask client that runs the parallel tasks.

        Returns:
            A 1-D array with one probability per row.

        >>> import catsmooth as cs
        >>> estimate = cs.fit_table([[300, 100], [50, 550]], names=["group", "vote"])
        >>> estimate.pmf({"group": 1, "vote": 1}).round(2).tolist()
        [0.55]
        """
        return np.exp(self.logpmf(rows, unseen=unseen, executor=executor))

    def table(
        self,
        *columns: Hashable | Conditions,
        by: Columns = None,
        given: Conditions = None,
        standardize: StandardizeOption = None,
        missing: MissingLevelPolicy = "level",
        interval: Interval = "auto",
        confidence: float = 0.95,
    ) -> Table:
        """Estimate the distribution of some columns, or an event's probability, in each subgroup.

        Args:
            *columns: The names of the outcome columns; or one event `{column: level}`, which gives
                one row per subgroup; or the name of one multiple-response question. By default,
                every column that is not in `by` or `given`.
            by: The columns whose level combinations define the subgroups. Naming a categorical
                column of `covariates`, such as a parent region, aggregates the areas.
            given: The levels to condition on, as `{column: level}` or `{column: [levels]}`.
            standardize: The columns for direct standardization. Every subgroup is given their
                overall distribution, or the standard population `{column: {level: weight}}`. `raw`
                is then the directly standardized estimate.
            missing: `"level"` reports missing values as a level. `"drop"` excludes observations
                with a missing value in one of the table's columns.
            interval: `"model"` gives empirical-Bayes credible intervals, whose coverage is an
                average over cells. `"score"` gives design-based score intervals from each
                subgroup's observations alone. `"normal"` gives the asymptotic intervals of Grund's
                Theorem 5.3, and None gives no intervals. `"auto"` means `"model"` for the default
                model and `"score"` for the classical kernel estimators.
            confidence: The nominal coverage of the intervals.

        Returns:
            One row per subgroup and outcome, with the smoothed `probability`, its interval and the
                direct estimate (`raw`).

        >>> import catsmooth as cs
        >>> estimate = cs.fit_table([[3000, 1000], [500, 5500]], names=["group", "vote"])
        >>> estimate.table("vote", by="group").to_numpy().round(2).tolist()
        [[0.75, 0.25], [0.08, 0.92]]
        >>> estimate.table({"vote": 1}, by="group").probability.round(2).tolist()
        [0.25, 0.92]
        """
        only_argument = columns[0] if len(columns) == 1 else None
        outcomes = only_argument if isinstance(only_argument, list | Mapping) else list(columns)
        compute_table = select_table_function(self.observations.schema, outcomes)
        survey = self.survey
        with survey.workers.manage_job():
            subgroups = SubgroupQuery(by, given, standardize, missing, confidence)
            return Table(compute_table(survey, outcomes, subgroups, interval))

    def mean(
        self,
        column: Hashable,
        *,
        by: Columns = None,
        given: Conditions = None,
        standardize: StandardizeOption = None,
        scores: Mapping[Hashable, float] | None = None,
        interval: Literal["auto", "model", "score"] = "auto",
        confidence: float = 0.95,
    ) -> Statistic:
        """Estimate the mean of a column's non-missing values in each subgroup.

        Args:
            column: A numeric column, or an ordinal variable, whose levels are then scored 1, 2, ...
            by: The columns whose level combinations define the subgroups.
            given: The levels to condition on, as `{column: level}` or `{column: [levels]}`.
            standardize: The columns or standard population for direct standardization. See `table`.
            scores: The numeric score of each level as `{level: number}`, overriding the default.
            interval: The interval method. See `table`.
            confidence: The nominal coverage of the intervals.

        Returns:
            One row per subgroup, with the smoothed mean (`estimate`), its interval and the direct
                estimate (`raw`).

        >>> import catsmooth as cs
        >>> estimate = cs.fit({"shop": ["a", "b"] * 600, "stars": [1, 4, 2, 5, 3, 5] * 200})
        >>> estimate.mean("stars", by="shop").estimate.round(1).tolist()
        [2.0, 4.7]
        """
        subgroups = SubgroupQuery(by, given, standardize, confidence=confidence)
        survey = self.survey
        with survey.workers.manage_job():
            return Statistic(answer_mean_query(survey, column, subgroups, scores, interval))

    def contrast(
        self,
        event: EventOrColumn,
        *,
        between: Mapping[Hashable, Sequence[object]],
        by: Columns = None,
        given: Conditions = None,
        standardize: StandardizeOption = None,
        measure: ContrastMeasure = "difference",
        missing: MissingLevelPolicy | None = None,
        interval: Literal["auto", "model", "score"] = "auto",
        confidence: float = 0.95,
    ) -> Statistic:
        """Compare an event's probability, or a column's mean, between two groups.

        The contrast is descriptive: it is not adjusted for other columns unless they are named in
        `by` or `standardize`.

        Args:
            event: `{column: level}` or `{column: [levels]}`, or a column's name to compare means.
            between: The two groups as `{column: [first, second]}`. Either may be a list of levels.
            by: The columns whose level combinations define the subgroups.
            given: The levels to condition on, as `{column: level}` or `{column: [levels]}`.
            standardize: The columns or standard population for direct standardization. See `table`.
            measure: `"difference"`, `"ratio"` or `"odds-ratio"` of the first group to the second.
            missing: By default, observations with a missing value in the event's columns are
                excluded. `"level"` counts them as not having the event. `"drop"` excludes them, and
                also the subgroup whose `by` value is missing.
            interval: The interval method. See `table`.
            confidence: The nominal coverage of the intervals.

        Returns:
            One row per subgroup, with the contrast (`estimate`), its interval and the direct
                estimate (`raw`).

        >>> import catsmooth as cs
        >>> estimate = cs.fit_table([[9000, 1000], [7000, 3000]], names=["exposed", "ill"])
        >>> risk = estimate.contrast({"ill": 1}, between={"exposed": [1, 0]}, measure="ratio")
        >>> risk.estimate.round(1).tolist(), risk.raw.round(1).tolist()
        ([3.0], [3.0])
        """
        subgroups = SubgroupQuery(by, given, standardize, missing or "level", confidence)
        survey = self.survey
        with survey.workers.manage_job():
            return Statistic(
                answer_contrast_query(
                    survey, event, between, subgroups, measure, missing or "drop", interval
                )
            )

    def quantile(
        self,
        column: Hashable,
        q: float = 0.5,
        *,
        by: Columns = None,
        given: Conditions = None,
        confidence: float = 0.95,
    ) -> Statistic:
        """Estimate a quantile of a column's non-missing values in each subgroup.

        Args:
            column: A numeric column or an ordinal variable.
            q: The proportion of the subgroup at or below the quantile. 0.5 gives the median.
            by: The columns whose level combinations define the subgroups.
            given: The levels to condition on, as `{column: level}` or `{column: [levels]}`.
            confidence: The nominal coverage of the intervals.

        Returns:
            One row per subgroup, with the smoothed quantile (`estimate`), its interval and the
                direct estimate (`raw`).

        >>> import catsmooth as cs
        >>> estimate = cs.fit({"pay": [pay / 4 for pay in range(1, 1000)]})
        >>> estimate.quantile("pay", q=0.25).raw.tolist()
        [62.5]
        """
        survey = self.survey
        with survey.workers.manage_job():
            return Statistic(
                answer_quantile_query(
                    survey, column, q, SubgroupQuery(by, given, confidence=confidence)
                )
            )

    def estimate_total(
        self,
        event: EventOrColumn,
        *,
        by: Columns = None,
        given: Conditions = None,
        confidence: float = 0.95,
    ) -> Statistic:
        """Estimate an event's population count, or a column's total, in each subgroup.

        The population size of each subgroup comes from the counts given to `poststratify`, or
        otherwise from the survey weights.

        Args:
            event: `{column: level}` or `{column: [levels]}`, or a column's name for its total.
            by: The columns whose level combinations define the subgroups.
            given: The levels to condition on, as `{column: level}` or `{column: [levels]}`.
            confidence: The nominal coverage of the intervals.

        Returns:
            One row per subgroup, with the smoothed total (`estimate`), its interval and the direct
                estimate (`raw`).

        >>> import catsmooth as cs
        >>> estimate = cs.fit_table([[600, 200], [50, 150]], names=["young", "vote"])
        >>> national = estimate.poststratify({"young": [0, 1], "people": [8000, 4000]})
        >>> national.estimate_total({"vote": 1}, by="young").raw.round().tolist()
        [2000.0, 3000.0]
        """
        survey = self.survey
        with survey.workers.manage_job():
            return Statistic(
                answer_total_query(survey, event, SubgroupQuery(by, given, confidence=confidence))
            )

    def build_tab_book(
        self,
        questions: Columns = None,
        *,
        banner: Columns,
        nets: NetsOption = True,
        scores: ScoresOption = None,
        given: Conditions = None,
        figures: EstimateKind = "smoothed",
        confidence: float = 0.95,
        min_count: float | None = None,
        title: str = "Tab book",
        executor: ExecutorOption = None,
        progress: ProgressOption = None,
    ) -> TabBook:
        """Tabulate questions by a banner, with bases, nets, means and significance letters.

        Args:
            questions: The columns or multiple-response questions to tabulate. By default, all
                that are not in the banner.
            banner: The variables whose levels form the columns of every table, after a total.
            nets: Rows that combine several answers, as `{question: {name: [levels]}}`. Every other
                rating scale with at least four levels gets top-two and bottom-two nets, unless this
                is False.
            scores: The scores for the mean rows, as `{question: {level: number}}`. See `mean`.
            given: The levels to condition on, as `{column: level}` or `{column: [levels]}`.
            figures: Whether to print the `"smoothed"` or the `"direct"` estimates. The significance
                letters come from the posterior in both cases.
            confidence: The coverage of the interval for a difference. A significance letter is
                shown where that interval excludes zero.
            min_count: The minimum base (unweighted count). Columns below it are suppressed.
            title: The title of the tab book.
            executor: A `concurrent.futures.Executor` or a Dask client that tabulates the questions.
            progress: Whether to show progress, or a callback. See `fit`.

        Returns:
            The tab book, with one table per question.

        >>> import catsmooth as cs
        >>> estimate = cs.fit_table([[300, 100], [50, 550]], names=["group", "vote"])
        >>> estimate.build_tab_book(banner="group")["vote"].letters
        [['', 'B', ''], ['', '', 'A']]
        """
        options = TabBookOptions(nets, scores, given, figures, confidence, min_count)
        workers = Workers(self.n_jobs, executor, progress)
        return build_tab_book(self.survey, questions, banner, options, title, workers)

    def poststratify(self, census: TabularData, *, counts: Hashable = None) -> Estimate:
        """Adjust the estimate to known population totals of some of its columns.

        Args:
            census: The population totals: a data frame or file with some of the fitted columns and
                one row per cell or person, or a pandas Series of counts by level. An omitted cell
                has a population of zero. With a list of such margins, or with
                `{column: {level: count}}`, the estimate is raked to the margins.
            counts: The census column of counts or proportions. By default, the one column that is
                not a fitted variable.

        Returns:
            A new estimate in which those columns have the population's distribution.

        >>> import catsmooth as cs
        >>> estimate = cs.fit_table([[600, 200], [50, 150]], names=["young", "vote"])
        >>> national = estimate.poststratify({"young": [0, 1], "people": [5000, 5000]})
        >>> national.table("vote").probability.round(2).tolist()
        [0.5, 0.5]
        """
        observations, totals = read_population_totals(
            self.observations, self.census, census, counts
        )
        joint = self._sample_joint.replace_observations(observations)
        estimate = Estimate(observations, joint, self.n_jobs, totals)
        if not joint.is_default:
            estimate._joint.get_model(self.get_workers())  # Only the default model is deferred.
        return estimate

    def surprises(self, *columns: Hashable, by: Columns = None, level: float = 0.05) -> Surprises:
        """Find outlying cells: subgroups whose outcome is far from its held-out prediction.

        Args:
            *columns: With `by`, the outcome columns. Otherwise the columns of a table, by default
                all. That table and each of its two-way margins are examined, with the column that
                has the fewest levels as the outcome.
            by: The columns whose level combinations define the subgroups.
            level: The significance level: the largest multiplicity-adjusted p-value to report.

        Returns:
            The outlying cells, with their adjusted p-values.

        >>> import catsmooth as cs
        >>> cs.fit_table([[199, 1]] * 30, names=["drug", "event"]).surprises()
        None of 60 cells stands out, at an adjusted p-value of 0.05.
        """
        survey = self.survey
        by_names = list_column_names(self.observations.schema, by)
        if columns:
            sample_survey = replace(survey, is_multilevel=True, census=None)
            survey = sample_survey.restrict([*columns, *by_names])
        outcome_indices = list(map(survey.schema.get_variable_index, columns))
        by_indices = list(map(survey.schema.get_variable_index, by_names))
        with survey.workers.manage_job():
            return find_surprises(survey.observations, outcome_indices, by_indices, level)

    def sample(
        self, n: int = 1, given: Conditions = None, random_state: Seed = None
    ) -> OutputFrame:
        """Draw synthetic rows from the joint model. The rows are not anonymized.

        Levels and bins are drawn from the joint model, and each numeric value from similar training
        rows in its bin. On high-dimensional data, the default model does not reproduce training
        rows that were observed only once.

        Args:
            n: The number of rows.
            given: The levels to condition on, as `{column: level}`.
            random_state: A seed that makes the rows reproducible. By default, every call draws new
                rows.

        Returns:
            The rows, in the same type of data frame or array as the training data.

        >>> import catsmooth as cs
        >>> estimate = cs.fit_table([[300, 100], [50, 550]], names=["group", "vote"])
        >>> estimate.sample(3, given={"group": 1})[:, 0].tolist()
        [1, 1, 1]
        """
        rng = create_generator(random_state)
        schema, codes = sample_rows(
            self.model, self.observations, n, given, rng, self.get_workers()
        )
        return decode_rows(schema, codes, self.observations.container)

    def impute(
        self,
        rows: TabularData,
        draws: int | None = None,
        *,
        unseen: Literal["error", "rare"] = "error",
        random_state: Seed = 0,
    ) -> OutputFrame:
        """Impute missing levels by their conditional mode, and numbers by their conditional mean.

        Observed values, other columns, the row order, the index and the dtypes are preserved. An
        imputed value is never the missing level and never produces a structural zero.

        Args:
            rows: Data in any format that `fit` accepts.
            draws: The number of copies for multiple imputation. Each copy holds a joint random draw
                of all missing values.
            unseen: The treatment of a level that the model does not have. `"error"` raises an
                error, and `"rare"` keeps the value but does not use it to impute its row.
            random_state: The seed of the draws.

        Returns:
            A completed copy of `rows`, or with `draws` a list of completed copies.

        >>> import catsmooth as cs
        >>> pets = {"pet": ["cat", "dog"] * 20, "says": ["miaow", "woof"] * 19 + [None, None]}
        >>> cs.fit(pets, missing="unknown").impute(pets)["says"][-2:].tolist()
        ['miaow', 'woof']
        """
        return impute_rows(self.conditionals, rows, draws, unseen, random_state, self.get_workers())

    def explain(
        self, rows: TabularData, top: int = 3, *, unseen: Literal["error", "rare"] = "rare"
    ) -> Explanation:
        """Find the values that make each row unlikely, and the values that were expected instead.

        On high-dimensional data, a training row is left out of the model that explains it.

        Args:
            rows: Data in any format that `fit` accepts, or one row as a dict.
            top: The maximum number of values to report for each row.
            unseen: The treatment of a level that the model does not have. See `logpmf`.

        Returns:
            The least likely values of each row, with their conditional probabilities.

        >>> import catsmooth as cs
        >>> estimate = cs.fit({"pet": ["cat", "dog"] * 20, "says": ["miaow", "woof"] * 20})
        >>> estimate.explain({"pet": "cat", "says": "moo"}, top=1).expected
        ['miaow']
        """
        return explain_rows(self.conditionals, rows, top, unseen, self.get_workers())

    def summary(self, *, held_out: bool = False) -> Summary:
        """Summarize the data, the joint model and its bandwidths.

        Args:
            held_out: Whether to add five-fold cross-validated log-likelihoods of this model and of
                three baselines: relative frequencies, pseudocounts and independent columns. This
                refits the model five times.

        Returns:
            A string. Its `held_out` attribute holds the cross-validated scores, if requested.

        >>> import catsmooth as cs
        >>> estimate = cs.fit_table([[300, 100], [50, 550]], names=["group", "vote"])
        >>> "1,000 observations" in estimate.summary()
        True
        """
        return summarize_model(self.model, self.get_workers(), held_out=held_out)

    def plot(self, table: Table | Statistic | None = None, *, list_rows: bool = False) -> Figure:
        """Plot the joint model's cell probabilities, criterion curve and bandwidths.

        Args:
            table: The result to show instead of the joint table. Under the default model, a
                subgroup result is drawn by its own `plot` method, without the joint model.
            list_rows: Whether to list the ten least likely training rows by their rarest values.
                This can identify individuals.

        Returns:
            A matplotlib figure.

        >>> import catsmooth as cs
        >>> estimate = cs.fit_table([[300, 100], [50, 550]], names=["group", "vote"])
        >>> figure = estimate.plot(estimate.table("vote", by="group"))
        >>> figure.set_size_inches(8, 6)
        """
        if table is not None and has_standalone_report(self.survey, table):
            return table.plot()
        assert not isinstance(table, Statistic)
        return plot_diagnostics(compute_diagnostics(self.survey, table, list_rows=list_rows))

    def report(
        self,
        path: str | os.PathLike[str],
        table: Table | Statistic | None = None,
        *,
        list_rows: bool = False,
    ) -> None:
        """Write an HTML report with the figure of `plot`, the summary and the table.

        Args:
            path: The HTML file to write. It is self-contained.
            table: The result to show instead of the joint table. See `plot`.
            list_rows: Whether to list the ten least likely training rows by their rarest values.
                This can identify individuals.

        >>> import catsmooth as cs
        >>> estimate = cs.fit_table([[300, 100], [50, 550]], names=["group", "vote"])
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     estimate.report(f"{directory}/vote.html")
        """
        if table is not None and has_standalone_report(self.survey, table):
            write_result_report(table, path, data_description=describe_sample(self.observations))
            return
        assert not isinstance(table, Statistic)
        diagnostics = compute_diagnostics(self.survey, table, list_rows=list_rows)
        write_fit_report(
            diagnostics,
            path,
            data_description=describe_data(self.observations),
            model_name=describe_model(self.model),
            summary=self.summary(),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the estimate to a file that `load` reads.

        Args:
            path: The model file to write. It contains the training rows, including their numeric
                values.

        >>> import catsmooth as cs
        >>> estimate = cs.fit_table([[300, 100], [50, 550]], names=["group", "vote"])
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     estimate.save(f"{directory}/vote.model")
        ...     cs.load(f"{directory}/vote.model").columns
        ['group', 'vote']
        """
        model = self._sample_joint.get_model(self.get_workers())
        write_model_file(path, serialize_estimate(model, self.observations, self.census))
