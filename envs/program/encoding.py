"""A value as the features that an agent sees, in a literal's token or in a return."""

import math
from collections.abc import Mapping
from enum import IntEnum
from fractions import Fraction
from functools import lru_cache
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.symbolic import Failure

from .language import Value

SMALL = 16
"""Integers from -SMALL to SMALL are shown exactly. Of other numbers, only the sign and rough size."""

_BITS = (2 * SMALL).bit_length()


class Feature(IntEnum):
    """Positions in the encoding. The binary digits of `value + SMALL` follow them, as ±1."""

    IS_NUMBER = 0
    IS_BOOLEAN = 1
    IS_FAILURE = 2
    TRUTH = 3
    SIGN = 4
    MAGNITUDE = 5
    IS_SMALL = 6


WIDTH = len(Feature) + _BITS


def small_class(value: Value | None) -> int:
    """`value + SMALL` for a small integer, else -1."""
    if isinstance(value, Fraction) and value.denominator == 1 and abs(value.numerator) <= SMALL:
        return value.numerator + SMALL
    return -1


def encode(value: Value) -> tuple[float, ...]:
    """The features of one value."""
    if isinstance(value, bool):
        return _TRUE if value else _FALSE
    if isinstance(value, Failure):
        return _FAILURE
    above, below = value.as_integer_ratio()
    return _number((above > 0) - (above < 0), above.bit_length() - below.bit_length(), small_class(value))


@lru_cache(maxsize=4096)
def _number(sign: int, bits: int, small: int) -> tuple[float, ...]:
    known = {Feature.IS_NUMBER: 1.0, Feature.SIGN: float(sign), Feature.MAGNITUDE: math.tanh(bits / 8)}
    digits = [1.0, *(1.0 if small >> bit & 1 else -1.0 for bit in range(_BITS))] if small >= 0 else []
    return _features({**known, **dict(enumerate(digits, Feature.IS_SMALL))})


def _features(known: Mapping[Any, float]) -> tuple[float, ...]:
    return tuple(known.get(position, 0.0) for position in range(WIDTH))


_FALSE, _TRUE = (_features({Feature.IS_BOOLEAN: 1.0, Feature.TRUTH: truth}) for truth in (-1.0, 1.0))
_FAILURE = _features({Feature.IS_FAILURE: 1.0})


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
