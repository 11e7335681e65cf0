"""The rule of `Validity` for one computation, by name and over real values, with the reasons why a record is stale."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tensegra.batches import pytree
from tensegra.errors import InputError
from tensegra.symbolic.operations import Failure, Operation
from tensegra.symbolic.validity import Dependencies, Provenance, Validity


@dataclass(frozen=True, eq=False)
class Read:
    """One operand of a record, as it was then. `version` is None for a step."""

    name: str
    value: Any
    version: int | None = None


@dataclass(frozen=True, eq=False)
class Record:
    """A step's value, with the entities that it was made for and all that it read. It may outlive its ledger."""

    step: str
    operation: str
    value: Any
    reads: tuple[Read, ...]
    bindings: Mapping[str, Hashable] = field(default_factory=dict)


class Fault(StrEnum):
    """Why a record is not valid: one link in a chain of causes."""

    OTHER_STEP = "was made by another operation, or from other operands"
    OTHER_ENTITIES = "was made for other entities"
    OLD_VERSION = "read an old version of"
    CHANGED_STEP = "read another value of"
    STALE_STEP = "rests on the stale step"
    OPEN_STEP = "rests on the open step"
    FAILED = "failed"
    UNPROVEN = "cannot be shown to be unchanged"


@dataclass(frozen=True)
class Cause:
    """The record of `step` has this fault, through the operand `source` if there is one."""

    step: str
    fault: Fault
    source: str | None = None
    detail: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.step, self.fault, self.source, self.detail and f"({self.detail})")))


@dataclass(frozen=True)
class _Step:
    operation: Operation
    operands: tuple[str, ...]
    bindings: Mapping[str, Hashable]


def same_value(one: Any, other: Any) -> bool:
    """Equal in type and content, through lists, tuples, dicts, arrays and tensors. So 1 is neither 1.0 nor True."""
    (leaves, shape), (others, other_shape) = pytree.tree_flatten(one), pytree.tree_flatten(other)
    return shape == other_shape and all(map(_same_leaf, leaves, others))


def _same_leaf(one: Any, other: Any) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, torch.Tensor):
        return one.dtype == other.dtype and torch.equal(one, other)
    if isinstance(one, np.ndarray):
        return one.dtype == other.dtype and np.array_equal(one, other)
    # A comparison that gives no plain answer, as a data frame's, counts as a change, which is the safe side.
    return isinstance(equal := one == other, bool | np.bool_) and bool(equal)


