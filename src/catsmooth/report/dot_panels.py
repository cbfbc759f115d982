"""Dot plots of estimates and intervals, with one row per subgroup."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from catsmooth.arrays import Floats, Ints, split_range
from catsmooth.estimation.results.variable_types import is_continuum, is_rating_scale
from catsmooth.report.canvas import (
    DIRECT_COLOR,
    INTERVAL_COLOR,
    MAX_VECTOR_MARKS,
    MUTED_COLOR,
    ROW_HEIGHT,
    SMOOTHED_COLOR,
    TEXT_COLOR,
    Panel,
    Region,
    apply_axes_style,
    measure_table_width,
    wrap_text,
)
from catsmooth.report.result_view import ResultView
from catsmooth.report.value_axis import build_legend_entries, set_value_axis
from catsmooth.text import format_label

# The most subgroups that are listed in one block of rows, and in two blocks side by side.
_MAX_BLOCK_ROWS = 60
_MAX_LISTED_SUBGROUPS = 120
# With more subgroups, this many are listed from each end of the ranking.
_EXTREME_SUBGROUP_COUNT = 20
# Lengths in inches: a block's labels, the axes of one outcome, and the margins.
_MAX_LABEL_WIDTH = 4.0
_MIN_AXES_WIDTH = 0.95
_BLOCK_SPACING = 0.25
_BOTTOM_MARGIN = 0.35


def build_dot_panels(view: ResultView) -> list[Panel]:
    """Return the panels of a dot plot, in which all outcomes use the same value axis.

    A few subgroups are listed in one block, with axes for each outcome. More are listed in two
    blocks, in one panel per outcome. Too many to list are drawn as a caterpillar plot.
    """
    subgroup_count = view.shape[0]
    outcomes = view.plotted_outcomes
    limits = view.compute_limits(outcomes)
    note = view.note + view.omitted_outcomes_note
    # Subgroups are sorted by estimate only if their levels have no natural order.
    is_sortable = len(view.by) == 1 and not (
        is_continuum(view.by[0]) or is_rating_scale(view.by[0])
    )
    if subgroup_count <= _MAX_BLOCK_ROWS:
        is_sorted = is_sortable and len(outcomes) == 1
        order = _rank_subgroups(view, outcomes[0]) if is_sorted else np.arange(subgroup_count)
        return [_build_block_panel(view, [order], outcomes, limits, view.get_title(outcomes), note)]

    panels = []
    for outcome in outcomes.tolist():
        single_outcome = np.array([outcome])
        title = view.get_title(single_outcome)
        ranking = _rank_subgroups(view, outcome)
        if subgroup_count <= _MAX_LISTED_SUBGROUPS:
            order = ranking if is_sortable else np.arange(subgroup_count)
            blocks = [order[rows] for rows in split_range(len(order), math.ceil(len(order) / 2))]
            panels.append(_build_block_panel(view, blocks, single_outcome, limits, title, note))
            continue
        ranking = ranking[: max(1, np.isfinite(view.smoothed[:, outcome]).sum())]
        draw = partial(_draw_caterpillar, view, ranking, outcome, limits)
        legend = build_legend_entries(view, is_line=True)
        panels.append(Panel(3.0, draw, title=title, note=note, legend=legend))
        if len(outcomes) == 1:
            count = min(_EXTREME_SUBGROUP_COUNT, math.ceil(len(ranking) / 2))
            title = f"The {count} highest estimates, and the {count} lowest"
            blocks = [ranking[:count], ranking[-count:]]
            panels.append(_build_block_panel(view, blocks, single_outcome, limits, title, ""))
    return panels


def _rank_subgroups(view: ResultView, outcome: int) -> Ints:
    """Return the subgroup indices from the highest estimate to the lowest, with NaN last."""
    return np.argsort(-view.smoothed[:, outcome], kind="stable")


def _build_block_panel(
    view: ResultView,
    blocks: Sequence[Ints],
    outcomes: Ints,
    limits: tuple[float, float],
    title: str,
    note: str,
) -> Panel:
    """Return a panel with the `blocks` of subgroup indices side by side."""
    all_rows = _build_label_rows(view, np.concatenate(blocks))
    label_width = min(measure_table_width(all_rows), _MAX_LABEL_WIDTH)
    top_margin = 0.15 if len(outcomes) > 1 else 0

    def draw(region: Region) -> None:
        stride = (region.width + _BLOCK_SPACING) / len(blocks)
        for index, subgroups in enumerate(blocks):
            block_region = region.inset(left=index * stride, top=top_margin)
            block_region = block_region._replace(width=stride - _BLOCK_SPACING)
            _draw_block(view, subgroups, outcomes, limits, label_width, block_region)

    height = top_margin + ROW_HEIGHT * (len(blocks[0]) + 1) + _BOTTOM_MARGIN
    min_width = (label_width + max(2, _MIN_AXES_WIDTH * len(outcomes)) + 0.45) * len(blocks)
    return Panel(height, draw, min_width, title, note, build_legend_entries(view))


def _draw_block(
    view: ResultView,
    subgroups: Ints,
    outcomes: Ints,
    limits: tuple[float, float],
    label_width: float,
    region: Region,
) -> None:
    """Draw the labels of `subgroups`, and to their right one dot plot per outcome."""
    rows = _build_label_rows(view, subgroups)
    outer_axes = region.add_table_axes(rows, label_width / region.width, "")
    outer_axes.set(xticks=[])
    outer_axes.spines["bottom"].set_visible(False)
    outer_box = outer_axes.get_position()
    figure_width = region.figure.get_figwidth()
    has_several_outcomes = len(outcomes) > 1
    column_width = outer_box.width * figure_width / len(outcomes)
    # The fraction of each column that its axes fill. The remainder separates the outcomes.
    axes_fraction = 1 - 0.3 / column_width if has_several_outcomes else 1
    for column, outcome in enumerate(outcomes.tolist()):
        bounds = column / len(outcomes), 0, axes_fraction / len(outcomes), 1
        axes = outer_axes.inset_axes(bounds, facecolor="none")
        apply_axes_style(axes)
        axes.set(ylim=outer_axes.get_ylim(), yticks=[])
        set_value_axis(axes, "x", view, limits, column_width * axes_fraction)
        draw_dot_rows(axes, view.values[:, subgroups, outcome], limits)
        flagged_rows = np.flatnonzero(view.flagged_mask[subgroups, outcome])
        flagged_values = view.smoothed[subgroups[flagged_rows], outcome]
        axes.plot(flagged_values, flagged_rows, "x", color=TEXT_COLOR, ms=8)
        if has_several_outcomes:
            outcome_name = view.get_outcome_name(outcome, is_brief=True)
            header = "\n".join(wrap_text(outcome_name, column_width - 0.1, max_lines=2))
            left = outer_box.x0 * figure_width - region.left + column * column_width
            region.draw_text(left, ROW_HEIGHT - 0.03, header, color=MUTED_COLOR, va="bottom")


def _build_label_rows(view: ResultView, subgroups: Ints) -> list[list[str]]:
    """Return a header and each subgroup's labels and count. A repeated outer label is blank."""
    codes = view.subgroup_codes[subgroups]
    counts = view.counts
    repeated_mask = np.zeros(codes.shape, bool)
    repeated_mask[1:] = np.cumprod(codes[1:] == codes[:-1], axis=1)
    header = [format_label(variable.name) for variable in view.by]
    rows = [header if counts is None else [*header, view.count_name]]
    for subgroup, row_codes, row_mask in zip(subgroups, codes, repeated_mask, strict=True):
        row = [
            "" if is_repeated else format_label(variable.levels[code])
            for variable, code, is_repeated in zip(view.by, row_codes, row_mask, strict=True)
        ]
        if counts is not None:
            suppressed_mask = view.flagged_mask[subgroup] & np.isnan(view.smoothed[subgroup])
            row.append("suppressed" if suppressed_mask.all() else f"{counts[subgroup]:,.0f}")
        rows.append(row)
    return rows


