"""The fast path for one agent on a small, constant model.

There a step is a few hundred multiplications, and all its time would go to dispatching tensor operations. So the whole
prefix tree is unrolled once into matrices, and a step is a dozen NumPy calls. Anything unusual, mistakes included,
is declined and left to the batched path.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensegra.inference.arrays import FLOOR, TOLERANCE
from tensegra.inference.model import GenerativeModel
from tensegra.inference.objective import Objective
from tensegra.inference.tables import Tables

MAX_UNROLLED = 2**18


class Unrolled:
    """The tree's edges, level by level, each as a linear function of the belief at the root."""

    def __init__(self, model: GenerativeModel, horizon: int, discount: float, beta: float) -> None:
        tables, (states,), actions = Tables.of(model), model.states, model.actions
        self.settings = horizon, discount, beta
        self.transitions = tables.transitions[0].permute(1, 2, 0).contiguous().numpy()  # [action, state, next]
        self.likelihood = tables.likelihoods[0].clamp_min(FLOOR).expand(-1, actions, -1).numpy()
        self.stride = actions ** (horizon - 1)
        outcomes, linear = tables.outcomes[0].numpy(), (beta * tables.ambiguity - tables.payoff).numpy()
        dtype = linear.dtype

        reach = np.eye(states, dtype=dtype)[:, None]  # [root state, node, state]
        predicted, scores, paths = [], [], []
        for level in range(horizon):
            predicted.append(np.einsum("rns,ous->rnuo", reach, outcomes).reshape(states, -1))
            scores.append((reach @ linear.T).reshape(states, -1))
            edges = np.eye(actions ** (level + 1), dtype=dtype)
            paths.append(discount**level * edges.repeat(self.stride // actions**level, 1))
            reach = np.einsum("rns,ust->rnut", reach, self.transitions).reshape(states, -1, states)
        path = np.concatenate(paths)  # [edge, policy]: the discount of each edge on each policy's path
        self.outcomes = np.concatenate(predicted, 1) + FLOOR
        self.linear = np.concatenate(scores, 1) @ path
        self.path = beta * path
        self.uses = path.reshape(-1, actions, path.shape[1]).sum(0)
        self.ones = np.ones(len(outcomes), dtype)

    def filter(self, belief: np.ndarray, action: int, observation: int, mixing: float) -> np.ndarray:
        prior = belief.dot(self.transitions[action])
        if mixing:
            prior = (1 - mixing) * prior + mixing / len(prior)
        posterior: np.ndarray = np.maximum(prior, FLOOR) * self.likelihood[observation, action]
        posterior /= sum(posterior.tolist())
        return posterior

    def score(self, belief: np.ndarray, charge: Tensor | None) -> np.ndarray:
        outcome = belief.dot(self.outcomes)
        outcome *= np.log(outcome)
        score: np.ndarray = outcome.reshape(len(self.path), -1).dot(self.ones).dot(self.path)
        score += belief.dot(self.linear)
        if charge is not None:
            score += charge.numpy().ravel().dot(self.uses)
        return score


def single_agent(
    model: GenerativeModel, belief: Any, horizon: int, objective: Objective
) -> tuple[Unrolled, np.ndarray] | None:
    """The unrolled tree and the belief as a vector, if this is a valid call for one agent that needs no gradient."""
    if not (type(belief) is Tensor and belief.shape == (1, *model.states) and belief.dtype is model.dtype):
        return None
    discount, beta, charge = objective.gamma, objective.curiosity, objective.charge
    if not (isinstance(discount, float) and isinstance(beta, float) and objective.novelty is None and _plain(belief)):
        return None
    if charge is not None and not (_plain(charge) and charge.shape in ((model.actions,), (1, model.actions))):
        return None
    tree: Unrolled | None = model.derived.get((Unrolled, horizon))
    if tree is None or tree.settings != (horizon, discount, beta):
        if not _suits(model, horizon):
            return None
        tree = model.derived[Unrolled, horizon] = Unrolled(model, horizon, discount, beta)
    vector = belief.numpy()[0]
    values = vector.tolist()
    return (tree, vector) if abs(sum(values) - 1) < TOLERANCE and min(values) >= 0 else None


def single_index(value: Any, size: int) -> int | None:
    """The index in a plain number or a batch of one, if it is in range."""
    if type(value) is Tensor and value.dtype is torch.long and value.shape == (1,):
        value = value.item()
    return value if type(value) is int and 0 <= value < size else None


def _plain(tensor: Tensor) -> bool:
    return tensor.is_cpu and not tensor.requires_grad and tensor.dtype is not torch.bfloat16


def _suits(model: GenerativeModel, horizon: int) -> bool:
    if not model.constant or model.rows or model.available is not None or model.device.type != "cpu":
        return False
    if len(model.states) > 1 or len(model.observations) > 1 or horizon > 8:
        return False
    (states,), (observations,) = model.states, model.observations
    edges = sum(model.actions**level for level in range(1, horizon + 1))
    return bool(edges * (states * max(states, observations) + model.actions**horizon) <= MAX_UNROLLED)
