"""The verbs `train`, `eval`, `audit` and `headroom`: one job, a sweep of them, or a question to Hydra."""

import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name

import hydra
from hydra.core.utils import env_override, run_job
from hydra.types import RunMode
from omegaconf import DictConfig

from tensegra.cli.status import show_outcome
from tensegra.cli.sweeping import Sweep, first_job, is_search
from tensegra.cli.worker import Callbacks, context_of, error_of, prepare_folder
from tensegra.errors import InputError
from tensegra.jobs.composition import (
    JOBS,
    Composer,
    explained,
    literal,
    quoted,
    resolve,
    results_folder,
    session,
    spelled_out,
)
from tensegra.jobs.sources import FolderSource, check_unshadowed

_SWEEP = ("-m", "--multirun")
_QUESTIONS = ("-h", "--help", "--hydra-help", "--version", "-c", "--cfg", "-i", "--info", "-sc", "--shell-completion")


def launch(verb: str, arguments: Sequence[str]) -> int:
    """Run the verb's job on `configs/{verb}.yaml` under the overrides, or with `-m` a sweep of them."""
    overrides, flags = _parse(verb, arguments)
    with session() as loader:
        composer = Composer(verb, loader)
        if any(flag.partition("=")[0] in _QUESTIONS for flag in flags):
            _ask_hydra(composer, overrides, [flag for flag in flags if flag not in _SWEEP])
            return 0
        if unknown := [flag for flag in flags if flag not in (*_SWEEP, "-r", "--run")]:
            raise InputError(f"{verb} takes KEY=VALUE, -m and --config-dir, but not {unknown[0]}")
        config = composer.config(first := first_job(overrides, loader))
        if not set(flags) & set(_SWEEP) and config.hydra.mode != RunMode.MULTIRUN:
            is_whole = first == list(map(spelled_out, overrides))
            _run(verb, config if is_whole else composer.config(overrides), composer)
            return 0
        sweep = Sweep(composer, config, results_folder(config, "sweep"))
        sweep.run(overrides)
    show_outcome(sweep.out, list(sweep.jobs), sweep.errors)
    if sweep.objective is not None and (best := sweep.objective.describe_best()):
        print(best)
    return int(any(sweep.errors.values()))


def _run(verb: str, config: DictConfig, composer: Composer) -> None:
    """One job, between Hydra's callbacks, in `hydra.run.dir`."""
    if is_search(config) or config.objective or not config.hydra.launcher._target_.endswith(".BasicLauncher"):
        raise InputError("a launcher, a sweeper or an objective is for the jobs of a sweep: add -m, even for one job")
    out, callbacks = results_folder(config, "run"), Callbacks(config)
    config.hydra.mode = RunMode.RUN
    config.hydra.runtime.output_dir = literal(out.absolute())
    config.out = config.hydra.run.dir = literal(out)
    resolve(config)  # A mistake in an interpolation starts no callback.
    new = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        prepare_folder(out, config)
        callbacks.on_run_start(config=config, config_name=composer.verb)
        job = resolve_name(JOBS[verb])
        result = run_job(
            lambda settings: job(resolve(settings), out), config, "hydra.run.dir", None, context_of(composer, callbacks)
        )
        callbacks.on_run_end(config=config, config_name=composer.verb, job_return=result)
    finally:
        with suppress(OSError):  # Hydra makes the folder first, and a job that was refused must leave none.
            for folder in new:
                folder.rmdir()
    if error := error_of(result):
        raise error


def _ask_hydra(composer: Composer, overrides: Sequence[str], flags: Sequence[str]) -> None:
    """Let Hydra's own entry point answer `--help`, `--cfg` or `--info`. It reads the process's arguments."""
    with explained(), env_override({"HYDRA_FULL_ERROR": "1"}):
        line = [f"tensegra-{composer.verb}", *composer.line(overrides), *flags]
        typed, sys.argv = sys.argv, line
        try:
            with session(initialise=False):
                hydra.main("pkg://tensegra.configs", composer.verb, version_base="1.3")(resolve)()
        finally:
            sys.argv = typed


def _parse(verb: str, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The overrides, with `--config-dir` as one of them, and Hydra's other flags. They may come in any order."""
    parser = ArgumentParser(prog=f"tensegra {verb}", add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path, action="append", default=[])
    parser.add_argument("-c", dest="shown", action="append", default=[])  # Or argparse takes it for a prefix of -cd.
    parser.add_argument(*_SWEEP, action="store_true")
    given, rest = parser.parse_known_args(arguments)
    overrides, flags = list[str](), ["-m"] * given.multirun + [f"--cfg={shown}" for shown in given.shown]
    for before, argument in pairwise(["", *rest]):
        is_value = before.startswith("-") and "=" not in before + argument
        (flags if argument.startswith("-") or is_value else overrides).append(argument)
    for folder in map(Path.expanduser, given.config_dir):
        if not folder.is_dir():
            raise InputError(f"--config-dir {folder} is not a folder")
        check_unshadowed(folder)
        overrides.append(f"hydra.searchpath=[{quoted(f'{FolderSource.scheme()}://{folder}')}]")
    return overrides, flags


train = partial(launch, "train")
evaluate = partial(launch, "eval")
audit = partial(launch, "audit")
headroom = partial(launch, "headroom")
