"""Any of our environments, or a plug-in's, as a Gymnasium environment."""

import math
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from tensegra import InputError
from tensegra.options import check_choice
from tensegra.registry import Kind, build
from tensegra.rollout import Action, Env, Episodes, Observation, Spec, Split
from tensegra.symbolic import Verdict

MAX_CAPACITY = 100_000
_DEFAULT_CAPACITY, _EDGES_A_CANDIDATE = 128, 4
_LARGEST = float(np.finfo(np.float32).max)


class GymnasiumAdapter(gymnasium.Env[Any, Any]):
    """A registered environment as a `gymnasium.Env`, which plays one episode at a time.

    `reset(seed=s)` plays episode 0 of that seed and split, and each `reset()` the next.
    `reset(options={"episode": i})` goes to episode `i`. `info` has `action_mask` where the environment limits the
    operations, and the environment's metrics at the last step.

    An environment with one candidate has `Box` observations and `Discrete` actions. One with several has a `Dict` of
    each, named as in `Observation` and `Action`. Its arrays are padded to `capacity` candidates and four times as many
    edges, and a larger episode is refused.
    """

    def __init__(
        self,
        name: str,
        /,
        *,
        split: str = Split.TRAIN,
        capacity: int | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        """`name` and `options` are as in a config. `capacity` is the most candidates that an episode may have."""
        if render_mode is not None:
            raise InputError(f"environment {name} has no render modes, got {render_mode!r}")
        check_choice("split", split, Split)
        if capacity is not None and not 1 <= capacity <= MAX_CAPACITY:
            raise InputError(f"capacity must be between 1 and {MAX_CAPACITY:,}, got {capacity}")
        if "name" in options:
            raise InputError(f"environment {name} has no option 'name'")
        self.source: Env = build(Kind.ENVIRONMENT, {"name": name, **options})
        self.split, spec = Split(split), self.source.spec
        typed = spec.arity or spec.gated or spec.stoppable or spec.key_width or spec.return_width or spec.reports
        several = self.source.observe(self.source.reset(Episodes.range(1, split=self.split))).present.shape[1] > 1
        flat = capacity is None and not (typed or several)
        self._codec = _FlatCodec(spec) if flat else _CandidateCodec(spec, capacity or _DEFAULT_CAPACITY)
        self.observation_space, self.action_space = self._codec.observation_space, self._codec.action_space
        self._seed: int | None = None
        self._episode = self._candidates = 0
        self._state: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if unknown := set(options or ()) - {"episode"}:
            raise InputError(f"reset has no option {unknown.pop()!r}; it has only 'episode'")
        self._episode += 1
        if seed is not None or self._seed is None:
            self._seed, self._episode = int(self.np_random.integers(2**63)) if seed is None else seed, 0
        self._episode = (options or {}).get("episode", self._episode)
        self._state = self.source.reset(Episodes.range(1, seed=self._seed, split=self.split, start=self._episode))
        return self._observe()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset")
        if not self.action_space.contains(action):
            raise InputError(f"the action is not in the action space: got {action!r:.200}")
        proposed = self._codec.action(action, self._candidates)
        transition = self.source.step(self._state, proposed)
        self._state, terminated = transition.state, bool(transition.terminated)
        truncated = not terminated and bool(transition.truncated or proposed.stop)
        observation, info = self._observe()
        if terminated or truncated:
            metrics = {name: float(figure) for name, figure in self.source.metrics(self._state).items()}
            info |= {name: figure for name, figure in metrics.items() if not math.isnan(figure)}
            self._state = None
        return observation, float(transition.reward), terminated, truncated, info

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        seen = self.source.observe(self._state)
        self._candidates, observation = seen.present.shape[1], self._codec.observation(seen)
        if seen.available is None:
            return observation, {}
        return observation, {"action_mask": self._codec.mask(seen.available).numpy().astype(np.int8)}


def register(gymnasium_id: str, name: str) -> None:
    """Offer the environment that is installed as `name` under a Gymnasium id. Keyword arguments are its options."""
    # As text, since Gymnasium cannot write a spec that holds a function as JSON.
    gymnasium.register(gymnasium_id, entry_point=f"{__name__}:make", kwargs={"installed_as": name})


def make(installed_as: str, **options: Any) -> GymnasiumAdapter:
    """The entry point of every id. Gymnasium passes arguments by keyword only."""
    return GymnasiumAdapter(installed_as, **options)


class _FlatCodec:
    """Converts for one candidate with no operands: a `Box` of features and a `Discrete` operation."""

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


class _CandidateCodec:
    """Converts for several candidates: a `Dict` of arrays, each padded with zeros to `capacity` rows."""

    def __init__(self, spec: Spec, capacity: int) -> None:
        self.spec, self.capacity = spec, capacity
        edges, relations = _EDGES_A_CANDIDATE * capacity, len(spec.relations)
        seen: dict[str, Space[Any]] = {
            "features": _reals(capacity, spec.features),
            "present": spaces.MultiBinary(capacity),
        }
        if spec.key_width:
            seen["keys"] = _reals(capacity, spec.key_width)
        if relations:
            seen |= {"entity_keys": _reals(capacity, spec.key_width), "entity_present": spaces.MultiBinary(capacity)}
            seen |= {"edge_source": _indices(capacity, edges), "edge_target": _indices(capacity, edges)}
            seen |= {"edge_relation": _indices(relations, edges), "edge_weight": _reals(edges)}
        if spec.gated or spec.arity:
            seen["verdicts"] = _indices(len(Verdict), capacity)
        if spec.return_width:
            seen |= {"arrived": spaces.MultiBinary(capacity), "returns": _reals(capacity, spec.return_width)}
        chosen: dict[str, Space[Any]] = {"operation": _indices(len(spec.operations), capacity)}
        if spec.arity:
            sizes = np.full((capacity, spec.arity), capacity + 1)
            chosen["operands"] = spaces.MultiDiscrete(sizes, start=np.full_like(sizes, -1))
        if spec.gated:
            chosen["commit"] = spaces.MultiBinary(capacity)
        if spec.reports:
            chosen["report"] = _indices(spec.reports, capacity)
        if spec.stoppable:
            chosen["stop"] = spaces.Discrete(2)
        self._seen = seen
        self.observation_space: Space[Any] = spaces.Dict(seen)
        self.action_space: Space[Any] = spaces.Dict(chosen)

    def observation(self, observation: Observation) -> Any:
        parts = dict(vars(observation))
        if (graph := observation.graph) is not None:
            parts |= {"entity_keys": graph.keys, "entity_present": graph.present}
            parts |= {"edge_source": graph.source, "edge_target": graph.target}
            parts |= {"edge_relation": graph.relation, "edge_weight": graph.weight}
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


def _indices(count: int, size: int) -> spaces.MultiDiscrete:
    return spaces.MultiDiscrete([count] * size)
