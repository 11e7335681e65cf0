"""Replacing a checkpoint's files all at once, in a folder that may hold other files too.

A save writes them into a hidden folder, and commits by renaming that to `.incoming`. They are then moved into place
one by one, and a reader prefers those still in `.incoming`. So wherever a save stops, the reader gets the whole of the
old checkpoint or the whole of the new.
"""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from tensegra.errors import InputError
from tensegra.runs.checkpoint_config import is_config
from tensegra.runs.model_card import is_generated
from tensegra.runs.seal import CONFIG as CONFIG
from tensegra.runs.seal import WEIGHTS as WEIGHTS

T = TypeVar("T")

CARD = "README.md"
_STAGING, _INCOMING, _LOCK = ".checkpoint.partial", ".checkpoint.incoming", ".checkpoint.lock"


def replaceable(files: Mapping[str, bytes], held: Callable[[str], bytes | None], place: object) -> dict[str, bytes]:
    """Those of `files` that may be written over what is `held` by name. A user's own README stays."""
    config, card = held(CONFIG), held(CARD)
    if (held(WEIGHTS) is not None) if config is None else not is_config(config):
        raise InputError(
            f"{place} holds a {WEIGHTS if config is None else CONFIG} that is not part of a Tensegra checkpoint; "
            "remove it, or save elsewhere"
        )
    return {name: content for name, content in files.items() if name != CARD or card is None or is_generated(card)}


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Put the files in the folder: all of them or, if the disk is full, none."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; a checkpoint is a folder")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / _LOCK):
        try:
            _settle(folder)
            _commit(folder, replaceable(files, lambda name: _held(folder / name), folder))
            _settle(folder)
        finally:
            # A waiting process notices that the file has gone, and locks a new one. Windows refuses, and needs no help.
            with suppress(OSError):
                (folder / _LOCK).unlink()


def read_files(folder: Path, read: Callable[[Path, Path], T]) -> T:
    """`read(config, weights)`, done again if a save went on meanwhile."""
    while True:
        before = _current(folder)
        try:
            result = read(*(path for path, _ in before))
        except InputError:
            if _current(folder) == before:
                raise
        else:
            if _current(folder) == before:
                return result


def _held(path: Path) -> bytes | None:
    # Of the weights, it matters only that they are there.
    return None if not path.exists() else b"" if path.name == WEIGHTS else path.read_bytes()


def _commit(folder: Path, files: Mapping[str, bytes]) -> None:
    staging = folder / _STAGING
    shutil.rmtree(staging, ignore_errors=True)
    try:
        staging.mkdir()
        for name, content in files.items():
            with (staging / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        staging.rename(folder / _INCOMING)
    except OSError as error:
        raise OSError(error.errno, f"cannot save to {folder}, which is left as it was: {error.strerror}") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _settle(folder: Path) -> None:
    """Finish a committed save. The config goes first and comes last, so even a copy of the folder is never a mix."""
    incoming = folder / _INCOMING
    if (incoming / CONFIG).exists():
        (folder / CONFIG).unlink(missing_ok=True)
    for name in (WEIGHTS, CARD, CONFIG):
        if (incoming / name).exists():
            (incoming / name).replace(folder / name)
    shutil.rmtree(incoming, ignore_errors=True)


def _current(folder: Path) -> list[tuple[Path, object]]:
    return [_version(folder, name) for name in (CONFIG, WEIGHTS)]


def _version(folder: Path, name: str) -> tuple[Path, object]:
    for path in (folder / _INCOMING / name, folder / name):
        with suppress(FileNotFoundError):
            status = path.stat()
            return path, (status.st_ino, status.st_mtime_ns)
    return folder / name, None
