"""Which subspace of a site carries a variable? Patch it alone from another episode, and let the agent run on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from tensegra import InputError
from tensegra.analysis import Column, Figure, HeatMap, Interval, measure
from tensegra.batches import take
from tensegra.options import check_ranges
from tensegra.rollout import Env, Oracle, Task, variables_of
from tensegra.runs import Findings, Subject

from ..effects import INTACT
from ..twins import require_policy
from ..vectors import Vectors, choose_sites
from .pairs import Batch, Pairing, Place, Track
from .predictions import TaskPairing
from .search import Basis, orthonormal, search, source_tracks, within

FEWEST = 10
"""Of usable pairs, both to learn from and to score."""
_MOST_LEARNED, _LESSON = 400, 32
_AGREES = "The share of held-out pairs in which the agent does just what the counterfactual calls for"
_PATCHES = {
    "accuracy": f"{_AGREES}, with the learned subspace patched from the source",
    "random": f"{_AGREES}, with a random subspace of that rank patched",
    "copied": f"{_AGREES}, with the whole site patched from the source",
    "ceiling": f"{_AGREES}, with the whole site patched from the counterfactual itself",
    "unchanged": "The share in which it does as it did unpatched, when the source has the base's own value",
}


@dataclass(frozen=True)
class SubspaceAudit:
    """Distributed alignment search, scored by interchange accuracy in closed loop.

    The subspace is learned on the first half of the episodes, or the first 400, and scored on the others.

    The agent matches a counterfactual if every row's last commit is the same. `copied/SITE` patches the whole site from
    the source, and stands in for the ceiling where `observe` does not show an assignment. `unchanged/SITE` is the share
    in which a source with the same value changes nothing. The notes' `bases` are the subspaces, for `at(subspace=)`.
    The agent's decisions must have a `Policy`, and with fewer than 10 pairs in either half every figure is null.

    In a supervised task, `assign` gives the counterfactual `Examples`, targets and all. The task's losses teach the
    subspace, every call of the site is patched, and a prediction matches if it has `success` by those targets and not
    by the base's. `unchanged` then says only that neither success changes.
    """

    variable: str | None = None
    """By default, the first that the environment can assign."""
    sites: tuple[str, ...] | None = None
    """`SITE` or `SITE:HEAD`, each searched by itself. By default, as in the decode audit."""
    by_head: bool = False
    """Search each head of a site by itself."""
    rank: int | None = None
    """By default, one less than the number of classes, or 1 for a number."""
    steps: int = 24
    """Updates of the subspace."""
    hold: int | None = None
    """For how many microsteps a patch lasts. By default, for as long as the variable keeps its value."""

    supervised: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_ranges(self, rank=(1, 4096), steps=(0, 100_000), hold=(1, 10**9))
        if self.sites == ():
            raise InputError("sites must name at least one, or be null")

    def population(self, subject: Subject) -> Env:
        subject.require_observer()
        self._chosen(subject)
        if not isinstance(subject.env, Task):
            require_policy(subject)
        elif "success" not in replace(subject, episodes=next(subject.episodes.batches(1))).play():
            raise InputError(f"{type(subject.env).__name__} has no score `success`, to say that a prediction matches")
        return subject.env

    def _chosen(self, subject: Subject) -> tuple[Pairing, dict[Vectors, int]]:
        """The variable, and each site with its rank."""
        variables = variables_of(subject.env)
        assignable = [name for name, variable in variables.items() if variable.assign is not None]
        if self.variable is not None:
            variables_of(subject.env, [self.variable])
        if (name := self.variable or next(iter(assignable), None)) is None or name not in assignable:
            others = f"choose from {', '.join(assignable)}" if assignable else "use audit=decode"
            told = "can assign no variable" if name is None else f"cannot assign {name!r}"
            raise InputError(f"{type(subject.env).__name__} {told}, so there is no counterfactual; {others}")
        sites = choose_sites(subject, self.sites, {name: variables[name]}, by_head=self.by_head)[name]
        if narrow := [site for site in sites if site.width < (self.rank or 0)]:
            raise InputError(f"rank is {self.rank}, but site {narrow[0].name!r} has {narrow[0].width} dimensions")
        rank = self.rank or max(1, len(variables[name].classes) - 1)
        pairing = TaskPairing if isinstance(subject.env, Task) else Pairing
        return pairing(subject, name, variables[name], self.hold), {site: min(rank, site.width) for site in sites}

    def run(self, subject: Subject) -> Findings:
        (pairing, ranks), count = self._chosen(subject), len(subject.episodes)
        parts = torch.arange(count).tensor_split([min(count // 2, _MOST_LEARNED)])
        learned, scored = (pairing.pairs(take(subject.episodes, at), list(ranks)) if len(at) else [] for at in parts)
        judge = "the targets" if isinstance(subject.env, Task) else "the oracle"
        has_oracle = isinstance(subject.env, Oracle | Task)
        notes: dict[str, Any] = {
            "variable": pairing.name,
            "counterfactual_played_by": judge if has_oracle else "the agent",
            "pairs": {"learned": len(learned), "scored": len(scored)},
            "bases": {},
        }
        shortage = None
        if min(len(learned), len(scored)) < FEWEST:
            shortage = (
                f"Too few usable pairs to test {pairing.name}: {count:,} episodes gave {len(learned)} to learn from "
                f"and {len(scored)} to score, and each takes {FEWEST}. The agent must get far enough for the "
                "variable to have a value, and another value must change what is right to do."
            )
            learned, scored = [], []
        lessons = list(pairing.batches(learned, _LESSON))
        found = {
            (INTACT, "counterfactual"): {one: one.unpatched == one.counterfactual for one in scored},
            # With no oracle the factual play is the agent's own, which it could not fail to match.
            (INTACT, "factual"): {one: one.unpatched == one.factual for one in scored if has_oracle},
        }
        classes = pairing.variable.classes
        for site, rank in ranks.items():
            agreed: dict[str, dict[Place, bool]] = {kind: {} for kind in _PATCHES}
            if lessons:
                basis = search(lessons, site, rank, self.steps)
                notes["bases"][site.name] = basis.tolist()
                agreed = _agreements(pairing, scored, site, basis)
            for value, name in enumerate(classes):
                agreed[f"to_{name}"] = {one: ok for one, ok in agreed["accuracy"].items() if one.assigned == value}
            found |= {(site.name, kind): own for kind, own in agreed.items()}

        records: dict[str, dict[str, Tensor]] = {}
        for (condition, column), own in found.items():
            by_episode = {place.episode: float(agrees) for place, agrees in own.items()}
            cells = [by_episode.get(episode, torch.nan) for episode in subject.episodes.index.tolist()]
            records.setdefault(condition, {})[column] = torch.tensor(cells, dtype=torch.double)
        figures = _figures([site.name for site in ranks], classes)
        cells_of = {(site.name, kind): f"{kind}/{site.name}" for site in ranks for kind in _PATCHES}
        maps = [HeatMap(f"Interchange accuracy for {pairing.name}", "site", "patch", cells_of)]
        details = {one.episode: _detail(one) for one in scored}
        verdict = shortage or _verdict(pairing.name, ranks, measure(records, figures))
        return Findings(records, figures, verdict, details, notes, maps, replayable=False)


def _agreements(pairing: Pairing, pairs: Sequence[Place], site: Vectors, basis: Basis) -> dict[str, dict[Place, bool]]:
    """Under each patch, whether the agent's free-running behaviour is what it should be in each pair."""

    def at_random(batch: Batch) -> Callable[[Tensor], Tensor]:
        return within(orthonormal(batch.subject.episodes.normal("subspace/random", shape=tuple(basis.shape))))

    agreed: dict[str, dict[Place, bool]] = {kind: {} for kind in _PATCHES}
    shown = any(place.shown for place in pairs)
    for batch in pairing.batches(pairs):
        sources = source_tracks(batch, site)
        patches: dict[str, tuple[list[Track], Callable[[Tensor], Tensor]]] = {
            "accuracy": (sources, within(basis)),
            "random": (sources, at_random(batch)),
            "copied": (sources, torch.clone),
        }
        if shown:
            patches["ceiling"] = [place.counterfactual_tracks[site] for place in batch.places], torch.clone
        for kind, patch in patches.items():
            for place, done in zip(batch.places, batch.behaviours(batch.patch(site, *patch)), strict=True):
                agreed[kind][place] = done == place.counterfactual
    for batch in pairing.batches([place for place in pairs if place.alike is not None]):
        tracks = [place.alike.tracks[site] for place in batch.places if place.alike is not None]
        for place, done in zip(batch.places, batch.behaviours(batch.patch(site, tracks, within(basis))), strict=True):
            agreed["unchanged"][place] = done == place.unpatched
    return agreed


