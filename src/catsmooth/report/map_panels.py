"""Choropleth maps of direct estimates, smoothed estimates and their uncertainty."""

import os
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Patch
from matplotlib.path import Path
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from catsmooth.arrays import Bools, Floats, Ints
from catsmooth.data.labels import LabelIndex, format_label_list
from catsmooth.data.schema import Variable
from catsmooth.errors import CatsmoothWarning, DataError, Option, OptionError
from catsmooth.estimation.queries.axis_reader import read_conditions
from catsmooth.estimation.queries.selection import Conditions
from catsmooth.estimation.results.base import format_conditions
from catsmooth.io.encoding.queries import find_level_code
from catsmooth.io.side_information.geometry import Polygons, read_polygons
from catsmooth.report.canvas import MUTED_COLOR, TEXT_COLOR, Panel, Region
from catsmooth.report.result_view import ResultView
from catsmooth.text import format_count

_MISSING_COLOR = "#cfd4da"
# The color scale covers every smoothed estimate, and the direct estimates between these quantiles.
_DIRECT_QUANTILES = 0.05, 0.95
# The color scale of the uncertainty ends at this quantile.
_UNCERTAINTY_QUANTILE = 0.99
_MAX_VECTOR_VERTICES = 50_000
_MAX_NAMED_AREAS = 12
# Lengths in inches. The height of the color bar includes its labels.
_PANEL_WIDTH = 9.7
_MAX_MAP_HEIGHT = 6.0
_TITLE_HEIGHT = 0.3
_COLOR_BAR_HEIGHT = 0.6


class SupportsGeoInterface(Protocol):
    """An object that exposes its polygons as GeoJSON, such as a GeoPandas data frame."""

    @property
    def __geo_interface__(self) -> Mapping[str, object]: ...


# Polygons as a GeoJSON path, a GeoJSON dict or an object with `__geo_interface__`.
type Geometry = str | os.PathLike[str] | Mapping[str, object] | SupportsGeoInterface


class _MapLayer(NamedTuple):
    """One map: a value for each area of the geometry, and its color scale."""

    title: str
    values: Floats
    color_scale: ScalarMappable


class _MapSelection(NamedTuple):
    """The rows of a result that a map shows.

    Attributes:
        area_variable: The variable whose levels are the areas.
        rows: The index in the result of each area's row.
        outcome: The index of the outcome that those rows estimate.
        description: The levels at which `where` fixes the other `by` columns, as text.
    """

    area_variable: Variable
    rows: Ints
    outcome: int
    description: str


def build_map_panel(view: ResultView, geometry: Geometry, where: Conditions) -> Panel:
    """Return the three maps, and warn about areas that are only in the result or the geometry."""
    selection = _select_rows(view, where)
    variable = selection.area_variable
    polygons = read_polygons(geometry, variable)
    level_codes = view.result.get_label_codes(selection.rows)[:, view.result.labels.index(variable)]
    # The extra last entry gives row -1 to polygons that match no level.
    row_by_level = np.full(len(variable.levels) + 1, -1)
    row_by_level[level_codes] = selection.rows
    area_rows = row_by_level[polygons.level_codes.clip(-1)]
    mismatch_note = _describe_mismatch(variable, level_codes, polygons, area_rows)

    layers = _build_layers(view, area_rows)
    direct, smoothed = layers[0].values, layers[1].values
    flags = _take_area_values(view.flagged_mask.ravel().astype(float), area_rows)
    flagged_mask = (flags == 1) & np.isfinite(smoothed)
    legend: dict[str, Artist] = {}
    if np.isnan([direct, smoothed]).any():
        legend["no estimate"] = Patch(color=_MISSING_COLOR, lw=0)
    if flagged_mask.any():
        legend["flagged"] = Patch(facecolor="none", edgecolor=TEXT_COLOR, hatch="////", lw=0)

    paths, aspect_ratio = _build_paths(polygons)
    # Tall maps are drawn in one row. For wide maps, the third is centered in a second row.
    row_count, column_count = (1, 3) if aspect_ratio > 0.9 else (2, 2)
    map_width = _PANEL_WIDTH / column_count - 0.2
    map_height = min(_MAX_MAP_HEIGHT, max(0.8, map_width * aspect_ratio))
    row_height = _TITLE_HEIGHT + map_height + _COLOR_BAR_HEIGHT
    draw = partial(_draw_maps, view, layers, paths, flagged_mask, column_count, row_height)
    selection_note = f"Shown: {selection.description}." if selection.description else ""
    note = " ".join(filter(None, [view.note, selection_note, mismatch_note]))
    title = view.get_title([selection.outcome])
    return Panel(row_height * row_count, draw, title=title, note=note, legend=legend)


