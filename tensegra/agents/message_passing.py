"""The baseline that is a standard message-passing network, as used for the CLRS benchmark."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn

from tensegra.agents.workspace import WorkspaceAgent
from tensegra.attention.edge_list import segment_max
from tensegra.errors import InputError
from tensegra.options import check_choice, check_ranges
from tensegra.rollout import Spec
from tensegra.workspace.config import MAX_DEPTH, MAX_WIDTH, WorkspaceConfig
from tensegra.workspace.flops import costs, row_wise
from tensegra.workspace.parts import Rows, Scope

AGGREGATIONS = ("max", "sum", "mean")


@dataclass(frozen=True)
class MessagePassingConfig:
    """The size and the aggregation of a `MessagePassingAgent`."""

    width: int = 48
    depth: int = 1
    """Rounds of messages in a microstep, all with the same weights."""
    aggregation: str = "max"
    """`max`, `sum` or `mean`."""
    inverses: bool = True
    """Messages also pass against the edges. An undirected graph has no need of that."""

    def __post_init__(self) -> None:
        check_ranges(self, width=(1, MAX_WIDTH), depth=(1, MAX_DEPTH))
        check_choice("aggregation", self.aggregation, AGGREGATIONS)


class MessagePassingAgent(WorkspaceAgent):
    """A recurrent message-passing network, between the workspace agent's perception and its heads."""

    def __init__(self, spec: Spec, config: MessagePassingConfig | None = None) -> None:
        if not spec.relations:
            raise InputError("this environment has no graph to pass messages along")
        config = config or MessagePassingConfig()
        # Any aggregation but softmax keeps parallel edges apart, so that each sends a message of its own.
        workspace = WorkspaceConfig(config.width, config.depth, state_noise=0.0, aggregation="max")
        super().__init__(spec, workspace, cell=MessagePassingCell)
        self.attention = Messages(spec, config.width, config.aggregation, inverses=config.inverses)


class Messages(nn.Module):
    """Each edge sends a two-layer function of its two ends, its relation and its features. A row aggregates them."""

    priors = ("messages pass between graph neighbours only",)

    def __init__(self, spec: Spec, width: int, aggregation: str = "max", *, inverses: bool = True) -> None:
        super().__init__()
        self.aggregation, self.relations = aggregation, len(spec.relations) * (1 + inverses)
        self.ends = nn.Linear(width, 2 * width)
        self.edge = nn.Linear(self.relations + spec.edge_features, width, bias=False)
        self.message = nn.Linear(width, width)

    def flops(self, rows: Tensor, x: Rows, scope: Scope) -> Tensor:
        """Of each row's two ends, and of each edge that is read."""
        assert scope.edges is not None
        read = scope.edges.counts * self.relations // scope.edges.weight.shape[1]
        return 2 * (rows * self.ends.weight.numel() + read * (self.edge.weight.numel() + self.message.weight.numel()))

    @costs(flops)
    def forward(self, rows: Rows, scope: Scope) -> Rows:
        query, key, on_edge = self._edges(scope)
        reader, read = self.ends(rows).flatten(0, 1).chunk(2, 1)
        messages = self.message((reader.index_select(0, query) + read.index_select(0, key) + self.edge(on_edge)).relu())
        if self.aggregation == "max":
            return segment_max(messages, query, len(reader)).view_as(rows)
        total = messages.new_zeros(reader.shape).index_add(0, query, messages)
        if self.aggregation == "mean":
            total = total / query.bincount(minlength=len(reader)).clamp(min=1)[:, None]
        combined: Tensor = total.view_as(rows)
        return combined

    def _edges(
        self, scope: Scope
    ) -> tuple[Int64[Tensor, " edge"], Int64[Tensor, " edge"], Float[Tensor, "edge input"]]:
        edges = scope.edges
        assert edges is not None
        assert edges.features is not None
        relation = edges.weight[:, : self.relations]
        read = relation.any(1).nonzero()[:, 0]
        query, key, on_edge = edges.query, edges.key, torch.cat([relation, edges.features], 1)
        return query.index_select(0, read), key.index_select(0, read), on_edge.index_select(0, read)


class MessagePassingCell(nn.Module):
    """A row's next state comes from its input, its state and its messages, through a layer norm and an update gate."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.encode = nn.Linear(2 * width, width)
        self.update = nn.Linear(2 * width, 2 * width)
        self.norm = nn.LayerNorm(width)

    @costs(row_wise)
    def forward(self, state: Rows, inputs: Rows, read: Callable[[Tensor], Tensor]) -> Rows:
        rows = self.encode(torch.cat([inputs, state], -1))
        target, gate = self.update(torch.cat([rows, read(rows)], -1)).type_as(state).chunk(2, -1)
        return torch.lerp(state, self.norm(target.relu()), gate.sigmoid())
