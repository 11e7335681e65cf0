"""Batches of graphs that arrive with the input: entities with keys, and typed, weighted edges between them."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tensegra.attention.shapes import Axes, check_positive, check_range
from tensegra.batches import batched
from tensegra.errors import InputError

DEFAULT_RELATION = "edge"


@batched
class RuntimeGraph:
    """Entities and a padded edge list. An edge from source to target means that the source reads the target.

    The plain constructor checks nothing; the `from_*` constructors and `stack` do. An edge of weight 0 is padding,
    an edge that touches an absent entity never counts, and parallel edges of one relation add up.
    """

    keys: Float[Tensor, "batch entity key_width"]
    present: Bool[Tensor, "batch entity"]
    identities: Int64[Tensor, "batch entity"]
    source: Int64[Tensor, "batch edge"]
    target: Int64[Tensor, "batch edge"]
    relation: Int64[Tensor, "batch edge"]
    weight: Float[Tensor, "batch edge"]
    relation_names: tuple[str, ...]

    @classmethod
    def from_dense(
        cls,
        relations: Tensor,
        keys: Tensor,
        *,
        present: Tensor | None = None,
        identities: Tensor | None = None,
        relation_names: Sequence[str] | None = None,
    ) -> "RuntimeGraph":
        """Build a batch from `relations [batch, relation, source, target]` and `keys [batch, entity, key_width]`."""
        axes = Axes() if relation_names is None else Axes(relation=len(relation_names))
        axes.check("keys", keys, "batch entity key_width")
        axes.check("relations", relations, "batch relation entity entity")
        axes.check("present", present, "batch entity", torch.bool)
        axes.check("identities", identities, "batch entity", torch.long)
        check_positive(batch=len(keys))
        edges = pad_sequence([one.nonzero() for one in relations], batch_first=True)
        weight = pad_sequence([one[one != 0] for one in relations], batch_first=True)
        relation, source, target = edges.unbind(-1)
        names = _names(relation_names, relations.shape[1])
        return cls._checked(keys, present, identities, source, target, relation, weight, names)

    @classmethod
    def from_edge_index(
        cls,
        edge_index: Tensor,
        keys: Tensor,
        *,
        relation: Tensor | None = None,
        weight: Tensor | None = None,
        identities: Tensor | None = None,
        relation_names: Sequence[str] | None = None,
    ) -> "RuntimeGraph":
        """Build a batch of one from `edge_index [2, edge]` (sources, then targets) and `keys [entity, key_width]`."""
        axes = Axes(ends=2)
        axes.check("keys", keys, "entity key_width")
        axes.check("edge_index", edge_index, "ends edge", torch.long)
        axes.check("relation", relation, "edge", torch.long)
        axes.check("weight", weight, "edge")
        axes.check("identities", identities, "entity", torch.long)
        source, target = edge_index
        count = 1 if relation is None or not len(relation) else int(relation.max()) + 1
        # Constants, until `_checked` copies them.
        relation = source.new_zeros(()).expand_as(source) if relation is None else relation
        weight = source.new_ones(()).expand_as(source) if weight is None else weight
        identities = None if identities is None else identities[None]
        names = _names(relation_names, count)
        check_range("edge_index", edge_index, len(keys))
        check_range("relation", relation, len(names))
        edges = source[None], target[None], relation[None], weight[None]
        return cls._checked(keys[None], None, identities, *edges, names)

    @classmethod
    def from_networkx(
        cls,
        graph: Any,
        *,
        nodes: Sequence[Hashable] | None = None,
        relation_names: Sequence[str] | None = None,
        relation: str = "relation",
        weight: str = "weight",
        key: str = "key",
        key_width: int = 32,
        generator: torch.Generator | None = None,
    ) -> "RuntimeGraph":
        """Build a batch of one from any NetworkX graph. An undirected edge is read both ways.

        Entity `i` is `nodes[i]`, by default `list(graph)[i]`. `relation`, `weight` and `key` name attributes. If no
        node has a key, each gets a fresh random one of `key_width`, drawn from `generator`.
        """
        entity_of = _networkx_nodes(graph, nodes)
        keys = _networkx_keys(graph, entity_of, key)
        if keys is None:
            check_positive(key_width=key_width)
            keys = torch.randn(len(entity_of), key_width, generator=generator)
        edges, weights, names = _networkx_edges(graph, entity_of, relation, weight, relation_names)
        return cls.from_edge_index(edges[:2], keys, relation=edges[2], weight=weights, relation_names=names)

    @classmethod
    def stack(cls, graphs: Sequence["RuntimeGraph"]) -> "RuntimeGraph":
        """Join batches into one, padded to the most entities and the most edges. A padded identity is -1."""
        if not graphs:
            raise InputError("there are no graphs to stack")
        names, key_width = graphs[0].relation_names, graphs[0].keys.shape[-1]
        for number, graph in enumerate(graphs):
            Axes(key_width=key_width).check(f"the keys of graph {number}", graph.keys, "batch entity key_width")
            if graph.relation_names != names:
                raise InputError(
                    f"graph {number} has the relations {graph.relation_names}, but graph 0 has {names}; "
                    "build them with the same relation_names"
                )

        def padded(field: str, fill: int = 0) -> Tensor:
            rows = [row for graph in graphs for row in getattr(graph, field)]
            return pad_sequence(rows, batch_first=True, padding_value=fill)

        edges = padded("source"), padded("target"), padded("relation"), padded("weight")
        return cls(padded("keys"), padded("present"), padded("identities", -1), *edges, names)

    def with_inverses(self) -> "RuntimeGraph":
        """Add the reverse of every edge: of R relations, relation `R + r` is the inverse of `r`."""
        return replace(
            self,
            source=torch.cat([self.source, self.target], 1),
            target=torch.cat([self.target, self.source], 1),
            relation=torch.cat([self.relation, self.relation + len(self.relation_names)], 1),
            weight=torch.cat([self.weight, self.weight], 1),
            relation_names=self.relation_names + tuple(f"inverse {name}" for name in self.relation_names),
        )

    def dense(self) -> Float[Tensor, "batch relation entity entity"]:
        """The adjacency matrices A[relation, source, target]. On a GPU, the host does not wait for them."""
        (batch, entities), relations = self.present.shape, len(self.relation_names)
        empty = self.weight.new_zeros(batch, relations, entities, entities)
        if not empty.numel():
            return empty
        real = self.weight != 0  # Padding may hold any index.
        relation, source, target = (index * real for index in (self.relation, self.source, self.target))
        live = real & self.present.gather(1, source) & self.present.gather(1, target)
        cell = (relation * entities + source) * entities + target
        return empty.flatten(1).scatter_add_(1, cell, self.weight.where(live, 0)).view_as(empty)

    @classmethod
    def _checked(
        cls,
        keys: Tensor,
        present: Tensor | None,
        identities: Tensor | None,
        source: Tensor,
        target: Tensor,
        relation: Tensor,
        weight: Tensor,
        names: tuple[str, ...],
    ) -> "RuntimeGraph":
        batch, entities, _ = keys.shape
        if not keys.is_floating_point():
            raise InputError(f"keys must be floating point, but have type {keys.dtype}")
        if not (keys if present is None else keys[present]).isfinite().all():
            raise InputError("keys must be finite, but hold NaN or infinity")
        if weight.is_floating_point() and not weight.isfinite().all():
            raise InputError("edge weights must be finite, but hold NaN or infinity")
        if present is None:
            present = keys.new_ones(batch, entities, dtype=torch.bool)
        if identities is None:
            identities = torch.arange(entities, device=keys.device).expand(batch, -1)
        else:
            _check_distinct(identities, present)
        # Copies, so that writing to the caller's tensors later does not change the graph.
        tensors = keys, present, identities, source, target, relation, weight.to(keys.dtype)
        keys, present, identities, source, target, relation, weight = (tensor.clone() for tensor in tensors)
        return cls(keys, present, identities, source, target, relation, weight, names)


def live_edges(graph: RuntimeGraph) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The episode, relation, source, target and weight of every edge that counts, flat."""
    at = live_places(graph)
    return at[0], graph.relation[at], graph.source[at], graph.target[at], graph.weight[at]


