"""Derivations of an answer from given numbers: reading one that is supplied, and searching for the short ones."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from tensegra.symbolic import Failure
from tensegra.symbolic.functions import same

MAX_PAIRS = 5_000
"""A search gives up at the length at which it would have to combine more pairs of partial results than this."""
_remembered = lru_cache(maxsize=2**15, typed=True)  # The jobs of a sweep ask the same again.


class Step(NamedTuple):
    """One operation. It names its operands by value, so nodes that hold the same value can stand in for each other."""

    operation: int
    left: Any
    right: Any
    result: Any

    def mirrored(self) -> "Step":
        return Step(self.operation, self.right, self.left, self.result)


Derivation = tuple[Step, ...]
"""In an order in which it can be carried out. The last step gives the answer."""


Execute = Callable[[Sequence[tuple[Any, Any]]], Sequence[tuple[Any, ...]]]
"""For each pair of operands, each operation's result or `Failure`."""


class _Tree(NamedTuple):
    value: Any
    leaves: int
    """A bit for each given number that it uses."""
    steps: Derivation


@_remembered
def searched(execute: Execute, given: tuple[Any, ...], answer: Any, *, thorough: bool = True) -> list[Derivation]:
    """All the derivations of one or two steps that use no number twice; or else of three; or else of two that do.

    One step may reach the answer by coincidence, so it does not end the search. Unless `thorough`, it does, and
    none has three steps.
    """
    found: list[Derivation] = []
    for reuse, most in ((False, 2 + thorough), (True, 2)):
        for length, trees in enumerate(_trees(execute, given, most, reuse=reuse), 1):
            found += [tree.steps for tree in trees if _reaches(tree.value, answer)]
            if found and length > thorough:
                break
        if found:
            break
    return list(dict.fromkeys(found))


@_remembered
def supplied(execute: Execute, given: tuple[Any, ...], expression: Any, answer: Any) -> list[Derivation]:
    """An expression's derivation, and its rearrangements: those of the same length from the same numbers.

    `expression` is a number, or an operation's index and two expressions. There is none if it takes one node as
    both operands, or does not come to the answer.
    """
    held, steps, leaves = Counter(given), list[Step](), []

    def value_of(part: Any) -> Any:
        if not isinstance(part, tuple):
            leaves.append(part)
            return part
        left, right = value_of(part[1]), value_of(part[2])
        if isinstance(left, Failure) or isinstance(right, Failure) or (left == right and held[left] < 2):
            return Failure("it cannot be played")
        result = execute([(left, right)])[0][part[0]]
        steps.append(Step(part[0], left, right, result))
        held[result] += 1
        return result

    if not same(value_of(expression), answer) or not steps:
        return []
    found = [tuple(steps)]
    if len(steps) > 1 and not Counter(leaves) - Counter(given):
        *_, longest = _trees(execute, leaves, len(steps), reuse=False)
        found += [tree.steps for tree in longest if len(tree.steps) == len(steps) and _reaches(tree.value, answer)]
    return list(dict.fromkeys(found))


def _reaches(value: Any, answer: Any) -> bool:
    """As `same`, which is slow on fractions."""
    return same(value, answer) if float in (type(value), type(answer)) else bool(value == answer)


def _trees(execute: Execute, given: Sequence[Any], most: int, *, reuse: bool) -> Iterator[list[_Tree]]:
    """The expressions of one step, then those of two, and so on. Of mirror images with one value, only the first."""
    levels = [[_Tree(value, 1 << at, ()) for at, value in enumerate(given)]]
    for length in range(1, most + 1):
        sides = [(levels[n], levels[length - 1 - n]) for n in range(length)]
        if length > 1 and sum(len(lefts) * len(rights) for lefts, rights in sides) > 4 * MAX_PAIRS:
            return
        pairs = [
            (a, b) for side in sides for a, b in product(*side) if a is not b and (reuse or not a.leaves & b.leaves)
        ]
        if length > 1 and len(pairs) > MAX_PAIRS:
            return
        level, made = [], {}
        for (a, b), values in zip(pairs, execute([(a.value, b.value) for a, b in pairs]), strict=True):
            made[id(a), id(b)], mirror = values, made.get((id(b), id(a)))
            for operation, value in enumerate(values):
                if not isinstance(value, Failure) and (mirror is None or mirror[operation] != value):
                    steps = (*a.steps, *b.steps, Step(operation, a.value, b.value, value))
                    level.append(_Tree(value, a.leaves | b.leaves, steps))
        levels.append(level)
        yield level
