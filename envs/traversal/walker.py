"""A recurrent predictor that takes one step a hop."""

from dataclasses import dataclass
from enum import StrEnum

import torch
from torch import nn

from tensegra.agents.options import MAX_WIDTH
from tensegra.attention import Grounding, IdentityGrounding, align_grounding
from tensegra.errors import InputError
from tensegra.options import check_ranges
from tensegra.rollout import Contract, Spec
from tensegra.runs.hub import Pretrained
from tensegra.workspace.perception import feed_forward

from . import parts
from .task import PADDING, Journey, TraversalTask, Walk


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


_WRITES = {Write.MIXED: parts.write_mixed, Write.KEYS: parts.write_keys, Write.POINTER: parts.write_pointer}
_GROUNDINGS = {Grounds.MIXED: Grounding, Grounds.IDENTITY: IdentityGrounding}


@dataclass(frozen=True)
class WalkerConfig:
    """The parts of a `Walker`. `grounding`, `aligned` and `above_chance` concern `graph=bias` alone."""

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


class Walker(nn.Module, Pretrained):
    """The state and each token are `[identity, content]`. A hop reads the memory, and one cell updates the state."""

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

    def predict(self, inputs: Journey) -> Walk:
        """Walk each journey to its end."""
        heads, key_width = (len(self.spec.relations), self.config.width), self.spec.key_width
        tokens = torch.cat([parts.as_identity(inputs.keys), self.payload(inputs.payloads)], -1)
        addresses = self.address(tokens).unflatten(-1, heads).transpose(1, 2).contiguous()
        memory = self.reader.prepare(parts.Memory(inputs, addresses, self.value(tokens)), tokens)
        state = nn.functional.pad(parts.as_identity(inputs.start), (0, self.config.width))[:, None]
        reads, logits = [], []
        for asked in inputs.relations.unbind(1):
            relation = asked.clamp(min=0)
            query = parts.along(self.query(state[:, 0]).unflatten(-1, heads), relation)[:, None]
            hop = self.reader(memory, state, query, relation)
            merged = self.merge(torch.cat([state, hop.read], -1))
            proposed = self.norm(merged + self.feed_forward(merged))
            identity = _WRITES[self.config.write](proposed[..., :key_width], hop, inputs)
            moved = torch.cat([identity, proposed[..., key_width:]], -1)
            state = torch.where((asked == PADDING)[:, None, None], state, moved)
            reads.append(hop.weights)
            logits.append(hop.state_logits)
        state_logits = None if memory.token_logits is None else torch.cat(logits, 1)
        return Walk(self.answer(state[:, 0]), torch.cat(reads, 1), state_logits, memory.token_logits)


def _reader(spec: Spec, config: WalkerConfig) -> parts.PlainReader:
    if config.graph == Graph.NONE:
        return parts.PlainReader()
    if config.graph == Graph.INPUT:
        return parts.InputReader(spec.key_width, len(spec.relations), config.width)
    width = spec.key_width + config.width
    grounding = _GROUNDINGS[config.grounding](width, spec.key_width, above_chance=config.above_chance)
    if config.aligned:
        align_grounding(grounding)
    return parts.BiasReader(grounding)
