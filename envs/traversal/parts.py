"""The parts that a walker's arms swap: how a hop reads the memory, and how it writes its next identity."""

from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from tensegra.attention import GraphInput, Grounding, key_write, pointer_write, reference_attention
from tensegra.batches import batched

from .task import Journey

_STRENGTH, _TEMPERATURE, _SAME_KEY = 4.0, 0.25, 0.99


@batched
class Memory:
    """What stays the same over the hops of a journey."""

    journey: Journey
    addresses: Float[Tensor, "batch relation token dim"]
    """The keys of attention, with a head for each relation."""
    values: Float[Tensor, "batch token width"]
    adjacency: Float[Tensor, "batch relation entity entity"] | None = None
    token_logits: Float[Tensor, "batch token choice"] | None = None
    binding: Float[Tensor, "batch token entity"] | None = None


@batched
class Hop:
    """What one hop read. The last three exist where the state was grounded."""

    weights: Float[Tensor, "batch 1 token"]
    read: Float[Tensor, "batch 1 width"]
    state_logits: Float[Tensor, "batch 1 choice"] | None = None
    binding: Float[Tensor, "batch 1 entity"] | None = None
    adjacency: Float[Tensor, "batch entity entity"] | None = None


class PlainReader(nn.Module):
    """Attention by content alone. It never looks at the graph."""

    def prepare(self, memory: Memory, tokens: Tensor) -> Memory:
        """Add what this reader needs, once a journey."""
        return memory

    def forward(self, memory: Memory, state: Tensor, query: Tensor, relation: Tensor) -> Hop:
        nothing = query.new_zeros(*memory.values.shape[:2], 1)
        return Hop(*_attend(memory, query, relation, nothing[:, :1], nothing[:, :1], nothing, query.new_zeros(1, 1)))


class InputReader(PlainReader):
    """Plain attention over tokens that also carry the keys of their predecessors.

    As under the bias, a head starts on its own relation, a token that matches no entity has no edges, and keys are
    compared by cosine at a learned temperature.
    """

    def __init__(self, key_width: int, relations: int, dim: int) -> None:
        super().__init__()
        self.graph_input = GraphInput(key_width, relations, relations * dim)
        codes = (nn.init.orthogonal_(torch.empty(dim, key_width), gain=dim**0.5) for _ in range(relations))
        with torch.no_grad():
            self.graph_input.embed.weight.copy_(pad(torch.block_diag(*codes), (key_width, 1)))
        self.log_temperature = nn.Parameter(torch.tensor(_TEMPERATURE).log())

    def prepare(self, memory: Memory, tokens: Tensor) -> Memory:
        # With predecessors rather than successors, one match of keys is one hop, as it is under the bias.
        graph = memory.journey.graph
        reverse = replace(graph, source=graph.target, target=graph.source)
        features = self.graph_input.describe(memory.journey.keys, reverse)
        written = self.graph_input(features * (features[..., -1:] > _SAME_KEY))
        by_relation = written.unflatten(-1, (len(graph.relation_names), -1)).transpose(1, 2)
        return replace(memory, addresses=normalize(memory.addresses + by_relation, dim=-1))

    def forward(self, memory: Memory, state: Tensor, query: Tensor, relation: Tensor) -> Hop:
        sharpened = normalize(query, dim=-1) * query.shape[-1] ** 0.5 / self.log_temperature.exp()
        return super().forward(memory, state, sharpened, relation)


class BiasReader(PlainReader):
    """Attention biased by `P_q A_r P_kᵀ`, with the state grounded afresh at every hop."""

    def __init__(self, grounding: Grounding) -> None:
        super().__init__()
        self.grounding = grounding
        self.strength = nn.Parameter(torch.full((1, 1), _STRENGTH))

    def prepare(self, memory: Memory, tokens: Tensor) -> Memory:
        graph = memory.journey.graph
        _, logits = self.grounding.logits(tokens, graph)
        return replace(memory, adjacency=graph.dense(), token_logits=logits, binding=logits.softmax(-1)[..., :-1])

    def forward(self, memory: Memory, state: Tensor, query: Tensor, relation: Tensor) -> Hop:
        assert memory.adjacency is not None
        assert memory.binding is not None
        logits, _ = self.grounding.logits(state, memory.journey.graph)
        binding, adjacency = logits.softmax(-1)[..., :-1], along(memory.adjacency, relation)
        weights, read = _attend(memory, query, relation, binding, adjacency, memory.binding, self.strength)
        return Hop(weights, read, logits, binding, adjacency)


def write_mixed(proposed: Tensor, hop: Hop, journey: Journey) -> Tensor:
    """Whatever the cell computed, from identity and content alike."""
    return proposed


def write_keys(proposed: Tensor, hop: Hop, journey: Journey) -> Tensor:
    """The keys of the tokens that were read."""
    return as_identity(key_write(hop.weights, journey.keys))


def write_pointer(proposed: Tensor, hop: Hop, journey: Journey) -> Tensor:
    """The key of the successor of the entity that the state was bound to."""
    assert hop.binding is not None
    assert hop.adjacency is not None
    return as_identity(pointer_write(hop.binding, hop.adjacency, journey.graph.keys))


def as_identity(keys: Tensor) -> Tensor:
    """At the scale of the normalised channels beside it. A blend of keys is short, and would blur the next read."""
    scale: float = keys.shape[-1] ** 0.5
    return normalize(keys, dim=-1, eps=1e-4) * scale


def along(by_relation: Tensor, relation: Tensor) -> Tensor:
    """Each episode's slice of `[batch, relation, ...]`."""
    first = torch.arange(len(relation), device=relation.device) * by_relation.shape[1]
    return by_relation.flatten(0, 1).index_select(0, first + relation)


def _attend(
    memory: Memory, query: Tensor, relation: Tensor, state: Tensor, adjacency: Tensor, tokens: Tensor, strength: Tensor
) -> tuple[Tensor, Tensor]:
    # With one query there is nothing for the fused path to save, and the weights are needed.
    read, weights = reference_attention(
        query[:, None],
        along(memory.addresses, relation)[:, None],
        memory.values[:, None],
        query_binding=state,
        key_binding=tokens,
        relations=adjacency[:, None],
        strength=strength,
        length_scaled=True,
    )
    return weights[:, 0], read[:, 0]
