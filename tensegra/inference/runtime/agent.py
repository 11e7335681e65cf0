"""One agent, stepped with plain Python numbers and saved as JSON: COGANT's runtime interface on the engine."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from tensegra.errors import InputError, check_format
from tensegra.inference.arrays import Array, Scalar, check_non_negative, distribution, matrix, nesting
from tensegra.inference.filtering import infer, variational_free_energy
from tensegra.inference.model import GenerativeModel
from tensegra.inference.runtime.config import AgentConfig
from tensegra.inference.runtime.matrices import Matrices, kl_divergence
from tensegra.inference.runtime.records import AgentStep, EpisodeResult, MultiEpisodeResult
from tensegra.options import real_number, whole_number

FORMAT = 1


@dataclass(frozen=True, eq=False)
class _RuntimeState:
    """What changes as a runtime steps. Before the first step, the belief is D and there is no action.

    `hidden` is the sampled process's state, or None if the latest observation did not come from it. `draws` counts
    the samples taken so far, which with the seed is the whole random state.
    """

    t: int
    belief: Tensor
    action: int | None
    free_energy: float
    counts: Tensor
    hidden: int | None
    draws: int

    @classmethod
    def start(cls, model: GenerativeModel, draws: int = 0) -> "_RuntimeState":
        return cls(0, model.D[0], None, 0.0, torch.zeros_like(model.A[0]), None, draws)

    def sample(self, world: GenerativeModel, prior: Tensor, seed: int) -> tuple[int, int]:
        """The hidden process's next state and observation. With no state to go on from, one is drawn from `prior`."""
        if self.action is None:
            prior = world.D[0]
        elif self.hidden is not None:
            prior = world.B[0][:, self.hidden, self.action]
        generator = np.random.default_rng([seed, self.draws])
        state = _draw(generator, prior)
        return state, _draw(generator, world.A[0][:, state])


@runtime_checkable
class _Environment(Protocol):
    def reset(self) -> Any: ...

    def step(self, action: int, /) -> Any: ...


class _Deserialize:
    """On the class, `deserialize(d)` builds a runtime. On a runtime it restores in place, keeping its functions."""

    def __get__(self, runtime: Any, owner: Any) -> Callable[[Any], Any]:
        return partial(self._restore, runtime, owner)

    @staticmethod
    def _restore(runtime: Any, owner: Any, d: Any) -> Any:
        restored = _from_json(d, {} if runtime is None else runtime._functions)
        if runtime is None:
            runtime = owner(d["matrices"])
        runtime._matrices, runtime._world, runtime.config, runtime._state = restored
        return runtime


