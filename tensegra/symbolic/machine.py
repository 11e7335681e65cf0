"""The executor for one computation, with slots and operations by name."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import torch

from tensegra.symbolic.admissibility import Proposals, Verdict
from tensegra.symbolic.arithmetic import ARITHMETIC
from tensegra.symbolic.executor import Event, Executor, Preview
from tensegra.symbolic.operations import Operation, Type


class Machine:
    """The executor for one computation, with slots and operations by name. Each `commit` or `wait` is a microstep."""

    def __init__(self, operations: Sequence[Operation] = ARITHMETIC) -> None:
        self._executor = Executor(operations)
        self._operations = {operation.name: index for index, operation in enumerate(operations)}
        self._slots: dict[str, int] = {}
        self._store = self._executor.new_store(batch=1, slots=1)

    def __getitem__(self, name: str) -> Any:
        """The value of `name`; None while it is undefined or pending."""
        return self._store.value(0, self._slots[name]) if name in self._slots else None

    @property
    def names(self) -> tuple[str, ...]:
        """Each slot's name, so that `names[event.slot]` says what an event wrote."""
        return tuple(self._slots)

    def define(self, name: str, value: Any, kind: Type | None = None) -> None:
        """Bind `name` to a value. Its earlier records stay in the log."""
        slot = self._slot(name)
        self._store = self._executor.define(self._store, {(0, slot): value}, kind)

    def dry_run(self, name: str, operation: str, *operands: str, versions: Mapping[str, int] | None = None) -> Preview:
        """What `commit` would do with the same arguments."""
        trial = copy(self)
        trial._slots = dict(self._slots)
        proposals = trial._propose(name, operation, operands, versions or {})
        return self._executor.dry_run(trial._store, proposals)[0, trial._slots[name]]

    def commit(self, name: str, operation: str, *operands: str, versions: Mapping[str, int] | None = None) -> Verdict:
        """Propose `name = operation(*operands)`, optionally only if the operands have the stated versions."""
        proposals = self._propose(name, operation, operands, versions or {})
        self._store, verdicts = self._executor.commit(self._store, proposals)
        return Verdict(int(verdicts[0, self._slots[name]]))

    def wait(self, microsteps: int = 1) -> None:
        """Let time pass, so that pending operations return."""
        self._store = replace(self._store, clock=self._store.clock + max(microsteps, 0))

    def log(self) -> list[Event]:
        """Every record so far, oldest first."""
        return self._executor.log(self._store)

    def _slot(self, name: str) -> int:
        slot = self._slots.setdefault(name, len(self._slots))
        if slot == self._store.latest.shape[1]:
            self._store = self._store.widened(slot)
        return slot

    def _propose(self, name: str, operation: str, operands: Sequence[str], versions: Mapping[str, int]) -> Proposals:
        slot, slots = self._slot(name), [self._slot(operand) for operand in operands]
        shape, arity = self._store.latest.shape, self._executor.arity
        index = self._operations.get(operation, -1)
        stated = [versions.get(operand, -1) for operand in operands]
        if len(slots) > arity:
            # No operation takes this many, and they do not fit in a proposal. Any other wrong count is refused alike.
            slots = stated = [] if self._executor.operations[index].inputs else [0]

        def row(values: list[int]) -> torch.Tensor:
            return torch.tensor(values + [-1] * (arity - len(values))).expand(*shape, arity)

        commit = torch.arange(shape[1])[None] == slot
        return Proposals(torch.full(shape, index), row(slots), commit, row(stated))
