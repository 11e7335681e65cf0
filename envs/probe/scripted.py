"""Baselines: fixed rules, which read the query's public history and no price, and the clairvoyant ceiling."""

from abc import ABC, abstractmethod

import torch
from jaxtyping import Bool, Int64
from torch import Tensor

from tensegra.errors import InputError
from tensegra.rollout import Action, Context, Contract, Decision, Observation, PrivilegedAgent, Spec
from tensegra.runs.hub import Pretrained

from .features import FEATURES, Public
from .histories import histories
from .oracle import ValueFunction, clairvoyant_values
from .rules import Fact, Move
from .state import ProbeState

Step = tuple[Move, Tensor | bool]
"""A move, and when to make it."""


def flat_action(move: Int64[Tensor, " batch"]) -> Action:
    """One candidate with no operands."""
    return Action(move[:, None], move.new_zeros(len(move), 1, 0), torch.ones_like(move, dtype=torch.bool)[:, None])


class Rule(Pretrained, ABC):
    """Commits as soon as the answer is certain. Until then it takes the first of its steps that applies and can run.

    So a stale result is computed again, and under U a probe's candidate is never trusted. The last resort is a large
    solve.
    """

    contract = Contract(inputs=("the query's public history", "whether probes are reliable", "the queries left"))
    sites: tuple[str, ...] = ()

    def __init__(self, spec: Spec | None = None) -> None:
        if spec is not None and (spec.features, len(spec.operations)) != (len(FEATURES), len(Move)):
            raise InputError(f"{type(self).__name__} is a rule for env=probe, and plays no other environment")
        self.spec = spec or Spec(len(FEATURES), tuple(move.name.lower() for move in Move))

    @abstractmethod
    def steps(self, public: Public) -> list[Step]:
        """What to try, in order."""

    def act(self, observation: Observation, memory: None, context: Context) -> Decision:
        public = Public.read(observation)
        assert observation.available is not None
        steps = [
            (Move.COMMIT, public.has(Fact.SOLUTION) | (public.has(Fact.GUESS) & _reliable(public))),
            (Move.COMMIT_INFEASIBLE, public.has(Fact.PROVED_INFEASIBLE | Fact.EXPOSED | Fact.REDUCED_TIMED_OUT)),
            *self.steps(public),
        ]
        chosen = torch.full_like(public.terms.queries, Move.LARGE)
        for move, applies in reversed(steps):
            chosen = chosen.masked_fill(observation.available[:, 0, move] & applies, move)
        return Decision(flat_action(chosen))


class AlwaysLarge(Rule):
    """A large solve on every query."""

    def steps(self, public: Public) -> list[Step]:
        return []


class ProbeThenLarge(Rule):
    """A probe, then a large solve."""

    def steps(self, public: Public) -> list[Step]:
        return [_probe(public)]


class Escalate(Rule):
    """A probe, a small solve, then a large solve."""

    def steps(self, public: Public) -> list[Step]:
        return [_probe(public), (Move.SMALL, True)]


class InspectFirst(Rule):
    """Inspects. A query that looks easy is escalated; one that looks hard is propagated, then given a small solve."""

    def steps(self, public: Public) -> list[Step]:
        hard = public.has(Fact.LOOKS_HARD)
        probe, sound = _probe(public)
        reducing = hard & ~public.has(Fact.SMALL_TIMED_OUT)
        return [(Move.INSPECT, True), (probe, ~hard & sound), (Move.PROPAGATE, reducing), (Move.SMALL, True)]


class BuildOnce(Rule):
    """Builds the index and uses it on every query. A lone query cannot repay the index, and is escalated."""

    def steps(self, public: Public) -> list[Step]:
        return [(Move.BUILD, public.left() > 1), (Move.USE, True), _probe(public), (Move.SMALL, True)]


def _reliable(public: Public) -> Bool[Tensor, " batch"]:
    return public.terms.miss == 0


def _probe(public: Public) -> Step:
    """An unreliable probe would have to be checked by a solver anyway, so it is skipped."""
    return Move.PROBE, _reliable(public)


RULES: dict[str, type[Rule]] = {
    "always_large": AlwaysLarge,
    "probe_then_large": ProbeThenLarge,
    "escalate": Escalate,
    "inspect_first": InspectFirst,
    "build_once": BuildOnce,
}


class Clairvoyant(PrivilegedAgent):
    """Plays optimally, knowing every query's type in advance. No public policy earns more in expectation."""

    def act(self, state: ProbeState, memory: ValueFunction | None, context: Context) -> Decision:
        plan = memory or clairvoyant_values(state.terms, state.hidden.types)
        values = plan.action_values(state.terms, state.query(), state.node)
        return Decision(flat_action(values.masked_fill(~histories().available[state.node], -torch.inf).argmax(1)), plan)
