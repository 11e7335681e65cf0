"""Which of a run's episodes to show. The raw records decide, and failures come first."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any, TypeVar

import pandas as pd

from tensegra.analysis.reports.audits import audit_prefixes
from tensegra.runs.folder import INTACT
from tensegra.runs.stored import StoredRun

T = TypeVar("T")


@dataclass(frozen=True)
class SelectedEpisode:
    """One episode, under one of the conditions in `episodes.csv`."""

    condition: str
    index: int
    failed: bool | None
    """None where the environment has no `success`."""
    audit: str | None = None
    intervention: str | None = None
    """The audit's own name for the condition, unless that is the intact one."""
    finding: dict[str, Any] | None = None


def select_episodes(run: StoredRun, count: int) -> list[SelectedEpisode]:
    """The episodes worth showing, the most instructive first, and more than `count`, since some may not replay.

    The first `count` are the agent's own failures, then episodes that an intervention made fail, and one success.
    """
    if run.identity["verb"] != "audit":
        condition = "agent" if "agent" in run.conditions else run.summary.get("best_simple", INTACT)
        own, caused = _own(run, condition, None, count), []
    else:
        prefixes = audit_prefixes(run)
        own = next(filter(None, (_own(run, prefix + INTACT, name, count) for name, prefix in prefixes.items())), [])
        caused = in_turn([_caused(run, name, prefix) for name, prefix in prefixes.items()])
    failures, successes = (
        [episode for episode in own if episode.failed is not False],
        [t for t in own if t.failed is False],
    )
    room = count - bool(successes and count > 2)
    first = failures[: max(room - len(caused), (room + 1) // 2)]
    first += caused[: room - len(first)]
    return [
        *first,
        *successes[:1],
        *(episode for episode in (*failures, *caused, *successes[1:]) if episode not in first),
    ]


def in_turn(queues: list[list[T]]) -> list[T]:
    """The first of each, then the second of each, and so on."""
    return [item for item in chain(*zip_longest(*queues)) if item is not None]


def _own(run: StoredRun, condition: str, audit: str | None, count: int) -> list[SelectedEpisode]:
    """Failures and successes in the order of their numbers, but each located fault early. Else by rising utility."""
    records = run.conditions.get(condition, pd.DataFrame())
    if "success" not in records:
        worst = records["utility"].nsmallest(2 * count).index if "utility" in records else pd.Index([])
        return [SelectedEpisode(condition, int(episode), None, audit) for episode in worst]
    findings, seen, ranked = run.details.get(audit or "", {}), Counter[Any](), []
    for episode in records.index[records["success"] < 1][: max(2 * count, len(findings))]:
        finding = findings.get(str(episode))
        seen[fault := str((finding or {}).get("fault"))] += 1
        ranked.append((seen[fault], fault, SelectedEpisode(condition, int(episode), True, audit, finding=finding)))
    failures = [episode for *_, episode in sorted(ranked, key=lambda entry: (entry[0], -seen[entry[1]]))][: 2 * count]
    successes = records.index[records["success"] >= 1][: 2 * count]
    return [*failures, *(SelectedEpisode(condition, int(episode), False, audit) for episode in successes)]


def _caused(run: StoredRun, audit: str, prefix: str) -> list[SelectedEpisode]:
    """Under each intervention, the first episode that fails only under it."""
    if not run.summary.get("audits", {}).get(audit, {}).get("replayable", True):
        return []
    intact, found = run.conditions.get(prefix + INTACT, pd.DataFrame()), []
    for condition, records in run.conditions.items():
        if condition.startswith(prefix) and "success" in records and "success" in intact:
            broken = records.index[(records["success"] < 1) & (intact["success"].reindex(records.index) >= 1)]
            found += [
                SelectedEpisode(condition, int(episode), True, audit, condition.removeprefix(prefix))
                for episode in broken[:1]
            ]
    return found
