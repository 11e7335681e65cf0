"""Dependency-aware reuse: for each step of a workflow, the agent recomputes, trusts the cache, or pays for a check."""

from typing import TYPE_CHECKING

from tensegra.lazy import on_first_use

from .config import WorkflowConfig
from .env import WorkflowEnv
from .expectimax import Expectimax
from .features import FEATURES
from .graphs import Workflow
from .local import LOCAL_FEATURES
from .public import Move
from .scripted import CostAware, Recompute, ReuseByKey, ValidateAll, ValidateInDoubt
from .wfformat import read_wfformat

if TYPE_CHECKING:
    from .picture import draw_episode
else:
    __getattr__, __dir__ = on_first_use(__name__, draw_episode="picture")

__all__ = [
    "FEATURES",
    "LOCAL_FEATURES",
    "CostAware",
    "Expectimax",
    "Move",
    "Recompute",
    "ReuseByKey",
    "ValidateAll",
    "ValidateInDoubt",
    "Workflow",
    "WorkflowConfig",
    "WorkflowEnv",
    "draw_episode",
    "read_wfformat",
]
