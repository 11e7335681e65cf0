"""Evaluation by demand, as a local rule that moves one edge a microstep.

The teacher could know at once which nodes the result needs, but an agent that reads its neighbours once a microstep
could not, and would learn to guess. Branches are taken by the values in the store, so the rule applies to any state
that a learner reaches.
"""

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.symbolic import Status

from .encoding import Feature
from .language import BRANCHES, MAX_OPERANDS, Symbol
from .layout import Layout

_LAZY = np.array([symbol in BRANCHES for symbol in Symbol])
# By symbol, then by the first operand: false, a failure (which is copied), true.
_BRANCH = np.array([(false, 0, true) for false, true in (BRANCHES.get(symbol, (0, 0)) for symbol in Symbol)])
_POSITIONS = np.arange(MAX_OPERANDS)[:, None, None]


class Demand:
    """What the rule concludes from one state, given what each token needed at the microstep before."""

    def __init__(
        self,
        symbols: Int64[Tensor, "batch token"],
        layout: Layout,
        status: Int64[Tensor, "batch token"],
        provisional: Bool[Tensor, "batch token"],
        content: Float[Tensor, "batch token content"],
        needed: Bool[Tensor, "batch token operand"],
    ) -> None:
        symbol, (exists, targets) = symbols.numpy(), layout.wiring
        arrived = ((status.numpy() == int(Status.AVAILABLE)) & ~provisional.numpy()).take(targets)
        truth = content.numpy()[..., Feature.TRUTH].take(targets[0]).astype(np.int64)
        lazy = _LAZY.take(symbol)
        branch = _BRANCH.take(3 * symbol + truth + 1) * arrived[0]
        read = exists & (~lazy | (_POSITIONS == 0) | (branch == _POSITIONS))
        demanded = symbol == int(Symbol.RESULT)
        demanded.put(targets[needed.numpy().transpose(2, 0, 1)], True)

        self.status = status
        self.lazy = torch.from_numpy(lazy)
        self.branch: Int64[Tensor, "batch token"] = torch.from_numpy(branch)
        self.decided = torch.from_numpy(~lazy | arrived[0])
        self.supplied: Bool[Tensor, "batch token"] = torch.from_numpy(exists[0] & (arrived | ~read).all(0))
        self.demanded = torch.from_numpy(demanded)
        self.needs: Bool[Tensor, "batch token operand"] = torch.from_numpy((read & demanded).transpose(1, 2, 0))
