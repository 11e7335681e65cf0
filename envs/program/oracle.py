"""The oracle: lazy evaluation as a local rule, in which demand moves one edge a microstep.

It could know at once which nodes the result needs, but an agent that reads its neighbours once a microstep could not,
and would learn to guess. Branches are taken by the values in the store, so the rule applies to any state that a learner
reaches.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from jaxtyping import Bool, Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.rollout import Labels
from tensegra.symbolic import Executor, Proposals, Status, Store, Verdict

from .encoding import TABLE, Feature, decode_small
from .language import BRANCHES, OPERATION_OF, OPERATIONS, Symbol
from .layout import LAZY, Layout

if TYPE_CHECKING:
    from .state import ProgramState

HINTS = ("demanded", "needs_first", "needs_second", "needs_third")

_OPERATION = np.array([OPERATIONS.index(OPERATION_OF[s]) if s in OPERATION_OF else -1 for s in Symbol])
# By symbol, then by the first operand: false, a failure (which is copied) or not there yet, true.
_BRANCH = np.array([(false, 0, true) for false, true in (BRANCHES.get(symbol, (0, 0)) for symbol in Symbol)])
_TRUTH = TABLE[:, Feature.TRUTH].astype(np.int64)


class Demand:
    """Which tokens are demanded and which operands they need, given those `needed` at the microstep before."""

    def __init__(
        self,
        layout: Layout,
        store: Store,
        arrived: NDArray[np.bool_],
        code: NDArray[np.int16],
        needed: Bool[Tensor, "batch token operand"],
    ) -> None:
        symbol, (targets, always, choosing, conditions) = layout.symbol, layout.wiring
        self._layout, self._store, self._arrived, self._targets = layout, store, arrived, targets
        truth = _TRUTH.take(code.take(conditions) * arrived.take(conditions))
        self._taken, self._read = _BRANCH[symbol.take(choosing), truth + 1], always.copy()
        self._read.put(self._taken * symbol.size + choosing, True)
        demanded = np.equal(symbol, int(Symbol.RESULT), order="C")
        demanded.reshape(-1)[targets.take(np.flatnonzero(needed.numpy().transpose(2, 0, 1)))] = True
        self.demanded = torch.from_numpy(demanded)
        self.needs: Bool[Tensor, "batch token operand"] = torch.from_numpy((self._read & demanded).transpose(1, 2, 0))

    @cached_property
    def status(self) -> Int64[Tensor, "batch token"]:
        return self._store.status()

    @cached_property
    def lazy(self) -> Bool[Tensor, "batch token"]:
        return torch.from_numpy(LAZY.take(self._layout.symbol))

    @cached_property
    def branch(self) -> Int64[Tensor, "batch token"]:
        """The operand that a lazy token copies. It is 0 until the condition has arrived."""
        branch = np.zeros_like(self._layout.symbol)
        branch.put(self._layout.wiring.choosing, self._taken)
        return torch.from_numpy(branch)

    @cached_property
    def decided(self) -> Bool[Tensor, "batch token"]:
        """It is known which operands the token reads: it is strict, or its condition has arrived."""
        return torch.from_numpy(~self.lazy.numpy() | self._arrived.take(self._targets[0]))

    @cached_property
    def supplied(self) -> Bool[Tensor, "batch token"]:
        """The token reads some operands, and they have all arrived."""
        return torch.from_numpy(self._read[0] & (self._arrived.take(self._targets) | ~self._read).all(0))


def label(state: "ProgramState", executor: Executor, *, recall: bool) -> Labels:
    """The oracle's label for each of the agent's heads. With `recall`, the read-out is labelled too."""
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
