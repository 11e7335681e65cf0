"""The oracle for small workflows: exact expectimax over public beliefs, in plain Python.

Time is free and nothing changes during these episodes, so one move at a time loses nothing. What is still hidden is
independent of all that has been seen, so a belief is just the list of what has been seen.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import product
from math import prod
from typing import Any, NamedTuple

import torch

from tensegra.errors import InputError
from tensegra.rollout import Context, Contract, Decision, Env, PrivilegedAgent

from .config import WorkflowConfig
from .env import WorkflowEnv
from .public import Move, PublicState
from .scripted import action_of

MAX_SLOTS = 6


class Known(IntEnum):
    """What is known of an open step's record. A requirement is `UNKNOWN` or `COMMITTED`."""

    UNKNOWN = 0
    MISSING = 1
    JUNK = 2
    DOUBTED = 3
    SOUND = 4
    COMMITTED = 5


class Slot(NamedTuple):
    """The belief about one slot. `value` is 0 if unchanged; else 1 for a requirement, and a step's inputs."""

    status: Known
    value: Any = 0
    inputs: tuple[Any, ...] = ()
    cuts_off: bool | None = None
    sound: float = 1.0
    """The chance that no mislabelled record was ever reused here."""


Belief = tuple[Slot, ...]
Successors = list[tuple[float, Belief]]


class BeliefMdp:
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
        sound = 1 - self.risk[slot] if before.status is Known.DOUBTED else 1.0
        return Slot(Known.COMMITTED, 0, (0,) * len(self.reads[slot]), sound=sound)

    def computed(self, before: Slot, inputs: tuple[Any, ...], changed: bool) -> Slot:
        cuts_off = not changed if any(inputs) else before.cuts_off
        return Slot(Known.COMMITTED, inputs if changed else 0, inputs, cuts_off, sound=before.sound)

    def _moves(self, belief: Belief) -> Iterator[tuple[int, Move, float]]:
        """Left out: moves that change nothing, and reusing junk, which would have to be revised at the full price."""
        for slot, own in enumerate(belief):
            if slot < self.requirements:
                if own.status is Known.UNKNOWN:
                    yield slot, Move.PROBE, self.check[slot]
                continue
            unread = bool(self._unread(belief, slot))
            if own.status is Known.COMMITTED:
                if unread or own.inputs != self._inputs(belief, slot):
                    yield slot, Move.REVISE, self.cost[slot] + self.fee
                continue
            if own.status is Known.UNKNOWN:
                yield slot, Move.RETRIEVE, self.fee
            if own.status is Known.DOUBTED or (unread and own.status >= Known.JUNK):
                yield slot, Move.VALIDATE, self.check[slot]
            if all(read < self.requirements or belief[read].status is Known.COMMITTED for read in self.reads[slot]):
                if own.status >= Known.DOUBTED:
                    yield slot, Move.REUSE, self.fee
                yield slot, Move.COMPUTE, self.cost[slot]

    def _outcomes(self, belief: Belief, slot: int, move: Move) -> Successors:
        own, config, risk = belief[slot], self.config, self.risk[slot]
        if move is Move.PROBE:
            return self._reveal(belief, [slot])
        if move is Move.REUSE:
            return [(1.0, _with(belief, slot, self.reused(slot, own)))]
        if move is Move.RETRIEVE:
            found, clean = 1 - config.missing, (1 - config.foreign) * (1 - config.outdated * bool(self.reads[slot]))
            good = Known.DOUBTED if risk else Known.SOUND
            chances = {Known.MISSING: 1 - found, Known.JUNK: found * (1 - clean), good: found * clean}
            return [(p, _with(belief, slot, Slot(status))) for status, p in chances.items()]
        outcomes: Successors = []
        for chance, seen in self._reveal(belief, self._unread(belief, slot)):
            if move is Move.VALIDATE:
                doubted = own.status is Known.DOUBTED
                results = [(risk, Slot(Known.JUNK)), (1 - risk, Slot(Known.SOUND))] if doubted else [(1.0, own)]
            else:
                inputs = self._inputs(seen, slot)
                same = self._cuts_off(own) if any(inputs) else 1.0
                results = [(same, self.computed(own, inputs, False)), (1 - same, self.computed(own, inputs, True))]
            outcomes += [(chance * p, _with(seen, slot, result)) for p, result in results]
        return outcomes

    def _success(self, belief: Belief) -> float:
        steps = range(self.requirements, len(belief))
        if any(belief[slot].status is not Known.COMMITTED for slot in steps):
            return 0.0

        def right(world: Belief, slot: int) -> float:
            own = world[slot]
            return own.sound * (own.inputs == self._inputs(world, slot) or (not own.value) * self._cuts_off(own))

        unread = [slot for slot in range(self.requirements) if belief[slot].status is Known.UNKNOWN]
        return sum(p * prod(right(world, slot) for slot in steps) for p, world in self._reveal(belief, unread))

    def _reveal(self, belief: Belief, requirements: list[int]) -> Successors:
        outcomes = []
        for changes in product((0, 1), repeat=len(requirements)):
            chance, seen = 1.0, belief
            for slot, changed in zip(requirements, changes, strict=True):
                chance *= self.risk[slot] if changed else 1 - self.risk[slot]
                seen = _with(seen, slot, Slot(Known.COMMITTED, changed))
            outcomes.append((chance, seen))
        return outcomes

    def _cuts_off(self, own: Slot) -> float:
        return self.config.cutoff if own.cuts_off is None else float(own.cuts_off)

    def _inputs(self, belief: Belief, slot: int) -> tuple[Any, ...]:
        return tuple(belief[read].value for read in self.reads[slot])

    def _unread(self, belief: Belief, slot: int) -> list[int]:
        return [r for r in self.reads[slot] if r < self.requirements and belief[r].status is Known.UNKNOWN]


