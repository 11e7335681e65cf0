"""Named boundaries, between the six contracts and inside a network, at which a value can be read or replaced."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, is_dataclass, replace
from difflib import get_close_matches
from enum import StrEnum
from functools import partial
from typing import Any, TypeVar, cast

import torch
from jaxtyping import Bool
from torch import Tensor, nn

from tensegra.batches import CPU, move, pytree
from tensegra.errors import InputError
from tensegra.rollout.episodes import Episodes
from tensegra.rollout.messages import Observation
from tensegra.rollout.values import check_like, copied, describe, opened
from tensegra.taps import Tap, declared_rows, hooked, inner_sites, muted

T = TypeVar("T")
_UNPASSED = "the agent has that site, but did not pass it"
_MOST_LISTED = 80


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
    """The candidates that are not padding; or inside `with_rows`, those rows."""
    note: Callable[[str, bool], None] = field(default=lambda failure, met: None, repr=False, compare=False)
    """`note(failure, met)` says whether a condition of the intervention is met here. If never, `failure` is raised."""
    call: int = 0
    """How often this site has been passed before in this microstep, as when one cell is applied several times."""
    tap: Tap | None = field(default=None, repr=False, compare=False)
    """The `Tap` that this site is, if any, with the names of its heads or relations."""

    def on_host(self) -> "Moment":
        """With `live` and `present` on the CPU. In a rollout that is `on_device`, the host waits for them."""
        if self.live.is_cpu:
            return self
        live, present = move((self.live, self.present), CPU)
        return replace(self, live=live, present=present)


Intervention = Callable[[Any, Moment], Any]
"""Given a copy of the value at a site, gives the one that goes on. The closed loop runs on from there."""


def offered_sites(first: Observation, own: tuple[str, ...]) -> tuple[str, ...]:
    """The loop's sites in an environment that begins with this observation, and then an agent's own."""
    shown = {Site.VERDICT: first.verdicts, Site.EVENT: first.returns}
    loop = (*(site for site, value in shown.items() if value is not None), Site.OBSERVATION, Site.PROPOSAL)
    return tuple(map(str, (*loop, *own)))


def check_sites(
    interventions: Mapping[str, Intervention], offered: tuple[str, ...], model: object = None
) -> dict[str, nn.Module]:
    """Refuse an intervention that would silently never run. Gives the model's submodules that are to be hooked."""
    inner = inner_sites(model) if set(interventions) - set(offered) else {}
    for site, intervention in interventions.items():
        if site not in offered and site not in inner:
            raise unknown_site(site, offered, inner)
        if not callable(intervention):
            expected = "a function of the value and the moment"
            raise InputError(f"site {str(site)!r}: expected {expected}, got {describe(intervention)}")
    return {site: inner[site] for site in interventions if site not in offered}


def unknown_site(site: object, offered: Iterable[str], inner: Iterable[str]) -> InputError:
    """The error that lists the known sites: of a large model's, those whose names are the closest."""
    offered = list(offered)
    inner, known = [name for name in inner if name not in offered], []
    if offered:
        known.append(f"this agent and environment have {', '.join(offered)}")
    if len(inner) > _MOST_LISTED:
        closest = ", ".join(get_close_matches(str(site), inner, 12, 0))
        known.append(f"inside the network are {len(inner):,}, which inner_sites lists, and the closest are {closest}")
    elif inner:
        known.append(f"inside the network are {', '.join(inner)}")
    return InputError(f"unknown site {str(site)!r}; {'; '.join(known) or 'this model has no submodules'}")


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


class Passage:
    """The sites of one microstep. Called with a site and its value, it gives the value that goes on."""

    def __init__(self, interventions: Mapping[str, Intervention], coverage: Coverage, moment: Moment) -> None:
        self.interventions, self.coverage, self.moment = interventions, coverage, moment
        self._calls = Counter[str]()

    def __call__(self, site: str, value: T, tap: Tap | None = None) -> T:
        intervention = self.interventions.get(site)
        if intervention is None:
            return value
        moment = replace(self.moment, note=partial(self.coverage.note, str(site)), call=self._calls[site], tap=tap)
        if (present := declared_rows()) is not None:
            moment = replace(moment, present=present.to(moment.live.device))
        moment.note(_UNPASSED, True)
        self._calls[site] += 1
        # A copy, since the value may be a view of the weights or of the state, and an intervention may write in place.
        lent = copied(value)
        try:
            with muted():  # It may call the agent's modules itself.
                given = intervention(lent, moment)
            if given is not lent or not is_dataclass(lent):  # A frozen record that comes back is as it was.
                check_like(given, value)
        except InputError as error:
            raise InputError(f"site {str(site)!r} at microstep {moment.microstep}: {error}") from None
        return cast(T, given)


@contextmanager
def intervene(
    model: object,
    interventions: Mapping[str, Intervention],
    episodes: Episodes | None = None,
    *,
    state: Any = None,
    must_apply: bool = True,
) -> Iterator[Coverage]:
    """Intervene on any module that is called outside the loop, such as a predictor or a Hugging Face model.

    The block is one microstep, and `Moment.call` counts the passes of each site within it. Gradients flow.

    Args:
        interventions: By the name of a submodule.
        episodes: Which examples the batch holds. By default they are numbered from 0.
        state: What interventions find in `Moment.state`.
        must_apply: Refuse, at the end of the block, an intervention that never applied.
    """
    modules, coverage = check_sites(interventions, (), model), Coverage(interventions)
    passages: dict[int, Passage] = {}

    def site(name: str, value: Any, tap: Tap | None) -> Any:
        rows = (len(x) for x in pytree.tree_leaves(opened(value)) if isinstance(x, Tensor) and x.ndim)
        batch = next(rows, 1) if episodes is None else len(episodes)
        if batch not in passages:
            numbered = Episodes.range(batch) if episodes is None else episodes
            moment = Moment(0, numbered, torch.ones(batch, dtype=torch.bool), state)
            passages[batch] = Passage(interventions, coverage, moment)
        return passages[batch](name, value, tap)

    with hooked(modules, site):
        yield coverage
    if must_apply:
        coverage.check()
