"""The public rules of one query. Its history is a set of `Fact` bits, and each rule maps an array of histories."""

from enum import IntEnum, IntFlag, auto

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

REWARD = 100.0
MAX_QUERIES = 8


class QueryType(IntEnum):
    """A query's hidden difficulty, which decides what each computation finds."""

    HEURISTIC = 0
    EASY = auto()
    HARD = auto()
    INFEASIBLE = auto()


class Move(IntEnum):
    """The operations. Those before `COMMIT` are computations, which have a price; the others end the query."""

    PROBE = 0
    SMALL = auto()
    LARGE = auto()
    INSPECT = auto()
    PROPAGATE = auto()
    BUILD = auto()
    USE = auto()
    COMMIT = auto()
    COMMIT_INFEASIBLE = auto()
    ABSTAIN = auto()


COMPUTATIONS = int(Move.COMMIT)


class Question(IntEnum):
    """What a computation finds out. A query answers yes or no, and gives the same answer if asked again."""

    PROBE = 0
    SMALL = auto()
    REDUCED_SMALL = auto()
    FEASIBLE = auto()
    INSPECT = auto()
    PROPAGATE = auto()


class Fact(IntFlag):
    """One bit of a query's public history: something that a computation has shown, or has left behind."""

    # Evidence, which never goes stale: yes and no for each `Question`, in order.
    PROBE_SOLVED = auto()
    PROBE_FAILED = auto()
    SMALL_SOLVED = auto()
    SMALL_TIMED_OUT = auto()
    REDUCED_SOLVED = auto()
    REDUCED_TIMED_OUT = auto()
    PROVED_FEASIBLE = auto()
    PROVED_INFEASIBLE = auto()
    LOOKS_EASY = auto()
    LOOKS_HARD = auto()
    NOT_EXPOSED = auto()
    EXPOSED = auto()
    # The computations that cannot run again, in the order of `Move`. `BUILT` alone outlasts the query.
    RAN_PROBE = auto()
    RAN_SMALL = auto()
    RAN_LARGE = auto()
    RAN_INSPECT = auto()
    RAN_PROPAGATE = auto()
    BUILT = auto()
    RAN_USE = auto()
    # Fresh results: a probe's candidate, a solver's candidate, and a reduction.
    GUESS = auto()
    SOLUTION = auto()
    REDUCTION = auto()
    # This query's one event has happened.
    CHANGED = auto()


EVIDENCE = 2 * len(Question)
SOLVED = Fact.PROBE_SOLVED | Fact.SMALL_SOLVED | Fact.REDUCED_SOLVED | Fact.PROVED_FEASIBLE

# For each computation that asks a question: the question, and the result that a yes leaves in hand.
_ASKS = {
    Move.PROBE: (Question.PROBE, Fact.GUESS),
    Move.SMALL: (Question.SMALL, Fact.SOLUTION),
    Move.LARGE: (Question.FEASIBLE, Fact.SOLUTION),
    Move.INSPECT: (Question.INSPECT, Fact(0)),
    Move.PROPAGATE: (Question.PROPAGATE, Fact.REDUCTION),
    Move.USE: (Question.FEASIBLE, Fact.SOLUTION),
}
# The evidence that a computation produced a result, and the bits that an event then clears.
_EXPIRES = {
    Fact.PROBE_SOLVED: Fact.RAN_PROBE | Fact.GUESS,
    Fact.SMALL_SOLVED | Fact.REDUCED_SOLVED: Fact.RAN_SMALL | Fact.SOLUTION,
    Fact.PROVED_FEASIBLE: Fact.RAN_LARGE | Fact.RAN_USE | Fact.SOLUTION,
    Fact.NOT_EXPOSED: Fact.RAN_PROPAGATE | Fact.REDUCTION,
}


def chance_of_yes(
    miss: Float[Tensor, " batch"], noise: Float[Tensor, " batch"], exposure: Float[Tensor, " batch"]
) -> Float[Tensor, "batch question type"]:
    """How each type of query answers each `Question`."""
    one, zero = torch.ones_like(miss), torch.zeros_like(miss)
    rows = (
        (one, miss, miss, miss),
        (one, one, zero, zero),
        (one, one, one, zero),
        (one, one, one, zero),
        (1 - noise, 1 - noise, noise, noise),
        (one, one, one, 1 - exposure),
    )
    return torch.stack([torch.stack(row, -1) for row in rows], -2)


def has(history: Int64[np.ndarray, " history"], facts: Fact) -> Bool[np.ndarray, " history"]:
    """Whether any of the facts holds."""
    return np.asarray(history & int(facts), dtype=bool)


def available(history: Int64[np.ndarray, " history"]) -> Bool[np.ndarray, "history move"]:
    """A computation runs once. A commit needs a candidate, but a stale or false one will do."""
    allowed = np.ones((len(history), len(Move)), dtype=bool)
    allowed[:, :COMPUTATIONS] = (history[:, None] >> (EVIDENCE + np.arange(COMPUTATIONS))) & 1 == 0
    allowed[:, Move.USE] &= has(history, Fact.BUILT)
    allowed[:, Move.COMMIT] = has(history, SOLVED)
    return allowed


def question(history: Int64[np.ndarray, " history"], move: Move) -> Int64[np.ndarray, " history"]:
    """What a computation would ask now; -1 if nothing."""
    asked = np.full_like(history, _ASKS[move][0] if move in _ASKS else -1)
    return np.where(has(history, Fact.REDUCTION) & (move is Move.SMALL), int(Question.REDUCED_SMALL), asked)


def advance(history: Int64[np.ndarray, " history"], move: Move, yes: bool) -> Int64[np.ndarray, " history"]:
    """The history after a computation and its answer."""
    after: np.ndarray = history | 1 << (EVIDENCE + move)
    if move in _ASKS:
        after |= 1 << (2 * question(history, move) + (not yes))
        after |= int(_ASKS[move][1]) * yes
    return after


def expire(history: Int64[np.ndarray, " history"]) -> Int64[np.ndarray, " history"]:
    """The event: results go stale, and the computations that made them may run again. A second one does nothing."""
    stale = history | int(Fact.CHANGED)
    for evidence, cleared in _EXPIRES.items():
        stale = np.where(has(history, evidence), stale & ~int(cleared), stale)
    return np.where(has(history, Fact.CHANGED), history, stale)


def is_right(history: Int64[np.ndarray, " history"]) -> Bool[np.ndarray, "history move type"]:
    """Whether a move would end the query with the right answer. A commit takes the best candidate in hand."""
    right = np.zeros((len(history), len(Move), len(QueryType)), dtype=bool)
    right[:, Move.COMMIT] = has(history, Fact.SOLUTION)[:, None]
    right[:, Move.COMMIT, QueryType.HEURISTIC] |= has(history, Fact.GUESS)
    right[:, Move.COMMIT_INFEASIBLE, QueryType.INFEASIBLE] = True
    return right
