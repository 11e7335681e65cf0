"""Checking a job's settings before it runs. Only `check_fit` builds a part, which may take a download."""

import inspect
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from importlib.metadata import entry_points
from types import NoneType
from typing import Any, get_args

from tensegra.cli.jobs import Common, prepare
from tensegra.errors import InputError
from tensegra.halting import from_config, register
from tensegra.rollout import PrivilegedAgent
from tensegra.runs.registry import Kind, configure, look_up
from tensegra.training import TrainerConfig

INHERITED = {"env": "name", "halting": "_target_"}
"""The groups that an evaluation takes from its checkpoint, and the key that shows that it chose its own."""


def is_ceiling(settings: Mapping[str, Any]) -> bool:
    """Whether the agent reads the hidden state, and so can have no checkpoint."""
    part = look_up(Kind.AGENT, settings["agent"]["name"])
    made = part if isinstance(part, type) else inspect.signature(part, eval_str=True).return_annotation
    return isinstance(made, type) and issubclass(made, PrivilegedAgent)


def check_training(settings: Mapping[str, Any]) -> None:
    """Raise unless every part of a training job takes its options."""
    check_evaluation(settings, {group: {} for group in INHERITED})
    _check_options(Kind.AGENT, settings["agent"])
    configure(TrainerConfig, settings["trainer"], "trainer")
    section = settings.get(str(settings["algorithm"]), {})
    _check_options(Kind.ALGORITHM, {"name": settings["algorithm"], **section} if isinstance(section, dict) else section)


def check_fit(settings: Mapping[str, Any]) -> None:
    """Raise unless a training job's agent can be built for its environment. The job's own device may be elsewhere."""
    prepare({**settings, "device": "cpu", "precision": "fp32", "compile": False}, untrained=True)


def check_evaluation(settings: Mapping[str, Any], trained: Mapping[str, Any]) -> None:
    """The same for an evaluation of the checkpoint that the settings `trained` leave."""
    configure(Common, {field.name: settings.get(field.name) for field in fields(Common)}, "settings")
    parts = {}
    for group, marker in INHERITED.items():
        given = _group(settings.get(group) or {}, group)
        parts[group] = given if marker in given else {**trained[group], **given}
    _check_options(Kind.ENVIRONMENT, parts["env"])
    for entry in entry_points(group="tensegra.halting"):
        register(entry.load(), name=entry.name)
    from_config(parts["halting"])


def _check_options(kind: Kind, settings: object) -> None:
    options = dict(_group(settings, kind.name.lower()))
    part = look_up(kind, name := options.pop("name", None))
    label = f"{kind.name.lower()} {name}"
    if is_dataclass(part) and isinstance(part, type):
        configure(part, options, label)
    elif (config := inspect.signature(part, eval_str=True).parameters.get("config")) is not None:
        hints = get_args(config.annotation) or (config.annotation,)
        configure(next(hint for hint in hints if hint is not NoneType), options, label)
    elif options:
        raise InputError(f"{label} has no options, but got {', '.join(map(str, options))}")


def _group(settings: object, label: str) -> Mapping[str, Any]:
    if not isinstance(settings, Mapping):
        raise InputError(f"{label} is a group of settings, but got {settings!r:.60}")
    return settings
