"""Writing a report's files. Only what an earlier report wrote, and nobody has changed since, is ever replaced."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from tensegra.analysis.reports.page import FOLDER, PAGE
from tensegra.errors import InputError
from tensegra.runs.files import file_hash, read_json, write_atomically, write_json

FORMAT = 1
_LEDGER, _LOCK = ".written.json", ".lock"


def save(out: Path, files: Mapping[str, bytes]) -> Path:
    """Write all the files or, if one would replace somebody's own, none. Gives the page's path."""
    hashes = {name: [hashlib.sha256(content).hexdigest()] for name, content in files.items()}
    if _check(out, files) == hashes:  # Before the lock, which would leave a file in a folder that is not ours.
        return out / PAGE
    if out.exists() and not os.access(out, os.W_OK):
        raise InputError(f"{out} is read-only; give --out FOLDER to write its report elsewhere")
    (out / FOLDER).mkdir(parents=True, exist_ok=True)
    with FileLock(out / FOLDER / _LOCK):
        ours = _check(out, files)
        # Until the last file is in place, either version of each is ours, so a killed command blocks no later one.
        either = {name: [*ours.get(name, []), *hashes.get(name, [])] for name in ours | hashes}
        write_json(out / FOLDER / _LEDGER, FORMAT, {"sha256": either})
        for name, content in files.items():
            write_atomically(out / name, content)
        for name in ours.keys() - files.keys():
            (out / name).unlink()
        write_json(out / FOLDER / _LEDGER, FORMAT, {"sha256": hashes})
    return out / PAGE


def _check(out: Path, files: Mapping[str, bytes]) -> dict[str, list[str]]:
    """The hashes of the files that are there as a report left them."""
    folder = out / FOLDER
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, not a folder")
    if folder.is_symlink() or folder.is_file():
        raise _in_the_way(folder)
    held = list(folder.iterdir()) if folder.exists() else []
    if folder / _LEDGER not in held and any(not path.name.startswith(".") for path in held):
        raise _in_the_way(folder)
    written = read_json(folder / _LEDGER, FORMAT).get("sha256", {}) if folder / _LEDGER in held else {}
    # The folder is listed and the ledger only consulted, so no ledger can point at a file elsewhere.
    present = {path.relative_to(out).as_posix(): path for path in (out / PAGE, *held)}
    ours = {
        name: [digest]
        for name, path in present.items()
        if name in written and path.is_file() and not path.is_symlink() and (digest := file_hash(path)) in written[name]
    }
    for name in files:
        if name not in ours and ((out / name).exists() or (out / name).is_symlink()):
            raise _in_the_way(out / name)
    return ours


def _in_the_way(path: Path) -> InputError:
    return InputError(
        f"{path} was not written by `tensegra report`, or has been changed since; move it, or give --out FOLDER"
    )
