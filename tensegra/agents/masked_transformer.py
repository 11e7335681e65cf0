"""The baseline that has the workspace agent's neighbour mask, and none of its attention's bias or its cell."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from tensegra.agents.workspace import WorkspaceAgent
from tensegra.attention import EdgeAttention, EdgePlan, TokenEdges
from tensegra.attention.taps import with_inverses
from tensegra.errors import InputError
from tensegra.options import check_ranges
from tensegra.rollout import Spec
from tensegra.workspace.config import MAX_DEPTH, MAX_WIDTH, Recipe, WorkspaceConfig
from tensegra.workspace.flops import costs, row_flops
from tensegra.workspace.parts import Rows, Scope
from tensegra.workspace.perception import feed_forward

_NARROWEST_HEAD = 8


@dataclass(frozen=True)
class MaskedTransformerConfig:
    """The size of a `MaskedTransformerAgent`, and the options that it shares with the workspace agent."""

    width: int = 48
    depth: int = 2
    """Blocks, each with its own weights."""
    state_noise: float = 0.1
    grounding: Recipe | None = None
    """The part that binds tokens to entities, and so makes the mask."""

    def __post_init__(self) -> None:
        check_ranges(self, width=(1, MAX_WIDTH), depth=(1, MAX_DEPTH), state_noise=(0, 10))


class MaskedTransformerAgent(WorkspaceAgent):
    """A transformer over the candidates, between the workspace agent's perception and grounding and its heads.

    Each attention head and each pointer reaches the rows that the workspace agent's would.
    """

    def __init__(self, spec: Spec, config: MaskedTransformerConfig | None = None) -> None:
        if not spec.relations:
            raise InputError("this environment has no graph to make a mask of; use agent=transformer")
        config = config or MaskedTransformerConfig()
        workspace = WorkspaceConfig(config.width, state_noise=config.state_noise, grounding=config.grounding)
        super().__init__(spec, workspace, attention=partial(MaskedBlocks, depth=config.depth), cell=FeedbackCell)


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
