"""Digests that show whether two runs started from the same weights and were given the same batches."""

import hashlib
from typing import Any

import torch
from torch import Tensor, nn

from tensegra.rollout import Episodes

NO_BATCHES = hashlib.sha256().hexdigest()
"""The digest of a run that has drawn nothing."""


def with_batch(digest: str, episodes: Episodes) -> str:
    """The digest of the batches so far, and then this one. Their order and their boundaries count."""
    return hashlib.sha256(f"{digest}/{episodes.seed}/{episodes.split}/{episodes.index.tolist()}".encode()).hexdigest()


def describe_weights(agent: object) -> dict[str, dict[str, Any]]:
    """A short digest and the shape of each parameter that a checkpoint would hold."""
    weights: dict[str, Tensor] = {}
    if isinstance(agent, nn.Module):
        kept = agent.state_dict().keys()
        weights = {name: weight for name, weight in agent.named_parameters() if name in kept}
    return {
        "initial_weights": {name: _digest(weight) for name, weight in weights.items()},
        "shapes": {name: "x".join(map(str, weight.shape)) for name, weight in weights.items()},
    }


def _digest(weight: Tensor) -> str:
    content = weight.detach().cpu().contiguous().view(-1).view(torch.uint8)
    return hashlib.sha256(content.numpy().data).hexdigest()[:16]
