"""Running a study: freeze its protocol, then train and evaluate."""

import sys
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from tensegra.cli import compose, run_jobs
from tensegra.errors import InputError
from tensegra.runs.files import check_not_a_file, json_hash, write_json

from .overrides import portable_override, root
from .planning import StudyJob, plan
from .protocol import Protocol
from .records import FORMAT, PLAN, PROTOCOL, locked, read_frozen


def run(name: str, protocol: Protocol, base: Path, out: Path, launch: Sequence[str]) -> dict[str, str]:
    """Run what is left of the study, and give the message of each job that failed. `launch` decides no result."""
    launches = _launches(name, launch)
    protocol, jobs = plan(protocol, base)
    frozen = freeze(protocol)
    _check_vacant(out, frozen)

    out.mkdir(parents=True, exist_ok=True)
    with locked(out):
        _check_vacant(out, frozen)  # Another study may have come and gone before the lock was ours.
        if not (out / PROTOCOL).exists():
            write_json(out / PROTOCOL, FORMAT, frozen)
        write_json(out / PLAN, FORMAT, {"name": name, "jobs": [_described(job, out) for job in jobs]})
        errors: dict[str, str] = {}
        lost: set[str] = set()
        # Training that starts from another job's checkpoint waits for all that does not.
        for verb, follows in product(launches, (False, True)):
            stage = [job for job in jobs if job.verb == verb and (job.after is not None) == follows]
            lost |= {job.folder for job in stage if job.after in errors or job.after in lost}
            ready = {job.folder: job.arguments(out) for job in stage if job.folder not in lost}
            if ready:
                print(f"{name}: {len(ready):,} × tensegra {verb}", file=sys.stderr)
                ended = run_jobs(verb, ready, out, launches[verb])
                errors |= {folder: error for folder, error in ended.items() if error}
    return errors


def freeze(protocol: Protocol) -> dict[str, Any]:
    """The protocol as plain data, with its defaults written out and no absolute path.

    A key that the first protocols lacked is left out at its default, so that their hashes stand.
    """
    unsaid = {name: {"judged_on"} for name, contrast in protocol.contrasts.items() if contrast.judged_on == "interval"}
    exclude: dict[str, Any] = {"contrasts": unsaid} | ({} if protocol.gates else {"gates": True})
    frozen = protocol.model_dump(mode="json", exclude_none=True, exclude=exclude)
    for section in (frozen, *frozen["arms"].values(), *frozen["splits"].values()):
        for name in section.keys() & {"settings", "overrides"}:
            section[name] = [portable_override(override) for override in section[name]]
    return frozen


def _launches(name: str, launch: Sequence[str]) -> dict[str, list[str]]:
    """The launch settings of each verb, in the order that the verbs run. Some are for training alone."""
    try:
        training = compose("train", launch)
    except InputError as error:
        raise InputError(f"the command line: {error}") from None
    ungrouped = (training.get("logger") or {}).get("group", "") is None
    launch = [*launch, f"logger.group='{name}'"] if ungrouped else list(launch)
    absent = training.keys() - compose("eval", ()).keys()
    evaluating = [override for override in launch if root(override) not in absent]
    return {"train": launch, "eval": evaluating, "audit": evaluating}


def _described(job: StudyJob, out: Path) -> dict[str, Any]:
    arguments = [portable_override(argument, out) for argument in job.arguments(out)]
    command = ["tensegra", job.verb, *arguments, f"out={job.folder}"]
    described = {name: getattr(job, name) for name in ("folder", "verb", "arm", "split", "seed", "after")}
    return described | {"command": command}


def _check_vacant(out: Path, frozen: dict[str, Any]) -> None:
    check_not_a_file(out)
    if (out / PROTOCOL).exists():
        if json_hash(earlier := read_frozen(out / PROTOCOL)) != json_hash(frozen):
            raise InputError(
                f"{out} holds a frozen protocol, and this one differs from it in {_difference(earlier, frozen)}; "
                "restore it, or choose another out"
            )
    elif out.exists() and any(not entry.name.startswith(".") for entry in out.iterdir()):
        raise InputError(f"{out} already holds other files; choose a new or empty folder as out")


def _difference(earlier: dict[str, Any], later: dict[str, Any]) -> str:
    name = next(name for name in {**earlier, **later} if earlier.get(name) != later.get(name))
    before, now = earlier.get(name), later.get(name)
    return f"{name}.{_difference(before, now)}" if isinstance(before, dict) and isinstance(now, dict) else name
