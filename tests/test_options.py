"""The checks on numeric options."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tensegra.errors import InputError
from tensegra.options import NOT_NEGATIVE, POSITIVE, SHARE, check_ranges, real_number, whole_number


@pytest.mark.parametrize("flushed", [False, True])
@pytest.mark.parametrize(
    ("allowed", "inside", "outside", "words"),
    [
        (POSITIVE, (1e-300, 7), (0, 0.0, -1), "be positive"),
        (NOT_NEGATIVE, (0, 7.5), (-1e-9,), "not be negative"),
        (SHARE, (0, 1), (-0.1, 1.1), "be between 0 and 1"),
    ],
)
def test_a_range_has_the_same_ends_when_the_command_line_flushes_denormals(allowed, inside, outside, words, flushed):
    torch.set_flush_denormal(flushed)
    try:
        for value in inside:
            check_ranges(SimpleNamespace(rate=value), rate=allowed)
        for value in (*outside, math.nan, math.inf):
            with pytest.raises(InputError, match=f"rate must {words}, got {value}"):
                check_ranges(SimpleNamespace(rate=value), rate=allowed)
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("three", [3, np.int32(3), np.array(3), torch.tensor(3)])
def test_a_number_of_any_type_becomes_pythons(three):
    found = whole_number("n", three, 3, 3), real_number("x", three, 3, 3)
    assert (found, tuple(map(type, found))) == ((3, 3), (int, float))


@pytest.mark.parametrize("check", [whole_number, real_number])
@pytest.mark.parametrize("value", [True, np.True_, "1", None, torch.ones(1), math.nan, math.inf, 10**400, -1, 6])
def test_anything_else_is_refused_by_name(check, value):
    with pytest.raises(InputError, match=r"^size must be"):
        check("size", value, 0, 5)
