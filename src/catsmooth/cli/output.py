"""Writing of results: as an aligned table on a terminal, as CSV in a pipe, or to a file."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from catsmooth.cli.notes import mark_printed
from catsmooth.errors import OptionError
from catsmooth.estimation.results.base import Result
from catsmooth.io.batches import Batch
from catsmooth.io.readers.datafile import DataFile
from catsmooth.io.writers.atomic import get_stdout, write_atomically
from catsmooth.io.writers.tables import write_table
from catsmooth.text import align_columns, format_label

_MAX_TERMINAL_CELLS = 2000


class _AbortTrialWrite(Exception):
    """Raised inside `write_atomically` to discard a trial write."""


def check_outputs(paths: Sequence[str | None], inputs: Sequence[str | DataFile]) -> None:
    """Raise an error if an output path is unwritable, is repeated, or would overwrite an input.

    Commands call this before fitting, so that they do not fail after a long computation.
    """
    files = [path for path in paths if path is not None and path != "-"]
    if len(set(map(os.path.realpath, files))) < len(files):
        raise OptionError(f"{files[0]} is named for two outputs. Give each its own file.")
    for path in files:
        with suppress(OSError):  # The file does not exist yet, or standard input is closed.
            if os.path.isfile(path) and os.path.samestat(os.stat(path), os.fstat(0)):
                raise OptionError(f"{path} is also the standard input. Write to another file.")
        with suppress(_AbortTrialWrite), write_atomically(path, inputs=inputs):
            raise _AbortTrialWrite


def print_message(text: str) -> None:
    """Print a summary or note to standard error, so that standard output holds only results."""
    mark_printed(text)
    print(text, file=sys.stderr, flush=True)


def write_result(table: Result, output: str | None) -> None:
    """Write a result to `output` or to standard output. On a terminal it is truncated."""
    if not is_terminal(output):
        write_table(table.iterate_batches(), output, table.build_table_format)
        return
    _print_texts([table.text(_MAX_TERMINAL_CELLS)])
    if len(table) > _MAX_TERMINAL_CELLS:
        print_message(
            f"Shown: {_MAX_TERMINAL_CELLS:,} cells. Pipe the output or use -o for all of them."
        )


def write_rows(batches: Iterable[Batch], output: str | None) -> None:
    """Stream batches to `output` or to standard output. On a terminal, numbers are rounded."""
    if is_terminal(output):
        _print_texts(_format_batches(batches))
    else:
        write_table(batches, output)


def is_terminal(output: str | None) -> bool:
    """Return whether results go to a terminal instead of a file or pipe."""
    return output is None and get_stdout().isatty()


def _format_batches(batches: Iterable[Batch]) -> Iterator[str]:
    """Yield each batch as aligned text. Only the first includes the header."""
    for batch_index, batch in enumerate(batches):
        label_count = len(batch.factors.labels)
        columns = []
        for index, (name, values) in enumerate(
            zip(batch.names, batch.decode_columns(), strict=True)
        ):
            format_value = format_label if index < label_count else "{:.5g}".format
            columns.append([format_label(name), *map(format_value, values)])
        lines = align_columns(list(zip(*columns, strict=True)), label_count)
        yield "\n".join(lines[1:] if batch_index else lines)


def _print_texts(texts: Iterable[str]) -> None:
    """Print each text, escaping the characters that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding
    for text in texts:
        print(text.encode(encoding, "backslashreplace").decode(encoding))
