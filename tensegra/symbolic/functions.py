"""A user's function as an operation: which values it takes, how a batch of calls is run, and when results agree."""

import math
import numbers
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property, partial
from itertools import count
from types import NoneType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tensegra.batches import pytree
from tensegra.symbolic.guard import Guard, Limits
from tensegra.symbolic.operations import Failure

RELATIVE_TOLERANCE = 1e-5
ABSOLUTE_TOLERANCE = 1e-9
"""Rounding leaves 0.1 + 0.2 − 0.3 beside an answer of 0, which no relative tolerance admits."""

_IMMUTABLE = frozenset({int, float, bool, str, bytes, complex, NoneType})
_NOTHING = Failure("it gave None or NaN")


class Effect(Enum):
    """What a commit does with an operation's result."""

    WRITE = "write"
    ADD = "add"
    REWIRE = "rewire"


@dataclass(frozen=True)
class Annotation:
    """The classes that an operand or a result may have. Of `list[int]`, only `list` is checked.

    Attributes:
        classes: The alternatives.
        floating: It is a tensor of floats, as in jaxtyping's `Float[Tensor, "batch"]`.
    """

    classes: tuple[type, ...]
    floating: bool = False

    def __str__(self) -> str:
        return " | ".join(sorted({kind.__name__ for kind in self.classes}))

    @property
    def tensor(self) -> bool:
        return self.classes == (torch.Tensor,)

    def accepts(self, python: type) -> bool:
        """An int passes for a float, and a list for a tuple, a set or an array, since JSON has none of those."""
        if python is NoneType or python is Failure:
            return False
        if self.tensor:
            return issubclass(python, int | float | list | tuple)
        if python is bool:
            return bool in self.classes or object in self.classes
        return (
            issubclass(python, self.classes)
            or (issubclass(python, int) and float in self.classes)
            or (issubclass(python, int | float) and complex in self.classes)
            or (issubclass(python, list | tuple) and self._container is not None)
        )

    def handed(self, value: Any) -> Any:
        """An accepted value as the function is given it: of the class that it names, and its own to change."""
        if type(value) in _IMMUTABLE:
            return value
        value = _copied(value)
        return value if self._container is None or isinstance(value, self.classes) else self._container(value)

    @cached_property
    def _container(self) -> Callable[[Any], Any] | None:
        kind = next((kind for kind in (tuple, list, frozenset, set, np.ndarray) if kind in self.classes), None)
        return np.array if kind is np.ndarray else kind


