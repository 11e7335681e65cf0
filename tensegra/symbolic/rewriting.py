"""The executor of a `GraphStore`, and its only writer. A commit writes a slot, or adds, consumes or rewires a node."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensegra.batches import batched
from tensegra.symbolic.admissibility import Verdict
from tensegra.symbolic.functions import Effect, Function
from tensegra.symbolic.graph_store import NOBODY, SEVERAL, Edges, GraphStore, Mask, Objects, classify, ranges
from tensegra.symbolic.operations import Failure
from tensegra.symbolic.store import Indices

ITSELF, ABSENT = -1, -2
"""In `Calls.edge`: the operand is the node's own record, or it lies along an edge that the node does not have."""

_ADMITTED, _MISSING, _MISFIT = map(int, (Verdict.ADMITTED, Verdict.MISSING_OPERAND, Verdict.TYPE_MISMATCH))


@batched
class Calls:
    """A flat list of proposals: in `episode`, `node` applies `function`."""

    episode: Indices
    node: Indices
    function: Indices
    edge: Indices
    """`[call, operand]`: the edge along which each operand lies, `ITSELF` or `ABSENT`."""
    on_edge: Mask
    """`[call, operand]`: it is that edge's own record, and not the neighbour's."""
    spread: Indices
    """A variadic function's last operand takes this many edges, from the one that is named."""

    def __getitem__(self, rows: NDArray[Any]) -> "Calls":
        rows = rows.nonzero()[0] if rows.dtype == bool else rows
        return Calls(*(column.take(rows, 0) for column in vars(self).values()))


@batched
class Results:
    """The executor's answer to each call."""

    verdict: Indices
    value: Objects
    """None if it was refused, and a `Failure` if it was admitted but gave no result."""
    succeeded: Mask


