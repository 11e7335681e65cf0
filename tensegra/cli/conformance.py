"""Checks on the user's own code before a job begins, so that a mismatch is named before anything trips on it."""

from copy import deepcopy

import torch

from tensegra.batches import move
from tensegra.errors import InputError
from tensegra.rollout import Agent, Env, Episodes, Observation, Spec
from tensegra.rollout.loop import context_at, device_of

_BATCH = 2


def check_offers(label: str, subject: object, *protocols: type) -> None:
    """Refuse what follows none of the protocols, and say what it lacks of the nearest."""
    offered = set(dir(subject))
    members = {kind: [name for name in vars(kind) if not name.startswith("_")] for kind in protocols}
    nearest = min(protocols, key=lambda kind: len(set(members[kind]) - offered) / len(members[kind]))
    if missing := [name for name in members[nearest] if name not in offered]:
        expected = ", ".join(members[nearest])
        raise InputError(
            f"{label} has no {' or '.join(missing)}; expected the members of {nearest.__name__}: {expected}"
        )


def check_first_microstep(env: Env, agent: Agent) -> None:
    """Let a copy of the agent act once. The workspace agent then tries each part that is not a stock one."""
    episodes, device = Episodes.range(_BATCH), device_of(agent)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        observation = move(env.observe(env.reset(episodes)), device)
        deepcopy(agent).act(observation, None, context_at(episodes, 0, device, explore=False))


def check_observation(env: Env) -> None:
    """Refuse an environment that shows something else than it declares."""
    if fault := _fault(env.spec, env.observe(env.reset(Episodes.range(_BATCH)))):
        raise InputError(f"the observation of {type(env).__name__} does not fit its spec: {fault}")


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
    if spec.return_width and observation.returns is None:
        return "returns is missing"
    return None
