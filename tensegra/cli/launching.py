"""Many jobs of one verb, through any of Hydra's launchers. `-m` and `run_jobs` differ only in how jobs are named."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from hydra.core.config_loader import ConfigLoader
from omegaconf import DictConfig

from tensegra.arguments import configure
from tensegra.cli.composition import MAX_JOBS, Composer, expand, session
from tensegra.cli.dispatch import dispatch
from tensegra.cli.launchers import launcher_for
from tensegra.cli.repeats import check_unchanged
from tensegra.errors import InputError
from tensegra.runs.folder import RUN, SUMMARY
from tensegra.runs.identity import config_hash
from tensegra.runs.logger import LoggerConfig, is_mirrored
from tensegra.runs.manifest import Manifest, Planned

JOBS = {
    "train": "tensegra.cli.training:train_job",
    "eval": "tensegra.cli.evaluation:eval_job",
    "audit": "tensegra.cli.auditing:audit_job",
    "headroom": "tensegra.cli.headroom:headroom_job",
}


@dataclass(frozen=True)
class Outcome:
    """What one command did."""

    out: Path
    jobs: dict[str, Planned]
    errors: dict[str, str | None]
    """Of the jobs that were launched. The others had already finished."""


def compose(verb: str, overrides: Sequence[str]) -> dict[str, Any]:
    """The settings that `tensegra VERB OVERRIDES` would run with."""
    with session() as loader:
        return Composer(_known(verb), loader).settings(overrides)


def run_jobs(
    verb: str, jobs: Mapping[str, Sequence[str]], out: Path, overrides: Sequence[str] = ()
) -> dict[str, str | None]:
    """Run each job in its folder under `out`, and give its error message, or None if it has finished, now or earlier.

    `jobs` maps a relative folder to its overrides. `overrides` come after each job's own, and choose the launcher.
    Overrides that cannot be composed, or a change since an earlier call, raise `InputError` before any job starts.
    """
    _known(verb)
    _check_names(list(jobs))
    if not jobs:
        return {}
    with session() as loader:
        composer = Composer(verb, loader)
        planned = {name: _plan(composer, [*own, *overrides]) for name, own in jobs.items()}
        first = composer.config(next(iter(planned.values())).overrides, with_hydra=True)
        errors = _run(verb, planned, Path(out), first, loader).errors
    return {name: errors.get(name) for name in jobs}


def sweep(verb: str, overrides: Sequence[str]) -> Outcome:
    """Run every combination of the overrides' values, each in a folder named by its settings."""
    with session() as loader:
        composer, lines = Composer(verb, loader), expand(overrides, loader)
        first = composer.config(lines[0], with_hydra=True)
        if listed := first.hydra.sweeper.get("params"):
            lines = expand([*(f"{key}={values}" for key, values in listed.items()), *overrides], loader)
            first = composer.config(lines[0], with_hydra=True)
        jobs = [_plan(composer, line) for line in lines]
        out, planned = out_folder(jobs[0].settings), dict[str, Planned]()
        for job in jobs:
            if out_folder(job.settings) != out:
                raise InputError("a sweep has one out, and gives each job a folder in it")
            seed = job.settings["seed"] if isinstance(job.settings.get("seed"), int) else ""
            planned.setdefault(f"seed{seed}-{config_hash(job.settings)[:12]}", job)
        return _run(verb, planned, out, first, loader)


def out_folder(settings: Mapping[str, Any]) -> Path:
    """Where the settings say to write."""
    if not settings.get("out"):
        raise InputError("give out=DIR")
    return Path(str(settings["out"])).expanduser()


def _run(verb: str, jobs: dict[str, Planned], out: Path, config: DictConfig, loader: ConfigLoader) -> Outcome:
    if out.exists() and not out.is_dir():
        raise InputError(f"out={out} is a file, not a folder")
    if (out / RUN).exists():
        raise InputError(f"{out} already holds another run; choose another out")
    manifest, launcher = Manifest(out.absolute()), launcher_for(config, loader)
    known = manifest.jobs()
    check_unchanged(out, jobs, known)
    left = [name for name, job in jobs.items() if not _is_done(manifest, name, job, known.get(name))]
    launcher.check_devices({jobs[name].settings["device"] for name in left})
    manifest.add({name: jobs[name] for name in left})
    # Those tried before go last: one may be what killed a serial sweep, or still be running under another command.
    left.sort(key=lambda name: manifest.note(name) is not None)
    errors = dispatch(JOBS[verb], {name: jobs[name].settings for name in left}, manifest, launcher) if left else {}
    return Outcome(out, jobs, errors)


def _is_done(manifest: Manifest, name: str, job: Planned, earlier: Planned | None) -> bool:
    """A summary is not enough. It may be a stranger's, which the job will refuse, or W&B may still lack it."""
    note = manifest.note(name)
    succeeded = note is not None and note.ended and note.error is None and (manifest.out / name / SUMMARY).exists()
    logger = configure(LoggerConfig, job.settings.get("logger", {}), "logger")
    return succeeded and earlier is not None and is_mirrored(logger, manifest.out / name)


def _plan(composer: Composer, overrides: Sequence[str]) -> Planned:
    settings = composer.settings(overrides)
    for name in ("threads", "jobs_per_device"):
        if type(settings.get(name)) is not int or settings[name] < 1:
            raise InputError(f"{name} must be a positive whole number, got {settings.get(name)!r}")
    if not isinstance(settings.get("device"), str):
        raise InputError(f"unknown device {settings.get('device')!r}; use auto, cpu, cuda or cuda:N")
    try:
        json.dumps(settings, allow_nan=False)
    except (TypeError, ValueError):
        raise InputError(f"settings must be text or finite numbers, but got {' '.join(overrides)}") from None
    return Planned(composer.verb, list(overrides), settings)


def _known(verb: str) -> str:
    if verb not in JOBS:
        raise InputError(f"unknown verb {verb!r}; choose from {', '.join(JOBS)}")
    return verb


def _check_names(names: Sequence[str]) -> None:
    if len(names) > MAX_JOBS:
        raise InputError(f"a sweep takes at most {MAX_JOBS:,} jobs, got {len(names):,}")
    folders = set(names)
    for name in names:
        if any(not part or part.startswith(".") for part in name.split("/")):
            raise InputError(f"a job's folder must be a plain relative path, such as arm/seed0; got {name!r}")
        if outer := [str(parent) for parent in PurePosixPath(name).parents if str(parent) in folders]:
            raise InputError(f"job {name} would be inside job {outer[0]}")
