"""The traversal task's predictor, and what its arms swap: how a hop reads the memory and writes its next identity."""

from dataclasses import dataclass, replace
from enum import StrEnum

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from tensegra.attention import (
    GraphInput,
    Grounding,
    IdentityGrounding,
    align_grounding,
    key_write,
    pointer_write,
)
from tensegra.attention.taps import head_taps, structural_pattern
from tensegra.batches import batched
from tensegra.errors import InputError
from tensegra.options import check_ranges
from tensegra.rollout import Contract, Spec
from tensegra.runs.hub import Pretrained
from tensegra.taps import Tap
from tensegra.workspace.config import MAX_WIDTH
from tensegra.workspace.perception import feed_forward

from .task import PADDING, TraversalInputs, TraversalPrediction, TraversalTask

_STRENGTH, _TEMPERATURE, _SAME_KEY = 4.0, 0.25, 0.99


class Graph(StrEnum):
    """How the graph reaches attention."""

    BIAS = "bias"
    INPUT = "input"
    NONE = "none"


class Write(StrEnum):
    """Where the state's next identity comes from."""

    MIXED = "mixed"
    KEYS = "keys"
    POINTER = "pointer"


class Grounds(StrEnum):
    """Which channels grounding reads."""

    MIXED = "mixed"
    IDENTITY = "identity"


_GROUNDINGS = {Grounds.MIXED: Grounding, Grounds.IDENTITY: IdentityGrounding}


@dataclass(frozen=True)
class WalkerConfig:
    """The settings of a `Walker`. `grounding`, `aligned` and `above_chance` concern `graph=bias` alone.

    - `graph`: `bias` grounds the state and the tokens, and biases attention. With `input`, tokens carry their
      predecessors' keys, and are matched to entities exactly, which the bias has to learn. `none` never reads the
      graph.
    - `write`: the next identity is `(P_q A_r) · keys` (`pointer`, which needs the bias), the attention-weighted mean of
      the tokens' keys (`keys`), or whatever the cell computes (`mixed`).
    - `grounding`: it reads the `identity` channels alone, or all of them (`mixed`).
    """

    graph: Graph = Graph.BIAS
    write: Write = Write.POINTER
    grounding: Grounds = Grounds.IDENTITY
    aligned: bool = False
    """Start with a grounding that already binds equal keys."""
    above_chance: bool = True
    """The null entity takes any match that random keys could reach by chance, given the number of nodes."""
    width: int = 32
    """Of the content, and of a head."""

    def __post_init__(self) -> None:
        check_ranges(self, width=(1, MAX_WIDTH))
        if self.graph != Graph.BIAS and self.write == Write.POINTER:
            raise InputError(f"write=pointer needs graph=bias; with graph={self.graph}, use write=keys or write=mixed")
        if self.graph != Graph.BIAS and self.aligned:
            raise InputError(f"aligned=true needs graph=bias, since graph={self.graph} grounds nothing")


