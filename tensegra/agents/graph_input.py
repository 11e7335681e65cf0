"""The graph as input: what the baselines get in place of a relation bias."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from tensegra.agents.plain_attention import PlainAttention
from tensegra.attention import graph_input
from tensegra.rollout import Observation, Spec
from tensegra.workspace.proposer import OperandHead

# The gains of aimed queries and keys: enough for a matching key to take most of the probability.
_HEAD_GAIN, _POINTER_GAIN = 0.6, 1.3


class GraphInput(graph_input.GraphInput):
    """`tensegra.attention.GraphInput` for an environment's observations, able to aim the layers that read it."""

    def __init__(self, spec: Spec, width: int, heads: int) -> None:
        super().__init__(spec.key_width, len(spec.relations), width, min(spec.key_width, width // heads))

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

    def features(self, observation: Observation) -> Float[Tensor, "batch candidate feature"]:
        """The description of each candidate."""
        assert observation.keys is not None
        return self.describe(observation.keys, observation.graph)

    def flops(self, observation: Observation) -> Tensor:
        """Of `features`: the codes, each token against each entity, and the sums over neighbours."""
        tokens = observation.present.sum(1)
        entities = 0 if observation.graph is None else observation.graph.present.sum(1)
        code_width, key_width = self.code.weight.shape
        codes = (tokens + entities) * key_width * code_width
        return 2 * (codes + entities * (tokens * key_width + self.relations * entities * code_width))
