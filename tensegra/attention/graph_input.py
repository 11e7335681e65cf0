"""The control for a relation bias: the same graph, written on the tokens for plain attention to use."""

import torch
from einops import einsum, rearrange
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import normalize

from tensegra.attention.graph import RuntimeGraph
from tensegra.attention.shapes import Axes, check_positive
from tensegra.errors import InputError


class GraphInput(nn.Module):
    """Writes on each token its own key and, for each relation, the keys of the entities that it reads.

    A token takes the edges of the entity with the nearest key, and is told how near that was, since a distractor stands
    for none. All keys pass through one projection, so that equal keys stay equal whatever role they have.
    """

    def __init__(self, key_width: int, relations: int, width: int, code_width: int | None = None) -> None:
        super().__init__()
        code_width = key_width if code_width is None else code_width
        check_positive(key_width=key_width, width=width, code_width=code_width)
        if relations < 0:
            raise InputError(f"relations must be at least 0, but is {relations}")
        self.relations = relations
        self.code = nn.Linear(key_width, code_width, bias=False)
        self.embed = nn.Linear((1 + relations) * code_width + 1, width, bias=False)
        nn.init.orthogonal_(self.code.weight)
        nn.init.orthogonal_(self.embed.weight, gain=width**0.5)

    def describe(
        self, keys: Float[Tensor, "batch token key_width"], graph: RuntimeGraph | None
    ) -> Float[Tensor, "batch token feature"]:
        """The token's own code, a code for each relation (zeros where it has no edge), and the match's cosine."""
        axes = Axes(key_width=self.code.in_features)
        axes.check("keys", keys, "batch token key_width")
        if (given := 0 if graph is None else len(graph.relation_names)) != self.relations:
            raise InputError(f"the graph must have {self.relations} relations, but has {given}")
        own = normalize(self.code(keys), dim=-1)
        if graph is None:
            return torch.cat([own, torch.zeros_like(own[..., :1])], -1)
        axes.check("graph.keys", graph.keys, "batch entity key_width")
        cosine = normalize(keys, dim=-1) @ normalize(graph.keys, dim=-1).mT
        match, entity = cosine.masked_fill(~graph.present[:, None], -1).max(-1, keepdim=True)
        read = einsum(graph.dense(), normalize(self.code(graph.keys), dim=-1), "b r i j, b j c -> b r i c")
        # However many neighbours there are, their sum is no longer than one code.
        read = rearrange(read / read.norm(dim=-1, keepdim=True).clamp(min=1), "b r i c -> b i (r c)")
        return torch.cat([own, read.take_along_dim(entity, 1), match], -1)

    def forward(self, features: Float[Tensor, "batch token feature"]) -> Float[Tensor, "batch token width"]:
        """What to add to the tokens, from what `describe` gave."""
        embedded: Tensor = self.embed(features)
        return embedded
