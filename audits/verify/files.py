"""Reading stored files that may have been damaged, re-saved or checked out on another system."""

import csv
import gzip
import hashlib
import io
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from tensegra.errors import InputError
from tensegra.runs.files import parse_json

FORMAT = 1
MAX_BYTES = 512_000_000
"""Of one file, once decompressed: about three million episodes of a run."""
Model = TypeVar("Model", bound=BaseModel)
Vector = NDArray[np.float64]


def read_text(path: Path) -> str:
    """A file's text as it was written: decompressed, with no byte-order mark, and with line feeds."""
    if not path.is_file():
        raise InputError(f"{path} is missing")
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            if file.seek(MAX_BYTES) == MAX_BYTES and file.read(1):
                raise InputError(f"{path} holds more than {MAX_BYTES:,} bytes, which is the limit")
            file.seek(0)
            return io.TextIOWrapper(file, encoding="utf-8-sig").read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is truncated or corrupt: {error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text") from None


def read_json(path: Path, version: int = FORMAT) -> dict[str, Any]:
    """The content of a versioned file, less its format."""
    return parse_json(read_text(path), path, version)


def shaped(schema: type[Model], content: object, place: object) -> Model:
    """The content in its schema, or one message that names what does not fit."""
    try:
        return schema.model_validate(content)
    except ValidationError as invalid:
        first = invalid.errors()[0]
    key = ".".join(map(str, first["loc"])) or "its content"
    if first["type"] == "extra_forbidden":
        raise InputError(f"{place} has the key {key}, which this Tensegra does not know; upgrade Tensegra")
    raise InputError(f"{place} is damaged: {key}: {first['msg'].lower()}")


def rows_of(text: str, path: Path, columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and cells, less blank lines. The first is the header, which must begin with `columns`."""
    reader = csv.reader(io.StringIO(text))
    try:
        lines = ((reader.line_num, row) for row in reader if any(map(str.strip, row)))
        _, header = first = next(lines, (1, []))
        if header[: len(columns)] != list(columns):
            raise InputError(f"{path} is not as Tensegra wrote it: its first line must begin {','.join(columns)}")
        yield first
        yield from lines
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None


def numbers(cells: Sequence[str], path: Path, line: int) -> list[float]:
    """The cells of one line as numbers, with NaN for a blank."""
    try:
        return [float(cell or "nan") for cell in cells]
    except ValueError as error:
        raise InputError(f"{path}, line {line}: {error!s:.100}") from None


def text_hash(text: str) -> str:
    """The hash of a raw record."""
    return hashlib.sha256(text.encode()).hexdigest()


def data_hash(content: Mapping[str, Any]) -> str:
    """The hash of a protocol or a config."""
    return text_hash(json.dumps(content, sort_keys=True))
