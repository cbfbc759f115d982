"""Panels that compare the direct and smoothed probabilities of the cells of a table."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from catsmooth.arrays import Floats, Ints
from catsmooth.data.schema import Variable
from catsmooth.estimation.results.base import format_conditions
from catsmooth.estimation.results.table import ProbabilityTable
from catsmooth.report.canvas import (
    DIRECT_COLOR,
    INTERVAL_COLOR,
    MAX_VECTOR_MARKS,
    ROTATED_HEADER_HEIGHT,
    ROW_HEIGHT,
    SMOOTHED_COLOR,
    TEXT_COLOR,
    Panel,
    Region,
    truncate_text,
)
from catsmooth.report.dot_panels import draw_dot_rows
from catsmooth.report.result_view import ResultView, get_reliability_note
from catsmooth.report.value_axis import build_legend_entries, set_value_axis
from catsmooth.text import format_label

# A table with more cells than this lists only its `_TOP_CELL_COUNT` most probable cells.
_MAX_FULL_TABLE_CELLS = 40
_TOP_CELL_COUNT = 24
_MAX_HORIZONTAL_HEADERS = 5
_PROFILE_TICK_COUNT = 7


def build_joint_panels(table: ProbabilityTable) -> list[Panel]:
    """Return a dot plot of a joint table's cells, and for a large table a profile of all cells."""
    is_listed_in_full = len(table) <= _MAX_FULL_TABLE_CELLS
    if is_listed_in_full:
        cell_indices: Ints = np.arange(len(table))
        quantifier = "All"
    else:
        cell_indices = _find_most_probable_cells(table, _TOP_CELL_COUNT)
        quantifier = f"The {len(cell_indices)} most probable of"
    level_lists = list(table.levels.values())
    rows = [list(map(format_label, table.levels))]
    rows += [
        [format_label(levels[code]) for levels, code in zip(level_lists, codes, strict=True)]
        for codes in table.get_label_codes(cell_indices)
    ]
    conditions = (
        f", with {truncate_text(format_conditions(table.given), 3.5)}" if table.given else ""
    )
    note = f"{quantifier} {len(table):,} cells{conditions}. {get_reliability_note(table)}"
    view = ResultView(table)
    values = _get_cell_values(table, cell_indices)
    flagged_rows = np.flatnonzero(view.flagged_mask[0, cell_indices])
    dot_panel = _build_cell_panel(rows, values, view.get_title(), note, view, flagged_rows)
    if is_listed_in_full:
        return [dot_panel]

    empty_mask = np.asarray(table.answer.cell_counts) == 0
    profile_note = (
        f"{empty_mask.sum():,} of {len(table):,} cells are empty; smoothing gives them "
        f"{table.answer.estimates.value[empty_mask].sum():.1%} of the probability."
    )
    legend = build_legend_entries(view, is_line=True)
    draw = partial(_draw_profile, table)
    return [dot_panel, Panel(2.75, draw, title="Every cell", note=profile_note, legend=legend)]


def build_margin_panel(tables: Sequence[ProbabilityTable], variable_count: int) -> Panel:
    """Return a dot plot of one-way `tables`, the first margins of `variable_count` variables."""
    max_levels = _TOP_CELL_COUNT // len(tables)
    rows = [["variable", "level"]]
    values = []
    for table in tables:
        [(name, levels)] = table.levels.items()
        codes = np.sort(_find_most_probable_cells(table, max_levels))
        rows += [
            ["" if code > codes[0] else format_label(name), format_label(levels[code])]
            for code in codes
        ]
        values.append(_get_cell_values(table, codes))
    note = f"Margins of the first {len(tables)} of {variable_count:,} variables"
    if any(len(table) > max_levels for table in tables):
        note += f", up to {max_levels} levels of each"
    simulation_errors = [table.simulation_error for table in tables]
    if errors := [values.max() for values in simulation_errors if values is not None]:
        note += f". Smoothed values are simulated, with standard errors up to {max(errors):.3f}"
    title = "Direct and smoothed probabilities"
    view = ResultView(tables[0])
    return _build_cell_panel(rows, np.hstack(values), title, f"{note}.", view, np.empty(0, int))


