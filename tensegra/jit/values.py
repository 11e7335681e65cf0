"""What a traced kernel computes with: numbers, vectors and arrays."""

import math
import struct
import sys
from functools import partialmethod
from typing import Any

import torch
from llvmlite import ir

INT, _LANE = ir.IntType(64), ir.IntType(32)
TYPES = {torch.float32: ir.FloatType(), torch.float64: ir.DoubleType(), torch.long: INT, torch.bool: ir.IntType(8)}
BYTES = {kind: dtype.itemsize for dtype, kind in TYPES.items()}
CACHE_LINE = 64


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
        offset = first if isinstance(first, Value) else Value(builder, INT(first))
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
        for offset in range(0, vector.count * BYTES[self.element], CACHE_LINE):
            line = builder.gep(builder.bitcast(address, byte), [INT(offset)])
            builder.call(function, [line, _LANE(0), _LANE(3), _LANE(1)])  # to read, to keep, and data
