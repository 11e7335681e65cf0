"""The generative model: its arrays, and the shapes and values that make them valid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from tensegra.batches import CPU
from tensegra.errors import InputError
from tensegra.inference.arrays import Array, as_tensor, check_distribution, check_finite, nesting, parts
from tensegra.options import whole_number

MAX_ACTIONS = 2**16
Shape: TypeAlias = tuple[int, ...]
Dependencies: TypeAlias = tuple[tuple[int, ...], ...]


class GenerativeModel:
    """A discrete POMDP in pymdp's layout. Treat it as immutable, and use `replace` for a changed copy.

    Any array may have one more axis in front, giving each row of a batch its own model.

    An array with a row axis must be a tensor or a NumPy array, since a deeper nested list means a list of arrays. A
    tensor that requires a gradient is kept by reference, so the model follows an optimiser. For a new model at every
    step, pass `validate=False`. Every plan starts at time 0 of C: to follow an episode's clock, plan under `later(t)`.

    Args:
        A: Likelihood `[observation, *states]`, or a list with one for each modality.
        B: Transitions `[next, *states, *controls]`, or a list with one for each factor.
        C: Log-preferences `[observation]`, one for each modality. Zero by default.
        D: Initial belief `[state]`, one for each factor. Uniform by default.
        R: Unobserved reward `[*states, action]` for acting in a state, with an axis for every factor.
        available: `[*states, action]`, true where the action may be taken in that state.
        A_dependencies: The factors behind the state axes of each A. All of them by default.
        B_dependencies: The factors behind the state axes of each B. Its own by default.
        controls: Which control each factor follows. One each by default; `[0, 0]` moves two factors with one.
            An action sets every control, and is numbered with the first control slowest.
        B_action_dependencies: In place of `controls`, as in pymdp: the controls behind the last axes of each B. A
            factor may follow several, or none.
        num_controls: The number of settings of each control. B gives it for every control that a factor follows.
        C_time_axis: Lets preferences vary over the steps of a plan. With 0, a C may be `[time, observation]`, as in
            pymdp 1.0; with 1, `[observation, time]`, as in earlier pymdp. Time 0 is the outcome of the next action,
            and the last entry holds from then on.
        action_dependent: Each A has a last axis for the action just taken.
        validate: Check the values of these arrays, and of the beliefs, observations and actions later used with
            them. Without it only shapes are checked, tensors are not copied, and neither filtering nor open-loop
            planning makes the host wait for a GPU.
    """

    def __init__(
        self,
        A: Array,
        B: Array,
        C: Array | None = None,
        D: Array | None = None,
        *,
        R: Array | None = None,
        available: Array | None = None,
        A_dependencies: Sequence[Sequence[int]] | None = None,
        B_dependencies: Sequence[Sequence[int]] | None = None,
        controls: Sequence[int] | None = None,
        B_action_dependencies: Sequence[Sequence[int]] | None = None,
        num_controls: Sequence[int] | None = None,
        C_time_axis: int | None = None,
        action_dependent: bool = False,
        validate: bool = True,
    ) -> None:
        self.action_dependent, self.validate = bool(action_dependent), validate
        self.C_time_axis = None if C_time_axis is None else whole_number("C_time_axis", C_time_axis, -2, 1) % 2
        follows = _read_controls(controls, B_action_dependencies)
        if validate or (arrays := _ready(A, B, C, D, R)) is None:
            given = {"A": parts(A, 2 + action_dependent), "B": transition_parts(B, follows)}
            if C is not None:
                given["C"] = parts(C, 1 if C_time_axis is None or len(given["A"]) > 1 else 2)
            if D is not None:
                given["D"] = parts(D, 1)
            if R is not None:
                given["R"] = [R]
            placement = _placement(given)
            arrays = {name: _adopt(name, group, *placement, validate) for name, group in given.items()}
        self._given, self.dtype, self.device = arrays, arrays["A"][0].dtype, arrays["A"][0].device
        self.A, self.B, self.R = arrays["A"], arrays["B"], None if R is None else arrays["R"][0]
        self.available = None
        if available is not None:
            self.available = as_tensor("available", available).to(self.device, torch.bool, copy=validate)
            arrays["available"] = (self.available,)

        shapes = []
        for name, group in arrays.items():
            for array in group:
                shapes.append((name, array.shape))
        self.layout = layout = _layout_of(
            tuple(shapes),
            None if A_dependencies is None else _read_dependencies("A_dependencies", A_dependencies),
            None if B_dependencies is None else _read_dependencies("B_dependencies", B_dependencies),
            follows,
            None if num_controls is None else _read_numbers("num_controls", num_controls, 1),
            self.C_time_axis,
            self.action_dependent,
        )
        self.states, self.observations, self.actions = layout.states, layout.observations, layout.actions
        self.A_dependencies, self.B_dependencies = layout.A_dependencies, layout.B_dependencies
        self.B_action_dependencies, self.control_sizes = layout.B_action_dependencies, layout.control_sizes
        self.preference_steps = layout.preference_steps
        self.rows, self._ranks = layout.rows, layout.ranks
        self.C = arrays.get("C") or tuple([self.A[0].new_zeros(size) for size in self.observations])
        self._arrays = self.A + self.B + self.C + arrays.get("D", ()) + arrays.get("R", ())
        self._derived: dict[Any, Any] = {}
        if validate:
            self._check_values()

    @cached_property
    def D(self) -> tuple[Tensor, ...]:
        """The initial belief of each factor. No plan reads it, so the default is made only when it is asked for."""
        if "D" in self._given:
            return self._given["D"]
        with torch.inference_mode(False):
            uniform = tuple(self.A[0].new_full((size,), 1 / size) for size in self.states)
        self._arrays += uniform
        return uniform

    @property
    def constant(self) -> bool:
        """No array requires a gradient at present."""
        for array in self._arrays:
            if array.requires_grad:
                # An optimiser may now change the arrays, so what was derived from them is of no use, even later.
                self._derived.clear()
                return False
        return True

    @property
    def derived(self) -> dict[Any, Any]:
        """Layouts that the engine derives from the arrays. Only a constant model keeps any."""
        return self._derived if self.constant else {}

    def __repr__(self) -> str:
        sizes = f"states={self.states}, observations={self.observations}, actions={self.actions}, rows={self.rows}"
        return f"GenerativeModel({sizes})"

    def initial_belief(self, batch: int) -> Float[Tensor, "batch state"]:
        """D for each row of a batch, with the factors side by side."""
        batch = whole_number("batch", batch, 1)
        if self.rows not in (None, batch):
            raise InputError(f"the model has {self.rows} rows, but a batch of {batch} was asked for")
        return torch.cat([prior.expand(batch, -1) for prior in self.D], -1)

    @property
    def controls(self) -> tuple[int, ...] | None:
        """The control that each factor follows; None unless each follows just one."""
        follows = self.B_action_dependencies
        return tuple(each[0] for each in follows) if all(len(each) == 1 for each in follows) else None

    @property
    def structure(self) -> dict[str, Any]:
        """The constructor's arguments that say what the arrays' axes mean."""
        names = ("A_dependencies", "B_dependencies", "B_action_dependencies", "C_time_axis", "action_dependent")
        followed = set[int]().union(*self.B_action_dependencies)
        sizes = None if len(followed) == len(self.control_sizes) else self.control_sizes
        return {name: getattr(self, name) for name in names} | {"num_controls": sizes}

    def preferences(self, step: int) -> tuple[Tensor, ...]:
        """Each modality's C, `[..., observation]`, for the outcome of the action that is `step` steps from now."""
        if self.C_time_axis is None:
            return self.C
        axis = self.C_time_axis - 2
        return tuple(c if c.ndim == 1 else c.select(axis, min(step, c.shape[axis] - 1)) for c in self.C)

    def later(self, steps: int) -> "GenerativeModel":
        """The model after `steps` actions: the same, less the preferences whose time has passed."""
        if whole_number("steps", steps, 0) == 0 or self.preference_steps == 1:
            return self
        assert self.C_time_axis is not None
        axis = self.C_time_axis - 2
        return self.replace(
            C=[c if c.ndim == 1 else c.tensor_split([min(steps, c.shape[axis] - 1)], axis)[1] for c in self.C]
        )

    def replace(self, **changes: Any) -> "GenerativeModel":
        """A copy with some of the constructor's arguments changed."""
        arguments = {name: getattr(self, name) for name in (*"ABCDR", "available", "validate")}
        arguments |= self.structure | {"controls": None}
        if unknown := changes.keys() - arguments.keys():
            raise InputError(f"a model has no {', '.join(sorted(unknown))}; it has {', '.join(arguments)}")
        if "controls" in changes:
            arguments |= {"B_action_dependencies": None, "num_controls": None}
        return GenerativeModel(**(arguments | changes))

    def to(self, device: torch.device | str | None = None, dtype: torch.dtype | None = None) -> "GenerativeModel":
        """A copy on another device, or in another precision."""
        moved = {name: [array.to(device, dtype) for array in getattr(self, name)] for name in "ABCD"}
        return self.replace(**moved, R=None if self.R is None else self.R.to(device, dtype))

    def take(self, rows: Int[Tensor, " row"]) -> "GenerativeModel":
        """The models of the given rows. Arrays that the batch shares stay shared."""
        changes: dict[str, Any] = {}
        for name, arrays in self._given.items():
            taken = [a[rows] if a.ndim > rank else a for a, rank in zip(arrays, self._ranks[name], strict=True)]
            changes[name] = taken[0] if name in ("R", "available") else taken
        return self.replace(**changes)

    def distribution_axes(self) -> dict[str, list[int]]:
        """The axis along which each of A, B and D sums to 1, counted from the end."""
        return {name: [-rank for rank in self._ranks[name]] for name in "ABD"}

    def _check_values(self) -> None:
        for group, arrays in self._given.items():
            for index, (array, rank) in enumerate(zip(arrays, self._ranks[group], strict=True)):
                if group in ("A", "B", "D"):
                    check_distribution(label(group, index, len(arrays)), array, -rank)
                else:
                    check_finite(label(group, index, len(arrays)), array)