def live_places(graph: RuntimeGraph) -> tuple[Tensor, Tensor]:
    """The episode of every edge that counts, and its place in that episode's list."""
    episode, edge = graph.weight.nonzero(as_tuple=True)
    live = graph.present[episode, graph.source[episode, edge]] & graph.present[episode, graph.target[episode, edge]]
    return episode[live], edge[live]


def _check_distinct(identities: Tensor, present: Tensor) -> None:
    for episode, (row, real) in enumerate(zip(identities, present, strict=True)):
        values, counts = row[real].unique(return_counts=True)
        if (counts > 1).any():
            raise InputError(f"graph {episode} gives the identity {int(values[counts > 1][0])} to several entities")


def _names(given: Sequence[str] | None, count: int) -> tuple[str, ...]:
    if given is None:
        return tuple(map(str, range(count)))
    if isinstance(given, str) or len(set(given)) != len(given):
        raise InputError(f"relation_names must be a sequence of different names, but is {given!r}")
    return tuple(given)


def _networkx_nodes(graph: Any, order: Sequence[Hashable] | None) -> dict[Hashable, int]:
    """Number the nodes in the given order, or else in the graph's own."""
    if not all(hasattr(graph, method) for method in ("nodes", "edges", "is_directed")):
        raise InputError(f"expected a NetworkX graph, but got {type(graph).__name__}")
    entity_of: dict[Hashable, int] = {}
    for node in graph.nodes if order is None else order:
        if node not in graph.nodes:
            raise InputError(f"nodes lists {node!r}, which is not in the graph")
        if node in entity_of:
            raise InputError(f"nodes lists {node!r} twice")
        entity_of[node] = len(entity_of)
    for node in graph.nodes:
        if node not in entity_of:
            raise InputError(f"nodes leaves out {node!r}")
    return entity_of


