"""NetworkX's node-link data as an `Example`, with every check that needs no other example and no operation."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from difflib import get_close_matches
from enum import Enum
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tensegra.errors import InputError
from tensegra.problems.examples import TARGETS, Example

MAX_NODES, MAX_EDGES = 1_000_000, 10_000_000
MAX_NESTING = 64
"""Of the lists and objects in one value or id."""

_GRAPH_KEYS = frozenset({"label", "text", "answer", "derivation"})
_EXAMPLE_KEYS = _GRAPH_KEYS | {"directed", "multigraph", "graph", "nodes", "edges", "links"}
_NODE_KEYS = frozenset({"id", "symbol", "features", "value", "answer", "parent", "label", "span"})
_EDGE_KEYS = frozenset({"source", "target", "key", "relation", "features", "value", "weight"})
_SCALARS = frozenset({int, float, bool, str, type(None)})
_ABSENT = object()
_QUESTION_ID = "the question"

Item = Mapping[Any, Any]
Ignored = set[tuple[str, Any]]


def from_node_link(data: Any, origin: str, ignored: Ignored) -> Example:
    """The example that `data` describes. Each key that means nothing here is added to `ignored`, with its holder."""
    try:
        return _example(data, origin, ignored)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def check_size(nodes: int, edges: int) -> None:
    """Refuse a graph past the limits."""
    if nodes > MAX_NODES or edges > MAX_EDGES:
        raise InputError(f"it has {nodes:,} nodes and {edges:,} edges; the limits are {MAX_NODES:,} and {MAX_EDGES:,}")


def _example(given: Any, origin: str, ignored: Ignored) -> Example:
    if not isinstance(given, Mapping):
        raise InputError(f'an example is a graph, or an object with "nodes" and "edges"; got {given!r:.60}')
    (data,) = respelt([given], "example", _EXAMPLE_KEYS, ignored)
    if "nodes" not in data or ("edges" not in data and "links" not in data and data.keys() - _EXAMPLE_KEYS):
        raise InputError(f'an example needs "nodes" and "edges", as `node_link_data` writes; it has {list(data)!r:.99}')
    if data.get("edges") and data.get("links") and data["edges"] != data["links"]:
        raise InputError('it has both "edges" and "links", which differ; keep one')
    nodes, edges = data["nodes"], data.get("edges") or data.get("links") or []
    if not isinstance(nodes, list | tuple) or not isinstance(edges, list | tuple):
        raise InputError('"nodes" and "edges" must be lists, as in [{"id": 0}] and [{"source": 0, "target": 0}]')
    check_size(len(nodes), len(edges))
    nodes, edges = respelt(nodes, "node", _NODE_KEYS, ignored), respelt(edges, "edge", _EDGE_KEYS, ignored)
    (graph,) = respelt([data.get("graph") or {}], "graph", _GRAPH_KEYS, ignored)
    label, text, derivation = _plain([graph.get(key, data.get(key)) for key in ("label", "text", "derivation")])

    ids = _ids([node.get("id", position) for position, node in enumerate(nodes)])
    if derived := (answer := graph.get("answer", data.get("answer"))) is not None:
        nodes, ids = [_question(answer, nodes, edges), *nodes], [_QUESTION_ID, *ids]
    elif derivation is not None:
        raise InputError("it has a derivation, but the graph has no answer for that to come to")
    index = {name: position for position, name in enumerate(ids)}
    if len(index) < len(ids):
        raise InputError(f"two nodes have the id {next(x for at, x in enumerate(ids) if index[x] != at)!r:.60}")
    source, target = (_ends(edges, end, index) for end in ("source", "target"))
    relations, edge_values = _names(edges, "relation"), _column(edges, "value")
    if all(value is None for value in edge_values):
        edge_values = _column(edges, "weight")
    edge_features = _features(edges)

    directed, arcs = _flag(data, "directed", False), []
    seen: dict[Hashable, int] | None = None if _flag(data, "multigraph", True) else {}
    for edge, (reader, read) in enumerate(zip(source, target, strict=True)):
        if seen is not None:
            ends = (reader, read) if directed or reader < read else (read, reader)
            if (first := seen.setdefault((ends, relations[edge]), edge)) != edge:
                if edge_values[first] != edge_values[edge] or (edge_features[first] != edge_features[edge]).any():
                    raise InputError(f'{_name(edges[edge])} is listed twice; to keep both, set "multigraph": true')
                continue
        arcs.append((reader, read, edge))
        if not directed and reader != read:
            arcs.append((read, reader, edge))
    readers, reads, listed = zip(*arcs, strict=True) if arcs else ((), (), ())

    example = Example(
        origin=origin,
        ids=range(len(ids)) if ids == list(range(len(ids))) and set(map(type, ids)) == {int} else tuple(ids),
        symbols=_names(nodes, "symbol"),
        values=_column(nodes, "value"),
        features=_features(nodes),
        source=np.array(readers, np.int32),
        target=np.array(reads, np.int32),
        relations=tuple(map(relations.__getitem__, listed)),
        edge_values=tuple(map(edge_values.__getitem__, listed)),
        edge_features=edge_features.take(listed, axis=0),
        answers=_given(nodes, "answer"),
        parents={node: _parent(nodes[node], name, index) for node, name in _given(nodes, "parent").items()},
        labels={node: _label(label, _name(nodes[node])) for node, label in _given(nodes, "label").items()},
        label=None if label is None else _label(label, "the graph"),
        text="" if text is None else text,
        spans={node: _span(nodes[node], span, text) for node, span in _given(nodes, "span").items()},
        derived=derived,
        derivation=None if derivation is None else _derivation(derivation, index),
    )
    if not isinstance(example.text, str):
        raise InputError(f"the graph's text must be a string, got {text!r:.60}")
    if not ids:
        raise InputError("it has no nodes")
    return example


def _question(answer: Any, nodes: Sequence[Item], edges: Sequence[Item]) -> Item:
    """The node that holds the graph's answer."""
    if edges or not nodes or None in _column(nodes, "value") or any(_given(nodes, key) for key in TARGETS):
        raise InputError(
            "a graph's answer is derived from its nodes' values, so each node needs a value and no target of its own, "
            "and there can be no edges; to compute along edges, give the answer to a node"
        )
    width = _features(nodes).shape[1]
    return {"id": _QUESTION_ID, "symbol": "question", "answer": answer, "features": [0] * width if width else None}


