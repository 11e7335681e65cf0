"""What tells the jobs of a sweep apart."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tensegra.runs.identity import flatten, is_incidental
from tensegra.runs.sweeps import JobStatus


def differences(jobs: Sequence[JobStatus]) -> dict[str, dict[str, Any]]:
    """For each job, the settings in which it differs from another of its verb."""
    peers: dict[tuple[str | None, bool], list[JobStatus]] = defaultdict(list)
    for job in jobs:
        peers[job.verb, job.planned is None].append(job)
    found = {}
    for group in peers.values():
        # One choice, such as agent=gru, changes dozens of settings. So name those that were typed, where that is known.
        typed = [_typed(job) for job in group]
        flat = [flatten(job.planned.settings if job.planned else job.settings) for job in group]
        named = typed if group[0].planned else flat
        keys = dict.fromkeys(key for row in named for key in row if not is_incidental(key))
        rows = [own | settings for own, settings in zip(typed, flat, strict=True)]
        differing = [key for key in keys if any(row.get(key) != rows[0].get(key) for row in rows)]
        for job, row in zip(group, rows, strict=True):
            found[job.folder] = {key: row[key] for key in differing if key in row}
    return found


def _typed(job: JobStatus) -> dict[str, str]:
    parts = (override.partition("=") for override in (job.planned.overrides if job.planned else ()))
    return {key.lstrip("+"): value for key, _, value in parts}
