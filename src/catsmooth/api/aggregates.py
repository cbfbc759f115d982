"""Small-area estimation from aggregated tables: `estimate_rates` and `smooth_estimates`."""

from collections.abc import Hashable, Mapping

from catsmooth.api.results import Statistic
from catsmooth.api.types import TabularData
from catsmooth.compute.workers import limit_blas_threads
from catsmooth.data.labels import LabelIndex, as_list
from catsmooth.errors import Option, OptionError, check_confidence, validate_positive
from catsmooth.estimation.estimands.area_level import (
    AggregateTable,
    answer_fay_herriot_query,
    answer_rate_query,
)
from catsmooth.estimation.estimands.standardization import StandardizeOption
from catsmooth.estimation.queries.selection import Columns
from catsmooth.io.encoding.aggregates import read_aggregates
from catsmooth.io.inputs import open_rows
from catsmooth.io.side_information.attachment import SideTablesOption
from catsmooth.text import format_label


def estimate_rates(
    data: TabularData,
    *,
    events: Hashable,
    exposure: Hashable,
    by: Columns,
    per: float = 1,
    standardize: StandardizeOption = None,
    covariates: SideTablesOption = None,
    neighbors: SideTablesOption = None,
    coordinates: SideTablesOption = None,
    confidence: float = 0.95,
) -> Statistic:
    """Estimate event rates in each subgroup with a multilevel Poisson model.

    Args:
        data: A data frame or file. Rows of the same subgroup are summed.
        events: The column of event counts. An empty value is treated as missing, not as zero.
        exposure: The column of person-time or population. If it holds expected counts instead,
            the rates are standardized ratios, such as standardized mortality ratios.
        by: The columns whose level combinations define the subgroups. Naming a categorical column
            of `covariates`, such as a parent region, aggregates the areas.
        per: The amount of exposure that a rate refers to, such as 100,000.
        standardize: The columns for direct standardization, such as age. Every subgroup is given
            their overall distribution of exposure, or the standard population
            `{column: {level: weight}}`.
        covariates: Area-level covariates as `{column: frame or path}`. See `fit`.
        neighbors: The adjacent areas as `{column: pairs or polygons}`. See `fit`.
        coordinates: The locations of the areas as `{column: frame or path}`. See `fit`.
        confidence: The nominal coverage of the intervals.

    Returns:
        One row per subgroup, with the smoothed rate (`estimate`), its interval and the direct
            estimate (`raw`).

    >>> import catsmooth as cs
    >>> data = {"area": ["a", "b", "c"], "deaths": [300, 0, 900], "people": [1e5, 50, 1e5]}
    >>> rates = cs.estimate_rates(data, events="deaths", exposure="people", by="area", per=1000)
    >>> rates.estimate.round().tolist(), rates.raw.tolist()
    ([3.0, 3.0, 9.0], [3.0, 0.0, 9.0])
    """
    check_confidence(confidence)
    validate_positive("per", per)
    by_names = as_list(by)
    side_table_options = [
        option for option in (covariates, neighbors, coordinates) if isinstance(option, Mapping)
    ]
    area_names = [name for option in side_table_options for name in option]
    covariate_names = _find_covariate_names(
        covariates, [name for name in by_names if name not in area_names]
    )
    columns = [name for name in by_names if name not in covariate_names] + as_list(standardize)
    columns += [
        name for name in dict.fromkeys(area_names) if LabelIndex(columns).find_name(name) is None
    ]
    schema, codes, values = read_aggregates(
        data,
        columns,
        {"events": events, "exposure": exposure},
        covariates=covariates,
        neighbors=neighbors,
        coordinates=coordinates,
    )
    per_text = "" if per == 1 else f"{per:,.10g} "
    title = f"{format_label(events)} per {per_text}{format_label(exposure)}"
    with limit_blas_threads():
        answer = answer_rate_query(
            AggregateTable(schema, codes),
            values["events"],
            values["exposure"],
            by_names,
            standardize,
            per,
            title,
            confidence,
        )
        return Statistic(answer)


def smooth_estimates(
    data: TabularData,
    *,
    estimate: Hashable,
    standard_error: Hashable,
    by: Columns,
    covariates: SideTablesOption = None,
    neighbors: SideTablesOption = None,
    coordinates: SideTablesOption = None,
    variance: float | None = None,
    confidence: float = 0.95,
) -> Statistic:
    """Smooth published direct estimates with a Fay-Herriot area-level model.

    Args:
        data: A data frame or file with one row per subgroup.
        estimate: The column of direct estimates. A subgroup whose estimate is missing is predicted
            from the model.
        standard_error: The column of their standard errors, which are treated as known.
        by: The columns that identify a subgroup. It may also name categorical columns of
            `covariates`.
        covariates: Area-level covariates as `{column: frame or path}`. See `fit`.
        neighbors: The adjacent areas as `{column: pairs or polygons}`. See `fit`.
        coordinates: The locations of the areas as `{column: frame or path}`. See `fit`.
        variance: A fixed variance for the area effects. The result is then the classical best
            linear unbiased predictor: linear in the numeric covariates, with Gaussian effects.
        confidence: The nominal coverage of the intervals.

    Returns:
        One row per subgroup, with the smoothed estimate (`estimate`), its interval and the direct
            estimate (`raw`).

    >>> import catsmooth as cs
    >>> data = {"area": ["a", "b"], "rate": [10.0, 20.0], "se": [1.0, 1.0]}
    >>> result = cs.smooth_estimates(
    ...     data, estimate="rate", standard_error="se", by="area", variance=1
    ... )
    >>> result.estimate.round(3).tolist()
    [12.5, 17.5]
    """
    check_confidence(confidence)
    if variance is not None:
        validate_positive("variance", variance)
        if neighbors or coordinates:
            raise OptionError(
                Option("variance"),
                " fixes a model with no spatial effect. Leave out that, or ",
                Option("neighbors"),
                " and ",
                Option("coordinates"),
                ".",
            )
    by_names = as_list(by)
    covariate_names: list[Hashable] = []
    for area_name, side_table in covariates.items() if isinstance(covariates, Mapping) else ():
        if LabelIndex(by_names).find_name(area_name) is not None:
            other_names = [
                name for name in by_names if LabelIndex([area_name]).find_name(name) is None
            ]
            covariate_names += _find_covariate_names({area_name: side_table}, other_names)
    schema, codes, values = read_aggregates(
        data,
        [name for name in by_names if name not in covariate_names],
        {"estimate": estimate, "standard_error": standard_error},
        covariates=covariates,
        neighbors=neighbors,
        coordinates=coordinates,
    )
    with limit_blas_threads():
        answer = answer_fay_herriot_query(
            AggregateTable(schema, codes),
            values["estimate"],
            values["standard_error"],
            by_names,
            variance,
            f"Smoothed {format_label(estimate)}",
            confidence,
        )
        return Statistic(answer)


def _find_covariate_names(covariates: SideTablesOption, names: list[Hashable]) -> list[Hashable]:
    """Return the elements of `names` that are columns of a table in `covariates`."""
    if not names or not isinstance(covariates, Mapping):
        return []
    name_lookup = LabelIndex(
        [name for table in covariates.values() for name in open_rows(table).names]
    )
    return [name for name in names if name_lookup.find_name(name) is not None]
