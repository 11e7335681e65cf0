"""What an agent that executes a program might keep track of. Each variable has a value in some of the tokens."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.rollout import FALSE_TRUE, Variable
from tensegra.symbolic import Status

from .encoding import FALSE, Feature
from .language import Symbol
from .state import ProgramState

ByToken = Float[Tensor, "batch token"]


def _first_operand(state: ProgramState) -> Int64[Tensor, "batch token"]:
    return state.layout.operands[..., 0].clamp(min=0)


def _returned(state: ProgramState, kind: Feature) -> Bool[Tensor, "batch token"]:
    computed = (state.demand.status == Status.AVAILABLE) & (state.tokens.symbol != Symbol.LITERAL)
    return computed & (state.content[..., kind] > 0)


def _choosing(state: ProgramState) -> Bool[Tensor, "batch token"]:
    """The conditionals, `and`s and `or`s. One that has committed still passes demand to the branch that it took."""
    return state.demand.lazy & (state.layout.node >= 0)


def _truth(state: ProgramState) -> ByToken:
    readers = torch.zeros_like(state.layout.node).scatter_add(1, _first_operand(state), _choosing(state).long())
    tested = _returned(state, Feature.IS_BOOLEAN) & (readers > 0)
    return (state.content[..., Feature.TRUTH] > 0).float().where(tested, torch.nan)


def _assign_truth(state: ProgramState, values: ByToken) -> ProgramState:
    """The oracle branches on `code`, and the return shows it. The store keeps the exact value, for operations."""
    code = np.where(values.isnan().numpy(), state.code, FALSE + (values > 0).numpy())
    return replace(state, code=code.astype(state.code.dtype))


def _condition(state: ProgramState) -> ByToken:
    return _truth(state).gather(1, _first_operand(state)).where(_choosing(state), torch.nan)


def _assign_condition(state: ProgramState, values: ByToken) -> ProgramState:
    episode, token = (~values.isnan()).nonzero().unbind(1)
    tests = episode, _first_operand(state)[episode, token]
    return _assign_truth(state, torch.full_like(values, torch.nan).index_put(tests, values[episode, token]))


def _of_open(state: ProgramState, fact: Bool[Tensor, "batch token"]) -> ByToken:
    """A fact about the operations that have yet to commit."""
    waiting = (state.layout.node >= 0) & (state.demand.status == Status.EMPTY) & (state.tokens.symbol != Symbol.RESULT)
    return fact.float().where(waiting, torch.nan)


VARIABLES = {
    "condition": Variable(
        _condition, FALSE_TRUE, _assign_condition, "A computed condition's truth, in the row that branches on it"
    ),
    "truth": Variable(_truth, FALSE_TRUE, _assign_truth, "The same, in the row that computed it"),
    "demand": Variable(
        lambda state: _of_open(state, state.demand.demanded), FALSE_TRUE, meaning="Demand has reached the operation"
    ),
    "ready": Variable(
        lambda state: _of_open(state, state.demand.demanded & state.demand.supplied),
        FALSE_TRUE,
        meaning="The operation is demanded, and its operands have arrived",
    ),
    "magnitude": Variable(
        lambda state: state.content[..., Feature.MAGNITUDE].where(_returned(state, Feature.IS_NUMBER), torch.nan),
        meaning="The rough size of a computed number, as its return shows it",
    ),
}
