"""Exact rational arithmetic, comparison and negation: the built-in operations."""

import operator
from collections.abc import Callable
from fractions import Fraction

from tensegra.symbolic.operations import GENERIC, Operation, Type

NUMBER = Type("number", Fraction)
BOOLEAN = Type("boolean", bool)

MAX_DIGITS = 50_000
"""The most digits in a numerator or denominator. Repeated squaring would otherwise exhaust memory in 40 operations."""

_TOO_LARGE = 10**MAX_DIGITS


def _binary(name: str, function: Callable[[int, int, int, int], tuple[int, int]]) -> Operation:
    """`function(a, b, c, d)` gives the numerator and denominator for a/b and c/d, in half of `Fraction`'s own time."""

    def bounded(left: Fraction, right: Fraction) -> Fraction:
        (a, b), (c, d) = left.as_integer_ratio(), right.as_integer_ratio()
        above, below = function(a, b, c, d)
        result = Fraction(above, below)
        if abs(above) + abs(below) >= _TOO_LARGE and max(map(abs, result.as_integer_ratio())) >= _TOO_LARGE:
            raise OverflowError(f"a number grew past the limit of {MAX_DIGITS:,} digits")
        return result

    return Operation(name, (NUMBER, NUMBER), NUMBER, bounded)


def _comparison(name: str) -> Operation:
    compare = getattr(operator, name)

    def compared(left: Fraction, right: Fraction) -> bool:
        (a, b), (c, d) = left.as_integer_ratio(), right.as_integer_ratio()
        return compare(a * d, c * b)  # type: ignore[no-any-return]

    return Operation(name, (NUMBER, NUMBER), BOOLEAN, compared)


def _divisor(number: int) -> int:
    if not number:
        raise ZeroDivisionError("division by zero")
    return number


ARITHMETIC = (
    _binary("add", lambda a, b, c, d: (a * d + c * b, b * d)),
    _binary("sub", lambda a, b, c, d: (a * d - c * b, b * d)),
    _binary("mul", lambda a, b, c, d: (a * c, b * d)),
    _binary("div", lambda a, b, c, d: (a * d, _divisor(c) * b)),
    _binary("floordiv", lambda a, b, c, d: (a * d // (_divisor(c) * b), 1)),
    _binary("mod", lambda a, b, c, d: (a * d % (_divisor(c) * b), b * d)),
    _binary("min", lambda a, b, c, d: (a, b) if a * d <= c * b else (c, d)),
    _binary("max", lambda a, b, c, d: (a, b) if a * d >= c * b else (c, d)),
    Operation("neg", (NUMBER,), NUMBER, operator.neg),
    Operation("pos", (NUMBER,), NUMBER, operator.pos),
    Operation("abs", (NUMBER,), NUMBER, abs),
    *map(_comparison, ("lt", "le", "gt", "ge")),
    Operation("eq", (GENERIC, GENERIC), BOOLEAN, operator.eq),
    Operation("ne", (GENERIC, GENERIC), BOOLEAN, operator.ne),
    Operation("not", (BOOLEAN,), BOOLEAN, operator.not_),
    Operation("copy", (GENERIC,), GENERIC, lambda value: value),
)
