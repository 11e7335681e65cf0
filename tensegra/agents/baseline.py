"""What the GRU and transformer baselines share: attention by content, the graph as input, and all round their core."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import normalize, scaled_dot_product_attention

from tensegra.attention import GraphInput
from tensegra.batches import batched
from tensegra.errors import InputError
from tensegra.rollout import Context, Contract, Decision, Observation, Site, Spec
from tensegra.runs.hub import Pretrained
from tensegra.workspace import Proposer
from tensegra.workspace.attention import ContentAttention, remember
from tensegra.workspace.encoder import ReturnEncoder
from tensegra.workspace.flops import row_flops
from tensegra.workspace.grounding import Shown, check_bindable, resized
from tensegra.workspace.perception import Perception, public_inputs
from tensegra.workspace.proposer import Critic, OperandHead

_LONGEST_WAVE = 1000.0
# The gains of aimed queries and keys: enough for a matching key to take most of the probability.
_HEAD_GAIN, _POINTER_GAIN = 0.6, 1.3
_POINTER_WIDTH = 32
_DRAWN_KEY_WIDTH = 32


def check_heads(width: int, heads: int) -> None:
    """Rotary positions turn a head's channels in pairs."""
    if width % (2 * heads):
        raise InputError(f"width must be a multiple of twice heads, but {width} is not a multiple of {2 * heads}")


class PlainAttention(ContentAttention):
    """Attention by content alone, as the baselines use it: `among` the candidates, or `back` over each one's past."""

    # `back` is not compiled: it is given the microstep and a growing cache, and would be compiled again for each.
    autocast_methods = ("among", "back")

    def back(
        self,
        x: Float[Tensor, "batch candidate width"],
        cache: Float[Tensor, "batch candidate head old pair"] | None,
        microstep: int,
        span: int,
    ) -> tuple[Float[Tensor, "batch candidate width"], Float[Tensor, "batch candidate head new pair"]]:
        """One step of causal attention with rotary positions, over the first microstep and the last `span`."""
        projected = self.qkv(x).unflatten(-1, (3, self.heads, -1))
        q, k = _rotate(projected[:, :, :2], microstep).unbind(2)
        cache = remember(cache, torch.cat([k, projected[:, :, 2]], -1), span)
        if self.pattern.open:
            keys, values = cache.chunk(2, -1)
            weights = self.pattern((keys @ q[..., None] / q.shape[-1] ** 0.5)[..., 0].softmax(-1))
            mixed = weights[..., None, :] @ values
        else:
            keys, values = cache.flatten(0, 1).chunk(2, -1)
            mixed = scaled_dot_product_attention(q.flatten(0, 1)[:, :, None], keys, values)
        return self.output(self.head_output(mixed.reshape(q.shape)).flatten(2)), cache


def _rotate(x: Tensor, position: int) -> Tensor:
    real, imaginary = x.chunk(2, -1)
    pairs = real.shape[-1]
    angle = position * _LONGEST_WAVE ** -(torch.arange(pairs, device=x.device) / pairs)
    cos, sin = angle.cos().to(x), angle.sin().to(x)
    return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)