class GraphExecutor:
    """Pure functions from store to store. It checks that a call is admissible, and never that it is right.

    Args:
        functions: The operations.
        relations: Their names, which an operation that adds or rewires refers to.
        symbols: The names of the symbols, among them that of each operation that changes the graph.
    """

    def __init__(self, functions: Sequence[Function], relations: Sequence[str], symbols: Sequence[str]) -> None:
        self.functions = tuple(functions)
        self._effect = np.array([function.effect for function in functions], dtype=object)
        self._consumed = np.array([-1 if f.consumed is None else f.consumed for f in functions], dtype=np.int64)
        self._symbol = np.array([symbols.index(f.name) if edits(f) else -1 for f in functions], dtype=np.int64)
        linked = [-1 if f.effect is Effect.WRITE else relations.index(f.relation) for f in functions]
        self._relation = np.array(linked, dtype=np.int64)

    def dry_run(self, store: GraphStore, calls: Calls) -> Results:
        """What each call would give. Nothing is stored."""
        verdict, value = np.empty(len(calls.node), dtype=np.int64), np.full(len(calls.node), None)
        for index in np.bincount(calls.function).nonzero()[0]:
            function, rows = self.functions[index], (calls.function == index).nonzero()[0]
            verdict[rows], columns = _operands(function, store, calls[rows])
            admitted = verdict[rows] == _ADMITTED
            if not len(rows := rows[admitted]):
                continue
            value[rows] = function.apply([column[admitted] for column in columns], len(rows))
            if function.effect is Effect.REWIRE:
                value[rows] = np.fromiter(map(partial(_named, store), calls.episode[rows], value[rows]), object)
        failed = np.fromiter((type(result) is Failure for result in value.tolist()), bool, len(value))
        return Results(verdict, value, (verdict == _ADMITTED) & ~failed)

    def commit(self, store: GraphStore, calls: Calls) -> tuple[GraphStore, Results]:
        """Execute at most one call a node. All read the store as it was, and one that does not succeed changes nothing.

        A node whose own call has a result cannot be consumed. Of several that would consume one node, the first does.
        """
        results = self._without_conflicts(store, calls, self.dry_run(store, calls))
        if not results.succeeded.any():
            return store, results
        calls, values = calls[results.succeeded], results.value[results.succeeded]
        effect, at = self._effect[calls.function], (calls.episode, calls.node)
        parent, computed = store.parent.copy(), store.computed.copy()
        parent[at], computed[at] = _parents(self.functions, store, calls), True
        writes = effect == Effect.WRITE
        store = _written(replace(store, parent=parent, computed=computed), at[0][writes], at[1][writes], values[writes])
        if (editing := self._symbol[calls.function] >= 0).any():
            store = self._edited(store, calls[editing], values[editing])
        return store, results

    def _victims(self, store: GraphStore, calls: Calls) -> tuple[Indices, Indices]:
        """The calls that consume a node, and that node."""
        (rows,) = (self._consumed[calls.function] >= 0).nonzero()
        return rows, store.edges.target[calls.episode[rows], calls.edge[rows, self._consumed[calls.function[rows]]]]

    def _without_conflicts(self, store: GraphStore, calls: Calls, results: Results) -> Results:
        (sound,) = results.succeeded.nonzero()
        if not (self._symbol[calls.function[sound]] >= 0).any():
            return results
        calls, nodes = calls[sound], store.present.shape[1]
        rows, victim = self._victims(store, calls)
        victim = victim + calls.episode[rows] * nodes
        wins = np.zeros(len(rows), dtype=bool)
        wins[np.unique(victim, return_index=True)[1]] = True
        losers = rows[~wins | np.isin(victim, calls.node + calls.episode * nodes, kind="table")]
        (adding,) = (self._effect[calls.function] == Effect.ADD).nonzero()
        crowded = adding[_new_nodes(store, calls.episode[adding]) >= store.room[calls.episode[adding]]]
        refused = sound[np.concatenate([losers, crowded])]
        results.verdict[refused], results.value[refused], results.succeeded[refused] = Verdict.SLOT_PENDING, None, False
        return results

    def _edited(self, store: GraphStore, calls: Calls, values: Objects) -> GraphStore:
        """Change the graph. The node that an operation makes, or makes into something else, takes its name."""
        effect, relation, edges = self._effect[calls.function], self._relation[calls.function], store.edges.listed()
        episode, named = calls.episode, calls.node.copy()
        rows, victim = self._victims(store, calls)
        if (rewires := effect == Effect.REWIRE).any():
            targets = [store.ids[row][name] for row, name in zip(episode[rewires], values[rewires], strict=True)]
            edges = _rewired(store.edges, episode[rewires], named[rewires], relation[rewires], np.array(targets))
        if (adds := effect == Effect.ADD).any():
            named[adds] = _new_nodes(store, episode[adds])
            edges = _joined(edges, *_links(store.edges, episode[adds], calls.node[adds], relation[adds], named[adds]))
            store = _written(_grown(store, episode[adds]), episode[adds], named[adds], values[adds])

        present, symbol, computed = store.present.copy(), store.symbol.copy(), store.computed.copy()
        at = episode, named
        present[at], symbol[at], computed[at] = True, self._symbol[calls.function], False
        if len(rows):
            present[episode[rows], victim] = False
            heir = np.tile(np.arange(present.shape[1]), (len(present), 1))
            heir[episode[rows], victim] = calls.node[rows]
            ends = {end: heir[edges["episode"], edges[end]] for end in ("source", "target")}
            (kept,) = ((ends["source"] != ends["target"]) | (edges["source"] == edges["target"])).nonzero()
            # A node's own edges come before those that it inherits, however the nodes are numbered.
            kept = kept[(ends["source"] != edges["source"])[kept].argsort(kind="stable")]
            edges = {name: column[kept] for name, column in (edges | ends).items()}
        shape = (len(present), present.shape[1], store.edges.count.shape[2] - 1)
        return replace(store, present=present, symbol=symbol, computed=computed, edges=Edges.of(shape, **edges))


def edits(function: Function) -> bool:
    """Whether it changes the graph."""
    return function.effect is not Effect.WRITE or function.consumed is not None


def _operands(function: Function, store: GraphStore, calls: Calls) -> tuple[Indices, list[Objects]]:
    """The verdict on each call, and a column of values for each operand."""
    missing, misfit = np.zeros((2, len(calls.node)), dtype=bool)
    columns = []
    for position in range(function.arity):
        owner, edge = _read(function, calls, position)
        episode, along = calls.episode[owner], np.maximum(edge, 0)
        values = store.value[episode, np.where(edge < 0, calls.node[owner], store.edges.target[episode, along])]
        if (on_edge := calls.on_edge[owner, position]).any():
            values[on_edge] = store.edges.value[episode[on_edge], along[on_edge]]
        values[edge == ABSENT] = None
        types = list(map(type, values.tolist()))
        for python in set(types):
            if python is type(None) or not function.accepts(position, python):
                found = np.fromiter((other is python for other in types), bool, len(types))
                (missing if python is type(None) else misfit)[owner[found]] = True
        if function.variadic and position == function.arity - 1:
            listed, ends = values.tolist(), calls.spread.cumsum().tolist()
            runs = (tuple(listed[start:end]) for start, end in zip([0, *ends], ends, strict=False))
            values = np.fromiter(runs, object, len(ends))
        columns.append(values)
    return np.where(missing, _MISSING, np.where(misfit, _MISFIT, _ADMITTED)), columns


