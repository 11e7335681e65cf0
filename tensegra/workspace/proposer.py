"""The output heads: those that turn each workspace row into a typed proposal, and the value head."""

import torch
from einops import einsum
from jaxtyping import Bool, Float
from torch import Tensor, nn

from tensegra.attention import DensePointer, EdgePointer, TokenEdges
from tensegra.rollout import Observation, Spec
from tensegra.workspace.flops import costs, row_wise
from tensegra.workspace.gates import NEVER, Gate, LocalGate, OpenGate
from tensegra.workspace.policy import Policy

_KEY_SCALE = 8
_OFFSET_GAIN, _MLP_GAIN = 8.0, 0.25


class OperandHead(nn.Module):
    """For each operand position, a row scores others by their content and by the edge that leads to them."""

    def __init__(self, width: int, arity: int, edge_width: int, pointer_width: int) -> None:
        """`edge_width` counts the relations and the edges' features."""
        super().__init__()
        self.arity, self.pointer_width = arity, pointer_width
        self.query = nn.Linear(width, arity * (pointer_width + edge_width))
        self.key = nn.Linear(width, pointer_width)

    def forward(
        self, rows: Float[Tensor, "batch row width"], present: Bool[Tensor, "batch row"], edges: TokenEdges | None
    ) -> EdgePointer | DensePointer:
        """Over each row's neighbours; or, with no edges, over all rows."""
        query, key = self.query(rows).unflatten(-1, (self.arity, -1)), self.key(rows) / _KEY_SCALE
        if edges is None:
            logits = einsum(query[..., : self.pointer_width], key, "b q a d, b k d -> b q a k")
            return DensePointer(logits.masked_fill(~present[:, None, None], -torch.inf))
        on_edge = edges.weight if edges.features is None else torch.cat([edges.weight, edges.features], 1)
        offered = torch.cat([key.flatten(0, 1).index_select(0, edges.key), on_edge.to(key)], 1)
        logits = (query.flatten(0, 1).index_select(0, edges.query) * offered[:, None]).sum(-1)
        return EdgePointer(edges, logits if edges.certainty is None else logits + edges.certainty.log()[:, None])


class PooledHead(nn.Module):
    """Reads numbers out of all rows together: a linear function of their sum, and an MLP of their mean and maximum.

    The sum has the greater gain. Left to itself, the MLP learns the training graphs by heart before the sum can fit.
    """

    typical: Tensor

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.row = nn.Sequential(nn.Linear(width, width), nn.ReLU())
        self.whole = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, outputs, bias=False))
        self.total, self.offset = nn.Parameter(torch.zeros(width, outputs)), nn.Parameter(torch.zeros(outputs))
        # The rows of an episode in the first training batch, so that a sum is of one size whatever the problem.
        self.register_buffer("typical", torch.zeros(()))

    def forward(
        self, rows: Float[Tensor, "batch row width"], present: Bool[Tensor, "batch row"]
    ) -> Float[Tensor, "batch output"]:
        rows = self.row(rows) * present[..., None]
        total, count = rows.sum(1), present.sum(1, keepdim=True).clamp(min=1).to(self.typical)
        if self.training:
            self.typical.copy_(self.typical.where(self.typical > 0, count.mean()))
        linear = total @ self.total / (2 * self.typical.clamp(min=1)) + _OFFSET_GAIN * self.offset
        pooled: Tensor = linear + _MLP_GAIN * self.whole(torch.cat([total / count, rows.amax(1)], 1))
        return pooled


class Proposer(nn.Module):
    """A head each for the operation, its ordered operands, whether their types fit, and readiness.

    Where the environment asks for them, there are also heads that stop, read values out, and predict hints.
    """

    takes: Tensor

    def __init__(self, spec: Spec, width: int, gate: type[Gate] = LocalGate, *, pointer_width: int = 8) -> None:
        super().__init__()
        self.gate = gate if spec.gated else OpenGate
        priors = {
            "operand pointers reach graph neighbours only": spec.arity and spec.relations,
            "an operation is given as many operands as its signature takes": spec.arity,
        }
        self.priors = tuple(prior for prior, holds in priors.items() if holds)
        self.norm = nn.LayerNorm(width)
        self.operation = nn.Linear(width, len(spec.operations))
        edge_width = len(spec.relations) + spec.edge_features
        self.operands = OperandHead(width, spec.arity, edge_width, pointer_width) if spec.arity else None
        self.fit = _binary_head(width, 1.0) if spec.arity and spec.gated else None
        # At most microsteps, few candidates are ready and the episode goes on.
        self.readiness = _binary_head(width, -3.0)
        self.stop = _binary_head(width, -4.0) if spec.stoppable else None
        self.report = nn.Linear(width, spec.reports) if spec.reports else None
        self.hints = nn.Linear(width, len(spec.hints)) if spec.hints else None
        self.readout = nn.Linear(width, spec.readout) if spec.readout else None
        self.pooled = PooledHead(width, spec.pooled) if spec.pooled else None
        self.register_buffer("takes", operand_mask(spec), persistent=False)

    @property
    def reads_locally(self) -> bool:
        return self.gate in (LocalGate, OpenGate) and self.pooled is None

    @costs(row_wise)
    def forward(
        self, state: Float[Tensor, "batch row width"], observation: Observation, edges: TokenEdges | None = None
    ) -> Policy:
        """`edges` limits each candidate's operands to its neighbours."""
        rows, present = self.norm(state), observation.present
        operation = self.operation(rows)
        if observation.available is not None:
            operation = operation.masked_fill(~observation.available, NEVER)
        row_stop = None if self.stop is None else self.stop(rows)[..., 0].masked_fill(~present, NEVER)
        return Policy(
            present=present,
            operation=operation,
            takes=self.takes,
            gate=self.gate(self.readiness(rows)[..., 0], present),
            pointer=None if self.operands is None else self.operands(rows, present, edges),
            fit=None if self.fit is None else self.fit(rows)[..., 0],
            # A maximum, unlike a mean or a sum, means the same over 3 rows and over 3,000.
            stop=None if row_stop is None else row_stop.amax(1),
            row_stop=row_stop,
            report=None if self.report is None else self.report(rows),
            hints=None if self.hints is None else self.hints(rows),
            readout=None if self.readout is None else self.readout(rows),
            pooled=None if self.pooled is None else self.pooled(rows, present),
        )


def operand_mask(spec: Spec) -> Bool[Tensor, "operation operand"]:
    """The operand positions that each operation takes."""
    return torch.arange(spec.arity) < torch.tensor(spec.operand_counts)[:, None]


def _binary_head(width: int, prior: float) -> nn.Linear:
    head = nn.Linear(width, 1)
    nn.init.constant_(head.bias, prior)
    return head


class Critic(nn.Module):
    """The value head, which only policy gradients use: the mean of an estimate from each row.

    It starts at 0, so the first advantages are the returns themselves.
    """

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
