"""Optional protocols through which an environment opens itself to audits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from jaxtyping import Bool
from torch import Tensor

from tensegra.rollout.agent import Agent, PrivilegedAgent
from tensegra.rollout.env import Env
from tensegra.rollout.episodes import Episodes
from tensegra.rollout.messages import Returns
from tensegra.rollout.sites import Intervention


@runtime_checkable
class ReturnsVariants(Protocol):
    """An environment that supports the returns audit."""

    def where_returns_matter(self) -> Env:
        """The same environment, limited to episodes whose outcome turns on a return."""

    def falsify(self, returns: Returns) -> Returns:
        """The same returns, each with another value of its type."""


@runtime_checkable
class StructureVariants(Protocol):
    """An environment that shows relations outside its graph, such as whether a record applies."""

    def corruptions(self) -> Mapping[str, Intervention]:
        """Interventions on the `observation` site, by the name of their condition. Each misreports those relations."""


@runtime_checkable
class Checkable(Protocol):
    """An environment that can tell whether the work done so far is right."""

    def wrong(self, state: Any) -> Bool[Tensor, " batch"]:
        """The state holds a result that is not what it should be. Work that is not yet done is not wrong."""


@dataclass(frozen=True)
class Twins:
    """For each episode of `env`, a twin with the same candidates in which the agent is shown some other fact."""

    env: Env
    source: Callable[[Episodes], Any]
    """The twins' initial state, in place of `env.reset`."""
    oracle: Agent | PrivilegedAgent | None = None
    """What the right actions are. By default, the environment's `labels`."""
    start: int = 0
    """Actions before this microstep do not count as decisions."""


@runtime_checkable
class InterchangeVariants(Protocol):
    """An environment that supports the interchange audit."""

    def twins(self) -> Twins: ...
