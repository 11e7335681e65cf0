"""The stock attention parts: along a graph's relations, by content alone, none, and, with no graph, over the past."""

import math

import torch
from einops import rearrange
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import layer_norm, pad

from tensegra.attention import EdgeAttention, EdgePlan
from tensegra.attention.edge_list import Aggregation
from tensegra.attention.taps import content_heads, head_taps, with_inverses
from tensegra.rollout import Spec
from tensegra.workspace.flops import costs
from tensegra.workspace.parts import Rows, Scope

_ROW_WIDTH = 32
_NARROWEST_HEAD = 8
_STRENGTH = 2.0


class RelationAttention(EdgeAttention):
    """Each row reads its neighbours in the graph, through one head for each relation and one for each inverse."""

    reads_locally = True
    priors = ("attention reaches graph neighbours only", "one attention head a relation and an inverse relation")

    def __init__(self, spec: Spec, width: int, aggregation: Aggregation = "softmax") -> None:
        heads = 2 * len(spec.relations)
        # A problem may bring any number of relations, whatever the width.
        head_width = max(_NARROWEST_HEAD, width // heads) if spec.bound else None
        names = with_inverses(spec.relations)
        super().__init__(
            width, heads, names, edge_features=spec.edge_features, aggregation=aggregation, head_width=head_width
        )

    @costs(lambda *arguments: 0)
    def prepare(self, inputs: Rows, scope: Scope, previous: EdgePlan | None) -> EdgePlan:
        """Index the edges, unless they are those of the last microstep."""
        assert scope.edges is not None
        return previous if previous is not None and previous.edges is scope.edges else self.plan(scope.edges)

    def flops(self, rows: Tensor, x: Rows, plan: EdgePlan) -> Tensor:
        """The projections of each row, and of each edge's features."""
        total = rows * 2 * (self.qkv.weight.numel() + self.output.weight.numel())
        return total if self.edge is None else total + plan.edges.counts * 2 * self.edge.weight.numel()

    forward = costs(flops)(EdgeAttention.forward)


class NoAttention(nn.Module):
    """No row reads another, so a microstep costs nothing for each edge."""

    reads_locally = True
    priors = ("no row of the workspace reads another",)

    @costs(lambda *arguments: 0)
    def forward(self, rows: Rows, scope: Scope) -> Rows:
        return torch.zeros_like(rows)


class ContentAttention(nn.Module):
    """Multi-head attention with no bias and no mask but padding: every row reads every other."""

    autocast_methods: tuple[str, ...] = ("among",)
    compiled_methods = ("among",)

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width, bias=False)
        self.pattern, self.head_output = head_taps(heads)

    def flops(self, keys: Tensor | int) -> Tensor | int:
        """For one query that reads this many keys."""
        width = self.output.in_features
        return 4 * width * (2 * width + keys)

    @costs(lambda self, rows, *arguments: rows * self.flops(rows))
    def forward(self, rows: Rows, scope: Scope) -> Rows:
        return self.among(rows, scope.present)

    def among(self, rows: Rows, present: Bool[Tensor, "batch row"]) -> Rows:
        """Logits grow with the log of the number of rows, as those of `RelationAttention` do."""
        q, k, v = rearrange(self.qkv(rows), "b c (role h d) -> role b h c d", role=3, h=self.heads)
        q = q * (1 + present.sum(1).clamp(min=1).log()).to(q)[:, None, None, None]
        read: Tensor = self.output(content_heads(self, q, k, v, present[:, None, None]).flatten(2))
        return read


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
        self.priors = (
            f"the first observation and the last {span} are kept as workspace rows",
            "one attention head starts on the first row, and one on each doubling range of ages",
        )
        head_of_age = torch.tensor([-1, *(1 + (age - 1).bit_length() for age in range(1, span + 1))])
        heads = torch.arange(int(head_of_age[-1]) + 1)[:, None]
        self.heads = len(heads)
        self.age = nn.Parameter(_STRENGTH * (heads == head_of_age))
        self.first = nn.Parameter(_STRENGTH * (heads == 0))
        self.row = nn.Linear(width, 2 * self.dim)
        self.query = nn.Linear(width, self.heads * self.dim)
        self.output = nn.Linear(self.heads * self.dim, width, bias=False)
        self.pattern, self.head_output = head_taps(self.heads)

    @costs(lambda self, rows, *arguments: rows * 2 * self.row.weight.numel())
    def prepare(
        self,
        inputs: Float[Tensor, "batch candidate width"],
        scope: Scope | None,
        past: Float[Tensor, "batch candidate old row"] | None,
    ) -> Float[Tensor, "batch candidate new row"]:
        """The past with this microstep's row added. A row is never changed."""
        return remember(past, self.row(layer_norm(inputs, inputs.shape[-1:])), self.span)

    def flops(self, rows: Tensor, x: Tensor, past: Tensor) -> Tensor:
        """Of one read."""
        layers = 2 * (self.query.weight.numel() + self.output.weight.numel())
        return rows * (layers + 4 * self.heads * self.dim * past.shape[2])

    @costs(flops)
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
        read: Tensor = self.output(self.head_output(self.pattern(weights) @ value).flatten(2))
        return read
