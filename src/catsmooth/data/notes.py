"""Notes that tell the user how the input was read."""

from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Self
lazy import logging

LOGGER_NAME = "catsmooth.input"


class NoteKind(StrEnum):
    """The subject of a note, which determines where it is reported."""

    FORMAT = auto()  # The encoding or the layout of a file.
    SKIPPED = auto()  # Lines or sheets that are not data.
    DROPPED = auto()  # Rows, values or columns of data that are not used.
    TYPE = auto()  # The type or the levels of a column.
    OTHER = auto()


class Note(str):
    """The text of a note, as a string that also has a `kind`.

    >>> note = Note(NoteKind.DROPPED, "Dropped 1 row.")
    >>> str(note), get_note_kind(note).name
    ('Dropped 1 row.', 'DROPPED')
    """

    kind: NoteKind

    def __new__(cls, kind: NoteKind, text: str) -> Self:
        note = super().__new__(cls, text)
        note.kind = kind
        return note

    def __reduce__(self) -> tuple[type[Self], tuple[NoteKind, str]]:
        return type(self), (self.kind, str(self))


def get_note_kind(note: str) -> NoteKind:
    """Return the kind of `note`. An ordinary string has the kind `OTHER`."""
    return note.kind if isinstance(note, Note) else NoteKind.OTHER


def log_notes(notes: Iterable[str]) -> None:
    """Log `notes` at level INFO, except those about column types."""
    for note in notes:
        if get_note_kind(note) is not NoteKind.TYPE:
            logging.getLogger(LOGGER_NAME).info(note)
