"""Cross-fitting: predictors of φ, each of which is kept from one fold of the training configurations."""

import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn

FOLDS = 5
_WIDTH = 64
AVERAGING = 0.02
"""The weight of each minibatch in a running mean."""


class FoldPredictors(nn.Module):
    """They share no weight with one another or with the policy."""

    squared_error: Float[Tensor, " factor"]
    """A running mean of each coordinate's, out of fold."""

    def __init__(self, features: int, factors: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            nn.Sequential(
                nn.Linear(features, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, factors)
            )
            for _ in range(FOLDS)
        )
        self.register_buffer("squared_error", torch.ones(factors))

    def forward(self, features: Float[Tensor, "batch feature"]) -> Float[Tensor, "batch fold factor"]:
        return torch.stack([member(features) for member in self.members], 1)

    def cross_fit(
        self,
        features: Float[Tensor, "batch feature"],
        exact: Float[Tensor, "batch factor"],
        fold: Int64[Tensor, " batch"],
    ) -> tuple[Float[Tensor, "batch factor"], Float[Tensor, ""]]:
        """Each row's φ from the predictor that never sees its fold, and the loss of the others."""
        predicted, own = self(features), (fold[:, None] == torch.arange(FOLDS, device=fold.device))[..., None]
        unseen = (predicted.detach() * own).sum(1)
        self.squared_error.lerp_((unseen - exact).square().mean(0), AVERAGING)
        return unseen, ((predicted - exact[:, None]).square() * ~own).sum((1, 2)).mean()