def _take_area_values(values: Floats, area_rows: Ints) -> Floats:
    """Return `values[area_rows]`, with NaN for row -1 and for infinite values."""
    return np.append(np.where(np.isfinite(values), values, np.nan), np.nan)[area_rows]


def _build_layers(view: ResultView, area_rows: Ints) -> list[_MapLayer]:
    """Return the layers of the direct estimates, the smoothed estimates and the uncertainty."""
    direct, smoothed, lower, upper = (
        _take_area_values(values, area_rows) for values in view.flat_values
    )
    value_scale = _build_value_scale(view, direct, smoothed)
    if not view.interval_name:
        title = "Uncertainty: standard error"
        uncertainty = _take_area_values(view.result.standard_error, area_rows)
    elif view.is_ratio:
        title = f"Uncertainty: upper / lower, {view.interval_name}"
        uncertainty = upper / np.where(lower > 0, lower, np.nan)
    else:
        title = f"Uncertainty: width of {view.interval_name}"
        uncertainty = upper - lower
    uncertainty_norm = Normalize(*_find_range(uncertainty, _UNCERTAINTY_QUANTILE))
    return [
        _MapLayer("Direct", direct, value_scale),
        _MapLayer("Smoothed", smoothed, value_scale),
        _MapLayer(title, uncertainty, _build_color_scale(uncertainty_norm, "Purples")),
    ]


def _select_rows(view: ResultView, where: Conditions) -> _MapSelection:
    """Return the rows that match `where`, which must leave exactly one row per area.

    The area variable is one of the `by` columns that `where` does not fix. One with area-level data
    is preferred, and then the one with the most levels.
    """
    variables = view.result.labels
    by_count = len(view.by)
    outcome_count = view.shape[1]
    if not by_count:
        raise OptionError("A map needs a row for each area. Name the areas in ", Option("by"), ".")
    name_lookup = LabelIndex([variable.name for variable in variables])
    fixed_codes = {}
    for name, level in read_conditions(where, "where").items():
        index = name_lookup.get_column_index(name, Option("where"))
        fixed_codes[index] = find_level_code(variables[index], level)

    rows = np.arange(len(view.result))
    codes = view.result.get_label_codes(rows)
    selected_mask = (codes[:, list(fixed_codes)] == list(fixed_codes.values())).all(axis=1)
    is_outcome_fixed = max(fixed_codes, default=0) >= by_count
    if len(view.plotted_outcomes) == 1 and not is_outcome_fixed:
        selected_mask &= rows % outcome_count == view.plotted_outcomes[0]
    rows, codes = rows[selected_mask], codes[selected_mask]

    free_indices = [index for index in range(by_count) if index not in fixed_codes]
    if not free_indices or not len(rows):
        raise OptionError(Option("where"), " leaves no areas to map. Fix only the other columns.")
    area_index = max(
        free_indices,
        key=lambda index: (
            variables[index].side_information is not None,
            len(variables[index].levels),
        ),
    )
    if len(np.unique(codes[:, area_index])) < len(rows):
        example = {
            variable.name: variable.levels[0]
            for index, variable in enumerate(variables)
            if index != area_index and np.ptp(codes[:, index])
        }
        raise OptionError(
            f"A map shows one row for each level of {variables[area_index].name!r}, and this "
            f"result has several. Choose a level of {format_label_list(example)}, such as ",
            Option("where", example, f"--where {format_conditions(example).replace(', ', ',')}"),
            ".",
        )
    fixed_levels = {
        variables[index].name: variables[index].levels[code]
        for index, code in fixed_codes.items()
        if index < by_count
    }
    outcome = int(rows[0] % outcome_count)
    return _MapSelection(variables[area_index], rows, outcome, format_conditions(fixed_levels))


