"""A small trained transformer over a language model's states. Only its attention ever sees padding."""

import math

import torch
from einops import rearrange
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import layer_norm, pad

from tensegra.attention.taps import content_heads, head_taps
from tensegra.taps import with_rows
from tensegra.workspace.perception import feed_forward


class Reader(nn.Module):
    """Narrows the states to `width`, and runs `layers` pre-norm blocks over them and a summary of each text.

    The summary starts as the mean of the text's states, so it serves a causal model as well as an encoder.
    """

    def __init__(self, hidden: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.narrow = nn.Linear(hidden, width)
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.ModuleList(_Block(width, dropout) for _ in range(layers))
        self.summary = nn.Parameter(torch.randn(width) * 0.3)

    def forward(
        self, states: Float[Tensor, "packed hidden"], real: Bool[Tensor, "batch token"]
    ) -> tuple[Float[Tensor, "batch width"], Float[Tensor, "batch token width"]]:
        """The summaries and the tokens, for the states of the `real` tokens in order."""
        # The norm has no weights, so frozen states need no gradient; and a text's tokens all drop the same channels.
        states = layer_norm(states, states.shape[1:])
        if self.training:
            states = states * self.dropout(states.new_ones(len(real), states.shape[1]))[real.nonzero()[:, 0]]
        tokens = _padded(self.narrow(states).to(self.summary.dtype), real)
        summary = tokens.sum(1) / real.sum(1, keepdim=True) + self.summary
        real = pad(real, (1, 0), value=True)
        rows = _packed(torch.cat([summary[:, None], tokens], 1), real)
        with with_rows(real):
            for block in self.blocks:
                rows = block(rows, real)
        tokens = _padded(rows, real)
        return tokens[:, 0], tokens[:, 1:]


class _Block(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.heads = math.gcd(width, 4)
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge, self.feed_forward, self.dropout = nn.Linear(width, width), feed_forward(width), nn.Dropout(dropout)
        self.pattern, self.head_output = head_taps(self.heads)

    def forward(self, rows: Tensor, real: Tensor) -> Tensor:
        projected = _padded(self.project(rows).to(rows.dtype), real)
        q, k, v = rearrange(projected, "b t (n h d) -> n b h t d", n=3, h=self.heads)
        with torch.autocast(rows.device.type, enabled=False):  # On a CPU, it is several times slower in bfloat16.
            read = content_heads(self, q, k, v, real[:, None, None]).flatten(2)
        rows = rows + self.dropout(self.merge(_packed(read, real)))
        result: Tensor = rows + self.dropout(self.feed_forward(rows))
        return result


def _padded(rows: Tensor, real: Tensor) -> Tensor:
    empty = rows.new_zeros(real.numel(), rows.shape[1])
    return empty.index_copy_(0, real.flatten().nonzero()[:, 0], rows).view(*real.shape, -1)


def _packed(tokens: Tensor, real: Tensor) -> Tensor:
    return tokens.flatten(0, 1).index_select(0, real.flatten().nonzero()[:, 0])
