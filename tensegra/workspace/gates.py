"""Which candidates commit: distributions over the commit mask, from each candidate's readiness."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid, pad, softplus

Uniform = Callable[[str, tuple[int, ...]], Tensor]

# Not -inf, whose product with a probability of 0 is NaN.
NEVER = -1e4


def gumbel(uniform: Tensor) -> Tensor:
    """Added to logits, this makes their argmax a sample."""
    return -(-uniform.log()).log()


def binary_entropy(logits: Tensor) -> Tensor:
    """In nats, of a coin with these logits."""
    return softplus(logits) - logits * logits.sigmoid()


@runtime_checkable
class Gate(Protocol):
    """Built from `readiness [batch, candidate]` logits and `present`."""

    def __init__(self, readiness: Tensor, present: Tensor) -> None: ...

    def choose(self, uniform: Uniform | None) -> Bool[Tensor, "batch candidate"]:
        """A sample, or with None the mode."""

    def log_prob(self, commit: Bool[Tensor, "batch candidate"]) -> Float[Tensor, " batch"]:
        """Of this mask; or, where the gate cannot open that wide, of any part of it that the gate can give."""

    def entropy(self) -> Float[Tensor, " batch"]: ...

    def marginal(self) -> Float[Tensor, "batch candidate"]:
        """The probability that each candidate commits."""

    def vetoed(self, fit: Float[Tensor, "batch candidate"]) -> "Gate":
        """The distribution that is left when each commit stands only with probability `sigmoid(fit)`."""


@dataclass(frozen=True)
class LocalGate:
    """Each candidate decides for itself, so any number may commit at once."""

    readiness: Float[Tensor, "batch candidate"]
    present: Bool[Tensor, "batch candidate"]

    def choose(self, uniform: Uniform | None) -> Bool[Tensor, "batch candidate"]:
        threshold = 0 if uniform is None else uniform("commit", tuple(self.present.shape[1:])).logit()
        return (self.readiness > threshold) & self.present

    def log_prob(self, commit: Bool[Tensor, "batch candidate"]) -> Float[Tensor, " batch"]:
        target = commit.to(self.readiness)
        return -(binary_cross_entropy_with_logits(self.readiness, target, reduction="none") * self.present).sum(1)

    def entropy(self) -> Float[Tensor, " batch"]:
        return (binary_entropy(self.readiness) * self.present).sum(1)

    def marginal(self) -> Float[Tensor, "batch candidate"]:
        return self.readiness.sigmoid() * self.present

    def vetoed(self, fit: Float[Tensor, "batch candidate"]) -> "LocalGate":
        # The odds against a commit are those of not ready, of not fit, and of neither.
        against = torch.stack([-self.readiness, -fit, -self.readiness - fit]).logsumexp(0)
        return LocalGate(-against, self.present)


class GlobalGate:
    """One decision for the whole workspace: the single candidate that commits, or none."""

    def __init__(self, readiness: Float[Tensor, "batch candidate"], present: Bool[Tensor, "batch candidate"]) -> None:
        self.present = present
        self.log_p = pad(readiness.masked_fill(~present, NEVER), (1, 0)).log_softmax(1)  # "None" comes first.

    def choose(self, uniform: Uniform | None) -> Bool[Tensor, "batch candidate"]:
        noise = 0 if uniform is None else gumbel(uniform("commit", tuple(self.log_p.shape[1:])))
        chosen = (self.log_p + noise).argmax(1, keepdim=True)
        return chosen == torch.arange(1, self.log_p.shape[1], device=chosen.device)

    def log_prob(self, commit: Bool[Tensor, "batch candidate"]) -> Float[Tensor, " batch"]:
        acceptable = torch.cat([~commit.any(1, keepdim=True), commit], 1)
        return self.log_p.masked_fill(~acceptable, -torch.inf).logsumexp(1)

    def entropy(self) -> Float[Tensor, " batch"]:
        return -(self.log_p.exp() * self.log_p).sum(1)

    def marginal(self) -> Float[Tensor, "batch candidate"]:
        return self.log_p[:, 1:].exp()

    def vetoed(self, fit: Float[Tensor, "batch candidate"]) -> "GlobalGate":
        none = (self.log_p + pad(logsigmoid(-fit), (1, 0))).logsumexp(1, keepdim=True)
        return GlobalGate(self.log_p[:, 1:] + logsigmoid(fit) - none, self.present)


@dataclass(frozen=True)
class OpenGate:
    """A gate that commits every candidate at every microstep."""

    readiness: Float[Tensor, "batch candidate"]
    present: Bool[Tensor, "batch candidate"]

    def choose(self, uniform: Uniform | None) -> Bool[Tensor, "batch candidate"]:
        return self.present

    def log_prob(self, commit: Bool[Tensor, "batch candidate"]) -> Float[Tensor, " batch"]:
        return self.entropy()

    def entropy(self) -> Float[Tensor, " batch"]:
        return self.readiness.new_zeros(len(self.present))

    def marginal(self) -> Float[Tensor, "batch candidate"]:
        return self.present.to(self.readiness)

    def vetoed(self, fit: Float[Tensor, "batch candidate"]) -> LocalGate:
        return LocalGate(fit, self.present)
