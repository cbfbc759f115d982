"""The model file: a zip archive of one JSON manifest and `.npy` arrays. It never uses pickle."""

import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.errors import ModelFileError
from catsmooth.io.model_files.tagged_json import from_json, to_json
from catsmooth.io.writers.atomic import check_replaceable, write_atomically

StateDict = dict[str, Any]
"""The serialized state of a model: nested dicts, lists, labels and numeric arrays."""

FORMAT_VERSION = 3
# The uncompressed size may be at most EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION * the file's size.
EXPANSION_ALLOWANCE_BYTES = 2**24
MAX_EXPANSION = 100
_MANIFEST_NAME = "catsmooth.json"
_UNIX_SYSTEM = 3
# The exceptions that parsing or validating a corrupt file can raise.
_CORRUPTION_ERRORS = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


def write_model_file(
    path: str | os.PathLike[str], state: StateDict, *, format_version: int = FORMAT_VERSION
) -> None:
    """Write `state`, which has the layout of `format_version`, to a model file atomically.

    Equal states produce identical bytes.
    """
    if not os.fspath(path).lower().endswith(".zip") or not is_model_file(os.fspath(path)):
        check_replaceable(path, "model", b"PK")
    arrays: list[np.ndarray] = []
    manifest = {"format": format_version, "record": to_json(state, arrays)}
    members = {
        _MANIFEST_NAME: json.dumps(manifest, separators=(",", ":"), allow_nan=False).encode()
    }
    for index, array in enumerate(arrays):
        stream = io.BytesIO()
        np.save(stream, array.astype(array.dtype.newbyteorder("<"), "C", copy=False))
        members[f"{index}.npy"] = stream.getvalue()
    content = _build_zip(members, zipfile.ZIP_DEFLATED)
    if _exceeds_expansion_limit(sum(map(len, members.values())), len(content)):
        content = _build_zip(members, zipfile.ZIP_STORED)  # Otherwise loading would reject it.
    # Only the owner may read the file, because it contains the training rows.
    with write_atomically(path, mode=0o600) as temporary_path:
        temporary_path.write_bytes(content)


def is_model_file(path: str) -> bool:
    """Return whether `path` is a model file, as opposed to another zip such as a workbook."""
    if not (os.path.isfile(path) and zipfile.is_zipfile(path)):
        return False
    with translate_corruption_errors(path), zipfile.ZipFile(path) as archive:
        return _MANIFEST_NAME in archive.namelist()


def read_model_file(path: str | os.PathLike[str]) -> StateDict:
    """Return the state in a model file, with the format version added under the key "format".

    Each model uses the version to migrate its own state.

    Raises:
        ModelFileError: If the file is missing, corrupt, not a model file, or in a newer format.
    """
    name = os.fspath(path)
    not_a_model = f"{name} is not a catsmooth model. Make one with save() or `catsmooth fit`."
    if not os.path.isfile(name):
        raise ModelFileError(f"There is no model file {name}. Check the path.")
    with open(name, "rb") as file:
        if file.read(2) != b"PK":
            raise ModelFileError(not_a_model)
        with translate_corruption_errors(name):
            archive = zipfile.ZipFile(file)
        if _MANIFEST_NAME not in archive.namelist():
            raise ModelFileError(not_a_model)
        uncompressed_bytes = sum(member.file_size for member in archive.infolist())
        if _exceeds_expansion_limit(uncompressed_bytes, os.path.getsize(name)):
            raise ModelFileError(
                f"{name} unpacks to more than {MAX_EXPANSION} times its size, which no saved "
                "model does. Use the file as catsmooth wrote it."
            )
        with translate_corruption_errors(name, OSError):  # A corrupt offset makes a seek fail.
            manifest = json.loads(_read_member(archive, _MANIFEST_NAME))
            if manifest["format"] <= FORMAT_VERSION:
                return _read_state(archive, manifest)
    raise ModelFileError(
        f"{name} has format {manifest['format']}, and this catsmooth reads up to {FORMAT_VERSION}. "
        "Upgrade catsmooth."
    )


@contextmanager
def translate_corruption_errors(
    path: str | os.PathLike[str], *extra_errors: type[Exception]
) -> Iterator[None]:
    """Convert any exception that malformed content causes to a `ModelFileError` naming `path`."""
    error_types: tuple[type[Exception], ...] = (*_CORRUPTION_ERRORS, *extra_errors)
    try:
        yield
    except error_types as error:
        reasons = {KeyError: f"it lacks {error}", RecursionError: "it is nested too deeply"}
        reason = reasons.get(type(error), str(error).rstrip("."))
        raise ModelFileError(
            f"The model file {os.fspath(path)} is truncated or corrupt ({reason:.200}). "
            "Restore it from a copy, or fit and save again."
        ) from error


def check_invariant(condition: object, subject: str) -> None:
    """Raise `ValueError` unless `condition` is true. `load` converts it to a `ModelFileError`."""
    if not condition:
        raise ValueError(f"inconsistent {subject}")


def get_validated_array(
    state: StateDict, key: str, *shape: int, minimum: float = -math.inf, maximum: float = math.inf
) -> np.ndarray:
    """Return `state[key]`, which must be a finite array of `shape` within `[minimum, maximum]`."""
    values = state[key]
    check_invariant(isinstance(values, np.ndarray) and values.shape == shape, key)
    check_invariant((np.isfinite(values) & (values >= minimum) & (values <= maximum)).all(), key)
    return values


def get_validated_indices(state: StateDict, key: str, *shape: int, stop: int) -> Ints:
    """Return `state[key]`, which must be an integer array of `shape` within `range(stop)`."""
    values = get_validated_array(state, key, *shape, minimum=0, maximum=stop - 1)
    check_invariant(values.dtype.kind in "iu", key)
    return values.astype(np.intp)


def is_positive_array(values: Floats) -> bool:
    """Return whether `values` is a float64 array of finite, positive numbers."""
    return values.dtype == np.float64 and bool(((values > 0) & (values < math.inf)).all())


def _exceeds_expansion_limit(uncompressed_bytes: int, compressed_bytes: int) -> bool:
    """Return whether an archive's compression ratio is high enough to suggest a zip bomb."""
    return uncompressed_bytes > EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION * compressed_bytes


def _build_zip(members: dict[str, bytes], compression: int) -> bytes:
    """Return a reproducible zip archive: every member is dated 1980 and marked as from Unix."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = _UNIX_SYSTEM
            archive.writestr(entry, content, compression, compresslevel=1)
    return stream.getvalue()


def _read_state(archive: zipfile.ZipFile, manifest: StateDict) -> StateDict:
    """Return the state in `manifest`, with its array references resolved from `archive`."""
    if manifest["format"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"there is no format {manifest['format']}")
    array_count = len(archive.namelist()) - 1
    arrays = [_parse_npy(_read_member(archive, f"{index}.npy")) for index in range(array_count)]
    return {**from_json(manifest["record"], arrays), "format": manifest["format"]}


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Return a member's content, decompressing no more than its declared size."""
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is not deflated")
    with archive.open(entry) as stream:
        return stream.read(entry.file_size)


def _parse_npy(content: bytes) -> np.ndarray:
    """Return a numeric array. `np.load` is avoided, as it allocates whatever the header claims."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "biuf":
        raise ValueError("an array does not hold numbers")
    if math.prod(shape) * dtype.itemsize != len(content) - stream.tell():
        raise ValueError("an array does not have its stated size")
    values = np.frombuffer(content, dtype, offset=stream.tell())
    return values.reshape(shape).astype(dtype.newbyteorder("="))
