"""Whether a stored result still applies: versioned requirements, steps that read them, and records of what was read.

Revising a requirement invalidates exactly what read it, and a step that is recomputed to the same value invalidates
nothing. `Validity` holds that rule, for batches. `Ledger` is its front for one computation, as `Machine` is the
executor's.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.batches import batched


@batched
class Dependencies:
    """Which step reads which slot, as a padded edge list."""

    reader: Int64[Tensor, "batch edge"]
    read: Int64[Tensor, "batch edge"]
    present: Bool[Tensor, "batch edge"]
    versioned: Bool[Tensor, "batch edge"]
    """What is read is a requirement, not a step."""

    def to_readers(self, edges: Tensor, slots: int) -> Tensor:
        """For each slot, the sum over the edges that it reads; of Booleans, whether there is any."""
        return self._total(edges, self.reader, slots)

    def to_read(self, edges: Tensor, slots: int) -> Tensor:
        """The same over the edges by which a slot is read."""
        return self._total(edges, self.read, slots)

    def _total(self, edges: Tensor, end: Tensor, slots: int) -> Tensor:
        return edges.new_zeros(len(edges), slots).scatter_add_(1, end, edges * self.present)


@batched
class Provenance:
    """At most one record a slot: its stamp, the entities that it was made for, and the stamp of all that it read."""

    held: Bool[Tensor, "batch slot"]
    stamp: Int64[Tensor, "batch slot"]
    binding: Int64[Tensor, "batch slot"]
    reads: Int64[Tensor, "batch edge"]


@batched
class Relations:
    """The three ways in which a record can be inapplicable. All are False where no record is held."""

    other_entities: Bool[Tensor, "batch slot"]
    old_version: Bool[Tensor, "batch slot"]
    changed_step: Bool[Tensor, "batch slot"]

    def any(self) -> Bool[Tensor, "batch slot"]:
        """Whether the record is inapplicable in any way."""
        return self.other_entities | self.old_version | self.changed_step


@batched
class Validity:
    """What is required and what is committed in a batch of computations, as an immutable snapshot.

    A slot is a requirement or a step, and has an integer stamp: a requirement's version, or a digest of the value to
    which a step is committed. A requirement is always held.
    """

    dependencies: Dependencies
    binding: Int64[Tensor, "batch slot"]
    """The entities that each step is wanted for."""
    current: Provenance

    def inputs(self) -> Int64[Tensor, "batch edge"]:
        """The stamp that a step would read now along each edge."""
        return torch.from_numpy(self._inputs)

    def ready(self) -> Bool[Tensor, "batch slot"]:
        """Everything that the slot reads is held."""
        return torch.from_numpy(~self._any(self.dependencies.present.numpy() & ~self._read_is_held))

    def read_by(self, steps: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The slots that any of these steps reads."""
        read = np.zeros_like(steps, order="C")
        read.put(self._ends[1][steps.take(self._ends[0]) & self.dependencies.present.numpy()], True)
        return read

    def relations(self, records: Provenance) -> Relations:
        """How each record differs from what its slot would read now. A step that is still open is not compared."""
        other_entities, old_version, changed_step = self.differences(records)
        found = other_entities, self._any(old_version), self._any(changed_step)
        return Relations(*(torch.from_numpy(records.held.numpy() & relation) for relation in found))

    def revise(self, requirements: Bool[Tensor, "batch slot"], versions: Int64[Tensor, "batch slot"]) -> "Validity":
        """Give these requirements these versions."""
        old = self.current
        stamp = np.where(requirements.numpy(), versions.numpy(), old.stamp.numpy())
        if (stamp == old.stamp.numpy()).all():
            return self
        return replace(self, current=replace(old, stamp=torch.from_numpy(stamp)))

    def commit(self, steps: Bool[Tensor, "batch slot"], records: Provenance) -> "Validity":
        """Commit these steps to their records. Nothing is checked: an inapplicable record is accepted silently."""
        old, taken = self.current, steps.numpy() & records.held.numpy()

        def chosen(where: NDArray[np.bool_], new: Tensor, kept: Tensor) -> Tensor:
            return torch.from_numpy(np.where(where, new.numpy(), kept.numpy()))

        current = Provenance(
            torch.from_numpy(old.held.numpy() | taken),
            chosen(taken, records.stamp, old.stamp),
            chosen(taken, records.binding, old.binding),
            chosen(taken.take(self._ends[0]), records.reads, old.reads),
        )
        return Validity(self.dependencies, self.binding, current)

    def differences(self, records: Provenance) -> tuple[NDArray[np.bool_], NDArray[np.bool_], NDArray[np.bool_]]:
        """`relations` in detail: other entities by slot, then old versions and changed steps by edge."""
        graph = self.dependencies
        differs = (records.reads.numpy() != self._inputs) & self._read_is_held & graph.present.numpy()
        old = differs & graph.versioned.numpy()
        return records.binding.numpy() != self.binding.numpy(), old, differs ^ old

    # These are asked for several times a microstep, on arrays so small that NumPy takes a third of torch's time.

    @cached_property
    def _ends(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each edge's reader and what it reads, as places in a flattened batch."""
        batch, slots = self.binding.shape
        starts = slots * np.arange(batch)[:, None]
        return self.dependencies.reader.numpy() + starts, self.dependencies.read.numpy() + starts

    @cached_property
    def _inputs(self) -> NDArray[np.int64]:
        return self.current.stamp.numpy().take(self._ends[1])

    @cached_property
    def _read_is_held(self) -> NDArray[np.bool_]:
        return self.current.held.numpy().take(self._ends[1])

    def _any(self, edges: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The slots that read along any of these edges."""
        readers = np.zeros(self.binding.shape, dtype=bool)
        readers.put(self._ends[0][edges], True)
        return readers
