"""Imitation's teacher."""

import numpy as np
import torch
from jaxtyping import Int64
from torch import Tensor

from .situation import Move, Situation


def taught(situation: Situation) -> Int64[Tensor, "batch token"]:
    """The moves of `ValidateAll`, read off the situation with no observation between. Later lines take precedence."""
    open_, stale, behind = situation.open.numpy(), situation.stale.numpy(), situation.behind.numpy()
    due = situation.ready.numpy() & ~behind
    move = due * np.where(situation.checked.numpy(), int(Move.REUSE), int(Move.VALIDATE))
    move[due & (~situation.records.held.numpy() | situation.findings.any().numpy())] = int(Move.COMPUTE)
    move[open_ & ~situation.retrieved.numpy()] = int(Move.RETRIEVE)
    move[stale & ~behind] = int(Move.REVISE)
    move[situation.plan.result.numpy() & ~(open_ | stale).any(1, keepdims=True)] = int(Move.STOP)
    return torch.from_numpy(move)
