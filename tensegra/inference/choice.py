"""From the scores of policies, or of actions, to the next action."""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor

from tensegra.errors import InputError
from tensegra.inference.arrays import Array, Scalar, as_tensor, scalar
from tensegra.inference.model import GenerativeModel

# A log-probability whose exponential is exactly 0, but which keeps p · ln p and its gradient finite.
IMPOSSIBLE = -1e30


def best_action(model: GenerativeModel, free_energy: Array, available: Array | None = None) -> Int[Tensor, "*batch"]:
    """The first action of the best policy among those that start with an `available` action. Ties go to the lowest."""
    scores, mask = _by_first_action(model, free_energy, available)
    best = scores.amin(-1)
    if mask is not None:
        best = best.clamp_max(-IMPOSSIBLE).masked_fill(~mask, math.inf)
    return best.argmin(-1)


def action_log_probabilities(
    model: GenerativeModel, free_energy: Array, precision: Scalar = 1.0, available: Array | None = None
) -> Float[Tensor, "*batch action"]:
    """softmax(−precision · G) over policies, summed over those with the same first action.

    A row with no finite score is uniform over its available actions, or over all if it has none.
    """
    scores, mask = _by_first_action(model, free_energy, available)
    barred = scores.isposinf()
    logits = -scalar("precision", precision, 0) * scores.masked_fill(barred, 0)
    logits = logits.masked_fill(barred, IMPOSSIBLE).logsumexp(-1)
    if mask is not None:
        logits = logits.masked_fill(~mask, 2 * IMPOSSIBLE)
    return logits.log_softmax(-1)


def _by_first_action(
    model: GenerativeModel, free_energy: Array, available: Array | None
) -> tuple[Tensor, Tensor | None]:
    scores = as_tensor("free_energy", free_energy)
    if scores.ndim == 0 or scores.shape[-1] == 0 or scores.shape[-1] % model.actions:
        raise InputError(f"free_energy has shape {list(scores.shape)}, expected [batch, {model.actions} ** horizon]")
    scores = scores.to(dtype=model.dtype).unflatten(-1, (model.actions, -1))
    if available is None:
        return scores, None
    mask = as_tensor("available", available).to(scores.device, torch.bool)
    if mask.shape not in (scores.shape[:-1], (model.actions,)):
        raise InputError(f"available has shape {list(mask.shape)}, expected {list(scores.shape[:-1])}")
    return scores, mask
