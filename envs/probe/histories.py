"""Every public history that a query can have, numbered. All episodes share this graph; only their numbers differ."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from jaxtyping import Bool, Int64
from torch import Tensor

from . import rules
from .rules import COMPUTATIONS, EVIDENCE, Fact, Move

IMPOSSIBLE = 0
"""The node of an answer that cannot come, or of a computation that cannot run."""


@dataclass(frozen=True, eq=False)
class Histories:
    """The rules as tables. Nodes before the event come first, so an episode without events needs only a prefix."""

    facts: Bool[Tensor, "node fact"]
    available: Bool[Tensor, "node move"]
    right: Bool[Tensor, "node move type"]
    question: Int64[Tensor, "node computation"]
    successor: Int64[Tensor, "node computation 2"]
    """After a yes, and after a no. A computation that asks nothing has the first only."""
    expired: Int64[Tensor, " node"]
    built: Int64[Tensor, " node"]
    start: Int64[Tensor, " 2"]
    """A new query, without the index and with it."""
    calm: int
    """The length of that prefix."""
    layers: tuple[slice, ...]
    """Runs of nodes with equally many computations left. Each leads only to the runs listed before it."""


@cache
def histories() -> Histories:
    """Enumerate the graph, breadth first."""
    found = frontier = np.array([0, Fact.BUILT])
    while len(frontier):
        reached = np.unique(_successors(frontier))[1:]
        frontier = np.setdiff1d(np.union1d(reached, rules.expire(reached)), found)
        found = np.union1d(found, frontier)

    left = rules.available(found)[:, :COMPUTATIONS].sum(1)
    layer = (2 * rules.has(found, Fact.CHANGED) + ~rules.has(found, Fact.BUILT)) * (COMPUTATIONS + 1) + left
    order = np.argsort(layer, kind="stable")
    history = np.concatenate([[0], found[order]])
    numbers = np.argsort(order) + 1

    def number(sought: Int64[np.ndarray, "*shape"]) -> Int64[Tensor, "*shape"]:
        place = np.searchsorted(found, sought).clip(max=len(found) - 1)
        return torch.from_numpy(np.where(found[place] == sought, numbers[place], IMPOSSIBLE))

    bounds = [*(np.unique(layer[order], return_index=True)[1] + 1).tolist(), len(history)]
    calm = int((~rules.has(history, Fact.CHANGED)).sum())
    return Histories(
        facts=torch.from_numpy((history[:, None] >> np.arange(len(Fact))) & 1 == 1),
        available=torch.from_numpy(rules.available(history)),
        right=torch.from_numpy(rules.is_right(history)),
        question=torch.from_numpy(np.stack([rules.question(history, Move(m)) for m in range(COMPUTATIONS)], 1)),
        successor=number(_successors(history)),
        expired=number(rules.expire(history)),
        built=torch.from_numpy(rules.has(history, Fact.BUILT)).long(),
        start=number(np.array([0, Fact.BUILT])),
        calm=calm,
        layers=tuple(sorted(map(slice, bounds, bounds[1:]), key=lambda nodes: nodes.start < calm)),
    )


def _successors(history: Int64[np.ndarray, " history"]) -> Int64[np.ndarray, "history computation 2"]:
    """The history after each computation and answer; -1 where there is none."""
    moves = map(Move, range(COMPUTATIONS))
    after = np.stack([np.stack([rules.advance(history, m, yes) for yes in (True, False)], -1) for m in moves], 1)
    occurs = _consistent()[after % 2**EVIDENCE] & rules.available(history)[:, :COMPUTATIONS, None]
    occurs[:, Move.BUILD, 1] = False
    return np.where(occurs, after, -1)


@cache
def _consistent() -> Bool[np.ndarray, " evidence"]:
    """For each set of evidence bits, whether some query could give those answers."""
    yes = rules.chance_of_yes(*torch.full((3, 1), 0.5))[0].numpy()
    ruled_out = np.stack([yes == 0, yes == 1], 1).reshape(EVIDENCE, -1)
    bits = (np.arange(2**EVIDENCE)[:, None] >> np.arange(EVIDENCE)) & 1 == 1
    contradictory = (bits[:, 0::2] & bits[:, 1::2]).any(1)
    return np.where(contradictory, False, (~(bits @ ruled_out)).any(1))
