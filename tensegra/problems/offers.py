"""Dry runs. A node's *offer* is what its standing move would give now; the agent sees only how that compares."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensegra.batches import batched
from tensegra.problems.moves import ALL, OWN, RIVAL, Choice, Moves, Timing
from tensegra.symbolic.graph_store import GraphStore, Mask, ranges
from tensegra.symbolic.guard import Limits
from tensegra.symbolic.rewriting import ABSENT, ITSELF, Calls, GraphExecutor, Results, widened
from tensegra.symbolic.store import Indices

_ALONE = int(Timing.FIRST_UNWRITTEN)
"""The timings before this one depend on the node alone."""
LEADING = {
    Timing.FIRST_UNWRITTEN: Timing.UNWRITTEN,
    Timing.FIRST_EMPTY: Timing.EMPTY,
    Timing.FIRST_BETTER: Timing.BETTER,
}
_UNORDERED = 2


@batched
class Offers:
    """The standing move of each node, which is the last that it named, and what its dry run shows: `[batch, node]`."""

    move: Indices
    pointed: Indices
    """The neighbour that a `CHOSEN` move points at; else -1."""
    shows: Mask
    """Along a last axis, whether each `Timing` has come."""
    rank: NDArray[np.float64]
    """A number's place in the order of its move, in which lower is better; infinite if it has none."""

    @classmethod
    def none(cls, batch: int, nodes: int) -> "Offers":
        """Every node rests."""
        move, shows = np.zeros((batch, nodes), dtype=np.int64), np.zeros((batch, nodes, len(Timing)), dtype=bool)
        return cls(move, move - 1, shows, np.full(move.shape, np.inf))


