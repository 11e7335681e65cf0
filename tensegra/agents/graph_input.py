"""The graph as input: what the baselines get in place of a relation bias."""

import torch
from einops import einsum, rearrange
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import normalize

from tensegra.agents.plain_attention import PlainAttention
from tensegra.rollout import Observation, Spec
from tensegra.workspace.proposer import OperandHead

# The gains of aimed queries and keys: enough for a matching key to take most of the probability.
_HEAD_GAIN, _POINTER_GAIN = 0.6, 1.3


class GraphInput(nn.Module):
    """Writes on each token its own key and, for each relation, the keys of the entities that it reads.

    A token takes the edges of the entity with the nearest key, and is told how near that was, since a distractor stands
    for none. All keys pass through one projection, so that equal keys stay equal whatever role they have.
    """

    def __init__(self, spec: Spec, width: int, heads: int) -> None:
        super().__init__()
        self.relations, code_width = len(spec.relations), min(spec.key_width, width // heads)
        self.code = nn.Linear(spec.key_width, code_width, bias=False)
        self.embed = nn.Linear((1 + self.relations) * code_width + 1, width, bias=False)
        nn.init.orthogonal_(self.code.weight)
        nn.init.orthogonal_(self.embed.weight, gain=width**0.5)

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

    def forward(self, features: Float[Tensor, "batch candidate feature"]) -> Float[Tensor, "batch candidate width"]:
        embedded: Tensor = self.embed(features)
        return embedded

    def features(self, observation: Observation) -> Float[Tensor, "batch candidate feature"]:
        """The token's own code, a code for each relation (zeros where it has no edge), and the match's cosine."""
        keys, graph = observation.keys, observation.graph
        assert keys is not None
        own = normalize(self.code(keys), dim=-1)
        if graph is None:
            return torch.cat([own, torch.zeros_like(own[..., :1])], -1)
        cosine = normalize(keys, dim=-1) @ normalize(graph.keys, dim=-1).mT
        match, entity = cosine.masked_fill(~graph.present[:, None], -1).max(-1, keepdim=True)
        read = einsum(graph.dense(), normalize(self.code(graph.keys), dim=-1), "b r i j, b j c -> b r i c")
        # However many neighbours there are, their sum is no longer than one code.
        read = rearrange(read / read.norm(dim=-1, keepdim=True).clamp(min=1), "b r i c -> b i (r c)")
        return torch.cat([own, read.take_along_dim(entity, 1), match], -1)

    def flops(self, observation: Observation) -> Tensor:
        """Of `features`: the codes, each token against each entity, and the sums over neighbours."""
        tokens = observation.present.sum(1)
        entities = 0 if observation.graph is None else observation.graph.present.sum(1)
        code_width, key_width = self.code.weight.shape
        codes = (tokens + entities) * key_width * code_width
        return 2 * (codes + entities * (tokens * key_width + self.relations * entities * code_width))
