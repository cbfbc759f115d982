"""The HTML report of a joint model."""

import os

from catsmooth.report.diagnostics import FitDiagnostics
from catsmooth.report.figure import plot_diagnostics
from catsmooth.report.result_page import MAX_TABLE_ROWS
from catsmooth.report.templates import render_template, write_page
from catsmooth.text import format_label


def write_fit_report(
    diagnostics: FitDiagnostics,
    path: str | os.PathLike[str],
    *,
    data_description: str,
    model_name: str,
    summary: str,
) -> None:
    """Write the figure, the summary and the table as one self-contained HTML page."""
    table = diagnostics.table
    variable_names = table.levels if table else diagnostics.model.observations.schema.names
    html = render_template(
        "fit.html",
        variable_names=list(map(format_label, variable_names)),
        data_description=data_description,
        model_name=model_name,
        figure=plot_diagnostics(diagnostics).to_svg(),
        summary=str(summary),
        table_rows=table and table.format_rows(MAX_TABLE_ROWS),
        caption=table and table.caption,
        least_likely=diagnostics.least_likely,
    )
    write_page(html, path)
