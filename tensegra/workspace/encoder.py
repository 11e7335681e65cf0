"""The stock return encoder, and the arm in which the agent predicts its returns."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from tensegra.rollout import Returns
from tensegra.workspace.flops import costs, row_wise


class ReturnEncoder(nn.Module):
    """Gives each row its own candidate's return: at every later microstep if `hold`, else only as it arrives."""

    reads_locally = True

    def __init__(self, return_width: int, width: int, *, hold: bool = True) -> None:
        super().__init__()
        self.hold = hold
        self.priors = ("a register holds each candidate's last return",) if hold else ()
        self.encode = nn.Linear(return_width, width, bias=False)
        nn.init.normal_(self.encode.weight, std=0.5)

    @costs(row_wise)
    def forward(
        self, returns: Returns, held: Float[Tensor, "batch row content"] | None
    ) -> tuple[Float[Tensor, "batch row width"], Float[Tensor, "batch row content"] | None]:
        """The encoding, and what to pass as `held` next time."""
        content = returns.content if held is None else torch.where(returns.arrived[..., None], returns.content, held)
        return self.encode(content), content if self.hold else None


class LearnedTransitions(nn.Module):
    """The workspace gets its own prediction of each return. The exact one is only that prediction's target."""

    def __init__(self, return_width: int, width: int) -> None:
        super().__init__()
        self.predict = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, return_width))

    @costs(row_wise)
    def forward(
        self, returns: Returns, state: Float[Tensor, "batch row width"]
    ) -> tuple[Returns, Float[Tensor, " batch"]]:
        """The predicted returns, and each episode's squared error."""
        predicted = self.predict(state) * returns.arrived[..., None]
        return Returns(returns.arrived, predicted), (predicted - returns.content).square().mean(2).sum(1)
