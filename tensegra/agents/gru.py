"""The recurrent baseline."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from tensegra.agents.baseline import Baseline, PlainAttention, check_heads
from tensegra.options import check_ranges
from tensegra.rollout import Context, Site, Spec
from tensegra.workspace.config import MAX_DEPTH, MAX_WIDTH
from tensegra.workspace.flops import row_flops


@dataclass(frozen=True)
class GRUConfig:
    """The size of a `GRUAgent`."""

    width: int = 64
    depth: int = 1
    """Stacked cells."""
    heads: int = 4
    """Of the attention through which candidates read one another, where there are several."""

    def __post_init__(self) -> None:
        check_ranges(self, width=(1, MAX_WIDTH), depth=(1, MAX_DEPTH), heads=(1, MAX_WIDTH))
        check_heads(self.width, self.heads)


class GRUCell(nn.Module):
    """`torch.nn.GRUCell` from linear layers, so that the optimiser and the flop count treat it as they do the rest."""

    autocast_methods = compiled_methods = ("forward",)

    def __init__(self, width: int) -> None:
        super().__init__()
        self.input = nn.Linear(width, 3 * width)
        self.state = nn.Linear(width, 3 * width)
        # A spread of time constants from the start, as in the workspace cell.
        with torch.no_grad():
            self.state.bias[width : 2 * width] = torch.linspace(-3, 3, width)

    def forward(self, x: Float[Tensor, "*rows width"], state: Float[Tensor, "*rows width"]) -> Tensor:
        sizes = [2 * x.shape[-1], x.shape[-1]]
        # Under autocast the gates go back to the state's precision, or a small enough step would be lost.
        gates, new = self.input(x).type_as(state).split(sizes, -1)
        own_gates, own = self.state(state).type_as(state).split(sizes, -1)
        reset, keep = (gates + own_gates).sigmoid().chunk(2, -1)
        return torch.lerp(torch.addcmul(new, reset, own).tanh(), state, keep)


class GRUAgent(Baseline):
    """A stack of GRU cells for each candidate, with shared weights.

    A cell alone could never look up another candidate's state. So where candidates depend on one another, each cell's
    input includes one round of plain attention among them.
    """

    def __init__(self, spec: Spec, config: GRUConfig | None = None) -> None:
        config = config or GRUConfig()
        super().__init__(spec, config.width, config.depth, config.heads)
        self.config, layers = config, range(config.depth)
        self.norms = nn.ModuleList(nn.LayerNorm(config.width) for _ in layers)
        self.cells = nn.ModuleList(GRUCell(config.width) for _ in layers)
        self.reads = nn.ModuleList(self.attention(config.width, config.heads) for _ in layers if self.joint)
        self._cell_flops = row_flops(self.cells)

    @property
    def priors(self) -> tuple[str, ...]:
        return ("candidates read one another by plain attention",) if self.joint else ()

    def advance(
        self,
        inputs: Float[Tensor, "batch row width"],
        present: Bool[Tensor, "batch row"],
        memory: tuple[Tensor, ...] | None,
        context: Context,
    ) -> tuple[Float[Tensor, "batch row width"], tuple[Tensor, ...], Tensor | int]:
        states = list(memory or [torch.zeros_like(inputs)] * len(self.cells))
        flops: Tensor | int = self._cell_flops
        for layer, (norm, cell) in enumerate(zip(self.norms, self.cells, strict=True)):
            x = norm(inputs + states[layer] if self.joint else inputs)
            if self.joint:
                attention = self.reads[layer]
                assert isinstance(attention, PlainAttention)
                x, flops = x + attention.among(x, present), flops + attention.flops(present.sum(1))
            states[layer] = cell(x, states[layer])
            inputs = inputs + states[layer]
        states[-1] = context.site(Site.WORKSPACE, states[-1])
        return states[-1], tuple(states), flops
