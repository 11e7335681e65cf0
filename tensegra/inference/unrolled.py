"""The fast path for small trees on a constant model with one factor and one modality.

There the arithmetic is slight, and the time would go to dispatching tensor operations. But every prediction in the
tree is linear in the belief at its root, so the whole tree is unrolled once into a few matrices.
"""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.inference.arrays import FLOOR, TOLERANCE
from tensegra.inference.model import GenerativeModel
from tensegra.inference.objective import Objective
from tensegra.inference.scoring import negentropy
from tensegra.inference.tables import Tables

MAX_UNROLLED = 2**18
MAX_LEVELS = 8


class Unrolled:
    """An edge is an action at a node of the tree. They are numbered level by level, and a policy is a path of them."""

    def __init__(self, model: GenerativeModel, horizon: int, discount: float, beta: float) -> None:
        tables, (states,), actions = Tables.of(model), model.states, model.actions
        transitions, outcomes = (table.reshape(-1, actions, states) for table in tables.transitions + tables.outcomes)
        linear = (beta * tables.ambiguity - tables.payoff).reshape(1, actions, states)
        place: dict[str, Any] = {"dtype": model.dtype, "device": model.device}

        def follow(table: Tensor, reach: Tensor) -> Tensor:
            """`[height, action, state]` at every node, as `[height, edge, root state]`."""
            return torch.einsum("hus,snr->hnur", table, reach).flatten(1, 2)

        reach = [torch.eye(states, **place).unsqueeze(1)]  # [state, node, root state], for each level
        for _ in range(horizon - 1):
            reach.append(follow(transitions, reach[-1]))
        edges = [discount**level * torch.eye(actions ** (level + 1), **place) for level in range(horizon)]
        # [policy, edge]: the discount of each edge on each policy's path.
        paths = torch.cat([level.repeat_interleave(actions**horizon // len(level), 0) for level in edges], 1)
        nodes = torch.cat(reach, 1)
        self.outcomes = follow(outcomes, nodes)
        self.linear = paths @ follow(linear, nodes)[0]
        self.paths = beta * paths
        self.uses = paths.reshape(len(paths), -1, actions).sum(1)
        small = model.observations[0] * max(paths.numel(), actions * states**2) <= MAX_UNROLLED
        self.single = Single(self, model) if small and model.device.type == "cpu" else None

    def score(self, belief: Float[Tensor, "... state node"], charge: Tensor | None) -> Float[Tensor, "... policy node"]:
        score = self.linear @ belief + self.paths @ negentropy(self.outcomes, belief)
        return score if charge is None else score + self.uses @ charge.unsqueeze(-1)


class Single:
    """The tree in NumPy, whose calls cost a fifth as much, for one agent that needs no gradient.

    Anything unusual, mistakes included, is declined with None and left to the batched path.
    """

    def __init__(self, tree: Unrolled, model: GenerativeModel) -> None:
        tables, (states,), (observations,) = Tables.of(model), model.states, model.observations
        self.shape, self.dtype, self.actions, self.observations = (1, states), model.dtype, model.actions, observations
        likelihood = tables.likelihoods[0].reshape(observations, -1, 1, states).clamp_min(FLOOR)
        transitions = tables.transitions[0].reshape(states, -1, states).permute(1, 2, 0) + FLOOR
        # [observation, action, state, next]: predicting and conditioning in one product.
        self.updates = (likelihood * transitions).contiguous().numpy()
        self.mixed = likelihood.expand(-1, self.actions, -1, -1).numpy() / states
        self._mixing: tuple[float, np.ndarray] | None = None
        self.outcomes = tree.outcomes.flatten(0, 1).T.contiguous().numpy()
        self.paths = tree.paths.T.repeat(observations, 1).numpy()
        self.linear, self.uses = tree.linear.T.contiguous().numpy(), tree.uses.T.contiguous().numpy()
        self.first = np.arange(self.actions).repeat(len(tree.paths) // self.actions)

    def read(self, belief: Any, charge: Tensor | None) -> np.ndarray | None:
        if not (type(belief) is Tensor and belief.shape == self.shape and belief.dtype is self.dtype):
            return None
        if belief.requires_grad or not belief.is_cpu:
            return None
        if charge is not None and (charge.requires_grad or not charge.shape[-1] == charge.numel() == self.actions):
            return None
        row: np.ndarray = belief.numpy()
        (values,) = row.tolist()
        return row if abs(sum(values) - 1) < TOLERANCE and min(values) >= 0 else None

    def filter(self, belief: np.ndarray, action: int, observation: int, mixing: float) -> np.ndarray:
        """The posterior. For a belief that sums to 1, mixing is part of the one product."""
        kept = self._mixing
        if kept is None or kept[0] != mixing:
            kept = self._mixing = mixing, (1 - mixing) * self.updates + mixing * self.mixed
        posterior: np.ndarray = belief.dot(kept[1][observation, action])
        posterior /= sum(posterior.tolist()[0])
        return posterior

    def score(self, belief: np.ndarray, charge: Tensor | None) -> np.ndarray:
        outcome = belief.dot(self.outcomes)
        outcome *= np.log(outcome)
        score: np.ndarray = outcome.dot(self.paths)
        score += belief.dot(self.linear)
        if charge is not None:
            score += charge.to("cpu", self.dtype).numpy().dot(self.uses)
        return score

    def step(
        self, belief: Any, action: Any, observation: Any, charge: Tensor | None, mixing: Any
    ) -> tuple[Tensor, Tensor, Tensor] | None:
        """The posterior, the scores and the best action."""
        row = self.read(belief, charge)
        if row is None or type(mixing) is not float or not 0 <= mixing <= 1:
            return None
        taken, seen = _index(action), _index(observation)
        if not (0 <= taken < self.actions and 0 <= seen < self.observations):
            return None
        posterior = row.dot(self.updates[seen, taken])
        if mixing:
            posterior = (1 - mixing) * posterior + mixing * self.mixed[seen, taken]
        posterior /= sum(posterior.tolist()[0])
        scores = self.score(posterior, charge)
        return torch.from_numpy(posterior), torch.from_numpy(scores), torch.from_numpy(self.first[scores.argmin(1)])


def unrolled(model: GenerativeModel, horizon: int, objective: Objective) -> Unrolled | None:
    """The unrolled tree, if this plan suits one. A model keeps its latest for each horizon.

    Unrolling costs more than one plain search, so it waits until the same plan is asked for twice in a row.
    """
    discount, beta = objective.gamma, objective.curiosity
    if type(discount) is not float or type(beta) is not float or objective.novelty is not None:
        return None
    key = Unrolled, horizon, torch.is_inference_mode_enabled()
    kept, settings = model.derived, (discount, beta)
    tree: Unrolled | None
    asked, tree = kept.get(key, (None, None))
    if asked != settings:
        kept[key] = settings, None
        return None
    if tree is None and _suits(model, horizon):
        tree = Unrolled(model, horizon, discount, beta)
        kept[key] = settings, tree
    return tree


def _suits(model: GenerativeModel, horizon: int) -> bool:
    if model.rows not in (None, 1) or model.available is not None:
        return False
    if len(model.states) > 1 or len(model.observations) > 1 or horizon > MAX_LEVELS:
        return False
    (states,), (observations,) = model.states, model.observations
    edges = sum(model.actions**level for level in range(1, horizon + 1))
    return bool(edges * (states * max(states, observations) + model.actions**horizon) <= MAX_UNROLLED)


def _index(value: Any) -> int:
    """The index in a plain number or a batch of one, or else -1."""
    if type(value) is Tensor and value.shape == (1,):
        value = value.item()
    return value if type(value) is int else -1