class Ledger:
    """`Validity` for one computation, by name and over real values. It runs steps, and explains stale records.

    `same(one, other)` says whether two values are equal; by default, in type and content.
    """

    def __init__(self, same: Callable[[Any, Any], bool] = same_value) -> None:
        self._same = same
        self._requirements: dict[str, Read] = {}
        self._steps: dict[str, _Step] = {}
        self._commitments: dict[str, Record] = {}
        self._log: list[Record] = []

    def __getitem__(self, name: str) -> Any:
        """The value of a requirement or a commitment, stale or not; None while a step is open."""
        read = self._read(name)
        return None if read is None else read.value

    def require(self, name: str, value: Any) -> int:
        """State a requirement, or revise it, and give its version. A revision invalidates exactly what read it."""
        if name in self._steps:
            raise InputError(f"{name!r} is a step, so it cannot be a requirement")
        version = (self._requirements[name].version or 0) + 1 if name in self._requirements else 1
        self._requirements[name] = Read(name, value, version)
        return version

    def declare(
        self, name: str, operation: Operation, *operands: str, bindings: Mapping[str, Hashable] | None = None
    ) -> None:
        """Add the open step `name = operation(*operands)`. Its operands must exist, so there can be no cycle."""
        if name in self._steps or name in self._requirements:
            raise InputError(f"{name!r} is already declared")
        if len(operands) != len(operation.inputs):
            raise InputError(f"{name}: {operation.name} takes {len(operation.inputs)} operands, got {len(operands)}")
        for operand in operands:
            self._read(operand)
        self._steps[name] = _Step(operation, operands, dict(bindings or {}))

    def compute(self, name: str) -> Record:
        """Run a step on what is committed now, and commit it. If the operation raises, the value is a `Failure`."""
        step, reads = self._step(name), []
        for operand, kind in zip(step.operands, step.operation.inputs, strict=True):
            if (read := self._read(operand)) is None:
                raise InputError(f"{name} reads {operand}, which is still open")
            if not isinstance(read.value, kind.python | Failure):
                raise InputError(f"{name} needs a {kind.name} for {operand}, got a {type(read.value).__name__}")
            reads.append(read)
        value = step.operation.apply([read.value for read in reads], list(self._steps).index(name))
        self.commit(record := Record(name, step.operation.name, value, tuple(reads), step.bindings))
        return record

    def commit(self, record: Record) -> None:
        """Commit a step to a record, or revise its commitment. Nothing is checked: ask `why` first."""
        self._step(record.step)
        self._commitments[record.step] = record
        self._log.append(record)

    def log(self) -> list[Record]:
        """Every record that has been committed, oldest first."""
        return list(self._log)

    def stale(self) -> list[str]:
        """The committed steps whose own record no longer applies. What rests on them may yet prove to be valid."""
        faults = self._own_faults(self._commitments)
        return [name for name in self._steps if faults.get(name)]

    def why(self, subject: Record | str) -> list[Cause]:
        """Why a record, or a step's commitment, is not applicable: nearest cause first. Empty if it applies."""
        if isinstance(subject, str):
            self._step(subject)
            if subject not in self._commitments:
                raise InputError(f"{subject} is still open, so it has no record")
            subject = self._commitments[subject]
        self._step(subject.step)
        # Steps are declared after what they read, so one pass over the earlier ones finds all that rests on a fault.
        earlier = takewhile(lambda name: name != subject.step, self._steps)
        records = {name: self._commitments[name] for name in earlier if name in self._commitments}
        faults = self._own_faults(records | {subject.step: subject})
        for name, causes in faults.items():
            causes += self._inherited(name, faults)
        chain, seen = list(faults[subject.step]), set()
        for cause in chain:
            if cause.fault is Fault.STALE_STEP and cause.source not in seen:
                seen.add(cause.source)
                chain.extend(faults[str(cause.source)])
        return chain

    def _own_faults(self, records: Mapping[str, Record]) -> dict[str, list[Cause]]:
        """For each record, the causes that lie in what it read itself."""
        faults: dict[str, list[Cause]] = {}
        edges: list[tuple[str, Read]] = []
        for name, record in records.items():
            step = self._steps[name]
            if (record.operation, tuple(read.name for read in record.reads)) == (step.operation.name, step.operands):
                faults[name] = []
                edges += [(name, read) for read in {read.name: read for read in record.reads}.values()]
            else:
                faults[name] = [Cause(name, Fault.OTHER_STEP)]
        slots = [*self._requirements, *self._steps]
        (other_entities,), (old_version,), (changed_step,) = self._differences(slots, edges, records)

        for name, foreign in zip(slots, other_entities, strict=True):
            if name in records and not faults[name]:
                record, wanted = records[name], self._steps[name].bindings
                if foreign:
                    faults[name] += [Cause(name, Fault.OTHER_ENTITIES, detail=f"{dict(record.bindings)}, not {wanted}")]
                if isinstance(record.value, Failure):
                    faults[name] += [Cause(name, Fault.FAILED, detail=record.value.cause)]
        for (name, then), old, changed in zip(edges, old_version, changed_step, strict=True):
            if old:
                now = self._requirements[then.name].version
                detail = "another value" if now == then.version else f"{then.version}, now {now}"
                faults[name] += [Cause(name, Fault.OLD_VERSION, then.name, detail)]
            elif changed:
                faults[name] += [Cause(name, Fault.CHANGED_STEP, then.name)]
        return faults

    def _differences(
        self, slots: list[str], edges: list[tuple[str, Read]], records: Mapping[str, Record]
    ) -> tuple[NDArray[np.bool_], ...]:
        """Ask a `Validity` of one row. Whatever is current has the stamp 0, and any other value or bindings have 1."""

        def row(values: Iterable[int], dtype: torch.dtype = torch.long) -> Tensor:
            return torch.tensor([list(values)], dtype=dtype)

        def stamp(then: Read) -> int:
            now = self._read(then.name)
            # Another ledger counts its own versions, so equal numbers are not enough.
            return not (now is not None and now.version == then.version and self._same(now.value, then.value))

        place = {name: slot for slot, name in enumerate(slots)}
        reader, read = row(place[name] for name, _ in edges), row(place[then.name] for _, then in edges)
        graph = Dependencies(reader, read, torch.ones_like(read, dtype=torch.bool), read < len(self._requirements))
        held, zeros = row((self._read(name) is not None for name in slots), torch.bool), row([0] * len(slots))
        validity = Validity(graph, zeros, Provenance(held, zeros, zeros, torch.zeros_like(read)))
        binding = row(name in records and records[name].bindings != self._steps[name].bindings for name in slots)
        return validity.differences(Provenance(held, zeros, binding, row(stamp(then) for _, then in edges)))

    def _inherited(self, name: str, faults: Mapping[str, list[Cause]]) -> Iterator[Cause]:
        for operand in dict.fromkeys(self._steps[name].operands):
            if self._read(operand) is None:
                yield Cause(name, Fault.OPEN_STEP, operand)
            elif faults.get(operand):
                yield Cause(name, Fault.STALE_STEP, operand)

    def _step(self, name: str) -> _Step:
        if name not in self._steps:
            raise InputError(f"there is no step {name!r}")
        return self._steps[name]

    def _read(self, name: str) -> Read | None:
        if name in self._requirements:
            return self._requirements[name]
        if name not in self._steps:
            raise InputError(f"there is no requirement or step {name!r}")
        return Read(name, self._commitments[name].value) if name in self._commitments else None