def _describe_mismatch(
    variable: Variable, level_codes: Ints, polygons: Polygons, area_rows: Ints
) -> str:
    """Warn about all unmatched areas, and return a note that names the first few."""
    polygon_codes = polygons.level_codes[np.unique(polygons.ring_area_indices)]
    unmatched = {
        "without a polygon": [
            variable.levels[code] for code in np.setdiff1d(level_codes, polygon_codes)
        ],
        "in the geometry but not in the result": [
            polygons.keys[index] for index in np.flatnonzero(area_rows < 0)
        ],
    }
    if (area_rows < 0).all():
        raise DataError(
            f"No area of the geometry ({format_label_list(polygons.keys, 4)}) is a level of "
            f"{variable.name!r} ({format_label_list(variable.levels, 4)}). Use the same keys "
            "in both."
        )

    def format_mismatch(max_names: int) -> str:
        return " ".join(
            f"{format_count(len(keys), 'area')} {problem}: {format_label_list(keys, max_names)}."
            for problem, keys in unmatched.items()
            if keys
        )

    if message := format_mismatch(len(level_codes) + len(area_rows)):
        warnings.warn(CatsmoothWarning(message), stacklevel=5)
    return format_mismatch(_MAX_NAMED_AREAS)


def _find_range(values: Floats, quantile: float = 1) -> tuple[float, float]:
    """Return a non-empty range from the minimum to a quantile of the finite `values`."""
    values = values[np.isfinite(values)]
    if not len(values):
        return 0.0, 1.0
    low = float(values.min())
    high = float(np.quantile(values, quantile, method="higher"))
    return (low, high) if low < high else (low, high + (abs(high) or 1))


def _build_color_scale(norm: Normalize, colormap: str) -> ScalarMappable:
    """Return a color scale that draws missing values in gray."""
    return ScalarMappable(norm, colormaps[colormap].with_extremes(bad=_MISSING_COLOR))


def _build_value_scale(view: ResultView, direct: Floats, smoothed: Floats) -> ScalarMappable:
    """Return the color scale of both estimates. For a contrast it diverges from the null value."""
    direct = direct[direct > 0 if view.is_ratio else np.isfinite(direct)]
    if len(direct):
        direct = np.quantile(direct, _DIRECT_QUANTILES, method="nearest")
    low, high = _find_range(np.append(smoothed, direct))
    if view.null_value is None:
        return _build_color_scale(Normalize(low, high), "YlGnBu")
    if view.is_ratio:
        factor = max(high, 1 / max(low, 1e-6), 1.01)
        return _build_color_scale(LogNorm(1 / factor, factor, clip=True), "RdBu_r")
    return _build_color_scale(Normalize(-max(-low, high), max(-low, high)), "RdBu_r")


def _project_vertices(vertices: Floats) -> Floats:
    """Return planar coordinates, by an equirectangular projection if `vertices` are degrees."""
    x, y = vertices.T
    if np.abs(x).max() > 180 or np.abs(y).max() > 90:
        return vertices
    if np.ptp(x % 360) < np.ptp(x) - 90:  # The areas cross the antimeridian.
        x = x % 360
    return np.column_stack([x * np.cos(np.radians((y.min() + y.max()) / 2)), y])


def _build_paths(polygons: Polygons) -> tuple[list[Path], float]:
    """Return a compound path for each area, and the ratio of height to width of the map."""
    vertices = _project_vertices(polygons.vertices)
    rings: list[list[Path]] = [[] for _ in polygons.keys]
    ring_spans = pairwise(polygons.ring_offsets.tolist())
    for (start, stop), area_index, is_hole in zip(
        ring_spans, polygons.ring_area_indices, polygons.ring_is_hole, strict=True
    ):
        ring = np.vstack([vertices[start:stop], vertices[start]])
        x, y = (ring - ring[0]).T
        # The sign of the shoelace formula gives the orientation.
        is_clockwise = x[:-1] @ y[1:] < x[1:] @ y[:-1]
        # Under the nonzero winding rule, a hole needs the opposite orientation to its exterior.
        rings[area_index].append(Path(ring if is_clockwise == is_hole else ring[::-1], closed=True))
    width, height = np.ptp(vertices, axis=0)
    return [Path.make_compound_path(*area_rings) for area_rings in rings], float(
        height / (width or 1)
    )


