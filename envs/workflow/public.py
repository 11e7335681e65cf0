"""The public state of an episode, and the rules that depend on it alone. The simulation and real tools share it."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.attention import RuntimeGraph
from tensegra.batches import batched
from tensegra.rollout import Episodes
from tensegra.symbolic import Dependencies, NoProgress, Provenance, Relations, Validity

from .graphs import Workflow

TOTAL_COST = 0.5
KEY_WIDTH = 32
RELATIONS = ("reads",)


class Move(IntEnum):
    """What one token does in one microstep.

    - `RETRIEVE` looks an open step's record up, for the `fee`, and shows what the record says of itself.
    - `VALIDATE` shows a retrieved record's true bindings and the true versions of what it read, for its `check`.
    - `REUSE` commits a retrieved record, for the `fee`, once the parents are committed. A bad one is accepted silently.
    - `COMPUTE` commits a fresh value at the step's cost, and shows the true versions that it read.
    - `REVISE` computes a committed step again, for its cost and the `fee`.
    - `PROBE` shows a requirement's true version to all its readers, for its `check`.
    - `STOP`, by the result's token, ends the episode.
    """

    WAIT = 0
    COMPUTE = 1
    RETRIEVE = 2
    VALIDATE = 3
    REUSE = 4
    PROBE = 5
    REVISE = 6
    STOP = 7


@batched
class Instance:
    """An episode's fixed graph, prices and risks. The tokens are a workflow's slots, and then one for the result."""

    requirement: Bool[Tensor, "batch token"]
    step: Bool[Tensor, "batch token"]
    result: Bool[Tensor, "batch token"]
    level: Int64[Tensor, "batch token"]
    dependencies: Dependencies
    graph: RuntimeGraph
    unit: Float[Tensor, "batch 1"]
    """The mean cost of a step. Like every price, it is a share of what a correct result is worth."""
    cost: Float[Tensor, "batch token"]
    check: Float[Tensor, "batch token"]
    """The price of validating a step's record, or of probing a requirement."""
    risk: Float[Tensor, "batch token"]
    """The chance that a requirement changes silently, or that a step's record is silently for other entities."""

    @classmethod
    def of(cls, workflows: Sequence[Workflow]) -> "Instance":
        """Costs scaled to total 0.5, equal if every run time is 0. `check` and `risk` are 0, for the caller to set."""
        batch, tokens = len(workflows), 1 + max(len(workflow.names) for workflow in workflows)
        edges = np.full((batch, max(1, *(len(workflow.edges) for workflow in workflows)), 2), -1)
        levels, shares = np.zeros((batch, tokens), np.int64), np.zeros((batch, tokens), np.float32)
        for row, workflow in enumerate(workflows):
            size, longest = len(workflow.names), workflow.seconds.max()
            seconds = workflow.seconds / longest if longest else workflow.level > 0
            edges[row, : len(workflow.edges)] = workflow.edges
            levels[row, :size], shares[row, :size] = workflow.level, seconds / seconds.sum()
        level, cost = torch.from_numpy(levels), TOTAL_COST * torch.from_numpy(shares)
        index, sizes = torch.arange(tokens), torch.tensor([[len(workflow.names)] for workflow in workflows])
        step, linked = level > 0, torch.from_numpy(edges[..., 0] >= 0)
        reader, read = (torch.from_numpy(edges[..., end].clip(min=0)) for end in (0, 1))
        keys = _keys(tokens).expand(batch, -1, -1)
        links = reader, read, torch.zeros_like(read), linked.float()
        return cls(
            requirement=~step & (index < sizes),
            step=step,
            result=index == sizes,
            level=level,
            dependencies=Dependencies(reader, read, linked, ~step.gather(1, read)),
            graph=RuntimeGraph(keys, index <= sizes, index.expand(batch, -1), *links, RELATIONS),
            unit=TOTAL_COST / step.sum(1, keepdim=True),
            cost=cost,
            check=torch.zeros_like(cost),
            risk=torch.zeros_like(cost),
        )

    @cached_property
    def entity(self) -> Int64[Tensor, "batch token"]:
        """The entity that each token stands for; -1 on padding."""
        return self.graph.identities.where(self.graph.present, -1)

    @cached_property
    def log_safe(self) -> NDArray[np.float32]:
        """The logarithm of the chance that a requirement never changes silently; 0 for other tokens."""
        return (-self.risk * self.requirement).log1p_().numpy()

    def over_edges(self, figure: NDArray[Any]) -> NDArray[Any]:
        """For each token, the sum of a figure over the edges along which it reads; of Booleans, whether any."""
        return self._total(self._edges[0], figure[self.dependencies.present.numpy()])

    def over_reads(self, figure: NDArray[np.float32]) -> NDArray[np.float32]:
        """For each token, the sum of a figure over all that it reads."""
        return self._total(self._edges[0], figure.take(self._edges[1]))

    def over_readers(self, figure: NDArray[np.float32]) -> NDArray[np.float32]:
        """For each token, the sum of a figure over the steps that read it."""
        return self._total(self._edges[1], figure.take(self._edges[0]))

    def least_of_readers(self, figure: NDArray[np.float32]) -> NDArray[np.float32]:
        """For each token, the least of a figure over the steps that read it; infinity if none does."""
        return self._least(self._edges[1], figure.take(self._edges[0]))

    def most_of_reads(self, figure: NDArray[np.float32]) -> NDArray[np.float32]:
        """For each token, the greatest of a figure over all that it reads; minus infinity if it reads nothing."""
        return -self._least(self._edges[0], -figure.take(self._edges[1]))

    def _least(self, places: NDArray[np.int64], terms: NDArray[np.float32]) -> NDArray[np.float32]:
        least = np.full(self.step.shape, np.inf, terms.dtype)
        np.minimum.at(least.ravel(), places, terms)
        return least

    def _total(self, places: NDArray[np.int64], terms: NDArray[Any]) -> NDArray[Any]:
        total = np.zeros(self.step.shape, terms.dtype)
        np.add.at(total.ravel(), places, terms)
        return total

    @cached_property
    def _edges(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each edge's reader and what it reads, as places in a flattened batch, with no padding."""
        graph, (batch, tokens) = self.dependencies, self.step.shape
        starts, present = tokens * np.arange(batch)[:, None], graph.present.numpy()
        return (graph.reader.numpy() + starts)[present], (graph.read.numpy() + starts)[present]

    @cached_property
    def budget(self) -> Int64[Tensor, " batch"]:
        """Microsteps enough for one move at a time, and for a wave of revisions after each of many changes."""
        return 8 + 4 * self.graph.present.sum(1) + 4 * self.level.amax(1)


@lru_cache(maxsize=16)
@torch.inference_mode(False)  # Whoever asks first, a network may later keep these for its backward pass.
def _keys(tokens: int) -> Float[Tensor, "1 token key"]:
    keys = Episodes.range(1).uniform("workflow/keys", shape=(tokens, KEY_WIDTH)) - 0.5
    return torch.nn.functional.normalize(keys, dim=-1)


@batched
class PublicState:
    """All that the agent could know. Each requirement's stamp in `validity` is the last version that was seen."""

    instance: Instance
    validity: Validity
    records: Provenance
    """What look-ups have found so far, by its own account."""
    retrieved: Bool[Tensor, "batch token"]
    checked: Bool[Tensor, "batch token"]
    """A step's record has been validated; or a requirement has been read, and so announces its changes from now on."""
    reused: Bool[Tensor, "batch token"]
    stalls: NoProgress

    @classmethod
    def start(cls, instance: Instance, versions: Int64[Tensor, "batch token"]) -> "PublicState":
        """Every step is open, and wanted for the entities 0. Nothing has been looked up or checked."""
        no, zeros = torch.zeros_like(instance.step), torch.zeros_like(instance.level)
        nothing = Provenance(no, zeros, zeros, torch.zeros_like(instance.dependencies.read))
        current = replace(nothing, held=instance.requirement, stamp=versions * instance.requirement)
        stalls = NoProgress.start(*no.shape, len(Move))
        return cls(instance, Validity(instance.dependencies, zeros, current), nothing, no, no, no, stalls)

    @cached_property
    def open(self) -> Bool[Tensor, "batch token"]:
        """The steps that have no commitment."""
        return torch.from_numpy(self.instance.step.numpy() & ~self.validity.current.held.numpy())

    @cached_property
    def ready(self) -> Bool[Tensor, "batch token"]:
        """The open steps whose parents are all committed."""
        return torch.from_numpy(self.open.numpy() & self.validity.ready().numpy())

    @cached_property
    def commitments(self) -> Relations:
        """What is known against each commitment."""
        return self.validity.relations(self.validity.current)

    @cached_property
    def findings(self) -> Relations:
        """What is known against each record that has been found."""
        return self.validity.relations(self.records)

    @cached_property
    def stale(self) -> Bool[Tensor, "batch token"]:
        return self.commitments.any()

    @cached_property
    def behind(self) -> Bool[Tensor, "batch token"]:
        """A commitment at an earlier level is stale, so work here might have to be done again."""
        if not self.stale.numpy().any():
            return self.stale
        level = self.instance.level.numpy()
        return torch.from_numpy(level > np.where(self.stale.numpy(), level, level.shape[1]).min(1, keepdims=True))

    @cached_property
    def available(self) -> Bool[Tensor, "batch token move"]:
        """The moves that the rules allow. What is known to be stale or inapplicable never enters them."""
        instance, open_, ready, unchecked = self.instance, self.open.numpy(), self.ready.numpy(), ~self.checked.numpy()
        found = open_ & self.records.held.numpy()
        allowed = {
            Move.COMPUTE: ready,
            Move.RETRIEVE: open_ & ~self.retrieved.numpy(),
            Move.VALIDATE: found & unchecked,
            Move.REUSE: found & ready,
            Move.PROBE: instance.requirement.numpy() & unchecked,
            Move.REVISE: instance.step.numpy() & ~open_,
            Move.STOP: instance.result.numpy(),
        }
        available = np.ones(self.stalls.barred.shape, dtype=bool)
        for move, tokens in allowed.items():
            available[..., int(move)] = tokens
        return torch.from_numpy(available & ~self.stalls.barred.numpy())

    def stalled(self, move: Int64[Tensor, "batch token"], progressed: Bool[Tensor, " batch"]) -> NoProgress:
        """The bars after these moves. A wait is never barred: a mask that forced work would say where it lies."""
        moves, tried = move.numpy().ravel(), np.zeros(self.stalls.barred.shape, dtype=bool)
        tried.put(np.arange(0, tried.size, len(Move)) + moves, moves != int(Move.WAIT))
        return self.stalls.after(torch.from_numpy(tried), progressed)
