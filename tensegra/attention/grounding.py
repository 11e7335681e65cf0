"""Grounding: binds tokens to the entities of a graph by content, never by position."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from tensegra.attention.graph import RuntimeGraph
from tensegra.attention.shapes import Axes, check_positive
from tensegra.attention.structural import length_factor
from tensegra.batches import batched
from tensegra.errors import InputError

# In `top_k`, about this many logits exist at a time, unless one row of each episode is more.
CHUNK_LOGITS = 2**20
# Among fewer entities than this, comparing a token with all of them is as quick as looking its key up.
LOOKUP_FROM = 512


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
    """Learns two distributions over the entities for each token: its binding as a query, and as a key.

    A logit is a cosine similarity times `(1 + log n) / temperature`, for the n entities present. The module keeps no
    state, so it can be run again on a recurrent state at every step.

    Args:
        token_width, key_width: Of the tokens, and of the entities' keys.
        width: Of the space in which they are compared; `key_width` by default.
        temperature: The start of the learned temperature.
        threshold: The start of the learned similarity of a null entity, which has no edges and takes unmatched tokens.
        above_chance: Raise that similarity to what random keys reach in one graph of 100. Among thousands of keys some
            pair is close by chance, which a threshold learned on small graphs does not allow for.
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
        """Query and key logits over the entities and, last, the null entity. An absent entity has -inf.

        So do not use label smoothing on padded graphs.
        """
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
        roles = torch.cat(self._roles(tokens, graph, present), 1)
        both = _top_k(roles, *self._choices(graph), k, None if present is None else present.repeat(1, 2))
        query, key = map(IndexBinding, both.entity.tensor_split(2, 1), both.weight.tensor_split(2, 1))
        return query, key

    @torch.no_grad()
    def likeliest(
        self, tokens: Float[Tensor, "batch token width"], graph: RuntimeGraph, present: Bool[Tensor, "batch token"]
    ) -> tuple[IndexBinding, IndexBinding]:
        """Each token's likeliest choice, with weight 1, or 0 if that is the null entity.

        On the CPU, in a large graph, a token that equals an entity's key is looked up in constant time. That entity is
        taken if its learned similarity beats the null's, and what random keys reach in one graph of a billion. Only the
        other tokens are compared with every entity. So the choice is that of `top_k`, unless keys are so far from
        random that a token matches another entity better still than the one whose very key it has.
        """
        roles, present = torch.cat(self._roles(tokens, graph, present), 1), present.repeat(1, 2)
        offset, entities = self._choices(graph)
        if tokens.is_cpu and graph.present.shape[1] >= LOOKUP_FROM:
            guess = torch.stack(list(map(_same_key, tokens, graph.keys, graph.present))).repeat(1, 2)
            both = _top_1_from(guess, roles, offset, entities, present)
        else:
            both = _top_k(roles, offset, entities, 1, present)
        query, key = map(IndexBinding, both.entity.tensor_split(2, 1), both.weight.sign().tensor_split(2, 1))
        return query, key

    def _roles(self, tokens: Tensor, graph: RuntimeGraph, present: Tensor | None) -> tuple[Tensor, Tensor]:
        axes = Axes(token_width=self.query_role.in_features, key_width=self.entity.in_features)
        axes.check("graph.keys", graph.keys, "batch entity key_width")
        axes.check("tokens", tokens, "batch token token_width")
        axes.check("present", present, "batch token", torch.bool)
        tokens = _blank(tokens, present)
        return _unit(self.query_role(tokens)), _unit(self.key_role(tokens))

    def _choices(self, graph: RuntimeGraph) -> tuple[Tensor, Tensor]:
        keys = self.entity(_blank(graph.keys, graph.present))
        return _choices(keys, graph.present, self.log_temperature.exp(), self.threshold, self.above_chance)


def match_keys(
    queries: Float[Tensor, "batch token key_width"],
    graph: RuntimeGraph,
    k: int = 1,
    present: Bool[Tensor, "batch token"] | None = None,
    *,
    temperature: Float[Tensor, ""] | float = 0.25,
    threshold: Float[Tensor, ""] | float = 0.0,
    above_chance: bool = False,
) -> IndexBinding:
    """`Grounding.top_k` for one role and with no projections: the queries are compared with the keys as they are."""
    axes = Axes()
    axes.check("graph.keys", graph.keys, "batch entity key_width")
    axes.check("queries", queries, "batch token key_width")
    axes.check("present", present, "batch token", torch.bool)
    null = threshold if isinstance(threshold, Tensor) else queries.new_full((), threshold)
    choices = _choices(_blank(graph.keys, graph.present), graph.present, temperature, null, above_chance)
    return _top_k(_unit(_blank(queries, present)), *choices, k, present)


def chance_cosine(entities: Int64[Tensor, "*batch"], width: int, graphs: float = 100.0) -> Float[Tensor, "*batch"]:
    """The cosine that some pair of random keys reaches in one of so many `graphs`, with as many tokens as entities."""
    # Two random directions in d dimensions have a cosine above c with probability under (1 - c²)^(d/2).
    pairs = graphs * entities.clamp(min=1) ** 2
    return (1 - pairs ** (-2 / width)).sqrt()


def _choices(
    keys: Tensor, present: Tensor, temperature: Tensor | float, null: Tensor, above_chance: bool
) -> tuple[Tensor, Tensor]:
    """`offset [batch, 1, choice]` and `entities [batch, width, choice]`: logits are offset + role @ entities."""
    entities, count = _unit(keys), present.sum(1, keepdim=True)
    scale = length_factor(count).to(null) / temperature
    if above_chance:
        null = torch.maximum(null, chance_cosine(count, keys.shape[2]).to(null))
    offset = torch.cat([torch.where(present, 0, -torch.inf).to(scale), null * scale], 1)
    return offset[:, None], pad(entities * scale[..., None], (0, 0, 0, 1)).mT


