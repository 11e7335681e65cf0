"""Self-attention layers over the dense and the edge-list path. Their parameters have the same names and meaning."""

from typing import cast

import torch
from einops import einsum, rearrange
from jaxtyping import Bool, Float, Shaped
from torch import Tensor, nn

from tensegra.attention.edge_list import (
    AGGREGATIONS,
    Aggregation,
    EdgePlan,
    Entries,
    TokenEdges,
    aggregate,
    plain_messages,
    plan_edges,
)
from tensegra.attention.edge_operator import fused_heads
from tensegra.attention.paths import has_kernel
from tensegra.attention.products import Linear
from tensegra.attention.shapes import Axes, check_positive
from tensegra.attention.structural import check_threshold
from tensegra.attention.taps import Names, by_row, check_entries, head_taps, structural_heads
from tensegra.errors import InputError
from tensegra.taps import Tap, is_hooked


class _Heads(nn.Module):
    """Projections, strengths, sinks and sites. Head h starts with `strength` on relation h mod R, and 0 on others."""

    autocast_methods = compiled_methods = ("forward",)
    reads: Tensor | None

    def __init__(
        self,
        width: int,
        heads: int,
        names: Names,
        dedicated: bool,
        sink: bool,
        length_scaled: bool,
        strength: float,
        head_width: int | None = None,
    ) -> None:
        super().__init__()
        relations = len(names) if isinstance(names, list | tuple) else cast(int, names)
        check_positive(width=width, heads=heads, relations=relations)
        if head_width is None and width % heads:
            raise InputError(f"width must be a multiple of heads, but {width} is not a multiple of {heads}")
        if dedicated and heads < relations:
            raise InputError(f"{heads} dedicated heads would leave some of {relations} relations unread")
        self.width, self.heads, self.length_scaled = width, heads, length_scaled
        self.head_width = width // heads if head_width is None else head_width
        check_positive(head_width=self.head_width)
        self.qkv = Linear(width, 3 * heads * self.head_width)  # laid out as [head, (q, k, v), dim]
        # With no bias, a row that reads nothing gives zeros.
        self.output = Linear(heads * self.head_width, width, bias=False)
        own = torch.arange(heads)[:, None] % relations == torch.arange(relations)
        self.strength = nn.Parameter(own * float(strength))
        self.sink = nn.Parameter(torch.zeros(heads)) if sink else None
        self.register_buffer("reads", own if dedicated else None, persistent=False)
        self.relation_bias = Tap(relations=names)
        self.pattern, self.head_output = head_taps(names if dedicated and heads == relations else heads)


