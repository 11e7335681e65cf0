"""Small predictors that are offered every input, and keep those that earn their penalty."""

import torch
from einops import einsum
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import silu

# An input whose weights are shorter than this, on standardised values, is dropped.
_NEGLIGIBLE = 0.05
# Past this length the penalty flattens, so that an input that matters is hardly shrunk.
_KNEE = 0.5


class SparseLayer(nn.Module):
    """One linear map a head. All the weights from one input into one head are a group."""

    kept: Bool[Tensor, "head input"]

    def __init__(self, heads: int, inputs: int, width: int, scale: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(scale * torch.randn(heads, inputs, width))
        self.bias = nn.Parameter(scale * torch.randn(heads, 1, width))
        self.register_buffer("kept", torch.ones(heads, inputs, dtype=torch.bool))

    def weights(self) -> Float[Tensor, "head input width"]:
        return self.weight * self.kept[..., None]

    def forward(self, inputs: Float[Tensor, "*head case input"]) -> Float[Tensor, "head case width"]:
        if inputs.ndim == 3:
            return inputs @ self.weights() + self.bias
        return einsum(inputs, self.weights(), "c i, h i w -> h c w") + self.bias

    def penalty(self) -> Float[Tensor, ""]:
        """The group lasso near zero, and logarithmic further out."""
        lengths: Tensor = self.weights().norm(dim=2)
        return (_KNEE * (lengths / _KNEE).log1p()).sum()

    def prune(self) -> None:
        """Drop, for good, the inputs that the penalty has silenced."""
        self.kept &= self.weight.norm(dim=2) > _NEGLIGIBLE


class Readout(nn.Module):
    """What turns a head's hidden layer into logits."""

    def __init__(self, heads: int, width: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(heads, width, outputs) / width**0.5)
        self.bias = nn.Parameter(torch.zeros(heads, 1, outputs))

    def forward(self, hidden: Float[Tensor, "head case width"], heads: slice = slice(None)) -> Tensor:
        """`[head, case, output]`."""
        return silu(hidden) @ self.weight[heads] + self.bias[heads]

    def penalty(self) -> Float[Tensor, ""]:
        """Without it, small weights on an input could be made up for here."""
        return self.weight.square().sum() / 2


class Rules(nn.Module):
    """A head for each of some binary facts that follow with certainty from binary inputs."""

    def __init__(self, inputs: int, facts: int, width: int) -> None:
        super().__init__()
        self.inputs, self.readout = SparseLayer(facts, inputs, width, 0.1), Readout(facts, width, 1)

    def forward(self, *inputs: Tensor) -> Float[Tensor, "case fact"]:
        """Logits."""
        logits: Tensor = self.readout(self.inputs(torch.cat(inputs, 1).float()))
        return logits[..., 0].T
