"""A few levels of the prefix tree as NumPy matrices: every prediction in them is linear in the belief at their root."""

import math
import sys
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch

from tensegra.inference.arrays import CACHE_ENTRIES, FLOOR

# NumPy's log2 is the faster where it is vectorised, which is only there, and much the slower elsewhere.
_BITS = sys.platform == "linux" and torch.backends.cpu.get_cpu_capability() == "AVX512"
_LOG, _NATS = (np.log2, math.log(2)) if _BITS else (np.log, 1.0)


class Stretch:
    """An edge is an action at a node. They are numbered level by level, and a policy is a path of `depth` of them.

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
        levels = [_identity(states, linear.dtype)]  # [root state, node, state]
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
            outcome *= _LOG(outcome)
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
            outcome *= _many_logs(outcome, logs)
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


def _many_logs(values: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`_LOG`, which is most of a large plan's time. Torch's is a third faster than NumPy's natural one.

    That holds on one thread only. With more, torch's pool and NumPy's spin against each other, 40 times slower.
    """
    if _BITS or torch.get_num_threads() > 1:
        _LOG(values, out=out)
    else:
        torch.log(torch.from_numpy(values), out=torch.from_numpy(out))
    return out


@lru_cache(32)
def _identity(states: int, dtype: np.dtype[Any]) -> np.ndarray:
    return np.eye(states, dtype=dtype)[:, None]


@lru_cache(32)
def _weights(
    actions: int, observations: int, depth: int, discount: float, beta: float, dtype: np.dtype[Any]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """What a changing model can keep.

    These are the discounted uses `[action, policy]` and `[edge, policy]`; the weight in each policy of each edge's
    Σ p log p; the ones that make that sum; and those two as one matrix, if it is so small that a call costs more.
    """
    levels = [discount**level * np.eye(actions ** (level + 1), dtype=dtype) for level in range(depth)]
    paths = np.concatenate([level.repeat(actions**depth // len(level), 1) for level in levels])
    uses, weights = paths.reshape(-1, actions, actions**depth).sum(0), beta * _NATS * paths
    terms = np.tile(weights, (observations, 1)) if observations * weights.size <= CACHE_ENTRIES // 8 else None
    return uses, paths, weights, np.ones(observations, dtype), terms
