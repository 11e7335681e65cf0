"""The graph as input: what the baselines get in place of a relation bias."""

import torch
from einops import einsum, rearrange
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import normalize

from tensegra.rollout import Observation, Spec

_CODE_WIDTH = 24


class GraphInput(nn.Module):
    """Writes on each token its own key and, for each relation, the keys of the entities that it reads.

    A token takes the edges of the entity with the nearest key, and is told how near that was, since a distractor stands
    for none. All keys pass through one projection, so that equal keys stay equal whatever role they have.
    """

    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__()
        self.relations, code_width = len(spec.relations), min(spec.key_width, _CODE_WIDTH)
        self.code = nn.Linear(spec.key_width, code_width, bias=False)
        self.embed = nn.Linear((1 + self.relations) * code_width + 1, width, bias=False)
        nn.init.orthogonal_(self.code.weight)
        nn.init.orthogonal_(self.embed.weight, gain=width**0.5 / 2)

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
