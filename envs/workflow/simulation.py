"""The simulation behind `WorkflowEnv`: the hidden cache and changes, the state, and one microstep.

Versions and values are counted from the last run, in which all were 0. A step's value is a random linear form of what
it reads, modulo a prime, so it changes when they do; a step that cuts changes off has the form 0.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.batches import batched
from tensegra.rollout import Episodes
from tensegra.symbolic import Provenance, Validity

from .config import WorkflowConfig
from .graphs import Workflow
from .public import Instance, Move, PublicState

PRIME = 2**31 - 1
_MOVES = np.arange(len(Move))[:, None, None]


@batched
class World:
    """An episode's hidden cache and changes. They are drawn once, so that its branches share them."""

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

    def computed(self, instance: Instance, validity: Validity) -> Provenance:
        """The record that computing each step would give now."""
        reads = validity.inputs()
        terms = reads.numpy() * self.coefficient.numpy()
        # 2³¹ is 1 modulo this prime, so folding the high bits in keeps the sum small without a slow division.
        value = instance.over_edges((terms & PRIME) + (terms >> 31)) % PRIME
        return Provenance(instance.step, torch.from_numpy(value), validity.binding, reads)


def draw(workflows: Sequence[Workflow], episodes: Episodes, config: WorkflowConfig) -> tuple[Instance, World]:
    """Draw each episode's prices and risks, which are public, and its hidden world."""
    instance = Instance.of(workflows)
    graph, tokens = instance.dependencies, instance.step.shape[1]

    def uniform(stream: str, size: int = tokens) -> Tensor:
        return episodes.uniform(f"workflow/{stream}", shape=(size,))

    def log_uniform(stream: str, low: float, high: float) -> Tensor:
        return low * (uniform(stream) * math.log(high / low)).exp()

    def number(stream: str, size: int) -> Tensor:
        return (uniform(stream, size) * 2**23).long() * 255 + 1

    def change(stream: str, chance: Tensor | float) -> Tensor:
        when = (1 - uniform(f"{stream}/when") / config.late).clamp(min=0)
        return when.where(instance.requirement & (uniform(stream) < chance), torch.inf)

    exposure = uniform("exposed")
    exposed = (instance.requirement & (exposure >= config.pinned)) | (instance.step & (exposure < config.borrowed))
    risk = log_uniform("risk", *config.risk) * exposed
    instance = replace(instance, check=log_uniform("check", *config.check) * instance.unit, risk=risk)

    # Edges are sorted by reader, so each step's own are consecutive.
    edges, degree = graph.read.shape[1], graph.to_readers(graph.present.long(), tokens)
    outdated = (uniform("outdated") < config.outdated) & (degree > 0)
    which = degree.cumsum(1) - degree + (uniform("outdated/which") * degree).long()
    old = (which.gather(1, graph.reader) == torch.arange(edges)) & outdated.gather(1, graph.reader)
    foreign = instance.step & (uniform("foreign") < config.foreign)
    held = instance.step & (uniform("missing") >= config.missing)
    order = uniform("decoy").masked_fill(~instance.step, 2).argsort(dim=1, stable=True)
    return instance, World(
        cache=Provenance(held, number("value", tokens) * (foreign | outdated), foreign.long(), -old.long()),
        mislabelled=held & (uniform("mislabelled") < risk),
        coefficient=number("coefficient", edges) * (uniform("cutoff") >= config.cutoff).gather(1, graph.reader),
        silent_at=change("silent", risk),
        announced_at=change("announced", config.announced),
        decoy=order.gather(1, (instance.step.cumsum(1) - 1).clamp(min=0)),
    )


@batched
class WorkflowState:
    """A batch of workflow episodes. An agent may be shown `public` alone."""

    public: PublicState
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
        return self.public.validity.revise(self.public.instance.requirement, self.versions)

    @cached_property
    def fresh(self) -> Provenance:
        """The record that computing each step would give now."""
        return self.world.computed(self.public.instance, self.truth)

    @property
    def wrong(self) -> Bool[Tensor, "batch token"]:
        """The committed steps that lack the value that their inputs now give."""
        current = self.truth.current
        differs = self.fresh.stamp.numpy() != current.stamp.numpy()
        return torch.from_numpy(self.public.instance.step.numpy() & current.held.numpy() & differs)

    def correct(self) -> Bool[Tensor, " batch"]:
        """Whether every step has the value that its inputs give. By induction, all are then as from scratch."""
        return torch.from_numpy(~(self.wrong.numpy() | self.public.open.numpy()).any(1) & ~self.spoiled.numpy())


