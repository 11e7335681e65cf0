"""A kernel's view of the model: its arrays in their shapes, the beliefs that it is given, and loops over both."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import accumulate
from operator import or_
from typing import Any

from tensegra.inference.arrays import TOLERANCE
from tensegra.inference.kernels.vectors import cells, clear
from tensegra.jit.control import Code


class Model:
    """What the filter and the tree share. An item is one belief or sequence, and a row has `each` of them."""

    def __init__(self, code: Code, x: Any, learning: bool = False) -> None:
        self.code, self.x, self.learning = code, x, learning
        *self.starts, self.width = accumulate(x.states, initial=0)
        self.factors = [slice(start, start + size) for start, size in zip(self.starts, x.states, strict=True)]
        code.unroll = 2 if self.width <= 4 else 1  # With so few states, the time would go to loops and scratch space.
        self.given = x.belief.view(self.width)
        # Each array comes with its gradient.
        last = x.actions if x.action_dependent else 1
        self.A = [self.argument(f"A{m}", size, self.joint(x.A_on[m]), last) for m, size in enumerate(x.observations)]
        self.B = [
            self.argument(f"B{f}", size, self.joint(x.B_on[f]), max(x.settings[f]) + 1)
            for f, size in enumerate(x.states)
        ]

    def argument(self, name: str, *shape: int) -> tuple[Any, Any]:
        """An array in this shape; and, if learning, its gradient, set to 0."""
        slope = getattr(self.x, f"d_{name}").view(*shape) if self.learning else None
        if slope is not None:
            clear(self.code, slope)
        return getattr(self.x, name).view(*shape), slope

    def scratch(self, length: Any, *shape: int) -> Any:
        return self.code.scratch(self.given.element, length, *shape)

    def scratch_and_slope(self, length: Any, *shape: int) -> tuple[Any, Any]:
        return self.scratch(length, *shape), self.scratch(length, *shape) if self.learning else None

    def joint(self, factors: Sequence[int]) -> int:
        return math.prod(self.x.states[factor] for factor in factors)

    def states(self, factors: Sequence[int]) -> Iterator[tuple[Any, list[Any]]]:
        """A loop over the joint states of some factors: each one's number, and the places of its parts in a belief."""
        for state, parts in cells(self.code, [self.x.states[factor] for factor in factors]):
            yield state, [part + self.starts[factor] for part, factor in zip(parts, factors, strict=True)]

    def rows(self, first: Any, last: Any) -> Iterator[tuple[Any, Callable[[], Iterator[Any]]]]:
        """A loop over the runs of items that have the same A and B: the row, and a way to loop over its items."""
        each = self.x.each.where(reduce(or_, (array.length > 1 for array, _ in self.A + self.B)), self.given.length)
        for row in self.code.range(first // each, (last - 1) // each + 1):
            start, end = row * each, (row + 1) * each
            yield row, partial(self.code.range, start.at_least(first), end.at_most(last))

    def check_belief(self, item: Any) -> None:
        with self.code.when(self.x.validate > 0):
            for factor in self.factors:
                given = self.given[item, factor]
                sound = (abs(given.sum() - 1) < TOLERANCE) & (abs(given) - given).sum().equals(0)
                self.code.require(sound, "a belief is no distribution")

    def keep_slope(self, item: Any, slope: Any) -> None:
        with self.code.when(self.x.d_belief.length > 0):
            self.x.d_belief.view(self.width)[item, :] = slope
