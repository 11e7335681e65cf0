"""Programs played by a table of rules, so that `algorithm=answers` can learn them with no oracle.

Nothing here says which operation a symbol means, which symbols branch, or where demand starts.
`_PRIORS` is what it does say.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from tensegra.problems.moves import OWN, TIMINGS, Moves
from tensegra.rollout import Labels
from tensegra.rollout.rules import Situation
from tensegra.symbolic.annotations import functions_of
from tensegra.symbolic.graph_store import Sort, Truth

from .encoding import TABLE, Feature
from .language import ANSWER, BRANCHES, MAX_OPERANDS, OPERATION_OF, OPERATIONS, Symbol
from .layout import RELATIONS
from .state import ProgramState

_ANSWER = OPERATIONS.index(ANSWER)
_PRIORS = (
    "a rule commits once, when its operands have arrived, and moves that read each neighbour are tried most",
    "only the result's rule may answer, and the episode then stops",
    "rules know which tokens are distractors and which token each edge leads to, so the labels for operands do too",
)


@dataclass(frozen=True)
class _Syntax:
    """What any sample of programs shows: how many edges each symbol has, and that a literal comes with a value."""

    symbols: tuple[str, ...]
    neighbourhoods: tuple[tuple[int, ...], ...]
    valued: tuple[bool, ...]
    relations: tuple[str, ...] = RELATIONS
    edge_values: tuple[bool, ...] = (False,) * MAX_OPERANDS
    alternatives: tuple[tuple[int, int], ...] = ()


def _syntax() -> _Syntax:
    edges = {symbol: len(operation.inputs) for symbol, operation in OPERATION_OF.items()}
    edges |= {symbol: 1 + max(sides) for symbol, sides in BRANCHES.items()}
    return _Syntax(
        symbols=tuple(symbol.name.lower() for symbol in Symbol),
        neighbourhoods=tuple(tuple(int(at < edges.get(symbol, 0)) for at in range(MAX_OPERANDS)) for symbol in Symbol),
        valued=tuple(symbol is Symbol.LITERAL for symbol in Symbol),
    )


def _kinds() -> NDArray[np.int8]:
    """The `Sort` and the `Truth` that each encoding shows."""
    sign, truth = TABLE[:, Feature.SIGN], TABLE[:, Feature.TRUTH]
    is_number, is_boolean = TABLE[:, Feature.IS_NUMBER] > 0, TABLE[:, Feature.IS_BOOLEAN] > 0
    sort = np.select([is_number, is_boolean], [Sort.NUMBER, Sort.BOOLEAN], Sort.OTHER)
    truth = np.select(
        [sort == Sort.OTHER, sign < 0, sign + truth > 0], [Truth.FAILURE, Truth.NEGATIVE, Truth.TRUE], Truth.FALSE
    )
    return np.asarray(np.stack([sort, truth], 1) * TABLE.any(1, keepdims=True), dtype=np.int8)


_KINDS = _kinds()


class ProgramRules:
    """The moves of the program environment. Each commits once, as soon as its operands have arrived."""

    def __init__(self) -> None:
        moves = Moves(functions_of(OPERATIONS), _syntax())
        names = [operation.name for operation in OPERATIONS]
        self._operation = np.array([*(names.index(function.name) for function in moves.functions), -1])[moves.function]
        # As a problem's answer is on a node, a program's is read at its result.
        menu, answers = moves.menu(lazy=True), self._operation == _ANSWER
        prior = menu.move_prior * ~(answers & (np.arange(len(Symbol)) != Symbol.RESULT)[:, None])
        prior, once = prior / prior.sum(1, keepdims=True), np.ones((len(moves.all), 1))
        self.menu = replace(
            menu, move_prior=prior, timings=TIMINGS[:1], timing_prior=once, early=menu.early[:, :1], priors=_PRIORS
        )
        taken = np.arange(moves.place.shape[1]) < np.array([len(move.operands) for move in moves.all])[:, None]
        # Each operand is a position, or next the node itself, or last nothing.
        columns = np.where(taken, np.where(moves.place == OWN, MAX_OPERANDS, moves.relation), MAX_OPERANDS + 1)
        self._operands = np.ascontiguousarray(columns.T)

    def situation(self, state: ProgramState) -> Situation:
        """The tokens that match an entity's key, the graph's edges between them, and the values that have arrived."""
        kind = _KINDS.take(state.code * state.arrived, 0)
        symbol = np.where(state.layout.node.numpy() < 0, -1, state.tokens.symbol.numpy())
        return Situation(symbol, kind, state.layout.operands.numpy(), np.zeros((*symbol.shape, 0), dtype=bool))

    def follow(self, state: ProgramState, move: NDArray[np.int64], due: NDArray[np.bool_]) -> Labels:
        """The episode stops once any node has pointed at an answer."""
        move, written, (batch, tokens) = np.maximum(move, 0), state.layout.operands.numpy(), move.shape
        operation, columns = self._operation.take(move), self._operands.take(move, 1)  # Operands come first here.
        row, own = tokens * np.arange(batch)[:, None], np.arange(tokens)
        around = np.empty((MAX_OPERANDS + 2, batch, tokens), dtype=np.int64)
        around[:MAX_OPERANDS], around[-2], around[-1] = written.transpose(2, 0, 1), own, -1
        operands = around.take(columns * move.size + (row + own))
        there = (state.arrived.take(row + operands) & (operands >= 0) | (columns > MAX_OPERANDS)).all(0)
        answers = operation == _ANSWER
        ready = due & (operation >= 0) & there & (state.store.operation < 0)
        ready &= ~(answers & state.withheld.numpy()[:, None])
        stop, operands = (ready & answers).any(1) | (state.answer.numpy() >= 0), np.stack(list(operands), 2)
        return Labels(*map(torch.from_numpy, (operation, operands, ready, np.where(ready, 1, -1), stop)))


rules = cache(ProgramRules)
