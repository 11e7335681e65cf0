"""The generative model: its arrays, and the values that make them valid."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from tensegra.batches import CPU
from tensegra.errors import InputError
from tensegra.inference.arrays import PLAIN_TENSORS, Array, as_tensor, check_distribution, check_finite, parts
from tensegra.inference.layout import (
    Dependencies,
    Shape,
    label,
    layout_of,
    read_controls,
    read_dependencies,
    read_numbers,
    transition_parts,
)
from tensegra.options import whole_number

_PRECISIONS = (torch.float32, torch.float64)


def _of_layout(name: str) -> Any:
    return property(lambda model: getattr(model.layout, name))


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

    states: Shape = _of_layout("states")
    """The size of each factor."""
    observations: Shape = _of_layout("observations")
    """The size of each modality."""
    actions: int = _of_layout("actions")
    """The number of joint settings of the controls."""
    control_sizes: Shape = _of_layout("control_sizes")
    rows: int | None = _of_layout("rows")
    """The length of the row axis, if any array has one."""
    preference_steps: int = _of_layout("preference_steps")
    """The length of C's time axis, or 1."""
    A_dependencies: Dependencies = _of_layout("A_dependencies")
    B_dependencies: Dependencies = _of_layout("B_dependencies")
    B_action_dependencies: Dependencies = _of_layout("B_action_dependencies")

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
        follows = read_controls(controls, B_action_dependencies)
        a, b = parts(A, 2 + action_dependent), transition_parts(B, follows)
        c = () if C is None else parts(C, 1 if C_time_axis is None or len(a) > 1 else 2)
        d = () if D is None else parts(D, 1)
        r: tuple[Any, ...] = () if R is None else (R,)
        if validate or (shapes := _shapes_if_ready(a + b + c + d + r)) is None:
            a, b, c, d, r = _adopt({"A": a, "B": b, "C": c, "D": d, "R": r}, validate)
            shapes = [array.shape for array in a + b + c + d + r]
        self.A: tuple[Tensor, ...] = a
        self.B: tuple[Tensor, ...] = b
        self.R: Tensor | None = r[0] if r else None
        self.dtype, self.available, self._D = self.A[0].dtype, None, d
        if available is not None:
            self.available = as_tensor("available", available).to(self.device, torch.bool, copy=validate)
            shapes.append(self.available.shape)

        self.layout = layout_of(
            tuple(shapes),
            (len(a), len(b), len(c), len(d), len(r), available is not None),
            None if A_dependencies is None else read_dependencies("A_dependencies", A_dependencies),
            None if B_dependencies is None else read_dependencies("B_dependencies", B_dependencies),
            follows,
            None if num_controls is None else read_numbers("num_controls", num_controls, 1),
            self.C_time_axis,
            self.action_dependent,
        )
        self.C: tuple[Tensor, ...] = c or tuple(map(a[0].new_zeros, self.observations))
        self._derived: dict[Any, Any] = {}
        if validate:
            self._check_values()

    @cached_property
    def device(self) -> torch.device:
        return self.A[0].device

    @cached_property
    def D(self) -> tuple[Tensor, ...]:
        """The initial belief of each factor. No plan reads it, so the default is made only when it is asked for."""
        if self._D:
            return self._D
        with torch.inference_mode(False):
            return tuple(self.A[0].new_full((size,), 1 / size) for size in self.states)

    @property
    def constant(self) -> bool:
        """No array requires a gradient at present."""
        D = vars(self).get("D") or self._D  # The default is not made for this.
        for array in self.A + self.B + self.C + D + (() if self.R is None else (self.R,)):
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
        for name, arrays in self._given().items():
            taken = [a[rows] if a.ndim > rank else a for a, rank in zip(arrays, self.layout.ranks[name], strict=True)]
            changes[name] = taken[0] if name in ("R", "available") else taken
        return self.replace(**changes)

    def distribution_axes(self) -> dict[str, list[int]]:
        """The axis along which each of A, B and D sums to 1, counted from the end."""
        return {name: [-rank for rank in self.layout.ranks[name]] for name in "ABD"}

    def _given(self) -> dict[str, tuple[Tensor, ...]]:
        """The arrays by name, with no D unless one was given."""
        groups = {name: getattr(self, name) for name in self.layout.shapes}
        return {name: group if isinstance(group, tuple) else (group,) for name, group in groups.items()}

    def _check_values(self) -> None:
        for group, arrays in self._given().items():
            for index, (array, rank) in enumerate(zip(arrays, self.layout.ranks[group], strict=True)):
                if group in ("A", "B", "D"):
                    check_distribution(label(group, index, len(arrays)), array, -rank)
                else:
                    check_finite(label(group, index, len(arrays)), array)


def _shapes_if_ready(arrays: tuple[Any, ...]) -> list[torch.Size] | None:
    """Each array's shape, if all are CPU tensors that need no conversion, which costs more than a step."""
    if type(arrays[0]) not in PLAIN_TENSORS or (dtype := arrays[0].dtype) not in _PRECISIONS:
        return None
    shapes = []
    for array in arrays:
        if type(array) not in PLAIN_TENSORS or array.dtype is not dtype or not array.is_cpu:
            return None
        shapes.append(array.shape)
    return shapes


def _adopt(given: dict[str, tuple[Any, ...]], own: bool) -> Iterator[tuple[Tensor, ...]]:
    """Each group as tensors, all of one precision and on one device."""
    dtype, device = _placement(chain(*given.values()))
    for name, group in given.items():
        tensors = [as_tensor(label(name, index, len(group)), part) for index, part in enumerate(group)]
        # A learned tensor is kept by reference, so that the model follows an optimiser's updates.
        yield tuple(tensor.to(device, dtype, copy=own and not tensor.requires_grad) for tensor in tensors)


def _placement(arrays: Iterable[Any]) -> tuple[torch.dtype, torch.device]:
    """The widest precision among the arrays, at least float32, and the device of any tensor off the CPU."""
    typed, double, device = False, False, CPU
    for part in arrays:
        if isinstance(part, Tensor):
            typed, double = typed or part.dtype.is_floating_point, double or part.dtype is torch.float64
            device = part.device if device is CPU and not part.is_cpu else device
        elif isinstance(part, np.ndarray) and part.dtype.type is np.float64:
            double = True
    double = double or (not typed and torch.get_default_dtype() is torch.float64)
    return torch.float64 if double else torch.float32, device
