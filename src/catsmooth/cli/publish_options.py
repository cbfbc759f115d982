"""The options that plot and report a result, and flag or suppress its unreliable rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, override

from cyclopts import Parameter

from catsmooth.api.results import PublishableResult
from catsmooth.cli import syntax
from catsmooth.cli.options import Flag, ListRows, RepeatedOption, Report, define_option_group
from catsmooth.cli.output import check_outputs, write_result
from catsmooth.errors import OptionError
from catsmooth.estimation.results.reliability import ReliabilityRule
from catsmooth.io.readers.datafile import DataFile
from catsmooth.io.writers.atomic import write_atomically

_FIGURE_DPI = 200


def _check_figure_name(_: type, path: str | None) -> None:
    """Reject a path whose extension is not a supported figure format."""
    if path is not None and not path.lower().endswith((".png", ".pdf", ".svg")):
        raise ValueError("Give the name of a .png, .pdf or .svg file.")


FigureFile = Annotated[str | None, Parameter(validator=_check_figure_name)]


@define_option_group("Publishing", 4)
@dataclass(frozen=True, kw_only=True)
class PublishOptions:
    """The plots, the report and the reliability thresholds of a result.

    Attributes:
        plot: Also draw the result, in a .png, .pdf or .svg file.
        plot_kind: `lines` for trends along a time or ordinal column, or `dots` for a dot plot.
        map: Also draw maps of the areas in `--geometry`, in a .png, .pdf or .svg file.
        geometry: A GeoJSON file of the areas' polygons, for `--map` and `--report`.
        where: `A=x,B=y`: the level to map of each column other than the area.
        cv: Add each estimate's coefficient of variation.
        min_count: Flag rows whose subgroup has fewer observations; for rates, fewer events.
        max_cv: Flag rows with a larger coefficient of variation, such as 0.3.
        suppress: Suppress the estimates of flagged rows.
    """

    plot: FigureFile = None
    plot_kind: Literal["auto", "dots", "lines"] = "auto"
    map: FigureFile = None
    geometry: str | None = None
    where: RepeatedOption = ()
    report: Report = None
    cv: Flag = False
    min_count: float | None = None
    max_cv: float | None = None
    suppress: Flag = False

    @property
    def reliability_rule(self) -> ReliabilityRule:
        """The reliability thresholds."""
        return ReliabilityRule(self.min_count, self.max_cv, self.suppress)

    def check_outputs(self, output: str | None, inputs: Sequence[str | DataFile]) -> None:
        """Raise an error before fitting for conflicting options or an unwritable file."""
        if self.geometry is None and (self.map or self.where):
            raise OptionError("--map and --where need polygons. Name a GeoJSON file in --geometry.")
        if self.geometry is not None and not (self.map or self.report):
            raise OptionError("--geometry is used only by --map and --report. Add one of them.")
        _ = self.reliability_rule  # Its constructor validates the thresholds.
        geometry = [] if self.geometry is None else [self.geometry]
        check_outputs([output, self.report, self.plot, self.map], [*inputs, *geometry])

    def publish_result[Result: PublishableResult](
        self,
        result: Result,
        output: str | None,
        benchmark: float | None = None,
        write_report: Callable[[str, Result], None] | None = None,
    ) -> None:
        """Benchmark and screen `result`, then write the requested report, figures and table.

        Args:
            write_report: A replacement for `result.report`, used if the report has no map.
        """
        if benchmark is not None:
            result = result.benchmark(benchmark)
        if self.cv or self.reliability_rule.has_threshold:
            screen_rows = result.suppress_rows if self.suppress else result.flag_rows
            result = screen_rows(min_count=self.min_count, max_cv=self.max_cv)
        where = syntax.parse_pairs("--where", self.where)
        figures = {self.plot: result.plot(self.plot_kind)} if self.plot else {}
        if self.map and self.geometry is not None:
            figures[self.map] = result.plot_map(self.geometry, where=where)
        if self.report is not None and write_report is not None and self.geometry is None:
            write_report(self.report, result)
        elif self.report is not None:
            result.report(self.report, geometry=self.geometry, where=where)
        for path, figure in figures.items():
            with write_atomically(path) as temporary_path:
                figure.savefig(temporary_path, format=path[-3:].lower(), dpi=_FIGURE_DPI)
        write_result(result, output)


@define_option_group("Publishing", 4)
@dataclass(frozen=True, kw_only=True)
class TablePublishOptions(PublishOptions):
    """The publishing options of a probability table, whose report can show the joint model."""

    list_rows: ListRows = False

    @override
    def check_outputs(self, output: str | None, inputs: Sequence[str | DataFile]) -> None:
        check_list_rows(self.list_rows, self.report)
        if self.list_rows and self.geometry is not None:
            raise OptionError("A report with maps lists no rows. Omit --list-rows or --geometry.")
        super().check_outputs(output, inputs)


def check_list_rows(list_rows: bool, report: str | None) -> None:
    """Raise `OptionError` if `--list-rows` is given without `--report`."""
    if list_rows and report is None:
        raise OptionError("--list-rows is used only by --report. Name an HTML file in --report.")
