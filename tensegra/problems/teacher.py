"""A user's teacher as an oracle: from the calls that it wants made on a graph, to `Labels` over the moves."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any, cast

import networkx as nx
import numpy as np
import torch

from tensegra.errors import InputError, suggest
from tensegra.problems.moves import ALL, RIVAL, Choice, Move, Operand
from tensegra.problems.state import ProblemState
from tensegra.rollout import Episodes, Labels, Split
from tensegra.rollout.rules import REST
from tensegra.symbolic.functions import same
from tensegra.symbolic.store import Indices
from tensegra.user_code import explain

if TYPE_CHECKING:
    from tensegra.problems.env import ProblemEnv

_REHEARSED = 64


@dataclass(frozen=True)
class _Wish:
    """One call that the teacher wants, and each move that may make it, with the edge that would be its rival or -1."""

    row: int
    node: int
    text: str
    moves: list[tuple[int, int]]


class Teacher:
    """Labels any state of a `ProblemEnv` by asking `teach(graph)` for `{node: (operation, *operands)}`.

    Several moves can make one call, as the least and the greatest of one neighbour do. So the teacher first plays some
    training examples, and of such moves the label is the one that fitted its calls most often there.

    A node commits only a move that already stands, since until then the agent has seen no dry run of it.

    The graph is a NetworkX `DiGraph`, or a `MultiDiGraph` if it has parallel edges. Nodes have `symbol`, `features`,
    `value` (None while empty), `computed`, and any `answer` or `parent`. Edges have `relation`, `value` and any
    `features`. A mistake on the first 64 training examples is refused. If the teacher later raises on values that the
    learner has got wrong, that state has no labels, and one warning says so.
    """

    def __init__(self, env: "ProblemEnv", teach: Callable[[Any], Any]) -> None:
        if not callable(teach):
            raise InputError(f"teacher must be a function of a graph, got {teach!r:.60}")
        self._env, self._teach, self._moves = env, teach, env.moves
        self._available = env.moves.available()
        self._numbers = {move: number for number, move in enumerate(env.moves.all)}
        self._fitted: Counter[tuple[int, int]] = Counter()
        self._warned = False
        self._usual = self._rehearse()

    def labels(self, state: ProblemState) -> Labels:
        """An episode has none if the teacher fails in it, as it may on the values that a learner has written."""
        wishes, faults = self._wishes(state)
        labels = self._labelled(state, self._usual[state.store.symbol], wishes, faults)
        if faults and not self._warned:
            self._warned = True
            warnings.warn(
                f"{faults[min(faults)]}. Such a state, which a learner may reach, gets no labels", stacklevel=1
            )
        return labels

    def _rehearse(self) -> Indices:
        """Play some examples, once to count the moves that fit and once to see which are then used.

        Gives by symbol the move that stands while nothing is due: its only one, rest if it has none, and else -1.
        """
        env, usual = self._env, np.full(len(self._moves.symbols), -1)
        split = Split.TRAIN if len(env.problem.examples(Split.TRAIN)) else Split.HELD_OUT
        episodes = Episodes.range(min(_REHEARSED, len(env.problem.examples(split))), split=split)
        for counting in (True, False):
            state, over = cast(ProblemState, env.reset(episodes)), np.zeros(len(episodes), dtype=bool)
            used = [set[int]() for _ in usual]
            while not over.all():
                wishes, faults = self._wishes(state, skipped=over)
                labels = self._labelled(state, usual[state.store.symbol], wishes, faults, counting)
                if faults:
                    raise InputError(faults[min(faults)])
                for wish in wishes:
                    used[state.store.symbol[wish.row, wish.node]].add(int(labels.operation[wish.row, wish.node]))
                transition = env.step(state, labels.action())
                state, over = transition.state, over | (transition.terminated | transition.truncated).numpy()
        return np.array([min(moves, default=REST) if len(moves) <= 1 else -1 for moves in used])

    def _labelled(
        self, state: ProblemState, move: Indices, wishes: list[_Wish], faults: dict[int, str], counting: bool = False
    ) -> Labels:
        store = state.store
        pointed, due = np.full(move.shape, -1), np.zeros(move.shape, dtype=bool)
        for wish, fitting in zip(wishes, self._fitting(state, wishes), strict=True):
            at, symbol = (wish.row, wish.node), store.symbol[wish.row, wish.node]
            if counting:
                self._fitted.update((symbol, number) for number, _ in fitting)
            if not fitting:
                faults[wish.row] = (
                    f"{state.examples[wish.row].origin}: the teacher asks for {wish.text}, which no move makes. A move "
                    "reads a neighbour by its place under a relation, or the one whose result is least or greatest; "
                    "for any other, give pointers=True (env.pointers=true)"
                )
                continue
            move[at], rival = max(fitting, key=lambda one: (self._fitted[symbol, one[0]], -self._moves.choice[one[0]]))
            if self._moves.choice[move[at]] == Choice.CHOSEN:
                pointed[at] = store.edges.target[wish.row, rival]
            due[at] = True
        move[list(faults)], due[list(faults)] = -1, False
        move[~store.present] = REST
        ready = due & (move == state.offers.move)
        operands = torch.from_numpy(pointed)[..., None][..., : self._env.spec.arity]
        return Labels(torch.from_numpy(move), operands, torch.from_numpy(ready))

    def _fitting(self, state: ProblemState, wishes: Sequence[_Wish]) -> list[list[tuple[int, int]]]:
        """Of each wish's moves, those that make its call. One that picks the least or the greatest may pick another."""
        store, choice, ordered = state.store, self._moves.choice, (Choice.LEAST, Choice.GREATEST)
        dry_runs = self._env.dry_runs[state.split]
        fitting = [[one for one in wish.moves if choice[one[0]] not in ordered] for wish in wishes]
        doubtful = [[one for one in wish.moves if choice[one[0]] in ordered] for wish in wishes]
        for turn in range(max(map(len, doubtful), default=0)):
            asked = [index for index, moves in enumerate(doubtful) if turn < len(moves)]
            at = tuple(np.array([(wishes[index].row, wishes[index].node) for index in asked]).T)
            number, rival = np.array([doubtful[index][turn] for index in asked]).T
            move = np.zeros(store.present.shape, dtype=np.int64)
            move[at] = number
            picked = dry_runs.calls(store, move > 0, move, np.full(move.shape, -1))
            edges = np.where(self._moves.place[number] == RIVAL, rival[:, None], picked.edge)
            agrees = (edges == picked.edge).all(1)
            if not agrees.all() and not self._env.spec.arity:  # With no pointer, a tie goes as the executor has it.
                run = dry_runs.executor.dry_run
                ours, theirs = run(store, picked), run(store, replace(picked, edge=edges))
                agrees |= theirs.succeeded & np.fromiter(map(same, ours.value, theirs.value), bool)
            for index in np.array(asked)[agrees]:
                fitting[index].append(doubtful[index][turn])
        return fitting

    def _wishes(self, state: ProblemState, skipped: Any = False) -> tuple[list[_Wish], dict[int, str]]:
        """In the order of the rows and the nodes; and why the teacher gave none in a row, if it failed."""
        wishes, faults = [], {}
        for row in (~np.broadcast_to(skipped, len(state.clock))).nonzero()[0].tolist():
            ids = _ids(state, row)
            try:
                calls = self._teach(self._graph(state, row, ids))
            except Exception as error:  # A user's function may raise anything.
                faults[row] = f"{state.examples[row].origin}: the teacher failed: {explain(error)}"
                continue
            try:
                if not isinstance(calls, Mapping | None):
                    raise InputError(f"must give {{node: (operation, *operands)}}, but gave {calls!r:.60}")
                nodes = {name: node for node, name in enumerate(ids) if state.store.present[row, node]}
                own = [self._wish(state, row, nodes, name, call) for name, call in (calls or {}).items()]
                wishes += sorted(own, key=lambda wish: wish.node)
            except InputError as error:
                faults[row] = f"{state.examples[row].origin}: the teacher {error}"
        return wishes, faults

    def _graph(self, state: ProblemState, row: int, ids: Sequence[Hashable]) -> Any:
        """The example as it is now, under the keys of its file. It is a multigraph only if it has parallel edges."""
        store, example, edges = state.store, state.examples[row], state.store.edges
        live = (edges.relation[row] >= 0).nonzero()[0]
        columns = (column[row, live].tolist() for column in (edges.source, edges.target, edges.relation, edges.value))
        links = [
            (ids[source], ids[target], {"relation": self._moves.relations[relation], "value": _own(value)})
            for source, target, relation, value in zip(*columns, strict=True)
        ]
        if example.edge_features.shape[1]:
            for (*_, link), origin in zip(links, edges.origin[row, live].tolist(), strict=True):
                link["features"] = example.edge_features[origin].tolist() if origin >= 0 else None
        graph = nx.DiGraph() if len({link[:2] for link in links}) == len(links) else nx.MultiDiGraph()
        for node in store.present[row].nonzero()[0].tolist():
            shown = {"symbol": self._moves.symbols[store.symbol[row, node]], "value": _own(store.value[row, node])}
            shown |= {"features": state.features[row, node].tolist(), "computed": bool(store.computed[row, node])}
            shown |= {"answer": _own(example.answers[node])} if node in example.answers else {}
            shown |= {"parent": ids[example.parents[node]]} if node in example.parents else {}
            graph.add_node(ids[node], **shown)
        graph.add_edges_from(links)
        return graph

    def _wish(self, state: ProblemState, row: int, nodes: Mapping[Hashable, int], name: Hashable, call: Any) -> _Wish:
        if name not in nodes:
            raise InputError(f"names the node {name!r:.40}, which is not in the graph")
        operation, *operands = call if isinstance(call, tuple | list) and call else (call,)
        index, node = self._function(operation), nodes[name]
        function, edges = self._moves.functions[index], state.store.edges
        text = f"{function.name}({', '.join(f'{operand!r:.40}' for operand in operands)}) at node {name!r:.40}"
        fixed = function.arity - function.variadic
        if len(operands) < fixed or (len(operands) > fixed and not function.variadic):
            raise InputError(f"asks for {text}, but the operation is {function.signature}")
        first, count = edges.first[row, node].tolist(), edges.count[row, node].tolist()
        runs = [range(start, start + size) for start, size in zip(first, count, strict=True)]
        targets = edges.target[row]
        places = [_place(nodes, name, operand, text) for operand in operands]
        if any(on_edge + (other != node) and other not in targets[runs[-1]] for other, on_edge in places):
            raise InputError(
                f"asks for {text}, but an operand must be the node, one that it reads, or the edge to that"
            )

        def ways(other: int, on_edge: bool) -> Iterator[tuple[Operand, int]]:
            if other == node and not on_edge:
                yield Operand(), -1
            for relation, run in enumerate(runs):
                for place in (targets[run.start : run.stop] == other).nonzero()[0].tolist():
                    yield Operand(relation, place, on_edge), -1
                    yield Operand(relation, RIVAL, on_edge), run[place]

        options = [list(ways(*place)) for place in places[:fixed]]
        if function.variadic:
            spreads = product(enumerate(runs), (False, True))
            options.append(
                [
                    (Operand(relation, ALL, on_edge), -1)
                    for (relation, run), on_edge in spreads
                    if sorted(places[fixed:]) == sorted((other, on_edge) for other in targets[run].tolist())
                ]
            )
        moves, available = [], self._available[state.store.symbol[row, node]]
        for chosen in product(*options):
            if len(rivals := {rival for _, rival in chosen} - {-1}) > 1:
                continue
            for choice in (Choice.LEAST, Choice.GREATEST, Choice.CHOSEN) if rivals else (Choice.NONE,):
                number = self._numbers.get(Move(index, tuple(operand for operand, _ in chosen), choice))
                if number is not None and available[number]:
                    moves.append((number, min(rivals, default=-1)))
        return _Wish(row, node, text, moves)

    def _function(self, operation: object) -> int:
        functions = self._moves.functions
        name = operation if isinstance(operation, str) else getattr(operation, "__name__", None)
        found = [index for index, function in enumerate(functions) if function.source is operation]
        if not (found := found or [index for index, function in enumerate(functions) if function.name == name]):
            known = suggest(str(name), [function.name for function in functions])
            raise InputError(f"names {name or operation!r:.60} as an operation; {known}")
        return found[0]


def _ids(state: ProblemState, row: int) -> list[Hashable]:
    given = state.examples[row].ids
    return [*given, *(f"added {number}" for number in range(state.store.size[row] - len(given)))]


def _place(nodes: Mapping[Hashable, int], reader: Hashable, operand: Any, text: str) -> tuple[int, bool]:
    """The node that an operand names, and whether it is the edge to that node."""
    if isinstance(operand, Hashable) and operand in nodes:
        return nodes[operand], False
    if isinstance(operand, tuple) and len(operand) == 2 and operand[0] == reader and operand[1] in nodes:
        return nodes[operand[1]], True
    raise InputError(f"asks for {text}, but {operand!r:.40} is neither a node nor an edge (node, neighbour)")


def _own(value: Any) -> Any:
    return value if value is None or isinstance(value, int | float | str) else deepcopy(value)
