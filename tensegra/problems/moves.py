"""Moves: each way in which a node can apply an operation to what lies around it, such as `add(left, right)`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import product
from math import prod
from typing import Protocol

import numpy as np

from tensegra.errors import InputError
from tensegra.rollout.rules import REST, Menu
from tensegra.symbolic.functions import Effect, Function
from tensegra.symbolic.graph_store import GraphStore, Mask
from tensegra.symbolic.rewriting import edits
from tensegra.symbolic.store import Indices

MAX_POSITIONS = 3
"""Under a relation with more edges than this, a node's neighbours are rivals only, and none is named by its place."""
MAX_MOVES = 20_000

WAIT = 1
"""Like `REST`, it does nothing. Naming it shows that the node has something in view, so that the episode goes on."""
OWN, RIVAL, ALL = -1, -2, -3
"""In `Operand.place`: the node itself, the one neighbour that the move's `Choice` picks, and every neighbour."""

# Most procedures read each of a node's neighbours once. Such a move is tried this many times as often as another.
_NATURAL = 12.0


class Choice(IntEnum):
    """How a move picks one of several neighbours. Among equal results, it is the node that was listed first."""

    NONE = 0
    LEAST = 1
    GREATEST = 2
    CHOSEN = 3
    """By the agent's operand pointer."""


class Timing(IntEnum):
    """What the dry run of a node's move shows. Each is a moment at which a rule may commit; all need a result."""

    UNWRITTEN = 0
    """The node has not committed yet."""
    EMPTY = 1
    """Its slot holds nothing."""
    SETTLED = 2
    """It has not committed, and every neighbour has, or has a value and nothing to read."""
    BETTER = 3
    """The slot is empty, or the result beats its value, in the order of the move."""
    DIFFERENT = 4
    """The slot is empty, or the result is not its value."""
    FIRST_UNWRITTEN = 5
    """Of all the nodes that are `UNWRITTEN`, this has the best result. Likewise the next two."""
    FIRST_EMPTY = 6
    FIRST_BETTER = 7


TIMINGS = (
    "once",
    "if empty",
    "once its neighbours are done",
    "if better",
    "if different",
    "once, the best node first",
    "if empty, the best node first",
    "if better, the best node first",
)
_TIMING_PRIOR = {False: (8, 1, 3, 0, 2, 0, 0, 0), True: (1, 2, 1, 3, 1, 1, 1, 1)}  # By whether the move has an order.


@dataclass(frozen=True, order=True)
class Operand:
    """Where an operand lies."""

    relation: int = 0
    """One past the last stands for any."""
    place: int = OWN
    """Among the node's edges under that relation; or `OWN`, `RIVAL` or `ALL`."""
    on_edge: bool = False


@dataclass(frozen=True, order=True)
class Move:
    """An operation, where each of its operands lies, and how it picks among rivals."""

    function: int
    operands: tuple[Operand, ...] = ()
    choice: Choice = Choice.NONE


class Syntax(Protocol):
    """What moves depend on. A problem's `Vocabulary` has these, and describes them."""

    @property
    def symbols(self) -> Sequence[str]: ...
    @property
    def relations(self) -> Sequence[str]: ...
    @property
    def neighbourhoods(self) -> Sequence[Sequence[int]]: ...
    @property
    def valued(self) -> Sequence[bool]: ...
    @property
    def edge_values(self) -> Sequence[bool]: ...
    @property
    def alternatives(self) -> Sequence[tuple[int, int]]: ...


