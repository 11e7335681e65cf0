"""What an agent sees of a problem. But for a user's own features, nothing in it depends on an example's size."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from tensegra.attention import RuntimeGraph
from tensegra.problems.examples import Example
from tensegra.problems.moves import Moves, Timing
from tensegra.problems.state import ProblemState
from tensegra.problems.vocabulary import Vocabulary
from tensegra.rollout import Observation, Returns
from tensegra.symbolic.graph_store import Edges, Sort, Truth
from tensegra.symbolic.store import Indices

# A value's content, by its sort and its truth: the sort, one-hot; then the truth as ±1; then whether it is negative.
CONTENT = np.zeros((len(Sort), len(Truth), len(Sort) + 1), dtype=np.float32)
CONTENT[1:, :, :-2] = np.eye(len(Sort) - 1)[:, None]
CONTENT[1:, :, -2] = np.where(np.arange(len(Truth)) == Truth.FALSE, -1, 1)
CONTENT[1:, Truth.NEGATIVE, -1] = 1
RETURN_WIDTH = CONTENT.shape[2]


class Observer:
    """Makes each node a token, and each place under a relation a relation of the agent's graph.

    A token has the node's symbol and features, the content of the value that it came with, which neighbours it has, and
    what the dry run of its move shows. What it computes comes back only as a return.
    """

    def __init__(self, moves: Moves, vocabulary: Vocabulary) -> None:
        self._symbols, self._available = np.eye(len(moves.symbols), dtype=np.float32), moves.available()
        self._cuts, self._has_text = np.array(vocabulary.cuts, dtype=np.float32), vocabulary.text
        self._relation, self._place = np.array(moves.positions, dtype=np.int64).reshape(-1, 2).T
        self._places = np.bincount(self._relation, minlength=len(moves.relations)).clip(min=1)
        self.relations = tuple(
            f"{name or 'edge'}{f'#{place + 1}' if places > 1 else ''}"
            for name, places in zip(moves.relations, self._places, strict=True)
            for place in range(places)
        )
        self.width = len(moves.symbols) + RETURN_WIDTH + len(Timing) + len(moves.positions) + 2 * vocabulary.features
        self._shown: tuple[Edges, RuntimeGraph, torch.Tensor | None] | None = None
        self._neighbours: tuple[Edges, Indices] | None = None

    def __call__(self, state: ProblemState) -> Observation:
        store = state.store
        content, given = CONTENT[store.kind[..., 0], store.kind[..., 1]], ~store.computed & ~state.arrived
        parts = (
            self._symbols[store.symbol],
            content * given[..., None],
            state.offers.shows,
            store.edges.count[..., self._relation] > self._place,
            state.features,
            state.features > self._cuts,
        )
        graph, edge_features = self._graph(state)
        return Observation(
            features=torch.from_numpy(np.concatenate(parts, 2, dtype=np.float32)),
            present=torch.from_numpy(store.present),
            graph=graph,
            verdicts=torch.from_numpy(state.verdicts),
            returns=Returns(torch.from_numpy(state.arrived), torch.from_numpy(content * state.arrived[..., None])),
            available=torch.from_numpy(self._available[store.symbol]),
            edge_features=edge_features,
            text=np.array([example.text for example in state.examples], dtype=object) if self._has_text else None,
            spans=spans_of(state.examples, store.present.shape) if self._has_text else None,
        )

    def neighbours(self, edges: Edges) -> Indices:
        """`[batch, node, position]`; -1 where a node has no such neighbour."""
        known = self._neighbours
        if known is None or known[0] is not edges:
            has = edges.count[..., self._relation] > self._place
            edge = (edges.first[..., self._relation] + self._place) * has
            row = np.arange(len(edge))[:, None, None] * edges.target.shape[1]
            self._neighbours = known = edges, np.where(has, edges.target.take(row + edge), -1)
        return known[1]

    def _graph(self, state: ProblemState) -> tuple[RuntimeGraph, torch.Tensor | None]:
        """The same objects for as long as the edges are, so that an agent need not index them again."""
        edges, shown = state.store.edges, self._shown
        if shown is None or shown[0] is not edges:
            rows, relation = np.arange(len(edges.source))[:, None], edges.relation.clip(min=0)
            place = np.arange(edges.source.shape[1]) - edges.first[rows, edges.source, relation]
            lane = (self._places.cumsum() - self._places)[relation] + place.clip(0, self._places[relation] - 1)
            present = torch.from_numpy(state.store.present)
            graph = RuntimeGraph(
                keys=torch.zeros(*present.shape, 0),
                present=present,
                identities=torch.arange(present.shape[1]).expand_as(present),
                source=torch.from_numpy(edges.source),
                target=torch.from_numpy(edges.target),
                relation=torch.from_numpy(lane),
                weight=torch.from_numpy(edges.relation >= 0).float(),
                relation_names=self.relations,
            )
            features = state.edge_features[rows, edges.origin] * (edges.origin >= 0)[..., None]
            self._shown = shown = edges, graph, torch.from_numpy(features) if features.shape[2] else None
        return shown[1:]


def spans_of(examples: Iterable[Example], shape: tuple[int, ...]) -> torch.Tensor:
    """A node that has left the graph keeps its span, so that a text with masked spans stays the same."""
    spans = np.zeros((*shape, 2), dtype=np.int64)
    for row, example in zip(spans, examples, strict=True):
        for node, span in example.spans.items():
            row[node] = span
    return torch.from_numpy(spans)


def falsified(returns: Returns) -> Returns:
    """The same returns, each with the other truth value."""
    content = returns.content.clone()
    content[..., -2], content[..., -1] = -content[..., -2], 0
    return replace(returns, content=content)