def _ready(A: Any, B: Any, C: Any, D: Any, R: Any) -> dict[str, tuple[Tensor, ...]] | None:
    """The arrays by name, if each is one CPU tensor that needs no conversion. It saves most of a small step's time."""
    if not isinstance(A, Tensor) or B is None or (dtype := A.dtype) not in (torch.float32, torch.float64):
        return None
    arrays: dict[str, tuple[Tensor, ...]] = {}
    for name, array in (("A", A), ("B", B), ("C", C), ("D", D), ("R", R)):
        if array is not None:
            if type(array) is not Tensor or array.dtype is not dtype or not array.is_cpu:
                return None
            arrays[name] = (array,)
    return arrays


def _adopt(name: str, group: list[Any], dtype: torch.dtype, device: torch.device, own: bool) -> tuple[Tensor, ...]:
    tensors = [as_tensor(label(name, index, len(group)), part) for index, part in enumerate(group)]
    # A learned tensor is kept by reference, so that the model follows an optimiser's updates.
    return tuple(tensor.to(device, dtype, copy=own and not tensor.requires_grad) for tensor in tensors)


def _placement(given: dict[str, list[Any]]) -> tuple[torch.dtype, torch.device]:
    """The widest precision among the arrays, at least float32, and the device of any tensor off the CPU."""
    typed, double, device = False, False, CPU
    for group in given.values():
        for part in group:
            if isinstance(part, Tensor):
                typed, double = typed or part.dtype.is_floating_point, double or part.dtype is torch.float64
                device = part.device if device is CPU and not part.is_cpu else device
            elif isinstance(part, np.ndarray) and part.dtype.type is np.float64:
                double = True
    double = double or (not typed and torch.get_default_dtype() is torch.float64)
    return torch.float64 if double else torch.float32, device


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
    with_rows: frozenset[str]
    """The names of the arrays that have a row axis."""
    action_dependent: bool
    flat: bool
    """There is one factor, which follows every control in order, one modality, and no time axis."""
    ranks: dict[str, list[int]]
    """By name, the axes of each array apart from a row axis."""


