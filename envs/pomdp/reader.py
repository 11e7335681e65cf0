"""Read a Cassandra file into a `Problem`."""

import math
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tensegra import InputError

from .preamble import TOLERANCE, Axis, Preamble, check_probabilities, unnormalised
from .problem import Problem
from .syntax import Statement, mistake, statements

MAX_BYTES = 2**26
MAX_ENTRIES = 2**26
MAX_WRITES = 8 * MAX_ENTRIES


def load(path: str | Path) -> Problem:
    """The problem in a file. A fault is reported with the file and the line."""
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
    """The problem that a text describes."""
    if "\0" in text:
        raise mistake(text.count("\n", 0, text.index("\0")) + 1, "this is not UTF-8 text; save it as UTF-8, not UTF-16")
    if text.lstrip().startswith("<"):
        kind = "POMDPX, the XML format of SARSOP and APPL" if "<pomdpx" in text.lower() else "XML"
        raise InputError(f"this is {kind}; only Cassandra's text format (.pomdp) is read, so export the model in that")
    parsed, last_line = statements(text), text.rstrip().count("\n") + 1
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
            check_probabilities(numbers, lines)
            table[place], written_on[place[:2]] = numbers.reshape(shape), lines[:: len(outcomes)]

    totals = table.sum(2)
    for action, state in np.argwhere(np.abs(totals - 1) > TOLERANCE)[:1]:
        row = f"{name}: {preamble.actions.names[action]} : {preamble.states.names[state]}"
        if not written_on[action, state]:
            raise mistake(last_line, f"the file ends with no probabilities for the row {row}")
        raise unnormalised(int(written_on[action, state]), f"the row {row}", totals[action, state])
    return torch.from_numpy(table / totals[..., None])


def _shorthand(name: str, entry: Statement, shape: list[int], preamble: Preamble) -> NDArray[np.float64]:
    if entry.word() == "uniform":
        return np.full(shape[-1], 1 / shape[-1])
    if entry.word() == "identity":
        if shape != [shape[0]] * 2:
            raise mistake(entry.line, f"identity stands for a square matrix, but this takes {_expected(shape)}")
        return np.eye(shape[0])
    if name != "T":
        raise mistake(entry.line, "reset stands for the start distribution, so only T can use it")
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
        raise mistake(entry.line, f"{entry.keyword.upper()} takes {least} to {len(axes)} of {fields}, got {given}")
    place = tuple(axis.select(token) for axis, token in zip(axes, entry.selectors, strict=False))
    return place, [len(axis) for axis in axes[given:]]


def _expected(shape: list[int]) -> str:
    if len(shape) == 2:
        return f"a matrix of {shape[0]:,} by {shape[1]:,} numbers"
    return f"a row of {shape[0]:,} numbers" if shape else "one number"


def _count_writes(writes: int, entry: Statement) -> int:
    """A line as short as `T: * uniform` fills a whole table, so the file's size does not bound the work."""
    if writes > MAX_WRITES:
        raise mistake(entry.line, f"the entries of {entry.keyword.upper()} set more than {MAX_WRITES:,} numbers in all")
    return writes


def _check_size(name: str, shape: list[int], line: int) -> None:
    if math.prod(shape) > MAX_ENTRIES:
        size = " by ".join(f"{length:,}" for length in shape)
        raise mistake(line, f"{name} would hold {size} numbers, and the limit is {MAX_ENTRIES:,} in all")
