"""What a strategy reads and what it answers. The checks here look at shapes and dtypes only, never at values."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol, runtime_checkable

import torch
from jaxtyping import Bool, Float, Integer
from torch import Tensor

from tensegra.errors import InputError

_DTYPES = {
    "bool": {torch.bool},
    "integer": {torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8},
    "float": {torch.float64, torch.float32, torch.float16, torch.bfloat16},
}


class Conclusion(IntEnum):
    """What one module has decided. A module is any head that can conclude: a stop head, an ensemble member."""

    NONE = 0
    MATCH = 1
    NO_MATCH = 2
    TIME_OUT = 3


@dataclass(frozen=True, eq=False)
class ModelView:
    """All that a strategy may know of the agent, one row an episode.

    `conclusions` holds `Conclusion` values and may have no columns. An agent that can measure them adds
    `belief_change`, the distance between its last two beliefs, and `expected_gain`, the worth of one more microstep.
    """

    is_done: Bool[Tensor, " batch"]
    is_exploring: Bool[Tensor, " batch"]
    matching_steps: Integer[Tensor, " batch"]
    conclusions: Integer[Tensor, "batch module"]
    belief_change: Float[Tensor, " batch"] | None = None
    expected_gain: Float[Tensor, " batch"] | None = None

    def __post_init__(self) -> None:
        batch = _check_field(self, "is_done", "bool")
        _check_field(self, "is_exploring", "bool", batch)
        _check_field(self, "matching_steps", "integer", batch)
        _check_field(self, "conclusions", "integer", batch, per_module=True)
        for name in ("belief_change", "expected_gain"):
            if getattr(self, name) is not None:
                _check_field(self, name, "float", batch)


@dataclass(frozen=True, eq=False)
class Counter:
    """The loop's own count of microsteps, the current one included: in all, while matching and while exploring."""

    step: Integer[Tensor, " batch"]
    matching_steps: Integer[Tensor, " batch"]
    exploring_steps: Integer[Tensor, " batch"]
    training: bool = False

    def __post_init__(self) -> None:
        batch = _check_field(self, "step", "integer")
        _check_field(self, "matching_steps", "integer", batch)
        _check_field(self, "exploring_steps", "integer", batch)
        if not isinstance(self.training, bool):
            raise InputError(f"Counter.training must be one bool for the batch, got {type(self.training).__name__}")


@dataclass(frozen=True, eq=False)
class Result:
    """Whether each episode ends, whether its undecided modules have timed out, and whether it turns to exploring."""

    is_done: Bool[Tensor, " batch"]
    time_out_lms: Bool[Tensor, " batch"]
    start_exploring: Bool[Tensor, " batch"]

    def __post_init__(self) -> None:
        batch = _check_field(self, "is_done", "bool")
        _check_field(self, "time_out_lms", "bool", batch)
        _check_field(self, "start_exploring", "bool", batch)


@runtime_checkable
class Strategy(Protocol):
    """The protocol of a halting rule, which says whether each episode is over.

    It is a pure function of the view and the counters, in which each row's answer depends on that row alone.
    """

    def __call__(self, view: ModelView, counter: Counter, /) -> Result: ...


def _check_field(record: object, name: str, kind: str, batch: int | None = None, *, per_module: bool = False) -> int:
    """Check one tensor of a record, and return its batch size."""
    value = getattr(record, name)
    if not isinstance(value, Tensor):
        actual = type(value).__name__
    elif value.dtype in _DTYPES[kind] and value.ndim == 1 + per_module and batch in (None, value.shape[0]):
        return value.shape[0]
    else:
        actual = f"{value.dtype} {list(value.shape)}"
    shape = f"[{'batch' if batch is None else batch}{', modules' if per_module else ''}]"
    raise InputError(f"{type(record).__name__}.{name} must be a tensor of {kind} {shape}, got {actual}")
