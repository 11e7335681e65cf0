"""One microstep of the simulation. Every token's move reads the episode as it was before the microstep."""

from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.batches import batched
from tensegra.symbolic import Provenance, Validity

from .config import WorkflowConfig
from .situation import Move, Plan, Situation
from .world import World

_MOVES = np.arange(len(Move))[:, None, None]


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

    @cached_property
    def truth(self) -> Validity:
        """The commitments, against the requirements as they really are."""
        return self.public.validity.revise(self.public.plan.requirement, self.versions)

    @cached_property
    def fresh(self) -> Provenance:
        """The record that computing each step would give now."""
        return self.world.computed(self.public.plan, self.truth)

    @property
    def wrong(self) -> Bool[Tensor, "batch token"]:
        """The committed steps that lack the value that their inputs now give."""
        current = self.truth.current
        differs = self.fresh.stamp.numpy() != current.stamp.numpy()
        return torch.from_numpy(self.public.plan.step.numpy() & current.held.numpy() & differs)

    def correct(self) -> Bool[Tensor, " batch"]:
        """If every step has the value that its inputs give, then by induction all are as from scratch."""
        return torch.from_numpy(~(self.wrong.numpy() | self.public.open.numpy()).any(1) & ~self.spoiled.numpy())


def begin(plan: Plan, world: World) -> WorkflowState:
    count = torch.zeros(len(plan.step), dtype=torch.long)
    public, made = Situation.start(plan, (world.announced_at <= 0).long()), count.new_zeros(len(count), len(Move))
    versions = world.versions(torch.zeros_like(plan.unit))
    return WorkflowState(public, world, versions, count.bool(), count.bool(), made, count, count.float(), count)


def play(
    state: WorkflowState, move: Int64[Tensor, "batch token"], stop: Bool[Tensor, " batch"], config: WorkflowConfig
) -> tuple[WorkflowState, Float[Tensor, " batch"], Bool[Tensor, " batch"]]:
    """The next state, the reward, and whether the agent has stopped. A move that is not available is a wait."""
    before, world, plan, tensor = state.public, state.world, state.public.plan, torch.from_numpy
    moves, available = move.numpy(), before.available.numpy()
    moves = moves * available.take(moves + np.arange(0, available.size, len(Move)).reshape(moves.shape))
    chosen = moves == _MOVES
    _, compute, retrieve, validate, reuse, probe, revise, _ = chosen
    made = chosen.sum(2).T
    runs = compute | revise

    # Whatever opens a requirement, to run on it or to check it, sees its true version.
    opened = plan.requirement.numpy() & (probe | before.validity.read_by(runs | validate))
    checked, retrieved = before.checked.numpy() | opened | validate, before.retrieved.numpy() | retrieve
    records, validity, invalid, spoiled = before.records, before.validity, state.invalid, state.spoiled
    if (retrieve | (validate & world.mislabelled.numpy())).any():
        records = _found(world, plan, retrieved, checked)
    if runs.any():
        validity = validity.commit(tensor(runs), state.fresh)
    if reuse.any():
        validity, mislabelled = validity.commit(tensor(reuse), before.records), reuse & world.mislabelled.numpy()
        # All that a reused step reads is committed, so any difference counts.
        outdated = plan.over_edges(world.cache.reads.numpy() != state.truth.inputs().numpy())
        inapplicable = outdated | (world.cache.binding.numpy() != validity.binding.numpy())
        invalid = tensor(invalid.numpy() + (reuse & inapplicable | mislabelled).sum(1))
        spoiled = tensor(spoiled.numpy() | mislabelled.any(1))

    steps = plan.step.numpy()
    progress = np.divide((validity.current.held.numpy() & steps).sum(1), steps.sum(1), dtype=np.float32)[:, None]
    versions = world.versions(tensor(progress))
    known = np.where(checked, versions.numpy(), world.announced_at.numpy() <= progress)
    # A revision of what was computed, and still stands, is the one move besides waiting that changes nothing.
    progressed = made[:, Move.COMPUTE : Move.REVISE].any(1)
    if revise.any():
        progressed |= (revise & (before.stale.numpy() | before.reused.numpy())).any(1)
    stalls = before.stalled(tensor(moves), tensor(progressed)) if config.no_progress else before.stalls
    marks = tensor(retrieved), tensor(checked), tensor((before.reused.numpy() & ~revise) | reuse)
    public = Situation(plan, validity.revise(plan.requirement, tensor(known)), records, *marks, stalls)

    fees = config.fee * plan.unit.numpy() * (retrieve | reuse | revise)
    cost = tensor(plan.cost.numpy() * runs + plan.check.numpy() * (validate | probe) + fees).sum(1).numpy()
    stopped, delivered = stop.numpy() | (made[:, Move.STOP] > 0), np.zeros(len(cost), dtype=bool)
    state = WorkflowState(
        public,
        world,
        versions,
        spoiled=spoiled,
        delivered=tensor(delivered),
        made=tensor(state.made.numpy() + made),
        invalid=invalid,
        cost=tensor(state.cost.numpy() + cost),
        microstep=tensor(state.microstep.numpy() + 1),
    )
    if stopped.any():
        delivered |= stopped & state.correct().numpy()  # In place, so that the state keeps what it has worked out.
    return state, tensor(delivered - cost), tensor(stopped)


def _found(world: World, plan: Plan, retrieved: NDArray[np.bool_], checked: NDArray[np.bool_]) -> Provenance:
    """The records that have been looked up. A mislabelled one shows its true binding once it is validated."""
    cache, held = world.cache, world.cache.held.numpy() & retrieved
    binding = (cache.binding.numpy() + (world.mislabelled.numpy() & checked)) * held
    found, stamp, shown = map(torch.from_numpy, (held, cache.stamp.numpy() * held, binding))
    return Provenance(found, stamp, shown, cache.reads * found.gather(1, plan.dependencies.reader))
