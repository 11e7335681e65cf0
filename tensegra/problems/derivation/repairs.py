"""Repairing one part of a derivation's move: its operands, its operation, or whether it finishes."""

from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.problems.examples import QUESTION
from tensegra.rollout import Action
from tensegra.rollout.review import Repair
from tensegra.workspace import JointPolicy

_AXES = {"operands": (0, 1), "finishing": (2,), "operation": (3,)}
"""Of the moves, as `[left, right, final, function]`."""
_PARTS = {
    Repair.OPERANDS: "operands",
    Repair.OPERATION: "operation",
    Repair.GO_ON: "finishing",
    Repair.STOP: "finishing",
}


def repaired_moves(
    acceptable: Bool[Tensor, "batch left right operation"], action: Action, repair: Repair, policy: Any
) -> Action:
    """Each move that goes on with no known derivation, with one part made that of a move that does.

    The parts are one choice. So those that were right stay, and any other is what the agent's policy then prefers.
    """
    operation, operands, commit = action.operation.clone(), action.operands.clone(), action.commit.clone()
    for row in acceptable.flatten(1).any(1).nonzero()[:, 0].tolist():
        at, good = (row, QUESTION), acceptable[row].unflatten(-1, (2, -1))
        if repair is Repair.COMMIT:
            commit[at] = True
        own = (*operands[at].clamp(0, len(good) - 1).tolist(), *divmod(int(operation[at]), good.shape[-1]))
        if (allowed := _allowed(good, own, repair)) is not None:
            joint = isinstance(policy, JointPolicy)
            liking = policy.moves[row].detach().cpu().view_as(good) if joint else _likeness(good, own)
            best = _chosen(liking.float().masked_fill(~allowed, -torch.inf), good, _PARTS.get(repair, "operation"))
            left, right, operation[at] = torch.unravel_index(best, acceptable.shape[1:])
            operands[at] = torch.stack([left, right])
    return replace(action, operation=operation, operands=operands, commit=commit)


def _allowed(good: Tensor, own: tuple[int, ...], repair: Repair) -> Tensor | None:
    """The moves among which the agent chooses under this repair, or None if that finds nothing wrong."""
    finishes = bool(own[2])
    if repair is Repair.INSERT and finishes and not good[:, :, 1].any():
        return good
    if good[own] or repair not in _PARTS or repair is (Repair.STOP if finishes else Repair.GO_ON):
        return None
    part = _PARTS[repair]
    alike = _likeness(good, own, without=part) == len(_AXES) - 1
    if (good & alike).any():
        return good & alike
    right = {name: good.any([a for a in range(4) if a not in axes], keepdim=True) for name, axes in _AXES.items()}
    right["operands"] = right["operands"] | right["operands"].transpose(0, 1)  # Their order goes with the operation.
    if (allowed := right.pop(part).expand_as(good))[own]:
        return None
    for other in right.values():
        allowed = allowed & other if other.expand_as(good)[own] else allowed
    return allowed


def _chosen(liking: Tensor, good: Tensor, part: str) -> Int64[Tensor, ""]:
    """The agent's favourite move given each value of the part. Of those, one that is good if any is, as a flat index.

    A part may have several right values, and the agent may know how to go on from only one of them.
    """
    axes, liking = _AXES[part], liking.flatten()
    moves = torch.arange(len(liking)).view_as(good).movedim(axes, tuple(range(len(axes))))
    by_value = moves.flatten(len(axes)).flatten(0, -2)
    favourites = by_value.gather(1, liking[by_value].argmax(1, keepdim=True))[:, 0].sort().values
    sound = favourites[good.flatten()[favourites] & liking[favourites].isfinite()]
    among = sound if len(sound) else favourites
    return among[liking[among].argmax()]


def _likeness(moves: Tensor, own: tuple[int, ...], without: str = "") -> Float[Tensor, "left right final function"]:
    """How many parts each move shares with the agent's."""
    shared = torch.zeros(moves.shape)
    for axes in (axes for name, axes in _AXES.items() if name != without):
        shared[tuple(own[axis] if axis in axes else slice(None) for axis in range(4))] += 1
    return shared
