"""The base class of results: a table in long form, shown as text, HTML, a frame or a workbook."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from html import escape
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import polars as pl

from catsmooth.arrays import Ints, split_range
from catsmooth.compute.space import Space
from catsmooth.data.schema import Schema, Variable
from catsmooth.io.batches import Batch
from catsmooth.io.in_memory.decoding import check_name_conflicts, decode_rows
from catsmooth.text import align_columns, format_label
lazy from catsmooth.io.writers.tables import write_table
lazy from catsmooth.io.writers.workbooks import TableFormat, check_workbook_path

type PandasFrame = pd.DataFrame
type PolarsFrame = pl.DataFrame

MAX_DISPLAYED_ROWS = 60
_BATCH_VALUES = 2**19
_FIXED_NUMBER_FORMATS = {"cv": "0.0%", "pvalue": "0.0000", "effective_size": "#,##0.0"}
# These columns have the units of the estimated quantity, so they use its number format.
_VALUE_COLUMNS = {
    "probability",
    "estimate",
    "lower",
    "upper",
    "raw",
    "standard_error",
    "raw_error",
    "simulation_error",
}


class Result(ABC):
    """A table in long form. Each row has labels followed by numbers.

    Attributes:
        labels: The variables whose levels label the rows.
    """

    labels: tuple[Variable, ...]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def numbers(self) -> dict[str, np.ndarray]:
        """Return the numeric columns by name. A direct estimate from no observations is NaN."""

    @property
    @abstractmethod
    def caption(self) -> str:
        """The sentence that is printed below the table."""

    def get_label_codes(self, row_indices: Ints) -> Ints:
        """Return the level codes of these rows, with one column for each of `labels`.

        By default, every combination of levels has a row.
        """
        if not self.labels:
            return np.empty((len(row_indices), 0), np.int8)
        return Space.from_nominal_sizes(
            [len(variable.levels) for variable in self.labels]
        ).get_cell_codes(row_indices)

    def to_pandas(self) -> PandasFrame:
        """Return the long form as a pandas data frame."""
        return self._build_frame("pandas")

    def to_polars(self) -> PolarsFrame:
        """Return the long form as a polars data frame."""
        return self._build_frame("polars")

    def _build_frame(self, library: str) -> Any:
        """Return the long form as a data frame, whose type depends on `library`."""
        codes = self.get_label_codes(np.arange(len(self)))
        return decode_rows(Schema(self.labels), codes, library, None, self.numbers())

    def iterate_batches(self) -> Iterator[Batch]:
        """Yield the long form in batches. With no rows, yield one empty batch for the header."""
        numbers = self.numbers()
        check_name_conflicts(self.labels, numbers)
        rows_per_batch = max(1, _BATCH_VALUES // (len(self.labels) + len(numbers)))
        for rows in split_range(len(self), rows_per_batch) or [slice(0, 0)]:
            batch = Batch.from_codes(self.labels, self.get_label_codes(np.arange(len(self))[rows]))
            yield batch.append_numeric_columns(
                {name: values[rows] for name, values in numbers.items()}
            )

    def to_excel(self, path: str | os.PathLike[str]) -> None:
        """Write the long form as a formatted .xlsx workbook, with a sheet that describes it."""
        check_workbook_path(path)
        write_table(self.iterate_batches(), path, self.build_table_format)

    def build_table_format(self) -> TableFormat:
        """Return the number formats and the notes of the workbook."""
        numbers = self.numbers()
        formats = {name: _select_number_format(name, values) for name, values in numbers.items()}
        if "probability" in numbers:
            smallest = np.nanmin(numbers["probability"], initial=1)
            formats |= dict.fromkeys(
                _VALUE_COLUMNS & formats.keys(), "0.0%" if smallest >= 0.01 else "0.000%"
            )
        elif "estimate" in numbers:
            formats |= dict.fromkeys(_VALUE_COLUMNS & formats.keys(), formats["estimate"])
        return TableFormat(formats, self._list_notes())

    def _list_notes(self) -> list[tuple[str, str]]:
        """Return the `(heading, text)` pairs of the workbook's notes sheet."""
        return [("Result", f"{self.caption.removesuffix('.')}.")]

    def format_rows(self, limit: int = MAX_DISPLAYED_ROWS) -> list[list[str]]:
        """Return the header and rows as strings. Beyond `limit` rows, the middle is elided."""
        row_count, head_count = len(self), limit // 2
        is_truncated = row_count > limit
        if is_truncated:
            row_indices = np.r_[:head_count, row_count - head_count : row_count]
        else:
            row_indices = np.arange(row_count)
        columns = [
            [format_label(variable.levels[code]) for code in codes]
            for variable, codes in zip(
                self.labels, self.get_label_codes(row_indices).T.tolist(), strict=True
            )
        ]
        numbers = self.numbers()
        for name, values in numbers.items():
            columns.append([_format_number(name, value) for value in values[row_indices].tolist()])
        rows = [list(row) for row in zip(*columns, strict=True)]
        if is_truncated:
            rows.insert(head_count, ["..."] * len(columns))
        header = [*(format_label(variable.name) for variable in self.labels), *numbers]
        return [header, *rows]

    def text(self, limit: int = MAX_DISPLAYED_ROWS) -> str:
        """Return the table as aligned text with its caption, showing at most `limit` rows."""
        lines = align_columns(self.format_rows(limit), left=len(self.labels)) if len(self) else []
        return "\n".join([*lines, self.caption])

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        """Return the table as HTML, for notebooks."""
        header, *body = self.format_rows()
        label_count = len(header) - len(self.numbers())

        def render_row(row: list[str], tag: str) -> str:
            cells = (
                f'<{tag} style="text-align: {"left" if index < label_count else "right"}">'
                f"{escape(text)}</{tag}>"
                for index, text in enumerate(row)
            )
            return f"<tr>{''.join(cells)}</tr>"

        header_html = render_row(header, "th")
        body_html = "".join(render_row(row, "td") for row in body)
        # The classes keep a notebook from typesetting labels that hold dollar signs.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            '<caption style="caption-side: bottom; text-align: left">'
            f"{escape(self.caption)}</caption>"
            f"<thead>{header_html}</thead><tbody>{body_html}</tbody></table>"
        )


