"""Hard-masked structural attention over a list of token pairs, for large sparse graphs."""

import math
from dataclasses import dataclass

import torch
from einops import rearrange
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.attention.lifting import TokenEdges
from tensegra.attention.shapes import Axes, check_positive
from tensegra.attention.softmax import length_factor, segment_softmax


@dataclass(frozen=True, eq=False)
class EdgePlan:
    """One entry for each pair and each head that reads it. Opaque: get one from `plan_edges` or `EdgeAttention.plan`.

    It holds no attention parameter, so it stays valid while they change. A lane is one head of one token,
    `flat token * heads + head`; a segment is a query lane that has entries.
    """

    edges: TokenEdges
    reads: Bool[Tensor, "head relation"]
    lanes: Int64[Tensor, "2 entry"]  # of the query and of the key
    packed: Int64[Tensor, " three_entries"]  # the rows of q, then of k, then of v, in a [lane * 3, dim] table
    cell: Int64[Tensor, " entry"]  # pair * heads + head
    segment: Int64[Tensor, " entry"]
    segments: int
    factor: Float[Tensor, " entry"] | None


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
    factor = length_factor(count)[segment] if length_scaled else None
    return EdgePlan(edges, reads, lanes, packed, pair * heads + head, segment, len(count), factor)


def edge_attention(
    q: Float[Tensor, "batch head token dim"],
    k: Float[Tensor, "batch head token dim"],
    v: Float[Tensor, "batch head token value"],
    *,
    plan: EdgePlan,
    strength: Float[Tensor, "head relation"],
    sink: Float[Tensor, " head"] | None = None,
) -> Float[Tensor, "batch head token value"]:
    """What `structural_attention` gives with `hard=True`, in time and memory linear in the entries of the plan."""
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
    return attend_entries(q, k, v, plan, strength, sink).view(batch, tokens, heads, v.shape[1]).transpose(1, 2)


def attend_entries(
    q: Float[Tensor, "entry dim"],
    k: Float[Tensor, "entry dim"],
    v: Float[Tensor, "entry value"],
    plan: EdgePlan,
    strength: Float[Tensor, "head relation"],
    sink: Float[Tensor, " head"] | None,
) -> Float[Tensor, "lane value"]:
    """Attention from the q, k and v of each entry, already gathered."""
    read = entry_weights(q, k, plan, strength, sink)[:, None] * v
    lanes = plan.edges.batch * plan.edges.tokens * len(plan.reads)
    return read.new_zeros(lanes, v.shape[1]).index_add_(0, plan.lanes[0], read).to(v.dtype)


def entry_weights(
    q: Float[Tensor, "entry dim"],
    k: Float[Tensor, "entry dim"],
    plan: EdgePlan,
    strength: Float[Tensor, "head relation"],
    sink: Float[Tensor, " head"] | None,
) -> Float[Tensor, " entry"]:
    """How much of its query's attention each entry gets."""
    bias = plan.edges.weight.to(strength.dtype) @ (strength * plan.reads).T
    if sink is not None:
        bias = bias - sink
    # Sums over hundreds of neighbours stall in half precision.
    exact = torch.promote_types(q.dtype, torch.float32)
    logits = (
        bias.flatten().index_select(0, plan.cell).add((q * k).sum(-1, dtype=exact), alpha=1 / math.sqrt(q.shape[1]))
    )
    if plan.factor is not None:
        logits = logits * plan.factor
    return segment_softmax(logits, plan.segment, plan.segments, sink=sink is not None)
