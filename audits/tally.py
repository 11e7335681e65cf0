"""Per-episode columns that are filled in as the loop plays, in whatever batches it does."""

from collections import defaultdict

import torch
from jaxtyping import Int64
from torch import Tensor

from tensegra.rollout import Episodes, Moment


class Tally:
    """Sums over each episode's own microsteps."""

    def __init__(self, episodes: Episodes) -> None:
        self._sorted, self._order = episodes.index.sort()
        self.columns: dict[str, Tensor] = defaultdict(lambda: torch.zeros(len(episodes), dtype=torch.double))

    def rows(self, moment: Moment) -> Int64[Tensor, " batch"]:
        """Where this batch's episodes are in each column."""
        return self._order[torch.searchsorted(self._sorted, moment.episodes.index)]

    def add(self, moment: Moment, **counts: Tensor) -> None:
        """Add to the live episodes' columns."""
        rows = self.rows(moment)
        for name, count in counts.items():
            self.columns[name][rows] += count * moment.live
