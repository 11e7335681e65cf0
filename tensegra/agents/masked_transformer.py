"""The baseline that has the workspace agent's neighbour mask, and none of its attention's bias or its cell."""

from dataclasses import dataclass
from functools import partial

from tensegra.agents.workspace import WorkspaceAgent
from tensegra.errors import InputError
from tensegra.options import check_ranges
from tensegra.rollout import Spec
from tensegra.workspace.config import MAX_DEPTH, MAX_WIDTH, Recipe, WorkspaceConfig
from tensegra.workspace.transformer import FeedbackCell, MaskedBlocks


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
