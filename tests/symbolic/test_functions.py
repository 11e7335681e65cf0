import math
import re
import sys
import types
from fractions import Fraction
from functools import cache, partial
from typing import Annotated, Any, Literal, NewType, Optional, TypeVar

import numpy as np
import pytest
import torch
from jaxtyping import Float
from torch import Tensor

from tensegra import InputError
from tensegra.symbolic import ARITHMETIC, Adds, Consumed, Effect, Failure, Rewires, functions_of, same

T = TypeVar("T")
Small = TypeVar("Small", int, str)
Node = NewType("Node", int)


def applied(operation, *rows):
    (function,) = functions_of([operation])
    columns = [np.fromiter(column, object, len(rows)) for column in zip(*rows, strict=True)]
    return ["failed" if isinstance(result, Failure) else result for result in function.apply(columns)]


def module(source):
    made = types.ModuleType("my_ops")
    exec(compile(source, "my_ops.py", "exec"), vars(made))
    return made


@pytest.mark.parametrize(
    ("hint", "accepted"),
    [
        (int, {int}),
        (float, {int, float}),
        (bool, {bool}),
        ("int | str", {int, str}),
        (Optional["str"], {str}),
        (Any, {int, float, bool, str, list, tuple}),
        (T, {int, float, bool, str, list, tuple}),
        (Small, {int, str}),
        (Node, {int}),
        (Literal["a", "b"], {str}),
        (tuple[int, ...], {list, tuple}),
        (Tensor, {int, float, bool, list, tuple}),
    ],
)
def test_an_annotation_says_what_is_accepted(hint, accepted):
    def operation(x: hint) -> int: ...

    (function,) = functions_of([operation])
    assert {kind for kind in (int, float, bool, str, list, tuple, type(None)) if function.accepts(0, kind)} == accepted


def test_a_module_gives_its_own_public_functions_by_name():
    source = """
from __future__ import annotations
from functools import cache, partial
from math import gcd
from os.path import join
from typing import NewType
Digit = NewType("Digit", int)
class Thing: ...
def _scale(x: int, by: int) -> int: return x * by
@cache
def zero() -> Digit: return 0
double = partial(_scale, by=2)
def add(a: Digit, b: int) -> int: return a + b
"""
    assert [function.signature for function in functions_of(module(source))] == [
        "add(int, int) -> int",
        "double(int) -> int",
        "zero() -> int",
    ]
    assert [function.name for function in functions_of(module(source + "__all__ = ['add']"))] == ["add"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(a, b: int) -> int: ...", "no annotation on `a`"),
        ("def f(a: int): ...", "no annotation on its result"),
        ("f = lambda a: a", "lambda"),
        ("def f(a: 'Missing') -> int: ...", "Missing"),
        ("def f(a: 3) -> int: ...", "not a type"),
        ("def main() -> None: ...", "underscore"),
        ("async def f(a: int) -> int: ...", "async"),
        ("def f(a: Consumed[int], b: Consumed[int]) -> int: ...", "one operand"),
    ],
)
def test_what_is_no_operation_is_refused_with_its_file_and_line(source, message):
    with pytest.raises(InputError, match=rf"my_ops\.py, line 2: .*{re.escape(message)}"):
        functions_of(module(f"from tensegra.symbolic import Consumed\n{source}"))


def test_two_operations_of_one_name_are_refused():
    def f(a: int) -> int: ...

    with pytest.raises(InputError, match="another operation is called 'f'"):
        functions_of([f, cache(f)])


def test_effects_are_read_from_the_annotations():
    def eat(own: int, other: Consumed[int | str]) -> Annotated[int, Adds("next")]: ...
    def jump(*ids: int) -> Annotated[int, Rewires("up")]: ...

    eats, jumps = functions_of([jump, eat])
    assert (eats.consumed, eats.effect, eats.relation, eats.variadic) == (1, Effect.ADD, "next", False)
    assert (jumps.arity, jumps.effect, jumps.relation, jumps.variadic) == (1, Effect.REWIRE, "up", True)


def test_defaults_are_kept_and_required_keywords_are_operands():
    def mixed(a: int, step: int = 100, *rest: int, times: int, extra: int = 0) -> list:
        return [a, step, rest, times, extra]

    assert applied(mixed, (1, 2, (3, 4))) == [[1, 100, (3, 4), 2, 0]]
    assert applied(partial(mixed, times=7), (1, ())) == [[1, 100, (), 7, 0]]


def test_a_constant_gives_as_many_rows_as_are_asked_for():
    def one() -> int:
        return 1

    assert functions_of([one])[0].apply([], rows=3).tolist() == [1, 1, 1]


