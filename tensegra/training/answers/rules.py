"""Tables of rules, and an environment in which a table is the oracle.

Each symbol has one rule, or a *test* and a rule for each of its outcomes. A test asks for the truth or the sort of one
neighbour's value, or of the node's own, or for one of the menu's marks.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tensegra.batches import batched
from tensegra.rollout import Action, Env, Episodes, Labels, Observation, Transition
from tensegra.rollout.rules import REST, FollowsRules, Menu, Situation
from tensegra.symbolic.graph_store import Mask, Truth
from tensegra.symbolic.store import Indices

ABSENT = len(Truth)
"""The outcome of a test of a neighbour that the node does not have. The others are a `Truth` or a `Sort`."""
OUTCOMES = ABSENT + 1


@batched
class Rules:
    """A batch of tables."""

    test: Indices
    """`[table, symbol]`. 0 is no test. Then come the truth and sort of the node and of each position, and marks."""
    move: Indices
    """`[table, symbol, outcome]`."""
    timing: Indices
    eager: Mask
    """`[table, symbol]`: such a node is always demanded. Any other is only when a demanded node reads it."""

    @classmethod
    def resting(cls, menu: Menu) -> "Rules":
        """One table, in which nothing happens."""
        move = np.full((1, len(menu.symbols), OUTCOMES), REST)
        return cls(np.zeros_like(move[..., 0]), move, np.zeros_like(move), np.ones(move.shape[:2], dtype=bool))

    def __len__(self) -> int:
        return len(self.test)

    def __getitem__(self, tables: NDArray[Any] | list[int]) -> "Rules":
        return Rules(*(column[tables] for column in vars(self).values()))

    def __add__(self, other: "Rules") -> "Rules":
        return Rules(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def differs(self, other: "Rules") -> Mask:
        """`[table, symbol]`: where the two have different rules."""
        cells = (self.move != other.move) | (self.timing != other.timing)
        return np.asarray(cells.any(2) | (self.test != other.test) | (self.eager != other.eager))

    def distinct(self) -> "Rules":
        """Each table once, in order."""
        rows = np.concatenate([column.reshape(len(self), -1).astype(np.int16) for column in vars(self).values()], 1)
        return self[np.sort(np.unique(rows.view(f"V{rows[0].nbytes}"), return_index=True)[1])]

    def branches(self) -> Indices:
        """`[table]`: how many tests it has, and how many different rules they choose among, beyond one a symbol."""
        cells = np.sort(self.move * (self.timing.max(initial=0) + 1) + self.timing, 2)
        return np.asarray((self.test > 0).sum(1) + (np.diff(cells, axis=2) > 0).sum((1, 2)))


def description_length(rules: Rules, menu: Menu) -> NDArray[np.float64]:
    """`[table]`, in nats: how unlikely its rules are under the menu's prior. Resting is free."""
    chance = (
        menu.move_prior[np.arange(len(menu.symbols))[:, None], rules.move] * menu.timing_prior[rules.move, rules.timing]
    )
    return np.asarray(-np.log(np.where(rules.move == REST, 1, chance.clip(1e-9))).mean(2).sum(1))


def possible_tests(menu: Menu, *, conditions: bool = False) -> Mask:
    """`[symbol, test]`: the tests that make sense for each symbol. `conditions` keeps those of a neighbour's truth."""
    others = np.full((len(menu.symbols), 1), not conditions)
    neighbours = np.stack([menu.has, menu.has & others], 2).reshape(len(others), -1)
    return np.concatenate([np.zeros_like(others), others, others, neighbours, others.repeat(len(menu.marks), 1)], 1)


