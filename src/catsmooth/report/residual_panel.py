"""The panel that compares a model's estimates with the direct estimates."""

import numpy as np

from catsmooth.estimation.results.diagnostics import ResidualDiagnostics
from catsmooth.report.canvas import (
    DIRECT_COLOR,
    MAX_VECTOR_MARKS,
    SMOOTHED_COLOR,
    STRIPE_COLOR,
    TEXT_COLOR,
    Panel,
    Region,
)
from catsmooth.report.result_view import ResultView
from catsmooth.report.value_axis import set_value_axis


def build_residual_panel(view: ResultView, check: ResidualDiagnostics) -> Panel:
    """Return scatter plots of direct estimates and residuals against the smoothed estimates."""
    direct, smoothed = view.flat_values[:2, check.rows]
    limits = view.compute_limits(np.arange(view.shape[1]))
    critical_value = check.critical_value
    is_rasterized = len(direct) > MAX_VECTOR_MARKS
    outlier_mask = np.abs(check.residuals) > critical_value
    marker_size, alpha = (2, 0.4) if is_rasterized else (4.5, 0.75)

    def draw(region: Region) -> None:
        left_region = region.inset(0.9, 0.1, region.width / 2 + 0.2, 0.5)
        scatter_axes = left_region.add_axes("smoothed estimate", "direct estimate")
        right_region = left_region._replace(left=left_region.left + region.width / 2)
        residual_axes = right_region.add_axes("smoothed estimate", "standardized residual")
        set_value_axis(scatter_axes, "y", view, limits, left_region.height)
        scatter_axes.plot(limits, limits, color=TEXT_COLOR, lw=0.8)
        residual_axes.axhspan(-critical_value, critical_value, color=STRIPE_COLOR, zorder=0)
        residual_axes.axhline(0, color=TEXT_COLOR, lw=0.8)
        for axes, values in ((scatter_axes, direct), (residual_axes, check.residuals)):
            set_value_axis(axes, "x", view, limits, left_region.width)
            for mask, color in ((~outlier_mask, SMOOTHED_COLOR), (outlier_mask, DIRECT_COLOR)):
                axes.plot(
                    smoothed[mask],
                    values[mask],
                    "o",
                    color=color,
                    ms=marker_size,
                    mew=0,
                    alpha=alpha,
                    rasterized=is_rasterized,
                )

    return Panel(3.4, draw)
