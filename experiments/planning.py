"""From a protocol to its jobs. Settings are checked, and endpoints' directions settled, before any job runs."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tensegra.arguments import configure
from tensegra.cli import compose
from tensegra.errors import InputError
from tensegra.halting import from_config
from tensegra.jobs.auditing import ALL, applicable, declared_figures, subject_of
from tensegra.jobs.composition import INHERITED, key_of
from tensegra.jobs.job import Common, Job, agent_types, inherit, prepare
from tensegra.jobs.training import algorithm_settings
from tensegra.metrics import Direction, Directions, declared_by, direction_of
from tensegra.registry import Kind, build, check_options, unregistered
from tensegra.rollout import Episodes, PrivilegedAgent, Split
from tensegra.training import TrainerConfig

from .overrides import checked, merged, root, with_path
from .protocol import Endpoint, Protocol

CLOSING_EPISODES = 8
"""A training job ends with an evaluation. A study reports none of it, so it is small and on the selection split."""
_CHECKPOINT = "checkpoint"
_UNSTORED = ("precision", "compile", "resting", "batch_size")
"""Settings of an evaluation that no checkpoint keeps, so they are handed on from training."""
_ON_CPU = {"device": "cpu", "precision": "fp32", "compile": False}
_TRIAL_EPISODES = 4


@dataclass(frozen=True)
class StudyJob:
    """One job of a study: training if it has no `split`, and else an evaluation or an audit."""

    verb: str
    arm: str
    seed: int | None
    """None for a ceiling, whose one evaluation stands for every seed."""
    split: str | None
    overrides: tuple[str, ...]
    after: str | None = None
    """The folder of the training job whose checkpoint it evaluates, or starts from."""

    @property
    def folder(self) -> str:
        """Relative to the study's."""
        seed = "all_seeds" if self.seed is None else f"seed{self.seed}"
        return "/".join(part for part in (self.verb, self.arm, self.split, seed) if part is not None)

    def arguments(self, out: Path) -> list[str]:
        """Its overrides, with its checkpoint."""
        setting = "init_from" if self.verb == "train" else _CHECKPOINT
        return [*([with_path(setting, out / self.after / _CHECKPOINT)] if self.after else []), *self.overrides]


class StudyPlan(NamedTuple):
    protocol: Protocol
    """As it is to be frozen."""
    jobs: list[StudyJob]
    """The training jobs and then the evaluations, each seed by seed."""


