"""A plug-in's first observation against its own `Spec`, so that a mismatch is named before an agent trips on it."""

import torch

from tensegra.errors import InputError
from tensegra.rollout import Env, Episodes, Observation, Spec

_BATCH = 2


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
