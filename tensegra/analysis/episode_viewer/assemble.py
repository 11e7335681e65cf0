"""Filling the episode viewer from one run or from several, and saying what had to be left out."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tensegra.analysis.episode_viewer import ReplayOptions
from tensegra.analysis.episode_viewer.select import SelectedEpisode, select_episodes
from tensegra.analysis.reports.document import Replays
from tensegra.errors import InputError
from tensegra.runs.folder import INTACT
from tensegra.runs.identity import source_files
from tensegra.runs.paths import best_known, redact
from tensegra.runs.stored import StoredRun

MAX_BYTES = 20_000_000
_RUNS_TRIED, _REFUSALS, _MOST_REASONS = 3, 8, 4
_DRAWN = {"microstep", "candidate", "name", "did", "oracle", "first_deviation", "first_error"}
"""The parts of an audit's finding that the viewer shows in its own way."""


def assemble(groups: Sequence[Mapping[str, StoredRun]], options: ReplayOptions) -> Replays:
    """Record episodes from groups of labelled runs. Each group gets an equal share, from its first run that replays."""
    if not (count := options.episodes) or not groups:
        return Replays()
    groups, reasons, changed = groups[:count], dict[str, None](), False
    recordings: list[dict[str, Any]] = []
    size = 0
    for rank, group in enumerate(groups):
        share = (count - len(recordings)) // (len(groups) - rank)
        for label, run in list(group.items())[:_RUNS_TRIED]:
            before = len(recordings)
            for recording in _recordings(run, label, share, options, reasons):
                if (size := size + len(json.dumps(recording))) > MAX_BYTES:
                    reasons[f"the page holds at most {MAX_BYTES // 10**6} MB of episodes"] = None
                    break
                recordings.append(recording)
            if len(recordings) > before:
                changed |= run.identity["source"].get("files") != source_files()
                break
    why = "; ".join(list(reasons)[:_MOST_REASONS])
    if not recordings:
        return Replays(notes=[f"No episode can be shown: {why or 'none was recorded with its outcome'}."])
    notes = ["Each episode was played again from its run's settings, and ended with the figures in the raw records."]
    notes += ["The source code has changed since the run, so the steps on the way could differ."] * changed
    notes += [f"Some were left out: {why}."] * bool(why)
    return Replays(sorted(recordings, key=lambda recording: recording["failed"] is False), notes)


def failures_first(runs: Mapping[str, tuple[StoredRun, Mapping[str, float]]]) -> dict[str, StoredRun]:
    """Order runs, given with their mean metrics, by rising success. Those whose episodes are long come last."""
    merit = {label: (means.get("microsteps", 0) > 100, means.get("success", 1)) for label, (_, means) in runs.items()}
    return {label: runs[label][0] for label in sorted(runs, key=merit.__getitem__)}


def _recordings(
    run: StoredRun, label: str, count: int, options: ReplayOptions, reasons: dict[str, None]
) -> Iterator[dict[str, Any]]:
    try:
        if run.identity["verb"] in ("train", "eval") and "microsteps" not in run.conditions.get(INTACT, ()):
            raise InputError("a supervised task has no microsteps")
        if not (wanted := select_episodes(run, count)):
            return
        from tensegra.analysis.episode_viewer.replay import Replay  # It brings torch.

        replay = Replay(run, options)
    except (InputError, OSError) as error:
        reasons[redact(str(error), [best_known(run.config), str(run.path), options.checkpoint])] = None
        return
    refused = 0
    for episode in wanted:
        try:
            recording = replay.record(episode)
        except InputError as error:
            if not refused:
                reasons[f"{_title(label, episode)}: {error}"] = None
            if (refused := refused + 1) > _REFUSALS:
                return
            continue
        finding = episode.finding or {}
        told = {k: v for k, v in finding.items() if k not in _DRAWN and isinstance(v, str | int | float)}
        if told.get("proposed") == finding.get("did"):
            told.pop("proposed", None)
        yield recording | {
            "title": _title(label, episode),
            "failed": episode.failed,
            "finding": {name.replace("_", " "): _said(value) for name, value in told.items()},
            "blamed": _mark_blamed(recording, finding),
        }
        if not (count := count - 1):
            return


def _mark_blamed(recording: Mapping[str, Any], finding: Mapping[str, Any]) -> list[int] | None:
    """Mark the decisions that an audit blames, where no oracle has. Gives their microstep, and then the candidates."""
    if (microstep := finding.get("microstep", -1)) not in range(len(recording["frames"])):
        return None
    named, decisions = finding.get("candidate"), recording["frames"][microstep]["decisions"]
    candidates = [one for one in finding.get("candidates") or [named] if one in range(len(recording["nodes"]))]
    for candidate in candidates:
        if (decision := next((one for one in decisions if one["candidate"] == candidate), None)) is None:
            decisions.append(decision := {"candidate": candidate, "proposal": ""})
        decision.setdefault("error", "wrong" if decision["proposal"] else "omitted")
        if candidate == named and finding.get("oracle") != finding.get("did"):
            decision.setdefault("oracle", finding.get("oracle"))
    return [microstep, *candidates]


def _title(label: str, episode: SelectedEpisode) -> str:
    condition = episode.condition if episode.intervention or not (episode.audit or episode.condition == INTACT) else ""
    return f"{label}{': ' * bool(label)}episode {episode.index}{' under ' * bool(condition)}{condition}"


def _said(value: str | float) -> str:
    return ("no", "yes")[value] if isinstance(value, bool) else str(value).replace("_", " ")
