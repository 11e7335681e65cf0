"""A Gymnasium environment behind our `Env` protocol. A stored config never chooses what is imported or opened."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id
from jaxtyping import Bool, Float, Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.batches import batched
from tensegra.errors import InputError, install_command
from tensegra.options import POSITIVE, check_ranges
from tensegra.rollout import Action, Directions, Episodes, Observation, Spec, Transition

from .spaces import ActionCodec, ObservationCodec

DEFAULT_MAX_STEPS = 10_000


@dataclass(frozen=True)
class GymnasiumConfig:
    """The settings of `GymnasiumEnv`: which environment to make, and with what arguments."""

    id: str
    """A registered id; or `module:id`, to import the package that registers it."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """Arguments for its constructor."""
    max_steps: int | None = None
    """In place of the registered limit. With neither, episodes are cut off after 10,000 steps."""

    def __post_init__(self) -> None:
        check_ranges(self, max_steps=POSITIVE)


@dataclass
class _Running:
    """One episode's own instance. It changes in place, so it counts its steps to notice a stale or copied state."""

    env: gymnasium.Env[Any, Any] | None
    clock: int = 0


@batched
class GymnasiumState:
    """A batch of running Gymnasium environments. It cannot be branched: each row can be stepped only once."""

    running: NDArray[np.object_]
    clock: Int64[Tensor, " batch"]
    features: Float[Tensor, "batch feature"]
    total: Float[Tensor, " batch"]
    available: Bool[Tensor, "batch candidate operation"] | None = None
    """None while no episode has an `action_mask`."""


class GymnasiumEnv:
    """Any Gymnasium environment with discrete actions, as an `Env`.

    It has one candidate, whose features are the flattened observation and then the last action.
    `trusted` says that the config is the caller's own, not one read from a checkpoint. Only then may it import a module
    or pass text to a constructor.

    Actions may be `Discrete`, or up to 65,536 combinations of `MultiDiscrete`, `MultiBinary` or a `Tuple` of
    `Discrete`. `info["action_mask"]` must have the form that the space's own `sample(mask)` takes. An observation must
    flatten to at most 1,000,000 features, and those with bounds up to 10,000 are scaled into [-1, 1]. For a part that
    does not flatten, such as MiniGrid's `mission`, register the environment again under a `FilterObservation` wrapper.

    The agent sees no rewards. The metric `return` equals `utility`. Each episode gets a fresh instance, seeded by its
    seed, split and number alone. The instance changes in place, so stepping a copied or an earlier state is an error.
    """

    metric_directions: ClassVar[Directions] = {"return": "higher"}

    def __init__(self, config: GymnasiumConfig, *, trusted: bool = False) -> None:
        self.config, self._registration = config, _look_up(config.id, config.kwargs, trusted)
        self._max_steps = config.max_steps or self._registration.max_episode_steps or DEFAULT_MAX_STEPS
        try:
            sample = self._make()
        except (gymnasium.error.Error, ImportError, TypeError, ValueError, KeyError) as error:
            raise InputError(f"cannot make {config.id} with kwargs {config.kwargs}: {error}") from None
        with sample:
            self._actions = ActionCodec(sample.action_space, config.id)
            self._observations = ObservationCodec(sample.observation_space, config.id)
        self.spec = Spec(self._observations.width + self._actions.width, self._actions.names)

    def reset(self, episodes: Episodes) -> GymnasiumState:
        # A fresh instance each, since many keep something from one episode to the next, such as the order of a deck.
        envs, observations, infos = [self._make() for _ in range(len(episodes))], [], {}
        for row, (env, key) in enumerate(zip(envs, episodes.seeds("gymnasium"), strict=True)):
            seed = key % 2**32  # NumPy's legacy generator takes no more.
            env.action_space.seed(seed ^ 1)
            env.observation_space.seed(seed ^ 2)
            observation, infos[row] = env.reset(seed=seed)
            observations.append(observation)
        features = np.pad(self._observations.features(observations), ((0, 0), (0, self._actions.width)))
        running, zeros = np.array([_Running(env) for env in envs], dtype=object), torch.zeros(len(envs))
        available = self._available(infos, len(envs))
        return GymnasiumState(running, zeros.long(), torch.from_numpy(features), zeros.double(), available)

    def observe(self, state: GymnasiumState) -> Observation:
        present = torch.ones(len(state.clock), 1, dtype=torch.bool)
        return Observation(state.features[:, None], present, available=state.available)

    def step(self, state: GymnasiumState, action: Action) -> Transition:
        count, operations = len(state.clock), action.operation[:, 0].numpy()
        if len(set(map(id, state.running))) < count or [each.clock for each in state.running] != state.clock.tolist():
            raise InputError(f"{self.config.id} is a Gymnasium environment, whose state cannot be branched or replayed")
        if operations.min() < 0 or operations.max() >= len(self.spec.operations):
            raise InputError(f"operations must be between 0 and {len(self.spec.operations) - 1}, got {operations}")
        stop = [False] * count if action.stop is None else action.stop.tolist()
        reward, terminated, truncated = np.zeros(count), np.zeros(count, dtype=bool), np.zeros(count, dtype=bool)
        rows, observations, infos = [], [], {}
        for row, running in enumerate(state.running):
            running.clock += 1
            if running.env is None:
                continue
            native = self._actions.native(int(operations[row]))
            observation, reward[row], terminated[row], truncated[row], infos[row] = running.env.step(native)
            rows.append(row)
            observations.append(observation)
            if terminated[row] or truncated[row] or stop[row]:
                running.env.close()
                running.env = None
        if not np.isfinite(reward).all():
            raise InputError(f"{self.config.id} gave a reward that is NaN or infinite")
        features = state.features.numpy().copy()
        if rows:
            features[rows] = np.hstack(
                [self._observations.features(observations), self._actions.features(operations[rows])]
            )
        rewards, available = torch.from_numpy(reward), self._available(infos, count)
        total = state.total + rewards
        after = GymnasiumState(state.running, state.clock + 1, torch.from_numpy(features), total, available)
        return Transition(after, rewards.float(), torch.from_numpy(terminated), torch.from_numpy(truncated))

    def metrics(self, state: GymnasiumState) -> dict[str, Tensor]:
        return {"return": state.total}

    def _available(self, infos: dict[int, Any], count: int) -> Tensor | None:
        """From the `info` of each row that has just moved. A row with no mask may do anything."""
        masks = {row: mask for row, info in infos.items() if (mask := info.get("action_mask")) is not None}
        if not masks:
            return None
        available = np.ones((count, 1, len(self.spec.operations)), dtype=bool)
        for row, mask in masks.items():
            available[row, 0] = self._actions.available(mask)
        return torch.from_numpy(available)

    def _make(self) -> gymnasium.Env[Any, Any]:
        return gymnasium.make(
            self._registration, max_episode_steps=self._max_steps, disable_env_checker=True, **self.config.kwargs
        )


