"""A one-block transformer over the nodes, whose arms differ in how the graph reaches it."""

from dataclasses import dataclass, replace
from enum import StrEnum

import torch
from einops import einsum
from torch import Tensor, nn

from tensegra.attention import GraphInput, RuntimeGraph, StructuralAttention
from tensegra.errors import InputError
from tensegra.options import check_ranges
from tensegra.rollout import Contract, Spec
from tensegra.runs.hub import Pretrained
from tensegra.workspace.config import MAX_WIDTH

from .config import HISTORY
from .windows import Forecast, Window

_MAX_PAIRS = 2**27


class Graph(StrEnum):
    """How the graph is used."""

    NONE = "none"
    SOFT = "soft"
    HARD = "hard"
    LEARNED = "learned"
    INPUT = "input"
    KEYS = "keys"


_PRIORS = {
    Graph.NONE: "no graph: every node may read every other",
    Graph.SOFT: "each head has a fixed bias towards the neighbours along one relation",
    Graph.HARD: "each head reads only the neighbours along one relation",
    Graph.LEARNED: "each head has a bias for each relation, learned from a start of zero",
    Graph.INPUT: "each token carries the mean history of its neighbours, split by relation",
    Graph.KEYS: "each token carries its own key and the keys of its neighbours",
}


@dataclass(frozen=True)
class ForecasterConfig:
    """The size and the parts of a `Forecaster`.

    `graph` says how the graph reaches the model. `soft` and `hard` need a head for each relation.

    - `none`: not at all.
    - `soft`: as a fixed bias. Head h follows relation h mod `relations`, and can read any node.
    - `hard`: as a mask. Head h reads only the neighbours along that relation.
    - `learned`: as a bias for each head and relation, learned from zero.
    - `input`: a token carries its neighbours' mean history, by relation. This is one round of message passing.
    - `keys`: a token carries its neighbours' keys, through `GraphInput`, and attention must learn to match them.
    """

    graph: Graph = Graph.SOFT
    typed: bool = True
    """Keep the relations apart. Otherwise they are merged into one."""
    strength: float = 2.0
    """Of the fixed bias, under `soft` and `hard`."""
    identities: bool = False
    """Embed each node's key, so that a graph that never changes can be learned from the data."""
    width: int = 32
    heads: int = 4

    def __post_init__(self) -> None:
        check_ranges(self, width=(1, MAX_WIDTH), heads=(1, MAX_WIDTH), strength=(-100, 100))


class _NeighbourInput(nn.Module):
    """One round of message passing, ahead of plain attention."""

    def __init__(self, spec: Spec, relations: int, config: ForecasterConfig) -> None:
        super().__init__()
        self.embed = nn.Linear(relations * spec.features, config.width, bias=False)

    def forward(self, history: Tensor, graph: RuntimeGraph) -> Tensor:
        adjacency = graph.dense()
        total = adjacency.sum((1, 3), keepdim=True)
        means = einsum(adjacency / total.masked_fill(total == 0, 1), history, "b r i j, b j lag -> b i r lag")
        embedded: Tensor = self.embed(means.flatten(2))
        return embedded


class _KeyInput(nn.Module):
    """The graph alone as features: attention must learn to find a neighbour by its key."""

    def __init__(self, spec: Spec, relations: int, config: ForecasterConfig) -> None:
        super().__init__()
        self.graph_input = GraphInput(spec.key_width, relations, config.width)

    def forward(self, history: Tensor, graph: RuntimeGraph) -> Tensor:
        embedded: Tensor = self.graph_input(self.graph_input.describe(graph.keys, graph))
        return embedded


_INPUTS = {Graph.INPUT: _NeighbourInput, Graph.KEYS: _KeyInput}


