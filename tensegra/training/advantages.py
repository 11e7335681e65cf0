"""From rewards to advantages, for a batch of episodes that start together and end apart."""

import math

import torch
from jaxtyping import Bool, Float
from torch import Tensor


def discounted_sums(
    terms: Float[Tensor, "time batch"], live: Bool[Tensor, "time batch"], discount: float
) -> Float[Tensor, "time batch"]:
    """From each microstep to its episode's end; 0 after the end."""
    sums = terms.where(live, 0)
    for time in reversed(range(len(sums) - 1)):
        sums[time] += discount * sums[time + 1]
    return sums


def generalised_advantages(
    reward: Float[Tensor, "time batch"],
    value: Float[Tensor, "time+1 batch"],
    terminated: Bool[Tensor, "time batch"],
    live: Bool[Tensor, "time batch"],
    discount: float,
    gae_lambda: float,
) -> Float[Tensor, "time batch"]:
    """GAE. An episode that ends without terminating was only cut off, and keeps the value of where it stood."""
    surprise = reward + discount * value[1:].masked_fill(terminated, 0) - value[:-1]
    return discounted_sums(surprise, live, discount * gae_lambda)


def leave_one_out(
    returns: Float[Tensor, "time batch"], live: Bool[Tensor, "time batch"]
) -> Float[Tensor, "time batch"]:
    """With no critic: each return less the mean of the other episodes that are live at that microstep."""
    returns = returns.where(live, 0)
    others = (returns.sum(1, keepdim=True) - returns) / (live.sum(1, keepdim=True) - 1).clamp(min=1)
    return (returns - others).where(live, 0)


class ReturnScale:
    """The root mean square of every return so far. In this unit a critic's targets are near 1 in any environment."""

    def __init__(self) -> None:
        self.count, self.squares = 0, 0.0

    def update(self, returns: Float[Tensor, " step"]) -> float:
        """Take in more returns, and give the scale; 1 while they have all been 0."""
        self.count += len(returns)
        self.squares += float(torch.linalg.vector_norm(returns.cpu().double())) ** 2
        return math.sqrt(self.squares / self.count) or 1.0
