"""Interchange pairs, and what the agent should do in each.

A *place* is a row of an episode, and a microstep at which the variable takes a value there. A pair is a place, the
*base*, and a place with another value in another episode, the *source*. The *counterfactual* is the base episode with
the variable assigned the source's value, played on by the oracle, or by the agent itself if there is none. So it is
neither what happens in the base nor what happens in the source.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from random import Random
from typing import Any

import torch
from jaxtyping import Bool, Float, Float64, Int64
from torch import Tensor

from tensegra import InputError
from tensegra.batches import move, pytree
from tensegra.rollout import (
    Action,
    Env,
    Episodes,
    Intervention,
    Microstep,
    Moment,
    Oracle,
    Site,
    Transition,
    Variable,
    device_of,
    rollout,
)
from tensegra.rollout.evaluation import batch_size_of
from tensegra.runs import Subject

from ..rows import padded
from ..vectors import Vectors, aligned, listening, reading_of

Behaviour = object
"""What was done in one episode. It is only ever compared with another."""
Track = list[Float[Tensor, " width"]]
"""A site's vector at a place, at each pass for as long as the variable keeps its value."""


@dataclass(eq=False)
class Place:
    """Its first four fields say where it is. The others are filled in as `Pairing.pairs` learns them."""

    episode: int
    row: int
    microstep: int
    value: float
    source: "Place | None" = None
    alike: "Place | None" = None
    """A place in another episode with the same value, from which a patch should change nothing."""
    tracks: dict[Vectors, Track] = field(default_factory=dict)
    counterfactual_tracks: dict[Vectors, Track] = field(default_factory=dict)
    unpatched: Behaviour = None
    factual: Behaviour = None
    counterfactual: Behaviour = None
    shown: bool = False
    """In its batch, an assignment changed what the agent observes. If none does, no site knows of it."""

    @property
    def assigned(self) -> float:
        """The source's value."""
        assert self.source is not None
        return self.source.value


@dataclass(frozen=True)
class Pairing:
    """Makes pairs for one variable, and plays them."""

    subject: Subject
    name: str
    variable: Variable
    hold: int | None

    def pairs(self, episodes: Episodes, sites: Sequence[Vectors]) -> list[Place]:
        """At most one for each episode, with its source among the same episodes.

        The assignment must change the right behaviour, and the variable in no other row. No value is assigned in more
        than half of the pairs, so a push that ignores the source cannot pass more than those.
        """
        places = self._places(episodes)
        random = Random(episodes.seeds("subspace/sources")[0])
        # A draw may miss a rare value. A place with no source would not be played, and so could be no other's source.
        one_of_each = list({place.value: place for place in places}.values())[:2]
        for place in places:
            others = random.sample(places, min(len(places), 256)) + one_of_each
            place.source = next((one for one in others if one.value != place.value), None)
            place.alike = next((one for one in others if one.value == place.value and one is not place), None)
        usable = []
        for batch in self.batches([place for place in places if place.source is not None]):
            usable += batch.usable(sites)
        counts = Counter(place.assigned for place in usable)
        surplus = {value: 2 * count - len(usable) for value, count in counts.items()}
        for place in usable[::-1]:
            if surplus[place.assigned] > 0:
                surplus[place.assigned] -= 1
                usable.remove(place)
        return usable

    def batches(self, places: Sequence[Place], size: int | None = None) -> Iterator["Batch"]:
        size = size or self.subject.batch_size or batch_size_of(self.subject.env)
        return (self.batch(places[start : start + size]) for start in range(0, len(places), size))

    def batch(self, places: Sequence[Place]) -> "Batch":
        return _Plays(self, places)

    def visit(self, episodes: Episodes, visitor: Callable[[Moment], None]) -> None:
        """Show it every moment that the agent's own play comes to."""
        replace(self.subject, episodes=episodes).play(watch=lambda step: visitor(step.moment))

    def reading(self, moment: Moment) -> Tensor:
        return reading_of(self.name, self.variable, moment)

    def _places(self, episodes: Episodes) -> list[Place]:
        """One in each episode that has any, drawn evenly from those that the agent's own play comes to."""
        best: dict[int, tuple[float, Place]] = {}
        before = torch.empty(0)

        def draw(moment: Moment) -> None:
            nonlocal before
            now = self.reading(moment).view(len(moment.live), -1)
            new = ~now.isnan() & (now != padded(before, now.shape[1], fill=torch.nan) if moment.microstep else True)
            draws, rows = (moment.episodes.uniform("subspace/place", moment.microstep, now.shape[1:]) * new).max(1)
            for at in draws.nonzero()[:, 0].tolist():
                episode, row = int(moment.episodes.index[at]), int(rows[at])
                if episode not in best or draws[at] > best[episode][0]:
                    best[episode] = float(draws[at]), Place(episode, row, moment.microstep, float(now[at, row]))
            before = now

        self.visit(episodes, draw)
        return [best[episode][1] for episode in episodes.index.tolist() if episode in best]


