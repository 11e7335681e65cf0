"""Named boundaries between the six contracts, at which a value can be read or replaced."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeVar, cast

from jaxtyping import Bool
from torch import Tensor

from tensegra.errors import InputError
from tensegra.rollout.episodes import Episodes

T = TypeVar("T")


class Site(StrEnum):
    """The standard sites, in the order in which a microstep passes them. An agent may declare others."""

    VERDICT = "verdict"
    """Admissibility: the executor's answers to the last microstep's proposals."""
    EVENT = "event"
    """Execution: the `Returns` that have just arrived."""
    TOKENS = "tokens"
    """Perception: the observation as one vector a candidate."""
    WORKSPACE = "workspace"
    """Return encoding: the latent state, once it has taken in the returns."""
    POLICY = "policy"
    """Consumption: the distribution over actions."""
    PROPOSAL = "proposal"
    """Binding: the `Action` on its way to the executor."""


LOOP_SITES = (Site.VERDICT, Site.EVENT, Site.PROPOSAL)


@dataclass(frozen=True)
class Moment:
    """Where a rollout stands when a site is passed."""

    microstep: int
    episodes: Episodes
    live: Bool[Tensor, " batch"]
    state: Any
    """The environment's hidden state. Interventions may read it; agents never get it."""


Intervention = Callable[[Any, Moment], Any]
"""Gives the value that goes on from a site. The closed loop runs on from there."""


def check_sites(interventions: Mapping[str, Intervention], offered: Collection[str]) -> None:
    """Refuse an intervention that would silently never run."""
    for site in interventions:
        if site not in offered:
            raise InputError(f"unknown site {str(site)!r}; this agent and loop have {', '.join(offered)}")


def pass_site(interventions: Mapping[str, Intervention], moment: Moment, site: str, value: T) -> T:
    """The value that leaves a site."""
    intervention = interventions.get(site)
    return value if intervention is None else cast(T, intervention(value, moment))