def plan(protocol: Protocol, base: Path, *, build: bool = True) -> StudyPlan:
    """The jobs of a protocol whose relative paths start from `base`.

    With `build`, each arm's agent is built once, which shows whether it fits its environment and its audits, and the
    endpoints' directions are settled.
    """
    shared, last = checked(protocol.settings, "settings", base), checked(protocol.overrides, "overrides", base)
    own = {name: checked(arm.settings, f"arms.{name}.settings", base) for name, arm in protocol.arms.items()}
    changes = {name: checked(s.settings, f"splits.{name}.settings", base) for name, s in protocol.splits.items()}
    composed, declarations = cache(compose), Declarations(protocol)

    training, trained = {}, {}
    for name in (name for name, arm in protocol.arms.items() if arm.weights is None):
        overrides = merged(shared, own[name], last)
        with _at(f"arms.{name}", overrides):
            trained[name] = composed("train", (*overrides, f"seed={protocol.seeds[0]}"))
            check_training(trained[name])
            if build:
                check_fit(trained[name])
        training[name] = overrides
    ceilings = {name for name in trained if is_ceiling(trained[name])}
    for name, arm in protocol.arms.items():
        if arm.init_from is not None:
            with _at(f"arms.{name}", training[name]):
                _check_start(trained[name], trained[arm.init_from])

    evaluations: list[tuple[str, str, str | None, list[str]]] = []
    seen: set[str] = set()
    verbs = {name: "audit" if split.audit else "eval" for name, split in protocol.splits.items()}
    for split, declared in protocol.splits.items():
        chosen = checked([f"audit={declared.audit}"] if declared.audit else [], f"splits.{split}.audit", base)
        for name in protocol.arms_of(split):
            source = protocol.arms[name].weights or name
            handed_on = [override for override in training[source] if key_of(override) in _UNSTORED]
            overrides = merged(handed_on, own[name] if source != name else (), changes[split])
            with _at(f"arms.{name} on splits.{split}", overrides):
                if stray := [override for override in overrides if root(override) == "agent"]:
                    raise InputError(f"{stray[0]!r}: training fixes the agent; make an arm that is trained with it")
                if "audit" in map(key_of, overrides):
                    raise InputError("audit cannot be set here; use a split's audit key")
                if source in ceilings:
                    overrides = _for_ceiling(training[source], trained[source], overrides)
                overrides = [*chosen, *overrides]
                if source not in ceilings and any(unregistered({g: trained[source][g] for g in ("agent", "env")})):
                    overrides.append("trust_code=true")  # The protocol itself names that code.
                checkpoint = () if source in ceilings else (f"{_CHECKPOINT}=unread",)
                settings = composed(verbs[split], (*checkpoint, *overrides))
                inherited = {group: trained[source][group] for group in INHERITED}
                if (case := json.dumps([settings, inherited], default=str)) not in seen:
                    check_evaluation(settings, inherited)
                    seen.add(case)
                if build and declared.audit:
                    check_audit(settings, trained[source])
                if build:
                    declarations.ask(split, name, settings, trained[source])
            overrides += [
                f"seed={protocol.seed_of(split)}",
                f"split={declared.split}",
                f"episodes={declared.episodes}",
            ]
            evaluations.append((name, split, None if source in ceilings else source, overrides))

    closing = ("split=selection", f"episodes={CLOSING_EPISODES}")
    first = {
        (name, seed): StudyJob("train", name, seed, None, (*overrides, f"seed={seed}", *closing))
        for seed in protocol.seeds
        for name, overrides in training.items()
        if name not in ceilings
    }
    for (name, seed), job in first.items():
        if start := protocol.arms[name].init_from:
            first[name, seed] = replace(job, after=first[start, seed].folder)
    then = [
        StudyJob(verbs[split], name, None, split, tuple(overrides))
        for name, split, source, overrides in evaluations
        if not source
    ]
    for seed in protocol.seeds:
        then += [
            StudyJob(verbs[split], name, seed, split, tuple(overrides), first[source, seed].folder)
            for name, split, source, overrides in evaluations
            if source
        ]
    return StudyPlan(declarations.settled() if build else protocol, [*first.values(), *then])


def _check_start(own: Mapping[str, Any], start: Mapping[str, Any]) -> None:
    """Raise unless a training job can start from the checkpoint of another."""
    if own["init_from"] is not None:
        raise InputError("give init_from as a key or as a setting, not both")
    if is_ceiling(start) or own["agent"] != start["agent"]:
        raise InputError("init_from must name an arm that trains the same agent, with the same options")


def _for_ceiling(training: Sequence[str], trained: dict[str, Any], evaluation: Sequence[str]) -> list[str]:
    """The overrides that give a ceiling what a checkpoint would have given it."""
    kept = {"agent", *INHERITED} - {key_of(override) for override in evaluation}
    defaults = [f"env={trained['env']['name']}"] if "env" in kept else []
    return merged(defaults, (override for override in training if root(override) in kept), evaluation)


@contextmanager
def _at(place: str, overrides: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error} (its settings are: {' '.join(overrides) or 'none'})") from None


def is_ceiling(settings: Mapping[str, Any]) -> bool:
    """Whether the agent reads the hidden state, and so can have no checkpoint."""
    types = agent_types(settings["agent"])
    return all(isinstance(made, type) and issubclass(made, PrivilegedAgent) for made in types)


