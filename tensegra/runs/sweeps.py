"""Reading every job under a folder, while it runs or afterwards, and telling them apart. Nothing imports torch."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensegra.errors import InputError
from tensegra.metrics import MetricKinds
from tensegra.runs.files import read_json
from tensegra.runs.folder import CURVE, FORMAT, LOCK, RUN, SUMMARY, read_summary
from tensegra.runs.identity import flatten, is_incidental
from tensegra.runs.manifest import HIDDEN, Manifest, Planned, is_held
from tensegra.runs.receipts import read_attempts
from tensegra.runs.released import stored_kinds

if TYPE_CHECKING:
    from pandas import DataFrame

_TAIL_BYTES = 1 << 16
_TARGET = "._target_"


class State(StrEnum):
    """How far a job has got. Repeating its command runs one that is pending, interrupted or failed."""

    PENDING = "pending"
    RUNNING = "running"
    INTERRUPTED = "interrupted"
    FAILED = "failed"
    FINISHED = "finished"


@dataclass(frozen=True)
class JobStatus:
    """What the files say of one job."""

    folder: str
    """Relative to the folder that was asked about."""
    planned: Planned | None
    """None for a run that no sweep launched."""
    log: Path | None
    verb: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    state: State = State.PENDING
    error: str | None = None
    step: int | None = None
    metrics: dict[str, dict[str, Any]] = field(default_factory=dict)
    kinds: MetricKinds = field(default_factory=MetricKinds)
    attempts: list[dict[str, Any]] = field(default_factory=list)

    def resources(self) -> dict[str, Any]:
        """Over all attempts: the sums of the times, the largest peak, and the last device."""

        def known(name: str) -> list[Any]:
            return [attempt[name] for attempt in self.attempts if attempt.get(name) is not None]

        return {
            "attempts": len(self.attempts),
            **{name: sum(known(name)) if known(name) else None for name in ("wall_seconds", "cpu_seconds")},
            "peak_memory_bytes": max(known("peak_memory_bytes"), default=None),
            "device": [self.settings.get("device"), *known("device")][-1],
        }


def load_runs(folder: str | Path) -> "DataFrame":
    """One row for each job under `folder`, finished or not: its state, settings, metrics and resources.

    Nested names are joined by dots, as in `agent.width` and `metrics.success.mean`. The column `folder` has each
    job's path relative to `folder`.

    The `state` is `pending`, `running`, `interrupted`, `failed` (with an `error`) or `finished`. Metrics have `.mean`,
    `.low`, `.high` and `.n`, and are NaN until the job has finished. `wall_seconds` and `cpu_seconds` are summed over
    its `attempts`, and `peak_memory_bytes` is their largest.
    """
    from pandas import DataFrame

    jobs = read_jobs(Path(folder))
    parts = [
        [{"folder": j.folder, "verb": j.verb, "state": j.state.value, "error": j.error, "step": j.step} for j in jobs],
        [{k: v for k, v in flatten(job.settings).items() if k not in ("out", "device")} for job in jobs],
        [flatten(job.metrics, "metrics.") for job in jobs],
        [job.resources() for job in jobs],
    ]
    columns = list(dict.fromkeys(name for part in parts for row in part for name in row))
    rows = [settings | head | metrics | used for head, settings, metrics, used in zip(*parts, strict=True)]
    return DataFrame(rows, columns=columns)


def read_jobs(folder: Path) -> list[JobStatus]:
    """The jobs that sweeps have planned under `folder`, in their order, and then any other runs there."""
    root = folder.expanduser().resolve()
    if not root.is_dir():
        raise InputError(f"{folder} is not a folder")
    found: dict[Path, JobStatus] = {}
    places = list(_walk(root))
    for place in (*root.parents, *places):
        if (place / HIDDEN).is_dir():
            manifest = Manifest(place)
            for name, planned in manifest.jobs().items():
                if (place / name).is_relative_to(root):
                    found[place / name] = read_job(manifest, name, planned, root)
    for place in places:
        if place not in found and (place / RUN).is_file():
            found[place] = _read(place, JobStatus(place.relative_to(root).as_posix(), None, None))
    if not found:
        raise InputError(f"{folder} holds no run and no sweep")
    return list(found.values())


def read_job(manifest: Manifest, name: str, planned: Planned, root: Path) -> JobStatus:
    """A sweep's job. Its note knows what its folder cannot: that it is starting, or why it never claimed it."""
    path, note, log = manifest.out / name, manifest.note(name), manifest.log(name)
    label = path.relative_to(root).as_posix()
    held = note is not None and not note.ended and _alive(manifest.lock(name))
    job = _read(path, JobStatus(label, planned, log if log.exists() else None, planned.verb, planned.settings))
    if note is None or job.state in (State.FINISHED, State.RUNNING):
        return job
    if note.error is not None:
        return replace(job, state=State.FAILED, error=note.error)
    if note.ended:  # It finished, so its folder has since been removed or damaged.
        return job
    return replace(
        job, state=State.PENDING if note.waiting else State.RUNNING if held else State.INTERRUPTED, error=None
    )


