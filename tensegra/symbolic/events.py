"""The event log: for each record, what it read and which checks it passed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensegra.symbolic.admissibility import Check
from tensegra.symbolic.operations import Operation, Type
from tensegra.symbolic.store import Store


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


def read_log(store: Store, episode: int, operations: Sequence[Operation], types: Sequence[Type]) -> list[Event]:
    """The events of one episode, oldest first."""
    size, clock = int(store.size[episode]), int(store.clock[episode])
    column = {name: values[episode, :size].tolist() for name, values in vars(store.records).items()}
    events = []
    for record in range(size):
        operation, returned = column["operation"][record], column["returns_at"][record] <= clock
        events.append(
            Event(
                record=record,
                slot=column["slot"][record],
                version=column["version"][record],
                operation=operations[operation].name if operation >= 0 else None,
                reads=tuple(read for read in column["reads"][record] if read >= 0),
                checks=Check(column["checks"][record]),
                committed_at=column["committed_at"][record],
                returns_at=column["returns_at"][record],
                type=types[column["type"][record]] if returned else None,
                value=store.values[episode, record] if returned else None,
            )
        )
    return events