def _with(belief: Belief, slot: int, new: Slot) -> Belief:
    return (*belief[:slot], new, *belief[slot + 1 :])


class Expectimax(PrivilegedAgent):
    """The optimal policy on public information, for small workflows. It reads only the public part of the state.

    It is exact among policies that never reuse a record that is known to be foreign or older than the last run. It
    needs `late=0` and at most 6 steps and requirements, as with `env.steps=[2,4]`.
    """

    contract = Contract(inputs=("the public situation", "the environment's settings"))

    def __init__(self, env: Env) -> None:
        if not isinstance(env, WorkflowEnv):
            raise InputError("expectimax is the oracle of env=workflow, and plays no other environment")
        if not self.solves(env):
            raise InputError(
                f"expectimax needs env.late=0 and at most {MAX_SLOTS} steps and requirements, as in env.steps=[2,4]"
            )
        self.config = env.config

    @staticmethod
    def solves(env: WorkflowEnv) -> bool:
        """Whether the workflows are small enough, and nothing changes during an episode."""
        return env.slots <= MAX_SLOTS and not env.config.late

    def mdp(self, public: PublicState, row: int) -> BeliefMdp:
        """The belief MDP of one episode."""
        instance, graph = public.instance, public.instance.dependencies
        slots = int(instance.result[row].long().argmax())
        edges = torch.stack([graph.reader[row], graph.read[row]], 1)[graph.present[row]].tolist()
        reads = [tuple(read for reader, read in edges if reader == slot) for slot in range(slots)]
        cost, check, risk = (column[row].tolist() for column in (instance.cost, instance.check, instance.risk))
        fee = self.config.fee * float(instance.unit[row])
        return BeliefMdp(int(instance.requirement[row].sum()), reads, cost, check, risk, fee, self.config)

    def act(self, state: Any, memory: list[tuple[BeliefMdp, Belief]] | None, context: Context) -> Decision:
        public: PublicState = state.public
        move, kept = torch.zeros_like(public.instance.level), []
        for row in range(len(move)):
            mdp, last = memory[row] if memory else (self.mdp(public, row), None)
            belief = belief_of(mdp, public, row, last)
            _, slot, choice = mdp.best(belief)
            move[row, slot] = choice
            kept.append((mdp, belief))
        return Decision(action_of(move), kept)


def belief_of(mdp: BeliefMdp, public: PublicState, row: int, last: Belief | None = None) -> Belief:
    """The belief in one episode. `last` is that of one move ago, which remembers what computing has shown."""
    current, records, graph = public.validity.current, public.records, public.instance.dependencies
    stamps, checked = current.stamp[row].tolist(), public.checked[row].tolist()
    slots: list[Slot] = []
    for slot in range(len(mdp.reads)):
        if slot < mdp.requirements:
            unknown = mdp.risk[slot] and not checked[slot] and not stamps[slot]
            slots.append(Slot(Known.UNKNOWN) if unknown else Slot(Known.COMMITTED, int(stamps[slot] > 0)))
            continue
        own = graph.present[row] & (graph.reader[row] == slot)
        junk = bool(records.stamp[row, slot] or records.binding[row, slot])
        before = last[slot] if last else Slot(Known.UNKNOWN)
        if not current.held[row, slot]:
            found = Known.JUNK if junk else Known.SOUND if checked[slot] or not mdp.risk[slot] else Known.DOUBTED
            status = found if records.held[row, slot] else Known.MISSING
            slots.append(Slot(status if public.retrieved[row, slot] else Known.UNKNOWN))
        elif public.reused[row, slot]:
            slots.append(before if before.status is Known.COMMITTED else mdp.reused(slot, before))
        elif current.reads[row, own].equal(public.validity.inputs()[row, own]):
            inputs = tuple(slots[read].value for read in mdp.reads[slot])
            slots.append(mdp.computed(before, inputs, changed=stamps[slot] != 0))
        else:
            slots.append(before)
    return tuple(slots)
