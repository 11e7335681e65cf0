"""The hidden half of an episode: the cache, the changes, and what each step computes.

Versions and values are counted from the last run, in which all were 0. A step's value is a random linear form of what
it reads, modulo a prime, so it changes when they do; a step that cuts changes off has the form 0.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.batches import batched
from tensegra.rollout import Episodes
from tensegra.symbolic import Provenance, Validity

from .config import WorkflowConfig
from .graphs import Workflow
from .situation import Plan

PRIME = 2**31 - 1


@batched
class World:
    """Drawn once, whatever the agent does, so that branches of an episode share their luck."""

    cache: Provenance
    mislabelled: Bool[Tensor, "batch token"]
    """The record is for other entities, though it says otherwise."""
    coefficient: Int64[Tensor, "batch edge"]
    silent_at: Float[Tensor, "batch token"]
    """The share of the steps that is committed when the change comes: 0 is before the episode, and infinity never."""
    announced_at: Float[Tensor, "batch token"]
    decoy: Int64[Tensor, "batch token"]
    """The step whose relations are shown in place of each one's own, when they are shuffled."""

    def versions(self, progress: Float[Tensor, "batch 1"]) -> Int64[Tensor, "batch token"]:
        """The true version of each requirement."""
        now = progress.numpy()
        return torch.from_numpy(np.add(self.silent_at.numpy() <= now, self.announced_at.numpy() <= now, dtype=np.int64))

    def computed(self, plan: Plan, validity: Validity) -> Provenance:
        """The record that computing each step would give now."""
        reads = validity.inputs()
        terms = reads.numpy() * self.coefficient.numpy()
        # 2³¹ is 1 modulo this prime, so folding the high bits in keeps the sum small without a slow division.
        value = plan.over_edges((terms & PRIME) + (terms >> 31)) % PRIME
        return Provenance(plan.step, torch.from_numpy(value), validity.binding, reads)


def draw(workflows: Sequence[Workflow], episodes: Episodes, config: WorkflowConfig) -> tuple[Plan, World]:
    """The prices and risks, which are public, and the world."""
    plan = Plan.of(workflows)
    graph, tokens = plan.dependencies, plan.step.shape[1]

    def uniform(stream: str, size: int = tokens) -> Tensor:
        return episodes.uniform(f"workflow/{stream}", shape=(size,))

    def log_uniform(stream: str, low: float, high: float) -> Tensor:
        return low * (uniform(stream) * math.log(high / low)).exp()

    def number(stream: str, size: int) -> Tensor:
        return (uniform(stream, size) * 2**23).long() * 255 + 1

    def change(stream: str, chance: Tensor | float) -> Tensor:
        when = (1 - uniform(f"{stream}/when") / config.late).clamp(min=0)
        return when.where(plan.requirement & (uniform(stream) < chance), torch.inf)

    exposure = uniform("exposed")
    exposed = (plan.requirement & (exposure >= config.pinned)) | (plan.step & (exposure < config.borrowed))
    risk = log_uniform("risk", *config.risk) * exposed
    plan = replace(plan, check=log_uniform("check", *config.check) * plan.unit, risk=risk)

    # Edges are sorted by reader, so each step's own are consecutive.
    edges, degree = graph.read.shape[1], graph.to_readers(graph.present.long(), tokens)
    outdated = (uniform("outdated") < config.outdated) & (degree > 0)
    which = degree.cumsum(1) - degree + (uniform("outdated/which") * degree).long()
    old = (which.gather(1, graph.reader) == torch.arange(edges)) & outdated.gather(1, graph.reader)
    foreign = plan.step & (uniform("foreign") < config.foreign)
    held = plan.step & (uniform("missing") >= config.missing)
    order = uniform("decoy").masked_fill(~plan.step, 2).argsort(dim=1, stable=True)
    return plan, World(
        cache=Provenance(held, number("value", tokens) * (foreign | outdated), foreign.long(), -old.long()),
        mislabelled=held & (uniform("mislabelled") < risk),
        coefficient=number("coefficient", edges) * (uniform("cutoff") >= config.cutoff).gather(1, graph.reader),
        silent_at=change("silent", risk),
        announced_at=change("announced", config.announced),
        decoy=order.gather(1, (plan.step.cumsum(1) - 1).clamp(min=0)),
    )