class Forecaster(nn.Module, Pretrained):
    """The predictor for `DynamicsTask`, which attends among the nodes.

    A token is a node's history. There is no norm, since the size of a value is the signal.
    """

    def __init__(self, spec: Spec, config: ForecasterConfig | None = None) -> None:
        super().__init__()
        if spec.features != HISTORY or spec.operations or not spec.relations:
            raise InputError("agent forecaster is for env=dynamics")
        self.spec = spec
        self.config = config = config or ForecasterConfig()
        width, relations = config.width, len(spec.relations) if config.typed else 1
        fixed, hard = config.graph in (Graph.SOFT, Graph.HARD), config.graph == Graph.HARD
        self._biased = fixed or config.graph == Graph.LEARNED
        if fixed and config.heads < relations:
            raise InputError(
                f"graph={config.graph} needs a head for each of the {relations} relations, but has {config.heads}; "
                "raise agent.heads, or use agent.graph=learned or agent.typed=false"
            )
        self.embed = nn.Linear(spec.features, width)
        self.attention = StructuralAttention(
            width,
            config.heads,
            spec.relations if config.typed else ("any",),
            hard=hard,
            dedicated=hard,
            sink=True,
            length_scaled=True,
            strength=config.strength if fixed else 0.0,
        )
        if config.graph != Graph.LEARNED:
            # A fixed strength is a setting, and belongs neither to the optimiser nor to the checkpoint's weights.
            strength = self.attention.strength.detach()
            del self.attention.strength
            self.attention.register_buffer("strength", strength, persistent=False)
        self.feed_forward = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
        self.answer = nn.Linear(width, 1)
        # Drawn by every arm, and the graph's own part last, so that the arms of a seed start alike.
        identity = nn.Linear(spec.key_width, width, bias=False)
        self.identity = identity if config.identities else None
        self.graph_input = _INPUTS[config.graph](spec, relations, config) if config.graph in _INPUTS else None

    @property
    def contract(self) -> Contract:
        config = self.config
        inputs = {
            f"each node's last {HISTORY} values": True,
            "each node's key": config.identities or config.graph == Graph.KEYS,
            "the graph's edges": config.graph != Graph.NONE,
            "the type of each edge": config.graph != Graph.NONE and config.typed,
        }
        priors = ("all nodes share their weights", "logits grow with the log of the number of nodes read")
        return Contract(tuple(name for name, given in inputs.items() if given), priors=(*priors, _PRIORS[config.graph]))

    def predict(self, inputs: Window) -> Forecast:
        """Each node's next value."""
        batch, nodes, _ = inputs.history.shape
        graph = inputs.graph
        if batch * nodes**2 * (self.config.heads + len(graph.relation_names)) > _MAX_PAIRS:
            raise InputError(f"{batch:,} episodes of {nodes:,} nodes are too many at once; lower trainer.episodes")
        if not self.config.typed:
            graph = replace(graph, relation=torch.zeros_like(graph.relation), relation_names=("any",))
        x = self.embed(inputs.history)
        if self.identity is not None:
            x = x + self.identity(graph.keys * self.spec.key_width**0.5)
        if self.graph_input is not None:
            x = x + self.graph_input(inputs.history, graph)
        binding, relations = self._structure(graph, x)
        x = x + self.attention(x, query_binding=binding, key_binding=binding, relations=relations)
        value = self.answer(x + self.feed_forward(x))[..., 0]
        if self.config.graph != Graph.LEARNED:
            return Forecast(value)
        return Forecast(value, self.attention.strength.detach().expand(batch, -1, len(self.spec.relations)))

    def _structure(self, graph: RuntimeGraph, x: Tensor) -> tuple[Tensor, Tensor]:
        """Token i is entity i. Without a bias, attention is handed one entity that nothing is bound to."""
        batch, nodes, _ = x.shape
        if self._biased:
            return torch.eye(nodes, device=x.device).expand(batch, -1, -1), graph.dense()
        return x.new_zeros(batch, nodes, 1), x.new_zeros(1, len(graph.relation_names), 1, 1)
