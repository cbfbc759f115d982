"""Line plots with interval bands, along a time or ordinal variable."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from catsmooth.arrays import Floats
from catsmooth.data.schema import Variable
from catsmooth.estimation.results.variable_types import is_continuum, is_time
from catsmooth.report.canvas import (
    DIRECT_COLOR,
    MUTED_COLOR,
    SMOOTHED_COLOR,
    TEXT_COLOR,
    Panel,
    Region,
    get_text_style,
    measure_text,
    truncate_text,
)
from catsmooth.report.result_view import ResultView, join_level_labels, join_variable_titles
from catsmooth.report.value_axis import build_legend_entries, set_value_axis
from catsmooth.text import format_label

# The Okabe-Ito palette, which readers with color vision deficiency can distinguish.
_SERIES_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#3b3b3b")
_MIN_TREND_LEVELS = 4
# With more series than `_MAX_FACETS`, only the `_TOP_SERIES_COUNT` highest get their own facets.
_MAX_FACETS = 72
_TOP_SERIES_COUNT = 12
_MAX_MARKED_LEVELS = 20


class _Facet(NamedTuple):
    """One subplot of a grid.

    Attributes:
        title: The title of the subplot.
        values: An array `(5, line_count, level_count)` with the four components of
            `ResultView.values`, followed by 1 for a flagged estimate and 0 otherwise.
    """

    title: str
    values: Floats


def find_trend_axis(view: ResultView, *, is_required: bool = False) -> int | None:
    """Return the index in `view.by` of the variable for the horizontal axis, or None.

    A candidate is ordinal, is not an area, and has enough levels. Time is preferred, and then the
    variable with the most levels.

    Args:
        is_required: Whether to accept any variable if there is no candidate.
    """
    priorities = {
        index: (is_continuum(variable), is_time(variable), len(variable.levels))
        for index, variable in enumerate(view.by)
        if is_required
        or (is_continuum(variable) and variable.known_level_count >= _MIN_TREND_LEVELS)
    }
    return max(priorities, key=priorities.__getitem__, default=None)


def build_trend_panels(view: ResultView, axis: int) -> list[Panel]:
    """Return the panels of a line plot along `view.by[axis]`. All facets use the same limits.

    A series is one level combination of the other `by` columns. A few series are drawn as colored
    lines in one facet per outcome. More are drawn in one facet each, with one panel per outcome.
    """
    variable = view.by[axis]
    outcomes = view.plotted_outcomes
    series_names, values = _arrange_series(view, axis)
    note = view.note
    if variable.has_missing:
        note += f" Not drawn: missing {format_label(variable.name)}."
    note += view.omitted_outcomes_note
    build_grid = partial(_build_grid, view, variable, view.compute_limits(outcomes))
    if len(series_names) <= len(_SERIES_COLORS):
        facets = [
            _Facet(view.get_outcome_name(outcome, is_brief=True), values[..., index])
            for index, outcome in enumerate(outcomes.tolist())
        ]
        return [build_grid(facets, series_names, view.get_title(outcomes), note)]

    panels = []
    for index, outcome in enumerate(outcomes.tolist()):
        title = view.get_title([outcome])
        grid_note = note
        outcome_values = values[..., index]
        series_indices = np.arange(len(series_names))
        if len(series_names) > _MAX_FACETS:
            smoothed = outcome_values[1]
            draw = partial(_draw_all_series, view, variable, smoothed)
            overview_note = f"{note} A line for each of the {len(smoothed):,} series of estimates."
            panels.append(Panel(3.0, draw, title=title, note=overview_note))
            means = np.nansum(smoothed, axis=1) / np.isfinite(smoothed).sum(axis=1).clip(1)
            series_indices = np.argsort(-means, kind="stable")[:_TOP_SERIES_COUNT]
            title = f"The {len(series_indices)} series with the highest mean estimate"
            grid_note = ""
        facets = [
            _Facet(series_names[series], outcome_values[:, [series]]) for series in series_indices
        ]
        panels.append(build_grid(facets, [""], title, grid_note))
    return panels


def _arrange_series(view: ResultView, axis: int) -> tuple[list[str], Floats]:
    """Return the name of each series, and its values along the non-missing levels of `axis`.

    The values have shape `(5, series_count, level_count, plotted_outcome_count)`, with the first
    axis as in `_Facet.values`. Levels that a series lacks are NaN.
    """
    trend_variable = view.by[axis]
    outcomes = view.plotted_outcomes
    series_variables = [variable for variable in view.by if variable is not trend_variable]
    series_codes, series_indices = np.unique(
        np.delete(view.subgroup_codes, axis, axis=1), axis=0, return_inverse=True
    )
    names = [join_level_labels(series_variables, codes) for codes in series_codes]
    subgroup_values = np.concatenate([view.values, view.flagged_mask[None]])[..., outcomes]
    values = np.full((5, len(names), len(trend_variable.levels), len(outcomes)), np.nan)
    values[:, series_indices, view.subgroup_codes[:, axis]] = subgroup_values
    return names, values[:, :, : trend_variable.known_level_count]


def _choose_grid_layout(facet_count: int) -> tuple[int, int, float]:
    """Return the row count, the column count and the row height in inches of a grid of facets."""
    if facet_count <= 5:
        column_count = facet_count
    elif facet_count in (6, 9):
        column_count = 3
    else:
        column_count = 4 if facet_count <= 24 else 6
    row_count = math.ceil(facet_count / column_count)
    if row_count == 1:
        row_height = 3.6 if facet_count == 1 else 2.6
    else:
        row_height = 1.7 if row_count < 7 else 1.05
    return row_count, column_count, row_height


def _build_grid(
    view: ResultView,
    variable: Variable,
    limits: tuple[float, float],
    facets: Sequence[_Facet],
    line_names: Sequence[str],
    title: str,
    note: str,
) -> Panel:
    """Return a panel with a grid of `facets`, each of which has one line per name."""
    row_count, column_count, row_height = _choose_grid_layout(len(facets))
    has_titles = len(facets) > 1
    has_one_line = len(line_names) == 1
    marker_size = 2.5 if has_titles else 4
    colors = [SMOOTHED_COLOR] if has_one_line else _SERIES_COLORS
    legend: dict[str, Artist] = {}
    if not has_one_line:
        for name, color in zip(line_names, colors, strict=False):
            # The trailing space distinguishes a level named "direct" from the standard entry.
            legend[f"{name} "] = Line2D([], [], color=color, lw=2.5)
    legend |= build_legend_entries(view, is_line=True, is_colored=has_one_line)

    def draw(region: Region) -> None:
        width = (region.width - 0.7) / column_count
        for index, facet in enumerate(facets):
            row, column = divmod(index, column_count)
            left = region.left + 0.7 + column * width
            top = region.top + row * row_height
            facet_region = Region(region.figure, left, top, width - 0.3, row_height)
            if has_titles:
                facet_region.draw_text(0, 0.15, truncate_text(facet.title, facet_region.width))
            body = facet_region.inset(top=0.28 if has_titles else 0.1)
            axes = body.add_axes("")
            set_value_axis(axes, "y", view, limits, body.height)
            positions = _set_trend_axis(axes, variable, body.width)
            is_bottom = index + column_count >= len(facets)
            axes.tick_params(labelleft=column == 0, labelbottom=is_bottom)
            for values, color in zip(facet.values.swapaxes(0, 1), colors, strict=False):
                direct_color = DIRECT_COLOR if has_one_line else color
                _draw_series(axes, positions, values, limits, color, direct_color, marker_size)
        _draw_axis_title(region, variable)

    return Panel(row_count * row_height + 0.55, draw, title=title, note=note, legend=legend)


def _draw_axis_title(region: Region, variable: Variable) -> None:
    """Draw the title of the horizontal axis at the bottom of `region`."""
    text = truncate_text(join_variable_titles([variable]), region.width - 1)
    region.draw_text(
        region.width / 2 + 0.25, region.height - 0.12, text, color=MUTED_COLOR, ha="center"
    )


def _draw_series(
    axes: Axes,
    positions: Floats,
    values: Floats,
    limits: tuple[float, float],
    color: str,
    direct_color: str,
    marker_size: float,
) -> None:
    """Draw one line with its band, direct estimates and flags, from `values` `(5, level_count)`.

    A direct estimate beyond `limits` is drawn as an arrow at the limit.
    """
    direct, smoothed, lower, upper, flags = values
    bounds = lower.clip(*limits), upper.clip(*limits)
    axes.fill_between(positions, *bounds, color=color, alpha=0.2, lw=0)
    # A point between two missing values has no line segment, so it needs a marker.
    has_markers = len(positions) <= _MAX_MARKED_LEVELS or np.isnan(smoothed).any()
    marker = "o" if has_markers else ""
    axes.plot(
        positions,
        smoothed,
        color=color,
        lw=1.5,
        marker=marker,
        ms=0.7 * marker_size,
        label="smoothed",
        zorder=3,
    )
    axes.plot(
        positions,
        direct,
        "o",
        mec=direct_color,
        mfc="none",
        ms=marker_size,
        mew=0.6,
        label="direct",
    )
    for limit, clipped_mask, arrow in zip(
        limits, (direct < limits[0], direct > limits[1]), "v^", strict=True
    ):
        if clipped_mask.any():
            edge = np.full(clipped_mask.sum(), limit)
            axes.plot(
                positions[clipped_mask],
                edge,
                arrow,
                mec=direct_color,
                mfc="none",
                ms=marker_size,
                mew=0.6,
                clip_on=False,
            )
    flagged_mask = flags == 1
    if flagged_mask.any():
        axes.plot(
            positions[flagged_mask],
            smoothed[flagged_mask],
            "x",
            color=TEXT_COLOR,
            ms=marker_size + 2,
            zorder=4,
        )


def _set_trend_axis(axes: Axes, variable: Variable, width: float) -> Floats:
    """Set the horizontal axis, and return each level's position: its number or else its index."""
    level_count = variable.known_level_count
    positions: Floats = np.arange(level_count, dtype=float)
    if variable.numeric_values is not None and variable.bins is None and not variable.label_codes:
        numbers = variable.numeric_values[:level_count]
        positions = numbers if (np.diff(numbers) > 0).all() else positions
    texts = [truncate_text(format_label(level), 1.3) for level in variable.levels[:level_count]]
    span = np.ptp(positions) or 1
    min_tick_spacing = (max(map(measure_text, texts)) + 0.08) / width * span * 1.1
    # Select ticks greedily from the left, so that their labels do not overlap.
    tick_indices = [0]
    for index in range(1, level_count):
        if positions[index] - positions[tick_indices[-1]] >= max(min_tick_spacing, span / 14):
            tick_indices.append(index)
    axes.set_xticks(
        positions[tick_indices], [texts[index] for index in tick_indices], **get_text_style()
    )
    margin = span * (0.08 if level_count < 8 else 0.02)
    axes.set_xlim(positions[0] - margin, positions[-1] + margin)
    axes.grid(False, axis="x")
    axes.tick_params(axis="x", length=3, pad=2, color=MUTED_COLOR)
    return positions


def _draw_all_series(
    view: ResultView, variable: Variable, estimates: Floats, region: Region
) -> None:
    """Draw the smoothed `estimates` `(series_count, level_count)` as thin translucent lines."""
    body = region.inset(0.7, 0.1, 0.2, 0.55)
    axes = body.add_axes("")
    positions = _set_trend_axis(axes, variable, body.width)
    segments = np.stack(np.broadcast_arrays(positions, estimates), axis=-1)
    alpha = float(np.clip(60 / len(estimates), 0.08, 0.4))
    axes.add_collection(
        LineCollection(list(segments), color=SMOOTHED_COLOR, lw=0.5, alpha=alpha, rasterized=True)
    )
    axes.autoscale_view(scalex=False)
    low, high = axes.get_ylim()
    if view.is_ratio:  # A logarithmic axis needs a positive lower limit.
        low = max(low, 0.9 * float(np.nanmin(estimates, initial=high)))
    set_value_axis(axes, "y", view, (low, high), body.height)
    _draw_axis_title(region, variable)
