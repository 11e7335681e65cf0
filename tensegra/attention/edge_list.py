"""Sparse structural attention, which never forms a token × token tensor.

`lift_edges` carries a graph's edges from entity space into token space, `plan_edges` indexes those pairs by head, and
`edge_attention` attends along them.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, get_args

import torch
from einops import rearrange
from jaxtyping import Bool, Float, Int64
from torch import Tensor
from torch.nn.functional import one_hot, pad

from tensegra.attention.graph import RuntimeGraph, live_places
from tensegra.attention.grounding import IndexBinding
from tensegra.attention.shapes import Axes, check_positive, check_range
from tensegra.attention.structural import length_factor
from tensegra.errors import InputError

# The most (query slot, edge, key slot) paths in one call. This many take about 3 GB.
MAX_PATHS = 20_000_000

Aggregation = Literal["softmax", "sum", "max"]
AGGREGATIONS: tuple[str, ...] = get_args(Aggregation)


@dataclass(frozen=True, eq=False)
class TokenEdges:
    """The related pairs of tokens in a whole batch, sorted by query and then by key.

    Each pair is here once, unless the edges have `features`: parallel edges then stay apart, in a row each.

    `query` and `key` are flat: `episode * tokens + token`. They do not lead with the batch axis, so select episodes
    with `narrowed`. To change device, move the graph and the bindings and lift again.
    """

    query: Int64[Tensor, " pair"]
    key: Int64[Tensor, " pair"]
    weight: Float[Tensor, "pair relation"]
    batch: int
    tokens: int
    features: Float[Tensor, "pair feature"] | None = None
    certainty: Float[Tensor, " pair"] | None = None
    """Under soft bindings, the probability that each pair is related. Attention and pointers take it as their prior."""

    @cached_property
    def merged(self) -> tuple["TokenEdges", Int64[Tensor, " pair"]]:
        """The same pairs, each once and with no features; and the place among them of each row here."""
        code, pair = (self.query * self.tokens + self.key % self.tokens).unique_consecutive(return_inverse=True)
        weight = self.weight.new_zeros(len(code), self.weight.shape[1]).index_add(0, pair, self.weight)
        return _decoded(code, weight, self.batch, self.tokens), pair

    @cached_property
    def counts(self) -> Int64[Tensor, " batch"]:
        """How many rows each episode has here."""
        return torch.searchsorted(
            self.query, torch.arange(self.batch + 1, device=self.query.device) * self.tokens
        ).diff()

    @cached_property
    def ranks(self) -> tuple[Int64[Tensor, " pair"], int]:
        """Each pair's place among those of its query, and the number of places. Counting them waits for the device."""
        rank = torch.arange(len(self.query), device=self.query.device) - torch.searchsorted(self.query, self.query)
        return rank, int(rank.max()) + 1 if len(rank) else 1

    def narrowed(self, episodes: Int64[Tensor, " kept"]) -> "TokenEdges":
        """The pairs of these episodes, which must be given in rising order."""
        old = self.query // self.tokens
        new = old.new_full((self.batch,), -1).index_copy_(0, episodes, torch.arange(len(episodes)).to(old))[old]
        kept = (new >= 0).nonzero()[:, 0]
        shift = (new - old)[kept] * self.tokens
        query, key = self.query[kept] + shift, self.key[kept] + shift
        optional = (None if x is None else x.index_select(0, kept) for x in (self.features, self.certainty))
        return TokenEdges(query, key, self.weight.index_select(0, kept), len(episodes), self.tokens, *optional)

    def dense(self) -> Float[Tensor, "batch relation token token"]:
        """The adjacency matrices between tokens, P_q A_r P_kᵀ."""
        full = self.weight.new_zeros(self.batch * self.tokens, self.tokens, self.weight.shape[1])
        full.index_put_((self.query, self.key % self.tokens), self.weight, accumulate=True)
        return full.view(self.batch, self.tokens, *full.shape[1:]).permute(0, 3, 1, 2)

    def redrawn(self, dense: Float[Tensor, "batch relation token token"]) -> "TokenEdges":
        """The pairs of these adjacency matrices. Parallel edges keep their shares; a new one has zero features."""
        given, own = (x.permute(0, 2, 3, 1).flatten(0, 2) for x in (dense, self.dense()))
        code = self.query * self.tokens + self.key % self.tokens
        new, relation = (given.ne(0) & own.eq(0)).nonzero(as_tuple=True)
        kept = self.weight * (given[code] / own[code].masked_fill(own[code] == 0, 1))
        weight = torch.cat([kept, given[new] * one_hot(relation, given.shape[1])])
        code, order = torch.cat([code, new]).sort(stable=True)
        features = None if self.features is None else pad(self.features, (0, 0, 0, len(new)))[order]
        edges = _decoded(code, weight[order], self.batch, self.tokens, features)
        if self.certainty is not None:
            return replace(edges, certainty=pad(self.certainty, (0, len(new)), value=1.0)[order])
        return edges.merged[0] if features is None else edges