@lru_cache(256)
def _layout_of(
    given: tuple[tuple[str, Shape], ...],
    A_on: Dependencies | None,
    B_on: Dependencies | None,
    follows: Dependencies | None,
    num_controls: Shape | None,
    time_axis: int | None,
    action_dependent: bool,
) -> Layout:
    """From each array's name and shape. It is cached, for a model that is built anew at every step."""
    shapes = {name: tuple(shape for its, shape in given if its == name) for name, _ in given}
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
    flat = len(observations) == 1 and follows == (tuple(range(len(sizes))),) and time_axis is None
    with_rows = frozenset(name for name, group in shapes.items() if list(group) != expected[name])
    return Layout(
        states, observations, A_on, B_on, follows, sizes, steps, actions, rows, with_rows, action_dependent, flat, ranks
    )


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


def transition_parts(B: Any, follows: Dependencies | None) -> list[Any]:
    """One array for each factor, of B or of counts over it."""
    if follows is None:
        return parts(B, 3)
    return parts(B, 2 + len(follows[0]) if len(follows) == 1 else 2)


def _read_dependencies(name: str, given: Any) -> Dependencies:
    if nesting(given) != 2:
        raise InputError(f"{name} must be lists of factors, got {given!r:.60}")
    for parents in given:
        if nesting(parents) != 1 or len(parents) == 0 or len(set(parents)) < len(parents):
            raise InputError(f"each entry of {name} must list at least one factor and none twice, got {parents}")
    return tuple(tuple(whole_number(f"a factor in {name}", factor, 0) for factor in parents) for parents in given)


def _read_controls(controls: Any, dependencies: Any) -> Dependencies | None:
    """The controls that each factor follows, from either way to say so."""
    if dependencies is None:
        return None if controls is None else tuple((control,) for control in _read_numbers("controls", controls, 0))
    if controls is not None:
        raise InputError("give controls or B_action_dependencies, not both")
    if nesting(dependencies) != 2:
        raise InputError(f"B_action_dependencies must be lists of controls, got {dependencies!r:.60}")
    follows = tuple(_read_numbers("each entry of B_action_dependencies", each, 0) for each in dependencies)
    if repeated := [list(each) for each in follows if len(set(each)) < len(each)]:
        raise InputError(f"an entry of B_action_dependencies lists a control twice: {repeated[0]}")
    return follows


def _read_numbers(name: str, given: Any, least: int) -> tuple[int, ...]:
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