class AgentRuntime:
    """Observes, updates its belief and chooses an action, one step at a time.

    `matrices` is any object with A `[obs, state]`, B `[next, state, action]`, C `[obs]` and D `[state]`; they are
    copied. Its `likelihood(state_dist)`, `transition(state_dist, action)` and `preference_score(obs_dist)`, if it has
    them, replace the products with A, B and C. C may also be `[time, obs]` or `[obs, time]`, over an episode's steps;
    and with `B_action_dependencies`, B has an axis for each of several controls.

    A step predicts through the last action, takes in the observation, and chooses an action. It differs from COGANT's
    runtime in these ways:

    - Observations come from the caller, an environment or a seeded hidden process, and never from its own prediction.
    - Its free energy is a bound on the surprise, and equals it at the exact posterior.
    - It counts an observation against the state that gave it, and normalises counts over observations.
    - Every update moves D by the learning rate, so the first does not erase the prior.
    - Convergence compares successive beliefs, and not a belief with D.
    - It works on copies, and refuses ragged matrices and indices out of range.
    """

    deserialize = _Deserialize()

    def __init__(self, matrices: Any, config: Any = None) -> None:
        if not isinstance(config, AgentConfig | None):
            raise InputError(f"config must be an AgentConfig, got {type(config).__name__}")
        self.config = config or AgentConfig()
        self._matrices = Matrices.read(matrices)
        self._functions = dict(self._matrices.hooks)
        if callable(self.config.action_selection):
            self._functions["action_selection"] = self.config.action_selection
        # The hidden process keeps to the model as given. Were it to follow learning, the agent would teach itself.
        self._world = self._matrices.model
        self._state = _RuntimeState.start(self._world)

    @classmethod
    def from_matrices_dict(cls, d: Mapping[str, Any], config: AgentConfig | None = None) -> "AgentRuntime":
        """A runtime from a mapping with the keys A, B, C and D."""
        return cls(d, config)

    @property
    def A(self) -> list[list[float]]:
        """A copy of the likelihood as learned so far. Assign to it to replace it."""
        return self._matrices.model.A[0].tolist()

    @A.setter
    def A(self, value: Array) -> None:
        self._matrices = self._matrices.with_array("A", value)

    @property
    def B(self) -> list[list[list[float]]]:
        """A copy of the transitions, `[next][state][action]`."""
        return self._matrices.model.B[0].tolist()

    @property
    def C(self) -> list[Any]:
        """A copy of the log-preferences: `[observation]`, or `[time][observation]`."""
        return self._matrices.model.C[0].tolist()

    @property
    def D(self) -> list[float]:
        """A copy of the initial belief as learned so far. Assign to it to replace it."""
        return self._matrices.model.D[0].tolist()

    @D.setter
    def D(self, value: Array) -> None:
        self._matrices = self._matrices.with_array("D", value)

    def step(self, obs: Array | None = None) -> AgentStep:
        """Take in `obs`, or with none a sample from the hidden process, and choose the next action."""
        matrices, model, last = self._matrices, self._matrices.unchecked, self._state
        prior = model.D[0] if last.action is None else matrices.prior(last.belief, last.action)
        if obs is None:
            hidden, seen = last.sample(self._world, prior, self.config.seed)
        else:
            hidden, seen = None, whole_number("observation", _only(obs), 0, model.observations[0] - 1)
        belief = infer(model, prior, seen)
        energy = float(variational_free_energy(model, belief, prior, seen))
        if callable(selection := self.config.action_selection):
            action = whole_number("the result of action_selection", selection(belief.tolist()), 0, model.actions - 1)
        else:
            action = matrices.best_action(belief, selection, last.t)
        counts = last.counts.clone()
        counts[seen] += belief
        self._state = _RuntimeState(last.t + 1, belief, action, energy, counts, hidden, last.draws + (obs is None))
        return AgentStep(last.t, belief.tolist(), seen, action, energy)

    def run_n_steps(self, n: Scalar) -> list[AgentStep]:
        """Take `n` steps on observations from the hidden process."""
        return [self.step() for _ in range(whole_number("n", n, 0))]

    def run_until_convergence(self, max_steps: Scalar = 100) -> list[AgentStep]:
        """Step until two successive beliefs of this call are within the configured threshold, or for `max_steps`."""
        steps: list[AgentStep] = []
        threshold = float(self.config.convergence_threshold)
        for _ in range(whole_number("max_steps", max_steps, 0)):
            steps.append(self.step())
            if len(steps) > 1 and kl_divergence(steps[-1].state_dist, steps[-2].state_dist) < threshold:
                break
        return steps

    def run_episode(self, env: Any = None) -> EpisodeResult:
        """Run from D for `config.max_steps`, or until `env` ends; its last observation is still taken in.

        `env.reset()` and `env.step(action)` return either an observation or Gymnasium's tuples.
        """
        if env is not None and not isinstance(env, _Environment):
            raise InputError(f"env must have reset() and step(action), got {type(env).__name__}")
        self._state = _RuntimeState.start(self._matrices.model, self._state.draws)
        steps: list[AgentStep] = []
        obs, done = None, False
        while not done and len(steps) < self.config.max_steps:
            if env is not None:
                obs, done = _read_outcome(env.step(steps[-1].action) if steps else env.reset(), first=not steps)
            steps.append(self.step(obs))
        seen = torch.tensor([step.obs for step in steps]).bincount(minlength=self._world.observations[0])
        return EpisodeResult(
            steps=steps,
            final_posterior=self._state.belief.tolist(),
            obs_counts=seen.double().tolist(),
            obs_state_counts=self._state.counts.tolist(),
            mean_free_energy=statistics.fmean(step.free_energy for step in steps),
            final_free_energy=steps[-1].free_energy,
        )

    def run_multi_episode(
        self,
        n_episodes: Scalar,
        update_A: bool = True,
        update_D: bool = True,
        learning_rate: Scalar = 1e-2,
        env: Any = None,
    ) -> MultiEpisodeResult:
        """Run episodes, learning A and D after each."""
        rate, episodes, priors = real_number("learning_rate", learning_rate, 0, 1), [], []
        for _ in range(whole_number("n_episodes", n_episodes, 0)):
            episodes.append(self.run_episode(env))
            if update_A:
                self.update_A_from_counts(rate)
            if update_D:
                self.update_D_from_posterior(rate)
            priors.append(self.D)
        means, finals = [e.mean_free_energy for e in episodes], [e.final_free_energy for e in episodes]
        return MultiEpisodeResult(episodes, means, finals, priors, rate)

    def update_A_from_counts(
        self, learning_rate: Scalar = 1e-2, obs_state_counts: Array | None = None
    ) -> list[list[float]]:
        """Move each column of A towards its observed frequencies, by default this episode's, as its evidence allows.

        The most visited column moves at `learning_rate` and the others more slowly. Unvisited ones stay.

        A column with n visits, where the most visited has N, moves at the rate η n / max(η n + (1 − η) N, 1).
        """
        rate, model = real_number("learning_rate", learning_rate, 0, 1), self._matrices.model
        counts = self._state.counts if obs_state_counts is None else _read_counts(obs_state_counts, model)
        # A state that was ruled out still holds a sliver of belief, counted against another state's observations. So
        # the old column weighs as much as the most visited one, and less than one visit never replaces it whole.
        visits = counts.sum(0)
        new, old = rate * visits, (1 - rate) * visits.max().clamp_min(1)
        self.A = model.A[0].lerp(torch.where(visits > 0, counts / visits, model.A[0]), new / (new + old).clamp_min(1))
        return self.A

    def update_D_from_posterior(self, learning_rate: Scalar = 1e-2, posterior: Array | None = None) -> list[float]:
        """Move D towards `posterior`, by default the latest belief."""
        rate, prior = real_number("learning_rate", learning_rate, 0, 1), self._matrices.model.D[0]
        target = self._state.belief if posterior is None else distribution("posterior", posterior, len(prior))
        self.D = prior.lerp(target, rate)
        return self.D

    def reset(self) -> None:
        """Go back to step 0 and the start of the random sequence. What was learned is kept."""
        self._state = _RuntimeState.start(self._matrices.model)

    def get_free_energy(self) -> float:
        """The variational free energy of the latest step, or 0 before any observation."""
        return self._state.free_energy

    def serialize(self) -> dict[str, Any]:
        """JSON-compatible data from which `deserialize` gives an agent that continues identically."""
        return _to_json(self._matrices, self._world, self.config, self._state)