class DryRuns:
    """Turns moves into the executor's calls, and keeps the offers up to date."""

    def __init__(self, moves: Moves, limits: Limits | None = None) -> None:
        self.moves = moves
        functions = [function.within(limits or Limits()) for function in moves.functions]
        self.executor = GraphExecutor(functions, moves.relations, moves.symbols)

    def calls(self, store: GraphStore, nodes: Mask, move: Indices, pointed: Indices) -> Calls:
        """One call for each of these nodes. A move with an order takes the neighbour whose dry run is best."""
        calls, owner = self._rivals(store, nodes, move, pointed)
        if len(owner) == np.count_nonzero(nodes):
            return calls
        return calls[self._best(store, calls, owner, move, self.executor.dry_run(store, calls))]

    def refreshed(self, offers: Offers, store: GraphStore, move: Indices, pointed: Indices, stale: Mask) -> Offers:
        """The offers of these moves in this store. Only nodes that are `stale`, or name a new move, are run again."""
        width = store.present.shape[1]
        stale = stale | widened((move != offers.move) | (pointed != offers.pointed), width)
        move, pointed = widened(move, width), widened(pointed, width, -1)
        shows, rank = widened(offers.shows, width).copy(), widened(offers.rank, width, np.inf).copy()
        shows[stale], rank[stale] = False, np.inf

        calls, owner = self._rivals(store, stale & store.present & (self.moves.function[move] >= 0), move, pointed)
        results = self.executor.dry_run(store, calls)
        best = self._best(store, calls, owner, move, results)
        best = best[results.succeeded[best]]
        at, offered = (calls.episode[best], calls.node[best]), results.value[best]
        choice, empty, unwritten = self.moves.choice[move[at]], store.empty[at], ~store.computed[at]
        sign = np.select([choice == Choice.LEAST, choice == Choice.GREATEST], [1, -1], 0)
        order = np.full(len(best), _UNORDERED)
        order[~empty] = list(map(_order, offered[~empty].tolist(), store.value[at][~empty].tolist()))
        settled = unwritten & _neighbours_done(store, *at)
        shows[(*at, slice(_ALONE))] = np.stack([unwritten, empty, settled, empty | (order * sign == -1), order != 0], 1)
        ordered = sign != 0
        rank[at[0][ordered], at[1][ordered]] = list(map(_rank, offered[ordered].tolist(), sign[ordered].tolist()))
        _mark_leaders(shows, rank)
        return Offers(move, pointed, shows, rank)

    def _rivals(self, store: GraphStore, nodes: Mask, move: Indices, pointed: Indices) -> tuple[Calls, Indices]:
        """At least one call for each of these nodes, and one for each of its rivals. Also each call's node, from 0."""
        moves, edges = self.moves, store.edges
        episode, node = nodes.nonzero()
        move, pointed = move[nodes], pointed[nodes]
        choice, at = moves.choice[move], (episode, node, moves.ranges_over[move])
        spread = edges.count[at]
        owner, rival = ranges(edges.first[at], np.where(choice == Choice.NONE, 1, np.maximum(spread, 1)))
        rival[(spread == 0)[owner]] = ABSENT
        if (chosen := (choice == Choice.CHOSEN)[owner]).any():
            rival[chosen & (edges.target[episode[owner], np.maximum(rival, 0)] != pointed[owner])] = ABSENT
            found = np.bincount(owner[rival != ABSENT], minlength=len(node)) > 0
            kept = (rival != ABSENT) | ((np.diff(owner, prepend=-1) > 0) & ~found[owner])
            owner, rival = owner[kept], rival[kept]

        episode, node, move = episode[owner], node[owner], move[owner]
        place, relation, on_edge = (column.take(move, 0) for column in (moves.place, moves.relation, moves.on_edge))
        along = np.ravel_multi_index((episode[:, None], node[:, None], relation), edges.first.shape, mode="wrap")
        first = edges.first.take(along)
        edge = np.where(place < edges.count.take(along), first + place, ABSENT)
        edge = np.where(
            place == OWN, ITSELF, np.where(place == RIVAL, rival[:, None], np.where(place == ALL, first, edge))
        )
        return Calls(episode, node, moves.function[move], edge, on_edge, spread[owner]), owner

    def _best(self, store: GraphStore, calls: Calls, owner: Indices, move: Indices, results: Results) -> Indices:
        """The best call of each node: its first, if none has a result."""
        (best,) = np.diff(owner, prepend=-1).nonzero()
        if len(best) == len(owner):
            return best
        (sound,) = results.succeeded.nonzero()
        at = calls.episode[sound], calls.node[sound]
        edge = np.where(self.moves.place[move[at]] == RIVAL, calls.edge[sound], 0).max(1)
        sound = sound[(owner[sound] * store.present.shape[1] + store.edges.target[at[0], edge]).argsort(kind="stable")]
        (starts,) = np.diff(owner[sound], prepend=-1).nonzero()
        values, first = results.value[sound].tolist(), sound[starts]
        greatest = (self.moves.choice[move[calls.episode[first], calls.node[first]]] == Choice.GREATEST).tolist()
        runs = zip(starts.tolist(), [*starts[1:].tolist(), len(sound)], greatest, strict=False)
        best[owner[first]] = sound[[start + _extreme(values[start:end], high) for start, end, high in runs]]
        return best


def _extreme(values: list[Any], greatest: bool) -> int:
    try:
        return values.index(max(values) if greatest else min(values))
    except Exception:  # A user's values may have no order, and then they are all equal.
        return 0


def _order(new: Any, old: Any) -> int:
    try:
        return 0 if new == old else -1 if new < old else 1 if new > old else _UNORDERED
    except Exception:
        return _UNORDERED


def _rank(value: Any, sign: int) -> float:
    if type(value) is not float and not isinstance(value, int | Real):
        return np.inf
    return sign * float(max(-1e300, min(value, 1e300)))


def _neighbours_done(store: GraphStore, episode: Indices, node: Indices) -> Mask:
    edges = store.edges
    owner, edge = ranges(edges.first[episode, node, -1], edges.count[episode, node, -1])
    at = episode[owner], edges.target[episode[owner], edge]
    done = store.computed[at] | (~store.empty[at] & (edges.count[(*at, -1)] == 0))
    return np.asarray(np.bincount(owner[~done], minlength=len(node)) == 0)


def _mark_leaders(shows: Mask, rank: NDArray[np.float64]) -> None:
    """For each of the timings that let one node go at a time, mark the node that is first."""
    shows[..., _ALONE:], episodes = False, np.arange(len(shows))
    if np.isfinite(rank).any():
        for leading, among in LEADING.items():
            rivals = np.where(shows[..., among], rank, np.inf)
            first = rivals.argmin(1)
            shows[episodes, first, leading] = np.isfinite(rivals[episodes, first])
