"""Calls a user's function on operands that may make no sense to it, without hanging or running out of memory.

A search gives `a ** b` an exponent of a billion, and a `while` loop a negative count. Three things stop them:

1. A rehearsal. Numbers of a magnitude that the function has not yet met are first clipped to 16, then 64, and so on.
   If the result grows far past the limit on the way, the real call is never made. This needs no clock, and it alone
   can stop `"ab" * n` or `sum(range(n))`, which Python does not interrupt.
2. A timer of processor time, which interrupts a call that runs too long or takes too much memory.
3. A record of both, by the operands' signs and magnitudes, so that neither is paid for at every call.

In training, a result may be 16 times as large as the largest value or answer in the first 1,000 examples, and at least
1,000 characters, items or bits. On test examples it may have 1,000,000. A call may add 512 MiB and take 2 s, and a
quarter of that after each overrun, down to 4 ms in training and 125 ms in a test. So results near the time limit depend
on the machine. Nothing interrupts `time.sleep`, or one slow call of compiled code.
"""

import gc
import io
import math
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain, compress, takewhile
from operator import not_
from typing import Any, ClassVar

import psutil

from tensegra.symbolic.operations import Failure

FIRST_SECONDS = 2.0
"""What a call may take until one has overrun. Each that does divides this by 4, down to `Limits.seconds`."""
MAX_BYTES = 2**29
"""What one call may add to the process's memory."""

_TICK = 0.001
_STRIKES = 6
_EXACT_BITS = 32
_MARGIN = 4
"""A rehearsal speaks for all operands of its magnitudes, so its result must be this many times too large."""
_RUNGS = tuple(2**bits for bits in (*range(4, 42, 2), *(2**power for power in range(6, 20))))
_REMEMBERED = 100_000
_PLAIN = (int, float, bool, str)
_CONTAINERS = (list, tuple, set, frozenset, dict)

Scale = tuple[float, ...]
"""The sign and the magnitude of each operand."""

TOO_LARGE = Failure("its result is too large")
TOO_SLOW = Failure("it took too much time or memory")


@dataclass(frozen=True)
class Limits:
    """What one call may give and take.

    Attributes:
        size: Of its result, as `size_of` counts.
        seconds: Of processor time, once several calls have overrun.
    """

    size: int = 1_000_000
    seconds: float = 0.125

    @classmethod
    def around(cls, values: Iterable[Any]) -> "Limits":
        """For training on examples that hold these values and answers: no result need be much larger than those."""
        largest = max((size_of(value, cls.size) for value in values), default=0)
        return cls(min(max(1_000, 16 * largest), cls.size), seconds=0.004)


def size_of(value: Any, most: float = math.inf) -> int:
    """An integer's bits beyond 63, a string's characters, or the sum over a collection. Counting stops past `most`."""
    total, waiting = 0, [value]
    while waiting and total <= most:
        value = waiting.pop()
        if isinstance(value, int):
            total += max(1, value.bit_length() - 63)
        elif isinstance(value, str | bytes):
            total += len(value) or 1
        elif not isinstance(value, _CONTAINERS):
            numerator = getattr(value, "numerator", None)  # A fraction; or else perhaps an array.
            waiting += (numerator, value.denominator) if isinstance(numerator, int) else ()
            total += math.prod(shape) if isinstance(shape := getattr(value, "shape", None), tuple) else 1
        elif len(value) > most - total:
            return total + len(value)
        else:
            total += 1
            waiting += value.items() if isinstance(value, dict) else value
    return total


