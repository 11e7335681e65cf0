"""A value as the features that an agent sees, in a literal's token or in a return."""

import math
from collections.abc import Iterable
from enum import IntEnum
from fractions import Fraction

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from tensegra.symbolic import Failure

from .language import Value

SMALL = 16
"""Integers from -SMALL to SMALL are shown exactly. Of other numbers, only the sign and rough size."""

_BITS = (2 * SMALL).bit_length()
# Past this difference in bits between a numerator and its denominator, the magnitude is ±1 in single precision.
_SATURATED = 80


class Feature(IntEnum):
    """Positions in the encoding. The binary digits of `value + SMALL` follow them, as ±1."""

    IS_NUMBER = 0
    IS_BOOLEAN = 1
    IS_FAILURE = 2
    TRUTH = 3
    SIGN = 4
    MAGNITUDE = 5
    IS_SMALL = 6


NAMES = (*(feature.name.lower() for feature in Feature), *(f"bit{bit}" for bit in range(_BITS)))
WIDTH = len(NAMES)
FALSE = 1
"""Its code. That of true is the next."""


def small_class(value: Value | None) -> int:
    """`value + SMALL` for a small integer, else -1."""
    if isinstance(value, Fraction) and value.denominator == 1 and abs(value.numerator) <= SMALL:
        return value.numerator + SMALL
    return -1


def encode(value: Value) -> tuple[float, ...]:
    """The features of one value."""
    known: dict[int, float]
    if isinstance(value, bool):
        known = {Feature.IS_BOOLEAN: 1.0, Feature.TRUTH: 1.0 if value else -1.0}
    elif isinstance(value, Failure):
        known = {Feature.IS_FAILURE: 1.0}
    else:
        above, below = value.as_integer_ratio()
        size, small = math.tanh((above.bit_length() - below.bit_length()) / 8), small_class(value)
        known = {Feature.IS_NUMBER: 1.0, Feature.SIGN: float((above > 0) - (above < 0)), Feature.MAGNITUDE: size}
        if small >= 0:
            known |= enumerate([1.0, *(1.0 if small >> bit & 1 else -1.0 for bit in range(_BITS))], Feature.IS_SMALL)
    return tuple(known.get(position, 0.0) for position in range(WIDTH))


def codes(values: Iterable[Value]) -> NDArray[np.int16]:
    """The row of `TABLE` that has each value's features."""
    return np.fromiter(map(_code, values), np.int16)


def _code(value: Value) -> int:
    if isinstance(value, bool):
        return FALSE + value
    if isinstance(value, Failure):
        return 3
    above, below = value.as_integer_ratio()
    if below == 1 and -SMALL <= above <= SMALL:
        return 4 + SMALL + above
    bits = above.bit_length() - below.bit_length()
    if abs(bits) > _SATURATED:
        bits = _SATURATED if bits > 0 else -_SATURATED
    return 5 + 2 * (SMALL + _SATURATED + bits) + (above > 0)


_SIZES = [Fraction(7, 5) * Fraction(2) ** bits for bits in range(-_SATURATED, _SATURATED + 1)]
_EXAMPLES: list[Value] = [False, True, Failure(""), *map(Fraction, range(-SMALL, SMALL + 1))]
_EXAMPLES += [sign * size for size in _SIZES for sign in (-1, 1)]
TABLE = np.array([(0,) * WIDTH, *map(encode, _EXAMPLES)], np.float32)
"""Every encoding: of no value, the truth values, a failure, the small integers, and each rough size and sign."""


def decode_small(content: Float[Tensor, "*batch content"]) -> Tensor:
    """`small_class` of the values behind these features."""
    digits = (content[..., len(Feature) :] > 0) << torch.arange(_BITS)
    return torch.where(content[..., Feature.IS_SMALL] > 0, digits.sum(-1), -1)


def falsify(content: Float[Tensor, "*batch content"]) -> Float[Tensor, "*batch content"]:
    """The features of another value of the same type: the other truth value, or another small integer.

    A failure has no other value, and stays as it is.
    """
    integers = torch.tensor([encode(Fraction(value)) for value in range(-SMALL, SMALL + 1)], device=content.device)
    other = integers[(decode_small(content) + SMALL + 1) % len(integers)]
    flipped = content.clone()
    flipped[..., Feature.TRUTH] *= -1
    return torch.where(content[..., Feature.IS_NUMBER, None] > 0, other, flipped)
