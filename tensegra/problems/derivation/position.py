"""The state of a derivation: the moves so far, and the values that they have made."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensegra.batches import batched
from tensegra.problems.derivation.search import Derivation, Step
from tensegra.problems.examples import QUESTION, Example
from tensegra.symbolic import Verdict
from tensegra.symbolic.functions import same


class Move(NamedTuple):
    """A proposal of the question's node. If it is `final`, its result is the answer."""

    operation: int
    left: int
    right: int
    final: bool


@dataclass(frozen=True, eq=False)
class Position:
    """One episode's state. Each admitted move but a final one has added a node, after the example's own."""

    example: Example
    values: tuple[Any, ...]
    moves: tuple[Move, ...] = ()
    steps: Derivation = ()
    verdict: Verdict = Verdict.NOT_PROPOSED
    microsteps: int = 0

    @classmethod
    def of(cls, example: Example) -> "Position":
        """Before the first move."""
        return cls(example, tuple(example.values))

    @property
    def held(self) -> range:
        """The nodes that hold a value, which are all but the question's."""
        return range(QUESTION + 1, len(self.values))

    @property
    def used(self) -> set[int]:
        return {node for move in self.moves for node in (move.left, move.right)}

    @property
    def answer(self) -> Any:
        """The agent's, or None until it has finished."""
        return self.steps[-1].result if self.moves and self.moves[-1].final else None

    @property
    def right(self) -> bool:
        return self.answer is not None and same(self.answer, self.example.answers[QUESTION])

    def after(self, move: Move, result: Any) -> "Position":
        step = Step(move.operation, self.values[move.left], self.values[move.right], result)
        values = self.values if move.final else (*self.values, result)
        return Position(
            self.example, values, (*self.moves, move), (*self.steps, step), Verdict.ADMITTED, self.microsteps + 1
        )


@batched
class DerivationState:
    positions: NDArray[np.object_]
    rows: int
    """Candidates in each episode, with room for the results to come."""
