"""Panels of a joint model's criterion curve, bandwidths and least likely rows."""

import math

import numpy as np

from catsmooth.density.model import BandwidthModel
from catsmooth.report.canvas import (
    DIRECT_COLOR,
    INTERVAL_COLOR,
    MAX_VECTOR_MARKS,
    MUTED_COLOR,
    ROW_HEIGHT,
    SMOOTHED_COLOR,
    Panel,
    Region,
)
from catsmooth.report.criterion_curve import CriterionCurve
from catsmooth.report.least_likely import LeastLikelyRows
from catsmooth.text import format_label

_MAX_LISTED_VARIABLES = 24
_CRITERION_LABELS = {
    "likelihood": "negative log-likelihood",
    "least-squares": "least-squares criterion",
    "prediction-error": "prediction error",
}


def build_bandwidth_panel(model: BandwidthModel, curve: CriterionCurve) -> Panel:
    """Return a panel with the criterion curve on the left and the bandwidths on the right."""

    def draw(region: Region) -> None:
        half_width = region.width / 2
        _draw_criterion_curve(model, curve, region.inset(right=half_width + 0.25))
        _draw_bandwidths(model, region.inset(left=half_width + 0.25))

    variable_count = len(model.bandwidth)
    row_count = variable_count if variable_count <= _MAX_LISTED_VARIABLES else 0
    return Panel(max(3.2, 1.45 + ROW_HEIGHT * row_count), draw)


def build_least_likely_panel(least_likely: LeastLikelyRows) -> Panel:
    """Return a dot plot of the least likely rows, below a histogram of all scores."""

    def draw(region: Region) -> None:
        body = region.draw_title("Least likely rows", least_likely.note)
        finite_scores = least_likely.log_probabilities[np.isfinite(least_likely.log_probabilities)]
        rows = [
            ["rarest values (proportion of all rows)"],
            *([row.rarest_values] for row in least_likely.rows),
        ]
        axes = body.inset(top=0.6).add_table_axes(rows, 0.62, "held-out log probability")
        lowest_scores = np.array([row.log_probability for row in least_likely.rows])
        axes.plot(lowest_scores, np.arange(len(lowest_scores)), "o", color=DIRECT_COLOR, ms=5)
        axes.locator_params(axis="x", nbins=6)
        for row_index in np.flatnonzero(np.isinf(lowest_scores)).tolist():
            transform = axes.get_yaxis_transform()
            axes.text(
                0.01,
                row_index,
                "probability 0",
                transform=transform,
                size=8,
                color=DIRECT_COLOR,
                va="center",
            )
        if len(finite_scores):
            relative_height = 0.75 / (ROW_HEIGHT * len(lowest_scores))
            histogram_axes = axes.inset_axes((0, 1, 1, relative_height), sharex=axes)
            score_range = float(finite_scores.min()) - 0.5, float(finite_scores.max()) + 0.5
            histogram_axes.hist(finite_scores, bins=40, range=score_range, color=INTERVAL_COLOR)
            histogram_axes.set_axis_off()
            histogram_axes.text(
                0,
                0.9,
                "all rows scored",
                transform=histogram_axes.transAxes,
                size=8,
                color=MUTED_COLOR,
            )

    return Panel(2.15 + ROW_HEIGHT * len(least_likely.rows), draw)


def _draw_criterion_curve(model: BandwidthModel, curve: CriterionCurve, region: Region) -> None:
    """Draw the criterion against the bandwidth, and mark the fitted model."""
    fitted_bandwidth, fitted_value = curve.fitted_bandwidth, curve.fitted_value
    body = region.draw_title(
        "Leave-one-out criterion", "Lower is better. The fit is marked in orange."
    )
    finite_mask = np.isfinite(curve.values)
    if not finite_mask.any():
        body.draw_text(0, 0.3, "It has no finite value for these observations.", color=MUTED_COLOR)
        return
    x_label = (
        "bandwidth of every variable"
        if curve.is_shared
        else "median bandwidth, with all varied together"
    )
    unit = f"\n(units of 1e{curve.exponent})" if curve.exponent else ""
    axes = body.inset(0.85, 0.05, 0.1, 0.55).add_axes(
        x_label, _CRITERION_LABELS[model.criterion] + unit
    )
    axes.plot(
        curve.bandwidths[finite_mask],
        curve.values[finite_mask],
        ".-",
        color=SMOOTHED_COLOR,
        lw=1.5,
        ms=4,
    )
    if not math.isfinite(fitted_value):
        body.draw_text(0.95, 0.15, "At the fitted bandwidth it is infinite.", color=DIRECT_COLOR)
    elif math.isnan(fitted_bandwidth):
        axes.axhline(fitted_value, color=DIRECT_COLOR, lw=1.2, linestyle="--")
    else:
        axes.plot([fitted_bandwidth], [fitted_value], "o", color=DIRECT_COLOR, ms=7)
    # In high dimensions the squared error rises by orders of magnitude near its minimum, so cap the
    # vertical axis.
    minimum = float(curve.values[finite_mask].min())
    y_max = minimum + 2 * abs(minimum)
    if math.isfinite(fitted_value):
        y_max = max(y_max, fitted_value + abs(fitted_value) / 2)
    if minimum < y_max < curve.values[finite_mask].max():
        axes.set_ylim(minimum - (y_max - minimum) / 20, y_max)
    axes.locator_params(nbins=5)
    axes.ticklabel_format(useOffset=False)
    axes.xaxis.set_major_formatter("{x:.3g}")


def _draw_bandwidths(model: BandwidthModel, region: Region) -> None:
    """Draw each variable's bandwidth: by name if there are few, and otherwise by index."""
    body = region.draw_title(
        "Bandwidth per variable", "0 gives the relative frequencies; 1 smooths fully."
    )
    bandwidths = model.relative_bandwidth
    positions = np.arange(len(model.bandwidth))
    if len(bandwidths) <= _MAX_LISTED_VARIABLES:
        pairs = zip(model.observations.schema.names, model.bandwidth, strict=True)
        rows = [
            ["variable", "value"],
            *([format_label(name), f"{bandwidth:.3g}"] for name, bandwidth in pairs),
        ]
        axes = body.add_table_axes(rows, 0.58, "bandwidth")
        axes.hlines(positions, 0, bandwidths, INTERVAL_COLOR, linewidth=5)
        axes.plot(bandwidths, positions, "o", color=SMOOTHED_COLOR, ms=5, clip_on=False)
        axes.set(xlim=(0, 1), xticks=[0, 0.5, 1])
        return
    axes = body.inset(0.6, 0.05, 0.1, 0.55).add_axes("variable, by position", "bandwidth")
    is_rasterized = len(bandwidths) > MAX_VECTOR_MARKS
    marker_size = 4 if len(bandwidths) < 200 else 2
    axes.plot(
        positions + 1,
        bandwidths,
        "o",
        color=SMOOTHED_COLOR,
        ms=marker_size,
        mew=0,
        rasterized=is_rasterized,
    )
    y_max = min(1, 1.5 * float(bandwidths.max())) or 1
    axes.set_ylim(-0.02 * y_max, 1.02 * y_max)
