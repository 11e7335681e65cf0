"""A distribution over actions, head by head, with the auxiliary outputs that trainers supervise."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor
from torch.nn.functional import logsigmoid

from tensegra.attention import DensePointer, EdgePointer
from tensegra.halting import Conclusion
from tensegra.rollout import Action
from tensegra.workspace.gates import NEVER, Gate, Uniform, binary_entropy, gumbel
from tensegra.workspace.logits import gate_logits, pointer_logits, with_gate_logits, with_pointer_logits

_TENSORS = ("present", "operation", "fit", "stop", "report", "hints", "self_supervised", "value", "readout", "pooled")


@dataclass(frozen=True)
class Policy:
    """A distribution over typed proposals, as the logits of each head. One that has no use here is None."""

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
    value: Float[Tensor, " batch"] | None = None
    """A critic's estimate of the return from here on, in whatever units its trainer sets."""
    readout: Float[Tensor, "batch candidate readout"] | None = None
    pooled: Float[Tensor, "batch pooled"] | None = None
    row_stop: Float[Tensor, "batch candidate"] | None = None
    """If `stop` is the greatest of a logit from each candidate, those logits."""

    def choose(self, uniform: Uniform | None = None) -> tuple[Action, Int64[Tensor, "batch module"] | None]:
        """An action and the stop head's conclusion: a sample, or with None the mode."""
        logits = self.operation.detach()
        if uniform is not None:
            logits = logits + gumbel(uniform("operation", tuple(logits.shape[1:])))
        operation = logits.max(-1).indices
        takes = torch.embedding(self.takes, operation)
        operands = takes.long() if self.pointer is None else self._point(self.pointer, uniform).masked_fill(~takes, -1)
        if uniform is None:
            commit = self.gate.choose(None) if self.fit is None else self.gate.choose(None) & (self.fit > 0)
        else:
            commit = self._commits().choose(uniform)
        report = None if self.report is None else self.report.max(-1).indices
        readout, pooled = (None if head is None else head.detach() for head in (self.readout, self.pooled))
        stop, conclusions = self.conclude(uniform)
        action = Action(operation, operands, commit, report=report, stop=stop, readout=readout, pooled=pooled)
        return action, conclusions

    def conclude(self, uniform: Uniform | None = None) -> tuple[Tensor | None, Int64[Tensor, "batch module"] | None]:
        """Whether the stop head stops, and that as a `Conclusion`."""
        if self.stop is None:
            return None, None
        stops = self.stop > (0 if uniform is None else uniform("stop", ()).logit())
        return stops, (stops * int(Conclusion.MATCH))[:, None]

    def log_prob(self, action: Action) -> Float[Tensor, " batch"]:
        """Of the commit mask, the operations and operands of the candidates that commit, and `stop` if it is set.

        What the other candidates propose has no effect, so it is summed out. The report is never sampled.
        """
        proposal = self._log_operation().gather(-1, action.operation[..., None])[..., 0]
        if self.pointer is not None:
            proposal = proposal + self.pointer.log_prob(action.operands).sum(-1)
        total = self._commits().log_prob(action.commit) + proposal.where(action.commit & self.present, 0).sum(1)
        if self.stop is None or action.stop is None:
            return total
        return total + logsigmoid(self.stop.where(action.stop, -self.stop))

    def entropy(self) -> Float[Tensor, " batch"]:
        """Of the distribution that `log_prob` scores, exactly, in nats."""
        log_p, commits = self._log_operation(), self._commits()
        p = log_p.exp()
        proposal = -(p * log_p).sum(-1)
        if self.pointer is not None:
            proposal = proposal + ((p @ self.takes.to(p)) * self.pointer.entropy()).sum(-1)
        total = commits.entropy() + (commits.marginal() * proposal).sum(1)
        return total if self.stop is None else total + binary_entropy(self.stop)

    def parts(self) -> dict[str, Tensor]:
        """Each head's logits with the batch axis first, so that episodes can be recorded and patched one by one."""
        parts = {name: getattr(self, name) for name in _TENSORS} | {"gate": gate_logits(self.gate)}
        parts["pointer"] = None if self.pointer is None else pointer_logits(self.pointer)
        return {name: part for name, part in parts.items() if part is not None}

    def with_parts(self, parts: dict[str, Tensor]) -> "Policy":
        """The inverse of `parts`."""
        heads: dict[str, Any] = {name: parts[name] for name in _TENSORS if name in parts}
        if "gate" in parts:
            heads["gate"] = with_gate_logits(self.gate, parts["gate"])
        if self.pointer is not None:
            heads["pointer"] = with_pointer_logits(self.pointer, parts["pointer"])
        return replace(self, **heads)

    def _log_operation(self) -> Tensor:
        return self.operation.clamp(min=NEVER).log_softmax(-1)

    def _commits(self) -> Gate:
        """A candidate commits if it is ready and its operands fit. A sample draws both."""
        return self.gate if self.fit is None else self.gate.vetoed(self.fit)

    def _point(self, pointer: EdgePointer | DensePointer, uniform: Uniform | None) -> Tensor:
        if uniform is None:
            return pointer.mode()
        if isinstance(pointer, DensePointer):
            return pointer.sample(gumbel(uniform("operand", tuple(pointer.logits.shape[1:]))))
        # Noise is keyed by a pair's rank among those of its token, which does not depend on the rest of the batch.
        query, (rank, ranks) = pointer.edges.query, pointer.edges.ranks
        noise = uniform("operand", (self.present.shape[1], ranks, self.takes.shape[1]))
        return pointer.sample(gumbel(noise.flatten(0, 1)[query, rank]))
