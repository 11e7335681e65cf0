"""Dependency-aware reuse: for each step of a workflow, the agent recomputes, trusts the cache, or pays for a check."""

from .config import WorkflowConfig
from .env import WorkflowEnv
from .features import FEATURES, SPEC, observe
from .graphs import Workflow
from .oracle import Expectimax
from .scripted import CostAware, Recompute, ReuseByKey, ValidateAll, ValidateInDoubt
from .situation import Move, Plan, Situation
from .wfformat import read_wfformat

__all__ = [
    "FEATURES",
    "SPEC",
    "CostAware",
    "Expectimax",
    "Move",
    "Plan",
    "Recompute",
    "ReuseByKey",
    "Situation",
    "ValidateAll",
    "ValidateInDoubt",
    "Workflow",
    "WorkflowConfig",
    "WorkflowEnv",
    "observe",
    "read_wfformat",
]