def _networkx_keys(
    graph: Any, entity_of: dict[Hashable, int], attribute: str
) -> Float[Tensor, "entity key_width"] | None:
    """The key of each node, or None if no node has one."""
    if not any(attribute in graph.nodes[node] for node in entity_of):
        return None
    keys: list[Tensor] = []
    for node in entity_of:
        if attribute not in graph.nodes[node]:
            raise InputError(f"node {node!r} has no {attribute!r}, though other nodes do")
        try:
            key = torch.as_tensor(graph.nodes[node][attribute], dtype=torch.get_default_dtype())
        except (TypeError, ValueError) as error:
            raise InputError(f"the {attribute!r} of node {node!r} must be a vector of numbers") from error
        if key.ndim != 1 or (keys and key.shape != keys[0].shape):
            expected = len(keys[0]) if keys else "key_width"
            raise InputError(
                f"the {attribute!r} of node {node!r} must have shape [{expected}], but has {list(key.shape)}"
            )
        keys.append(key)
    return torch.stack(keys)


def _networkx_edges(
    graph: Any, entity_of: dict[Hashable, int], relation: str, weight: str, names: Sequence[str] | None
) -> tuple[Int64[Tensor, "3 edge"], Float[Tensor, " edge"], Sequence[str]]:
    """Rows of sources, targets and relations; the weights; and the relation names, sorted unless they were given."""
    edges = [(u, v, str(data.get(relation, DEFAULT_RELATION)), data) for u, v, data in graph.edges(data=True)]
    if not graph.is_directed():
        edges += [(v, u, name, data) for u, v, name, data in edges if u != v]
    if names is None:
        names = sorted({name for _, _, name, _ in edges}) or [DEFAULT_RELATION]
    number_of = {name: number for number, name in enumerate(names)}
    rows, weights = [], []
    for u, v, name, data in edges:
        if name not in number_of:
            raise InputError(f"edge {(u, v)!r} has the relation {name!r}, which is not one of {names!r}")
        try:
            weights.append(float(data.get(weight, 1.0)))
        except (TypeError, ValueError) as error:
            raise InputError(f"the {weight!r} of edge {(u, v)!r} must be a number, but is {data[weight]!r}") from error
        rows.append((entity_of[u], entity_of[v], number_of[name]))
    return torch.tensor(rows, dtype=torch.long).view(-1, 3).T, torch.tensor(weights), names
