"""A program as a graph of nodes, and the reference interpreter that scores agents."""

import sys
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from enum import IntEnum, auto
from fractions import Fraction
from functools import cached_property
from threading import Lock
from typing import Any, NamedTuple, TypeVar

from tensegra.symbolic import ARITHMETIC, GENERIC, Failure, Operation

T = TypeVar("T")

Value = Fraction | bool | Failure

ANSWER = Operation("answer", (GENERIC,), GENERIC, lambda value: value)
OPERATIONS = (*ARITHMETIC, ANSWER)
MAX_OPERATIONS = 10_000
MAX_OPERANDS = 3


class Symbol(IntEnum):
    """What a node is, as written. The agent sees this, and must choose an operation for it."""

    LITERAL = 0
    RESULT = auto()
    IF = auto()
    AND = auto()
    OR = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    FLOORDIV = auto()
    MOD = auto()
    MIN = auto()
    MAX = auto()
    NEG = auto()
    POS = auto()
    ABS = auto()
    LT = auto()
    LE = auto()
    GT = auto()
    GE = auto()
    EQ = auto()
    NE = auto()
    NOT = auto()


BRANCHES = {Symbol.IF: (2, 1), Symbol.AND: (0, 1), Symbol.OR: (1, 0)}
"""For each lazy symbol, the operand that it copies when its first is false, and when it is true.

The executor has no conditional. Were there one, it would choose the branch, and the agent would not need the return.
"""

_NAMED = {operation.name: operation for operation in OPERATIONS}
OPERATION_OF = {
    **{symbol: _NAMED[symbol.name.lower()] for symbol in Symbol if symbol.name.lower() in _NAMED},
    **dict.fromkeys(BRANCHES, _NAMED["copy"]),
    Symbol.RESULT: ANSWER,
}


class Node(NamedTuple):
    """A literal, or a symbol applied to earlier nodes."""

    symbol: Symbol
    operands: tuple[int, ...] = ()
    value: Fraction | bool | None = None
    line: int = 0


@dataclass(frozen=True)
class Program:
    """A program's nodes, in topological order, as a column for each field of `Node`.

    The last is the `RESULT`, which reads the root.
    """

    symbols: tuple[Symbol, ...]
    operands: tuple[tuple[int, ...], ...]
    literals: tuple[Fraction | bool | None, ...]
    lines: tuple[int, ...]
    known: Mapping[int, Value] | None = field(default=None, repr=False, compare=False)
    """What `evaluate` would give, where whoever built the program had to work that out."""

    @classmethod
    def of(cls, nodes: Iterable[Node]) -> "Program":
        return cls(*zip(*nodes, strict=True))  # type: ignore[arg-type]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(map(Node, self.symbols, self.operands, self.literals, self.lines))

    @property
    def operations(self) -> int:
        """How many operations are written, needed or not."""
        return len(self.operands) - self.operands.count(()) - 1

    @property
    def depth(self) -> int:
        """The number of edges on the longest path from the result to a literal."""
        depths: list[int] = []
        for operands in self.operands:
            depth = 0
            for operand in operands:
                if depths[operand] >= depth:
                    depth = depths[operand] + 1
            depths.append(depth)
        return depths[-1]


Recursion = Generator[Any, Any, T]
_RECURSION_LIMIT = Lock()


@contextmanager
def deeper(calls: int) -> Iterator[None]:
    """Raise Python's limit on recursion by so many calls. Those from Python to Python use none of the C stack."""
    with _RECURSION_LIMIT:
        sys.setrecursionlimit((limit := sys.getrecursionlimit()) + calls)
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


def trampoline(call: Recursion[T]) -> T:
    """Run a recursion whose generators yield their sub-calls. Programs can be deeper than Python's stack."""
    stack, result = [call], None
    while True:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as returned:
            stack.pop()
            result = returned.value
            if not stack:
                return returned.value  # type: ignore[no-any-return]


def evaluate(program: Program, flip: int | None = None) -> dict[int, Value]:
    """The value of each node that the result demands. This scores agents; none is ever shown it.

    The lazy node `flip` takes its other branch.
    """
    nodes, values = program.nodes, dict[int, Value]()
    demanded = [len(nodes) - 1]
    while demanded:
        index = demanded[-1]
        symbol, reads, value, _ = nodes[index]
        if symbol in BRANCHES:
            condition = values.get(reads[0])
            undecided = condition is None or isinstance(condition, Failure)
            reads = (reads[0 if undecided else BRANCHES[symbol][bool(condition) != (index == flip)]],)
        for read in reads:
            if read not in values:
                demanded.append(read)
                break
        else:
            values[demanded.pop()] = (
                OPERATION_OF[symbol].apply([values[read] for read in reads], index) if value is None else value
            )
    return values


def executed(program: Program, values: Mapping[int, Value]) -> int:
    """The fewest commits that give the result, from what `evaluate` gave. Pointing at the answer is not one."""
    return len([index for index in values if program.operands[index]]) - 1


def same(left: Value | None, right: Value | None) -> bool:
    """Equal in type and value. Python's own `==` has `True == 1`, and a failure's origin depends on the layout."""
    if left is right:
        return True
    if type(left) is Fraction and type(right) is Fraction:
        return left.as_integer_ratio() == right.as_integer_ratio()
    if isinstance(left, Failure) and isinstance(right, Failure):
        return left.cause == right.cause
    return type(left) is type(right) and left == right


def brief(value: Value) -> str:
    """A value as text, with the middle of a long number left out."""
    text = show(value)
    return text if len(text) <= 32 else f"{text[:21]}...{text[-8:]}"


def show(value: Value) -> str:
    """A value as Python prints it, but without Python's limit of 4,300 digits."""
    if isinstance(value, Failure):
        return f"failure: {value.cause}"
    if isinstance(value, bool):
        return str(value)
    return "/".join(str(Decimal(part)) for part in value.as_integer_ratio()[: 1 + (value.denominator != 1)])
