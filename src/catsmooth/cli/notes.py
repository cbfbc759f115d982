"""Printing of the notes that readers log, such as skipped rows and dropped columns."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import override

from catsmooth.data.notes import LOGGER_NAME
from catsmooth.text import format_label


class _PendingNotes(logging.Handler):
    """A handler that buffers notes until the command ends, because its summary may print them."""

    def __init__(self) -> None:
        super().__init__()
        self.notes: dict[str, None] = {}  # An ordered set.
        self.printed_texts: list[str] = []

    @override
    def emit(self, record: logging.LogRecord) -> None:
        self.notes[format_label(record.getMessage())] = None


def mark_printed(text: str) -> None:
    """Record that `text` was printed, so that the notes it contains are not repeated."""
    for handler in logging.getLogger(LOGGER_NAME).handlers:
        if isinstance(handler, _PendingNotes):
            handler.printed_texts.append(text)


@contextmanager
def report_notes() -> Iterator[None]:
    """Collect the notes logged in the block, and on success print those not yet printed."""
    logger = logging.getLogger(LOGGER_NAME)
    handler = _PendingNotes()
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
    for note in handler.notes:
        if not any(note in text for text in handler.printed_texts):
            print(note, file=sys.stderr)
