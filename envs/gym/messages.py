"""Our observations and actions as elements of Gymnasium spaces, which must have one size for every episode."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from tensegra import InputError
from tensegra.rollout import Action, Observation, Spec
from tensegra.symbolic import Verdict

_LARGEST = float(np.finfo(np.float32).max)
_EDGES_A_CANDIDATE = 4


class FlatMessages:
    """One candidate with no operands: a `Box` of features and a `Discrete` operation."""

    def __init__(self, spec: Spec) -> None:
        self.observation_space: Space[Any] = _reals(spec.features)
        self.action_space: Space[Any] = spaces.Discrete(len(spec.operations))

    def observation(self, observation: Observation) -> Any:
        return observation.features[0, 0].float().numpy().copy()

    def action(self, action: Any, candidates: int) -> Action:
        operands, commit = torch.zeros(1, 1, 0, dtype=torch.long), torch.ones(1, 1, dtype=torch.bool)
        return Action(torch.tensor([[int(action)]]), operands, commit, stop=torch.tensor([False]))

    def mask(self, available: Tensor) -> Tensor:
        """The operations that may be used."""
        return available[0, 0]


class CandidateMessages:
    """A `Dict` of the parts that the environment has, each padded with zeros to `capacity` candidates or entities."""

    def __init__(self, spec: Spec, capacity: int) -> None:
        self.spec, self.capacity = spec, capacity
        edges, relations = _EDGES_A_CANDIDATE * capacity, len(spec.relations)
        seen: dict[str, Space[Any]] = {"features": _reals(capacity, spec.features), "present": _flags(capacity)}
        if spec.key_width:
            seen["keys"] = _reals(capacity, spec.key_width)
        if relations:
            seen |= {"entity_keys": _reals(capacity, spec.key_width), "entity_present": _flags(capacity)}
            seen |= {"edge_source": _indices(capacity, edges), "edge_target": _indices(capacity, edges)}
            seen |= {"edge_relation": _indices(relations, edges), "edge_weight": _reals(edges)}
        if spec.gated or spec.arity:
            seen["verdicts"] = _indices(len(Verdict), capacity)
        if spec.return_width:
            seen |= {"arrived": _flags(capacity), "returns": _reals(capacity, spec.return_width)}
        chosen: dict[str, Space[Any]] = {"operation": spaces.MultiDiscrete([len(spec.operations)] * capacity)}
        if spec.arity:
            sizes = np.full((capacity, spec.arity), capacity + 1)
            chosen["operands"] = spaces.MultiDiscrete(sizes, start=np.full_like(sizes, -1))
        if spec.gated:
            chosen["commit"] = _flags(capacity)
        if spec.reports:
            chosen["report"] = spaces.MultiDiscrete([spec.reports] * capacity)
        if spec.stoppable:
            chosen["stop"] = spaces.Discrete(2)
        self._seen = seen
        self.observation_space: Space[Any] = spaces.Dict(seen)
        self.action_space: Space[Any] = spaces.Dict(chosen)

    def observation(self, observation: Observation) -> Any:
        parts = {name: getattr(observation, name) for name in ("features", "present", "keys", "verdicts")}
        if (graph := observation.graph) is not None:
            parts |= {"entity_keys": graph.keys, "entity_present": graph.present}
            parts |= {f"edge_{name}": getattr(graph, name) for name in ("source", "target", "relation", "weight")}
        if (returns := observation.returns) is not None:
            parts |= {"arrived": returns.arrived, "returns": returns.content}
        return {name: self._padded(name, parts.get(name), space) for name, space in self._seen.items()}

    def action(self, action: Any, candidates: int) -> Action:
        def part(name: str) -> Tensor:
            return torch.tensor(np.asarray(action[name])[None, :candidates], dtype=torch.long)

        spec, operation = self.spec, part("operation")
        return Action(
            operation,
            part("operands") if spec.arity else operation.new_zeros(1, candidates, 0),
            part("commit").bool() if spec.gated else torch.ones_like(operation, dtype=torch.bool),
            report=part("report") if spec.reports else None,
            stop=torch.tensor([spec.stoppable and bool(action["stop"])]),
        )

    def mask(self, available: Tensor) -> Tensor:
        """The operations that each candidate may use. Padding may use any, to no effect."""
        return pad(available[0], (0, 0, 0, self.capacity - available.shape[1]), value=True)

    def _padded(self, name: str, part: Tensor | None, space: Space[Any]) -> NDArray[Any]:
        assert space.shape is not None
        padded = np.zeros(space.shape, dtype=space.dtype)
        if part is not None:
            if part.shape[1] > len(padded):
                raise InputError(
                    f"this episode has {part.shape[1]} rows of {name}, and capacity={self.capacity} "
                    f"holds {len(padded)}; raise capacity"
                )
            padded[: part.shape[1]] = part[0].numpy()
        return padded


def _reals(*shape: int) -> spaces.Box:
    return spaces.Box(-_LARGEST, _LARGEST, shape, np.float32)


def _flags(size: int) -> spaces.MultiBinary:
    return spaces.MultiBinary(size)


def _indices(count: int, size: int) -> spaces.MultiDiscrete:
    return spaces.MultiDiscrete([count] * size)