def respelt(items: Sequence[Any], holder: str, known: frozenset[str], ignored: Ignored) -> Sequence[Item]:
    """The items, with keys in the letter case of the `known` ones. A near miss of one of those is refused."""
    if not set(map(type, items)) <= {dict}:
        for item in items:
            if not isinstance(item, Mapping):
                raise InputError(f"each {holder} must be an object with keys, got {item!r:.60}")
    for key in sorted(set().union(*items) - known, key=str):
        meant = _meant(key, known)
        if meant is None or all(meant in item for item in items if key in item):
            ignored.add((holder, key))
        elif key.strip().lower() == meant:
            items = [{meant if k == key and meant not in item else k: item[k] for k in item} for item in items]
        else:
            raise InputError(f"the {holder} key {key!r:.60} means nothing; did you mean {meant!r}? If not, remove it")
    return items


@lru_cache(maxsize=1024)
def _meant(key: Any, known: frozenset[str]) -> str | None:
    """The key of which this is another case, a misspelling or the first letters."""
    typed = key.strip().lower() if isinstance(key, str) else ""
    begun = [name for name in sorted(known) if len(typed) >= 3 and name.startswith(typed)]
    return next(iter(get_close_matches(typed, known, n=1, cutoff=0.8) or begun), None)


def _flag(data: Item, key: str, default: bool) -> bool:
    """The defaults are those of `networkx.node_link_graph`."""
    if (flag := _plain(data.get(key, default))) not in (True, False):
        raise InputError(f'"{key}" must be true or false, got {flag!r:.60}')
    return bool(flag)


def _name(item: Item) -> str:
    if "source" in item and "target" in item:
        return f"the edge from {item['source']!r:.60} to {item['target']!r:.60}"
    return f"node {item['id']!r:.60}" if "id" in item else f"{item!r:.60}"


def _plain(value: Any, depth: int = 0) -> Any:
    """A copy in which arrays are lists, and NumPy's scalars are Python's."""
    if (kind := type(value)) in _SCALARS:
        return value
    if isinstance(value, np.generic | np.ndarray | torch.Tensor):
        return value.tolist()
    if depth > MAX_NESTING:
        raise InputError(f"a value is nested more than {MAX_NESTING} deep")
    if kind is dict:
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    return kind([_plain(item, depth + 1) for item in value]) if kind in (list, tuple) else value


def _column(items: Sequence[Item], key: str) -> tuple[Any, ...]:
    """What each item holds under this key, or None."""
    column = tuple([item.get(key) for item in items])
    if not (kinds := set(map(type, column))) <= _SCALARS:
        column = tuple(map(_plain, column))
    if not kinds <= _SCALARS - {float}:
        for item, value in zip(items, column, strict=True):
            if isinstance(value, float) and value != value:
                raise InputError(f"the {key} of {_name(item)} is NaN; where there is none, leave it out or write null")
    return column


def _given(nodes: Sequence[Item], key: str) -> dict[int, Any]:
    return {node: value for node, value in enumerate(_column(nodes, key)) if value is not None}


