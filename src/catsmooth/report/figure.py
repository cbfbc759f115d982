"""Assembly of panels into the figure of a result or of a joint model, without pyplot."""

from collections.abc import Sequence
from typing import Literal, get_args

from catsmooth.errors import Option, OptionError, check_choice
from catsmooth.estimation.queries.selection import Conditions
from catsmooth.estimation.results.interval_result import IntervalResult
from catsmooth.estimation.results.table import ProbabilityTable
from catsmooth.report.canvas import Panel, Region, ReportFigure
from catsmooth.report.cell_panels import build_joint_panels, build_margin_panel
from catsmooth.report.dot_panels import build_dot_panels
from catsmooth.report.heading import Heading
from catsmooth.report.map_panels import Geometry, build_map_panel
from catsmooth.report.result_view import ResultView
from catsmooth.report.trend_panels import build_trend_panels, find_trend_axis
lazy from catsmooth.report.diagnostics import FitDiagnostics
lazy from catsmooth.report.fit_panels import build_bandwidth_panel, build_least_likely_panel

PlotKind = Literal["auto", "dots", "lines"]
# Lengths in inches.
_MIN_FIGURE_WIDTH = 10.0
_MARGIN = 0.15


def plot_result(result: IntervalResult, kind: PlotKind = "auto") -> ReportFigure:
    """Return a figure of the smoothed estimates, their intervals and the direct estimates."""
    return stack_panels(_build_result_panels(result, kind))


def plot_map(result: IntervalResult, geometry: Geometry, where: Conditions = None) -> ReportFigure:
    """Return maps of the direct estimates, the smoothed estimates and their uncertainty."""
    return stack_panels([build_map_panel(ResultView(result), geometry, where)])


def plot_diagnostics(diagnostics: FitDiagnostics) -> ReportFigure:
    """Return a figure of a joint model's probabilities, criterion curve and bandwidths."""
    model = diagnostics.model.unwrap()
    table = diagnostics.event_rates or diagnostics.table
    if table is None:
        panels = [build_margin_panel(diagnostics.margins, len(model.bandwidth))]
    else:
        panels = _build_result_panels(table, "auto")
    panels.append(build_bandwidth_panel(model, diagnostics.curve))
    if diagnostics.least_likely is not None:
        panels.append(build_least_likely_panel(diagnostics.least_likely))
    return stack_panels(panels)


def _build_result_panels(result: IntervalResult, kind: PlotKind) -> list[Panel]:
    """Return the panels of a joint table, a dot plot or a line plot, as `kind` and `by` allow."""
    check_choice("kind", kind, get_args(PlotKind))
    view = ResultView(result)
    if not view.by and kind == "lines":
        raise OptionError("Lines need a column to run along. Name one in ", Option("by"), ".")
    if not view.by and view.outcome_variables and isinstance(result, ProbabilityTable):
        return build_joint_panels(result)
    axis = None if kind == "dots" else find_trend_axis(view, is_required=kind == "lines")
    return build_dot_panels(view) if axis is None else build_trend_panels(view, axis)


def stack_panels(panels: Sequence[Panel]) -> ReportFigure:
    """Return a figure with the panels from top to bottom, each under its heading."""
    width = max(_MIN_FIGURE_WIDTH, *(panel.min_width for panel in panels)) - 2 * _MARGIN
    headings = [Heading.from_panel(panel, width) for panel in panels]
    height = _MARGIN + sum(panel.height + _MARGIN for panel in panels)
    height += sum(heading.height for heading in headings)
    figure = ReportFigure((width + 2 * _MARGIN, height), facecolor="white")
    figure.set_layout_engine("none")
    top = _MARGIN
    for panel, heading in zip(panels, headings, strict=True):
        heading.draw(Region(figure, _MARGIN, top, width, heading.height))
        panel.draw(Region(figure, _MARGIN, top + heading.height, width, panel.height))
        top += heading.height + panel.height + _MARGIN
    return figure
