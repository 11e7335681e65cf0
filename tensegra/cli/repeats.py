"""Repeating a sweep: which jobs are done, and whether anything has changed since one began."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from tensegra.arguments import configure
from tensegra.errors import InputError
from tensegra.runs.files import file_hash, read_json
from tensegra.runs.folder import FORMAT, RUN, SUMMARY, check_checkpoint, is_replaceable
from tensegra.runs.identity import difference, flatten, identity
from tensegra.runs.logger import LoggerConfig, is_mirrored
from tensegra.runs.manifest import Manifest, Planned
from tensegra.runs.paths import locate, shareable
from tensegra.user_code import on_path


def is_done(manifest: Manifest, name: str, job: Planned, earlier: Planned | None) -> bool:
    """A summary is not enough. It may be a stranger's, which the job will refuse, or W&B may still lack it."""
    note = manifest.note(name)
    succeeded = note is not None and note.ended and note.error is None and (manifest.out / name / SUMMARY).exists()
    logger = configure(LoggerConfig, job.settings.get("logger", {}), "logger")
    return succeeded and earlier is not None and is_mirrored(logger, manifest.out / name)


def check_unchanged(out: Path, jobs: Mapping[str, Planned], known: Mapping[str, Planned]) -> None:
    """Raise if any of the jobs has already begun with other settings, inputs or source code, or lost its weights."""
    digest = cache(_digest)
    for name, job in jobs.items():
        if not (out / name / RUN).exists() or is_replaceable(out / name):
            continue
        earlier = known.get(name, job)
        cause = difference(identity(earlier.verb, earlier.settings, {}), identity(job.verb, job.settings, {}))
        if cause is None:
            run = read_json(out / name / RUN, FORMAT)
            cause = difference(run, _today(run, job, digest))
        if cause is not None:
            raise InputError(
                f"{out / name} already holds another run ({cause}), so no job was started; "
                "undo the change, or choose another out"
            )
        check_checkpoint(out / name, job.verb)


def _today(run: Mapping[str, Any], job: Planned, digest: Callable[[str, str], str]) -> dict[str, Any]:
    """The identity that this run would have if it began now."""
    # The job has the paths that were typed. Only those that came from a checkpoint must be found from their aliases.
    stored, typed = flatten(run["config"]), flatten(job.settings)
    settings = {
        name: typed[name]
        if shareable(typed.get(name)) == stored[name]
        else locate(stored[name], None, run["inputs"], name)
        for name in run["inputs"].keys() & stored.keys()
    }
    # An input that no setting names is known only to its environment, and the job itself checks it.
    inputs = {
        setting: digest(setting, settings[setting]) if isinstance(settings.get(setting), str) else recorded
        for setting, recorded in run["inputs"].items()
    }
    plugins = {file.partition("/")[0].removesuffix(".py") for file in run.get("source", {}).get("plugins", ())}
    scripts = [place for place in typed.values() if isinstance(place, str) and place.endswith(".py")]
    with on_path(*(str(Path(script).expanduser().absolute().parent) for script in scripts)):
        return identity(run["verb"], run["config"], inputs, plugins=plugins)


def _digest(setting: str, place: str) -> str:
    try:
        if setting not in ("checkpoint", "init_from"):
            return file_hash(place)
        from tensegra.runs.checkpoint import load_checkpoint

        return load_checkpoint(place, trust_code=True).digest  # Nothing is built, so nothing is imported.
    except (InputError, OSError) as error:
        raise InputError(f"cannot check that {setting}={place} is unchanged, so no job was started: {error}") from None
