"""Learning a supervised task from its own losses."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.rollout import Episodes, HasSupervision, Task
from tensegra.rollout.task import predict


@dataclass(frozen=True)
class Supervised:
    """One gradient step on each batch."""

    def supervision(self, env: object) -> tuple[str, ...]:
        task = _task(env)
        return tuple(task.supervision) if isinstance(task, HasSupervision) else ("the task's targets",)

    def update(
        self,
        env: object,
        agent: object,
        episodes: Episodes,
        halting: Strategy | None,
        progress: float,
        descend: Callable[[Tensor], None],
    ) -> dict[str, float]:
        task = _task(env)
        losses = task.losses(*predict(task, agent, episodes))
        descend(torch.stack(list(losses.values())).sum())
        return {f"loss/{name}": loss.item() for name, loss in losses.items()}


def _task(env: object) -> Task:
    if not isinstance(env, Task):
        raise InputError(f"algorithm=supervised needs a task such as env=dynamics, and {type(env).__name__} is none")
    return env
