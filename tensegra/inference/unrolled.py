"""The fast path of open-loop planning: one small model with one factor and one modality, on the CPU, no gradients.

There the time would go to dispatching tensor operations and to logarithms, and NumPy does both several times faster.
Anything unusual, mistakes included, is declined with None and left to the general path.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy
from torch.autograd import forward_ad

from tensegra.batches import may_be_transformed
from tensegra.inference.arrays import FLOOR, MAX_ENTRIES, TOLERANCE
from tensegra.inference.model import GenerativeModel
from tensegra.inference.objective import Objective
from tensegra.inference.stretch import Stretch

# The most multiplications that unrolling may take. It is then cheaper than a general search, even if used only once.
MAX_UNROLLING = 2**24
# Summing along the paths of a stretch is a dense product, which beyond this many policies costs more than it saves.
MAX_POLICIES = 64


class Tree:
    """A model, ready to filter and to score every policy. Beliefs are `[batch, state]`, or `[state]` for one agent."""

    def __init__(self, model: GenerativeModel, horizon: int, discount: float, beta: float) -> None:
        self.settings, self._dtype, self._validate = (discount, beta), model.dtype, model.validate
        (states,), (observations,), actions = model.states, model.observations, model.actions
        self._states, self._observations, self._actions = states, observations, actions
        self._policies = actions**horizon
        self._most = MAX_ENTRIES // (self._policies * (states + observations))
        # [action or 1, next, observation] and [action, state, next]
        likelihood = np.maximum(model.A[0].numpy().reshape(observations, states, -1).T, FLOOR, order="C")
        transitions = np.add(model.B[0].numpy().reshape(states, states, actions).T, FLOOR, order="C")
        self._likelihoods, self._transitions = likelihood.transpose(0, 2, 1).copy(), transitions
        self._mixed = 0.0, transitions

        # Ambiguity is −E ln A, so with preference it is one expectation over observations.
        worth = np.log(likelihood)
        worth *= -beta
        worth -= model.C[0].numpy()
        worth *= likelihood
        linear = (transitions @ worth.sum(-1, keepdims=True))[..., 0].T
        if model.R is not None:
            linear -= model.R.numpy().reshape(states, actions)
        step = transitions.transpose(1, 0, 2), (transitions @ likelihood).transpose(1, 0, 2), linear
        deepest = max(_deepest(states, observations, actions, horizon, MAX_UNROLLING, MAX_POLICIES), 1)
        whole = [Stretch(*step, deepest, discount, beta)] * (horizon // deepest)
        # What is left over comes first, where there are fewest nodes.
        rest = [Stretch(*step, horizon % deepest, discount, beta)] if horizon % deepest else []
        self._first, *self._later = rest + whole

    def filter(self, belief: np.ndarray, action: Any, observation: Any, mixing: float) -> np.ndarray:
        """The posterior, after one action and observation for the batch or an array of each."""
        share, transitions = self._mixed
        if share != mixing:
            transitions = (1 - mixing) * self._transitions + mixing / self._states
            self._mixed = mixing, transitions
        if belief.ndim == 1:
            posterior = belief.dot(transitions[action])
            posterior *= self._likelihoods[action % len(self._likelihoods), observation]
            total = sum(posterior.tolist())
        else:
            options = (belief @ transitions).reshape(-1, self._states)
            posterior = options.take(action * len(belief) + np.arange(len(belief)), 0)
            seen = observation if len(self._likelihoods) == 1 else action * self._observations + observation
            posterior *= self._likelihoods.reshape(-1, self._states).take(seen, 0)
            total = posterior.dot(np.ones(self._states, belief.dtype))[:, None]
        normalised: np.ndarray = np.divide(posterior, total, posterior)
        return normalised

    def score(self, belief: np.ndarray, charge: Tensor | None) -> np.ndarray:
        """G, `[..., policy]`. The leaves of each stretch are the roots of the next."""
        cost = None if charge is None else charge.to("cpu", self._dtype).numpy()
        last, discount = self._first, 1.0
        total = last.score(belief)
        if cost is not None:
            cost = cost.ravel() if belief.ndim == 1 else cost
            total += last.charge(cost)
        for stretch in self._later:
            belief, discount, last = last.leaves(belief), discount * self.settings[0] ** last.depth, stretch
            score = stretch.score(belief).reshape(*total.shape, -1)
            if cost is not None:
                score += stretch.charge(cost)[..., None, :]
            if discount != 1:
                score *= discount
            score += total[..., None]
            total = score.reshape(*total.shape[:-1], -1)
        return total

    def read(self, belief: Any, charge: Tensor | None) -> np.ndarray | None:
        """The beliefs as an array, if they and the charge suit this path. A batch of one loses its axis."""
        rows = _array(belief)
        if rows is None or rows.shape[1:] != (self._states,) or belief.dtype is not self._dtype:
            return None
        if charge is not None and (
            _array(charge) is None or charge.shape not in ((self._actions,), (len(rows), self._actions))
        ):
            return None
        if not 0 < len(rows) <= self._most:
            return None
        if len(rows) == 1:
            values = (row := rows[0]).tolist()
            return row if abs(sum(values) - 1) < TOLERANCE and min(values) >= 0 else None
        if not self._validate:
            return rows
        totals = rows.dot(np.ones(self._states, rows.dtype))
        return rows if 1 - TOLERANCE < totals.min() <= totals.max() < 1 + TOLERANCE and rows.min() >= 0 else None

    def step(
        self, belief: Any, action: Any, observation: Any, charge: Tensor | None, mixing: Any
    ) -> tuple[Tensor, Tensor, Tensor] | None:
        """The posterior, the scores and the best action."""
        rows = self.read(belief, charge)
        if rows is None or type(mixing) is not float or not 0 <= mixing <= 1:
            return None
        count = 1 if rows.ndim == 1 else len(rows)
        taken, seen = _indices(action, count, self._actions), _indices(observation, count, self._observations)
        if taken is None or seen is None:
            return None
        posterior = self.filter(rows, taken, seen, mixing)
        scores = self.score(posterior, charge)
        each = self._policies // self._actions
        if count == 1:
            best = np.array([scores.argmin() // each])
            return from_numpy(posterior[None]), from_numpy(scores[None]), from_numpy(best)
        return from_numpy(posterior), from_numpy(scores), from_numpy(scores.argmin(1) // each)


def unrolled(model: GenerativeModel, horizon: int, objective: Objective) -> Tree | None:
    """The tree, if this plan suits one. A model keeps its latest for each horizon."""
    discount, beta = settings = objective.gamma, objective.curiosity
    if type(discount) is not float or type(beta) is not float or objective.novelty is not None:
        return None
    # Tensors under `vmap` have no array, and an array has no tangent. Asking each tensor for one takes a tenth longer.
    if may_be_transformed() or getattr(forward_ad, "_current_level", 0) >= 0:
        return None
    tree: Tree | None = model.derived.get((Tree, horizon))
    if tree is not None and tree.settings == settings:
        return tree
    if not model.constant or model.rows is not None or model.available is not None or len(model.A) + len(model.B) > 2:
        return None
    if not _deepest(model.states[0], model.observations[0], model.actions, horizon, MAX_UNROLLING, MAX_POLICIES):
        return None
    if not model.A[0].is_cpu:
        return None
    tree = model.derived[Tree, horizon] = Tree(model, horizon, discount, beta)
    return tree


@lru_cache(256)
def _deepest(states: int, observations: int, actions: int, horizon: int, work: int, policies: int) -> int:
    """The most levels that one stretch may have."""
    deepest = edges = 0
    for depth in range(1, horizon + 1):
        edges += actions**depth
        if actions**depth > policies or edges * states**2 * (states + observations) > work:
            break
        deepest = depth
    return deepest


def _array(value: Any) -> np.ndarray | None:
    plain = type(value) is Tensor and value.is_cpu and not value.requires_grad and value.dtype is not torch.bfloat16
    return value.numpy() if plain else None


def _indices(value: Any, count: int, size: int) -> int | np.ndarray | None:
    """One index for the batch, or one a row, if all are in range."""
    if count == 1 and type(value) is Tensor and value.shape == (1,):
        value = value.item()
    if type(value) is int:
        return value if 0 <= value < size else None
    indices = _array(value)
    if indices is None or indices.shape != (count,) or value.dtype is not torch.long:
        return None
    # Read as unsigned, a negative index is a very large one.
    return indices if indices.view(np.uint64).max() < size else None