def lift_edges(
    graph: RuntimeGraph,
    query_binding: IndexBinding,
    key_binding: IndexBinding,
    features: Float[Tensor, "batch edge feature"] | None = None,
    *,
    soft: bool = False,
) -> TokenEdges:
    """The nonzero entries of P_q A_r P_kᵀ, differentiable in the weights of the bindings and of the edges.

    An edge gives one path for each token bound to its source and each bound to its target. Memory is linear in the
    paths, and so is time, but for a sort. The paths between two tokens add up. With `features`, even of width 0, they
    stay apart, and each carries those of its edge.

    With `soft`, the bindings' weights are probabilities. The paths stay apart, and each has the product of its two as
    its `certainty`. A neighbour then fades out as its binding does, where otherwise it would count until that was 0.
    """
    batch, entities = graph.present.shape
    if soft and features is None:
        features = graph.weight.new_zeros(*graph.weight.shape, 0)
    axes = Axes(batch=batch, edge=graph.source.shape[1])
    axes.check("features", features, "batch edge feature")
    axes.check("query_binding.entity", query_binding.entity, "batch token query_slot", torch.long)
    axes.check("query_binding.weight", query_binding.weight, "batch token query_slot")
    axes.check("key_binding.entity", key_binding.entity, "batch token key_slot", torch.long)
    axes.check("key_binding.weight", key_binding.weight, "batch token key_slot")
    tokens, relations = axes.sizes["token"], len(graph.relation_names)

    at = live_places(graph)
    episode, relation, source, target, weight = (
        at[0],
        *(column[at] for column in (graph.relation, graph.source, graph.target, graph.weight)),
    )
    readers = _members("query_binding", query_binding, entities, episode * entities + source)
    read = _members("key_binding", key_binding, entities, episode * entities + target)
    paths = readers.count * read.count
    total = int(paths.sum())
    if total > MAX_PATHS:
        raise InputError(
            f"the bindings turn {len(weight):,} edges into {total:,} paths between tokens, over the limit of "
            f"{MAX_PATHS:,}; bind fewer tokens to an entity, or use structural_attention"
        )

    # The paths of one edge are a grid of its readers by the tokens that they read, laid out row by row.
    edge = torch.repeat_interleave(paths, output_size=total)
    cell = torch.arange(total, device=edge.device) - (paths.cumsum(0) - paths)[edge]
    columns = read.count[edge]
    first, second = readers.start[edge] + cell // columns, read.start[edge] + cell % columns
    ends = readers.weight.index_select(0, first), read.weight.index_select(0, second)
    product = ends[0] * weight.index_select(0, edge) * ends[1]

    code = readers.token[first] * tokens + read.token[second] % tokens
    if features is not None:
        code, order = code.sort(stable=True)
        edge = edge[order]
        own = relation[edge, None] == torch.arange(relations, device=edge.device)
        apart = _decoded(code, own * product[order, None], batch, tokens, features[at].index_select(0, edge))
        return replace(apart, certainty=(ends[0] * ends[1]).index_select(0, order)) if soft else apart
    code, pair = torch.unique(code, return_inverse=True)
    summed = product.new_zeros(len(code) * relations).index_add(0, pair * relations + relation[edge], product)
    summed = summed.view(len(code), relations)
    # Weights of opposite sign may cancel.
    kept = summed.ne(0).any(1)
    return _decoded(code[kept], summed[kept], batch, tokens)


