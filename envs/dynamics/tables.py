"""Reads a user's edge list and time series."""

import re
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.errors import InputError

from ..csv_file import CsvFile, number
from .config import MAX_NODES
from .times import order_in_time

MAX_RELATIONS = 32
_EDGE_COLUMNS = ("source", "target", "type", "sign", "weight")
_SIGNS = {"+": 1, "positive": 1, "-": -1, "−": -1, "negative": -1}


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


def read_tables(edges_file: Path, series_file: Path) -> tuple[Edges, Series]:
    """Read together, since the names in the edges mark the series' header, and tell a node `T` from the time."""
    listed = CsvFile(edges_file, _EDGE_COLUMNS)
    if not {"source", "target"} <= set(listed.cells) <= set(_EDGE_COLUMNS):
        raise InputError(
            f"{listed.head}: the header must have source and target, and may have type, sign, weight and notes, "
            f"but has {', '.join(map(repr, listed.cells)):.200}"
        )
    if listed.cells.empty:
        raise InputError(f"{edges_file} must have edges, but has only a header")
    linked = {name.casefold() for end in ("source", "target") for name in listed.cells[end]} - {""}
    series = _series(CsvFile(series_file, linked), linked)
    return _edges(listed, series.nodes), series


def _series(file: CsvFile, linked: Collection[str]) -> Series:
    """A column a node and a row a step."""
    order, times = order_in_time(file, linked) if len(file.cells) > 1 else (slice(None), set())
    # With no clock, a column of words may be all that tells one series from the next.
    words = {name for name in file.cells.columns if times and name not in linked and _are_words(file.cells[name])}
    nodes = sorted(set(file.cells.columns) - times - words)
    if not 2 <= len(nodes) <= MAX_NODES:
        raise InputError(f"{file.head}: the header must name 2 to {MAX_NODES:,} nodes, but names {len(nodes):,}")
    if len(file.cells) < 2:
        raise InputError(f"{file.place(-1)}: the series is too short. It has {len(file.cells)} rows of values")
    if not any(name in linked for name in nodes):
        raise InputError(f"{file.head}: expected a header with the nodes of the edges, got {', '.join(nodes):.200}")
    values = file.numbers(nodes).to_numpy()
    for name, steps in zip(nodes, np.diff(values, axis=0).T, strict=True):
        if name not in linked and len(steps) > 2 and steps[0] and np.allclose(steps, steps[0], rtol=1e-6, atol=0):
            raise InputError(
                f"{file.head}: {name!r:.40} counts in equal steps, and no edge names it. If it is the time, name it "
                "time; if it numbers the rows, remove it; if it is a node, give it an edge, whose weight may be 0"
            )
    if names := ", ".join(map(repr, sorted(words - times))):
        warnings.warn(f"{file.path}: columns with no numbers are left out: {names:.200}", stacklevel=2)
    return Series(tuple(nodes), torch.from_numpy(values[order].copy()), file.place(-1))


def _are_words(cells: Iterable[str]) -> bool:
    return any(cells) and not any(re.match(r"\W*\d", cell) for cell in cells)


def _edges(file: CsvFile, nodes: tuple[str, ...]) -> Edges:
    """A row says that `source` drives `target`. Each type is a relation, split in two if it has both signs."""
    position = {name: index for index, name in enumerate(nodes)}
    weights = file.numbers(["weight"])["weight"].tolist() if "weight" in file.cells else [1.0] * len(file.cells)
    edges: dict[tuple[str, int, int], float] = {}
    for index, (row, weight) in enumerate(zip(file.cells.to_dict("records"), weights, strict=True)):
        place = file.place(index)
        for end in ("source", "target", "type"):
            if row.get(end) == "":
                raise InputError(f"{place}: the edge has no {end}")
        for end in (row["source"], row["target"]):
            if end.casefold() not in position:
                raise InputError(f"{place}: unknown node {end!r:.40}; the series has {', '.join(nodes):.200}")
        edge = row.get("type", "").casefold(), position[row["target"].casefold()], position[row["source"].casefold()]
        if edge in edges:
            raise InputError(f"{place}: the edge from {row['source']!r:.40} to {row['target']!r:.40} is listed twice")
        edges[edge] = _signed(weight, row["sign"], place) if "sign" in row else weight
    kinds = {(kind, weight < 0) for (kind, _, _), weight in edges.items() if weight}
    if not 1 <= len(kinds) <= MAX_RELATIONS:
        raise InputError(f"{file.path} must have edges of 1 to {MAX_RELATIONS} types and signs, but has {len(kinds):,}")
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


def _signed(weight: float, cell: str, place: str) -> float:
    sign = _SIGNS.get(cell.casefold()) or number(cell.replace(",", "."), ".")
    if abs(sign) != 1:
        raise InputError(f"{place}: sign must be +, -, 1, -1, positive or negative, but is {cell!r:.40}")
    if weight < 0 < sign:
        raise InputError(f"{place}: the sign is positive, but the weight is {weight}")
    return sign * abs(weight)
