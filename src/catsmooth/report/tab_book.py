"""The `TabBook` result, and the text that its Excel and HTML formats have in common."""

import math
import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
lazy import pandas as pd
lazy import polars as pl

from catsmooth.arrays import Floats
from catsmooth.data.labels import LabelIndex
from catsmooth.estimation.results.base import format_conditions
from catsmooth.estimation.tab_book.layout import Banner, BannerTable, RowKind, TabBookOptions
from catsmooth.io.in_memory.decoding import build_frame
from catsmooth.text import format_count, format_label
lazy from catsmooth.report.tab_book_workbook import write_tab_book
lazy from catsmooth.report.templates import render_template, write_page

_MAX_NOTEBOOK_TABLES = 5
_SUPPRESSION_MARK = "*"


class PrintedRow(NamedTuple):
    """One row of a printed table. Each value is a number, the suppression mark or None."""

    label: str
    kind: RowKind | Literal["base"]
    values: list[float | str | None]
    letters: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class TabBook:
    """The cross-tabulations of survey questions by a banner, from `Estimate.build_tab_book`.

    `book[question]` returns one `BannerTable`, and iteration yields all of them.

    Attributes:
        title: The title of the tab book.
        banner: The variables whose levels form the columns of every table.
        tables: One table per question.
        options: The options that the tables were computed with.
        data: A description of the observations.
        is_weighted: Whether the observations have survey weights or were poststratified.
    """

    title: str
    banner: Banner
    tables: Sequence[BannerTable]
    options: TabBookOptions
    data: str
    is_weighted: bool

    def __len__(self) -> int:
        return len(self.tables)

    def __iter__(self) -> Iterator[BannerTable]:
        return iter(self.tables)

    def __getitem__(self, question: Hashable) -> BannerTable:
        return self.tables[
            LabelIndex([table.question for table in self]).get_column_index(question)
        ]

    def __repr__(self) -> str:
        count = format_count(len(self), "question")
        names = ", ".join(format_label(variable.name) for variable in self.banner.variables)
        return f"<TabBook: {count} by {names}; {self.options.figures} figures>"

    def to_excel(self, path: str | os.PathLike[str]) -> None:
        """Write a formatted Excel workbook with sheets for the contents, tables and method.

        Args:
            path: The .xlsx file to write.
        """
        write_tab_book(self, path)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the contents, the method and the tables as one self-contained HTML page.

        Args:
            path: The HTML file to write.
        """
        write_page(render_template("tab_book.html", book=self), path)

    def _repr_html_(self) -> str:
        return render_template("tab_book_notebook.html", book=self, max_tables=_MAX_NOTEBOOK_TABLES)

    def to_pandas(self) -> pd.DataFrame:
        """Convert the tables to a pandas data frame in long format.

        Returns:
            One row per cell of each table, with the columns `question`, `row`, `kind`, `banner`,
                `level`, `letter`, `higher_than`, `estimate`, `raw` (the direct estimate),
                `standard_error`, `base` and `effective_base`.
        """
        return build_frame("pandas", self.build_long_form())

    def to_polars(self) -> pl.DataFrame:
        """Convert the tables to a polars data frame in long format.

        Returns:
            The rows and columns of `to_pandas`.
        """
        return build_frame("polars", self.build_long_form())

    def build_long_form(self) -> dict[str, list[str | None] | Floats]:
        """Return the columns of `to_pandas`: lists of labels, followed by arrays of numbers."""
        banner = self.banner
        banner_names = [
            None,
            *(
                format_label(variable.name)
                for variable in banner.variables
                for _ in variable.levels
            ),
        ]
        cells = [
            (format_label(table.question), row, kind, name, level, letter or None, letters or None)
            for table in self
            for row, kind, row_letters in zip(table.rows, table.kinds, table.letters, strict=True)
            for name, level, letter, letters in zip(
                banner_names, self.column_labels, banner.letters, row_letters, strict=True
            )
        ]
        text_names = "question", "row", "kind", "banner", "level", "letter", "higher_than"
        columns: dict[str, list[str | None] | Floats] = {
            name: list(values)
            for name, values in zip(text_names, zip(*cells, strict=True), strict=True)
        }
        for name in ("estimate", "raw", "standard_error", "base", "effective_base"):
            columns[name] = np.concatenate(
                [
                    np.broadcast_to(getattr(table, name), table.estimate.shape).ravel()
                    for table in self
                ]
            )
        return columns

    @property
    def column_labels(self) -> list[str]:
        """The label of each column."""
        return [
            "Total",
            *(
                format_label(level)
                for variable in self.banner.variables
                for level in variable.levels
            ),
        ]

    @property
    def column_groups(self) -> list[tuple[str, int]]:
        """Each banner variable's title and number of columns."""
        return [
            (format_label(variable.title or variable.name), len(variable.levels))
            for variable in self.banner.variables
        ]

    def get_table_title(self, table: BannerTable) -> str:
        """Return the question's name, followed by its label if it has one."""
        name = format_label(table.question)
        return (
            f"{name}. {format_label(table.title)}" if table.title and table.title != name else name
        )

    def get_table_note(self, table: BannerTable) -> str:
        """Return a caption that states the type of estimates and the table's base."""
        given = f", with {format_conditions(self.options.given)}" if self.options.given else ""
        figures = self.options.figures.capitalize()
        return f"{figures} figures. Base: all who answered{given}. {table.note}".strip()

    def list_printed_rows(self, table: BannerTable) -> list[PrintedRow]:
        """Return the two base rows, followed by the estimates that `options.figures` selects."""
        suppressed_mask = (table.base > 0) & (table.base < (self.options.min_count or 0))
        placeholders = [
            _SUPPRESSION_MARK if is_suppressed else None for is_suppressed in suppressed_mask
        ]

        def replace_nan(values: Floats) -> list[float | str | None]:
            return [
                placeholder if math.isnan(value) else value
                for value, placeholder in zip(values.tolist(), placeholders, strict=True)
            ]

        figures = table.estimate if self.options.figures == "smoothed" else table.raw
        no_letters = [""] * len(placeholders)
        return [
            PrintedRow("Base (unweighted)", "base", replace_nan(table.base), no_letters),
            PrintedRow("Effective base", "base", replace_nan(table.effective_base), no_letters),
            *map(
                PrintedRow,
                table.rows,
                table.kinds,
                map(replace_nan, figures),
                table.letters,
                strict=True,
            ),
        ]

    @property
    def method_notes(self) -> list[tuple[str, str]]:
        """The description of the method, as `(topic, text)` pairs."""
        options = self.options
        weighted = "weighted " if self.is_weighted else ""
        figure_descriptions = {
            "smoothed": "Smoothed. Each figure is an estimate from a multilevel model of the "
            "question by one banner variable, which shrinks a small column toward the others. It "
            f"can differ from the column's own {weighted}percentage.",
            "direct": f"Direct. Each figure is the {weighted}percentage or mean of the column's "
            "own respondents.",
        }
        notes = [
            ("Data", f"{self.data}."),
            ("Figures", figure_descriptions[options.figures]),
            (
                "Bases",
                "The base is the unweighted number who answered the question. The effective base "
                "is Kish's: the squared sum of their weights over the sum of squared weights. It "
                "does not reflect strata or clusters. A column with no respondents is blank.",
            ),
            (
                "Letters",
                "A letter under a figure names a column of the same banner variable that is lower: "
                f"the {100 * options.confidence:g}% posterior interval of their difference, under "
                "the multilevel model and the survey design, excludes zero. Pooling shrinks chance "
                "differences; there is no other adjustment for multiple comparisons.",
            ),
        ]
        if options.min_count is not None:
            notes.append(
                ("Suppression", f"{_SUPPRESSION_MARK} marks a base under {options.min_count:,g}.")
            )
        return notes
