"""The loops, branches and scratch space of a traced kernel."""

import ctypes
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir

from tensegra.jit.values import BYTES, CACHE_LINE, INT, Array, Value


class Code:
    """The control flow of a traced kernel."""

    def __init__(self, builder: Any, failure: Array) -> None:
        self._builder, self._failure = builder, failure
        self.messages: list[str] = []
        self._blocks: list[Value] = []

    def range(self, first: Any, last: Any) -> Iterator[Any]:
        """A loop. Its body is traced once, and must not `break`."""
        for index, _ in self._loop(first, last, None):
            yield index

    def fold(self, count: Any, start: Value, step: Callable[[Any, Any], Value]) -> Any:
        """The last of the values `value = step(index, value)`, from `start`, for each index below `count`."""
        lanes = start.lanes
        for index, value in self._loop(0, count, start._widened()):
            after = step(index, value[:lanes] if lanes else value)
            value.value.add_incoming(after._widened().value, self._builder.block)
        return value[:lanes] if lanes else value

    def _loop(self, first: Any, last: Any, start: Value | None) -> Iterator[tuple[Value, Any]]:
        builder = self._builder
        _, first, last = Value(builder, INT(0))._with(first, last)
        before, (test, body, after) = builder.block, (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        index, carried = builder.phi(INT), None
        index.add_incoming(first, before)
        if start is not None:
            carried = Value(builder, builder.phi(start.value.type))
            carried.value.add_incoming(start.value, before)
        builder.cbranch(builder.icmp_signed("<", index, last), body, after)
        builder.position_at_end(body)
        yield Value(builder, index), carried
        index.add_incoming(builder.add(index, INT(1)), builder.block)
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
        _, length = (Value(self._builder, size) for size in Value(self._builder, INT(0))._with(length))
        block = self._call("PyMem_RawMalloc", INT, length * (math.prod(shape) * BYTES[element]) + CACHE_LINE)
        self.require(~block.equals(0), "there is too little memory")
        self._blocks.append(block)
        return Array((block + (CACHE_LINE - 1)) & -CACHE_LINE, length, shape, element)

    def finish(self) -> None:
        for block in self._blocks:
            self._call("PyMem_RawFree", ir.VoidType(), block)
        self._builder.ret_void()

    def _call(self, name: str, result: Any, argument: Value) -> Value:
        """A function of Python's C interface that needs no GIL."""
        address = INT(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
        function = self._builder.inttoptr(address, ir.FunctionType(result, [INT]).as_pointer())
        return Value(self._builder, self._builder.call(function, [argument.value]))
