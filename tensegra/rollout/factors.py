"""What an environment with public on/off factors offers to the audits and learners that study their use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from jaxtyping import Bool, Float
from torch import Tensor

from tensegra.rollout.env import Env
from tensegra.rollout.episodes import Episodes
from tensegra.rollout.messages import Observation

FACTOR_SITE = "factors"
"""The site of an agent's φ, `[batch, factor]`, on its way to the policy."""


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
