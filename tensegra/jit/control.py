"""The loops, branches and scratch space of a traced kernel."""

import ctypes
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import reduce
from typing import Any

from llvmlite import ir

from tensegra.jit.values import BYTES, CACHE_LINE, INT, POINTER, Array, Value

# Scratch space for this many numbers needs no allocation.
_ON_STACK = 64


class Code:
    """The control flow of a traced kernel."""

    def __init__(self, builder: Any, failure: Array) -> None:
        self._builder, self._failure = builder, failure
        self.messages: list[str] = []
        self.callees: list[Any] = []
        self.unroll = 1
        """Loops of up to this many turns are written out. Above 1, small scratch arrays then become registers."""
        self._exit = builder.append_basic_block()
        """Frees the latest scratch array, and goes on to the exit that was there before it."""
        ir.IRBuilder(self._exit).ret_void()

    def range(self, first: Any, last: Any, step: int = 1) -> Iterator[Any]:
        """A loop, upwards. Its body is traced once, unless it is unrolled, and must not `break`."""
        if isinstance(first, int) and isinstance(last, int) and last - first <= self.unroll * step:
            yield from (Value(self._builder, INT(index)) for index in range(first, last, step))
        else:
            yield from (index for index, _ in self._loop(first, last, step, []))

    def fold(self, count: Any, start: Value, step: Callable[[Any, Any], Value]) -> Any:
        """The last of the values `value = step(index, value)`, from `start`, for each index below `count`."""
        return self.fold_all(count, [start], lambda index, values: [step(index, *values)])[0]

    def fold_all(self, count: Any, starts: list[Value], step: Callable[[Any, list[Any]], list[Value]]) -> list[Any]:
        """`fold`, for several values at once."""
        if isinstance(count, int) and count <= self.unroll:
            return reduce(lambda values, index: step(index, values), self.range(0, count), starts)

        def narrowed(values: list[Value]) -> list[Value]:
            return [value[: start.lanes] if start.lanes else value for value, start in zip(values, starts, strict=True)]

        for index, values in self._loop(0, count, 1, [start._widened() for start in starts]):
            for value, after in zip(values, step(index, narrowed(values)), strict=True):
                value.value.add_incoming(after._widened().value, self._builder.block)
        return narrowed(values)

    def _loop(self, first: Any, last: Any, step: int, starts: list[Value]) -> Iterator[tuple[Value, list[Value]]]:
        builder = self._builder
        _, first, last = Value(builder, INT(0))._with(first, last)
        before, (test, body, after) = builder.block, (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        index, carried = builder.phi(INT), [Value(builder, builder.phi(start.value.type)) for start in starts]
        index.add_incoming(first, before)
        for value, start in zip(carried, starts, strict=True):
            value.value.add_incoming(start.value, before)
        builder.cbranch(builder.icmp_signed("<", index, last), body, after)
        builder.position_at_end(body)
        yield Value(builder, index), carried
        index.add_incoming(builder.add(index, INT(step)), builder.block)
        builder.branch(test)
        builder.position_at_end(after)

    def when(self, condition: Value) -> AbstractContextManager[Any]:
        """A block that runs only if the condition holds."""
        block: AbstractContextManager[Any] = self._builder.if_then(condition.value)
        return block

    def require(self, condition: Value, message: str) -> None:
        """Unless the condition holds, stop, and have `launch` raise an `InputError`."""
        self.messages.append(message)
        with self._builder.if_then((~condition).value, likely=False):
            self._failure[0] = len(self.messages)
            self.finish()

    def scratch(self, element: Any, length: Any, *shape: int) -> Array:
        """An uninitialised array of this thread's own. Ask for it outside every loop and branch."""
        builder, size = self._builder, length * math.prod(shape)
        if isinstance(size, int) and size <= _ON_STACK:
            return self._local(element, size, shape)
        size = Value(builder, INT(size)) if isinstance(size, int) else size
        block = self._call(ctypes.pythonapi.PyMem_RawMalloc, INT, size * BYTES[element] + CACHE_LINE)
        self.require(~block.equals(0), "there is too little memory")
        earlier, self._exit = self._exit, builder.append_basic_block()
        with builder.goto_block(self._exit):
            self._call(ctypes.pythonapi.PyMem_RawFree, ir.VoidType(), block)
            builder.branch(earlier)
        return Array((block + (CACHE_LINE - 1)) & -CACHE_LINE, size, shape, element)

    def finish(self) -> None:
        self._builder.branch(self._exit)

    def call(self, function: Any, first: Value, last: Value, slots: list[Value]) -> None:
        """Run a compiled kernel, which must require nothing, on a frame of these slots."""
        frame = self._local(INT, len(slots) + 1, ())
        for place, value in enumerate(slots, 1):
            frame[place] = value
        self._call(function, ir.VoidType(), first, last, frame.pointer)

    def _local(self, element: Any, size: int, shape: tuple[int, ...]) -> Array:
        builder, block = self._builder, self._builder.block
        builder.position_at_start(builder.function.entry_basic_block)
        start = builder.alloca(ir.ArrayType(element, size))
        start.type, start.align = POINTER, CACHE_LINE
        builder.position_at_end(block)
        return Array(Value(builder, start), Value(builder, INT(size)), shape, element)

    def _call(self, function: Any, result: Any, *arguments: Value) -> Value:
        """A C function of integers. One of Python's own must need no GIL."""
        address = INT(ctypes.cast(function, ctypes.c_void_p).value)
        pointer = self._builder.inttoptr(address, ir.FunctionType(result, [INT] * len(arguments)).as_pointer())
        return Value(self._builder, self._builder.call(pointer, [argument.value for argument in arguments]))
