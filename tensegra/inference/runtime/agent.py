"""One agent, stepped with plain Python numbers: a thin front on the engine, with COGANT's runtime interface."""

import statistics
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from tensegra.errors import InputError
from tensegra.inference.arrays import Array, Scalar, distribution, nesting
from tensegra.inference.filtering import infer, variational_free_energy
from tensegra.inference.runtime.config import AgentConfig
from tensegra.inference.runtime.matrices import Matrices, kl_divergence
from tensegra.inference.runtime.progress import Progress, from_json, read_counts, to_json
from tensegra.inference.runtime.records import AgentStep, EpisodeResult, MultiEpisodeResult
from tensegra.options import real_number, whole_number


class _Deserialize:
    """On the class, `deserialize(d)` builds a runtime. On a runtime it restores in place, keeping its functions."""

    def __get__(self, runtime: Any, owner: Any) -> Callable[[Any], Any]:
        return partial(self._restore, runtime, owner)

    @staticmethod
    def _restore(runtime: Any, owner: Any, d: Any) -> Any:
        restored = from_json(d, {} if runtime is None else runtime._functions)
        if runtime is None:
            runtime = owner(d["matrices"])
        runtime._matrices, runtime._world, runtime.config, runtime._progress = restored
        return runtime


class AgentRuntime:
    """Observes, updates its belief and chooses an action, one step at a time.

    `matrices` is any object with A `[obs, state]`, B `[next, state, action]`, C `[obs]` and D `[state]`; they are
    copied. Its `likelihood(state_dist)`, `transition(state_dist, action)` and `preference_score(obs_dist)`, if it has
    them, replace the products with A, B and C.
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
        self._progress = Progress.start(self._world)

    @classmethod
    def from_matrices_dict(cls, d: Mapping[str, Any], config: AgentConfig | None = None) -> "AgentRuntime":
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
        return self._matrices.model.B[0].tolist()

    @property
    def C(self) -> list[float]:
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
        matrices, model, last = self._matrices, self._matrices.model, self._progress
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
            action = matrices.best_action(belief, selection)
        counts = last.counts.clone()
        counts[seen] += belief
        self._progress = Progress(last.t + 1, belief, action, energy, counts, hidden, last.draws + (obs is None))
        return AgentStep(last.t, belief.tolist(), seen, action, energy)

    def run_n_steps(self, n: Scalar) -> list[AgentStep]:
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
        if env is not None and not all(callable(getattr(env, name, None)) for name in ("reset", "step")):
            raise InputError(f"env must have reset() and step(action), got {type(env).__name__}")
        self._progress = Progress.start(self._matrices.model, self._progress.draws)
        steps: list[AgentStep] = []
        obs, done = None, False
        while not done and len(steps) < self.config.max_steps:
            if env is not None:
                obs, done = _read_outcome(env.step(steps[-1].action) if steps else env.reset(), first=not steps)
            steps.append(self.step(obs))
        seen = torch.tensor([step.obs for step in steps]).bincount(minlength=self._world.observations[0])
        return EpisodeResult(
            steps=steps,
            final_posterior=self._progress.belief.tolist(),
            obs_counts=seen.double().tolist(),
            obs_state_counts=self._progress.counts.tolist(),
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
        """
        rate, model = real_number("learning_rate", learning_rate, 0, 1), self._matrices.model
        counts = self._progress.counts if obs_state_counts is None else read_counts(obs_state_counts, model)
        # A state that was ruled out still holds a sliver of belief, counted against another state's observations. So
        # the old column weighs as much as the most visited one, and less than one visit never replaces it whole.
        visits = counts.sum(0)
        new, old = rate * visits, (1 - rate) * visits.max().clamp_min(1)
        self.A = model.A[0].lerp(torch.where(visits > 0, counts / visits, model.A[0]), new / (new + old).clamp_min(1))
        return self.A

    def update_D_from_posterior(self, learning_rate: Scalar = 1e-2, posterior: Array | None = None) -> list[float]:
        """Move D towards `posterior`, by default the latest belief."""
        rate, prior = real_number("learning_rate", learning_rate, 0, 1), self._matrices.model.D[0]
        target = self._progress.belief if posterior is None else distribution("posterior", posterior, len(prior))
        self.D = prior.lerp(target, rate)
        return self.D

    def reset(self) -> None:
        """Go back to step 0 and the start of the random sequence. What was learned is kept."""
        self._progress = Progress.start(self._matrices.model)

    def get_free_energy(self) -> float:
        """That of the latest step, or 0 before any observation."""
        return self._progress.free_energy

    def serialize(self) -> dict[str, Any]:
        """JSON-compatible data from which `deserialize` gives an agent that continues identically."""
        return to_json(self._matrices, self._world, self.config, self._progress)


def run_n_steps(runtime: AgentRuntime, n: Scalar) -> list[AgentStep]:
    return runtime.run_n_steps(n)


def run_until_convergence(runtime: AgentRuntime, max_steps: Scalar = 100) -> list[AgentStep]:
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
