"""Random programs with an exact number of executed operations, and their twins for the interchange audit.

A program grows from its result down. Each operand is built before its consumer is chosen, so a conditional knows which
branch will run, and an arithmetic operation can be one that keeps the numbers small.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from fractions import Fraction
from functools import cache
from math import inf
from random import Random
from typing import Any, NamedTuple

from tensegra import InputError
from tensegra.symbolic import BOOLEAN, NUMBER, Failure, Type

from .config import SHAPES, Branching, ProgramConfig, Shape
from .encoding import SMALL
from .language import (
    BRANCHES,
    OPERATION_OF,
    Program,
    Symbol,
    T,
    Value,
    deeper,
    evaluate,
    executed,
    same,
)

_DIVISIONS = (Symbol.DIV, Symbol.FLOORDIV, Symbol.MOD)
_ARITHMETIC = (Symbol.ADD, Symbol.SUB, Symbol.MUL, *_DIVISIONS, Symbol.MIN, Symbol.MAX)
_SIGNS = (Symbol.NEG, Symbol.POS, Symbol.ABS)
_COMPARISONS = (Symbol.LT, Symbol.LE, Symbol.GT, Symbol.GE, Symbol.EQ, Symbol.NE)
_LARGEST = 10**9
_ATTEMPTS, _TWIN_ATTEMPTS = 2_000, 64
_SHALLOW = 32
_FEW, _small = 20, cache(Fraction)
"""Half of all literals are among a few hundred, which are made once."""
_LITERAL = Symbol.LITERAL  # An enumeration's attributes are slow to read.


def generate(config: ProgramConfig, random: Random) -> Program:
    """Draw one program of the size and shape that `config` asks for."""
    for _ in range(_ATTEMPTS):
        shape = SHAPES[random.choice(list(SHAPES)) if config.shape == "any" else config.shape]
        ratio = random.uniform(0, shape.dead)
        if config.executed is None:
            total = random.randint(*config.operations)
            dead = round(total * ratio / (1 + ratio))
            live = total - dead
        else:
            live, dead = config.executed, round(config.executed * ratio)
        if config.delay is not None and not live:
            continue
        with nullcontext() if live + dead <= _SHALLOW else deeper(4 * (live + dead)):
            program = _Builder(shape, random, dead).program(live, small_result=config.delay is not None)
        # A condition that fails skips both of its branches.
        if config.executed is not None and executed(program, program.known or {}) != live:
            continue
        if not config.conditional or turns_on_condition(program):
            return program
    raise InputError(f"no program of shape {config.shape!r} and this size turns on a computed condition")


def turns_on_condition(program: Program) -> bool:
    """Whether some computed condition would change the result by going the other way."""
    values, nodes = evaluate(program), program.nodes
    result = len(nodes) - 1
    return any(
        nodes[index].symbol in BRANCHES
        and nodes[nodes[index].operands[0]].symbol is not Symbol.LITERAL
        and not same(evaluate(program, flip=index)[result], values[result])
        for index in reversed(values)
    )


class _Pool(NamedTuple):
    """The nodes of one type that a leaf may read again."""

    live: list[int]
    dead: list[int]
    literals: list[int]


class _Builder:
    def __init__(self, shape: Shape, random: Random, dead: int) -> None:
        self.shape, self.dead, self.uniform, self.bits = shape, dead, random.random, random.getrandbits
        self.symbols: list[Symbol] = []
        self.operands: list[tuple[int, ...]] = []
        self.values: list[Value] = []
        self.numbers, self.booleans = _Pool([], [], []), _Pool([], [], [])
        self.zero_division = 0.0
        self.branch_size = 1

    def program(self, live: int, *, small_result: bool) -> Program:
        self.branch_size = 2 + self.dead // 8
        if small_result:
            left = self.expression(NUMBER, live - 1, True)
            value = self.values[left]
            assert isinstance(value, Fraction)
            root = self.add(Symbol.SUB, left, self.literal(value - self.between(-SMALL, SMALL)))
        else:
            self.zero_division = 2 / (live + 1) if self.uniform() < 0.2 else 0.0
            root = self.expression(BOOLEAN if self.uniform() < 0.15 + self.shape.lazy / 2 else NUMBER, live, True)
        while self.dead:
            self.unused_statement()
        self.add(Symbol.RESULT, root)
        symbols, operands, lines = tuple(self.symbols), tuple(self.operands), (0,) * len(self.symbols)
        literals: list[Any] = [None if reads else value for reads, value in zip(operands, self.values, strict=True)]
        return Program(symbols, operands, tuple(literals), lines, self.demanded())

    def demanded(self) -> dict[int, Value]:
        """What `evaluate` gives, from the values at hand."""
        values = self.values
        found = {len(values) - 1: values[-1]}
        for index in reversed(range(len(values))):
            if index in found and (reads := self.operands[index]):
                if (symbol := self.symbols[index]) in BRANCHES:
                    reads = reads[0], reads[self.taken(symbol, reads[0])]
                for read in reads:
                    found[read] = values[read]
        return found

    def taken(self, symbol: Symbol, condition: int) -> int:
        """The operand that a lazy node copies."""
        value = self.values[condition]
        return 0 if isinstance(value, Failure) else BRANCHES[symbol][bool(value)]

    def unused_statement(self) -> None:
        if self.uniform() < 0.4:
            # Operands of any type: without these, the head that judges types would never meet a misfit.
            self.dead -= 1
            symbol = self.pick((*_ARITHMETIC, *_SIGNS, *_COMPARISONS, Symbol.NOT))
            operands = [self.leaf(self.any_type(), False) for _ in OPERATION_OF[symbol].inputs]
            self.append(symbol, tuple(operands), False)
        else:
            self.dead_expression(self.any_type(), self.between(1, self.dead))

    def dead_expression(self, kind: Type, size: int) -> int:
        size = min(size, self.dead)
        self.dead -= size
        return self.expression(kind, size, False)

    def expression(self, kind: Type, size: int, live: bool) -> int:
        """A node of this type that needs `size` new operations."""
        if not size:
            return self.leaf(kind, live)
        if self.uniform() < self.shape.lazy:
            index = self.lazy(kind, size - 1, live)
        elif self.uniform() < 0.15:
            operand = self.expression(kind, size - 1, live)
            index = self.add(self.pick(_SIGNS) if kind is NUMBER else Symbol.NOT, operand)
        else:
            operand_kind = BOOLEAN if kind is BOOLEAN and self.uniform() < 0.2 else NUMBER
            first = self.share(size - 1)
            rest = size - 1 - first
            left = self.expression(operand_kind, first, live)
            right = self.expression(operand_kind, rest, live)
            if kind is BOOLEAN:
                symbols = _COMPARISONS if operand_kind is NUMBER else (Symbol.EQ, Symbol.NE)
                index = self.add(self.pick(symbols), left, right)
            elif first == size - 1 and self.uniform() < self.zero_division:
                index = self.divide_by_zero(left)
            else:
                index = self.arithmetic(left, right)
        pool = self.numbers if kind is NUMBER else self.booleans
        (pool.live if live else pool.dead).append(index)
        return index

    def lazy(self, kind: Type, size: int, live: bool) -> int:
        first = self.share(size)
        if first == 0 and size and self.uniform() < 0.9:
            first = 1
        if self.zero_division and size >= 2 and self.uniform() < 0.7:
            first = max(first, 2)
            condition = self.failing_condition(first, live)
        else:
            condition = self.expression(BOOLEAN, first, live)
        value = self.values[condition]
        truth = value if isinstance(value, bool) else self.uniform() < 0.5
        skipped = self.between(0, self.branch_size) if live else 0
        if kind is BOOLEAN and self.uniform() < 0.7:
            if first == size and self.uniform() < 0.7:
                second = self.dead_expression(kind, skipped)
                return self.add(Symbol.OR if truth else Symbol.AND, condition, second)
            second = self.expression(kind, size - first, live)
            return self.add(Symbol.AND if truth else Symbol.OR, condition, second)
        taken = self.expression(kind, size - first, live)
        other = self.dead_expression(kind, skipped)
        return self.add(Symbol.IF, condition, *((taken, other) if truth else (other, taken)))

    def failing_condition(self, size: int, live: bool) -> int:
        """Left to chance, these are too rare to learn from, and an agent takes a failure for false."""
        failure = self.divide_by_zero(self.expression(NUMBER, size - 2, live))
        return self.add(self.pick(_COMPARISONS), failure, self.leaf(NUMBER, live))

    def divide_by_zero(self, dividend: int) -> int:
        return self.add(self.pick(_DIVISIONS), dividend, self.literal(Fraction(0)))

    def arithmetic(self, left: int, right: int) -> int:
        operands = (self.values[left], self.values[right])
        while True:
            symbol = self.pick(_ARITHMETIC)
            value = OPERATION_OF[symbol].apply(operands, -1)
            above, below = value.as_integer_ratio() if isinstance(value, Fraction) else (0, inf)
            if (abs(above) <= _LARGEST and below <= _LARGEST) or value in operands:
                return self.append(symbol, (left, right), value)

    def leaf(self, kind: Type, live: bool) -> int:
        # Executed code reads only what is executed anyway, so that the count stays exact.
        computed, dead, literals = self.numbers if kind is NUMBER else self.booleans
        if computed and self.uniform() < (self.shape.hub if live else self.shape.dead_hub):
            return computed[0]
        earlier = computed if live or self.uniform() < 0.5 else dead
        if earlier and self.uniform() < self.shape.reuse:
            return self.pick(earlier)
        if literals and self.uniform() < self.shape.reuse:
            return self.pick(literals)
        if kind is BOOLEAN:
            return self.literal(self.uniform() < 0.5)
        spread = self.pick((3, 20, 20, 10**3, 10**6, _LARGEST))
        above, below = self.between(-spread, spread), self.pick((1, 1, 1, 2, 10, 100))
        return self.literal(Fraction(above, below) if spread > _FEW else _small(above, below))

    def literal(self, value: Fraction | bool) -> int:
        (self.booleans if isinstance(value, bool) else self.numbers).literals.append(len(self.values))
        return self.append(_LITERAL, (), value)

    def add(self, symbol: Symbol, *operands: int) -> int:
        if symbol in BRANCHES:
            return self.append(symbol, operands, self.values[operands[self.taken(symbol, operands[0])]])
        values = [self.values[operand] for operand in operands]
        return self.append(symbol, operands, OPERATION_OF[symbol].apply(values, len(self.values)))

    def append(self, symbol: Symbol, operands: tuple[int, ...], value: Value) -> int:
        self.symbols.append(symbol)
        self.operands.append(operands)
        self.values.append(value)
        return len(self.values) - 1

    def share(self, size: int) -> int:
        match self.shape.branching:
            case Branching.RANDOM:
                return self.between(0, size)
            case Branching.ONE_SIDE:
                return self.pick((0, size))
            case Branching.EVEN:
                return (size + (self.uniform() < 0.5)) // 2

    def any_type(self) -> Type:
        return BOOLEAN if self.uniform() < 0.4 else NUMBER

    def between(self, low: int, high: int) -> int:
        """Draws as `Random.randint` does in Python 3.11 to 3.13, in a third of its time."""
        count = high - low + 1
        while (index := self.bits(count.bit_length())) >= count:
            pass
        return low + index

    def pick(self, options: Sequence[T]) -> T:
        """Likewise `Random.choice`."""
        count = len(options)
        while (index := self.bits(count.bit_length())) >= count:
            pass
        return options[index]


def twin(program: Program, random: Random) -> Program:
    """The program with one literal changed, so that a computed condition goes the other way; failing that, itself.

    No literal that is itself a condition changes, so only the executor's returns say which branch to take.
    """
    nodes, before = program.nodes, evaluate(program)
    tests = {node.operands[0] for node in nodes if node.symbol in BRANCHES}
    computed = sorted(test for test in tests if test in before and nodes[test].symbol is not Symbol.LITERAL)
    literals = sorted(i for i in _read_by(program, computed) - tests if nodes[i].value is not None and i in before)
    # A comparison turns at the values that the program already has.
    numbers = [Fraction(0), *(value for value in before.values() if isinstance(value, Fraction))]
    for _ in range(_TWIN_ATTEMPTS if literals else 0):
        index = random.choice(literals)
        old = nodes[index].value
        new = (
            not old
            if isinstance(old, bool)
            else random.choice((1, -1)) * random.choice(numbers) + random.randint(-1, 1)
        )
        changed = Program.of((*nodes[:index], nodes[index]._replace(value=new), *nodes[index + 1 :]))
        after = evaluate(changed)
        flipped = any(test in after and bool(after[test]) != bool(before[test]) for test in computed)
        if flipped and not any(isinstance(value, Failure) for value in after.values()):
            return changed
    return program


def _read_by(program: Program, roots: list[int]) -> set[int]:
    reached = set(roots)
    for index in reversed(range(len(program.nodes))):
        if index in reached:
            reached.update(program.nodes[index].operands)
    return reached
