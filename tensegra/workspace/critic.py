"""The value head, which policy-gradient training uses and acting does not."""

from jaxtyping import Bool, Float
from torch import Tensor, nn


class Critic(nn.Module):
    """The mean of an estimate from each row. It starts at 0, so the first advantages are the returns themselves."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU())
        self.value = nn.Linear(width, 1)
        nn.init.zeros_(self.value.weight)
        nn.init.zeros_(self.value.bias)

    def forward(
        self, rows: Float[Tensor, "batch row width"], present: Bool[Tensor, "batch row"]
    ) -> Float[Tensor, " batch"]:
        values: Tensor = self.value(self.hidden(rows))[..., 0]
        return (values * present).sum(1) / present.sum(1).clamp(min=1)
