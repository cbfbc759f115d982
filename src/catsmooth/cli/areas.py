"""The options for area-level data, and the commands `estimate-rates` and `smooth-estimates`."""

# ruff: noqa: B008  (the default option groups are frozen dataclasses)

from dataclasses import dataclass

from catsmooth.cli import syntax
from catsmooth.cli.file_options import FileOptions
from catsmooth.cli.options import (
    Benchmark,
    Confidence,
    Files,
    Keywords,
    Output,
    RepeatedOption,
    define_option_group,
)
from catsmooth.cli.output import print_message
from catsmooth.cli.publish_options import PublishOptions
from catsmooth.cli.subgroup_options import parse_standardize
from catsmooth.errors import OptionError
lazy from catsmooth.api import aggregates


@define_option_group("Areas", 2)
@dataclass(frozen=True, kw_only=True)
class AreaOptions:
    """Auxiliary data on the levels of a column, such as geographic areas.

    Attributes:
        covariates: `COL=FILE`: numeric and categorical covariates, one row per level. Repeatable.
        neighbors: `COL=FILE`: two columns of adjacent levels, or GeoJSON polygons. Repeatable.
        coordinates: `COL=FILE`: each level's longitude and latitude, or x and y. Repeatable.
    """

    covariates: RepeatedOption = ()
    neighbors: RepeatedOption = ()
    coordinates: RepeatedOption = ()

    def to_keywords(self) -> Keywords:
        """Return the keyword arguments of `attach_side_information`."""
        options = {}
        for keyword, values in vars(self).items():
            options[keyword] = paths = syntax.parse_pairs(f"--{keyword}", values)
            if None in paths.values():
                raise OptionError(f"--{keyword} takes COLUMN=FILE. Name the file.")
        return options

    @property
    def paths(self) -> list[str]:
        """The paths of all files that these options name."""
        return [path for paths in self.to_keywords().values() for path in paths.values()]


def run_estimate_rates(
    files: Files,
    /,
    *,
    events: str,
    exposure: str,
    by: RepeatedOption,
    per: float = 1,
    standardize: RepeatedOption = (),
    confidence: Confidence = 0.95,
    benchmark: Benchmark = None,
    output: Output = None,
    area_options: AreaOptions = AreaOptions(),
    publish_options: PublishOptions = PublishOptions(),
    file_options: FileOptions = FileOptions(),
) -> None:
    """Estimate event rates per unit of exposure with a multilevel Poisson model.

    ```
    catsmooth estimate-rates deaths.csv --events deaths --exposure people --by county --per 100000
    catsmooth estimate-rates cases.csv --events cases --exposure expected --by county \\
        --neighbors county=map.geojson
    ```

    Args:
        events: The column of event counts.
        exposure: The column of person-time, population or expected counts.
        by: `A,B`: the columns whose level combinations define the subgroups.
        per: The amount of exposure that a rate refers to.
        standardize: Direct standardization. `COL` uses the overall distribution of a column, and
            `COL=level:weight,...` gives a standard population. Repeatable.
    """
    data = file_options.open_files(files)
    publish_options.check_outputs(output, [data, *area_options.paths])
    result = aggregates.estimate_rates(
        data,
        events=events,
        exposure=exposure,
        by=syntax.parse_names(by),
        per=per,
        standardize=parse_standardize(standardize),
        confidence=confidence,
        **area_options.to_keywords(),
    )
    print_message(f"{result.model}\n")
    publish_options.publish_result(result, output, benchmark)


def run_smooth_estimates(
    files: Files,
    /,
    *,
    estimate: str,
    standard_error: str,
    by: RepeatedOption,
    variance: float | None = None,
    confidence: Confidence = 0.95,
    benchmark: Benchmark = None,
    output: Output = None,
    area_options: AreaOptions = AreaOptions(),
    publish_options: PublishOptions = PublishOptions(),
    file_options: FileOptions = FileOptions(),
) -> None:
    """Smooth published direct estimates with a Fay-Herriot model.

    ```
    catsmooth smooth-estimates rates.csv --estimate rate --standard-error se --by county \\
        --covariates county=counties.csv
    ```

    Args:
        estimate: The column of direct estimates.
        standard_error: The column of their standard errors.
        by: `A,B`: the columns that identify a subgroup.
        variance: A fixed variance for the area effects, which gives the classical linear predictor.
    """
    data = file_options.open_files(files)
    publish_options.check_outputs(output, [data, *area_options.paths])
    result = aggregates.smooth_estimates(
        data,
        estimate=estimate,
        standard_error=standard_error,
        by=syntax.parse_names(by),
        variance=variance,
        confidence=confidence,
        **area_options.to_keywords(),
    )
    print_message(f"{result.model}\n")
    publish_options.publish_result(result, output, benchmark)
