"""One way to plant a fault, with its labels."""

from collections.abc import Callable
from dataclasses import dataclass

from tensegra.agents import WorkspaceAgent
from tensegra.rollout import Agent


@dataclass(frozen=True)
class Injection:
    """One way to plant a fault, and the group that says whether it influenced the audit."""

    fault: str
    group: str
    plant: Callable[[WorkspaceAgent], Agent]
    """It may change the agent that it is given."""

    @property
    def name(self) -> str:
        return self.plant.__name__

    @property
    def checkpoint(self) -> str:
        return "builtin:workflow" if self.fault == "stale_dependency" else "builtin:program"


def injects(fault: str, group: str) -> Callable[[Callable[[WorkspaceAgent], Agent]], Injection]:
    """Makes an `Injection` of the function that plants it."""
    return lambda plant: Injection(fault, group, plant)
