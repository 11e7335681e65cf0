"""The generative model: its arrays, and the shapes and values that make them valid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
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

    Args:
        A: Likelihood `[observation, *states]`, or a list with one for each modality.
        B: Transitions `[next, *states, control]`, or a list with one for each factor.
        C: Log-preferences `[observation]`, one for each modality. Zero by default.
        D: Initial belief `[state]`, one for each factor. Uniform by default.
        R: Unobserved reward `[*states, action]` for acting in a state, with an axis for every factor.
        available: `[*states, action]`, true where the action may be taken in that state.
        A_dependencies: The factors behind the state axes of each A. All of them by default.
        B_dependencies: The factors behind the state axes of each B. Its own by default.
        controls: Which control each factor follows. One each by default; `[0, 0]` moves two factors with one.
            An action sets every control, and is numbered with the first control slowest.
        action_dependent: Each A has a last axis for the action just taken.
        validate: Check the values of these arrays, and of the beliefs, observations and actions later used with
            them. Without it only shapes are checked, and tensors are not copied.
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
        action_dependent: bool = False,
        validate: bool = True,
    ) -> None:
        self.action_dependent, self.validate = action_dependent, validate
        given = {"A": parts(A, 2 + action_dependent), "B": parts(B, 3)}
        if C is not None:
            given["C"] = parts(C, 1)
        if D is not None:
            given["D"] = parts(D, 1)
        if R is not None:
            given["R"] = [R]
        self.dtype, self.device = _placement(given)
        self._given = arrays = {name: self._adopt(name, group) for name, group in given.items()}
        self.A, self.B, self.R = arrays["A"], arrays["B"], None if R is None else arrays["R"][0]
        self.available = None
        if available is not None:
            self.available = as_tensor("available", available).to(self.device, torch.bool, copy=validate)
            arrays["available"] = (self.available,)

        layout = _layout_of(
            tuple([(name, tuple([array.shape for array in group])) for name, group in arrays.items()]),
            _read_dependencies("A_dependencies", A_dependencies),
            _read_dependencies("B_dependencies", B_dependencies),
            _read_controls(controls),
            action_dependent,
        )
        self.states, self.observations, self.actions = layout.states, layout.observations, layout.actions
        self.A_dependencies, self.B_dependencies = layout.A_dependencies, layout.B_dependencies
        self.controls, self.control_sizes = layout.controls, layout.control_sizes
        self.rows, self._ranks = layout.rows, layout.ranks
        self.C = arrays.get("C") or tuple([self.A[0].new_zeros(size) for size in self.observations])
        self.D = arrays.get("D") or tuple([self.A[0].new_full((size,), 1 / size) for size in self.states])
        self._arrays = (*self.A, *self.B, *self.C, *self.D, *arrays.get("R", ()))
        self._derived: dict[Any, Any] = {}
        if validate:
            self._check_values()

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

    def replace(self, **changes: Any) -> "GenerativeModel":
        """A copy with some of the constructor's arguments changed."""
        names = ["A", "B", "C", "D", "R", "available", "A_dependencies", "B_dependencies", "controls"]
        arguments = {name: getattr(self, name) for name in (*names, "action_dependent", "validate")}
        if unknown := changes.keys() - arguments.keys():
            raise InputError(f"a model has no {', '.join(sorted(unknown))}; it has {', '.join(arguments)}")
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

    def _adopt(self, name: str, group: list[Any]) -> tuple[Tensor, ...]:
        tensors = []
        for index, part in enumerate(group):
            tensor = as_tensor(label(name, index, len(group)), part)
            # A learned tensor is kept by reference, so that the model follows an optimiser's updates.
            copy = self.validate and not tensor.requires_grad
            placed = tensor.dtype is self.dtype and tensor.device == self.device
            tensors.append(tensor if placed and not copy else tensor.to(self.device, self.dtype, copy=copy))
        return tuple(tensors)

    def _check_values(self) -> None:
        for group, arrays in self._given.items():
            for index, (array, rank) in enumerate(zip(arrays, self._ranks[group], strict=True)):
                if group in ("A", "B", "D"):
                    check_distribution(label(group, index, len(arrays)), array, -rank)
                else:
                    check_finite(label(group, index, len(arrays)), array)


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


@dataclass(frozen=True)
class _Layout:
    """What a model's shapes say about its factors, modalities, controls and rows."""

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
def _layout_of(
    given: tuple[tuple[str, tuple[Shape, ...]], ...],
    A_on: Dependencies | None,
    B_on: Dependencies | None,
    controls: tuple[int, ...] | None,
    action_dependent: bool,
) -> _Layout:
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
    return _Layout(states, observations, A_on, B_on, controls, sizes, actions, _rows(shapes, expected), ranks)


def _read_dependencies(name: str, given: Any) -> Dependencies | None:
    if given is None:
        return None
    if nesting(given) != 2:
        raise InputError(f"{name} must be lists of factors, got {given!r:.60}")
    for parents in given:
        if nesting(parents) != 1 or len(parents) == 0 or len(set(parents)) < len(parents):
            raise InputError(f"each entry of {name} must list at least one factor and none twice, got {parents}")
    return tuple(tuple(whole_number(f"a factor in {name}", factor, 0) for factor in parents) for parents in given)


def _read_controls(given: Any) -> tuple[int, ...] | None:
    if given is None:
        return None
    if nesting(given) != 1:
        raise InputError(f"controls must be a list with one number for each factor, got {given!r:.60}")
    return tuple(whole_number("a control", control, 0) for control in given)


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