def _detail(place: Place) -> dict[str, Any]:
    assert place.source is not None
    base = {"row": place.row, "microstep": place.microstep, "value": place.value}
    return base | {"source": place.source.episode, "assigned": place.assigned}


def _figures(sites: Sequence[str], classes: Sequence[str]) -> dict[str, Figure]:
    figures = {
        "floor": Figure(Column(INTACT, "counterfactual"), meaning=f"{_AGREES}, unpatched"),
        INTACT: Figure(Column(INTACT, "factual"), meaning="The share in which, unpatched, it does what is right"),
    }
    for site in sites:
        learned = Column(site, "accuracy")
        for kind, meaning in _PATCHES.items():
            figures[f"{kind}/{site}"] = Figure(
                Column(site, kind), None, meaning, "higher" if kind == "accuracy" else None
            )
        for name in classes:
            figures[f"to_{name}/{site}"] = Figure(
                Column(site, f"to_{name}"), meaning=f"Accuracy where {name} is assigned"
            )
        figures[f"effect/{site}"] = Figure(learned, Column(site, "random"), "Accuracy less that of a random subspace")
        figures[f"excess/{site}"] = Figure(learned, Column(site, "ceiling"), "Accuracy less the ceiling")
    return figures


def _verdict(name: str, ranks: Mapping[Vectors, int], metrics: Mapping[str, Interval | None]) -> str:
    figures = {key: figure for key, figure in metrics.items() if figure is not None}
    carriers, doubtful = list[str](), list[str]()
    for site in sorted(ranks, key=lambda site: -figures[f"accuracy/{site.name}"].mean):
        own = {key.partition("/")[0]: figure for key, figure in figures.items() if key.partition("/")[2] == site.name}
        if own["effect"].low <= 0:
            continue
        bound = "ceiling" if "ceiling" in own else "copied"
        beside = f"random {own['random'].mean:.0%}, {bound} {own[bound].mean:.0%}"
        told = f"rank {ranks[site]} of {site.name} ({own['accuracy'].mean:.0%}; {beside})"
        illusory = own["excess"].low > 0 if "excess" in own else own["accuracy"].low > own["copied"].high
        (doubtful if illusory else carriers).append(told)
    floor, found = figures["floor"], f"when patched in {', '.join(carriers)}"
    if not carriers:
        found = f"under no patch that {'can be trusted' if doubtful else 'is clearly better than random'}"
    unpatched = "With no oracle, the counterfactual is its own play"
    if INTACT in figures:
        unpatched = f"Unpatched, it does so in {floor.mean:.0%}, and is right in {figures[INTACT].mean:.0%}"
    verdict = f"The agent follows the counterfactual value of {name} {found}. {unpatched} (n = {floor.n:,})."
    if doubtful:
        verdict += (
            f" A patch in {', '.join(doubtful)} does more than the whole site can, so it may act through a dormant "
            "direction, and is no evidence of how the agent works."
        )
    return verdict
