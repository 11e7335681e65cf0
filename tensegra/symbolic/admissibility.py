"""Whether a proposal may execute. Never whether it is right: a well-typed wrong operand is admitted."""

from collections.abc import Sequence
from enum import IntEnum, IntFlag, auto

import numpy as np
from jaxtyping import Bool, Int64
from torch import Tensor

from tensegra.batches import batched
from tensegra.symbolic.operations import FAILURE, GENERIC, Operation, Type
from tensegra.symbolic.store import Indices, Store


@batched
class Proposals:
    """One typed proposal a candidate. Candidate `c` writes its result to slot `c`."""

    operation: Int64[Tensor, "batch candidate"]
    operands: Int64[Tensor, "batch candidate operand"]
    """Slots, in order; -1 past the operation's arity."""
    commit: Bool[Tensor, "batch candidate"]
    versions: Int64[Tensor, "batch candidate operand"] | None = None
    """The version that each operand must have; -1 accepts the latest."""


class Verdict(IntEnum):
    """The executor's answer. A proposal with several faults gets the first in this order."""

    NOT_PROPOSED = 0
    ADMITTED = auto()
    UNKNOWN_OPERATION = auto()
    WRONG_ARITY = auto()
    MISSING_OPERAND = auto()
    PENDING_OPERAND = auto()
    STALE_VERSION = auto()
    TYPE_MISMATCH = auto()
    SLOT_PENDING = auto()


class Check(IntFlag):
    """The checks that a record passed. `VERSIONS` is run only on a proposal that states one."""

    OPERATION = auto()
    ARITY = auto()
    OPERANDS = auto()
    VERSIONS = auto()
    TYPES = auto()
    SLOT = auto()


_ALWAYS = int(~Check.VERSIONS)


class Signatures:
    """The operations' signatures as tables, so that any number of proposals is checked at once."""

    def __init__(self, operations: Sequence[Operation], types: Sequence[Type]) -> None:
        self.arity = max(1, *(len(operation.inputs) for operation in operations))
        self.failure = types.index(FAILURE)
        self.takes = np.zeros((self.arity, len(operations)), dtype=bool)
        self.generic = self.takes.copy()
        self.expected = np.full(self.takes.shape, -1)
        for index, operation in enumerate(operations):
            for position, kind in enumerate(operation.inputs):
                self.takes[position, index] = True
                self.generic[position, index] = kind == GENERIC
                self.expected[position, index] = -1 if kind == GENERIC else types.index(kind)

    def judge(
        self, store: Store, proposals: Proposals, episode: Indices, slot: Indices
    ) -> tuple[Indices, Indices, Indices, Indices]:
        """For each chosen proposal: its verdict, the records that it reads, the checks run, and its generic type."""
        slots = store.latest.shape[1]
        operation, clock = proposals.operation.numpy()[episode, slot], store.clock.numpy()[episode]
        unknown = (operation < 0) | (operation >= self.takes.shape[1])
        # What follows is `[operand, proposal]`: NumPy is slow along a short last axis.
        operands = np.ascontiguousarray(proposals.operands.numpy()[episode, slot].T)
        operation, given = operation * ~unknown, operands >= 0
        inside = given & (operands < slots)
        at = episode * slots + operands * inside
        reads, kind = np.where(inside, store.latest.take(at), -1), store.type.take(at)

        typed, generic = given & (kind != self.failure), self.generic.take(operation, 1)
        shared = np.where(typed & generic, kind, -1).max(0)
        stated = -1 if proposals.versions is None else proposals.versions.numpy()[episode, slot].T
        versioned, own = given & (stated >= 0), episode * slots + slot
        faults = {
            Verdict.UNKNOWN_OPERATION: unknown[None],
            Verdict.WRONG_ARITY: given != self.takes.take(operation, 1),
            Verdict.MISSING_OPERAND: given & (reads < 0),
            Verdict.PENDING_OPERAND: given & (store.returns_at.take(at) > clock),
            Verdict.STALE_VERSION: versioned & (store.version.take(at) != stated),
            Verdict.TYPE_MISMATCH: typed & (kind != np.where(generic, shared, self.expected.take(operation, 1))),
            Verdict.SLOT_PENDING: ((store.latest.take(own) >= 0) & (store.returns_at.take(own) > clock))[None],
        }
        verdict = np.full(len(slot), int(Verdict.ADMITTED))
        for fault, found in reversed(faults.items()):  # The first fault is written last.
            verdict[found.nonzero()[1]] = int(fault)
        return verdict, reads.T, np.where(versioned.any(0), _ALWAYS | int(Check.VERSIONS), _ALWAYS), shared