def _read(function: Function, calls: Calls, position: int) -> tuple[Indices, Indices]:
    """Each edge that an operand lies along, and its call."""
    if function.variadic and position == function.arity - 1:
        return ranges(calls.edge[:, position], calls.spread)
    return np.arange(len(calls.node)), calls.edge[:, position]


def _parents(functions: Sequence[Function], store: GraphStore, calls: Calls) -> Indices:
    along = calls.edge.clip(0, store.edges.target.shape[1] - 1)  # A run of no edges may start past the last one.
    read = np.where(calls.edge >= 0, store.edges.target[calls.episode[:, None], along], NOBODY)
    spreads = np.array([f.arity - 1 if f.variadic else -1 for f in functions])[calls.function]
    read[(spreads >= 0) & (calls.spread == 0), spreads[(spreads >= 0) & (calls.spread == 0)]] = NOBODY
    parent = read.max(1)
    several = ((read >= 0) & (read != parent[:, None])).any(1) | ((spreads >= 0) & (calls.spread > 1))
    return np.where(several, SEVERAL, parent)


def _named(store: GraphStore, episode: int, name: Any) -> Any:
    """The result of an operation that rewires, or a failure if it is the id of no node that is still there."""
    try:
        node = store.ids[episode].get(name)
    except TypeError:  # It has no hash, and so is no id.
        node = None
    if type(name) is Failure or (node is not None and store.present[episode, node]):
        return name
    return Failure(f"no node has the id {name!r:.40}")


def _written(store: GraphStore, episode: Indices, node: Indices, values: Objects) -> GraphStore:
    value, kind = store.value.copy(), store.kind.copy()
    value[episode, node], kind[episode, node] = values, classify(values)
    return replace(store, value=value, kind=kind)


def _new_nodes(store: GraphStore, episode: Indices) -> Indices:
    """The index of a node that is added to each of these episodes, which are in order."""
    return np.asarray(store.size[episode] + np.arange(len(episode)) - np.searchsorted(episode, episode))


def _grown(store: GraphStore, episode: Indices) -> GraphStore:
    size = store.size + np.bincount(episode, minlength=len(store.size))
    blanks = {"present": False, "symbol": 0, "value": None, "kind": 0, "computed": False, "parent": NOBODY}
    columns = {name: widened(getattr(store, name), size.max(), blank) for name, blank in blanks.items()}
    return replace(store, size=size, **columns)  # type: ignore[arg-type]


def widened(column: NDArray[Any], nodes: int, blank: Any = 0) -> NDArray[Any]:
    """A `[batch, node, ...]` column with room for this many nodes."""
    if nodes <= column.shape[1]:
        return column
    return np.concatenate(
        [column, np.full_like(column, blank, shape=(len(column), nodes - column.shape[1], *column.shape[2:]))], 1
    )


def _links(edges: Edges, episode: Indices, node: Indices, relation: Indices, new: Indices) -> tuple[Indices, ...]:
    """The edges that join each new node, both ways, to its proposer and to all that the proposer reads."""
    owner, edge = ranges(edges.first[episode, node, relation], edges.count[episode, node, relation])
    old = np.concatenate([edges.target[episode[owner], edge], node])
    owner = np.concatenate([owner, np.arange(len(node))])
    both = np.tile(owner, 2)
    return episode[both], np.concatenate([new[owner], old]), np.concatenate([old, new[owner]]), relation[both]


def _rewired(
    edges: Edges, episode: Indices, node: Indices, relation: Indices, target: Indices
) -> dict[str, NDArray[Any]]:
    """Point each node's first edge under its relation at the target. One that has none gets one."""
    has, targets = edges.count[episode, node, relation] > 0, edges.target.copy()
    targets[episode[has], edges.first[episode, node, relation][has]] = target[has]
    return _joined(replace(edges, target=targets).listed(), episode[~has], node[~has], target[~has], relation[~has])


def _joined(edges: dict[str, NDArray[Any]], *new: Indices) -> dict[str, NDArray[Any]]:
    added: dict[str, NDArray[Any]] = dict(zip(("episode", "source", "target", "relation"), new, strict=True))
    added |= {"value": np.full(len(new[0]), None), "origin": np.full(len(new[0]), -1)}
    return {name: np.concatenate([column, added[name]]) for name, column in edges.items()}
