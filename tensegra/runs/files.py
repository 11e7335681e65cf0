"""Writing files that survive a crash, and reading the versioned JSON files of runs and checkpoints."""

import errno
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tensegra.errors import InputError, check_format

PARTIAL = ".{}.partial"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file in an error from the system, which on a full disk names none."""
    try:
        yield
    except OSError as error:
        advice = "; what was saved before is intact, so make room and repeat the command"
        message = f"cannot write {path}: {error.strerror or error}{advice if error.errno in _NO_ROOM else ''}"
        raise OSError(error.errno, message) from None


def write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new, never a part, even after the machine has lost power.

    A file that already has this content is left alone, so a command that has nothing new to say writes nothing.
    """
    if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
        return
    partial = path.with_name(PARTIAL.format(path.name))
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    # The new name lasts once its folder is on the disk too. Windows and some network file systems refuse this.
    with suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def file_hash(path: str | Path) -> str:
    """The SHA-256 of a file."""
    with Path(path).expanduser().open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_hash(content: Mapping[str, Any]) -> str:
    """The SHA-256 of plain data as JSON, with sorted keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def check_not_a_file(out: Path) -> None:
    """Refuse a file where a folder is to be written."""
    if out.exists() and not out.is_dir():
        raise InputError(f"out={out} is a file, not a folder")


def write_json(path: Path, version: int, content: Mapping[str, Any]) -> None:
    """Write `content` under a format version."""
    write_atomically(path, json.dumps({"format": version, **content}, indent=2, allow_nan=False).encode() + b"\n")


def read_json(path: Path, version: int) -> dict[str, Any]:
    """The content of a file of this format version, or of an earlier one."""
    try:
        return parse_json(path.read_bytes(), path, version)
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None


def parse_json(text: str | bytes, path: Path, version: int) -> dict[str, Any]:
    """As `read_json`, for text that has been read from `path` already."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is truncated or is not JSON: {error}") from None
    if not isinstance(content, dict) or "format" not in content:
        raise InputError(f"{path} was not written by Tensegra: it has no format version")
    check_format(path, content.pop("format"), version)
    return dict(content)
