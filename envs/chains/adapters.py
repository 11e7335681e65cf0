"""Low-rank updates that are kept apart from the frozen model, so that several predictors can share one."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn


class LowRank(nn.Module):
    """Adds `x @ down @ up` to the output of a linear map. It starts at zero."""

    def __init__(self, inputs: int, outputs: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(inputs, rank))
        self.up = nn.Parameter(torch.zeros(rank, outputs))

    def forward(self, projection: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
        """The signature of a forward hook."""
        return output + arguments[0] @ self.down @ self.up / len(self.down)


@contextmanager
def adapted(projections: Sequence[nn.Module], updates: nn.ModuleList) -> Iterator[None]:
    """Inside the block, each projection has its update."""
    with ExitStack() as hooks:
        for projection, update in zip(projections, updates, strict=True):
            hooks.enter_context(projection.register_forward_hook(update))
        yield
