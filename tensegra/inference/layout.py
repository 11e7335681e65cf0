"""What a model's shapes say: its factors, modalities, controls and rows, or why they do not fit together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

from tensegra.errors import InputError
from tensegra.inference.arrays import nesting
from tensegra.options import whole_number

MAX_ACTIONS = 2**16
Shape: TypeAlias = tuple[int, ...]
Dependencies: TypeAlias = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Layout:
    states: Shape
    observations: Shape
    A_dependencies: Dependencies
    B_dependencies: Dependencies
    controls: tuple[int, ...]
    control_sizes: Shape
    actions: int
    rows: int | None
    ranks: dict[str, list[int]]
    """By name, the axes of each array apart from a row axis."""


@lru_cache(256)
def layout_of(
    given: tuple[tuple[str, tuple[Shape, ...]], ...],
    A_on: Dependencies | None,
    B_on: Dependencies | None,
    controls: tuple[int, ...] | None,
    action_dependent: bool,
) -> Layout:
    """From the shapes of each named group of arrays. It is cached, for a model that is built anew at every step."""
    shapes = dict(given)
    factors = tuple(range(len(shapes["B"])))
    A_on = _or_default("A", A_on, (factors,) * len(shapes["A"]), len(factors))
    B_on = _or_default("B", B_on, tuple((factor,) for factor in factors), len(factors))
    states = _leading_sizes("B", shapes["B"], [len(on) + 2 for on in B_on])
    observations = _leading_sizes("A", shapes["A"], [len(on) + 1 + action_dependent for on in A_on])

    controls = factors if controls is None else controls
    if len(controls) != len(factors) or set(controls) != set(range(len(set(controls)))):
        raise InputError(
            f"controls must give each of {len(factors)} factors a number, from 0 with no gaps, got {list(controls)}"
        )
    sizes = tuple(shapes["B"][controls.index(control)][-1] for control in range(max(controls) + 1))
    if (actions := math.prod(sizes)) > MAX_ACTIONS:
        raise InputError(f"the controls combine into {actions:,} actions, and the limit is {MAX_ACTIONS:,}")

    last = (actions,) if action_dependent else ()
    expected: dict[str, list[Shape]] = {
        "B": [(n, *(states[f] for f in on), sizes[c]) for n, on, c in zip(states, B_on, controls, strict=True)],
        "A": [(n, *(states[f] for f in on), *last) for n, on in zip(observations, A_on, strict=True)],
        "C": [(size,) for size in observations],
        "D": [(size,) for size in states],
        "R": [(*states, actions)],
        "available": [(*states, actions)],
    }
    ranks = {name: [len(shape) for shape in group] for name, group in expected.items()}
    return Layout(states, observations, A_on, B_on, controls, sizes, actions, _rows(shapes, expected), ranks)


def read_dependencies(name: str, given: Any) -> Dependencies | None:
    if given is None:
        return None
    if nesting(given) != 2:
        raise InputError(f"{name} must be lists of factors, got {given!r:.60}")
    for parents in given:
        if nesting(parents) != 1 or len(parents) == 0 or len(set(parents)) < len(parents):
            raise InputError(f"each entry of {name} must list at least one factor and none twice, got {parents}")
    return tuple(tuple(whole_number(f"a factor in {name}", factor, 0) for factor in parents) for parents in given)


def read_controls(given: Any) -> tuple[int, ...] | None:
    if given is None:
        return None
    if nesting(given) != 1:
        raise InputError(f"controls must be a list with one number for each factor, got {given!r:.60}")
    return tuple(whole_number("a control", control, 0) for control in given)


def label(name: str, index: int, count: int) -> str:
    return name if count == 1 else f"{name}[{index}]"


def _or_default(name: str, given: Dependencies | None, default: Dependencies, factors: int) -> Dependencies:
    if given is None:
        return default
    if len(given) != len(default):
        raise InputError(f"{name}_dependencies must be {len(default)} lists of factors, got {len(given)}")
    whole_number(f"a factor in {name}_dependencies", max(map(max, given)), 0, factors - 1)
    return given


def _leading_sizes(name: str, shapes: Sequence[Shape], ranks: list[int]) -> Shape:
    for index, (shape, rank) in enumerate(zip(shapes, ranks, strict=True)):
        if len(shape) not in (rank, rank + 1) or 0 in shape:
            raise InputError(
                f"{label(name, index, len(shapes))} has shape {list(shape)}, "
                f"expected {rank} non-empty axes ({rank + 1} with one model a row)"
            )
    return tuple(shape[-rank] for shape, rank in zip(shapes, ranks, strict=True))


def _rows(given: dict[str, tuple[Shape, ...]], expected: dict[str, list[Shape]]) -> int | None:
    """The length of the one more axis that some arrays have in front."""
    rows = None
    for name, wanted in expected.items():
        if len(shapes := given.get(name, wanted)) != len(wanted):
            each = "modality" if name == "C" else "factor"
            raise InputError(f"{name} needs one array for each {each}: expected {len(wanted)}, got {len(shapes)}")
        for index, (shape, plain) in enumerate(zip(shapes, wanted, strict=True)):
            if shape[1:] == plain and shape[0] > 0 and rows in (None, shape[0]):
                rows = shape[0]
            elif shape != plain:
                either = f"{list(plain)}" + (f" or {[rows, *plain]}" if rows else "")
                raise InputError(f"{label(name, index, len(shapes))} has shape {list(shape)}, expected {either}")
    return rows