def _decoded(code: Tensor, weight: Tensor, batch: int, tokens: int, features: Tensor | None = None) -> TokenEdges:
    """From `flat query * tokens + key`."""
    query = code // tokens
    return TokenEdges(query, query - query % tokens + code % tokens, weight, batch, tokens, features)


@dataclass(frozen=True, eq=False)
class _Members:
    """The slots of a binding in order of entity, and for each edge the run of them that is bound to one end."""

    token: Int64[Tensor, " slot"]
    weight: Float[Tensor, " slot"]
    start: Int64[Tensor, " edge"]
    count: Int64[Tensor, " edge"]


def _members(name: str, binding: IndexBinding, entities: int, ends: Tensor) -> _Members:
    batch, tokens, _ = binding.weight.shape
    episode, token, slot = binding.weight.nonzero(as_tuple=True)
    entity = binding.entity[episode, token, slot]
    check_range(f"{name}.entity", entity, entities)
    entity = episode * entities + entity
    order = entity.argsort(stable=True)
    episode, token, slot = episode[order], token[order], slot[order]
    count = entity.bincount(minlength=batch * entities)
    start = count.cumsum(0) - count
    return _Members(episode * tokens + token, binding.weight[episode, token, slot], start[ends], count[ends])


@dataclass(frozen=True, eq=False)
class EdgePlan:
    """The indices that `edge_attention` gathers by. Opaque: get one from `plan_edges` or `EdgeAttention.plan`.

    It has one entry for each pair and each head that reads it. It holds no attention parameter, so it stays valid while
    they change. A lane is one head of one token, `flat token * heads + head`; a segment is a query lane with entries.
    """

    edges: TokenEdges
    reads: Bool[Tensor, "head relation"]
    lanes: Int64[Tensor, "2 entry"]  # of the query and of the key
    packed: Int64[Tensor, " three_entries"]  # the rows of q, then of k, then of v, in a [lane * 3, dim] table
    cell: Int64[Tensor, " entry"]  # pair * heads + head
    segment: Int64[Tensor, " entry"]
    segments: int
    factor: Float[Tensor, " entry"] | None
    certainty: Float[Tensor, " entry"] | None = None


def plan_edges(
    edges: TokenEdges, heads: int, *, reads: Bool[Tensor, "head relation"] | None = None, length_scaled: bool = False
) -> EdgePlan:
    """Do once the index work that calls of `edge_attention` share. The options are those of `structural_attention`."""
    check_positive(heads=heads)
    relations = edges.weight.shape[1]
    Axes(head=heads, relation=relations).check("reads", reads, "head relation", torch.bool)
    if reads is None:
        reads = edges.weight.new_ones(heads, relations, dtype=torch.bool)
    pair, head = (edges.weight.ne(0).float() @ reads.float().T).nonzero(as_tuple=True)
    lanes = torch.stack([edges.query[pair], edges.key[pair]]) * heads + head
    _, segment, count = lanes[0].unique(return_inverse=True, return_counts=True)
    packed = torch.cat([3 * lanes[0], 3 * lanes[1] + 1, 3 * lanes[1] + 2])
    certainty = None if edges.certainty is None else edges.certainty.index_select(0, pair)
    if certainty is not None:  # The expected number of neighbours.
        count = certainty.new_zeros(len(count)).index_add(0, segment, certainty)
    factor = length_factor(count)[segment] if length_scaled else None
    return EdgePlan(edges, reads, lanes, packed, pair * heads + head, segment, len(count), factor, certainty)


