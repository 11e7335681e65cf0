"""The record of a training: its updates, its best weights, and digests that show whether two runs are paired."""

import hashlib
import math
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from tensegra.rollout import Episodes

NO_BATCHES = hashlib.sha256().hexdigest()
"""The digest of a run that has drawn nothing."""


@dataclass(frozen=True)
class Update:
    """One update's figures. Those named `selection/…` come from the agent's own greedy play on the selection split."""

    step: int
    figures: dict[str, float]
    batches: str = NO_BATCHES
    """A digest of the episodes of every update so far."""
    restored: bool = False
    """It was made before training was resumed, and comes from the saved state."""


@dataclass
class Progress:
    """With the agent, the optimiser, the algorithm and the random state, this decides the rest of training."""

    best_weights: dict[str, Tensor]
    best_step: int = 0
    best_score: tuple[float, ...] = (-math.inf, -math.inf)
    updates: list[Update] = field(default_factory=list)

    def consider(self, agent: nn.Module, step: int, score: tuple[float, float]) -> None:
        """Keep these weights if they are the best. In a tie, those that have trained for longer are."""
        if score >= self.best_score:
            self.best_score, self.best_step, self.best_weights = score, step, deepcopy(agent.state_dict())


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
