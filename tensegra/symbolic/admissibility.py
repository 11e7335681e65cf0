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
        self.takes = np.zeros((len(operations), self.arity), dtype=bool)
        self.generic = self.takes.copy()
        self.expected = np.full(self.takes.shape, -1)
        for row, operation in enumerate(operations):
            for position, kind in enumerate(operation.inputs):
                self.takes[row, position] = True
                self.generic[row, position] = kind == GENERIC
                self.expected[row, position] = -1 if kind == GENERIC else types.index(kind)

    def judge(
        self, store: Store, proposals: Proposals, episode: Indices, slot: Indices
    ) -> tuple[Indices, Indices, Indices]:
        """For each chosen proposal: its verdict, the records that it reads, and the checks that were run."""
        operation, operands = proposals.operation.numpy()[episode, slot], proposals.operands.numpy()[episode, slot]
        records, latest, returns_at = store.records, store.latest.numpy(), store.records.returns_at.numpy()
        unknown = (operation < 0) | (operation >= len(self.takes))
        operation, given, row = operation * ~unknown, operands >= 0, episode[:, None]
        inside = given & (operands < latest.shape[1])
        reads = np.where(inside, latest[row, operands * inside], -1)
        at, clock = (row, np.maximum(reads, 0)), store.clock.numpy()[row]

        kind = records.type.numpy()[at]
        typed, generic = given & (kind != self.failure), self.generic[operation]
        shared = np.where(typed & generic, kind, -1).max(1, keepdims=True)
        stated = -1 if proposals.versions is None else proposals.versions.numpy()[episode, slot]
        versioned, held = given & (stated >= 0), latest[row, slot[:, None]]
        faults = {
            Verdict.UNKNOWN_OPERATION: unknown[:, None],
            Verdict.WRONG_ARITY: given != self.takes[operation],
            Verdict.MISSING_OPERAND: given & (reads < 0),
            Verdict.PENDING_OPERAND: given & (returns_at[at] > clock),
            Verdict.STALE_VERSION: versioned & (records.version.numpy()[at] != stated),
            Verdict.TYPE_MISMATCH: typed & (kind != np.where(generic, shared, self.expected[operation])),
            Verdict.SLOT_PENDING: (held >= 0) & (returns_at[row, held] > clock),
        }
        verdict = np.full(len(slot), int(Verdict.ADMITTED))
        for fault, found in reversed(faults.items()):  # The first fault is written last.
            verdict[found.nonzero()[0]] = int(fault)
        return verdict, reads, np.where(versioned.any(1), _ALWAYS | int(Check.VERSIONS), _ALWAYS)
