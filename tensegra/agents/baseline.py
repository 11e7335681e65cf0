"""What the neural baselines share: everything but the core that turns inputs into a state."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

from jaxtyping import Bool, Float
from torch import Tensor, nn

from tensegra.agents.graph_input import GraphInput
from tensegra.agents.options import check_bindable
from tensegra.agents.plain_attention import PlainAttention
from tensegra.batches import batched
from tensegra.rollout import Context, Contract, Decision, Observation, Site, Spec
from tensegra.runs.hub import Pretrained
from tensegra.workspace import Proposer
from tensegra.workspace.critic import Critic
from tensegra.workspace.encoder import ReturnEncoder
from tensegra.workspace.flops import row_flops
from tensegra.workspace.perception import Perception, public_inputs

_POINTER_WIDTH = 32


@batched
class _Memory:
    core: Any
    held: Float[Tensor, "batch row content"] | None
    graph: Float[Tensor, "batch row feature"] | None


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
        self.graph = GraphInput(spec, width, heads) if spec.key_width else None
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
            "attention heads and pointers start out matching those keys, each along one relation": spec.relations,
            "an operation is given as many operands as its signature takes": spec.arity,
            "a register holds each candidate's last return": spec.return_width,
        }
        return Contract(public_inputs(spec), priors=(*self.priors, *(prior for prior, has in shared.items() if has)))

    def act(self, observation: Observation, memory: _Memory | None, context: Context) -> Decision:
        present, rows = observation.present, observation.present.sum(1)
        memory, flops = memory or _Memory(None, None, None), rows * self._row_flops
        tokens, graph, held = self.perception(observation), memory.graph, memory.held
        if self.graph is not None:
            if graph is None:
                graph, flops = self.graph.features(observation), flops + self.graph.flops(observation)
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
        return Decision(action, _Memory(core, held, graph), conclusions, flops=flops, policy=policy)
