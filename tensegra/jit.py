"""CPU kernels that are written in Python, compiled by LLVM for this processor, and run on torch's threads.

A kernel is a function `kernel(code, first, last, x)` that does the items from `first` to `last`. It is traced: it runs
once, on symbols, and what it does to them becomes machine code. Python's own `if` and `for` so choose and unroll while
tracing, and `code.when` and `code.range` branch and loop in the result. A slice of an array is a vector, which LLVM
lays over the processor's registers. It reorders no arithmetic, so one expression always gives the same bits.

    def double(code, first, last, x):
        for row in code.range(first, last):
            x.out[row, :] = x.rows[row, :] * 2

    launch(double, len(rows), parts=1, rows=rows, out=out)

All axes but an array's first are built into the code, which is compiled again for others. That takes about a tenth of a
second, so nothing is kept on disk. llvmlite, which is Numba's back end, brings LLVM: no compiler need be installed.
Numba itself takes seconds to compile such loops, and most of a second to load them in each process.
"""

import ctypes
import math
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cache, partial, partialmethod
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from llvmlite import binding, ir
from torch import Tensor

from tensegra.errors import InputError
from tensegra.transforms import is_forked

_INT, _LANE = ir.IntType(64), ir.IntType(32)
_TYPES = {torch.float32: ir.FloatType(), torch.float64: ir.DoubleType(), torch.long: _INT, torch.bool: ir.IntType(8)}
_BYTES = {kind: dtype.itemsize for dtype, kind in _TYPES.items()}
_CACHE_LINE = 64


