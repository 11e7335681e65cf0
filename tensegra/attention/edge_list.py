"""Sparse structural attention, which never forms a token × token tensor.

`lift_edges` carries a graph's edges from entity space into token space, `plan_edges` indexes those pairs by row and
head, and `edge_operator.py` attends along them. Its plain twin is here.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, get_args

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor
from torch.nn.functional import one_hot, pad

from tensegra.attention.graph import RuntimeGraph
from tensegra.attention.grounding import IndexBinding
from tensegra.attention.paths import list_paths, select_rows
from tensegra.attention.shapes import Axes, check_positive, check_range
from tensegra.attention.structural import length_factor
from tensegra.errors import InputError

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

    An edge gives one path for each token bound to its source and each bound to its target. Time and memory are linear
    in the paths. The paths between two tokens add up. With `features`, even of width 0, they stay apart, and each
    carries those of its edge.

    With `soft`, the bindings' weights are probabilities. The paths stay apart, and each has the product of its two as
    its `certainty`. A neighbour then fades out as its binding does, where otherwise it would count until that was 0.
    """
    batch = len(graph.present)
    if soft and features is None:
        features = graph.weight.new_zeros(*graph.weight.shape, 0)
    axes = Axes(batch=batch, edge=graph.source.shape[1])
    axes.check("graph.present", graph.present, "batch entity", torch.bool)
    for name in ("source", "target", "relation", "weight"):
        axes.check(f"graph.{name}", getattr(graph, name), "batch edge")
    axes.check("features", features, "batch edge feature")
    axes.check("query_binding.entity", query_binding.entity, "batch token query_slot", torch.long)
    axes.check("query_binding.weight", query_binding.weight, "batch token query_slot")
    axes.check("key_binding.entity", key_binding.entity, "batch token key_slot", torch.long)
    axes.check("key_binding.weight", key_binding.weight, "batch token key_slot")
    tokens, relations = axes.sizes["token"], len(graph.relation_names)

    paths = list_paths(graph, query_binding, key_binding)
    first, weight, relation, second = (
        x.flatten().index_select(0, index)
        for x, index in (
            (query_binding.weight, paths.query_slot),
            (graph.weight, paths.edge),
            (graph.relation, paths.edge),
            (key_binding.weight, paths.key_slot),
        )
    )
    product = first * weight * second
    if features is not None:
        own = (relation[:, None] == torch.arange(relations, device=relation.device)) * product[:, None]
        features = select_rows(features.flatten(0, 1), paths.edge)
        return TokenEdges(paths.query, paths.key, own, batch, tokens, features, first * second if soft else None)
    code, pair = paths.key.add(paths.query, alpha=batch * tokens).unique_consecutive(return_inverse=True)
    summed = product.new_zeros(len(code) * relations).index_add(0, pair * relations + relation, product)
    summed = summed.view(len(code), relations)
    # Weights of opposite sign may cancel.
    kept = summed.bool().any(1).nonzero()[:, 0]
    query = (code := code.index_select(0, kept)) // (batch * tokens)
    return TokenEdges(query, code.sub(query, alpha=batch * tokens), summed.index_select(0, kept), batch, tokens)


def _decoded(code: Tensor, weight: Tensor, batch: int, tokens: int, features: Tensor | None = None) -> TokenEdges:
    """From `flat query * tokens + key`."""
    query = code // tokens
    return TokenEdges(query, query - query % tokens + code % tokens, weight, batch, tokens, features)


@dataclass(frozen=True, eq=False)
class EdgePlan:
    """Edges indexed for `edge_attention`. Opaque: get one from `plan_edges` or `EdgeAttention.plan`.

    It holds no attention parameter, so it stays valid while they change. A row is a flat token.
    """

    edges: TokenEdges
    reads: Bool[Tensor, "head relation"]
    start: Int64[Tensor, " row_and_one"]  # where each row's pairs begin
    seen: Bool[Tensor, "pair head"]
    factor: Float[Tensor, "row head"] | None
    listed: "Entries | None" = None

    @property
    def entries(self) -> "Entries":
        """What the plain form gathers by. On the CPU, where the kernel needs none, they are listed when asked for."""
        return self.listed or _entries(self.edges, self.seen)


@dataclass(frozen=True, eq=False)
class Entries:
    """Each pair with each head that reads it. A lane is one head of one row, `row * heads + head`."""

    pair: Int64[Tensor, " entry"]
    cell: Int64[Tensor, " entry"]  # pair * heads + head
    query: Int64[Tensor, " entry"]  # a lane
    key: Int64[Tensor, " entry"]  # a lane


def _entries(edges: TokenEdges, seen: Tensor) -> Entries:
    (pair, head), heads = seen.nonzero(as_tuple=True), seen.shape[1]
    return Entries(pair, *(x * heads + head for x in (pair, edges.query[pair], edges.key[pair])))


