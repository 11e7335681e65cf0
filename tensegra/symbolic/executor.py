"""The executor, the only writer of a store, and its event log. It admits or refuses proposals, and repairs none."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Int64
from torch import Tensor

from tensegra.errors import InputError
from tensegra.symbolic.admissibility import Check, Proposals, Signatures, Verdict
from tensegra.symbolic.operations import FAILURE, GENERIC, Failure, Operation, Type
from tensegra.symbolic.store import Indices, Store, append, empty_store


@dataclass(frozen=True)
class Event:
    """One record of a store. While it is pending, its type and value are None."""

    record: int
    slot: int
    version: int
    operation: str | None
    """None for a value that was defined rather than computed."""
    reads: tuple[int, ...]
    """The identities of the records that it read, in order."""
    checks: Check
    committed_at: int
    returns_at: int
    type: Type | None
    value: Any


@dataclass(frozen=True)
class Preview:
    """What a commit would do. `value` is None when the proposal would be refused."""

    verdict: Verdict
    value: Any = None


class Executor:
    """The batched symbolic executor, which alone writes a `Store`.

    Pure functions from store to store, over a fixed tuple of operations.

    A store is never changed in place, so a commit happens whole or not at all, and an old snapshot is a branch point.
    Stores live on the CPU, beside their Python values.
    """

    def __init__(self, operations: Sequence[Operation]) -> None:
        if not operations:
            raise InputError("an executor needs at least one operation")
        self.operations = tuple(operations)
        mentioned = [kind for operation in operations for kind in (*operation.inputs, operation.output)]
        self.types = tuple(dict.fromkeys(kind for kind in [FAILURE, *mentioned] if kind != GENERIC))
        for what, names in (("operations", [o.name for o in operations]), ("types", [t.name for t in self.types])):
            name, count = Counter(names).most_common(1)[0]
            if count > 1:
                raise InputError(f"{count} {what} are named {name!r}")
        self._signatures = Signatures(self.operations, self.types)
        self._latency = np.array([operation.latency for operation in operations])
        self._outputs = np.array([-1 if o.output == GENERIC else self.types.index(o.output) for o in operations])
        self.arity = self._signatures.arity

    def new_store(self, batch: int, slots: int) -> Store:
        """An empty store for `batch` independent episodes."""
        return empty_store(batch, slots)

    def define(self, store: Store, values: Mapping[tuple[int, int], Any], kind: Type | None = None) -> Store:
        """A store in which each `(episode, slot)` of `values` holds its value, available at once.

        The type of a value is inferred from its class, unless `kind` is given.
        """
        places = sorted(values)
        episode, slot = np.array(places, dtype=np.int64).reshape(-1, 2).T
        slot = np.arange(store.latest.shape[1])[slot]  # Indexing refuses a slot that is not there.
        return self.define_at(store, episode, slot, [values[place] for place in places], kind)

    def define_at(
        self, store: Store, episode: Indices, slot: Indices, values: Sequence[Any], kind: Type | None = None
    ) -> Store:
        """As `define`, with the places as arrays. `episode` is sorted, and names no slot twice."""
        if not values:
            return store
        classes = list(map(type, values))
        kinds = {python: self._infer(value, kind) for python, value in dict(zip(classes, values, strict=True)).items()}
        types, none = np.array([kinds[python] for python in classes]), np.full((len(values), self.arity), -1)
        checks = np.full_like(types, Check.TYPES)
        return append(store, episode, slot, values, kind=types, operation=none[:, 0], reads=none, checks=checks)

    def check(self, store: Store, proposals: Proposals) -> Int64[Tensor, "batch candidate"]:
        """The `Verdict` on each proposal under the commit mask. Nothing is executed."""
        episode, slot = self._chosen(store, proposals)
        verdicts = np.zeros(store.latest.shape, dtype=np.int64)
        verdicts[episode, slot], *_ = self._signatures.judge(store, proposals, episode, slot)
        return torch.from_numpy(verdicts)

    def dry_run(self, store: Store, proposals: Proposals) -> dict[tuple[int, int], Preview]:
        """The verdict and value of each proposal under the commit mask, by `(episode, slot)`. Nothing is stored."""
        after, verdicts = self.commit(store, proposals)
        previews = {}
        for episode, slot in proposals.commit.nonzero().tolist():
            verdict = Verdict(int(verdicts[episode, slot]))
            value = after.values[episode][after.latest[episode, slot]] if verdict is Verdict.ADMITTED else None
            previews[episode, slot] = Preview(verdict, value)
        return previews

    def commit(
        self, store: Store, proposals: Proposals, latency: Int64[Tensor, "batch candidate"] | None = None
    ) -> tuple[Store, Int64[Tensor, "batch candidate"]]:
        """One microstep: execute the admissible proposals and advance the clock.

        Every proposal reads the store as it was before the microstep, so their order does not matter. `latency`
        overrides the operations' own. Returns the new store, and a `Verdict` for each candidate.
        """
        episode, slot = self._chosen(store, proposals)
        verdicts = np.zeros(store.latest.shape, dtype=np.int64)
        if len(episode):
            verdict, reads, checks, generic = self._signatures.judge(store, proposals, episode, slot)
            verdicts[episode, slot] = verdict
            admitted = verdict == int(Verdict.ADMITTED)
            episode, slot, reads, checks, generic = (x[admitted] for x in (episode, slot, reads, checks, generic))
        if len(episode):
            operation = proposals.operation.numpy()[episode, slot]
            values, kind = self._execute(store, episode, slot, operation, reads), self._outputs[operation]
            kind = np.where(kind < 0, generic, kind)
            kind[[at for at, value in enumerate(values) if isinstance(value, Failure)]] = self._signatures.failure
            wait = self._latency[operation] if latency is None else np.maximum(latency.numpy()[episode, slot], 1)
            new = {"kind": kind, "operation": operation, "reads": reads, "checks": checks, "latency": wait}
            store = append(store, episode, slot, values, **new)
        return replace(store, clock=store.clock + 1), torch.from_numpy(verdicts)

    def log(self, store: Store, episode: int = 0) -> list[Event]:
        """The event log of one episode, oldest first."""
        clock = int(store.clock[episode])
        return [
            Event(
                record=record,
                slot=entry.slot,
                version=entry.version,
                operation=self.operations[entry.operation].name if entry.operation >= 0 else None,
                reads=tuple(read for read in entry.reads if read >= 0),
                checks=Check(entry.checks),
                committed_at=entry.committed_at,
                returns_at=entry.returns_at,
                type=self.types[entry.type] if entry.returns_at <= clock else None,
                value=entry.value if entry.returns_at <= clock else None,
            )
            for record, entry in enumerate(store.records(episode))
        ]

    def _chosen(self, store: Store, proposals: Proposals) -> tuple[Indices, Indices]:
        expected = (*store.latest.shape, self.arity)
        if proposals.operands.shape != expected:
            raise InputError(f"operands: expected shape {expected}, got {tuple(proposals.operands.shape)}")
        return np.divmod(np.flatnonzero(proposals.commit.numpy()), expected[1])

    def _execute(self, store: Store, episode: Indices, slot: Indices, operation: Indices, reads: Indices) -> list[Any]:
        results, columns = [], (store.values[episode], slot, operation, reads)
        for values, target, index, records in zip(*(column.tolist() for column in columns), strict=True):
            operands = [values[record] for record in records if record >= 0]
            results.append(self.operations[index].apply(operands, target))
        return results

    def _infer(self, value: Any, kind: Type | None) -> int:
        fits = [i for i, known in enumerate(self.types) if isinstance(value, known.python) and kind in (None, known)]
        if len(fits) != 1:
            names = ", ".join(f"{known.name} ({known.python.__name__})" for known in self.types)
            problem = "fits several types, so give `kind`" if fits else "does not fit the type"
            raise InputError(f"a {type(value).__name__} {problem}; the types are {names}")
        return fits[0]