class Value:
    """A number or a vector in a traced kernel. Operators go lane by lane, and numbers are broadcast."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.lanes: int = value.type.count if isinstance(value.type, ir.VectorType) else 0
        self.element = value.type.element if self.lanes else value.type

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known yet; branch on it with code.when")

    def _with(self, *others: Any) -> list[Any]:
        """Itself and the others, all as wide as the widest."""
        values = [x if isinstance(x, Value) else self._new(self.element(x)) for x in (self, *others)]
        lanes = max(x.lanes for x in values)
        return [x.value if x.lanes == lanes else x.repeated(lanes).value for x in values]

    def _new(self, value: Any) -> "Value":
        return Value(self.builder, value)

    def _lanes(self, places: list[int]) -> "Value":
        return self._new(self.builder.shuffle_vector(self.value, self.value, ir.VectorType(_LANE, len(places))(places)))

    def _widened(self) -> "Value":
        """With unset lanes up to a power of two. LLVM carries a vector of any other width round a loop lane by lane."""
        if not self.lanes:
            return self
        places = [min(lane, self.lanes) for lane in range(1 << (self.lanes - 1).bit_length())]
        unset = self.value.type(ir.Undefined)
        return self._new(self.builder.shuffle_vector(self.value, unset, ir.VectorType(_LANE, len(places))(places)))

    def _arithmetic(self, on_floats: str, on_integers: str, other: Any) -> "Value":
        name = on_integers if isinstance(self.element, ir.IntType) else on_floats
        return self._new(getattr(self.builder, name)(*self._with(other)))

    def _compare(self, relation: str, other: Any) -> "Value":
        compare = self.builder.icmp_signed if isinstance(self.element, ir.IntType) else self.builder.fcmp_ordered
        return self._new(compare(relation, *self._with(other)))

    def _intrinsic(self, name: str, *others: Any) -> "Value":
        values = self._with(*others)
        kind, lanes = values[0].type, self._new(values[0]).lanes
        name = f"llvm.{name}.{f'v{lanes}' if lanes else ''}{self.element.intrinsic_name}"
        module = self.builder.module
        function = module.globals.get(name) or ir.Function(module, ir.FunctionType(kind, [kind] * len(values)), name)
        return self._new(self.builder.call(function, values))

    __add__ = partialmethod(_arithmetic, "fadd", "add")
    __sub__ = partialmethod(_arithmetic, "fsub", "sub")
    __mul__ = partialmethod(_arithmetic, "fmul", "mul")
    __truediv__ = __floordiv__ = partialmethod(_arithmetic, "fdiv", "sdiv")
    __and__ = partialmethod(_arithmetic, "", "and_")
    __or__ = partialmethod(_arithmetic, "", "or_")
    __lt__ = partialmethod(_compare, "<")
    __le__ = partialmethod(_compare, "<=")
    __gt__ = partialmethod(_compare, ">")
    __ge__ = partialmethod(_compare, ">=")
    equals = partialmethod(_compare, "==")
    __abs__ = partialmethod(_intrinsic, "fabs")
    times_plus = partialmethod(_intrinsic, "fmuladd")
    """`self * a + b`, in one instruction where there is one."""

    def __neg__(self) -> "Value":
        return self._new(self.builder.fneg(self.value))

    def __invert__(self) -> "Value":
        return self._new(self.builder.not_(self.value))

    def __rtruediv__(self, other: Any) -> "Value":
        return self._new(self.builder.fdiv(*reversed(self._with(other))))

    def repeated(self, lanes: int) -> "Value":
        """A vector with this number in every lane."""
        alone = self.builder.insert_element(ir.VectorType(self.element, 1)(None), self.value, _LANE(0))
        return self._new(alone)._lanes([0] * lanes)

    def full(self, lanes: int, number: Any) -> "Value":
        """A vector of its type with a constant in every lane."""
        return self._new(self.element(number)).repeated(lanes)

    def __getitem__(self, lanes: slice) -> "Value":
        return self._lanes(list(range(self.lanes))[lanes])

    def tiled(self, times: int) -> "Value":
        return self._lanes(list(range(self.lanes)) * times)

    def repeated_each(self, times: int) -> "Value":
        return self._lanes([lane for lane in range(self.lanes) for _ in range(times)])

    def joined(self, other: "Value") -> "Value":
        """Its lanes, and then those of a vector that is no longer."""
        padded = other._lanes([min(lane, other.lanes - 1) for lane in range(self.lanes)])
        places = ir.VectorType(_LANE, self.lanes + other.lanes)(list(range(self.lanes + other.lanes)))
        return self._new(self.builder.shuffle_vector(self.value, padded.value, places))

    def at_least(self, least: Any) -> "Value":
        """A NaN stays."""
        return self.where(~(self < least), least)

    def where(self, condition: "Value", otherwise: Any) -> "Value":
        """Itself where the condition holds, as `Tensor.where`."""
        value, other, chosen = self._with(otherwise, condition)
        return self._new(self.builder.select(chosen, value, other))

    def sum(self) -> Any:
        """The sum of the lanes, by halves."""
        if self.lanes == 1:
            return self._new(self.builder.extract_element(self.value, _LANE(0)))
        half = 1 << (self.lanes - 1).bit_length() - 1
        upper = ir.VectorType(_LANE, half)([min(lane, self.lanes) for lane in range(half, 2 * half)])
        padded = self.builder.shuffle_vector(self.value, self.value.type(None), upper)
        return (self._lanes(list(range(half))) + self._new(padded)).sum()

    def exp(self) -> Any:
        """For numbers that are at most 0, or NaN. It is good to an ulp or two, and 0 where that would be subnormal.

        This is 2ⁿ times Taylor's series of the remainder. A call of the C library would spill every vector register.
        """
        bits, fraction, degree = (32, 23, 7) if isinstance(self.element, ir.FloatType) else (64, 52, 13)
        bias, integer = 2 ** (bits - fraction - 2) - 1, ir.IntType(bits)
        # Adding this rounds to an integer, and leaves its biased exponent in the low bits.
        rounder = 1.5 * 2**fraction + bias
        rounded = self.times_plus(1 / math.log(2), rounder)
        n = rounded - rounder
        # The first part of log 2 has so few digits that its product is exact.
        rest = n.times_plus(2.1219444005469058e-4, n.times_plus(-0.693359375, self))
        series = self._new(self.element(1 / math.factorial(degree)))
        for power in reversed(range(degree)):
            series = series.times_plus(rest, 1 / math.factorial(power))
        exponent = self.builder.bitcast(rounded.value, ir.VectorType(integer, self.lanes) if self.lanes else integer)
        result = series * self._new(self.builder.bitcast((self._new(exponent) * 2**fraction).value, self.value.type))
        return result.where(~(self < (1 - bias) * math.log(2)), 0)

    def log(self) -> Any:
        """For a vector of positive normal numbers, to a few ulps: n ln 2 + 2 artanh((m − 1) / (m + 1)), for 2ⁿ m."""
        bits, fraction, terms, code = (32, 23, 4, "f") if isinstance(self.element, ir.FloatType) else (64, 52, 10, "d")
        builder, floats = self.builder, self.value.type
        pattern = self._new(builder.bitcast(self.value, ir.VectorType(ir.IntType(bits), self.lanes)))
        # This leaves m between √½ and √2.
        above = pattern - int.from_bytes(struct.pack(code, 0.5**0.5), sys.byteorder)
        n = above._arithmetic("", "ashr", fraction)
        m = self._new(builder.bitcast((pattern - n * 2**fraction).value, floats))
        ratio = (m - 1) / (m + 1)
        series = self.full(self.lanes, 2 / (2 * terms - 1))
        for term in reversed(range(terms - 1)):
            series = series.times_plus(ratio * ratio, 2 / (2 * term + 1))
        return self._new(builder.sitofp(n.value, floats)).times_plus(math.log(2), series * ratio)


class Array:
    """A contiguous tensor in a traced kernel. The last index may be a slice with fixed ends. No index is checked."""

    def __init__(self, pointer: Value, length: Value, shape: tuple[int, ...], element: Any) -> None:
        self.pointer, self.length, self.shape, self.element = pointer, length, shape, element

    def view(self, *shape: int) -> "Array":
        """The same numbers, with these axes after the first."""
        return Array(self.pointer, self.length * math.prod(self.shape) // math.prod(shape), shape, self.element)

    def _address(self, index: Any) -> tuple[Any, Any]:
        """With the type of what lies there."""
        first, *rest = index if isinstance(index, tuple) else (index,)
        builder, kind = self.pointer.builder, self.element
        offset = first if isinstance(first, Value) else Value(builder, _INT(first))
        for place, size in zip(rest, self.shape, strict=True):
            if isinstance(place, slice):
                place, end, _ = place.indices(size)
                kind = ir.VectorType(kind, end - place)
            offset = offset * size + place
        start = builder.inttoptr(self.pointer.value, self.element.as_pointer())
        return builder.bitcast(builder.gep(start, [offset.value]), kind.as_pointer()), kind

    def __getitem__(self, index: Any) -> Any:
        builder = self.pointer.builder
        return Value(builder, builder.load(self._address(index)[0], align=1))

    def __setitem__(self, index: Any, value: Any) -> None:
        address, kind = self._address(index)
        builder = self.pointer.builder
        builder.store(Value(builder, kind(None))._with(value)[1], address, align=1)

    def prefetch(self, *index: Any) -> None:
        """Start to bring the slice `self[index]` into the cache. This is harmless whatever the index is."""
        (address, vector), builder, byte = self._address(index), self.pointer.builder, ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte, _LANE, _LANE, _LANE])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        for offset in range(0, vector.count * _BYTES[self.element], _CACHE_LINE):
            line = builder.gep(builder.bitcast(address, byte), [_INT(offset)])
            builder.call(function, [line, _LANE(0), _LANE(3), _LANE(1)])  # to read, to keep, and data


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
        _, first, last = Value(builder, _INT(0))._with(first, last)
        before, (test, body, after) = builder.block, (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        index, carried = builder.phi(_INT), None
        index.add_incoming(first, before)
        if start is not None:
            carried = Value(builder, builder.phi(start.value.type))
            carried.value.add_incoming(start.value, before)
        builder.cbranch(builder.icmp_signed("<", index, last), body, after)
        builder.position_at_end(body)
        yield Value(builder, index), carried
        index.add_incoming(builder.add(index, _INT(1)), builder.block)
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
        _, length = (Value(self._builder, size) for size in Value(self._builder, _INT(0))._with(length))
        block = self._call("PyMem_RawMalloc", _INT, length * (math.prod(shape) * _BYTES[element]) + _CACHE_LINE)
        self.require(~block.equals(0), "there is too little memory")
        self._blocks.append(block)
        return Array((block + (_CACHE_LINE - 1)) & -_CACHE_LINE, length, shape, element)

    def finish(self) -> None:
        for block in self._blocks:
            self._call("PyMem_RawFree", ir.VoidType(), block)
        self._builder.ret_void()

    def _call(self, name: str, result: Any, argument: Value) -> Value:
        """A function of Python's C interface that needs no GIL."""
        address = _INT(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
        function = self._builder.inttoptr(address, ir.FunctionType(result, [_INT]).as_pointer())
        return Value(self._builder, self._builder.call(function, [argument.value]))


class _Compiled(NamedTuple):
    engine: Any  # It owns the machine code.
    function: Any
    messages: list[str]


_Task = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
# `at::parallel_for`, by torch's stable C interface. A second pool would compete with torch's idle threads, which spin.
_PARALLEL_FOR = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 3, _Task, ctypes.c_void_p)(
    ("torch_parallel_for", ctypes.CDLL("torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__))
)


def threads() -> int:
    """As many as torch uses, but 1 in a forked process: OpenMP's threads do not survive a fork."""
    return 1 if is_forked() else torch.get_num_threads()


def launch(kernel: Callable[..., None], count: int, parts: int, **arguments: Any) -> None:
    """Run a kernel over `count` items, on at most `parts` threads and without the GIL.

    The arguments are its `x`. A tensor must be contiguous and on the CPU. Anything else is built into the code.
    """
    slots, signature = [0], list[Any]()
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            shape = value.shape
            slots += value.data_ptr(), shape[0]
            signature.append((name, value.dtype, shape[1:]))
        else:
            signature.append((name, None, value))
    _run(_compile(kernel, tuple(signature)), count, parts, (ctypes.c_int64 * len(slots))(*slots))


def bind(kernel: Callable[..., None], arrays: Any, numbers: Any, **constants: Any) -> Callable[..., Any]:
    """`launch`, with less overhead. `arrays` and `numbers` give each one's dtype by name.

    The result takes `count`, `parts`, the arrays and the numbers, and gives a call that may be repeated for as long as
    the caller keeps those arrays alive. To the kernel an array is flat, and None is empty.
    The kernel goes straight to the code generator, since LLVM's optimiser would undo `Value._widened`.
    """
    signature: list[Any] = [(name, dtype, ()) for name, dtype in arrays.items()]
    signature += [(name, dtype, None) for name, dtype in numbers.items()]
    compiled = _compile(kernel, (*signature, *((name, None, value) for name, value in constants.items())), False)
    layout = struct.Struct("8x" + "qq" * len(arrays) + "".join("dq"[kind is torch.long] for kind in numbers.values()))
    new_frame, fill = ctypes.c_int64 * (layout.size // 8), layout.pack_into

    def prepare(count: int, parts: int, tensors: Any, values: Any) -> Callable[[], None]:
        slots, frame = [], new_frame()
        for tensor in tensors:
            slots.append(0 if tensor is None else tensor.data_ptr())
            slots.append(0 if tensor is None else tensor.numel())
        fill(frame, 0, *slots, *values)
        return partial(_run, compiled, count, parts, frame)

    return prepare


def _run(compiled: _Compiled, count: int, parts: int, frame: Any) -> None:
    if parts < 2 or threads() < 2:
        compiled.function(0, count, frame)
    elif _PARALLEL_FOR(0, count, -(-count // parts), compiled.function, frame):
        raise RuntimeError("torch could not start its threads")
    if failure := frame[0]:
        frame[0] = 0
        raise InputError(compiled.messages[failure - 1])


def _trace(kernel: Callable[..., None], signature: tuple[Any, ...]) -> tuple[str, list[str]]:
    """The kernel as LLVM's text. Its frame holds the number of a failure, and then each tensor's address and length."""
    module = ir.Module()
    module.triple = binding.get_process_triple()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [_INT] * 3), "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    first, last, address = (Value(builder, argument) for argument in function.args)
    frame, slot, x = Array(address, address, (), _INT), 1, SimpleNamespace()
    for name, dtype, value in signature:
        if dtype is not None and value is None:
            number = frame[slot].value
            if dtype is not torch.long:
                number = builder.fptrunc(builder.bitcast(number, ir.DoubleType()), _TYPES[dtype])
            value, slot = Value(builder, number), slot + 1
        elif dtype is not None:
            value, slot = Array(frame[slot], frame[slot + 1], tuple(value), _TYPES[dtype]), slot + 2
        setattr(x, name, value)
    kernel(code := Code(builder, frame), first, last, x)
    code.finish()
    return str(module), code.messages


@cache
def _compile(kernel: Callable[..., None], signature: tuple[Any, ...], optimise: bool = True) -> _Compiled:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    text, messages = _trace(kernel, signature)
    module = binding.parse_assembly(text)
    module.verify()
    host = {"cpu": binding.get_host_cpu_name(), "features": binding.get_host_cpu_features().flatten()}
    machine = binding.Target.from_triple(module.triple).create_target_machine(**host, opt=2, jit=True)
    if optimise:
        passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2))
        passes.getModulePassManager().run(module, passes)
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return _Compiled(engine, _Task(engine.get_function_address("kernel")), messages)
