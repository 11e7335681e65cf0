"""The stock cell: H' = F(H, inputs), with one round of reading between rows."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor, nn

from tensegra.workspace.flops import costs, row_wise


class WorkspaceCell(nn.Module):
    """Each row reads its neighbours, then moves part of the way to a new, bounded value.

    The bound keeps the state within what training has seen, thousands of microsteps on. The gate lets a row keep what
    it was shown once.
    """

    reads_locally = True
    autocast_methods = compiled_methods = ("update",)

    def __init__(self, width: int, expansion: int = 2) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, expansion * width)
        self.proposal = nn.Linear(expansion * width, width)
        self.gate = nn.Linear(expansion * width, width)
        # A spread of time constants from the start: some channels must follow at once, and others hold for long.
        with torch.no_grad():
            self.gate.bias.copy_(torch.linspace(-3, 3, width))

    @costs(row_wise)
    def forward(
        self,
        state: Float[Tensor, "batch row width"],
        inputs: Float[Tensor, "batch row width"],
        read: Callable[[Tensor], Tensor],
    ) -> Float[Tensor, "batch row width"]:
        rows = self.norm(state + inputs)
        return self.update(state, rows + read(rows))

    def update(self, state: Tensor, rows: Tensor) -> Tensor:
        """The gated step, in the state's own precision: in bfloat16, a small enough step would be lost."""
        hidden = self.expand(rows).relu()
        # This is tanh. Torch's own goes through MKL, and on AMD processors takes nine times as long as a sigmoid.
        target = (2 * self.proposal(hidden).type_as(state)).sigmoid() * 2 - 1
        return torch.lerp(state, target, self.gate(hidden).type_as(state).sigmoid())