def _find_most_probable_cells(table: ProbabilityTable, count: int) -> Ints:
    """Return the indices of the `count` most probable cells, most probable first."""
    return np.argsort(-table.probability, kind="stable")[:count]


def _get_cell_values(table: ProbabilityTable, cell_indices: Ints) -> Floats:
    """Return the direct estimates, smoothed estimates, lower and upper bounds, as `(4, cells)`."""
    bounds = [table.lower, table.upper] if table.interval else [table.probability] * 2
    return np.array([column[cell_indices] for column in (table.raw, table.probability, *bounds)])


def _build_cell_panel(
    rows: list[list[str]],
    values: Floats,
    title: str,
    note: str,
    view: ResultView,
    flagged_rows: Ints,
) -> Panel:
    """Return a dot plot of `values` `(4, cells)`, beside the header and cell labels in `rows`."""
    column_count = len(rows[0])
    has_rotated_header = column_count > _MAX_HORIZONTAL_HEADERS
    top_margin = ROTATED_HEADER_HEIGHT if has_rotated_header else 0
    text_fraction = 0.45 if column_count < 3 else 0.7

    def draw(region: Region) -> None:
        axes = region.inset(top=top_margin).add_table_axes(
            rows, text_fraction, "probability", has_rotated_header=has_rotated_header
        )
        limits = 0, min(1, 1.03 * float(np.nanmax(values, initial=0))) or 1
        draw_dot_rows(axes, values, limits)
        axes.plot(values[1, flagged_rows], flagged_rows, "x", color=TEXT_COLOR, ms=8)
        set_value_axis(axes, "x", view, limits, (1 - text_fraction) * region.width)

    height = 0.55 + top_margin + ROW_HEIGHT * len(rows)
    return Panel(height, draw, title=title, note=note, legend=build_legend_entries(view))


def _draw_profile(table: ProbabilityTable, region: Region) -> None:
    """Draw every cell: in level order for one ordinal variable, and otherwise by rank."""
    is_ordinal = len(table.labels) == 1 and table.labels[0].is_ordered
    cell_count = len(table)
    order = np.arange(cell_count) if is_ordinal else _find_most_probable_cells(table, cell_count)
    direct, smoothed, lower, upper = _get_cell_values(table, order)
    body = region.inset(0.75, 0.05, 0.1, 0.7)
    x_label = "" if is_ordinal else "cells, by rank of smoothed probability"
    axes = body.add_axes(x_label, "probability")
    x = np.arange(1, cell_count + 1)
    is_rasterized = cell_count > MAX_VECTOR_MARKS
    axes.fill_between(
        x, lower, upper, step="mid", color=INTERVAL_COLOR, lw=0, rasterized=is_rasterized
    )
    axes.plot(x, smoothed, color=SMOOTHED_COLOR, lw=1.6, label="smoothed", zorder=3)
    marker_size = 1.5 if is_rasterized else 3
    axes.plot(
        x,
        direct,
        "o",
        mec=DIRECT_COLOR,
        mfc="none",
        ms=marker_size,
        mew=0.7,
        label="direct",
        rasterized=is_rasterized,
    )
    if is_ordinal:
        _draw_level_labels(axes, body, table.labels[0], cell_count)
    else:
        axes.set(xscale="log", xlim=(0.95, cell_count))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.tick_params(which="minor", labelbottom=False)


def _draw_level_labels(axes: Axes, body: Region, variable: Variable, level_count: int) -> None:
    """Label the horizontal axis with evenly spaced levels of `variable`, and with its name."""
    tick_codes = np.linspace(0, level_count - 1, _PROFILE_TICK_COUNT).round().astype(int).tolist()
    axes.set(xlim=(1, level_count), xticks=[code + 1 for code in tick_codes], xticklabels=[])
    for code in tick_codes:
        text = truncate_text(format_label(variable.levels[code]), 0.9)
        alignment = {tick_codes[0]: "left", tick_codes[-1]: "right"}.get(code, "center")
        body.draw_text(code / tick_codes[-1] * body.width, body.height + 0.14, text, ha=alignment)
    name = truncate_text(format_label(variable.name), body.width)
    body.draw_text(body.width / 2, body.height + 0.36, name, ha="center")
