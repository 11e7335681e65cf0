"""A governor's state in a file, which any number of processes may share."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import ValidationError

from tensegra.errors import InputError, LaterFormatError
from tensegra.runs.files import parse_json, write_atomically

FORMAT = 1
MAX_BYTES = 2**25
WAIT_SECONDS = 10


class StateFile:
    """Each call is a transaction under a lock: take in what others wrote, act, and write if anything changed."""

    def __init__(self, path: Path, save: Callable[[], dict[str, Any]], load: Callable[[dict[str, Any]], None]) -> None:
        # Resolved, so that two names for one file share a lock, and a link is not replaced by a copy.
        self.path, self._save, self._load = path.expanduser().resolve(), save, load
        if self.path.is_dir():
            raise InputError(f"{path} is a folder; give the name of a file for the state")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(f"{self.path}.lock", timeout=WAIT_SECONDS)
        self._known: bytes | None = None

    @contextmanager
    def held(self, *, writes: bool) -> Iterator[None]:
        try:
            with self._lock:
                self._read()
                if not writes:
                    yield
                    return
                # If the call or the write fails, the next call starts from the file again.
                before, self._known = self._known, None
                yield
                content = self._content()
                if content != before:
                    write_atomically(self.path, content)
                self._known = content
        except Timeout:
            raise InputError(f"another process has held {self.path} for {WAIT_SECONDS} seconds") from None

    def _content(self) -> bytes:
        return json.dumps({"format": FORMAT, **self._save()}, allow_nan=False).encode() + b"\n"

    def _read(self) -> None:
        known, self._known = self._known, None
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        try:
            if len(content) > MAX_BYTES:
                raise InputError(f"it is longer than {MAX_BYTES:,} bytes")
            if content != known:
                self._load(parse_json(content, Path(self.path.name), FORMAT))
                self._content()  # What could not be written back is refused now.
        except LaterFormatError:
            raise
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(
                f"the state file {self.path} is corrupt or of another kind: {_cause(error)}. "
                "It has been kept as it is; move it away to start afresh"
            ) from None
        self._known = content


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg'].lower()}"
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)