def _top_k(rows: Tensor, offset: Tensor, entities: Tensor, k: int, present: Tensor | None) -> IndexBinding:
    check_positive(k=k)
    weight, entity = _softmax_top_k(rows, entities, offset, k)
    weight = _blank(weight.masked_fill(entity == entities.shape[2] - 1, 0), present)
    return IndexBinding(entity.masked_fill(weight == 0, 0), weight)


def _same_key(tokens: Tensor, keys: Tensor, present: Tensor) -> Int64[Tensor, " token"]:
    """In one episode, the entity that alone has each token as its key; or else the null entity."""
    null, entity_of, rows = len(keys), dict[bytes, int](), keys.double().numpy()
    for entity in present.nonzero()[:, 0].tolist():
        key = rows[entity].tobytes()
        entity_of[key] = null if key in entity_of else entity
    return torch.tensor([entity_of.get(token.tobytes(), null) for token in tokens.double().numpy()])


def _top_1_from(guess: Tensor, rows: Tensor, offset: Tensor, entities: Tensor, present: Tensor) -> IndexBinding:
    """The likeliest choice of each row: its guess, with weight 1, where chance could hardly beat that."""
    guessed, count = entities.mT.take_along_dim(guess[..., None], 1), offset[..., :-1].isfinite().sum(2)
    # An entity's length is the scale of the logits, and the null entity's is 0.
    needed = chance_cosine(count, rows.shape[2], 1e9) * guessed.norm(dim=2)
    sure = present & ((rows * guessed).sum(2) > needed.maximum(offset[..., -1]))
    entity, weight = guess.where(sure, 0)[..., None], sure.to(rows)[..., None]
    for episode, rest in enumerate(present & ~sure):
        found = _top_k(rows[None, episode, rest], offset[None, episode], entities[None, episode], 1, None)
        entity[episode, rest], weight[episode, rest] = found.entity[0], found.weight[0].to(weight)
    return IndexBinding(entity, weight)


def _unit(vectors: Tensor) -> Tensor:
    # The default eps is 0 in half precision, where a row of zeros would become NaN.
    return normalize(vectors, dim=-1, eps=1e-4)


def _blank(rows: Tensor, present: Tensor | None) -> Tensor:
    return rows if present is None else rows.masked_fill(~present[..., None], 0)


def _softmax_top_k(
    rows: Float[Tensor, "batch row width"],
    columns: Float[Tensor, "batch width column"],
    offset: Float[Tensor, "batch 1 column"],
    k: int,
) -> tuple[Float[Tensor, "batch row k"], Int64[Tensor, "batch row k"]]:
    """`softmax(offset + rows @ columns).topk(k)`, padded with zeros if there are fewer than `k` columns."""
    exact = torch.promote_types(offset.dtype, torch.float32)
    found = min(k, columns.shape[2])
    operands = rows.to(exact), columns.to(exact), offset.to(exact)
    weight, index = _SoftmaxTopK.apply(*operands, found)  # type: ignore[no-untyped-call]
    return pad(weight.to(offset.dtype), (0, k - found)), pad(index, (0, k - found))


class _SoftmaxTopK(torch.autograd.Function):
    """Both passes recompute the logits a chunk at a time, in one buffer.

    Checkpointing each chunk would be shorter, but the small results that it keeps between large temporaries fragment
    the CPU heap until the process is as large as if every logit had been kept.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, columns: Tensor, offset: Tensor, k: int) -> tuple[Tensor, Tensor]:
        weight = rows.new_empty(*rows.shape[:2], k)
        index = torch.empty_like(weight, dtype=torch.long)
        for chunk, probability in _probabilities(rows, columns, offset):
            weight[:, chunk], index[:, chunk] = probability.topk(k)
        ctx.save_for_backward(rows, columns, offset, weight, index)
        ctx.mark_non_differentiable(index)
        return weight, index

    @staticmethod
    def backward(ctx: Any, d_weight: Tensor, _: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        if torch.is_grad_enabled():  # `once_differentiable` may drop terms in silence.
            raise InputError("top_k has no second derivative, so it refuses create_graph=True; use dense bindings")
        rows, columns, offset, weight, index = ctx.saved_tensors
        d_rows, d_columns, d_offset = map(torch.zeros_like, (rows, columns, offset))
        pull = d_weight * weight
        for chunk, probability in _probabilities(rows, columns, offset):
            # ∂p_i / ∂logit_j = p_i (δ_ij - p_j)
            d_logits = probability.mul_(-pull[:, chunk].sum(-1, keepdim=True))
            d_logits.scatter_add_(-1, index[:, chunk], pull[:, chunk])
            d_rows[:, chunk] = d_logits @ columns.mT
            d_columns.baddbmm_(rows[:, chunk].mT, d_logits)
            d_offset += d_logits.sum(1, keepdim=True)
        return d_rows, d_columns, d_offset, None


def _probabilities(rows: Tensor, columns: Tensor, offset: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Each chunk of rows with its softmax, which the next chunk overwrites."""
    batch, count, _ = rows.shape
    step = max(1, min(count, CHUNK_LOGITS // max(1, offset.numel())))
    buffer = rows.new_empty(step * offset.numel())
    for start in range(0, count, step):
        size = min(step, count - start)
        chunk = slice(start, start + size)
        logits = buffer[: size * offset.numel()].view(batch, size, columns.shape[2])
        torch.baddbmm(offset, rows[:, chunk], columns, out=logits)
        logits.sub_(logits.amax(-1, keepdim=True)).exp_()
        yield chunk, logits.div_(logits.sum(-1, keepdim=True))
