"""Reads the nodes, keys and edges of a NetworkX graph through its methods, so NetworkX need not be installed."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from tensegra.errors import InputError

DEFAULT_RELATION = "edge"


def read_nodes(graph: Any, order: Sequence[Hashable] | None) -> dict[Hashable, int]:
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


def read_keys(graph: Any, entity_of: dict[Hashable, int], attribute: str) -> Float[Tensor, "entity key_width"] | None:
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


def read_edges(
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
