"""Exact expectimax over public beliefs, in plain Python.

Time is free and nothing changes during these episodes, so one move at a time loses nothing. What is still hidden is
independent of all that has been seen, so a belief is just the list of what has been seen.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import product
from math import prod
from typing import Any, NamedTuple

from .config import WorkflowConfig
from .situation import Move

MAX_SLOTS = 6


class Status(IntEnum):
    """Of an open step's record; `UNKNOWN` and `COMMITTED` are also those of a requirement."""

    UNKNOWN = 0
    MISSING = 1
    JUNK = 2
    DOUBTED = 3
    SOUND = 4
    COMMITTED = 5


class Slot(NamedTuple):
    """A value is 0 if it is that of the last run. Otherwise it is 1 for a requirement, and a step's inputs."""

    status: Status
    value: Any = 0
    inputs: tuple[Any, ...] = ()
    cuts_off: bool | None = None
    sound: float = 1.0
    """The chance that no mislabelled record was ever reused here."""


Belief = tuple[Slot, ...]
Outcomes = list[tuple[float, Belief]]


class Problem:
    """One episode's graph, prices and risks, with the beliefs that have been solved so far."""

    def __init__(
        self,
        requirements: int,
        reads: Sequence[tuple[int, ...]],
        cost: Sequence[float],
        check: Sequence[float],
        risk: Sequence[float],
        fee: float,
        config: WorkflowConfig,
    ) -> None:
        self.requirements, self.reads, self.cost, self.check, self.risk = requirements, reads, cost, check, risk
        self.fee, self.config = fee, config
        self._solved: dict[Belief, tuple[float, int, Move]] = {}

    def best(self, belief: Belief) -> tuple[float, int, Move]:
        """The expected utility from here on, and the token and move that earn it."""
        if (best := self._solved.get(belief)) is None:
            best = (self._success(belief), len(belief), Move.STOP)
            bound = prod(slot.sound for slot in belief)
            for slot, move, price in self._moves(belief):
                if bound - price > best[0]:
                    value = sum(p * self.best(after)[0] for p, after in self._outcomes(belief, slot, move) if p) - price
                    best = (value, slot, move) if value > best[0] + 1e-12 else best
            self._solved[belief] = best
        return best

    def reused(self, slot: int, before: Slot) -> Slot:
        sound = 1 - self.risk[slot] if before.status is Status.DOUBTED else 1.0
        return Slot(Status.COMMITTED, 0, (0,) * len(self.reads[slot]), sound=sound)

    def computed(self, before: Slot, inputs: tuple[Any, ...], changed: bool) -> Slot:
        cuts_off = not changed if any(inputs) else before.cuts_off
        return Slot(Status.COMMITTED, inputs if changed else 0, inputs, cuts_off, sound=before.sound)

    def _moves(self, belief: Belief) -> Iterator[tuple[int, Move, float]]:
        """Left out: moves that change nothing, and reusing junk, which would have to be revised at the full price."""
        for slot, own in enumerate(belief):
            if slot < self.requirements:
                if own.status is Status.UNKNOWN:
                    yield slot, Move.PROBE, self.check[slot]
                continue
            unread = bool(self._unread(belief, slot))
            if own.status is Status.COMMITTED:
                if unread or own.inputs != self._inputs(belief, slot):
                    yield slot, Move.REVISE, self.cost[slot] + self.fee
                continue
            if own.status is Status.UNKNOWN:
                yield slot, Move.RETRIEVE, self.fee
            if own.status is Status.DOUBTED or (unread and own.status >= Status.JUNK):
                yield slot, Move.VALIDATE, self.check[slot]
            if all(read < self.requirements or belief[read].status is Status.COMMITTED for read in self.reads[slot]):
                if own.status >= Status.DOUBTED:
                    yield slot, Move.REUSE, self.fee
                yield slot, Move.COMPUTE, self.cost[slot]

    def _outcomes(self, belief: Belief, slot: int, move: Move) -> Outcomes:
        own, config, risk = belief[slot], self.config, self.risk[slot]
        if move is Move.PROBE:
            return self._reveal(belief, [slot])
        if move is Move.REUSE:
            return [(1.0, _with(belief, slot, self.reused(slot, own)))]
        if move is Move.RETRIEVE:
            found, clean = 1 - config.missing, (1 - config.foreign) * (1 - config.outdated * bool(self.reads[slot]))
            good = Status.DOUBTED if risk else Status.SOUND
            chances = {Status.MISSING: 1 - found, Status.JUNK: found * (1 - clean), good: found * clean}
            return [(p, _with(belief, slot, Slot(status))) for status, p in chances.items()]
        outcomes: Outcomes = []
        for chance, seen in self._reveal(belief, self._unread(belief, slot)):
            if move is Move.VALIDATE:
                doubted = own.status is Status.DOUBTED
                results = [(risk, Slot(Status.JUNK)), (1 - risk, Slot(Status.SOUND))] if doubted else [(1.0, own)]
            else:
                inputs = self._inputs(seen, slot)
                same = self._cuts_off(own) if any(inputs) else 1.0
                results = [(same, self.computed(own, inputs, False)), (1 - same, self.computed(own, inputs, True))]
            outcomes += [(chance * p, _with(seen, slot, result)) for p, result in results]
        return outcomes

    def _success(self, belief: Belief) -> float:
        steps = range(self.requirements, len(belief))
        if any(belief[slot].status is not Status.COMMITTED for slot in steps):
            return 0.0

        def right(world: Belief, slot: int) -> float:
            own = world[slot]
            return own.sound * (own.inputs == self._inputs(world, slot) or (not own.value) * self._cuts_off(own))

        unread = [slot for slot in range(self.requirements) if belief[slot].status is Status.UNKNOWN]
        return sum(p * prod(right(world, slot) for slot in steps) for p, world in self._reveal(belief, unread))

    def _reveal(self, belief: Belief, requirements: list[int]) -> Outcomes:
        outcomes = []
        for changes in product((0, 1), repeat=len(requirements)):
            chance, seen = 1.0, belief
            for slot, changed in zip(requirements, changes, strict=True):
                chance *= self.risk[slot] if changed else 1 - self.risk[slot]
                seen = _with(seen, slot, Slot(Status.COMMITTED, changed))
            outcomes.append((chance, seen))
        return outcomes

    def _cuts_off(self, own: Slot) -> float:
        return self.config.cutoff if own.cuts_off is None else float(own.cuts_off)

    def _inputs(self, belief: Belief, slot: int) -> tuple[Any, ...]:
        return tuple(belief[read].value for read in self.reads[slot])

    def _unread(self, belief: Belief, slot: int) -> list[int]:
        return [r for r in self.reads[slot] if r < self.requirements and belief[r].status is Status.UNKNOWN]


def _with(belief: Belief, slot: int, new: Slot) -> Belief:
    return (*belief[:slot], new, *belief[slot + 1 :])
