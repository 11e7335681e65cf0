"""Checking a job's settings before it runs. `check_fit` and `check_audit` build parts, which may take a download."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, cast

from tensegra.cli.auditing import ALL
from tensegra.cli.composition import INHERITED
from tensegra.cli.jobs import Common, agent_types, inherit, prepare
from tensegra.cli.training import algorithm_settings
from tensegra.errors import InputError
from tensegra.rollout import Agent, Env, PrivilegedAgent
from tensegra.runs.audit import Subject
from tensegra.runs.registry import Kind, build, check_part, configure
from tensegra.runs.strategies import build_halting
from tensegra.training import TrainerConfig

_ON_CPU = {"device": "cpu", "precision": "fp32", "compile": False}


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
    prepare({**settings, **_ON_CPU}, untrained=True)


def check_evaluation(settings: Mapping[str, Any], trained: Mapping[str, Any]) -> None:
    """The same for an evaluation or an audit of the checkpoint that the settings `trained` leave."""
    configure(Common, {field.name: settings.get(field.name) for field in fields(Common)}, "settings")
    filled = inherit(settings, trained)
    check_part(Kind.ENVIRONMENT, filled["env"])
    build_halting(filled["halting"])
    if "audit" in settings and settings["audit"].get("name") != ALL:
        check_part(Kind.AUDIT, settings["audit"])


def check_audit(settings: Mapping[str, Any], trained: Mapping[str, Any]) -> None:
    """Raise unless the audit applies to the agent that `trained` makes, in the environment that it would meet."""
    if (name := settings["audit"].get("name")) == ALL:
        return
    filled = inherit(settings, trained)
    job = prepare({**trained, **{g: filled[g] for g in INHERITED}, **_ON_CPU}, untrained=True, loop_for="an audit")
    subject = Subject(cast(Env, job.env), cast(Agent, job.agent), job.episodes, job.halting, job.batch_size)
    try:
        build(Kind.AUDIT, settings["audit"]).population(subject)
    except InputError as reason:
        raise InputError(f"the {name} audit does not apply: {reason}") from None
