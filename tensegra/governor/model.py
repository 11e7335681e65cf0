"""The engine's model of the work: what has been learned, what is wanted, and the plans that follow from both."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from tensegra.errors import InputError
from tensegra.governor.config import GovernorConfig
from tensegra.governor.names import POLICIES, REGIMES, Regime, index_of
from tensegra.inference import Dirichlet, action_log_probabilities, infer
from tensegra.inference.arrays import as_tensor, check_finite, check_non_negative
from tensegra.inference.unrolled import Tree

_MOST_COUNTS = 1e15
_least_in_runs = np.minimum.reduceat
Belief = np.ndarray
"""`[regime]`, in NumPy, as the engine's fast path takes it."""


class WorkModel:
    """Policies, observations and regimes are indices here."""

    def __init__(self, config: GovernorConfig, saved: Mapping[str, Any] | None = None) -> None:
        self.config = config
        # Its arrays have been checked once. Every later model is derived from them.
        self._given = given = config.model().replace(validate=False)
        self._cost = torch.from_numpy(np.dot(config.cost_weights, config.costs)).to(given.dtype)
        self._penalties = config.loop_penalty * torch.eye(len(POLICIES), dtype=given.dtype)
        self._prior = self._counts = Dirichlet.around(given, config.concentration, "AB")
        self._liking = torch.zeros_like(given.C[0])
        self.goal = index_of(Regime, "goal", config.goal)
        self._firsts = np.arange(len(POLICIES)) * len(POLICIES) ** (config.horizon - 1)
        self.start: Belief = given.D[0].numpy()
        if saved is not None:
            self._restore(saved)
        self._prepare()

    def filter(self, belief: Belief, policy: int | None, cue: int) -> Belief:
        """The belief after a policy and an observation. With no policy, no time has passed."""
        if policy is not None:
            return self._tree.filter(belief, policy, cue, self.config.mixing)
        return infer(self.engine, belief, cue).numpy()

    def plan(self, belief: Belief, looping: int | None = None) -> list[float]:
        """For each policy, the least expected free energy of a plan that starts with it."""
        scores = self._tree.score(belief, None if looping is None else self._penalties[looping])
        best: list[float] = _least_in_runs(scores, self._firsts).tolist()
        return best

    def chances(self, belief: Belief, looping: int | None = None) -> list[float]:
        """The posterior over policies, at the config's precision."""
        scores = self._tree.score(belief, None if looping is None else self._penalties[looping])
        return action_log_probabilities(self.engine, scores, self.config.precision).exp().tolist()

    def aim(self, goal: int) -> None:
        self.goal = goal
        self._prepare()

    def learn(self, belief: Belief, policy: int, cue: int, progress: float) -> None:
        """Count an outcome against the regime that probably gave it, and like it by the progress that it brought."""
        config, after = self.config, self.filter(belief, policy, cue)
        self._counts = self._counts.update(cue, after, belief, policy, rate=config.rate, forgetting=config.forgetting)
        self._liking[cue] += config.rate * progress
        self._liking.clamp_(-config.preference_limit, config.preference_limit)
        self._prepare()

    def serialize(self) -> dict[str, Any]:
        """Only what outcomes have added is kept, so that a state outlasts a change of config."""
        added = {name: getattr(self._counts, name)[0] - getattr(self._prior, name)[0] for name in "ab"}
        return {"goal": REGIMES[self.goal], "c": self._liking.tolist(), **{k: v.tolist() for k, v in added.items()}}

    def _restore(self, saved: Mapping[str, Any]) -> None:
        added = {}
        for name, like in (("a", self._given.A[0]), ("b", self._given.B[0]), ("c", self._liking)):
            added[name] = as_tensor(name, saved[name]).to(like)
            if added[name].shape != like.shape:
                raise InputError(f"{name} has shape {list(added[name].shape)}, expected {list(like.shape)}")
            (check_finite if name == "c" else check_non_negative)(name, added[name])
            if added[name].max() > _MOST_COUNTS:
                raise InputError(f"{name} has an entry above {_MOST_COUNTS:g}")
        prior, limit = self._prior, self.config.preference_limit
        self._counts = Dirichlet(self._given, prior.a[0] + added["a"], prior.b[0] + added["b"], prior=prior)
        self._liking = added["c"].clamp(-limit, limit)
        self.goal = index_of(Regime, "goal", saved["goal"])

    def _prepare(self) -> None:
        """Derive the engine's model and unroll its tree now, so that no decision has to."""
        given, config = self._given, self.config
        assert given.R is not None
        # The chance of `unknown` is not learned, or it would come to say something.
        silent, spoken, b = given.A[0][-1:], self._counts.a[0][:-1], self._counts.b[0]
        A, B = torch.cat([spoken * ((1 - silent) / spoken.sum(0)), silent]), b / b.sum(0)
        # A policy's cost, and the drift that it is expected to leave, are both charged as negative reward.
        R = given.R - self._cost - config.drift_weight * (1 - B[self.goal])
        self.engine = given.replace(A=A, B=B, C=given.C[0] + self._liking, R=R)
        self._tree = Tree(self.engine, config.horizon, config.discount, config.beta)
        self.filter(self.start, 0, 0)  # Its first use derives a table too.