def run_n_steps(runtime: AgentRuntime, n: Scalar) -> list[AgentStep]:
    """`runtime.run_n_steps(n)` as a function."""
    return runtime.run_n_steps(n)


def run_until_convergence(runtime: AgentRuntime, max_steps: Scalar = 100) -> list[AgentStep]:
    """`runtime.run_until_convergence(max_steps)` as a function."""
    return runtime.run_until_convergence(max_steps)


def _read_outcome(result: Any, first: bool) -> tuple[int, bool]:
    """The observation, and whether the episode is over."""
    done = False
    if isinstance(result, tuple):
        if len(result) != (2 if first else 5):
            expected = (
                "reset() to give (obs, info)" if first else "step() to give (obs, reward, terminated, truncated, info)"
            )
            raise InputError(f"expected env.{expected} or an observation, got a tuple of {len(result)}")
        result, done = result[0], not first and bool(result[2] or result[3])
    return whole_number("the environment's observation", _only(result), 0), done


def _only(observation: Any) -> Any:
    """The entry of a list or an array that has just one, such as a batch of one or a single modality."""
    for _ in range(nesting(observation)):
        observation = observation[0] if len(observation) == 1 else observation
    return observation


def _to_json(matrices: Matrices, world: GenerativeModel, config: AgentConfig, state: _RuntimeState) -> dict[str, Any]:
    custom = callable(config.action_selection)
    timed = {} if matrices.model.C_time_axis is None else {"C_time_axis": matrices.model.C_time_axis}
    return {
        "format": FORMAT,
        "matrices": {name: getattr(matrices.model, name)[0].tolist() for name in "ABCD"} | timed,
        "world": {name: getattr(world, name)[0].tolist() for name in "AD"},
        "config": {key: value for key, value in vars(config).items() if not callable(value)},
        "functions": [*matrices.hooks, *(["action_selection"] if custom else [])],
        "progress": {k: v.tolist() if isinstance(v, Tensor) else v for k, v in vars(state).items()},
    }


