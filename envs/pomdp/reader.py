"""The reader of Cassandra's POMDP format: from text to statements, then the preamble, then the tables."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from lark import Lark, Token, Transformer, UnexpectedToken
from numpy.typing import NDArray
from torch import Tensor

from tensegra import InputError
from tensegra.errors import counted

from .problem import Problem

MAX_BYTES = 2**26
MAX_ENTRIES = 2**26
MAX_WRITES = 8 * MAX_ENTRIES
MAX_AXIS = 2**16
# Real files round their probabilities. The excess lets three times 0.333 through.
TOLERANCE = 1e-3 + 1e-12

_INDEX = re.compile(r"[0-9]{1,18}")


def load(path: str | Path) -> Problem:
    """Read a `Problem` from a file in Cassandra's format. A mistake raises `InputError` with the file and the line."""
    try:
        file = Path(path).expanduser()
        if (size := file.stat().st_size) > MAX_BYTES:
            raise InputError(f"{size:,} bytes is too large; the limit is {MAX_BYTES:,}")
        # Old files have Latin-1 in their comments.
        return parse(file.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse(text: str) -> Problem:
    """Read a `Problem` from text in Cassandra's format. A mistake raises `InputError` with the line.

    The preamble comes in any order: `discount:`; `values:` (`reward` or `cost`); `states:`, `actions:` and
    `observations:`, each a count or a list of names; and `start:` (probabilities, `uniform` or a state), `start
    include:` or `start exclude:`. Each table then takes one number, a row or a matrix:

        T: a : s : s'        T: a : s         T: a
        O: a : s' : o        O: a : s'        O: a
        R: a : s : s' : o    R: a : s : s'    R: a : s

    A field is a name, an index from 0, or `*` for all. A row or a matrix of `T` or `O` may be `uniform`, a matrix
    `identity`, and one of `T` may be `reset`, the start distribution. Later entries override earlier ones, and what is
    not given is 0. `#` starts a comment. A distribution within 0.001 of 1 is renormalised, and any other is refused.

    The limits are 64 MiB a file; 65,536 states, actions or observations; and 2²⁶ numbers a table. POMDPX is not read.
    """
    if "\0" in text:
        raise _error(text.count("\n", 0, text.index("\0")) + 1, "this is not UTF-8 text; save it as UTF-8, not UTF-16")
    if text.lstrip().startswith("<"):
        kind = "POMDPX, the XML format of SARSOP and APPL" if "<pomdpx" in text.lower() else "XML"
        raise InputError(f"this is {kind}; only Cassandra's text format (.pomdp) is read, so export the model in that")
    parsed, last_line = _statements(text), text.rstrip().count("\n") + 1
    entries = {table: [statement for statement in parsed if statement.keyword == table] for table in "tor"}
    preamble = Preamble([statement for statement in parsed if statement.keyword not in entries], last_line)
    states, actions, observations = preamble.states, preamble.actions, preamble.observations
    for name, outcomes in (("T", states), ("O", observations)):
        _check_size(name, [len(actions), len(states), len(outcomes)], preamble.line)
    return Problem(
        preamble.discount,
        states.names,
        actions.names,
        observations.names,
        start=torch.from_numpy(preamble.start),
        transitions=_distributions("T", entries["t"], preamble, states, last_line),
        likelihood=_distributions("O", entries["o"], preamble, observations, last_line),
        rewards=_rewards(entries["r"], preamble),
    )


@dataclass(frozen=True)
class Statement:
    """A keyword and all that follows it, up to the next."""

    keyword: str
    """In lower case, with no colon."""
    line: int
    data: list[Token]
    selectors: list[Token]

    def word(self) -> str | None:
        """The data in lower case, if it is one word."""
        return self.data[0].lower() if len(self.data) == 1 and self.data[0].type == "WORD" else None

    def numbers(self, count: int, what: str) -> tuple[NDArray[np.float64], list[int]]:
        """The data as exactly `count` numbers, and the line of each."""
        texts, lines = [], []
        for token in self.data:
            if token.type == "WORD":
                raise _error(token.line, f"expected {what}, got {token.value!r:.40}")
            texts += (row := token.split())
            lines += [token.line or self.line] * len(row)
        if len(texts) != count:
            raise _error(self.line, f"expected {what}, got {counted(len(texts), 'number')}")
        numbers = np.array(texts, dtype=np.float64)
        # Beyond this, a sum of rewards would overflow single precision.
        if (huge := np.abs(numbers) > 1e30).any():
            raise _error(lines[huge.argmax()], f"{texts[huge.argmax()]:.40} is too large; the limit is 1e30")
        return numbers, lines


def _statements(text: str) -> list[Statement]:
    """Split the text into its statements, in order."""
    try:
        parsed: list[Statement] = _parser().parse(text)  # type: ignore[assignment]
    except UnexpectedToken as error:
        found = "end of file" if error.token.type == "$END" else f"{error.token.value.strip()!r:.40}"
        line = text.split("\n")[error.line - 1].strip()
        expected = (
            "a name, an index or *"
            if "ANY" in error.expected
            else "a statement: discount:, values:, states:, actions:, observations:, start:, T:, O: or R:"
        )
        raise _error(error.line, f"unexpected {found} in {line[:60]!r}; expected {expected}") from None
    return parsed


class _Statements(Transformer[Token, list[Statement]]):
    start = selectors = list

    def entry(self, children: list[Token | list[Token]]) -> Statement:
        keyword, *data = (child for child in children if isinstance(child, Token))
        selectors = next((child for child in children if isinstance(child, list)), [])
        return Statement(" ".join(keyword[:-1].lower().split()), keyword.line or 1, data, selectors)

    discount = values = declaration = initial = entry


@cache
def _parser() -> Lark:
    grammar = files(__package__).joinpath("cassandra.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", transformer=_Statements())


class Axis:
    """The states, the actions or the observations."""

    def __init__(self, declaration: Statement) -> None:
        self.kind, words = declaration.keyword[:-1], [token.value for token in declaration.data]
        counted = len(words) == 1 and re.fullmatch(r"[-+.0-9][-+.0-9e]*", words[0]) is not None
        size = len(words) if not counted else int(words[0]) if _INDEX.fullmatch(words[0]) else 0
        if not 1 <= size <= MAX_AXIS:
            got = f"{words[0]:.40}" if counted else f"{size:,} names"
            raise _error(declaration.line, f"expected from 1 to {MAX_AXIS:,} {self.kind}s, got {got}")
        self.names = tuple(map(str, range(size)) if counted else words)
        if len(set(self.names)) < size:
            raise _error(declaration.line, f"{self.kind} {Counter(words).most_common(1)[0][0]!r} is named twice")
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
                raise _error(token.line, f"{self.kind} {index} is out of range: expected 0 to {len(self) - 1}")
        if index is None:
            known = ", ".join(self.names[:8]) + ", …" * (len(self) > 8)
            raise _error(token.line, f"unknown {self.kind} {token.value!r:.40}; the {self.kind}s are {known}")
        return slice(index, index + 1)


class Preamble:
    """The discount, the three axes and the start distribution, whose statements may come in any order."""

    def __init__(self, statements: list[Statement], last_line: int) -> None:
        given: dict[str, Statement] = {}
        for statement in statements:
            keyword = statement.keyword.split()[0]
            if keyword in given:
                raise _error(statement.line, f"{keyword} was already given on line {given[keyword].line}")
            given[keyword] = statement
        if missing := [f"{name}:" for name in ("discount", "states", "actions", "observations") if name not in given]:
            raise _error(last_line, f"the file ends with no {' and no '.join(missing)}")

        self.states, self.actions, self.observations = (Axis(given[n]) for n in ("states", "actions", "observations"))
        self.line = given["states"].line
        self.discount = float(given["discount"].numbers(1, "one number for the discount")[0][0])
        if not 0 <= self.discount <= 1:
            raise _error(given["discount"].line, f"the discount must be from 0 to 1, got {self.discount:g}")
        values = given["values"].word() if "values" in given else "reward"
        if values not in ("reward", "cost"):
            got = " ".join(given["values"].data)
            raise _error(given["values"].line, f"values must be reward or cost, got {got!r:.40}")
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
                _check_probabilities(vector, lines)
                if abs(vector.sum() - 1) > TOLERANCE:
                    raise _bad_sum(lines[0], "the start distribution", vector.sum())
                return vector
        listed = np.zeros(size)
        for token in dict.fromkeys(data):
            listed[self.states.select(token)] = 1
        weights = 1 - listed if statement.keyword == "start exclude" else listed
        if not weights.any():
            raise _error(statement.line, f"{statement.keyword} leaves no state to start in")
        return weights


def _distributions(name: str, entries: list[Statement], preamble: Preamble, outcomes: Axis, last_line: int) -> Tensor:
    """`[action, state, outcome]`, with every row normalised."""
    axes = [preamble.actions, preamble.states, outcomes]
    table = np.zeros([len(axis) for axis in axes])
    written_on = np.zeros(table.shape[:2], dtype=np.int64)
    writes = 0
    for entry in entries:
        place, shape = _place(entry, axes, least=1)
        writes = _count_writes(writes + table[place].size, entry)
        if shape and entry.word() in ("uniform", "identity", "reset"):
            table[place], written_on[place[:2]] = _shorthand(name, entry, shape, preamble), entry.line
        else:
            numbers, lines = entry.numbers(math.prod(shape), _expected(shape))
            _check_probabilities(numbers, lines)
            table[place], written_on[place[:2]] = numbers.reshape(shape), lines[:: len(outcomes)]

    totals = table.sum(2)
    for action, state in np.argwhere(np.abs(totals - 1) > TOLERANCE)[:1]:
        row = f"{name}: {preamble.actions.names[action]} : {preamble.states.names[state]}"
        if not written_on[action, state]:
            raise _error(last_line, f"the file ends with no probabilities for the row {row}")
        raise _bad_sum(int(written_on[action, state]), f"the row {row}", totals[action, state])
    return torch.from_numpy(table / totals[..., None])


def _shorthand(name: str, entry: Statement, shape: list[int], preamble: Preamble) -> NDArray[np.float64]:
    if entry.word() == "uniform":
        return np.full(shape[-1], 1 / shape[-1])
    if entry.word() == "identity":
        if shape != [shape[0]] * 2:
            raise _error(entry.line, f"identity stands for a square matrix, but this takes {_expected(shape)}")
        return np.eye(shape[0])
    if name != "T":
        raise _error(entry.line, "reset stands for the start distribution, so only T can use it")
    return preamble.start


def _rewards(entries: list[Statement], preamble: Preamble) -> Tensor:
    """Most files pay by state and action alone, so the other two axes are spelled out only once an entry uses them."""
    axes = [preamble.actions, preamble.states, preamble.states, preamble.observations]
    table = np.zeros((len(preamble.actions), len(preamble.states), 1, 1))
    writes = 0
    for entry in entries:
        place, shape = _place(entry, axes, least=2)
        numbers, _ = entry.numbers(math.prod(shape), _expected(shape))
        for axis in (2, 3):
            if table.shape[axis] < len(axes[axis]) and (axis >= len(place) or place[axis] != slice(None)):
                _check_size("R", [*table.shape[:axis], len(axes[axis]), *table.shape[axis + 1 :]], entry.line)
                table = table.repeat(len(axes[axis]), axis)
        writes = _count_writes(writes + table[place].size, entry)
        table[place] = numbers.reshape(shape)
    return torch.from_numpy(preamble.sign * table)


def _place(entry: Statement, axes: list[Axis], least: int) -> tuple[tuple[slice, ...], list[int]]:
    """The part of a table that an entry selects, and the shape of the data that fills it."""
    given = len(entry.selectors)
    if not least <= given <= len(axes):
        fields = " : ".join(axis.kind for axis in axes)
        raise _error(entry.line, f"{entry.keyword.upper()} takes {least} to {len(axes)} of {fields}, got {given}")
    place = tuple(axis.select(token) for axis, token in zip(axes, entry.selectors, strict=False))
    return place, [len(axis) for axis in axes[given:]]


def _expected(shape: list[int]) -> str:
    if len(shape) == 2:
        return f"a matrix of {shape[0]:,} by {shape[1]:,} numbers"
    return f"a row of {shape[0]:,} numbers" if shape else "one number"


def _count_writes(writes: int, entry: Statement) -> int:
    """A line as short as `T: * uniform` fills a whole table, so the file's size does not bound the work."""
    if writes > MAX_WRITES:
        raise _error(entry.line, f"the entries of {entry.keyword.upper()} set more than {MAX_WRITES:,} numbers in all")
    return writes


def _check_size(name: str, shape: list[int], line: int) -> None:
    if math.prod(shape) > MAX_ENTRIES:
        size = " by ".join(f"{length:,}" for length in shape)
        raise _error(line, f"{name} would hold {size} numbers, and the limit is {MAX_ENTRIES:,} in all")


def _check_probabilities(numbers: NDArray[np.float64], lines: list[int]) -> None:
    """Refuse a number that cannot be a probability."""
    if (wrong := (numbers < 0) | (numbers > 1 + TOLERANCE)).any():
        raise _error(lines[wrong.argmax()], f"a probability must be from 0 to 1, got {numbers[wrong.argmax()]:g}")


def _bad_sum(line: int, what: str, total: float) -> InputError:
    """The error for a distribution that rounding does not explain."""
    return _error(line, f"{what} sums to {total:.6g}, expected 1 within {TOLERANCE:.3f}")


def _error(line: int | None, cause: str) -> InputError:
    return InputError(f"line {line}: {cause}")
