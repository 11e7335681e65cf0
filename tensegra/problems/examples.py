"""One example of a problem: a graph, the records that it starts with, and its hidden targets."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from tensegra.errors import InputError

QUESTION = 0


@dataclass(frozen=True, slots=True, eq=False)
class Example:
    """One example of a `Problem`, read and checked.

    A node is its index in `ids`. An edge's source reads its target, and an undirected edge is here twice.
    """

    origin: str
    """Such as "train.jsonl, line 12" or "train[3]"."""
    ids: Sequence[Hashable]
    symbols: Sequence[str]
    """By node; "" where none is given."""
    values: Sequence[Any]
    """By node; None where the slot is empty."""
    features: NDArray[np.float32]
    """[node, feature], which may have no columns."""
    source: NDArray[np.int32]
    """By edge. A node's edges keep the order in which they were listed."""
    target: NDArray[np.int32]
    relations: Sequence[str]
    """By edge; "" where none is given."""
    edge_values: Sequence[Any]
    """By edge; None where there is none."""
    edge_features: NDArray[np.float32]
    answers: Mapping[int, Any] = field(default_factory=dict)
    parents: Mapping[int, int] = field(default_factory=dict)
    labels: Mapping[int, Any] = field(default_factory=dict)
    label: Any = None
    """Of the graph, or None."""
    text: str = ""
    spans: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    """The characters of `text` that a node stands for, as a slice."""
    derived: bool = False
    """The answer is the graph's. It is held by the node `QUESTION`, which comes before those that were given."""
    derivation: Any = None
    """Hidden. How the answer comes from the nodes, where that is known: a node, or `(operation, left, right)`."""

    @property
    def targets(self) -> tuple[str, ...]:
        """Which of "answer", "parent", "label", "graph_label" and "graph_answer" it is scored on."""
        given = self.answers and not self.derived, self.parents, self.labels, self.label is not None, self.derived
        return tuple(name for name, some in zip(TARGETS, given, strict=True) if some)

    def node_name(self, node: int) -> str:
        """The node as a message names it."""
        return f"node {self.ids[node]!r:.60}"

    def edge_name(self, edge: int) -> str:
        """The edge as a message names it."""
        return f"the edge from {self.ids[self.source[edge]]!r:.60} to {self.ids[self.target[edge]]!r:.60}"

    def refusal(self, reason: str) -> InputError:
        """An error that begins with the example's file and line."""
        return InputError(f"{self.origin}: {reason}")

    def fingerprints(self) -> tuple[int, int]:
        """Two hashes of its inputs and targets: with the nodes as listed, and in the order of their ids.

        So a copy is recognised if its nodes are renamed or if they are reordered, and however its edges are listed.
        Checkpoints store these hashes, so their definition is part of that format.
        """
        listed, names = list(range(len(self.ids))), [(len(name), name) for name in map(repr, self.ids)]
        first, by_id = self._digest(listed), sorted(listed, key=names.__getitem__)
        return first, first if by_id == listed else self._digest(by_id)

    def _digest(self, order: list[int]) -> int:
        place = {node: at for at, node in enumerate(order)}
        nodes = [(self.symbols[node], _canonical(self.values[node])) for node in order], self.features[order].tobytes()
        ends = (map(place.__getitem__, end.tolist()) for end in (self.source, self.target))
        features = [[row.tobytes() for row in self.edge_features]] if self.edge_features.size else []
        edges = sorted(zip(*ends, self.relations, map(_canonical, self.edge_values), *features, strict=True))
        parents = {node: place[parent] for node, parent in self.parents.items()}
        by_node: tuple[Mapping[int, Any], ...] = self.answers, parents, self.labels, self.spans
        scored = [sorted((place[node], _canonical(item)) for node, item in some.items()) for some in by_node]
        content = ascii((nodes, edges, scored, _canonical(self.label), self.text))
        return int.from_bytes(blake2b(content.encode(), digest_size=8).digest(), "little", signed=True)


TARGETS = "answer", "parent", "label", "graph_label", "graph_answer"


@dataclass(frozen=True)
class Generated(Sequence[Example]):
    """`size` examples that are made on demand, and not kept. `make(index)` must give the same one every time."""

    size: int
    make: Callable[[int], Any]

    def __len__(self) -> int:
        return self.size

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> "Generated": ...
    def __getitem__(self, index: int | slice) -> Any:
        chosen = range(self.size)[index]
        return self.make(chosen) if isinstance(chosen, int) else Generated(len(chosen), lambda at: self[chosen[at]])


def _canonical(value: Any) -> str:
    """Text that is equal for equal values, in every process: 2.0 is 2, and a tuple is a list."""
    if value is None:
        return ""
    if isinstance(value, float):
        return hex(int(value)) if value.is_integer() else value.hex()
    if isinstance(value, bool | str):
        return repr(value)
    if isinstance(value, int):
        return hex(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_canonical, value))}]"
    if isinstance(value, dict | set | frozenset):
        return f"{{{','.join(sorted(map(_canonical, value.items() if isinstance(value, dict) else value)))}}}"
    if (text := repr(value)) == object.__repr__(value):  # That one gives an address.
        return type(value).__name__ + _canonical(value.__getstate__())
    return text
