"""Trace a kernel, compile it once for each signature, and run it on torch's threads."""

import ctypes
import math
import struct
import sys
from collections.abc import Callable
from ctypes import c_int64
from functools import cache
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


# A kernel takes two `c_int64` and a frame. To declare that would double the time of a call.
_Task, _FIRST = ctypes.CFUNCTYPE(None), c_int64(0)
# `at::parallel_for`, by torch's stable C interface. A second pool would compete with torch's idle threads, which spin.
_PARALLEL_FOR = ctypes.CFUNCTYPE(ctypes.c_int32, *[c_int64] * 3, _Task, ctypes.c_void_p)(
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
    _run(_compile(kernel, tuple(signature)), c_int64(count), parts, (c_int64 * len(slots))(*slots))


def launch_strided(kernel: Callable[..., None], count: int, parts: int, **arguments: Any) -> None:
    """`launch`, where each tensor is a `View`: it may have any strides, and new sizes compile nothing."""
    slots, signature = [0], list[Any]()
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            slots += value.data_ptr(), *value.shape, *value.stride()
        signature.append((name, value.dtype, value.ndim) if isinstance(value, Tensor) else (name, None, value))
    _run(_compile(kernel, tuple(signature), False), c_int64(count), parts, (c_int64 * len(slots))(*slots))


def call(code: Code, kernel: Callable[..., None], first: Value, last: Value, **views: View) -> None:
    """Run one kernel from inside another. It is compiled once for all its callers, and must require nothing."""
    dtypes = {kind: dtype for dtype, kind in TYPES.items()}
    signature = tuple((name, dtypes[view.element], len(view.shape)) for name, view in views.items())
    slots = [slot for view in views.values() for slot in view.slots]
    code.callees.append(compiled := _compile(kernel, signature, False))
    code.call(compiled.function, first, last, slots)


def bind(
    kernel: Callable[..., None], count: int, parts: int, arrays: Any, numbers: Any, sizes: Any, **constants: Any
) -> Callable[[Any, Any], None]:
    """`launch`, with less overhead, for arrays of fixed lengths. The result takes the arrays and the numbers.

    To the kernel an array is flat, and any may be given as an empty tensor. The kernel goes straight to the code
    generator, since LLVM's optimiser would undo `Value._widened`.

    Args:
        arrays: By name, the dtype and the length of each.
        numbers: By name, the dtype of each.
        sizes: Whole numbers that stay the same. Unlike constants, new ones compile nothing.
    """
    fixed = {f"{name} length": length for name, (_, length) in arrays.items()} | sizes
    varying = dict.fromkeys(arrays, torch.long) | numbers
    slots = [(name, dtype, None) for name, dtype in (varying | dict.fromkeys(fixed, torch.long)).items()]
    constants |= {"kernel": kernel, "arrays": tuple((name, dtype) for name, (dtype, _) in arrays.items())}
    compiled = _compile(_with_arrays, (*slots, *((name, None, value) for name, value in constants.items())), False)
    blank = (c_int64 * (1 + len(slots)))(*[0] * (1 + len(varying)), *fixed.values())
    # On the 64-bit systems that torch runs on, "n" is "q", and is packed in half the time.
    fill = struct.Struct("".join("dn"[dtype is torch.long] for dtype in varying.values())).pack_into
    copy, address, last = type(blank).from_buffer_copy, Tensor.data_ptr, c_int64(count)

    def run(tensors: Any, values: Any) -> None:
        fill(frame := copy(blank), 8, *map(address, tensors), *values)
        _run(compiled, last, parts, frame)

    return run


def _with_arrays(code: Code, first: Value, last: Value, x: Any) -> None:
    for name, dtype in x.arrays:
        address, length = getattr(x, name), getattr(x, f"{name} length")
        setattr(x, name, Array(address, length.where(~address.equals(0), 0), (), TYPES[dtype]))
    x.kernel(code, first, last, x)


def _run(compiled: _Compiled, count: c_int64, parts: int, frame: Any) -> None:
    if parts < 2 or threads() < 2:
        compiled.function(_FIRST, count, frame)
    elif _PARALLEL_FOR(0, count, -(-count.value // parts), compiled.function, frame):
        raise RuntimeError("torch could not start its threads")
    if failure := frame[0]:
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
            value, slot = Array(frame[slot], frame[slot + 1] * math.prod(value), tuple(value), TYPES[dtype]), slot + 2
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
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2))
    if optimise:
        passes.getModulePassManager().run(module, passes)
    elif code.unroll > 1:
        to_registers = binding.create_new_module_pass_manager()
        to_registers.add_sccp_pass()
        to_registers.add_sroa_pass()
        to_registers.run(module, passes)
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return _Compiled(engine, _Task(engine.get_function_address("kernel")), code.messages, code.callees)
