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


def _binary(name: str, function: Callable[[Fraction, Fraction], Fraction | int], *, divides: bool = False) -> Operation:
    def bounded(left: Fraction, right: Fraction) -> Fraction:
        if divides and not right:
            raise ZeroDivisionError("division by zero")
        result = function(left, right)
        result = result if isinstance(result, Fraction) else Fraction(result)
        above, below = result.as_integer_ratio()
        if abs(above) >= _TOO_LARGE or below >= _TOO_LARGE:
            raise OverflowError(f"a number grew past the limit of {MAX_DIGITS:,} digits")
        return result

    return Operation(name, (NUMBER, NUMBER), NUMBER, bounded)


ARITHMETIC = (
    _binary("add", operator.add),
    _binary("sub", operator.sub),
    _binary("mul", operator.mul),
    _binary("div", operator.truediv, divides=True),
    _binary("floordiv", operator.floordiv, divides=True),
    _binary("mod", operator.mod, divides=True),
    _binary("min", min),
    _binary("max", max),
    Operation("neg", (NUMBER,), NUMBER, operator.neg),
    Operation("pos", (NUMBER,), NUMBER, operator.pos),
    Operation("abs", (NUMBER,), NUMBER, abs),
    Operation("lt", (NUMBER, NUMBER), BOOLEAN, operator.lt),
    Operation("le", (NUMBER, NUMBER), BOOLEAN, operator.le),
    Operation("gt", (NUMBER, NUMBER), BOOLEAN, operator.gt),
    Operation("ge", (NUMBER, NUMBER), BOOLEAN, operator.ge),
    Operation("eq", (GENERIC, GENERIC), BOOLEAN, operator.eq),
    Operation("ne", (GENERIC, GENERIC), BOOLEAN, operator.ne),
    Operation("not", (BOOLEAN,), BOOLEAN, operator.not_),
    Operation("copy", (GENERIC,), GENERIC, lambda value: value),
)
