"""The teacher: evaluation by demand, as a local rule that moves one edge a microstep.

It could know at once which nodes the result needs, but an agent that reads its neighbours once a microstep could not,
and would learn to guess. It takes branches by the values in the store, so it can label any state a learner reaches.
"""

import torch
from jaxtyping import Bool, Int64
from torch import Tensor

from tensegra.rollout import Labels
from tensegra.symbolic import Executor, Proposals, Status, Verdict

from .encoding import Feature, decode_small
from .language import BRANCHES, MAX_OPERANDS, OPERATION_OF, OPERATIONS, Symbol
from .state import ProgramState

HINTS = ("demanded", "needs_first", "needs_second", "needs_third")

_OPERATION = torch.tensor([OPERATIONS.index(OPERATION_OF[s]) if s in OPERATION_OF else -1 for s in Symbol])
_LAZY = torch.tensor([symbol in BRANCHES for symbol in Symbol])
# By symbol, then by the first operand: false, a failure (which is copied), true.
_BRANCH = torch.tensor([(false, 0, true) for false, true in (BRANCHES.get(symbol, (0, 0)) for symbol in Symbol)])


class Demand:
    """What the rule concludes from one state."""

    def __init__(self, state: ProgramState) -> None:
        symbol, operands = state.tokens.symbol, state.layout.operands
        exists, targets = operands >= 0, operands.clamp(min=0).flatten(1)
        self.status = state.store.status()
        settled = (self.status == Status.AVAILABLE) & ~state.provisional
        arrived = settled.gather(1, targets).view_as(operands)
        truth = state.content[..., Feature.TRUTH].gather(1, operands[..., 0].clamp(min=0)).long()

        self.lazy = _LAZY[symbol]
        self.branch: Int64[Tensor, "batch token"] = _BRANCH[symbol, truth + 1] * arrived[..., 0]
        self.decided = ~self.lazy | arrived[..., 0]
        position = torch.arange(MAX_OPERANDS)
        read = exists & (~self.lazy[..., None] | (position == 0) | (position == self.branch[..., None]))
        self.supplied: Bool[Tensor, "batch token"] = exists[..., 0] & (arrived | ~read).all(-1)
        consumers = torch.zeros_like(symbol).scatter_add(1, targets, state.needs.flatten(1).long())
        self.demanded = (consumers > 0) | (symbol == Symbol.RESULT)
        self.needs = read & self.demanded[..., None]


def label(state: ProgramState, executor: Executor, *, recall: bool) -> Labels:
    """The teacher's target for every head."""
    demand, symbol, layout = Demand(state), state.tokens.symbol, state.layout
    operation = _OPERATION[symbol].masked_fill(layout.node < 0, -1)
    chosen = layout.operands.gather(2, demand.branch[..., None])[..., 0].masked_fill(~demand.decided, -1)
    operands = torch.stack([chosen, layout.operands[..., 1].masked_fill(demand.lazy, -1)], -1)

    is_result = symbol == Symbol.RESULT
    ready = demand.demanded & demand.supplied & (demand.status == Status.EMPTY) & ~(is_result & state.withheld[:, None])
    verdict = executor.check(state.store, Proposals(operation, operands, demand.supplied))
    returned = (demand.status == Status.AVAILABLE) & (symbol != Symbol.LITERAL)
    return Labels(
        operation=operation,
        operands=operands,
        ready=ready,
        fit=(verdict != Verdict.TYPE_MISMATCH).long().masked_fill(~demand.supplied, -1),
        stop=(ready & is_result).any(1) | (state.answer >= 0) & ~state.withheld,
        report=decode_small(state.content).masked_fill(~returned, -1) if recall else None,
        hints=torch.cat([demand.demanded[..., None], demand.needs], -1),
        entity=layout.entity,
    )
