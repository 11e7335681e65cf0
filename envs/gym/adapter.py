"""Any of our environments, or a plug-in's, as a Gymnasium environment."""

import math
from typing import Any

import gymnasium
import numpy as np

from tensegra import InputError
from tensegra.registry import Kind, build
from tensegra.rollout import Env, Episodes, Split

from .messages import CandidateMessages, FlatMessages

MAX_CAPACITY = 100_000
_DEFAULT_CAPACITY = 128


class GymnasiumAdapter(gymnasium.Env[Any, Any]):
    """One episode at a time. `reset(seed=s)` plays episode 0 of that seed and split, and each `reset()` the next.

    `reset(options={"episode": i})` goes to episode `i`. `info` has `action_mask` where the environment limits the
    operations, and the environment's metrics at the last step.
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
        if split not in tuple(Split):
            raise InputError(f"unknown split {split!r}; choose {', '.join(Split)}")
        if capacity is not None and not 1 <= capacity <= MAX_CAPACITY:
            raise InputError(f"capacity must be between 1 and {MAX_CAPACITY:,}, got {capacity}")
        if "name" in options:
            raise InputError(f"environment {name} has no option 'name'")
        self.source: Env = build(Kind.ENVIRONMENT, {"name": name, **options})
        self.split, spec = Split(split), self.source.spec
        typed = spec.arity or spec.gated or spec.stoppable or spec.key_width or spec.return_width or spec.reports
        several = self.source.observe(self.source.reset(Episodes.range(1, split=self.split))).present.shape[1] > 1
        flat = capacity is None and not (typed or several)
        self._messages = FlatMessages(spec) if flat else CandidateMessages(spec, capacity or _DEFAULT_CAPACITY)
        self.observation_space, self.action_space = self._messages.observation_space, self._messages.action_space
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
        proposed = self._messages.action(action, self._candidates)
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
        self._candidates, observation = seen.present.shape[1], self._messages.observation(seen)
        if seen.available is None:
            return observation, {}
        return observation, {"action_mask": self._messages.mask(seen.available).numpy().astype(np.int8)}


def register(gymnasium_id: str, name: str) -> None:
    """Offer the environment that is installed as `name` under a Gymnasium id. Keyword arguments are its options."""
    # As text, since Gymnasium cannot write a spec that holds a function as JSON.
    gymnasium.register(gymnasium_id, entry_point=f"{__name__}:make", kwargs={"installed_as": name})


def make(installed_as: str, **options: Any) -> GymnasiumAdapter:
    """The entry point of every id. Gymnasium passes arguments by keyword only."""
    return GymnasiumAdapter(installed_as, **options)