def plan_edges(
    edges: TokenEdges, heads: int, *, reads: Bool[Tensor, "head relation"] | None = None, length_scaled: bool = False
) -> EdgePlan:
    """Do once the index work that calls of `edge_attention` share. The options are those of `structural_attention`.

    On a device other than the CPU this waits once, to count the entries. No call with the plan waits.
    """
    check_positive(heads=heads)
    query, rows, relations = edges.query, edges.batch * edges.tokens, edges.weight.shape[1]
    Axes(head=heads, relation=relations).check("reads", reads, "head relation", torch.bool)
    if query.is_cpu and len(query):
        check_range("edges.query", query[:: max(1, len(query) - 1)], rows)
        if len(query) > 1 and query.diff().min() < 0:
            raise InputError("edges must be sorted by query, as lift_edges gives them")
    if reads is None:
        reads = edges.weight.new_ones(heads, relations, dtype=torch.bool)
    seen = (edges.weight.bool().float() @ reads.float().T).bool()
    start = query.new_zeros(rows + 1).index_add_(0, query + 1, torch.ones_like(query)).cumsum(0)
    factor = None
    if length_scaled:  # Under soft bindings, by the expected number of neighbours.
        each = seen.float() if edges.certainty is None else seen * edges.certainty[:, None]
        factor = length_factor(each.new_zeros(rows, heads).scatter_add(0, query[:, None].expand_as(each), each))
    return EdgePlan(edges, reads, start, seen, factor, None if query.is_cpu else _entries(edges, seen))


def plain_messages(
    qkv: Float[Tensor, "row head channel"],
    plan: EdgePlan,
    strength: Float[Tensor, "head relation"],
    sink: Float[Tensor, " head"] | None,
    on_edge: Float[Tensor, "pair carried"] | None,
    dim: int,
    aggregation: Aggregation,
) -> tuple[Entries, Float[Tensor, " entry"], Float[Tensor, "entry value"]]:
    """The entries, with the weight and the value of each, in plain torch. This and `aggregate` are the kernel's twin.

    The channels of `qkv` are a query and a key of `dim` each, and then a value. `on_edge`, laid out as
    [head, (key, value)], joins the last two. Under a sum or a maximum, each entry's weight is a sigmoid of its own.
    """
    entries, edges, lanes = plan.entries, plan.edges, qkv.flatten(0, 1)
    q, carried = lanes.split([dim, lanes.shape[1] - dim], 1)
    q, carried = q.index_select(0, entries.query), carried.index_select(0, entries.key)
    if on_edge is not None:
        carried = carried + on_edge.view(-1, carried.shape[1]).index_select(0, entries.cell)
    k, v = carried.split([dim, carried.shape[1] - dim], 1)

    bias = edges.weight.to(strength.dtype) @ (strength * plan.reads).T
    if sink is not None:
        bias = bias - sink
    # Sums over hundreds of neighbours stall in half precision.
    exact = torch.promote_types(q.dtype, torch.float32)
    logits = bias.flatten().index_select(0, entries.cell).add((q * k).sum(-1, dtype=exact), alpha=1 / math.sqrt(dim))
    certainty = None if edges.certainty is None else edges.certainty.index_select(0, entries.pair)
    if aggregation != "softmax":
        return entries, logits.sigmoid() if certainty is None else logits.sigmoid() * certainty, v
    if plan.factor is not None:
        logits = logits * plan.factor.flatten().index_select(0, entries.query)
    if certainty is not None:
        logits = logits + certainty.log()
    return entries, _segment_softmax(logits, entries.query, len(lanes), sink=sink is not None), v


def aggregate(
    entries: Entries,
    weights: Float[Tensor, " entry"],
    v: Float[Tensor, "entry value"],
    plan: EdgePlan,
    aggregation: Aggregation,
) -> Float[Tensor, "row head value"]:
    """What each head of each row reads, from the weight and the value of each entry."""
    read, shape = weights[:, None] * v, (len(plan.start) - 1, len(plan.reads))
    if aggregation == "max":
        read = segment_max(read, entries.query, math.prod(shape))
    else:
        read = read.new_zeros(math.prod(shape), v.shape[1]).index_add_(0, entries.query, read)
    return read.to(v.dtype).view(*shape, v.shape[1])


def segment_max(
    rows: Float[Tensor, "entry width"], segment: Int64[Tensor, " entry"], segments: int
) -> Float[Tensor, "segment width"]:
    """Each channel's maximum in each segment, and zeros for an empty one. Rows that tie share the gradient."""
    start = rows.new_full((segments, rows.shape[1]), -torch.inf)
    peak = start.scatter_reduce(0, segment[:, None].expand_as(rows), rows, "amax")
    return peak.masked_fill(peak.isneginf(), 0)


def _segment_softmax(
    logits: Float[Tensor, " entry"], segment: Int64[Tensor, " entry"], segments: int, *, sink: bool
) -> Float[Tensor, " entry"]:
    """Softmax among the entries of each segment. With `sink`, each segment has one more entry, of logit 0."""
    peak = logits.new_zeros(segments).scatter_reduce_(0, segment, logits.detach(), "amax", include_self=sink)
    mass = (logits - peak.index_select(0, segment)).exp()
    rest = peak.neg().exp() if sink else torch.zeros_like(peak)
    return mass / rest.index_add(0, segment, mass).index_select(0, segment)
