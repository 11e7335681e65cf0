"""Trace a kernel, compile it once for each signature, and run it on torch's threads."""

import ctypes
import struct
import sys
from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from llvmlite import binding, ir
from torch import Tensor
from torch.backends.cpu import get_cpu_capability

from tensegra.errors import InputError
from tensegra.jit.control import Code
from tensegra.jit.values import INT, TYPES, Array, Value, View
from tensegra.transforms import is_forked


class _Compiled(NamedTuple):
    engine: Any  # It owns the machine code.
    function: Any
    messages: list[str]
    callees: list[Any]  # The cache may not hold them, if two threads compiled one at once.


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


def launch_strided(kernel: Callable[..., None], count: int, parts: int, **arguments: Any) -> None:
    """`launch`, where each tensor is a `View`: it may have any strides, and new sizes compile nothing."""
    slots, signature = [0], list[Any]()
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            slots += value.data_ptr(), *value.shape, *value.stride()
        signature.append((name, value.dtype, value.ndim) if isinstance(value, Tensor) else (name, None, value))
    _run(_compile(kernel, tuple(signature), False), count, parts, (ctypes.c_int64 * len(slots))(*slots))


def call(code: Code, kernel: Callable[..., None], first: Value, last: Value, **views: View) -> None:
    """Run one kernel from inside another. It is compiled once for all its callers, and must require nothing."""
    dtypes = {kind: dtype for dtype, kind in TYPES.items()}
    signature = tuple((name, dtypes[view.element], len(view.shape)) for name, view in views.items())
    slots = [slot for view in views.values() for slot in view.slots]
    code.callees.append(compiled := _compile(kernel, signature, False))
    code.call(compiled.function, first, last, slots)


def bind(kernel: Callable[..., None], arrays: Any, numbers: Any, **constants: Any) -> Callable[..., Any]:
    """`launch`, with less overhead. `arrays` and `numbers` give each one's dtype by name.

    The result takes `count`, `parts`, the arrays and the numbers, and gives a call that may be repeated for as long as
    the caller keeps those arrays alive. To the kernel an array is flat.
    The kernel goes straight to the code generator, since LLVM's optimiser would undo `Value._widened`.
    """
    signature: list[Any] = [(name, dtype, ()) for name, dtype in arrays.items()]
    signature += [(name, dtype, None) for name, dtype in numbers.items()]
    compiled = _compile(kernel, (*signature, *((name, None, value) for name, value in constants.items())), False)
    # On the 64-bit systems that torch runs on, "n" is "q", and is packed in half the time.
    layout = struct.Struct("8x" + "nn" * len(arrays) + "".join("dn"[kind is torch.long] for kind in numbers.values()))
    new_frame, fill = ctypes.c_int64 * (layout.size // 8), layout.pack_into
    addresses, lengths = slice(0, 2 * len(arrays), 2), slice(1, 2 * len(arrays), 2)

    def prepare(count: int, parts: int, tensors: Any, values: Any) -> Callable[[], None]:
        slots, frame = [*tensors, *tensors, *values], new_frame()
        slots[addresses], slots[lengths] = map(Tensor.data_ptr, tensors), map(Tensor.numel, tensors)
        fill(frame, 0, *slots)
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


def _trace(kernel: Callable[..., None], signature: tuple[Any, ...]) -> tuple[str, Code]:
    """The kernel as LLVM's text. Its frame holds the number of a failure, and then the slots of each argument.

    An argument is `(name, dtype, value)`. With no dtype it is a constant. Otherwise the value is None for a number; the
    number of axes for a view, whose slots are its address, sizes and strides; or an array's axes after the first, whose
    slots are its address and length.
    """
    module = ir.Module()
    module.triple = binding.get_process_triple()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [INT] * 3), "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    first, last, address = (Value(builder, argument) for argument in function.args)
    frame, slot, x = Array(address, address, (), INT), 1, SimpleNamespace()
    for name, dtype, value in signature:
        if dtype is not None and value is None:
            number = frame[slot].value
            if dtype is not torch.long:
                number = builder.fptrunc(builder.bitcast(number, ir.DoubleType()), TYPES[dtype])
            value, slot = Value(builder, number), slot + 1
        elif dtype is not None and isinstance(value, int):
            pointer, *sizes = (frame[slot + place] for place in range(1 + 2 * value))
            value, slot = View(pointer, sizes[:value], sizes[value:], TYPES[dtype]), slot + 1 + len(sizes)
        elif dtype is not None:
            value, slot = Array(frame[slot], frame[slot + 1], tuple(value), TYPES[dtype]), slot + 2
        setattr(x, name, value)
    kernel(code := Code(builder, frame), first, last, x)
    code.finish()
    return str(module), code


@cache
def _compile(kernel: Callable[..., None], signature: tuple[Any, ...], optimise: bool = True) -> _Compiled:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    text, code = _trace(kernel, signature)
    module = binding.parse_assembly(text)
    module.verify()
    host = {"cpu": binding.get_host_cpu_name(), "features": binding.get_host_cpu_features().flatten()}
    if get_cpu_capability() == "AVX2":  # As `ATEN_CPU_CAPABILITY` may ask. The other extensions go with this one.
        host["features"] += ",-avx512f"
    machine = binding.Target.from_triple(module.triple).create_target_machine(**host, opt=2, jit=True)
    if optimise:
        passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2))
        passes.getModulePassManager().run(module, passes)
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return _Compiled(engine, _Task(engine.get_function_address("kernel")), code.messages, code.callees)
