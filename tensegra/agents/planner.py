"""What an environment offers to a planner that learns its model: the names of its variables, and labelled transitions.

An episode is a run of tasks. Each task has one hidden value, which is revealed when the task ends. The environment says
which variables exist and what values they took, and nothing of how one depends on another.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.batches import batched
from tensegra.errors import InputError
from tensegra.rollout import Observation

__all__ = ["Hindsight", "OffersHindsight", "Situation", "Vocabulary"]

# A state, an operation and its outcomes are numbered together in 63 bits.
_MOST = {"parameters": 1024, "state": 48, "hidden": 64, "outcomes": 6}


@batched
class Situation:
    """An observation, sorted into the vocabulary's variables. All of it is public."""

    parameters: Float[Tensor, "batch parameter"]
    state: Bool[Tensor, "batch variable"]
    revealed: Int64[Tensor, "batch hidden"]
    """How many of the finished tasks had each hidden value."""
    left: Int64[Tensor, " batch"]
    """The tasks still to do, the open one included."""


@dataclass(frozen=True)
class Vocabulary:
    """The names of an environment's variables, and how to read them from an observation. It holds no rule."""

    parameters: tuple[str, ...]
    """Public numbers that stay the same throughout an episode."""
    state: tuple[str, ...]
    """Public binary variables that hold the open task's history."""
    hidden: tuple[str, ...]
    """The values that a task's hidden variable can have."""
    outcomes: tuple[str, ...]
    """Binary variables that chance may decide in a microstep."""
    read: Callable[[Observation], Situation]

    def __post_init__(self) -> None:
        for kind, most in _MOST.items():
            if not 1 <= (count := len(getattr(self, kind))) <= most:
                raise InputError(f"a vocabulary's {kind} must have between 1 and {most:,} names, got {count:,}")


@batched
class Hindsight:
    """The labels of one transition. They are what happened, never a probability, a value or a better action."""

    hidden: Int64[Tensor, " batch"]
    """The hidden value of the task that was open before it."""
    outcomes: Bool[Tensor, "batch outcome"]


@runtime_checkable
class OffersHindsight(Protocol):
    """An environment with flat actions whose transitions can be labelled, for training only."""

    def vocabulary(self) -> Vocabulary: ...

    def hindsight(self, before: Any, after: Any) -> Hindsight:
        """The labels of the microstep between two states. Rows whose episode was over may hold anything valid."""