class Moves:
    """All the moves that some symbol of a problem could make, as a tuple and as arrays `[move, ...]`.

    They follow from the operations' arities and from which edges each symbol's nodes have in training, and never from
    an answer. With `pointers`, the agent may also pick a neighbour itself.
    """

    def __init__(self, functions: Sequence[Function], vocabulary: Syntax, *, pointers: bool = False) -> None:
        self.functions, self._pointers, self._alternatives = tuple(functions), pointers, vocabulary.alternatives
        made = [function for function in functions if edits(function)]
        linked = [function for function in made if function.effect is not Effect.WRITE]
        self.symbols = (*vocabulary.symbols, *(function.name for function in made))
        self.relations = tuple(dict.fromkeys([*vocabulary.relations, *(function.relation for function in linked)]))
        if clash := set(vocabulary.symbols) & {function.name for function in made}:
            raise InputError(f"{min(clash)!r} is both a symbol and an operation that changes the graph; rename one")

        fan_out = np.zeros((len(self.symbols), len(self.relations)), dtype=np.int64)
        fan_out[: len(vocabulary.symbols), : len(vocabulary.relations)] = vocabulary.neighbourhoods
        self._made = np.arange(len(self.symbols)) >= len(vocabulary.symbols)
        fan_out[self._made] = fan_out.max(0)
        self._fans = fan_out > 1
        for function in linked:
            relation = self.relations.index(function.relation)
            fan_out[self._made, relation] = np.maximum(fan_out[self._made, relation], 1)
            self._fans[:, relation] |= function.effect is Effect.ADD
        self._places = np.where(fan_out <= MAX_POSITIONS, fan_out, 0)
        self._valued = [*vocabulary.valued, *(True for _ in made)]
        self._edge_values = [*vocabulary.edge_values, *[False] * (len(self.relations) - len(vocabulary.relations))]
        self._edge_values.append(any(self._edge_values))
        self.positions = tuple((r, place) for r, most in enumerate(self._places.max(0)) for place in range(most))
        """The relation and the place of each neighbour that can be named."""

        self._by_symbol = list(map(dict, map(self._moves_of, self._places, self._fans, self._valued)))
        self.all = (Move(-1), Move(-1), *sorted(set[Move]().union(*self._by_symbol)))
        _check_count(len(self.all))
        self.names = ("rest", "wait", *map(self._name, self.all[2:]))
        arity = max([1, *(function.arity for function in functions)])
        padded = [[*move.operands, *[Operand()] * (arity - len(move.operands))] for move in self.all]
        table = np.array([[(o.relation, o.place, o.on_edge) for o in operands] for operands in padded])
        self.relation, self.place, self.on_edge = table[..., 0], table[..., 1], table[..., 2] > 0
        self.function = np.array([move.function for move in self.all])
        self.rewires = np.isin(self.function, [at for at, one in enumerate(functions) if one.effect is Effect.REWIRE])
        self.choice = np.array([move.choice for move in self.all])
        self.ranges_over = np.where(self.place <= RIVAL, self.relation, 0).max(1)
        """The relation of its rivals, or of its variadic operand."""

    def menu(self, marks: Sequence[str] = (), *, lazy: bool = False) -> Menu:
        """The same, for a search among rules. After the symbols, each of their `alternatives` counts as one more."""
        index, by_symbol = {move: place for place, move in enumerate(self.all)}, list(self._by_symbol)
        symbols, names = [*range(len(self.symbols)), *(s for s, _ in self._alternatives)], list(self.symbols)
        places, fans = self._places[symbols], self._fans[symbols]
        for row, (symbol, relation) in enumerate(self._alternatives, len(self.symbols)):
            others = [r for s, r in self._alternatives if s == symbol and r != relation]
            places[row, others], fans[row, others] = 0, False
            by_symbol.append(dict(self._moves_of(places[row], fans[row], self._valued[symbol])))
            names.append(f"{self.symbols[symbol]} with {self.relations[relation] or 'no relation'}".lstrip())
        prior = np.zeros((len(symbols), len(self.all)))
        for row, weights in enumerate(by_symbol):
            prior[row, [index[move] for move in weights]] = list(weights.values())
        prior[:, self.choice == Choice.CHOSEN] = 0
        # A node that comes with a value often has nothing to do.
        prior[:, REST] = np.maximum(prior.sum(1), 1) * np.where(self._valued, 0.25, 0.02)[symbols]
        timings = np.array([_TIMING_PRIOR[choice != Choice.NONE] for choice in self.choice.tolist()], dtype=float)
        # Consuming a node renames the consumer, which is then unwritten again.
        timings[
            [move.function >= 0 and self.functions[move.function].consumed is not None for move in self.all], 1:
        ] /= 20
        named = [{(operand.relation, operand.place) for operand in move.operands} for move in self.all]
        # The neighbours of a new node gain its relation, and so may come to count as that alternative.
        gained = {function.relation for function in self.functions if function.effect is Effect.ADD}
        made = [*self._made, *(self.relations[relation] in gained for _, relation in self._alternatives)]
        return Menu(
            symbols=tuple(names),
            moves=self.names,
            timings=TIMINGS,
            positions=tuple(self._operand_name(Operand(*position)) for position in self.positions),
            marks=tuple(marks),
            move_prior=prior / prior.sum(1, keepdims=True),
            timing_prior=timings / timings.sum(1, keepdims=True),
            early=(self.choice != Choice.NONE)[:, None] & (np.arange(len(Timing)) != Timing.SETTLED),
            reads=np.array([[position in read for position in self.positions] for read in named], dtype=bool),
            has=np.array([[place < own[r] for r, place in self.positions] for own in places], dtype=bool),
            made=np.array(made, dtype=bool),
            priors=("a rule commits at one of a few given timings, and moves that read each neighbour are tried most",),
            lazy=lazy,
        )

    def menu_symbols(self, store: GraphStore) -> Indices:
        """`[batch, node]`: each node's place among the menu's symbols, or -1 where there is no node."""
        rows = np.where(store.present, store.symbol, -1)
        for row, (symbol, relation) in enumerate(self._alternatives, len(self.symbols)):
            rows[(rows == symbol) & (store.edges.count[..., relation] > 0)] = row
        return rows

    def available(self) -> Mask:
        """`[symbol, move]`: the moves whose operands a node with that symbol may have."""
        return np.array([[move.function < 0 or move in own for move in self.all] for own in self._by_symbol])

    def _moves_of(self, places: Indices, fanned: Mask, valued: bool) -> Iterator[tuple[Move, float]]:
        """Each move of a node, and its weight. By relation, it has so many named `places`, and rivals if `fanned`."""
        fans = fanned.nonzero()[0].tolist()
        positions = [(relation, place) for relation, count in enumerate(places) for place in range(count)]
        fixed = [Operand()] * valued + [o for position in positions for o in self._along(*position)]
        related = sorted({*fans, *places.nonzero()[0].tolist()})
        anywhere = [len(self.relations)] * (len(related) > 1 and bool(fans))
        choices = [Choice.LEAST, Choice.GREATEST, *[Choice.CHOSEN] * self._pointers]

        for index, function in enumerate(self.functions):
            shapes = [(Choice.NONE, [fixed] * function.arity)]
            if function.variadic:
                spread = [operand for relation in related + anywhere for operand in self._along(relation, ALL)]
                shapes = [(Choice.NONE, [*[fixed] * (function.arity - 1), spread])]
            for relation, choice in () if function.variadic else product(fans + anywhere, choices):
                beside = [o for o in fixed if o.place == OWN or relation not in (o.relation, len(self.relations))]
                shapes.append((choice, [beside + self._along(relation, RIVAL)] * function.arity))
            for choice, options in shapes:
                _check_count(prod(map(len, options)) // 10)
                for operands in product(*options):
                    if _sensible(function, operands, choice):
                        read = [(o.relation, o.place) for o in operands if o.place >= 0 and not o.on_edge]
                        natural = sorted(read) == positions or any(o.place <= RIVAL for o in operands)
                        yield Move(index, operands, choice), _NATURAL if natural else 1.0

    def _along(self, relation: int, place: int) -> list[Operand]:
        return [Operand(relation, place, on_edge) for on_edge in (False, True)[: 1 + self._edge_values[relation]]]

    def _name(self, move: Move) -> str:
        call = f"{self.functions[move.function].name}({', '.join(map(self._operand_name, move.operands))})"
        return f"{move.choice.name.lower()} {call}" if move.choice else call

    def _operand_name(self, operand: Operand) -> str:
        if operand.place == OWN:
            return "self"
        name = self.relations[operand.relation] if operand.relation < len(self.relations) else "any"
        if operand.place >= 0 and self._fans[:, operand.relation].any():
            name = f"{name or 'neighbour'}#{operand.place + 1}"
        name = (f"{name}.edge" if name else "edge") if operand.on_edge else name or "neighbour"
        return f"*{name}" if operand.place == ALL else name


def _sensible(function: Function, operands: tuple[Operand, ...], choice: Choice) -> bool:
    if choice and all(operand.place != RIVAL for operand in operands):
        return False
    if function.consumed is not None:
        victim = operands[function.consumed]
        if victim.on_edge or victim.place in (OWN, ALL):
            return False
    return len(operands) <= 2 or len(set(operands)) == len(operands)


def _check_count(moves: int) -> None:
    if moves > MAX_MOVES:
        raise InputError(
            f"these operations and relations make more than {MAX_MOVES:,} moves; give fewer operations, or ones with "
            "fewer operands, or fewer relations on one symbol"
        )