@batched
class Memory:
    """The encoded tokens, which stay the same over an episode's hops."""

    inputs: TraversalInputs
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
    """Attention by content alone. It never looks at the graph.

    Its sites have one row, the state, and one head and one relation: those that the hop asks for.
    """

    def __init__(self) -> None:
        super().__init__()
        self.relation_bias = Tap(relations=["asked"])
        self.pattern, self.head_output = head_taps(["asked"])

    def prepare(self, memory: Memory, tokens: Tensor) -> Memory:
        """Add what this reader needs, once an episode."""
        return memory

    def forward(self, memory: Memory, state: Tensor, query: Tensor, relation: Tensor) -> Hop:
        nothing = query.new_zeros(*memory.values.shape[:2], 1)
        unbiased = nothing[:, :1], nothing[:, :1], nothing, query.new_zeros(1, 1)
        return Hop(*self.attend(memory, query, relation, *unbiased))

    def attend(
        self,
        memory: Memory,
        query: Tensor,
        relation: Tensor,
        state: Tensor,
        adjacency: Tensor,
        tokens: Tensor,
        strength: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The weights and what they read. With one query, there is nothing for the fused path to save."""
        weights = structural_pattern(
            self,
            query[:, None],
            along(memory.addresses, relation)[:, None],
            query_binding=state,
            key_binding=tokens,
            relations=adjacency[:, None],
            strength=strength,
            length_scaled=True,
        ).to(memory.values.dtype)
        return weights[:, 0], self.head_output(weights @ memory.values[:, None])[:, 0]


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
        graph = memory.inputs.graph
        reverse = replace(graph, source=graph.target, target=graph.source)
        features = self.graph_input.describe(memory.inputs.keys, reverse)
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
        graph = memory.inputs.graph
        _, logits = self.grounding.logits(tokens, graph)
        return replace(memory, adjacency=graph.dense(), token_logits=logits, binding=logits.softmax(-1)[..., :-1])

    def forward(self, memory: Memory, state: Tensor, query: Tensor, relation: Tensor) -> Hop:
        assert memory.adjacency is not None
        assert memory.binding is not None
        logits, _ = self.grounding.logits(state, memory.inputs.graph)
        binding, adjacency = logits.softmax(-1)[..., :-1], along(memory.adjacency, relation)
        weights, read = self.attend(memory, query, relation, binding, adjacency, memory.binding, self.strength)
        return Hop(weights, read, logits, binding, adjacency)


def write_mixed(proposed: Tensor, hop: Hop, inputs: TraversalInputs) -> Tensor:
    """The next identity is whatever the cell computed, from identity and content alike."""
    return proposed


def write_keys(proposed: Tensor, hop: Hop, inputs: TraversalInputs) -> Tensor:
    """The next identity is the weighted mean of the keys of the tokens that were read."""
    return as_identity(key_write(hop.weights, inputs.keys))


def write_pointer(proposed: Tensor, hop: Hop, inputs: TraversalInputs) -> Tensor:
    """The next identity is the key of the successor of the entity that the state was bound to."""
    assert hop.binding is not None
    assert hop.adjacency is not None
    return as_identity(pointer_write(hop.binding, hop.adjacency, inputs.graph.keys))


_WRITES = {Write.MIXED: write_mixed, Write.KEYS: write_keys, Write.POINTER: write_pointer}


def as_identity(keys: Tensor) -> Tensor:
    """Scale keys like the normalised channels beside them. A blend of keys is short, and would blur the next read."""
    scale: float = keys.shape[-1] ** 0.5
    return normalize(keys, dim=-1, eps=1e-4) * scale


def along(by_relation: Tensor, relation: Tensor) -> Tensor:
    """Each episode's slice of `[batch, relation, ...]`."""
    first = torch.arange(len(relation), device=relation.device) * by_relation.shape[1]
    return by_relation.flatten(0, 1).index_select(0, first + relation)


class Walker(nn.Module, Pretrained):
    """A recurrent predictor for `TraversalTask`, which takes one step a hop.

    The state and each token are `[identity, content]`. A hop reads the memory, and one cell updates the state.
    """

    def __init__(self, spec: Spec, config: WalkerConfig | None = None) -> None:
        super().__init__()
        if spec != TraversalTask.spec:
            raise InputError("agent walker is for env=traversal")
        self.spec = spec
        self.config = config = config or WalkerConfig()
        width, relations = spec.key_width + config.width, len(spec.relations)
        self.payload = nn.Embedding(spec.features, config.width)
        self.query = nn.Linear(width, relations * config.width)
        self.address = nn.Linear(width, relations * config.width, bias=False)
        self.value = nn.Linear(width, width)
        self.merge = nn.Linear(2 * width, width)
        self.feed_forward = feed_forward(width)
        self.norm = nn.LayerNorm(width)
        self.answer = nn.Linear(width, spec.reports)
        # Last, so that every arm of a seed has drawn the weights above alike.
        self.reader = _reader(spec, config)

    @property
    def contract(self) -> Contract:
        config, biased = self.config, self.config.graph == Graph.BIAS
        inputs = ("each token's key and payload", "the start key", "the relation of each hop")
        priors = {
            "one recurrent step a hop, in which the hop's relation selects the attention head": True,
            "the state starts with the start key in its identity channels": True,
            "logits grow with the log of the number of choices": True,
            "the hop's relation selects the adjacency matrix, whose bias starts strong": biased,
            "grounding is a cosine of learned projections, with a null entity": biased,
            "grounding reads the identity channels alone": biased and config.grounding == Grounds.IDENTITY,
            "a match must beat what random keys reach by chance": biased and config.above_chance,
            "grounding starts aligned, so equal keys bind before any training": config.aligned,
            "tokens are matched to entities exactly, and carry their predecessors' keys": config.graph == Graph.INPUT,
            "attention compares by cosine, and each head starts on its own relation": config.graph == Graph.INPUT,
            "the next identity is the attention-weighted mean of the tokens' keys": config.write == Write.KEYS,
            "the next identity is the key of the bound entity's successor": config.write == Write.POINTER,
        }
        graph = () if config.graph == Graph.NONE else ("the graph, with its entities' keys",)
        return Contract((*inputs, *graph), priors=tuple(prior for prior, holds in priors.items() if holds))

    def predict(self, inputs: TraversalInputs) -> TraversalPrediction:
        """Follow each episode's relations to the end, and predict the payload there."""
        heads, key_width = (len(self.spec.relations), self.config.width), self.spec.key_width
        tokens = torch.cat([as_identity(inputs.keys), self.payload(inputs.payloads)], -1)
        addresses = self.address(tokens).unflatten(-1, heads).transpose(1, 2).contiguous()
        memory = self.reader.prepare(Memory(inputs, addresses, self.value(tokens)), tokens)
        state = nn.functional.pad(as_identity(inputs.start), (0, self.config.width))[:, None]
        reads, logits = [], []
        for asked in inputs.relations.unbind(1):
            relation = asked.clamp(min=0)
            query = along(self.query(state[:, 0]).unflatten(-1, heads), relation)[:, None]
            hop = self.reader(memory, state, query, relation)
            merged = self.merge(torch.cat([state, hop.read], -1))
            proposed = self.norm(merged + self.feed_forward(merged))
            identity = _WRITES[self.config.write](proposed[..., :key_width], hop, inputs)
            moved = torch.cat([identity, proposed[..., key_width:]], -1)
            state = torch.where((asked == PADDING)[:, None, None], state, moved)
            reads.append(hop.weights)
            logits.append(hop.state_logits)
        state_logits = None if memory.token_logits is None else torch.cat(logits, 1)
        return TraversalPrediction(self.answer(state[:, 0]), torch.cat(reads, 1), state_logits, memory.token_logits)


def _reader(spec: Spec, config: WalkerConfig) -> PlainReader:
    if config.graph == Graph.NONE:
        return PlainReader()
    if config.graph == Graph.INPUT:
        return InputReader(spec.key_width, len(spec.relations), config.width)
    width = spec.key_width + config.width
    grounding = _GROUNDINGS[config.grounding](width, spec.key_width, above_chance=config.above_chance)
    if config.aligned:
        align_grounding(grounding)
    return BiasReader(grounding)
