"""The value axis of a result's plot, and its legend."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from catsmooth.report.canvas import (
    DIRECT_COLOR,
    GRID_COLOR,
    INTERVAL_COLOR,
    MUTED_COLOR,
    SMOOTHED_COLOR,
    TEXT_COLOR,
    measure_text,
)
from catsmooth.report.result_view import ResultView


def set_value_axis(
    axes: Axes,
    direction: Literal["x", "y"],
    view: ResultView,
    limits: tuple[float, float],
    length: float,
) -> None:
    """Set the scale, limits and ticks of an axis `length` inches long, and draw any null value."""
    axis = axes.xaxis if direction == "x" else axes.yaxis
    if direction == "x":
        widest_label = view.format_value(float(f"{limits[1]:.2g}"))
        tick_spacing = measure_text(widest_label) + 0.15
    else:
        tick_spacing = 0.35
    tick_count = min(8, max(2, int(length / tick_spacing)))
    axes.set(**{f"{direction}scale": "log" if view.is_ratio else "linear"})
    axes.set(**{f"{direction}lim": limits})
    if view.is_ratio and limits[1] > 5 * limits[0]:
        has_few_decades = limits[1] < limits[0] * 10 ** (tick_count / 3)
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if has_few_decades else (1,)))
    else:
        axis.set_major_locator(MaxNLocator(tick_count, steps=[1, 2, 2.5, 5, 10]))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(view.format_value)
    if view.null_value is not None:
        draw_line = axes.axvline if direction == "x" else axes.axhline
        draw_line(
            view.null_value, color=TEXT_COLOR, lw=0.9, linestyle="--", label="reference", zorder=2.5
        )


def build_legend_entries(
    view: ResultView, *, is_line: bool = False, is_colored: bool = True
) -> Mapping[str, Artist]:
    """Return the legend handle of each type of mark, by label.

    Args:
        view: The result that is plotted.
        is_line: Whether the smoothed estimates are joined by a line.
        is_colored: Whether the handles are colored. They are gray if color identifies the series.
    """
    smoothed_color, direct_color, interval_color = (
        (SMOOTHED_COLOR, DIRECT_COLOR, INTERVAL_COLOR)
        if is_colored
        else (MUTED_COLOR, MUTED_COLOR, GRID_COLOR)
    )
    entries: dict[str, Artist] = {
        "smoothed": Line2D(
            [], [], color=smoothed_color, ls="-" if is_line else "", marker="o", ms=4
        ),
        "direct": Line2D([], [], ls="", marker="o", mec=direct_color, mfc="none", ms=6),
    }
    if view.interval_name:
        entries[view.interval_name] = Patch(color=interval_color, lw=0)
    if view.null_value is not None:
        entries["no difference"] = Line2D([], [], color=TEXT_COLOR, lw=0.9, ls="--")
    if (view.flagged_mask & np.isfinite(view.smoothed)).any():
        entries["flagged"] = Line2D([], [], ls="", marker="x", color=TEXT_COLOR, ms=6)
    return entries