def check_training(settings: Mapping[str, Any]) -> None:
    """Raise unless every part of a training job takes its options."""
    check_evaluation(settings, {group: {} for group in INHERITED})
    check_options(Kind.AGENT, settings["agent"], "spec", "env", trusted=True)
    configure(TrainerConfig, settings["trainer"], "trainer")
    if settings.get("algorithm") is not None:  # Or the environment names it, once it is built.
        check_options(Kind.ALGORITHM, algorithm_settings(settings), trusted=True)


def check_fit(settings: Mapping[str, Any]) -> None:
    """Raise unless a training job's agent can be built for its environment. The job's own device may be elsewhere."""
    prepare({**settings, **_ON_CPU}, untrained=True)


def check_evaluation(settings: Mapping[str, Any], trained: Mapping[str, Any]) -> None:
    """Raise unless an evaluation or an audit takes its options, given the settings that `trained` its checkpoint."""
    Common.of(settings)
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
    """The directions of an audit's figures, from a trial of the untrained agent on a few selection episodes."""
    job = _untrained(settings, trained)
    trial = replace(subject_of(job), episodes=Episodes.range(_TRIAL_EPISODES, split=Split.SELECTION))
    figures = declared_figures(settings["audit"], trial)
    return {name: figure.direction(declared_by(job.env)) for name, figure in figures.items()}


def _untrained(settings: Mapping[str, Any], trained: Mapping[str, Any]) -> Job:
    filled = inherit(settings, trained)
    return prepare({**trained, **{g: filled[g] for g in INHERITED}, **_ON_CPU}, untrained=True, sampled=True)


class Declarations:
    """What the environments and audits of a study declare. Each is asked once."""

    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol
        self._of_envs: dict[str, Directions] = {}
        self._of_audits: dict[str, Mapping[str, Direction | None]] = {}
        self._found: dict[str, set[Direction]] = {name: set() for name in protocol.endpoints}

    def ask(self, split: str, arm: str, settings: Mapping[str, Any], trained: Mapping[str, Any]) -> None:
        """Note the directions of a split's endpoints in one arm. An audit is tried only for a contrast."""
        endpoints = {name: endpoint for name, endpoint in self.protocol.endpoints.items() if endpoint.split == split}
        if not endpoints:
            return
        env = inherit(settings, trained)["env"]
        if (case := json.dumps(env, default=str)) not in self._of_envs:
            self._of_envs[case] = env_directions(env)
        declared, figures = self._of_envs[case], dict[str, Direction | None]()
        if "audit" in settings:
            if not any(c.endpoint in endpoints and c.arm == arm for c in self.protocol.contrasts.values()):
                return
            if (case := json.dumps([settings["audit"], env["name"], trained["agent"]["name"]])) not in self._of_audits:
                self._of_audits[case] = audit_directions(settings, trained)
            figures |= self._of_audits[case]
        for name, endpoint in endpoints.items():
            if direction := figures.get(endpoint.metric, direction_of(endpoint.metric, declared)):
                self._found[name].add(direction)

    def settled(self) -> Protocol:
        """The protocol with each known direction written into its endpoint. Every contrast must have one."""
        endpoints = {
            name: endpoint.model_copy(update={"better": _settled(name, endpoint, self._found[name])})
            for name, endpoint in self.protocol.endpoints.items()
        }
        protocol = self.protocol.model_copy(update={"endpoints": endpoints})
        for name in protocol.contrasts:
            protocol.direction(name)
        return protocol


def _settled(name: str, endpoint: Endpoint, declared: set[Direction]) -> Direction | None:
    """A difference of two metrics is a new quantity, so its `better` may be either. By default it follows the first."""
    if endpoint.minus is not None and endpoint.better is not None:
        return endpoint.better
    if len(declared) > 1:
        raise InputError(f"endpoints.{name}: the arms' environments disagree on which way {endpoint.metric} is better")
    direction = next(iter(declared), endpoint.better)
    if endpoint.better not in (None, direction):
        raise InputError(
            f"endpoints.{name}.better is {endpoint.better}, but {endpoint.metric} is declared better when {direction}; "
            "remove `better`, and to ask whether an arm is worse, swap the contrast's arm and baseline"
        )
    return direction
