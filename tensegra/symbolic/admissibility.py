"""Whether a proposal may execute. Never whether it is right: a well-typed wrong operand is admitted."""

from collections.abc import Sequence
from enum import IntEnum, IntFlag, auto

import torch
from jaxtyping import Bool, Int64
from torch import Tensor

from tensegra.batches import batched
from tensegra.symbolic.operations import FAILURE, GENERIC, Operation, Type
from tensegra.symbolic.store import Store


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


class Signatures:
    """The operations' signatures as tables, so that any number of proposals is checked at once."""

    def __init__(self, operations: Sequence[Operation], types: Sequence[Type]) -> None:
        self.arity = max(1, *(len(operation.inputs) for operation in operations))
        self.failure = types.index(FAILURE)
        self.takes = torch.zeros(len(operations), self.arity, dtype=torch.bool)
        self.generic = self.takes.clone()
        self.expected = torch.full_like(self.takes, -1, dtype=torch.long)
        for row, operation in enumerate(operations):
            for position, kind in enumerate(operation.inputs):
                self.takes[row, position] = True
                self.generic[row, position] = kind == GENERIC
                self.expected[row, position] = -1 if kind == GENERIC else types.index(kind)

    def judge(
        self, store: Store, proposals: Proposals, episode: Int64[Tensor, " n"], slot: Int64[Tensor, " n"]
    ) -> tuple[Int64[Tensor, " n"], Int64[Tensor, "n operand"], Int64[Tensor, " n"]]:
        """For each chosen proposal: its verdict, the records that it reads, and the checks that were run."""
        operation, operands = proposals.operation[episode, slot], proposals.operands[episode, slot]
        known = operation.clamp(0, len(self.takes) - 1)
        given, records, row = operands >= 0, store.records, episode[:, None]
        inside = operands.clamp(0, store.latest.shape[1] - 1)
        reads = store.latest[row, inside].masked_fill(inside != operands, -1)
        at, clock = (row, reads.clamp(min=0)), store.clock[row]

        kind = records.type[at]
        typed, generic = given & (kind != self.failure), self.generic[known]
        shared = torch.where(typed & generic, kind, -1).amax(1, keepdim=True)
        stated = torch.full_like(operands, -1) if proposals.versions is None else proposals.versions[episode, slot]
        versioned = given & (stated >= 0)
        held = store.latest[row, slot[:, None]]
        faults = (  # In the order of `Verdict`.
            (operation != known)[:, None],
            given != self.takes[known],
            given & (reads < 0),
            given & (records.returns_at[at] > clock),
            versioned & (records.version[at] != stated),
            typed & (kind != torch.where(generic, shared, self.expected[known])),
            (held >= 0) & (records.returns_at[row, held.clamp(min=0)] > clock),
        )
        found, first = torch.stack(torch.broadcast_tensors(*faults), 1).any(2).max(1)
        verdict = torch.where(found, first + int(Verdict.UNKNOWN_OPERATION), int(Verdict.ADMITTED))
        return verdict, reads, int(~Check.VERSIONS) + int(Check.VERSIONS) * versioned.any(1)
