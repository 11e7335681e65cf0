"""The open-loop planner's NumPy twin, for one small model on the CPU with no gradients.

At such sizes torch's time goes to dispatching operations. The governor decides with a `Tree` of its own, and
`benchmarks/fast_paths.py` measures what it gains. `decide` and `expected_free_energy` borrow one through `unrolled`,
which declines anything unusual, mistakes included, with None and leaves it to the general path.
"""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from torch import Tensor, from_numpy

from tensegra.inference.arrays import CACHE_ENTRIES, FLOOR, MAX_ENTRIES, TOLERANCE, numpy_view
from tensegra.inference.model import GenerativeModel
from tensegra.inference.objective import Objective

# The most multiplications that unrolling may take. It is then cheaper than a general search, even if used only once.
MAX_UNROLLING = 2**24
# Summing along the paths of a subtree is a dense product, which beyond this many policies costs more than it saves.
MAX_POLICIES = 64


class Tree:
    """A model's policy tree, unrolled into matrices that filter a belief and score every policy.

    The model has one factor and one modality. Beliefs are NumPy arrays `[batch, state]`, or `[state]` for one agent.
    `horizon` is as in `expected_free_energy`, and `discount` and `beta` as in `Objective`.
    """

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
        whole = [_Subtree(*step, deepest, discount, beta)] * (horizon // deepest)
        # What is left over comes first, where there are fewest nodes.
        rest = [_Subtree(*step, horizon % deepest, discount, beta)] if horizon % deepest else []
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
        """G, `[..., policy]`. The leaves of each subtree are the roots of the next."""
        cost = None if charge is None else charge.to("cpu", self._dtype).numpy()
        last, discount = self._first, 1.0
        total = last.score(belief)
        if cost is not None:
            cost = cost.ravel() if belief.ndim == 1 else cost
            total += last.charge(cost)
        for subtree in self._later:
            belief, discount, last = last.leaves(belief), discount * self.settings[0] ** last.depth, subtree
            score = subtree.score(belief).reshape(*total.shape, -1)
            if cost is not None:
                score += subtree.charge(cost)[..., None, :]
            if discount != 1:
                score *= discount
            score += total[..., None]
            total = score.reshape(*total.shape[:-1], -1)
        return total

    def read(self, belief: Any, charge: Tensor | None) -> np.ndarray | None:
        """The beliefs as an array, if they and the charge suit this path. A batch of one loses its axis."""
        rows = numpy_view(belief)
        if rows is None or rows.shape[1:] != (self._states,) or belief.dtype is not self._dtype:
            return None
        if charge is not None and (
            numpy_view(charge) is None or charge.shape not in ((self._actions,), (len(rows), self._actions))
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
        """What `decide` gives: the posterior, the scores and the best action. None if an argument does not suit."""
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
    """The model's `Tree`, or None if this plan does not suit one. A model caches its latest for each horizon."""
    discount, beta = settings = objective.gamma, objective.epistemic_weight
    if type(discount) is not float or type(beta) is not float or objective.novelty is not None:
        return None
    tree: Tree | None = model.derived.get((Tree, horizon))
    if tree is not None and tree.settings == settings:
        return tree
    if not model.constant or model.rows is not None or model.available is not None or len(model.A) + len(model.B) > 2:
        return None
    if model.C_time_axis is not None or model.controls is None or len(model.control_sizes) > 1:
        return None
    if not _deepest(model.states[0], model.observations[0], model.actions, horizon, MAX_UNROLLING, MAX_POLICIES):
        return None
    if any(array is not None and numpy_view(array) is None for array in (*model.A, *model.B, *model.C, model.R)):
        return None
    tree = model.derived[Tree, horizon] = Tree(model, horizon, discount, beta)
    return tree


@lru_cache(256)
def _deepest(states: int, observations: int, actions: int, horizon: int, work: int, policies: int) -> int:
    """The most levels that one subtree may have."""
    deepest = edges = 0
    for depth in range(1, horizon + 1):
        edges += actions**depth
        if actions**depth > policies or edges * states**2 * (states + observations) > work:
            break
        deepest = depth
    return deepest


def _indices(value: Any, count: int, size: int) -> int | np.ndarray | None:
    """One index for the batch, or one a row, if all are in range."""
    indices = numpy_view(value)
    if count == 1 and indices is not None and indices.shape == (1,):
        value = indices.item()
    if type(value) is int:
        return value if 0 <= value < size else None
    if indices is None or indices.shape != (count,) or indices.dtype != np.int64:
        return None
    # Read as unsigned, a negative index is a very large one.
    return indices if indices.view(np.uint64).max() < size else None


class _Subtree:
    """`depth` levels of the policy tree as matrices: every prediction in them is linear in the belief at the root.

    An edge is an action at a node. Edges are numbered level by level, and a policy is a path of `depth` of them.

    Args:
        transitions: `[state, action, next]`.
        outcomes: P(o | s, u) across the transition, `[state, action, observation]`.
        linear: What each action costs in each state, apart from −β H[p(o)]: `[state, action]`.
    """

    def __init__(
        self,
        transitions: np.ndarray,
        outcomes: np.ndarray,
        linear: np.ndarray,
        depth: int,
        discount: float,
        beta: float,
    ) -> None:
        states, actions, observations = outcomes.shape
        self.depth, self._step = depth, transitions.reshape(states, -1)
        self._uses, paths, self._paths, self._ones, self._terms = _weights(
            actions, observations, depth, discount, beta, linear.dtype
        )
        levels = [np.eye(states, dtype=linear.dtype)[:, None]]  # [root state, node, state]
        for _ in range(depth - 1):
            levels.append(self._advance(levels[-1]))
        self._last, nodes = levels[-1], np.concatenate(levels, 1).reshape(-1, states)
        self._linear = nodes.dot(linear).reshape(states, -1).dot(paths)
        predicted = nodes.dot(outcomes.reshape(states, -1)).reshape(states, -1, observations)
        # [observation × edge, root state]. A floor here is a floor on every prediction.
        self._outcomes = np.add(predicted.T, FLOOR, order="C").reshape(-1, states)

    def score(self, belief: np.ndarray) -> np.ndarray:
        """G of each policy, `[..., policy]`, for beliefs `[root, state]` or `[state]`."""
        score: np.ndarray = belief.dot(self._linear)
        if belief.ndim == 1:
            outcome = self._outcomes.dot(belief)
            outcome *= np.log(outcome)
            if self._terms is None:
                score += self._ones.dot(outcome.reshape(len(self._ones), -1)).dot(self._paths)
            else:
                score += outcome.dot(self._terms)
            return score
        size = min(max(CACHE_ENTRIES // len(self._outcomes), 32), len(belief))
        buffers = np.empty((2, size * len(self._outcomes)), belief.dtype)
        for start in range(0, len(belief), size):
            piece = belief[start : start + size]
            outcome, logs = buffers[:, : len(piece) * len(self._outcomes)]
            np.matmul(self._outcomes, piece.T, out=outcome.reshape(-1, len(piece)))
            outcome *= np.log(outcome, out=logs)
            terms = self._ones.dot(outcome.reshape(len(self._ones), -1)).reshape(-1, len(piece))
            score[start : start + size] += terms.T @ self._paths
        return score

    def charge(self, cost: np.ndarray) -> np.ndarray:
        """What each policy pays, `[..., policy]`, at a cost `[..., action]` for each use of an action."""
        total: np.ndarray = cost.dot(self._uses)
        return total

    def leaves(self, belief: np.ndarray) -> np.ndarray:
        """The belief after each policy, `[root × policy, state]`."""
        after: np.ndarray = belief @ self._reach
        return after.reshape(-1, belief.shape[-1])

    @cached_property
    def _reach(self) -> np.ndarray:
        return self._advance(self._last).reshape(len(self._last), -1)

    def _advance(self, level: np.ndarray) -> np.ndarray:
        after: np.ndarray = level.reshape(-1, len(level)).dot(self._step)
        return after.reshape(len(level), -1, len(level))


@lru_cache(32)
def _weights(
    actions: int, observations: int, depth: int, discount: float, beta: float, dtype: np.dtype[Any]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """The matrices of a subtree that do not depend on the model, so that a model that changes need not rebuild them.

    These are the discounted uses `[action, policy]` and `[edge, policy]`; the weight in each policy of each edge's
    Σ p log p; the ones that make that sum; and those two as one matrix, if it is so small that a call costs more.
    """
    levels = [discount**level * np.eye(actions ** (level + 1), dtype=dtype) for level in range(depth)]
    paths = np.concatenate([level.repeat(actions**depth // len(level), 1) for level in levels])
    uses, weights = paths.reshape(-1, actions, actions**depth).sum(0), beta * paths
    terms = np.tile(weights, (observations, 1)) if observations * weights.size <= CACHE_ENTRIES // 8 else None
    return uses, paths, weights, np.ones(observations, dtype), terms
