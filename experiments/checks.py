"""Checking a job's settings before it runs. Only `check_fit` builds a part, which may take a download."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from tensegra.cli.composition import INHERITED
from tensegra.cli.jobs import Common, agent_types, inherit, prepare
from tensegra.cli.training import algorithm_settings
from tensegra.rollout import PrivilegedAgent
from tensegra.runs.registry import Kind, check_part, configure
from tensegra.runs.strategies import build_halting
from tensegra.training import TrainerConfig


def is_ceiling(settings: Mapping[str, Any]) -> bool:
    """Whether the agent reads the hidden state, and so can have no checkpoint."""
    types = agent_types(settings["agent"]["name"])
    return all(isinstance(made, type) and issubclass(made, PrivilegedAgent) for made in types)


def check_training(settings: Mapping[str, Any]) -> None:
    """Raise unless every part of a training job takes its options."""
    check_evaluation(settings, {group: {} for group in INHERITED})
    check_part(Kind.AGENT, settings["agent"])
    configure(TrainerConfig, settings["trainer"], "trainer")
    check_part(Kind.ALGORITHM, algorithm_settings(settings))


def check_fit(settings: Mapping[str, Any]) -> None:
    """Raise unless a training job's agent can be built for its environment. The job's own device may be elsewhere."""
    prepare({**settings, "device": "cpu", "precision": "fp32", "compile": False}, untrained=True)


def check_evaluation(settings: Mapping[str, Any], trained: Mapping[str, Any]) -> None:
    """The same for an evaluation of the checkpoint that the settings `trained` leave."""
    configure(Common, {field.name: settings.get(field.name) for field in fields(Common)}, "settings")
    filled = inherit(settings, trained)
    check_part(Kind.ENVIRONMENT, filled["env"])
    build_halting(filled["halting"])
