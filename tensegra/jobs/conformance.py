"""Checks on the user's own code before a job begins, so that a mismatch is named before anything trips on it."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from tensegra.arguments import check_signature
from tensegra.errors import InputError
from tensegra.halting import MaxTotalSteps
from tensegra.rollout import Action, Agent, Env, Episodes, Labels, Observation, Oracle, Spec, Transition, rollout
from tensegra.rollout.values import describe
from tensegra.user_code import blamed

_BATCH, _MICROSTEPS = 2, 2


def check_offers(label: str, subject: object, *protocols: type) -> None:
    """Refuse what follows none of the protocols, and say how it departs from the nearest."""
    offered = set(dir(subject))
    members = {kind: [name for name in vars(kind) if not name.startswith("_")] for kind in protocols}
    nearest = min(protocols, key=lambda kind: len(set(members[kind]) - offered) / len(members[kind]))
    if missing := [name for name in members[nearest] if name not in offered]:
        expected = ", ".join(members[nearest])
        raise InputError(
            f"{label} has no {' or '.join(missing)}; expected the members of {nearest.__name__}: {expected}"
        )
    for name in members[nearest]:
        if inspect.isfunction(declared := vars(nearest)[name]):
            check_signature(label, name, getattr(subject, name), declared)


def check_observation(label: str, env: Env) -> None:
    """Refuse an environment that shows something else than it declares."""
    if not isinstance(env.spec, Spec):
        raise InputError(f"{label}: expected spec to be a Spec, got {describe(env.spec)}")
    checked = _Checked(label, env)
    checked.observe(state := checked.reset(Episodes.range(_BATCH)))
    if isinstance(env, Oracle):
        with blamed(label, "in labels"), suppress(InputError):  # It may have no teacher under these options.
            labels = env.labels(state)
            if not isinstance(labels, Labels):
                raise TypeError(f"expected it to give Labels, got {describe(labels)}")


def check_first_microsteps(env_label: str, env: Env, agent_label: str, agent: Agent) -> None:
    """Let a copy of the agent play a little. The workspace agent then tries each part that is not a stock one."""
    with blamed(agent_label, "in its first microsteps"), torch.random.fork_rng(devices=[]), torch.no_grad():
        copy = deepcopy(agent, {id(env): env})
        rollout(_Checked(env_label, env), copy, Episodes.range(_BATCH), halting=MaxTotalSteps(_MICROSTEPS))


class _Checked:
    """An environment, with each result held against the protocol."""

    def __init__(self, label: str, env: Env) -> None:
        self.label, self.env, self.spec = label, env, env.spec

    def reset(self, episodes: Episodes) -> Any:
        return self._call("reset", object, episodes)

    def observe(self, state: Any) -> Observation:
        observation: Observation = self._call("observe", Observation, state)
        if fault := _fault(self.spec, observation):
            raise InputError(f"the observation of {self.label} does not fit its spec: {fault}")
        return observation

    def step(self, state: Any, action: Action) -> Transition:
        transition: Transition = self._call("step", Transition, state, action)
        self._check_figures({f"Transition.{name}": x for name, x in vars(transition).items() if name != "state"})
        return transition

    def metrics(self, state: Any) -> Mapping[str, Tensor]:
        metrics: Mapping[str, Tensor] = self._call("metrics", Mapping, state)
        self._check_figures({f"the metric {name}": figure for name, figure in metrics.items()})
        return metrics

    def _call(self, method: str, kind: type, *arguments: object) -> Any:
        with blamed(self.label, f"in {method}"):
            result = getattr(self.env, method)(*arguments)
        if not isinstance(result, kind):
            raise InputError(f"{self.label}: expected {method} to give {kind.__name__}, got {describe(result)}")
        return result

    def _check_figures(self, figures: Mapping[str, object]) -> None:
        for name, figure in figures.items():
            if not isinstance(figure, Tensor) or figure.shape not in ((), (_BATCH,)):
                raise InputError(
                    f"{self.label}: expected {name} to be a tensor [batch={_BATCH}], got {describe(figure)}"
                )


def _fault(spec: Spec, observation: Observation) -> str | None:
    present, graph = observation.present, observation.graph
    if present.ndim != 2 or len(present) != _BATCH or present.dtype != torch.bool:
        return f"present must be torch.bool [batch={_BATCH}, candidate], but is {present.dtype} {list(present.shape)}"
    for name, width in (("features", spec.features), ("keys", spec.key_width)):
        given, expected = getattr(observation, name), f"{torch.float32} {[*present.shape, width]}"
        found = "missing" if given is None else f"{given.dtype} {list(given.shape)}"
        if width and found != expected:
            return f"{name} must be {expected} (batch, candidate, width), but is {found}"
    names = () if graph is None else graph.relation_names
    # Agents go by a relation's place, so a graph may leave them unnamed, but not name them in another order.
    if spec.relations and (
        len(names) != len(spec.relations) or (set(names) == set(spec.relations) and names != tuple(spec.relations))
    ):
        return f"graph must have the relations {list(spec.relations)}, but has {list(names)}"
    if graph is not None and spec.bound and graph.present.shape != present.shape:
        return f"graph must have one entity a candidate, {list(present.shape)}, but has {list(graph.present.shape)}"
    if graph is not None and spec.edge_features:
        given, expected = observation.edge_features, f"{torch.float32} {[*graph.source.shape, spec.edge_features]}"
        if (found := "missing" if given is None else f"{given.dtype} {list(given.shape)}") != expected:
            return f"edge_features must be {expected} (batch, edge, width), but is {found}"
    if spec.return_width and observation.returns is None:
        return "returns is missing"
    return None
