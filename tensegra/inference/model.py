"""The generative model: its arrays, and what makes them valid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from tensegra.errors import InputError
from tensegra.inference.arrays import Array, as_tensor, check_distribution, check_finite, parts
from tensegra.inference.layout import label, layout_of, read_controls, read_dependencies
from tensegra.options import whole_number

_CPU = torch.device("cpu")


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

        layout = layout_of(
            tuple([(name, tuple([array.shape for array in group])) for name, group in arrays.items()]),
            read_dependencies("A_dependencies", A_dependencies),
            read_dependencies("B_dependencies", B_dependencies),
            read_controls(controls),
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
    typed, double, device = False, False, _CPU
    for group in given.values():
        for part in group:
            if isinstance(part, Tensor):
                typed, double = typed or part.dtype.is_floating_point, double or part.dtype is torch.float64
                device = part.device if device is _CPU and not part.is_cpu else device
            elif isinstance(part, np.ndarray) and part.dtype.type is np.float64:
                double = True
    double = double or (not typed and torch.get_default_dtype() is torch.float64)
    return torch.float64 if double else torch.float32, device
