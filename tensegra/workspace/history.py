"""Past observations as workspace rows, for environments that supply no graph. Time supplies the relations."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import layer_norm, pad

_ROW_WIDTH = 32
_STRENGTH = 2.0


def remember(
    past: Float[Tensor, "*batch old width"] | None, row: Float[Tensor, "*batch width"], span: int
) -> Float[Tensor, "*batch new width"]:
    """The episode's first row, the `span` rows before this one, and this one, oldest first and each once."""
    row = row.unsqueeze(-2)
    if past is None:
        return row
    if past.shape[-2] <= span + 1:
        return torch.cat([past, row], -2)
    return torch.cat([past[..., :1, :], past[..., 2:, :], row], -2)


class HistoryAttention(nn.Module):
    """Each candidate reads its own past, by content and by two kinds of relation: a row's age, and being the first.

    Every head learns a strength for every relation. One head starts on the first row, and one on each of the ages 1, 2,
    3 to 4, 5 to 8 and so on up to `span`. The heads share their keys and values, so a row is small whatever the width.
    """

    autocast_methods = ("forward",)

    def __init__(self, width: int, span: int) -> None:
        super().__init__()
        self.span, self.dim = span, min(width, _ROW_WIDTH)
        head_of_age = torch.tensor([-1, *(1 + (age - 1).bit_length() for age in range(1, span + 1))])
        heads = torch.arange(int(head_of_age[-1]) + 1)[:, None]
        self.heads = len(heads)
        self.age = nn.Parameter(_STRENGTH * (heads == head_of_age))
        self.first = nn.Parameter(_STRENGTH * (heads == 0))
        self.row = nn.Linear(width, 2 * self.dim)
        self.query = nn.Linear(width, self.heads * self.dim)
        self.output = nn.Linear(self.heads * self.dim, width, bias=False)

    def write(
        self, past: Float[Tensor, "batch candidate old row"] | None, inputs: Float[Tensor, "batch candidate width"]
    ) -> Float[Tensor, "batch candidate new row"]:
        """The past with this microstep's row added. A row is never changed."""
        return remember(past, self.row(layer_norm(inputs, inputs.shape[-1:])), self.span)

    def forward(
        self, x: Float[Tensor, "batch candidate width"], past: Float[Tensor, "batch candidate time row"]
    ) -> Float[Tensor, "batch candidate width"]:
        """Length-scaled structural attention, in which each row is bound to its own place in time."""
        rows = past.shape[2]
        # Once rows have been dropped, the first is older than any age that has a relation.
        bias = pad(self.age, (0, 1))[:, :rows].flip(1) + pad(self.first, (0, rows - 1))
        key, value = past.chunk(2, -1)
        content = self.query(x).unflatten(-1, (self.heads, self.dim)) @ key.mT
        weights = (bias.add(content, alpha=self.dim**-0.5) * (1 + math.log(rows))).softmax(-1)
        read: Tensor = self.output((weights @ value).flatten(2))
        return read

    def flops(self, rows: int, reads: int) -> int:
        """For one candidate: one write, and this many reads of this many rows."""
        read = 2 * (self.query.weight.numel() + self.output.weight.numel()) + 4 * self.heads * self.dim * rows
        return 2 * self.row.weight.numel() + reads * read