class Guard:
    """Runs one function within limits. Whatever goes wrong in a call is a `Failure` of that row alone."""

    def __init__(self, limits: Limits | None = None) -> None:
        self.limits = limits or Limits()
        self.seconds = max(FIRST_SECONDS, self.limits.seconds)
        self._rehearsed: dict[Scale, bool] = {}  # Whether the real call may be made.
        self._safe: set[Scale] = set()  # A call has ended in time, and none has overrun.
        self._suspect: set[Scale] = set()
        self._overran: set[Hashable] = set()  # The operands themselves.
        self._acquitted: set[Hashable] = set()  # The traits of operands that have given a result.
        self._strikes: Counter[Hashable] = Counter()

    def map(self, call: Callable[..., Any], columns: Sequence[Sequence[Any]]) -> list[Any]:
        """The result of each row of the columns, or a `Failure`."""
        scales = list(zip(*map(_scales, columns), strict=True))
        with _Watch(self) as watch:
            if self._safe.issuperset(scales):
                results = self._together(watch, call, columns, scales)
            else:
                safe = list(map(self._safe.__contains__, scales))
                known = [list(compress(column, safe)) for column in columns]
                others = compress(zip(zip(*columns, strict=True), scales, strict=True), map(not_, safe))
                quick = iter(self._together(watch, call, known, list(compress(scales, safe))))
                slow = (self._alone(watch, call, row, scale) for row, scale in others)
                results = [next(quick if is_safe else slow) for is_safe in safe]
        return self.bounded(results)

    def once(self, call: Callable[[], Any]) -> Any:
        """The result of one call, or a `Failure`, within the limit of time alone."""
        with _Watch(self) as watch:
            return watch.call(lambda _: call(), (None,))

    def bounded(self, results: list[Any]) -> list[Any]:
        """The results, with a `Failure` for each that is too large."""
        kinds, most = set(map(type, results)), self.limits.size
        if (
            kinds <= {float, bool, Failure}
            or (kinds == {int} and max(map(int.bit_length, results)) <= most)
            or (kinds == {str} and max(map(len, results)) <= most)
            or (kinds <= {list, tuple} and max(map(len, results)) < most and all(map(_is_small, chain(*results))))
        ):
            return results
        return [result if _is_small(result) or size_of(result, most) <= most else TOO_LARGE for result in results]

    def _together(
        self, watch: "_Watch", call: Callable[..., Any], columns: Sequence[Sequence[Any]], scales: Sequence[Scale]
    ) -> list[Any]:
        """Rows of magnitudes that have been safe, at full speed until one of them is not."""
        results: list[Any] = []
        calls = map(call, *columns)
        while len(results) < len(scales):
            watch.extend(results, calls, len(scales))
            if results[-1] is TOO_SLOW:
                rows = list(zip(zip(*columns, strict=True), scales, strict=True))[len(results) - 1 :]
                self._note_overrun(*rows[0])
                results += [self._alone(watch, call, row, scale) for row, scale in rows[1:]]
        return results

    def _alone(self, watch: "_Watch", call: Callable[..., Any], row: tuple[Any, ...], scale: Scale) -> Any:
        if self._rehearsed.get(scale) is False:
            return TOO_LARGE
        if self._strikes and self._is_hopeless(row, scale):
            return TOO_SLOW
        result = None if scale in self._rehearsed else self._rehearse(watch, call, row)
        if result is not TOO_SLOW:
            self._rehearsed[scale] = result is None
        if result is None:
            (result,) = self.bounded([watch.call(call, row)])
        if result is TOO_SLOW:
            self._note_overrun(row, scale)
        elif result is not TOO_LARGE and scale not in self._safe:
            if not isinstance(result, Failure):
                self._acquitted.update(*_traits(row, scale))
            if scale not in self._suspect:
                self._safe.add(scale)
        return result

    def _rehearse(self, watch: "_Watch", call: Callable[..., Any], row: tuple[Any, ...]) -> Failure | None:
        """Why the real call must not be made, if its numbers, clipped ever less, show a reason."""
        largest = max((abs(x) for x in row if type(x) in (int, float) and abs(x) != math.inf), default=0)
        most, before = _MARGIN * self.limits.size, math.inf
        for rung in takewhile(lambda rung: rung < largest, _RUNGS):
            start = time.thread_time()
            result = watch.call(call, [_clipped(value, rung) for value in row])
            if result is TOO_SLOW:  # It can be interrupted, and the real operands may end its loop.
                break
            took = time.thread_time() - start
            if took > 2 * before and took * (min(largest, 4 * rung) / rung) > self.seconds:
                self.lose_patience()
                return TOO_SLOW
            if size_of(result, most) > most:
                return TOO_LARGE
            before = took
        return None

    def _is_hopeless(self, row: tuple[Any, ...], scale: Scale) -> bool:
        """Whether these very operands overran, or several like them did and none has given a result."""
        if scale in self._suspect and _hashed(row) in self._overran:
            return True
        if (blamed := self._blamed(row, scale)) is None or (strikes := self._strikes[blamed]) < _STRIKES:
            return False
        # The 16th, the 64th and so on are tried all the same, since those that overran may have been chance.
        if strikes.bit_count() == 1 and strikes.bit_length() % 2:
            return False
        self._strikes[blamed] += 1
        return True

    def _blamed(self, row: tuple[Any, ...], scale: Scale) -> Hashable:
        """The broadest traits of these operands with which no call has given a result. None if there are none."""
        unproven = (tuple(trait for trait in level if trait not in self._acquitted) for level in _traits(row, scale))
        return next(((traits, _order(row)) for traits in unproven if traits), None)

    def _note_overrun(self, row: tuple[Any, ...], scale: Scale) -> None:
        self._safe.discard(scale)
        self._suspect.add(scale)
        self._strikes[self._blamed(row, scale)] += 1
        if len(self._overran) < _REMEMBERED:
            self._overran.add(_hashed(row))

    def lose_patience(self) -> None:
        """After an overrun. A function that has had none may need a long time once, as to import something."""
        self.seconds = max(self.seconds / 4, self.limits.seconds)


class _Overrun(BaseException):
    """Not an `Exception`, which the function that it interrupts may catch."""