def differ(one: Any, other: Any) -> bool:
    """Whether any tensor of two observations, or of two inputs, does."""
    pairs = zip(pytree.tree_leaves(one), pytree.tree_leaves(other), strict=True)
    return any(isinstance(ours, Tensor) and not ours.equal(theirs) for ours, theirs in pairs)


class Batch(ABC):
    """Some places, whose episodes are played together."""

    def __init__(self, pairing: Pairing, places: Sequence[Place]) -> None:
        self.pairing, self.places, self.all = pairing, places, torch.arange(len(places))
        episode, self.row, self.microstep = torch.tensor([(p.episode, p.row, p.microstep) for p in places]).unbind(1)
        self.value, self.assigned = torch.tensor([(p.value, p.assigned) for p in places], dtype=torch.double).unbind(1)
        episodes = replace(pairing.subject.episodes, index=episode)
        self.subject = replace(pairing.subject, episodes=episodes, batch_size=len(places), must_apply=False)

    @abstractmethod
    def usable(self, sites: Sequence[Vectors]) -> list[Place]:
        """Play the base and the counterfactual, and keep in each place what was done and what the sites held."""

    @abstractmethod
    def behaviours(self, interventions: Mapping[str, Intervention]) -> list[Behaviour]:
        """What the agent does in the base episodes, running freely."""

    @abstractmethod
    def loss(self, interventions: Mapping[str, Intervention]) -> Tensor:
        """How far it is from doing there what the counterfactuals call for. Gradients flow."""

    def record_base(self, sites: Sequence[Vectors]) -> list[Behaviour]:
        """The unpatched behaviours. Each place gets its tracks."""
        own = self.behaviours(self.recording(sites, [place.tracks for place in self.places], self.value))
        if missed := [site.name for site in sites if any(site not in place.tracks for place in self.places)]:
            raise InputError(f"site {missed[0]!r} is not passed at every microstep at which the variable takes a value")
        return own

    def assign(self, state: Any, due: Int64[Tensor, " due"]) -> Any:
        """The state with the source's value at these of the places."""
        name, variable, at = self.pairing.name, self.pairing.variable, (due, self.row[due])
        assert variable.assign is not None
        values = torch.full_like(variable.values(state, len(self.all), name), torch.nan)
        values.view(len(self.all), -1)[at] = self.assigned[due]
        state = variable.assign(state, values)
        if not self._read(state)[at].isclose(self.assigned[due]).all():
            raise InputError(f"variable {name!r}: after assign, read does not give the new value")
        return state

    def spread(self, actual: Any, edited: Any) -> Bool[Tensor, " batch"]:
        """Where the variable differs between two states in another row than the place's."""
        ours = self._read(edited)
        differs = ~ours.isclose(padded(self._read(actual), ours.shape[1], fill=torch.nan), equal_nan=True)
        return (differs & (torch.arange(ours.shape[1]) != self.row[:, None])).any(1)

    def _read(self, state: Any) -> Float64[Tensor, "batch row"]:
        return self.pairing.variable.values(state, len(self.all), self.pairing.name).view(len(self.all), -1)

    def patch(
        self, site: Vectors, tracks: Sequence[Track], kept: Callable[[Tensor], Tensor]
    ) -> dict[str, Intervention]:
        """At each place, add `kept(difference)`, where the difference is from the site's vector to the track's."""
        window, passes = _Window(self, self.value), [0] * len(self.places)

        def patched(value: Any, moment: Moment) -> Any:
            opened, rows = window.at(moment), site.read(value, moment)
            if not opened.any() or (vectors := aligned(rows, window.reading, moment)) is None:
                return value
            own, wanted = (
                vectors[self.all, self.row.clamp(max=vectors.shape[1] - 1)],
                torch.zeros(len(rows), site.width),
            )
            for at in opened.nonzero()[:, 0].tolist():
                wanted[at] = tracks[at][min(passes[at], len(tracks[at]) - 1)]
                passes[at] += 1
            here = opened[:, None] & (torch.arange(vectors.shape[1]) == self.row[:, None])
            change = kept(wanted.to(own) - own)[:, None].where(here[..., None].to(own.device), 0)
            return site.moved(value, moment, change.expand_as(rows))

        return {site.site: patched}

    def recording(
        self, sites: Sequence[Vectors], tracks: Sequence[dict[Vectors, Track]], values: Tensor
    ) -> dict[str, Intervention]:
        window = _Window(self, values)

        def keep(site: Vectors, value: Any, moment: Moment) -> None:
            opened = window.at(moment).nonzero()[:, 0]
            if (vectors := aligned(site.read(value, moment), window.reading, moment)) is not None:
                for at, vector in zip(opened.tolist(), vectors[opened, self.row[opened]].cpu(), strict=True):
                    tracks[at].setdefault(site, []).append(vector)

        return listening(sites, keep)


