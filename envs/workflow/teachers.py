"""The teachers whose moves imitation learns. Each reads the public state alone."""

import numpy as np
import torch
from jaxtyping import Int64
from numpy.typing import NDArray
from torch import Tensor

from .features import observe
from .public import Move, PublicState
from .scripted import CostAware, Recompute, first_of

# A look-up and a reuse cost a fee each, and about half of the look-ups are in vain.
_FEES_WORTH_A_LOOK_UP = 3
# A risk is run only if its expected loss, this many times over, is less than the price of a check.
_CAUTION = 1.5


def taught_moves(teacher: str, public: PublicState, fee: float) -> Int64[Tensor, "batch token"]:
    """The moves of the teacher of this name. `fee` is in mean step costs."""
    if teacher == "frugal":
        return _frugal(public, fee)
    if teacher == "validate_all":
        return _validate_all(public)
    return {"cost_aware": CostAware, "recompute": Recompute}[teacher]().moves(observe(public))


def _frugal(public: PublicState, fee: float) -> Int64[Tensor, "batch token"]:
    """Buys each doubted requirement's version once, from the lowest bidder, and does dear work last.

    Reading a requirement settles it for all its readers. So each open reader bids what reading it would add to its own
    cost, and the requirement bids its probe. The other readers reuse meanwhile: if it has changed, they are revised.
    A step that costs more than the mean runs only when nothing cheaper is left, since a late change would waste it.
    """
    instance, idle = public.instance, public.stalls.idle.numpy()[:, None]
    cost, check, risk, unit = (part.numpy() for part in (instance.cost, instance.check, instance.risk, instance.unit))
    open_, stale, fees = public.open.numpy(), public.stale.numpy(), fee * unit
    loss = _CAUTION * risk * ~public.checked.numpy()

    def reads(tokens: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return instance.over_reads(tokens.astype(np.float32)) > 0

    # A stale parent or grandparent. Looking further up saves little, and an agent would need a round for each level.
    behind = reads(stale | reads(stale))
    looks_up = open_ & ~public.retrieved.numpy() & (cost >= _FEES_WORTH_A_LOOK_UP * fees)
    informed = open_ & ~looks_up
    due = informed & public.ready.numpy() & ~behind
    reading = np.minimum(check, cost - fees)
    doubted = loss > reading.clip(min=0)
    computes = ~public.records.held.numpy() | public.findings.any().numpy() | (doubted & (cost < check + risk * cost))

    bid = np.where(informed, np.where(computes | doubted, 0, reading), np.inf).astype(np.float32)
    lowest, unread = instance.least_of_readers(bid), instance.requirement.numpy() & (loss > 0)
    wins = bid <= instance.most_of_reads(np.where(unread & (lowest <= np.minimum(check, loss)), lowest, -np.inf))
    needed = instance.over_readers((due | (instance.step.numpy() & ~open_)).astype(np.float32)) > 0
    computes |= wins & (cost - fees < check)

    revises = stale & ~behind
    choices = [
        (Move.STOP, instance.result.numpy() & (idle >= 2)),
        (Move.WAIT, ((due & computes) | revises) & (cost > unit) & (idle == 0)),
        (Move.REVISE, revises),
        (Move.PROBE, unread & needed & (check < np.minimum(lowest, loss))),
        (Move.RETRIEVE, looks_up),
        (Move.COMPUTE, due & computes),
        (Move.VALIDATE, due & (doubted | wins)),
        (Move.REUSE, due),
    ]
    return first_of([(move, torch.from_numpy(tokens)) for move, tokens in choices])


def _validate_all(public: PublicState) -> Int64[Tensor, "batch token"]:
    """The moves of `ValidateAll`, computed faster from the state itself. Later lines take precedence."""
    open_, stale, behind = public.open.numpy(), public.stale.numpy(), public.behind.numpy()
    due = public.ready.numpy() & ~behind
    move = due * np.where(public.checked.numpy(), int(Move.REUSE), int(Move.VALIDATE))
    move[due & (~public.records.held.numpy() | public.findings.any().numpy())] = int(Move.COMPUTE)
    move[open_ & ~public.retrieved.numpy()] = int(Move.RETRIEVE)
    move[stale & ~behind] = int(Move.REVISE)
    move[public.instance.result.numpy() & ~(open_ | stale).any(1, keepdims=True)] = int(Move.STOP)
    return torch.from_numpy(move)
