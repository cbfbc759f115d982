"""Layout of text and axes on a figure. All lengths are in inches, from the top left corner."""

import io
import threading
import unicodedata
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

from matplotlib import font_manager, rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

TEXT_COLOR = "#1f2933"
MUTED_COLOR = "#5f6b7a"
GRID_COLOR = "#d5dbe1"
STRIPE_COLOR = "#f4f6f8"
SMOOTHED_COLOR = "#1565a7"
INTERVAL_COLOR = "#b7d4ec"
DIRECT_COLOR = "#d9640d"
TEXT_SIZE = 8.5  # In points.
ROW_HEIGHT = 0.21
ROTATED_HEADER_HEIGHT = 0.7
# A plot with more marks than this is rasterized, to limit the size of the HTML page.
MAX_VECTOR_MARKS = 1000
_COLUMN_SPACING = 0.18
_POINTS_PER_INCH = 72
# Fonts for the writing systems that matplotlib's default font lacks.
_FALLBACK_FONTS = (
    "Noto Sans CJK JP",
    "PingFang SC",
    "Hiragino Sans",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
    "Nirmala UI",
    "Arial Unicode MS",
)
_SVG_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "catsmooth"}
_SVG_LOCK = threading.Lock()


class ReportFigure(Figure):
    """A figure that a notebook can display without pyplot."""

    def to_svg(self) -> str:
        """Return the figure as an `<svg>` element.

        Text is not converted to paths, so the viewer's fonts render glyphs that matplotlib lacks.
        """
        stream = io.StringIO()
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        with _SVG_LOCK, rc_context(_SVG_SETTINGS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            self.savefig(stream, format="svg", dpi=200, metadata=no_metadata)
        text = stream.getvalue()
        return text[text.index("<svg") :]

    def _repr_svg_(self) -> str:
        return self.to_svg()


class Region(NamedTuple):
    """A rectangular region of a figure."""

    figure: Figure
    left: float
    top: float
    width: float
    height: float

    def inset(self, left: float = 0, top: float = 0, right: float = 0, bottom: float = 0) -> Region:
        """Return this region shrunk by the given margins."""
        width = self.width - left - right
        height = self.height - top - bottom
        return Region(self.figure, self.left + left, self.top + top, width, height)

    def draw_text(self, x: float, y: float, text: str, **style: Any) -> None:
        """Draw `text` literally, at `(x, y)` from the region's top left corner."""
        width, height = self.figure.get_size_inches()
        style = {
            "size": TEXT_SIZE,
            "color": TEXT_COLOR,
            "va": "center_baseline",
            **get_text_style(),
            **style,
        }
        self.figure.text((self.left + x) / width, 1 - (self.top + y) / height, text, **style)

    def draw_title(self, title: str, subtitle: str) -> Region:
        """Draw a title and a subtitle, and return the region below them."""
        self.draw_text(0, 0.1, title, size=11, weight="bold")
        self.draw_text(0, 0.33, subtitle, color=MUTED_COLOR)
        return self.inset(top=0.55)

    def add_axes(self, x_label: str, y_label: str = "") -> Axes:
        """Add axes that fill this region, and return them."""
        width, height = self.figure.get_size_inches()
        bottom = 1 - (self.top + self.height) / height
        box = self.left / width, bottom, self.width / width, self.height / height
        axes = self.figure.add_axes(box, facecolor="none")
        apply_axes_style(axes)
        axes.set_xlabel(x_label, size=TEXT_SIZE, color=MUTED_COLOR)
        axes.set_ylabel(y_label, size=TEXT_SIZE, color=MUTED_COLOR)
        return axes

    def add_table_axes(
        self,
        rows: Sequence[Sequence[str]],
        max_text_fraction: float,
        x_label: str,
        *,
        has_rotated_header: bool = False,
    ) -> Axes:
        """Draw a table of text, and return axes to its right in which data row `i` is at `y = i`.

        Args:
            rows: The header row, followed by the data rows.
            max_text_fraction: The largest fraction of the region's width that the text may use.
            x_label: The label of the horizontal axis.
            has_rotated_header: Whether to rotate the header, which then extends above the region.
        """
        columns = list(zip(*rows, strict=True))
        row_count = len(rows) - 1
        if has_rotated_header:
            requested_widths = [max(0.25, *map(measure_text, column[1:])) for column in columns]
        else:
            requested_widths = [max(map(measure_text, column)) for column in columns]
        available_width = max_text_fraction * self.width - _COLUMN_SPACING * len(columns)
        widths = _allocate_widths(requested_widths, available_width)
        offsets = [0, *accumulate(width + _COLUMN_SPACING for width in widths)]

        header_style = {"rotation": 30, "rotation_mode": "anchor"} if has_rotated_header else {}
        for (header, *texts), offset, width in zip(columns, offsets, widths, strict=False):
            left = offset + 0.05
            header = truncate_text(
                header, 2 * ROTATED_HEADER_HEIGHT if has_rotated_header else width
            )
            self.draw_text(left, ROW_HEIGHT / 2, header, color=MUTED_COLOR, **header_style)
            for row, text in enumerate(texts):
                self.draw_text(left, (row + 1.5) * ROW_HEIGHT, truncate_text(text, width))

        body = self.inset(left=offsets[-1] + 0.05, top=ROW_HEIGHT, right=0.1)
        axes = body._replace(height=row_count * ROW_HEIGHT).add_axes(x_label)
        axes.set(ylim=(row_count - 0.5, -0.5), yticks=[])
        # Stripes start at a negative axes coordinate, so that they also run behind the text.
        stripe_start = (self.left - body.left) / body.width
        for row in range(0, row_count, 2):
            axes.axhspan(
                row - 0.5, row + 0.5, stripe_start, 1, color=STRIPE_COLOR, zorder=0, clip_on=False
            )
        return axes


class Panel(NamedTuple):
    """A full-width section of a figure, which is drawn once the figure's size is known.

    Attributes:
        height: The height of the content, excluding the title, note and legend.
        draw: Draws the content in the region that it is given.
        min_width: The minimum width of the figure.
        title: The bold title above the content.
        note: The text below the title.
        legend: The legend handles, by label.
    """

    height: float
    draw: Callable[[Region], None]
    min_width: float = 0.0
    title: str = ""
    note: str = ""
    legend: Mapping[str, Artist] | None = None


def apply_axes_style(axes: Axes) -> None:
    """Give `axes` a light grid, muted tick labels and only a bottom spine."""
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(MUTED_COLOR)
    axes.tick_params(which="both", length=0, pad=5, labelsize=8, labelcolor=MUTED_COLOR)
    axes.grid(color=GRID_COLOR, linewidth=0.5)


def get_text_style() -> dict[str, Any]:
    """Return the text properties that disable math markup and enable the fallback fonts."""
    return {"parse_math": False, "usetex": False, "family": _get_font_families()}


def wrap_text(text: str, width: float, max_lines: int) -> list[str]:
    """Return `text` wrapped to `width`. The last of `max_lines` lines is truncated if needed."""
    lines: list[str] = []
    for word in text.split(" ") if text else ():
        if lines and (len(lines) == max_lines or measure_text(f"{lines[-1]} {word}") <= width):
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return [truncate_text(line, width) for line in lines]


def measure_table_width(rows: Sequence[Sequence[str]]) -> float:
    """Return the width that `Region.add_table_axes` needs to draw `rows` without truncation."""
    return (
        sum(max(map(measure_text, column)) + _COLUMN_SPACING for column in zip(*rows, strict=True))
        + 0.01
    )


def truncate_text(text: str, width: float) -> str:
    """Return `text` shortened to `width` by an ellipsis in its middle.

    Both ends are preserved because long labels often differ only there.
    """
    if measure_text(text) <= width:
        return text
    head_length = sum(
        total <= 0.6 * width - 0.1 for total in accumulate(map(measure_text, text[:200]))
    )
    tail_length = sum(
        total <= 0.4 * width for total in accumulate(map(measure_text, text[:-200:-1]))
    )
    return f"{text[:head_length]}…{text[len(text) - tail_length :]}"


def measure_text(text: str) -> float:
    """Return the approximate width of `text`. The exact width depends on the viewer's font."""
    return sum(map(_estimate_em_width, text[:400])) * TEXT_SIZE / _POINTS_PER_INCH


def _estimate_em_width(character: str) -> float:
    """Return the approximate width of `character` as a fraction of the font size."""
    if unicodedata.east_asian_width(character) in "WF" or character in "mwMW%@":
        return 1.0
    if character in " .,:;'()-fijlrtI":
        return 0.36
    return 0.72 if character.isupper() else 0.64


def _allocate_widths(requested_widths: Sequence[float], available_width: float) -> list[float]:
    """Return a max-min fair allocation of `available_width` to the columns.

    Narrow columns get their requested widths, and the others divide the remainder equally.
    """
    max_width = max(requested_widths)
    for allocated_count, width in enumerate(sorted(requested_widths)):
        remaining_count = len(requested_widths) - allocated_count
        if width * remaining_count > available_width:
            max_width = available_width / remaining_count
            break
        available_width -= width
    return [min(width, max_width) for width in requested_widths]


@cache
def _get_font_families() -> list[str]:
    """Return matplotlib's default font, followed by the installed fallback fonts."""
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed), "sans-serif"]
