"""What the active inference agent is told of the probe environment. It never meets the state or the oracle.

Its plans are approximate in three ways. Beyond the search, a belief is worth the best blind escalation. An event is
priced as the expected cost of computing again, and is not branched on. Later queries count only through what the index
is worth to them, averaged over C's hidden bit, which overrates waiting to build.
"""

from collections import deque
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.agents.active_inference.public_model import Evidence, Planning
from tensegra.batches import take
from tensegra.inference import GenerativeModel, LeafValues, Objective, closed_loop_free_energy
from tensegra.rollout import Observation

from .features import TERM_FEATURES, Public
from .lookahead import STATES, fallback_plans, query_model
from .rules import MAX_QUERIES, Fact, Move, QueryType
from .terms import Terms

# The evidence of a yes. A no never goes stale, so it always leaves its computation marked as run.
_YES = {
    Move.PROBE: Fact.PROBE_SOLVED,
    Move.SMALL: Fact.SMALL_SOLVED | Fact.REDUCED_SOLVED,
    Move.LARGE: Fact.PROVED_FEASIBLE,
    Move.INSPECT: Fact.LOOKS_EASY,
    Move.PROPAGATE: Fact.NOT_EXPOSED,
    Move.USE: Fact.PROVED_FEASIBLE,
}


class ProbeModel:
    """Plans cover the open query. The later ones count through what the index would be worth to them."""

    planning = Planning(depth=2)

    def __init__(self) -> None:
        # The worth of the index follows from the terms alone, so it is kept for as long as they are the same.
        self._terms, self._worth = torch.empty(0), torch.empty(0)
        # An agent asks for each model twice: to plan under it, and a microstep later to filter.
        self._recent: deque[tuple[Tensor, GenerativeModel]] = deque(maxlen=2)

    def model(self, observation: Observation) -> GenerativeModel:
        for features, model in self._recent:
            if torch.equal(features, observation.features):
                return model
        model = self._build(observation)
        self._recent.append((observation.features.clone(), model))
        return model

    def evidence(self, before: Observation, now: Observation) -> Evidence:
        """Moves that leave the same trace, such as the three that end a query, say the same of the type."""
        was, public = Public.read(before), Public.read(now)
        ended = public.left() < was.left()
        action, outcome = torch.full_like(ended, Move.ABSTAIN, dtype=torch.long), torch.zeros_like(ended)
        gained = replace(public, facts=public.facts & ~was.facts)
        for move, facts in reversed(_YES.items()):
            action = action.masked_fill(gained.has(facts) & ~was.ran()[:, move], move)
        action = gained.ran().long().argmax(1).where(gained.ran().any(1), action)
        for move, facts in _YES.items():
            yes = public.has(facts)
            if move is Move.SMALL:
                yes = public.has(Fact.REDUCED_SOLVED).where(was.has(Fact.REDUCTION), public.has(Fact.SMALL_SOLVED))
            outcome |= (action == move) & ~yes

        # Plans start from the first phase again: with the same type, or with a new query's.
        kept = torch.eye(len(QueryType)).repeat(1, STATES // len(QueryType))
        renewal = torch.zeros(len(ended), STATES, STATES)
        renewal[:, : len(QueryType)] = public.terms.forecast(*public.counts()).mT.where(ended[:, None, None], kept)
        return Evidence(action, outcome.long(), renewal)

    def leaves(self, observation: Observation, model: GenerativeModel, objective: Objective) -> LeafValues:
        return fallback_plans(model)

    def _build(self, observation: Observation) -> GenerativeModel:
        public = Public.read(observation)
        terms = observation.features[:, 0, :TERM_FEATURES]
        if not torch.equal(terms, self._terms):
            self._terms, self._worth = terms.clone(), index_worth(public.terms)
        worth = self._worth[torch.arange(len(terms)), (public.left() - 1).clamp(min=0)]
        bit = public.terms.bit_posterior(*public.counts())[:, 0]
        return query_model(public, public.terms.forecast(*public.counts())[:, 0], (bit * worth).sum(1))


def index_worth(terms: Terms) -> Float[Tensor, "batch queries 2"]:
    """What holding the index adds to 0, 1, ... further queries, under each value of the hidden bit.

    Without it one may still build later, so each count is planned with the worth of the count before.
    """
    rows = torch.arange(len(terms.queries)).repeat_interleave(2)
    priors, revealed = terms.shifted_priors().flatten(0, 1), torch.zeros(len(rows), len(QueryType), dtype=torch.long)

    def value(built: bool, worth: Float[Tensor, " row"]) -> Float[Tensor, " row"]:
        facts = torch.tensor([built and fact is Fact.BUILT for fact in Fact]).expand(len(rows), -1)
        model = query_model(Public(take(terms, rows), revealed, facts), priors, worth)
        return -closed_loop_free_energy(model, model.D[0], 1, Objective(beta=0.0), fallback_plans(model)).amin(1)

    worth = [torch.zeros(len(rows))]
    indexed = value(True, worth[0])
    for _ in range(MAX_QUERIES - 1):
        worth.append(worth[-1] + indexed - value(False, worth[-1]))
    return torch.stack(worth, 1).view(-1, 2, MAX_QUERIES).mT
