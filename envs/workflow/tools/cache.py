"""What outlives a run: each step's last record, and how each input last looked. SQLite makes every write whole."""

import json
import sqlite3
import weakref
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tensegra.errors import InputError, check_format

from .values import Identity

FORMAT = 1
_APPLICATION = int.from_bytes(b"Tnsg")
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS records (step TEXT PRIMARY KEY, digest TEXT, record TEXT, value BLOB);
CREATE TABLE IF NOT EXISTS inputs (name TEXT PRIMARY KEY, identity TEXT);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


@dataclass(frozen=True)
class Record:
    """All that a value was made from, as digests: the parts of its function, and what it read."""

    identity: Identity
    recipe: Mapping[str, str]
    reads: Mapping[str, str]
    seconds: float


class Cache:
    """In a file, or else in memory."""

    def __init__(self, file: str | Path | None) -> None:
        self.file = None if file is None else Path(file).expanduser().resolve()
        try:
            if self.file is not None:
                self.file.parent.mkdir(parents=True, exist_ok=True)
                # SQLite takes a file of one byte for an empty database, and would write over it.
                if self.file.is_file() and self.file.stat().st_size == 1:
                    raise sqlite3.DatabaseError("file is not a database")
            self._db = sqlite3.connect(self.file or ":memory:", 60, isolation_level=None, check_same_thread=False)
            weakref.finalize(self, self._db.close)
            query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
            application, version, tables = self._db.execute(query).fetchone()
            if not tables:
                self._db.executescript(_SCHEMA)
                return
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"cannot use {file} as a cache file: {error}") from None
        if application != _APPLICATION:
            raise InputError(f"{file} is a database, but not a Tensegra cache")
        check_format(file, version, FORMAT)

    def record(self, step: str) -> Record | None:
        if (text := self._one("SELECT record FROM records WHERE step = ?", step)) is None:
            return None
        fields = json.loads(text)
        return Record(Identity(**fields.pop("identity")), **fields)

    def pickled(self, step: str, record: Record) -> bytes | None:
        """The record's value; None if another process has replaced it since."""
        query = "SELECT value FROM records WHERE step = ? AND digest = ?"
        found: bytes | None = self._one(query, step, record.identity.digest)
        return found

    def keep(self, step: str, record: Record, pickled: bytes) -> None:
        row = step, record.identity.digest, json.dumps(asdict(record)), pickled
        self._one("REPLACE INTO records VALUES (?, ?, ?, ?)", *row)

    def last_seen(self, name: str) -> Identity | None:
        text = self._one("SELECT identity FROM inputs WHERE name = ?", name)
        return None if text is None else Identity(**json.loads(text))

    def see(self, name: str, identity: Identity) -> None:
        self._one("REPLACE INTO inputs VALUES (?, ?)", name, json.dumps(asdict(identity)))

    def _one(self, query: str, *parameters: Any) -> Any:
        try:
            rows = self._db.execute(query, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise InputError(f"cannot use {self.file} as a cache file: {error}") from None
        return rows[0][0] if rows else None
