"""Checks on a strategy's arguments, shared by the constructors and `from_config`."""

import reprlib
from numbers import Integral, Real

from tensegra.errors import InputError

# Counters are compared as signed 64-bit integers.
MAX_COUNT = 10**18


def whole_number(name: str, value: object) -> int:
    """`value` as an int. A bool is refused: YAML reads `yes` and `on` as one."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} must be a whole number, got {describe(value)}")
    if abs(int(value)) > MAX_COUNT:
        raise InputError(f"{name} must be no larger than {MAX_COUNT:.0e} in size")
    return int(value)


def real_number(name: str, value: object) -> float:
    """`value` as a finite float."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputError(f"{name} must be a number, got {describe(value)}")
    # Phrased so that NaN fails too, and so that a huge int is refused before float() overflows on it.
    if value < -MAX_COUNT or not value <= MAX_COUNT:
        raise InputError(f"{name} must be finite and no larger than {MAX_COUNT:.0e} in size")
    return float(value)


def check_counts(least: int, **counts: object) -> None:
    """Require each named count to be a whole number, `least` or more."""
    for name, value in counts.items():
        if whole_number(name, value) < least:
            raise InputError(f"{name} must be at least {least}, got {value}")


def describe(value: object) -> str:
    """A value and its type, short enough for a one-line message."""
    return "None" if value is None else f"{type(value).__name__} {reprlib.repr(value)}"
