"""Atomic file writes, and checks that an output does not overwrite data."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO
lazy import shutil
lazy import tempfile

from catsmooth.data.labels import as_list
from catsmooth.errors import OptionError
from catsmooth.io.readers.datafile import SUFFIXES, DataFile, PathName

_DESCRIPTOR_PREFIXES = ("/dev/std", "/dev/fd/", "/proc/")
_SAMPLE_BYTES = 1 << 20


def get_stdout() -> TextIO:
    """Return `sys.stdout`, or raise `OptionError` if it is closed."""
    if sys.stdout is None:
        raise OptionError("Standard output is closed. Redirect it, or write to a file with -o.")
    return sys.stdout


@contextmanager
def write_atomically(
    path: PathName, *, inputs: Iterable[PathName | DataFile] = (), mode: int = 0o666
) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block succeeds.

    A symbolic link is followed and an existing file's permissions are kept. For a device or a
    pipe such as `/dev/stdout`, the bytes are copied to it once they are complete.

    Args:
        path: The file to create or replace.
        inputs: Files that must not be overwritten.
        mode: The permissions of a new file, before the umask.
    """
    name = os.path.expanduser(path)
    target = Path(os.path.realpath(name))
    try:
        _check_target(name, inputs)
        is_descriptor = os.path.abspath(name).startswith(_DESCRIPTOR_PREFIXES)
        is_stream = is_descriptor or (target.exists() and not target.is_file())
        with _write_to_stream(name) if is_stream else _replace_file(target, mode) as temporary_path:
            yield temporary_path
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OptionError(
            f"Cannot write {name}: {error.strerror or error}. Nothing was changed."
        ) from error


def check_replaceable(path: PathName, description: str, signature: bytes) -> None:
    """Raise `OptionError` if `path` may hold data, which a model or a report must not replace.

    Args:
        description: The kind of file to be written, such as "model".
        signature: The first bytes of such a file.
    """
    target = Path(path).expanduser()
    if (
        not target.is_file()
        or not target.stat().st_size
        or os.fspath(path).startswith(_DESCRIPTOR_PREFIXES)
    ):
        return
    with target.open("rb") as stream:
        prefix = stream.read(_SAMPLE_BYTES)
    is_other_content = len(prefix.splitlines()) > 1 and not prefix.startswith(signature)
    if is_other_content or target.suffix.lower() in SUFFIXES:
        raise OptionError(
            f"{os.fspath(path)} exists and is not a {description}, so it may hold data. Write to "
            "another file, or delete it first."
        )


def _check_target(name: str, inputs: Iterable[PathName | DataFile]) -> None:
    """Raise `OptionError` if `name` is a directory, is read-only, or would become an input."""
    if not name or os.path.isdir(name) or name.endswith(os.sep):
        raise OptionError(f"{name!r} is a directory. Give the name of a file to write.")
    target = Path(name).resolve()
    for input_file in inputs:
        if not (
            isinstance(input_file, DataFile)
            or os.path.isfile(input_file)
            or os.path.isdir(input_file)
        ):
            continue  # Opening a pipe as a `DataFile` would consume it.
        file = input_file if isinstance(input_file, DataFile) else DataFile(input_file)
        if target.is_file() and any(target.samefile(path) for _, path in file.files):
            raise OptionError(f"{name} is also an input. Write to another file.")
        for path in as_list(file.paths) if target.suffix.lower() in SUFFIXES else ():
            if Path(path).expanduser().resolve() in target.parents:
                raise OptionError(
                    f"{name} is inside the input directory {os.fspath(path)}, so the next run "
                    "would read it as data. Write to another directory."
                )
    if target.is_file() and not os.access(name, os.W_OK):
        raise OptionError(f"{name} is read-only. Write to another file.")


@contextmanager
def _replace_file(target: Path, new_mode: int) -> Iterator[Path]:
    """Yield a temporary path next to `target`, then sync it to disk and rename it to `target`."""
    # The suffix is preserved, because some writers choose the format from it.
    temporary_path = target.with_name(f".catsmooth-{os.urandom(6).hex()}{target.suffix[:16]}")
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    try:
        temporary_path.touch(new_mode if mode is None else 0o600, exist_ok=False)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if mode is not None:
            temporary_path.chmod(mode)
        temporary_path.replace(target)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def _write_to_stream(name: str) -> Iterator[Path]:
    """Yield a temporary path, then copy its content to the device or pipe `name`."""
    with tempfile.TemporaryDirectory(prefix="catsmooth-") as directory:
        temporary_path = Path(directory, "output")
        temporary_path.touch()
        yield temporary_path
        # Append, because standard output may be a file that the shell has opened with >>.
        with temporary_path.open("rb") as file, open(name, "ab") as stream:
            shutil.copyfileobj(file, stream)
