"""The options that override the detected format of the input files."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from catsmooth.cli import syntax
from catsmooth.cli.options import Flag, Keywords, RepeatedOption, define_option_group
from catsmooth.errors import OptionError
from catsmooth.io.readers.datafile import DataFile


@define_option_group("Reading files (detected from each file unless given)", 4)
@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """The format of the input files.

    Attributes:
        header: Whether the first row holds the column names.
        skip: The number of lines above the table.
        skip_after_header: The number of rows under the header that are not data.
        skip_footer: The number of non-blank rows at the end that are not data.
        delimiter: The character between fields, or `tab`.
        encoding: The text encoding, such as `cp1251`.
        missing: `NA,-99`: labels that mean missing, besides an empty field. `COL=77,99`: in that
            column only. Repeatable.
        sheet: A workbook's sheet, by name or by number from 1.
        crosstab: Whether the file is a cross-tabulation of counts, with row and column labels.
        total: `COL=a,b`: levels that are totals of others, and are left out. Repeatable.
        no_total: Do not treat any level as a total, even if it equals the sum of others.
    """

    header: Annotated[bool | None, Parameter(negative="--no-header")] = None
    skip: int | None = None
    skip_after_header: int | None = None
    skip_footer: int | None = None
    delimiter: str | None = None
    encoding: str | None = None
    missing: Annotated[RepeatedOption, Parameter(allow_leading_hyphen=True)] = ()
    sheet: str | None = None
    crosstab: Annotated[bool | None, Parameter(negative="--no-crosstab")] = None
    total: RepeatedOption = ()
    no_total: Flag = False

    def open_files(self, paths: str | Sequence[str]) -> DataFile:
        """Return a `DataFile` that reads `paths` with these options."""
        # The key None holds the labels that mean missing in every column.
        missing_labels: dict[Hashable, list[str]] = {
            None: syntax.parse_names(
                value for value in self.missing if not syntax.is_assignment(value)
            )
        }
        labels_by_column = syntax.parse_level_lists(
            "--missing", filter(syntax.is_assignment, self.missing)
        )
        missing_labels |= {
            name: list(filter(None, labels)) for name, labels in labels_by_column.items()
        }
        options: Keywords = {**vars(self), "missing": missing_labels}
        totals = syntax.parse_level_lists("--total", options.pop("total"))
        if options.pop("no_total") and totals:
            raise OptionError("--total and --no-total disagree. Keep one.")
        options["totals"] = False if self.no_total else totals or None
        return DataFile(paths, **options)