def _look_up(full_id: str, kwargs: Mapping[str, Any], trusted: bool) -> EnvSpec:
    """The registration of `id` or `module:id`. Unless `trusted`, nothing is imported and no argument may be text."""
    module, _, name = full_id.rpartition(":")
    if not trusted and (text := [key for key, value in kwargs.items() if _has_text(value)]):
        # A constructor may take text as a module to import or a pickle to load.
        raise _untrusted(f"passes text to {full_id!r} as {text[0]!r}", full_id, " and its +env.kwargs.NAME=VALUE")
    try:
        return _registration(name)
    except gymnasium.error.Error as error:
        if not trusted:
            raise _untrusted(f"names {full_id!r}, which is not registered with Gymnasium", full_id, "") from None
        if not module:
            raise InputError(f"unknown Gymnasium id {name!r}: {error} A package's own need env.id=MODULE:ID") from None
    try:
        import_module(module)
    except (ImportError, TypeError) as error:
        cure = f"; {install_command('bench')}" if module.partition(".")[0] == "popgym" else ""
        raise InputError(f"cannot import {module!r} for env.id={full_id}: {error}{cure}") from None
    try:
        return _registration(name)
    except gymnasium.error.Error as error:
        raise InputError(f"unknown Gymnasium id {name!r}, even after importing {module}: {error}") from None


def _registration(name: str) -> EnvSpec:
    namespace, stem, version = parse_env_id(name)
    return gymnasium.spec(
        get_env_id(namespace, stem, find_highest_version(namespace, stem) if version is None else version)
    )


def _has_text(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_text, value))
    return not (value is None or isinstance(value, int | float))


def _untrusted(fault: str, full_id: str, more: str) -> InputError:
    return InputError(
        f"a stored config {fault}, and stored configs may not load code. If you trust it, give "
        f"env=gymnasium env.id={shlex.quote(full_id)}{more} yourself (in Python, trusted=True)"
    )
