"""Facts about the world outside a function: what a file holds, what a folder lists, what a variable is set to."""

import hashlib
import os
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from stat import S_IFMT
from typing import NamedTuple

from .fingerprints import digest

ABSENT = "no file"


class Aspect(StrEnum):
    """What can be asked of the world. Each is worded for the trace, around its subject."""

    CONTENT = "its file {}"
    TREE = "its folder {}"
    EXISTENCE = "the existence of {}"
    STATUS = "the size or time of {}"
    LISTING = "the listing of {}"
    VARIABLE = "the environment variable {}"
    ENVIRONMENT = "the set of environment variables"
    DIRECTORY = "the working directory"


class Fact(NamedTuple):
    """A relative path stays relative, so that it is looked up where the step would look now."""

    aspect: Aspect
    subject: str
    state: str


def look(aspect: Aspect, subject: str) -> str:
    """The state now. It is a digest wherever the text itself could be private."""
    try:
        return _LOOKS[aspect](subject)
    except (FileNotFoundError, NotADirectoryError, ValueError):  # The last is for a name that no file can have.
        return ABSENT
    except OSError as error:
        return f"error {error.errno}"


def survey(path: str, aspect: Aspect) -> str:
    """That aspect of a file, or of every file below a folder."""

    def attempt(file: str) -> str:
        return look(aspect, file) if os.path.isfile(file) else ABSENT

    if not os.path.isdir(path):
        return attempt(path)
    walk = os.walk(path, followlinks=True)
    entries = sorted(os.path.join(folder, name) for folder, folders, files in walk for name in folders + files)
    return digest(*(part for entry in entries for part in (entry, attempt(entry))))


def _content(file: str) -> str:
    if not os.path.isfile(file):  # Opening a pipe would block.
        return _existence(file)
    with open(file, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _existence(path: str) -> str:
    link = os.readlink(path) if os.path.islink(path) else ""
    allowed = [os.access(path, mode) for mode in (os.R_OK, os.W_OK, os.X_OK)]
    return digest(
        link, str(allowed), "" if link and not os.path.exists(path) else str(S_IFMT(Path(path).stat().st_mode))
    )


def _status(path: str) -> str:
    status = Path(path).stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_mode}"


def _listing(folder: str) -> str:
    with os.scandir(folder) as entries:
        return digest(*sorted(entry.name + "/" * entry.is_dir() for entry in entries))


_LOOKS: dict[Aspect, Callable[[str], str]] = {
    Aspect.CONTENT: _content,
    Aspect.TREE: lambda folder: survey(folder, Aspect.CONTENT),
    Aspect.EXISTENCE: _existence,
    Aspect.STATUS: _status,
    Aspect.LISTING: _listing,
    Aspect.VARIABLE: lambda name: digest(repr(os.environ.get(name))),
    Aspect.ENVIRONMENT: lambda _: digest(*sorted(os.environ)),
    Aspect.DIRECTORY: lambda _: digest(os.getcwd()),
}
