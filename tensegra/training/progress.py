"""How far training has come: its records, and the best checkpoint so far."""

import math
from copy import deepcopy
from dataclasses import dataclass, field

from torch import Tensor, nn

from tensegra.training.pairing import NO_BATCHES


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
