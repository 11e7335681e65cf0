"""The append-only store: records with stable identities, and slots that name the latest record of each.

A store is made of tensors, and worked on through their NumPy views: at these sizes, torch takes five times as long to
index.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.batches import batched

Indices = NDArray[np.int64]


class Status(IntEnum):
    """What a slot holds now."""

    EMPTY = 0
    PENDING = 1
    AVAILABLE = 2


@batched
class Records:
    """Columns of bookkeeping, each `[batch, record]`."""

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
        return torch.from_numpy(column.numpy().take(self._places) * (self.latest.numpy() >= 0))

    def status(self) -> Int64[Tensor, "batch slot"]:
        """The `Status` of each slot."""
        returned = self.records.returns_at.numpy().take(self._places) <= self.clock.numpy()[:, None]
        return torch.from_numpy((self.latest.numpy() >= 0) * (returned + int(Status.PENDING)))

    @cached_property
    def _places(self) -> Indices:
        """Of each slot's latest record, in a flattened column. That of an empty slot is of no use."""
        places: Indices = self.latest.numpy() + np.arange(0, self.values.size, self.values.shape[1])[:, None]
        return places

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


def append(store: Store, episode: Indices, new: Mapping[str, Any], values: Sequence[Any]) -> Store:
    """A new snapshot with these records added. `episode` is sorted, and names no slot twice.

    `new` has every column of `Records` but the version, as an array or as one number for all.
    """
    size, latest = store.size.numpy(), store.latest.numpy().copy()
    count = np.bincount(episode, minlength=len(size))
    at = episode, np.arange(len(episode)) + (size - count.cumsum() + count)[episode]
    size = size + count
    while size.max() > store.values.shape[1]:
        store = _doubled(store)
    last = latest[episode, new["slot"]]
    version = store.records.version.numpy()[episode, last] * (last >= 0) + 1
    columns = {}
    for name, added in {**new, "version": version}.items():
        column = getattr(store.records, name).numpy().copy()
        column[at] = added
        columns[name] = torch.from_numpy(column)
    objects = store.values.copy()
    objects[at] = np.fromiter(values, dtype=object, count=len(values))
    latest[episode, new["slot"]] = at[1]
    return Store(Records(**columns), objects, torch.from_numpy(size), torch.from_numpy(latest), store.clock)


def _doubled(store: Store) -> Store:
    columns = {name: torch.cat([column, torch.zeros_like(column)], 1) for name, column in vars(store.records).items()}
    values = np.concatenate([store.values, np.empty_like(store.values)], axis=1)
    return replace(store, records=Records(**columns), values=values)
