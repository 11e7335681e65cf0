"""The message-passing baseline."""

from dataclasses import dataclass

from tensegra.agents.workspace import WorkspaceAgent
from tensegra.errors import InputError
from tensegra.options import check_choice, check_ranges
from tensegra.rollout import Spec
from tensegra.workspace.config import MAX_DEPTH, MAX_WIDTH, WorkspaceConfig
from tensegra.workspace.message_passing import AGGREGATIONS, MessagePassingCell, Messages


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
