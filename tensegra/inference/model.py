"""The generative model: its arrays, their shapes, and what makes them valid."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from tensegra.errors import InputError
from tensegra.inference.arrays import Array, as_tensor, check_distribution, check_finite, nesting, whole_number

MAX_ACTIONS = 2**16
# Each group of arrays by name, with the shapes that they must have apart from a row axis.
Layout: TypeAlias = list[tuple[str, tuple[Tensor, ...], list[tuple[int, ...]]]]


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
        given |= {name: parts(value, 1) for name, value in (("C", C), ("D", D)) if value is not None}
        given |= {} if R is None else {"R": [R]}
        self.dtype, self.device = _placement([part for group in given.values() for part in group])
        arrays = {name: self._adopt(name, group) for name, group in given.items()}
        self.A, self.B = arrays["A"], arrays["B"]

        factors = range(len(self.B))
        self.A_dependencies = _dependencies("A", A_dependencies, [factors] * len(self.A), len(factors))
        self.B_dependencies = _dependencies("B", B_dependencies, [[factor] for factor in factors], len(factors))
        self.states = _leading_sizes("B", self.B, [len(parents) + 2 for parents in self.B_dependencies])
        ranks = [len(parents) + 1 + action_dependent for parents in self.A_dependencies]
        self.observations = _leading_sizes("A", self.A, ranks)
        self.controls, self.control_sizes = _controls(controls, self.B)
        self.actions = math.prod(self.control_sizes)
        if self.actions > MAX_ACTIONS:
            raise InputError(f"the controls combine into {self.actions:,} actions, and the limit is {MAX_ACTIONS:,}")

        self.C = arrays.get("C") or tuple(self.A[0].new_zeros(size) for size in self.observations)
        self.D = arrays.get("D") or tuple(self.A[0].new_full((size,), 1 / size) for size in self.states)
        self.R = None if R is None else arrays["R"][0]
        self.available = None
        if available is not None:
            self.available = as_tensor("available", available).to(self.device, torch.bool, copy=validate)
        self.rows: int | None = None
        self._check()
        self._arrays = (*self.A, *self.B, *self.C, *self.D, *arrays.get("R", ()))
        self._derived: dict[Any, Any] = {}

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
        moved = {name: [array.to(device, dtype) for array in getattr(self, name)] for name in "ABCD"}
        return self.replace(**moved, R=None if self.R is None else self.R.to(device, dtype))

    def take(self, rows: Int[Tensor, " row"]) -> "GenerativeModel":
        """The models of the given rows. Arrays that the batch shares stay shared."""
        changes: dict[str, Any] = {}
        for name, arrays, shapes in self._layout():
            taken = [a[rows] if a.ndim > len(shape) else a for a, shape in zip(arrays, shapes, strict=True)]
            changes[name] = taken[0] if name in ("R", "available") else taken
        return self.replace(**changes)

    def distribution_axes(self) -> dict[str, list[int]]:
        """The axis along which each of A, B and D sums to 1, counted from the end."""
        return {
            name: [-len(shape) for shape in shapes] for name, _, shapes in self._layout() if name in ("A", "B", "D")
        }

    def _adopt(self, name: str, group: list[Any]) -> tuple[Tensor, ...]:
        tensors = [as_tensor(label(name, index, len(group)), part) for index, part in enumerate(group)]
        # A learned tensor is kept by reference, so that the model follows an optimiser's updates.
        return tuple(t.to(self.device, self.dtype, copy=self.validate and not t.requires_grad) for t in tensors)

    def _layout(self) -> Layout:
        last = (self.actions,) if self.action_dependent else ()
        likelihoods = zip(self.observations, self.A_dependencies, strict=True)
        transitions = zip(self.states, self.B_dependencies, self.controls, strict=True)
        layout: Layout = [
            ("B", self.B, [(n, *(self.states[f] for f in on), self.control_sizes[c]) for n, on, c in transitions]),
            ("A", self.A, [(n, *(self.states[f] for f in on), *last) for n, on in likelihoods]),
            ("C", self.C, [(size,) for size in self.observations]),
            ("D", self.D, [(size,) for size in self.states]),
        ]
        optional = (("R", self.R), ("available", self.available))
        return layout + [(name, (a,), [(*self.states, self.actions)]) for name, a in optional if a is not None]

    def _check(self) -> None:
        for group, arrays, shapes in self._layout():
            if len(arrays) != len(shapes):
                each = "modality" if group == "C" else "factor"
                raise InputError(f"{group} needs one array for each {each}: expected {len(shapes)}, got {len(arrays)}")
            for index, (array, shape) in enumerate(zip(arrays, shapes, strict=True)):
                name = label(group, index, len(arrays))
                if array.shape[1:] == shape and len(array) > 0 and self.rows in (None, len(array)):
                    self.rows = len(array)
                elif array.shape != shape:
                    expected = f"{list(shape)}" + (f" or {[self.rows, *shape]}" if self.rows else "")
                    raise InputError(f"{name} has shape {list(array.shape)}, expected {expected}")
                if self.validate and group in ("A", "B", "D"):
                    check_distribution(name, array, -len(shape))
                elif self.validate:
                    check_finite(name, array)


def parts(value: Any, rank: int) -> list[Any]:
    """One array for each factor or modality. A list with more than `rank` axes is a list of arrays."""
    return list(value) if isinstance(value, list | tuple) and nesting(value) > rank else [value]


def label(name: str, index: int, count: int) -> str:
    return name if count == 1 else f"{name}[{index}]"


def _placement(given: list[Any]) -> tuple[torch.dtype, torch.device]:
    """The widest precision among the arrays, at least float32, and the device of any tensor off the CPU."""
    dtypes = [part.dtype for part in given if isinstance(part, Tensor) and part.is_floating_point()]
    dtypes += [torch.float64 for part in given if isinstance(part, np.ndarray) and part.dtype.type is np.float64]
    devices = [part.device for part in given if isinstance(part, Tensor) and not part.is_cpu]
    dtype = reduce(torch.promote_types, dtypes or [torch.get_default_dtype()], torch.float32)
    return dtype, devices[0] if devices else torch.device("cpu")


def _dependencies(name: str, given: Any, default: Sequence[Sequence[int]], factors: int) -> tuple[tuple[int, ...], ...]:
    name = f"{name}_dependencies"
    if given is None:
        return tuple(tuple(parents) for parents in default)
    if nesting(given) != 2 or len(given) != len(default):
        raise InputError(f"{name} must be {len(default)} lists of factors, got {given!r:.60}")
    for parents in given:
        if nesting(parents) != 1 or len(parents) == 0 or len(set(parents)) < len(parents):
            raise InputError(f"each entry of {name} must list at least one factor and none twice, got {parents}")
    return tuple(tuple(whole_number(f"a factor in {name}", f, 0, factors - 1) for f in parents) for parents in given)


def _leading_sizes(name: str, arrays: tuple[Tensor, ...], ranks: list[int]) -> tuple[int, ...]:
    for index, (array, rank) in enumerate(zip(arrays, ranks, strict=True)):
        if array.ndim not in (rank, rank + 1) or array.numel() == 0:
            raise InputError(
                f"{label(name, index, len(arrays))} has shape {list(array.shape)}, "
                f"expected {rank} non-empty axes ({rank + 1} with one model a row)"
            )
    return tuple(array.shape[-rank] for array, rank in zip(arrays, ranks, strict=True))


def _controls(given: Sequence[int] | None, B: tuple[Tensor, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The control that each factor follows, and the size of each control."""
    if given is not None and nesting(given) != 1:
        raise InputError(f"controls must be a list with one number for each factor, got {given!r:.60}")
    controls = tuple(range(len(B)) if given is None else (whole_number("a control", c, 0) for c in given))
    if len(controls) != len(B) or set(controls) != set(range(len(set(controls)))):
        raise InputError(f"controls must give each of {len(B)} factors a number, from 0 with no gaps, got {given}")
    return controls, tuple(B[controls.index(control)].shape[-1] for control in range(max(controls) + 1))
