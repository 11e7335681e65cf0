"""A POMDP as dense tables."""

from dataclasses import dataclass

from einops import einsum
from jaxtyping import Float64
from torch import Tensor

from tensegra.inference import GenerativeModel


@dataclass(frozen=True, eq=False)
class Problem:
    """A POMDP's tables, with each axis in the file's order. Where the file gives a count, the names are the indices."""

    discount: float
    states: tuple[str, ...]
    actions: tuple[str, ...]
    observations: tuple[str, ...]
    start: Float64[Tensor, " state"]
    transitions: Float64[Tensor, "action state state"]
    likelihood: Float64[Tensor, "action state observation"]
    """By the action and the state that it led to."""
    rewards: Float64[Tensor, "action state #state #observation"]
    """Costs are negated. An axis that no entry of the file tells apart has length 1."""

    def model(self) -> GenerativeModel:
        """The problem as a `GenerativeModel`, whose `R` is the expected reward of each state and action."""
        rewards = self.rewards
        if rewards.shape[3] > 1:
            rewards = einsum(rewards, self.likelihood, "a s n o, a n o -> a s n")[..., None]
        return GenerativeModel(
            A=self.likelihood.permute(2, 1, 0),
            B=self.transitions.permute(2, 1, 0),
            D=self.start,
            R=(rewards[..., 0] * self.transitions).sum(2).T,
            action_dependent=True,
        )
