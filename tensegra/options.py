"""Checks on options. Each refusal names the option, its limit and what was given."""

import math
import reprlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from numbers import Integral, Real
from typing import Any

from tensegra.errors import InputError, suggest

Range = tuple[float, float]
"""Both ends are allowed."""

SHARE: Range = (0, 1)
POSITIVE: Range = (sys.float_info.min, sys.float_info.max)  # Anything smaller is 0 where denormals are flushed.
NOT_NEGATIVE: Range = (0, sys.float_info.max)
_WORDS = {POSITIVE: "be positive", NOT_NEGATIVE: "not be negative"}


def check_ranges(config: object, **ranges: Range) -> None:
    """Refuse an option of a config that lies outside its range. NaN lies outside all of them.

    An option may also be None, which passes, or a pair `(low, high)`, which must be in order.
    """
    for name, (least, most) in ranges.items():
        value, rule = getattr(config, name), _WORDS.get((least, most), f"be between {least} and {most:,}")
        if isinstance(value, Sequence):
            low, high = value
            if not least <= low <= high <= most:
                raise InputError(f"{name} must {rule}, and be a range in order, got [{low}, {high}]")
        elif value is not None and not least <= value <= most:
            raise InputError(f"{name} must {rule}, got {value}")


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a value that is none of the choices."""
    if value not in (known := list(map(str, choices))):
        raise InputError(f"unknown {name} {value!r:.60}; {suggest(str(value).lower(), known)}")


def whole_number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> int:
    """An argument of any type as an int. A bool is refused: YAML reads `yes` and `on` as one."""
    if type(value) is not int:
        value = _scalar(value)
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise InputError(f"{name} must be a whole number, got {describe(value)}")
    number = int(value)
    if not least <= number <= most:
        raise _outside(name, "a whole number", number, least, most)
    return number


def real_number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    """An argument of any type as a finite float."""
    if type(value) is not float:
        value = _scalar(value)
        if isinstance(value, bool) or not isinstance(value, Real):
            raise InputError(f"{name} must be a number, got {describe(value)}")
    # Phrased so that NaN fails too, and so that a huge int is refused before float() overflows on it.
    if not abs(value) <= sys.float_info.max:
        raise InputError(f"{name} must be finite, got {reprlib.repr(value)}")
    if not least <= float(value) <= most:
        raise _outside(name, "a finite number", value, least, most)
    return float(value)


def plain(value: Any) -> Any:
    """With dicts and lists in place of dataclasses and of other containers, such as Hydra's."""
    if is_dataclass(value) and not isinstance(value, type):
        return {option.name: plain(getattr(value, option.name)) for option in fields(value) if option.init}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, Sequence) and not isinstance(value, str | bytes) else value


def describe(value: object) -> str:
    """A value and its type, short enough for a one-line message."""
    return "None" if value is None else f"{type(value).__name__} {reprlib.repr(value)}"


def _scalar(value: Any) -> Any:
    """A tensor or an array with no axes stands for its number."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _outside(name: str, kind: str, value: object, least: float, most: float) -> InputError:
    span = f"of at least {least}" if most == math.inf else f"in the range {least} to {most}"
    return InputError(f"{name} must be {kind} {span}, got {reprlib.repr(value)}")
