"""Named boundaries between the six contracts, at which a value can be read or replaced."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any, TypeVar, cast

from jaxtyping import Bool
from torch import Tensor

from tensegra.errors import InputError
from tensegra.rollout.episodes import Episodes
from tensegra.rollout.messages import Observation
from tensegra.rollout.values import check_like, copied, describe

T = TypeVar("T")
_UNPASSED = "the agent declares that site, but did not pass it"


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
    """An intervention's second argument: the microstep, the batch's episodes, which are live, and the hidden state."""

    microstep: int
    episodes: Episodes
    live: Bool[Tensor, " batch"]
    state: Any
    """The environment's hidden state. Interventions may read it; agents never get it."""
    present: Bool[Tensor, "batch candidate"] | None = None
    """The candidates that are not padding."""
    note: Callable[[str, bool], None] = field(default=lambda failure, met: None, repr=False, compare=False)
    """`note(failure, met)` says whether a condition of the intervention is met here. If never, `failure` is raised."""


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


class Coverage:
    """Which conditions of the interventions have been met so far. The first of each is that its site is passed."""

    def __init__(self, sites: Iterable[str] = ()) -> None:
        self._met = {(str(site), _UNPASSED): False for site in sites}

    def note(self, site: str, failure: str, met: bool) -> None:
        self._met[site, failure] = met or self._met.get((site, failure), False)

    def add(self, other: "Coverage") -> None:
        """Take in another batch's."""
        for (site, failure), met in other._met.items():
            self.note(site, failure, met)

    def check(self) -> None:
        """Refuse an intervention that never applied: its results would pass for those of one with no effect."""
        for (site, failure), met in self._met.items():
            if not met:
                raise InputError(f"the intervention at site {site!r} never applied: {failure}")


def pass_site(interventions: Mapping[str, Intervention], coverage: Coverage, moment: Moment, site: str, value: T) -> T:
    """The value that leaves a site."""
    intervention = interventions.get(site)
    if intervention is None:
        return value
    moment = replace(moment, note=partial(coverage.note, str(site)))
    moment.note(_UNPASSED, True)
    # A copy, since the value may be a view of the weights or of the state, and an intervention may write in place.
    lent = copied(value)
    try:
        given = intervention(lent, moment)
        if given is not lent or not is_dataclass(lent):  # A frozen record that comes back is as it was.
            check_like(given, value)
    except InputError as error:
        raise InputError(f"site {str(site)!r} at microstep {moment.microstep}: {error}") from None
    return cast(T, given)
