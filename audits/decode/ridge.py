"""The probe: ridge regression onto a number, or onto one-hot classes."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

# As shares of the mean variance. The least keeps a probe from blowing up a trace that is little more than rounding.
_PENALTIES = torch.logspace(-3, 2, 6, dtype=torch.double)


@dataclass(frozen=True)
class Probe:
    """A linear map from a site's vectors to a variable."""

    centre: Float[Tensor, " width"]
    weight: Float[Tensor, "width output"]
    mean: Float[Tensor, " output"]
    pattern: Float[Tensor, "output width"]
    """How the vectors vary with the reading. For two classes, that is nearly the difference between their means."""

    @classmethod
    def fit(cls, vectors: Float[Tensor, "sample width"], targets: Float[Tensor, "sample output"]) -> "Probe":
        """The penalty is chosen by generalised cross-validation, on these samples alone."""
        centre, mean = vectors.mean(0), targets.mean(0)
        x, y = vectors - centre, targets - mean
        if len(x) < x.shape[1]:
            variance, left = torch.linalg.eigh(x @ x.T)
            axes = x.T @ left / variance.clamp(min=1e-12).sqrt()
        else:
            variance, axes = torch.linalg.eigh(x.T @ x)
        along = axes.T @ (x.T @ y)
        inverse = 1 / (variance + _PENALTIES[:, None] * variance.mean().clamp(min=1e-6))
        residual = y.square().sum() - (inverse * (2 - variance * inverse)) @ along.square().sum(1)
        freedom = (len(x) - 1 - inverse @ variance).clamp(min=1e-6)
        weight = axes @ (inverse[(residual / freedom**2).argmin(), :, None] * along)
        return cls(centre, weight, mean, torch.linalg.pinv(x @ weight, rtol=1e-4) @ x)

    def __call__(self, vectors: Float[Tensor, "*sample width"]) -> Float[Tensor, "*sample output"]:
        return (vectors - self.centre) @ self.weight + self.mean

    def push(
        self, vectors: Float[Tensor, "*sample width"], targets: Float[Tensor, "*sample output"]
    ) -> Float[Tensor, "*sample width"]:
        """The change along `pattern` that mirrors each reading about the mean, if it lies on its target's side.

        One that is wrong already stays so. Otherwise a state that is carried on would be mirrored back.
        """
        reading = self(vectors) - self.mean
        right = (reading * (targets - self.mean)).sum(-1, keepdim=True) > 0
        return -2 * (reading * right) @ self.pattern
