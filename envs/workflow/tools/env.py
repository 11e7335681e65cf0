"""One run as an environment of one episode, and the guard that stands between the policy and the workbench."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from tensegra.rollout import Action, Episodes, Observation, Transition
from tensegra.symbolic import Provenance, Validity

from ..features import SPEC, observe
from ..graphs import Workflow
from ..local import LOCAL_SPEC, observe_locally
from ..public import TOTAL_COST, Instance, Move, PublicState
from .trace import Event, Outcome
from .workbench import Workbench

PATIENCE = 32
"""Microsteps in a row with no effect. Under the no-progress rule, a policy runs out of idle moves well before."""
_INSTANT = 1e-6


class ToolEnv:
    """Its moves have real effects, so unlike a simulated state, one of its states cannot be stepped twice.

    `local` says which observation the policy is shown.
    """

    def __init__(self, workflow: Workflow, bench: Workbench, trust: Collection[str], risk: float, local: bool) -> None:
        self.spec, self._observe = (LOCAL_SPEC, observe_locally) if local else (SPEC, observe)
        self._bench, self._names = bench, workflow.names
        self._numbers: dict[str | None, int] = {}
        self.delivered = False
        self._instance, self._price = self._priced(workflow, risk)
        self._trusted = self._row(name in trust for name in self._names)
        self._stamps = self._row(self._number(bench.digest(name)) for name in self._names)
        records = [bench.records.get(name) for name in self._names]
        reads = torch.zeros_like(self._instance.dependencies.read)
        for edge, (reader, read) in enumerate(workflow.edges.tolist()):
            if record := records[reader]:
                reads[0, edge] = self._number(record.reads.get(self._names[read], "nothing"))
        self._cached = Provenance(
            held=self._row(record is not None for record in records),
            stamp=self._row(self._number(record.identity.digest if record else None) for record in records),
            binding=self._row(name in bench.records and bool(bench.foreign(name)) for name in self._names).long(),
            reads=reads,
        )

    def reset(self, episodes: Episodes) -> PublicState:
        return PublicState.start(self._instance, self._stamps)

    def observe(self, state: PublicState) -> Observation:
        return self._observe(state)

    def metrics(self, state: PublicState) -> dict[str, Tensor]:
        return {"success": torch.tensor([self.delivered])}

    def step(self, state: PublicState, action: Action) -> Transition:
        bench, instance, logged = self._bench, state.instance, len(self._bench.trace)
        move = action.operation * action.commit
        move = move * state.available.gather(2, move[..., None])[..., 0]
        _, compute, retrieve, validate, reuse, probe, revise, stop = move == torch.arange(len(Move))[:, None, None]

        # No function is run again to no purpose, and none runs beside the revision of a step that it reads.
        overdue = state.stale & ~state.behind & ~revise & (stop.any() & ~state.open.any())
        revise = (revise & (state.stale | state.reused)) | overdue
        free = ~self._reading(revise)
        runs, reuse = (compute | revise) & free, reuse & free

        doubt = (instance.risk > 0) & ~state.checked & ~self._trusted
        forced = (
            reuse
            & (doubt | self._reading(doubt & instance.requirement))
            & ~state.validity.relations(state.records).any()
        )
        for _, name in self._each(probe):
            bench.read(name)
        for slot, name in self._each(validate | forced):
            bench.validate(name, guard=bool(forced[0, slot]))
            self._cached.binding[0, slot] = bool(bench.foreign(name))
        for slot, name in self._each(runs):
            bench.compute(name, "stop overruled" if overdue[0, slot] else "")

        refused = reuse & self._seen(state, probe, validate | forced | runs).relations(self._cached).any()
        for slot, name in self._each(reuse):
            # A step that has just run may have changed a file or a variable that this one uses.
            if refused[0, slot] or bench.foreign(name) or not bench.reuse(name):
                self._cached.binding[0, slot] = refused[0, slot] = True
                bench.compute(name, "reuse overruled")
        runs, reuse = runs | refused, reuse & ~refused

        opening = validate | forced | runs
        validity = self._seen(state, probe, opening)
        for slot, name in self._each(runs):
            self._stamps[0, slot] = self._number(bench.digest(name))
        fresh = Provenance(runs, self._stamps, validity.binding, validity.inputs())
        progressed = (runs | reuse | retrieve | validate | probe).any(1)
        retrieved = state.retrieved | retrieve
        after = PublicState(
            instance,
            validity.commit(runs, fresh).commit(reuse, self._cached),
            self._found(retrieved),
            retrieved,
            checked=state.checked | validate | forced | self._opened(probe, opening),
            reused=(state.reused & ~runs) | reuse,
            stalls=state.stalled(move, progressed),
        )
        left = int((after.open | after.stale).sum())
        self.delivered = bool(stop.any()) and not left
        if stop.any() and left:
            bench.trace.append(Event("(stop)", Outcome.REFUSED, 0.0, f"steps open or stale: {left}", guard=True))
        reward = self.delivered - self._price * sum(event.seconds for event in bench.trace[logged:])
        return Transition(after, torch.tensor([reward]), torch.tensor([self.delivered]), after.stalls.idle >= PATIENCE)

    def _priced(self, workflow: Workflow, risk: float) -> tuple[Instance, float]:
        """Prices from the times that were last measured, and the price of a second. A new step counts as average."""
        bench, names = self._bench, self._names
        known = {name: max(record.seconds, _INSTANT) for name, record in bench.records.items()}
        average = fmean(known.values() or [1.0])
        seconds = np.array([known.get(name, average) if name in bench.tools else 0.0 for name in names])
        doubted = {name: bench.values[name].identity for name in bench.unread}
        doubted |= {name: record.identity for name, record in bench.records.items() if record.identity.signs}
        instance, price = Instance.of([replace(workflow, seconds=seconds)]), TOTAL_COST / float(seconds.sum())
        own = self._row(doubted[name].seconds if name in doubted else 0.0 for name in names)
        graph = instance.dependencies
        check = own + graph.to_readers(own.gather(1, graph.read) * graph.versioned, own.shape[1]) + _INSTANT
        return replace(instance, check=check * price, risk=risk * self._row(name in doubted for name in names)), price

    def _seen(self, state: PublicState, probe: Tensor, opening: Tensor) -> Validity:
        """The commitments, against the inputs as they are now known to be."""
        for slot, name in self._each(opened := self._opened(probe, opening)):
            self._stamps[0, slot] = self._number(self._bench.digest(name))
        return state.validity.revise(opened, self._stamps)

    def _opened(self, probe: Tensor, opening: Tensor) -> Tensor:
        graph = self._instance.dependencies
        return self._instance.requirement & (probe | graph.to_read(opening.gather(1, graph.reader), probe.shape[1]))

    def _reading(self, slots: Tensor) -> Tensor:
        graph = self._instance.dependencies
        return graph.to_readers(slots.gather(1, graph.read), slots.shape[1])

    def _found(self, retrieved: Tensor) -> Provenance:
        cached, held = self._cached, self._cached.held & retrieved
        reads = cached.reads * held.gather(1, self._instance.dependencies.reader)
        return Provenance(held, cached.stamp * held, cached.binding * held, reads)

    def _number(self, digest: str | None) -> int:
        """A stamp that is equal exactly when the digest is."""
        return self._numbers.setdefault(digest, len(self._numbers))

    def _each(self, slots: Tensor) -> list[tuple[int, str]]:
        return [(slot, self._names[slot]) for slot in slots[0].nonzero()[:, 0].tolist()]

    @staticmethod
    def _row(slots: Iterable[float]) -> Tensor:
        """With a zero for the result's token."""
        return torch.nn.functional.pad(torch.tensor([list(slots)]), (0, 1))
