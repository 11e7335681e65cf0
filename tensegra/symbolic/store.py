"""The append-only store: records with stable identities, and slots that name the latest record of each.

A commit copies a few small tables of slots, and the records of only those episodes that gain some. The tables are NumPy
arrays: at these sizes, torch takes five times as long to index.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.batches import batched

Indices = NDArray[np.int64]
_TABLES = ("latest", "version", "type", "operation", "returns_at")
_NEVER = np.iinfo(np.int64).max


class Status(IntEnum):
    """What a slot holds now."""

    EMPTY = 0
    PENDING = 1
    AVAILABLE = 2


class Entry(NamedTuple):
    """A record as the store has it, pending or not. `Executor.log` shows it as an `Event`."""

    value: Any
    slot: int
    version: int
    """Counts the records of the slot, from 1."""
    type: int
    operation: int
    """-1 for a value that was defined rather than computed."""
    checks: int
    committed_at: int
    returns_at: int
    reads: list[int]
    """The identity of each operand's record; -1 past the operation's arity."""


@batched
class Store:
    """An immutable snapshot. A record's identity is its index, and no later snapshot changes that record."""

    values: NDArray[np.object_]
    """For each episode, a tuple of its records' values."""
    history: NDArray[np.object_]
    """For each episode, the rest of its records as bytes, which the garbage collector need not visit. See `records`."""
    latest: NDArray[np.int32]
    """`[batch, slot]`: the record that each slot names; -1 while it is empty. The next four are that record's."""
    version: NDArray[np.int32]
    type: NDArray[np.int32]
    operation: NDArray[np.int32]
    returns_at: Indices
    clock: Int64[Tensor, " batch"]

    def available(self) -> NDArray[np.bool_]:
        """`[batch, slot]`: it holds a value that has returned."""
        return self.returns_at <= self.clock.numpy()[:, None]

    def status(self) -> Int64[Tensor, "batch slot"]:
        """The `Status` of each slot."""
        return torch.from_numpy(np.add(self.latest >= 0, self.available(), dtype=np.int64))

    def value(self, episode: int, slot: int) -> Any:
        """The slot's value; None while it is empty or pending."""
        if self.returns_at[episode, slot] > self.clock.numpy()[episode]:
            return None
        return self.values[episode][self.latest[episode, slot]]

    def held(self, episode: Indices, slot: Indices) -> list[Any]:
        """The latest value of each of these slots, even if it is pending. None of them may be empty."""
        return list(map(getitem, self.values[episode].tolist(), self.latest[episode, slot].tolist()))

    def records(self, episode: int) -> list[Entry]:
        """One episode's records, oldest first."""
        values = self.values[episode]
        rows = np.frombuffer(self.history[episode], np.int64).reshape(len(values), -1).tolist() if values else []
        return [Entry._make((value, *row[:7], row[7:])) for value, row in zip(values, rows, strict=True)]

    def widened(self, slots: int) -> "Store":
        """With so many more empty slots."""
        more = empty_store(len(self.values), slots)
        tables: dict[str, Any] = {name: np.hstack([getattr(self, name), getattr(more, name)]) for name in _TABLES}
        return replace(self, **tables)


def empty_store(batch: int, slots: int) -> Store:
    """A store whose slots are all empty."""
    values, zeros = np.fromiter([()] * batch, object), np.zeros((batch, slots), dtype=np.int32)
    never, clock = np.full(zeros.shape, _NEVER), torch.zeros(batch, dtype=torch.long)
    return Store(values, np.full(batch, b"", object), zeros - 1, zeros, zeros, zeros - 1, never, clock)


def append(
    store: Store,
    episode: Indices,
    slot: Indices,
    values: Sequence[Any],
    *,
    kind: Indices,
    operation: Indices,
    reads: Indices,
    checks: Indices,
    latency: Indices | int = 0,
) -> Store:
    """A new snapshot with these records added. `episode` is sorted, and names no slot twice."""
    now, place = store.clock.numpy()[episode], episode * store.latest.shape[1] + slot
    version, returns_at = store.version.take(place) + 1, now + latency
    added = np.empty((len(slot), 7 + reads.shape[1]), dtype=np.int64)
    added.T[:7], added[:, 7:] = (slot, version, kind, operation, checks, now, returns_at), reads

    counts = np.bincount(episode)
    (rows,) = counts.nonzero()
    counts, ends, kept, history = counts[rows], counts.cumsum()[rows], store.values.copy(), store.history.copy()
    identity = np.arange(len(slot)) + np.repeat(np.fromiter(map(len, kept[rows]), np.int64) + counts - ends, counts)
    kept[rows] += _cut(tuple(values), ends)
    history[rows] += _cut(added.tobytes(), ends * added[0].nbytes)
    tables = {name: getattr(store, name).copy() for name in _TABLES}
    for table, written in zip(tables.values(), (identity, version, kind, operation, returns_at), strict=True):
        table.put(place, written)
    return Store(kept, history, clock=store.clock, **tables)


def _cut(items: Sequence[Any], ends: Indices) -> NDArray[np.object_]:
    bounds = [0, *ends.tolist()]
    return np.fromiter(map(items.__getitem__, map(slice, bounds, bounds[1:])), object, len(ends))
