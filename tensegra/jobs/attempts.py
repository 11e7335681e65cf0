"""One attempt at a job: it claims the folder, keeps a receipt, and skips, resumes or starts the work."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig

from tensegra.jobs.console import show_summary
from tensegra.runs.folder import STATE, RunFolder, claim
from tensegra.runs.logger import LoggerConfig, mirror
from tensegra.runs.manifest import HIDDEN, Manifest
from tensegra.runs.paths import remember, shareable
from tensegra.runs.receipts import Meter, attempt
from tensegra.training.resume import saved_step

_OF_THE_SWEEP = re.compile(r"\+*(out=|objective=|launcher[.=]|hydra[./](launcher|sweep|run|mode))")


def carry_out(
    out: Path,
    identity: Mapping[str, Any],
    work: Callable[[RunFolder], None],
    logger: LoggerConfig,
    meter: Meter,
    settings: Mapping[str, Any],
    called_with: Sequence[str] | None = None,
) -> None:
    """Do the work unless it is already done, and show the result. Unlike the identity, `settings` have their paths.

    A caller in Python gives the overrides that it was `called_with`, for the receipt, and shows the result itself.
    """
    sweep, overrides, typed = _origin(out) if called_with is None else (None, list(called_with), str(out))
    if logger.group is None and sweep is not None:
        logger = replace(logger, group=sweep.name)
    with claim(out, identity, to_send=logger.name != "local") as folder:
        if folder.summary() is None:
            kept = [override for override in overrides if not _OF_THE_SWEEP.match(override)]
            command = ["tensegra", identity["verb"], *kept, f"out={typed if shareable(typed) == typed else out.name}"]
            remember({name: value for name, value in settings.items() if name != "out"})
            with attempt(out, meter, command, identity["device"], settings):
                if folder.begun:
                    _announce(folder, identity)
                with mirror(logger, folder):
                    work(folder)
        else:
            print(f"{out} already holds this run, finished; nothing was changed.", file=sys.stderr)
            with mirror(logger, folder):
                pass
        if called_with is None:
            show_summary(out, folder.summary() or {})


def describe_device(device: torch.device) -> str:
    """The device with the name of its card, such as `cuda:0 (NVIDIA H100)`."""
    if device.type != "cuda":
        return str(device)
    index = torch.cuda.current_device() if device.index is None else device.index
    return f"cuda:{index} ({torch.cuda.get_device_name(index)})"


def _announce(folder: RunFolder, identity: Mapping[str, Any]) -> None:
    step = saved_step(folder.path / STATE)
    if step is None:
        print(f"{folder.path} holds this run, unfinished and with nothing saved; starting again.", file=sys.stderr)
        return
    print(f"{folder.path} holds this run, unfinished; resuming after update {step}.", file=sys.stderr)
    machine = {"device": identity["device"], "threads": identity["config"]["threads"], "versions": identity["versions"]}
    if changes := folder.note_resume(machine):
        told = "; ".join(f"{name} was {before} and is {now}" for name, (before, now) in changes.items())
        print(f"Rounding may differ from here on, and run.json says so: {told}.", file=sys.stderr)


def _origin(out: Path) -> tuple[Path | None, list[str], str]:
    """The sweep that planned this job, if one did, and the overrides and the `out` that would run the job alone."""
    place = out.resolve()
    for parent in place.parents:
        if (parent / HIDDEN).is_dir() and (job := Manifest(parent).jobs().get(place.relative_to(parent).as_posix())):
            typed = Path(str(job.settings.get("out")), place.relative_to(parent))
            return parent, job.overrides, str(typed if typed.resolve() == place else out)
    return None, list(HydraConfig.get().overrides.task) if HydraConfig.initialized() else sys.argv[2:], str(out)
