"""Planning a run of tasks, whose hidden values are drawn alike given a hidden regime, and revealed one by one."""

import math
from dataclasses import dataclass

import torch
from einops import einsum, rearrange
from jaxtyping import Float, Int64
from torch import Tensor

from tensegra import InputError
from tensegra.batches import batched
from tensegra.inference import GenerativeModel, LeafValues, infer

from .task_graph import FLOOR, TaskGraph

# Cases are solved this many at a time, to stay in the cache.
PIECE = 32


@batched
class TaskModel:
    """The numbers of a `TaskGraph`, one set a row."""

    chance: Float[Tensor, "row entry hidden"]
    payoff: Float[Tensor, "row reward hidden"]
    draw: Float[Tensor, "row hidden regime"]
    """P(a task's hidden value | the regime)."""
    regime: Float[Tensor, "row regime"]
    """The regime's prior."""


@batched
class TaskPlan:
    """The open task, solved at every node, with the later ones counted in."""

    model: TaskModel
    prior: Float[Tensor, "row hidden"]
    likelihood: Float[Tensor, "row node hidden"]
    returns: Float[Tensor, "row place hidden"]
    flops: Int64[Tensor, " row"]
    """Of making it: a pass forward over the graph, and a pass backward for each belief that a task may begin with."""

    def belief(self, node: Int64[Tensor, " row"], prior: Tensor | None = None) -> Float[Tensor, "row hidden"]:
        """The posterior over the open task's hidden value, having reached a node."""
        evidence = self.likelihood[torch.arange(len(node)), node]
        return infer(_static(evidence[:, None]), self.prior if prior is None else prior, 0)

    def free_energy(
        self, graph: TaskGraph, node: Int64[Tensor, " row"], belief: Float[Tensor, "row hidden"]
    ) -> Float[Tensor, "row action"]:
        """G: minus the return of each action and the best plan after it. An unavailable action scores infinity."""
        rows, successor = torch.arange(len(node))[:, None, None], graph.successor[node]
        chance = self.model.chance[rows, graph.chance[node]] * (successor >= 0)[..., None]
        returns = self.model.payoff[rows[..., 0], graph.payoff[node]] + (chance * self.returns[rows, successor]).sum(2)
        worth = LeafValues(returns.split(1, 1)).by_action(belief[..., None])[..., 0]
        return (-worth).masked_fill(~graph.available[node], math.inf)


@dataclass(frozen=True)
class _Cases:
    """The beliefs about the regime with which one task may begin."""

    row: Int64[Tensor, " case"]
    forecast: Float[Tensor, "case hidden"]
    following: Int64[Tensor, "case hidden"]
    """The next task's case, once each hidden value is revealed; -1 if this task is the last."""


@torch.no_grad()
def plan_tasks(
    graph: TaskGraph,
    model: TaskModel,
    revealed: Int64[Tensor, "row hidden"],
    left: Int64[Tensor, " row"],
    resolution: float = 0.1,
) -> TaskPlan:
    """Solve the `left` tasks, last first. `revealed` counts the hidden values of the finished ones.

    Later beliefs whose forecasts round to the same multiples of `resolution` are planned as one, at their mean.
    """
    if not 1e-9 <= resolution <= 1:
        raise InputError(f"resolution must be between 1e-9 and 1, got {resolution}")
    chance, payoff = (rearrange(table, "r e h -> e h r").contiguous() for table in (model.chance, model.payoff))
    likelihood = graph.likelihood(chance)
    first, *later = _cases(model, revealed, left, resolution)

    def solve(cases: _Cases, values: Float[Tensor, "case start"], places: Tensor | slice) -> Tensor:
        values = torch.cat([values, values.new_zeros(1, len(graph.starts))])
        pieces = []
        for row, forecast, following in zip(*(part.split(PIECE) for part in vars(cases).values()), strict=True):
            belief, ahead = likelihood[..., row] * forecast.T, rearrange(values[following], "c h s -> s h c")
            tables = (table[..., row].contiguous() for table in (chance, payoff))
            returns = graph.returns(next(tables), next(tables), belief.contiguous(), ahead)
            pieces.append(rearrange(returns[places], "p h c -> c p h"))
        return torch.cat(pieces)

    values = chance.new_zeros(0, len(graph.starts))
    for cases in reversed(later):
        values = einsum(solve(cases, values, graph.starts), cases.forecast, "c s h, c h -> c s")
    backups = torch.cat([cases.row for cases in (first, *later)]).bincount()
    flops = 2 * revealed.shape[1] * (graph.branches + backups * (graph.branches + graph.options))
    returns = solve(first, values, slice(None))
    return TaskPlan(model, first.forecast, rearrange(likelihood, "n h r -> r n h"), returns, flops)


def _cases(model: TaskModel, revealed: Tensor, left: Tensor, resolution: float) -> list[_Cases]:
    """The open task's case for each row, then the cases of each later task."""
    hidden = revealed.shape[1]
    row, weight = torch.arange(len(left)), model.regime.new_ones(len(left))
    # A soft observation weighs the log-likelihoods, so counts stand for so many observations.
    belief = infer(_static(model.draw), model.regime, revealed.to(weight))
    tasks: list[_Cases] = []
    while True:
        forecast = einsum(model.draw[row], belief, "c h g, c g -> c h")
        tasks.append(_Cases(row, forecast, torch.full((len(row), hidden), -1)))
        case, value = (left[row] > len(tasks))[:, None].expand(-1, hidden).nonzero(as_tuple=True)
        if not len(case):
            return tasks
        draw, weight = model.draw[row[case]], (weight[case] * forecast[case, value]).clamp_min(FLOOR)
        belief = infer(_static(draw), belief[case], value)
        cell = (einsum(draw, belief, "c h g, c g -> c h") / resolution).round().long()
        cells, merged = torch.cat([row[case, None], cell], 1).unique(dim=0, return_inverse=True)
        tasks[-1].following[case, value] = merged
        joint = belief.new_zeros(len(cells), belief.shape[1]).index_add_(0, merged, weight[:, None] * belief)
        row, weight = cells[:, 0], joint.sum(1)
        belief = joint / weight[:, None]


def _static(likelihood: Float[Tensor, "row observation state"]) -> GenerativeModel:
    """A state that is observed and never changes."""
    return GenerativeModel(likelihood, torch.eye(likelihood.shape[-1]).to(likelihood)[..., None], validate=False)
