"""The program environment's settings, and the shapes of program that they can ask for."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from tensegra import InputError
from tensegra.options import check_ranges
from tensegra.rollout import Split

from .language import MAX_OPERATIONS


class Branching(Enum):
    """How an operation shares the operations below it between its operands."""

    ONE_SIDE = auto()
    EVEN = auto()
    RANDOM = auto()


@dataclass(frozen=True)
class Shape:
    """A family of random programs. The numbers are probabilities, except for `dead`."""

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


@dataclass(frozen=True)
class ProgramConfig:
    """The settings of `ProgramEnv`. A pair is an inclusive range, drawn uniformly."""

    operations: tuple[int, int] = (1, 16)
    """How many operations a program has, dead code included."""
    executed: int | None = None
    """In place of `operations`: every program executes exactly this many, and has dead code besides."""
    curriculum: int = 3200
    """Over this many first episodes of the training split, the largest size grows from 3 to that of `operations`.

    Unless this is 0, three training programs in four have the largest size, and two of those the shape `shared`.
    """
    shape: str = "any"
    conditional: bool = False
    """Only programs whose result turns on a computed condition."""
    distractors: float = 0.2
    """Tokens that stand for no node, as a share of the nodes."""
    key_noise: float = 0.0
    """The length of the noise on a token's unit key."""
    latency: tuple[int, int] = (1, 1)
    """How many microsteps an operation takes to return."""
    frames: int = 1
    """Over this many first microsteps, half of the literals hold a provisional, wrong value until theirs arrives."""
    delay: tuple[int, int] | None = None
    """Make the result a small integer, and ask for it from the workspace this many microsteps after its return."""
    commit_price: float = 0.001
    microstep_price: float = 0.0
    max_steps: int | None = None
    """In place of the budget of microsteps that grows with the program."""

    def __post_init__(self) -> None:
        if self.shape not in ("any", *SHAPES):
            raise InputError(f"unknown shape {self.shape!r}; choose any, {', '.join(SHAPES)}")
        if self.conditional and self.shape != "any" and not SHAPES[self.shape].lazy:
            raise InputError(f"no program of shape {self.shape!r} turns on a computed condition")
        if self.conditional and (self.executed or self.operations[1]) < 2:
            raise InputError("it takes two operations to turn on a computed condition")
        check_ranges(self, executed=(1, MAX_OPERATIONS), latency=(1, 1_000), delay=(0, 10_000), frames=(1, 10_000))
        check_ranges(self, max_steps=(1, 10**9), curriculum=(0, 10**12), distractors=(0, 10), key_noise=(0, 100))
        check_ranges(self, commit_price=(0, 100), microstep_price=(0, 100))
        if self.executed is None:
            check_ranges(self, operations=(1, MAX_OPERATIONS))

    @property
    def timed(self) -> bool:
        """Whether anything may be kept waiting: a return, a literal or the answer."""
        return self.latency[1] > 1 or self.frames > 1 or self.delay is not None

    def at(self, split: Split, episode: int) -> "ProgramConfig":
        """The settings of one episode, under the curriculum."""
        if split is not Split.TRAIN or not self.curriculum:
            return self
        low, high = self.operations
        high = min(high, max(low, 3 + (high - 3) * episode // self.curriculum))
        # Agents fail on rare meetings of sharing and branching, which take room. A padded batch pays for it anyway.
        crowded, branching = episode % 4 > 0, episode % 2 > 0 and self.shape == "any"
        return replace(self, operations=(high if crowded else low, high), shape="shared" if branching else self.shape)
