"""The rest of the open query as a small POMDP, built from public information.

A state is a phase and a hidden type. The full history has thousands of values, so the phase keeps only what a short
plan needs, and three things are folded into the rewards: the commit that follows a certain answer, the `use` that
follows a `build`, and the second run of a computation whose result may go stale. Answers have their exact likelihoods,
so filtering is exact.
"""

from enum import IntEnum, auto

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.inference import GenerativeModel, LeafValues

from .features import Public
from .rules import COMPUTATIONS, REWARD, SOLVED, Fact, Move, QueryType, Question, chance_of_yes


class Phase(IntEnum):
    """What a plan has done so far. A computation never moves it backwards."""

    NOW = 0
    LATER = auto()
    INSPECTED = auto()
    REDUCED = auto()
    TIMED_OUT = auto()
    GUESSED = auto()
    DONE = auto()


STATES = len(Phase) * len(QueryType)
_PHASES = torch.arange(len(Phase))
_HEURISTIC, _INFEASIBLE = torch.eye(len(QueryType), dtype=torch.bool)[[QueryType.HEURISTIC, QueryType.INFEASIBLE]]
_RUNS_ONCE = {Phase.INSPECTED: Move.INSPECT, Phase.REDUCED: Move.PROPAGATE, Phase.TIMED_OUT: Move.SMALL}
# The return of a plan from a state where it could not be followed.
_BARRED = -1e6


def query_model(
    public: Public, prior: Float[Tensor, "batch type"], index_worth: Float[Tensor, " batch"]
) -> GenerativeModel:
    """Outcome 0 is a yes and 1 a no. `index_worth` is what holding the index would add to the later queries."""
    batch = len(prior)
    reduced = public.has(Fact.REDUCTION)[:, None] | (_PHASES == Phase.REDUCED)
    yes = _chance_of_yes(public, reduced)
    chance, following = torch.stack([yes, 1 - yes], 1), _following(public, reduced)

    transitions = torch.zeros(batch, len(Phase), len(QueryType), len(Phase), len(QueryType), len(Move))
    same_type = transitions.diagonal(dim1=2, dim2=4)  # [batch, next phase, phase, move, type]
    same_type.scatter_add_(1, following[..., None].expand_as(chance), chance)
    finishing = (chance * (following == Phase.DONE)[..., None]).sum(1)
    reward = _reward(public, reduced, yes, finishing)
    reward[:, :, Move.BUILD] += index_worth[:, None, None]
    return GenerativeModel(
        A=_likelihood(yes[:, Phase.NOW]).flatten(2, 3),
        B=transitions.view(batch, STATES, STATES, len(Move)),
        D=torch.cat([prior, prior.new_zeros(batch, STATES - len(QueryType))], 1),
        R=reward.mT.flatten(1, 2),
        available=_available(public).repeat_interleave(len(QueryType), 1),
        action_dependent=True,
        validate=False,
    )


def fallback_plans(model: GenerativeModel) -> LeafValues:
    """The returns of escalating blindly: any of probe, propagate and small solve, in that order, then a last move."""
    assert model.R is not None
    assert model.available is not None
    reward = model.R.masked_fill(~model.available, _BARRED).mT
    reward[..., -len(QueryType) :] = 0

    def then(move: Move, rest: Float[Tensor, "batch plan state"]) -> Float[Tensor, "batch plan state"]:
        return reward[:, move, None] + rest @ model.B[0][..., move].contiguous()

    plans = {move: reward[:, move, None] for move in (Move.LARGE, *map(Move, range(Move.BUILD, len(Move))))}
    last = torch.cat(list(plans.values()), 1)
    plans[Move.INSPECT] = then(Move.INSPECT, plans[Move.ABSTAIN])
    plans[Move.SMALL] = then(Move.SMALL, last)
    plans[Move.PROPAGATE] = then(Move.PROPAGATE, plans[Move.SMALL])
    plans[Move.PROBE] = then(Move.PROBE, torch.cat([last, plans[Move.SMALL], plans[Move.PROPAGATE]], 1))
    return LeafValues(tuple(plans[move] for move in Move))


