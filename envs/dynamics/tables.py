"""Reads a user's edge list and time series from CSV."""

import csv
import io
import math
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.errors import InputError

from .config import MAX_NODES

MAX_BYTES, MAX_RELATIONS = 256 * 2**20, 32
_LARGEST = 1e100
_TIME = ("", "time", "timestamp", "date", "datetime", "step")
_EDGE_COLUMNS = ("source", "target", "type", "sign", "weight")
_SIGNS = dict.fromkeys(("+", "1", "+1", "1.0", "positive"), 1) | dict.fromkeys(("-", "-1", "-1.0", "negative"), -1)

_Row = tuple[str, list[str]]
"""Where a row is, for messages, and its cells."""


@dataclass(frozen=True)
class Series:
    """Nodes are in the order of their names, so the order of the file's columns makes no difference."""

    nodes: tuple[str, ...]
    values: Float[Tensor, "step node"]
    end: str
    """The file and the line of the last row."""


@dataclass(frozen=True)
class Edges:
    """`adjacency[r, i, j]` is the size of j's influence on i, as a share of the largest."""

    relations: tuple[str, ...]
    adjacency: Float[Tensor, "relation node node"]


def read_series(path: Path) -> Series:
    """A column a node and a row a step, oldest first. Columns of times are checked for that, and otherwise unused."""
    (head, header), rows = _table(path)
    nodes = sorted((name, column) for column, name in enumerate(header) if name not in _TIME)
    if not 2 <= len(nodes) <= MAX_NODES:
        raise InputError(f"{head}: the header must name 2 to {MAX_NODES:,} nodes, but names {len(nodes):,}")
    clocks = _clocks(header)
    values, last, place = [], [[-math.inf] for _ in clocks], head
    for place, cells in rows:
        now = [[_moment(cells[column], place) for column in clock] for clock in clocks]
        for clock, moment, before in zip(clocks, now, last, strict=True):
            if moment < before or now == last:
                time = " ".join(cells[column] for column in clock)
                raise InputError(f"{place}: {time!r:.40} is no later than the row before; sort oldest first")
        last = now
        values.append(np.array([_number(cells[column], name, place) for name, column in nodes]))
    table = torch.from_numpy(np.array(values).reshape(-1, len(nodes)))
    return Series(tuple(name for name, _ in nodes), table, place)


def read_edges(path: Path, nodes: tuple[str, ...]) -> Edges:
    """A row says that `source` drives `target`. Each type is a relation, split in two if it has both signs."""
    (head, header), rows = _table(path)
    if not {"source", "target"} <= set(header) <= {"", *_EDGE_COLUMNS}:
        raise InputError(
            f"{head}: the header must have source and target, and may have type, sign and weight, "
            f"but has {', '.join(map(repr, header)):.200}"
        )
    number = {name: index for index, name in enumerate(nodes)}
    edges: dict[tuple[str, int, int], float] = {}
    for place, cells in rows:
        row = dict(zip(header, cells, strict=True))
        for end in (row["source"], row["target"]):
            if end.casefold() not in number:
                raise InputError(f"{place}: unknown node {end!r:.40}; the series has {', '.join(nodes):.200}")
        if row.get("type") == "":
            raise InputError(f"{place}: the edge has no type")
        edge = row.get("type", "").casefold(), number[row["target"].casefold()], number[row["source"].casefold()]
        if edge in edges:
            raise InputError(f"{place}: the edge from {row['source']!r:.40} to {row['target']!r:.40} is listed twice")
        edges[edge] = _weight(row, place)
    kinds = {(kind, weight < 0) for (kind, _, _), weight in edges.items() if weight}
    if not 1 <= len(kinds) <= MAX_RELATIONS:
        raise InputError(f"{path} must have edges of 1 to {MAX_RELATIONS} types and signs, but has {len(kinds):,}")
    relation = {kind: index for index, kind in enumerate(sorted(kinds))}
    adjacency, largest = np.zeros((len(kinds), len(nodes), len(nodes)), np.float32), max(map(abs, edges.values()))
    for (kind, reader, read), weight in edges.items():
        if weight:
            adjacency[relation[kind, weight < 0], reader, read] = abs(weight) / largest
    names = (
        kind if kind and (kind, not negative) not in kinds else f"{kind} {'negative' if negative else 'positive'}"
        for kind, negative in relation
    )
    return Edges(tuple(name.strip() for name in names), torch.from_numpy(adjacency))


