"""A distribution over actions, head by head, with the auxiliary outputs that trainers supervise."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.attention import DensePointer, EdgePointer
from tensegra.halting import Conclusion
from tensegra.rollout import Action
from tensegra.workspace.gates import Gate, Uniform, gumbel


@dataclass(frozen=True)
class Policy:
    """Logits. A head that the environment has no use for is None."""

    present: Bool[Tensor, "batch candidate"]
    operation: Float[Tensor, "batch candidate operation"]
    takes: Bool[Tensor, "operation operand"]
    """Each operation's arity, which is public."""
    gate: Gate
    pointer: EdgePointer | DensePointer | None = None
    fit: Float[Tensor, "batch candidate"] | None = None
    stop: Float[Tensor, " batch"] | None = None
    report: Float[Tensor, "batch candidate report"] | None = None
    hints: Float[Tensor, "batch candidate hint"] | None = None
    grounding: tuple[Tensor, ...] = ()
    """`[batch, candidate, entity + 1]` for each role, when the agent has just grounded its tokens in training."""
    self_supervised: Float[Tensor, " batch"] | None = None
    """A loss that needs no labels, for any trainer to add."""

    def choose(self, uniform: Uniform | None = None) -> tuple[Action, Int64[Tensor, "batch module"] | None]:
        """An action and the stop head's conclusion: a sample, or with None the mode."""
        logits = self.operation.detach()
        if uniform is not None:
            logits = logits + gumbel(uniform("operation", tuple(logits.shape[1:])))
        operation = logits.max(-1).indices
        takes = torch.embedding(self.takes, operation)
        operands = takes.long() if self.pointer is None else self._point(self.pointer, uniform).masked_fill(~takes, -1)
        commit = self.gate.choose(uniform)
        if self.fit is not None:
            commit = commit & (self.fit > 0)
        action = Action(
            operation, operands, commit, report=None if self.report is None else self.report.max(-1).indices
        )
        if self.stop is None:
            return action, None
        stops = self.stop > (0 if uniform is None else uniform("stop", ()).logit())
        return action, (stops * int(Conclusion.MATCH))[:, None]

    def _point(self, pointer: EdgePointer | DensePointer, uniform: Uniform | None) -> Tensor:
        if uniform is None:
            return pointer.mode()
        if isinstance(pointer, DensePointer):
            return pointer.sample(gumbel(uniform("operand", tuple(pointer.logits.shape[1:]))))
        # Noise is keyed by a pair's rank among those of its token, which does not depend on the rest of the batch.
        query = pointer.edges.query
        rank = torch.arange(len(query), device=query.device) - torch.searchsorted(query, query)
        ranks = int(rank.max()) + 1 if len(rank) else 1
        noise = uniform("operand", (self.present.shape[1], ranks, self.takes.shape[1]))
        return pointer.sample(gumbel(noise.flatten(0, 1)[query, rank]))
