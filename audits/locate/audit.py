"""The audit itself: which episodes fail, and what to say of each and of them all."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from tensegra import InputError
from tensegra.analysis import Column, Figure
from tensegra.options import POSITIVE, check_ranges
from tensegra.rollout import Env, Oracle, Site
from tensegra.runs import Findings, Subject

from ..effects import INTACT
from .errors import Course, trace
from .faults import CONTRACTS, Fault
from .inquiry import Evidence, Inquiry
from .playing import Outcome, outcomes, play
from .probe import ProbeFit, fit_probe
from .reference import has_reference, reference
from .trials import LAST_RESORTS

_WORKSPACES = (Site.WORKSPACE, "belief")


@dataclass(frozen=True)
class LocateAudit:
    """Finds each failed episode's first error, and names a fault if repairing one part of that decision helps.

    In a problem a node's error comes after those of the nodes that it reads; in a program, before those that it
    demands. A repair in a problem lasts to the end. It may begin a microstep before the error, since a move is named
    before it is committed.

    Naming a move and grounding a token come before the gate, which may stay shut when they are mended. Such a repair
    counts only if the oracle, playing on from the error, succeeds, and fails when it has to commit the agent's
    proposal. Where grounding alone mends a whole proposal, it was the first error, and `microstep` is the proposal's.

    A return has *faded* if the decision comes right when every return arrives again at each microstep, and not when the
    other value does. It *got in* if the proposal follows a swap, or if a linear probe's reading moves at least half of
    the way to the other value.

    Its details have these fields for each failed episode. Those from `microstep` on are absent if nothing is to blame.

    - `fault`, `contract`, and `why` if it is unexplained.
    - `first_deviation`: the first microstep, from 0, at which it departed from the oracle, harmlessly or not.
    - `microstep`, `candidates`: the first error. A stop that the halting strategy forced is none.
    - `candidate`, `name`, `did`, `proposed`, `oracle`, `needed`: one of those, what it did, what it proposed whether or
      not it committed, what the oracle would have done, and the return that it needed.
    - `repairs`: for each that was tried, `accepted`, `rescued`, and the microstep of the replay's `first_error`.
    - `repair`, `rescued`: the one that names the fault, and whether the episode then succeeded. `sooner` says that it
      began a microstep before the error, and `same_microstep` that the replay's first error is at that microstep too.
      `proposal_only` says that it mended a proposal which the agent still never committed.
    - `tests`: for each that applies, `fits`, or None if it could not be run, and its evidence: a record's `flaws`;
      whether a return `faded`, and the probe's `margins`; `swap_changed`, whether another return `explains` the action,
      and `misbinds_elsewhere`.

    Its notes have `probe`, with each row's accuracy, and `search`, with how many failures it `derived` the answers of.
    """

    probe_site: str | None = None
    """What the probe reads. By default the agent's `workspace`, or else its `belief`.

    A tensor `[batch, candidate, ...]` is read by rows, and any other whole. With no such site, a return whose swap
    changes nothing is called neither lost nor ignored.
    """
    probe_episodes: int = 256
    """They follow the audited ones, and are played only if a decision to blame needed a return."""
    max_repairs: int = 8
    """How many errors of one episode to try. It matters where the environment cannot say which did harm."""
    search_effort: float = 1.0
    """How long to search for a derivation, in a problem with no teacher. 1 is at most a few minutes."""

    def __post_init__(self) -> None:
        check_ranges(self, probe_episodes=(1, 100_000), max_repairs=(1, 1_000), search_effort=POSITIVE)

    def population(self, subject: Subject) -> Env:
        env, sites = subject.env, subject.agent.sites
        if self.probe_site is not None and self.probe_site not in sites:
            raise InputError(f"unknown site {self.probe_site!r}; this agent has {', '.join(sites) or 'none'}")
        if not has_reference(env):
            raise InputError(f"{type(env).__name__} has no oracle, and no derivation to search for")
        if "success" not in env.metrics(env.reset(next(subject.episodes.batches(1)))):
            raise InputError(f"{type(env).__name__} has no metric `success`, so no episode can be said to fail")
        return env

    def run(self, subject: Subject) -> Findings:
        index, played = subject.episodes.index.tolist(), [play(batch) for batch in subject.batches()]
        intact = {name: torch.cat([metrics[name] for metrics in played]) for name in played[0]}
        failed = {episode: one for episode, one in zip(index, outcomes(intact), strict=True) if one.success < 1}
        found, notes = self._locate(subject, failed) if failed else ({}, {})
        usually = 2 * sum(one.misbinds for one in found.values()) > len(found)
        details = {episode: one.finding(usually_misbinds=usually) for episode, one in found.items()}
        records = {INTACT: {"success": intact["success"], **_columns(index, details)}}
        return Findings(records, _FIGURES, _verdict(details, len(index), notes), details, notes)

    def _locate(self, subject: Subject, failed: Mapping[int, Outcome]) -> tuple[dict[int, Evidence], dict[str, Any]]:
        episodes = subject.episodes
        site = self.probe_site or next((str(site) for site in _WORKSPACES if site in subject.agent.sites), None)
        alone = replace(subject, episodes=replace(episodes, index=torch.tensor(list(failed))))
        oracle, notes = reference(alone, self.search_effort)

        @cache
        def fitted() -> ProbeFit:
            others = replace(episodes, index=episodes.index.max() + 1 + torch.arange(self.probe_episodes))
            played = replace(subject, episodes=others).batches()
            fit = ProbeFit(None, 0, {}) if site is None else fit_probe(played, oracle, site)
            notes["probe"] = {"site": site, "decisions": fit.decisions, "accuracy": fit.accuracy}
            return fit

        unrepeatable = Evidence({"why": "the episode went another way when it was played again"})
        found = dict.fromkeys(failed, unrepeatable)
        for batch, courses in self._replayable(subject, alone, oracle, failed):
            index = batch.episodes.index.tolist()
            rows = [row for row, course in enumerate(courses) if course.outcome == failed.get(index[row])]
            explained = Inquiry(batch, oracle, site, fitted, self.max_repairs).explain(rows, courses)
            found |= {index[row]: evidence for row, evidence in explained.items()}
        return found, notes

    def _replayable(
        self, subject: Subject, alone: Subject, oracle: Oracle, failed: Mapping[int, Outcome]
    ) -> Iterator[tuple[Subject, list[Course]]]:
        """The failed episodes by themselves. If that changes how any goes, the whole batches in which they failed."""
        traced = []
        for batch in alone.batches():
            traced.append((batch, courses := trace(batch, oracle, self.max_repairs)))
            if [course.outcome for course in courses] != [failed[one] for one in batch.episodes.index.tolist()]:
                break
        else:
            yield from traced
            return
        for batch in subject.batches():
            if not failed.keys().isdisjoint(batch.episodes.index.tolist()):
                yield batch, trace(batch, oracle, self.max_repairs)


def _columns(episodes: list[int], details: Mapping[int, Mapping[str, Any]]) -> dict[str, Tensor]:
    """Blank in the episodes that succeeded."""
    rows = {episode: _row(found) for episode, found in details.items()}
    return {
        name: torch.tensor([float(rows.get(episode, {}).get(name, torch.nan)) for episode in episodes]).double()
        for name in (*(fault.value for fault in Fault), *_EVIDENCE, "other_repair", "microstep", "candidate")
    }


def _row(found: Mapping[str, Any]) -> dict[str, Any]:
    row = {**found, **{fault.value: found["fault"] == fault for fault in Fault}}
    if found.get("repair") is not None:
        others = [one["accepted"] for repair, one in found["repairs"].items() if repair != found["repair"]]
        if others and found["repair"] not in LAST_RESORTS:
            row["other_repair"] = any(others)
    return row


_SHARE, _UNTESTED = "The share of failed episodes", "; always 0 where the environment has no such fault"
_EVIDENCE = {
    "rescued": "The share of first errors whose one repair led to success",
    "same_microstep": "Of explained failures, the share in which an error is left at the microstep that was repaired",
    "proposal_only": "Of explained failures, the share whose repair mended a proposal that was still never committed",
}
_FIGURES = {
    "success": Figure(Column(INTACT, "success"), meaning="Mean success"),
    **{
        f"fault/{fault}": Figure(Column(INTACT, fault.value), meaning=_SHARE + _UNTESTED * (fault in CONTRACTS))
        for fault in Fault
    },
    **{name: Figure(Column(INTACT, name), meaning=meaning) for name, meaning in _EVIDENCE.items()},
    "control/other_repair": Figure(
        Column(INTACT, "other_repair"),
        meaning="Of explained failures whose decision another repair would change, the share that accept that too",
    ),
}


def _verdict(details: Mapping[int, Mapping[str, Any]], episodes: int, notes: Mapping[str, Any]) -> str:
    """The commonest fault with its contract, and then the others."""
    if not details:
        return f"No episode of {episodes:,} failed, so there is no fault to locate."
    (chief, count), *others = Counter(Fault(one["fault"]) for one in details.values()).most_common()
    own = [one for one in details.values() if one["fault"] == chief]
    if chief is Fault.UNEXPLAINED:
        remark = f" (most often, {Counter(one['why'] for one in own).most_common(1)[0][0]})"
    else:
        rescued = sum(one["rescued"] for one in own)
        remark = f", a fault of {CONTRACTS[chief]} (repairing it once rescued {rescued:,})"
    shares = [_share(chief, count) + remark, *(_share(*other) for other in others)]
    verdict = f"{len(details):,} of {episodes:,} episodes failed: {'; '.join(shares)}."
    if (search := notes.get("search")) and search["derived"] < len(details):
        advice = "raise audit.search_effort" if search["split"] == "train" else "give env.train=FILE, to search on that"
        verdict += f" The search found a derivation for only {search['derived']:,} of them: {advice}."
    return verdict


def _share(fault: Fault, count: int) -> str:
    return f"{count:,} {'' if fault is Fault.UNEXPLAINED else 'by '}{fault.replace('_', ' ')}"
