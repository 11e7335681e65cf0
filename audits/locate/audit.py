"""The audit itself: which episodes fail, and what to say of each and of them all."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from tensegra import InputError
from tensegra.analysis import Column, Figure
from tensegra.batches import take
from tensegra.options import check_ranges
from tensegra.rollout import Action, Blame, Caption, Captioned, Env, Oracle, Site
from tensegra.rollout.captions import proposal_text
from tensegra.runs import Findings, Subject

from ..effects import INTACT
from .decisions import Case, Suspect, hindsight, investigate
from .faults import CONTRACTS, Fault, Tests, controlled, first_fit, run_tests
from .playing import batches, play
from .probe import Fitted, fit_probe
from .replays import repair, swap

_WORKSPACES = (Site.WORKSPACE, "belief")
_Metrics = Mapping[str, Tensor]


@dataclass(frozen=True)
class LocateAudit:
    """Finds the decision that made each episode fail, tests it for five faults, and replays with it repaired."""

    probe_site: str | None = None
    """What the probe reads. By default the agent's `workspace`, or else its `belief`."""
    probe_episodes: int = 256
    max_repairs: int = 8
    """Where the environment cannot say which deviations did harm: how many to try, in order, for one that rescues."""

    def __post_init__(self) -> None:
        check_ranges(self, probe_episodes=(1, 100_000), max_repairs=(1, 1_000))

    def population(self, subject: Subject) -> Env:
        env, sites = subject.env, subject.agent.sites
        if self.probe_site is not None and self.probe_site not in sites:
            raise InputError(f"unknown site {self.probe_site!r}; this agent has {', '.join(sites) or 'none'}")
        if not isinstance(env, Oracle):
            raise InputError(f"{type(env).__name__} has no oracle")
        if "success" not in env.metrics(env.reset(next(subject.episodes.batches(1)))):
            raise InputError(f"{type(env).__name__} has no metric `success`, so no episode can be said to fail")
        return env

    def run(self, subject: Subject) -> Findings:
        episodes, notes = subject.episodes, {}
        site = self.probe_site or next((str(site) for site in _WORKSPACES if site in subject.agent.sites), None)

        @cache
        def fitted() -> Fitted:
            others = replace(episodes, index=episodes.index.max() + 1 + torch.arange(self.probe_episodes))
            fit = Fitted(None, 0, {}) if site is None else fit_probe(batches(subject, others), site)
            notes["probe"] = {"site": site, "decisions": fit.decisions, "accuracy": fit.accuracy}
            return fit

        played = [play(batch) for batch in batches(subject, episodes)]
        intact = {name: torch.cat([metrics[name] for metrics in played]) for name in played[0]}
        outcomes = _outcomes(subject, intact)
        failed = [episode for episode, outcome in outcomes.items() if outcome[0] < 1]
        found: dict[int, _Evidence] = {}
        for batch, blame in _replayable(subject, failed, outcomes):
            found |= self._locate(batch, blame, outcomes, site, fitted)
        usually = 2 * sum(one.misbinds for one in found.values()) > len(found)
        details = {episode: one.finding(usually_misbinds=usually) for episode, one in found.items()}
        records = {INTACT: {"success": intact["success"], **_columns(episodes.index.tolist(), details)}}
        return Findings(records, _FIGURES, _verdict(details, len(episodes)), details, notes)

    def _locate(
        self,
        batch: Subject,
        blame: Blame | None,
        outcomes: Mapping[int, list[float]],
        site: str | None,
        fitted: Callable[[], Fitted],
    ) -> dict[int, "_Evidence"]:
        index = batch.episodes.index.tolist()
        rows, most = [row for row, one in enumerate(index) if outcomes[one][0] < 1], 1 if blame else self.max_repairs
        metrics, cases = investigate(batch, rows, blame, site, most)
        again = _outcomes(batch, metrics)
        repeats = {row: case for row, case in cases.items() if again[index[row]] == outcomes[index[row]]}

        suspects = {row: case.suspects[0] for row, case in repeats.items() if case.suspects}
        rescued: set[int] = set()
        for turn in range(most):
            tried = {r: c.suspects[turn] for r, c in repeats.items() if turn < len(c.suspects) and r not in rescued}
            if tried:
                mended = {row: tried[row] for row, success in repair(batch, tried).items() if success}
                suspects, rescued = suspects | mended, rescued | set(mended)
        swapped = swap(batch, suspects, cases, site)

        found = {}
        for row, case in cases.items():
            if (one := suspects.get(row)) is None:
                found[index[row]] = _Evidence(_no_decision(case if row in repeats else None), None, case.misbinds)
                continue
            facts: dict[str, Any] = {
                "microstep": one.microstep,
                "candidate": one.candidate,
                **_in_words(batch.env, one),
            }
            facts |= {"first_deviation": case.first_deviation, "rescued": row in rescued}
            found[index[row]] = _Evidence(facts, run_tests(one, swapped.get(row), fitted), case.misbinds)
        return found