class StructuralAttention(_Heads):
    """Multi-head self-attention with a learned bias for each head and relation. It has no residual connection or norm.

    Args:
        width, heads, relations: The width of a token, the number of heads, and the graph's relations: their number,
            or their names, by which the layer's sites then know them.
        hard, threshold, length_scaled: As in `structural_attention`.
        dedicated: Head h sees only relation h mod `relations`.
        sink: Learn a sink for each head, so that it can decline to read.
        strength: Where head h's strength on relation h mod `relations` starts. The others start at 0.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        relations: Names,
        *,
        hard: bool = False,
        threshold: float = 0.0,
        dedicated: bool = False,
        sink: bool = False,
        length_scaled: bool = False,
        strength: float = 4.0,
    ) -> None:
        super().__init__(width, heads, relations, dedicated, sink, length_scaled, strength)
        check_threshold(hard, threshold)
        self.hard, self.threshold = hard, threshold

    def forward(
        self,
        x: Float[Tensor, "batch token width"],
        *,
        query_binding: Float[Tensor, "batch token entity"],
        key_binding: Float[Tensor, "batch token entity"],
        relations: Shaped[Tensor, "#batch relation entity entity"],
        allowed: Bool[Tensor, "..."] | None = None,
    ) -> Float[Tensor, "batch token width"]:
        """Mix the tokens. To leave padding unread, pass `allowed=present[:, None, None]`."""
        axes = Axes(width=self.width, relation=self.strength.shape[1])
        axes.check("x", x, "batch token width")
        axes.check("relations", relations, "#batch relation entity entity")
        q, k, v = rearrange(self.qkv(x), "b t (h role d) -> role b h t d", h=self.heads, role=3)
        mixed = structural_heads(
            self,
            q,
            k,
            v,
            query_binding=query_binding,
            key_binding=key_binding,
            relations=relations,
            strength=self.strength,
            allowed=allowed,
            hard=self.hard,
            threshold=self.threshold,
            reads=self.reads,
            sink=self.sink,
            length_scaled=self.length_scaled,
        )
        out: Tensor = self.output(mixed.flatten(2))
        return out


class EdgeAttention(_Heads):
    """`StructuralAttention` with `hard=True`, in work linear in the edges. Each loads the other's `state_dict`.

    Call `plan` once for a graph and its bindings, and pass the result to every call. The arguments that the two layers
    share mean the same. The others have no dense counterpart:

    Args:
        edge_features: The width of the features given to `lift_edges`. A projection of them joins each key and value.
        aggregation: `softmax` averages a row's messages. `sum` adds them, and `max` takes each channel's greatest;
            under these two, a message is weighted by the sigmoid of its own logit, and no length scales it.
        head_width: By default `width / heads`.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        relations: Names,
        dedicated: bool = True,
        sink: bool = True,
        *,
        length_scaled: bool = True,
        strength: float = 1.0,
        edge_features: int = 0,
        aggregation: Aggregation = "softmax",
        head_width: int | None = None,
    ) -> None:
        super().__init__(width, heads, relations, dedicated, sink, length_scaled, strength, head_width)
        if aggregation not in AGGREGATIONS:
            raise InputError(f"unknown aggregation {aggregation!r}; choose {' or '.join(AGGREGATIONS)}")
        self.aggregation, self.edge_features = aggregation, edge_features
        # Laid out as [head, (k, v), dim].
        self.edge = nn.Linear(edge_features, 2 * heads * self.head_width, bias=False) if edge_features else None

    def plan(self, edges: TokenEdges) -> EdgePlan:
        """Prepare `edges` for any number of calls."""
        axes = Axes(relation=self.strength.shape[1], feature=self.edge_features)
        axes.check("edges.weight", edges.weight, "pair relation")
        axes.check("edges.features", edges.features, "pair feature")
        if edges.features is None and (self.edge_features or self.aggregation != "softmax"):
            raise InputError(
                "this layer takes one message an edge, and these edges were merged by pair; "
                f"give lift_edges the features [batch, edge, {self.edge_features}]"
            )
        return plan_edges(edges, self.heads, reads=self.reads, length_scaled=self.length_scaled)

    def forward(self, x: Float[Tensor, "batch token width"], plan: EdgePlan) -> Float[Tensor, "batch token width"]:
        """Let each token read its neighbours."""
        heads, relations = self.strength.shape
        axes = Axes(batch=plan.edges.batch, token=plan.edges.tokens, width=self.width, head=heads, relation=relations)
        axes.check("x", x, "batch token width")
        axes.check("plan.reads", plan.reads, "head relation")
        if self.relation_bias.open:
            check_entries(*x.shape[:2], relations, x.shape[1])
            plan = self.plan(plan.edges.redrawn(by_row(self.relation_bias, plan.edges.dense())))
        qkv = self._lanes(x)
        read = self._through_pattern(qkv, plan) if self.pattern.open else self._heads(qkv, plan)
        out: Tensor = self.output(self.head_output(read.view(*x.shape[:2], *read.shape[1:])).flatten(2))
        return out

    def weights(self, x: Float[Tensor, "batch token width"], plan: EdgePlan) -> Float[Tensor, "pair head"]:
        """The attention that `forward` gives each pair of `plan.edges`. What a head has left over goes to its sink."""
        entries, weights, _ = self._messages(self._lanes(x), plan)
        return weights.new_zeros(plan.seen.numel()).index_copy(0, entries.cell, weights).view_as(plan.seen)

    def _lanes(self, x: Tensor) -> Tensor:
        qkv: Tensor = self.qkv(x)
        return qkv.reshape(-1, self.heads, 3 * self.head_width)

    def _heads(self, qkv: Tensor, plan: EdgePlan) -> Tensor:
        """What each head reads. The kernel projects features as it goes, and so cannot pass the site `edge`."""
        if has_kernel(qkv) and not (self.edge is not None and is_hooked(self.edge)):
            projection = None if self.edge is None else self.edge.weight
            return fused_heads(qkv, plan, self.strength, self.sink, projection, self.head_width, self.aggregation)
        return aggregate(*self._messages(qkv, plan), plan, self.aggregation)

    def _messages(self, qkv: Tensor, plan: EdgePlan) -> tuple[Entries, Tensor, Tensor]:
        on_edge = None if self.edge is None else self.edge(plan.edges.features)
        return plain_messages(qkv, plan, self.strength, self.sink, on_edge, self.head_width, self.aggregation)

    def _through_pattern(self, qkv: Tensor, plan: EdgePlan) -> Tensor:
        """Read by the dense pattern that leaves the site. Weight that was put where no edge is reads that token too."""
        batch, tokens = plan.edges.batch, plan.edges.tokens
        check_entries(*(shape := (batch, tokens, self.heads, tokens)))
        entries, weights, v = self._messages(qkv, plan)
        cell = entries.query * tokens + entries.key // self.heads % tokens
        own = weights.new_zeros(shape).flatten().index_add(0, cell, weights)
        given, parallel = self.pattern(own.view(shape)).flatten(), cell.bincount(minlength=len(own))
        share = torch.where(own[cell] > 0, weights / own[cell].masked_fill(own[cell] == 0, 1), 1 / parallel[cell])
        read = aggregate(entries, given[cell] * share, v, plan, self.aggregation)
        stray = given.masked_fill(parallel > 0, 0).view(shape).to(read.dtype)
        if self.aggregation == "max":
            if stray.any():
                raise InputError("under aggregation=max, a pattern can give weight only to a row's own edges")
            return read
        values = qkv.view(batch, tokens, self.heads, 3, self.head_width)[:, :, :, 2]
        return read + einsum(stray, values, "b q h k, b k h d -> b q h d").flatten(0, 1)
