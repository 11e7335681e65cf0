"""The families of programs that the generator draws from."""

from dataclasses import dataclass
from enum import Enum, auto


class Branching(Enum):
    """How an operation shares the operations below it between its operands."""

    ONE_SIDE = auto()
    EVEN = auto()
    RANDOM = auto()


@dataclass(frozen=True)
class Shape:
    """Probabilities, but for `dead`."""

    branching: Branching
    lazy: float = 0.0
    """That an operation is a conditional, `and` or `or`."""
    reuse: float = 0.0
    """That a leaf is an earlier result or literal rather than a fresh literal."""
    hub: float = 0.0
    """That a leaf is the first result of its type, which so gains many consumers."""
    dead_hub: float = 0.0
    """The same, in code that is never executed."""
    dead: float = 0.0
    """The most dead operations for each executed one."""


SHAPES = {
    "mixed": Shape(Branching.RANDOM, lazy=0.3, reuse=0.3, dead=1.0),
    "chain": Shape(Branching.ONE_SIDE, reuse=0.1),
    "tree": Shape(Branching.EVEN),
    "fan_out": Shape(Branching.RANDOM, lazy=0.15, hub=0.7, dead_hub=0.7, dead=0.3),
    "conditionals": Shape(Branching.ONE_SIDE, lazy=0.8, reuse=0.2, dead=1.0),
    "shared": Shape(Branching.RANDOM, lazy=0.7, reuse=0.6, hub=0.3, dead_hub=0.6, dead=0.3),
    "dead_code": Shape(Branching.RANDOM, lazy=0.3, reuse=0.1, dead_hub=0.6, dead=4.0),
}
