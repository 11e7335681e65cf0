"""Truncated backpropagation through time, for an algorithm that learns while its episodes are being played."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from jaxtyping import Bool
from torch import Tensor

from tensegra.batches import CPU, detach, move


class Window:
    """Gathers the losses of one rollout, and takes a gradient step after each window of microsteps.

    A window is counted in live episodes, so that the few long ones at the end of a batch get no noisy steps of their
    own. Give `carry` to the rollout, `add` each microstep's losses from its `watch`, and call `finish` after it.

    Args:
        microsteps: Between gradient steps, while all the `episodes` of the batch are live.
        descend: Takes a gradient step on a loss.
        weights: Of the losses, by name. Any other has weight 1.
    """

    def __init__(
        self,
        microsteps: int,
        episodes: int,
        descend: Callable[[Tensor], None],
        weights: Mapping[str, float] | None = None,
    ) -> None:
        self._size, self._descend, self._weights = microsteps * episodes, descend, weights or {}
        self.microsteps = self._learned = 0
        self._uncounted, self._live = list[Tensor](), episodes
        """The number of live episodes at each microstep since the last count, and at that count."""
        self._losses: dict[str, list[Tensor]] = defaultdict(list)
        self._totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))

    def add(self, losses: Iterable[tuple[str, Tensor]], live: Bool[Tensor, " batch"]) -> None:
        """One microstep's losses by name, each summed over the `live` episodes."""
        for name, loss in losses:
            self._losses[name].append(loss)
        self._uncounted.append(live.sum())

    def carry(self, memory: Any) -> Any:
        """The agent's memory for the next microstep, cut from its graph if a gradient step has just been taken."""
        # On a device a count is a wait, so none is taken until the window may be full.
        if self.microsteps + self._live * len(self._uncounted) - self._learned >= self._size:
            self._count()
        if self.microsteps - self._learned < self._size:
            return memory
        self._learn()
        return detach(memory)

    def finish(self) -> dict[str, float]:
        """Learn from what is left, and give each `loss/NAME`, unweighted, for one microstep of one episode."""
        self._learn()
        return {f"loss/{name}": float(total) / self.microsteps for name, total in move(self._totals, CPU).items()}

    def _learn(self) -> None:
        self._count()
        sums = {name: torch.stack(losses).sum() for name, losses in self._losses.items()}
        if self.microsteps > self._learned:  # On a device, the loop may run on after the last episode has ended.
            weighted = [loss * self._weights.get(name, 1.0) for name, loss in sums.items()]
            self._descend(torch.stack(weighted).sum() / self._size)
        for name, loss in sums.items():
            self._totals[name] = self._totals[name] + loss.detach()
        self._losses.clear()
        self._learned = self.microsteps

    def _count(self) -> None:
        if self._uncounted:
            counts = torch.stack(self._uncounted).tolist()
            self.microsteps, self._live, self._uncounted = self.microsteps + sum(counts), counts[-1], []
