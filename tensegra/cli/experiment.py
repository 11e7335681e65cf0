"""The experiment verbs: Hydra composes the settings, and each job gets them as plain data."""

import os
import re
import sys
from collections.abc import Sequence
from difflib import get_close_matches
from functools import partial
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

from tensegra.errors import InputError

_INHERITED = ("env", "halting")
_SWEEP = ("-m", "--multirun")


def launch(verb: str, job: str, arguments: Sequence[str]) -> int:
    """Run `job`, given as `module:function`, on `configs/{verb}.yaml` under the overrides. Only a job imports torch."""

    mistakes: list[str] = []

    def task(config: DictConfig) -> None:
        module, _, function = job.partition(":")
        try:
            settings = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
            getattr(import_module(module), function)(settings, _folder(settings))
        except (InputError, OSError) as error:  # Hydra would add a message of its own, and report a sweep's first only.
            mistakes.append(str(error))
        except OmegaConfBaseException as error:
            mistakes.append(_explain(error))

    # Hydra's parser takes no flag between two overrides.
    sweep = [argument for argument in arguments if argument in _SWEEP]
    rest = [_as_typed(argument, bool(sweep)) for argument in arguments if argument not in _SWEEP]
    plugins = [f"pkg://{entry.module}" for entry in entry_points(group="tensegra.configs")]
    with TemporaryDirectory() as scratch:
        # Hydra overwrites a file in its sweep folder, so that is not the user's.
        ours = [_as_typed(f"hydra.sweep.dir={scratch}"), f"hydra.searchpath=[{','.join(plugins)}]"]
        line = [*sweep, *ours, *(rest if verb == "train" else _over_checkpoint(rest))]
        # Hydra's entry point reads the process's arguments, and prints a traceback unless told to raise.
        with patch.object(sys, "argv", [f"tensegra-{verb}", *line]), patch.dict(os.environ, HYDRA_FULL_ERROR="1"):
            try:
                hydra.main(config_path="pkg://tensegra.configs", config_name=verb, version_base="1.3")(task)()
            except (HydraException, OmegaConfBaseException, YAMLError) as error:
                raise InputError(_explain(error)) from None
            except ValueError as error:
                if not str(error).startswith("Config group override must be"):
                    raise
                raise InputError("a group such as env or agent takes a name, not a number") from None
    if mistakes:
        raise InputError("\n".join(dict.fromkeys(mistakes)))
    return 0


def _as_typed(argument: str, sweeping: bool = False) -> str:
    """Quote a path, which Hydra would read as a value: `out=1.10` as 1.1. In a sweep, commas separate the inputs."""
    key, _, text = argument.partition("=")
    if key not in ("out", "hydra.sweep.dir", "checkpoint", "init_from", "env.file") or text.startswith(("'", '"')):
        return argument
    if key != "out" and text == "null":
        return argument
    paths = text.split(",") if sweeping and key != "out" else [text]
    return f"{key}={','.join(QuotedString(path, Quote.single).with_quotes() for path in paths)}"


def _over_checkpoint(arguments: Sequence[str]) -> list[str]:
    """With no `env=`, `env.x=…` changes the checkpoint's environment. Its keys are new to Hydra, so add them."""
    chosen = {argument.partition("=")[0] for argument in arguments}
    if "checkpoint" in chosen and "agent" not in chosen and any(key.startswith("agent.") for key in chosen):
        raise InputError("a checkpoint fixes its agent's options; train another to change them")
    inherited = tuple(f"{group}." for group in _INHERITED if group not in chosen)
    return [f"++{argument}" if argument.startswith(inherited) else argument for argument in arguments]


def _folder(settings: dict[str, Any]) -> Path:
    """Each job of a sweep is named by its settings. With Hydra's numbering, a second sweep overwrites a first."""
    if not settings.get("out"):
        raise InputError("give out=DIR")
    out = Path(str(settings["out"])).expanduser()
    if HydraConfig.get().mode != RunMode.MULTIRUN:
        return out
    from tensegra.runs.folder import RUN
    from tensegra.runs.identity import config_hash

    if (out / RUN).exists():
        raise InputError(f"{out} already holds another run; choose another out")
    return out / f"seed{settings.get('seed')}-{config_hash(settings)[:12]}"


def _explain(error: Exception) -> str:
    lines = str(error).strip().splitlines()
    cause = error.__cause__
    if isinstance(error, MissingMandatoryValue):
        return f"give {error.full_key}=..."
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        return f"unknown {group} {name!r}; choose from {', '.join(error.options)}"
    if isinstance(error, OverrideParseException):
        return (
            f"cannot read {error.override!r}: settings are KEY=VALUE, with a value that has spaces or signs in 'quotes'"
        )
    if isinstance(cause, ConfigAttributeError | ConfigKeyError) and cause.parent_node is not None:
        close = get_close_matches(str(cause.key), [str(key) for key in cause.parent_node], n=1)
        return f"{lines[0].rstrip('.')}: there is no setting {cause.full_key!r}" + (
            f"; did you mean {close[0]!r}?" if close else ""
        )
    return re.sub(r"\s+", " ", " ".join(lines[:4]))


train = partial(launch, "train", "tensegra.cli.training:train_job")
evaluate = partial(launch, "eval", "tensegra.cli.evaluation:eval_job")
audit = partial(launch, "audit", "tensegra.cli.evaluation:audit_job")
headroom = partial(launch, "headroom", "tensegra.cli.headroom:headroom_job")