class AimedGraphInput(GraphInput):
    """`tensegra.attention.GraphInput` for an environment's observations, able to aim the layers that read it."""

    def __init__(self, spec: Spec, width: int, heads: int) -> None:
        key_width = _DRAWN_KEY_WIDTH if spec.bound else spec.key_width
        super().__init__(key_width, len(spec.relations), width, min(key_width, width // heads))

    @torch.no_grad()
    def aim(self, attention: PlainAttention) -> None:
        """Start one head on matching keys along each relation, and one along each inverse, as far as the heads go.

        The workspace agent starts with a head a relation too. Only initial weights are set, and all are then learned.
        """
        own, *related = self._decoders()
        pairs = [*((code, own) for code in related), *((own, code) for code in related)]
        weight = attention.qkv.weight.unflatten(0, (3, attention.heads, -1))
        for head, pair in enumerate(pairs[: attention.heads]):
            weight[:2, head, : len(own)] = _HEAD_GAIN * torch.stack(pair)

    @torch.no_grad()
    def aim_pointer(self, head: OperandHead) -> None:
        """Start each operand position on matching keys along the relation of the same number."""
        own, *related = (decoder[: head.pointer_width] for decoder in self._decoders())
        head.key.weight[: len(own)] = _POINTER_GAIN * own
        for query, code in zip(head.query.weight.chunk(head.arity), related, strict=False):
            query[: len(own)] = _POINTER_GAIN * code

    def _decoders(self) -> tuple[Tensor, ...]:
        """The maps that read each code back out of a token."""
        return tuple(normalize(self.embed.weight.T[:-1], dim=1).split(self.code.out_features))

    def features(
        self, observation: Observation, drawn: Tensor | None = None
    ) -> Float[Tensor, "batch candidate feature"]:
        """The description of each candidate. A bound graph has no keys but those that the agent has `drawn`."""
        if drawn is not None and observation.graph is not None:
            return self.describe(drawn, replace(observation.graph, keys=drawn))
        assert observation.keys is not None
        return self.describe(observation.keys, observation.graph)

    def flops(self, observation: Observation) -> Tensor:
        """Of `features`: the codes, each token against each entity, and the sums over neighbours."""
        tokens = observation.present.sum(1)
        entities = 0 if observation.graph is None else observation.graph.present.sum(1)
        code_width, key_width = self.code.weight.shape
        codes = (tokens + entities) * key_width * code_width
        return 2 * (codes + entities * (tokens * key_width + self.relations * entities * code_width))


@batched
class _Memory:
    core: Any = None
    held: Float[Tensor, "batch row content"] | None = None
    graph: Float[Tensor, "batch row feature"] | None = None
    keys: Float[Tensor, "batch row key"] | None = None
    """Those that the agent has drawn for the nodes of a bound graph."""
    shown: Shown | None = None
    present: Bool[Tensor, "batch row"] | None = None


def _follow(memory: _Memory, observation: Observation, context: Context) -> _Memory:
    """The memory for the graph as it now is. A new node of a bound graph draws the key by which others will name it."""
    if (shown := memory.shown) is not None and shown.still(observation):
        return memory
    if shown is not None and shown.same_keys(observation) and shown.same_edges(observation):
        return replace(memory, shown=Shown.of(observation), present=observation.present)
    rows, core, held = observation.present.shape[1], None, None
    keys = context.uniform("keys", (rows, _DRAWN_KEY_WIDTH)) - 0.5 if observation.keys is None else None
    if memory.present is not None:
        kept = memory.core, memory.held, memory.keys, memory.present
        core, held, old_keys, known = resized(kept, memory.present, rows)
        if old_keys is not None and keys is not None:
            keys = old_keys.where(known[..., None], keys)
    return _Memory(core, held, None, keys, Shown.of(observation), observation.present)


class Baseline(nn.Module, Pretrained, ABC):
    """The workspace agent's perception, return register and heads, with the graph as input and dense pointers."""

    sites: tuple[str, ...] = (Site.TOKENS, Site.WORKSPACE, Site.POLICY)

    def __init__(self, spec: Spec, width: int, depth: int, heads: int) -> None:
        super().__init__()
        check_bindable(spec)
        self.spec = spec
        # Whether the candidates must consult one another. If not, each has only its own past to read.
        self.joint = bool(spec.relations or spec.arity or spec.gated)
        self.perception = Perception(spec, width, 0 if self.joint else depth)
        self.graph = AimedGraphInput(spec, width, heads) if spec.key_width or spec.bound else None
        self.encoder = ReturnEncoder(spec.return_width, width) if spec.return_width else None
        # Without edges to choose among, a pointer has to match keys, and needs the room.
        self.proposer = Proposer(spec, width, pointer_width=_POINTER_WIDTH)
        if self.graph is not None and self.proposer.operands is not None:
            self.graph.aim_pointer(self.proposer.operands)
        self.critic = Critic(width)
        self._row_flops = row_flops(self.perception, self.graph and self.graph.embed, self.encoder, self.proposer)

    def attention(self, width: int, heads: int) -> PlainAttention:
        """A layer for the core, aimed at the graph's keys if there are any."""
        layer = PlainAttention(width, heads)
        if self.graph is not None:
            self.graph.aim(layer)
        return layer

    @abstractmethod
    def advance(
        self,
        inputs: Float[Tensor, "batch row width"],
        present: Bool[Tensor, "batch row"],
        memory: Any,
        context: Context,
    ) -> tuple[Float[Tensor, "batch row width"], Any, Tensor | int]:
        """The state once it has passed the workspace site, the core's memory, and its flops for one row."""

    @property
    @abstractmethod
    def priors(self) -> tuple[str, ...]:
        """What the core has built in."""

    @property
    def contract(self) -> Contract:
        spec = self.spec
        shared = {
            "each token carries its own key and the keys of those that it reads": spec.relations,
            "each row is given its own node of the graph, and draws a random key for it": spec.bound,
            "attention heads and pointers start out matching those keys, each along one relation": spec.relations,
            "an operation is given as many operands as its signature takes": spec.arity,
            "a register holds each candidate's last return": spec.return_width,
        }
        inputs = public_inputs(spec, edge_features=False)
        return Contract(inputs, priors=(*self.priors, *(prior for prior, has in shared.items() if has)))

    def act(self, observation: Observation, memory: _Memory | None, context: Context) -> Decision:
        present, rows = observation.present, observation.present.sum(1)
        memory, flops = memory or _Memory(), rows * self._row_flops
        if self.spec.relations:
            memory = _follow(memory, observation, context)
        tokens, graph, held = self.perception(observation), memory.graph, memory.held
        if self.graph is not None:
            if graph is None:
                graph, flops = self.graph.features(observation, memory.keys), flops + self.graph.flops(observation)
            # Embedded afresh, so that the embedding goes on learning after a trainer has detached the memory.
            tokens = tokens + self.graph(graph)
        inputs = tokens = context.site(Site.TOKENS, tokens)
        if self.encoder is not None:
            encoded, held = self.encoder(observation.returns, held)
            inputs = tokens + encoded
        state, core, core_flops = self.advance(inputs, present, memory.core, context)

        seen = state + tokens
        policy = replace(self.proposer(seen, observation), value=self.critic(seen, present))
        policy = context.site(Site.POLICY, policy)
        action, conclusions = policy.choose(context.uniform if context.explore else None)
        flops = flops + rows * (core_flops + 2 * self.spec.arity * _POINTER_WIDTH * rows)
        return Decision(
            action, replace(memory, core=core, held=held, graph=graph), conclusions, flops=flops, policy=policy
        )
