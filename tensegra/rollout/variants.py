"""Optional protocols through which an environment offers counterfactuals and ground truth, for audits to use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from jaxtyping import Bool, Float
from torch import Tensor

from tensegra.rollout.agent import Agent, PrivilegedAgent
from tensegra.rollout.env import Env
from tensegra.rollout.episodes import Episodes
from tensegra.rollout.messages import Observation, Returns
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


@dataclass(frozen=True)
class Factors:
    """φ: quantities that bear on a decision, such as outcome probabilities and costs."""

    names: tuple[str, ...]
    exact: Callable[[Observation], Float[Tensor, "batch factor"]]
    """It applies the true rules, so it is a label, or else an input that a contract must declare privileged."""


@runtime_checkable
class OffersFactors(Protocol):
    """An environment with a flat action space whose decisions have factors."""

    def factors(self) -> Factors: ...


@dataclass(frozen=True, eq=False)
class Unit:
    """One decision of each octet: one setting of the factors, after one history."""

    env: Env
    """Leads through the history whatever the agent proposes. Its last microstep is the decision."""
    optimal: Bool[Tensor, "octet operation"]
    """All false for an octet that lacks the unit. `env` need not be able to play that one."""


@dataclass(frozen=True, eq=False)
class Octet:
    """The eight on/off settings of three factors, at the same prices and after the same history."""

    members: Mapping[frozenset[str], Unit]
    """By the factors that are on."""
    flips: Bool[Tensor, " octet"]
    """The full member has a unique optimum that no single factor has."""
    near_miss: Unit | None
    """The full member of each flip, its factors weakened until the optimum reverts. None if no flip does."""

    def having(self, *counts: int) -> list[Unit]:
        """The members with so many factors on."""
        return [unit for factors, unit in self.members.items() if len(factors) in counts]


@runtime_checkable
class OctetVariants(Protocol):
    """An environment with a flat action space that supports the octets audit."""

    def octets(self, episodes: Episodes, factors: str) -> Mapping[str, Octet]:
        """Each episode's octet of three factors, such as `S+C+E`, after each named history."""
