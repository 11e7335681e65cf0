"""The derivations that are known of each answer, and how a move stands to them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from tensegra.problems.derivation.position import Move, Position
from tensegra.problems.derivation.search import Derivation, Execute, Step, searched, supplied
from tensegra.problems.examples import QUESTION, Example

FAILURES = ("operands", "order", "operation", "finished_early", "went_on", "underivable")
"""What the first step that left every known derivation got wrong, or that no derivation is known."""
_REMEMBERED = 100_000


class Derivations:
    """An example's own `derivation`, if that comes to its answer, or else the short ones that a search finds."""

    def __init__(self, names: Sequence[str], execute: Execute, max_steps: int) -> None:
        self._names, self._execute, self._max_steps = names, execute, max_steps
        self._known: dict[Example, list[Derivation]] = {}

    def known(self, example: Example) -> list[Derivation]:
        """Those that fit in an episode."""
        if example not in self._known:
            if len(self._known) > _REMEMBERED:
                self._known.clear()
            found, given, answer = [], tuple(example.values[QUESTION + 1 :]), example.answers[QUESTION]
            if example.derivation is not None:
                found = supplied(self._execute, given, self._expression(example, example.derivation), answer)
            found = found or searched(self._execute, given, answer)
            self._known[example] = [one for one in found if len(one) <= self._max_steps]
        return self._known[example]

    def good(self, position: Position) -> list[Move]:
        """The next moves of the known derivations that have come furthest. Unused nodes are taken first."""
        if position.answer is not None:
            return []
        known = [(len(one), _remaining(one, position.steps)) for one in self.known(position.example)]
        furthest, used = max((size - len(steps) for size, steps in known), default=0), position.used
        good: dict[Move, None] = {}
        for steps in (steps for size, steps in known if size - len(steps) == furthest):
            for step in steps[:-1] or steps:
                holders = ([n for n, v in enumerate(position.values) if v == side] for side in (step.left, step.right))
                lefts, rights = holders
                pairs = {(a, b): (a in used) + (b in used) for a in lefts for b in rights if a != b}
                for a, b in (pair for pair, worn in pairs.items() if worn == min(pairs.values())):
                    good[Move(step.operation, a, b, len(steps) == 1)] = None
                    if self._commutes(step):
                        good[Move(step.operation, b, a, len(steps) == 1)] = None
        return list(good)

    def failure(self, position: Position) -> str:
        """Which of `FAILURES` a failed episode is."""
        replayed = Position.of(position.example)
        if not self.known(position.example):
            return "underivable"
        for move, step in zip(position.moves, position.steps, strict=True):
            if move not in (good := self.good(replayed)):
                alike = [one for one in good if {one.left, one.right} == {move.left, move.right}]
                if move._replace(final=not move.final) in good:
                    return "finished_early" if move.final else "went_on"
                same_operation = any(one.operation == move.operation for one in alike)
                return "order" if same_operation else "operation" if alike else "operands"
            replayed = replayed.after(move, step.result)
        return "operands"  # Its other proposals were refused.

    def _expression(self, example: Example, part: Any) -> Any:
        """A part of the example's derivation, with each node's value and each operation's index."""
        if not isinstance(part, tuple):
            return example.values[part]
        if part[0] not in (names := self._names):
            raise example.refusal(f"its derivation has {part[0]!r:.60}, but the operations are {', '.join(names)}")
        return names.index(part[0]), *(self._expression(example, side) for side in part[1:])

    def _commutes(self, step: Step) -> bool:
        return bool(self._execute([(step.right, step.left)])[0][step.operation] == step.result)


def _remaining(derivation: Derivation, done: Derivation) -> list[Step]:
    """The steps still to take. The last is always among them, as it must be taken as a final move."""
    if not done:
        return list(derivation)
    left, steps = Counter(done), []
    for step in derivation[:-1]:
        if taken := next((one for one in (step, step.mirrored()) if left[one]), None):
            left[taken] -= 1
        else:
            steps.append(step)
    return [*steps, derivation[-1]]
