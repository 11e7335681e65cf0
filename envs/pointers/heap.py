"""Random heaps: numbers that name cells, and for each cursor a walk through them that ends in an answer."""

from dataclasses import dataclass, field
from enum import IntEnum
from random import Random

from tensegra import InputError
from tensegra.options import check_ranges

DIGITS = 12
NUMBERS = 2**DIGITS
"""Every value is a number below this, and any of them may be a name."""

_REVISIT, _NEAR = 0.3, 0.5


@dataclass(frozen=True)
class PointersConfig:
    """The settings of `PointersEnv`."""

    hops: tuple[int, int] = (1, 5)
    """How many cells each cursor reads: an inclusive range, drawn once an episode."""
    cursors: int = 3
    distractors: float = 0.25
    """As a share of the cells that are read: names that no walk uses, and again tokens that stand for nothing."""
    key_noise: float = 0.3
    """The length of the noise on the unit key of each token and of each name."""
    max_steps: int | None = None
    """In place of three microsteps a hop."""

    def __post_init__(self) -> None:
        check_ranges(self, hops=(1, NUMBERS), cursors=(1, NUMBERS), distractors=(0, 10), key_noise=(0, 100))
        check_ranges(self, max_steps=(1, 10**9))
        if (names := self.cursors * self.hops[1] * (1 + self.distractors)) > NUMBERS // 2:
            raise InputError(
                f"cursors × hops × (1 + distractors) is {names:,.0f}, and a heap has room for {NUMBERS // 2:,} names"
            )


class Symbol(IntEnum):
    """What a token is. All but the first are cells, and say what a cursor that comes to them must do."""

    CURSOR = 0
    POINTER = 1
    """Take its value."""
    OFFSET = 2
    """Add its value to the cursor's own."""
    STACK = 3
    """Take its value, and bind its name to the cell below it."""
    END = 4
    """Give its value as the answer."""


@dataclass
class Token:
    """A cursor or a cell."""

    symbol: Symbol
    value: int
    """A cell's. For a cursor, the answer that it should come to."""
    link: int = -1
    """The token that a cursor starts at, or that lies below a `STACK`."""
    real: bool = True
    """If not, no entity of the graph stands for it."""


@dataclass
class Heap:
    """The tokens, and the one that each name is bound to at first."""

    hops: int
    tokens: list[Token] = field(default_factory=list)
    names: dict[int, int] = field(default_factory=dict)


def generate(config: PointersConfig, random: Random) -> Heap:
    """The cursors' walks share no name, so their answers do not depend on the order in which they move."""
    heap = Heap(random.randint(*config.hops))
    for _ in range(config.cursors):
        _add_walk(heap, random)
    share = config.distractors * config.cursors * heap.hops
    for _ in range(int(share + random.random())):
        heap.names[_fresh_name(heap, random, near=1)] = len(heap.tokens)
        heap.tokens.append(Token(random.choice(list(Symbol)[1:]), random.choice(list(heap.names))))
    for _ in range(int(share + random.random())):
        heap.tokens.append(Token(random.choice(list(Symbol)[1:]), random.randrange(NUMBERS), real=False))
    return heap


def _add_walk(heap: Heap, random: Random) -> None:
    """A cursor, and a cell for each hop. The cells of a name that is visited again are stacked in that order."""
    tokens, answer = heap.tokens, random.randrange(NUMBERS)
    tokens.append(Token(Symbol.CURSOR, answer, link=len(tokens) + 1))
    name, latest = None, dict[int, Token]()
    for _ in range(heap.hops - 1):
        following = random.choice(list(latest)) if latest and random.random() < _REVISIT else _fresh_name(heap, random)
        cell = Token(Symbol.POINTER, following)
        if name is not None:
            latest[name] = cell
        tokens.append(cell)
        if following in latest:
            latest[following].symbol, latest[following].link = Symbol.STACK, len(tokens)
        else:
            heap.names[following] = len(tokens)
        name = following
    tokens.append(Token(Symbol.END, answer))
    # Only now is it known which cells are stacks. Half of the other named ones become relative.
    for name, cell in latest.items():
        if cell.symbol is Symbol.POINTER and random.random() < 0.5:
            cell.symbol, cell.value = Symbol.OFFSET, (cell.value - name) % NUMBERS


def _fresh_name(heap: Heap, random: Random, near: float = _NEAR) -> int:
    """With probability `near`, it is one digit away from a name in use, so that a rough match is not enough."""
    if heap.names and random.random() < near:
        name = random.choice(list(heap.names)) ^ 1 << random.randrange(DIGITS)
        if name not in heap.names:
            return name
    while (name := random.randrange(NUMBERS)) in heap.names:
        pass
    return name
