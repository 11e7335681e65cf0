"""One microstep of the simulation. Every token's move reads the episode as it was before the microstep."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.batches import batched
from tensegra.symbolic import Provenance, Validity

from .config import WorkflowConfig
from .situation import Move, Plan, Situation
from .world import World

_WORK = np.arange(Move.COMPUTE, Move.STOP)[:, None, None]


@batched
class WorkflowState:
    """`public` is all that an agent may be shown."""

    public: Situation
    world: World
    versions: Int64[Tensor, "batch token"]
    spoiled: Bool[Tensor, " batch"]
    """A mislabelled record has been reused. Nothing shows it, and nothing undoes it."""
    delivered: Bool[Tensor, " batch"]
    """The agent has stopped, with every value right."""
    made: Int64[Tensor, "batch move"]
    """How often each move was made."""
    invalid: Int64[Tensor, " batch"]
    cost: Float[Tensor, " batch"]
    microstep: Int64[Tensor, " batch"]

    def truth(self) -> Validity:
        """The commitments, against the requirements as they really are."""
        return self.public.validity.revise(self.public.plan.requirement, self.versions)

    def correct(self) -> Bool[Tensor, " batch"]:
        """If every step has the value that its inputs give, then by induction all are as from scratch."""
        truth = self.truth()
        wrong = self.public.plan.step & (self.world.computed(truth).stamp != truth.current.stamp)
        return ~(wrong | self.public.open).any(1) & ~self.spoiled


def begin(plan: Plan, world: World) -> WorkflowState:
    count = torch.zeros(len(plan.step), dtype=torch.long)
    public, made = Situation.start(plan, (world.announced_at <= 0).long()), count.new_zeros(len(count), len(Move))
    versions = world.versions(torch.zeros_like(plan.unit))
    return WorkflowState(public, world, versions, count.bool(), count.bool(), made, count, count.float(), count)


@torch.inference_mode()  # A microstep is many small operations, and this trims the cost of each.
def play(
    state: WorkflowState, move: Int64[Tensor, "batch token"], stop: Bool[Tensor, " batch"], config: WorkflowConfig
) -> tuple[WorkflowState, Float[Tensor, " batch"], Bool[Tensor, " batch"]]:
    """The next state, the reward, and whether the agent has stopped. A move that is not available is a wait."""
    before, world, truth = state.public, state.world, state.truth()
    plan, cache, graph = before.plan, world.cache, before.plan.dependencies
    move = move * before.available.gather(2, move[..., None])[..., 0]
    compute, retrieve, validate, reuse, probe, revise = map(torch.from_numpy, move.numpy() == _WORK)
    made = torch.zeros_like(state.made).scatter_add_(1, move, torch.ones_like(move))
    occurs = {kind for kind, count in enumerate(made.sum(0).tolist()) if count}
    runs = compute | revise

    # Whatever opens a requirement, to run on it or to check it, sees its true version.
    opened = plan.requirement & (probe | graph.to_read((runs | validate).gather(1, graph.reader), move.shape[1]))
    checked, retrieved = before.checked | opened | validate, before.retrieved | retrieve
    records, validity, invalid, spoiled = before.records, before.validity, state.invalid, state.spoiled
    if Move.RETRIEVE in occurs:
        held = cache.held & retrieved
        records = Provenance(held, cache.stamp * held, records.binding, cache.reads * held.gather(1, graph.reader))
    if occurs & {Move.RETRIEVE, Move.VALIDATE}:
        records = replace(records, binding=(cache.binding + (world.mislabelled & checked)) * records.held)
    if occurs & {Move.COMPUTE, Move.REVISE}:
        validity = validity.commit(runs, world.computed(truth))
    if Move.REUSE in occurs:
        validity = validity.commit(reuse, before.records)
        invalid = invalid + (reuse & (truth.relations(cache).any() | world.mislabelled)).sum(1)
        spoiled = spoiled | (reuse & world.mislabelled).any(1)

    progress = (validity.current.held & plan.step).sum(1, keepdim=True) / plan.step.sum(1, keepdim=True)
    versions = world.versions(progress)
    known = versions.where(checked, world.announced_at <= progress)
    # A revision of what was computed, and still stands, is the one move besides waiting that changes nothing.
    progressed = made[:, Move.COMPUTE : Move.REVISE].any(1)
    if Move.REVISE in occurs:
        progressed |= (revise & (before.stale | before.reused)).any(1)
    stalls = before.stalled(move, progressed) if config.no_progress else before.stalls
    reused = (before.reused & ~revise) | reuse
    public = Situation(plan, validity.revise(plan.requirement, known), records, retrieved, checked, reused, stalls)

    fees = config.fee * plan.unit * (retrieve | reuse | revise)
    cost = (plan.cost * runs + plan.check * (validate | probe) + fees).sum(1)
    state = WorkflowState(
        public,
        world,
        versions,
        spoiled=spoiled,
        delivered=state.delivered,
        made=state.made + made,
        invalid=invalid,
        cost=state.cost + cost,
        microstep=state.microstep + 1,
    )
    stop = stop | (made[:, Move.STOP] > 0)
    delivered = stop & state.correct() if stop.any() else stop
    return replace(state, delivered=delivered), delivered.float() - cost, stop