def format_conditions(levels: Mapping[Hashable, object]) -> str:
    """Return `{column: level}` or `{column: [levels]}` as text, such as `a=x, b=y or z`."""
    conditions = []
    for name, value in levels.items():
        alternatives = value if isinstance(value, list) else [value]
        conditions.append(f"{format_label(name)}={' or '.join(map(format_label, alternatives))}")
    return ", ".join(conditions)


def _select_number_format(name: str, values: np.ndarray) -> str:
    """Return an Excel number format that shows about four significant digits of the median."""
    if name in _FIXED_NUMBER_FORMATS:
        return _FIXED_NUMBER_FORMATS[name]
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not (magnitudes % 1).any():
        return "#,##0"
    decimals = int(np.clip(3 - np.floor(np.log10(np.median(magnitudes))), 0, 12))
    return f"#,##0.{'0' * decimals}".rstrip(".")


def _format_number(name: str, value: float) -> str:
    """Return the text of `value` in the column `name`. NaN gives an empty string."""
    if math.isnan(value):
        return ""
    if isinstance(value, int) or (name == "count" and value.is_integer()):
        return f"{value:,.0f}"
    if name == "cv":
        return f"{value:.3f}"
    if name == "effective_size" or abs(value) >= 1000:
        return f"{value:,.1f}"
    if abs(value) >= 10:
        return f"{value:.3f}"
    return f"{value:.5f}" if abs(value) >= 1e-4 or value == 0 else f"{value:.1e}"