def _draw_maps(
    view: ResultView,
    layers: list[_MapLayer],
    paths: list[Path],
    flagged_mask: Bools,
    column_count: int,
    row_height: float,
    region: Region,
) -> None:
    """Draw the three maps, one color bar for both estimates and one for the uncertainty."""
    width = region.width / column_count
    map_regions = []
    for index, layer in enumerate(layers):
        row, column = divmod(index, column_count)
        left = region.left + (column + row / 2) * width
        top = region.top + row * row_height
        map_region = Region(region.figure, left, top, width, row_height).inset(0.1, right=0.1)
        _draw_map(layer, paths, flagged_mask, map_region)
        map_regions.append(map_region)
    direct_region, smoothed_region, uncertainty_region = map_regions
    combined_width = smoothed_region.left + smoothed_region.width - direct_region.left
    _draw_color_bar(direct_region._replace(width=combined_width), layers[0], view.format_value)
    _draw_color_bar(uncertainty_region, layers[2], view.format_value)


def _draw_map(layer: _MapLayer, paths: list[Path], flagged_mask: Bools, region: Region) -> None:
    """Draw one choropleth map under its title, with the flagged areas hatched."""
    vertices = np.concatenate([np.asarray(path.vertices) for path in paths])
    is_rasterized = len(vertices) > _MAX_VECTOR_VERTICES
    region.draw_text(region.width / 2, 0.15, layer.title, ha="center", weight="bold")
    axes = region.inset(top=_TITLE_HEIGHT, bottom=_COLOR_BAR_HEIGHT).add_axes("")
    axes.set_axis_off()
    shapes = PathCollection(
        paths,
        array=np.ma.masked_invalid(layer.values),
        cmap=layer.color_scale.cmap,
        norm=layer.color_scale.norm,
        edgecolors=MUTED_COLOR if len(paths) < 1000 else "face",
        linewidths=min(0.4, 3 / len(paths) ** 0.5),
        rasterized=is_rasterized,
    )
    axes.add_collection(shapes, autolim=False)
    if flagged_mask.any():
        flagged_paths = [paths[index] for index in np.flatnonzero(flagged_mask)]
        hatching = PathCollection(
            flagged_paths, facecolors="none", edgecolors=TEXT_COLOR, linewidths=0
        )
        hatching.set(hatch="////", hatch_linewidth=0.4, rasterized=is_rasterized)
        axes.add_collection(hatching, autolim=False)
    axes.update_datalim(vertices)
    axes.margins(0.01)
    axes.set_aspect("equal")


def _draw_color_bar(region: Region, layer: _MapLayer, format_value: Callable[..., str]) -> None:
    """Draw the layer's color bar at the bottom of `region`, with arrows for values beyond it."""
    bar_region = region.inset(
        0.15 * region.width, region.height - _COLOR_BAR_HEIGHT + 0.12, 0.15 * region.width
    )
    low, high = layer.color_scale.get_clim()
    has_lower_values = (layer.values < low).any()
    has_higher_values = (layer.values > high).any()
    extend = ("neither", "min", "max", "both")[has_lower_values + 2 * has_higher_values]
    axes = bar_region._replace(height=0.12).add_axes("")
    colorbar = region.figure.colorbar(
        layer.color_scale, axes, orientation="horizontal", extend=extend
    )
    colorbar.outline.set(linewidth=0.4, edgecolor=MUTED_COLOR)
    has_log_ticks = isinstance(layer.color_scale.norm, LogNorm) and high > 5 * low
    axes.xaxis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
        if has_log_ticks
        else MaxNLocator(int(bar_region.width / 0.45), steps=[1, 2, 5, 10])
    )
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(format_value)
    axes.tick_params(length=2, pad=2, color=MUTED_COLOR)
