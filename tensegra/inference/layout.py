"""What a model's shapes and dependency lists say about its structure, or what is wrong with them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, TypeAlias

from tensegra.errors import InputError
from tensegra.inference.arrays import nesting, parts
from tensegra.options import whole_number

MAX_ACTIONS = 2**16
NAMES = ("A", "B", "C", "D", "R", "available")
Shape: TypeAlias = tuple[int, ...]
Dependencies: TypeAlias = tuple[tuple[int, ...], ...]


@dataclass(frozen=True, eq=False)
class Layout:
    """What a model's shapes say about its factors, modalities, controls and rows."""

    states: Shape
    observations: Shape
    A_dependencies: Dependencies
    B_dependencies: Dependencies
    B_action_dependencies: Dependencies
    control_sizes: Shape
    preference_steps: int
    actions: int
    rows: int | None
    shapes: dict[str, tuple[Shape, ...]]
    """By name, those of the arrays that were given, and of C."""
    with_rows: frozenset[str]
    """The names of the arrays that have a row axis."""
    action_dependent: bool
    timed: bool
    """C may have a time axis."""
    ranks: dict[str, list[int]]
    """By name, the axes of each array apart from a row axis."""

    @property
    def widest(self) -> int:
        """The numbers that the plain planner holds for each policy: a joint belief, and a modality's outcomes."""
        groups = [*self.A_dependencies, *self.B_dependencies]
        if "R" in self.shapes or "available" in self.shapes:
            groups.append(tuple(range(len(self.states))))
        states = max(sum(self.states), *(math.prod(self.states[factor] for factor in group) for group in groups))
        return states + max(self.observations)


@lru_cache(256)
def layout_of(
    given: tuple[Shape, ...],
    counts: tuple[int, ...],
    A_on: Dependencies | None,
    B_on: Dependencies | None,
    follows: Dependencies | None,
    num_controls: Shape | None,
    time_axis: int | None,
    action_dependent: bool,
) -> Layout:
    """From the arrays' shapes, and how many are of each of `NAMES`. It is cached, for a model built at every step."""
    rest = iter(given)
    shapes = {name: tuple(islice(rest, count)) for name, count in zip(NAMES, counts, strict=True) if count}
    factors = tuple(range(len(shapes["B"])))
    A_on = _or_default("A", A_on, (factors,) * len(shapes["A"]), len(factors))
    B_on = _or_default("B", B_on, tuple((factor,) for factor in factors), len(factors))
    follows = tuple((factor,) for factor in factors) if follows is None else follows
    if len(follows) != len(factors):
        raise InputError(
            f"controls or B_action_dependencies must have an entry for each of {len(factors)} factors, "
            f"got {len(follows)}"
        )
    # As in pymdp, a factor that follows no control may have a last axis of length 1, or none.
    moves = list(zip(shapes["B"], B_on, follows, strict=True))
    idle = [(1,) * (not by and len(shape) > len(on) + 1 and shape[-1] == 1) for shape, on, by in moves]
    B_ranks = [1 + len(on) + len(by) + len(axis) for on, by, axis in zip(B_on, follows, idle, strict=True)]
    states = _leading_sizes("B", shapes["B"], B_ranks)
    observations = _leading_sizes("A", shapes["A"], [len(on) + 1 + action_dependent for on in A_on])

    sizes = _control_sizes(shapes["B"], follows, num_controls)
    if (actions := math.prod(sizes)) > MAX_ACTIONS:
        raise InputError(f"the controls combine into {actions:,} actions, and the limit is {MAX_ACTIONS:,}")

    last = (actions,) if action_dependent else ()
    expected: dict[str, list[Shape]] = {
        "B": [
            (n, *(states[f] for f in on), *(sizes[c] for c in by), *axis)
            for n, on, by, axis in zip(states, B_on, follows, idle, strict=True)
        ],
        "A": [(n, *(states[f] for f in on), *last) for n, on in zip(observations, A_on, strict=True)],
        "C": [(size,) for size in observations],
        "D": [(size,) for size in states],
        "R": [(*states, actions)],
        "available": [(*states, actions)],
    }
    steps = 1
    for index, (shape, size) in enumerate(zip(shapes.get("C", ()), observations, strict=False)):
        if time_axis is not None and len(shape) > 1:
            length = max(shape[time_axis - 2], 1)
            expected["C"][index], steps = (size, length) if time_axis else (length, size), max(steps, length)
    ranks = {name: [len(shape) for shape in group] for name, group in expected.items()}
    rows = _rows(shapes, expected)
    with_rows = frozenset(name for name, group in shapes.items() if list(group) != expected[name])
    shapes.setdefault("C", tuple(expected["C"]))
    structure = states, observations, A_on, B_on, follows, sizes, steps, actions
    return Layout(*structure, rows, shapes, with_rows, action_dependent, time_axis is not None, ranks)


