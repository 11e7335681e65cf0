import math
import sys
from concurrent.futures import ThreadPoolExecutor
from operator import lshift, mul

import pytest

from tensegra.symbolic import guard
from tensegra.symbolic.guard import TOO_LARGE, TOO_SLOW, Guard, Limits, size_of

needs_timer = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no timer of processor time")


@pytest.fixture
def tight(monkeypatch):
    monkeypatch.setattr(guard, "FIRST_SECONDS", 0.01)
    return Guard(Limits.around([7]))


def run(within, call, *rows):
    return within.map(call, list(zip(*rows, strict=True)))


@pytest.mark.parametrize(
    ("call", "sane", "senseless"),
    [
        (pow, (2, 10), (7, 10**12)),
        (lshift, (1, 10), (1, 10**11)),
        (mul, ("ab", 3), ("ab", 10**11)),
        (mul, ([0], 3), ([0], 10**11)),
        (math.factorial, (5,), (10**9,)),
    ],
)
def test_a_huge_result_is_never_computed(tight, call, sane, senseless):
    called = []

    def spied(*row):
        called.append(row)
        assert row != senseless
        return call(*row)

    assert run(tight, spied, sane, senseless, sane) == [call(*sane), TOO_LARGE, call(*sane)]
    called.clear()
    assert run(tight, spied, senseless) == [TOO_LARGE]
    assert not called


def test_large_operands_with_a_small_result_are_not_refused(tight):
    assert run(tight, pow, (7, 10**12), (1, 10**12), (0, 10**12)) == [TOO_LARGE, 1, 0]
    assert run(Guard(tight.limits), lambda a, b: "x" * (a - b), (10**12 + 2, 10**12)) == ["xx"]


def test_the_default_limits_admit_long_strings_and_integers():
    assert run(Guard(), mul, (10**5000, 10**5000), ("ab", 400_000)) == [10**10_000, "ab" * 400_000]
    assert run(Guard(), math.factorial, (5000,)) == [math.factorial(5000)]


def test_a_result_that_nests_is_counted_whole():
    nested = [0]
    for _ in range(200):
        nested = [nested, nested]
    assert size_of(nested, 1000) > 1000
    assert size_of([1, "abc", (2**64,)]) == 1 + 1 + 3 + 1 + 2
    for results in ([(1, 2), (1, 2, 3)], [[1, 2], [2**65]], [[1, 2], [[1, 2]]]):
        assert Guard(Limits(size=3)).bounded(results) == [results[0], TOO_LARGE]


@needs_timer
def test_an_endless_loop_fails_alone_and_is_not_paid_for_again_and_again(tight):
    endless = set()

    def count_down(a, n):
        if n < 0:
            endless.add((a, n))
        while n:
            try:
                n -= 1
            except Exception:
                continue
        return a

    rows = [(a, n) for a in range(100, 140) for n in range(-20, 20)]
    assert run(tight, count_down, *rows) == [TOO_SLOW if n < 0 else a for a, n in rows]
    assert len(endless) < 40


@needs_timer
def test_operands_that_overran_do_not_condemn_the_same_in_another_order(tight):
    def distance(a, b):
        steps = 0
        while a != b:
            a, steps = a + 1, steps + 1
        return steps

    backwards = [(a, 8) for a in range(9, 16)]
    assert run(tight, distance, *backwards, *(row[::-1] for row in backwards)) == [TOO_SLOW] * 7 + [*range(1, 8)]


def test_a_call_that_cannot_be_interrupted_is_not_made(tight):
    assert run(tight, lambda n: sum(range(n)), (10**12,), (5,)) == [TOO_SLOW, 10]


@needs_timer
def test_a_loop_that_fills_memory_is_stopped(monkeypatch):
    monkeypatch.setattr(guard, "MAX_BYTES", 2**22)
    kept = []

    def hoard(_):
        while len(kept) < 2**22:
            kept.append(object())

    assert run(Guard(), hoard, (1,)) == [TOO_SLOW]


def test_what_an_operation_prints_is_dropped(capsys):
    def noisy(x):
        print(x)
        print(x, file=sys.stderr)
        return x

    assert run(Guard(), noisy, (1,)) == [1]
    print("after")
    assert capsys.readouterr() == ("after\n", "")


def test_it_works_outside_the_main_thread(tight):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(run, tight, pow, (2, 3), (7, 10**12)).result() == [8, TOO_LARGE]
