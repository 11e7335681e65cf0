"""Hand-written policies: the fixed rules, which read only the observation, and the ceiling."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from jaxtyping import Int64
from torch import Tensor

from tensegra.errors import InputError
from tensegra.rollout import Action, Context, Contract, Decision, Observation, PrivilegedAgent, Spec
from tensegra.runs.hub import Pretrained

from .features import SPEC, TYPICAL_RISK, FeatureView
from .local import LOCAL_SPEC, aggregated
from .public import Move
from .simulation import WorkflowState

Choices = list[tuple[Move, Tensor]]
"""Moves, and the tokens that make each. The first that applies to a token wins, and a token with none waits."""


def action_of(move: Int64[Tensor, "batch token"]) -> Action:
    """Every token makes its move, and none has operands."""
    return Action(move, move.new_zeros(*move.shape, 0), torch.ones_like(move, dtype=torch.bool))


def first_of(choices: Choices) -> Int64[Tensor, "batch token"]:
    move = np.full(choices[0][1].shape, int(Move.WAIT))
    for choice, tokens in reversed(choices):
        move[tokens.numpy()] = int(choice)
    return torch.from_numpy(move)


class Rule(Pretrained, ABC):
    """A fixed policy with no memory. A subclass gives its `choices`, from aggregated features whichever it is shown."""

    contract = Contract(inputs=("token features",))
    sites: tuple[str, ...] = ()

    def __init__(self, spec: Spec | None = None) -> None:
        if spec not in (None, SPEC, LOCAL_SPEC):
            raise InputError(f"{type(self).__name__} is a rule for env=workflow, and plays no other environment")

    @abstractmethod
    def choices(self, view: FeatureView, observation: Observation) -> Choices: ...

    def moves(self, observation: Observation) -> Int64[Tensor, "batch token"]:
        if observation.features.shape[2] == LOCAL_SPEC.features:
            observation = aggregated(observation)
        return first_of(self.choices(FeatureView(observation), observation))

    def act(self, observation: Observation, memory: None, context: Context) -> Decision:
        return Decision(action_of(self.moves(observation)))


def _upkeep(view: FeatureView) -> Choices:
    """Revise what has gone stale, earliest first, and stop when nothing is left."""
    stale = view.inapplicable() & ~view["open"]
    return [
        (Move.STOP, view["result"] & ~view["open"] & ~stale),
        (Move.REVISE, view["step"] & stale & ~view["behind"]),
    ]


def _look_up(view: FeatureView) -> Choices:
    return [(Move.RETRIEVE, view["step"] & view["open"] & ~view["retrieved"])]


class Recompute(Rule):
    """Never looks in the cache."""

    def choices(self, view: FeatureView, observation: Observation) -> Choices:
        return [*_upkeep(view), (Move.COMPUTE, view["ready"] & ~view["behind"])]


class ReuseByKey(Rule):
    """Reuses whatever a look-up finds, and reads no relation."""

    def choices(self, view: FeatureView, observation: Observation) -> Choices:
        stop = (Move.STOP, view["result"] & ~view["open"])
        return [stop, *_look_up(view), (Move.REUSE, view["ready"] & view["found"]), (Move.COMPUTE, view["ready"])]


class ValidateAll(Rule):
    """Validates every record before it reuses it. It pays for no check on a record that is plainly inapplicable."""

    def choices(self, view: FeatureView, observation: Observation) -> Choices:
        due = view["ready"] & ~view["behind"]
        return [
            *_upkeep(view),
            *_look_up(view),
            (Move.COMPUTE, due & (~view["found"] | view.inapplicable())),
            (Move.VALIDATE, due & ~view["checked"]),
            (Move.REUSE, due),
        ]


class ValidateInDoubt(Rule):
    """As `ValidateAll`, but it trusts a record that no hidden fault could touch. It reads no price."""

    def choices(self, view: FeatureView, observation: Observation) -> Choices:
        certain = ~view["binding_in_doubt"] & ~view["version_in_doubt"]
        sound = view["ready"] & ~view["behind"] & view["found"] & ~view.inapplicable()
        return [(Move.REUSE, sound & certain), *ValidateAll().choices(view, observation)]


class CostAware(Rule):
    """Takes the least expected cost of trusting, validating and computing, one step at a time.

    It probes a requirement when that is cheaper than what the steps now held up by it would pay.
    """

    contract = Contract(inputs=("token features", "the relation graph"))

    def choices(self, view: FeatureView, observation: Observation) -> Choices:
        graph = observation.graph
        assert graph is not None
        cost, check = view.ratio("cost"), view.ratio("check")
        binding, version = (
            view.ratio(f"{name}_risk") * TYPICAL_RISK * view[f"{name}_in_doubt"] for name in ("binding", "version")
        )
        risk = binding + version - binding * version
        trusting, validating = view.ratio("stakes") * check * (risk > 0), check + risk * cost
        due = view["ready"] & ~view["behind"]
        usable = due & view["found"] & ~view.inapplicable()
        paying = torch.minimum(validating, cost)
        trusts = usable & (trusting <= paying)

        def total(edges: Tensor, end: Tensor) -> Tensor:
            return torch.zeros_like(cost).scatter_add_(1, end, edges * graph.weight)

        unread = view["requirement"] & view["version_in_doubt"]
        doubts = total(unread.gather(1, graph.target), graph.source).clamp(min=1)
        held_up = (paying - risk * cost).clamp(min=0) / doubts * (usable & ~trusts & ~view["binding_in_doubt"])
        # A step that must be computed reads its requirements anyway, and so probes them for nothing.
        computes = due & view["retrieved"] & ~usable
        read_anyway = unread & (total(computes.gather(1, graph.source), graph.target) > 0)
        probes = unread & ~read_anyway & (check < total(held_up.gather(1, graph.source), graph.target))
        return [
            *_upkeep(view),
            *_look_up(view),
            (Move.PROBE, probes),
            (Move.COMPUTE, computes),
            (Move.REUSE, trusts),
            (Move.WAIT, total((probes | read_anyway).gather(1, graph.target), graph.source) > 0),
            (Move.VALIDATE, usable & (validating < cost)),
            (Move.COMPUTE, usable),
        ]


class Clairvoyant(PrivilegedAgent):
    """The ceiling: it sees which records are right, and reuses just those, unchecked. It foresees no change."""

    def act(self, state: WorkflowState, memory: Any, context: Context) -> Decision:
        public, world, instance, wrong = state.public, state.world, state.public.instance, state.wrong
        first = instance.level <= instance.level.masked_fill(~wrong, instance.level.shape[1]).amin(1, keepdim=True)
        due = public.ready & first
        good = due & world.cache.held & ~world.mislabelled & (world.cache.stamp == state.fresh.stamp)
        choices = [
            (Move.STOP, instance.result & ~(wrong | public.open).any(1, keepdim=True)),
            (Move.REVISE, wrong & first),
            (Move.REUSE, good & public.retrieved),
            (Move.RETRIEVE, good),
            (Move.COMPUTE, due),
        ]
        return Decision(action_of(first_of(choices)))
