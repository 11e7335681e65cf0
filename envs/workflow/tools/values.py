"""A value's identity: its own content, and that of every file or folder that a `Path` in it names."""

import io
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import Any

from .dependencies import Aspect, state_below
from .fingerprints import Fingerprinter, Reach, digest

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
        start, signs = perf_counter(), {path: state_below(path, Aspect.STATUS) for path in self.signs}
        contents = {path: state_below(path, Aspect.CONTENT) for path in self.signs}
        return replace(self, signs=signs, contents=contents, seconds=perf_counter() - start)

    def touched(self) -> bool:
        return any(state_below(path, Aspect.STATUS) != sign for path, sign in self.signs.items())

    def changes(self, now: "Identity") -> list[str]:
        """The paths whose content differs."""
        return [path for path, content in self.contents.items() if now.contents[path] != content]


@dataclass(frozen=True)
class Value:
    """Kept as a pickle, so that no function can change what another reads."""

    pickled: bytes
    identity: Identity
    reach: Reach | None = None
    """None for a value from the cache, which is walked only if a step must be computed from it."""

    @classmethod
    def of(cls, value: Any, ignore: frozenset[str]) -> "Value":
        """Its files are listed, and not yet read."""
        pickled, fingerprint = pickle.dumps(value), Fingerprinter(ignore)
        if len(pickled) > MAX_BYTES:
            raise ValueError(f"it takes {len(pickled):,} bytes and the limit is {MAX_BYTES:,}; pass it as a file")
        form = digest(fingerprint(pickle.loads(pickled)))
        return cls(
            pickled, Identity(form, dict.fromkeys(sorted(map(str, fingerprint.reach.paths)), ""), {}), fingerprint.reach
        )

    def copy(self) -> Any:
        return pickle.loads(self.pickled)

    def read(self) -> "Value":
        return replace(self, identity=self.identity.read())


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def load_plain(pickled: bytes) -> Any:
    """Numbers, text, bytes and the built-in containers of them. With nothing to call, it can run no code."""
    return _PlainUnpickler(io.BytesIO(pickled)).load()
