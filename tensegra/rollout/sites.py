"""Named boundaries between the six contracts, at which a value can be read or replaced."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, is_dataclass
from enum import StrEnum
from typing import Any, TypeVar, cast

from jaxtyping import Bool
from torch import Tensor

from tensegra.errors import InputError
from tensegra.rollout.episodes import Episodes
from tensegra.rollout.messages import Observation
from tensegra.rollout.values import check_like, copied, describe

T = TypeVar("T")


class Site(StrEnum):
    """The standard sites, in the order in which a microstep passes them. An agent may declare others."""

    VERDICT = "verdict"
    """Admissibility: the executor's answers to the last microstep's proposals."""
    EVENT = "event"
    """Execution: the `Returns` that have just arrived."""
    OBSERVATION = "observation"
    """All that the agent is shown: the `Observation`, with its features and its graph."""
    TOKENS = "tokens"
    """Perception: the observation as one vector a candidate."""
    WORKSPACE = "workspace"
    """Return encoding: the latent state, once it has taken in the returns."""
    POLICY = "policy"
    """Consumption: the distribution over actions."""
    PROPOSAL = "proposal"
    """Binding: the `Action` on its way to the executor."""


@dataclass(frozen=True)
class Moment:
    """Where a rollout stands when a site is passed."""

    microstep: int
    episodes: Episodes
    live: Bool[Tensor, " batch"]
    state: Any
    """The environment's hidden state. Interventions may read it; agents never get it."""
    present: Bool[Tensor, "batch candidate"] | None = None
    """The candidates that are not padding."""


Intervention = Callable[[Any, Moment], Any]
"""Given a copy of the value at a site, gives the one that goes on. The closed loop runs on from there."""


def offered_sites(first: Observation, own: tuple[str, ...]) -> tuple[str, ...]:
    """The loop's sites in an environment that begins with this observation, and then an agent's own."""
    shown = {Site.VERDICT: first.verdicts, Site.EVENT: first.returns}
    loop = (*(site for site, value in shown.items() if value is not None), Site.OBSERVATION, Site.PROPOSAL)
    return tuple(map(str, (*loop, *own)))


def check_sites(interventions: Mapping[str, Intervention], offered: tuple[str, ...]) -> None:
    """Refuse an intervention that would silently never run."""
    for site, intervention in interventions.items():
        if site not in offered:
            raise InputError(f"unknown site {str(site)!r}; this agent and environment have {', '.join(offered)}")
        if not callable(intervention):
            expected = "a function of the value and the moment"
            raise InputError(f"site {str(site)!r}: expected {expected}, got {describe(intervention)}")


def pass_site(interventions: Mapping[str, Intervention], moment: Moment, site: str, value: T) -> T:
    """The value that leaves a site."""
    intervention = interventions.get(site)
    if intervention is None:
        return value
    # A copy, since the value may be a view of the weights or of the state, and an intervention may write in place.
    lent = copied(value)
    try:
        given = intervention(lent, moment)
        if given is not lent or not is_dataclass(lent):  # A frozen record that comes back is as it was.
            check_like(given, value)
    except InputError as error:
        raise InputError(f"site {str(site)!r} at microstep {moment.microstep}: {error}") from None
    return cast(T, given)
