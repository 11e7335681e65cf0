"""ListOps expressions (Nangia and Bowman, 2018): drawing them, their values, and their form as examples."""

import random
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from tensegra import InputError
from tensegra.problems import Example

Tokens = tuple[str, ...]

OPERATORS: dict[str, Callable[[list[int]], int]] = {
    "[MIN": min,
    "[MAX": max,
    "[MED": lambda digits: int(statistics.median(digits)),
    "[SM": lambda digits: sum(digits) % 10,
}
DIGITS, CLOSE = tuple("0123456789"), "]"
_SUBLIST, _ATTEMPTS = 0.25, 100_000


def draw(rng: random.Random, tokens: tuple[int, int], arguments: int, depth: int) -> Tokens:
    """An expression of the official distribution, given that its length lies in `tokens`.

    A list has 2 to `arguments` arguments, each a sublist with probability 1/4. The outermost list is at depth 1, and
    all that lies at `depth` is a digit.
    """
    (least, most), operators = tokens, list(OPERATORS)
    for _ in range(_ATTEMPTS):
        drawn, missing = [rng.choice(operators)], [rng.randint(2, arguments)]
        while missing and len(drawn) < most:
            if not missing[-1]:
                missing.pop()
                drawn.append(CLOSE)
                continue
            missing[-1] -= 1
            if len(missing) + 1 < depth and rng.random() < _SUBLIST:
                drawn.append(rng.choice(operators))
                missing.append(rng.randint(2, arguments))
            else:
                drawn.append(rng.choice(DIGITS))
        if not missing and len(drawn) >= least:
            return tuple(drawn)
    raise InputError(
        f"none of {_ATTEMPTS:,} expressions with at most {arguments} arguments and depth {depth} had {least:,} to "
        f"{most:,} tokens; widen that range, or change the arguments or the depth"
    )


def value(tokens: Sequence[str]) -> int:
    """What an expression comes to. One that is malformed raises a `ValueError` that says where."""
    operators: list[str] = []
    lists: list[list[int]] = [[]]
    for place, token in enumerate(tokens, 1):
        if lists[0]:
            raise ValueError(f"token {place}, {token!r:.40}, follows the end of the expression")
        if token in OPERATORS:
            operators.append(token)
            lists.append([])
        elif token in DIGITS:
            lists[-1].append(int(token))
        elif token != CLOSE:
            raise ValueError(f"token {place} is {token!r:.40}; expected a digit, {', '.join(OPERATORS)} or {CLOSE}")
        elif not lists[-1]:
            raise ValueError(f"token {place} closes {'an empty' if operators else 'no'} list")
        else:
            digits = lists.pop()
            lists[-1].append(OPERATORS[operators.pop()](digits))
    if not lists[0]:
        raise ValueError(f"{operators[-1]} is never closed" if operators else "there is no expression")
    return lists[0][0]


def example(origin: str, tokens: Tokens, label: int) -> Example:
    """A chain in which each token reads the next. The first must end up holding the label, as a bag of one digit."""
    nodes = len(tokens)
    return Example(
        origin=origin,
        ids=range(nodes),
        symbols=["digit" if token in DIGITS else token for token in tokens],
        values=[(int(token),) if token in DIGITS else () for token in tokens],
        features=np.zeros((nodes, 0), np.float32),
        source=np.arange(nodes - 1, dtype=np.int32),
        target=np.arange(1, nodes, dtype=np.int32),
        relations=["next"] * (nodes - 1),
        edge_values=[None] * (nodes - 1),
        edge_features=np.zeros((nodes - 1, 0), np.float32),
        answers={0: (label,)},
    )
