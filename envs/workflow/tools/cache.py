"""What outlives a run: each step's last record, and how each input last looked. SQLite makes every write whole.

Values are pickles, and loading a pickle runs code. So each row is signed with a key that stays with the user, and a
row that the key did not sign is never loaded as anything but plain data.
"""

import hmac
import json
import os
import secrets
import sqlite3
import tempfile
import warnings
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from math import inf
from pathlib import Path
from typing import Any

from tensegra.errors import InputError, check_format

from .dependencies import Aspect, Dependency, Effects
from .fingerprints import digest
from .values import Identity, Value, load_plain

FORMAT = 2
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
    """All that a value was made from, as digests: the parts of its function, its operands, and the world outside."""

    identity: Identity
    recipe: Mapping[str, str]
    reads: Mapping[str, str]
    seconds: float
    effects: Effects | None
    """None in format 1, which did not watch calls."""
    checksum: str
    """Of the pickled value."""


class UnprovenRecord(Exception):
    """The step has a row, but it is damaged or another key signed it."""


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
            self._db.text_factory = bytes  # Damaged text must not fail the query.
            self._db.execute("PRAGMA trusted_schema = OFF")
            query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
            application, version, tables = self._db.execute(query).fetchone()
            if not tables:
                self._db.executescript(_SCHEMA)
                application, version = _APPLICATION, FORMAT
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"cannot use {file} as a cache file: {error}") from None
        if application != _APPLICATION:
            raise InputError(f"{file} is a database, but not a Tensegra cache")
        self._version = check_format(file, version, FORMAT)
        self._key = secrets.token_bytes() if file is None else _users_key()

    def record(self, step: str) -> Record | None:
        if not (row := self._row("SELECT digest, record FROM records WHERE step = ?", step)):
            return None
        signature, text = row
        if not self._signed(signature, "record", step, text):
            return self._first_format(step, text)
        fields = json.loads(text)
        dependencies, impurities, generators = fields.pop("effects").values()
        dependencies = tuple(Dependency(Aspect[aspect], subject, state) for aspect, subject, state in dependencies)
        effects = Effects(dependencies, tuple(impurities), tuple(map(tuple, generators)))
        return Record(Identity(**fields.pop("identity")), effects=effects, **fields)

    def pickled(self, step: str, record: Record) -> bytes | None:
        """The record's value; None if it is damaged, or another process has replaced it since."""
        value = self._value(step)
        return value if digest(value) == record.checksum else None

    def keep(self, step: str, record: Record, pickled: bytes) -> None:
        fields = asdict(record)
        fields["effects"]["dependencies"] = [
            (aspect.name, *rest) for aspect, *rest in fields["effects"]["dependencies"]
        ]
        text = json.dumps(fields)
        self._write("REPLACE INTO records VALUES (?, ?, ?, ?)", step, self._sign("record", step, text), text, pickled)

    def last_seen(self, name: str) -> Identity | None:
        row = self._row("SELECT CAST(identity AS BLOB) FROM inputs WHERE name = ?", name)
        signature, _, text = (row[0] if row and row[0] else b"").partition(b" ")
        return Identity(**json.loads(text)) if self._signed(signature, "input", name, text) else None

    def see(self, name: str, identity: Identity) -> None:
        text = json.dumps(asdict(identity))
        self._write("REPLACE INTO inputs VALUES (?, ?)", name, f"{self._sign('input', name, text)} {text}")

    def _first_format(self, step: str, text: Any) -> Record:
        """Its rows have no signature. One is read if its value is plain data that has the digest that it claims."""
        with suppress(Exception):  # The row may hold anything at all.
            fields, pickled = json.loads(text), self._value(step)
            identity = Value.of(load_plain(pickled), frozenset()).identity
            recipe, reads, seconds = dict(fields["recipe"]), dict(fields["reads"]), fields["seconds"]
            digests = all(isinstance(part, str) for part in (*recipe.values(), *reads.values()))
            if (
                "effects" not in fields
                and fields["identity"]["form"] == identity.form
                and digests
                and 0 <= seconds < inf
            ):
                return Record(identity, recipe, reads, seconds, None, digest(pickled))
        raise UnprovenRecord

    def _value(self, step: str) -> bytes:
        row = self._row("SELECT value FROM records WHERE step = ?", step)
        return row[0] if row and isinstance(row[0], bytes) else b""

    def _sign(self, *parts: str | bytes) -> str:
        return hmac.digest(self._key, digest(*parts).encode(), "sha256").hex()

    def _signed(self, signature: Any, table: str, name: str, text: Any) -> bool:
        whole = isinstance(signature, bytes) and isinstance(text, bytes)
        return whole and hmac.compare_digest(signature, self._sign(table, name, text).encode())

    def _write(self, query: str, *parameters: Any) -> None:
        if self._version < FORMAT:
            self._row(f"PRAGMA user_version = {FORMAT}")
            self._version = FORMAT
        self._row(query, *parameters)

    def _row(self, query: str, *parameters: Any) -> Any:
        try:
            rows = self._db.execute(query, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise InputError(f"cannot use {self.file} as a cache file: {error}") from None
        return rows[0] if rows else None


def _users_key() -> bytes:
    """Made at first use, readable by its owner alone, and whole even if two processes make it at once."""
    file = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "tensegra", "pipeline.key")
    try:
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=file.parent, buffering=0) as draft, suppress(FileExistsError):
                draft.write(secrets.token_bytes())
                os.link(draft.name, file)
        if not (key := file.read_bytes()):
            raise OSError("it is empty")
    except OSError as error:
        advice = "so no other pipeline will reuse these results; set XDG_STATE_HOME to a folder of your own"
        warnings.warn(f"cannot keep a key in {file} ({error}), {advice}", stacklevel=4)
        return secrets.token_bytes()
    return key
