"""The teacher: what evaluation by demand would do next."""

import numpy as np
import torch

from tensegra.rollout import Labels
from tensegra.symbolic import Executor, Proposals, Status, Verdict

from .encoding import decode_small
from .language import OPERATION_OF, OPERATIONS, Symbol
from .state import ProgramState

HINTS = ("demanded", "needs_first", "needs_second", "needs_third")

_OPERATION = np.array([OPERATIONS.index(OPERATION_OF[s]) if s in OPERATION_OF else -1 for s in Symbol])


def label(state: ProgramState, executor: Executor, *, recall: bool) -> Labels:
    """The teacher's target for every head."""
    demand, symbol, written = state.demand, state.tokens.symbol.numpy(), state.layout.operands.numpy()
    supplied, status, withheld = demand.supplied.numpy(), demand.status.numpy(), state.withheld.numpy()
    operation = torch.from_numpy(np.where(state.layout.node.numpy() < 0, -1, _OPERATION.take(symbol)))
    taken = written.take(demand.branch.numpy() + np.arange(0, written.size, written.shape[2]).reshape(symbol.shape))
    first, second = np.where(demand.decided.numpy(), taken, -1), np.where(demand.lazy.numpy(), -1, written[..., 1])
    operands = torch.from_numpy(np.stack([first, second], -1))

    result = symbol == int(Symbol.RESULT)
    ready = demand.demanded.numpy() & supplied & (status == int(Status.EMPTY)) & ~(result & withheld[:, None])
    verdict = executor.check(state.store, Proposals(operation, operands, demand.supplied)).numpy()
    returned = (status == int(Status.AVAILABLE)) & (symbol != int(Symbol.LITERAL))
    return Labels(
        operation=operation,
        operands=operands,
        ready=torch.from_numpy(ready),
        fit=torch.from_numpy(np.where(supplied, verdict != int(Verdict.TYPE_MISMATCH), -1)),
        stop=torch.from_numpy((ready & result).any(1) | (state.answer.numpy() >= 0) & ~withheld),
        report=decode_small(state.content).where(torch.from_numpy(returned), -1) if recall else None,
        hints=torch.cat([demand.demanded[..., None], demand.needs], -1),
        entity=state.layout.entity,
    )
