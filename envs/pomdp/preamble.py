"""The statements that come before the tables: the discount, the three axes, and the start distribution."""

import re
from collections import Counter

import numpy as np
from lark import Token
from numpy.typing import NDArray

from tensegra import InputError

from .syntax import Statement, mistake

MAX_AXIS = 2**16
# Real files round their probabilities. The excess lets three times 0.333 through.
TOLERANCE = 1e-3 + 1e-12

_INDEX = re.compile(r"[0-9]{1,18}")


class Axis:
    """The states, the actions or the observations."""

    def __init__(self, declaration: Statement) -> None:
        self.kind, words = declaration.keyword[:-1], [token.value for token in declaration.data]
        counted = len(words) == 1 and re.fullmatch(r"[-+.0-9][-+.0-9e]*", words[0]) is not None
        size = len(words) if not counted else int(words[0]) if _INDEX.fullmatch(words[0]) else 0
        if not 1 <= size <= MAX_AXIS:
            got = f"{words[0]:.40}" if counted else f"{size:,} names"
            raise mistake(declaration.line, f"expected from 1 to {MAX_AXIS:,} {self.kind}s, got {got}")
        self.names = tuple(map(str, range(size)) if counted else words)
        if len(set(self.names)) < size:
            raise mistake(declaration.line, f"{self.kind} {Counter(words).most_common(1)[0][0]!r} is named twice")
        # Among names that are numbers, an index would be ambiguous.
        self.indexable = counted or not any(map(_INDEX.fullmatch, words))
        self._indices = {name: index for index, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.names)

    def select(self, token: Token) -> slice:
        """The part of the axis that a name, an index or `*` stands for."""
        if token == "*":
            return slice(None)
        index = self._indices.get(token.strip())
        if index is None and self.indexable and _INDEX.fullmatch(token.strip()):
            index = int(token)
            if index >= len(self):
                raise mistake(token.line, f"{self.kind} {index} is out of range: expected 0 to {len(self) - 1}")
        if index is None:
            known = ", ".join(self.names[:8]) + ", …" * (len(self) > 8)
            raise mistake(token.line, f"unknown {self.kind} {token.value!r:.40}; the {self.kind}s are {known}")
        return slice(index, index + 1)


class Preamble:
    """Read from its statements, in any order."""

    def __init__(self, statements: list[Statement], last_line: int) -> None:
        given: dict[str, Statement] = {}
        for statement in statements:
            keyword = statement.keyword.split()[0]
            if keyword in given:
                raise mistake(statement.line, f"{keyword} was already given on line {given[keyword].line}")
            given[keyword] = statement
        if missing := [f"{name}:" for name in ("discount", "states", "actions", "observations") if name not in given]:
            raise mistake(last_line, f"the file ends with no {' and no '.join(missing)}")

        self.states, self.actions, self.observations = (Axis(given[n]) for n in ("states", "actions", "observations"))
        self.line = given["states"].line
        self.discount = float(given["discount"].numbers(1, "one number for the discount")[0][0])
        if not 0 <= self.discount <= 1:
            raise mistake(given["discount"].line, f"the discount must be from 0 to 1, got {self.discount:g}")
        values = given["values"].word() if "values" in given else "reward"
        if values not in ("reward", "cost"):
            got = " ".join(given["values"].data)
            raise mistake(given["values"].line, f"values must be reward or cost, got {got!r:.40}")
        self.sign = 1.0 if values == "reward" else -1.0
        weights = self._start(given["start"]) if "start" in given else np.ones(len(self.states))
        self.start: NDArray[np.float64] = weights / weights.sum()

    def _start(self, statement: Statement) -> NDArray[np.float64]:
        data, size = statement.data, len(self.states)
        if statement.keyword == "start":
            if statement.word() == "uniform":
                return np.ones(size)
            index = len(data) == 1 and _INDEX.fullmatch(data[0].strip()) and (size > 1 or int(data[0]) == 0)
            if not index and not (data and all(token.type == "WORD" for token in data)):
                vector, lines = statement.numbers(size, f"{size:,} start probabilities, uniform, or a state")
                check_probabilities(vector, lines)
                if abs(vector.sum() - 1) > TOLERANCE:
                    raise unnormalised(lines[0], "the start distribution", vector.sum())
                return vector
        listed = np.zeros(size)
        for token in dict.fromkeys(data):
            listed[self.states.select(token)] = 1
        weights = 1 - listed if statement.keyword == "start exclude" else listed
        if not weights.any():
            raise mistake(statement.line, f"{statement.keyword} leaves no state to start in")
        return weights


def check_probabilities(numbers: NDArray[np.float64], lines: list[int]) -> None:
    """Refuse a number that cannot be a probability."""
    if (wrong := (numbers < 0) | (numbers > 1 + TOLERANCE)).any():
        raise mistake(lines[wrong.argmax()], f"a probability must be from 0 to 1, got {numbers[wrong.argmax()]:g}")


def unnormalised(line: int, what: str, total: float) -> InputError:
    """The error for a distribution that rounding does not explain."""
    return mistake(line, f"{what} sums to {total:.6g}, expected 1 within {TOLERANCE:.3f}")
