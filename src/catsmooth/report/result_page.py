"""The HTML report of one result: its figures, model, residual diagnostics and table."""

import os

import numpy as np

from catsmooth.estimation.queries.selection import Conditions
from catsmooth.estimation.results.diagnostics import (
    ResidualDiagnostics,
    compute_residual_diagnostics,
)
from catsmooth.estimation.results.interval_result import IntervalResult
from catsmooth.report.figure import plot_map, plot_result, stack_panels
from catsmooth.report.map_panels import Geometry
from catsmooth.report.residual_panel import build_residual_panel
from catsmooth.report.result_view import ResultView, join_level_labels
from catsmooth.report.templates import render_template, write_page

MAX_TABLE_ROWS = 1024
_MAX_LISTED_RESIDUALS = 10


def write_result_report(
    result: IntervalResult,
    path: str | os.PathLike[str],
    geometry: Geometry | None = None,
    where: Conditions = None,
    data_description: str = "",
) -> None:
    """Write the report of `result` as one HTML page, with maps if `geometry` is given."""
    view = ResultView(result)
    check = compute_residual_diagnostics(result)
    figures = [] if geometry is None else [plot_map(result, geometry, where)]
    figures.append(plot_result(result))
    has_check = bool(len(check.rows))
    html = render_template(
        "result.html",
        title=view.get_title(),
        subtitle=f"{data_description}." if data_description else view.note,
        figures=[figure.to_svg() for figure in figures],
        model=result.model,
        interval=result.interval,
        confidence=f"{100 * result.confidence:g}%",
        check=check if has_check else None,
        check_figure=has_check and stack_panels([build_residual_panel(view, check)]).to_svg(),
        error_ratio=has_check and float(np.median(check.error_ratios)),
        outlier_rows=_build_outlier_rows(view, check),
        table_rows=result.format_rows(MAX_TABLE_ROWS),
        label_count=len(result.labels),
        caption=result.caption,
    )
    write_page(html, path)


def _build_outlier_rows(view: ResultView, check: ResidualDiagnostics) -> list[list[str]]:
    """Return a header and the rows with the largest residuals beyond the critical value."""
    listed_count = min(check.outlier_count, _MAX_LISTED_RESIDUALS)
    order = np.argsort(-np.abs(check.residuals))[:listed_count]
    row_indices = check.rows[order]
    direct_and_smoothed = view.flat_values[:2, row_indices].T.tolist()
    rows = [["row", "direct", "smoothed", "residual"]]
    for codes, estimates, residual in zip(
        view.result.get_label_codes(row_indices),
        direct_and_smoothed,
        check.residuals[order],
        strict=True,
    ):
        row_label = join_level_labels(view.result.labels, codes)
        rows.append([row_label, *map(view.format_value, estimates), f"{residual:+.1f}"])
    return rows
