"""Validity for one computation, by name, over real values. It can say why a record does not apply."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tensegra.errors import InputError
from tensegra.symbolic.operations import Failure, Operation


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
    """One link in a chain of causes."""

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
    """Requirements with versions, steps that read them, and the record to which each step is committed."""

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
        return [name for name in self._steps if name in self._commitments and any(self._own(self._commitments[name]))]

    def why(self, subject: Record | str) -> list[Cause]:
        """Why a record, or a step's commitment, is not applicable: nearest cause first. Empty if it applies."""
        if isinstance(subject, str):
            self._step(subject)
            if subject not in self._commitments:
                raise InputError(f"{subject} is still open, so it has no record")
            subject = self._commitments[subject]
        # Steps are declared after what they read, so one pass finds all that rests on a fault.
        faults: dict[str, list[Cause]] = {}
        for name in self._steps:
            record = subject if name == subject.step else self._commitments.get(name)
            if record is not None:
                faults[name] = [*self._own(record), *self._inherited(name, faults)]
            if name == subject.step:
                break
        self._step(subject.step)
        chain, seen = list(faults[subject.step]), set()
        for cause in chain:
            if cause.fault is Fault.STALE_STEP and cause.source not in seen:
                seen.add(cause.source)
                chain.extend(faults[str(cause.source)])
        return chain

    def _own(self, record: Record) -> Iterator[Cause]:
        name, step = record.step, self._step(record.step)
        if (record.operation, tuple(read.name for read in record.reads)) != (step.operation.name, step.operands):
            yield Cause(name, Fault.OTHER_STEP)
            return
        if record.bindings != step.bindings:
            yield Cause(name, Fault.OTHER_ENTITIES, detail=f"{dict(record.bindings)}, not {dict(step.bindings)}")
        if isinstance(record.value, Failure):
            yield Cause(name, Fault.FAILED, detail=record.value.cause)
        for then in {read.name: read for read in record.reads}.values():
            now = self._read(then.name)
            # Another ledger counts its own versions, so equal numbers are not enough.
            if now is None or (now.version == then.version and self._same(now.value, then.value)):
                continue
            if now.version is None:
                yield Cause(name, Fault.CHANGED_STEP, then.name)
            else:
                detail = "another value" if now.version == then.version else f"{then.version}, now {now.version}"
                yield Cause(name, Fault.OLD_VERSION, then.name, detail)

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
