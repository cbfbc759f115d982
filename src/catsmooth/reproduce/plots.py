"""Small line charts, drawn without pyplot and embedded in the page."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from numpy.typing import ArrayLike
lazy import numpy as np
lazy from matplotlib.figure import Figure

_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#7a6a00")
_FORMAT_BY_STYLE = {"line": "-", "dots": "o", "line-dots": "o-", "dashed": "--"}


@dataclass(frozen=True)
class Series:
    """One curve or set of points in a plot.

    A scalar `y` is broadcast along `x`. A series with an empty `label` has no legend entry, and
    has the color of the previous series.
    """

    label: str
    x: ArrayLike
    y: ArrayLike
    style: Literal["line", "dots", "line-dots", "dashed"] = "line"


@dataclass(frozen=True)
class Plot:
    """A chart of several series. `log_axes` names the axes that have a logarithmic scale."""

    x_label: str
    y_label: str
    series: Sequence[Series]
    log_axes: Literal["", "x", "y", "xy"] = ""

    def to_data_url(self) -> str:
        """Return the chart as a PNG image in a `data:` URL."""
        figure = Figure(figsize=(5, 3.4))
        figure.subplots_adjust(left=0.16, right=0.97, bottom=0.15, top=0.97)
        axes, color_index = figure.subplots(), -1
        for series in self.series:
            color_index += bool(series.label)
            axes.plot(
                *np.broadcast_arrays(series.x, series.y),
                _FORMAT_BY_STYLE[series.style],
                label=series.label,
                color=_COLORS[color_index % len(_COLORS)],
                markersize=4,
                linewidth=1.4,
            )
        x_scale, y_scale = ("log" if axis in self.log_axes else "linear" for axis in "xy")
        axes.set(xlabel=self.x_label, ylabel=self.y_label, xscale=x_scale, yscale=y_scale)
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(fontsize=8.5, framealpha=0.85, edgecolor="none")
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=160)
        return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