def draw_dot_rows(axes: Axes, values: Floats, limits: tuple[float, float]) -> None:
    """Draw the direct estimate, the smoothed estimate and the interval of row `i` at `y = i`.

    `values` has shape `(4, row_count)`, in the order of `ResultView.values`. A direct estimate
    beyond `limits` is drawn as an arrow at the limit.
    """
    direct, smoothed, lower, upper = values
    rows = np.arange(len(direct))
    low, high = limits
    axes.hlines(rows, lower.clip(*limits), upper.clip(*limits), INTERVAL_COLOR, linewidth=5)
    axes.plot(
        smoothed, rows, "o", color=SMOOTHED_COLOR, ms=5, label="smoothed", clip_on=False, zorder=3
    )
    visible_direct = np.where((direct < low) | (direct > high), np.nan, direct)
    axes.plot(
        visible_direct,
        rows,
        "o",
        mec=DIRECT_COLOR,
        mfc="none",
        ms=7,
        mew=1.1,
        label="direct",
        clip_on=False,
    )
    for limit, clipped_rows, marker in (
        (low, rows[direct < low], "<"),
        (high, rows[direct > high], ">"),
    ):
        if len(clipped_rows):
            edge = np.full(len(clipped_rows), limit)
            axes.plot(edge, clipped_rows, marker, mec=DIRECT_COLOR, mfc="none", ms=6, clip_on=False)


def _draw_caterpillar(
    view: ResultView, ranking: Ints, outcome: int, limits: tuple[float, float], region: Region
) -> None:
    """Draw the estimates and intervals of one outcome against their rank."""
    direct, smoothed, lower, upper = view.values[:, ranking, outcome]
    body = region.inset(0.75, 0.1, 0.1, 0.5)
    axes = body.add_axes("subgroups, from the highest estimate to the lowest")
    set_value_axis(axes, "y", view, limits, body.height)
    ranks = np.arange(1, len(ranking) + 1)
    is_rasterized = len(ranking) > MAX_VECTOR_MARKS
    bounds = lower.clip(*limits), upper.clip(*limits)
    axes.fill_between(
        ranks, *bounds, step="mid", color=INTERVAL_COLOR, lw=0, rasterized=is_rasterized
    )
    axes.plot(ranks, smoothed, color=SMOOTHED_COLOR, lw=1.6, label="smoothed", zorder=3)
    marker_size = 1.5 if is_rasterized else 2.5
    axes.plot(
        ranks,
        direct,
        "o",
        mec=DIRECT_COLOR,
        mfc="none",
        ms=marker_size,
        mew=0.4,
        rasterized=is_rasterized,
    )
    flagged_mask = view.flagged_mask[ranking, outcome]
    axes.plot(
        ranks[flagged_mask], smoothed[flagged_mask], "x", color=TEXT_COLOR, ms=3, mew=0.5, zorder=4
    )
    axes.set_xlim(0, len(ranking) + 1)
    axes.xaxis.set_major_formatter("{x:,.0f}")
