"""`tensegra status`, and the table that ends a sweep."""

import json
import re
import sys
from argparse import ArgumentParser
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tensegra.runs.identity import flatten
from tensegra.runs.manifest import Manifest
from tensegra.runs.paths import recalled
from tensegra.runs.sweeps import JobStatus, State, differences, label_of, read_job, read_jobs

FORMAT = 1
_MOST_ROWS = 30
_HASHED = re.compile(r"seed\d*-[0-9a-f]{12}$")
_COLOURS = {"finished": "green", "running": "cyan", "interrupted": "yellow", "failed": "red"}


def status(arguments: Sequence[str]) -> int:
    """List the jobs under a folder."""
    parser = ArgumentParser(prog="tensegra status", description="List the jobs of a sweep or a study.")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each job, one a line")
    options = parser.parse_args(arguments)
    jobs = read_jobs(options.folder)
    differing = differences(jobs)
    if options.json:
        for job in jobs:
            print(json.dumps(_as_json(job, differing[job.folder])))
        return 0
    rows = [
        (job.folder, _settings(differing[job.folder]), job.state.value, _progress(job), _time(job), _headline(job))
        for job in jobs
    ]
    _print_table(("job", "settings", "state", "updates", "time", "result"), rows)
    counts = Counter(job.state for job in jobs)
    print(", ".join(f"{counts[state]} {state}" for state in reversed(State) if counts[state]))
    for line in _reasons(jobs):
        print(line)
    return 0


def show_outcome(out: Path, names: Sequence[str], errors: Mapping[str, str | None]) -> None:
    """What a sweep finished, skipped and failed. `errors` has the jobs that it launched."""
    manifest = Manifest(out)
    planned = manifest.jobs()
    jobs = [read_job(manifest, name, planned[name], out) for name in names]
    differing = differences(jobs)
    words = {name: "skipped" if name not in errors else "failed" if errors[name] else "finished" for name in names}
    shown = jobs if len(jobs) <= _MOST_ROWS else [job for job in jobs if errors.get(job.folder)][:_MOST_ROWS]
    rows = [(job.folder, _settings(differing[job.folder]), words[job.folder], _headline(job)) for job in shown]
    if rows:
        _print_table(("job", "settings", "state", "result"), rows)
    counts = Counter(words.values())
    print(
        f"{counts['finished']} finished, {counts['skipped']} skipped, {counts['failed']} failed. Results are in {out}"
    )
    sys.stdout.flush()
    for line in _reasons([replace(job, error=errors.get(job.folder)) for job in jobs]):
        print(f"tensegra: {line}", file=sys.stderr)


def _as_json(job: JobStatus, differing: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "folder": job.folder,
        "verb": job.verb,
        "settings": differing,
        "state": job.state,
        "error": job.error,
        "step": job.step,
        "steps": _steps(job),
        "metrics": job.metrics,
        **job.resources(),
        "log": job.log and str(job.log),
    }


def _print_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """The first two columns are the job's folder and its settings."""
    used = [index for index in range(len(headers)) if any(row[index] for row in rows)]
    folded = 1 if 1 in used else 0
    table = Table(*(Column(headers[i], no_wrap=i != folded, overflow="fold") for i in used), box=None)
    for row in rows:
        table.add_row(*(Text(row[i], _COLOURS.get(row[i], "") if headers[i] == "state" else "") for i in used))
    console = Console()
    natural = console.measure(table, options=console.options.update_width(1 << 20)).maximum
    # A folder that somebody named, as a study's are, says what its job is. One that is named by a hash does not.
    if natural > console.width and 1 in used and not any(_HASHED.search(row[0]) for row in rows):
        _print_table(headers, [(row[0], "", *row[2:]) for row in rows])
        return
    # In a pipe, a job stays on one line. On a narrow terminal, long lines are better than cells that are cut short.
    rigid = natural - max((len(row[folded]) for row in rows), default=0) + 24
    Console(width=min(natural, max(console.width, rigid)) if console.is_terminal else natural).print(table)


def _reasons(jobs: Sequence[JobStatus]) -> list[str]:
    """One line for each distinct error."""
    failed: dict[str, list[JobStatus]] = defaultdict(list)
    for job in jobs:
        if job.error is not None:
            failed[" ".join(job.error.split())].append(job)
    return [
        f"{first.folder}{f' and {len(others)} more' if others else ''} failed: {error}"
        + (f" (log: {first.log})" if first.log else "")
        for error, (first, *others) in failed.items()
    ]


def _settings(differing: Mapping[str, Any]) -> str:
    return label_of({key: recalled(value) if isinstance(value, str) else value for key, value in differing.items()})


def _steps(job: JobStatus) -> Any:
    return flatten(job.settings).get("trainer.steps")


def _progress(job: JobStatus) -> str:
    return "" if job.step is None else f"{job.step}/{_steps(job)}"


def _time(job: JobStatus) -> str:
    seconds = job.resources()["wall_seconds"]
    return "" if seconds is None else str(timedelta(seconds=round(seconds)))


def _headline(job: JobStatus) -> str:
    name = next((name for name in (*job.kinds.headlines, *job.metrics) if job.metrics.get(name, {}).get("n")), None)
    return "" if name is None else f"{name} {job.metrics[name]['mean']:.4g} (n = {job.metrics[name]['n']:,})"