def _from_json(data: Any, functions: Mapping[str, Any]) -> tuple[Matrices, GenerativeModel, AgentConfig, _RuntimeState]:
    """JSON holds only the names of a runtime's hooks and selection function; `functions` supplies them."""
    if not isinstance(data, Mapping) or "format" not in data:
        raise InputError("this is not a serialised AgentRuntime: it has no format")
    check_format("the serialised agent", data["format"], FORMAT)
    try:
        if missing := [name for name in data["functions"] if name not in functions]:
            raise InputError(
                f"the serialised agent used its own {', '.join(map(str, missing))}, which JSON cannot hold: "
                "build a runtime with the same functions, and call deserialize on that"
            )
        hooks = {name: functions[name] for name in data["functions"]}
        config = AgentConfig.with_defaults(**data["config"])
        config = replace(config, action_selection=hooks.pop("action_selection", config.action_selection))
        matrices = Matrices(Matrices.read(data["matrices"]).model, hooks)
        world = matrices.with_array("A", data["world"]["A"]).with_array("D", data["world"]["D"]).model
        return matrices, world, config, _read_state(data["progress"], world)
    except (KeyError, TypeError) as error:
        raise InputError(f"the serialised agent has a missing or damaged field: {error}") from None


def _read_state(saved: Any, model: GenerativeModel) -> _RuntimeState:
    def index(name: str, size: int) -> int | None:
        return None if saved[name] is None else whole_number(name, saved[name], 0, size - 1)

    return _RuntimeState(
        t=whole_number("t", saved["t"], 0),
        belief=distribution("belief", saved["belief"], model.states[0]),
        action=index("action", model.actions),
        free_energy=real_number("free_energy", saved["free_energy"], -1),
        counts=_read_counts(saved["counts"], model),
        hidden=index("hidden", model.states[0]),
        draws=whole_number("draws", saved["draws"], 0),
    )


def _read_counts(value: Any, model: GenerativeModel) -> Tensor:
    counts = matrix("obs_state_counts", value, 2)
    if counts.shape != model.A[0].shape:
        raise InputError(f"obs_state_counts has shape {list(counts.shape)}, expected {list(model.A[0].shape)}")
    check_non_negative("obs_state_counts", counts)
    return counts


def _draw(generator: np.random.Generator, weights: Tensor) -> int:
    return int(generator.choice(len(weights), p=(weights / weights.sum()).numpy()))