def _control_sizes(shapes: Sequence[Shape], follows: Dependencies, given: Shape | None) -> Shape:
    """As given, or else from the first B that follows each control."""
    found: dict[int, int] = {}
    for shape, controls in zip(shapes, follows, strict=True):
        found = dict(zip(reversed(controls), reversed(shape), strict=False)) | found
    if given is not None:
        whole_number("a control", max(found, default=0), 0, len(given) - 1)
        return given
    if set(found) != set(range(len(found))):
        raise InputError(f"controls must be numbered from 0 with no gaps, got {sorted(found)}; or give num_controls")
    return tuple(found[control] for control in range(len(found)))


def transition_parts(B: Any, follows: Dependencies | None) -> tuple[Any, ...]:
    """One array for each factor, of B or of counts over it."""
    if follows is None:
        return parts(B, 3)
    return parts(B, 2 + len(follows[0]) if len(follows) == 1 else 2)


def _are_plain(given: Any, least: int) -> bool:
    """Whether it is lists of at least so many distinct, natural ints, which takes a tenth of the time to tell."""
    if type(given) not in (list, tuple) or not given:
        return False
    for each in given:
        if type(each) not in (list, tuple):
            return False
        for number in each:
            if type(number) is not int or number < 0:
                return False
        if not least <= len(each) == len(set(each)):
            return False
    return True


def read_dependencies(name: str, given: Any) -> Dependencies:
    if _are_plain(given, 1):
        return tuple(map(tuple, given))
    if nesting(given) != 2:
        raise InputError(f"{name} must be lists of factors, got {given!r:.60}")
    for parents in given:
        if nesting(parents) != 1 or len(parents) == 0 or len(set(parents)) < len(parents):
            raise InputError(f"each entry of {name} must list at least one factor and none twice, got {parents}")
    return tuple(tuple(whole_number(f"a factor in {name}", factor, 0) for factor in parents) for parents in given)


def read_controls(controls: Any, dependencies: Any) -> Dependencies | None:
    """The controls that each factor follows, from either way to say so."""
    if dependencies is None:
        return None if controls is None else tuple((control,) for control in read_numbers("controls", controls, 0))
    if controls is not None:
        raise InputError("give controls or B_action_dependencies, not both")
    if _are_plain(dependencies, 0):
        return tuple(map(tuple, dependencies))
    if nesting(dependencies) != 2:
        raise InputError(f"B_action_dependencies must be lists of controls, got {dependencies!r:.60}")
    follows = tuple(read_numbers("each entry of B_action_dependencies", each, 0) for each in dependencies)
    if repeated := [list(each) for each in follows if len(set(each)) < len(each)]:
        raise InputError(f"an entry of B_action_dependencies lists a control twice: {repeated[0]}")
    return follows


def read_numbers(name: str, given: Any, least: int) -> tuple[int, ...]:
    if nesting(given) != 1:
        raise InputError(f"{name} must be a list of whole numbers, got {given!r:.60}")
    return tuple(whole_number(f"a number in {name}", number, least) for number in given)


def label(name: str, index: int, count: int) -> str:
    """How a message names one of `count` arrays: `A` if it is the only one, else `A[index]`."""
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
        hint = "; if C varies with time, C_time_axis says along which axis" if name == "C" else ""
        if len(shapes := given.get(name, wanted)) != len(wanted):
            each, count = "modality" if name == "C" else "factor", f"expected {len(wanted)}, got {len(shapes)}"
            raise InputError(f"{name} needs one array for each {each}: {count}{hint}")
        for index, (shape, plain) in enumerate(zip(shapes, wanted, strict=True)):
            if shape[1:] == plain and shape[0] > 0 and rows in (None, shape[0]):
                rows = shape[0]
            elif shape != plain:
                either = f"{list(plain)}" + (f" or {[rows, *plain]}" if rows else "")
                raise InputError(f"{label(name, index, len(shapes))} has shape {list(shape)}, expected {either}{hint}")
    return rows