class _Discard(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


class _Watch:
    """While it is entered, calls are timed and what they print is dropped. Only the main thread can do either."""

    _current: ClassVar["_Watch | None"] = None
    _silence: ClassVar[Any] = _Discard()

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._results: list[Any] | None = None
        self._sighted: tuple[list[Any], int, float] | None = None
        self._memory: int | None = None

    def __enter__(self) -> "_Watch":
        if _Watch._current is None and threading.current_thread() is threading.main_thread():
            _Watch._current, self._before = self, (sys.stdout, sys.stderr, gc.isenabled())
            sys.stdout = sys.stderr = self._silence
            gc.disable()  # A collection would count as the function's time.
            _set_timer(_TICK)
        return self

    def __exit__(self, *_: object) -> None:
        if _Watch._current is self:
            _Watch._current = None
            sys.stdout, sys.stderr, collecting = self._before
            _set_timer(0)
            if collecting:
                gc.enable()

    def call(self, call: Callable[..., Any], row: Sequence[Any]) -> Any:
        results: list[Any] = []
        self.extend(results, map(call, *zip(row)), 1)
        return results[0]

    def extend(self, results: list[Any], calls: Iterator[Any], count: int) -> None:
        """Append results until there are `count`, or until a call fails, for which a `Failure` is appended."""
        try:
            try:
                self._results = results
                results.extend(calls)
            finally:
                self._results = None
            failure = Failure("StopIteration")  # Nothing else ends the calls early.
        except (_Overrun, MemoryError, RecursionError):
            failure, self._results = TOO_SLOW, None
        except (Exception, SystemExit) as error:
            failure = Failure.of(error)
        if len(results) < count:
            results.append(failure)

    @classmethod
    def tick(cls, *_: object) -> None:
        """The timer's handler. A call is timed from the first tick that finds it running, so quick ones pay nothing."""
        if (self := cls._current) is None or (results := self._results) is None:
            return
        if self._sighted is None or self._sighted[0] is not results or self._sighted[1] != len(results):
            self._sighted, self._memory = (results, len(results), time.thread_time()), None
            return
        self._results = None  # Or the next tick could interrupt this one.
        used = psutil.Process().memory_info().rss
        self._results, self._memory = results, self._memory or used
        if time.thread_time() - self._sighted[2] > self._guard.seconds or used - self._memory > MAX_BYTES:
            self._guard.lose_patience()
            self._sighted = None
            raise _Overrun


def _set_timer(seconds: float) -> None:
    if sys.platform != "win32":
        _install_handler()
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds, seconds)


@cache
def _install_handler() -> None:
    """Once, and for good: a last tick that found the default handler would end the process."""
    signal.signal(signal.SIGVTALRM, _Watch.tick)


def _scales(column: Sequence[Any]) -> Iterable[float]:
    """`_scale` of each value. The usual columns are done without a call into Python."""
    kinds = set(map(type, column))
    if kinds <= {str, list, tuple}:
        return map(int.bit_length, map(len, column))
    if kinds <= {int, float, bool}:
        with suppress(ValueError, OverflowError):  # NaN and infinity.
            bits = list(map(int.bit_length, map(int, column) if float in kinds else column))
            if max(bits) <= _EXACT_BITS:
                return bits if min(column) >= 0 else map(math.copysign, bits, column)
    return map(_scale, column)


def _scale(value: Any) -> int:
    """The bits of a number's whole part, with its sign, and roughly if they are many; or those of a length."""
    if not isinstance(value, int | float):
        return len(value).bit_length() if isinstance(value, (str, *_CONTAINERS)) else 0
    bits = int(value).bit_length() if value - value == 0 else 2**20
    if bits > _EXACT_BITS:
        bits = _EXACT_BITS + bits.bit_length()
    return -bits if value < 0 else bits


def _clipped(value: Any, most: int) -> Any:
    if type(value) in (int, float) and most < abs(value) < math.inf:
        return type(value)(most if value > 0 else -most)
    return value


def _traits(row: Sequence[Any], scale: Scale) -> tuple[list[Hashable], ...]:
    """From broad to narrow: each operand's sign, each one's magnitude, and all their magnitudes with their order."""
    signs: list[Hashable] = [(at, "sign", (bits > 0) - (bits < 0)) for at, bits in enumerate(scale)]
    return signs, [*enumerate(scale)], [(scale, _order(row))]


def _order(row: Sequence[Any]) -> tuple[bool, ...]:
    """Many a loop ends only if one operand is less than another."""
    numbers = [value for value in row if isinstance(value, int | float)]
    return tuple(left < right for left in numbers for right in numbers)


def _hashed(row: Sequence[Any]) -> Hashable:
    """Equal for equal rows of plain values. A row that holds anything else equals no other."""
    return tuple(_hashed(x) if isinstance(x, list | tuple) else x if type(x) in _PLAIN else object() for x in row)


def _is_small(value: Any) -> bool:
    return type(value) is Failure or (type(value) is int and value.bit_length() < 64)
