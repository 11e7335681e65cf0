"""Binds tokens to the entities of a graph by what they contain, never by where they stand."""

import math

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from tensegra.attention.graph import RuntimeGraph
from tensegra.attention.shapes import Axes, check_positive
from tensegra.attention.softmax import length_factor
from tensegra.attention.top_k import softmax_top_k
from tensegra.batches import batched


@batched
class IndexBinding:
    """Each token's weights on a few entities. A slot of weight 0 binds nothing, whatever its `entity`."""

    entity: Int64[Tensor, "batch token k"]
    weight: Float[Tensor, "batch token k"]

    def dense(self, entities: int) -> Float[Tensor, "batch token entity"]:
        """The same binding with a column for every entity."""
        column = self.entity.masked_fill(self.weight == 0, entities)
        empty = self.weight.new_zeros(*column.shape[:2], entities + 1)
        return empty.scatter_add(-1, column, self.weight)[..., :-1]


class Grounding(nn.Module):
    """Two distributions over the entities for each token: who it is when it reads, and who it is when it is read.

    A logit is a cosine similarity times `(1 + log n) / temperature`, for the n entities present. A null entity, which
    has no edges, competes with the similarity `threshold`. Both are learned; the arguments are where they start.
    The module keeps no state, so it can be run again on a recurrent state at every step.

    Among thousands of random keys, some pair is close by chance, which a threshold learned on small graphs does not
    allow for. With `above_chance`, the null entity's similarity is at least what chance reaches in one graph of 100.
    """

    def __init__(
        self,
        token_width: int,
        key_width: int,
        width: int | None = None,
        *,
        temperature: float = 0.25,
        threshold: float = 0.0,
        above_chance: bool = False,
    ) -> None:
        super().__init__()
        self.above_chance = above_chance
        width = key_width if width is None else width
        check_positive(token_width=token_width, key_width=key_width, width=width, temperature=temperature)
        self.query_role = nn.Linear(token_width, width, bias=False)
        self.key_role = nn.Linear(token_width, width, bias=False)
        self.entity = nn.Linear(key_width, width, bias=False)
        # An orthogonal map keeps distinct keys as far apart as they came.
        nn.init.orthogonal_(self.entity.weight)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(temperature)))
        self.threshold = nn.Parameter(torch.tensor(float(threshold)))

    def logits(
        self, tokens: Float[Tensor, "batch token width"], graph: RuntimeGraph
    ) -> tuple[Float[Tensor, "batch token choice"], Float[Tensor, "batch token choice"]]:
        """Query and key logits over the entities and, last, the null entity. An absent entity has -inf."""
        query, key = self._roles(tokens, graph, None)
        offset, entities = self._choices(graph)
        return offset.baddbmm(query, entities), offset.baddbmm(key, entities)

    def forward(
        self,
        tokens: Float[Tensor, "batch token width"],
        graph: RuntimeGraph,
        present: Bool[Tensor, "batch token"] | None = None,
    ) -> tuple[Float[Tensor, "batch token entity"], Float[Tensor, "batch token entity"]]:
        """Query and key bindings. A row falls short of 1 by its mass on the null entity; an absent token's is 0."""
        roles = self._roles(tokens, graph, present)
        offset, entities = self._choices(graph)
        query, key = (_blank(offset.baddbmm(role, entities).softmax(-1)[..., :-1], present) for role in roles)
        return query, key

    def top_k(
        self,
        tokens: Float[Tensor, "batch token width"],
        graph: RuntimeGraph,
        k: int = 1,
        present: Bool[Tensor, "batch token"] | None = None,
    ) -> tuple[IndexBinding, IndexBinding]:
        """The `k` likeliest choices of each token, with the weights that `forward` gives them, in linear memory.

        The null entity competes for a slot. Its slot, and any left over, has weight 0 and entity 0.
        """
        check_positive(k=k)
        roles = torch.cat(self._roles(tokens, graph, present), 1)
        offset, entities = self._choices(graph)
        weight, entity = softmax_top_k(roles, entities, offset, k)
        weight = weight.masked_fill(entity == graph.present.shape[1], 0)
        weights = [_blank(role, present) for role in weight.tensor_split(2, 1)]
        query, key = (
            IndexBinding(index.masked_fill(role == 0, 0), role)
            for index, role in zip(entity.tensor_split(2, 1), weights, strict=True)
        )
        return query, key

    def _roles(self, tokens: Tensor, graph: RuntimeGraph, present: Tensor | None) -> tuple[Tensor, Tensor]:
        axes = Axes(token_width=self.query_role.in_features, key_width=self.entity.in_features)
        axes.check("graph.keys", graph.keys, "batch entity key_width")
        axes.check("tokens", tokens, "batch token token_width")
        axes.check("present", present, "batch token", torch.bool)
        tokens = _blank(tokens, present)
        return _unit(self.query_role(tokens)), _unit(self.key_role(tokens))

    def _choices(self, graph: RuntimeGraph) -> tuple[Tensor, Tensor]:
        """`offset [batch, 1, choice]` and `entities [batch, width, choice]`: logits are offset + role @ entities."""
        entities = _unit(self.entity(_blank(graph.keys, graph.present)))
        count = graph.present.sum(1, keepdim=True)
        scale = length_factor(count).to(self.threshold) / self.log_temperature.exp()
        null: Tensor = self.threshold
        if self.above_chance:
            # Two random directions in d dimensions have a cosine above c with probability under (1 - c²)^(d/2).
            pairs = 100.0 * count.clamp(min=1) ** 2
            null = torch.maximum(null, (1 - pairs ** (-2 / self.entity.out_features)).sqrt().to(null))
        offset = torch.cat([torch.where(graph.present, 0, -torch.inf).to(scale), null * scale], 1)
        return offset[:, None], pad(entities * scale[..., None], (0, 0, 0, 1)).mT


def _unit(vectors: Tensor) -> Tensor:
    # The default eps is 0 in half precision, where a row of zeros would become NaN.
    return normalize(vectors, dim=-1, eps=1e-4)


def _blank(rows: Tensor, present: Tensor | None) -> Tensor:
    return rows if present is None else rows.masked_fill(~present[..., None], 0)