def begin(instance: Instance, world: World) -> WorkflowState:
    count = torch.zeros(len(instance.step), dtype=torch.long)
    public, made = PublicState.start(instance, (world.announced_at <= 0).long()), count.new_zeros(len(count), len(Move))
    versions = world.versions(torch.zeros_like(instance.unit))
    return WorkflowState(public, world, versions, count.bool(), count.bool(), made, count, count.float(), count)


def play(
    state: WorkflowState, move: Int64[Tensor, "batch token"], stop: Bool[Tensor, " batch"], config: WorkflowConfig
) -> tuple[WorkflowState, Float[Tensor, " batch"], Bool[Tensor, " batch"]]:
    """Play one microstep, and give the next state, the reward, and whether the agent has stopped.

    Every move reads the episode as it was before the microstep. A move that is not available is a wait.
    """
    before, world, instance, tensor = state.public, state.world, state.public.instance, torch.from_numpy
    moves, available = move.numpy(), before.available.numpy()
    moves = moves * available.take(moves + np.arange(0, available.size, len(Move)).reshape(moves.shape))
    chosen = moves == _MOVES
    _, compute, retrieve, validate, reuse, probe, revise, _ = chosen
    made = chosen.sum(2).T
    runs = compute | revise

    # Whatever opens a requirement, to run on it or to check it, sees its true version.
    opened = instance.requirement.numpy() & (probe | before.validity.read_by(runs | validate))
    checked, retrieved = before.checked.numpy() | opened | validate, before.retrieved.numpy() | retrieve
    records, validity, invalid, spoiled = before.records, before.validity, state.invalid, state.spoiled
    if (retrieve | (validate & world.mislabelled.numpy())).any():
        records = _found(world, instance, retrieved, checked)
    if runs.any():
        validity = validity.commit(tensor(runs), state.fresh)
    if reuse.any():
        validity, mislabelled = validity.commit(tensor(reuse), before.records), reuse & world.mislabelled.numpy()
        # All that a reused step reads is committed, so any difference counts.
        outdated = instance.over_edges(world.cache.reads.numpy() != state.truth.inputs().numpy())
        inapplicable = outdated | (world.cache.binding.numpy() != validity.binding.numpy())
        invalid = tensor(invalid.numpy() + (reuse & inapplicable | mislabelled).sum(1))
        spoiled = tensor(spoiled.numpy() | mislabelled.any(1))

    steps = instance.step.numpy()
    progress = np.divide((validity.current.held.numpy() & steps).sum(1), steps.sum(1), dtype=np.float32)[:, None]
    versions = world.versions(tensor(progress))
    known = np.where(checked, versions.numpy(), world.announced_at.numpy() <= progress)
    # A revision of what was computed, and still stands, is the one move besides waiting that changes nothing.
    progressed = made[:, Move.COMPUTE : Move.REVISE].any(1)
    if revise.any():
        progressed |= (revise & (before.stale.numpy() | before.reused.numpy())).any(1)
    stalls = before.stalled(tensor(moves), tensor(progressed))
    stalls = stalls if config.no_progress else replace(stalls, barred=before.stalls.barred)
    marks = tensor(retrieved), tensor(checked), tensor((before.reused.numpy() & ~revise) | reuse)
    public = PublicState(instance, validity.revise(instance.requirement, tensor(known)), records, *marks, stalls)

    fees = config.fee * instance.unit.numpy() * (retrieve | reuse | revise)
    cost = tensor(instance.cost.numpy() * runs + instance.check.numpy() * (validate | probe) + fees).sum(1).numpy()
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


def _found(world: World, instance: Instance, retrieved: NDArray[np.bool_], checked: NDArray[np.bool_]) -> Provenance:
    """The records that have been looked up. A mislabelled one shows its true binding once it is validated."""
    cache, held = world.cache, world.cache.held.numpy() & retrieved
    binding = (cache.binding.numpy() + (world.mislabelled.numpy() & checked)) * held
    found, stamp, shown = map(torch.from_numpy, (held, cache.stamp.numpy() * held, binding))
    return Provenance(found, stamp, shown, cache.reads * found.gather(1, instance.dependencies.reader))
