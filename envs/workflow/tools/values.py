"""A value's identity: its own content, and that of every file or folder that a `Path` in it names."""

import hashlib
import os
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import Any

from .fingerprints import Fingerprinter, digest

MAX_BYTES = 900_000_000


@dataclass(frozen=True)
class Identity:
    """`signs` are what the file system tells for nothing: sizes and modification times. Only `contents` decide."""

    form: str
    signs: Mapping[str, str]
    contents: Mapping[str, str]
    seconds: float = 0.0
    """How long the files took to read."""

    @cached_property
    def digest(self) -> str:
        return digest(self.form, *(self.contents[path] for path in sorted(self.contents)))

    def read(self) -> "Identity":
        """The same value, with its files as they are now."""
        start, signs = perf_counter(), {path: _survey(path, _sign) for path in self.signs}
        contents = {path: _survey(path, _content) for path in self.signs}
        return replace(self, signs=signs, contents=contents, seconds=perf_counter() - start)

    def touched(self) -> bool:
        return any(_survey(path, _sign) != sign for path, sign in self.signs.items())

    def changes(self, now: "Identity") -> list[str]:
        """The paths whose content differs."""
        return [path for path, content in self.contents.items() if now.contents[path] != content]


@dataclass(frozen=True)
class Value:
    """Kept as a pickle, so that no function can change what another reads."""

    pickled: bytes
    identity: Identity

    @classmethod
    def of(cls, value: Any, ignore: frozenset[str]) -> "Value":
        """Its files are listed, and not yet read."""
        pickled, fingerprint = pickle.dumps(value), Fingerprinter(ignore)
        if len(pickled) > MAX_BYTES:
            raise ValueError(f"it takes {len(pickled):,} bytes and the limit is {MAX_BYTES:,}; pass it as a file")
        form = digest(fingerprint(pickle.loads(pickled)))
        return cls(pickled, Identity(form, dict.fromkeys(sorted(map(str, fingerprint.paths)), ""), {}))

    def copy(self) -> Any:
        return pickle.loads(self.pickled)

    def read(self) -> "Value":
        return replace(self, identity=self.identity.read())


def _survey(path: str, describe: Callable[[str], str]) -> str:
    def attempt(file: str) -> str:
        try:
            return describe(file) if os.path.isfile(file) else "no file"
        except OSError as error:
            return f"error {error.errno}"

    if not os.path.isdir(path):
        return attempt(path)
    walk = os.walk(path, followlinks=True)
    entries = sorted(os.path.join(folder, name) for folder, folders, files in walk for name in folders + files)
    return digest(*(part for entry in entries for part in (entry, attempt(entry))))


def _sign(file: str) -> str:
    status = Path(file).stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def _content(file: str) -> str:
    with open(file, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