@dataclass(frozen=True, eq=False)
class Function:
    """An operation, read from a function's annotations. `functions_of` makes them.

    Attributes:
        name: Unique among a problem's operations.
        call: Takes the operands by position, a variadic's last as one tuple.
        inputs, output: The annotation of each operand, and of the result.
        variadic: The last operand is `*xs`: all the neighbours under one relation.
        consumed: The operand annotated `Consumed[T]`.
        effect, relation: From the result's annotation: `Adds(relation)`, `Rewires(relation)` or neither.
        origin: The file and line of its definition.
        source: What the user gave.
    """

    name: str
    call: Callable[..., Any] = field(repr=False)
    inputs: tuple[Annotation, ...]
    output: Annotation
    variadic: bool = False
    consumed: int | None = None
    effect: Effect = Effect.WRITE
    relation: str = ""
    origin: str = ""
    source: object = field(default=None, repr=False)
    guard: Guard = field(default_factory=Guard, repr=False)

    @property
    def arity(self) -> int:
        return len(self.inputs)

    @property
    def signature(self) -> str:
        """All that an agent's moves depend on, such as `join(str, Consumed[str]) -> str`."""
        operands = [f"Consumed[{kind}]" if at == self.consumed else str(kind) for at, kind in enumerate(self.inputs)]
        if self.variadic:
            operands[-1] = f"*{operands[-1]}"
        effect = "" if self.effect is Effect.WRITE else f", {self.effect.value}s {self.relation!r}"
        return f"{self.name}({', '.join(operands)}) -> {self.output}{effect}"

    def accepts(self, position: int, python: type) -> bool:
        """Whether a value of this class can be that operand, or one of a variadic's. A bool is not an int."""
        return self.inputs[min(position, self.arity - 1) if self.variadic else position].accepts(python)

    def within(self, limits: Limits) -> "Function":
        """The same operation under other limits, with no record of earlier calls."""
        return replace(self, guard=Guard(limits))

    def apply(self, columns: Sequence[NDArray[np.object_]], rows: int = 1) -> NDArray[np.object_]:
        """One result a row, or a `Failure`: it raised, or gave None, NaN, the wrong type, or too much, or too slowly.

        Args:
            columns: An array for each operand, of values that it accepts. A variadic's last holds tuples.
            rows: How many results an operation with no operands gives.
        """
        values: list[list[Any]] = [column.tolist() for column in columns]
        if not values:
            results = self.guard.bounded([self.guard.once(self.call)]) * rows
        elif any(kind.tensor for kind in self.inputs):
            results = self._batched(values)
        elif not self.variadic and all(_IMMUTABLE.issuperset(map(type, column)) for column in values):
            results = self.guard.map(self.call, values)
        else:
            results = self._once_each(values)
        kinds = set(map(type, results))
        if not kinds <= self._settled or (float in kinds and any(result != result for result in results)):
            results = [self._checked(result) for result in results]
        return np.fromiter(results, object, len(results))

    @cached_property
    def _settled(self) -> frozenset[type]:
        """The classes of result that are stored as they come."""
        return frozenset({Failure, *filter(self.output.accepts, (int, float, bool, str, list, tuple))})

    def _checked(self, result: Any) -> Any:
        if type(result) not in self._settled:
            if isinstance(result, np.generic | np.ndarray | torch.Tensor):
                undefined: Any = result != result
                if undefined.any():
                    return _NOTHING
                result = result.tolist()
            if isinstance(result, bool) and not self.output.accepts(bool) and self.output.accepts(int):
                return int(result)
            if result is None:
                return _NOTHING
            if not self.output.accepts(type(result)):
                return Failure(f"it gave a {type(result).__name__}, not a {self.output}")
        return _NOTHING if isinstance(result, float | complex) and result != result else result

    def _once_each(self, columns: list[list[Any]]) -> list[Any]:
        """Rows that hold the very same objects share one call, as those of a search's copies of an example do."""
        keys = list(zip(*(map(id, column) for column in columns), strict=True))
        rows = dict(zip(keys, count()))
        distinct = [[column[row] for row in rows.values()] for column in columns]
        results = dict(zip(rows, self.guard.map(self._on_copies, distinct), strict=True))
        return [results[key] for key in keys]

    def _on_copies(self, *operands: Any) -> Any:
        if not self.variadic:
            return self.call(*map(Annotation.handed, self.inputs, operands))
        *fixed, rest = operands
        if not _IMMUTABLE.issuperset(map(type, rest)):
            rest = tuple(map(self.inputs[-1].handed, rest))
        return self.call(*map(Annotation.handed, self.inputs, fixed), rest)

    def _batched(self, columns: list[list[Any]]) -> list[Any]:
        """One call for the rows of each dtype and shape, so that no row's result depends on the others'."""
        groups = defaultdict(list)
        layouts = [
            map(_layout if kind.tensor else _identity, on) for kind, on in zip(self.inputs, columns, strict=True)
        ]
        for row, layout in enumerate(zip(*layouts, strict=True)):
            groups[layout].append(row)
        results: list[Any] = [None] * len(columns[0])
        for rows in groups.values():
            for row, result in zip(rows, self._bisected([[on[at] for at in rows] for on in columns]), strict=True):
                results[row] = result
        return results

    def _bisected(self, columns: list[list[Any]]) -> list[Any]:
        """The results of rows that stack. If the call fails, each half is tried, down to the rows at fault."""
        results = self.guard.once(partial(self._on_stacks, columns))
        if not isinstance(results, Failure):
            return self.guard.bounded(results)
        if not (half := len(columns[0]) // 2):
            return [results]
        return self._bisected([on[:half] for on in columns]) + self._bisected([on[half:] for on in columns])

    def _on_stacks(self, columns: list[list[Any]], floating: bool = False) -> list[Any]:
        def stacked(kind: Annotation, column: Sequence[Any]) -> Any:
            if not kind.tensor:
                return kind.handed(column[0])
            array = np.array(column)
            if array.dtype.kind not in "bif":
                raise TypeError("its operands are not numbers of 64 bits")
            return torch.from_numpy(array.astype(np.float64) if floating or kind.floating else array)

        operands = list(map(stacked, self.inputs[: self.arity - self.variadic], columns))
        if self.variadic:
            operands.append(tuple(stacked(self.inputs[-1], column) for column in zip(*columns[-1], strict=True)))
        rows, shapes = len(columns[0]), [x.shape for x in pytree.tree_leaves(operands) if isinstance(x, torch.Tensor)]
        if rows > 1 and len(set(map(len, shapes))) > 1 and any({1, rows} & set(shape[1:]) for shape in shapes):
            raise TypeError("one operand's rows could be broadcast along another's list")
        try:
            with torch.no_grad():
                result = self.call(*operands)
        except (RuntimeError, NotImplementedError) as error:
            if floating or not wants_floats(str(error)):
                raise
            return self._on_stacks(columns, floating=True)
        if not isinstance(result, torch.Tensor) or result.shape[:1] != (rows,):
            if rows == 1:  # It reduces over the batch too, as `(a * b).sum()` does.
                return [self._checked(result)]
            raise TypeError("it gave no tensor with a row for each call")
        failed = result.isnan().reshape(rows, -1).any(1).tolist()
        return [_NOTHING if nan else value for value, nan in zip(result.tolist(), failed, strict=True)]


def same(left: Any, right: Any) -> bool:
    """Whether a slot's value is an answer: exactly, but that floats may differ by 1e-5 and a list equals a tuple."""
    if type(left) is type(right) and type(left) in _IMMUTABLE and left == right:
        return True
    if isinstance(left, np.generic | np.ndarray | torch.Tensor):
        return same(left.tolist(), right)
    if isinstance(right, np.generic | np.ndarray | torch.Tensor):
        return same(left, right.tolist())
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(value, right[key]) for key, value in left.items())
    if isinstance(left, set | frozenset) != isinstance(right, set | frozenset):  # JSON writes a set as a list.
        items, members = (right, left) if isinstance(left, set | frozenset) else (left, right)
        return (
            isinstance(items, list | tuple)
            and len(items) == len(members)
            and all(any(same(member, item) for item in items) for member in members)
        )
    if isinstance(left, Failure) or isinstance(right, Failure):
        return False
    if (isinstance(left, float) or isinstance(right, float)) and all(
        isinstance(x, numbers.Real) for x in (left, right)
    ):
        try:
            return math.isclose(left, right, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE)
        except OverflowError:
            return False
    return bool(left == right)


def wants_floats(error: str) -> bool:
    """Whether to call a tensor operation again with floats. JSON writes 2.0 as 2, and much of torch needs them."""
    return bool(re.search(r"dtype|Long|scalar type", error))


def _copied(value: Any) -> Any:
    if type(value) in (list, tuple):
        return value[:] if _IMMUTABLE.issuperset(map(type, value)) else type(value)(map(_copied, value))
    return value if type(value) in _IMMUTABLE else deepcopy(value)


def _layout(value: Any) -> object:
    """What two values must share to be stacked."""
    if isinstance(value, list | tuple):
        return len(value), frozenset(map(_layout, value))
    return type(value)


def _identity(value: Any) -> object:
    """Rows share a call only if they agree in each operand that is no tensor."""
    return (type(value), value) if type(value) in _IMMUTABLE else id(value)
