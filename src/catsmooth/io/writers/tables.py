"""Writing tables as CSV, TSV, Parquet or xlsx, in a form that reads back unchanged."""

import gzip
import os
import re
import sys
from collections.abc import Callable, Iterable

from catsmooth.data.factors import ColumnLabels
from catsmooth.errors import OptionError
from catsmooth.io.batches import Batch
from catsmooth.io.readers.cells import parse_cell
from catsmooth.io.readers.datafile import PathName
from catsmooth.io.writers.atomic import get_stdout, write_atomically
from catsmooth.io.writers.delimited import format_delimited
lazy from catsmooth.io.writers.parquet import write_parquet
lazy from catsmooth.io.writers.workbooks import TableFormat, write_workbook

_GZIP_LEVEL = 4
_UNSUPPORTED_SUFFIX = re.compile(
    r"\.(z?sav|por|dta|sas7bdat|xpt|(nd)?jsonl?|feather|arrow|ipc|pq|orc|avro|xls[mb]?|ods|zip|bz2"
    r"|xz|zst|rds|rdata|pkl|h5|html?|xml|db|sqlite)(\.gz)?$|\.(parquet|xlsx)\.gz$",
    re.IGNORECASE,
)


def check_output_format(path: PathName) -> None:
    """Raise `OptionError` if the extension of `path` names an unsupported output format."""
    if match := _UNSUPPORTED_SUFFIX.search(os.fspath(path)):
        raise OptionError(
            f"Cannot write {os.fspath(path)} as {match[0]}. Use .csv, .tsv, .gz, .parquet or .xlsx."
        )


def write_table(
    batches: Iterable[Batch],
    destination: PathName | None = None,
    build_format: Callable[[], TableFormat] | None = None,
) -> None:
    """Write batches that have the same columns as one table.

    Args:
        destination: A path ending in .tsv, .gz, .parquet or .xlsx. Any other path gets CSV,
            unless its extension names an unsupported format. None or "-" writes CSV to standard
            output.
        build_format: Returns the number formats and notes, if the destination is a workbook.
    """
    if destination is None or destination == "-":
        _write_to_stdout(format_delimited(batches, ","))
        return
    check_output_format(destination)
    name = os.fspath(destination).lower()
    with write_atomically(destination) as path:
        if name.endswith(".parquet"):
            write_parquet(map(_restore_cell_types, batches), path)
        elif name.endswith(".xlsx"):
            table_format = None if build_format is None else build_format()
            write_workbook(map(_restore_cell_types, batches), path, table_format)
        else:
            delimiter = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
            with path.open("wb") as file:
                # An empty name and a zero timestamp make the compressed bytes reproducible.
                stream = (
                    gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0)
                    if name.endswith(".gz")
                    else file
                )
                with stream:
                    stream.writelines(format_delimited(batches, delimiter))


def _write_to_stdout(chunks: Iterable[bytes]) -> None:
    """Write every byte of `chunks` to standard output."""
    get_stdout().flush()
    for chunk in chunks:
        remaining = memoryview(chunk)
        while remaining:  # Under `python -u` a write can be partial, and only the next one raises.
            remaining = remaining[sys.stdout.buffer.write(remaining) :]
    sys.stdout.buffer.flush()


def _restore_cell_types(batch: Batch) -> Batch:
    """Return `batch` with the numbers and dates that were read from a workbook parsed again."""

    def parse_labels(labels: ColumnLabels) -> ColumnLabels:
        if (texts := labels.text_cells) is None:
            return labels
        values = (
            parse_cell(label) if isinstance(label, str) and label not in texts else label
            for label in labels.values
        )
        return labels._replace(values=tuple(values))

    labels = list(map(parse_labels, batch.factors.labels))
    return batch._replace(factors=batch.factors._replace(labels=labels))
