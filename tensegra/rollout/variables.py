"""Variables that an environment or a task declares, for audits to look for inside an agent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from jaxtyping import Float64
from torch import Tensor

from tensegra.errors import InputError
from tensegra.rollout.values import describe

FALSE_TRUE = ("false", "true")
"""The classes of a variable that is read as booleans."""


@dataclass(frozen=True)
class Variable:
    """A fact about a state, which an agent may or may not represent. Agents are never shown it.

    Args:
        read: From a state, or a task's `Examples`, to a tensor or an array: `[batch]` for one value an episode, or
            `[batch, row]`. NaN marks a place that has no value, and so does a negative class.
        classes: The names of the values 0, 1 and so on. With none, the variable is a number.
        assign: The counterfactual, which `audit=subspace` needs. `assign(state, values)` gives the state as it would be
            had the variable just taken these values. They are shaped as `read` gives them, and NaN changes nothing.
            In a task it gives `Examples`, with the targets that would then be right.
        meaning: What it is, for a reader.
    """

    read: Callable[[Any], Any]
    classes: Sequence[str] = ()
    assign: Callable[[Any, Tensor], Any] | None = None
    meaning: str = ""

    def values(self, state: Any, batch: int, name: str) -> Float64[Tensor, "batch ..."]:
        """What `read` gives, checked, on the CPU, and with NaN at every place that has no value."""
        given = self.read(state)
        numeric = isinstance(given, Tensor) or (isinstance(given, np.ndarray) and given.dtype.kind in "biuf")
        if not numeric or given.ndim not in (1, 2) or len(given) != batch:
            raise InputError(f"variable {name!r}: expected numbers, [{batch}] or [{batch}, row]; got {describe(given)}")
        values = given.detach().cpu().double() if isinstance(given, Tensor) else torch.from_numpy(given.astype(float))
        if not self.classes:
            return values.where(values.isfinite(), torch.nan)
        known = values[values >= 0]
        if len(strays := known[(known >= len(self.classes)) | (known != known.round())]):
            raise InputError(f"variable {name!r} has {len(self.classes)} classes, but was read as {float(strays[0]):g}")
        return values.where(values >= 0, torch.nan)


@runtime_checkable
class DeclaresVariables(Protocol):
    """An environment or a task that supports the decode and subspace audits."""

    def variables(self) -> Mapping[str, Variable]: ...


def variables_of(env: object, names: Sequence[str] | None = None) -> dict[str, Variable]:
    """The variables of these names, or all that it declares."""
    label = type(env).__name__
    if not (declared := env.variables() if isinstance(env, DeclaresVariables) else {}):
        raise InputError(f"{label} declares no variables")
    if not isinstance(declared, Mapping) or not all(isinstance(one, Variable) for one in declared.values()):
        raise InputError(f"{label}.variables must give a Variable under each name, got {declared!r:.80}")
    if unknown := [name for name in names or () if name not in declared]:
        raise InputError(f"unknown variable {unknown[0]!r}; {label} has {', '.join(declared)}")
    return {name: declared[name] for name in names or declared}
