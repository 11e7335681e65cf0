"""Checking a job's settings before it runs. Those that build parts may take a download."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from tensegra.cli.auditing import ALL, applicable, declared_figures, subject_of
from tensegra.cli.composition import INHERITED
from tensegra.cli.jobs import Common, Job, agent_types, inherit, prepare
from tensegra.cli.training import algorithm_settings
from tensegra.directions import Direction, Directions, declared_by
from tensegra.halting import from_config
from tensegra.registry import Kind, build, check_options, configure
from tensegra.rollout import Episodes, PrivilegedAgent, Split
from tensegra.training import TrainerConfig

_ON_CPU = {"device": "cpu", "precision": "fp32", "compile": False}
_TRIAL_EPISODES = 4


def is_ceiling(settings: Mapping[str, Any]) -> bool:
    """Whether the agent reads the hidden state, and so can have no checkpoint."""
    types = agent_types(settings["agent"])
    return all(isinstance(made, type) and issubclass(made, PrivilegedAgent) for made in types)


def check_training(settings: Mapping[str, Any]) -> None:
    """Raise unless every part of a training job takes its options."""
    check_evaluation(settings, {group: {} for group in INHERITED})
    check_options(Kind.AGENT, settings["agent"], "spec", "env", trusted=True)
    configure(TrainerConfig, settings["trainer"], "trainer")
    check_options(Kind.ALGORITHM, algorithm_settings(settings), trusted=True)


def check_fit(settings: Mapping[str, Any]) -> None:
    """Raise unless a training job's agent can be built for its environment. The job's own device may be elsewhere."""
    prepare({**settings, **_ON_CPU}, untrained=True)


def check_evaluation(settings: Mapping[str, Any], trained: Mapping[str, Any]) -> None:
    """The same for an evaluation or an audit of the checkpoint that the settings `trained` leave."""
    configure(Common, {field.name: settings.get(field.name) for field in fields(Common)}, "settings")
    filled = inherit(settings, trained)
    check_options(Kind.ENVIRONMENT, filled["env"], trusted=True)
    from_config(filled["halting"])
    if "audit" in settings and settings["audit"].get("name") != ALL:
        check_options(Kind.AUDIT, settings["audit"], trusted=True)


def check_audit(settings: Mapping[str, Any], trained: Mapping[str, Any]) -> None:
    """Raise unless the audit applies to the agent that `trained` makes, in the environment that it would meet."""
    if settings["audit"].get("name") != ALL:
        applicable(settings["audit"], subject_of(_untrained(settings, trained)))


def env_directions(env: Mapping[str, Any]) -> Directions:
    """What the environment with these settings declares. They are the protocol's own, and so are trusted."""
    return declared_by(build(Kind.ENVIRONMENT, env, trusted=True))


def audit_directions(settings: Mapping[str, Any], trained: Mapping[str, Any]) -> dict[str, Direction | None]:
    """Those of the audit's figures, from a trial on a few episodes of the selection split with the untrained agent."""
    job = _untrained(settings, trained)
    trial = replace(subject_of(job), episodes=Episodes.range(_TRIAL_EPISODES, split=Split.SELECTION))
    figures = declared_figures(settings["audit"], trial)
    return {name: figure.direction(declared_by(job.env)) for name, figure in figures.items()}


def _untrained(settings: Mapping[str, Any], trained: Mapping[str, Any]) -> Job:
    filled = inherit(settings, trained)
    return prepare({**trained, **{g: filled[g] for g in INHERITED}, **_ON_CPU}, untrained=True, loop_for="an audit")