def decide(rules: Rules, table: Indices, situation: Situation) -> tuple[Indices, Indices, Indices]:
    """Each node's move, its timing, and the position that it tests, when each episode follows its `table`.

    The move is -1 while the tested neighbour is empty, unless that one has no rule by which it could be filled.
    """
    (_, nodes, positions), rule = situation.neighbours.shape, _rule(rules, table, situation)
    cell, tested, test = rule * OUTCOMES, np.full_like(rule, -1), rules.test.take(rule)
    if len(at := np.flatnonzero(test > 0)):  # Of the nodes that have a test, in the flattened batch.
        (row, node), test = np.divmod(at, nodes), test.take(at) - 3
        position, mark = test >> 1, test - 2 * positions
        other, marked, whose = (position >= 0) & (mark < 0), mark >= 0, node.copy()
        whose[other] = situation.neighbours[row[other], node[other], position[other]]
        found = np.where(whose < 0, ABSENT, situation.kind[row, whose, 1 - test % 2])
        found[marked] = int(Truth.FALSE) + situation.marks[row[marked], node[marked], mark[marked]]
        cell.put(at, cell.take(at) + found)
        tested.put(at[other], position[other])
        empty = other & (found == int(Truth.EMPTY))
        at = at[empty][(rules.move.reshape(-1, OUTCOMES)[rule[row[empty], whose[empty]]] != REST).any(1)]
    move = rules.move.take(cell)
    move.put(at, -1)
    return np.where(situation.symbol < 0, REST, move), rules.timing.take(cell), tested


def _rule(rules: Rules, table: Indices, situation: Situation) -> Indices:
    """Each node's place in the flattened `[table, symbol]`."""
    return np.asarray(np.maximum(situation.symbol, 0) + (table * rules.test.shape[1])[:, None])


@batched
class RuledState:
    """An environment's own state, with the index of the table that each episode follows."""

    inner: Any
    table: Indices
    asked: Mask | None = None
    """The nodes that a demanded node needed at the last microstep. Demand moves an edge at a time, as in an agent."""

    @cached_property
    def decisions(self) -> dict[str, Any]:
        """Holds the labels once they are made, since both the oracle and the step need them."""
        return {}


class Ruled:
    """An environment whose `Oracle` is a table of rules. It labels any state, from what is public in it."""

    ragged = True

    def __init__(self, env: Env, rules: Rules) -> None:
        self.env, self.follower, self.rules, self.spec = env, cast(FollowsRules, env), rules, env.spec
        self.tracks_demand = self.follower.menu.lazy

    def reset(self, episodes: Episodes) -> RuledState:
        return RuledState(self.env.reset(episodes), np.zeros(len(episodes), dtype=np.int64))

    def observe(self, state: RuledState) -> Observation:
        return self.env.observe(state.inner)

    def step(self, state: RuledState, action: Action) -> Transition:
        transition = self.env.step(state.inner, action)
        after = replace(state, inner=transition.state, asked=self._decided(state)["asked"])
        return replace(transition, state=after)

    def metrics(self, state: RuledState) -> Mapping[str, Tensor]:
        return self.env.metrics(state.inner)

    def labels(self, state: RuledState) -> Labels:
        labels: Labels = self._decided(state)["labels"]
        return labels

    def _decided(self, state: RuledState) -> dict[str, Any]:
        if state.decisions:
            return state.decisions
        menu, situation = self.follower.menu, self.follower.situation(state.inner)
        move, timing, tested = decide(self.rules, state.table, situation)
        due, asked, hints = situation.symbol >= 0, None, None
        if self.tracks_demand:
            demanded = self.rules.eager.take(_rule(self.rules, state.table, situation))
            if state.asked is not None:
                demanded[:, : state.asked.shape[1]] |= state.asked
            due &= demanded
            row, node = np.divmod(at := np.flatnonzero(due), due.shape[1])
            neighbours, positions = situation.neighbours[row, node], len(menu.positions)
            reads = menu.reads.take(np.maximum(move.take(at), REST), 0) | (tested.take(at)[:, None] == range(positions))
            reader, position = np.divmod(np.flatnonzero(reads & (neighbours >= 0)), max(positions, 1))
            asked, shown = np.zeros_like(due), np.zeros((*due.shape, 1 + positions), dtype=bool)
            asked[row[reader], neighbours[reader, position]] = shown[row[reader], node[reader], 1 + position] = True
            shown[..., 0], hints = due, torch.from_numpy(shown)
        labels = self.follower.follow(state.inner, move, timing, due)
        state.decisions.update(labels=replace(labels, hints=hints), asked=asked)
        return state.decisions
