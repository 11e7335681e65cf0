"""The state of a batch of a problem's episodes: how examples become one, and how one is scored."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensegra.batches import batched
from tensegra.problems.examples import Example
from tensegra.problems.moves import Moves
from tensegra.problems.offers import Offers
from tensegra.rollout import Split
from tensegra.symbolic.functions import same
from tensegra.symbolic.graph_store import NOBODY, Edges, GraphStore, Mask, Objects, classify, ranges
from tensegra.symbolic.store import Indices

GROWTH, SLACK = 4, 16
"""An example of n nodes may take `GROWTH * n + SLACK` microsteps, and grow to as many nodes."""


@batched
class ProblemState:
    """A batch of episodes. An example's targets are read only to score it."""

    examples: Objects
    split: Split
    store: GraphStore
    features: NDArray[np.float32]
    edge_features: NDArray[np.float32]
    """`[batch, edge, feature]`, by `Edges.origin`."""
    offers: Offers
    verdicts: Indices
    """`[batch, node]`: the executor's answers at the last microstep."""
    arrived: Mask
    """The slots that it wrote."""
    clock: Indices
    commits: Indices
    rejected: Indices
    """Proposals that were refused, or that failed."""
    accuracy: NDArray[np.float64]
    """NaN until the episode has ended."""


def initial_state(examples: Sequence[Example], moves: Moves, split: Split = Split.HELD_OUT) -> ProblemState:
    """The examples, padded to one size, before any commit."""
    size, links = np.array([(len(example.ids), len(example.source)) for example in examples]).T
    nodes, edges, zeros = (*(ranges(0 * counts, counts) for counts in (size, links)), np.zeros_like(size))
    shape = len(examples), size.max()

    def padded(at: tuple[Indices, Indices], items: NDArray[Any], blank: Any = 0) -> NDArray[Any]:
        table = np.full((len(examples), at[1].max(initial=0) + 1, *items.shape[1:]), blank, dtype=items.dtype)
        table[at] = items
        return table

    value = padded(nodes, _objects(chain.from_iterable(example.values for example in examples)), None)
    store = GraphStore(
        present=np.arange(shape[1]) < size[:, None],
        symbol=padded(nodes, _numbered((example.symbols for example in examples), moves.symbols)),
        value=value,
        kind=classify(value),
        computed=np.zeros(shape, dtype=bool),
        parent=np.full(shape, NOBODY),
        edges=Edges.of(
            (*shape, len(moves.relations)),
            edges[0],
            source=np.concatenate([example.source for example in examples]),
            target=np.concatenate([example.target for example in examples]),
            relation=_numbered((example.relations for example in examples), moves.relations),
            value=_objects(chain.from_iterable(example.edge_values for example in examples)),
            origin=edges[1],
        ),
        size=size,
        room=GROWTH * size + SLACK,
        ids=_objects({name: node for node, name in enumerate(example.ids)} for example in examples),
    )
    return ProblemState(
        examples=_objects(examples),
        split=split,
        store=store,
        features=padded(nodes, np.concatenate([example.features for example in examples])),
        edge_features=padded(edges, np.concatenate([example.edge_features for example in examples])),
        offers=Offers.none(*shape),
        verdicts=np.zeros(shape, dtype=np.int64),
        arrived=np.zeros(shape, dtype=bool),
        clock=zeros,
        commits=zeros,
        rejected=zeros,
        accuracy=np.full(len(examples), np.nan),
    )


def marks(state: ProblemState, row: int) -> Mapping[int, bool]:
    """Whether each scored node of one episode is right. A node that has read no neighbour is its own parent."""
    example, store = state.examples[row], state.store
    values, parents, present = store.value[row], store.parent[row], store.present[row]
    right = {node: bool(present[node]) and same(values[node], answer) for node, answer in example.answers.items()}
    for node, parent in example.parents.items():
        right[node] = right.get(node, True) and bool(
            parents[node] == parent or (parents[node], node) == (NOBODY, parent)
        )
    return right


def scored(state: ProblemState, ended: Mask) -> ProblemState:
    """With the accuracy of each of these episodes that has none yet."""
    accuracy = state.accuracy.copy()
    for row in (ended & np.isnan(accuracy)).nonzero()[0].tolist():
        right = marks(state, row)
        accuracy[row] = sum(right.values()) / max(1, len(right))
    return replace(state, accuracy=accuracy)


def _objects(items: Iterable[Any]) -> Objects:
    return np.fromiter(items, object)


def _numbered(names: Iterable[Sequence[str]], known: Sequence[str]) -> Indices:
    return np.fromiter(map({name: i for i, name in enumerate(known)}.__getitem__, chain.from_iterable(names)), np.int64)