@dataclass(frozen=True)
class _Evidence:
    """Of one failed episode. There are no tests if no decision is to blame."""

    facts: dict[str, Any]
    tests: Tests | None
    misbinds: bool

    def finding(self, *, usually_misbinds: bool) -> dict[str, Any]:
        if self.tests is None:
            return self.facts
        tests = controlled(self.tests, misbinds_elsewhere=self.misbinds or usually_misbinds)
        fault, why = first_fit(tests)
        named = {"fault": fault.value, "contract": CONTRACTS.get(fault), "why": why}
        return named | self.facts | {"tests": {test.value: evidence for test, evidence in tests.items()}}


def _outcomes(subject: Subject, metrics: _Metrics) -> dict[int, list[float]]:
    """By episode: its success, and enough else to tell that a replay has gone another way."""
    figures = [metrics["success"].nan_to_num(1), metrics["microsteps"], metrics["utility"].round(decimals=4)]
    return dict(zip(subject.episodes.index.tolist(), torch.stack(figures, 1).tolist(), strict=True))


def _replayable(
    subject: Subject, failed: list[int], outcomes: Mapping[int, list[float]]
) -> Iterator[tuple[Subject, Blame | None]]:
    """The failed episodes by themselves. If that changes how any goes, the whole batches in which they failed."""
    alone = []
    for batch in batches(subject, replace(subject.episodes, index=torch.tensor(failed))) if failed else ():
        metrics, blame = hindsight(batch)
        if not _outcomes(batch, metrics).items() <= outcomes.items():
            break
        alone.append((batch, blame))
    else:
        yield from alone
        return
    for batch in batches(subject, subject.episodes):
        if any(outcomes[episode][0] < 1 for episode in batch.episodes.index.tolist()):
            yield batch, hindsight(batch)[1]


def _no_decision(case: Case | None) -> dict[str, Any]:
    if case is None:
        why = "the episode went another way when it was played again"
    elif case.first_deviation is None:
        why = "the oracle would have made every decision"
    else:
        why = "no deviation from the oracle is to blame"
    first = None if case is None else case.first_deviation
    return {"fault": Fault.UNEXPLAINED.value, "contract": None, "why": why, "first_deviation": first}


def _columns(episodes: list[int], details: Mapping[int, Mapping[str, Any]]) -> dict[str, Tensor]:
    """Blank in the episodes that succeeded."""
    rows = {e: {**one, **{fault.value: one["fault"] == fault for fault in Fault}} for e, one in details.items()}
    return {
        name: torch.tensor([float(rows.get(episode, {}).get(name, torch.nan)) for episode in episodes]).double()
        for name in (*(fault.value for fault in Fault), "rescued", "microstep", "candidate")
    }


_SHARE, _UNTESTED = "The share of failed episodes", "; always 0 where the environment has no test for it"
_FIGURES = {
    "success": Figure(Column(INTACT, "success"), meaning="Mean success"),
    **{
        f"fault/{fault}": Figure(Column(INTACT, fault.value), meaning=_SHARE + _UNTESTED * (fault in CONTRACTS))
        for fault in Fault
    },
    "rescued": Figure(Column(INTACT, "rescued"), meaning="The share of repairs of one decision that led to success"),
}


def _in_words(env: Env, suspect: Suspect) -> dict[str, str | None]:
    """The candidate, what it did, what the oracle would have done, and the return that it needed."""
    row, candidate, moment = suspect.row, suspect.candidate, suspect.step.moment
    captions = (
        env.captions(*take((moment.state, moment.episodes), torch.tensor([row]))) if isinstance(env, Captioned) else {}
    )

    def caption(of: int) -> Caption:
        return captions.get(of, Caption(f"candidate {of}"))

    def words(action: Action) -> str:
        text = proposal_text(action, row, candidate, env.spec.operations, lambda operand: caption(operand).name)
        text = text if action.commit[row, candidate] else "no commit"
        stops = suspect.holds(suspect.review.stops) and action.stop is not None and action.stop[row]
        return f"{text}, and stop" if stops else text

    own, source = caption(candidate), None if suspect.needed is None else caption(suspect.needed.source)
    return {
        "name": ": ".join(filter(None, (own.name, own.definition))),
        "did": words(suspect.step.action),
        "oracle": words(suspect.oracle),
        "needed": None if source is None else " = ".join(filter(None, (source.name, source.value))),
    }


def _verdict(details: Mapping[int, Mapping[str, Any]], episodes: int) -> str:
    """The commonest fault with its contract, and then the others."""
    if not details:
        return f"No episode of {episodes:,} failed, so there is no fault to locate."
    (chief, count), *others = Counter(Fault(one["fault"]) for one in details.values()).most_common()
    own = [one for one in details.values() if one["fault"] == chief]
    if chief is Fault.UNEXPLAINED:
        remark = f" (most often, {Counter(one['why'] for one in own).most_common(1)[0][0]})"
    else:
        rescued = sum(one["rescued"] for one in own)
        remark = f", a fault of {CONTRACTS[chief]} (repairing one decision rescued {rescued:,})"
    shares = [_share(chief, count) + remark, *(_share(*other) for other in others)]
    return f"{len(details):,} of {episodes:,} episodes failed: {'; '.join(shares)}."


def _share(fault: Fault, count: int) -> str:
    return f"{count:,} {'' if fault is Fault.UNEXPLAINED else 'by '}{fault.replace('_', ' ')}"
