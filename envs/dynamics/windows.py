"""One episode: four past values of every node, a graph, and the next values."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from tensegra.attention import RuntimeGraph
from tensegra.batches import batched
from tensegra.rollout import Episodes

from .config import KEY_WIDTH, DynamicsConfig


@batched
class Window:
    """What a predictor is given. Node i is entity i, and reads the nodes that drive it."""

    history: Float[Tensor, "batch node lag"]
    """Oldest first."""
    graph: RuntimeGraph


@batched
class ForecastTargets:
    """What it is not given."""

    value: Float[Tensor, "batch node"]
    variance: Float[Tensor, " batch"]
    """What squared errors are divided by. It is NaN for an episode that the data cannot supply."""
    expected: Float[Tensor, "batch node"] | None = None
    """The value less its noise, which only a simulation knows."""


@batched
class Forecast:
    """A prediction, with the strengths of the bias if the predictor learns them."""

    value: Float[Tensor, "batch node"]
    strength: Float[Tensor, "batch head relation"] | None = None


def draw_keys(episodes: Episodes, stream: str, nodes: int) -> Float[Tensor, "batch node key_width"]:
    """A random unit key for each node."""
    return normalize(episodes.normal(stream, shape=(nodes, KEY_WIDTH)), dim=-1)


def show(
    adjacency: Float[Tensor, "batch relation node node"],
    keys: Float[Tensor, "batch node key_width"],
    names: tuple[str, ...],
    config: DynamicsConfig,
    owners: Episodes,
) -> RuntimeGraph:
    """The graph as a predictor sees it. A lighter corruption of one graph is part of every heavier one."""
    batch, relations, nodes, _ = adjacency.shape
    linked = (adjacency != 0).any(1)
    count = linked.sum((1, 2))
    if config.dropped:
        adjacency = adjacency * ~_pick(linked, count * config.dropped, owners, "dropped")[:, None]
    if config.added:
        false = _pick(~linked & ~torch.eye(nodes, dtype=torch.bool), count * config.added, owners, "added")
        kind = owners.integers("added kinds", relations, (1, nodes, nodes)) == torch.arange(relations)[:, None, None]
        adjacency = adjacency + (false[:, None] & kind)
    if config.permuted:
        order = owners.permutation("permuted", (nodes,))
        adjacency = adjacency.take_along_dim(order[:, None, :, None], 2).take_along_dim(order[:, None, None], 3)
    # Edges are listed by position, so that their order cannot tell the false from the true.
    flat = adjacency.flatten(1)
    present = flat != 0
    at = present.argsort(dim=1, descending=True, stable=True)[:, : int(present.sum(1).max())].contiguous()
    edges = at // nodes % nodes, at % nodes, at // nodes**2, flat.gather(1, at)
    identities = torch.arange(nodes).repeat(batch, 1)
    return RuntimeGraph(keys, torch.ones(batch, nodes, dtype=torch.bool), identities, *edges, names)


def _pick(among: Tensor, count: Tensor, owners: Episodes, stream: str) -> Tensor:
    """`count` of the marked pairs, rounded, or all if there are fewer."""
    draws = owners.uniform(stream, shape=tuple(among.shape[1:])).masked_fill(~among, 2).flatten(1)
    rank = draws.argsort(dim=1, stable=True).argsort(1)
    return (rank < count.round()[:, None]).view_as(among) & among
