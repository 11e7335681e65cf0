"""Identity channels: the part of a recurrent state that says which entity it stands for, kept apart from content."""

import torch
from jaxtyping import Float, Shaped
from torch import Tensor
from torch.nn.functional import pad

from tensegra.attention.graph import RuntimeGraph
from tensegra.attention.grounding import Grounding
from tensegra.attention.shapes import Axes
from tensegra.errors import InputError


class IdentityGrounding(Grounding):
    """A `Grounding` of tokens laid out as `[identity, content]`, which reads their first `key_width` channels alone.

    It has the parameters of a `Grounding` of the same sizes, so the two start alike from one seed and load each other's
    `state_dict`. The columns that face the content have no effect.
    """

    def _roles(self, tokens: Tensor, graph: RuntimeGraph, present: Tensor | None) -> tuple[Tensor, Tensor]:
        Axes(token_width=self.query_role.in_features).check("tokens", tokens, "batch token token_width")
        identity = tokens[..., : self.entity.in_features]
        return super()._roles(pad(identity, (0, _content_width(self))), graph, present)


@torch.no_grad()
def align_grounding(grounding: Grounding) -> None:
    """Set both roles so that a token whose first channels hold an entity's key binds to that entity, untrained.

    This is a strong prior. Show what the model does before training beside any result that uses it.
    """
    aligned = pad(grounding.entity.weight, (0, _content_width(grounding)))
    grounding.query_role.weight.copy_(aligned)
    grounding.key_role.weight.copy_(aligned)


def key_write(
    weights: Float[Tensor, "batch query key"], keys: Float[Tensor, "batch key key_width"]
) -> Float[Tensor, "batch query key_width"]:
    """A query's next identity: the mean of the keys of the tokens that it read, under its attention weights.

    The keys pass through no projection and get no gradient, so training cannot change what a key refers to.

    A write that blends several keys is shorter than one, so normalise it before it forms an attention query.
    """
    axes = Axes()
    axes.check("weights", weights, "batch query key")
    axes.check("keys", keys, "batch key key_width")
    return weights @ keys.detach().to(weights.dtype)


def pointer_write(
    query_binding: Float[Tensor, "batch query entity"],
    adjacency: Shaped[Tensor, "#batch entity entity"],
    keys: Float[Tensor, "#batch entity key_width"],
) -> Float[Tensor, "batch query key_width"]:
    """A query's next identity, `(P_q A) · keys`: the keys of the entities that its own entity reads.

    No token takes part, so no distractor can capture it. Mass on the null entity writes nothing.
    """
    axes = Axes()
    axes.check("query_binding", query_binding, "batch query entity")
    axes.check("adjacency", adjacency, "#batch entity entity")
    axes.check("keys", keys, "#batch entity key_width")
    return query_binding @ adjacency.to(query_binding.dtype) @ keys.detach().to(query_binding.dtype)


def _content_width(grounding: Grounding) -> int:
    token_width, key_width = grounding.query_role.in_features, grounding.entity.in_features
    if token_width < key_width:
        raise InputError(f"a token of width {token_width} has no room for an identity of width {key_width}")
    return token_width - key_width
