"""The experiment verbs: Hydra composes the settings, and each job gets them as plain data."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from tensegra.cli.composition import Composer, explained, quoted, resolve, session
from tensegra.cli.launching import JOBS, out_folder, sweep
from tensegra.cli.sources import FolderSource, check_unshadowed
from tensegra.cli.status import show_outcome
from tensegra.errors import InputError

_SWEEP = ("-m", "--multirun", "hydra.mode=MULTIRUN")
_QUESTIONS = ("-h", "--help", "--hydra-help", "--version", "-c", "--cfg", "-i", "--info")


def launch(verb: str, arguments: Sequence[str]) -> int:
    """Run the verb's job on `configs/{verb}.yaml` under the overrides, or with `-m` a sweep of them."""
    rest = [argument for argument in arguments if argument not in _SWEEP]
    overrides, flags = _split(verb, rest)
    if len(rest) == len(arguments) or any(flag.partition("=")[0] in _QUESTIONS for flag in flags):
        _run_one(verb, [*overrides, *flags])
        return 0
    if flags:
        raise InputError(f"a sweep takes KEY=VALUE and --config-dir, but not {flags[0]}")
    outcome = sweep(verb, overrides)
    show_outcome(outcome.out, list(outcome.jobs), outcome.errors)
    return int(any(outcome.errors.values()))


def _run_one(verb: str, arguments: Sequence[str]) -> None:
    mistakes: list[Exception] = []

    def task(config: DictConfig) -> None:
        try:
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                raise InputError("ask for a sweep with -m on the command line")
            if not HydraConfig.get().launcher._target_.endswith(".BasicLauncher"):
                raise InputError("a launcher runs the jobs of a sweep: add -m, even for one job")
            settings = resolve(config)
            resolve_name(JOBS[verb])(settings, out_folder(settings))
        except (InputError, OSError) as error:  # Hydra would add a message of its own.
            mistakes.append(error)

    # Hydra's entry point reads the process's arguments, and prints a traceback unless told to raise.
    with session() as loader, explained():
        line = [f"tensegra-{verb}", *Composer(verb, loader).line(arguments)]
    with patch.object(sys, "argv", line), patch.dict(os.environ, HYDRA_FULL_ERROR="1"), explained():
        hydra.main(config_path="pkg://tensegra.configs", config_name=verb, version_base="1.3")(task)()
    if mistakes:
        raise mistakes[0]


def _split(verb: str, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The overrides, with `--config-dir` as one of them, and Hydra's other flags. They may come in any order."""
    parser = ArgumentParser(prog=f"tensegra {verb}", add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path, action="append", default=[])
    given, rest = parser.parse_known_args(arguments)
    overrides, flags = list[str](), list[str]()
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