def _names(items: Sequence[Item], key: str) -> tuple[str, ...]:
    """Symbols or relations. A number is read as its text."""

    def text(item: Item, name: Any) -> str:
        if not isinstance(name, Real | Enum | str):
            raise InputError(f"the {key} of {_name(item)} must be a string or a number, got {name!r:.60}")
        return str(int(name) if isinstance(name, float) and name.is_integer() else name)

    pairs = zip(items, _column(items, key), strict=True)
    return tuple(["" if x is None else sys.intern(x if type(x) is str else text(item, x)) for item, x in pairs])


def _ids(names: list[Any]) -> list[Hashable]:
    """As in NetworkX, a list is read as a tuple."""
    return names if set(map(type, names)) <= _SCALARS else [_hashable(_plain(name)) for name in names]


def _hashable(name: Any) -> Any:
    if isinstance(name, Mapping):
        return tuple(sorted(((key, _hashable(item)) for key, item in name.items()), key=repr))
    if isinstance(name, list | tuple):
        return tuple(map(_hashable, name))
    if not isinstance(name, Hashable):
        raise InputError(f"{name!r:.60} cannot be a node's id")
    return name


def _ends(edges: Sequence[Item], end: str, index: Mapping[Hashable, int]) -> list[int]:
    names = _ids([edge.get(end, _ABSENT) for edge in edges])
    nodes = [index.get(name, -1) for name in names]
    if -1 in nodes:
        edge, name = edges[nodes.index(-1)], names[nodes.index(-1)]
        if name is _ABSENT:
            raise InputError(f'the edge {edge!r:.80} has no "{end}"')
        raise InputError(f"{_name(edge)} names a missing node: {_missing(name, index)}")
    return nodes


def _parent(node: Item, name: Any, index: Mapping[Hashable, int]) -> int:
    if (parent := index.get(name if type(name) in _SCALARS else _hashable(name))) is None:
        raise InputError(f"the parent of {_name(node)} is a missing node: {_missing(name, index)}")
    return parent


def _derivation(part: Any, index: Mapping[Hashable, int]) -> Any:
    """`[operation, left, right]`, nested, with each node's place for its id."""
    match part:
        case [str(operation), left, right]:
            return operation, _derivation(left, index), _derivation(right, index)
    if (node := index.get(_hashable(part))) is None:
        raise InputError(f"each part of a derivation is [operation, left, right] or a node: {_missing(part, index)}")
    return node


def _missing(name: Any, index: Mapping[Hashable, int]) -> str:
    alike = [f", though one has {known!r:.60}" for known in index if str(known).lower() == str(name).strip().lower()]
    return f"none has the id {name!r:.60}{''.join(alike[:1])}"


def _features(items: Sequence[Item]) -> NDArray[np.float32]:
    rows = [item.get("features") for item in items]
    if all(row is None for row in rows):
        return np.zeros((len(rows), 0), np.float32)
    rows = [row.tolist() if isinstance(row, torch.Tensor) else row for row in rows]
    if (table := _table(rows)) is not None:
        return table
    tables = [_table([[] if row is None else row]) for row in rows]
    for item, row, table in zip(items, rows, tables, strict=True):
        if table is None:
            raise InputError(f"the features of {_name(item)} must be a list of finite numbers, got {row!r:.60}")
        if tables[0] is not None and table.size != tables[0].size:
            raise InputError(f"{_name(item)} has {table.size} features, but {_name(items[0])} has {tables[0].size}")
    return np.concatenate([table for table in tables if table is not None])


def _table(rows: list[Any]) -> NDArray[np.float32] | None:
    """[row, feature], or None unless these are equal rows of numbers that float32 holds. A number is a row of one."""
    try:
        table = np.array(rows)
    except ValueError:
        return None
    if table.dtype.kind not in "biuf" or table.ndim > 2:
        return None
    with np.errstate(over="ignore"):
        table = (table[:, None] if table.ndim == 1 else table).astype(np.float32)
    return table if np.isfinite(table).all() else None


def _label(label: Any, holder: str) -> Any:
    if isinstance(label, list | tuple) and len(label) == 1:
        (label,) = label
    if not isinstance(label, str | int | float) or (isinstance(label, float) and not np.isfinite(label)):
        raise InputError(f"the label of {holder} must be one class or one finite number, got {label!r:.60}")
    return sys.intern(label) if type(label) is str else label


def _span(node: Item, span: Any, text: Any) -> tuple[int, int]:
    length = len(text) if isinstance(text, str) else 0
    match span:
        case [int(start), int(end)] if 0 <= start <= end <= length:
            return start, end
    within = f"within the {length:,} characters of the graph's text"
    raise InputError(f"the span of {_name(node)} must be [start, end] {within}, got {span!r:.60}")
