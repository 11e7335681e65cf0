"""The append-only store: records with stable identities, and slots that name the latest record of each."""

from collections.abc import Sequence
from dataclasses import fields, replace
from enum import IntEnum
from typing import Any

import numpy as np
import torch
from jaxtyping import Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.batches import batched


class Status(IntEnum):
    """What a slot holds now."""

    EMPTY = 0
    PENDING = 1
    AVAILABLE = 2


@batched
class Records:
    """Columns of bookkeeping, `[batch, record]` in a store and `[record]` on their way into one."""

    slot: Tensor
    version: Tensor
    """Counts the records of the slot, from 1."""
    type: Tensor
    operation: Tensor
    """-1 for a value that was defined rather than computed."""
    reads: Tensor
    """The identity of each operand's record, along a last axis; -1 past the operation's arity."""
    checks: Tensor
    committed_at: Tensor
    returns_at: Tensor


@batched
class Store:
    """An immutable snapshot. A record's identity is its index, and no later snapshot changes that record."""

    records: Records
    values: NDArray[np.object_]
    size: Int64[Tensor, " batch"]
    latest: Int64[Tensor, "batch slot"]
    """The record that each slot names; -1 while it is empty."""
    clock: Int64[Tensor, " batch"]

    def column(self, column: Tensor) -> Int64[Tensor, "batch slot"]:
        """One column of `records`, for the latest record of each slot; 0 where the slot is empty."""
        return column.gather(1, self.latest.clamp(min=0)) * (self.latest >= 0)

    def status(self) -> Int64[Tensor, "batch slot"]:
        """The `Status` of each slot."""
        returned = self.column(self.records.returns_at) <= self.clock[:, None]
        return (self.latest >= 0) * (returned + int(Status.PENDING))

    def value(self, episode: int, slot: int) -> Any:
        """The slot's value; None while it is empty or pending."""
        record = int(self.latest[episode, slot])
        if record < 0 or self.records.returns_at[episode, record] > self.clock[episode]:
            return None
        return self.values[episode, record]


def empty_store(batch: int, slots: int, arity: int) -> Store:
    """A store with room for one record a slot. It grows as needed."""
    capacity = max(slots, 1)
    columns = {field.name: torch.zeros(batch, capacity, dtype=torch.long) for field in fields(Records)}
    columns["reads"] = torch.zeros(batch, capacity, arity, dtype=torch.long)
    counter = torch.zeros(batch, dtype=torch.long)
    values = np.empty((batch, capacity), dtype=object)
    return Store(Records(**columns), values, counter, torch.full((batch, slots), -1), counter)


def append(store: Store, episode: Int64[Tensor, " record"], new: Records, values: Sequence[Any]) -> Store:
    """A new snapshot with these records added. `episode` is sorted, and names no slot twice."""
    count = torch.bincount(episode, minlength=len(store.size))
    identity = torch.arange(len(episode)) + (store.size - count.cumsum(0) + count)[episode]
    size = store.size + count
    while int(size.max()) > store.values.shape[1]:
        store = _doubled(store)
    at = (episode, identity)
    columns = {name: column.index_put(at, getattr(new, name)) for name, column in vars(store.records).items()}
    objects = store.values.copy()
    objects[episode.numpy(), identity.numpy()] = np.fromiter(values, dtype=object, count=len(values))
    return Store(Records(**columns), objects, size, store.latest.index_put((episode, new.slot), identity), store.clock)


def _doubled(store: Store) -> Store:
    columns = {name: torch.cat([column, torch.zeros_like(column)], 1) for name, column in vars(store.records).items()}
    values = np.concatenate([store.values, np.empty_like(store.values)], axis=1)
    return replace(store, records=Records(**columns), values=values)