class _Plays(Batch):
    """An episode's behaviour is, by row, the operation and the operands that it committed last."""

    def usable(self, sites: Sequence[Vectors]) -> list[Place]:
        edited, places, own = _Assigned(self), self.places, self.record_base(sites)
        factual = self.behaviours(self._oracle()) if self._oracle() else own
        recording = self.recording(sites, [place.counterfactual_tracks for place in places], self.assigned)
        counterfactual = self.behaviours(recording | self._oracle(), edited)
        for place, *behaviours in zip(places, own, factual, counterfactual, strict=True):
            place.unpatched, place.factual, place.counterfactual = behaviours
            place.shown = edited.shown
        spread = edited.spread.tolist()
        return [one for at, one in enumerate(places) if one.counterfactual != one.factual and not spread[at]]

    def behaviours(self, interventions: Mapping[str, Intervention], env: Env | None = None) -> list[Behaviour]:
        made: list[dict[int, list[int]]] = [{} for _ in self.places]

        def watch(step: Microstep) -> None:
            action, committed = step.action, step.action.commit & step.observation.present.cpu()
            calls = torch.cat([action.operation[..., None], action.operands], 2)[committed]
            for (at, row), call in zip(committed.nonzero().tolist(), calls.tolist(), strict=True):
                made[at][row] = call

        replace(self.subject, env=env or self.subject.env).play(interventions, watch)
        return list(made)

    def loss(self, interventions: Mapping[str, Intervention]) -> Tensor:
        """The negative log-likelihood of the counterfactual's actions, as the agent is led along them."""
        subject, actions, terms = self.subject, self._counterfactual_actions, []

        def score(step: Microstep) -> None:
            counted = step.moment.live & (self.microstep <= step.moment.microstep)
            if counted.any():
                log_prob = step.decision.policy.log_prob(move(step.action, device_of(subject.agent)))
                terms.append(-log_prob[counted].sum())

        led = {**interventions, Site.PROPOSAL: lambda action, moment: actions[moment.microstep]}
        rollout(subject.env, subject.agent, subject.episodes, interventions=led, watch=score)
        return torch.stack(terms).sum() / len(self.places)

    @cached_property
    def _counterfactual_actions(self) -> list[Action]:
        """One for each microstep. Each episode's last has `stop` set."""
        actions: list[Action] = []
        subject = replace(self.subject, env=_Assigned(self))
        subject.play(self._oracle(), lambda step: actions.append(replace(step.action, stop=step.ended)))
        return actions

    def _oracle(self) -> dict[str, Intervention]:
        """From each place on, the oracle's actions in place of the agent's. Nothing, if there is no oracle."""
        if not isinstance(env := self.subject.env, Oracle):
            return {}

        def lead(action: Action, moment: Moment) -> Action:
            right, led = env.labels(moment.state).action(), self.microstep <= moment.microstep
            return replace(
                action,
                operation=right.operation.where(led[:, None], action.operation),
                operands=right.operands.where(led[:, None, None], action.operands),
                commit=right.commit.where(led[:, None], action.commit),
                stop=action.stop if right.stop is None or action.stop is None else right.stop.where(led, action.stop),
            )

        return {Site.PROPOSAL: lead}


class _Window:
    """In one run of a batch: from each place's microstep, for as long as the variable keeps this value in its row."""

    def __init__(self, batch: Batch, values: Float64[Tensor, " batch"]) -> None:
        self.batch, self.values, self.microstep = batch, values, -1
        self.open, self.reading = torch.zeros(len(values), dtype=torch.bool), values

    def at(self, moment: Moment) -> Bool[Tensor, " batch"]:
        batch, hold = self.batch, self.batch.pairing.hold
        if moment.microstep != self.microstep:
            self.microstep, self.reading = moment.microstep, batch.pairing.reading(moment)
            age, by_row = moment.microstep - batch.microstep, self.reading.view(len(self.values), -1)
            kept = by_row[batch.all, batch.row.clamp(max=by_row.shape[1] - 1)].isclose(self.values)
            self.open = (self.open | (age == 0)) & kept & (True if hold is None else age < hold)
        return self.open


class _Assigned:
    """The environment of one batch, in which the variable is assigned the source's value at each place.

    It steps the actual state too, to see in which episodes that `spread` to another row.
    """

    def __init__(self, batch: Batch) -> None:
        self.batch, self.env = batch, batch.subject.env
        self.spec, self.observe, self.metrics = self.env.spec, self.env.observe, self.env.metrics

    def reset(self, episodes: Episodes) -> Any:
        self.actual, self.microstep, self.shown = self.env.reset(episodes), 0, False
        self.spread = torch.zeros(len(episodes), dtype=torch.bool)
        return self._assigned(self.actual)

    def step(self, state: Any, action: Action) -> Transition:
        transition = self.env.step(state, action)
        self.actual = transition.state if state is self.actual else self.env.step(self.actual, action).state
        self.microstep += 1
        return replace(transition, state=self._assigned(transition.state))

    def _assigned(self, state: Any) -> Any:
        if len(due := (self.batch.microstep == self.microstep).nonzero()[:, 0]):
            before, state = state, self.batch.assign(state, due)
            self.shown = self.shown or differ(self.observe(before), self.observe(state))
        self.spread |= self.batch.spread(self.actual, state)
        return state
