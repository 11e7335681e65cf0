"""What an agent that derives an answer might keep track of: the parts of the step that the oracle would take next."""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Int64
from torch import Tensor

from tensegra.problems.derivation.position import DerivationState
from tensegra.problems.examples import QUESTION
from tensegra.rollout import FALSE_TRUE, Labels, Variable


def next_step(labels: Callable[[DerivationState], Labels], operations: Sequence[str]) -> dict[str, Variable]:
    """None has a value where no known derivation goes on."""

    def operation(state: DerivationState) -> Int64[Tensor, "batch row"]:
        move = labels(state).operation
        return move.where(move < 0, move % len(operations))

    def final(state: DerivationState) -> Int64[Tensor, "batch row"]:
        return labels(state).operation // len(operations)  # -1 stays so.

    def operand(state: DerivationState) -> Int64[Tensor, "batch row"]:
        operands, rows = labels(state).operands[:, QUESTION], torch.arange(state.rows)
        return (operands[..., None] == rows).any(1).long().where((operands[:, :1] >= 0) & (rows != QUESTION), -1)

    return {
        "operation": Variable(operation, operations, meaning="The next step's operation, in the question's row"),
        "final": Variable(final, FALSE_TRUE, meaning="The next step gives the answer, in the question's row"),
        "operand": Variable(operand, FALSE_TRUE, meaning="The next step reads this number"),
    }
