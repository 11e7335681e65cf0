"""Loops and reductions that the kernels share."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import mul
from typing import Any

from tensegra.inference.arrays import FLOOR
from tensegra.jit.control import Code

LANES = 64
"""The widest vector that is made by choice."""
ALL = slice(None)


def own(array: Any, row: Any) -> Any:
    """The place of a row in an array that the batch may share."""
    return row.where(array.length > 1, 0)


def cells(code: Code, sizes: Sequence[int]) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """A loop over an array of these sizes: the flat index, and the index along each axis."""
    if not sizes:
        yield 0, ()
        return
    for outer, indices in cells(code, sizes[:-1]):
        for index in code.range(0, sizes[-1]):
            yield index + outer * sizes[-1], (*indices, index)


def product(values: Iterable[Any]) -> Any:
    return reduce(mul, values)


def without(values: Sequence[Any], *places: int) -> list[Any]:
    return [value for place, value in enumerate(values) if place not in places]


def divisor(number: int, most: int) -> int:
    """The greatest divisor up to `most`, or 1."""
    return max(part for part in range(1, max(most, 1) + 1) if number % part == 0)


def sum_rows(rows: Any, width: int) -> Any:
    """Add up, by halves, the rows of this width that lie end to end in a vector."""
    if rows.lanes == width:
        return rows
    half = rows.lanes // width // 2 * width
    total = sum_rows(rows[:half] + rows[half : 2 * half], width)
    return total if rows.lanes == 2 * half else total + rows[2 * half :]


def safe_log(probability: Any) -> Any:
    """As `arrays.safe_log`. The product keeps a NaN, which the logarithm would not."""
    return probability.times_plus(0, probability.at_least(FLOOR).log())


def through_safe_log(slope: Any, probability: Any) -> Any:
    return (slope / probability).where(probability >= FLOOR, 0)


def softmax(logits: Any) -> Any:
    greatest = logits
    while greatest.lanes > 1:
        half = (greatest.lanes + 1) // 2
        greatest = greatest[:half].at_least(greatest[-half:])
    weights = (logits - greatest.sum()).exp()
    return weights / weights.sum()


def clear(code: Code, array: Any) -> None:
    flat, wide = array.view(), array.view(16)
    for index in code.range(0, wide.length):
        wide[index, :] = 0
    for index in code.range(wide.length * 16, flat.length):
        flat[index] = 0
