"""A panel's title, note and legend, wrapped to the width of the figure."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from matplotlib.artist import Artist

from catsmooth.report.canvas import (
    MUTED_COLOR,
    TEXT_COLOR,
    TEXT_SIZE,
    Panel,
    Region,
    get_text_style,
    measure_text,
    truncate_text,
    wrap_text,
)

_TITLE_SIZE = 11  # In points.
# The approximate ratio of the widths of bold and regular text.
_BOLD_WIDTH_RATIO = 1.13
_MAX_TITLE_LINES = 3
_MAX_NOTE_LINES = 5
# Lengths in inches.
_TITLE_LINE_HEIGHT = 0.22
_NOTE_LINE_HEIGHT = 0.17
_LEGEND_ROW_HEIGHT = 0.21
_TOP_PADDING = 0.08
_HANDLE_WIDTH = 0.45
_MAX_LABEL_WIDTH = 2.6


class Heading(NamedTuple):
    """The wrapped title and note of a panel, and its legend handles by label."""

    title_lines: list[str]
    note_lines: list[str]
    legend: Mapping[str, Artist]
    legend_row_count: int

    @classmethod
    def from_panel(cls, panel: Panel, width: float) -> Heading:
        """Return the heading of `panel`, laid out for a figure that is `width` inches wide."""
        # `wrap_text` measures regular text, so convert the width to that scale.
        title_width = width * TEXT_SIZE / _TITLE_SIZE / _BOLD_WIDTH_RATIO
        title_lines = wrap_text(panel.title, title_width, _MAX_TITLE_LINES)
        note_lines = wrap_text(panel.note, width, _MAX_NOTE_LINES)
        legend = panel.legend or {}
        entry_widths = [
            min(measure_text(text), _MAX_LABEL_WIDTH) + _HANDLE_WIDTH for text in legend
        ]
        if sum(entry_widths) <= width:
            row_count = 1 if legend else 0
        else:
            row_count = math.ceil(len(entry_widths) / (width // max(entry_widths)))
        return cls(title_lines, note_lines, legend, row_count)

    @property
    def _text_height(self) -> float:
        """The height of the title and the note, in inches."""
        return _TITLE_LINE_HEIGHT * len(self.title_lines) + _NOTE_LINE_HEIGHT * len(self.note_lines)

    @property
    def height(self) -> float:
        """The total height, in inches."""
        padding = _TOP_PADDING if self.title_lines else 0
        return self._text_height + _LEGEND_ROW_HEIGHT * self.legend_row_count + padding

    def draw(self, region: Region) -> None:
        """Draw the title, the note and the legend, from top to bottom."""
        for index, line in enumerate(self.title_lines):
            region.draw_text(
                0, _TOP_PADDING + index * _TITLE_LINE_HEIGHT, line, size=_TITLE_SIZE, weight="bold"
            )
        for index, line in enumerate(self.note_lines):
            top = (
                _TOP_PADDING
                + len(self.title_lines) * _TITLE_LINE_HEIGHT
                + index * _NOTE_LINE_HEIGHT
            )
            region.draw_text(0, top, line, color=MUTED_COLOR)
        if not self.legend:
            return
        width, height = region.figure.get_size_inches()
        legend_top = region.top + self._text_height + 0.04
        legend = region.figure.legend(
            list(self.legend.values()),
            [truncate_text(text, _MAX_LABEL_WIDTH) for text in self.legend],
            loc="upper left",
            bbox_to_anchor=(region.left / width, 1 - legend_top / height),
            ncols=math.ceil(len(self.legend) / self.legend_row_count),
            frameon=False,
            fontsize=TEXT_SIZE,
            labelcolor=TEXT_COLOR,
            borderpad=0,
            borderaxespad=0,
            handlelength=1.6,
            handletextpad=0.5,
            columnspacing=1.4,
        )
        for text in legend.get_texts():
            text.set(**get_text_style())