def test_an_operation_of_the_executor_is_taken_as_it_is():
    operation = next(one for one in ARITHMETIC if len(one.inputs) == 2)
    operands = Fraction(6), Fraction(3)
    assert applied(operation, operands) == [operation.function(*operands)]


def test_each_bad_result_fails_alone():
    def pick(which: int) -> float:
        return [lambda: 1.5, lambda: 1 / 0, lambda: None, lambda: math.nan, lambda: "x", sys.exit, next_of_none][
            which
        ]()

    def next_of_none():
        return next(iter(()))

    rows = [(which,) for which in (0, 1, 2, 3, 4, 5, 6, 0)]
    assert applied(pick, *rows) == [1.5, *["failed"] * 6, 1.5]


def test_results_come_back_as_python_values():
    def total(xs: np.ndarray) -> int:
        return xs.sum()

    assert [(result, type(result)) for result in applied(total, ([1, 2],))] == [(3, int)]


def test_an_operation_cannot_change_what_it_is_given():
    def spoil(xs: list[list[int]], *more: list[int]) -> int:
        xs[0].append(9)
        more[0].clear()
        return len(xs.pop())

    nested, flat = [[1]], [2]
    assert applied(spoil, (nested, (flat,))) == [2]
    assert (nested, flat) == ([[1]], [2])


def test_rows_share_a_call_only_if_they_hold_the_same_objects():
    seen = []

    def first(items: list, others: list) -> str:
        seen.append(items)
        return repr(items[0]) + repr(others[0])

    (function,) = functions_of([first])
    one, true = [1], [True]
    columns = [np.fromiter(column, object) for column in ([one, true, one, one], [one, one, true, one])]
    assert function.apply(columns).tolist() == ["11", "True1", "1True", "11"]
    assert len(seen) == 3


def test_a_list_arrives_as_the_tuple_that_is_asked_for():
    def push(xs: tuple[int, ...], x: int) -> tuple[int, ...]:
        return xs + (x,)  # noqa: RUF005

    assert applied(push, ([1], 2), ((), 3)) == [(1, 2), (3,)]


def test_tensors_are_stacked_by_dtype_and_shape():
    calls = []

    def add(a: Tensor, b: Tensor) -> Tensor:
        calls.append((a.dtype, tuple(a.shape)))
        return a + b

    results = applied(add, (2**60, 1), (0.1, 0.2), (3, 4), ([1.0, 2.0], [3.0, 4.0]), (0.5, 0.5))
    assert results == [2**60 + 1, 0.1 + 0.2, 7, [4.0, 6.0], 1.0]
    assert calls == [(torch.int64, (2,)), (torch.float64, (2,)), (torch.float64, (1, 2))]


def test_only_the_guilty_rows_of_a_batch_fail():
    def divide(a: Tensor, b: Tensor) -> Tensor:
        return a // b

    rows = (6, 3), (1, 0), (8, 2), (0.0, 0.0), (9.0, 3.0), (2**70, 1), (["a"], ["b"])
    assert applied(divide, *rows) == [2, "failed", 4, "failed", 3.0, "failed", "failed"]


def test_whole_numbers_reach_an_operation_that_needs_floats():
    def mean(xs: Tensor) -> Tensor:
        return xs.mean(-1)

    def floating(x: Float[Tensor, " batch"]) -> Tensor:
        return x + x.is_floating_point()

    assert applied(mean, ([1, 2],), ([3, 5],)) == [1.5, 4.0]
    assert applied(floating, (1,)) == [2.0]


def test_a_variadic_operation_on_tensors_gets_a_stack_for_each_neighbour():
    def total(*xs: Tensor) -> Tensor:
        return torch.stack(xs).sum(0)

    assert applied(total, ((1, 2),), ((3, 4, 5),), ((6, 7),)) == [3, 12, 13]


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (0.1 + 0.2, 0.3, True),
        (0.1 + 0.2 - 0.3, 0, True),
        (1.001, 1, False),
        (10**20 + 1, 10**20, False),
        (10**400, 1.0, False),
        (math.inf, math.inf, True),
        ([1, (2.0, "a")], (1, [2, "a"]), True),
        ([1], [1, 1], False),
        (frozenset({1, 2}), [2, 1], True),
        ("1", 1, False),
        (np.array([1, 2]), [1, 2], True),
        (Failure("x"), Failure("x"), False),
    ],
)
def test_same(left, right, expected):
    assert same(left, right) is same(right, left) is expected


def test_a_number_is_not_broadcast_across_the_rows_of_a_batch_of_lists():
    def scaled(factor: Tensor, vector: Tensor) -> Tensor:
        return factor * vector

    (function,) = functions_of([scaled])
    columns = [np.fromiter(values, object) for values in ([2, 3], [[1, 10], [1, 10]])]
    assert function.apply(columns).tolist() == [[2, 20], [3, 30]]
