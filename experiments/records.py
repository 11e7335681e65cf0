"""A study's compact raw records: all that its analysis reads. Their format is described in docs/studies.md."""

import csv
import gzip
import hashlib
import io
import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensegra.errors import InputError
from tensegra.runs.files import read_json, write_atomically, write_json

from .protocol import Protocol, digest
from .reading import validate

FORMAT = 1
STUDY_FORMAT = 2
"""Of `study.json`. A study of format 1 was frozen with a bootstrap's interval, which only `verify` still computes."""
RECORDS, STUDY, PROTOCOL, JOBS, EPISODES = "records", "study.json", "protocol.json", "jobs.jsonl.gz", "episodes.csv.gz"
_COLUMNS = ("split", "metric", "arm", "seed")

Row = tuple[str, str, str, int]
"""A split, a metric, an arm and a training seed."""


@dataclass(frozen=True)
class Records:
    name: str
    frozen: dict[str, Any]
    """The protocol as it was hashed."""
    jobs: list[dict[str, Any]]
    episodes: dict[Row, NDArray[np.float64]]

    @property
    def protocol(self) -> Protocol:
        return validate(self.frozen, PROTOCOL)

    @property
    def unfinished(self) -> list[str]:
        """The folders of the jobs that have no result."""
        return [job["folder"] for job in self.jobs if not job["finished"]]


def row_name(column: Mapping[str, Any], part: str = "name") -> str:
    """What the records call an audit's column, or with `part="per"` its opportunities: `COLUMN/CONDITION`."""
    return f"{column[part]}/{column['condition']}"


def write_records(folder: Path, records: Records) -> None:
    """The same records always give the same bytes."""
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow([*_COLUMNS, *range(max(map(len, records.episodes.values()), default=0))])
    writer.writerows([*row, *map(_cell, records.episodes[row].tolist())] for row in sorted(records.episodes))
    lines = "".join(json.dumps(job, separators=(",", ":"), allow_nan=False) + "\n" for job in records.jobs)
    contents = {JOBS: lines.encode(), EPISODES: table.getvalue().encode()}

    folder.mkdir(exist_ok=True)
    write_json(folder / PROTOCOL, records.frozen["format"], records.frozen)
    for name, content in contents.items():
        write_atomically(folder / name, gzip.compress(content, mtime=0))
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    write_json(
        folder / STUDY, STUDY_FORMAT, {"name": records.name, "protocol_hash": digest(records.frozen), "sha256": hashes}
    )


def read_records(folder: Path) -> Records:
    """Records whose files all have the hashes that they were written with."""
    study = read_json(folder / STUDY, STUDY_FORMAT)
    frozen = read_frozen(folder / PROTOCOL)
    if digest(frozen) != study["protocol_hash"]:
        raise InputError(f"{folder / PROTOCOL} has changed since it was frozen")
    jobs = [json.loads(line) for line in _text(folder / JOBS, study["sha256"][JOBS]).splitlines()]
    _, *rows = csv.reader(io.StringIO(_text(folder / EPISODES, study["sha256"][EPISODES])))
    episodes = {
        (split, metric, arm, int(seed)): np.array([cell or "nan" for cell in cells], dtype=float)
        for split, metric, arm, seed, *cells in rows
    }
    return Records(study["name"], frozen, jobs, episodes)


def read_frozen(path: Path) -> dict[str, Any]:
    """A frozen protocol, as the plain data that its hash is taken of."""
    return {"format": FORMAT, **read_json(path, FORMAT)}


def _cell(figure: float) -> str:
    """Whole numbers exactly, and the rest to six digits: further ones are float32's noise, and do not compress."""
    if math.isnan(figure):
        return ""
    return f"{figure:.15g}" if figure.is_integer() else f"{figure:.6g}"


def _text(path: Path, expected: str) -> str:
    try:
        content = gzip.decompress(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is truncated or corrupt: {error}") from None
    if hashlib.sha256(content).hexdigest() != expected:
        raise InputError(f"{path} has changed since it was written: its hash is not the one in {STUDY}")
    return content.decode()
