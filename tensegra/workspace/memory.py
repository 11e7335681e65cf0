"""What the workspace agent carries from one microstep to the next."""

from dataclasses import replace
from typing import Any

from jaxtyping import Bool
from torch import Tensor

from tensegra.attention import TokenEdges
from tensegra.batches import batched
from tensegra.rollout import Observation
from tensegra.workspace.grounding import Shown, resized
from tensegra.workspace.parts import Binding, Rows


@batched
class Memory:
    """The workspace, the graph as it was carried onto the rows, and what the parts keep."""

    state: Rows
    binding: Binding | None = None
    neighbours: TokenEdges | None = None
    edges: TokenEdges | None = None
    """The neighbours, and their inverses."""
    held: Any = None
    """The encoder's."""
    prepared: Any = None
    """The attention's."""
    reading: Any = None
    """The perception's."""
    shown: Shown | None = None
    present: Bool[Tensor, "batch row"] | None = None
    last: Any = None
    """In a large workspace, the last microstep, from which `tensegra.workspace.frontier` tells what has changed."""

    def following(self, observation: Observation) -> tuple["Memory", bool]:
        """The memory for the graph as it now is, and whether that has changed. A binding lasts as long as its keys."""
        if (shown := self.shown) is not None and shown.still(observation):
            return self, False
        now = Shown.of(observation)
        if shown is not None and shown.same_keys(observation):
            return replace(self, shown=now, present=observation.present), not shown.same_edges(observation)
        state, held, prepared = kept = self.state, self.held, self.prepared
        if self.present is not None:
            state, held, prepared = resized(kept, self.present, observation.present.shape[1])
        return Memory(state, held=held, prepared=prepared, shown=now, present=observation.present), True
