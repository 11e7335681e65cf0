"""Comparing actions. What a candidate proposes counts only if it commits."""

import torch
from jaxtyping import Bool
from torch import Tensor

from tensegra.rollout import Action, Labels, Spec

TOLERANCE = 1e-4
"""An operation whose regret is no more than this ties with the oracle's own."""


def differing(one: Action, other: Action) -> Bool[Tensor, "batch candidate"]:
    """The candidates that the environment would see do different things."""
    proposals = (one.operation != other.operation) | (one.operands != other.operands).any(-1)
    return (one.commit != other.commit) | (one.commit & proposals)


def bound(labels: Labels, spec: Spec) -> Bool[Tensor, "batch candidate"]:
    """The candidates for which the oracle names an operation and every operand that it takes."""
    arities = torch.tensor(spec.arities or (0,) * len(spec.operations))
    return (labels.operation >= 0) & ((labels.operands >= 0).sum(-1) == arities[labels.operation.clamp(min=0)])


def mistaken(action: Action, labels: Labels) -> Bool[Tensor, "batch candidate"]:
    """Where the action is not the oracle's, nor ties with it."""
    best = labels.operation.clamp(min=0)
    if labels.regret is not None:
        regret = labels.regret.gather(2, action.operation[..., None])[..., 0]
        best = torch.where(regret <= TOLERANCE, action.operation, best)
    return differing(action, Action(best, labels.operands, labels.ready))