def _chance_of_yes(public: Public, reduced: Bool[Tensor, "batch phase"]) -> Float[Tensor, "batch phase move type"]:
    """A question that is asked again gets the same answer. A move that asks none gets a yes."""
    terms = public.terms
    miss = terms.miss.masked_fill(public.has(Fact.PROBE_SOLVED), 1)
    chance = chance_of_yes(miss, terms.noise, terms.exposure.masked_fill(public.has(Fact.NOT_EXPOSED), 0))[:, None]
    yes = torch.ones(len(miss), len(Phase), len(Move), len(QueryType))
    moves = [Move.PROBE, Move.LARGE, Move.USE, Move.INSPECT, Move.PROPAGATE]
    yes[:, :, moves] = chance[:, :, [Question.PROBE, *[Question.FEASIBLE] * 2, Question.INSPECT, Question.PROPAGATE]]
    yes[:, :, Move.SMALL] = chance[:, :, Question.REDUCED_SMALL].where(reduced[..., None], chance[:, :, Question.SMALL])
    return yes


def _following(public: Public, reduced: Bool[Tensor, "batch phase"]) -> Int64[Tensor, "batch 2 phase move"]:
    """The phase after each answer."""
    following = torch.full((len(reduced), 2, len(Phase), len(Move)), Phase.DONE)
    yes, no = following.unbind(1)
    yes[..., Move.PROBE].masked_fill_(public.terms.miss[:, None] > 0, Phase.GUESSED)
    no[..., Move.PROBE] = Phase.LATER
    no[..., Move.SMALL].masked_fill_(~reduced, Phase.TIMED_OUT)
    following[..., Move.INSPECT] = Phase.INSPECTED
    yes[..., Move.PROPAGATE] = Phase.REDUCED
    return following.maximum(_PHASES[:, None])


def _likelihood(yes: Float[Tensor, "batch move type"]) -> Float[Tensor, "batch 2 phase type move"]:
    """The answer, given the state that a move led to. Where the phase records the answer, it is certain."""
    given = yes.mT[:, None].repeat(1, len(Phase), 1, 1)
    done = (_PHASES == Phase.DONE)[:, None]
    given[..., Move.PROBE] = (_PHASES >= Phase.GUESSED)[:, None]
    given[..., Move.SMALL] = done & ~_INFEASIBLE
    given[..., Move.PROPAGATE] = ~done
    return torch.stack([given, 1 - given], 1)


def _reward(
    public: Public,
    reduced: Bool[Tensor, "batch phase"],
    yes: Float[Tensor, "batch phase move type"],
    finishing: Float[Tensor, "batch phase move type"],
) -> Float[Tensor, "batch phase move type"]:
    terms = public.terms
    price = terms.prices[:, None, :, None].repeat(1, len(Phase), 1, len(QueryType))
    price[:, :, Move.PROBE] += terms.surcharge[:, None, None] * ~_HEURISTIC
    # The chance that the event comes with the next computation or, later in a plan, with the one after it.
    change = (terms.change * ~public.has(Fact.CHANGED))[:, None]
    risk = change.where(_PHASES == Phase.NOW, change * (1 - change))[..., None, None]
    again = price * yes[:, :, :COMPUTATIONS]
    again[:, :, Move.SMALL] += reduced[..., None] * yes[:, :, Move.SMALL] * price[:, :, Move.PROPAGATE]
    again[:, :, Move.INSPECT] = 0
    again[:, :, Move.BUILD] = again[:, :, Move.USE] * (1 - change[..., None])
    price[:, :, Move.BUILD] += price[:, :, Move.USE]

    guess = (public.has(Fact.GUESS)[:, None] | (_PHASES == Phase.GUESSED))[..., None] & _HEURISTIC
    sound = guess | public.has(Fact.SOLUTION)[:, None, None]
    right = torch.stack([sound, _INFEASIBLE.expand_as(sound)], 2)
    reward = torch.zeros_like(yes)
    reward[:, :, :COMPUTATIONS] = REWARD * finishing[:, :, :COMPUTATIONS] - price - risk * again
    reward[:, :, COMPUTATIONS : Move.ABSTAIN] = torch.where(right, REWARD, -terms.penalty[:, None, None, None])
    return reward


def _available(public: Public) -> Bool[Tensor, "batch phase move"]:
    available = torch.ones(len(public.facts), len(Phase), len(Move), dtype=torch.bool)
    available[..., :COMPUTATIONS] = ~public.ran()[:, None]
    available[..., Move.USE] &= public.has(Fact.BUILT)[:, None]
    available[..., Move.COMMIT] = public.has(SOLVED)[:, None] | (_PHASES == Phase.GUESSED)
    available[:, Phase.GUESSED, Move.PROBE] = False
    for phase, move in _RUNS_ONCE.items():
        available[:, phase, move] = False
    available[:, Phase.DONE] = False
    return available
