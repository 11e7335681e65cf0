"""A store that is a graph: a slot on each node, which can be written again, and a record on each edge.

Its arrays are NumPy's, since the values are Python objects. A snapshot is never changed, so any one is a branch point.
"""

from collections.abc import Sized
from enum import IntEnum
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensegra.batches import batched
from tensegra.symbolic.operations import Failure
from tensegra.symbolic.store import Indices

Objects = NDArray[np.object_]
Mask = NDArray[np.bool_]

NOBODY, SEVERAL = -1, -2
"""In `GraphStore.parent`: the record read no neighbour, or more than one."""


class Sort(IntEnum):
    """What kind of value a slot holds."""

    EMPTY = 0
    BOOLEAN = 1
    NUMBER = 2
    TEXT = 3
    OTHER = 4


class Truth(IntEnum):
    """What a branch can ask of a slot's value. None of these depends on how large the example is."""

    EMPTY = 0
    FALSE = 1
    """Or zero, or of length zero."""
    TRUE = 2
    NEGATIVE = 3
    FAILURE = 4


def classify(values: Objects) -> NDArray[np.int8]:
    """The `Sort` and the `Truth` of each value, along a last axis."""
    codes = np.fromiter(map(_code, values.ravel().tolist()), np.int8, values.size).reshape(values.shape)
    return np.stack(np.divmod(codes, np.int8(8)), -1)


def _code(value: Any) -> int:
    """`8 * sort + truth`, in plain integers: this runs for every value that is written."""
    if value is None:
        return 0
    if type(value) is tuple or type(value) is list:  # The abstract classes below are slow to ask.
        return 34 if value else 33
    if isinstance(value, bool):
        return 9 + value
    if isinstance(value, (int, float, Real)):
        return 19 if value < 0 else 17 + (value != 0)
    if isinstance(value, Failure):
        return 36
    return (25 if isinstance(value, str) else 33) + (not isinstance(value, Sized) or len(value) > 0)


def ranges(first: Indices, count: Indices) -> tuple[Indices, Indices]:
    """The runs `first[i], first[i] + 1, ...` of `count[i]` numbers, end to end: each number's `i`, and the number."""
    owner = np.repeat(np.arange(len(count)), count)
    return owner, np.arange(len(owner)) + (first - count.cumsum() + count)[owner]


@batched
class Edges:
    """Each episode's edges, `[batch, edge]`, sorted by source, then by relation, then as they were listed."""

    source: Indices
    target: Indices
    relation: Indices
    """-1 on padding."""
    value: Objects
    origin: Indices
    """Its place among the edges that the episode began with; -1 if an operation made it."""
    first: Indices
    """`[batch, node, relation + 1]`: where a node's edges begin. The last column is for all relations together."""
    count: Indices

    @classmethod
    def of(cls, shape: tuple[int, int, int], episode: Indices, **columns: NDArray[Any]) -> "Edges":
        """Index a flat list of edges, given as the first five columns. `shape` counts episodes, nodes and relations."""
        batch, nodes, relations = shape
        run = (episode * nodes + columns["source"]) * relations + columns["relation"]
        order, sizes = run.argsort(kind="stable"), np.bincount(episode, minlength=batch)
        at = ranges(np.zeros_like(sizes), sizes)
        padded = {}
        for name, padding in {"source": 0, "target": 0, "relation": -1, "value": None, "origin": -1}.items():
            padded[name] = np.full((batch, max(1, sizes.max())), padding)
            padded[name][at] = columns[name][order]
        count = np.bincount(run, minlength=batch * nodes * relations).reshape(batch, -1)
        first, count = (count.cumsum(1) - count).reshape(shape), count.reshape(shape)
        return cls(
            **padded,
            first=np.concatenate([first, first[..., :1]], 2),
            count=np.concatenate([count, count.sum(2, keepdims=True)], 2),
        )

    def listed(self) -> dict[str, NDArray[Any]]:
        """The arguments of `of`."""
        live = self.relation >= 0
        names = ("source", "target", "relation", "value", "origin")
        return {"episode": live.nonzero()[0], **{name: getattr(self, name)[live] for name in names}}

    def readers(self, nodes: Mask) -> Mask:
        """The nodes that read any of these."""
        source, target = self._flat
        reading = np.zeros(nodes.size, dtype=bool)
        reading[source[nodes.take(target)]] = True
        return reading.reshape(nodes.shape)

    @cached_property
    def _flat(self) -> tuple[Indices, Indices]:
        live, start = self.relation >= 0, np.arange(len(self.first))[:, None] * self.first.shape[1]
        return (self.source + start)[live], (self.target + start)[live]


@batched
class GraphStore:
    """The nodes' columns are `[batch, node]`."""

    present: Mask
    """False on padding, and once a node has been consumed."""
    symbol: Indices
    value: Objects
    """None while the slot is empty."""
    kind: NDArray[np.int8]
    """What `classify` gives for the value."""
    computed: Mask
    """The node has committed under its present symbol."""
    parent: Indices
    """The neighbour that its last record read, `NOBODY` or `SEVERAL`."""
    edges: Edges
    size: Indices
    """`[batch]`: how many nodes there have been. An added node comes next."""
    room: Indices
    """`[batch]`: how many there may be."""
    ids: Objects
    """`[batch]`: a mapping from the nodes' own ids to their indices."""

    @property
    def empty(self) -> Mask:
        """The slots that hold nothing."""
        return np.asarray(self.kind[..., 0] == int(Sort.EMPTY))
