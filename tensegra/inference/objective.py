"""What a plan is scored by, beyond the model's own preferences and rewards."""

from dataclasses import dataclass, field
from functools import reduce

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.errors import InputError
from tensegra.inference.arrays import Array, Scalar, as_tensor, check_finite, scalar
from tensegra.inference.dirichlet import Dirichlet
from tensegra.inference.model import GenerativeModel


@dataclass(frozen=True, eq=False)
class Objective:
    """G = Σ_τ γ^(τ−1) [−(C · p(o) + E R + β · information + novelty) + cost(u) + loop_penalty(u)].

    Attributes:
        discount: γ, from 0 to 1.
        beta: The weight of information about the hidden state, H[p(o)] − E_s H[A[:, s]].
        cost: `[action]` or `[row, action]`, charged each time the action is taken.
        loop_penalty: Like `cost`, for actions that have been repeated to no effect.
        novelty: Counts over A and B. If given, a plan earns what it would teach about them.
    """

    discount: Scalar = 1.0
    beta: Scalar = 1.0
    cost: Array | None = None
    loop_penalty: Array | None = None
    novelty: Dirichlet | None = None

    gamma: Tensor | float = field(init=False, repr=False)
    curiosity: Tensor | float = field(init=False, repr=False)
    charge: Tensor | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        charges = _charges(cost=self.cost, loop_penalty=self.loop_penalty)
        object.__setattr__(self, "gamma", scalar("discount", self.discount, 0, 1))
        object.__setattr__(self, "curiosity", scalar("beta", self.beta, 0))
        object.__setattr__(self, "charge", reduce(torch.add, charges) if charges else None)

    def charge_for(self, model: GenerativeModel) -> Float[Tensor, "... action"] | None:
        """Cost and loop penalty together, in the model's precision and on its device."""
        if self.charge is None:
            return None
        if self.charge.shape[-1] != model.actions:
            expected = f"[{model.actions}] or [rows, {model.actions}]"
            raise InputError(f"cost or loop_penalty has shape {list(self.charge.shape)}, expected {expected}")
        return self.charge.to(model.device, model.dtype)


def _charges(**given: Array | None) -> list[Tensor]:
    charges = {name: as_tensor(name, value) for name, value in given.items() if value is not None}
    widest = max((charge.shape for charge in charges.values()), key=len, default=())
    for name, charge in charges.items():
        if charge.ndim not in (1, 2):
            raise InputError(f"{name} has shape {list(charge.shape)}, expected [actions] or [rows, actions]")
        if charge.shape != widest[-charge.ndim :]:
            raise InputError(f"{name} has shape {list(charge.shape)}, expected {list(widest)} like the other charges")
        check_finite(name, charge)
    return list(charges.values())


DEFAULT_OBJECTIVE = Objective()
