"""Filling the episode viewer from one run or from several, and saying what had to be left out."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tensegra.analysis.reports.document import Reel
from tensegra.analysis.reports.stored import INTACT, StoredRun
from tensegra.analysis.reports.takes import Take, takes
from tensegra.errors import InputError
from tensegra.runs.paths import best_known, redact
from tensegra.runs.source import source_files

MAX_BYTES = 20_000_000
_RUNS_TRIED, _REFUSALS, _MOST_REASONS = 3, 8, 4
_DRAWN = {"microstep", "candidate", "name", "did", "oracle", "first_deviation", "first_error"}
"""The parts of an audit's finding that the viewer shows in its own way."""


class _OnThisMachine(StoredRun):
    """A run whose settings have paths to look in, where its folder has aliases."""

    @property
    def config(self) -> dict[str, Any]:
        return dict(best_known(super().config))


def film_runs(
    groups: Sequence[Mapping[str, StoredRun]], count: int, checkpoint: str | None = None, trust_code: bool = False
) -> Reel:
    """Up to `count` episodes, shared among groups of labelled runs. Each has those of its first that can be shown."""
    if not count or not groups:
        return Reel()
    groups, reasons, changed = groups[:count], dict[str, None](), False
    films: list[dict[str, Any]] = []
    size = 0
    for rank, group in enumerate(groups):
        share = (count - len(films)) // (len(groups) - rank)
        for label, run in list(group.items())[:_RUNS_TRIED]:
            before = len(films)
            for film in _films(run, label, share, checkpoint, trust_code, reasons):
                if (size := size + len(json.dumps(film))) > MAX_BYTES:
                    reasons[f"the page holds at most {MAX_BYTES // 10**6} MB of episodes"] = None
                    break
                films.append(film)
            if len(films) > before:
                changed |= run.identity["source"].get("files") != source_files()
                break
    why = "; ".join(list(reasons)[:_MOST_REASONS])
    if not films:
        return Reel(notes=[f"No episode can be shown: {why or 'none was recorded with its outcome'}."])
    notes = ["Each episode was played again from its run's settings, and ended with the figures in the raw records."]
    notes += ["The source code has changed since the run, so the steps on the way could differ."] * changed
    notes += [f"Some were left out: {why}."] * bool(why)
    return Reel(sorted(films, key=lambda film: film["failed"] is False), notes)


def by_merit(runs: Mapping[str, tuple[StoredRun, Mapping[str, float]]]) -> dict[str, StoredRun]:
    """From their mean metrics: those with the lowest success first, but last those whose episodes are long."""
    merit = {label: (means.get("microsteps", 0) > 100, means.get("success", 1)) for label, (_, means) in runs.items()}
    return {label: runs[label][0] for label in sorted(runs, key=merit.__getitem__)}


def _films(
    run: StoredRun, label: str, count: int, checkpoint: str | None, trust_code: bool, reasons: dict[str, None]
) -> Iterator[dict[str, Any]]:
    try:
        if run.identity["verb"] in ("train", "eval") and "microsteps" not in run.conditions.get(INTACT, ()):
            raise InputError("a supervised task has no microsteps")
        if not (wanted := takes(run, count)):
            return
        from tensegra.analysis.reports.replay import Replay  # It brings torch.

        replay = Replay(_OnThisMachine(run.path), checkpoint, trust_code)
    except (InputError, OSError) as error:
        reasons[redact(str(error), [best_known(run.config), str(run.path), checkpoint])] = None
        return
    refused = 0
    for take in wanted:
        try:
            film = replay.film(take)
        except InputError as error:
            if not refused:
                reasons[f"{_title(label, take)}: {error}"] = None
            if (refused := refused + 1) > _REFUSALS:
                return
            continue
        finding = take.finding or {}
        told = {k: v for k, v in finding.items() if k not in _DRAWN and isinstance(v, str | int | float)}
        yield film | {
            "title": _title(label, take),
            "failed": take.failed,
            "finding": {name.replace("_", " "): _said(value) for name, value in told.items()},
            "blamed": [finding.get("microstep"), finding.get("candidate")] if "microstep" in finding else None,
        }
        if not (count := count - 1):
            return


def _title(label: str, take: Take) -> str:
    condition = take.condition if take.intervention or not (take.audit or take.condition == INTACT) else ""
    return f"{label}{': ' * bool(label)}episode {take.episode}{' under ' * bool(condition)}{condition}"


def _said(value: str | float) -> str:
    return ("no", "yes")[value] if isinstance(value, bool) else str(value).replace("_", " ")