def _read(path: Path, job: JobStatus) -> JobStatus:
    # The lock comes first: a job that ends meanwhile then reads as finished, and never as killed.
    alive = not (path / SUMMARY).exists() and (path / RUN).exists() and _alive(path / LOCK)
    try:
        if (path / RUN).exists():
            run = read_json(path / RUN, FORMAT)
            job = replace(job, verb=run["verb"], settings=run["config"], step=_last_step(path / CURVE))
        job = replace(job, attempts=read_attempts(path))
        if (summary := read_summary(path)) is not None:
            return replace(job, state=State.FINISHED, metrics=summary["metrics"], kinds=stored_kinds(summary))
    except (InputError, KeyError) as error:  # One damaged folder must not hide the others.
        reason = f"a file in {path} lacks {error}" if isinstance(error, KeyError) else str(error)
        return replace(job, state=State.FAILED, error=reason.replace(str(path), job.folder))  # A report shows it.
    if alive:
        return replace(job, state=State.RUNNING)
    if job.attempts and job.attempts[-1]["exit"] == "failed":
        return replace(job, state=State.FAILED, error=job.attempts[-1].get("error"))
    return replace(job, state=State.INTERRUPTED if job.attempts or (path / RUN).exists() else State.PENDING)


def _alive(lock: Path) -> bool:
    try:
        return is_held(lock)
    except OSError:  # In a folder that is not ours to read, there is no telling.
        return False


def _last_step(curve: Path) -> int | None:
    if not curve.exists():
        return None
    with curve.open("rb") as file:
        file.seek(max(0, curve.stat().st_size - _TAIL_BYTES))
        whole = file.read().split(b"\n")[:-1]  # The last may be half written.
    try:
        return int(json.loads(whole[-1])["step"]) if whole else None
    except ValueError:
        return None


def _walk(root: Path) -> Iterator[Path]:
    for place, folders, _ in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield Path(place)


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
            found[job.folder] = {key: row.get(key) for key in differing if key in row or _is_part(key)}
    return found


def label_of(settings: Mapping[str, Any]) -> str:
    """Dotted settings as they would be typed. A part goes by its class, as in `agent.cell=idea.Cell`, or is `stock`."""
    return " ".join(
        f"{key.removesuffix(_TARGET)}={value or 'stock'}" if _is_part(key) else f"{key}={as_typed(value)}"
        for key, value in settings.items()
    )


def as_typed(value: Any) -> str:
    """A setting's value as it would be typed."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _is_part(key: str) -> bool:
    return key.endswith(_TARGET) and key.removesuffix(_TARGET).startswith("agent.")


def _typed(job: JobStatus) -> dict[str, str]:
    parts = (override.partition("=") for override in (job.planned.overrides if job.planned else ()))
    return {key.lstrip("+"): value for key, _, value in parts}