def edge_attention(
    q: Float[Tensor, "batch head token dim"],
    k: Float[Tensor, "batch head token dim"],
    v: Float[Tensor, "batch head token value"],
    *,
    plan: EdgePlan,
    strength: Float[Tensor, "head relation"],
    sink: Float[Tensor, " head"] | None = None,
) -> Float[Tensor, "batch head token value"]:
    """What `structural_attention` gives with `hard=True`, in time and memory linear in the entries of `plan`.

    Queries and keys are the same tokens, those of `plan.edges`. `strength` and `sink` are as in that function.
    """
    batch, tokens = plan.edges.batch, plan.edges.tokens
    heads, relations = plan.reads.shape
    axes = Axes(batch=batch, token=tokens, head=heads, relation=relations)
    axes.check("q", q, "batch head token dim")
    axes.check("k", k, "batch head token dim")
    axes.check("v", v, "batch head token value")
    axes.check("strength", strength, "head relation")
    axes.check("sink", sink, "head")
    query, key = plan.lanes
    q, k, v = (
        rearrange(x, "b h t d -> (b t h) d").index_select(0, lanes) for x, lanes in ((q, query), (k, key), (v, key))
    )
    return aggregate(entry_weights(q, k, plan, strength, sink), v, plan).transpose(1, 2)


def aggregate(
    weights: Float[Tensor, " entry"],
    v: Float[Tensor, "entry value"],
    plan: EdgePlan,
    aggregation: Aggregation = "softmax",
) -> Float[Tensor, "batch token head value"]:
    """What each head of each token reads, from the weight and the value of each entry."""
    read, shape = weights[:, None] * v, (plan.edges.batch, plan.edges.tokens, len(plan.reads))
    if aggregation == "max":
        read = segment_max(read, plan.lanes[0], math.prod(shape))
    else:
        read = read.new_zeros(math.prod(shape), v.shape[1]).index_add_(0, plan.lanes[0], read)
    return read.to(v.dtype).view(*shape, v.shape[1])


def segment_max(
    rows: Float[Tensor, "entry width"], segment: Int64[Tensor, " entry"], segments: int
) -> Float[Tensor, "segment width"]:
    """Each channel's maximum in each segment, and zeros for an empty one. Rows that tie share the gradient."""
    start = rows.new_full((segments, rows.shape[1]), -torch.inf)
    peak = start.scatter_reduce(0, segment[:, None].expand_as(rows), rows, "amax")
    return peak.masked_fill(peak.isneginf(), 0)


def entry_weights(
    q: Float[Tensor, "entry dim"],
    k: Float[Tensor, "entry dim"],
    plan: EdgePlan,
    strength: Float[Tensor, "head relation"],
    sink: Float[Tensor, " head"] | None,
    aggregation: Aggregation = "softmax",
) -> Float[Tensor, " entry"]:
    """How much of its query's attention each entry gets. Under a sum or a maximum, each has a sigmoid of its own."""
    bias = plan.edges.weight.to(strength.dtype) @ (strength * plan.reads).T
    if sink is not None:
        bias = bias - sink
    # Sums over hundreds of neighbours stall in half precision.
    exact = torch.promote_types(q.dtype, torch.float32)
    logits = (
        bias.flatten().index_select(0, plan.cell).add((q * k).sum(-1, dtype=exact), alpha=1 / math.sqrt(q.shape[1]))
    )
    if aggregation != "softmax":
        return logits.sigmoid() if plan.certainty is None else logits.sigmoid() * plan.certainty
    if plan.factor is not None:
        logits = logits * plan.factor
    if plan.certainty is not None:
        logits = logits + plan.certainty.log()
    return _segment_softmax(logits, plan.segment, plan.segments, sink=sink is not None)


def _segment_softmax(
    logits: Float[Tensor, " entry"], segment: Int64[Tensor, " entry"], segments: int, *, sink: bool
) -> Float[Tensor, " entry"]:
    """Softmax among the entries of each segment. With `sink`, each segment has one more entry, of logit 0."""
    peak = logits.new_zeros(segments).scatter_reduce_(0, segment, logits.detach(), "amax", include_self=sink)
    mass = (logits - peak.index_select(0, segment)).exp()
    rest = peak.neg().exp() if sink else torch.zeros_like(peak)
    return mass / rest.index_add(0, segment, mass).index_select(0, segment)
