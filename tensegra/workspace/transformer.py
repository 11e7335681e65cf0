"""The attention and the cell of a standard transformer that is masked to the graph's neighbours."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from tensegra.attention import EdgeAttention, EdgePlan, TokenEdges
from tensegra.attention.taps import with_inverses
from tensegra.rollout import Spec
from tensegra.workspace.flops import costs, row_flops
from tensegra.workspace.parts import Rows, Scope
from tensegra.workspace.perception import feed_forward

_NARROWEST_HEAD = 8


class _Block(nn.Module):
    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__()
        heads = 2 * len(spec.relations)
        self.norm = nn.LayerNorm(width)
        self.attention = EdgeAttention(
            width,
            heads,
            with_inverses(spec.relations),
            sink=False,
            length_scaled=False,
            strength=0.0,
            edge_features=spec.edge_features,
            head_width=max(_NARROWEST_HEAD, width // heads),
        )
        self.attention.strength.requires_grad_(False)
        self.feed_forward = feed_forward(width)

    def forward(self, rows: Rows, plan: EdgePlan) -> Rows:
        rows = rows + self.attention(self.norm(rows), plan)
        output: Rows = rows + self.feed_forward(rows)
        return output


class MaskedBlocks(nn.Module):
    """Pre-norm transformer blocks. Each head reads its own row and those that `RelationAttention`'s would, by content.

    The mask is an edge list, which gives what a dense one does in time linear in the edges.
    """

    priors = ("attention reaches graph neighbours only", "one attention head a relation and an inverse relation")

    def __init__(self, spec: Spec, width: int, depth: int = 2) -> None:
        super().__init__()
        self._blocks = [_Block(spec, width) for _ in range(depth)]
        self.blocks = nn.ModuleList(self._blocks)
        self._edge_flops = row_flops(*(block.attention.edge for block in self._blocks))
        self._row_flops = row_flops(self) - self._edge_flops

    @costs(lambda *arguments: 0)
    def prepare(
        self, inputs: Rows, scope: Scope, previous: tuple[TokenEdges, EdgePlan] | None
    ) -> tuple[TokenEdges, EdgePlan]:
        """The edges and their index, which is made again only when they change."""
        assert scope.edges is not None
        if previous is not None and previous[0] is scope.edges:
            return previous
        return scope.edges, self._blocks[0].attention.plan(_with_loops(scope.edges))

    def flops(self, rows: Tensor, x: Rows, mask: tuple[TokenEdges, EdgePlan]) -> Tensor:
        """The projections of each row, and of each edge's features."""
        return rows * self._row_flops + mask[0].counts * self._edge_flops

    @costs(flops)
    def forward(self, rows: Rows, mask: tuple[TokenEdges, EdgePlan]) -> Rows:
        for block in self._blocks:
            rows = block(rows, mask[1])
        return rows


def _with_loops(edges: TokenEdges) -> TokenEdges:
    """With one more pair for each token, which joins it to itself under every relation."""
    own = torch.arange(edges.batch * edges.tokens, device=edges.query.device)
    query, key = torch.cat([edges.query, own]), torch.cat([edges.key, own])
    order = (query * edges.tokens + key % edges.tokens).argsort(stable=True)

    def extended(column: Tensor, value: float) -> Tensor:
        return pad(column, (0, 0) * (column.ndim - 1) + (0, len(own)), value=value).index_select(0, order)

    features = None if edges.features is None else extended(edges.features, 0.0)
    certainty = None if edges.certainty is None else extended(edges.certainty, 1.0)
    return TokenEdges(
        query[order], key[order], extended(edges.weight, 1.0), edges.batch, edges.tokens, features, certainty
    )


class FeedbackCell(nn.Module):
    """The blocks' normalised output is the state, and joins their next input."""

    priors = ("each token's output is added to its next input",)

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)

    @costs(lambda *arguments: 0)
    def forward(self, state: Rows, inputs: Rows, read: Callable[[Tensor], Tensor]) -> Rows:
        output: Rows = self.norm(read(state + inputs))
        return output
