"""What a traced kernel computes with: numbers, vectors, arrays and views."""

import math
import struct
import sys
from collections.abc import Sequence
from functools import cache, partialmethod
from typing import Any

import torch
from llvmlite import ir

INT, _LANE = ir.IntType(64), ir.IntType(32)
TYPES = {torch.float32: ir.FloatType(), torch.float64: ir.DoubleType(), torch.long: INT, torch.bool: ir.IntType(8)}
BYTES = {kind: dtype.itemsize for dtype, kind in TYPES.items()}
CACHE_LINE, POINTER = 64, ir.PointerType()


def _mangled(kind: Any) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


@cache
def _mask(*places: int) -> Any:
    """It is cached with its text, which takes longer to write than the rest of an instruction."""
    return ir.VectorType(_LANE, len(places))(list(places))


@cache
def _splat(constant: Any, lanes: int) -> Any:
    return ir.VectorType(constant.type, lanes)([constant] * lanes)


def _intrinsic(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind, module = ir.FunctionType(result, [value.type for value in values]), builder.module
    return builder.call(module.globals.get(f"llvm.{name}") or ir.Function(module, kind, f"llvm.{name}"), values)


def _prefetch(builder: Any, address: Any) -> None:
    _intrinsic(builder, "prefetch.p0", ir.VoidType(), address, _LANE(0), _LANE(3), _LANE(1))  # to read, to keep, data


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
        return self._new(self.builder.shuffle_vector(self.value, self.value, _mask(*places)))

    def _widened(self) -> "Value":
        """With unset lanes up to a power of two. LLVM carries a vector of any other width round a loop lane by lane."""
        if not self.lanes:
            return self
        places = [min(lane, self.lanes) for lane in range(1 << (self.lanes - 1).bit_length())]
        unset = self.value.type(ir.Undefined)
        return self._new(self.builder.shuffle_vector(self.value, unset, _mask(*places)))

    def _arithmetic(self, on_floats: str, on_integers: str, other: Any) -> "Value":
        name = on_integers if isinstance(self.element, ir.IntType) else on_floats
        return self._new(getattr(self.builder, name)(*self._with(other)))

    def _compare(self, relation: str, other: Any) -> "Value":
        compare = self.builder.icmp_signed if isinstance(self.element, ir.IntType) else self.builder.fcmp_ordered
        return self._new(compare(relation, *self._with(other)))

    def _intrinsic(self, name: str, *others: Any) -> "Value":
        values = self._with(*others)
        return self._new(_intrinsic(self.builder, f"{name}.{_mangled(values[0].type)}", values[0].type, *values))

    __add__ = partialmethod(_arithmetic, "fadd", "add")
    __sub__ = partialmethod(_arithmetic, "fsub", "sub")
    __mul__ = partialmethod(_arithmetic, "fmul", "mul")
    __truediv__ = __floordiv__ = partialmethod(_arithmetic, "fdiv", "sdiv")
    __mod__ = partialmethod(_arithmetic, "frem", "srem")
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
        if isinstance(self.value, ir.Constant):
            return self._new(_splat(self.value, lanes))
        alone = self.builder.insert_element(ir.VectorType(self.element, 1)(None), self.value, _LANE(0))
        return self._new(alone)._lanes([0] * lanes)

    def full(self, lanes: int, number: Any) -> "Value":
        """A vector of its type with a constant in every lane."""
        return self._new(self.element(number)).repeated(lanes)

    def __getitem__(self, lanes: slice | list[int]) -> "Value":
        return self._lanes(list(range(self.lanes))[lanes] if isinstance(lanes, slice) else lanes)

    def tiled(self, times: int) -> "Value":
        return self._lanes(list(range(self.lanes)) * times)

    def repeated_each(self, times: int) -> "Value":
        return self._lanes([lane for lane in range(self.lanes) for _ in range(times)])

    def joined(self, other: "Value") -> "Value":
        """Its lanes, and then those of a vector that is no longer."""
        padded = other._lanes([min(lane, other.lanes - 1) for lane in range(self.lanes)])
        places = _mask(*range(self.lanes + other.lanes))
        return self._new(self.builder.shuffle_vector(self.value, padded.value, places))

    def at_least(self, least: Any) -> "Value":
        """A NaN stays."""
        return self.where(~(self < least), least)

    def at_most(self, most: Any) -> "Value":
        return self.where(~(self > most), most)

    def below(self, lanes: int) -> "Value":
        """A condition that holds in as many of these lanes as this integer says, from the first."""
        count = self._new(self.builder.trunc(self.at_least(0).at_most(lanes).value, _LANE))
        return self._new(_mask(*range(lanes)))._compare("<", count)

    def where(self, condition: "Value", otherwise: Any) -> "Value":
        """Itself where the condition holds, as `Tensor.where`."""
        value, other, chosen = self._with(otherwise, condition)
        return self._new(self.builder.select(chosen, value, other))

    def sum(self) -> Any:
        """The sum of the lanes, by halves."""
        if self.lanes == 1:
            return self._new(self.builder.extract_element(self.value, _LANE(0)))
        half = 1 << (self.lanes - 1).bit_length() - 1
        upper = _mask(*(min(lane, self.lanes) for lane in range(half, 2 * half)))
        padded = self.builder.shuffle_vector(self.value, self.value.type(None), upper)
        return (self._lanes(list(range(half))) + self._new(padded)).sum()

    def max(self) -> Any:
        """The greatest of the lanes, which must number a power of two. A NaN may be lost."""
        if self.lanes == 1:
            return self.sum()
        return self[: self.lanes // 2].at_least(self[self.lanes // 2 :]).max()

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


def _pointer(start: Value) -> Value:
    """LLVM folds offsets into a load only if they are added to a pointer, and not to an address."""
    return start._new(start.builder.inttoptr(start.value, POINTER)) if start.element == INT else start


class Array:
    """A contiguous tensor in a traced kernel. The last index may be a slice with fixed ends. No index is checked."""

    def __init__(self, start: Value, size: Value, shape: tuple[int, ...], element: Any) -> None:
        """`start` is an address or a pointer, and `size` counts all the numbers."""
        self.builder, self.size, self.shape, self.element = start.builder, size, shape, element
        self._start = _pointer(start)

    @property
    def pointer(self) -> Value:
        """Its address, as an integer."""
        return Value(self.builder, self.builder.ptrtoint(self._start.value, INT))

    @property
    def length(self) -> Any:
        return self.size // math.prod(self.shape) if self.shape else self.size

    def view(self, *shape: int) -> "Array":
        """The same numbers, with these axes after the first."""
        return Array(self._start, self.size, shape, self.element)

    def _address(self, index: Any) -> tuple[Any, Any]:
        """With the type of what lies there. The fixed indices are added up here, which halves the code to compile."""
        places = index if isinstance(index, tuple) else (index,)
        kind, fixed, stride, terms = self.element, 0, 1, []
        for place, size in zip(reversed(places), (*reversed(self.shape), 0), strict=True):
            if isinstance(place, slice):
                place, end, _ = place.indices(size)
                kind = ir.VectorType(kind, end - place)
            if isinstance(place, Value):
                terms.append(place if stride == 1 else place * stride)
            else:
                fixed += place * stride
            stride *= size
        address = self._start.value
        for offset in [term.value for term in reversed(terms)] + [INT(fixed)] * bool(fixed):
            address = self.builder.gep(address, [offset], source_etype=self.element)
        return address, kind

    def __getitem__(self, index: Any) -> Any:
        address, kind = self._address(index)
        return Value(self.builder, self.builder.load(address, align=1, typ=kind))

    def __setitem__(self, index: Any, value: Any) -> None:
        address, kind = self._address(index)
        self.builder.store(Value(self.builder, kind(None))._with(value)[1], address, align=1)

    def prefetch(self, *index: Any) -> None:
        """Start to bring the slice `self[index]` into the cache. This is harmless whatever the index is."""
        (address, vector), builder = self._address(index), self.builder
        for offset in range(0, vector.count * BYTES[self.element], CACHE_LINE):
            _prefetch(builder, builder.gep(address, [INT(offset)], source_etype=ir.IntType(8)))


class View:
    """A tensor whose sizes and strides are known only when the kernel runs, so that one kernel serves them all.

    An index drops its axis, and a slice narrows it and stops at its end, as in torch. Both give a view, and `load` and
    `store` reach the numbers with which a view begins. No index is checked, and none may be negative.
    """

    def __init__(self, start: Value, shape: Sequence[Value], strides: Sequence[Value], element: Any) -> None:
        """`start` is an address or a pointer."""
        self.builder, self._start = start.builder, _pointer(start)
        self.shape, self.strides, self.element = tuple(shape), tuple(strides), element

    @classmethod
    def of(cls, matrix: Array) -> "View":
        """The same numbers as an array with two axes."""
        columns, one = (Value(matrix.builder, INT(size)) for size in (*matrix.shape, 1))
        return cls(matrix._start, (matrix.length, columns), (columns, one), matrix.element)

    @property
    def slots(self) -> tuple[Value, ...]:
        return Value(self.builder, self.builder.ptrtoint(self._start.value, INT)), *self.shape, *self.strides

    @property
    def T(self) -> "View":
        return View(self._start, self.shape[::-1], self.strides[::-1], self.element)

    def __getitem__(self, index: Any) -> "View":
        start, shape, strides = self._start.value, [], []
        places = index if isinstance(index, tuple) else (index,)
        places += (slice(None),) * (len(self.shape) - len(places))
        for size, stride, place in zip(self.shape, self.strides, places, strict=True):
            if isinstance(place, slice):
                size = size if place.stop is None else size.at_most(place.stop)
                shape.append(size if place.start is None else size - place.start)
                strides.append(stride)
                place = place.start
            if place is not None:
                start = self.builder.gep(start, [(stride * place).value], source_etype=self.element)
        return View(Value(self.builder, start), shape, strides, self.element)

    def where(self, condition: Value, otherwise: "View") -> "View":
        """Itself if the condition holds."""
        own, other = ((view._start, *view.shape, *view.strides) for view in (self, otherwise))
        start, *sizes = (a.where(condition, b) for a, b in zip(own, other, strict=True))
        return View(start, sizes[: len(self.shape)], sizes[len(self.shape) :], self.element)

    def load(self, lanes: int = 0, *, clipped: bool = False) -> Value:
        """A number, or a vector of adjacent ones. If `clipped`, lanes past the last axis's end are 0 and not read."""
        builder, kind = self.builder, ir.VectorType(self.element, lanes) if lanes else self.element
        if not clipped:
            return Value(builder, builder.load(self._start.value, align=1, typ=kind))
        operands = self._start.value, _LANE(1), self.shape[-1].below(lanes).value, kind(None)
        return Value(builder, _intrinsic(builder, f"masked.load.{_mangled(kind)}.p0", kind, *operands))

    def prefetch(self) -> None:
        """Start to bring its first number into the cache. This is harmless wherever that lies."""
        _prefetch(self.builder, self._start.value)

    def store(self, value: Value, *, clipped: bool = False) -> None:
        if clipped:
            operands = value.value, self._start.value, _LANE(1), self.shape[-1].below(value.lanes).value
            _intrinsic(self.builder, f"masked.store.{_mangled(value.value.type)}.p0", ir.VoidType(), *operands)
        else:
            self.builder.store(value.value, self._start.value, align=1)
