"""Self-attention layers over the dense and the edge-list path. Their parameters have the same names and meaning."""

import torch
from einops import rearrange
from jaxtyping import Bool, Float, Shaped
from torch import Tensor, nn

from tensegra.attention.edge_list import EdgePlan, TokenEdges, attend_entries, entry_weights, plan_edges
from tensegra.attention.shapes import Axes, check_positive
from tensegra.attention.structural import check_threshold, structural_attention
from tensegra.errors import InputError


class _Heads(nn.Module):
    """Projections, strengths and sinks. Head h starts with `strength` on relation h mod R, and 0 on the others."""

    autocast_methods = compiled_methods = ("forward",)
    reads: Tensor | None

    def __init__(
        self, width: int, heads: int, relations: int, dedicated: bool, sink: bool, length_scaled: bool, strength: float
    ) -> None:
        super().__init__()
        check_positive(width=width, heads=heads, relations=relations)
        if width % heads:
            raise InputError(f"width must be a multiple of heads, but {width} is not a multiple of {heads}")
        if dedicated and heads < relations:
            raise InputError(f"{heads} dedicated heads would leave some of {relations} relations unread")
        self.width, self.heads, self.length_scaled = width, heads, length_scaled
        self.qkv = nn.Linear(width, 3 * width)  # laid out as [head, (q, k, v), dim]
        # With no bias, a row that reads nothing gives zeros.
        self.output = nn.Linear(width, width, bias=False)
        own = torch.arange(heads)[:, None] % relations == torch.arange(relations)
        self.strength = nn.Parameter(own * float(strength))
        self.sink = nn.Parameter(torch.zeros(heads)) if sink else None
        self.register_buffer("reads", own if dedicated else None, persistent=False)


class StructuralAttention(_Heads):
    """Multi-head self-attention with a learned bias for each head and relation. It has no residual connection or norm.

    Args:
        width, heads, relations: The width of a token, the number of heads, and the number of relations in the graph.
        hard, threshold, length_scaled: As in `structural_attention`.
        dedicated: Head h sees only relation h mod `relations`.
        sink: Learn a sink for each head, so that it can decline to read.
        strength: Where head h's strength on relation h mod `relations` starts. The others start at 0.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        relations: int,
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
        mixed = structural_attention(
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
        out: Tensor = self.output(rearrange(mixed, "b h t d -> b t (h d)"))
        return out


class EdgeAttention(_Heads):
    """`StructuralAttention` with `hard=True`, in work linear in the edges. Each loads the other's `state_dict`.

    The arguments mean the same. Call `plan` once for a graph and its bindings, and pass the result to every call.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        relations: int,
        dedicated: bool = True,
        sink: bool = True,
        *,
        length_scaled: bool = True,
        strength: float = 1.0,
    ) -> None:
        super().__init__(width, heads, relations, dedicated, sink, length_scaled, strength)

    def plan(self, edges: TokenEdges) -> EdgePlan:
        """Prepare `edges` for any number of calls."""
        Axes(relation=self.strength.shape[1]).check("edges.weight", edges.weight, "pair relation")
        return plan_edges(edges, self.heads, reads=self.reads, length_scaled=self.length_scaled)

    def forward(self, x: Float[Tensor, "batch token width"], plan: EdgePlan) -> Float[Tensor, "batch token width"]:
        """Let each token read its neighbours."""
        heads, relations = self.strength.shape
        axes = Axes(batch=plan.edges.batch, token=plan.edges.tokens, width=self.width, head=heads, relation=relations)
        axes.check("x", x, "batch token width")
        axes.check("plan.reads", plan.reads, "head relation")
        q, k, v = self._entries(x, plan)
        out: Tensor = self.output(attend_entries(q, k, v, plan, self.strength, self.sink).view(x.shape))
        return out

    def weights(self, x: Float[Tensor, "batch token width"], plan: EdgePlan) -> Float[Tensor, "pair head"]:
        """The attention that `forward` gives each pair of `plan.edges`. What a head has left over goes to its sink."""
        q, k, _ = self._entries(x, plan)
        entries = entry_weights(q, k, plan, self.strength, self.sink)
        pairs = len(plan.edges.query)
        return entries.new_zeros(pairs * self.heads).index_copy(0, plan.cell, entries).view(pairs, self.heads)

    def _entries(self, x: Tensor, plan: EdgePlan) -> tuple[Tensor, ...]:
        """One gather for q, k and v, so that the backward pass fills one table of gradients and not three."""
        return tuple(self.qkv(x).view(-1, self.width // self.heads).index_select(0, plan.packed).chunk(3))
