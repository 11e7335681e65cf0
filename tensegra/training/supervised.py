"""Learning a supervised task from its own losses."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.rollout import Episodes, HasSupervision, Task
from tensegra.rollout.task import predict
from tensegra.training.algorithm import Setup


@dataclass(frozen=True)
class Supervised:
    """Supervised learning: one gradient step on the sum of a `Task`'s losses, for each batch."""

    def check_setup(self, setup: Setup) -> None:
        if not isinstance(setup.env, Task):
            name = type(setup.env).__name__
            raise InputError(f"algorithm=supervised needs a task with examples and losses, and {name} is none")

    def supervision(self, env: Task) -> tuple[str, ...]:
        return tuple(env.supervision) if isinstance(env, HasSupervision) else ("the task's targets",)

    def update(
        self,
        env: Task,
        agent: object,
        episodes: Episodes,
        halting: Strategy | None,
        progress: float,
        descend: Callable[[Tensor], None],
    ) -> dict[str, float]:
        losses = env.losses(*predict(env, agent, episodes))
        descend(torch.stack(list(losses.values())).sum())
        return {f"loss/{name}": loss.item() for name, loss in losses.items()}