def _clocks(header: list[str]) -> list[list[int]]:
    """The columns of each clock. A date and a time make one. One with no name counts only if it is alone."""
    clocks = {name: [column] for column, name in enumerate(header) if name in _TIME}
    if "date" in clocks:
        clocks["date"] += clocks.pop("time", [])
    return [columns for name, columns in clocks.items() if name or len(clocks) == 1]


def _table(path: Path) -> tuple[_Row, Iterator[_Row]]:
    """The header, in lower case, and the rows under it."""
    rows = _rows(path)
    place, header = next(rows, (f"{path}", []))
    if not header:
        raise InputError(f"{path} is empty")
    header = [name.casefold() for name in header]
    if len(header) == 1:
        raise InputError(f"{place}: the file must start with its header of two or more columns, not {header[0]!r:.40}")
    if "" in header[1:]:
        raise InputError(f"{place}: column {header.index('', 1) + 1} has no name")
    name, count = Counter(header).most_common(1)[0]
    if count > 1:
        raise InputError(f"{place}: the column {name!r:.40} appears twice")
    return (place, header), rows


def _rows(path: Path) -> Iterator[_Row]:
    """Every row that is not blank. All are as long as the first."""
    reader, width = csv.reader(io.StringIO(_text(path), newline=""), skipinitialspace=True), 0
    try:
        for row in reader:
            place, cells = f"{path}, line {reader.line_num}", [cell.strip() for cell in row]
            if not any(cells):
                continue
            if len(cells) == 1 and (mark := next((mark for mark in ";\t|" if mark in cells[0]), None)):
                raise InputError(f"{place}: columns must be separated by commas, not by {mark!r}")
            while len(cells) > width and not cells[-1]:  # Spreadsheets save empty columns at the right.
                cells.pop()
            width = width or len(cells)
            if len(cells) != width:
                raise InputError(f"{place}: the header has {width} columns, but this row has {len(cells)}")
            yield place, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None


def _text(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        return unicodedata.normalize("NFC", path.read_bytes().decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the file as CSV UTF-8") from None


def _number(cell: str, column: str, place: str) -> float:
    try:
        value = float(cell)
    except ValueError:
        value = math.nan
    if not abs(value) < _LARGEST:
        raise InputError(f"{place}: {column!r:.40} must be a finite number, such as -1.5, but is {cell!r:.40}")
    return value


def _moment(cell: str, place: str) -> float:
    try:
        if math.isfinite(value := float(cell)):
            return value
    except ValueError:
        pass
    whole = f"2000-01-01 {cell}" if cell[2:3] == ":" else f"{cell}-01" if len(cell) == len("2024-01") else cell
    try:
        moment = datetime.fromisoformat(whole.replace("/", "-"))
    except ValueError:
        raise InputError(f"{place}: a time must be a number or like 2024-01-31 09:30, but is {cell!r:.40}") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _weight(row: dict[str, str], place: str) -> float:
    weight = _number(row.get("weight", "1"), "weight", place)
    if "sign" not in row:
        return weight
    sign = _SIGNS.get(row["sign"].casefold())
    if sign is None:
        raise InputError(f"{place}: sign must be +, -, 1, -1, positive or negative, but is {row['sign']!r:.40}")
    if weight < 0 < sign:
        raise InputError(f"{place}: the sign is positive, but the weight is {weight}")
    return sign * abs(weight)
